"""Exponentials, logarithms, and the circular and hyperbolic functions."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from unified_api.ops.convert import ArrayLike
from unified_api.ops.factories import binary, unary
from unified_api.ops.tensor import Tensor

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "exp", "expm1", "log", "log10", "log1p",
    "log2", "logaddexp", "sin", "sinh", "tan", "tanh",
    # NumPy's older spellings.
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
]  # fmt: skip


@unary("Exp")
def exp(x: ArrayLike, /) -> Tensor:
    """`e ** x`."""


@unary("Expm1")
def expm1(x: ArrayLike, /) -> Tensor:
    """`exp(x) - 1`, accurate for small `x`."""


@unary("Log")
def log(x: ArrayLike, /) -> Tensor:
    """The natural logarithm."""


@unary("Log1p")
def log1p(x: ArrayLike, /) -> Tensor:
    """`log(1 + x)`, accurate for small `x`."""


@unary("Log2")
def log2(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 2, exact at powers of 2."""


@unary("Log10")
def log10(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 10."""


@binary("LogAddExp", floating=True)
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""


@unary("Sin")
def sin(x: ArrayLike, /) -> Tensor:
    """The sine, of radians."""


@unary("Cos")
def cos(x: ArrayLike, /) -> Tensor:
    """The cosine, of radians."""


@unary("Tan")
def tan(x: ArrayLike, /) -> Tensor:
    """The tangent, of radians."""


@unary("Asin")
def asin(x: ArrayLike, /) -> Tensor:
    """The inverse sine."""


@unary("Acos")
def acos(x: ArrayLike, /) -> Tensor:
    """The inverse cosine."""


@unary("Atan")
def atan(x: ArrayLike, /) -> Tensor:
    """The inverse tangent."""


@binary("Atan2", floating=True)
def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The angle of the point with y = `x1` and x = `x2`, from -pi to pi."""


@unary("Sinh")
def sinh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic sine."""


@unary("Cosh")
def cosh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic cosine."""


@unary("Tanh")
def tanh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic tangent."""


@unary("Asinh")
def asinh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic sine."""


@unary("Acosh")
def acosh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic cosine."""


@unary("Atanh")
def atanh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic tangent."""


arccos, arcsin, arctan, arctan2 = acos, asin, atan, atan2
arccosh, arcsinh, arctanh = acosh, asinh, atanh
