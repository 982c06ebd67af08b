"""Gradients that are easy to get wrong, and that JAX gives as NaN or wrongly in many cases."""

from math import inf, nan

import pytest

import unified_api as ua
from tests.support import assert_close
from tests.tape.test_masks import in_every_mode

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
    "floor under a norm, second order": (
        lambda x, c: ua.maximum(ua.linalg.vector_norm(x), 1e-6) + ua.sum(x * x),
        [0, 0],
        ua.float32,
        2,
        [[2.0, 0.0], [0.0, 2.0]],
    ),
    "pair potential by norm without the diagonal, second order": (
        lambda x, c: ua.sum(ua.where(ua.eye(2) > 0, 0, 1 / ua.linalg.vector_norm(x[:, None] - x[None], axis=-1))),
        [[0, 0], [3, 4]],
        ua.float32,
        2,
        [
            [[[0.00128, 0.02304], [-0.00128, -0.02304]], [[0.02304, 0.01472], [-0.02304, -0.01472]]],
            [[[-0.00128, -0.02304], [0.00128, 0.02304]], [[-0.02304, -0.01472], [0.02304, 0.01472]]],
        ],
    ),
    "hand-written sigmoid far left": (lambda x, c: 1 / (1 + ua.exp(-x)), -200, ua.float32, 1, 0.0),
    "hand-written sigmoid in float16": (lambda x, c: 1 / (1 + ua.exp(-x)) + x, -12, ua.float16, 1, 1.0),
    "sech far out": (lambda x, c: 1 / ua.cosh(x) + x, 100, ua.float32, 1, 1.0),
    "log of a large exp": (lambda x, c: ua.log(ua.exp(x)), 88, ua.float32, 1, 1.0),
    "hand-written sigmoid where exp still fits": (
        lambda x, c: 1 / (1 + ua.exp(-x)),
        -60,
        ua.float32,
        1,
        8.75651076269652e-27,
    ),
    "hand-written softplus just under overflow": (lambda x, c: ua.log(1 + ua.exp(x)), 88, ua.float32, 1, 1.0),
    "logsumexp tail, second order": (
        lambda x, c: ua.special.logsumexp(x),
        [20, 0],
        ua.float32,
        2,
        [[2.061153613941849e-09, -2.061153613941849e-09], [-2.061153613941849e-09, 2.061153613941849e-09]],
    ),
    "logmeanexp tail, second order": (
        lambda x, c: ua.nn.logmeanexp(x),
        [0, 18],
        ua.float32,
        2,
        [[1.5229979280808073e-08, -1.5229979280808073e-08], [-1.5229979280808073e-08, 1.5229979280808073e-08]],
    ),
    "cholesky of a batch with one discarded member": (
        lambda x, c: ua.sum(ua.linalg.cholesky(x * c([[[1, 0], [0, 1]], [[1, 2], [2, 1]]]))[0]),
        4,
        ua.float32,
        1,
        0.5,
    ),
    "log determinant of a batch with one discarded member": (
        lambda x, c: ua.linalg.slogdet(x * c([[[1, 0], [0, 1]], [[0, 0], [0, 0]]]))[1][0],
        2,
        ua.float32,
        1,
        1.0,
    ),
    "attention with NaN in a masked key": (
        lambda x, c: ua.sum(
            ua.nn.dot_product_attention(
                x[None, None],
                c([[[1]], [[2]], [[nan]]]),
                c([[[1]], [[3]], [[5]]]),
                mask=ua.asarray([True, True, False]),
            )
        ),
        [0.5],
        ua.float32,
        1,
        [0.470007424403189],
    ),
    "attention with inf past the key length": (
        lambda x, c: ua.sum(
            ua.nn.dot_product_attention(
                x[None, None],
                c([[[1]], [[2]], [[inf]]]),
                c([[[1]], [[3]], [[5]]]),
                key_value_seq_lengths=ua.asarray([2]),
            )
        ),
        [0.5],
        ua.float32,
        1,
        [0.470007424403189],
    ),
    "linear layer with a discarded NaN row": (
        lambda x, c: ua.sum(ua.where(ua.asarray([True, False]), c([[1, 2], [nan, nan]]) @ x, 0)),
        [3, 4],
        ua.float32,
        1,
        [1.0, 2.0],
    ),
    "softmax of a fully masked row that is dropped": (
        lambda x, c: ua.nn.softmax(x + c([[0, 0], [-inf, -inf]]))[0, 0],
        [1, 2],
        ua.float32,
        1,
        [0.19661193324148185, -0.19661193324148185],
    ),
    "missing targets, mean before the mask": (
        lambda x, c: ua.sum(
            ua.where(ua.asarray([True, False]), ua.mean((x - c([[1, 2], [nan, nan]])) ** 2, axis=1), 0)
        ),
        [3, 5],
        ua.float32,
        1,
        [2.0, 3.0],
    ),
    "log_softmax of a fully masked row that is dropped": (
        lambda x, c: ua.nn.log_softmax(x + c([[0, 0], [-inf, -inf]]))[0, 0],
        [1, 2],
        ua.float32,
        1,
        [0.7310585786300049, -0.7310585786300049],
    ),
    "layer norm of a NaN row that is dropped": (
        lambda x, c: ua.nn.layer_norm(c([[1, 3], [nan, nan]]), x, epsilon=0.0)[0, 1],
        [1, 1],
        ua.float32,
        1,
        [0.0, 1.0],
    ),
    "mean of roots in a dropped row": (
        lambda x, c: ua.mean(ua.sqrt(x), axis=1)[0],
        [[1, 4], [0, 0]],
        ua.float32,
        1,
        [[0.25, 0.125], [0.0, 0.0]],
    ),
    "nearest resize that skips a NaN": (
        lambda x, c: ua.nn.resize((x * c([1, 1, nan, nan]))[None, :, None], 2, method="nearest")[0, 0, 0],
        [2, 3, 4, 5],
        ua.float32,
        1,
        [0.0, 1.0, 0.0, 0.0],
    ),
    "vmap with a discarded example": (lambda x, c: ua.vmap(ua.sqrt)(x)[1], [0, 4], ua.float32, 1, [0.0, 0.25]),
    "where around recompute_grad": (
        lambda x, c: ua.sum(ua.where(x > 0, ua.recompute_grad(ua.sqrt)(x), 0)),
        [-1, 4],
        ua.float32,
        1,
        [0.0, 0.25],
    ),
    "relu over a root": (lambda x, c: ua.sum(ua.nn.relu(ua.sqrt(x) - 1)), [0, 4], ua.float32, 1, [0.0, 0.25]),
    "hinge on a distance at 0": (
        lambda x, c: ua.nn.relu(ua.sqrt(ua.sum(x * x)) - 1) + ua.sum(x),
        [0, 0],
        ua.float32,
        1,
        [1.0, 1.0],
    ),
    "relu6 over a root": (lambda x, c: ua.sum(ua.nn.relu6(ua.sqrt(x) - 1)), [0, 4], ua.float32, 1, [0.0, 0.25]),
    "divide_no_nan by a root": (
        lambda x, c: ua.sum(ua.divide_no_nan(1, ua.sqrt(x))),
        [0, 4],
        ua.float32,
        1,
        [0.0, -0.0625],
    ),
}


@pytest.mark.parametrize(("mode", "name"), in_every_mode(CASES))
def test_hard_gradient(run, name):
    function, x, dtype, order, expected = CASES[name]
    derivative = (ua.grad, ua.hessian)[order - 1](lambda x: function(x, lambda v: ua.asarray(v, dtype=dtype)))
    assert_close(
        run(derivative, ua.asarray(x, dtype=dtype)), expected, rtol=0.02 if dtype.itemsize == 2 else 1e-3, atol=0
    )
