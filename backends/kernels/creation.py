"""Kernels that make new tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unified_api.backends.host import arrays
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import EVERY_DTYPE, Array, HostFunction, broadcast_to, host_version, kernel
from unified_api.core import dtypes
from unified_api.core.spec import Spec

# In elements. A larger array is a view of its one value, or zeros that the system has yet to map.
_MOST_FILLED = 1 << 16

kernel("ZerosLike")(lambda x: xp.zeros(x.shape, x.dtype))
kernel("OnesLike")(lambda x: xp.ones(x.shape, x.dtype))


@kernel("Fill")
def fill(value: Array, *, shape: tuple[int, ...]) -> Array:
    if value.ndim:
        raise ValueError("the value must be a scalar")
    return broadcast_to(value, shape)


@host_version("Fill", any_size=True)
def _fill_on_host(value: Spec, *, shape: tuple[int, ...]) -> HostFunction | None:
    def without_memory(value: HostArray) -> HostArray:
        return np.broadcast_to(value, shape) if any(value.tobytes()) else np.zeros(shape, value.dtype)

    if value.ndim or value.dtype not in EVERY_DTYPE:
        return None
    return without_memory if math.prod(shape) > _MOST_FILLED else lambda value: arrays.filled(shape, value)


@kernel("Shape")
def shape_of(x: Array, *, out_type: Any = dtypes.int32) -> Array:
    return xp.array(x.shape, out_type)


@kernel("Size")
def size_of(x: Array, *, out_type: Any = dtypes.int32) -> Array:
    return xp.array(x.size, out_type)


@kernel("DiagonalNumbers")
def diagonal_numbers(*, shape: tuple[int, int]) -> Array:
    """For each element of a matrix, how far above the main diagonal it lies."""
    return lax.broadcasted_iota(dtypes.int32, shape, 1) - lax.broadcasted_iota(dtypes.int32, shape, 0)


@host_version("DiagonalNumbers")
def _diagonal_numbers_on_host(*, shape: tuple[int, int]) -> HostFunction:
    """Each row is a window of one vector, so this takes no more memory than that."""
    rows, columns = shape
    return lambda: np.ndarray(shape, np.int32, np.arange(-rows, columns + 1, dtype=np.int32), 4 * rows, (-4, 4))
