"""Kernels that read and write at arrays of indices; ops/gathering.py describes their attributes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, indexing
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import either, lax, on_numpy, xp
from unified_api.backends.kernels.requirements import IsIndex, Requirement, in_range, size_along
from unified_api.backends.kernels.table import (
    EVERY_DTYPE,
    Array,
    HostFunction,
    broadcast,
    broadcast_to,
    host_version,
    in_place_version,
    kernel,
    require_same_dtype,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.errors import InvalidIndexError, InvalidTypeError
from unified_api.core.handle import Handle
from unified_api.core.spec import Shape, Spec
from unified_api.ops.indexing.gathering import Addressing, Bounds, check_range

_IN_BOUNDS, _DROP = lax.GatherScatterMode.PROMISE_IN_BOUNDS, lax.GatherScatterMode.FILL_OR_DROP
_maximum_at = either(
    lambda x, index, values: x.at[index].max(values), functools.partial(indexing.applied_at, np.maximum)
)


def _marker(dtype: Any) -> Any:
    """What stands for an element that an index out of range has spoilt."""
    if dtypes.is_inexact(dtype):
        return np.array(np.nan, dtype)
    if dtype == dtypes.bool_:
        return np.True_
    limits = np.iinfo(dtype)
    return np.array(limits.min if dtype in dtypes.SIGNED else limits.max, dtype)


def _normalized(index: Array, size: int, bounds: Bounds) -> tuple[Array, Array]:
    """The index as an int32 in range, and where it was valid."""
    if not dtypes.is_integer(index.dtype):
        raise InvalidTypeError("indices must be integers")
    valid = IsIndex(size, from_either_end=bounds is Bounds.FROM_EITHER_END)(index)
    index = index.astype(np.int32)
    if bounds is not Bounds.CHECKED:
        index = xp.where(valid, xp.where(index < 0, index + np.int32(size), index), np.int32(0))
    return index, valid


class _Places:
    """Indices into an array of some shape, in the form that XLA's gather and scatter take."""

    def __init__(self, shape: Shape, indices: Sequence[Array], addressing: Addressing) -> None:
        axes, first, bounds, is_aligned = addressing
        pairs = [_normalized(index, shape[axis], bounds) for index, axis in zip(indices, axes, strict=True)]
        columns = [index for index, _ in pairs]
        if is_aligned:
            columns = [columns[0] if axis in axes else _positions(shape, axis) for axis in range(len(shape))]
            axes = tuple(range(len(shape)))
        self.axes = axes
        self.columns = broadcast(*columns)
        self.batch = self.columns[0].shape
        others = tuple(size for axis, size in enumerate(shape) if axis not in axes)
        self.shape = (*others[:first], *self.batch, *others[first:])
        self.batch_axes = tuple(range(first, first + len(self.batch)))
        self.other_axes = tuple(axis for axis in range(len(self.shape)) if axis not in self.batch_axes)
        self.sizes = tuple(shape[axis] for axis in axes)
        self.is_empty = 0 in self.shape or 0 in shape
        valid = broadcast_to(functools.reduce(xp.logical_and, [valid for _, valid in pairs]), self.batch)
        self.valid = None if bounds is Bounds.CHECKED else valid

    def spread(self, per_index: Array) -> Array:
        return lax.broadcast_in_dim(per_index, self.shape, self.batch_axes)

    def is_last(self) -> Array:
        """For each index, whether no later one names the same place."""
        count = math.prod(self.batch)
        if count <= 1 or self.is_empty:
            return xp.ones(self.batch, bool)
        order, places = lax.iota(np.int32, count).reshape(self.batch), tuple(self.columns)
        return lax.eq(_maximum_at(xp.zeros(self.sizes, np.int32), places, order)[places], order)

    def scatter(self, combine: Any, x: Array, values: Array, *, keep: Array | None = None) -> Array:
        values = broadcast_to(values, self.shape)
        if self.is_empty:
            return x
        columns = self.columns
        if keep is not None:
            columns = [xp.where(keep, columns[0], np.int32(self.sizes[0])), *columns[1:]]
        numbers = lax.ScatterDimensionNumbers(self.other_axes, self.axes, self.axes)
        result: Array = combine(x, xp.stack(columns, -1), values, numbers, mode=_IN_BOUNDS if keep is None else _DROP)
        return result

    def spoilt_if_invalid(self, x: Array, *, in_place: bool) -> Array:
        """A write out of range spoils the whole result, since no one element is to blame."""
        if self.valid is None or dtypes.kind(x.dtype) == dtypes.OPAQUE:
            return x
        is_valid, spoilt = xp.all(self.valid), _marker(x.dtype)
        if not in_place or x.size < 16 * max(math.prod(self.shape), 256):
            return xp.where(is_valid, x, spoilt)
        # A select would pass over all of a large buffer for each small update.
        result: Array = lax.cond(is_valid, lambda x: x, lambda x: xp.full_like(x, spoilt), x)
        return result


def _positions(shape: Shape, axis: int) -> Array:
    return lax.broadcasted_iota(np.int32, [size if at == axis else 1 for at, size in enumerate(shape)], axis)


def _checks(first_index: int) -> dict[str, Any]:
    """The kernel options of an op whose inputs are indices from this position on."""

    def check(*inputs: Handle, addressing: Addressing, shape: Shape | None = None) -> None:
        sizes = inputs[0].spec.shape if shape is None else shape
        for index, axis in zip(inputs[first_index:], addressing.axes, strict=True):
            check_range(index.numpy(), sizes[axis], addressing.bounds)

    def checked(*specs: Spec, addressing: Addressing, shape: Shape | None = None) -> Sequence[int]:
        return () if addressing.bounds is Bounds.CHECKED else range(first_index, len(specs))

    def requires(*specs: Spec, addressing: Addressing, shape: Shape | None = None) -> list[Requirement]:
        return [
            valid_index(at, size_along(specs[0], axis) if shape is None else shape[axis], axis, addressing.bounds)
            for at, axis in enumerate(addressing.axes, first_index)
        ]

    return {"check": check, "checked": checked, "requires": requires}


def valid_index(position: int, size: int | None, axis: int, bounds: Bounds) -> Requirement:
    from_either_end = bounds is Bounds.FROM_EITHER_END
    problem = "out of range" if from_either_end else "negative or out of range"
    message = f"An index is {problem} for an axis of size {{size}}; keep it in range, as with ua.clip."
    return in_range(position, size, axis, InvalidIndexError, message, from_either_end=from_either_end)


@kernel("GatherNd", **_checks(1))
def gather(x: Array, *indices: Array, addressing: Addressing) -> Array:
    places = _Places(x.shape, indices, addressing)
    if places.is_empty:
        result = xp.zeros(places.shape, x.dtype)
    else:
        numbers = lax.GatherDimensionNumbers(places.other_axes, places.axes, places.axes)
        sizes = [1 if axis in places.axes else size for axis, size in enumerate(x.shape)]
        result = lax.gather(x, xp.stack(places.columns, -1), numbers, sizes, mode=_IN_BOUNDS)
    if places.valid is None or dtypes.kind(x.dtype) == dtypes.OPAQUE:
        return result
    return xp.where(places.spread(places.valid), result, _marker(x.dtype))


def _added(places: _Places, x: Array, values: Array) -> Array:
    require_same_dtype(x, values)
    if x.dtype == dtypes.bool_:
        raise InvalidTypeError("booleans cannot be added; cast them first")
    if math.prod(places.batch) <= 1:
        return places.scatter(lax.scatter_add, x, values)
    return places.scatter(lax.scatter_add, widened(x), widened(values)).astype(x.dtype)


@kernel("TensorScatterAdd", **_checks(2))
def scatter_add(x: Array, values: Array, *indices: Array, addressing: Addressing) -> Array:
    places = _Places(x.shape, indices, addressing)
    return places.spoilt_if_invalid(_added(places, x, values), in_place=True)


@kernel("ScatterNd", **_checks(1))
def scatter_into_zeros(values: Array, *indices: Array, addressing: Addressing, shape: Shape) -> Array:
    places, zeros = _Places(shape, indices, addressing), xp.zeros(shape, values.dtype)
    if dtypes.is_inexact(values.dtype):
        # NaN survives the additions, and here it costs no pass of its own.
        return _added(places, places.spoilt_if_invalid(zeros, in_place=False), values)
    return places.spoilt_if_invalid(_added(places, zeros, values), in_place=False)


@kernel("TensorScatterUpdate", **_checks(2))
def scatter_update(x: Array, values: Array, *indices: Array, addressing: Addressing) -> Array:
    require_same_dtype(x, values)
    places = _Places(x.shape, indices, addressing)
    # XLA leaves open which of two writes to one place wins, so all but the last are dropped.
    keep = places.is_last() if values.size > 1 and math.prod(places.batch) > 1 else None
    return places.spoilt_if_invalid(places.scatter(lax.scatter, x, values, keep=keep), in_place=True)


@kernel("IsLastWrite")
def is_last_write(*indices: Array, addressing: Addressing, shape: Shape) -> Array:
    places = _Places(shape, indices, addressing)
    return places.spread(places.is_last())


# On the host, where NumPy's indexing does the work. An index out of range is left to the kernels above.

_ADDED_DIRECTLY = EVERY_DTYPE - {dtypes.bool_, dtypes.float16, dtypes.bfloat16}


class _HostPlaces:
    """An array's axes, put in the order in which NumPy's indexing gives the op's selection."""

    def __init__(self, shape: Shape, indices: Sequence[Spec], addressing: Addressing) -> None:
        self.indexed, self.first, self.bounds, self.is_aligned = addressing
        self.axes = tuple(range(len(shape))) if self.is_aligned else self.indexed
        self.others = tuple([axis for axis in range(len(shape)) if axis not in self.axes])
        self.order = (*self.others[: self.first], *self.axes, *self.others[self.first :])
        self.before = (slice(None),) * self.first
        self.is_plain = 0 not in shape and all(dtypes.is_integer(index.dtype) for index in indices)

    def columns(self, shape: Shape, indices: Sequence[HostArray]) -> list[HostArray] | None:
        """An index that is not negative for each of `axes`, or None if one is out of range."""
        columns = []
        for index, axis in zip(indices, self.indexed, strict=True):
            if self.bounds is not Bounds.CHECKED and index.size:
                size, (low, high) = shape[axis], arrays.extremes(index)
                if high >= size or low < (-size if self.bounds is Bounds.FROM_EITHER_END else 0):
                    return None
                if low < 0:
                    index = index.astype(np.intp) % size
            columns.append(index.astype(np.intp) if index.dtype == dtypes.uint64 else index)
        if not self.is_aligned:
            return columns
        rank = len(shape)
        positions = [np.arange(size).reshape(size, *[1] * (rank - 1 - axis)) for axis, size in enumerate(shape)]
        positions[self.indexed[0]] = columns[0]
        return positions

    def addition(
        self, target: HostArray, columns: Sequence[HostArray], values: HostArray, *, is_zero: bool
    ) -> arrays.Write:
        """`target` is contiguous, with `axes` before `others`."""
        places, count, first = columns[0], len(columns), self.first
        for column, size in zip(columns[1:], target.shape[1:], strict=False):
            places = np.multiply(places, size, dtype=np.intp) + column
        rest = target.shape[count:]
        values = arrays.broadcast_to(values, (*rest[:first], *places.shape, *rest[first:]))
        if first:
            values = np.moveaxis(values, range(first), range(places.ndim, places.ndim + first))
        rows = values.reshape(-1, math.prod(rest))
        return indexing.addition_of_rows(target.reshape(-1, rows.shape[1]), places.reshape(-1), rows, is_zero=is_zero)


@host_version("GatherNd", any_size=True, checks=True)
def _gather_on_host(x: Spec, *indices: Spec, addressing: Addressing) -> HostFunction | None:
    places, first = _HostPlaces(x.shape, indices, addressing), addressing.first

    def by_numpy(x: HostArray, *indices: HostArray) -> HostArray:
        return x.transpose(places.order)[(*places.before, *map(np.asarray, indices))]

    def along_one_axis(x: HostArray, index: HostArray) -> HostArray:
        # `take` is the quicker, but it would copy all of an array that is not contiguous.
        return x.take(index, first) if x.flags.c_contiguous else by_numpy(x, index)

    def with_columns(x: HostArray, *indices: HostArray) -> HostArray:
        columns = places.columns(x.shape, indices)
        if columns is None:
            raise IndexError
        return pick(x, *columns)

    pick: HostFunction = along_one_axis if places.axes == (first,) else by_numpy
    if not (places.is_plain and x.dtype in EVERY_DTYPE):
        return None
    # NumPy's own check counts from either end, wraps a huge uint64 around, and overlooks what meets an empty index.
    suffices = addressing.bounds is not Bounds.FROM_THE_FRONT and not addressing.is_aligned
    return pick if suffices and all(i.size and i.dtype is not dtypes.uint64 for i in indices) else with_columns


@host_version("ScatterNd", any_size=True)
def _scatter_into_zeros_on_host(
    values: Spec, *indices: Spec, addressing: Addressing, shape: Shape
) -> HostFunction | None:
    places = _HostPlaces(shape, indices, addressing)
    order = places.axes + places.others
    sizes, back = [shape[axis] for axis in order], [order.index(axis) for axis in range(len(shape))]

    def run(values: HostArray, *indices: HostArray) -> HostArray:
        columns = places.columns(shape, indices)
        if columns is None:
            return on_numpy(scatter_into_zeros, addressing=addressing, shape=shape)(values, *indices)
        result = np.zeros(sizes, values.dtype)
        places.addition(result, columns, values, is_zero=True)()
        return result.transpose(back)

    return run if places.is_plain and values.dtype in _ADDED_DIRECTLY else None


@in_place_version("TensorScatterAdd", any_size=True)
def _scatter_add_into(x: Spec, values: Spec, *indices: Spec, addressing: Addressing) -> HostFunction | None:
    places = _HostPlaces(x.shape, indices, addressing)

    def prepare(x: HostArray, values: HostArray, *indices: HostArray) -> arrays.Write | None:
        columns, view = places.columns(x.shape, indices), x.transpose(places.axes + places.others)
        if columns is None:
            return None
        if view.flags.c_contiguous:
            return places.addition(view, columns, values, is_zero=False)
        target = view.copy()
        places.addition(target, columns, values, is_zero=False)()
        return arrays.assignment(view, ..., target)

    return prepare if places.is_plain and x.dtype is values.dtype and x.dtype in _ADDED_DIRECTLY else None


@in_place_version("TensorScatterUpdate", any_size=True)
def _scatter_update_into(x: Spec, values: Spec, *indices: Spec, addressing: Addressing) -> HostFunction | None:
    places = _HostPlaces(x.shape, indices, addressing)

    def prepare(x: HostArray, values: HostArray, *indices: HostArray) -> arrays.Write | None:
        columns = places.columns(x.shape, indices)
        if columns is None:
            return None
        batch = functools.reduce(arrays.common_shape, [column.shape for column in columns])
        if values.ndim > len(batch) + len(places.others):
            raise ValueError("the values have more axes than the selection")
        # NumPy writes in the order of the indices in memory, and the last write must win.
        columns = [np.asarray(arrays.broadcast_to(column, batch), order="C") for column in columns]
        return arrays.assignment(x.transpose(places.order), (*places.before, *columns), values)

    return prepare if places.is_plain and x.dtype is values.dtype and x.dtype in EVERY_DTYPE else None
