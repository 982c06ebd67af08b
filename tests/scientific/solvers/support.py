"""Programs are written as `f(scipy, x)`, and compared with central differences of SciPy itself."""

import numpy as np
import scipy

import unified_api as ua
from tests.support import assert_close

X = np.array([0.3, 1.1, 0.7])


def differences(f, x, h):
    """The Jacobian, with the inputs last."""
    return np.stack([(np.asarray(f(x + step)) - f(x - step)) / (2 * h) for step in h * np.eye(len(x))], -1)


def ours(program, module=scipy):
    return lambda x: program(module, x)


def assert_as_in_scipy(program, wrap=lambda f: f, x=X, h=1e-4, rtol=1e-5, atol=1e-7, module=scipy):
    value, gradient = wrap(ua.value_and_grad(ours(program, module)))(x.copy())
    assert_close(value, program(scipy, x), rtol=1e-6, atol=1e-8)
    assert_close(gradient, differences(lambda x: program(scipy, x), x, h), rtol=rtol, atol=atol)


def assert_every_order(program, x=X, h=1e-3, rtol=1e-3, atol=1e-5):
    """Forward mode and the Hessian."""

    def slopes(x):
        return differences(lambda x: program(scipy, x), x, h)

    assert_close(ua.jacfwd(ours(program))(x.copy()), slopes(x), rtol=rtol, atol=atol)
    assert_close(ua.hessian(ours(program))(x.copy()), differences(slopes, x, h), rtol=rtol, atol=atol)
