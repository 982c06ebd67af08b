"""The ops that read and write a strided window of a tensor.

A window has a span `(start, count, step)` for each axis. `start` is the lowest position in it, also when the
step is negative. A start of None is an input of the op, so that a window can move without a new compilation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type
from unified_api.core.handle import literal
from unified_api.core.op import op_of
from unified_api.core.spec import Shape
from unified_api.ops.convert import ArrayLike, apply, as_tensor, to_handle
from unified_api.ops.tensor import Tensor, box

Span: TypeAlias = tuple[int | None, int, int]
Window: TypeAlias = tuple[Span, ...]


def position(number: int) -> Tensor:
    return box(literal(number, dtypes.int32))


def zero_for(x: Tensor) -> Tensor:
    """A scalar zero of the dtype of `x`, as an operand."""
    return box(literal(0, x.dtype))


def storable(value: ArrayLike, dtype: DType) -> Tensor:
    """`value` in the dtype of the tensor that it is written into."""
    kind = dtypes.scalar_kind(value)
    if kind is None:
        found = value if isinstance(value, (Tensor, np.ndarray)) else as_tensor(value)
        kind = dtypes.kind(found.dtype) if found.size else dtypes.BOOLEAN
    if kind > max(dtypes.kind(dtype), dtypes.INTEGER):
        lost = "imaginary" if kind == dtypes.COMPLEX_KIND else "fractional"
        raise bad_type(f"a tensor of {dtype} would lose the {lost} part of the values; convert one with ua.astype.")
    return box(to_handle(value, dtype))


def whole(shape: Shape) -> Window:
    return tuple([(0, size, 1) for size in shape])


def read_window(x: Tensor, window: Window, starts: Sequence[Tensor], shape: Shape) -> Tensor:
    """The elements in the window, reshaped to `shape`."""
    return apply(op_of("StridedSlice", window=window, shape=shape), x, *starts)


def write_window(x: Tensor, values: Tensor, window: Window, starts: Sequence[Tensor], shape: Shape) -> Tensor:
    """`x` with the window replaced by `values`, which broadcast to `shape`."""
    return apply(op_of("TensorStridedSliceUpdate", window=window, shape=shape), x, values, *starts)


def narrow(x: Tensor, axis: int, start: int, count: int) -> Tensor:
    """`count` slices along an axis, from a start that is in range and may move."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    window = (*whole(before), (None, count, 1), *whole(after))
    return read_window(x, window, [position(start)], (*before, count, *after))
