"""Reductions over axes, and running ones along an axis."""

from __future__ import annotations

import builtins
import math
from typing import Any

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.arguments import Axes, as_int, many_axes, one_axis
from unified_api.ops.autocasting import kept_wide
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor, cast, dtype_for, promote, widened
from unified_api.ops.elementwise import conj, real
from unified_api.ops.logic import isfinite, isnan
from unified_api.ops.manipulation import broadcast_to, concat, reshape
from unified_api.ops.powers import square
from unified_api.ops.tensor import Tensor

__all__ = [
    "all", "allclose", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "diff", "max", "mean", "min", "prod", "std", "sum", "var",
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
        return kept_wide(tensor)
    wide = dtypes.default_int()
    if tensor.dtype in dtypes.UNSIGNED:
        wide = dtypes.uint64 if wide is dtypes.int64 else dtypes.uint32
    return cast(tensor, wide) if tensor.dtype.itemsize < wide.itemsize else tensor


def sum(x: ArrayLike, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum of `x` over `axis`, by default over all, taken in `dtype`. `keepdims` leaves those axes at size 1.

    16-bit floats are summed in float32, and small integers become the default integer.

    >>> ua.sum([[1, 2], [3, 4]], axis=0)
    Tensor([4, 6], dtype=int32)
    """
    return reduce("Sum", _for_accumulating(x, dtype), axis, keepdims)


def prod(x: ArrayLike, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product of `x` over `axis`, by default over all, taken in `dtype`. `keepdims` leaves those axes at size 1.

    Its derivatives are exact at zeros too.

    >>> ua.prod([2, 3, 4])
    Tensor(24, dtype=int32)
    """
    return reduce("Prod", _for_accumulating(x, dtype), axis, keepdims)


def mean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The mean of `x` over `axis`, by default over all. `keepdims` leaves those axes at size 1.

    >>> ua.mean([[1, 2], [3, 4]], axis=1)
    Tensor([1.5, 3.5], dtype=float32)
    """
    return reduce("Mean", kept_wide(as_floating(x)), axis, keepdims)


def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element of `x` over `axis`, by default over all. `keepdims` leaves those axes at size 1.

    Ties share the gradient equally.

    >>> ua.max([1, 3, 2])
    Tensor(3, dtype=int32)
    """
    return reduce("Max", as_tensor(x), axis, keepdims)


def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element of `x` over `axis`, by default over all. `keepdims` leaves those axes at size 1.

    Ties share the gradient equally.

    >>> ua.min([1, 3, 2])
    Tensor(1, dtype=int32)
    """
    return reduce("Min", as_tensor(x), axis, keepdims)


def _position(op_type: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    axis = None if axis is None else one_axis(axis, x.ndim)
    return apply(op_of(op_type, axis=axis, keep_dims=bool(keepdims), output_type=dtypes.default_int()), x)


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element of `x` along `axis`, which `keepdims` leaves at size 1.

    Without an axis, it is an index into the flattened `x`.

    >>> ua.argmax([1, 3, 2])
    Tensor(1, dtype=int32)
    """
    return _position("ArgMax", as_tensor(x), axis, keepdims)


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element of `x` along `axis`, which `keepdims` leaves at size 1.

    Without an axis, it is an index into the flattened `x`.

    >>> ua.argmin([1, 3, 2])
    Tensor(0, dtype=int32)
    """
    return _position("ArgMin", as_tensor(x), axis, keepdims)


def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element of `x` is true, over `axis`, by default over all. `keepdims` leaves those axes at size 1.

    >>> ua.any([True, False])
    Tensor(True, dtype=bool)
    """
    return reduce("Any", cast(as_tensor(x), dtypes.bool_), axis, keepdims)


def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element of `x` is true, over `axis`, by default over all. `keepdims` leaves those axes at size 1.

    >>> ua.all([True, False])
    Tensor(False, dtype=bool)
    """
    return reduce("All", cast(as_tensor(x), dtypes.bool_), axis, keepdims)


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` everywhere, as a 0-d tensor.

    An infinity is close only to itself. With `equal_nan`, a NaN is close to a NaN.

    >>> ua.allclose([1.0, 2.0], [1.0, 2.000001])
    Tensor(True, dtype=bool)
    """
    # Integers are compared in float64, as NumPy does, since float32 would take large neighbours for equal.
    a, b = (widened(x) if dtypes.is_inexact(x.dtype) else cast(x, dtypes.float64) for x in promote(a, b))
    is_close = (a == b) | (isfinite(a) & isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))
    return all(is_close | (isnan(a) & isnan(b)) if equal_nan else is_close)


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements of `x` are not zero, over `axis`, by default over all. `keepdims` leaves those axes at size 1.

    >>> ua.count_nonzero([0, 5, 7])
    Tensor(2, dtype=int32)
    """
    return sum(cast(as_tensor(x), dtypes.bool_), axis, keepdims=keepdims)


def _deviations(x: Tensor, axis: Axes, correction: float) -> tuple[Tensor, float]:
    """`x` less its mean, and the degrees of freedom, which are NaN if there are none."""
    axes = many_axes(axis, x.ndim)
    freedom = math.prod(x.shape[number] for number in axes) - float(correction)
    return apply(op_of("Center", axis=axes), widened(x)), freedom if freedom > 0 else math.nan


def var(x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance of `x` over `axis`: the sum of squared deviations, over their number less `correction`.

    By default it is over all axes. `keepdims` leaves them at size 1.

    >>> ua.var([1.0, 3.0], correction=1)
    Tensor(2., dtype=float32)
    """
    x = kept_wide(as_floating(x))
    deviations, freedom = _deviations(x, axis, correction)
    squares = real(deviations * conj(deviations)) if dtypes.is_complex(x.dtype) else square(deviations)
    return cast(reduce("Sum", squares, axis, keepdims) / freedom, dtypes.real_of(x.dtype))


def std(x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var` of `x`, with the same `axis`, `correction` and `keepdims`, also where that overflows.

    Constant data has the gradient 0.

    >>> ua.std([1.0, 3.0])
    Tensor(1., dtype=float32)
    """
    x = kept_wide(as_floating(x))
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
    """The running sum of `x` along `axis`, which only a vector may leave out, taken in `dtype`.

    `include_initial` puts a 0 in front.

    >>> ua.cumulative_sum([1, 2, 3], include_initial=True)
    Tensor([0, 1, 3, 6], dtype=int32)
    """
    return _running("Cumsum", _for_accumulating(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product of `x` along `axis`, which only a vector may leave out, taken in `dtype`.

    `include_initial` puts a 1 in front. The derivatives are exact at zeros too.

    >>> ua.cumulative_prod([1, 2, 3])
    Tensor([1, 2, 6], dtype=int32)
    """
    return _running("Cumprod", _for_accumulating(x, dtype), axis, 1 if include_initial else None)


def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_sum` in `dtype`, as NumPy spells it: without an `axis`, over the flattened `x`.

    >>> ua.cumsum([[1, 2], [3, 4]])
    Tensor([ 1,  3,  6, 10], dtype=int32)
    """
    return cumulative_sum(reshape(x, (-1,)) if axis is None else x, axis, dtype=dtype)


def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_prod` in `dtype`, as NumPy spells it: without an `axis`, over the flattened `x`.

    >>> ua.cumprod([[1, 2], [3, 4]])
    Tensor([ 1,  2,  6, 24], dtype=int32)
    """
    return cumulative_prod(reshape(x, (-1,)) if axis is None else x, axis, dtype=dtype)


def _extended(x: Tensor, axis: int, before: ArrayLike | None, after: ArrayLike | None) -> Tensor:
    """`x` with more at the ends of an axis. A scalar stands for one slice."""
    one_slice = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = promote(*[part for part in (before, x, after) if part is not None])
    return concat([part if part.ndim else broadcast_to(part, one_slice) for part in parts], axis=axis)


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, *, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Tensor:
    """The differences of neighbours in `x` along `axis`, taken `n` times, after `prepend` and `append` are joined on.

    >>> ua.diff([1, 4, 9], prepend=0)
    Tensor([1, 3, 5], dtype=int32)
    """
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
