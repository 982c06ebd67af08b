"""Counts and maxima by group."""

from __future__ import annotations

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import TracedValueError, bad_type, bad_value
from unified_api.core.handle import NDArray
from unified_api.core.op import op_of
from unified_api.core.source_lines import called_function
from unified_api.ops.arguments import as_int
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor
from unified_api.ops.creation import ones
from unified_api.ops.indexing.gathering import Bounds, as_integer_indices, check_range
from unified_api.ops.indexing.indexing import segment_sum
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor

__all__ = ["bincount", "segment_max"]


def _group_count(ids: NDArray | Tensor, given: int | None, name: str) -> int:
    """`given`, or by default the largest id plus one."""
    if given is not None:
        if as_int(given, name) < 0:
            raise bad_value(f"{name} must not be negative; got {given}.")
        return as_int(given, name)
    try:
        known = ids.handle.numpy() if isinstance(ids, Tensor) else ids
    except TracedValueError:
        raise TracedValueError(
            f"{called_function()}: with traced ids the result has a data-dependent shape; pass {name}."
        ) from None
    return max(0, int(known.max()) + 1) if known.size else 0


def bincount(x: ArrayLike, weights: ArrayLike = None, minlength: int = 0, *, length: int | None = None) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in the integer vector `x`; with `weights`, the sum of those.

    The result reaches to the largest element, and has at least `minlength` elements. A traced `x` needs `length`,
    the size of the result. The gradient goes to `weights`.

    >>> ua.bincount([0, 2, 2]).tolist()
    [1, 0, 2]
    """
    ids = as_integer_indices(x)
    values = ones(ids.shape, dtype=dtypes.default_int()) if weights is None else as_floating(weights)
    if ids.ndim != 1 or values.shape != ids.shape:
        raise bad_value(f"needs a vector, and weights of its shape; got shapes {ids.shape} and {values.shape}.")
    return segment_sum(values, ids, max(_group_count(ids, length, "length"), _group_count(ids, minlength, "minlength")))


def segment_max(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Tensor:
    """Row `i` of the result is the maximum of the rows of `data` whose element of `segment_ids` is `i`.

    The ids need not be sorted. `num_segments` defaults to the largest id plus one. An empty segment gives -inf, or
    the smallest integer. Ties share the gradient equally.

    >>> ua.segment_max([1.0, 5.0, 2.0], [0, 0, 2]).tolist()
    [5.0, -inf, 2.0]
    """
    data, ids = as_tensor(data), as_integer_indices(segment_ids)
    if dtypes.kind(data.dtype) not in (dtypes.INTEGER, dtypes.FLOATING):
        raise bad_type(f"needs real numbers; got {data.dtype}. Convert them with ua.astype.")
    if data.shape[: ids.ndim] != ids.shape:
        raise bad_value(f"segment_ids of shape {ids.shape} must match the leading axes of data, of shape {data.shape}.")
    count = _group_count(ids, num_segments, "num_segments")
    if isinstance(ids, np.ndarray):
        check_range(ids, count, Bounds.FROM_THE_FRONT)
        ids = as_tensor(ids.astype(np.int32))
    if ids.ndim != 1:
        data, ids = reshape(data, (ids.size, *data.shape[ids.ndim :])), reshape(ids, (ids.size,))
    return apply(op_of("UnsortedSegmentMax", num_segments=count), data, ids)
