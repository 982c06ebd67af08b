"""NumPy's array functions that are compiled code or are called most, as our own ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.ops import counting, creation, elementwise, logic, manipulation, reductions, sorting
from unified_api.ops.arguments import Axes, as_int, many_axes
from unified_api.ops.convert import as_floating, as_tensor, asarray, cast, promote
from unified_api.ops.indexing import indexing
from unified_api.ops.linalg import products
from unified_api.ops.manipulation import broadcast_to, concat, moveaxis, reshape, stack
from unified_api.ops.powers import pow
from unified_api.ops.protocols.numpy_functions import UnsupportedCallError
from unified_api.ops.protocols.ufuncs import OWN_UFUNCS
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.imported import in_jax
from unified_api.scientific.operands import are_concrete, on_values, value_of
from unified_api.scientific.ufunc_methods import reduce, write

numpy = Namespace("numpy", __name__)


def _on_concrete_values(original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: (
        on_values(original, args, kwargs) if are_concrete(args, *kwargs.values()) else NotImplemented
    )


# These have no gradient, so where there are values, NumPy's own result stands.
for _name in (
    *("allclose", "argpartition", "argwhere", "array2string", "array_equal", "array_equiv", "array_repr", "array_str"),
    *("count_nonzero", "digitize", "flatnonzero", "isclose", "iscomplex", "isin", "isreal"),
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

for _names, _ufunc, _function in (
    ("sum", np.add, elementwise.add),
    ("prod", np.multiply, elementwise.multiply),
    ("max amax", np.maximum, elementwise.maximum),
    ("min amin", np.minimum, elementwise.minimum),
):
    # For `where=` and `initial=`.
    numpy.add(_names, functools.partial(reduce, _ufunc, _function, axis=None))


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


# Joining and picking


def _as(dtype: Any, x: Tensor) -> Tensor:
    return x if dtype is None else cast(x, dtypes.as_dtype(dtype))


@numpy
def concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Tensor:
    return _as(dtype, concat(arrays, axis))


numpy.add("stack", lambda arrays, axis=0, dtype=None: _as(dtype, stack(arrays, axis)))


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


class _Elements(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that takes operators and ufuncs, and nothing that could combine two of its elements."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_elementwise = method == "__call__" and not (ufunc.signature or kwargs)
        return _Elements(ufunc(*map(_array_in, inputs))) if is_elementwise else NotImplemented


def _array_in(x: Any) -> Any:
    return x.array if isinstance(x, _Elements) else x


@numpy.always
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """A trace cannot cut out the pieces. Each function gets all of `x` there, so it must be an elementwise one."""
    if are_concrete(condlist):
        return NotImplemented
    x = as_tensor(x)
    conditions = [condlist] if isinstance(condlist, Tensor) and condlist.ndim == x.ndim else list(condlist)
    if len(funclist) - len(conditions) not in (0, 1):
        raise bad_value(f"{len(conditions)} conditions need as many functions, or one more; got {len(funclist)}.")
    try:
        pieces = [_array_in(f(_Elements(x), *args, **kw)) if callable(f) else f for f in funclist]
    except (TypeError, AttributeError) as error:
        raise UnsupportedCallError(
            "In a trace, the functions of numpy.piecewise may use only operators and ufuncs. Write it with np.where."
        ) from error
    result = pieces.pop() if len(pieces) > len(conditions) else 0
    for condition, piece in zip(conditions, pieces, strict=False):
        result = logic.where(condition, piece, result)
    return cast(broadcast_to(result, x.shape), x.dtype)


@numpy
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp = [cast(as_tensor(each), dtypes.float64) for each in (x, xp)]
    fp = promote(fp, xp)[0]
    if xp.ndim != 1 or fp.shape != xp.shape or not xp.size:
        raise bad_value(f"xp and fp must be vectors of one length; got shapes {xp.shape} and {fp.shape}.")
    after = elementwise.clip(sorting.searchsorted(xp, x, side="right"), 1, len(xp) - 1)
    start, width, level = xp[after - 1], xp[after] - xp[after - 1], fp[after - 1]
    inside = logic.where(width == 0, fp[after], level + (fp[after] - level) / width * (x - start))
    inside = logic.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return logic.where(x < xp[0], fp[0] if left is None else left, inside)


@numpy
def roots(p: Any) -> Any:
    """NumPy's leaves out zeros at the end, on which the roots do depend."""
    p = as_floating(p)
    if p.ndim != 1 or not are_concrete(p) or not value_of(p).any() or value_of(p)[-1]:
        return NotImplemented
    p = p[np.flatnonzero(value_of(p))[0] :]
    if len(p) == 1:
        return p[:0]
    return np.linalg.eigvals(concat([-p[None, 1:] / p[0], creation.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)]))


@numpy.always
def copyto(dst: Any, src: Any, where: Any = True) -> None:
    write(dst, src, where)


@numpy
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    return elementwise.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


numpy.add("round around", lambda a, decimals=0: as_tensor(a).round(decimals))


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


# Sums of products


@numpy
def einsum(subscripts: Any, *operands: Any, optimize: Any = True, dtype: Any = None, order: Any = None) -> Tensor:
    given = [
        cast(as_tensor(x), dtype) if dtype is not None and hasattr(x, "dtype") else x for x in (subscripts, *operands)
    ]
    return _as(dtype, products.einsum(*given))


@numpy
def inner(a: Any, b: Any) -> Tensor:
    a, b = promote(a, b)
    return products.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@numpy
def vdot(a: Any, b: Any) -> Tensor:
    return products.vecdot(*[reshape(x, (-1,)) for x in promote(a, b)])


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
def histogram(a: Any, bins: Any = 10, range: Any = None) -> Any:
    """In a trace. JAX counts in the floats of the data, of which float32 stops at 2**24."""
    if are_concrete(a, bins, range) or isinstance(bins, str):
        return NotImplemented
    edges = in_jax("numpy.histogram_bin_edges", a, bins, range)
    if edges is NotImplemented:
        return NotImplemented
    counts, _ = in_jax("numpy.histogram", cast(as_tensor(a), dtypes.float64), cast(edges, dtypes.float64))
    return cast(counts, dtypes.int64), edges
