"""Reading by index. Writing is in updates.py."""

from __future__ import annotations

from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import Cache, cached
from unified_api.core.context import current_context
from unified_api.core.errors import TracedValueError, bad_index, bad_type, bad_value
from unified_api.core.handle import NDArray, literal
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Spec
from unified_api.ops.arguments import as_int, one_axis
from unified_api.ops.autocasting import kept_wide
from unified_api.ops.convert import ArrayLike, adopted, apply, as_tensor
from unified_api.ops.indexing.gathering import (
    Addressing,
    Bounds,
    address,
    as_integer_indices,
    gather,
    gather_along,
    out_of_range,
    scatter_into_zeros,
)
from unified_api.ops.indexing.selection import Selection, mask_values, plain_key, positions_of, select
from unified_api.ops.indexing.slicing import whole
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor, WeakTensor, box

__all__ = ["segment_sum", "take", "take_along_axis"]

_ARRAY_TYPES = (np.ndarray, Tensor)
# For `x[t]`: the op that reads one row of such a tensor, and the number of rows.
_row_readers: Cache[tuple[Op, int]] = Cache(1024)
# By a shape and a key that has no arrays: the op that reads the block, and its other inputs.
_block_readers: Cache[tuple[Op, list[Tensor]]] = Cache(2048)


def _row_reader(spec: Spec) -> tuple[Op, int]:
    if not spec.ndim:
        raise bad_index("a 0-d tensor has no axis to index; read its value with .item().")
    row = spec.shape[1:]
    op = op_of("StridedSlice", window=((None, 1, 1), *whole(row)), shape=row)
    return _row_readers.put(spec, (op, spec.shape[0]))


@cached(16)
def _mask_reader(rank: int) -> Op:
    return op_of("GatherNd", addressing=Addressing(tuple(range(rank)), 0, Bounds.CHECKED))


@cached(256)
def _expansion(rank: int, plain: tuple[Any, ...]) -> Op | None:
    """For a key that only adds axes, as in `x[:, None]`. Unlike a reshaping, this op is the same at every size."""
    if any(item not in (None, (None, None, None), Ellipsis) for item in plain):
        return None
    key = tuple([slice(None) if type(item) is tuple else item for item in plain])
    return op_of(
        "ExpandDims", axis=tuple([at for at, size in enumerate(select((2,) * rank, key).block_shape) if size == 1])
    )


def _as_int32(positions: NDArray) -> Tensor:
    return adopted(positions.astype(dtypes.int32))


def getitem(x: Tensor, key: Any, /) -> Tensor:
    """`x[key]`, by NumPy's rules. The result is never a view.

    The commonest keys take short cuts to the op that `select` would lead to.
    """
    if type(key) is int and type(x) is not WeakTensor:
        handle = x.handle
        op, size = _row_readers.get(handle.spec) or _row_reader(handle.spec)
        if not -size <= key < size:
            raise out_of_range(key, size)
        return box(current_context().run(op, (handle, literal(key % size, dtypes.int32)))[0])
    if type(key) in _ARRAY_TYPES:
        index, shape = key.handle.spec if type(key) is Tensor else key, x.shape
        if index.dtype is dtypes.bool_:
            if index.ndim and index.shape == shape[: index.ndim]:
                return apply(_mask_reader(index.ndim), x, *map(_as_int32, positions_of(mask_values(key))))
        elif dtypes.is_integer(index.dtype) and shape:
            return gather_along(x, key, 0)
    elif type(key) is tuple and len(key) == 2 and _is_row_and_column(*key) and x.ndim > 1:
        return gather(x, *address(x.shape, key, (0, 1), 0))
    plain = plain_key(key)
    if plain is not None:
        shape = x.shape
        if None in plain and (expand := _expansion(len(shape), plain)):
            return apply(expand, x)
        reader = _block_readers.get((shape, plain))
        op, starts = reader or _block_readers.put((shape, plain), _block_reader(select(shape, key)))
        return apply(op, x, *starts)
    selection = select(x.shape, key)
    if not selection.arrays:
        return read_block(x, selection)
    return gather(block_of(x, selection), *selection.addressed())


def _is_row_and_column(rows: Any, columns: Any) -> bool:
    """As in `scores[arange(n), labels]`."""
    if type(rows) not in _ARRAY_TYPES or type(columns) not in _ARRAY_TYPES:
        return False
    return rows.shape == columns.shape and dtypes.is_integer(rows.dtype) and dtypes.is_integer(columns.dtype)


def _block_reader(selection: Selection) -> tuple[Op, list[Tensor]]:
    if selection.is_whole:
        return op_of("Reshape", shape=selection.block_shape), []
    return op_of("StridedSlice", window=selection.window, shape=selection.block_shape), selection.starts


def read_block(x: Tensor, selection: Selection) -> Tensor:
    op, starts = _block_reader(selection)
    return apply(op, x, *starts)


def block_of(x: Tensor, selection: Selection) -> Tensor:
    """As `read_block`, but `x` itself where that will do."""
    return x if selection.is_whole and selection.block_shape == x.shape else read_block(x, selection)


def take(x: ArrayLike, indices: ArrayLike, /, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along `axis`; with no axis, the elements of the flattened `x`.

    An index out of range raises. Where an index repeats, the gradients add up.

    >>> ua.take([10, 20, 30], [2, 0])
    Tensor([30, 10], dtype=int32)
    """
    x = as_tensor(x)
    if axis is None:
        x, axis = x if x.ndim == 1 else reshape(x, (x.size,)), 0
    return gather_along(x, as_integer_indices(indices), one_axis(axis, x.ndim))


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int = -1) -> Tensor:
    """Picks from each line of `x` along `axis` by the matching line of `indices`. Other axes broadcast.

    >>> ua.take_along_axis([[1, 2], [3, 4]], [[1], [0]])
    Tensor([[2],
            [3]], dtype=int32)
    """
    x, chosen = as_tensor(x), as_integer_indices(indices)
    axis = one_axis(axis, x.ndim)
    pairs = enumerate(zip(x.shape, chosen.shape, strict=False))
    if chosen.ndim != x.ndim or any(at != axis and a != b and 1 not in (a, b) for at, (a, b) in pairs):
        raise bad_value(
            f"indices of shape {chosen.shape} must have as many axes as x, of shape {x.shape}, "
            f"and broadcast with it on all but axis {axis}."
        )
    return gather(x, *address(x.shape, [chosen], (axis,), 0, is_aligned=True))


def segment_sum(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Tensor:
    """Row `i` of the result is the sum of the rows of `data` that have `i` in `segment_ids`.

    The ids need not be sorted. `num_segments` defaults to the largest id plus one.

    >>> ua.segment_sum([1, 2, 4], [1, 0, 1])
    Tensor([2, 5], dtype=int32)
    """
    data, ids = kept_wide(as_tensor(data)), as_integer_indices(segment_ids)
    if data.dtype == dtypes.bool_:
        raise bad_type("booleans cannot be summed by segment; convert them with ua.astype.")
    if data.shape[: ids.ndim] != ids.shape:
        raise bad_value(f"segment_ids of shape {ids.shape} must match the leading axes of data, of shape {data.shape}.")
    if num_segments is None:
        try:
            known = ids.handle.numpy() if isinstance(ids, Tensor) else ids
        except TracedValueError:
            raise TracedValueError(
                "segment_sum: with traced ids the result has a data-dependent shape; pass num_segments."
            ) from None
        num_segments = max(0, int(known.max()) + 1) if known.size else 0
    shape = (as_int(num_segments, "num_segments"), *data.shape[ids.ndim :])
    if shape[0] < 0:
        raise bad_value(f"num_segments must not be negative; got {num_segments}.")
    return scatter_into_zeros(data, *address(shape, [ids], (0,), 0, Bounds.FROM_THE_FRONT), shape)
