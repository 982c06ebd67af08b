"""The reference for followed code: the same code on NumPy's own arrays."""

import numpy as np

import unified_api as ua

POINT = np.array([0.7, 0.3, 1.1, 0.5])


def assert_as_in_numpy(function, point=POINT, transform=ua.value_and_grad):
    given = point.copy()
    value, gradient = transform(function)(given)
    np.testing.assert_array_equal(given, point)
    np.testing.assert_allclose(value, function(point.copy()), rtol=1e-10, err_msg="value")
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + h) - function(point - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(np.ravel(gradient), slopes, rtol=1e-5, atol=1e-7, err_msg="gradient")


def compiled(function):
    return ua.function(ua.value_and_grad(function))


def listed_in(programs):
    """A decorator that adds a function to a list."""
    return lambda function: programs.append(function) or function
