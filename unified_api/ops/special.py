"""Special functions, under SciPy's names."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import math
from typing import Literal, overload

from unified_api.core import dtypes
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.ops import reductions
from unified_api.ops.arguments import Axes, many_axes
from unified_api.ops.autocasting import kept_wide
from unified_api.ops.convert import ArrayLike, apply, as_floating, cast, promote
from unified_api.ops.data_types import finfo
from unified_api.ops.elementwise import abs, real, sign
from unified_api.ops.factories import binary, unary
from unified_api.ops.logic import isfinite, where
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp, log


@unary("Sigmoid")
def expit(x: ArrayLike, /) -> Tensor:
    """The logistic sigmoid, `1 / (1 + exp(-x))`.

    >>> ua.special.expit([0.0, 1.0])
    Tensor([0.5   , 0.7311], dtype=float32)
    """


@unary("Logit")
def logit(x: ArrayLike, /) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `expit`.

    >>> ua.special.logit([0.5, 0.75])
    Tensor([0.    , 1.0986], dtype=float32)
    """


@unary("Erf")
def erf(x: ArrayLike, /) -> Tensor:
    """The error function of `x`.

    >>> ua.special.erf([0.0, 1.0])
    Tensor([0.    , 0.8427], dtype=float32)
    """


@unary("Erfc")
def erfc(x: ArrayLike, /) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`.

    >>> ua.special.erfc([0.0, 1.0])
    Tensor([1.    , 0.1573], dtype=float32)
    """


@unary("Erfinv")
def erfinv(x: ArrayLike, /) -> Tensor:
    """The inverse of `erf`, for `x` from -1 to 1.

    >>> ua.special.erfinv([0.0, 0.5])
    Tensor([0.    , 0.4769], dtype=float32)
    """


@unary("Ndtr")
def ndtr(x: ArrayLike, /) -> Tensor:
    """The probability that a standard normal number is less than `x`.

    >>> ua.special.ndtr([0.0, 1.0])
    Tensor([0.5   , 0.8413], dtype=float32)
    """


@unary("LogNdtr")
def log_ndtr(x: ArrayLike, /) -> Tensor:
    """`log(ndtr(x))`, accurate in both tails.

    >>> ua.special.log_ndtr([0.0, -3.0])
    Tensor([-0.6931, -6.6077], dtype=float32)
    """


@unary("Lgamma")
def gammaln(x: ArrayLike, /) -> Tensor:
    """The logarithm of the absolute value of the gamma function of `x`.

    >>> ua.special.gammaln(5.0)
    Tensor(3.1781, dtype=float32)
    """


@unary("Digamma")
def digamma(x: ArrayLike, /) -> Tensor:
    """The derivative of `gammaln` at `x`.

    >>> ua.special.digamma(1.0)
    Tensor(-0.5772, dtype=float32)
    """


@unary("Entr")
def entr(x: ArrayLike, /) -> Tensor:
    """`-x * log(x)`; 0 at 0, and -inf below.

    >>> ua.special.entr([0.0, 0.5])
    Tensor([0.    , 0.3466], dtype=float32)
    """


@binary("Xlogy", floating=True)
def xlogy(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * log(x2)`, and 0 where `x1` is 0 unless `x2` is NaN.

    >>> ua.special.xlogy([0.0, 2.0], [0.0, 2.0])
    Tensor([0.    , 1.3863], dtype=float32)
    """


@overload
def logsumexp(
    a: ArrayLike, axis: Axes = None, b: ArrayLike = None, keepdims: bool = False, return_sign: Literal[False] = False
) -> Tensor: ...
@overload
def logsumexp(
    a: ArrayLike, axis: Axes = None, b: ArrayLike = None, keepdims: bool = False, *, return_sign: Literal[True]
) -> tuple[Tensor, Tensor]: ...
def logsumexp(
    a: ArrayLike, axis: Axes = None, b: ArrayLike = None, keepdims: bool = False, return_sign: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """`log(sum(b * exp(a)))` over `axis`, without overflow. Terms where `a` is -inf or `b` is 0 are left out.

    `keepdims` leaves the axes at size 1. With `return_sign`, gives the logarithm of the sum's magnitude, and its sign.

    >>> ua.special.logsumexp([0.0, 0.0])
    Tensor(0.6931, dtype=float32)
    """
    if b is None:
        a = kept_wide(as_floating(a))
        if not (return_sign or dtypes.is_complex(a.dtype)):
            axes = None if axis is None else many_axes(axis, a.ndim)
            return apply(op_of("LogSumExp", axis=axes, keep_dims=bool(keepdims)), a)
    a, b = map(kept_wide, promote(a, 1 if b is None else b, floating=True))
    dtype, wide = a.dtype, dtypes.accumulator_of(a.dtype)
    total, shift = _shifted_sum(cast(a, wide), cast(b, wide), axis, keepdims)
    has_no_terms = shift == -math.inf
    magnitude = where(has_no_terms, 0, abs(total) if return_sign else total)
    result = log(magnitude) + where(isfinite(shift), shift, 0)
    return (cast(result, dtypes.real_of(dtype)), cast(sign(total), dtype)) if return_sign else cast(result, dtype)


def _shifted_sum(a: Tensor, b: Tensor, axis: Axes, keepdims: bool) -> tuple[Tensor, Tensor]:
    """`sum(b * exp(a - shift))`, and the constant `shift`, which is applied only where it is finite."""
    counts = b != 0
    exponents = real(apply(STOP_GRADIENT, a))
    shift = logsumexp(where(counts, exponents, -math.inf), axis, keepdims=True)
    applied = where(isfinite(shift), shift, 0)
    # A term of weight 0 stays, for the gradient of its weight, unless it would make the sum NaN. The selection
    # also keeps a product in `a` from being fused into the subtraction, where it would not cancel when huge.
    has_room = exponents <= applied + math.floor(math.log(finfo(a.dtype).max))
    stays = has_room | (counts & ~isfinite(shift))
    total = reductions.sum(b * exp(where(stays, a, -math.inf) - applied), axis=axis, keepdims=keepdims)
    return total, reshape(shift, total.shape)
