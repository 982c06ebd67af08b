"""Comparisons, logic and selection."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import math

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.convert import ArrayLike, apply, as_tensor, cast, promote
from unified_api.ops.factories import binary, unary
from unified_api.ops.tensor import Tensor

__all__ = [
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "equal", "greater", "greater_equal", "isfinite", "isinf", "isnan", "less", "less_equal", "logical_and",
    "logical_not", "logical_or", "logical_xor", "not_equal", "signbit", "where",
    # NumPy's older spellings.
    "bitwise_not", "invert", "left_shift", "right_shift",
]  # fmt: skip


@binary("Equal")
def equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 == x2`.

    >>> ua.equal([1, 2, 3], 2)
    Tensor([False,  True, False], dtype=bool)
    """


@binary("NotEqual")
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 != x2`.

    >>> ua.not_equal([1, 2, 3], 2)
    Tensor([ True, False,  True], dtype=bool)
    """


@binary("Less")
def less(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 < x2`.

    >>> ua.less([1, 2, 3], 2)
    Tensor([ True, False, False], dtype=bool)
    """


@binary("LessEqual")
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 <= x2`.

    >>> ua.less_equal([1, 2, 3], 2)
    Tensor([ True,  True, False], dtype=bool)
    """


@binary("Greater")
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 > x2`.

    >>> ua.greater([1, 2, 3], 2)
    Tensor([False, False,  True], dtype=bool)
    """


@binary("GreaterEqual")
def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >= x2`.

    >>> ua.greater_equal([1, 2, 3], 2)
    Tensor([False,  True,  True], dtype=bool)
    """


@unary("IsFinite", floating=False)
def isfinite(x: ArrayLike, /) -> Tensor:
    """Whether each element of `x` is neither infinite nor NaN.

    >>> ua.isfinite([1.0, ua.inf, ua.nan])
    Tensor([ True, False, False], dtype=bool)
    """


@unary("IsInf", floating=False)
def isinf(x: ArrayLike, /) -> Tensor:
    """Whether each element of `x` is infinite.

    >>> ua.isinf([1.0, ua.inf, ua.nan])
    Tensor([False,  True, False], dtype=bool)
    """


@unary("IsNan", floating=False)
def isnan(x: ArrayLike, /) -> Tensor:
    """Whether each element of `x` is NaN.

    >>> ua.isnan([1.0, ua.inf, ua.nan])
    Tensor([False, False,  True], dtype=bool)
    """


@unary("SignBit")
def signbit(x: ArrayLike, /) -> Tensor:
    """Whether the sign bit of `x` is set, as it is for -0.0.

    >>> ua.signbit([1.0, -0.0])
    Tensor([False,  True], dtype=bool)
    """


@binary("BitwiseAnd")
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 & x2`, of integers or booleans.

    >>> ua.bitwise_and(0b110, 0b011)
    Tensor(2, dtype=int32)
    """


@binary("BitwiseOr")
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 | x2`, of integers or booleans.

    >>> ua.bitwise_or(0b110, 0b011)
    Tensor(7, dtype=int32)
    """


@binary("BitwiseXor")
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ^ x2`, of integers or booleans.

    >>> ua.bitwise_xor(0b110, 0b011)
    Tensor(5, dtype=int32)
    """


@unary("Invert", floating=False)
def bitwise_invert(x: ArrayLike, /) -> Tensor:
    """`~x`, of integers or booleans.

    >>> ua.bitwise_invert([True, False])
    Tensor([False,  True], dtype=bool)
    """


@binary("LeftShift")
def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 << x2`.

    >>> ua.bitwise_left_shift(1, [1, 4])
    Tensor([ 2, 16], dtype=int32)
    """


@binary("RightShift")
def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >> x2`, which keeps the sign.

    >>> ua.bitwise_right_shift([8, -8], 2)
    Tensor([ 2, -2], dtype=int32)
    """


bitwise_not = invert = bitwise_invert
left_shift, right_shift = bitwise_left_shift, bitwise_right_shift


def _truth(x: ArrayLike) -> Tensor:
    return cast(as_tensor(x), dtypes.bool_)


def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether both `x1` and `x2` are true.

    >>> ua.logical_and([True, False], True)
    Tensor([ True, False], dtype=bool)
    """
    return apply(op_of("LogicalAnd"), _truth(x1), _truth(x2))


def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether `x1` or `x2` is true.

    >>> ua.logical_or([True, False], False)
    Tensor([ True, False], dtype=bool)
    """
    return apply(op_of("LogicalOr"), _truth(x1), _truth(x2))


def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether exactly one of `x1` and `x2` is true.

    >>> ua.logical_xor([True, False], True)
    Tensor([False,  True], dtype=bool)
    """
    return not_equal(_truth(x1), _truth(x2))


def logical_not(x: ArrayLike, /) -> Tensor:
    """Whether `x` is false.

    >>> ua.logical_not([True, False])
    Tensor([False,  True], dtype=bool)
    """
    return apply(op_of("LogicalNot"), _truth(x))


def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1` where `condition` holds, else `x2`. What is discarded, even NaN, has no effect on the gradient.

    >>> ua.where([True, False], [1, 2], 0)
    Tensor([1, 0], dtype=int32)
    """
    return apply(op_of("Select"), _truth(condition), *promote(x1, x2))


def nan_unless(is_defined: ArrayLike, value: Tensor) -> Tensor:
    """`value` where it is defined. Elsewhere both it and its gradient are NaN; with `where` that would be 0."""
    return value * cast(where(is_defined, 1.0, math.nan), value.dtype)
