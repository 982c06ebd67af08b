"""Kernels that imported JAX code needs, since our own ops are stricter or less general.

A gather or scatter has XLA's `layout`: the window axes, the collapsed axes, the axis of each index, and the batching
axes of the operand and of the indices. `sizes` is the shape of a window. `mode` says what an index out of range does.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unified_api.backends.kernels.namespaces import lax
from unified_api.backends.kernels.table import EVERY_DTYPE, REALS, Array, HostFunction, host_version, kernel
from unified_api.core.dtypes import NDArray
from unified_api.core.spec import Shape, Spec

_SCATTERS = {"set": lax.scatter, "add": lax.scatter_add, "min": lax.scatter_min, "max": lax.scatter_max}
_UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}


@kernel("Iota")
def iota(*, shape: Shape, axis: int, dtype: Any) -> Array:
    return lax.broadcasted_iota(dtype, shape, axis)


@kernel("XlaGather", portable=False)
def gather(x: Array, indices: Array, *, layout: tuple[Shape, ...], sizes: Shape, mode: str, fill: Any) -> Array:
    return lax.gather(x, indices, lax.GatherDimensionNumbers(*layout), sizes, mode=mode, fill_value=fill)


@kernel("XlaScatter", portable=False)
def scatter(
    x: Array, indices: Array, updates: Array, *, layout: tuple[Shape, ...], sizes: Shape, mode: str, combine: str
) -> Array:
    return _SCATTERS[combine](x, indices, updates, lax.ScatterDimensionNumbers(*layout), mode=mode)


def _positions(shape: Shape, indices: NDArray, layout: tuple[Shape, ...], sizes: Shape) -> tuple[NDArray, NDArray]:
    """For each element of each window, clipped into range: its flat position, and whether it needed no clipping."""
    window_axes, collapsed, indexed, batching, index_batching = layout
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    starts = indices.astype(np.int64)
    clipped = np.clip(starts, 0, np.array([shape[axis] - sizes[axis] for axis in indexed], np.int64))
    corners = clipped @ np.array([strides[axis] for axis in indexed], np.int64)
    for axis, at in zip(batching, index_batching, strict=True):
        corners = corners + _steps(corners.ndim, at, shape[axis], strides[axis])
    positions = np.expand_dims(corners, window_axes)
    spanned = [axis for axis in range(len(shape)) if axis not in collapsed + batching]
    for axis, at in zip(spanned, window_axes, strict=True):
        positions = positions + _steps(positions.ndim, at, sizes[axis], strides[axis])
    return positions, np.expand_dims((clipped == starts).all(-1), window_axes)


def _steps(rank: int, axis: int, count: int, stride: int) -> NDArray:
    return (np.arange(count) * stride).reshape([count if at == axis else 1 for at in range(rank)])


@host_version("XlaGather")
def _(x: Spec, indices: Spec, *, layout: tuple[Shape, ...], sizes: Shape, mode: str, fill: Any) -> HostFunction | None:
    def read(x: NDArray, indices: NDArray) -> NDArray:
        positions, is_inside = _positions(x.shape, indices, layout, sizes)
        found = np.asarray(x.reshape(-1)[positions])
        return found if mode != "fill" or is_inside.all() else np.where(is_inside, found, np.asarray(fill, x.dtype))

    return read if x.size and x.dtype in EVERY_DTYPE and (mode != "fill" or fill is not None) else None


@host_version("XlaScatter")
def _(
    x: Spec, indices: Spec, updates: Spec, *, layout: tuple[Shape, ...], sizes: Shape, mode: str, combine: str
) -> HostFunction | None:
    def write(x: NDArray, indices: NDArray, updates: NDArray) -> NDArray:
        positions, is_inside = _positions(x.shape, indices, layout, sizes)
        # What is dropped goes to one more element at the end.
        positions = (positions if mode == "clip" else np.where(is_inside, positions, x.size)).reshape(-1)
        result = np.append(x, np.zeros((), x.dtype))
        if combine == "set":
            result[positions] = updates.reshape(-1)
        else:
            _UFUNCS[combine].at(result, positions, updates.reshape(-1))
        return result[:-1].reshape(x.shape)

    return write if x.size and x.dtype in (REALS if combine in ("min", "max") else EVERY_DTYPE) else None


@kernel("JaxEffect", infer=lambda *specs, function: function.output_specs, is_foreign=True, has_effects=True)
def jax_effect(*arrays: Array, function: Any) -> Any:
    """A `JaxFunction` that must run though nothing uses its results, as `jax.debug.print` must."""
    return function(*arrays)
