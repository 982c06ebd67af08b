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
    """`e ** x`.

    >>> ua.exp([0.0, 1.0])
    Tensor([1.    , 2.7183], dtype=float32)
    """


@unary("Expm1")
def expm1(x: ArrayLike, /) -> Tensor:
    """`exp(x) - 1`, accurate for small `x`.

    >>> ua.expm1([0.0, 1.0])
    Tensor([0.    , 1.7183], dtype=float32)
    """


@unary("Log")
def log(x: ArrayLike, /) -> Tensor:
    """The natural logarithm of `x`.

    >>> ua.log([1.0, 2.0])
    Tensor([0.    , 0.6931], dtype=float32)
    """


@unary("Log1p")
def log1p(x: ArrayLike, /) -> Tensor:
    """`log(1 + x)`, accurate for small `x`.

    >>> ua.log1p([0.0, 1.0])
    Tensor([0.    , 0.6931], dtype=float32)
    """


@unary("Log2")
def log2(x: ArrayLike, /) -> Tensor:
    """The logarithm of `x` to base 2, exact at powers of 2.

    >>> ua.log2([1.0, 8.0])
    Tensor([0., 3.], dtype=float32)
    """


@unary("Log10")
def log10(x: ArrayLike, /) -> Tensor:
    """The logarithm of `x` to base 10.

    >>> ua.log10([1.0, 100.0])
    Tensor([0., 2.], dtype=float32)
    """


@binary("LogAddExp", floating=True)
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow.

    >>> ua.logaddexp(0.0, [0.0, -ua.inf])
    Tensor([0.6931, 0.    ], dtype=float32)
    """


@unary("Sin")
def sin(x: ArrayLike, /) -> Tensor:
    """The sine of `x`, which is in radians.

    >>> ua.sin([0.0, 1.0])
    Tensor([0.    , 0.8415], dtype=float32)
    """


@unary("Cos")
def cos(x: ArrayLike, /) -> Tensor:
    """The cosine of `x`, which is in radians.

    >>> ua.cos([0.0, 1.0])
    Tensor([1.    , 0.5403], dtype=float32)
    """


@unary("Tan")
def tan(x: ArrayLike, /) -> Tensor:
    """The tangent of `x`, which is in radians.

    >>> ua.tan([0.0, 1.0])
    Tensor([0.    , 1.5574], dtype=float32)
    """


@unary("Asin")
def asin(x: ArrayLike, /) -> Tensor:
    """The inverse sine of `x`, from -pi/2 to pi/2.

    >>> ua.asin([0.0, 1.0])
    Tensor([0.    , 1.5708], dtype=float32)
    """


@unary("Acos")
def acos(x: ArrayLike, /) -> Tensor:
    """The inverse cosine of `x`, from 0 to pi.

    >>> ua.acos([0.0, 1.0])
    Tensor([1.5708, 0.    ], dtype=float32)
    """


@unary("Atan")
def atan(x: ArrayLike, /) -> Tensor:
    """The inverse tangent of `x`, between -pi/2 and pi/2.

    >>> ua.atan([0.0, 1.0])
    Tensor([0.    , 0.7854], dtype=float32)
    """


@binary("Atan2", floating=True)
def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The angle of the point with y = `x1` and x = `x2`, from -pi to pi.

    >>> ua.atan2(1.0, -1.0)
    Tensor(2.3562, dtype=float32)
    """


@unary("Sinh")
def sinh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic sine of `x`.

    >>> ua.sinh([0.0, 1.0])
    Tensor([0.    , 1.1752], dtype=float32)
    """


@unary("Cosh")
def cosh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic cosine of `x`.

    >>> ua.cosh([0.0, 1.0])
    Tensor([1.    , 1.5431], dtype=float32)
    """


@unary("Tanh")
def tanh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic tangent of `x`.

    >>> ua.tanh([0.0, 1.0])
    Tensor([0.    , 0.7616], dtype=float32)
    """


@unary("Asinh")
def asinh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic sine of `x`.

    >>> ua.asinh([0.0, 1.0])
    Tensor([0.    , 0.8814], dtype=float32)
    """


@unary("Acosh")
def acosh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic cosine of `x`.

    >>> ua.acosh([1.0, 2.0])
    Tensor([0.   , 1.317], dtype=float32)
    """


@unary("Atanh")
def atanh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic tangent of `x`.

    >>> ua.atanh([0.0, 0.5])
    Tensor([0.    , 0.5493], dtype=float32)
    """


arccos, arcsin, arctan, arctan2 = acos, asin, atan, atan2
arccosh, arcsinh, arctanh = acosh, asinh, atanh
