"""Sorts with JAX's rules for ties, zeros and NaN."""

from __future__ import annotations

import math

import numpy as np

from unified_api.backends.host.arrays import BITS_OF_SIZE, SMALL, HostArray, widened
from unified_api.core import dtypes


def argsort(x: HostArray, axis: int = -1, *, descending: bool = False) -> HostArray:
    """Stable in either direction. NaN is larger than any number."""
    if not x.ndim:
        raise ValueError("a scalar has no axis to sort along")
    if not descending:
        return widened(x).argsort(axis, "stable")
    return (x.shape[axis] - 1) - np.flip(argsort(np.flip(x, axis), axis), axis)


def sort(x: HostArray, axis: int = -1, *, descending: bool = False) -> HostArray:
    if not x.ndim:
        raise ValueError("a scalar has no axis to sort along")
    # Of equal values, only 0 and -0 can be told apart; without them the quicker, unstable sort will do.
    has_zeros = dtypes.is_inexact(x.dtype) and not x.all()
    result = np.sort(widened(np.flip(x, axis) if descending else x), axis, "stable" if has_zeros else None)
    return (np.flip(result, axis) if descending else result).astype(x.dtype, copy=False)


def _in_total_order(x: HostArray) -> HostArray:
    """Integers that are ordered as XLA orders floats: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if not dtypes.is_inexact(x.dtype):
        return x
    bits = x.view(BITS_OF_SIZE[x.dtype.itemsize])
    return bits ^ ((bits >> (8 * x.dtype.itemsize - 1)) & ((1 << 8 * x.dtype.itemsize - 1) - 1))


def top_k(x: HostArray, k: int, axis: int = -1) -> tuple[HostArray, HostArray]:
    """The largest first, and of equal ones the earlier."""
    if not 0 <= k <= x.shape[axis]:
        raise ValueError("k must be from 0 to the size of the axis")
    if k and x.ndim == 1 and x.size >= SMALL // 4 and x.dtype.kind == "f":
        # Only those as large as the k-th largest need sorting. If there is a NaN, it is among the last k.
        largest = np.partition(x, x.size - k)[-k:]
        if not math.isnan(largest.item(largest.argmax())):
            (places,) = (x >= largest[0]).nonzero()
            order = places[_order_of_largest(x[places], k)]
            return x[order], order.astype(np.int32)
    order = _order_of_largest(x.swapaxes(axis, -1), k).swapaxes(axis, -1)
    return x[order] if x.ndim == 1 else np.take_along_axis(x, order, axis), order.astype(np.int32)


def _order_of_largest(x: HostArray, k: int) -> HostArray:
    if x.size < SMALL // 4 and x.dtype.kind == "f" and np.count_nonzero(np.abs(x) > 0) == x.size:
        return (-x).argsort(-1, "stable")[..., :k]  # with no zero and no NaN, the total order is the usual one
    keys = ~_in_total_order(x)
    if x.dtype.itemsize > 4 or k == 0 or x.size < SMALL // 4:
        return keys.argsort(-1, "stable")[..., :k]
    # With its position in the low bits each key is distinct, so the quick, unstable partition will do.
    packed = keys.astype(np.int64) << 31 | np.arange(keys.shape[-1])
    return np.sort(np.partition(packed, k - 1)[..., :k]) & ((1 << 31) - 1)


def sort_key_val(keys: HostArray, values: HostArray, dimension: int = -1) -> tuple[HostArray, HostArray]:
    order = argsort(keys, dimension)
    return np.take_along_axis(keys, order, dimension), np.take_along_axis(values, order, dimension)
