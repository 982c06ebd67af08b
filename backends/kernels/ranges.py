"""Kernels by which a gradient is carried as two factors, where it would not fit its dtype as one."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from unified_api.backends.host.arrays import HostArray, lies_within
from unified_api.backends.kernels.namespaces import lax, on_numpy, xp
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    HostFunction,
    broadcast,
    host_version,
    kernel,
    require_inexact,
    require_same_dtype,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.dtypes import DType, ordinary_exponent
from unified_api.core.spec import Spec


def _exponent(x: Array) -> Array:
    """The exponent in base two of an `x` that is positive and finite."""
    wide = widened(x)
    limits = ml_dtypes.finfo(wide.dtype)
    return (lax.bitcast_convert_type(wide, f"int{limits.bits}") >> limits.nmant) - (limits.maxexp - 1)


def _in_range(exponent: Array, dtype: DType) -> Array:
    """The nearest exponent whose power of two, and its reciprocal, XLA does not flush to zero."""
    largest = ml_dtypes.finfo(dtype).maxexp - 2
    return xp.clip(exponent, -largest, largest)


def _extreme_exponent(x: Array, dtype: DType) -> Array:
    exponent = _exponent(xp.abs(x))
    is_extreme = (xp.abs(exponent) > ordinary_exponent(dtype)) & (x != 0) & xp.isfinite(x)
    return xp.where(is_extreme, _in_range(exponent, dtype), 0)


def _two_to(exponent: Array, like: Array) -> Array:
    """The power of two, in the dtype in which `like` is computed."""
    dtype = widened(like).dtype
    limits = ml_dtypes.finfo(dtype)
    return lax.bitcast_convert_type((exponent + (limits.maxexp - 1)) << limits.nmant, dtype)


@kernel("Rescale")
def rescale(x: Array) -> tuple[Array, Array]:
    """`x * scale`, and the scale: 1 at ordinary sizes, else the power of two that brings `x` near 1.

    An infinity becomes 1, with its sign, and has the scale 0.
    """
    require_inexact(x)
    wide = widened(x)
    scale = xp.where(xp.isinf(wide), 0, _two_to(-_extreme_exponent(x, x.dtype), x))
    scaled = xp.where(xp.isinf(wide), xp.sign(wide), wide * scale)
    # XLA would otherwise be free to take the scale out of the division that follows.
    scaled, scale = lax.optimization_barrier((scaled.astype(x.dtype), scale.astype(x.dtype)))
    return scaled, scale


@host_version("Rescale", any_size=True)
def _rescale_on_host(x: Spec) -> HostFunction | None:
    if x.dtype not in FLOATS or not x.size:
        return None
    bound = 2.0 ** ordinary_exponent(x.dtype)

    def run(x: HostArray) -> Any:
        return (x, np.ones(x.shape, x.dtype)) if lies_within(np.abs(x), 1 / bound, bound) else on_numpy(rescale)(x)

    return run


@kernel("NanIfExtreme")
def nan_if_extreme(x: Array) -> Array:
    """`x` wherever `Rescale` would give it the scale 1."""
    require_inexact(x)
    if dtypes.is_complex(x.dtype):
        return x
    size, bound = xp.abs(widened(x)), 2.0 ** ordinary_exponent(x.dtype)
    return xp.where((size > bound) | (size < 1 / bound), np.array(np.nan, x.dtype), x)


@host_version("NanIfExtreme", any_size=True)
def _nan_if_extreme_on_host(x: Spec) -> HostFunction | None:
    if x.dtype not in FLOATS or not x.size:
        return None
    bound, exactly = 2.0 ** ordinary_exponent(x.dtype), on_numpy(nan_if_extreme)
    if not x.ndim:
        return lambda x: x if 1 / bound <= abs(float(x)) <= bound else exactly(x)
    return lambda x: x if lies_within(np.abs(x), 1 / bound, bound) else exactly(x)


@kernel("JoinScales")
def join_scales(x: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Splits the product of two scales into a power of two that brings `x` near 1, and one scale.

    What a scale cannot hold stays in the first, since the product itself may not fit.
    """
    require_same_dtype(a, b)
    require_inexact(a)
    x, a, b = broadcast(x, a, b)
    product = _exponent(a) + _exponent(b)
    exponent = _in_range(product + _extreme_exponent(x, a.dtype), a.dtype)
    rest, is_zero = _two_to(_in_range(product - exponent, a.dtype), a), (a == 0) | (b == 0)
    return xp.where(is_zero, 1, rest).astype(a.dtype), xp.where(is_zero, 0, _two_to(exponent, a)).astype(a.dtype)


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


@host_version("MulNoNan", any_size=True)
def _multiply_no_nan_on_host(x: Spec, y: Spec) -> HostFunction | None:
    def run(x: HostArray, y: HostArray) -> HostArray:
        product = x * y
        return on_numpy(multiply_no_nan)(x, y) if np.isnan(product).any() else product

    return run if x.dtype is y.dtype and x.dtype in FLOATS else None
