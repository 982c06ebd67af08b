"""The kernel that pads with a value."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.backends.kernels.namespaces import lax
from unified_api.backends.kernels.table import (
    Array,
    kernel,
    require_same_dtype,
)


@kernel("PadV2")
def pad(x: Array, value: Array, *, paddings: Sequence[tuple[int, int]]) -> Array:
    require_same_dtype(x, value)
    return lax.pad(x, value, [(before, after, 0) for before, after in paddings])
