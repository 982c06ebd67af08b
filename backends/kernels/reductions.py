"""Kernels of reductions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from unified_api.backends.host import arrays, reducing
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import is_on_host, lax, on_numpy, xp
from unified_api.backends.kernels.table import (
    FLOATS,
    REALS,
    Array,
    HostFunction,
    host_version,
    kernel,
    require_inexact,
    require_same_dtype,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.core.spec import Spec

Axis = int | tuple[int, ...] | None


def reduction(op_type: str, function: Callable[..., Array]) -> None:
    @kernel(op_type)
    def run(x: Array, *, axis: Axis = None, keep_dims: bool = False) -> Array:
        return function(x, axis=axis, keepdims=keep_dims)


def require_ordered(x: Array) -> None:
    if dtypes.is_complex(x.dtype):
        raise InvalidTypeError("complex numbers have no order; take ua.abs or ua.real of them first")


def _require_candidates(x: Array, axis: Axis) -> None:
    require_ordered(x)
    if 0 in (x.shape if axis is None else [x.shape[at] for at in reducing.axes_of(axis, x.ndim)]):
        raise ValueError("an empty axis has no largest or smallest element; reduce over axes of size 1 or more")


def _accumulated(function: Callable[..., Array], x: Array, axis: Axis, keepdims: bool) -> Array:
    wide = widened(x)
    return function(wide, axis, wide.dtype, keepdims=keepdims).astype(x.dtype)


def _mean(x: Array, axis: Axis, keepdims: bool) -> Array:
    require_inexact(x)
    return xp.mean(widened(x), axis, keepdims=keepdims).astype(x.dtype)


def _extremum(function: Callable[..., Array], x: Array, axis: Axis, keepdims: bool) -> Array:
    _require_candidates(x, axis)
    result = function(x, axis, keepdims=keepdims)
    if not dtypes.is_inexact(x.dtype) or is_on_host():
        return result
    # On the CPU, XLA's reduction of a large array passes over NaN. A sum of squares finds it sooner than `any` does.
    return xp.where(xp.isnan(xp.sum(widened(x) ** 2, axis, keepdims=keepdims)), np.nan, result)


def magnitude(x: Array, axis: Axis) -> Array:
    """A power of two near the largest element, by which `x` can be divided exactly. It has no derivative."""
    parts = xp.maximum(abs(x.real), abs(x.imag)) if dtypes.is_complex(x.dtype) else abs(x)
    largest = xp.max(widened(parts), axis, keepdims=True, initial=0)
    limits = np.finfo(largest.dtype)
    # Both the power and its reciprocal must be normal numbers, since XLA flushes the others to zero.
    exponent = xp.clip(lax.bitcast_convert_type(largest, f"int{limits.bits}") >> limits.nmant, 1, 2 * limits.maxexp - 3)
    power = lax.bitcast_convert_type(exponent << limits.nmant, largest.dtype)
    return xp.where((largest == 0) | ~xp.isfinite(largest), 1, power)


def _scaled_norm(x: Array, axis: Axis) -> tuple[Array, Array, Array]:
    """`x` over a scale at which its squares neither overflow nor vanish, the norm of that, and the scale."""
    require_inexact(x)
    scale = magnitude(widened(x), axis)
    # The barrier keeps XLA from merging this division with a later one.
    scaled = lax.optimization_barrier(widened(x) / scale)
    squares = xp.square(scaled.real) + xp.square(scaled.imag) if dtypes.is_complex(x.dtype) else xp.square(scaled)
    return scaled, xp.sqrt(xp.sum(squares, axis, keepdims=True)), scale


def _euclidean_norm(x: Array, axis: Axis, keepdims: bool) -> Array:
    _, norm, scale = _scaled_norm(x, axis)
    result = (norm * scale).astype(dtypes.real_of(x.dtype))
    return result if keepdims else xp.squeeze(result, axis)


reduction("Sum", functools.partial(_accumulated, xp.sum))
reduction("Prod", functools.partial(_accumulated, xp.prod))
reduction("Mean", _mean)
reduction("Max", functools.partial(_extremum, xp.max))
reduction("Min", functools.partial(_extremum, xp.min))
reduction("EuclideanNorm", _euclidean_norm)
reduction("Any", xp.any)
reduction("All", xp.all)


@host_version("Sum", any_size=True)
def _sum_on_host(x: Spec, *, axis: Axis = None, keep_dims: bool = False) -> HostFunction | None:
    if x.dtype not in FLOATS:
        return None
    axes = reducing.axes_of(axis, x.ndim)
    if all(x.shape[at] == 1 for at in axes):
        return operator.methodcaller("squeeze", () if keep_dims else axes)
    if x.ndim == 2 and len(axes) == 1 and 1 < x.shape[axes[0]] < arrays.SMALL:
        ones = reducing.ONES[x.dtype]
        total = (lambda x: x.dot(ones[: x.shape[1]])) if axes[0] else lambda x: ones[: len(x)].dot(x)
        kept = (slice(None), None) if axes[0] else None
        return (lambda x: total(x)[kept]) if keep_dims else total
    if x.size < arrays.SMALL or (len(axes) == x.ndim and x.size < 8 * arrays.SMALL):
        return lambda x: reducing.add_up(x, axes, None, None, keep_dims)
    return lambda x: reducing.total(x, axes, keep_dims)


@host_version("Mean", any_size=True)
def _mean_on_host(x: Spec, *, axis: Axis = None, keep_dims: bool = False) -> HostFunction | None:
    total = _sum_on_host(x, axis=axis, keep_dims=keep_dims)
    if total is None or not x.size:
        return None
    return lambda x: (sums := total(x)) / (x.size // sums.size)


def _extremum_on_host(ufunc: np.ufunc, x: Spec, *, axis: Axis = None, keep_dims: bool = False) -> HostFunction | None:
    return (lambda x: reducing.reduced(ufunc, x, axis, keep_dims)) if x.dtype in REALS else None


host_version("Max", any_size=True)(functools.partial(_extremum_on_host, np.maximum))
host_version("Min", any_size=True)(functools.partial(_extremum_on_host, np.minimum))


@kernel("UnitVector")
def unit_vector(x: Array, *, axis: Axis = None) -> Array:
    """`x` over its Euclidean norm; zero stays zero."""
    scaled, norm, _ = _scaled_norm(x, axis)
    return (scaled / xp.where(norm == 0, 1, norm)).astype(x.dtype)


def _plain_norms(x: HostArray, axis: Axis) -> HostArray | None:
    """With the axes kept. None if a square may have overflowed or vanished, or if a norm is zero."""
    squares = reducing.total_of_products(x, x, axis)
    return np.sqrt(squares) if arrays.lies_within(squares, 1e-24, 1e36) else None


@host_version("EuclideanNorm", any_size=True)
def _euclidean_norm_on_host(x: Spec, *, axis: Axis = None, keep_dims: bool = False) -> HostFunction | None:
    def run(x: HostArray) -> HostArray:
        if (norms := _plain_norms(x, axis)) is None:
            return on_numpy(_euclidean_norm, axis=axis, keepdims=keep_dims)(x)
        return norms if keep_dims else norms.squeeze(axis)

    return run if x.dtype in FLOATS and x.size > 1 else None


@host_version("UnitVector", any_size=True)
def _unit_vector_on_host(x: Spec, *, axis: Axis = None) -> HostFunction | None:
    def run(x: HostArray) -> HostArray:
        return on_numpy(unit_vector, axis=axis)(x) if (norms := _plain_norms(x, axis)) is None else x / norms

    return run if x.dtype in FLOATS and x.size > 1 else None


@kernel("Center")
def center(x: Array, *, axis: tuple[int, ...]) -> Array:
    """`x` less its mean. Constant data gives exact zeros, though its mean may be rounded."""
    require_inexact(x)
    if x.size == 0:
        return x
    wide = widened(x)
    first = wide[tuple(slice(0, 1) if number in axis else slice(None) for number in range(x.ndim))]
    is_constant = xp.all(wide == first, axis, keepdims=True)
    shifted = wide - xp.where(is_constant, first, 0)
    return (shifted - xp.mean(shifted, axis, keepdims=True)).astype(x.dtype)


@host_version("Center", any_size=True)
def _center_on_host(x: Spec, *, axis: tuple[int, ...]) -> HostFunction | None:
    average: Any = _mean_on_host(x, axis=axis, keep_dims=True)
    first = tuple([slice(1 if at in axis else None) for at in range(x.ndim)])
    last = tuple([slice(-1 if at in axis else None, None) for at in range(x.ndim)])

    def run(x: HostArray) -> HostArray:
        # Data whose two ends differ is not constant.
        return on_numpy(center, axis=axis)(x) if np.count_nonzero(x[first] == x[last]) else x - average(x)

    return run if average else None


@kernel("Winners")
def winners(x: Array, *, axis: Axis, keep_dims: bool, largest: bool) -> tuple[Array, Array]:
    """Which elements are the largest (or smallest), and how many share each place. NaN beats every number."""
    # Fusion might otherwise compute `x` twice, rounded differently, so that nothing equals its extremum.
    x = lax.optimization_barrier(x)
    wins = (x == _extremum(xp.max if largest else xp.min, x, axis, True)) | xp.isnan(x)
    return wins, xp.sum(wins, axis, dtypes.accumulator_of(x.dtype), keepdims=keep_dims)


def _position(op_type: str, function: Callable[..., Array], method: str) -> None:
    @kernel(op_type)
    def run(x: Array, *, axis: int | None = None, keep_dims: bool = False, output_type: Any = dtypes.int32) -> Array:
        _require_candidates(x, axis)
        if axis is None:
            return function(x.reshape(-1), 0, output_type).reshape((1,) * x.ndim if keep_dims else ())
        index = function(x, range(x.ndim)[axis], output_type)
        return xp.expand_dims(index, axis) if keep_dims else index

    @host_version(op_type, any_size=True)
    def on_host(
        x: Spec, *, axis: int | None = None, keep_dims: bool = False, output_type: Any = dtypes.int32
    ) -> HostFunction | None:
        find = operator.methodcaller(method, axis, keepdims=keep_dims)
        return (lambda x: find(x).astype(output_type)) if x.dtype in FLOATS and x.size and x.ndim else None


_position("ArgMax", lax.argmax, "argmax")
_position("ArgMin", lax.argmin, "argmin")


@kernel("Shift")
def shift(x: Array, *, axis: int, reverse: bool = False, fill: int = 0) -> Array:
    """Each element moved one place on along the axis (with `reverse`, back), and `fill` in the place left free."""
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (-1, 1, 0) if reverse else (1, -1, 0)
    return lax.pad(x, np.array(fill, x.dtype), padding) if x.size else x


def _running(op_type: str, function: Callable[..., Array], identity: int) -> None:
    @kernel(op_type)
    def run(x: Array, *, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Array:
        if exclusive:
            x = shift(x, axis=axis, reverse=reverse, fill=identity)
        return function(widened(x), range(x.ndim)[axis], reverse).astype(x.dtype)


_running("Cumsum", lax.cumsum, 0)
_running("Cumprod", lax.cumprod, 1)


@kernel("LinearRecurrence")
def linear_recurrence(a: Array, b: Array, *, axis: int, reverse: bool = False) -> Array:
    """`y[i] = a[i] * y[i - 1] + b[i]` along the axis; with `reverse`, from the far end."""
    require_same_dtype(a, b)

    def compose(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * second[0], second[0] * first[1] + second[1]

    result: Array = lax.associative_scan(
        compose, (widened(a), widened(b)), reverse, normalize_axis_index(axis, b.ndim)
    )[1]
    return result.astype(b.dtype)
