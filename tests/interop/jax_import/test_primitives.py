import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.interop.jax_import.primitives import RECORDS
from tests.interop.jax_import.support import jax_cannot_differentiate
from tests.support import assert_close

QUICK = ("gather fill", "scatter drop", "dot_general batched", "pad", "scan", "custom_jvp_call", "custom_vjp_call")
# JAX has no second derivative of these.
FIRST_ORDER = ("eig",)


def inputs_of(name):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return [np.asarray(x(rng) if callable(x) else x) for x in RECORDS[name][1]]


def is_inexact(x):
    return np.issubdtype(x.dtype, np.inexact)


def derivatives(function, inputs, xp, grad, order):
    """The values, and the gradients of each order. Each order weighs the elements of the one before unequally."""

    def values(sources):
        rest = iter(sources)
        return jax.tree.leaves(function(*[next(rest) if is_inexact(x) else x for x in inputs]))

    def weighed(lower):
        def total(sources):
            arrays = [y for y in lower(sources) if is_inexact(y)]
            weights = [np.cos(np.arange(y.size) + 1, dtype=np.float32).reshape(y.shape) for y in arrays]
            weights = [
                w * (1 + 0.5j) if np.iscomplexobj(np.empty(0, y.dtype)) else w
                for w, y in zip(weights, arrays, strict=True)
            ]
            return sum(xp.sum(xp.real(y * w)) for y, w in zip(arrays, weights, strict=True))

        return grad(total)

    levels = [values]
    for _ in range(order):
        levels.append(weighed(levels[-1]))
    return [level([x for x in inputs if is_inexact(x)]) for level in levels]


def conjugate_of_jax_grad(f):
    return lambda sources: [jnp.conj(g) for g in jax.grad(f)(sources)]


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in RECORDS])
def test_a_primitive_agrees_with_jax_to_second_order(name):
    function, inputs, order = RECORDS[name][0], inputs_of(name), 1 if name in FIRST_ORDER else 2
    expected = jax.jit(lambda xs: derivatives(function, xs, jnp, conjugate_of_jax_grad, order))(inputs)
    imported, tensors = ua.from_jax(function), [ua.asarray(x) for x in inputs]
    assert imported.opaque_parts(*tensors) == []
    with jax_cannot_differentiate():
        found = ua.function(lambda xs: derivatives(imported, xs, ua, ua.grad, order))(tensors)
    assert_close(found, expected, rtol=2e-4, atol=2e-4)
