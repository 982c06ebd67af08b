"""Powers and roots."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.convert import ArrayLike, apply, cast, promote
from unified_api.ops.factories import binary, unary
from unified_api.ops.tensor import Tensor

__all__ = ["hypot", "pow", "power", "rsqrt", "sqrt", "square"]


@unary("Square", floating=False)
def square(x: ArrayLike, /) -> Tensor:
    """`x * x`.

    >>> ua.square([2, -3])
    Tensor([4, 9], dtype=int32)
    """


@unary("Sqrt")
def sqrt(x: ArrayLike, /) -> Tensor:
    """The square root of `x`. Its gradient at 0 is infinite.

    >>> ua.sqrt([4.0, 9.0])
    Tensor([2., 3.], dtype=float32)
    """


@unary("Rsqrt")
def rsqrt(x: ArrayLike, /) -> Tensor:
    """`1 / sqrt(x)`.

    >>> ua.rsqrt([4.0, 16.0])
    Tensor([0.5 , 0.25], dtype=float32)
    """


@binary("Hypot", floating=True)
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow on the way.

    >>> ua.hypot(3.0, 4.0)
    Tensor(5., dtype=float32)
    """


# These are multiplied out. Each is a program of its own, so a large or fractional exponent is an input instead.
_SMALL_POWERS = {n: op_of("IntegerPow", exponent=n) for n in range(-8, 9)} | {1: IDENTITY, 2: op_of("Square")}


@binary("Pow")
def _general_power(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ** x2`."""


def pow(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ** x2`. A small whole exponent, given as a Python number, is as exact as multiplication.

    >>> ua.pow([2.0, 3.0], 2)
    Tensor([4., 9.], dtype=float32)
    """
    if isinstance(x2, np.integer):
        x2 = int(x2)
    if type(x2) is not int and type(x2) is not float:
        return _general_power(x1, x2)
    if type(x1) is not Tensor or not x1.handle.spec.is_inexact:
        x1 = promote(x1, type(x2)(0))[0]
        if x2 < 0 and not x1.handle.spec.is_inexact:
            raise bad_value(f"an integer has no negative power, such as {x2}; cast the base to a float.")
    if x2 in _SMALL_POWERS:
        return apply(_SMALL_POWERS[int(x2)], x1)
    # Rounded to 16 bits, an odd exponent could turn even.
    return cast(_general_power(cast(x1, dtypes.accumulator_of(x1.dtype)), x2), x1.dtype)


power = pow
