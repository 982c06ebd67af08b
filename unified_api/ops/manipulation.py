"""Changes of shape, order and dtype. Joining and splitting are in joining.py, and padding in padding.py."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import TracedValueError, bad_value
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.arguments import Axes, as_ints, as_shape, many_axes, one_axis
from unified_api.ops.convert import ArrayLike, apply, as_tensor, dtype_for
from unified_api.ops.indexing.gathering import as_integer_indices, gather_along
from unified_api.ops.indexing.slicing import position
from unified_api.ops.joining import concat, concatenate, split, stack, unstack
from unified_api.ops.padding import pad
from unified_api.ops.placement import to_device
from unified_api.ops.protocols.parts import part_of
from unified_api.ops.tensor import Tensor, box

__all__ = [
    "astype", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "concatenate", "expand_dims", "flip",
    "matrix_transpose", "moveaxis", "pad", "permute_dims", "repeat", "reshape", "roll", "split", "squeeze", "stack",
    "swapaxes", "tile", "transpose", "unstack",
]  # fmt: skip


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """`x` in `dtype`, and on `device` if one is given. With `copy=False` it may be `x` itself.

    Python's `float` keeps a float64 `x`, and otherwise is the default dtype. No gradient passes through an integer.

    >>> ua.astype([1.7, -1.7], int)
    Tensor([ 1, -1], dtype=int32)
    """
    wanted = dtype_for(x, dtype)
    if not copy and type(x) is Tensor and x.dtype == wanted:
        result = x
    else:
        result = apply(op_of("Cast", dtype=wanted), as_tensor(x))
        # To name a width is to fix it.
        result = result if dtypes.is_python_type(dtype) or type(result) is Tensor else box(result.handle)
    return result if device is None else to_device(result, device)


def reshape(x: ArrayLike, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """The elements of `x` in another `shape`, in which one size may be -1. Nothing is a view, so `copy` is ignored.

    >>> ua.reshape([1, 2, 3, 4], (2, -1))
    Tensor([[1, 2],
            [3, 4]], dtype=int32)
    """
    return part_of(x, apply(op_of("Reshape", shape=as_ints(shape, "a size")), as_tensor(x)))


def permute_dims(x: ArrayLike, /, axes: Sequence[int]) -> Tensor:
    """`x` with its `axes` in this order.

    >>> ua.permute_dims(ua.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    whole, x = x, as_tensor(x)
    order = many_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise bad_value(f"axes {tuple(axes)} must name each of the {x.ndim} axes once.")
    return part_of(whole, apply(op_of("Transpose", perm=order), x))


def broadcast_to(x: ArrayLike, /, shape: Any) -> Tensor:
    """`x` in this `shape`: repeated along new leading axes and those of size 1.

    >>> ua.broadcast_to([1, 2], (2, 2))
    Tensor([[1, 2],
            [1, 2]], dtype=int32)
    """
    return apply(op_of("BroadcastTo", shape=as_shape(shape)), as_tensor(x))


def broadcast_shapes(*shapes: Sequence[int | None]) -> tuple[int | None, ...]:
    """The shape that tensors of these `shapes` broadcast to. None stands for an unknown size.

    >>> ua.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    given = [tuple(shape) if isinstance(shape, tuple | list) else as_shape(shape) for shape in shapes]
    result: list[int | None] = []
    for axis in range(-max(map(len, given), default=0), 0):
        sizes = {shape[axis] for shape in given if len(shape) >= -axis} - {1}
        known = as_shape(list(sizes - {None}))
        if len(known) > 1:
            raise bad_value(
                f"shapes {' and '.join(map(str, given))} do not broadcast; "
                "counting from the last axis, sizes must be equal or 1."
            )
        result.append(None if None in sizes else known[0] if known else 1)
    return tuple(result)


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """The `arrays`, each broadcast to their common shape.

    >>> ua.broadcast_arrays([1, 2], 3)
    (Tensor([1, 2], dtype=int32), Tensor([3, 3], dtype=int32))
    """
    tensors = [as_tensor(x) for x in arrays]
    shape = broadcast_shapes(*[x.shape for x in tensors])
    return tuple([broadcast_to(x, shape) for x in tensors])


def transpose(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """`x` with its `axes` in this order; by default reversed.

    >>> ua.transpose([[1, 2], [3, 4]])
    Tensor([[1, 3],
            [2, 4]], dtype=int32)
    """
    whole, x = x, as_tensor(x)
    if axes is None:
        return part_of(whole, apply(op_of("Transpose", perm=tuple(range(x.ndim))[::-1]), x))
    return part_of(whole, permute_dims(x, axes))


def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> Tensor:
    """`x` with `axis1` and `axis2` exchanged.

    >>> ua.swapaxes(ua.ones((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    whole, x = x, as_tensor(x)
    order, first, second = list(range(x.ndim)), one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return part_of(whole, apply(op_of("Transpose", perm=tuple(order)), x))


def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """`x` with its last two axes exchanged.

    >>> ua.matrix_transpose(ua.ones((2, 3, 4))).shape
    (2, 4, 3)
    """
    whole, x = x, as_tensor(x)
    if x.ndim < 2:
        raise bad_value(f"needs a matrix or a stack of them; got shape {x.shape}.")
    return part_of(whole, swapaxes(x, -2, -1))


def moveaxis(x: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """`x` with the axes in `source` moved to `destination`, and the others in their order.

    >>> ua.moveaxis(ua.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    whole, x = x, as_tensor(x)
    sources, destinations = many_axes(source, x.ndim), many_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise bad_value(f"source {source} and destination {destination} must name equally many axes.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return part_of(whole, apply(op_of("Transpose", perm=tuple(order)), x))


def expand_dims(x: ArrayLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with an axis of size 1 at `axis`, which names one or several places of the result.

    >>> ua.expand_dims([1, 2], -1).shape
    (2, 1)
    """
    whole, x, added = x, as_tensor(x), as_ints(axis, "axis")
    return part_of(whole, apply(op_of("ExpandDims", axis=many_axes(added, x.ndim + len(added))), x))


def squeeze(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """`x` without `axis`, one or several of size 1; by default without all such axes.

    >>> ua.squeeze(ua.ones((1, 3, 1))).shape
    (3,)
    """
    whole, x = x, as_tensor(x)
    shape = x.shape
    axes = [at for at, size in enumerate(shape) if size == 1] if axis is None else many_axes(axis, x.ndim)
    if any(shape[at] != 1 for at in axes):
        raise bad_value(f"only axes of size 1 can be removed; got axis {axis} of shape {shape}.")
    return part_of(whole, reshape(x, [size for at, size in enumerate(shape) if at not in axes]))


def flip(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """`x` in reverse order along `axis`, one or several; by default along all.

    >>> ua.flip([1, 2, 3])
    Tensor([3, 2, 1], dtype=int32)
    """
    whole, x = x, as_tensor(x)
    return part_of(whole, apply(op_of("ReverseV2", axis=many_axes(axis, x.ndim)), x))


def roll(x: ArrayLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """`x` moved by `shift` along `axis`, with what leaves at one end coming in at the other.

    Either may be a sequence. With no axis, the flattened `x` is shifted.

    >>> ua.roll([1, 2, 3], 1)
    Tensor([3, 1, 2], dtype=int32)
    """
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(reshape(x, (x.size,)), shift, axis=0), x.shape)
    shifts, axes = as_ints(shift, "shift"), [one_axis(at, x.ndim) for at in as_ints(axis, "axis")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise bad_value(f"shift {shift} must be one number, or one for each of the axes {axis}.")
    if not (x.size and shifts and axes):
        return apply(IDENTITY, x)
    result: Tensor = x
    for turn in range(max(len(shifts), len(axes))):
        at = axes[turn % len(axes)]
        result = apply(op_of("Roll", axis=at), result, position(shifts[turn % len(shifts)] % x.shape[at]))
    return result


def tile(x: ArrayLike, repetitions: int | Sequence[int], /) -> Tensor:
    """Copies of `x` side by side: as many along each of the last axes as `repetitions` says.

    >>> ua.tile([1, 2], (2,))
    Tensor([1, 2, 1, 2], dtype=int32)
    """
    x, counts = as_tensor(x), as_shape(repetitions)
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, sizes, strict=True))
    spaced = reshape(x, [n for size in sizes for n in (1, size)])
    return reshape(broadcast_to(spaced, [n for pair in pairs for n in pair]), [count * size for count, size in pairs])


def repeat(x: ArrayLike, repeats: ArrayLike, /, axis: int | None = None) -> Tensor:
    """Each slice of `x` along `axis` repeated. `repeats` is one count for all, or a count for each.

    With no axis, the elements of the flattened `x` are repeated.

    >>> ua.repeat([1, 2], [3, 1])
    Tensor([1, 1, 1, 2], dtype=int32)
    """
    x, given = as_tensor(x), as_integer_indices(repeats)
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    axis = one_axis(axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    try:
        counts = given.handle.numpy() if isinstance(given, Tensor) else given
    except TracedValueError:
        raise TracedValueError(
            "repeat: with traced repeats the result has a data-dependent shape; pass Python integers."
        ) from None
    if counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
        raise bad_value(f"repeats must be one count or {size} of them, and none negative; got {counts}.")
    if counts.size != 1:
        return gather_along(x, np.repeat(np.arange(size), counts.astype(np.intp)), axis)
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, counts.item(), *after))
    return reshape(copies, (*before, size * counts.item(), *after))
