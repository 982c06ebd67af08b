"""The weights by which `jax.image.resize` interpolates."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from unified_api.backends.host.arrays import HostArray
from unified_api.core.dtypes import DType


def _triangle(distance: HostArray) -> HostArray:
    return np.maximum(1 - distance, 0)


def _keys_cubic(distance: HostArray) -> HostArray:
    near, far = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.select([distance < 1, distance < 2], [near, far])


def _lanczos(radius: int) -> Callable[[HostArray], HostArray]:
    return lambda distance: np.where(distance < radius, np.sinc(distance) * np.sinc(distance / radius), 0)


FILTERS: dict[str, Callable[[HostArray], HostArray]] = {
    **dict.fromkeys(("linear", "bilinear", "trilinear"), _triangle),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _keys_cubic),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def weights(old: int, new: int, method: str, dtype: DType) -> HostArray:
    """The `(new, old)` matrix that resizes one axis. To shrink, the filter is widened, which smooths."""
    step = old / max(new, 1)
    centres = (np.arange(new) + 0.5) * step - 0.5
    found = FILTERS[method](np.abs(centres[:, None] - np.arange(old)) / max(step, 1))
    return (found / found.sum(1, keepdims=True)).astype(dtype)
