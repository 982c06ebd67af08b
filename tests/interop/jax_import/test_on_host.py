"""JAX code that has no kernel for the host, run there as the ops that it is imported to."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import unified_api as ua
from tests.backends.host.support import difference, listed, read_only
from tests.support import needs_host
from unified_api.core.spec import spec_of
from unified_api.interop.jax_import.on_host import jax_on_host

X = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)
INDEX = np.array([3, -1, 9, 0], np.int32)


def of_numpy(function):
    return jax_on_host(function, [spec_of(x.shape, x.dtype) for x in (X, INDEX)], False)


def windows(x, i):
    image = x.reshape(1, 2, 3, 4)
    convolved = lax.conv_general_dilated(image, x.reshape(6, 1, 2, 2), (1, 2), ((1, 0), (1, 1)), (2, 1), None, None, 2)
    return convolved, lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 2), "SAME")


FUNCTIONS = {
    "layers": lambda x, i: (jax.nn.softmax(jax.nn.gelu(x) @ X.T), jax.nn.relu(x).std(0), jax.nn.one_hot(i, 4)),
    "16 bits": lambda x, i: (jnp.tanh(x.astype(jnp.bfloat16) * 0.5).sum(1), x.astype(jnp.float16) ** 2),
    "integers": lambda x, i: (
        i // 2,
        i % -3,
        i / 2,
        i >> 1,
        i << 2,
        7 // i,
        lax.rem(i[::-1], i),
        jnp.signbit(x),
        ~i & 5,
        (x * 1e10).astype(i.dtype),
        i.sum(),
        x ** i[:, None],
    ),
    "reads": lambda x, i: (x[i], x.at[i, 1:3].get(mode="fill"), jnp.take_along_axis(x, i[:, None], 1), x[i[0], ::-2]),
    "writes": lambda x, i: (x.at[i].add(x), x.at[i[1:], 2].set(7.0), x.at[:, i].max(0.0, mode="clip")),
    "shapes": lambda x, i: (jnp.pad(x, 1), jnp.tile(i, 2), jnp.stack(jnp.split(x, 2)).T, jnp.tril(x), *jnp.unstack(i)),
    "orders": lambda x, i: (jnp.argsort(x.round()), *lax.top_k(x, 2), x.argmax(0), x.cumsum(1), jnp.clip(x, 0, 1)),
    "gradients": lambda x, i: jax.grad(lambda x: jax.nn.logsumexp(x[i[:2], 1::2] ** 3))(x),
    "windows": windows,
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_agrees_with_xla(function):
    with np.errstate(all="ignore"):
        outputs = listed(of_numpy(function)(read_only(X), read_only(INDEX)))
    expected = listed(jax.jit(function)(X, INDEX))
    assert [difference(*pair) for pair in zip(outputs, expected, strict=True)] == [None] * len(expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: lax.while_loop(lambda x: x.sum() < 9, lambda x: x + 1, x),
        lambda x, i: lax.cond(i[0] > 0, jnp.sin, jnp.cos, x),
        lambda x, i: lax.fori_loop(0, 100_000, lambda _, x: x + 1, x),
        lambda x, i: jax.debug.print("{}", x) or x,
        lambda x, i: jax.pure_callback(np.sin, x, x),
        lambda x, i: jax.random.bits(jax.random.key(i[0], impl="rbg")),
        lambda x, i: x.astype(jnp.float8_e4m3fn).astype(x.dtype),
        lambda x, i: x.at[i].apply(jnp.sin),
        lambda x, i: jnp.dot(x, x.T, precision="BF16_BF16_F32"),
    ],
)
def test_declines_what_it_cannot_run_or_not_quickly(function):
    assert of_numpy(function) is None


@needs_host
def test_a_users_op_and_an_opaque_function_compile_nothing_at_a_new_shape():
    table = jnp.arange(3.0)
    soft = ua.register_op("SoftTable", lambda x: jax.nn.softplus(x) * table, replace=True)
    opaque = ua.from_jax(lambda x: jnp.tanh(x).sum(0), opaque=True)
    with ua.use_context(ua.ImmediateContext()):
        before = ua.stats().compilations
        for rows in (2, 3, 4):
            x = X[:rows, :3]
            wanted = np.tanh(np.logaddexp(x, 0) * np.arange(3)).sum(0)
            np.testing.assert_allclose(opaque(soft(x)), wanted, rtol=1e-5)
        assert ua.stats().compilations == before
