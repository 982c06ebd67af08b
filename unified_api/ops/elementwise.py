"""Elementwise arithmetic, rounding, and the parts of a number."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import builtins
import math

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.arguments import as_int
from unified_api.ops.convert import ArrayLike, apply, as_tensor, cast, promote, widened
from unified_api.ops.data_types import finfo
from unified_api.ops.factories import binary, unary
from unified_api.ops.logic import isnan, signbit, where
from unified_api.ops.tensor import Tensor

__all__ = [
    "abs", "add", "ceil", "clip", "conj", "copysign", "divide", "divide_no_nan", "floor", "floor_divide", "imag",
    "maximum", "minimum", "multiply", "nan_to_num", "negative", "nextafter", "positive", "real", "reciprocal",
    "remainder", "round", "sign", "subtract", "trunc",
    # NumPy's older spellings.
    "absolute", "conjugate", "mod", "true_divide",
]  # fmt: skip


@binary("Add")
def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 + x2`.

    >>> ua.add([1, 2], 10)
    Tensor([11, 12], dtype=int32)
    """


@binary("Sub")
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 - x2`.

    >>> ua.subtract([1, 2], 10)
    Tensor([-9, -8], dtype=int32)
    """


@binary("Mul")
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * x2`.

    >>> ua.multiply([1, 2], 10)
    Tensor([10, 20], dtype=int32)
    """


@binary("Div", floating=True)
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`, in floating point.

    >>> ua.divide([1, 2], 4)
    Tensor([0.25, 0.5 ], dtype=float32)
    """


@binary("DivNoNan", floating=True)
def divide_no_nan(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`, and 0 where `x2` is 0. Both gradients are 0 there.

    >>> ua.divide_no_nan([1.0, 1.0], [2.0, 0.0])
    Tensor([0.5, 0. ], dtype=float32)
    """


@binary("FloorDiv")
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1

    x2`: the quotient, rounded down. The gradient is 0.

    >>> ua.floor_divide([7, -7], 2)
    Tensor([ 3, -4], dtype=int32)
    """


@binary("FloorMod")
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`.

    >>> ua.remainder([7, -7], 3)
    Tensor([1, 2], dtype=int32)
    """


@unary("Neg", floating=False)
def negative(x: ArrayLike, /) -> Tensor:
    """`-x`.

    >>> ua.negative([1, -2])
    Tensor([-1,  2], dtype=int32)
    """


@unary("Identity", floating=False)
def positive(x: ArrayLike, /) -> Tensor:
    """`+x`.

    >>> ua.positive([1, -2])
    Tensor([ 1, -2], dtype=int32)
    """


@unary("Abs", floating=False)
def abs(x: ArrayLike, /) -> Tensor:
    """The absolute value of `x`; for a complex number, its magnitude. The gradient at 0 is 1, or 0 if complex.

    >>> ua.abs([-2.0, 3.0])
    Tensor([2., 3.], dtype=float32)
    """


@unary("Imag", floating=False)
def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary part of `x`; zeros for a real tensor.

    >>> ua.imag(1 + 2j)
    Tensor(2., dtype=float32)
    """


@binary("Maximum")
def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The larger of `x1` and `x2`, or NaN if either is. A tie shares the gradient.

    >>> ua.maximum([1, 5], 3)
    Tensor([3, 5], dtype=int32)
    """


@binary("Minimum")
def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The smaller of `x1` and `x2`, or NaN if either is. A tie shares the gradient.

    >>> ua.minimum([1, 5], 3)
    Tensor([1, 3], dtype=int32)
    """


@binary("NextAfter", floating=True)
def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`.

    >>> (ua.nextafter(1.0, 2.0) - 1).item() == ua.finfo(ua.float32).eps
    True
    """


@unary("Ceil", floating=False)
def ceil(x: ArrayLike, /) -> Tensor:
    """`x` rounded up to a whole number. The gradient is 0.

    >>> ua.ceil([1.2, -1.2])
    Tensor([ 2., -1.], dtype=float32)
    """


@unary("Floor", floating=False)
def floor(x: ArrayLike, /) -> Tensor:
    """`x` rounded down to a whole number. The gradient is 0.

    >>> ua.floor([1.2, -1.2])
    Tensor([ 1., -2.], dtype=float32)
    """


@unary("Round", floating=False)
def round(x: ArrayLike, /) -> Tensor:
    """`x` rounded to the nearest whole number, and halves to the even one. The gradient is 0.

    >>> ua.round([0.5, 1.5, 1.7])
    Tensor([0., 2., 2.], dtype=float32)
    """


@unary("Trunc", floating=False)
def trunc(x: ArrayLike, /) -> Tensor:
    """`x` rounded towards zero to a whole number. The gradient is 0.

    >>> ua.trunc([1.7, -1.7])
    Tensor([ 1., -1.], dtype=float32)
    """


def conj(x: ArrayLike, /) -> Tensor:
    """The complex conjugate of `x`; a real tensor is unchanged.

    >>> ua.conj(1 + 2j)
    Tensor(1.-2.j, dtype=complex64)
    """
    x = as_tensor(x)
    return apply(op_of("Conj") if dtypes.is_complex(x.dtype) else IDENTITY, x)


def real(x: ArrayLike, /) -> Tensor:
    """The real part of `x`.

    >>> ua.real(1 + 2j)
    Tensor(1., dtype=float32)
    """
    x = as_tensor(x)
    return apply(op_of("Real") if dtypes.is_complex(x.dtype) else IDENTITY, x)


def sign(x: ArrayLike, /) -> Tensor:
    """`x / abs(x)`, and 0 at 0. For real `x` the gradient is 0.

    >>> ua.sign([-3, 0, 2])
    Tensor([-1,  0,  1], dtype=int32)
    """
    x = as_tensor(x)
    return apply(op_of("ComplexSign" if dtypes.is_complex(x.dtype) else "Sign"), x)


def reciprocal(x: ArrayLike, /) -> Tensor:
    """`1 / x`, in floating point.

    >>> ua.reciprocal([2, 4])
    Tensor([0.5 , 0.25], dtype=float32)
    """
    return divide(1, as_tensor(x))


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`.

    >>> ua.copysign([1.0, 2.0], -3.0)
    Tensor([-1., -2.], dtype=float32)
    """
    x1, x2 = promote(x1, x2, floating=True)
    magnitude = abs(x1)
    return where(signbit(x2), negative(magnitude), magnitude)


def clip(x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None) -> Tensor:
    """`minimum(maximum(x, min), max)`; a bound of None is no bound. At a bound, `x` and the bound share the gradient.

    >>> ua.clip([1, 5, 9], 2, 6)
    Tensor([2, 5, 6], dtype=int32)
    """
    result = x = as_tensor(x)
    if dtypes.is_integer(x.dtype):
        # A bound beyond the dtype's range never binds, and could not be converted.
        limits = np.iinfo(x.dtype)
        min = builtins.max(min, limits.min) if type(min) is int else min
        max = builtins.min(max, limits.max) if type(max) is int else max
    if min is not None:
        result = maximum(result, min)
    if max is not None:
        result = minimum(result, max)
    return positive(x) if result is x else result


def nan_to_num(
    x: ArrayLike, /, copy: bool = True, nan: ArrayLike = 0.0, posinf: ArrayLike = None, neginf: ArrayLike = None
) -> Tensor:
    """`x` with `nan` for each NaN, and `posinf` and `neginf` for the infinities; by default the largest finite numbers.

    The parts of a complex number are replaced one by one. `copy` must be True. What is replaced has the gradient 0.

    >>> ua.nan_to_num([1.0, ua.nan, ua.inf], posinf=9)
    Tensor([1., 0., 9.], dtype=float32)
    """
    if not copy:
        raise bad_value("copy=False would change x in place, which tensors never are; use the result instead.")
    x = as_tensor(x)
    if not dtypes.is_inexact(x.dtype):
        return positive(x)
    if dtypes.is_complex(x.dtype):
        return apply(op_of("Complex"), *[nan_to_num(part(x), True, nan, posinf, neginf) for part in (real, imag)])
    largest, result = finfo(x.dtype).max, x
    for is_replaced, value in (
        (isnan(x), nan),
        (x == math.inf, largest if posinf is None else posinf),
        (x == -math.inf, -largest if neginf is None else neginf),
    ):
        result = where(is_replaced, value, result)
    return cast(result, x.dtype)


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Tensor, Tensor]:
    return floor_divide(x1, x2), remainder(x1, x2)


def round_to(x: ArrayLike, decimals: int) -> Tensor:
    x, decimals = as_tensor(x), as_int(decimals, "decimals")
    if not decimals or (decimals > 0 and not dtypes.is_inexact(x.dtype)):
        return round(x)
    if not dtypes.is_inexact(x.dtype):
        raise bad_type(f"only floats can be rounded to {decimals} decimals; got {x.dtype}. Use // instead.")
    wide, scale = widened(x), 10.0 ** builtins.abs(decimals)
    return cast(round(wide * scale) / scale if decimals > 0 else round(wide / scale) * scale, x.dtype)


absolute, conjugate, mod, true_divide = abs, conj, remainder, divide
