"""Gradients by a shape at which SciPy changes its formula, against differences of SciPy's values."""

import numpy as np
import pytest
import scipy.stats

import unified_api as ua
from tests.following.support import compiled
from tests.support import assert_close

POINTS = np.array([0.2, 0.7])


def total(name, method):
    return lambda shapes: np.sum(getattr(getattr(scipy.stats, name), method)(POINTS, *shapes))


def slopes(function, point, h=1e-4):
    return np.array([(function(point + step) - function(point - step)) / (2 * h) for step in h * np.eye(len(point))])


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("genpareto", [0]),
        ("genextreme", [0]),
        ("genextreme", [1e-14]),
        ("kappa4", [0, 0]),
        ("kappa4", [0, 0.3]),
        ("kappa4", [0.3, 0]),
    ],
    ids=str,
)
def test_a_shape_of_zero(name, shapes):
    point = np.array(shapes, float)
    for method in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"):
        function = total(name, method)
        value, gradient = ua.value_and_grad(function)(point)
        assert_close(value, function(point), rtol=1e-12)
        # From above only: SciPy's kappa4 has no quantiles for h < 0 at k = 0.
        above = [4 * function(point + step) - function(point + 2 * step) for step in 1e-4 * np.eye(len(point))]
        assert_close(gradient, (np.array(above) - 3 * function(point)) / 2e-4, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["genpareto", "skewnorm"])
def test_a_likelihood_at_a_shape_of_zero_compiled_and_to_second_order(name):
    function, point = total(name, "logpdf"), np.zeros(1)
    assert_close(compiled(function)(point)[1], slopes(function, point), rtol=1e-6)
    assert_close(ua.hessian(function)(point), slopes(lambda x: slopes(function, x, 1e-3), point, 1e-3), rtol=1e-4)


def test_the_likelihood_that_scipy_fits_with():
    function, point = lambda p: scipy.stats.genextreme.nnlf(p, POINTS), np.array([0.0, 0.1, 2.0])
    assert_close(ua.grad(function)(point), slopes(function, point), rtol=1e-6)


@pytest.mark.parametrize("name", ["rice", "vonmises"])
@pytest.mark.parametrize("method", ["pdf", "logpdf"])
def test_a_shape_at_the_least_that_it_can_be(name, method):
    function = total(name, method)
    assert_close(ua.grad(function)(np.zeros(1))[0], (function([1e-7]) - function([0])) / 1e-7, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("method", ["pdf", "cdf"])
@pytest.mark.parametrize(("end", "step"), [(0.0, 1e-7), (1.0, -1e-7)])
def test_a_triangle_with_its_peak_at_an_end(method, end, step):
    function = total("triang", method)
    assert_close(ua.grad(function)(np.array([end]))[0], (function([end + step]) - function([end])) / step, rtol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda s: scipy.stats.pearson3.logpdf(0.3, s),
        lambda s: scipy.stats.ncx2.logpdf(0.3, 3.0, s),
        lambda s: scipy.stats.genextreme.mean(s),
    ],
    ids=["pearson3", "ncx2", "genextreme"],
)
def test_a_derivative_that_scipys_formula_has_lost_is_nan(function):
    value, gradient = ua.value_and_grad(function)(0.0)
    assert_close(value, function(0.0), rtol=1e-12)
    assert np.isnan(gradient.numpy())
    assert_close(ua.grad(function)(0.2), (function(0.2 + 1e-6) - function(0.2 - 1e-6)) / 2e-6, rtol=1e-5)
