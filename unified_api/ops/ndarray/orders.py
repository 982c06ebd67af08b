"""In which order NumPy would have laid out a result. Whether `ravel` or `reshape` of it is a view depends on that.

Each function has its own habit: `a[:, [0, 1]]` and `scipy.linalg.inv(a)` have their columns together. So the real one
is run once for each kind of call, and its result is looked at.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.ops import late

Order = tuple[int, ...] | None
_MOST_AXES = 8
_orders: Cache[list[Order]] = Cache(2048)


def order_of(array: Any) -> Order:
    """The axes of an ndarray from the slowest to the fastest. None is C's order."""
    return (
        late.layouts.axis_order(array.strides)
        if isinstance(array, np.ndarray) and not array.flags.c_contiguous
        else None
    )


def _kind_of(x: Any) -> Any:
    """What of an argument can bear on the order."""
    if isinstance(x, late.Tensor | np.ndarray):
        strides = x.strides if isinstance(x, np.ndarray) else x.steps if type(x) is late.Array else None
        return x.dtype.kind, tuple([size == 1 for size in x.shape]), strides and late.layouts.axis_order(strides)
    if isinstance(x, list | tuple):
        # A long list is data, or many arrays to join.
        kinds = map(_kind_of, x)
        return type(x), *(kinds if len(x) <= _MOST_AXES else {int if type(k) is int else k for k in kinds})
    return (
        x if x is None or isinstance(x, int | str) else (type(x), type(x) is slice and type(x.step) is int and x.step)
    )


def _example(x: Any) -> Any:
    """An ndarray that is laid out as the tensor is. For a traced one, it has numbers that most functions take."""
    if type(x) in (list, tuple):
        return type(x)(map(_example, x))
    if not isinstance(x, late.Tensor):
        return x.copy("K") if isinstance(x, np.ndarray) else x
    made = np.zeros_like(x.mock(), x.dtype) if type(x) is late.Array else np.zeros(x.shape, x.dtype)
    if x.handle.is_concrete and x.handle.is_readable:
        made[...] = x.handle.numpy()
    elif dtypes.is_inexact(x.dtype):
        made[...] = np.eye(x.shape[-2], x.shape[-1]) if x.ndim > 1 else 1
    return made


def _found(original: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> list[Order]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            result = original(*_example(args), **{name: _example(x) for name, x in kwargs.items()})
        except (ValueError, TypeError, IndexError, ArithmeticError):
            return []
    return list(map(order_of, result if isinstance(result, list | tuple) else [result]))


def _has_choice(y: Any) -> bool:
    return type(y) is late.Array and y.steps is None and y.ndim > 1 and y.handle.spec.is_known and y.size > 1


def in_numpys_order(result: Any, original: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`result`, which is ours for `original(*args, **kwargs)`, after its new arrays have been given their order."""
    parts = result if isinstance(result, list | tuple) else (result,)
    if not any(map(_has_choice, parts)) or any(callable(x) and type(x) is not type for x in (*args, *kwargs.values())):
        return result
    key = (original, *map(_kind_of, (*args, *kwargs.values(), result)), *kwargs)
    orders = _orders.get(key)
    if orders is None:
        orders = _orders.put(key, _found(original, args, kwargs))
    for y, order in zip(parts, orders, strict=False):
        if order is not None and _has_choice(y) and len(order) == y.ndim:
            y.lay_out(order)
    return result
