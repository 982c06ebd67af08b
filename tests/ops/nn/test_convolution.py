"""Convolution, and the other ops on windows: pooling and resizing."""

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.op_table.convolution import conv_reference
from tests.support import assert_close, gradient
from unified_api.backends.kernels import convolution


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(("name", "value"), [("_CHUNK_OF_PATCHES", 500), ("is_on_cpu", lambda: False)])
def test_gradients_in_chunks_and_as_on_an_accelerator(monkeypatch, name, value, groups):
    monkeypatch.setattr(convolution, name, value)
    rng = np.random.default_rng(0)
    # A batch of its own for each case, so that none gets another's compiled kernels.
    x = rng.normal(size=(6 if name == "is_on_cpu" else 4, 6, 5, 4)).astype(np.float32)
    kernel = rng.normal(size=(3, 2, 4 // groups, 4)).astype(np.float32)
    options = {"strides": 2, "padding": "SAME", "dilation": (1, 2), "groups": groups}
    found = ua.function(lambda *inputs: gradient(lambda x, w: ua.nn.conv(x, w, **options) ** 2, *inputs))(x, kernel)
    expected = jax.jit(jax.grad(lambda x, w: (conv_reference(x, w, **options) ** 2).sum(), (0, 1)))(x, kernel)
    assert_close(found, list(expected), rtol=1e-4, atol=1e-3)


def test_padding_of_a_transposed_convolution_is_that_of_the_one_it_undoes():
    x, kernel = np.array([1, 2, 3], np.float32).reshape(1, 3, 1), np.array([1, 10, 100], np.float32).reshape(3, 1, 1)
    found = ua.nn.conv_transpose(x, kernel, strides=2, padding=1, transpose_kernel=True)
    assert_close(found.numpy().ravel(), [10, 102, 20, 203, 30])


def test_16_bit_sums(run):
    def program(x, one):
        grown = lambda one: ua.nn.resize(one, 1000, method="nearest")
        return [
            ua.nn.conv(x, ua.reshape(x, (1000, 1, 1))),
            gradient(lambda kernel: ua.nn.conv(x, kernel), one),
            1000 * ua.nn.avg_pool(x, 1000),
            gradient(lambda one: ua.nn.max_pool(one, 1000, strides=1, padding=999), one),
            gradient(grown, one),
        ]

    assert_close(run(program, np.ones((1, 1000, 1), ua.bfloat16), np.ones((1, 1, 1), ua.bfloat16)), [[[[1000]]]] * 5)


def test_max_pool_at_ties_nan_and_infinity(run):
    x = np.array([-np.inf, 2, 2, 1, np.nan, 0], np.float32).reshape(1, 6, 1)
    pool = lambda x: ua.nn.max_pool(x, 2, padding=1)
    y, slope = run(lambda x: (pool(x), gradient(pool, x)), x)
    assert_close((y.ravel(), slope.ravel()), ([-np.inf, 2, np.nan, 0], [1, 1, 0, 0, 1, 1]))


def test_what_max_pool_discards_has_no_effect(run):
    program = lambda x: gradient(lambda x: ua.nn.max_pool(ua.sqrt(x), 2), x)
    assert_close(run(program, np.array([[[0], [4]]], np.float32)), [[[0], [0.25]]])


def test_integer_images_keep_their_dtype_where_nothing_is_averaged():
    x = np.array([[[3], [200]]], np.uint8)
    for found in (ua.nn.max_pool(x, 2), ua.nn.resize(x, 1, method="nearest")):
        assert found.dtype == ua.uint8 and found.item() == 200
    assert ua.nn.avg_pool(x, 2).item() == ua.nn.resize(x, 1).item() == 101.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: ua.nn.conv(x[0], w), "as many axes"),
        (lambda x, w: ua.nn.conv(x[..., :1], w), "conv: .*1 channels"),
        (lambda x, w: ua.nn.conv(x, w, dilation=2), "more than the padded input"),
        (lambda x, w: ua.nn.conv(x, w, strides=(1, 2, 2, 1)), "each of the 2 spatial axes"),
        (lambda x, w: ua.nn.conv(x, w, strides=0), "positive"),
        (lambda x, w: ua.nn.conv(x, w, padding="FULL"), "padding must be"),
        (lambda x, w: ua.nn.conv(x, w, padding=-1), "none negative"),
        (lambda x, w: ua.nn.conv(x, w[:, :, :1], groups=2), "groups must divide"),
        (lambda x, w: ua.nn.conv_transpose(x, w, transpose_kernel=True), "takes 5"),
        (lambda x, w: ua.nn.conv_transpose(x, w, padding=3), "pad less"),
        (lambda x, w: ua.nn.max_pool(x[0, 0], 2), "spatial axis"),
        (lambda x, w: ua.nn.avg_pool(x, 2, padding=2), "smaller than the window"),
        (lambda x, w: ua.nn.resize(x, (1, 8, 8, 2)), "size must be"),
        (lambda x, w: ua.nn.resize(x, 8, method="area"), "method must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call(ua.zeros((1, 4, 4, 2)), ua.zeros((3, 3, 2, 5)))
