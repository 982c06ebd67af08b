"""Kernels by which a gradient is carried as two factors, where it would not fit its dtype as one."""

from __future__ import annotations

import ml_dtypes

from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import Array, broadcast, kernel, require_inexact, require_same_dtype, widened


@kernel("Rescale")
def rescale(x: Array) -> tuple[Array, Array]:
    """`x * scale`, and the scale: 1 at ordinary sizes, else the power of two that brings `x` near 1.

    An infinity becomes 1, with its sign, and has the scale 0.
    """
    require_inexact(x)
    top = ml_dtypes.finfo(x.dtype).maxexp
    wide = widened(x)
    limits = ml_dtypes.finfo(wide.dtype)
    bits, bias = f"int{limits.bits}", limits.maxexp - 1
    exponent = (lax.bitcast_convert_type(xp.abs(wide), bits) >> limits.nmant) - bias
    power = lax.bitcast_convert_type((bias - xp.clip(exponent, 2 - top, top - 2)) << limits.nmant, wide.dtype)
    is_extreme = (xp.abs(exponent) > top // 4) & (wide != 0) & xp.isfinite(wide)
    scale = xp.where(is_extreme, power, (~xp.isinf(wide)).astype(wide.dtype))
    scaled = xp.where(xp.isinf(wide), xp.sign(wide), wide * scale)
    # XLA would otherwise be free to take the scale out of the division that follows.
    scaled, scale = lax.optimization_barrier((scaled.astype(x.dtype), scale.astype(x.dtype)))
    return scaled, scale


@kernel("CommonScale")
def common_scale(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The larger of two scales, and each over that."""
    require_same_dtype(a, b)
    require_inexact(a)
    a, b = broadcast(a, b)
    scale, one = xp.maximum(a, b), xp.ones((), a.dtype)
    return scale, xp.where(a >= b, one, a / scale), xp.where(b >= a, one, b / scale)


@kernel("MulNoNan")
def multiply_no_nan(x: Array, y: Array) -> Array:
    """`x * y`, and zero where `y` is, even if `x` is not finite."""
    require_same_dtype(x, y)
    require_inexact(x)
    x, y = broadcast(x, y)
    return xp.where((y == 0) & ~xp.isfinite(x), y, x * y)
