"""Kernels of quantiles. Each takes the probability as `z`, the standard normal's quantile, which keeps both tails."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from unified_api.backends.kernels.namespaces import either, lax, xp
from unified_api.backends.kernels.table import FLOATS, Array, kernel, require_same_dtype
from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.errors import InvalidTypeError

# From these parameters on, the asymptotic expansions are better than the incomplete gamma function.
_LARGE = {dtypes.float32: 100.0, dtypes.float64: 2000.0}
# Cornish and Fisher's expansion of a gamma quantile: a + the sum of `polynomial(z) / divisor * a**((1 - k) / 2)`.
_EXPANSION = (
    ((1, 0), 1),
    ((1, 0, -1), 3),
    ((1, 0, -7, 0), 36),
    ((-3, 0, -7, 0, 16), 810),
    ((9, 0, 256, 0, -433, 0), 38880),
    ((12, 0, -243, 0, -923, 0, 1472), 204120),
)


def _of_scipy(name: str) -> Callable[..., Any]:
    return lambda *arrays: getattr(importlib.import_module("scipy.special"), name)(*arrays)


def _slope_by_differences(a: Any, x: Any) -> Any:
    """How a quantile `x` moves with `a`. In float64, five points of the distribution function give eleven digits."""
    wide, at, step = a.astype(np.float64), x.astype(np.float64), 1e-3
    below, above = _of_scipy("gammainc"), _of_scipy("gammaincc")

    def change(h: float) -> Any:
        return np.where(at < wide, below(wide - h, at) - below(wide + h, at), above(wide + h, at) - above(wide - h, at))

    density = np.exp((wide - 1) * np.log(at) - at - _of_scipy("gammaln")(wide))
    return ((8 * change(step) - change(2 * step)) / (12 * step) / density).astype(a.dtype)


_lgamma = either(jax.lax.lgamma, _of_scipy("gammaln"))
_erfc = either(jax.lax.erfc, _of_scipy("erfc"))
_slope = either(jax.lax.random_gamma_grad, _slope_by_differences)


def _check(parameter: Array, *others: Array) -> float:
    """Gives the parameter from which on it counts as large."""
    require_same_dtype(parameter, *others)
    if parameter.dtype not in FLOATS:
        raise InvalidTypeError("the inputs must be float32 or float64")
    if any(x.shape != parameter.shape for x in others):
        raise ValueError("the inputs must have one shape")
    return _LARGE[parameter.dtype]


def _smaller_tail(z: Array) -> Array:
    tail: Array = _erfc(xp.abs(z) * math.sqrt(0.5)) / 2
    return tail


def _terms(a: Array, z: Array) -> list[Array]:
    terms = []
    for k, (coefficients, divisor) in enumerate(_EXPANSION):
        polynomial = xp.zeros_like(z)
        for coefficient in coefficients:
            polynomial = polynomial * z + coefficient / divisor
        terms.append(polynomial * a ** ((1 - k) / 2))
    return terms


@kernel("GammaQuantile")
def gamma_quantile(a: Array, z: Array) -> Array:
    """For `a` from 1 on. Newton's method, on the logarithms of the quantile and of its tail, cannot overshoot twice."""
    is_large = a >= _check(a, z)
    small = xp.where(a >= 1, xp.where(is_large, 1, a), 1)
    log_tail, log_scale = xp.log(_smaller_tail(z)), _lgamma(small)
    cube_root = 1 - 1 / (9 * small) + z / (3 * xp.sqrt(small))
    near_zero = xp.exp((log_tail + log_scale + xp.log(small)) / small)

    def step(state: tuple[Any, Array]) -> tuple[Any, Array]:
        count, x = state
        reached = xp.log(xp.where(z < 0, lax.igamma(small, x), lax.igammac(small, x)))
        change = (reached - log_tail) * xp.exp(reached + log_scale + x - small * xp.log(x))
        return count + 1, x * xp.exp(xp.where(z < 0, -change, change))

    start = xp.maximum(small * cube_root * cube_root * cube_root, near_zero)
    _, x = lax.while_loop(lambda state: state[0] < (3 if a.dtype == dtypes.float32 else 4), step, (np.int32(0), start))
    return xp.where(a >= 1, xp.where(is_large, a + sum(_terms(a, z)), x), math.nan)


@kernel("GammaQuantileSlope")
def gamma_quantile_slope(a: Array, z: Array, x: Array) -> Array:
    """The derivative by `a` of the quantile, which is `x`."""
    is_small = (a >= 1) & (a < _check(a, z, x))
    of_expansion = 1 + sum((1 - k) / 2 * term for k, term in enumerate(_terms(a, z))) / a
    slope = xp.where(is_small, _slope(xp.where(is_small, a, 1), xp.where(is_small, x, 1)), of_expansion)
    return xp.where(a >= 1, slope, math.nan)


@kernel("PoissonQuantile")
def poisson_quantile(mean: Array, z: Array, *, dtype: DType) -> Array:
    """The smallest count whose distribution function reaches the probability. It steps there from the expansion."""
    is_valid = (mean >= 0) & (mean <= float(np.iinfo(dtype).max / 2))
    mean = xp.where(is_valid, mean, 0)
    is_large, tail, root = mean >= 10 * _check(mean, z), _smaller_tail(z), xp.sqrt(mean)
    # Apart from the whole part of the mean, so that a large one does not round the count.
    whole = xp.floor(mean)
    offset = xp.floor(mean - whole + root * z + (z * z + 2) / 6 - z * (z * z + 2) / (72 * xp.maximum(root, 1)))
    small = xp.where(is_large, 0, mean)

    def is_enough(count: Array) -> Array:
        return (count >= 0) & xp.where(
            z < 0, lax.igammac(count + 1, small) >= tail, lax.igamma(count + 1, small) <= tail
        )

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, was_moving = state
        move = xp.where(is_enough(count), -is_enough(count - 1).astype(count.dtype), 1)
        is_moving = was_moving & (move != 0)
        return xp.where(is_moving, count + move, count), is_moving

    start = xp.where(is_large, 0, xp.maximum(whole + offset, 0))
    count, _ = lax.while_loop(lambda state: xp.any(state[1]), step, (start, ~is_large & xp.isfinite(z)))
    exact = xp.where(is_large, whole.astype(dtype) + offset.astype(dtype), count.astype(dtype))
    return xp.where(is_valid, exact, -1)
