import numpy as np
import pytest
import scipy.integrate

import unified_api as ua
from tests.support import assert_close
from unified_api.scipy.integrate import odeint, solve_ivp

TIMES = np.array([0.0, 0.3, 0.3, 1.0])


def predators(y, t, a, b):
    return [a * y[0] - b * y[0] * y[1], y[0] * y[1] - np.cos(t) * y[1]]


def loss(solve, p):
    path = solve(predators, p[:2], TIMES * p[2], args=(p[3], 0.8))
    return np.sum(path * np.arange(8.0).reshape(4, 2))


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(ua.function, marks=pytest.mark.slow)])
def test_odeint_against_scipys(wrap):
    def reference(p):
        return loss(lambda *args, **kwargs: scipy.integrate.odeint(*args, **kwargs, rtol=1e-12, atol=1e-12), p)

    p = np.array([1.0, 0.5, 1.2, 0.9])
    slopes = [(reference(p + step) - reference(p - step)) / 2e-4 for step in 1e-4 * np.eye(4)]
    assert_close(wrap(ua.value_and_grad(lambda p: loss(odeint, p)))(p), (reference(p), slopes), rtol=1e-6)


def test_odeint_backwards_and_by_what_the_function_closes_over():
    rate = ua.Variable(np.array(0.7))
    with ua.GradientTape() as tape:
        y = odeint(lambda t, y: -rate * y, 2.0, [0, -1], tfirst=True)[-1, 0]
    assert_close((y, tape.gradient(y, rate)), (2 * np.exp(0.7), 2 * np.exp(0.7)), rtol=1e-6)


def test_odeint_gives_up_on_a_stiff_problem():
    with pytest.raises(ua.errors.FailedPreconditionError, match="mxstep"):
        odeint(lambda y, t: -1e6 * y, 1.0, [0, 1], mxstep=5)


@pytest.mark.parametrize("t_eval", [None, [0.5, 1.0]])
def test_solve_ivp(t_eval):
    rate = ua.Variable(np.array(0.7))
    with ua.GradientTape() as tape:
        solution = solve_ivp(lambda t, y, k: 1j * k * y, (0, 1), [1 + 0j], t_eval=t_eval, args=(rate,), rtol=1e-7)
        last = solution.y[0, -1].imag
    assert_close(solution.y, np.exp(0.7j * solution.t.numpy())[None])
    assert_close(tape.gradient(last, rate), np.cos(0.7))


def test_other_methods_are_scipys_unless_they_would_cut_a_gradient():
    assert solve_ivp(lambda t, y: -ua.numpy.sin(y), (0, 1), [1.0], method="BDF").njev > 0
    rate = ua.Variable(0.7)
    with ua.GradientTape(), pytest.raises(TypeError, match="cut its gradient"):
        solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], method="BDF")


def test_a_quadrature_records_what_its_integrand_reads():
    def area(rate):
        return ua.scipy.integrate.fixed_quad(lambda x: np.exp(-rate * x), 0, 1, n=20)[0]

    # The area is (1 - exp(-rate)) / rate.
    np.testing.assert_allclose(ua.grad(area)(np.array(1.0)), 2 / np.e - 1, rtol=1e-12)


def test_a_quadrature_refuses_an_infinite_limit():
    with pytest.raises(ValueError, match="limits must be finite"):
        ua.scipy.integrate.fixed_quad(np.exp, -np.inf, 0)
