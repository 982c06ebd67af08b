"""Kernels that join arrays and take them apart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from unified_api.backends.host.lax import splitting
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import (
    EVERY_DTYPE,
    Array,
    HostFunction,
    host_version,
    kernel,
    require_same_dtype,
)
from unified_api.core.spec import Spec

kernel("Split", portable=False, slowness=1)(lambda x, *, sizes, axis: lax.split(x, sizes, axis))


@host_version("Split", any_size=True)
def _split_on_host(x: Spec, *, sizes: Sequence[int], axis: int) -> HostFunction | None:
    return splitting(sizes, range(x.ndim)[axis]) if x.dtype in EVERY_DTYPE else None


@kernel("Pack")
def pack(*arrays: Array, axis: int = 0) -> Array:
    require_same_dtype(*arrays)
    return xp.stack(arrays, axis)


@host_version("Pack", any_size=True)
def _pack_on_host(first: Spec, *others: Spec, axis: int = 0) -> HostFunction | None:
    if axis != 0 or first.dtype not in EVERY_DTYPE or any(x is not first for x in others):
        return None
    return lambda *parts: np.array(parts, first.dtype)


@kernel("Unpack")
def unpack(x: Array, *, axis: int = 0) -> Sequence[Array]:
    return xp.unstack(x, axis=axis)


@kernel("ConcatV2")
def concat(*arrays: Array, axis: int) -> Array:
    require_same_dtype(*arrays)
    return xp.concatenate(arrays, axis)


@host_version("ConcatV2", any_size=True)
def _concat_on_host(*specs: Spec, axis: int) -> HostFunction | None:
    require_same_dtype(*specs)
    return (lambda *parts: np.concatenate(parts, axis)) if specs[0].dtype in EVERY_DTYPE else None
