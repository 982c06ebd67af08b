"""Attention over long sequences. With tiny blocks, short ones take the same way; the reference is plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, on_backend
from unified_api.backends.kernels import tiling
from unified_api.backends.kernels.lowering import lower
from unified_api.ops.nn import attention as module

attention = ua.nn.dot_product_attention
rng = np.random.default_rng(0)


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(module, "BLOCK", 4)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def reference(
    query, key, value, bias, *, mask=True, scale=None, is_causal=False, local_window_size=(99, 99), **lengths
):
    key, value = (jnp.repeat(x, query.shape[-2] // key.shape[-2], -2) for x in (key, value))
    i, j = np.arange(query.shape[-3])[:, None], np.arange(key.shape[-3])
    allowed = mask & (j >= i - local_window_size[0]) & (j <= i + local_window_size[1]) & (j <= (i if is_causal else 99))
    for name, given in lengths.items():
        allowed = allowed & ((i if name.startswith("query") else j) < np.asarray(given)[..., None, None, None])
    logits = jnp.einsum("...qhd,...khd->...hqk", query, key) * (scale or query.shape[-1] ** -0.5) + bias
    weights = jax.nn.softmax(jnp.where(allowed, logits, -1e30)) * allowed
    return jnp.einsum("...hqk,...khd->...qhd", weights, value)


# Name: (the batch; queries, keys; heads, key heads; the bias's shape; options).
CASES = {
    "plain": ((), 8, 8, 2, 2, (), {}),
    "causal": ((2,), 11, 11, 2, 2, (11,), {"is_causal": True}),
    "shared heads and a window": ((2,), 9, 14, 4, 2, (4, 9, 14), {"local_window_size": (2, 5), "scale": 0.7}),
    "a window that ends early": ((), 14, 7, 2, 1, (14, 1), {"local_window_size": (3, -1), "is_causal": True}),
    "lengths": ((3,), 10, 9, 2, 1, (3, 1, 1, 9), {"query_seq_lengths": [10, 3, 6], "key_value_seq_lengths": [5, 9, 0]}),
    "a mask and two batch axes": ((2, 2), 9, 10, 2, 2, (2, 1, 1, 9, 10), {"mask": rng.random((2, 2, 9, 10)) < 0.3}),
}


def operands(name):
    batch, queries, keys, heads, key_heads, bias, options = CASES[name]
    shapes = (*batch, queries, heads, 3), (*batch, keys, key_heads, 3), (*batch, keys, key_heads, 2), bias
    return [normal(*shape) for shape in shapes], options


def derivatives(xp, attend, inputs, order):
    """`xp` is this library or JAX."""
    total = lambda xs: (attend(*xs) ** 2).sum()
    found = [attend(*inputs), xp.grad(total)(inputs)]
    if order > 1:
        found.append(xp.jvp(attend, tuple(inputs), tuple(inputs))[1])
        found.append(xp.grad(lambda xs: sum((g * g).sum() for g in xp.grad(total)(xs)))(inputs))
    return found


def check(name, mode, order):
    inputs, options = operands(name)
    expected = jax.jit(lambda xs: derivatives(jax, lambda *xs: reference(*xs, **options), xs, order))(inputs)
    program = on_backend(mode, lambda xs: derivatives(ua, lambda *xs: attention(*xs, **options), xs, order))
    assert_close(program(list(map(ua.asarray, inputs))), expected, rtol=1e-3, atol=2e-3 if order > 1 else 2e-5)


@pytest.mark.parametrize("mode", ["host", "traced"])
@pytest.mark.parametrize("name", CASES)
def test_every_argument(tiny_blocks, name, mode):
    check(name, mode, 1)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "causal")) for name in CASES])
def test_forward_mode_and_second_order(tiny_blocks, name):
    check(name, "traced", 2)


@pytest.mark.parametrize("name", ["shared heads and a window"])
@pytest.mark.parametrize("count", [1, 10**9])
def test_any_number_of_heads_in_a_block(tiny_blocks, monkeypatch, name, count):
    ua.clear_caches()
    monkeypatch.setattr(tiling, "matrices_at_once", lambda: count)
    check(name, "traced", 1)
    ua.clear_caches()


def test_a_scale_that_is_learnt_the_residual_and_a_map(tiny_blocks):
    x = normal(2, 9, 2, 3)

    def program(xp, x, scale):
        attend = lambda x, scale: xp.nn.dot_product_attention(
            x, x, x, scale=scale, is_causal=True, return_residual=True
        )
        per_example = xp.vmap(xp.grad(lambda x, scale: attend(x, scale)[0].sum(), (0, 1)), (0, None))
        return attend(x, scale), per_example(x, scale)

    expected = jax.jit(lambda *xs: program(jax, *xs))(x, np.float32(0.4))
    assert_close(program(ua, ua.asarray(x), ua.asarray(0.4)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [ua.bfloat16, ua.float16, ua.float64], ids=str)
@pytest.mark.parametrize("mode", ["host", "traced"])
def test_other_dtypes(tiny_blocks, dtype, mode):
    x = normal(9, 2, 3).astype(dtype)
    program = lambda xp, attend, x: derivatives(xp, lambda x: attend(x, x, x, 0.0, is_causal=True), [x], 1)
    result, (gradient,) = on_backend(mode, lambda x: program(ua, attention, x))(ua.asarray(x))
    assert result.dtype == gradient.dtype == dtype
    tolerance = max(16 * float(ua.finfo(dtype).eps), 1e-5)
    assert_close([result, [gradient]], program(jax, reference, x.astype(np.float32)), rtol=tolerance, atol=tolerance)


def test_huge_logits_and_a_row_masked_by_a_finite_bias(tiny_blocks, run):
    query, key, value = 1e5 * normal(8, 1, 3), normal(8, 1, 3), normal(8, 1, 3)
    query[0] = 0
    bias = np.where(np.arange(8)[:, None] == 0, -1e9, 0).astype(np.float32)
    program = lambda xp, attend: xp.value_and_grad(lambda v: (attend(query, key, v, bias) * value).sum())(value)
    assert_close(run(lambda: program(ua, attention)), program(jax, reference), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("mode", ["host", "traced"])
@pytest.mark.parametrize(
    "options", [{"key_value_seq_lengths": [6]}, {"mask": np.arange(10) < 6, "is_causal": True}], ids=["lengths", "mask"]
)
def test_nan_in_the_padding_reaches_no_derivative_of_the_weights(tiny_blocks, options, mode):
    x, weights, is_real = normal(1, 10, 2, 3), normal(3, 3, 3), (np.arange(10) < 6)[:, None, None]

    def program(x, weights, is_real=is_real):
        loss = lambda w: ua.sum(ua.where(is_real, attention(x @ w[0], x @ w[1], x @ w[2], **options), 0) ** 2)
        return ua.grad(loss)(weights), ua.jvp(ua.grad(loss), (weights,), (weights,))[1]

    run = on_backend(mode, program)
    expected = run(ua.asarray(x), ua.asarray(weights))
    x[:, 6:] = np.nan
    assert np.isfinite(expected).all()
    assert_close(run(ua.asarray(x), ua.asarray(weights)), expected, rtol=1e-4, atol=1e-4)


def test_a_pole_at_a_later_position_is_discarded_with_its_result(tiny_blocks):
    x = np.abs(normal(10, 1, 2))
    x[7:] = 0
    loss = lambda x: ua.sum(attention(*[ua.sqrt(x)] * 3, is_causal=True)[:7])
    assert_close(ua.grad(loss)(x), np.concatenate([ua.grad(loss)(x[:7]), x[7:]]), rtol=1e-4)


@pytest.mark.parametrize("position", range(3))
def test_nan_that_counts_reaches_the_gradient(tiny_blocks, position):
    inputs = [normal(8, 1, 2) for _ in range(3)]
    inputs[position][5] = np.nan
    of_query, of_key, _ = ua.grad(lambda xs: ua.sum(attention(*xs)))(inputs)
    assert np.isnan(of_query.numpy()[5]).all() and np.isnan(of_key.numpy()).all()


def test_excluded_blocks_are_skipped(tiny_blocks, monkeypatch):
    visited, allowed = [], tiling.Block.allowed
    monkeypatch.setattr(tiling.Block, "allowed", lambda block: visited.append(block) or allowed(block))
    x = ua.asarray(normal(32, 1, 2))

    def blocks(**options):
        attend = on_backend("host", lambda: attention(x, x, x, **options))
        attend(), visited.clear(), attend()
        return len(visited)

    assert [blocks(), blocks(is_causal=True), blocks(local_window_size=(3, 0))] == [64, 36, 15]
    assert blocks(query_seq_lengths=[8], key_value_seq_lengths=[12]) == 6


@pytest.mark.parametrize("transform", ["gradient", "forward mode"])
def test_memory_grows_linearly_up_to_ten_times_the_usual_length(transform):
    def attend(x):
        return attention(x, x, x, is_causal=True)

    def scratch_bytes(length):
        program = (
            ua.grad(lambda x: ua.sum(attend(x) ** 2))
            if transform == "gradient"
            else lambda x: ua.jvp(attend, (x,), (x,))
        )
        function = ua.function(program).graph(ua.zeros((length, 2, 16)))
        arrays = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in function.graph.input_specs]
        compiled = jax.jit(lambda *xs: lower(function.graph, xs)).lower(*arrays).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch_bytes(40_960) < 11 * scratch_bytes(4096)


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_jax_can_differentiate_it(tiny_blocks, order):
    inputs, options = operands("lengths")

    def gradient(xp, attend):
        loss = lambda xs: (attend(*xs, **options) ** 2).sum()
        return loss if order == 1 else lambda xs: sum((g * g).sum() for g in xp.grad(loss)(xs))

    found = jax.jit(jax.grad(ua.to_jax(gradient(ua, attention))))(inputs)
    assert_close(found, jax.jit(jax.grad(gradient(jax, reference)))(inputs), rtol=1e-3, atol=1e-3)


def test_jax_can_differentiate_it_on_its_own_tracers(tiny_blocks):
    x = normal(9, 1, 2)
    found = jax.grad(lambda x: attention(x, x, x, is_causal=True).jax().sum())(x)
    assert_close(found, jax.grad(lambda x: reference(x, x, x, 0, is_causal=True).sum())(x), atol=1e-5)
