"""Reading and writing at arrays of indices."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, reducing
from unified_api.backends.host.arrays import HostArray
from unified_api.core import dtypes
from unified_api.core.spec import Shape

# Up to this many elements, adding them one by one costs less than sorting their rows.
_FEW_ELEMENTS = 1 << 13
_SHORT_ROW = 8


def _order_of(numbers: HostArray, limit: int) -> HostArray:
    """The stable order of numbers from 0 to `limit`. NumPy sorts 16 bits in linear time."""
    if limit < 1 << 16:
        return numbers.astype(np.uint16).argsort(kind="stable")
    shift = len(numbers).bit_length()
    if limit.bit_length() + shift > 62:
        return numbers.argsort(kind="stable")
    return np.sort(numbers.astype(np.int64) << shift | np.arange(len(numbers))) & ((1 << shift) - 1)


def merged_rows(places: HostArray, rows: HostArray, limit: int) -> tuple[HostArray, HostArray]:
    """The distinct `places`, which are from 0 to `limit`, and for each the sum of its `rows`.

    With the places ranked by how many rows they have, the k-th rows of all are one contiguous addition. This is
    nearly as quick as a sparse product, without the fifth of a second that importing SciPy's takes.
    """
    order = _order_of(places, limit)
    ordered = places.take(order)
    is_edge = np.ones(len(places) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], is_edge[1:-1])
    (edges,) = is_edge.nonzero()
    if len(edges) > len(places):
        return places, rows
    counts = edges[1:] - edges[:-1]
    ranking = _order_of(counts, len(places))[::-1]
    starts = edges.take(ranking)
    # At k, the number of places that have more than k rows. The few that outlast the rounds are summed one by one.
    widths = len(counts) - np.bincount(counts).cumsum()
    rounds = int((widths[1:] * 2 + np.arange(1, len(widths))).argmin()) + 1
    sums = rows.take(order.take(starts), 0)
    for k, width in enumerate(widths[1:rounds].tolist(), 1):
        sums[:width] += rows.take(order[k:].take(starts[:width]), 0)
    for at in range(widths[rounds]):
        sums[at] += reducing.total(rows.take(order[starts[at] + rounds : edges[ranking[at] + 1]], 0), 0)
    return ordered.take(starts), sums


def addition_of_rows(target: HostArray, places: HostArray, rows: HostArray, *, is_zero: bool = False) -> arrays.Write:
    """Prepares to add rows to those of a contiguous matrix, at places that are in range and not negative."""
    length = target.shape[1]
    if length >= _SHORT_ROW and np.count_nonzero(places[1:] > places[:-1]) == len(places) - 1:
        # As those of a mask, the places ascend, so none repeats.
        return arrays.assignment(target, places, rows if is_zero else target.take(places, 0) + rows)
    if length >= _SHORT_ROW and rows.size > _FEW_ELEMENTS:
        places, sums = merged_rows(places, np.ascontiguousarray(rows), len(target))
        return arrays.assignment(target, places, sums if is_zero else target.take(places, 0) + sums)
    return functools.partial(np.add.at, target.reshape(-1), elements_of_rows(places, *target.shape), rows.reshape(-1))


def elements_of_rows(places: HostArray, count: int, length: int) -> HostArray:
    """The flat positions of these rows of a matrix. NumPy's `at` is quick only in one dimension."""
    if length == 1:
        return places
    if count <= 4 * len(places):
        return np.arange(count * length).reshape(count, length).take(places, 0).reshape(-1)
    return (np.multiply(places[:, None], length, dtype=np.intp) + np.arange(length)).reshape(-1)


def applied_at(combine: np.ufunc, x: HostArray, index: Any, values: HostArray) -> HostArray:
    """What `x.at[index].add(values)` is to JAX, for `np.add`."""
    result = np.array(x)
    combine.at(result, index, values)
    return result


# XLA's general gather and scatter


def _elements(
    shape: Shape,
    indices: HostArray,
    sizes: Sequence[int],
    window_dims: Sequence[int],
    dropped: Sequence[int],
    indexed: Sequence[int],
    batching: Sequence[tuple[int, int]],
) -> tuple[HostArray, HostArray]:
    """The flat position of each element of each window, moved into range, and whether its window had to be moved."""
    if not dtypes.is_integer(indices.dtype) or indices.shape[-1:] != (len(indexed),):
        raise TypeError("the indices must be integers, with a column for each indexed axis")
    batch, rank = indices.shape[:-1], indices.ndim - 1 + len(window_dims)
    batch_dims = [at for at in range(rank) if at not in window_dims]
    strides = [math.prod(shape[at + 1 :]) for at in range(len(shape))]

    def lined_up(x: HostArray, dims: Sequence[int]) -> HostArray:
        return x.reshape([x.shape[dims.index(at)] if at in dims else 1 for at in range(rank)])

    corners, is_outside = np.zeros(batch, np.intp), np.zeros(batch, bool)
    for column, axis in enumerate(indexed):
        start = indices[..., column].astype(np.intp)
        inside = np.minimum(np.maximum(start, 0), shape[axis] - sizes[axis])
        corners, is_outside = corners + inside * strides[axis], is_outside | (inside != start)
    positions = lined_up(corners, batch_dims)
    for axis, dim in batching:
        positions = positions + lined_up(np.arange(shape[axis]) * strides[axis], [batch_dims[dim]])
    for axis, dim in zip([at for at in range(len(shape)) if at not in dropped], window_dims, strict=True):
        positions = positions + lined_up(np.arange(sizes[axis]) * strides[axis], [dim])
    return positions, lined_up(is_outside, batch_dims)


def _name_of(mode: Any) -> str:
    """Of one of JAX's modes, or of a string for one."""
    name = str(getattr(mode, "name", mode)).lower()
    return "fill" if name in ("fill_or_drop", "drop") else name


def gather(
    x: HostArray, indices: HostArray, dimension_numbers: Any, slice_sizes: Shape, mode: Any, fill_value: Any = None
) -> HostArray:
    n = dimension_numbers
    batching = list(zip(n.operand_batching_dims, n.start_indices_batching_dims, strict=True))
    dropped = (*n.collapsed_slice_dims, *n.operand_batching_dims)
    positions, is_outside = _elements(
        x.shape, indices, slice_sizes, n.offset_dims, dropped, n.start_index_map, batching
    )
    result = x.reshape(-1).take(positions)
    if _name_of(mode) != "fill":
        return result
    if fill_value is None:
        raise NotImplementedError("the host needs the value to fill with")
    return np.where(is_outside, np.array(fill_value, x.dtype), result)


def combined(
    combine: np.ufunc | None, x: HostArray, indices: HostArray, updates: HostArray, dimension_numbers: Any, mode: Any
) -> HostArray:
    """A scatter. With `combine` None, the updates replace what was there."""
    n = dimension_numbers
    batching = list(zip(n.operand_batching_dims, n.scatter_indices_batching_dims, strict=True))
    dropped, extents = (*n.inserted_window_dims, *n.operand_batching_dims), iter(n.update_window_dims)
    sizes = [1 if axis in dropped else updates.shape[next(extents)] for axis in range(x.ndim)]
    indexed = n.scatter_dims_to_operand_dims
    positions, is_outside = _elements(x.shape, indices, sizes, n.update_window_dims, dropped, indexed, batching)
    if positions.shape != updates.shape or x.dtype != updates.dtype:
        raise ValueError("the updates must have the dtype of the array, and a window for each index")
    if combine is np.add and x.dtype == dtypes.bool_:
        raise TypeError("booleans cannot be added")
    if is_outside.any() and _name_of(mode) != "clip":
        is_kept = arrays.broadcast_to(~is_outside, updates.shape)
        positions, updates = positions[is_kept], updates[is_kept]
    result = np.array(x, order="C")
    if combine is None:
        result.reshape(-1)[positions] = updates
    else:
        combine.at(result.reshape(-1), positions.reshape(-1), updates.reshape(-1))
    return result


scatter_add = functools.partial(combined, np.add)
scatter_min = functools.partial(combined, np.minimum)
scatter_max = functools.partial(combined, np.maximum)
scatter = functools.partial(combined, None)
