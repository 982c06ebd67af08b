"""The ops that read and write at arrays of indices, and the checking of those."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.context import current_context
from unified_api.core.errors import bad_index, bad_type
from unified_api.core.handle import NDArray, literal
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Shape
from unified_api.ops.convert import ArrayLike, adopted, apply, as_tensor
from unified_api.ops.tensor import Tensor, box


class Bounds(enum.Enum):
    """Which indices an op accepts."""

    # They were on the host, and are known to lie in [0, size).
    CHECKED = enum.auto()
    FROM_EITHER_END = enum.auto()
    FROM_THE_FRONT = enum.auto()

    # An enum's own is a call in Python, at every lookup of an op.
    __hash__ = object.__hash__


class Addressing(NamedTuple):
    """How an op's index inputs, which broadcast together, name elements."""

    # The axis that each one indexes, in ascending order.
    axes: tuple[int, ...]
    # Where their axes come among those of the selection.
    first: int
    bounds: Bounds
    # Whether there is one index, and every other axis is indexed by position, as in `take_along_axis`.
    is_aligned: bool = False

    def __repr__(self) -> str:
        return f"axes {self.axes}"


def out_of_range(index: int, size: int, bounds: Bounds = Bounds.FROM_EITHER_END) -> Exception:
    lowest = -size if bounds is Bounds.FROM_EITHER_END else 0
    advice = f"it must be from {lowest} to {size - 1}" if size else "an empty axis has no valid index"
    return bad_index(f"index {index} is out of range for an axis of size {size}; {advice}.")


def check_range(index: NDArray, size: int, bounds: Bounds) -> bool:
    """Raises unless every index is valid. Tells whether any is negative."""
    if not index.size:
        return False
    # These take a tenth of the time of `min` and `max` on a small array.
    low, high = index.item(index.argmin()), index.item(index.argmax())
    if high >= size:
        raise out_of_range(high, size, bounds)
    if low < 0 and low < (-size if bounds is Bounds.FROM_EITHER_END else 0):
        raise out_of_range(low, size, bounds)
    return bool(low < 0)


def as_index_array(value: ArrayLike) -> NDArray | Tensor:
    """Host data as a NumPy array, so that it can be checked at once; anything else as a tensor."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, Tensor) or current_context().is_native(value):
        return as_tensor(value)
    if isinstance(value, list | tuple) and not _is_host_list(value):
        return as_tensor(value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise bad_index("nested lists of indices must be rectangular; got rows of unequal lengths.") from None
    return array if array.size or isinstance(value, np.ndarray) else array.astype(np.int32)


def _is_host_list(items: Sequence[Any]) -> bool:
    return set(map(type, items)) == {int} or all(
        _is_host_list(item) if isinstance(item, list | tuple) else isinstance(item, int | np.generic | np.ndarray)
        for item in items
    )


def as_integer_indices(value: ArrayLike) -> NDArray | Tensor:
    indices = as_index_array(value)
    if not dtypes.is_integer(indices.dtype):
        raise bad_type(f"indices must be integers; got {indices.dtype}. Convert them with ua.astype.")
    return indices


def address(
    shape: Shape,
    indices: Sequence[NDArray | Tensor],
    axes: tuple[int, ...],
    first: int,
    bounds: Bounds = Bounds.FROM_EITHER_END,
    *,
    is_aligned: bool = False,
) -> tuple[list[Tensor], Addressing]:
    """The inputs and the attribute with which an op indexes a tensor of this shape."""
    tensors, are_checked = [], True
    for index, axis in zip(indices, axes, strict=True):
        if isinstance(index, Tensor):
            are_checked = False
            tensors.append(index)
        else:
            tensors.append(_checked(index, shape[axis], bounds))
    return tensors, Addressing(axes, first, Bounds.CHECKED if are_checked else bounds, is_aligned)


def _checked(index: NDArray, size: int, bounds: Bounds) -> Tensor:
    has_negatives = check_range(index, size, bounds)
    if not index.ndim:
        return box(literal(int(index) % size, dtypes.int32))
    private = index.astype(dtypes.int32, "C")
    if has_negatives:
        private %= size
    return adopted(private)


def gather(x: Tensor, indices: Sequence[Tensor], addressing: Addressing) -> Tensor:
    return apply(op_of("GatherNd", addressing=addressing), x, *indices)


@cached(128)
def _gather_op(axis: int, are_checked: bool) -> Op:
    bounds = Bounds.CHECKED if are_checked else Bounds.FROM_EITHER_END
    return op_of("GatherNd", addressing=Addressing((axis,), axis, bounds))


def gather_along(x: Tensor, indices: NDArray | Tensor, axis: int) -> Tensor:
    if isinstance(indices, Tensor):
        return apply(_gather_op(axis, False), x, indices)
    return apply(_gather_op(axis, True), x, _checked(indices, x.shape[axis], Bounds.FROM_EITHER_END))


def scatter_into_zeros(values: Tensor, indices: Sequence[Tensor], addressing: Addressing, shape: Shape) -> Tensor:
    """Values that go to one place are summed."""
    return apply(op_of("ScatterNd", addressing=addressing, shape=shape), values, *indices)


def scatter_update(x: Tensor, values: Tensor, indices: Sequence[Tensor], addressing: Addressing) -> Tensor:
    """Of values that go to one place, the last stays."""
    return apply(op_of("TensorScatterUpdate", addressing=addressing), x, values, *indices)


def scatter_add(x: Tensor, values: Tensor, indices: Sequence[Tensor], addressing: Addressing) -> Tensor:
    return apply(op_of("TensorScatterAdd", addressing=addressing), x, values, *indices)
