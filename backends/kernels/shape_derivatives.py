"""The kernel of the shape derivatives: the integral of the density's derivative over the nearer tail."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from unified_api.backends.kernels.callbacks import called_back
from unified_api.backends.kernels.table import (
    Array,
    HostFunction,
    broadcast,
    host_version,
    kernel,
    require_inexact,
    require_same_dtype,
)
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.core.handle import NDArray
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.shape_derivatives import density_ratio

# A double-exponential rule on the half line, for an integrand that decays at any rate from 1 down to 1e-5.
_STEP = 0.08
_GRID = np.arange(-3.8, 15.5, _STEP)[:, None]
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
_ELEMENTS_AT_ONCE = 1024


def _tail_integral(orders: tuple[int, ...], x: NDArray, a: NDArray, b: Any = None) -> NDArray:
    """In `u = log(x)`, or `logit(x)`, the density is log-concave, and so falls steadily on each side of its mode.

    Its derivative integrates to zero over the whole line. So either tail will do, and the smaller loses no digits.
    """
    from scipy import special

    slope, curvature = (a - x, x) if b is None else (a - (a + b) * x, (a + b) * x * (1 - x))
    width = np.where(slope > 0, 1, -1) / np.maximum(np.abs(slope) + np.sqrt(curvature), 1)
    u = (np.log(x) if b is None else special.logit(x)) - width * _NODES
    if b is None:
        shapes, logs, density = [a], [u], np.exp(a * u - np.exp(u) - special.gammaln(a))
    else:
        shapes, logs = [a, b], [special.log_expit(u), special.log_expit(-u)]
        density = np.exp(a * logs[0] + b * logs[1] - special.betaln(a, b))
    found = width * (_WEIGHTS * density * density_ratio(orders, shapes, logs, special.polygamma)).sum(0)
    is_valid = np.all([shape > 0 for shape in shapes], axis=0)
    return np.where(is_valid, np.where((x == 0) | (x == (np.inf if b is None else 1)), 0, found), np.nan)


def _evaluated(orders: tuple[int, ...], *arrays: NDArray) -> NDArray:
    inputs = np.broadcast_arrays(*arrays)
    *shapes, x = [array.astype(np.float64).ravel() for array in inputs]
    result = np.empty(x.size, arrays[0].dtype)
    with np.errstate(all="ignore"):
        for start in range(0, x.size, _ELEMENTS_AT_ONCE):
            part = slice(start, start + _ELEMENTS_AT_ONCE)
            result[part] = _tail_integral(orders, x[part], *[shape[part] for shape in shapes])
    return result.reshape(inputs[0].shape)


def _check(*inputs: Any, orders: tuple[int, ...]) -> None:
    require_same_dtype(*inputs)
    require_inexact(inputs[0])
    if dtypes.is_complex(inputs[0].dtype):
        raise InvalidTypeError("the inputs must be real")
    if len(orders) not in (1, 2) or len(inputs) != len(orders) + 1 or min(orders) < 0 or not any(orders):
        raise ValueError("it takes one shape or two, an order for each, and the point")


@kernel("ShapeDerivative", portable=False)
def shape_derivative(*arrays: Array, orders: tuple[int, ...]) -> Array:
    _check(*arrays, orders=orders)
    inputs = broadcast(*arrays)
    spec = spec_of(inputs[0].shape, inputs[0].dtype)
    return called_back(lambda *xs: [_evaluated(orders, *xs)], [spec], "broadcast_all", *inputs)[0]


@host_version("ShapeDerivative")
def shape_derivative_on_host(*specs: Spec, orders: tuple[int, ...]) -> HostFunction:
    _check(*specs, orders=orders)
    return functools.partial(_evaluated, orders)
