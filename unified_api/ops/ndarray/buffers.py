"""The elements that an array shares with its views. Handles are immutable, so a write gives the buffer a new one.

A view is read or written by one op on the buffer's handle, however many steps led to it, and so costs what it touches.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from unified_api.core import dtypes
from unified_api.core.backend import backend
from unified_api.core.caches import cached
from unified_api.core.context import AbstractContext, chosen_context
from unified_api.core.handle import Handle, literal
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Shape
from unified_api.ops import elementwise
from unified_api.ops.indexing.indexing import getitem
from unified_api.ops.indexing.slicing import Span
from unified_api.ops.indexing.updates import updated
from unified_api.ops.ndarray.layouts import Layout, axis_order, dense, positions
from unified_api.ops.tensor import box

_chosen = chosen_context.get
# A view that is no window is gathered, unless it has more than this share of the buffer.
_LARGE_SHARE = 1 / 16
_MOST_READS_KEPT = 256
_NO_READS: dict[Layout, Handle] = {}


@cached(4096)
def _position(start: int) -> Handle:
    return literal(start, dtypes.int32)


def run(op: Op, *inputs: Handle) -> Handle:
    return (_chosen() or backend.default_context).run(op, inputs)[0]


def reshaped(handle: Handle, shape: Shape) -> Handle:
    return handle if handle.spec.shape == shape else run(op_of("Reshape", shape=shape), handle)


class _Window(NamedTuple):
    """How views of one shape and one set of strides are cut from a buffer, wherever they start."""

    # None where that is the whole buffer.
    read: Op | None
    block_shape: Shape
    # From the offset of a view to that of its lowest element.
    to_lowest: int
    # For each axis along which it can move, the buffer's stride and size, and the last start that fits.
    moving: tuple[tuple[int, int, int], ...]
    # The same for the other axes, where it must start at 0.
    fixed: tuple[tuple[int, int], ...]
    # For each axis of the block, the view's; None if they are in order.
    axes: tuple[int, ...] | None

    def starts(self, offset: int) -> list[Handle] | None:
        """None if the view would run over the end of an axis."""
        offset += self.to_lowest
        found: list[Handle] = []
        for stride, size, last in self.moving:
            start = offset // stride % size
            if start > last:
                return None
            found.append(_position(start))
        for stride, size in self.fixed:
            if offset // stride % size:
                return None
        return found


@cached(8192)
def _window(whole: Layout, shape: Shape, strides: tuple[int, ...]) -> _Window | None:
    """None unless each axis of the view runs along an axis of the buffer that is its own."""
    _, sizes, steps = whole
    candidates = [axis for axis in axis_order(steps) if sizes[axis] > 1]
    along: dict[int, int] = {}
    for own, (count, stride) in enumerate(zip(shape, strides, strict=True)):
        if count > 1:
            axis = next((axis for axis in candidates if steps[axis] <= abs(stride)), None)
            if axis is None or axis in along or stride % steps[axis]:
                return None
            along[axis] = own
    spans: list[Span] = []
    moving, fixed = [], []
    for axis, (size, stride) in enumerate(zip(sizes, steps, strict=True)):
        count, step = (shape[along[axis]], strides[along[axis]] // stride) if axis in along else (1, 1)
        last = size - (count - 1) * abs(step) - 1
        if last < 0:
            return None
        spans.append((None if last else 0, count, step))
        if last:
            moving.append((stride, size, last))
        elif size > 1:
            fixed.append((stride, size))
    long_axes = iter([along[axis] for axis in sorted(along)])
    axes = tuple([next(long_axes) if count > 1 else own for own, count in enumerate(shape)])
    block = tuple([shape[own] for own in axes])
    is_whole = not moving and all(step == 1 for _, _, step in spans)
    return _Window(
        None if is_whole else op_of("StridedSlice", window=tuple(spans), shape=block),
        block,
        sum(min(0, (count - 1) * stride) for count, stride in zip(shape, strides, strict=True)),
        tuple(moving),
        tuple(fixed),
        None if axes == tuple(range(len(axes))) else axes,
    )


@cached(8192)
def _writing(read: Op) -> Op:
    return op_of("TensorStridedSliceUpdate", **read.attrs)


@cached(4096)
def _place(whole: Layout, layout: Layout) -> tuple[Op, tuple[Handle, ...]] | None:
    """The op and the starts for a view that is just a window, as most are. Loops come back to the same ones."""
    window = None if 0 in layout[1] else _window(whole, layout[1], layout[2])
    if window is None or window.read is None or window.axes is not None:
        return None
    starts = window.starts(layout[0])
    return None if starts is None else (window.read, tuple(starts))


def _refolded(whole: Layout, layout: Layout) -> Layout | None:
    """Another shape for the buffer, in which a large view of a reshaping of it may be a window."""
    total, (_, shape, strides) = math.prod(whole[1]), layout
    if math.prod(shape) <= _LARGE_SHARE * total or whole != dense(whole[1]):
        return None
    steps = sorted({abs(stride) for count, stride in zip(shape, strides, strict=True) if count > 1}, reverse=True)
    pairs = list(itertools.pairwise([total, *steps[:-1], 1]))
    if any(outer % inner for outer, inner in pairs):
        return None
    folded = dense(tuple([outer // inner for outer, inner in pairs]))
    return None if folded == whole else folded


def _index_arrays(whole: Layout, layout: Layout) -> tuple[Any, ...]:
    flat = positions(layout)
    return tuple([flat // stride % size for size, stride in zip(whole[1], whole[2], strict=True)])


def read(handle: Handle, whole: Layout, layout: Layout) -> Handle:
    """The elements at `layout` of a buffer that has this handle and is laid out as `whole`."""
    offset, shape, strides = layout
    if 0 in shape:
        return (
            run(op_of("StridedSlice", window=((0, 0, 1),) * len(whole[1]), shape=shape), handle)
            if whole[1]
            else (run(op_of("BroadcastTo", shape=shape), handle))
        )
    window = _window(whole, shape, strides)
    if window is not None and (starts := window.starts(offset)) is not None:
        if window.read is None:
            block = reshaped(handle, window.block_shape)
        else:
            block = (_chosen() or backend.default_context).run(window.read, (handle, *starts))[0]
        if window.axes is None:
            return block
        return run(op_of("Transpose", perm=tuple(map(window.axes.index, range(len(shape))))), block)
    distinct = tuple([count if stride else 1 for count, stride in zip(shape, strides, strict=True)])
    if distinct != shape:
        return run(op_of("BroadcastTo", shape=shape), read(handle, whole, (offset, distinct, strides)))
    if folded := _refolded(whole, layout):
        return read(reshaped(handle, folded[1]), folded, layout)
    return getitem(box(handle), _index_arrays(whole, layout)).handle


def written(handle: Handle, whole: Layout, layout: Layout, values: Handle) -> Handle:
    """The buffer's handle after a write at `layout`. The values have its dtype, and broadcast to the view."""
    offset, shape, strides = layout
    if 0 in shape:
        return handle
    window = _window(whole, shape, strides)
    if window is not None and (starts := window.starts(offset)) is not None:
        if window.axes is not None and values.spec.ndim:
            padded = reshaped(values, (1,) * (len(shape) - values.spec.ndim) + values.spec.shape)
            values = run(op_of("Transpose", perm=window.axes), padded)
        if window.read is None:
            if values.spec.shape != window.block_shape or not values.spec.ndim:
                values = run(op_of("BroadcastTo", shape=window.block_shape), values)
            return reshaped(values, whole[1])
        return (_chosen() or backend.default_context).run(_writing(window.read), (handle, values, *starts))[0]
    if all(strides) and (folded := _refolded(whole, layout)):
        return reshaped(written(reshaped(handle, folded[1]), folded, layout, values), whole[1])
    return updated(box(handle), _index_arrays(whole, layout), box(values), adds=False).handle


class Buffer:
    """`layout` is that of the handle's elements in the memory that NumPy would have used."""

    __slots__ = ("handle", "layout", "is_argument", "_reads", "_reader", "__weakref__")
    # What has been read since the last write, and in which context.
    _reads: dict[Layout, Handle]
    _reader: Callable[[], Any] | None

    def __init__(self, handle: Handle, order: tuple[int, ...] | None = None, *, is_argument: bool = False) -> None:
        self.handle = handle
        self.layout = dense(handle.spec.shape, order)
        # Whether it stands for an array of a traced function's caller, who would not see a write.
        self.is_argument = is_argument
        self.forget_reads()

    def read(self, layout: Layout) -> Handle:
        """Loops read the same elements again and again, and each read that is recorded costs two ops backward."""
        ctx = _chosen()
        if (found := self._reads.get(layout)) is not None and self._reader is not None and self._reader() is ctx:
            return found
        place = _place(self.layout, layout)
        if place is None:
            values = read(self.handle, self.layout, layout)
        else:
            values = (ctx or backend.default_context).run(place[0], (self.handle, *place[1]))[0]
        self._remember(ctx, layout, values)
        return values

    def write(self, layout: Layout, values: Handle) -> None:
        self._reads = _NO_READS  # a slice of the old value would keep that from being changed in place
        ctx, place = _chosen(), _place(self.layout, layout)
        if place is None:
            self.handle = written(self.handle, self.layout, layout, values)
        else:
            self.handle = (ctx or backend.default_context).run(_writing(place[0]), (self.handle, values, *place[1]))[0]
        if values.spec.shape == layout[1] and layout is not self.layout:
            self._remember(ctx, layout, values)

    def _remember(self, ctx: AbstractContext | None, layout: Layout, values: Handle) -> None:
        if ctx is not None and ctx.is_recording(values):
            if self._reader is None or self._reader() is not ctx:
                self._reader, self._reads = weakref.ref(ctx), {layout: values}
            elif 0 < len(self._reads) < _MOST_READS_KEPT:
                self._reads[layout] = values
            else:
                self._reads = {layout: values}

    def forget_reads(self) -> None:
        self._reader, self._reads = None, _NO_READS


class ComplexPart(Buffer):
    """The real or the imaginary parts of another buffer."""

    __slots__ = ("_whole", "_is_real", "_last")

    def __init__(self, whole: Buffer, *, is_real: bool) -> None:
        self._whole, self._is_real, self.layout, self.is_argument = whole, is_real, whole.layout, whole.is_argument
        self._last: tuple[int, Handle] | None = None
        self.forget_reads()

    def _remember(self, ctx: AbstractContext | None, layout: Layout, values: Handle) -> None:
        """The whole may be written to at any time."""

    @property
    def handle(self) -> Handle:
        whole = self._whole.handle
        if self._last is None or self._last[0] != whole.id:
            self._last = whole.id, (elementwise.real if self._is_real else elementwise.imag)(box(whole)).handle
        return self._last[1]

    @handle.setter
    def handle(self, part: Handle) -> None:
        other = ComplexPart(self._whole, is_real=not self._is_real).handle
        self._whole.forget_reads()
        self._whole.handle = run(op_of("Complex"), *((part, other) if self._is_real else (other, part)))
