"""Elementwise functions of numbers."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import builtins

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_type
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.arguments import as_int
from unified_api.ops.convert import ArrayLike, apply, as_tensor, cast, promote, widened
from unified_api.ops.factories import binary, unary
from unified_api.ops.logic import signbit, where
from unified_api.ops.powers import hypot, pow, power, rsqrt, sqrt, square
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import (
    acos,
    acosh,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    exp,
    expm1,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    sin,
    sinh,
    tan,
    tanh,
)

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "clip", "conj", "copysign",
    "cos", "cosh", "divide", "divide_no_nan", "exp", "expm1", "floor", "floor_divide", "hypot", "imag", "log",
    "log10", "log1p", "log2", "logaddexp", "maximum", "minimum", "multiply", "negative", "nextafter", "positive",
    "pow", "real", "reciprocal", "remainder", "round", "rsqrt", "sign", "sin", "sinh", "sqrt", "square",
    "subtract", "tan", "tanh", "trunc",
    # NumPy's older spellings.
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "conjugate", "mod",
    "power", "true_divide",
]  # fmt: skip


@binary("Add")
def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 + x2`."""


@binary("Sub")
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 - x2`."""


@binary("Mul")
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * x2`."""


@binary("Div", floating=True)
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`, in floating point."""


@binary("DivNoNan", floating=True)
def divide_no_nan(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`, and 0 where `x2` is 0."""


@binary("FloorDiv")
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 // x2`: the quotient, rounded down."""


@binary("FloorMod")
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`."""


@unary("Neg", floating=False)
def negative(x: ArrayLike, /) -> Tensor:
    """`-x`."""


@unary("Identity", floating=False)
def positive(x: ArrayLike, /) -> Tensor:
    """`+x`."""


@unary("Abs", floating=False)
def abs(x: ArrayLike, /) -> Tensor:
    """The absolute value; for a complex number, its magnitude."""


@unary("Imag", floating=False)
def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary part; zeros for a real tensor."""


@binary("Maximum")
def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The larger of the two, or NaN if either is. A tie shares the gradient."""


@binary("Minimum")
def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The smaller of the two, or NaN if either is. A tie shares the gradient."""


@binary("NextAfter", floating=True)
def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""


@unary("Ceil", floating=False)
def ceil(x: ArrayLike, /) -> Tensor:
    """Rounds up to a whole number."""


@unary("Floor", floating=False)
def floor(x: ArrayLike, /) -> Tensor:
    """Rounds down to a whole number."""


@unary("Round", floating=False)
def round(x: ArrayLike, /) -> Tensor:
    """Rounds to the nearest whole number, and halves to the even one."""


@unary("Trunc", floating=False)
def trunc(x: ArrayLike, /) -> Tensor:
    """Rounds towards zero to a whole number."""


def conj(x: ArrayLike, /) -> Tensor:
    """The complex conjugate; a real tensor is unchanged."""
    x = as_tensor(x)
    return apply(op_of("Conj") if dtypes.is_complex(x.dtype) else IDENTITY, x)


def real(x: ArrayLike, /) -> Tensor:
    """The real part."""
    x = as_tensor(x)
    return apply(op_of("Real") if dtypes.is_complex(x.dtype) else IDENTITY, x)


def sign(x: ArrayLike, /) -> Tensor:
    """`x / abs(x)`, and 0 at 0."""
    x = as_tensor(x)
    return apply(op_of("ComplexSign" if dtypes.is_complex(x.dtype) else "Sign"), x)


def reciprocal(x: ArrayLike, /) -> Tensor:
    """`1 / x`, in floating point."""
    return divide(1, as_tensor(x))


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    x1, x2 = promote(x1, x2, floating=True)
    magnitude = abs(x1)
    return where(signbit(x2), negative(magnitude), magnitude)


def clip(x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None) -> Tensor:
    """`minimum(maximum(x, min), max)`; a bound of None is no bound."""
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
