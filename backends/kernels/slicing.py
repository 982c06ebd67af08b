"""Kernels that read and write a strided window; ops/slicing.py describes their attributes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from unified_api.backends.host import arrays
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import (
    EVERY_DTYPE,
    Array,
    HostFunction,
    broadcast_to,
    host_version,
    in_place_version,
    kernel,
    require_same_dtype,
)
from unified_api.core import dtypes
from unified_api.core.spec import Shape, Spec

_Window = Sequence[tuple[int | None, int, int]]


def _corner(window: _Window, starts: Sequence[Array]) -> list[Any]:
    if len(starts) != sum(start is None for start, _, _ in window):
        raise TypeError("give one input for each start that the window leaves open")
    given = iter(starts)
    return [next(given) if start is None else np.int32(start) for start, _, _ in window]


def _extents(window: _Window) -> list[int]:
    return [max(0, (count - 1) * abs(step) + 1) for _, count, step in window]


def _in_order(x: Array, window: _Window) -> Array:
    backwards = [axis for axis, (_, _, step) in enumerate(window) if step < 0]
    return lax.rev(x, backwards) if backwards else x


def _unsqueezed(values: Array, window: _Window) -> Array:
    return _in_order(values.reshape([count for _, count, _ in window]), window)


@kernel("StridedSlice", portable=False, slowness=1)
def strided_slice(x: Array, *starts: Array, window: _Window, shape: Shape) -> Array:
    corner, extents = _corner(window, starts), _extents(window)
    if starts:
        x = lax.dynamic_slice(x, corner, extents, allow_negative_indices=False)
    first = [0 if starts else int(start) for start in corner]
    last = [start + extent for start, extent in zip(first, extents, strict=True)]
    x = lax.slice(x, first, last, [abs(step) for _, _, step in window])
    return lax.reshape(_in_order(x, window), shape)


@kernel("StridedSliceGrad", portable=False, slowness=1)
def strided_slice_grad(values: Array, *starts: Array, window: _Window, shape: Shape) -> Array:
    values, zero = _unsqueezed(values, window), np.zeros((), values.dtype)
    corner, gaps = _corner(window, starts), [abs(step) - 1 for _, _, step in window]
    if starts:
        spread = lax.pad(values, zero, [(0, 0, gap) for gap in gaps]) if any(gaps) else values
        return lax.dynamic_update_slice(xp.zeros(shape, values.dtype), spread, corner, allow_negative_indices=False)
    axes = zip(map(int, corner), _extents(window), shape, gaps, strict=True)
    return lax.pad(values, zero, [(start, size - start - extent, gap) for start, extent, size, gap in axes])


@kernel("TensorStridedSliceUpdate", portable=False, slowness=1)
def strided_slice_update(x: Array, values: Array, *starts: Array, window: _Window, shape: Shape) -> Array:
    require_same_dtype(x, values)
    values = broadcast_to(values, shape)
    if all(abs(step) == 1 for _, _, step in window):
        corner = _corner(window, starts)
        return lax.dynamic_update_slice(x, _unsqueezed(values, window), corner, allow_negative_indices=False)
    covered, placed = (
        strided_slice_grad(part, *starts, window=window, shape=x.shape) for part in (xp.ones(shape, bool), values)
    )
    return lax.select(covered, placed, x)


# On the host


def _slice(start: int, count: int, step: int) -> slice:
    if step > 0 or not count:
        return slice(start, start + count * abs(step), abs(step))
    return slice(start - (count - 1) * step, start - 1 if start else None, step)


def window_index(window: _Window, sizes: Shape, starts: Iterable[HostArray]) -> tuple[Any, ...]:
    """The window as an index, which drops its axes of size 1. The starts are moved into range, as XLA's are."""
    if len(sizes) != len(window):
        raise ValueError("the window must have a span for each axis")
    index: list[Any] = []
    given = iter(starts)
    for start, count, step in window:
        size = sizes[len(index)]
        last = size - count if step == 1 or not count else size - (count - 1) * abs(step) - 1
        if start is None:
            start = next(given).__index__()
            if not 0 <= start <= last:
                start = 0 if start < 0 else last
        if not 0 <= start <= last:
            raise ValueError("the window must lie inside the array")
        index.append(start if count == 1 else slice(start, start + count) if step == 1 else _slice(start, count, step))
    return tuple(index)


def _require_starts(window: _Window, starts: Sequence[Spec]) -> None:
    # The starts that are attributes count as int32.
    dtype = starts[0].dtype if starts and len(starts) == len(window) else dtypes.int32
    expected = [(dtype, ()) for start, _, _ in window if start is None]
    if [(start.dtype, start.shape) for start in starts] != expected or dtype.kind not in "iu":
        raise TypeError("the starts must be integer scalars of one dtype")


@host_version("StridedSlice", any_size=True)
def _strided_slice_on_host(x: Spec, *starts: Spec, window: _Window, shape: Shape) -> HostFunction | None:
    _require_starts(window, starts)

    def run(x: HostArray, *starts: HostArray) -> HostArray:
        part = x[window_index(window, x.shape, starts)]
        if part.ndim:
            part = arrays.detached(part, x)
        return part if part.shape == shape else part.reshape(shape)

    return run if x.dtype in EVERY_DTYPE else None


@host_version("StridedSliceGrad", any_size=True)
def _strided_slice_grad_on_host(values: Spec, *starts: Spec, window: _Window, shape: Shape) -> HostFunction | None:
    _require_starts(window, starts)
    counts = [count for _, count, _ in window if count != 1]

    def run(values: HostArray, *starts: HostArray) -> HostArray:
        result = np.zeros(shape, values.dtype)
        result[window_index(window, shape, starts)] = values.reshape(counts)
        return result

    return run if values.dtype in EVERY_DTYPE else None


def _block(x: HostArray, window: _Window, starts: Sequence[HostArray], shape: Shape) -> HostArray:
    """Only axes of size 1 come and go, so this is a view."""
    return x[(*window_index(window, x.shape, starts), ...)].reshape(shape)


@in_place_version("TensorStridedSliceUpdate", any_size=True)
def _strided_slice_update_into(
    x: Spec, values: Spec, *starts: Spec, window: _Window, shape: Shape
) -> HostFunction | None:
    _require_starts(window, starts)
    if x.dtype is not values.dtype or x.dtype not in EVERY_DTYPE or values.ndim > len(shape):
        return None
    return lambda x, values, *starts: arrays.assignment(_block(x, window, starts, shape), ..., values)


@host_version("TensorStridedSliceUpdate", any_size=True)
def _strided_slice_update_on_host(
    x: Spec, values: Spec, *starts: Spec, window: _Window, shape: Shape
) -> HostFunction | None:
    """As `_strided_slice_update_into` on a copy, without the calls between: loops over elements are made of this."""
    _require_starts(window, starts)
    if x.dtype is not values.dtype or x.dtype not in EVERY_DTYPE or values.ndim > len(shape):
        return None

    def run(x: HostArray, values: HostArray, *starts: HostArray) -> HostArray:
        result = np.array(x, order="C")
        if values.ndim:
            _block(result, window, starts, shape)[...] = values
        else:
            result[window_index(window, x.shape, starts)] = values
        return result

    return run
