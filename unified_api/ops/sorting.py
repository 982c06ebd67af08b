"""Sorting, searching and sets."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import TracedValueError, bad_value
from unified_api.core.handle import NDArray
from unified_api.core.op import op_of
from unified_api.core.source_lines import called_function
from unified_api.ops.arguments import as_int, one_axis
from unified_api.ops.convert import ArrayLike, apply, apply_multiple, as_tensor, asarray, promote
from unified_api.ops.indexing.indexing import take
from unified_api.ops.indexing.selection import positions_of
from unified_api.ops.logic import logical_not
from unified_api.ops.tensor import Tensor

__all__ = [
    "argsort", "isin", "nonzero", "searchsorted", "sort", "top_k", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
]  # fmt: skip


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def sort(x: ArrayLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements of `x` in order along `axis`; with `descending`, the largest first. NaN counts as the largest.

    Whatever `stable` says, equal elements keep their order, and so their own gradients.

    >>> ua.sort([3, 1, 2])
    Tensor([1, 2, 3], dtype=int32)
    """
    x = as_tensor(x)
    return apply(op_of("Sort", axis=one_axis(axis, x.ndim), descending=bool(descending)), x)


def argsort(x: ArrayLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort `x` along `axis`; with `descending`, the largest first.

    Whatever `stable` says, equal elements keep their order.

    >>> ua.argsort([3, 1, 2])
    Tensor([1, 2, 0], dtype=int32)
    """
    x = as_tensor(x)
    axis = one_axis(axis, x.ndim)
    return apply(op_of("ArgSort", axis=axis, descending=bool(descending), output_type=dtypes.default_int()), x)


def top_k(x: ArrayLike, /, k: int, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest elements of `x` along `axis`, in descending order, and their indices. Of ties the first wins.

    >>> ua.top_k([3, 1, 4], 2)
    (Tensor([4, 3], dtype=int32), Tensor([2, 0], dtype=int32))
    """
    x, k = as_tensor(x), as_int(k, "k")
    axis = one_axis(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise bad_value(f"k must be from 0 to {x.shape[axis]} for axis {axis} of shape {x.shape}; got {k}.")
    values, indices = apply_multiple(op_of("TopKV2", k=k, axis=axis, index_type=dtypes.default_int()), x)
    return values, indices


def searchsorted(x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike | None = None) -> Tensor:
    """Where each element of `x2` would go in the ascending vector `x1`: on this `side` of any equal ones.

    `sorter` has the indices that sort `x1`, if that is not sorted.

    >>> ua.searchsorted([10, 20, 30], [20, 25])
    Tensor([1, 2], dtype=int32)
    """
    if side not in ("left", "right"):
        raise bad_value(f"side must be 'left' or 'right'; got {side!r}.")
    sequence, values = promote(x1, x2)
    if sequence.ndim != 1:
        raise bad_value(f"the sorted sequence must be a vector; got shape {sequence.shape}.")
    if sorter is not None:
        ordered = take(sequence, sorter)
        if ordered.shape != sequence.shape:
            raise bad_value(f"sorter must have the sequence's shape, {sequence.shape}; got {ordered.shape}.")
        sequence = ordered
    return apply(op_of("SearchSorted", side=side, out_type=dtypes.default_int()), sequence, values)


def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`; with `invert`, none.

    >>> ua.isin([1, 2, 3], [2, 4])
    Tensor([False,  True, False], dtype=bool)
    """
    found = apply(op_of("IsIn"), *promote(x1, x2))
    return logical_not(found) if invert else found


def _on_host(x: Tensor) -> NDArray:
    """The value of a tensor that decides the shape of a result."""
    try:
        value = x.handle.numpy()
    except TracedValueError:
        raise TracedValueError(
            f"{called_function()}: the shape of the result depends on the values of this traced {x.handle.spec}, "
            "and compiled code needs fixed shapes. Call it outside the traced function, or keep the shape fixed "
            "with ua.where, ua.sort or ua.top_k."
        ) from None
    return value.astype(np.float32) if dtypes.is_half(x.dtype) else value


def _integers(array: NDArray) -> Tensor:
    return asarray(array, dtype=dtypes.default_int())


def nonzero(x: ArrayLike, /) -> tuple[Tensor, ...]:
    """For each axis of `x`, the indices of the elements that are not zero. It cannot be traced.

    >>> ua.nonzero([0, 5, 7])
    (Tensor([1, 2], dtype=int32),)
    """
    x = as_tensor(x)
    if x.ndim == 0:
        raise bad_value("a 0-d tensor has no indices; reshape it to (1,) first.")
    return tuple(map(_integers, positions_of(_on_host(x))))


def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """The distinct values of `x` in ascending order, where each first occurs, which each element is, and their counts.

    Each NaN is distinct. The gradient of a value goes to its first occurrence. It cannot be traced.

    >>> ua.unique_all([7, 5, 7]).indices
    Tensor([1, 0], dtype=int32)
    """
    x = as_tensor(x)
    _, first, inverse, counts = np.unique(_on_host(x).reshape(-1), True, True, True, equal_nan=False)
    return UniqueAllResult(take(x, first), _integers(first), _integers(inverse.reshape(x.shape)), _integers(counts))


def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """The distinct values of `x` and their counts, as in `unique_all`.

    >>> ua.unique_counts([7, 5, 7]).counts
    Tensor([1, 2], dtype=int32)
    """
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """The distinct values of `x`, and which of them each element is, as in `unique_all`.

    >>> ua.unique_inverse([7, 5, 7]).inverse_indices
    Tensor([1, 0, 1], dtype=int32)
    """
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, /) -> Tensor:
    """The distinct values of `x`, as in `unique_all`.

    >>> ua.unique_values([7, 5, 7])
    Tensor([5, 7], dtype=int32)
    """
    return unique_all(x).values
