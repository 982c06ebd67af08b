import numpy as np
import pytest
import scipy

import unified_api as ua
from tests.scientific.solvers.support import X, assert_as_in_scipy, assert_every_order, ours
from tests.support import assert_close

T = np.linspace(0, 2, 12)
NOISE = 0.05 * np.cos(7 * T)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
M, EYE = np.array([[0.5, 0.2], [-0.1, 0.3]]), np.eye(2)


def kepler(x):
    return lambda u: u - x[0] * np.sin(u) - x[1] * x[2]


def system(u, x):
    return [u[0] + x[0] * u[1] ** 3 - x[1], np.exp(u[1]) * x[2] - u[0] - 1]


def bowl(x):
    return lambda u: (u[0] - x[0]) ** 2 + x[1] * (u[1] - u[0] ** 2 - x[2]) ** 2 + np.cosh(u[0] * u[1])


def decay(t, a, b):
    return a * np.exp(-b * t)


def data(x):
    return x[1] * np.exp(-x[0] * T**1.2) + x[2] * NOISE


def minimum(sp, x, **options):
    found = sp.optimize.minimize(bowl(x), [0.1, 0.1], **{"tol": 1e-13, "jac": "3-point", **options})
    return found.x[0] + 2 * found.x[1] + found.fun


def fit(sp, x, **options):
    found = sp.optimize.least_squares(lambda u: decay(T, *u) - data(x), [0.9, 0.4], "3-point", **TIGHT, **options)
    return found.x[0] + 2 * found.x[1] + found.cost + found.fun[3]


ROOTS = {
    "brentq": lambda sp, x: sp.optimize.brentq(kepler(x), 0, 3 * x[1]),
    "brentq with args": lambda sp, x: sp.optimize.brentq(lambda u, a: u**3 - a, 0, 3, args=x[1]),
    "brentq's report": lambda sp, x: sp.optimize.brentq(kepler(x), 0, 3, full_output=True)[1].root,
    "bisect": lambda sp, x: sp.optimize.bisect(kepler(x), 0, 3),
    "root_scalar": lambda sp, x: sp.optimize.root_scalar(kepler(x), bracket=[0, 3]).root,
    "root_scalar with its slope": lambda sp, x: (
        sp.optimize.root_scalar(lambda u: (u**3 - x[0], 3 * u**2), x0=1.0, fprime=True).root
    ),
    "newton": lambda sp, x: sp.optimize.newton(kepler(x), x[1], lambda u: 1 - x[0] * np.cos(u)),
    "newton on an array": lambda sp, x: np.sum(sp.optimize.newton(lambda u: u**3 - x, np.ones(3), tol=1e-13) ** 2),
    "complex newton": lambda sp, x: sp.optimize.newton(lambda u: u * u + x[0] * u + x[1], 1j).imag,
    "fsolve": lambda sp, x: sp.optimize.fsolve(system, [1, 1], args=(x,), xtol=1e-12)[1],
    "root": lambda sp, x: sp.optimize.root(system, [1, 1], args=(x,), tol=1e-12).x[0],
    "root by krylov": lambda sp, x: sp.optimize.root(system, [1.0, 1.0], (x,), "krylov", tol=1e-11).x[0],
    "fixed_point": lambda sp, x: sp.optimize.fixed_point(lambda u: np.cos(x[0] * u) * x[1], 0.5, xtol=1e-13),
    "nested": lambda sp, x: sp.optimize.brentq(
        lambda u: sp.optimize.brentq(lambda v: v**3 - u * x[0], 0, 9) - x[2], 0.1, 9
    ),
    "shooting": lambda sp, x: sp.optimize.brentq(
        lambda v: sp.integrate.solve_ivp(lambda t, y: x[0] * np.cos(y), (0, 1), [v], rtol=1e-11).y[0, -1] - x[2], 0, 1
    ),
    "lyapunov": lambda sp, x: sp.linalg.solve_discrete_lyapunov(M * x[0], EYE * x[1] + M)[0, 1],
    "complex lyapunov": lambda sp, x: sp.linalg.solve_discrete_lyapunov(M * x[0] + 0.4j * M.T, M * x[1])[0, 1].imag,
    "discrete riccati": lambda sp, x: np.sum(sp.linalg.solve_discrete_are(M * x[0], M.T, EYE * x[1], EYE * x[2])),
    "general discrete riccati": lambda sp, x: np.sum(
        sp.linalg.solve_discrete_are(M, M[:, :1] * x[1], EYE, 2.0, EYE + M * x[0], M[:, 1:] * x[2], False)
    ),
    "continuous riccati": lambda sp, x: np.sum(
        sp.linalg.solve_continuous_are(M * x[0], M.T, EYE * x[1], EYE, EYE + M * x[2], M * x[0] / 4)
    ),
}
MINIMA = {
    "minimize": minimum,
    "by the simplex": lambda sp, x: minimum(sp, x, method="Nelder-Mead", jac=None),
    "at a bound": lambda sp, x: minimum(sp, x, bounds=[(None, None), (-1, x[0])]),
    "inside bounds": lambda sp, x: minimum(sp, x, bounds=scipy.optimize.Bounds(-5, 5)),
    "with constraints": lambda sp, x: minimum(
        sp,
        x,
        constraints=[
            {"type": "ineq", "fun": lambda u, r: r**2 - u @ u, "args": (x[0],)},
            {"type": "ineq", "fun": lambda u: 4 - u[0]},
        ],
        bounds=[(-1, 1)] * 2,
    ),
    "with an equality": lambda sp, x: minimum(sp, x, constraints=scipy.optimize.LinearConstraint([1, 2], 1, 1)),
    "with its gradient": lambda sp, x: sp.optimize.minimize(
        lambda u: (np.sum(np.exp(u) - x * u), np.exp(u) - x), np.zeros(3), jac=True, tol=1e-12
    ).x.sum(),
    "minimize_scalar": lambda sp, x: sp.optimize.minimize_scalar(lambda u: np.exp(u) - x[0] * u).x,
    "minimize_scalar at a bound": lambda sp, x: (
        sp.optimize.minimize_scalar(lambda u: x[2] * (u - 3) ** 2, bounds=(0, x[1]), options={"xatol": 1e-9}).fun
    ),
    "least_squares": fit,
    "a robust fit": lambda sp, x: fit(sp, x, loss="soft_l1", f_scale=0.05 * x[2]),
    "a fit at a bound": lambda sp, x: fit(sp, x, bounds=([0, 0], [x[1] - 0.1, 9])),
    "curve_fit": lambda sp, x: sp.optimize.curve_fit(decay, T * x[2], data(x), sigma=1 + x[0] * T, **TIGHT)[0].sum(),
    "its covariance": lambda sp, x: (
        1e3 * sp.optimize.curve_fit(decay, T, data(x), [1, 1], method="trf", jac="3-point", **TIGHT)[1].sum()
    ),
    "correlated data": lambda sp, x: sp.optimize.curve_fit(
        decay, T, data(x), sigma=np.eye(12) + x[0] * np.outer(T, T), **TIGHT
    )[0].sum(),
}


class Model:
    def __init__(self, x):
        self.data = data(x)

    def residuals(self, u):
        return decay(T, *u) - self.data


OTHERS = {
    "fmin": lambda sp, x: sp.optimize.fmin(bowl(x), [0.1, 0.1], xtol=1e-10, full_output=True, disp=False)[1],
    "fmin_l_bfgs_b": lambda sp, x: sp.optimize.fmin_l_bfgs_b(
        lambda u: (np.sum(np.exp(u) - x * u), np.exp(u) - x), np.zeros(3), bounds=[(-1, 1)] * 3, factr=1, pgtol=1e-12
    )[0].sum(),
    "fminbound": lambda sp, x: sp.optimize.fminbound(lambda u: np.exp(u) - x[0] * u, -x[1], 2, xtol=1e-10),
    "leastsq": lambda sp, x: sp.optimize.leastsq(lambda u: decay(T, *u) - data(x), [1, 1], **TIGHT)[0].sum(),
    "a compiled ppf": lambda sp, x: sp.stats.skewnorm.ppf(x[0], x[1], scale=x[2]) + sp.stats.invgauss(x[2]).isf(0.2),
    "newton with a list of args": lambda sp, x: sp.optimize.newton(lambda u, a, b: a * u**3 - b, 1, args=[x[0], x[1]]),
    "from real to complex": lambda sp, x: sp.optimize.newton(lambda u: u * u - 1j * x, np.ones(3)).imag.sum(),
    "an objective that cannot be traced": lambda sp, x: sp.optimize.minimize(
        lambda u: bowl(x)(u) * [1, 2][int(u[0] > 9)], [0, 0], bounds=[(-1, 1), (-1, 0.3)], tol=1e-13
    ).x[0],
    "complex steps": lambda sp, x: sp.optimize.least_squares(Model(x).residuals, [1, 1], "cs", **TIGHT).x[0],
    "broyden1": lambda sp, x: sp.optimize.broyden1(lambda u: u + x * np.sin(u) - 1, np.ones(3), f_tol=1e-11).sum(),
    "direct": lambda sp, x: sp.optimize.direct(lambda u: np.cosh(u[0] - x[0]) * x[1], [(-1, 1)]).fun,
    "shgo": lambda sp, x: sp.optimize.shgo(bowl(x), [(-1, 1)] * 2).fun,
    "dual_annealing": lambda sp, x: sp.optimize.dual_annealing(bowl(x), [(-1, 1)] * 2, maxiter=5, seed=0).fun,
    "golden": lambda sp, x: sp.optimize.golden(lambda u: np.exp(u) - x[0] * u),
    "newton_krylov": lambda sp, x: sp.optimize.newton_krylov(lambda u: system(u, x), [1.0, 1.0], f_tol=1e-11)[0],
    "differential_evolution": lambda sp, x: (
        sp.optimize.differential_evolution(bowl(x), [(-1, 1)] * 2, tol=1e-9, seed=0, popsize=5).fun
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_interfaces(name):
    assert_as_in_scipy(OTHERS[name], h=1e-3, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ROOTS)
def test_roots(name):
    assert_as_in_scipy(ROOTS[name])


@pytest.mark.parametrize("name", MINIMA)
def test_minima(name):
    assert_as_in_scipy(MINIMA[name], h=1e-3, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["brentq", "fsolve", "nested", "discrete riccati"])
def test_roots_to_second_order(name):
    assert_every_order(ROOTS[name])


def test_a_fit_to_second_order():
    assert_every_order(fit, h=1e-2, rtol=5e-3, atol=1e-3)


@pytest.mark.parametrize(
    "name",
    ["brentq", "with constraints"]
    + [
        pytest.param(x, marks=pytest.mark.slow)
        for x in {**ROOTS, **MINIMA}
        if x not in ("brentq", "with constraints", "shooting")
    ],
)
def test_compiled(name):
    assert_as_in_scipy({**ROOTS, **MINIMA}[name], ua.function, h=1e-3, rtol=1e-3, atol=1e-4)


def test_a_tiny_interior_minimum_is_not_taken_for_its_bound():
    def f(a):
        return ua.scipy.optimize.minimize_scalar(lambda u: (u - a) ** 2, bounds=(0, 1), options={"xatol": 1e-12}).x

    assert_close(ua.grad(f)(np.array(1e-6)), 1)


def test_missing_points_are_left_out_of_a_fit():
    gaps = np.where(np.arange(12) == 4, np.nan, 0)
    assert_as_in_scipy(
        lambda sp, x: sp.optimize.curve_fit(decay, T, data(x) + gaps, nan_policy="omit", **TIGHT)[0].sum(),
        rtol=1e-3,
        h=1e-2,
    )


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda sp, x: sp.optimize.brentq(lambda u: np.where(u < x[0], -1, 1) + u / 9, 0, 1), "does not solve"),
        (lambda sp, x: sp.optimize.root(lambda u: u**2 + x[0], 1.0).x[0], "no derivative"),
        (lambda sp, x: sp.optimize.minimize_scalar(lambda u: abs(u - x[0])).fun, "kink"),
        (lambda sp, x: sp.optimize.minimize(lambda u: (u.sum() - x[0]) ** 2, [0, 0]).x[0], "not unique"),
        (lambda sp, x: sp.optimize.minimize(bowl(x), [0, 0]).hess_inv.sum(), "hess_inv"),
    ],
)
def test_what_has_no_derivative_raises(program, words):
    with pytest.raises(ua.errors.Error, match=words):
        ua.grad(ours(program))(X)


@pytest.mark.parametrize("wrap", [lambda f: f, ua.function])
def test_scipys_own_errors_reach_the_caller(wrap):
    with pytest.raises(ValueError, match="different signs"):
        wrap(ua.grad(lambda x: ua.scipy.optimize.brentq(lambda u: u + x[0], 0, 1)))(X).numpy()
