"""The functions of `jax.numpy` that NumPy's own do not stand in for, or only slowly."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, reducing, sorting, special
from unified_api.backends.host.arrays import HostArray
from unified_api.core import dtypes

_PYTHON_NUMBERS = (bool, int, float, complex)
sort, argsort = sorting.sort, sorting.argsort
expm1, log1p, logaddexp = special.expm1, special.log1p, special.logaddexp


def _axis(axis: Any) -> reducing.Axis:
    return tuple(axis) if isinstance(axis, list | range) else axis


def _like(number: Any, other: HostArray) -> HostArray:
    """A Python number takes the dtype of the array beside it, also if that is bfloat16."""
    if type(number) not in _PYTHON_NUMBERS:
        return number
    if type(other) in _PYTHON_NUMBERS:
        return np.array(number, np.result_type(number, other))
    return np.array(number, dtypes.promote_weak(other.dtype, dtypes.scalar_kind(number) or 0))


def where(condition: HostArray, x: Any, y: Any) -> HostArray:
    x, y = _like(x, y), _like(y, x)
    if x.dtype != y.dtype:
        dtype = dtypes.promote(x.dtype, y.dtype)
        x, y = x.astype(dtype), y.astype(dtype)
    return arrays.select(np.asarray(condition, bool), x, y)


def sum(x: HostArray, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> HostArray:
    if dtype is None and not dtypes.is_inexact(x.dtype):
        raise NotImplementedError("a sum of integers must state its dtype")
    x = x if dtype is None else x.astype(dtype, copy=False)
    return reducing.total(arrays.widened(x), _axis(axis), keepdims).astype(x.dtype, copy=False)


def mean(x: HostArray, axis: Any = None, keepdims: bool = False) -> HostArray:
    count = math.prod([x.shape[at] for at in reducing.axes_of(_axis(axis), x.ndim)])
    return (sum(arrays.widened(x), axis, keepdims=keepdims) / count).astype(x.dtype, copy=False)


def _reduction(ufunc: np.ufunc) -> Any:
    def reduce(x: HostArray, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> HostArray:
        return reducing.reduced(ufunc, x, _axis(axis), keepdims, dtype)

    return reduce


def _extremum(ufunc: np.ufunc) -> Any:
    def reduce(x: HostArray, axis: Any = None, keepdims: bool = False, initial: Any = None) -> HostArray:
        if initial is None:
            return reducing.reduced(ufunc, x, _axis(axis), keepdims)
        if x.size:
            return ufunc(reducing.reduced(ufunc, x, _axis(axis), keepdims), np.array(initial, x.dtype))
        return ufunc.reduce(x, _axis(axis), keepdims=keepdims, initial=initial)

    return reduce


prod, any, all = _reduction(np.multiply), _reduction(np.logical_or), _reduction(np.logical_and)
max, min = _extremum(np.maximum), _extremum(np.minimum)


def clip(x: HostArray, low: Any, high: Any) -> HostArray:
    return np.minimum(np.maximum(x, _like(low, x)), _like(high, x))


def expand_dims(x: HostArray, axis: Any) -> HostArray:
    axis = _axis(axis)
    if axis is None:
        raise TypeError("an axis must be given")
    shape = list(x.shape)
    for at in reducing.axes_of(axis, x.ndim + (len(axis) if isinstance(axis, tuple) else 1)):
        shape.insert(at, 1)
    return x.reshape(shape)


def squeeze(x: HostArray, axis: Any = None) -> HostArray:
    return x.squeeze(None if axis is None else reducing.axes_of(_axis(axis), x.ndim))


def unstack(x: HostArray, axis: int = 0) -> tuple[HostArray, ...]:
    parts = x if axis == 0 else np.moveaxis(x, axis, 0)
    is_copied = len(parts) and arrays.is_sliver(x.size // len(parts), x)
    return tuple([part.copy() for part in parts] if is_copied else parts)


def floor_divide(x: HostArray, y: HostArray) -> HostArray:
    if not dtypes.is_integer(x.dtype) or y.all():
        return np.floor_divide(x, y)
    # XLA's quotient by zero has all bits set, and rounding down takes one more from it.
    undefined = ~np.zeros_like(x) - ((x != 0) & (x.dtype in dtypes.SIGNED))
    return np.where(y == 0, undefined, np.floor_divide(x, y))


def searchsorted(sequence: HostArray, values: HostArray, side: str = "left") -> HostArray:
    if sequence.ndim != 1:
        raise ValueError("the sequence must have one axis")
    return arrays.widened(sequence).searchsorted(arrays.widened(values), side)


def take_along_axis(x: HostArray, indices: HostArray, axis: int, mode: str | None = None) -> HostArray:
    return np.take_along_axis(x, indices.clip(0, x.shape[axis] - 1) if mode == "clip" else indices, axis)
