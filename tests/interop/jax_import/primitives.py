"""A JAX function for each primitive that `from_jax` translates, and inputs for it."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from tests.op_table.record import boolean, complex_, integer, positive, real

# By name: a primitive, then after a space any remark.
RECORDS = {}


def record(name, function, *inputs, reference=None):
    """`jax.grad` is given `reference` where it cannot take `function`."""
    assert name not in RECORDS
    RECORDS[name] = (function, inputs, reference or function)


def small(*shape):
    return real(*shape, low=-0.9, high=0.9)


def well_conditioned(rng):
    return (rng.uniform(-0.5, 0.5, (2, 3, 3)) + np.diag([2, 4, 6])).astype(np.float32)


# Element by element. Some are only in newer versions of JAX.

for name in [
    *("abs", "asinh", "atan", "ceil", "cos", "cosh", "erf", "erfc", "exp", "exp2", "expm1", "floor", "logistic"),
    *("neg", "sign", "sin", "sinh", "square", "tanh"),
]:
    record(name, getattr(lax, name), real(4))
for name in ["acos", "asin", "atanh", "erf_inv", "log1p", "tan"]:
    record(name, getattr(lax, name), small(4))
for name in ["digamma", "lgamma", "log", "rsqrt", "sqrt"]:
    record(name, getattr(lax, name), positive(4))
for name in ["acospi", "asinpi", "atanpi", "exp2m1", "log2p1", "one_minus_square", "cospi", "sinpi", "tanpi"]:
    if hasattr(lax, name):
        record(name, getattr(lax, name), real(4, low=-0.4, high=0.4))
for name in ["add", "atan2", "atan2pi", "div", "max", "min", "mul", "rem", "sub"]:
    if hasattr(lax, name):
        record(name, getattr(lax, name), real(2, 3), real(1, 3))
for name in ["eq", "ge", "gt", "le", "lt", "ne"]:
    record(name, lambda x, y, name=name: getattr(lax, name)(jnp.round(x), jnp.round(y)) * x, real(8), real(8))
for name in ["and", "or", "xor"]:
    record(name, lambda x, a, b, name=name: x * getattr(lax, f"bitwise_{name}")(a, b), real(6), integer(6), integer(6))
for name in ["shift_left", "shift_right_arithmetic", "shift_right_logical"]:
    record(name, lambda x, a, name=name: x * getattr(lax, name)(a + 40, a % 3), real(6), integer(6))
record("bitcast_convert_type", lambda x: x * (lax.bitcast_convert_type(x, jnp.int32) % 7), real(6))
for name in ["fma", "fmuladd"]:
    if hasattr(lax, name):
        record(name, getattr(lax, name), real(3), real(3), real(3))
record("polynomial", jnp.polyval, real(3), real(4))
record("log2", jnp.log2, positive(4))
record("not", lambda x, a: x * ~a, real(6), boolean(6))
record("acosh", lambda x: lax.acosh(x + 1), positive(4))
record("cbrt", lax.cbrt, real(6))
record("add_any", jax.grad(lambda x: jnp.sum(x * jnp.sin(x))), real(3))
record("is_finite", lambda x, y: jnp.isfinite(y) * x, real(3), np.float32([1, np.inf, np.nan]))
record("nextafter", lambda x: x * lax.nextafter(lax.stop_gradient(x), jnp.ones(3)), real(3))
record("integer_pow", lambda x: x**2 + x**3 + x**-2 + x**0, positive(4))
record("pow", lambda x, y, n: x**y + x**2.0 + x**n, positive(4), real(4), integer(4))
record("round", lambda x: x * (lax.round(x) + 3 * jnp.round(x)), np.float32([-2.5, -0.5, 0.4, 1.5, 2.5]))
record("clamp", lambda a, x, b: lax.clamp(a, x, a + b) ** 2, real(8), real(8), positive(8))
record(
    "select_n", lambda i, x, y: lax.select_n(i, x, y, x * y) + jnp.where(i, x, y), integer(6, high=3), real(6), real(6)
)
record("polygamma", lambda x: lax.polygamma(2.0, x), positive(4))
record("reduce_precision", lambda x: lax.reduce_precision(x, 8, 20) ** 2, real(4))
record("convert_element_type", lambda x: x * x.astype(int) + x.astype(complex).real, real(4))
record("stop_gradient", lambda x: x * lax.stop_gradient(x * x), real(3))
record("copy", lambda x: jnp.copy(x) ** 2, real(3))
record("name", lambda x: checkpoint_name(x, "kept") ** 2, real(3))
record("device_put", lambda x: jax.device_put(x) ** 2, real(3))
record("optimization_barrier", lambda x: lax.optimization_barrier(x) ** 2, real(3))
record("complex", lambda x, y: lax.complex(x, y) ** 3, real(3), real(3))
for name in ["real", "imag", "conj"]:
    record(name, lambda z, name=name: getattr(lax, name)(z * z), complex_(3))
record("abs of complex", lambda z: jnp.abs(z) * jnp.exp(z) / jnp.sqrt(z), complex_(3))

# Layout

record("reshape", lambda x: lax.reshape(x, (6,), (1, 0)) * x.reshape(6), real(2, 3))
record("squeeze", lambda x: jnp.squeeze(x) ** 2, real(2, 1))
record("transpose", lambda x: x.transpose(2, 0, 1) ** 2, real(2, 3, 2))
record("broadcast_in_dim", lambda x: lax.broadcast_in_dim(x, (2, 3, 2, 4), (1, 3)) ** 2, real(3, 1))
record("tile", lambda x: jnp.tile(x, (2, 3)) ** 2, real(2, 2))
record("iota", lambda x: x**2 * lax.broadcasted_iota(x.dtype, (2, 3), 1), real(2, 3))
record("rev", lambda x: lax.rev(x, (0, 1)) * x, real(2, 3))
record("concatenate", lambda x, y: lax.concatenate([x, y, x], 1) ** 2, real(2, 1), real(2, 2))
record("split", lambda x: lax.split(x**3, (1, 2, 2))[1:], real(5))
record("stack", lambda x, y: jnp.stack([x * y, y], 1), real(3), real(3))
record("unstack", lambda x: jnp.unstack(x**3, axis=1)[1], real(2, 3))
record("slice", lambda x: lax.slice(x, (1, 0), (5, 2), (2, 1)) ** 2, real(5, 3))
record("pad", lambda x, v: lax.pad(x, v, [(1, -1, 0), (-1, 2, 2)]) ** 2, real(3, 3), real())
for remark, start in (("inside", 1), ("clamped", 9), ("far below", -9)):
    at = np.int32(start)
    record(f"dynamic_slice {remark}", lambda x, i: lax.dynamic_slice(x, (i, 1), (2, 2)) ** 2, real(4, 3), at)
    update = lambda x, u, i: lax.dynamic_update_slice(x, u, (i, 0)) ** 2
    record(f"dynamic_update_slice {remark}", update, real(4, 3), real(2, 3), at)

INDICES = np.int32([2, 7, 0, 2, -1, -9])
for mode in ("clip", "fill", "promise_in_bounds"):
    get = lambda x, i, mode=mode: x.at[i, 1:].get(mode=mode, fill_value=2) ** 2
    record(f"gather {mode}", get, real(4, 3), INDICES)
record("gather batched", lambda x, i: jnp.take_along_axis(x, i, 1) ** 2, real(2, 5), integer(2, 4))
for name, method in (("scatter", "set"), *[(f"scatter-{m[:3]}", m) for m in ("add", "subtract", "min", "max")]):
    # JAX's own derivative of a minimum or maximum forgets the mode.
    for mode in ("drop",) if method in ("min", "max") else ("drop", "clip"):
        write = lambda x, i, u, method=method, mode=mode: getattr(x.at[i], method)(u, mode=mode) ** 2
        record(f"{name} {mode}", write, real(4, 2), INDICES, real(6, 2))
record("scatter-mul", lambda x, u: x.at[jnp.array([2, 0])].multiply(u, unique_indices=True), real(3), real(2))
record("scatter-add padding ids", lambda x, i: jax.ops.segment_sum(x**2, i, 3), real(6), INDICES)
record("scatter-max ties", lambda x: jax.ops.segment_max(x, jnp.array([0, 0, 1]), 2) ** 2, np.float32([1, 1, 2]))

# Reductions

for name in ["sum", "prod", "max", "min"]:
    record(f"reduce_{name}", lambda x, name=name: getattr(jnp, name)(x, (0, 2)) ** 2, real(2, 3, 2))
record("reduce_and", lambda x, a: x**2 * a.all(0), real(4), boolean(2, 4))
record("reduce_or", lambda x, a: x**2 * a.any(0), real(4), boolean(2, 4))
record("argmax", lambda x: x**2 * x.argmax(0), real(3, 4))
record("argmin", lambda x: x**2 * x.argmin(0), real(3, 4))
for name in ["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"]:
    record(name, lambda x, name=name: getattr(lax, name)(x, 1, reverse=True) ** 2, real(2, 5))
record("sort", lambda x: jnp.sort(x, 0) ** 2, real(4, 2))
record(
    "sort by keys",
    lambda k, x, y: [z**2 for z in lax.sort((k, x, y), 1, num_keys=2)],
    integer(2, 6, high=2),
    real(2, 6),
    real(2, 6),
)
record("top_k", lambda x: lax.top_k(x**3, 2), real(2, 5))
for name, start, combine in (("sum", 0.0, lax.add), ("max", -np.inf, lax.max), ("min", np.inf, lax.min)):
    pool = lambda x, start=start, combine=combine: (
        lax.reduce_window(x, start, combine, (1, 3, 2), (1, 2, 1), "SAME") ** 2
    )
    record(f"reduce_window_{name}", pool, real(2, 5, 3))

# Linear algebra

record("dot_general", lambda a, b: jnp.tanh(a @ b), real(2, 3, 4), real(4, 2))
record(
    "dot_general of vectors",
    lambda a, b: jnp.tanh(a @ a + b @ a + lax.dot_general(a, a, (((), ()), ((), ())))),
    real(3),
    real(3, 3),
)
record(
    "dot_general batched",
    lambda a, b: jnp.einsum("ibk,kjb->bji", a, b, precision="highest") ** 2,
    real(2, 3, 4),
    real(4, 5, 3),
)
record("dot_general of complex", lambda a, b: (a @ b) ** 2, complex_(2, 3), complex_(3, 2))
record("conv_general_dilated", lambda x, w: lax.conv(x, w, (2, 1), "SAME") ** 2, real(1, 2, 4, 3), real(3, 2, 2, 2))
general = functools.partial(lax.conv_general_dilated, dimension_numbers=("NWC", "WIO", "CNW"), feature_group_count=2)
record(
    "conv_general_dilated in full",
    lambda x, w: general(x, w, (2,), [(2, -1)], (2,), (2,)) ** 2,
    real(2, 5, 4),
    real(2, 2, 6),
)
record("cholesky", lambda x: jax.scipy.linalg.cholesky(x @ x.mT) + jnp.linalg.cholesky(x), well_conditioned)
record("eigh", lambda x: [y**2 for y in jnp.linalg.eigh(x)], well_conditioned)
record("eig", lambda x: jnp.sum(jnp.linalg.eigvals(x) ** 3, -1), well_conditioned)
record("svd", lambda x: [y**2 for y in jnp.linalg.svd(x[:, :2], full_matrices=False)], well_conditioned)
record("qr", lambda x: [y**2 for y in jnp.linalg.qr(x)], well_conditioned)
for left in (True, False):
    for flips in (True, False):
        solve = functools.partial(lax.linalg.triangular_solve, left_side=left, lower=True, transpose_a=flips)
        record(f"triangular_solve {left} {flips}", solve, well_conditioned, real(2, 3, 3))
record("fft", lambda z: jnp.fft.ifft(jnp.fft.fft2(z) ** 2), complex_(2, 3))
record("fft of reals", lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) ** 2), real(3, 4))
record(
    "custom_linear_solve",
    lambda a, b: jax.scipy.linalg.solve(a[0] @ a[0].T, b[0], assume_a="pos"),
    well_conditioned,
    real(2, 3, 2),
)
record(
    "custom_linear_solve not symmetric",
    lambda a, b: lax.custom_linear_solve(
        lambda x: a[0] @ x, b, lambda _, y: jnp.linalg.solve(a[0], y), lambda _, y: jnp.linalg.solve(a[0].T, y)
    ),
    well_conditioned,
    real(3),
)

# Calls, branches and loops

record("jit", jax.jit(lambda x: jnp.sin(x) * np.float32([1, 2, 3])), real(3))
record("remat2", jax.checkpoint(lambda x, y: jnp.sin(x * y) * 2), real(3), real(3))
record(
    "scan", lambda w, xs: lax.scan(lambda h, x: (jnp.tanh(w * h + x), h * 2), w, xs, reverse=True), real(2), real(3, 2)
)
record(
    "while",
    lambda x: lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, jnp.sin(s[1]) * x), (0, x))[1],
    real(3),
    reference=lambda x: jnp.sin(jnp.sin(jnp.sin(x) * x) * x) * x,
)
for index in (0, 1, 5):
    switch = lambda i, x: lax.switch(i, [jnp.sin, lambda y: y * x, lambda y: y**3 + 1], x)
    record(f"cond {index}", switch, np.int32(index), real(3))
record("cond on the platform", lambda x: lax.platform_dependent(x, tpu=jnp.cos, default=jnp.sin), real(3))


@jax.custom_jvp
def steep(x, n):
    return jnp.sin(x) * n


@steep.defjvp
def _(primals, tangents):
    return steep(*primals), 3 * steep(*primals) * tangents[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def skewed(factor, x, tree):
    return {"y": x * tree["a"], "n": tree["n"]}


skewed.defvjp(
    lambda factor, x, tree: (skewed(factor, x, tree), (x, jnp.cos(x))),
    lambda factor, kept, g: (factor * g["y"] * kept[1], {"a": g["y"] * kept[0] ** 2, "n": None}),
)
record("custom_jvp_call", steep, real(3), integer(3))
record("custom_vjp_call", lambda x, a, n: skewed(2, x, {"a": a, "n": n}), real(3), real(3), integer(3))
record("custom_vjp_call of complex", lambda x, a: skewed(2j, x, {"a": a, "n": 1})["y"], complex_(3), complex_(3))

# Functions of JAX's library

record("custom_jvp_call relu", lambda x: jax.nn.relu(x) ** 2 + jax.nn.relu6(4 * x), real(6))
record("custom_jvp_call logaddexp", lambda x, y: jnp.logaddexp(x, y) + jax.nn.softplus(x), real(3), real(2, 3))
record(
    "custom_jvp_call special", lambda x: special.xlogy(x, x) + special.logit(x / 3) + special.log_ndtr(x), positive(4)
)
record(
    "jit norm",
    lambda x: [jnp.linalg.norm(x), jnp.linalg.norm(x, axis=1, keepdims=True), jnp.linalg.norm(x, 1, 0)],
    real(2, 3),
)
record("jit hypot", jnp.hypot, real(3), real(3))
record(
    "jit solve",
    lambda a, b: [jnp.linalg.solve(a, b), jnp.linalg.solve(a, a * a), jnp.linalg.inv(a)],
    well_conditioned,
    real(3),
)
record("jit det", lambda a: [jnp.linalg.det(a), *jnp.linalg.slogdet(a)], well_conditioned)
