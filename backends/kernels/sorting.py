"""Kernels that sort and search."""

from __future__ import annotations

import functools
from typing import Any

from unified_api.backends.host import sorting
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.reductions import require_ordered
from unified_api.backends.kernels.table import FLOATS, Array, HostFunction, host_version, kernel, require_same_dtype
from unified_api.core import dtypes
from unified_api.core.spec import Spec

# Up to this many candidates, comparing with each is quicker than sorting them.
_FEW_CANDIDATES = 32


@kernel("Sort")
def sort(x: Array, *, axis: int = -1, descending: bool = False) -> Array:
    require_ordered(x)
    return xp.sort(x, axis, descending=descending)


@kernel("ArgSort")
def argsort(x: Array, *, axis: int = -1, descending: bool = False, output_type: Any = dtypes.int32) -> Array:
    require_ordered(x)
    return xp.argsort(x, axis, descending=descending).astype(output_type)


@kernel("TopKV2")
def top_k(x: Array, *, k: int, axis: int = -1, index_type: Any = dtypes.int32) -> tuple[Array, Array]:
    require_ordered(x)
    values, indices = lax.top_k(xp.moveaxis(x, axis, -1), k)
    return xp.moveaxis(values, -1, axis), xp.moveaxis(indices, -1, axis).astype(index_type)


@host_version("TopKV2", any_size=True)
def _top_k_on_host(x: Spec, *, k: int, axis: int = -1, index_type: Any = dtypes.int32) -> HostFunction | None:
    is_plain = x.dtype in FLOATS and index_type == dtypes.int32
    return functools.partial(sorting.top_k, k=k, axis=axis) if is_plain else None


@kernel("SearchSorted")
def search_sorted(sequence: Array, values: Array, *, side: str = "left", out_type: Any = dtypes.int32) -> Array:
    require_same_dtype(sequence, values)
    require_ordered(sequence)
    return xp.searchsorted(sequence, values, side).astype(out_type)


@kernel("IsIn")
def is_in(x: Array, candidates: Array) -> Array:
    require_same_dtype(x, candidates)
    if candidates.size <= _FEW_CANDIDATES or dtypes.is_complex(x.dtype):
        return (x[..., None] == candidates.reshape(-1)).any(-1)
    ordered = xp.sort(candidates.reshape(-1))
    return ordered[xp.minimum(xp.searchsorted(ordered, x), ordered.size - 1)] == x
