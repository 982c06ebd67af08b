"""Kernels of pooling, on channels-last inputs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, indexing
from unified_api.backends.host import windows as host_windows
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import either, lax, on_numpy, xp
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    HostFunction,
    host_version,
    kernel,
    require_inexact,
    require_same_dtype,
    widened,
)
from unified_api.backends.kernels.windows import Padding, Windows, windows_of
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.core.spec import Shape, Spec

_added_at = either(
    lambda x, index, values: x.at[index].add(values, mode="promise_in_bounds"),
    functools.partial(indexing.applied_at, np.add),
)
_taken_at = either(lambda x, index: x.at[index].get(mode="promise_in_bounds"), lambda x, index: x[index])


def _windows(sizes: Shape, window: Shape, strides: Shape, padding: Padding) -> Windows:
    windows = windows_of(sizes, window, strides, padding)
    if any(max(ends) >= size for ends, size in zip(windows.pads, window, strict=True)):
        raise ValueError("the padding must be smaller than the window, or some window would hold nothing")
    return windows


def _reduced(operands: Any, initial: Any, combine: Callable[..., Any], windows: Windows) -> Any:
    pads = ((0, 0), *windows.pads, (0, 0))
    return lax.reduce_window(operands, initial, combine, (1, *windows.window, 1), (1, *windows.strides, 1), pads)


def _lowest(x: Array) -> Any:
    if dtypes.kind(x.dtype) not in (dtypes.INTEGER, dtypes.FLOATING):
        raise InvalidTypeError("the input must be real; cast it first")
    return np.array(np.iinfo(x.dtype).min if dtypes.is_integer(x.dtype) else -np.inf, x.dtype)


@kernel("MaxPool", slowness=5)
def max_pool(x: Array, *, window: Shape, strides: Shape, padding: Padding) -> Array:
    pooled: Array = _reduced(x, _lowest(x), lax.max, _windows(x.shape[1:-1], window, strides, padding))
    return pooled


def _flat(x: Array) -> Array:
    return x.reshape(x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1])


def _winners(x: Array, windows: Windows) -> tuple[Array, Array, Array]:
    """An index into `_flat(x)` of the maximum of each window: the first of several, and NaN before any number."""

    def better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        is_a = (a[0] > b[0]) | xp.isnan(a[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return lax.select(is_a, a[0], b[0]), lax.select(is_a, a[1], b[1])

    places = lax.broadcasted_iota(dtypes.int32, _flat(x).shape, 1).reshape(x.shape)
    nowhere = np.int32(np.iinfo(np.int32).max)
    _, place = _reduced((lax.stop_gradient(x), places), (_lowest(x), nowhere), better, windows)
    image, channel = (lax.broadcasted_iota(dtypes.int32, place.shape, axis) for axis in (0, x.ndim - 1))
    return image, place, channel


@kernel("MaxPoolGrad", slowness=5)
def max_pool_grad(x: Array, gradients: Array, *, window: Shape, strides: Shape, padding: Padding) -> Array:
    require_same_dtype(x, gradients)
    winners, g = _winners(x, _windows(x.shape[1:-1], window, strides, padding)), widened(gradients)
    if g.shape[-1:] != x.shape[-1:]:
        raise ValueError("the gradient must have the input's channels")
    zeros = xp.zeros(_flat(x).shape, g.dtype)
    return _added_at(zeros, winners, g).reshape(x.shape).astype(x.dtype)


@host_version("MaxPoolGrad")
def _max_pool_grad_on_host(x: Spec, gradients: Spec, **attrs: Any) -> HostFunction | None:
    windows = _windows(x.shape[1:-1], **attrs)
    pads, axes = [(0, 0), *windows.pads, (0, 0)], zip(windows.window, windows.counts, windows.strides, strict=True)
    along = [[slice(at, at + (count - 1) * step + 1, step) for at in range(size)] for size, count, step in axes]
    taps = [(slice(None), *tap) for tap in itertools.product(*along)]
    inside = (slice(None), *[slice(low, low + n) for (low, _), n in zip(windows.pads, windows.sizes, strict=True)])

    def run(x: HostArray, gradients: HostArray) -> HostArray:
        wide = host_windows.padded(x, -np.inf, pads)
        views = [np.ascontiguousarray(wide[tap]) for tap in taps]
        maxima = functools.reduce(np.maximum, views)
        is_open = maxima > -np.inf
        if not is_open.all():
            return on_numpy(max_pool_grad, **attrs)(x, gradients)
        result = np.zeros(wide.shape, x.dtype)
        for tap, view in zip(taps, views, strict=True):
            wins = (view == maxima) & is_open
            is_open ^= wins
            result[tap] += arrays.kept(wins, gradients)
        return result[inside]

    fits = gradients.shape == (x.shape[0], *windows.counts, x.shape[-1]) and min(map(min, pads)) >= 0
    return run if fits and x.dtype is gradients.dtype and x.dtype in FLOATS and len(taps) <= 16 else None


@kernel("MaxPoolGradGrad", slowness=5)
def max_pool_grad_grad(x: Array, values: Array, *, window: Shape, strides: Shape, padding: Padding) -> Array:
    """Of `values`, the elements at which `x` has its maxima."""
    winners = _winners(x, _windows(x.shape[1:-1], window, strides, padding))
    return _taken_at(_flat(values), winners)


def _divided_by_counts(x: Array, windows: Windows) -> Array:
    """Padding does not count towards an average."""
    counts = []
    for axis, (low, _) in enumerate(windows.pads):
        starts = np.arange(windows.counts[axis]) * windows.strides[axis] - low
        counts.append(np.minimum(starts + windows.window[axis], windows.sizes[axis]) - np.maximum(starts, 0))
    return x / functools.reduce(np.multiply.outer, counts).astype(x.dtype)[None, ..., None]


@kernel("AvgPool", slowness=5)
def avg_pool(x: Array, *, window: Shape, strides: Shape, padding: Padding, sums: bool = False) -> Array:
    """With `sums`, each window's sum, which its average times its size would give only after two roundings."""
    require_inexact(x)
    windows, wide = _windows(x.shape[1:-1], window, strides, padding), widened(x)
    total: Array = _reduced(wide, np.zeros((), wide.dtype), lax.add, windows)
    return (total if sums else _divided_by_counts(total, windows)).astype(x.dtype)


@kernel("AvgPoolGrad", slowness=5)
def avg_pool_grad(
    gradients: Array, *, sizes: Shape, window: Shape, strides: Shape, padding: Padding, sums: bool = False
) -> Array:
    """`sizes` are the spatial ones of the result."""
    windows = _windows(sizes, window, strides, padding)
    shares = widened(gradients) if sums else _divided_by_counts(widened(gradients), windows)
    zero = np.zeros((), shares.dtype)
    if window == strides:
        # The windows do not overlap, so each share is only repeated.
        for axis, size in enumerate(window, 1):
            shares = xp.repeat(shares, size, axis)
        config = [(-low, -high, 0) for low, high in windows.tight_pads]
        return lax.pad(shares, zero, [(0, 0, 0), *config, (0, 0, 0)]).astype(gradients.dtype)
    config = [(low, high, step - 1) for (low, high), step in zip(windows.transposed_pads, strides, strict=True)]
    spread = lax.pad(shares, zero, [(0, 0, 0), *config, (0, 0, 0)])
    total: Array = _reduced(spread, zero, lax.add, windows_of(spread.shape[1:-1], window, (1,) * len(sizes), "VALID"))
    return total.astype(gradients.dtype)
