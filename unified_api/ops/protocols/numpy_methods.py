"""The methods of `Tensor` whose arguments are NumPy's rather than those of the array function.

`np.sum(x)` and its kin call these, with `out=None` and the like.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import IDENTITY
from unified_api.ops import elementwise, manipulation, reductions, sorting
from unified_api.ops.arguments import Axes, as_int
from unified_api.ops.convert import ArrayLike, apply, cast, widened
from unified_api.ops.factories import named
from unified_api.ops.indexing import indexing
from unified_api.ops.tensor import Tensor

METHODS: dict[str, Callable[..., Any]] = {}


def _method(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    METHODS[function.__name__] = function
    return function


def _refuse(out: Any) -> None:
    if out is not None:
        raise bad_type("tensors are not written in place, so out= is not supported; use the result instead.")


def _require_row_major(order: str) -> None:
    if order != "C":
        raise bad_value(f"only order 'C' is supported; got {order!r}. Transpose the tensor instead.")


def _in(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else cast(x, dtypes.as_dtype(dtype))


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(x: Tensor, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
        _refuse(out)
        return function(x, axis=axis, keepdims=keepdims)

    return method


def _accumulating(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(x: Tensor, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        _refuse(out)
        return function(x, axis=axis, dtype=dtype, keepdims=keepdims)

    return method


def _running(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(x: Tensor, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
        _refuse(out)
        return function(x, axis=axis, dtype=dtype)

    return method


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(
        x: Tensor,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float | None = None,
    ) -> Tensor:
        _refuse(out)
        if ddof and correction is not None:
            raise bad_value("ddof and correction are two names for one thing; pass only one.")
        return function(_in(x, dtype), axis=axis, correction=correction or ddof, keepdims=keepdims)

    return method


for _convention, _names in (
    (_plain, ("all", "any", "argmax", "argmin", "max", "min")),
    (_accumulating, ("prod", "sum")),
    (_running, ("cumprod", "cumsum")),
    (_spread, ("std", "var")),
):
    for _name in _names:
        _function = getattr(reductions, _name)
        _method(named(_convention(_function), _name, _function.__doc__))


@_method
def mean(x: Tensor, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean."""
    _refuse(out)
    return reductions.mean(_in(x, dtype), axis=axis, keepdims=keepdims)


@_method
def reshape(x: Tensor, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
    """The same elements in another shape, given as one tuple or size by size."""
    _require_row_major(order)
    return manipulation.reshape(x, shape[0] if len(shape) == 1 else shape)


@_method
def transpose(x: Tensor, *axes: Any) -> Tensor:
    """The axes in this order, given as one tuple or one by one; by default reversed."""
    return manipulation.transpose(x, axes[0] if len(axes) == 1 else axes or None)


@_method
def ravel(x: Tensor, order: str = "C") -> Tensor:
    """The elements as a vector."""
    _require_row_major(order)
    return manipulation.reshape(x, (x.size,))


METHODS["flatten"] = ravel


@_method
def copy(x: Tensor) -> Tensor:
    """A tensor of the same value, which `x[i] = v` leaves alone. Gradients pass through."""
    return apply(IDENTITY, x)


@_method
def clip(x: Tensor, min: ArrayLike = None, max: ArrayLike = None, out: None = None) -> Tensor:
    """Each element kept between two bounds."""
    _refuse(out)
    return elementwise.clip(x, min, max)


@_method
def round(x: Tensor, decimals: int = 0, out: None = None) -> Tensor:
    """Each element rounded to so many decimals, with ties to even."""
    _refuse(out)
    decimals = as_int(decimals, "decimals")
    if not decimals or (decimals > 0 and not dtypes.is_inexact(x.dtype)):
        return elementwise.round(x)
    if not dtypes.is_inexact(x.dtype):
        raise bad_type(f"only floats can be rounded to {decimals} decimals; got {x.dtype}. Use // instead.")
    wide, scale = widened(x), 10.0 ** abs(decimals)
    rounded = elementwise.round(wide * scale) / scale if decimals > 0 else elementwise.round(wide / scale) * scale
    return cast(rounded, x.dtype)


@_method
def take(x: Tensor, indices: ArrayLike, axis: int | None = None, out: None = None, mode: str = "raise") -> Tensor:
    """The slices at these indices along an axis; with no axis, the elements of the flattened tensor."""
    _refuse(out)
    if mode != "raise":
        raise bad_value(f"only mode 'raise' is supported; got {mode!r}. Use ua.clip or % on the indices.")
    return indexing.take(x, indices, axis=axis)


@_method
def repeat(x: Tensor, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    """Each slice along an axis repeated; with no axis, each element of the flattened tensor."""
    return manipulation.repeat(x, repeats, axis=axis)


@_method
def argsort(
    x: Tensor, axis: int | None = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None
) -> Tensor:
    """The indices that sort along an axis. The sort is stable, whatever the `kind`."""
    if order is not None:
        raise bad_value(f"tensors have no fields to order by; got order={order!r}.")
    return sorting.argsort(ravel(x)) if axis is None else sorting.argsort(x, axis=axis)
