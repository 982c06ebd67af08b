"""Which elements of a buffer an array shows, in NumPy's terms: an offset, a shape and strides, counted in elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from unified_api.core.caches import cached
from unified_api.core.handle import NDArray
from unified_api.core.spec import Shape
from unified_api.ops.indexing.gathering import out_of_range

Layout: TypeAlias = tuple[int, Shape, tuple[int, ...]]


@cached(4096)
def dense(shape: Shape, order: tuple[int, ...] | None = None) -> Layout:
    """The layout of a new array. `order` has its axes from the slowest to the fastest; by default they are C's."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= shape[axis] or 1
    return 0, shape, tuple(strides)


def axis_order(strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def indexed(layout: Layout, key: tuple[Any, ...]) -> Layout | None:
    """The layout of `array[key]`. None unless the key is a valid one of Python's integers, slices, None and `...`."""
    offset, sizes, steps = layout
    if len(key) == 2 == len(sizes):
        i, j = key
        if type(i) is int is type(j) and 0 <= i < sizes[0] and 0 <= j < sizes[1]:
            return offset + i * steps[0] + j * steps[1], (), ()
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    axis, ndim = 0, len(sizes)
    for item in key:
        kind = type(item)
        if kind is int and axis < ndim:
            size = sizes[axis]
            if not -size <= item < size:
                raise out_of_range(item, size)
            offset += item % size * steps[axis]
            axis += 1
        elif kind is slice and axis < ndim:
            try:
                start, stop, step = item.indices(sizes[axis])
            except (TypeError, ValueError):
                return None
            offset += start * steps[axis]
            shape += (stop - start if step == 1 and start < stop else len(range(start, stop, step)),)
            strides += (step * steps[axis],)
            axis += 1
        elif item is None:
            shape += (1,)
            strides += (0,)
        elif item is Ellipsis:
            end = axis + ndim - sum(type(x) is int or type(x) is slice for x in key)
            if end < axis or sum(x is Ellipsis for x in key) > 1:
                return None
            shape += sizes[axis:end]
            strides += steps[axis:end]
            axis = end
        else:
            return None
    return offset, shape + sizes[axis:], strides + steps[axis:]


def positions(layout: Layout) -> NDArray:
    """Where in its buffer each element lies."""
    offset, shape, strides = layout
    found = np.full(shape, offset)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        found += (np.arange(size) * stride).reshape(-1, *[1] * (len(shape) - axis - 1))
    return found


def address_of(array: NDArray) -> int:
    return int(array.__array_interface__["data"][0])


def mock(layout: Layout, memory: NDArray | None = None) -> NDArray:
    """An ndarray of this layout over bytes that are never touched, on which NumPy can show what it would do."""
    offset, shape, strides = layout
    if not math.prod(shape):
        return np.empty(shape, np.int8)
    if memory is None:
        reach = sum(max(0, (size - 1) * stride) for size, stride in zip(shape, strides, strict=True))
        memory = np.empty(offset + reach + 1, np.int8)
    return np.ndarray(shape, np.int8, memory, offset, strides)


def layout_in(memory: NDArray, view: NDArray) -> Layout | None:
    """The layout of an ndarray within the memory of another. None if it lies elsewhere."""
    if not view.size:
        return dense(view.shape)
    offset, width = address_of(view) - address_of(memory), memory.itemsize
    if not 0 <= offset < memory.nbytes:
        return None
    return offset // width, view.shape, tuple([stride // width for stride in view.strides])


@cached(1024)
def elementwise_order(*operands: tuple[Shape, tuple[int, ...]]) -> tuple[int, ...] | None:
    """The order of the axes that a ufunc gives its result, from the shapes and strides of its operands. None is C's."""
    mocks = [mock((0, shape, tuple(map(abs, strides)))) for shape, strides in operands]
    modes: Any = [*[["readonly"]] * len(mocks), ["writeonly", "allocate"]]
    result = np.nditer([*mocks, None], ["zerosize_ok"], modes).operands[-1]
    return None if result.flags.c_contiguous else axis_order(result.strides)
