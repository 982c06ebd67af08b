"""Kernels that read and write a strided window; ops/slicing.py describes their attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import Array, broadcast_to, kernel, require_same_dtype
from unified_api.core.spec import Shape

_Window = Sequence[tuple[int | None, int, int]]


def _corner(window: _Window, starts: Sequence[Array]) -> list[Any]:
    given = iter(starts)
    return [next(given) if start is None else np.int32(start) for start, _, _ in window]


def _extents(window: _Window) -> list[int]:
    return [max(0, (count - 1) * abs(step) + 1) for _, count, step in window]


def _in_order(x: Array, window: _Window) -> Array:
    backwards = [axis for axis, (_, _, step) in enumerate(window) if step < 0]
    return lax.rev(x, backwards) if backwards else x


def _unsqueezed(values: Array, window: _Window) -> Array:
    return _in_order(lax.reshape(values, [count for _, count, _ in window]), window)


@kernel("StridedSlice")
def strided_slice(x: Array, *starts: Array, window: _Window, shape: Shape) -> Array:
    corner, extents = _corner(window, starts), _extents(window)
    if starts:
        x = lax.dynamic_slice(x, corner, extents, allow_negative_indices=False)
    first = [0 if starts else int(start) for start in corner]
    last = [start + extent for start, extent in zip(first, extents, strict=True)]
    x = lax.slice(x, first, last, [abs(step) for _, _, step in window])
    return lax.reshape(_in_order(x, window), shape)


@kernel("StridedSliceGrad")
def strided_slice_grad(values: Array, *starts: Array, window: _Window, shape: Shape) -> Array:
    values, zero = _unsqueezed(values, window), np.zeros((), values.dtype)
    corner, gaps = _corner(window, starts), [abs(step) - 1 for _, _, step in window]
    if starts:
        spread = lax.pad(values, zero, [(0, 0, gap) for gap in gaps]) if any(gaps) else values
        return lax.dynamic_update_slice(xp.zeros(shape, values.dtype), spread, corner, allow_negative_indices=False)
    axes = zip(map(int, corner), _extents(window), shape, gaps, strict=True)
    return lax.pad(values, zero, [(start, size - start - extent, gap) for start, extent, size, gap in axes])


@kernel("TensorStridedSliceUpdate")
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
