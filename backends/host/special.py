"""The special functions of `jax.lax`, for float32 and float64.

Those that networks and random draws use are written here, since SciPy's take long to import and are not vectorised.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.introspect import opt_func_info

from unified_api.backends.host.arrays import SMALL, HostArray, in_chunks, lies_within, select
from unified_api.core import dtypes

# Up to this many elements, Python's own functions will do.
_FEW = 32
# erfc(z) exp(z²) / t as a polynomial in t = 2 / (2 + z), by least squares for z from 0 to 10.2. It is off by 2e-7.
_SCALED_ERFC = (
    -0.0601541617, 0.289662659, -0.497266082, 0.288999574, -0.0337215007, 0.205491744, 0.242447569, 0.282458017,
    0.282082131,
)  # fmt: skip
# Taylor's series of erf(x) / x by x², for x below one half.
_ERF_SERIES = tuple((-1) ** k * 2 / (math.sqrt(math.pi) * math.factorial(k) * (2 * k + 1)) for k in range(5, -1, -1))
# Giles's approximation of erfinv(x) / x, which XLA uses too: by w - 2.5 and by √w - 3, where w = -log(1 - x²).
_CENTRAL_ERFINV = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087, -0.00125372503, -0.00417768164,
    0.246640727, 1.50140941,
)  # fmt: skip
_TAIL_ERFINV = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773, -0.0076224613, 0.00943887047,
    1.00167406, 2.83297682,
)  # fmt: skip


def _of_scipy(name: str) -> Callable[..., HostArray]:
    def run(*inputs: HostArray) -> HostArray:
        function = getattr(importlib.import_module("scipy.special"), name)
        return function(*inputs).astype(inputs[-1].dtype, copy=False)

    return run


def _one_by_one(function: Callable[[float], float], x: HostArray) -> HostArray:
    return np.array([*map(function, x.reshape(-1).tolist())], x.dtype).reshape(x.shape)


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """The highest coefficient comes first."""
    result = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        result += coefficient
        result *= x
    result += coefficients[-1]
    return result


def scaled_erfc(z: HostArray) -> HostArray:
    """`erfc(z) * exp(z * z)` in float32, for a `z` that is not negative and at which erfc does not underflow."""
    t = 2 / (2 + z)
    result = _polynomial(_SCALED_ERFC, t)
    result *= t
    return result


@in_chunks
def erf(x: HostArray) -> HostArray:
    if x.size <= _FEW:
        return _one_by_one(math.erf, x)
    if x.dtype != dtypes.float32:
        return _of_scipy("erf")(x)
    square = x * x
    far = np.copysign(1 - scaled_erfc(np.abs(x)) * np.exp(-square), x)
    return select(square < 0.25, x * _polynomial(_ERF_SERIES, square), far)


@in_chunks
def erfc(x: HostArray) -> HostArray:
    if x.size <= _FEW:
        return _one_by_one(math.erfc, x)
    if x.dtype != dtypes.float32:
        return _of_scipy("erfc")(x)
    tail = scaled_erfc(np.abs(x))
    tail *= np.exp(-x * x)
    # On the left it is 2 less the tail.
    return np.abs(np.multiply(x < 0, 2, dtype=x.dtype) - tail)


@in_chunks
def erf_inv(x: HostArray) -> HostArray:
    if x.dtype != dtypes.float32:
        return np.copysign(_of_scipy("erfinv")(x), x)
    flat = x.reshape(-1)
    w = -np.log((1 - flat) * (1 + flat))
    ratio = _polynomial(_CENTRAL_ERFINV, w - 2.5)
    (tails,) = (w >= 5).nonzero()
    if len(tails):
        w = w[tails]
        ratio[tails] = np.where(w == np.inf, w, _polynomial(_TAIL_ERFINV, np.sqrt(w) - 3))
    return (ratio * flat).reshape(x.shape)


# NumPy vectorises `expm1`, `log1p` and `cosh` only for processors with AVX-512, but `exp`, `log` and `tanh` for all.
_LOOPS = opt_func_info("^log1p$", "float32").get("log1p", {}).values()
IS_ALL_VECTORISED = any(not loop["current"].startswith("baseline") for loop in _LOOPS)


def _is_slow(x: HostArray) -> bool:
    return bool(not IS_ALL_VECTORISED and x.size >= SMALL and x.dtype == dtypes.float32)


@in_chunks
def expm1(x: HostArray) -> HostArray:
    return np.tanh(0.5 * x) * (np.exp(x) + 1) if _is_slow(x) else np.expm1(x)


@in_chunks
def log1p(x: HostArray) -> HostArray:
    if not (_is_slow(x) and lies_within(x, 2.0**-24 - 1, 1e38)):
        return np.log1p(x)
    # The second term makes up for the rounding of the sum.
    whole = 1 + x
    return np.copysign(np.log(whole) + (x - (whole - 1)) / whole, x)


def logaddexp(x: HostArray, y: HostArray) -> HostArray:
    """NumPy's own is never vectorised."""
    if max(x.size, y.size) < SMALL // 8 or x.dtype != dtypes.float32:
        return np.logaddexp(x, y)
    larger, gap = np.maximum(x, y), np.minimum(x, y)
    gap -= larger
    result = log1p(np.exp(gap, gap))
    result += larger
    # Two equal infinities have given NaN.
    return np.logaddexp(x, y) if math.isnan(result.item(result.argmax())) else result


def lgamma(x: HostArray) -> HostArray:
    if x.size <= _FEW and ((x > 0) & (x < 1e30)).all():
        return _one_by_one(math.lgamma, x)
    return _of_scipy("gammaln")(np.where(x == -np.inf, -x, x))


def digamma(x: HostArray) -> HostArray:
    return _of_scipy("digamma")(np.where(x == 0, np.nan, x))


polygamma, igamma, igammac = _of_scipy("polygamma"), _of_scipy("gammainc"), _of_scipy("gammaincc")
