"""The special functions far out and at their edges, against SciPy in float64."""

from math import inf, log, nan

import numpy as np
import pytest
from scipy import special

import unified_api as ua
from tests.ops.test_elementwise import derivative
from tests.support import assert_close, gradient

POINTS = {
    "expit": [-inf, -80, 0, 30, inf],
    "logit": [-1, 0, 1e-30, 0.3, 0.5 + 2**-20, 1 - 2**-20, 1, 2],
    "erf": [-inf, 1e-20, 0.5, 4],
    "erfc": [-inf, 0.5, 8, inf],
    "erfinv": [-1, 1e-20, 0.5, 0.999, 1, 2],
    "ndtr": [-inf, -10, 0, 3, inf],
    "log_ndtr": [-inf, -1e10, -30, -3.01, -2.99, 0, 4.9, 10, inf],
    "gammaln": [-2.5, -1, 0, 1e-20, 0.5, 1e10, inf],
    "digamma": [-20.25, 0, 1e-10, 0.5, 1e10],
    "entr": [-1, 0, 1e-30, 0.5, inf],
}


@pytest.mark.parametrize("name", POINTS)
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_values(name, dtype, rtol):
    x = np.array([*POINTS[name], nan], dtype)
    found = getattr(ua.special, name)(x)
    assert found.dtype == dtype
    assert_close(found, getattr(special, name)(x.astype(np.float64)), rtol=rtol, atol=0)


def test_xlogy_values(run):
    x, y = np.array([[0], [2], [nan]], np.float32), np.array([-1, 0, 3, inf, nan], np.float32)
    assert_close(run(ua.special.xlogy, x, y), special.xlogy(x, y))


def hazard(x):
    return np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


NEAR = np.array([-8, -3.01, -2.99, 0, 6])
LEFT = np.array([-20.25, -0.75, 3])
SLOPES = {
    "expit far out": (ua.special.expit, [-30, 30, inf], 1, [np.exp(-30), np.exp(-30), 0]),
    "log_ndtr": (ua.special.log_ndtr, [-1e20, *NEAR], 1, [1e20, *hazard(NEAR)]),
    "log_ndtr's curvature": (ua.special.log_ndtr, [-1e10, *NEAR], 2, [-1, *(-hazard(NEAR) * (NEAR + hazard(NEAR)))]),
    "digamma on the left": (ua.special.digamma, LEFT, 1, special.polygamma(1, LEFT)),
    "gammaln, fourth order": (ua.special.gammaln, LEFT, 4, special.polygamma(3, LEFT)),
    "xlogy of an absent class": (lambda p: ua.special.xlogy([0, 1], p), [0, 0.5], 1, [0, 2]),
    "its curvature": (lambda p: ua.special.xlogy([0, 1], p), [0, 0.5], 2, [0, -4]),
    "entr at 0": (ua.special.entr, 0, 1, inf),
    "logsumexp with a masked term": (ua.special.logsumexp, [-inf, 1, 1], 1, [0, 0.5, 0.5]),
    "logsumexp of huge terms": (lambda x: ua.special.logsumexp(x * 1.1), [1e30, 1e30, 0], 1, [0.55, 0.55, 0]),
    "weighted, of huge terms": (lambda x: ua.special.logsumexp(x * 1.1, b=[1, 3]), [1e30, 1e30], 1, [0.275, 0.825]),
    "signed, of huge terms": (lambda x: ua.special.logsumexp(x * 1.1, return_sign=True)[0], [1e30, 0], 1, [1.1, 0]),
    "logsumexp of infinity": (ua.special.logsumexp, [inf, 1], 1, [1, 0]),
    "logsumexp of nothing": (ua.special.logsumexp, [-inf, -inf], 1, [0, 0]),
    "weighted, of nothing": (lambda x: ua.special.logsumexp(x, b=[1, 0]), [-inf, 1], 1, [0, 0]),
    "weight 0 hides a term": (lambda x: ua.special.logsumexp(x, b=[0, 0, 2]), [inf, nan, 1], 1, [0, 0, 1]),
    "for a weight of 0": (lambda b: ua.special.logsumexp([log(3), 0], b=b), [0, 1], 1, [3, 1]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_hard_slope(run, name):
    function, point, order, expected = SLOPES[name]
    assert_close(run(derivative(function, order), np.asarray(point, np.float32)), expected, rtol=1e-4, atol=0)


ROWS = np.array([[-inf, -inf], [inf, 1], [inf, inf], [nan, 1], [0, -50], [1e30, 1e30], [-inf, 2]], np.float32)


def test_logsumexp_values(run):
    found = run(lambda x: ua.special.logsumexp(x, axis=1), ROWS)
    assert_close(found, [-inf, inf, inf, nan, np.exp(-50), 1e30, 2], atol=0)
    assert run(ua.special.logsumexp, np.zeros(0, np.float32)) == -inf


def test_weighted_logsumexp_values(run):
    found = run(lambda x: ua.special.logsumexp(x, axis=1, b=2), ROWS)
    assert_close(found, [-inf, inf, inf, nan, log(2), 1e30, 2 + log(2)])
    b = np.array([[1, -3], [1, -1], [0, 0]], np.float32)
    signed = run(lambda b: ua.special.logsumexp([1, 1], -1, b, return_sign=True), b)
    assert_close(signed, ([1 + log(2), -inf, -inf], [-1, 0, 0]))


def test_logsumexp_sums_16_bits_in_float32(run):
    x = np.zeros(1000, ua.bfloat16)
    value, slope = run(lambda x: (ua.special.logsumexp(x), gradient(ua.special.logsumexp, x)), x)
    assert value.dtype == slope.dtype == ua.bfloat16
    assert_close((value, slope), (log(1000), np.full(1000, 1e-3)), rtol=1e-2)


def test_bad_input_is_explained():
    with pytest.raises(ua.errors.InvalidArgumentError, match=r"logsumexp.*axis 1 is out of range"):
        ua.special.logsumexp([1.0], axis=1)
    with pytest.raises(TypeError, match=r"erf.*must not be complex"):
        ua.special.erf(1j)


def test_a_complex_sigmoid_far_out_has_a_value_and_a_slope(run):
    z = np.array([-200 + 1j, -90 + 1j, -20 - 2j, 20 + 2j, 90 + 1j, 200 - 1j], np.complex64)
    exact = 1 / (1 + np.exp(-z.astype(np.complex128)))
    value, slope = run(lambda z: ua.jvp(ua.special.expit, (z,), (ua.ones_like(z),)), z)
    np.testing.assert_allclose(value, exact, rtol=1e-5, atol=1e-37)
    np.testing.assert_allclose(slope, exact / (1 + np.exp(z.astype(np.complex128))), rtol=1e-5, atol=1e-37)
