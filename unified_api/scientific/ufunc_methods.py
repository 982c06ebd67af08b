"""A ufunc's keywords and its methods (`reduce`, `accumulate`, `outer`, `reduceat`, `at`), from the plain function."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.ops import reductions, special
from unified_api.ops.arguments import Axes, many_axes, one_axis
from unified_api.ops.convert import as_tensor, asarray, promote
from unified_api.ops.creation import full
from unified_api.ops.logic import where as select
from unified_api.ops.manipulation import astype, broadcast_to, concat, expand_dims, moveaxis, reshape, stack, unstack
from unified_api.ops.ndarray.arithmetic import operand, takes_numpys_rules
from unified_api.ops.ndarray.functions import example_of
from unified_api.ops.ndarray.shadows import can_shadow, current, shadowed
from unified_api.ops.protocols.numpy_functions import RecordedValueError, holds_live
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import accepts, firm, mapped, value_of

Elementwise = Callable[..., Any]

# Each with what an element that `where=` leaves out is replaced by; None for `initial`.
_REDUCTIONS: dict[np.ufunc, tuple[Callable[..., Tensor], Any]] = {
    np.add: (reductions.sum, 0),
    np.multiply: (reductions.prod, 1),
    np.maximum: (reductions.max, None),
    np.minimum: (reductions.min, None),
    np.logaddexp: (special.logsumexp, -math.inf),
    np.logical_and: (reductions.all, True),
    np.logical_or: (reductions.any, False),
}
_RUNNING = {np.add: reductions.cumsum, np.multiply: reductions.cumprod}
_ASSOCIATIVE = frozenset({*_REDUCTIONS, np.fmax, np.fmin, np.hypot, np.logaddexp2})


def write(out: Any, result: Any, mask: Any = True) -> Any:
    """`out=`."""
    out = shadowed(out) if can_shadow(out) and holds_live([result]) else current(out)
    if isinstance(out, np.ndarray) and not dtypes.is_inexact(out.dtype) and holds_live([result]):
        raise RecordedValueError(f"a recorded or traced value cannot go into an array of {out.dtype}. Give it floats.")
    if not isinstance(out, Tensor) and holds_live([result]):
        raise RecordedValueError(
            "out= and `array += x` would write a recorded or traced value into a NumPy array, and silently cut its "
            "gradient. Write `array = array + x`, or call the function through ua.from_numpy."
        )
    out[...] = result if mask is True else select(mask, result, out)
    return out


def ufunc_call(
    ufunc: np.ufunc, method: str, function: Elementwise, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    kwargs = {name: value for name, value in kwargs.items() if type(value).__name__ != "_NoValueType"}
    for hint in ("casting", "order", "subok"):
        kwargs.pop(hint, None)
    out = kwargs.pop("out", None)
    outs = out if isinstance(out, tuple) else (out,)
    mask = kwargs.pop("where", True) if method in ("__call__", "outer") else True
    implementation = _METHODS[method]
    if not accepts(implementation, 2 + len(inputs), tuple(kwargs)):
        raise bad_type(f"these arguments of {method} cannot be recorded or traced: {', '.join(kwargs)}.")
    result = implementation(ufunc, function, *inputs, **kwargs)
    if out is None:
        # NumPy leaves the other elements undefined.
        return result if mask is True else mapped(lambda y: select(mask, y, 0), result)
    if not isinstance(result, tuple):
        return write(outs[0], result, mask)
    return tuple([y if target is None else write(target, y, mask) for target, y in zip(outs, result, strict=True)])


def _array(x: Any, dtype: Any) -> Tensor:
    return as_tensor(firm(x)) if dtype is None else asarray(x, dtype=np.dtype(dtype))


def _promoting_as(x: Any) -> Any:
    x = example_of(x)
    return type(x) if type(x) in (int, float, complex) else x.dtype if hasattr(x, "dtype") else operand(x).dtype


def _call(ufunc: np.ufunc, function: Elementwise, *inputs: Any, dtype: Any = None, axis: Any = None) -> Any:
    """`dtype` is that of the result. NumPy says which dtypes the inputs then have."""
    if axis is not None:
        if ufunc is not np.vecdot:
            raise bad_type("only vecdot can be recorded or traced with axis=.")
        inputs = tuple([moveaxis(_array(x, None), axis, -1) for x in inputs])
    if dtype is None and (ufunc.nin == 1 or not takes_numpys_rules(inputs)):
        return function(*inputs)
    given = [np.dtype(bool) if type(example_of(x)) is bool else _promoting_as(x) for x in inputs]
    wanted: Any = (None,) * ufunc.nin + (
        dtype if dtype is None or isinstance(dtype, type(np.dtype)) else np.dtype(dtype),
    ) * ufunc.nout
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=wanted, casting="unsafe")
    result = function(*map(_array, inputs, loop))
    return result if isinstance(result, tuple) else astype(result, loop[-1], copy=False)


def _outer(ufunc: np.ufunc, function: Elementwise, a: Any, b: Any, *, dtype: Any = None) -> Any:
    a, b = _array(a, None), _array(b, None)
    return _call(ufunc, function, reshape(a, a.shape + (1,) * b.ndim), b, dtype=dtype)


def reduce(
    ufunc: np.ufunc,
    function: Elementwise,
    x: Any,
    axis: Axes = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    x = _array(x, dtype)
    ufunc.reduce(np.ones(1, x.dtype))  # it raises if it takes no such dtype
    axes = many_axes(axis, x.ndim) if x.ndim else ()
    reduction, neutral = _REDUCTIONS.get(ufunc, (None, None))
    if where is not True:
        if neutral is None and (initial is None or not (reduction or ufunc in (np.fmax, np.fmin))):
            raise bad_value("where= needs a reduction with an identity, or maximum or minimum with initial=.")
        x = select(broadcast_to(where, x.shape), x, initial if neutral is None else neutral)
    count = math.prod(x.shape[at] for at in axes)
    kept = [size for at, size in enumerate(x.shape) if at not in axes]
    result: Tensor
    if reduction is not None and (count or initial is None):
        result = reduction(x, axis=axes)
        result = result if initial is None else function(initial, result)
    else:
        if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
            raise bad_value("the order of this reduction matters, so it takes only one axis.")
        rows = reshape(moveaxis(x, axes, range(len(axes))), (count, *kept))
        if initial is not None:
            rows = concat([full((1, *kept), initial, dtype=x.dtype), rows])
        result = _folded(ufunc, function, rows)
    return expand_dims(result, axes) if keepdims else result


def _folded(ufunc: np.ufunc, function: Elementwise, rows: Tensor) -> Tensor:
    if not len(rows):
        raise bad_value("this reduction of no elements has no value; pass initial=.")
    while ufunc in _ASSOCIATIVE and len(rows) > 1:
        half = len(rows) // 2
        rows = concat([function(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return functools.reduce(function, unstack(rows))


def _accumulate(ufunc: np.ufunc, function: Elementwise, x: Any, axis: int = 0, dtype: Any = None) -> Tensor:
    x = _array(x, dtype)
    axis = one_axis(axis, x.ndim)
    if ufunc in _RUNNING:
        return _RUNNING[ufunc](x, axis)
    rows, reach = moveaxis(x, axis, 0), 1
    if ufunc not in _ASSOCIATIVE and len(rows):
        rows = stack(list(itertools.accumulate(unstack(rows), function)))
    while ufunc in _ASSOCIATIVE and reach < len(rows):
        rows, reach = concat([rows[:reach], function(rows[:-reach], rows[reach:])]), 2 * reach
    return moveaxis(rows, 0, axis)


def _reduceat(ufunc: np.ufunc, function: Elementwise, x: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Tensor:
    rows, starts = moveaxis(_array(x, dtype), axis, 0), np.asarray(value_of(indices)).tolist()
    if not all(0 <= start < len(rows) for start in starts):
        raise bad_value(f"the indices must be from 0 to {len(rows) - 1}; got {starts}.")
    spans = itertools.pairwise([*starts, len(rows)])
    return stack([reduce(ufunc, function, rows[start : max(stop, start + 1)]) for start, stop in spans], axis=axis)


def _at(ufunc: np.ufunc, function: Elementwise, x: Any, indices: Any, values: Any = None) -> None:
    if ufunc not in (np.add, np.subtract):
        raise bad_type("of the methods `at`, only add's and subtract's can be recorded or traced.")
    before = as_tensor(x)
    change = astype(promote(before, values)[1], before.dtype)
    write(x, before.at[indices].add(change if ufunc is np.add else -change))


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "outer": _outer,
    "reduce": reduce,
    "accumulate": _accumulate,
    "reduceat": _reduceat,
    "at": _at,
}
