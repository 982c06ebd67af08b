"""The checker accuses no right rule, and passes no wrong one, where differences have a hard time."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from jax import lax
from jax.experimental.ode import odeint

import unified_api as ua
from unified_api.tape import TapeContext


def verdict(report):
    (only,) = {row.verdict for row in report.rows}
    return only


def sine_with_slope(slope):
    @jax.custom_vjp
    def planted(x):
        return jnp.sin(x)

    planted.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * slope(x),))
    return planted


def test_an_optical_phase_and_a_pulse_at_a_late_time():
    assert verdict(ua.check_gradients(lambda d: ua.cos(2 * np.pi * d / 1.55e-6) ** 2, np.array(0.1))) == "ok"
    assert verdict(ua.check_gradients(lambda t: ua.exp(-((t - 1.7e9) ** 2)), np.array(1.7e9 + 0.5))) == "ok"


@pytest.mark.parametrize("frequency", [1e4, 1e6, 1e8])
@pytest.mark.parametrize("factor", [1, 1.1])
def test_a_fast_wave_is_judged(frequency, factor):
    sine = sine_with_slope(lambda x: factor * jnp.cos(x))
    report = ua.check_gradients(ua.from_jax(lambda x: sine(frequency * x)), np.array([0.7, 0.2]))
    assert (verdict(report), report.culprit) == (("ok", None) if factor == 1 else ("wrong rule", "planted")), report


def test_a_kink_hides_no_wrong_rule_that_jax_obeys():
    sine = sine_with_slope(lambda x: 1.1 * jnp.cos(x))
    assert ua.check_gradients(ua.from_jax(lambda x: sine(x) + abs(x)), np.float32([0, 1])).culprit == "planted"


def fixed_point(tolerance, factor):
    """The u with u = cos(p u), and its implicit derivative times `factor`."""

    @jax.custom_jvp
    def solve(p):
        return lax.while_loop(lambda u: abs(u - jnp.cos(p * u)) > tolerance, lambda u: jnp.cos(p * u), p / 2)

    solve.defjvps(lambda dp, u, p: -factor * dp * u * jnp.sin(p * u) / (1 + p * jnp.sin(p * u)))
    return ua.from_jax(solve)


@pytest.mark.parametrize(
    "tolerance, factor, expected",
    [(1e-3, 1, "solver"), (1e-3, 1.3, "wrong rule"), (1e-10, 1, "ok"), (1e-10, 1.01, "wrong rule")],
)
def test_a_solver_is_judged_as_closely_as_its_tolerance_allows(tolerance, factor, expected):
    report = ua.check_gradients(fixed_point(tolerance, factor), np.array(1.0))
    assert verdict(report) == expected, report
    assert ("tolerance" in str(report)) == (expected != "ok")


def growth(sine):
    def f(p):
        rate = lambda u, t, p: p[0] * u * (1 - u) + sine(p[1] * t)
        return odeint(rate, jnp.array(0.1), jnp.array([0.0, 4.0]), p, rtol=1e-3, atol=1e-3)[-1]

    return f


@pytest.mark.slow
def test_an_adjoint_at_a_loose_tolerance():
    p = jnp.array([1.1, 0.4])
    assert verdict(ua.check_gradients(growth(jnp.sin), p)) == "solver"
    # This slope is right where the solver starts.
    assert ua.check_gradients(growth(sine_with_slope(jnp.ones_like)), p).culprit == "planted"


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1, 1.2])
def test_diffrax_with_adaptive_steps(factor):
    diffrax = pytest.importorskip("diffrax")
    sine = sine_with_slope(lambda x: factor * jnp.cos(x))
    term = diffrax.ODETerm(lambda t, u, p: p[0] * u * (1 - u) + sine(p[1] * t))
    options = {"stepsize_controller": diffrax.PIDController(1e-3, 1e-6), "max_steps": 32}
    f = lambda p: diffrax.diffeqsolve(term, diffrax.Bosh3(), 0.0, 2.0, 0.1, jnp.array(0.1), p, **options).ys.sum()
    report = ua.check_gradients(f, jnp.array([1.1, 0.4]))
    assert (report.ok, report.culprit) == ((True, None) if factor == 1 else (False, "planted")), report


@pytest.mark.slow
def test_a_draw_by_rejection_excuses_only_the_sources_behind_it():
    f = lambda a, b: jax.random.gamma(jax.random.key(0), a).sum() * b
    report = ua.check_gradients(f, jnp.array([2.0, 0.7]), jnp.array(3.0))
    assert [row.verdict for row in report.rows] == ["random draw", "ok"], report


def test_a_backward_pass_that_raises_gives_a_report():
    report = ua.check_gradients(ua.custom_gradient(lambda x: (x * x, lambda g: 1 / 0)), 1.0)
    assert (report.ok, verdict(report)) == (False, "raises") and "ZeroDivisionError" in str(report)


def test_a_function_may_raise_outside_its_domain():
    @ua.custom_gradient
    def root(x):
        if x.item() > 1.0001:
            raise ValueError("too large")
        return ua.asarray(np.sqrt(x.numpy())), lambda g: 1.1 * g / (2 * ua.sqrt(x))

    assert ua.check_gradients(root, np.array(1.0)).culprit == "root"


def test_numpy_code_must_give_its_own_values():
    x = np.array([0.3, 1.1])

    def differs(x):
        return np.sum(x * (3 if isinstance(ua.current_context(), TapeContext) else 2))

    report = ua.check_gradients(differs, x)
    assert not report.ok and "plain NumPy arrays" in str(report)

    def clears_first(x):
        x[0] = 0
        return np.exp(x)

    assert ua.check_gradients(clears_first, x).ok and x[0] == 0.3


def test_the_calls_of_numpy_code_are_followed():
    def helper(u, v):
        u += np.asarray(v) * math.exp(v[0])

    def f(x, scale):
        u = np.zeros(2)
        helper(u, x)
        return u * math.sin(scale) + scipy.optimize.rosen(x)

    assert verdict(ua.check_gradients(f, np.array([0.3, 1.1]), 0.7, order=2)) == "ok"


@pytest.mark.parametrize("factor", [1, 1.2])
@pytest.mark.parametrize("solver", ["solve_ivp", "brentq"])
def test_a_rule_in_what_scipy_solves(solver, factor):
    @ua.custom_gradient
    def sine(x):
        return ua.sin(x), lambda g: factor * g * ua.cos(x)

    def f(p):
        if solver == "brentq":
            return scipy.optimize.brentq(lambda u: u + sine(p[0] * u) - p[1], 0, 2, xtol=1e-3)
        return scipy.integrate.solve_ivp(lambda t, u: p[1] - sine(p[0] * u), (0, 2), [1.0]).y[0, -1]

    report = ua.check_gradients(f, np.array([1.1, 0.4]))
    assert (report.ok, report.culprit) == ((True, None) if factor == 1 else (False, "sine")), report


def test_a_solver_that_gives_a_python_float_is_checked_in_float64():
    assert verdict(ua.check_gradients(lambda a: scipy.optimize.brentq(lambda u: u**3 - a, 0, 5), np.array(2.0))) == "ok"
