"""Broadcasting, casting, selecting and slicing, with XLA's results and without NumPy's slow paths."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.spec import Shape

# A NumPy array, or a NumPy scalar in place of one without axes.
HostArray: TypeAlias = Any
# A change to an array that has been prepared. It is one call into C, so no interrupt can leave it half done.
Write: TypeAlias = Callable[[], object]

# Below this many elements, the number of NumPy calls matters more than what they do.
SMALL = 1024
_SHORT_LOOP = 3
_CHUNK = 24 * SMALL
BITS_OF_SIZE = {1: dtypes.int8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}


def common_shape(a: Shape, b: Shape) -> Shape:
    """The shape that both broadcast to."""
    if len(a) < len(b):
        a, b = b, a
    extra = len(a) - len(b)
    if a[extra:] == b:
        return a
    # Not NumPy's function, since under `jax.export` a size may be a symbol.
    pairs = list(zip(a[extra:], b, strict=True))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        raise ValueError(f"shapes {a} and {b} do not broadcast")
    return (*a[:extra], *[y if x == 1 else x for x, y in pairs])


def broadcast_to(x: HostArray, shape: Shape) -> HostArray:
    if x.shape == shape:
        return x
    if x.ndim > len(shape) or any(a != 1 and a != b for a, b in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"shape {x.shape} does not broadcast to {shape}")
    return np.broadcast_to(x, shape)


def filled(shape: Shape, x: HostArray) -> HostArray:
    """A new array that holds `x`, broadcast."""
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


def assignment(target: HostArray, index: Any, values: HostArray) -> Write:
    return functools.partial(operator.setitem, target, index, values)


def widened(x: HostArray) -> HostArray:
    return x.astype(np.float32) if x.dtype.itemsize == 2 and dtypes.is_half(x.dtype) else x


def extremes(x: HostArray) -> tuple[Any, Any]:
    """The least and the greatest element, or NaN twice. It takes a fifth of the time that calling `min` does."""
    flat = x.ravel("K")
    return flat.item(flat.argmin()), flat.item(flat.argmax())


def lies_within(x: HostArray, low: float, high: float) -> bool:
    least, greatest = extremes(x)
    return bool(low <= least and greatest <= high)


def in_chunks(function: Callable[..., HostArray]) -> Callable[..., HostArray]:
    """An elementwise function of many passes, made to keep its temporaries in the processor's cache."""

    @functools.wraps(function)
    def run(*inputs: HostArray) -> HostArray:
        first = inputs[0]
        if first.size <= 2 * _CHUNK or any(x.shape != first.shape for x in inputs):
            return function(*inputs)
        flat, result = [x.reshape(-1) for x in inputs], np.empty(first.size, first.dtype)
        for start in range(0, first.size, _CHUNK):
            result[start : start + _CHUNK] = function(*[x[start : start + _CHUNK] for x in flat])
        return result.reshape(first.shape)

    return run


def without_short_loops(function: Any, x: Shape, y: Shape) -> Callable[[HostArray, HostArray], HostArray]:
    """An elementwise function for these shapes. NumPy pays for each row that it broadcasts, however short."""
    if type(function) is not np.ufunc or function.signature or x == y or math.prod(x) == 1 or math.prod(y) == 1:
        return function  # type: ignore[no-any-return]
    shape = common_shape(x, y)
    if not 1 < shape[-1] <= _SHORT_LOOP or math.prod(shape) < 4 * SMALL or x[-2:] == y[-2:]:
        return function

    def column_by_column(a: HostArray, b: HostArray) -> HostArray:
        result = np.empty(common_shape(a.shape, b.shape), function.resolve_dtypes((a.dtype, b.dtype, None))[-1])
        for at in range(result.shape[-1]):
            function(a[..., at % a.shape[-1]], b[..., at % b.shape[-1]], out=result[..., at])
        return result

    return column_by_column


def cast(x: HostArray, dtype: DType) -> HostArray:
    """A float that an integer dtype cannot hold becomes its nearest value, and NaN becomes 0."""
    if x.dtype == dtype:
        return x
    source, target = dtypes.kind(x.dtype), dtypes.kind(dtype)
    if source == dtypes.COMPLEX_KIND and target in (dtypes.INTEGER, dtypes.FLOATING):
        x = x.real
    if source < dtypes.FLOATING or target != dtypes.INTEGER:
        return x.astype(dtype)
    x, limits = widened(x), np.iinfo(dtype)
    if x.size and lies_within(x, limits.min, limits.max):
        return x.astype(dtype)
    is_high = x >= float(limits.max)
    inside = np.where(is_high | np.isnan(x), 0, np.maximum(x, float(limits.min))).astype(dtype)
    return np.where(is_high, limits.max, inside)


def kept(condition: HostArray, x: HostArray) -> HostArray:
    """`x` where the condition holds, else zero. Multiplying its bits has no branch to mispredict, and stops NaN."""
    bits = BITS_OF_SIZE.get(x.dtype.itemsize)
    if bits is None:
        return np.where(condition, x, 0)
    return np.multiply(x.view(bits), condition).view(x.dtype)


def select(condition: HostArray, x: HostArray, y: HostArray) -> HostArray:
    """`np.where` for an `x` and a `y` of one dtype."""
    if not condition.ndim and x.shape == y.shape:
        return x if condition else y
    bits = BITS_OF_SIZE.get(x.dtype.itemsize)
    if bits is None or (condition.size < SMALL and x.size < SMALL and y.size < SMALL):
        return np.where(condition, x, y)
    if x.ndim == 0 < y.ndim:
        condition, x, y = ~condition, y, x
    other = y.view(bits)
    if y.ndim == 0 and 4 * condition.size <= x.size:
        mask = -condition.astype(bits)
        result = x.view(bits) & mask
        if other:
            result |= other & ~mask
        return result.view(x.dtype)
    if y.ndim == 0 and not other:
        return kept(condition, x)
    result = x.view(bits) ^ other
    result = np.multiply(result, condition, out=result if result.shape == condition.shape else None)
    result ^= other
    return result.view(x.dtype)


def is_sliver(part_size: int, whole: HostArray) -> bool:
    """Whether a part should be copied, so that it does not keep the whole alive, or what that is a part of."""
    size = whole.size if type(whole.base) is not np.ndarray else whole.base.size
    return bool(size >= SMALL and 8 * part_size <= size)


def detached(part: HostArray, whole: HostArray) -> HostArray:
    return part.copy() if is_sliver(part.size, whole) else part
