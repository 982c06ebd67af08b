"""Kernels of the special functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, reducing
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.elementwise import (
    floating_unary,
    in_float32_at_least,
    real_binary,
    real_only,
    real_unary,
)
from unified_api.backends.kernels.namespaces import lax, on_numpy, xp
from unified_api.backends.kernels.table import FLOATS, Array, Directly, HostFunction, host_version, kernel
from unified_api.core import dtypes
from unified_api.core.spec import Spec

Axis = int | tuple[int, ...] | None


def _logit(x: Array) -> Array:
    is_central = (x > 0.25) & (x < 0.75)
    return xp.where(is_central, 2 * lax.atanh(xp.where(is_central, 2 * x - 1, 0)), lax.log(x / (1 - x)))


def _entr(x: Array) -> Array:
    return xp.where(x < 0, -math.inf, xp.where(x == 0, 0, -x * lax.log(x)))


def _one_where_unused(x: Array, y: Array) -> Array:
    """`y`, or 1 where a zero `x` must cancel an infinite or undefined function of it."""
    return xp.where((x == 0) & ((y <= 0) | xp.isinf(y)), 1, y)


def _sigmoid(x: Array) -> Array:
    if not dtypes.is_complex(x.dtype):
        return lax.logistic(x)
    # One over a complex infinity is NaN, so the exponential must not overflow.
    is_left = xp.real(x) < 0
    decay = lax.exp(xp.where(is_left, x, -x))
    return xp.where(is_left, decay, 1) / (1 + decay)


floating_unary("Sigmoid", _sigmoid)
host_version("Sigmoid")(Directly(on_numpy(lax.logistic), FLOATS))
real_unary("Logit", _logit)
real_unary("Erf", lax.erf)
real_unary("Erfc", lax.erfc)
real_unary("Erfinv", lax.erf_inv)
real_unary("Lgamma", lax.lgamma)
real_unary("Digamma", lambda x: xp.where(x == 0, xp.copysign(math.inf, -x), lax.digamma(x)))
real_unary("Entr", _entr)
real_binary("Xlogy", lambda x, y: x * lax.log(_one_where_unused(x, y)))
real_binary("Xdivy", lambda x, y: x / xp.where((x == 0) & (y == 0), 1, y))


def _polygamma(x: Array, order: int) -> Array:
    # XLA's series holds only to the right of about -9, so the left is reflected.
    is_left = x < 0
    right = lax.polygamma(xp.full_like(x, order), xp.where(is_left, 1 - x, x))
    right = xp.where(xp.isinf(x), 0, right)
    cotangent = 1 / lax.tan(math.pi * xp.where(is_left, x - xp.rint(x), 0.25))
    # Each derivative of the cotangent is a polynomial in it; these are the coefficients, the lowest first.
    terms = [0, 1]
    for _ in range(order):
        padded = [0, *terms, 0, 0]
        terms = [-(k - 1) * padded[k] - (k + 1) * padded[k + 2] for k in range(len(terms) + 1)]
    derivative = xp.full_like(x, float(terms[-1]))
    for term in terms[-2::-1]:
        derivative = derivative * cotangent + float(term)
    return xp.where(is_left, (-1) ** order * right - math.pi ** (order + 1) * derivative, right)


@kernel("PolygammaOfOrder")
def polygamma(x: Array, *, order: int) -> Array:
    """A derivative of digamma, from the first on."""
    return in_float32_at_least(lambda x: _polygamma(x, order), real_only(x))


# The normal distribution

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# To the left of this, Laplace's continued fraction converges quickly.
_TAIL = -3.0


def _ndtr(x: Array) -> Array:
    return 0.5 * lax.erfc(x * -math.sqrt(0.5))


def _tail_ratio(x: Array, order: int) -> Array:
    distance = -xp.minimum(x, _TAIL)
    ratio = xp.zeros_like(x)
    for k in range(order + (60 if x.dtype.itemsize == 8 else 18), max(order, 1) - 1, -1):
        ratio = k / (distance + ratio)
    return ratio if order else distance + ratio


def _ndtr_ratio(x: Array, order: int) -> Array:
    near = xp.where(x < _TAIL, 0, x)
    ratio = lax.exp(-0.5 * near * near - _LOG_ROOT_TWO_PI) / _ndtr(near)
    for k in range(order):
        ratio = near + (k / ratio if k else ratio)
    return xp.where(x < _TAIL, _tail_ratio(xp.where(x < _TAIL, x, 2 * _TAIL), order), ratio)


@kernel("NdtrRatio")
def ndtr_ratio(x: Array, *, order: int) -> Array:
    """Order 0 is the slope of `log_ndtr`; order k is k times the ratio of ndtr's k-th integral to the one before.

    They are the tails of Laplace's continued fraction, and give all derivatives of `log_ndtr` without cancellation.
    """
    return in_float32_at_least(lambda x: _ndtr_ratio(x, order), real_only(x))


def _log_ndtr(x: Array) -> Array:
    near = xp.where(x < _TAIL, 0, x)
    smaller_side = _ndtr(xp.where(near > 0, -near, near))
    central = xp.where(near > 0, lax.log1p(-smaller_side), lax.log(xp.where(near > 0, 1, smaller_side)))
    return xp.where(x < _TAIL, -0.5 * x * x - _LOG_ROOT_TWO_PI - lax.log(_tail_ratio(x, 0)), central)


real_unary("Ndtr", _ndtr)
real_unary("LogNdtr", _log_ndtr)


# Sums of exponentials


def _shifted_exponentials(x: Array, axis: Axis) -> tuple[Array, Array, Array]:
    """The maximum, where it is reached, and `exp(x - maximum)` elsewhere with 0 there."""
    top = xp.max(x, axis, keepdims=True, initial=-math.inf)
    # Selected rather than computed: `x - top` need not be 0 once fused, and is NaN at infinity.
    is_top = x >= top
    return top, is_top, lax.exp(xp.where(is_top, -math.inf, x - top))


@kernel("LogSumExp")
def log_sum_exp(x: Array, *, axis: Axis = None, keep_dims: bool = False) -> Array:
    def reduce(x: Array) -> Array:
        top, is_top, others = _shifted_exponentials(x, axis)
        ties = xp.sum(is_top, axis, x.dtype, keepdims=True) - 1
        result = top + lax.log1p(xp.sum(others, axis, keepdims=True) + ties)
        return result if keep_dims else xp.squeeze(result, tuple(range(x.ndim)) if axis is None else axis)

    return in_float32_at_least(reduce, real_only(x))


@kernel("LogSumExpSlope")
def log_sum_exp_slope(x: Array, *, axis: Axis = None) -> Array:
    """The softmax. Elements of +inf share the whole; those of -inf get nothing, even if all are."""

    def shares(x: Array) -> Array:
        top, is_top, others = _shifted_exponentials(x, axis)
        terms = xp.where(is_top, 1, others)
        return xp.where(top == -math.inf, 0, terms / xp.sum(terms, axis, keepdims=True))

    return in_float32_at_least(shares, real_only(x))


# Up to this many elements, adding exponentials in pairs takes less time than the calls that the other way makes.
_FEW_TERMS = 256
_log_of_sum: Any = np.logaddexp.reduce


def _finite_top(x: HostArray, axis: Axis) -> HostArray | None:
    top = reducing.reduced(np.maximum, x, axis, True)
    return top if all(map(math.isfinite, arrays.extremes(top))) else None


@host_version("LogSumExp", any_size=True)
def _log_sum_exp_on_host(x: Spec, *, axis: Axis = None, keep_dims: bool = False) -> HostFunction | None:
    if x.dtype not in FLOATS or not (x.size and x.ndim):
        return None
    axes = reducing.axes_of(axis, x.ndim)

    def in_pairs(x: HostArray) -> HostArray:
        return _log_of_sum(x, axes, np.float64, None, keep_dims).astype(x.dtype)

    def shifted(x: HostArray) -> HostArray:
        top = _finite_top(x, axes)
        if top is None or np.count_nonzero(is_top := x == top) != top.size:
            return on_numpy(log_sum_exp, axis=axis, keep_dims=keep_dims)(x)
        others = np.exp(x - top)
        others -= is_top
        result = top + np.log1p(reducing.total(others, axes, True))
        return result if keep_dims else result.squeeze(axes)

    return in_pairs if x.size <= _FEW_TERMS else shifted


@host_version("LogSumExpSlope", any_size=True)
def _log_sum_exp_slope_on_host(x: Spec, *, axis: Axis = None) -> HostFunction | None:
    def run(x: HostArray) -> HostArray:
        top = _finite_top(x, axis)
        if top is None:
            return on_numpy(log_sum_exp_slope, axis=axis)(x)
        terms = np.exp(x - top)
        terms /= reducing.total(terms, axis, True)
        return terms

    return run if x.dtype in FLOATS and x.size and x.ndim else None
