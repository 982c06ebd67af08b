import re
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive, jaxprs_in_params, primitives
from jax.interpreters import ad

import unified_api as ua
from tests.interop.jax_import.primitives import RECORDS
from tests.interop.jax_import.support import jax_cannot_differentiate
from tests.support import assert_close
from unified_api.interop.jax_import.table import PRIMITIVES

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
    (function, _, reference), inputs, order = RECORDS[name], inputs_of(name), 1 if name in FIRST_ORDER else 2
    expected = jax.jit(lambda xs: derivatives(reference, xs, jnp, conjugate_of_jax_grad, order))(inputs)
    imported, tensors = ua.from_jax(function), [ua.asarray(x) for x in inputs]
    assert imported.opaque_parts(*tensors) == []
    with jax_cannot_differentiate():
        found = derivatives(imported, tensors, ua, ua.grad, order)
    assert_close(found, expected, rtol=2e-4, atol=2e-4)


def primitives_in(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from primitives_in(inner)


def test_every_translated_primitive_has_a_record():
    # Other spellings of a call, which no function of JAX's leaves in a jaxpr.
    unrecorded = set(PRIMITIVES) - {name.split()[0] for name in RECORDS} - {"call", "closed_call", "eval_jaxpr"}
    unrecorded.discard("nondifferentiable_backward")  # Equinox's; see test_solvers.py
    assert unrecorded & {primitive.name for primitive in ad.primitive_jvps} == set()


@pytest.mark.slow
def test_each_record_runs_its_primitive():
    in_this_version = {primitive.name for primitive in ad.primitive_jvps}
    for name, (function, _, _) in RECORDS.items():
        if name.split()[0] in in_this_version:
            assert name.split()[0] in primitives_in(jax.make_jaxpr(function)(*inputs_of(name)).jaxpr), name


# JAX differentiates these for us. docs/from-jax.md has the same list.
OPAQUE = {
    *("bessel_i0e", "bessel_i1e", "igamma", "igammac", "regularized_incomplete_beta", "random_gamma"),
    *("lu", "tridiagonal_solve", "ragged_dot_general", "approx_top_k", "reduce", "reduce_window"),
    *("select_and_gather_add", "select_and_scatter_add", "custom_vmap_call", "linear_call", "remat_opt"),
}
# These have a rule in JAX too, but it only gives zero, raises, or passes a tangent to another device or buffer.
NOT_OF_NUMBERS = re.compile(
    r"random_(bits|fold_in|seed|split|unwrap|wrap|poisson|gamma_grad)|raw_bits|shift_|mulhi|(eq|le|lt)_to|bitcast"
    r"|.*(callback|debug_|_ref$|box|_log$|edtype|shard|layout|reduced|all_gather|all_to_all|metadata|memory_space)"
    r"|log_(extend|read)|p(broadcast|permute|sum|vary)|(get|swap|addupdate|freeze|run_state|stage|tie|check|dce_sink)$"
    r"|reduce_scatter|ffi_call|composite|call_hi_primitive"
)


def test_the_differentiable_primitives_that_stay_opaque():
    public = {x.name for x in (*vars(jax.lax).values(), *vars(jax.lax.linalg).values(), *vars(primitives).values())
              if isinstance(x, Primitive)}  # fmt: skip
    with_rules = {primitive.name for primitive in ad.primitive_jvps}
    left = {name for name in with_rules - set(PRIMITIVES) if not NOT_OF_NUMBERS.match(name)}
    # Other libraries add primitives of their own when they are imported.
    assert left & (public | OPAQUE) == OPAQUE
