"""Kernels of powers and roots."""

from __future__ import annotations

import numpy as np

from unified_api.backends.host import lax as host_lax
from unified_api.backends.kernels.elementwise import binary, floating_unary, in_float32_at_least, real_binary
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.requirements import Is, Requirement
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    Directly,
    HostFunction,
    host_version,
    kernel,
    require_inexact,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.errors import InvalidArgumentError, InvalidTypeError
from unified_api.core.handle import Handle
from unified_api.core.spec import Spec

kernel("Square", host=Directly(np.square, FLOATS))(lambda x: xp.multiply(x, x))
floating_unary("Sqrt", lax.sqrt)
floating_unary("Rsqrt", lax.rsqrt)
floating_unary("OneMinusSquare", lambda x: (1 - x) * (1 + x))
real_binary("Hypot", xp.hypot)


def _sqrt_grad(y: Array, dy: Array) -> Array:
    require_inexact(y)
    return dy / (2 * xp.conj(y))


binary("SqrtGrad", _sqrt_grad, host=Directly(lambda y, dy: dy / (y + y), FLOATS))


@kernel("IntegerPow")
def integer_pow(x: Array, *, exponent: int) -> Array:
    if exponent >= 0:
        return lax.integer_pow(widened(x), exponent).astype(x.dtype)
    return in_float32_at_least(lambda x: lax.integer_pow(x, exponent), x)


@host_version("IntegerPow", any_size=True)
def _integer_pow_on_host(x: Spec, *, exponent: int) -> HostFunction | None:
    if x.dtype not in FLOATS:
        return None
    return np.square if exponent == 2 else lambda x: host_lax.integer_pow(x, exponent)


def _signed_exponent(x: Spec, y: Spec) -> tuple[int, ...]:
    return (1,) if y.dtype in dtypes.SIGNED else ()


def _check_exponent(x: Handle, y: Handle) -> None:
    if (y.numpy() < 0).any():
        raise InvalidArgumentError(_NONNEGATIVE.message)


_NONNEGATIVE = Requirement(
    (1,), Is("nonnegative"), InvalidArgumentError, "pow: an integer has no negative power; cast the base to a float."
)


def _pow(x: Array, y: Array) -> Array:
    if dtypes.is_inexact(x.dtype):
        return lax.pow(x, y)
    if x.dtype == dtypes.bool_:
        raise InvalidTypeError("booleans have no powers; cast them to integers")
    # xp.power reads only the low six bits of the exponent.

    def next_bit(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        result, square, bits = state
        return xp.where(bits & 1 == 1, result * square, result), square * square, bits >> 1

    result, _, _ = lax.fori_loop(0, 8 * x.dtype.itemsize, next_bit, (xp.ones_like(x), x, y))
    return xp.where((y < 0) & (xp.abs(x) != 1), 0, result)


binary(
    "Pow",
    _pow,
    host=Directly(np.power, FLOATS),
    check=_check_exponent,
    checked=_signed_exponent,
    requires=lambda x, y: [_NONNEGATIVE],
)


def _hypot_slope(x: Array, y: Array) -> Array:
    """`x / hypot(x, y)`, with its limits at infinity. The origin is a tie, as for `maximum`."""
    scale = xp.maximum(xp.abs(x), xp.abs(y))
    is_origin = scale == 0
    scale = xp.where(is_origin, 1, scale)
    a, b = [xp.where(xp.isinf(side), xp.sign(side), side / scale) for side in (x, y)]
    return xp.where(is_origin, 0.5, a / lax.sqrt(xp.where(is_origin, 1, a * a + b * b)))


real_binary("HypotSlope", _hypot_slope)
