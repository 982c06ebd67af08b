"""Comparisons, logic and selection."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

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
    """`x1 == x2`."""


@binary("NotEqual")
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 != x2`."""


@binary("Less")
def less(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 < x2`."""


@binary("LessEqual")
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 <= x2`."""


@binary("Greater")
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 > x2`."""


@binary("GreaterEqual")
def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >= x2`."""


@unary("IsFinite", floating=False)
def isfinite(x: ArrayLike, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""


@unary("IsInf", floating=False)
def isinf(x: ArrayLike, /) -> Tensor:
    """Whether each element is infinite."""


@unary("IsNan", floating=False)
def isnan(x: ArrayLike, /) -> Tensor:
    """Whether each element is NaN."""


@unary("SignBit")
def signbit(x: ArrayLike, /) -> Tensor:
    """Whether the sign bit is set, as it is for -0.0."""


@binary("BitwiseAnd")
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 & x2`, of integers or booleans."""


@binary("BitwiseOr")
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 | x2`, of integers or booleans."""


@binary("BitwiseXor")
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ^ x2`, of integers or booleans."""


@unary("Invert", floating=False)
def bitwise_invert(x: ArrayLike, /) -> Tensor:
    """`~x`, of integers or booleans."""


@binary("LeftShift")
def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 << x2`."""


@binary("RightShift")
def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >> x2`, which keeps the sign."""


bitwise_not = invert = bitwise_invert
left_shift, right_shift = bitwise_left_shift, bitwise_right_shift


def _truth(x: ArrayLike) -> Tensor:
    return cast(as_tensor(x), dtypes.bool_)


def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether both are true."""
    return apply(op_of("LogicalAnd"), _truth(x1), _truth(x2))


def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether either is true."""
    return apply(op_of("LogicalOr"), _truth(x1), _truth(x2))


def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether exactly one is true."""
    return not_equal(_truth(x1), _truth(x2))


def logical_not(x: ArrayLike, /) -> Tensor:
    """Whether `x` is false."""
    return apply(op_of("LogicalNot"), _truth(x))


def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1` where `condition` holds, else `x2`. What is discarded, even NaN, has no effect on the gradient."""
    return apply(op_of("Select"), _truth(condition), *promote(x1, x2))
