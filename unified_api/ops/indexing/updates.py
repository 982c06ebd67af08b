"""Writing by index: `x[i] = v`, `x.at[i].set(v)` and `x.at[i].add(v)`."""

from __future__ import annotations

from typing import Any, NoReturn

from unified_api.core import dtypes
from unified_api.core.conditions import note_write
from unified_api.core.context import current_context
from unified_api.core.errors import FailedPreconditionError, bad_type, bad_value
from unified_api.core.spec import Shape
from unified_api.ops.convert import ArrayLike, as_tensor, as_weak_as
from unified_api.ops.elementwise import add
from unified_api.ops.indexing.gathering import scatter_add, scatter_update
from unified_api.ops.indexing.indexing import block_of, getitem
from unified_api.ops.indexing.selection import Selection, select
from unified_api.ops.indexing.slicing import storable, write_window
from unified_api.ops.logic import where
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor, box


def setitem(x: Tensor, key: Any, value: ArrayLike, /) -> None:
    """`x[key] = value`. Other tensors, and what a tape has recorded, keep the old values."""
    if not current_context().can_update(x.handle):
        refuse_traced_write()
    changed = updated(x, key, value, adds=False)
    note_write(x.handle)
    x.handle = changed.handle


def refuse_traced_write() -> NoReturn:
    raise FailedPreconditionError(
        "`x[i] = v` cannot change an argument or a captured tensor inside a traced function, since the caller "
        "would not see the change. Use `x = x.at[i].set(v)` and return it, or keep the state in a ua.Variable."
    )


class Indexer:
    """`x.at`: indexing it names the elements for a functional update."""

    __slots__ = ("_x",)

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> Elements:
        return Elements(self._x, key)


class Elements:
    """`x.at[key]`. Its methods give new tensors and leave `x` alone."""

    __slots__ = ("_key", "_x")

    def __init__(self, x: Tensor, key: Any) -> None:
        self._x, self._key = x, key

    def get(self) -> Tensor:
        """`x[key]`."""
        return getitem(self._x, self._key)

    def set(self, values: ArrayLike) -> Tensor:
        """`x` with these elements replaced. If an index repeats, its last value stays."""
        return as_weak_as(self._x, updated(self._x, self._key, values, adds=False))

    def add(self, values: ArrayLike) -> Tensor:
        """`x` with `values` added to these elements. If an index repeats, all its values are added."""
        if self._x.dtype == dtypes.bool_:
            raise bad_type("booleans cannot be added to; use .set, or convert them with ua.astype.")
        return as_weak_as(self._x, updated(self._x, self._key, values, adds=True))


def updated(x: Tensor, key: Any, value: ArrayLike, *, adds: bool) -> Tensor:
    x = box(x.handle)
    selection, values = select(x.shape, key), storable(value, x.dtype)
    if not selection.arrays:
        values = fitted(values, selection.block_shape)
        block = add(block_of(x, selection), values) if adds else values
    else:
        block = _updated_block(block_of(x, selection), selection, values, adds)
        if selection.is_whole:
            return block if block.shape == x.shape else reshape(block, x.shape)
    return write_window(x, block, selection.window, selection.starts, selection.block_shape)


def _updated_block(block: Tensor, selection: Selection, values: Tensor, adds: bool) -> Tensor:
    masked = _as_where(selection, values)
    if masked is not None:
        mask, values = masked
        return where(mask, add(block, values) if adds else values, block)
    indices, addressing = selection.addressed()
    shape = selection.picked_shape(indices, addressing)
    return (scatter_add if adds else scatter_update)(block, fitted(values, shape), indices, addressing)


def _as_where(selection: Selection, values: Tensor) -> tuple[Tensor, Tensor] | None:
    """The mask and the values, lined up with the block, if one mask picks and all it picks get the same."""
    (axis, mask), *more = selection.arrays
    if more or mask.dtype != dtypes.bool_:
        return None
    block, end, first = selection.block_shape, axis + max(mask.ndim, 1), selection.first
    others = block[:axis] + block[end:]
    picked = (*others[:first], 1, *others[first:])
    if (mask.ndim and mask.shape != block[axis:end]) or not _fits(values.shape, picked):
        return None
    if values.ndim:
        sizes = list(((1,) * len(picked) + values.shape)[-len(picked) :])
        del sizes[first]
        values = reshape(values, (*sizes[:axis], *[1] * (end - axis), *sizes[axis:]))
    trailing = len(block) - end
    return reshape(mask, mask.shape + (1,) * trailing) if trailing else as_tensor(mask), values


def _fits(own: Shape, shape: Shape) -> bool:
    """Broadcasting, with NumPy's allowance for surplus leading axes of size 1."""
    padded = (1,) * (len(own) - len(shape)) + shape
    return all(a in (1, b) for a, b in zip(own[::-1], padded[::-1], strict=False))


def fitted(values: Tensor, shape: Shape) -> Tensor:
    if values.shape != shape and not _fits(values.shape, shape):
        raise bad_value(f"values of shape {values.shape} do not broadcast to the indexed elements, of shape {shape}.")
    surplus = values.ndim - len(shape)
    return reshape(values, values.shape[surplus:]) if surplus > 0 else values
