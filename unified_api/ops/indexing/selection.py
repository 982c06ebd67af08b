"""Reads what stands between the brackets of `x[...]`, by NumPy's rules."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import InvalidIndexError, InvalidTypeError, TracedValueError, bad_index, bad_value
from unified_api.core.handle import NDArray
from unified_api.core.spec import Shape
from unified_api.ops.indexing.gathering import Addressing, address, as_index_array, out_of_range
from unified_api.ops.indexing.slicing import Span, Window, position, whole
from unified_api.ops.tensor import Tensor

_BOUND_TYPES = frozenset({int, type(None)})
_PLAIN_TYPES = _BOUND_TYPES | {slice, type(Ellipsis)}

_SMALL_MASK = 2048


class _IndexTypeError(InvalidTypeError, InvalidIndexError):
    """NumPy raises IndexError for an index of a wrong type, and JAX raises TypeError."""


@dataclass(slots=True)
class Selection:
    """A key in two steps: integers, slices and None cut out a block, and then arrays pick from the block."""

    window: Window
    starts: list[Tensor]
    block_shape: Shape
    # Whether the block has all the elements, in their order.
    is_whole: bool
    # Each integer or boolean array, with the first axis of the block that it indexes.
    arrays: list[tuple[int, NDArray | Tensor]]
    # Where the axes of the arrays come in the result.
    first: int

    def addressed(self) -> tuple[list[Tensor], Addressing]:
        """The arrays as inputs of a gather or a scatter, and its attribute."""
        indices: list[NDArray | Tensor] = []
        axes: list[int] = []
        for axis, array in self.arrays:
            columns = positions_of(mask_values(array)) if array.dtype == dtypes.bool_ else (array,)
            indices += columns
            axes += range(axis, axis + len(columns))
        if len(self.arrays) > 1:
            _common_shape(indices)
        return address(self.block_shape, indices, tuple(axes), self.first)

    def picked_shape(self, indices: Sequence[Tensor], addressing: Addressing) -> Shape:
        """The shape of what the result of `addressed` picks."""
        others = [size for axis, size in enumerate(self.block_shape) if axis not in addressing.axes]
        return (*others[: self.first], *_common_shape(indices), *others[self.first :])


def _common_shape(indices: Sequence[NDArray | Tensor]) -> Shape:
    shapes = [index.shape for index in indices]
    try:
        return shapes[0] if shapes.count(shapes[0]) == len(shapes) else np.broadcast_shapes(*shapes)
    except ValueError:
        raise bad_index(f"index arrays must broadcast together; got shapes {', '.join(map(str, shapes))}.") from None


def mask_values(mask: NDArray | Tensor) -> NDArray:
    try:
        values = mask.handle.numpy() if isinstance(mask, Tensor) else mask
    except TracedValueError:
        raise TracedValueError(
            "Indexing by a traced boolean mask has a data-dependent shape, which cannot be compiled. Use "
            "ua.where(mask, x, fill) to keep the shape, or a NumPy mask made outside; `x[mask] = value` works "
            "for a value that does not depend on how many elements are chosen."
        ) from None
    return values if values.ndim else values.reshape(1)


def positions_of(values: NDArray) -> tuple[NDArray, ...]:
    """`np.nonzero`, which is several times as slow on a large array of more than one axis."""
    if values.ndim == 1 or values.size < _SMALL_MASK:
        return values.nonzero()
    return np.unravel_index(np.flatnonzero(values), values.shape)


def plain_key(key: Any) -> tuple[Any, ...] | None:
    """The key in a form that can be hashed, if it has only Python's integers, slices of those, None and `...`."""
    items = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = start, stop, step = item.start, item.stop, item.step
            if type(start) not in _BOUND_TYPES or type(stop) not in _BOUND_TYPES or type(step) not in _BOUND_TYPES:
                return None
        elif type(item) not in _PLAIN_TYPES:
            return None
        items.append(item)
    return tuple(items)


def select(shape: Shape, key: Any) -> Selection:
    given = key if isinstance(key, tuple) else (key,)
    items = [item if type(item) in _PLAIN_TYPES else _classified(item) for item in given]
    spare = _axes_left_over(items, len(shape))
    window: list[Span] = []
    starts: list[Tensor] = []
    block: list[int] = []
    arrays: list[tuple[int, NDArray | Tensor]] = []
    # For each integer or array, its place in the key and in the block.
    pickers: list[tuple[int, int]] = []
    is_whole = True
    for place, item in enumerate(items):
        axis, kind = len(window), type(item)
        if kind is slice:
            size = shape[axis]
            if item.start is None and item.stop is None and item.step is None:
                window.append((0, size, 1))
            else:
                window.append(span := _span(item, size, starts))
                is_whole = is_whole and span[1] == size and span[2] == 1
                size = span[1]
            block.append(size)
        elif kind is int:
            size = shape[axis]
            if not -size <= item < size:
                raise out_of_range(item, size)
            pickers.append((place, len(block)))
            window.append((None, 1, 1))
            starts.append(position(item % size))
            is_whole = is_whole and size == 1
        elif item is None:
            block.append(1)
        else:
            sizes = shape[axis : axis + (spare if item is Ellipsis else _axes_taken(item))]
            if item is not Ellipsis:
                _check_mask_shape(item, sizes)
                pickers.append((place, len(block)))
                arrays.append((len(block), item))
                # A 0-d mask picks from a new axis.
                block += [] if sizes else [1]
            window += whole(sizes)
            block += sizes
    for size in shape[len(window) :]:
        window.append((0, size, 1))
        block.append(size)
    are_adjacent = arrays and pickers[-1][0] - pickers[0][0] == len(pickers) - 1
    return Selection(tuple(window), starts, tuple(block), is_whole, arrays, pickers[0][1] if are_adjacent else 0)


def _classified(item: Any) -> Any:
    """An integer, or an array of integers or booleans."""
    if type(item) is np.ndarray and item.dtype.kind in "biu":
        return item
    if isinstance(item, (int, np.integer)) and not isinstance(item, bool):
        return int(item)
    if not hasattr(item, "shape") and not isinstance(item, bool) and hasattr(item, "__index__"):
        return operator.index(item)
    array = as_index_array(item)
    if dtypes.kind(array.dtype) not in (dtypes.BOOLEAN, dtypes.INTEGER):
        found = f"an array of {array.dtype}" if array.ndim or isinstance(item, Tensor) else repr(item)
        raise _IndexTypeError(
            f"An index must be an integer, a slice, None, ... or an array of integers or booleans; got {found}."
        )
    return array


def _axes_taken(array: NDArray | Tensor) -> int:
    return array.ndim if array.dtype == dtypes.bool_ else 1


def _axes_left_over(items: list[Any], ndim: int) -> int:
    taken = ellipses = 0
    for item in items:
        if item is Ellipsis:
            ellipses += 1
        elif item is not None:
            taken += 1 if type(item) is slice or type(item) is int else _axes_taken(item)
    if ellipses > 1:
        raise bad_index("an index can have only one ellipsis (...).")
    if taken > ndim:
        raise bad_index(f"too many indices: the tensor has {ndim} dimensions, and {taken} were indexed.")
    return ndim - taken


def _check_mask_shape(array: NDArray | Tensor, sizes: Shape) -> None:
    # NumPy lets an empty axis of a mask stand for an axis of any size.
    if array.dtype != dtypes.bool_ or array.shape == sizes:
        return
    if any(own not in (0, size) for own, size in zip(array.shape, sizes, strict=True)):
        raise bad_index(f"a boolean mask of shape {array.shape} must match the axes it indexes, of shape {sizes}.")


def _span(item: slice, size: int, starts: list[Tensor]) -> Span:
    try:
        chosen = range(*item.indices(size))
    except TracedValueError:
        raise TracedValueError(
            "A slice with a traced bound has a shape that is not known when compiling. For a window of fixed "
            "length n, index with an array: x[start + ua.arange(n)]."
        ) from None
    except TypeError:
        raise _IndexTypeError(f"The bounds of a slice must be integers or None; got {item}.") from None
    except ValueError:
        raise bad_value("the step of a slice must not be zero.") from None
    count = len(chosen)
    if not count:
        return 0, 0, 1
    step = chosen.step if count > 1 else 1
    lowest = chosen.start if step > 0 else chosen[-1]
    # With an end left open, a start cannot move without changing the shape.
    if item.start is None or item.stop is None or count == size:
        return lowest, count, step
    starts.append(position(lowest))
    return None, count, step
