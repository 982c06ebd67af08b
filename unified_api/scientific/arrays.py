"""NumPy's array functions that are called most, as our own ops. The others are JAX's, at a trace for each shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.ops import counting, creation, elementwise, logic, manipulation, reductions, sorting
from unified_api.ops.arguments import Axes, as_int, many_axes, one_axis
from unified_api.ops.convert import as_floating, as_tensor, asarray, cast, promote
from unified_api.ops.indexing import indexing
from unified_api.ops.linalg import products
from unified_api.ops.manipulation import broadcast_to, concat, moveaxis, reshape, stack
from unified_api.ops.powers import pow
from unified_api.ops.protocols.ufuncs import OWN_UFUNCS
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, on_values, tensors_in, value_of
from unified_api.scientific.ufunc_methods import reduce

numpy = Namespace("numpy", __name__)


def _on_concrete_values(original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: (
        on_values(original, args, kwargs) if are_concrete(args, *kwargs.values()) else NotImplemented
    )


# These have no gradient, so where there are values, NumPy's own result stands.
for _name in (
    *("allclose", "argpartition", "argwhere", "array2string", "array_equal", "array_equiv", "array_repr", "array_str"),
    *("count_nonzero", "digitize", "flatnonzero", "isclose", "iscomplex", "isin", "isneginf", "isposinf", "isreal"),
    *("lexsort", "may_share_memory", "nanargmax", "nanargmin", "searchsorted", "shares_memory", "spacing"),
):
    numpy.add(_name, _on_concrete_values(getattr(np, _name)))

for _ufunc, _function in OWN_UFUNCS.items():
    numpy.add(_ufunc.__name__, _function)
numpy.borrow("all any argmax argmin count_nonzero cumprod cumsum cumulative_prod cumulative_sum diff", reductions)
numpy.borrow("max mean min prod sum", reductions)
numpy.borrow("astype broadcast_arrays broadcast_to expand_dims flip matrix_transpose moveaxis repeat", manipulation)
numpy.borrow("reshape roll split squeeze swapaxes tile transpose unstack", manipulation)
numpy.borrow("dot outer tensordot", products)
numpy.borrow("imag nan_to_num real", elementwise)
numpy.borrow("diag tril triu", creation)
numpy.borrow("take", indexing)
numpy.borrow("nonzero unique_all unique_counts unique_inverse unique_values", sorting)
numpy.borrow("bincount", counting)
numpy.add("amax", reductions.max)
numpy.add("amin", reductions.min)
numpy.add("deg2rad radians", lambda x: as_floating(x) * (math.pi / 180))
numpy.add("rad2deg degrees", lambda x: as_floating(x) * (180 / math.pi))
numpy.add("exp2", lambda x: pow(2.0, as_floating(x)))
numpy.add("rint", lambda x: elementwise.round(as_floating(x)))
numpy.add("fix", elementwise.trunc)
numpy.add("ravel", lambda a: reshape(a, (-1,)))
numpy.add("ptp", lambda a, **how: reductions.max(a, **how) - reductions.min(a, **how))

for _names, _path, _function in (
    ("sum", "numpy.add", elementwise.add),
    ("prod", "numpy.multiply", elementwise.multiply),
    ("max amax", "numpy.maximum", elementwise.maximum),
    ("min amin", "numpy.minimum", elementwise.minimum),
):
    # For `where=` and `initial=`.
    numpy.add(_names, functools.partial(reduce, _path, _function, axis=None))


# New arrays


def array(object: Any, dtype: Any = None, copy: bool | None = True, order: Any = None, ndmin: int = 0) -> Tensor:
    x = asarray(object, dtype=dtype, copy=copy or None)
    return reshape(x, (1,) * (ndmin - x.ndim) + x.shape) if ndmin > x.ndim else x


numpy.add("array copy", array)
numpy.add("asanyarray asarray", functools.partial(array, copy=None))
numpy.add("ascontiguousarray asfortranarray", functools.partial(array, copy=None, ndmin=1))


@numpy
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = None) -> Tensor:
    return creation.full(shape, fill_value, dtype=dtype)


@numpy
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = None, shape: Any = None) -> Tensor:
    if shape is None:
        return creation.full_like(a, fill_value, dtype=dtype)
    return full(shape, fill_value, as_tensor(a).dtype if dtype is None else dtype)


numpy.add("zeros_like empty_like", functools.partial(full_like, fill_value=0))
numpy.add("ones_like", functools.partial(full_like, fill_value=1))


@numpy
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None) -> Tensor:
    return creation.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)


@numpy
def meshgrid(*xi: Any, copy: bool = True, indexing: str = "xy") -> tuple[Tensor, ...]:
    return creation.meshgrid(*[reshape(x, (-1,)) for x in xi], indexing=indexing)


# Joining and picking


def _as(dtype: Any, x: Tensor) -> Tensor:
    return x if dtype is None else cast(x, dtypes.as_dtype(dtype))


@numpy
def concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Tensor:
    return _as(dtype, concat(arrays, axis))


numpy.add("stack", lambda arrays, axis=0, dtype=None: _as(dtype, stack(arrays, axis)))
numpy.add("append", lambda arr, values, axis=None: concat([arr, values], axis))


@numpy
def hstack(tup: Any, dtype: Any = None) -> Tensor:
    parts = [array(x, ndmin=1) if not x.ndim else x for x in promote(*tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype)


@numpy
def vstack(tup: Any, dtype: Any = None) -> Tensor:
    return concatenate([array(x, ndmin=2) if x.ndim < 2 else x for x in promote(*tup)], 0, dtype)


@numpy
def pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or isinstance(pad_width, dict):
        return NotImplemented
    return manipulation.pad(array, pad_width, mode, constant_values=constant_values)


@numpy
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    return indexing.take(arr, indices) if axis is None else indexing.take_along_axis(arr, indices, axis)


@numpy
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    a = as_tensor(a)
    is_last = many_axes((axis1, axis2), a.ndim) == (a.ndim - 2, a.ndim - 1)
    return products.diagonal_of(a if is_last else moveaxis(a, (axis1, axis2), (-2, -1)), as_int(offset, "offset"))


@numpy
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype=dtype)


@numpy
def where(condition: Any, *choices: Any) -> Any:
    return logic.where(condition, *choices) if choices else sorting.nonzero(condition)


@numpy
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    if not len(condlist) == len(choicelist) > 0:
        raise bad_value(f"needs a choice for each condition; got {len(choicelist)} for {len(condlist)}.")
    result, *choices = promote(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = logic.where(condition, choice, result)
    return result


@numpy.always
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Tensor:
    """Each function sees all of `x`, not only its piece. What `where` discards does not reach the gradient."""
    x = as_tensor(x)
    is_one = not isinstance(condlist, list | tuple) or (x.ndim and not np.ndim(condlist[0]))
    conditions = [condlist] if is_one else condlist
    if len(funclist) - len(conditions) not in (0, 1):
        raise bad_value(f"{len(conditions)} conditions need as many functions, or one more; got {len(funclist)}.")
    pieces = [f(x, *args, **kw) if callable(f) else f for f in funclist]
    default = pieces.pop() if len(pieces) > len(conditions) else 0
    return cast(broadcast_to(select(conditions[::-1], pieces[::-1], default), x.shape), x.dtype)


@numpy.always
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    lines = moveaxis(arr, axis, -1)
    axis, batch = one_axis(axis, lines.ndim), lines.shape[:-1]
    results = stack([func1d(line, *args, **kwargs) for line in reshape(lines, (-1, lines.shape[-1]))])
    added = range(results.ndim - 1)
    return moveaxis(
        reshape(results, batch + results.shape[1:]), [len(batch) + at for at in added], [axis + at for at in added]
    )


def vectorizer(original: Any) -> Callable[..., Any]:
    """`np.vectorize`, which loops over tensors too."""

    @functools.wraps(original, updated=())
    def vectorize(pyfunc: Callable[..., Any], *options: Any, **named: Any) -> Any:
        plain = original(pyfunc, *options, **named)
        if plain.signature or plain.excluded:
            return plain

        @functools.wraps(pyfunc)
        def vectorized(*args: Any, **kwargs: Any) -> Any:
            arrays = manipulation.broadcast_arrays(*[x if tensors_in([x]) else np.asarray(x) for x in args])
            with dtypes.default_dtype(dtypes.float64):
                results = [pyfunc(*row, **kwargs) for row in zip(*[reshape(x, (-1,)) for x in arrays], strict=True)]
                if results and isinstance(results[0], tuple):
                    return tuple([reshape(stack(column), arrays[0].shape) for column in zip(*results, strict=True)])
                return reshape(stack(results), arrays[0].shape)

        return vectorized

    return vectorize


@numpy
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    return elementwise.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


numpy.add("round around", lambda a, decimals=0: as_tensor(a).round(decimals))


@numpy
def real_if_close(a: Any, tol: float = 100) -> Any:
    a = as_tensor(a)
    if dtypes.is_complex(a.dtype) and not are_concrete(a):
        return NotImplemented
    is_real = not dtypes.is_complex(a.dtype) or np.isrealobj(np.real_if_close(value_of(a), tol))
    return elementwise.real(a) if is_real else array(a)


# Order


@numpy
def sort(a: Any, axis: int | None = -1, kind: Any = None, stable: Any = None) -> Any:
    if dtypes.is_complex(as_tensor(a).dtype):
        return NotImplemented
    return sorting.sort(reshape(a, (-1,))) if axis is None else sorting.sort(a, axis)


numpy.add("argsort", lambda a, axis=-1, kind=None, stable=None: as_tensor(a).argsort(axis))


@numpy
def partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    """The order within the two parts is NumPy's, where there are values to ask it about."""
    if not are_concrete(a):
        return sort(a, axis)
    flat = reshape(a, (-1,)) if axis is None else as_tensor(a)
    axis = -1 if axis is None else axis
    values = value_of(flat)
    ranks = np.argsort(np.argsort(np.partition(values, value_of(kth), axis), axis, "stable"), axis)
    return indexing.take_along_axis(flat, np.take_along_axis(np.argsort(values, axis, "stable"), ranks, axis), axis)


@numpy
def unique(ar: Any, return_index: bool = False, axis: int | None = None, **options: Any) -> Any:
    if not are_concrete(ar):
        return NotImplemented
    _, first, *others = np.unique(value_of(as_tensor(ar)), True, axis=axis, **options)
    results = (indexing.take(ar, first, axis), *([first] if return_index else []), *others)
    return results if len(results) > 1 else results[0]


@numpy
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if as_tensor(filt).ndim != 1 or not are_concrete(filt):
        return NotImplemented
    values = value_of(filt)
    start = len(values) - len(np.trim_zeros(values, "f")) if "f" in trim.lower() else 0
    return filt[start : start + len(np.trim_zeros(values, trim))]


# Sums of products


@numpy
def einsum(subscripts: Any, *operands: Any, optimize: Any = True, dtype: Any = None, order: Any = None) -> Tensor:
    return _as(dtype, products.einsum(subscripts, *operands))


@numpy
def inner(a: Any, b: Any) -> Tensor:
    a, b = promote(a, b)
    return products.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@numpy
def vdot(a: Any, b: Any) -> Tensor:
    return products.vecdot(*[reshape(x, (-1,)) for x in promote(a, b)])


@numpy
def kron(a: Any, b: Any) -> Tensor:
    a, b = promote(a, b)
    left, right = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    spread = reshape(a, [n for size in left for n in (size, 1)]) * reshape(b, [n for size in right for n in (1, size)])
    return reshape(spread, [m * n for m, n in zip(left, right, strict=True)])


# Statistics


def _spread(name: str) -> Callable[..., Any]:
    def spread(
        a: Any, axis: Axes = None, dtype: Any = None, ddof: float = 0, keepdims: bool = False, correction: Any = None
    ) -> Any:
        return getattr(as_tensor(a), name)(axis, dtype, ddof=ddof, keepdims=keepdims, correction=correction)

    return spread


numpy.add("std", _spread("std"))
numpy.add("var", _spread("var"))


@numpy
def average(a: Any, axis: Axes = None, weights: Any = None, keepdims: bool = False) -> Any:
    if weights is None:
        return reductions.mean(a, axis, keepdims=keepdims)
    a, weights = promote(a, weights, floating=True)
    if a.shape != weights.shape:
        return NotImplemented
    return reductions.sum(a * weights, axis, keepdims=keepdims) / reductions.sum(weights, axis, keepdims=keepdims)
