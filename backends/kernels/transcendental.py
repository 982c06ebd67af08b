"""Kernels of exponentials, logarithms, and the circular and hyperbolic functions."""

from __future__ import annotations

import math

import numpy as np

from unified_api.backends.host import special
from unified_api.backends.host.arrays import SMALL, HostArray
from unified_api.backends.kernels.elementwise import floating_unary, in_float32_at_least, real_binary
from unified_api.backends.kernels.namespaces import lax, on_numpy, xp
from unified_api.backends.kernels.table import FLOATS, Array, HostFunction, host_version, kernel
from unified_api.core import dtypes
from unified_api.core.spec import Spec


def _log2(x: Array) -> Array:
    if dtypes.is_complex(x.dtype):
        return xp.log2(x)
    mantissa, exponent = xp.frexp(x)
    # With the mantissa around 1, a power of 2 is exact and nothing cancels near x = 1.
    is_low = mantissa < math.sqrt(0.5)
    whole = xp.where(is_low, exponent - 1, exponent).astype(x.dtype)
    return whole + lax.log(xp.where(is_low, 2 * mantissa, mantissa)) / math.log(2)


def _log_add_exp_slope(x: Array, y: Array) -> Array:
    """The share of `x` in the sum. An `x` of -inf has none, even beside another."""
    gap = xp.where(xp.isinf(x) & (x == y), xp.minimum(x, 0), x - y)
    return lax.logistic(gap)


floating_unary("Exp", lax.exp)
floating_unary("Expm1", lax.expm1)
floating_unary("Log", lax.log)
floating_unary("Log1p", lax.log1p)
floating_unary("Log2", _log2)
floating_unary("Log10", xp.log10)
real_binary("LogAddExp", xp.logaddexp)
real_binary("LogAddExpSlope", _log_add_exp_slope)

floating_unary("Sin", lax.sin)
floating_unary("Cos", lax.cos)
floating_unary("Tan", lax.tan)
floating_unary("Asin", lax.asin)
floating_unary("Acos", lax.acos)
floating_unary("Atan", lax.atan)
real_binary("Atan2", lax.atan2)
floating_unary("Sinh", lax.sinh)
floating_unary("Cosh", lax.cosh)
floating_unary("Tanh", lax.tanh)
floating_unary("Asinh", lax.asinh)
floating_unary("Acosh", xp.acosh)
floating_unary("Atanh", lax.atanh)


@kernel("TanhSlope")
def tanh_slope(x: Array, g: Array, *, scale: float = 1.0) -> Array:
    """`g` times the slope of `scale * tanh(scale * x)`. From the output, it would be 0 once that rounds to 1."""

    def times_slope(x: Array, g: Array) -> Array:
        decay = lax.exp(xp.where(xp.real(x) < 0, x, -x) * (2 * scale))
        return g * (4 * scale * scale * decay / lax.square(1 + decay))

    return in_float32_at_least(times_slope, x, g)


@host_version("TanhSlope", any_size=True)
def _tanh_slope_on_host(x: Spec, g: Spec, *, scale: float = 1.0) -> HostFunction | None:
    def by_cosh(x: HostArray, g: HostArray) -> HostArray:
        ratio = factor / np.cosh(x if scale == 1 else x * factor)
        ratio *= ratio
        return g * ratio

    def by_exp(x: HostArray, g: HostArray) -> HostArray:
        growth = np.exp(x if scale == 1 else x * factor)
        growth += 1 / growth
        ratio = (2 * scale) / growth
        ratio *= ratio
        return g * ratio

    if x.dtype is not g.dtype or x.dtype not in FLOATS:
        return None
    factor = np.array(scale, x.dtype)
    return by_cosh if special.IS_ALL_VECTORISED or x.size < SMALL // 8 else by_exp


@host_version("LogAddExpSlope", any_size=True)
def _log_add_exp_slope_on_host(x: Spec, y: Spec) -> HostFunction | None:
    def run(x: HostArray, y: HostArray) -> HostArray:
        share = np.reciprocal(np.exp(y - x) + 1)
        return on_numpy(_log_add_exp_slope)(x, y) if math.isnan(share.item(share.argmax())) else share

    return run if x.dtype is y.dtype and x.dtype in FLOATS and x.size and y.size else None
