import math

import numpy as np
import pytest
import scipy

import unified_api as ua
from tests.scientific.solvers.support import X, assert_as_in_scipy, assert_every_order, differences, ours
from tests.support import assert_close
from unified_api.scipy.integrate import odeint, solve_ivp

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
TIMES = np.array([0.0, 0.3, 0.3, 1.0])
INTEGRALS = {
    "parameters": lambda sp, x: x[0] * sp.integrate.quad(lambda s: np.exp(-x[0] * s * s), 0, 1)[0],
    "limits": lambda sp, x: sp.integrate.quad(lambda s, k: np.sin(k * s) + s, x[0], x[1], args=(x[2],))[0],
    "limits alone": lambda sp, x: sp.integrate.quad(np.cos, x[0], x[1])[0],
    "to infinity": lambda sp, x: sp.integrate.quad(lambda s: s ** x[0] * np.exp(-x[1] * s), x[2], np.inf)[0],
    "a singular end": lambda sp, x: sp.integrate.quad(lambda s: s ** -x[2], 0, x[1], epsabs=1e-12, epsrel=1e-12)[0],
    "a weight": lambda sp, x: sp.integrate.quad(lambda s: np.exp(-x[0] * s), 0, x[1], weight="cos", wvar=30)[0],
    "complex": lambda sp, x: sp.integrate.quad(lambda s: np.exp(1j * x[0] * s), 0, x[1], complex_func=True)[0].imag,
    "a kink": lambda sp, x: sp.integrate.quad(lambda s: np.where(s < x[0], x[0] - s, 0), 0, 1, points=[x[0]])[0],
    "a vector": lambda sp, x: sp.integrate.quad_vec(lambda s: np.sin(x * s), 0, x[0])[0] @ X,
    "double": lambda sp, x: sp.integrate.dblquad(lambda v, u: np.exp(x[0] * u * v * v), 0, x[1], 0, lambda u: x[2] * u)[
        0
    ],
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_integrals(name):
    assert_as_in_scipy(INTEGRALS[name])


def test_an_integral_to_second_order_and_compiled():
    assert_every_order(INTEGRALS["limits"])
    assert_as_in_scipy(INTEGRALS["to infinity"], ua.function)


def piecewise(s, x):
    if s < 0:
        raise ValueError("s is negative")
    return x[0] * s if s < 0.5 else max(x[1] ** s, 1.07) + np.sqrt(s - 0.5)


def series(s, x):
    total, term = 0, 1
    while term > 1e-12:
        total, term = total + term, term * s * math.exp(-x) / 9
    return total


@pytest.mark.parametrize("wrap", [lambda f: f, ua.function])
def test_an_integrand_may_branch_in_python(wrap):
    def area(sp, x):
        return sp.integrate.quad(piecewise, x[2] - 0.6, 1, args=(x,), epsabs=1e-11, epsrel=1e-11, limit=99)[0]

    assert_as_in_scipy(area, wrap)
    with pytest.raises(ValueError, match="s is negative"):
        wrap(ua.grad(ours(area)))(X / 2).numpy()


def test_an_integrand_may_loop_in_python():
    assert_as_in_scipy(lambda sp, x: sp.integrate.quad(series, 0, 1, args=(x[0],))[0])
    assert_as_in_scipy(lambda sp, x: sp.integrate.nquad(lambda u, v: np.exp(x[0] * u * v), [[0, x[1]], [0, 1]])[0])


def test_a_kink_is_found_wherever_it_lies():
    slope = ua.grad(lambda k: scipy.integrate.quad(lambda s: np.maximum(s - k, 0) * np.exp(-s), 0, np.inf)[0])
    # The first two lie just beside the ends of QUADPACK's intervals.
    for strike in (1.001, 2.998, 0.4):
        assert_close(slope(strike), -np.exp(-strike), rtol=1e-8, atol=0)


def test_the_derivative_is_resolved_where_the_integrand_needed_nothing():
    gradient = ua.grad(lambda a: ua.scipy.integrate.quad(lambda s: a * 1e-12 * np.cos(200 * s), 0, 1)[0])(np.array(0.0))
    assert_close(gradient, 1e-12 * np.sin(200) / 200, atol=0)


def predators(t, y, a, b):
    return [a * y[0] - b * y[0] * y[1], y[0] * y[1] - np.cos(t) * y[1]]


def by_odeint(sp, x):
    path = sp.integrate.odeint(predators, x[:2], TIMES * x[2] + x[0], (x[1], 0.8), tfirst=True, rtol=1e-11, atol=1e-11)
    return np.sum(path * np.arange(8.0).reshape(4, 2))


def to_the_end(sp, x, method="DOP853", **options):
    found = sp.integrate.solve_ivp(predators, (x[0], x[1]), [1, x[2]], method, args=(x[0], x[2]), **TIGHT, **options)
    return found.y[0, -1] + found.y[1, 0] + found.t[-1]


def robertson(sp, x, method="BDF"):
    def rates(t, y):
        a, b, c = 0.04 * x[0] * y[0], 1e4 * x[1] * y[1] * y[2], 3e7 * x[2] * y[1] ** 2
        return [b - a, a - b - c, c]

    return sp.integrate.solve_ivp(rates, (0, 1e3), [1.0, 0, 0], method=method, rtol=1e-8, atol=1e-12).y[0, -1]


def landing(sp, x):
    def ground(t, y):
        return y[0] - x[2] * t

    ground.terminal = True
    events = [lambda t, y: y[1], ground, lambda t, y: y[0] - 99]
    found = sp.integrate.solve_ivp(lambda t, y: [y[1], -9.8 - x[0] * y[1]], (0, 5), [2, x[1]], events=events, **TIGHT)
    return found.t_events[1][0] + found.y_events[0][0, 0] + 2 * found.t[-1] + found.y[1, -1]


def dense(sp, x):
    path = sp.integrate.solve_ivp(predators, (0, 2), [1, 2], dense_output=True, args=(x[0], x[1]), **TIGHT).sol
    return path(x[2])[0] + np.sum(path([1.5, 0.2]) ** 2)


def heat(sp, x, method="RK45", size=70):
    """So many numbers move that the adjoint is used."""
    grid = np.linspace(0, 1, size)
    source = np.sin(x[0] * grid)

    def slope(t, u):
        return x[1] * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) - u**3 + source

    found = sp.integrate.solve_ivp(slope, (0, 1), np.cos(x[2] * grid), method, [0, 0.4, 1], **TIGHT)
    return np.sum(found.y**2 * grid[:, None])


ODES = {
    "odeint": by_odeint,
    "the ends": to_the_end,
    "events": landing,
    "an event that cannot be traced": lambda sp, x: sp.integrate.solve_ivp(
        lambda t, y: x[0] * y, (0, 9), [1], events=lambda t, y: y[0] - x[1] * [2, 3][int(t > 8)], **TIGHT
    ).t_events[0][0],
    "dense output": dense,
    "the adjoint": heat,
    "backwards": lambda sp, x: sp.integrate.odeint(lambda y, t: -x[0] * y, 2.0, [0, -1], **TIGHT)[-1, 0],
    "complex": lambda sp, x: sp.integrate.solve_ivp(
        lambda t, y: 1j * x[0] * y * abs(y), (0, 1), [x[1] + 1j], t_eval=[x[2], 1], **TIGHT
    ).y.imag.sum(),
    "vectorized": lambda sp, x: sp.integrate.solve_ivp(
        lambda t, y: -x[:2, None] * y[::-1, :], (0, 1), [1, 2], "Radau", [1], vectorized=True, **TIGHT
    ).y.sum(),
    "a forcing that Python looks up": lambda sp, x: sp.integrate.odeint(
        lambda y, t: [1, 3][int(t > 0.5)] * x[1] - x[0] * y, x[2], [0, 1], **TIGHT
    )[1, 0],
}


@pytest.mark.parametrize("name", ODES)
def test_odes(name):
    assert_as_in_scipy(ODES[name], h=1e-3, rtol=1e-4)


@pytest.mark.parametrize("method", ["RK23", "RK45", "Radau", "BDF", "LSODA", scipy.integrate.DOP853])
def test_every_method(method):
    expected = differences(lambda x: to_the_end(scipy, x), X, 1e-4)
    assert_close(ua.grad(lambda x: to_the_end(ua.scipy, x, method))(X), expected)


@pytest.mark.parametrize("method", ["LSODA", *[pytest.param(x, marks=pytest.mark.slow) for x in ("BDF", "Radau")]])
def test_stiff_problems(method):
    assert_as_in_scipy(lambda sp, x: robertson(sp, x, method), h=1e-3, rtol=1e-3)
    assert_as_in_scipy(lambda sp, x: heat(sp, x, method, 90), h=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["odeint", "events", "the adjoint"])
def test_odes_to_second_order(name):
    assert_every_order(ODES[name], h=3e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["odeint", pytest.param("the adjoint", marks=pytest.mark.slow)])
def test_odes_compiled(name):
    assert_as_in_scipy(ODES[name], ua.function, h=1e-3, rtol=1e-4)


@pytest.mark.parametrize("size", [1, 70])
def test_a_short_pulse_that_the_solve_has_found_is_not_missed(size):
    def last(doses, time):
        def slope(t, y):
            return 20 * np.mean(doses) * np.exp(-(((t - time) / 0.05) ** 2)) - 0.1 * y

        return scipy.integrate.solve_ivp(slope, (0, 10), [1.0], rtol=1e-6, atol=1e-9).y[0, -1]

    found = [time for time in np.linspace(2, 9, 12) if last(1, time) > 0.5]
    assert len(found) > 2
    for time in found:
        assert_close(ua.grad(last)(np.ones(size), time).sum(), last(1, time) - np.exp(-1), rtol=1e-3)


def test_the_result_is_scipys():
    rate = ua.Variable(np.array(0.7))
    with ua.GradientTape() as tape:
        found = solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], "BDF")
        last = found.y[0, -1]
    expected = scipy.integrate.solve_ivp(lambda t, y: -0.7 * y, (0, 1), [1.0], "BDF")
    assert type(found) is type(expected) and found.keys() == expected.keys()
    assert (found.nfev, found.njev, found.message, found.sol) == (expected.nfev, expected.njev, expected.message, None)
    assert_close((found.t, found.y), (expected.t, expected.y), rtol=1e-12)
    assert_close(tape.gradient(last, rate), -np.exp(-0.7), rtol=5e-3)


def test_a_failed_odeint_raises():
    with pytest.warns(scipy.integrate.ODEintWarning), pytest.raises(ua.errors.FailedPreconditionError, match="mxstep"):
        ua.grad(lambda k: odeint(lambda y, t: np.cos(k * t), 1.0, [0, 1], mxstep=5).sum())(np.array(1e3))


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda sp, x: sp.integrate.quad(lambda s: np.where(s < x[0], 1.0, 0.0), 0, 1)[0], "jumps at 0.3"),
        (lambda sp, x: sp.integrate.quad(lambda s: x[1] if s < x[0] else 0.0, 0, 1)[0], "jumps at 0.3"),
        (lambda sp, x: sp.integrate.odeint(lambda y, t: np.where(y < 1, x[1], 2), 0, [0, 2]).sum(), "jumps at 0.909"),
        (lambda sp, x: sp.integrate.odeint(lambda y, t: 1.0 if t < x[0] else 2.0, 0, [0, 1]).sum(), "jumps at 0.3"),
        (lambda sp, x: sp.integrate.quad(np.exp, 0, 1, weight="cos", wvar=x[0])[0], "wvar"),
        (lambda sp, x: sp.integrate.quad(np.exp, 0, x[0], weight="alg", wvar=(1, 1))[0], "limits are fixed"),
        (lambda sp, x: sp.integrate.quad(lambda s: np.sqrt(s * x[0] - 0.3 * s + s * s * s * s), 0, 1)[0], "converge"),
    ],
)
def test_what_the_derivative_would_miss_is_refused(program, words):
    with pytest.raises(ua.errors.Error, match=words):
        ua.grad(ours(program))(X)


def test_a_trace_needs_the_times():
    with pytest.raises(ua.errors.InvalidArgumentError, match="t_eval"):
        ua.function(ours(to_the_end))(X)


def test_odeint_at_no_times():
    assert odeint(lambda y, t: -y, [1.0], []).shape == (0, 1)
    assert_as_in_scipy(lambda sp, x: x[0] + sp.integrate.odeint(lambda y, t: -x[1] * y, x, []).sum())
