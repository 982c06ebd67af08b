"""Reductions over axes, and running ones along an axis."""

from __future__ import annotations

import builtins
import math
from typing import Any

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.arguments import Axes, as_int, many_axes, one_axis
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor, cast, dtype_for, promote
from unified_api.ops.convert import widened as widened
from unified_api.ops.elementwise import conj, real
from unified_api.ops.manipulation import broadcast_to, concat, reshape
from unified_api.ops.powers import square
from unified_api.ops.tensor import Tensor

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum",
    "diff", "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def reduce(op_type: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    # None stays None, so that a whole reduction needs no rank.
    axes = None if axis is None else many_axes(axis, x.ndim)
    return apply(op_of(op_type, axis=axes, keep_dims=bool(keepdims)), x)


def _for_accumulating(x: ArrayLike, dtype: Any) -> Tensor:
    """`x` in the dtype of its sum or product: an integer is at least as wide as the default one."""
    tensor = as_tensor(x)
    if dtype is not None:
        return cast(tensor, dtype_for(tensor, dtype))
    if tensor.handle.spec.is_inexact:
        return tensor
    wide = dtypes.default_int()
    if tensor.dtype in dtypes.UNSIGNED:
        wide = dtypes.uint64 if wide is dtypes.int64 else dtypes.uint32
    return cast(tensor, wide) if tensor.dtype.itemsize < wide.itemsize else tensor


def sum(x: ArrayLike, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum. 16-bit floats are summed in float32, and small integers become the default integer."""
    return reduce("Sum", _for_accumulating(x, dtype), axis, keepdims)


def prod(x: ArrayLike, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product. Its derivatives are exact at zeros too."""
    return reduce("Prod", _for_accumulating(x, dtype), axis, keepdims)


def mean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean."""
    return reduce("Mean", as_floating(x), axis, keepdims)


def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element. Ties share the gradient equally."""
    return reduce("Max", as_tensor(x), axis, keepdims)


def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element. Ties share the gradient equally."""
    return reduce("Min", as_tensor(x), axis, keepdims)


def _position(op_type: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    axis = None if axis is None else one_axis(axis, x.ndim)
    return apply(op_of(op_type, axis=axis, keep_dims=bool(keepdims), output_type=dtypes.default_int()), x)


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element; without an axis, in the flattened tensor."""
    return _position("ArgMax", as_tensor(x), axis, keepdims)


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element; without an axis, in the flattened tensor."""
    return _position("ArgMin", as_tensor(x), axis, keepdims)


def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is true."""
    return reduce("Any", cast(as_tensor(x), dtypes.bool_), axis, keepdims)


def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is true."""
    return reduce("All", cast(as_tensor(x), dtypes.bool_), axis, keepdims)


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return sum(cast(as_tensor(x), dtypes.bool_), axis, keepdims=keepdims)


def _deviations(x: Tensor, axis: Axes, correction: float) -> tuple[Tensor, float]:
    """`x` less its mean, and the degrees of freedom, which are NaN if there are none."""
    axes = many_axes(axis, x.ndim)
    freedom = math.prod(x.shape[number] for number in axes) - float(correction)
    return apply(op_of("Center", axis=axes), widened(x)), freedom if freedom > 0 else math.nan


def var(x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance: the sum of squared deviations, over their number less `correction`."""
    x = as_floating(x)
    deviations, freedom = _deviations(x, axis, correction)
    squares = real(deviations * conj(deviations)) if dtypes.is_complex(x.dtype) else square(deviations)
    return cast(reduce("Sum", squares, axis, keepdims) / freedom, dtypes.real_of(x.dtype))


def std(x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var`, also where that would overflow. Constant data has the gradient 0."""
    x = as_floating(x)
    deviations, freedom = _deviations(x, axis, correction)
    return cast(reduce("EuclideanNorm", deviations, axis, keepdims) / math.sqrt(freedom), dtypes.real_of(x.dtype))


def _running(op_type: str, x: Tensor, axis: int | None, initial: int | None) -> Tensor:
    if axis is None and x.ndim > 1:
        raise bad_value(f"a tensor of shape {x.shape} needs an axis; pass axis=, or flatten it first.")
    if x.ndim == 0:
        x = reshape(x, (1,))
    axis = 0 if axis is None else one_axis(axis, x.ndim)
    result = apply(op_of(op_type, axis=axis), x)
    return result if initial is None else _extended(result, axis, initial, None)


def cumulative_sum(
    x: ArrayLike, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis, which only a vector may leave out. `include_initial` puts a 0 in front."""
    return _running("Cumsum", _for_accumulating(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis, which only a vector may leave out. `include_initial` puts a 1 in front."""
    return _running("Cumprod", _for_accumulating(x, dtype), axis, 1 if include_initial else None)


def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_sum` as NumPy spells it: without an axis, over the flattened tensor."""
    return cumulative_sum(reshape(x, (-1,)) if axis is None else x, axis, dtype=dtype)


def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_prod` as NumPy spells it: without an axis, over the flattened tensor."""
    return cumulative_prod(reshape(x, (-1,)) if axis is None else x, axis, dtype=dtype)


def _extended(x: Tensor, axis: int, before: ArrayLike | None, after: ArrayLike | None) -> Tensor:
    """`x` with more at the ends of an axis. A scalar stands for one slice."""
    one_slice = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = promote(*[part for part in (before, x, after) if part is not None])
    return concat([part if part.ndim else broadcast_to(part, one_slice) for part in parts], axis=axis)


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, *, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Tensor:
    """The differences of neighbours along an axis, taken `n` times, after `prepend` and `append` are joined on."""
    x, n = as_tensor(x), as_int(n, "n")
    if n < 0:
        raise bad_value(f"n must not be negative; got {n}.")
    axis = one_axis(axis, x.ndim)
    # As in NumPy, no differences are the input itself, with nothing joined on.
    if n and (prepend is not None or append is not None):
        x = _extended(x, axis, prepend, append)
    leading = (slice(None),) * axis
    for _ in range(builtins.min(n, x.shape[axis])):
        later, earlier = x[(*leading, slice(1, None))], x[(*leading, slice(None, -1))]
        x = later != earlier if x.dtype is dtypes.bool_ else later - earlier
    return apply(IDENTITY, x)
