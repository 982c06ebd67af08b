"""The kernel of the maximum by group."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from unified_api.backends.host.arrays import lies_within
from unified_api.backends.host.indexing import elements_of_rows
from unified_api.backends.kernels.gathering import valid_index
from unified_api.backends.kernels.requirements import Requirement
from unified_api.backends.kernels.table import REALS, Array, HostFunction, host_version, kernel
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.core.handle import Handle, NDArray
from unified_api.core.spec import Spec
from unified_api.ops.indexing.gathering import Bounds, check_range


def _lowest(data: Any, ids: Any) -> NDArray:
    """The maximum of no elements of `data`."""
    if data.dtype not in REALS or not dtypes.is_integer(ids.dtype):
        raise InvalidTypeError("the data must be real numbers, and the ids integers")
    if ids.ndim != 1 or data.shape[:1] != ids.shape:
        raise ValueError("there must be one id for each row of the data")
    return np.array(-np.inf if dtypes.is_inexact(data.dtype) else np.iinfo(data.dtype).min, data.dtype)


def _check(data: Handle, ids: Handle, *, num_segments: int) -> None:
    check_range(ids.numpy(), num_segments, Bounds.FROM_THE_FRONT)


def _requires(data: Spec, ids: Spec, *, num_segments: int) -> list[Requirement]:
    return [valid_index(1, num_segments, 0, Bounds.FROM_THE_FRONT)]


@kernel("UnsortedSegmentMax", portable=False, check=_check, checked=lambda *specs, **attrs: (1,), requires=_requires)
def segment_max(data: Array, ids: Array, *, num_segments: int) -> Array:
    lowest = _lowest(data, ids)
    result = jnp.full((num_segments, *data.shape[1:]), lowest)
    if not result.size:
        return result
    # As for a scatter, an id out of range spoils the whole result.
    is_valid = jnp.all((ids >= 0) & (ids <= np.array(min(num_segments - 1, np.iinfo(ids.dtype).max), ids.dtype)))
    spoilt = np.array(np.nan, data.dtype) if dtypes.is_inexact(data.dtype) else lowest
    return jnp.where(is_valid, result.at[ids.astype(np.int32)].max(data), spoilt)


@host_version("UnsortedSegmentMax")
def segment_max_on_host(data: Spec, ids: Spec, *, num_segments: int) -> HostFunction:
    lowest = _lowest(data, ids)

    def run(data: NDArray, ids: NDArray) -> NDArray:
        result = np.full((num_segments, *data.shape[1:]), lowest)
        if ids.size and not lies_within(ids, 0, num_segments - 1):
            return np.full_like(result, np.nan) if dtypes.is_inexact(data.dtype) else result
        places = elements_of_rows(ids.astype(np.intp, copy=False), num_segments, result.size // max(num_segments, 1))
        np.maximum.at(result.reshape(-1), places, data.ravel())
        return result

    return run
