"""Gradients that are easy to get wrong, and that JAX gives as NaN or wrongly in many cases."""

from math import inf, nan

import pytest

import unified_api as ua
from tests.support import assert_close

# Name: (function of x and of c, which makes a constant of x's dtype; x; dtype; order; the derivative).
CASES = {
    "guarded sqrt": (lambda x, c: ua.sum(ua.where(x > 0, ua.sqrt(x), 0)), [-1, 4], ua.float32, 1, [0.0, 0.25]),
    "guarded sqrt, second order": (
        lambda x, c: ua.sum(ua.where(x > 0, ua.sqrt(x), 0)),
        [-1, 4],
        ua.float32,
        2,
        [[0.0, 0.0], [0.0, -0.03125]],
    ),
    "guarded softplus": (lambda x, c: ua.sum(ua.where(x > 20, x, ua.log1p(ua.exp(x)))), [100], ua.float32, 1, [1.0]),
    "missing labels": (
        lambda x, c: ua.sum(ua.where(ua.isnan(c([nan, 1])), 0, (x - c([nan, 1])) ** 2)),
        3,
        ua.float32,
        1,
        4.0,
    ),
    "masked row in nested logsumexp": (
        lambda x, c: ua.special.logsumexp(ua.stack([ua.special.logsumexp(x + c([-inf, -inf])), x])),
        2,
        ua.float32,
        1,
        1.0,
    ),
    "squared norm at 0": (lambda x, c: ua.linalg.vector_norm(x) ** 2, [0, 0], ua.float32, 1, [0.0, 0.0]),
    "polynomial at 0": (lambda x, c: ua.sum(x ** c([0, 1, 2])), 0, ua.float32, 1, 1.0),
    "zero base": (lambda x, c: ua.sum(c([0]) ** x), [2], ua.float32, 1, [0.0]),
    "product with a zero": (lambda x, c: ua.prod(x), [2, 0, 3], ua.float32, 1, [0.0, 6.0, 0.0]),
    "product with two zeros, second order": (
        lambda x, c: ua.prod(x),
        [0, 0, 3],
        ua.float32,
        2,
        [[0.0, 3.0, 0.0], [3.0, 0.0, 0.0], [0.0, 0.0, 0.0]],
    ),
    "running product through zero": (
        lambda x, c: ua.sum(ua.cumulative_prod(x)),
        [2, 0, 3],
        ua.float32,
        1,
        [1.0, 8.0, 0.0],
    ),
    "std of one element": (lambda x, c: ua.std(x), [3], ua.float32, 1, [0.0]),
    "logaddexp at a tie": (lambda x, c: ua.logaddexp(x[0], x[1]), [1, 1], ua.float32, 1, [0.5, 0.5]),
    "cross entropy, second order": (
        lambda x, c: ua.sum(ua.nn.sparse_softmax_cross_entropy_with_logits(logits=x[None, :], labels=[0])),
        [0.5, 0.5],
        ua.float32,
        2,
        [[0.25, -0.25], [-0.25, 0.25]],
    ),
    "softplus at 0, second order": (lambda x, c: ua.nn.softplus(x), 0, ua.float32, 2, 0.25),
    "expm1 far left": (lambda x, c: ua.expm1(x), -20, ua.float32, 1, 2.061153622438558e-09),
    "tiny denominator": (lambda x, c: c(1e-30) / x, 1e-25, ua.float32, 1, -1e20),
    "atan2 in float16": (lambda x, c: ua.atan2(x[0], x[1]), [0.002, 0.002], ua.float16, 1, [250.0, -250.0]),
    "tiny norm": (lambda x, c: ua.linalg.vector_norm(x), [3e-30, 4e-30], ua.float32, 1, [0.6, 0.8]),
    "singular det": (
        lambda x, c: ua.linalg.det(x),
        [[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 3]],
        ua.float32,
        1,
        [[6.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0]],
    ),
    "simple eigenvector beside a repeated pair": (
        lambda x, c: (lambda v: v[0, 2] * v[2, 2])(ua.linalg.eigh((x + x.T) / 2)[1]),
        [[1, 0, 0], [0, 1, 0], [0, 0, 3]],
        ua.float32,
        1,
        [[0.0, 0.0, 0.25], [0.0, 0.0, 0.0], [0.25, 0.0, 0.0]],
    ),
    "wide QR": (
        lambda x, c: (lambda qr: ua.sum(qr[0] @ qr[1]))(ua.linalg.qr(x)),
        [[1, 2, 3], [4, 5, 7]],
        ua.float32,
        1,
        [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]],
    ),
    "one row read 1000 times": (lambda x, c: ua.sum(x[ua.asarray([0] * 1000)]), [1], ua.bfloat16, 1, [1000.0]),
    "repeated and negative indices": (
        lambda x, c: ua.sum(x[ua.asarray([0, -1, 2])]),
        [1, 2, 3],
        ua.float32,
        1,
        [1.0, 0.0, 2.0],
    ),
    "repeated einsum index": (
        lambda x, c: ua.einsum("ii->", x),
        [[1, 2], [3, 4]],
        ua.float32,
        1,
        [[1.0, 0.0], [0.0, 1.0]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_hard_gradient(run, name):
    function, x, dtype, order, expected = CASES[name]
    derivative = (ua.grad, ua.hessian)[order - 1](lambda x: function(x, lambda v: ua.asarray(v, dtype=dtype)))
    assert_close(
        run(derivative, ua.asarray(x, dtype=dtype)), expected, rtol=0.02 if dtype.itemsize == 2 else 1e-3, atol=0
    )
