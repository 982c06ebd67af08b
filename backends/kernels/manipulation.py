"""Kernels that change shape, order and dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, reducing
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import (
    EVERY_DTYPE,
    Array,
    HostFunction,
    broadcast_to,
    host_version,
    kernel,
)
from unified_api.core import dtypes
from unified_api.core.spec import Shape, Spec

kernel("Reshape")(lambda x, *, shape: xp.reshape(x, shape))
kernel("ExpandDims")(lambda x, *, axis: xp.expand_dims(x, axis))
kernel("Transpose")(lambda x, *, perm: lax.transpose(x, perm))
kernel("BroadcastTo")(lambda x, *, shape: broadcast_to(x, shape))
kernel("ReverseV2")(lambda x, *, axis: lax.rev(x, axis))


@kernel("Cast", is_elementwise=True)
def cast(x: Array, *, dtype: Any) -> Array:
    if dtype == dtypes.bool_:
        return lax.ne(x, xp.zeros_like(x))
    if dtypes.is_complex(x.dtype) and not dtypes.is_complex(dtype):
        x = lax.real(x)
    return lax.convert_element_type(x, dtype)


@kernel("Roll")
def roll(x: Array, shift: Array, *, axis: int) -> Array:
    """`shift` is from 0 to the size of the axis."""
    size = x.shape[axis]
    twice = lax.concatenate([x, x], axis)
    return lax.dynamic_slice_in_dim(twice, np.int32(size) - shift, size, axis, allow_negative_indices=False)


# On the host


@host_version("Reshape", any_size=True)
def _reshape_on_host(x: Spec, *, shape: Shape) -> HostFunction | None:
    # NumPy takes any negative size for -1.
    return operator.methodcaller("reshape", shape) if x.dtype in EVERY_DTYPE and min(shape, default=0) >= -1 else None


@host_version("ExpandDims", any_size=True)
def _expand_dims_on_host(x: Spec, *, axis: Any) -> HostFunction | None:
    if not isinstance(axis, int | tuple):
        return None
    rank = x.ndim + (len(axis) if isinstance(axis, tuple) else 1)
    new = reducing.axes_of(axis, rank)
    index = (*[None if at in new else slice(None) for at in range(rank)], ...)
    return operator.itemgetter(index) if x.dtype in EVERY_DTYPE else None


@host_version("Transpose", any_size=True)
def _transpose_on_host(x: Spec, *, perm: Sequence[int]) -> HostFunction | None:
    return operator.methodcaller("transpose", perm) if x.dtype in EVERY_DTYPE and min(perm, default=0) >= 0 else None


@host_version("BroadcastTo", any_size=True)
def _broadcast_to_on_host(x: Spec, *, shape: Shape) -> HostFunction | None:
    if x.dtype not in EVERY_DTYPE or x.ndim > len(shape):
        return None
    if math.prod(shape) < 16 * arrays.SMALL:
        return lambda x: arrays.filled(shape, x)
    return lambda x: np.broadcast_to(x, shape)


@host_version("Cast", any_size=True)
def _cast_on_host(x: Spec, *, dtype: Any) -> HostFunction | None:
    is_plain = dtypes.BOOLEAN <= dtypes.kind(x.dtype) <= dtypes.kind(dtype)
    return operator.methodcaller("astype", dtype) if is_plain else None
