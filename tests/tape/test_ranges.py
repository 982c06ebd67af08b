"""An intermediate that overflows or underflows does not spoil a gradient that fits the dtype."""

import math

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close
from tests.tape.test_masks import in_every_mode, tangent, total


def sigmoid(x):
    return 1 / (1 + ua.exp(-x))


def softmax(x):
    return (e := ua.exp(x)) / ua.sum(e, axis=-1, keepdims=True)


e = math.exp
# Name: (a formula; where; the derivative of its sum; the dtype, if not float32).
CASES = {
    "sigmoid": (sigmoid, [-200, -80, -60, 0, 60, 200], [0, e(-80), e(-60), 0.25, e(-60), 0]),
    "sigmoid in float16": (sigmoid, [-12, -9, 0], [0, e(-9), 0.25], ua.float16),
    "sigmoid in bfloat16": (sigmoid, [-200, -60], [0, e(-60)], ua.bfloat16),
    "sigmoid in float64": (sigmoid, [-800, -400], [0, e(-400)], ua.float64),
    "logarithm of a sigmoid": (lambda x: ua.log(sigmoid(x)), [-85, -60], [1, 1]),
    "weighted logarithm of a sigmoid": (lambda x: 1e-3 * ua.log(sigmoid(x)), [-87.2, -81], [1e-3, 1e-3]),
    "the same in float16": (lambda x: ua.log(sigmoid(x)) / 128, [-9.5, -7], [1 / 128, 1 / 128], ua.float16),
    "the same in float64": (lambda x: 1e-9 * ua.log(sigmoid(x)), [-708, -700], [1e-9, 1e-9], ua.float64),
    "the same by powers": (
        lambda x: 1e-3 * (ua.log((1 + ua.exp(x)) ** -1) + ua.log((1 + ua.exp(x / 2)) ** -2.5)),
        [69, 60],
        [-2.25e-3, -2.25e-3],
    ),
    "weighted cross entropy": (
        lambda x: 1e-3 * ua.log(softmax(x))[:, 0],
        [[85, 85], [0, 0], [-80, -80]],
        [[5e-4, -5e-4]] * 3,
    ),
    "the same with a sum before the logarithm": (
        lambda x: 1e-3 * ua.log(ua.sum(softmax(x) * ua.asarray([1.0, 0.0]), axis=-1)),
        [[85, 85], [0, 0], [-80, -80]],
        [[5e-4, -5e-4]] * 3,
    ),
    "a scalar over a vector": (lambda x: 1e3 * ua.log(ua.exp(x[0]) / ua.exp(x[1:])), [0, 87, 3], [2e3, -1e3, -1e3]),
    "asinh": (lambda x: ua.log(x + ua.sqrt(x * x + 1)), [1e19, 1.8e19], [1e-19, 1 / 1.8e19]),
    "logarithm of an inverse square": (lambda x: 1e3 * ua.log(1 / (x * x)), [2e-19, 5e18], [-1e22, -4e-16]),
    "weighted softplus": (lambda x: 1e-3 * ua.log1p(ua.exp(x)), [88, 80], [1e-3, 1e-3]),
    "logarithm of an exponential": (lambda x: 100 * ua.log(ua.exp(x)), [-87, 88], [100, 100]),
    "logarithm of a narrow bell": (lambda x: ua.log(ua.exp(-((100 * x) ** 2))), [0.093, 0.09], [-1860, -1800]),
    "reciprocal of a small exponential": (lambda x: 1 / ua.exp(x), [-60], [-e(60)]),
    "silu": (lambda x: x / (1 + ua.exp(-x)), [-200, -60], [0, -59 * e(-60)]),
    "a power of the denominator": (lambda x: (1 + ua.exp(x)) ** -2, [200, 35], [0, -2 * e(-70)]),
    "a squared denominator": (lambda x: 1 / (1 + ua.exp(x)) ** 2, [200, 35], [0, -2 * e(-70)]),
    "a root of the denominator": (lambda x: 1 / ua.sqrt(1 + ua.exp(x)), [200, 80], [0, -e(-40) / 2]),
    "logistic growth": (lambda x: 1 / (1 + x * ua.exp(60 * x)), [4, 1], [0, -61 * e(-60)]),
    "base two": (lambda x: 1 / (1 + 2.0**x), [200, 100], [0, -math.log(2) * 2.0**-100]),
    "Gumbel": (lambda x: ua.exp(-ua.exp(x)), [100], [0]),
    "mish": (lambda x: x * ua.tanh(ua.log(1 + ua.exp(x))), [100], [1]),
    "logarithm of cosh": (lambda x: ua.log(ua.cosh(x)), [-88.5, 88.5], [-1, 1]),
    "logsumexp": (lambda x: ua.log(ua.sum(ua.exp(x))), [88, 87], [1 / (1 + e(-1)), 1 / (1 + e(1))]),
    "logmeanexp": (
        lambda x: ua.log(ua.mean(ua.exp(x), axis=1)[:, None]),
        [[88, 80]],
        [[1 / (1 + e(-8)), 1 / (1 + e(8))]],
    ),
    "softmax": (lambda x: softmax(x)[:, 0], [[86.5, 86.5], [0, 60]], [[0.25, -0.25], [e(-60), -e(-60)]]),
    "Cauchy": (lambda x: 1 / (1 + x * x), [1e12, 1e30], [-2e-36, 0]),
    "inverse square": (lambda x: 1 / ua.sum(x**2), [3e11, 4e11], [-9.6e-36, -1.28e-35]),
    "guarded": (lambda x: ua.where(x < 89, ua.log(1 + ua.exp(x)), x), [88, 100], [1, 1]),
    "through a product": (lambda x: ua.log(ua.exp(x) @ ua.ones(2)), [88, 1], [1, e(-87)]),
    "through the rows of a product": (
        lambda x: ua.log(ua.exp(x) @ ua.ones((2, 1))),
        [[88, 87], [0, 0]],
        [[1 / (1 + e(-1)), 1 / (1 + e(1))], [0.5, 0.5]],
    ),
    "through an einsum": (lambda x: ua.log(ua.einsum("ij,j->i", ua.exp(x), ua.ones(2))), [[88, 88]], [[0.5, 0.5]]),
    "through a running sum": (lambda x: ua.log(ua.cumulative_sum(ua.exp(x)))[1], [88, 88], [0.5, 0.5]),
    "through a broadcast": (lambda x: ua.log(ua.exp(x)[:, None] + ua.ones(2)), [88, 87], [2, 2]),
    "through a gather": (lambda x: ua.log(ua.exp(x)[np.array([0, 0])]), [88, 1], [2, 0]),
    "through a split": (lambda x: ua.log(ua.unstack(ua.exp(x))[1]), [0, 88], [0, 1]),
    "out of a loop": (
        lambda x: ua.log(ua.scan(lambda total, y: (total + ua.exp(y), None), ua.zeros(()), x)[0]),
        [88, 88],
        [0.5, 0.5],
    ),
    "out of a branch": (lambda x: ua.log(ua.cond(x[0] > 0, ua.exp, ua.square, x)), [88], [1]),
    "a power of a tiny logarithm": (lambda x: ua.log1p(ua.exp(-x)) ** -2, [30], [2 * e(60)]),
    "a power of a tiny tanh": (lambda x: ua.tanh(ua.exp(-x)) ** -2, [30], [2 * e(60)]),
    "a power of a tiny sigmoid": (lambda x: ua.special.expit(-x) ** -2, [30], [2 * e(60)]),
    # These have poles, or a wrong value.
    "a root, squared": (lambda x: ua.sqrt(x) ** 2, [0], [np.nan]),
    "a root of a square": (lambda x: ua.sqrt(x * x), [0], [np.nan]),
    "a pole behind the exponential": (lambda x: sigmoid(ua.log(x)), [0], [np.nan]),
    "a pole before the exponential": (lambda x: 1 / (1 / ua.expm1(x)), [0], [np.nan]),
    "softplus that has overflowed": (lambda x: ua.log(1 + ua.exp(x)), [100], [np.nan]),
    "a root that has overflowed": (lambda x: (1 + ua.exp(x)) ** 0.25, [100], [np.nan]),
}


@pytest.mark.parametrize(("mode", "name"), in_every_mode(CASES))
def test_gradient(run, name):
    function, x, expected, dtype = (*CASES[name], ua.float32)[:4]
    found = run(total(function), ua.asarray(x, dtype=dtype))
    assert_close(found, expected, rtol=0.02 if dtype.itemsize == 2 else 1e-4, atol=0)


@pytest.mark.parametrize(("mode", "name"), in_every_mode(["sigmoid", "weighted softplus", "silu", "Gumbel", "mish"]))
def test_tangent(run, name):
    function, x, expected = CASES[name]
    assert_close(run(tangent(function), ua.asarray(x, dtype=ua.float32)), expected, rtol=1e-4, atol=0)


def test_second_derivative_through_two_scales(run):
    found = run(total(total(lambda x: ua.log(1 / (1 + x * x)))), ua.asarray([1e6, 2.0]))
    assert_close(found, [2e-12, 0.24], rtol=1e-4, atol=0)


def test_second_derivative(run):
    found = run(total(total(sigmoid)), ua.asarray([-200.0, -30.0, 1.0]))
    assert_close(found, [0, e(-30), e(1) * (1 - e(1)) / (1 + e(1)) ** 3], rtol=1e-4, atol=0)
