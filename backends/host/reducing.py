"""Sums and extrema. NumPy pays about 40 ns for each row, which dwarfs the work where rows are short."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from unified_api.backends.host.arrays import SMALL, HostArray
from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.spec import Shape

Axis: TypeAlias = int | tuple[int, ...] | None

# The most terms that are added one after another. Longer sums go in blocks, so that rounding does not pile up.
_BLOCK = 1024
ONES = {dtype: np.ones(_BLOCK, dtype) for dtype in (dtypes.float32, dtypes.float64, *dtypes.COMPLEX)}
# Up to this length, rows are better turned into columns before they are reduced.
_SHORT_ROW = 48
# `np.sum` without its Python.
add_up: Any = np.add.reduce


@cached(1024)
def axes_of(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes, counted from the front and in order. It raises for one that is out of range or repeated."""
    return tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim)))


@cached(1024)
def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if at in axes else size for at, size in enumerate(shape)])
    return tuple([size for at, size in enumerate(shape) if at not in axes])


def row_sums(rows: HostArray) -> HostArray:
    """The sum of each row of a matrix of 32-bit or 64-bit floats."""
    length = rows.shape[1]
    return rows.dot(ONES[rows.dtype][:length]) if 1 < length <= _BLOCK else np.add.reduce(rows, 1)


def _column_sums(x: HostArray) -> HostArray:
    """Sums the middle one of three axes."""
    before, count, after = x.shape
    ones = ONES[x.dtype]
    if count <= _BLOCK:
        return ones[:count].dot(x[0]) if before == 1 else ones[:count] @ x
    whole = count - count % _BLOCK
    blocks = ones @ x[:, :whole].reshape(before, -1, _BLOCK, after)
    return _column_sums(blocks).reshape(before, after) + ones[: count - whole] @ x[:, whole:]


def total(x: HostArray, axis: Axis = None, keepdims: bool = False) -> HostArray:
    """The sum, in the dtype of `x`."""
    axes, shape = axes_of(axis, x.ndim), x.shape
    if x.size < SMALL or x.dtype not in ONES or not axes:
        return add_up(x, axes, x.dtype, keepdims=keepdims)
    if axes[0] == x.ndim - 1:
        return row_sums(x.reshape(-1, shape[-1])).reshape((*shape[:-1], 1) if keepdims else shape[:-1])
    # Each run of neighbouring axes is one product with a vector of ones.
    start, stop = axes[0], axes[0] + 1
    while stop in axes:
        stop += 1
    count, after = math.prod(shape[start:stop]), math.prod(shape[stop:])
    x = np.ascontiguousarray(x)
    x = row_sums(x.reshape(-1, count)) if after == 1 else _column_sums(x.reshape(-1, count, after))
    if stop <= axes[-1]:
        x = total(x.reshape(reduced_shape(shape, range(start, stop), True)), axes[stop - start :])
    return x.reshape(reduced_shape(shape, axes, keepdims))


def total_of_products(a: HostArray, b: HostArray, axis: Axis) -> HostArray:
    """The sum of `a * b`, for real arrays of one shape. The axes are kept."""
    if axes_of(axis, a.ndim) == (a.ndim - 1,) and (a.size < SMALL or _SHORT_ROW <= a.shape[-1] <= 16 * _BLOCK):
        return np.vecdot(a, b)[..., None]
    return total(a * b, axis, True)


def reduced(ufunc: np.ufunc, x: HostArray, axis: Axis = None, keepdims: bool = False, dtype: Any = None) -> HostArray:
    """`ufunc.reduce`."""
    axes = axes_of(axis, x.ndim)
    if x.size < SMALL or axes != (x.ndim - 1,) or x.shape[-1] > _SHORT_ROW:
        return ufunc.reduce(x, axes, dtype, keepdims=keepdims)
    columns = np.ascontiguousarray(x.reshape(-1, x.shape[-1]).T)
    return ufunc.reduce(columns, 0, dtype).reshape(reduced_shape(x.shape, axes, keepdims))
