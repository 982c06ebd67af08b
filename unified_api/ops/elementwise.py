"""Elementwise functions of numbers."""

from __future__ import annotations

import builtins

import numpy as np

from unified_api.core import dtypes
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.convert import ArrayLike, apply, as_tensor, promote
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

add = binary("add", "Add", "`x1 + x2`.")
subtract = binary("subtract", "Sub", "`x1 - x2`.")
multiply = binary("multiply", "Mul", "`x1 * x2`.")
divide = binary("divide", "Div", "`x1 / x2`, in floating point.", floating=True)
divide_no_nan = binary("divide_no_nan", "DivNoNan", "`x1 / x2`, and 0 where `x2` is 0.", floating=True)
floor_divide = binary("floor_divide", "FloorDiv", "`x1 // x2`: the quotient, rounded down.")
remainder = binary("remainder", "FloorMod", "`x1 % x2`, which has the sign of `x2`.")
negative = unary("negative", "Neg", "`-x`.", floating=False)
positive = unary("positive", "Identity", "`+x`.", floating=False)
abs = unary("abs", "Abs", "The absolute value; for a complex number, its magnitude.", floating=False)
imag = unary("imag", "Imag", "The imaginary part; zeros for a real tensor.", floating=False)
maximum = binary("maximum", "Maximum", "The larger of the two, or NaN if either is. A tie shares the gradient.")
minimum = binary("minimum", "Minimum", "The smaller of the two, or NaN if either is. A tie shares the gradient.")
nextafter = binary("nextafter", "NextAfter", "The float next to `x1` in the direction of `x2`.", floating=True)

ceil = unary("ceil", "Ceil", "Rounds up to a whole number.", floating=False)
floor = unary("floor", "Floor", "Rounds down to a whole number.", floating=False)
round = unary("round", "Round", "Rounds to the nearest whole number, and halves to the even one.", floating=False)
trunc = unary("trunc", "Trunc", "Rounds towards zero to a whole number.", floating=False)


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


absolute, conjugate, mod, true_divide = abs, conj, remainder, divide
