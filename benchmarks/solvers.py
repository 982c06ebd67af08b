"""The time of a gradient by 20 parameters through each kind of solver, as a multiple of SciPy's own solve.

`python -m benchmarks.solvers`. Central differences would take 40.
"""

import argparse
import statistics
import time

import numpy as np
import scipy

import unified_api as ua

PARAMETERS = np.random.default_rng(0).uniform(0.5, 1.5, 20)
YEARS, TIMES = np.arange(1.0, 21), np.linspace(0, 10, 20)
COUPLING = np.eye(20) + 0.1 * np.random.default_rng(1).normal(size=(20, 20))


def bond_yield(p):
    return scipy.optimize.brentq(lambda rate: np.sum(p * np.exp(-rate * YEARS)) - 10, 0, 1)


def equilibrium(p):
    return np.sum(scipy.optimize.fsolve(lambda u: COUPLING @ u + p * u**3 - np.cos(u), np.zeros(20)) ** 2)


def valley(p):
    def objective(u):
        return np.sum(10 * (u[1:] - u[:-1] ** 2) ** 2) + np.sum((u - p) ** 2)

    return np.sum(scipy.optimize.minimize(objective, np.zeros(20)).x ** 2)


def spectrum(p):
    return scipy.integrate.quad(lambda s: np.sqrt(np.sum(p[:10] / (0.05 + (s - 3 * p[10:]) ** 2))), 0, 8)[0]


def food_web(p):
    growth, contact = p[:4], p[4:].reshape(4, 4)
    return lambda t, y: y * (growth + (contact - 1.3 * contact.T) @ y)


def explicit(p):
    return np.sum(
        scipy.integrate.solve_ivp(food_web(p), (0, 10), np.ones(4), t_eval=TIMES, rtol=1e-8, atol=1e-10).y ** 2
    )


def by_odeint(p):
    return np.sum(scipy.integrate.odeint(food_web(p), np.ones(4), TIMES, tfirst=True) ** 2)


def epidemic(p):
    """Written a number at a time, as most small models are."""

    def rates(y, t, contact, a, b, c, d):
        s, e, i, h, r = y
        infections = 0.3 * np.dot(contact, np.cos(t / YEARS[:16])) ** 2 / 50 * s * i
        return [
            0.02 * d * r - infections,
            infections - 0.2 * a * e,
            0.2 * a * e - 0.1 * b * i,
            0.1 * (b * i - c * h),
            0.1 * c * h - 0.02 * d * r,
        ]

    return np.sum(scipy.integrate.odeint(rates, [0.99, 0, 0.01, 0, 0], 20 * TIMES, args=(p[:16], *p[16:])) ** 2)


def stiff(p):
    def rates(t, y):
        flux = np.logspace(0, 4, 10) * (p[:10] * y * y - p[10:] * np.roll(y, -1))
        return np.roll(flux, 1) - flux

    start = np.linspace(0.1, 1, 10)
    return np.sum(scipy.integrate.solve_ivp(rates, (0, 10), start, "BDF", TIMES, rtol=1e-6, atol=1e-9).y ** 2)


WORK = {
    "a root of one unknown, brentq": bond_yield,
    "a root of 20 unknowns, fsolve": equilibrium,
    "a minimum, BFGS": valley,
    "an integral, quad": spectrum,
    "an ODE, RK45": explicit,
    "an ODE, odeint": by_odeint,
    "an ODE in scalars, odeint": epidemic,
    "a stiff ODE, BDF": stiff,
}


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(program, rounds):
    """SciPy's time, the first gradient's, and the later ones' as multiples of SciPy's, with which they alternate."""
    gradient = ua.grad(program)
    program(PARAMETERS)
    first = seconds(lambda: gradient(PARAMETERS).numpy())
    step = 1e-3 * np.cos(YEARS)
    expected = (program(PARAMETERS + step) - program(PARAMETERS - step)) / 2
    np.testing.assert_allclose(gradient(PARAMETERS).numpy() @ step, expected, rtol=2e-2)
    pairs = []
    for at in range(2 * rounds):
        p = PARAMETERS * (1 + 1e-4 * at)
        pairs.append((seconds(lambda: program(p)), seconds(lambda: gradient(p).numpy())))  # noqa: B023
    return statistics.median(own for own, _ in pairs), first, sorted(ours / own for own, ours in pairs[rounds:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="timed after as many untimed ones")
    rounds = parser.parse_args().rounds
    print("| Work | SciPy, ms | Gradient / SciPy | Middle half | First gradient, ms |\n|---|---|---|---|---|")
    for name, program in WORK.items():
        own, first, ratios = measure(program, rounds)
        low, middle, high = np.quantile(ratios, [0.25, 0.5, 0.75])
        print(f"| {name} | {1e3 * own:.2f} | {middle:.1f} | {low:.1f} to {high:.1f} | {1e3 * first:.0f} |")


if __name__ == "__main__":
    main()
