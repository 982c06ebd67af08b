"""The kernel that applies a mask to a gradient, or to a factor of one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unified_api.backends.host.arrays import common_shape
from unified_api.backends.kernels.namespaces import xp
from unified_api.backends.kernels.table import FLOATS, Array, HostFunction, host_version, kernel, require_inexact
from unified_api.core.spec import Spec


@kernel("Masked")
def masked(mask: Array, x: Array) -> Array:
    """`x`, with nothing but finite numbers outside the mask: zeros, unless it had nothing else."""
    require_inexact(x)
    return xp.where(xp.broadcast_to(mask, x.shape), x, xp.zeros((), x.dtype))


def _unless_finite(mask: Any, x: Any) -> Any:
    # A dot product is the quickest way to see that all is finite.
    flat = x.ravel("K")
    return x if math.isfinite(flat.dot(flat)) else np.where(mask, x, np.zeros((), x.dtype))


@host_version("Masked")
def _masked_on_host(mask: Spec, x: Spec) -> HostFunction | None:
    return _unless_finite if x.dtype in FLOATS and common_shape(mask.shape, x.shape) == x.shape else None
