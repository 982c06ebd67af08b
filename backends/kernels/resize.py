"""Kernels of resizing, on channels-last inputs."""

from __future__ import annotations

import jax
import numpy as np

from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import Array, kernel, widened
from unified_api.core import dtypes
from unified_api.core.handle import NDArray
from unified_api.core.spec import Shape


def _nearest(old: int, new: int) -> NDArray:
    """For each new place, the old one in which its centre lies."""
    return ((2 * np.arange(new, dtype=np.int64) + 1) * old // (2 * new)).astype(np.int32)


def _weights(old: int, new: int, method: str, like: Array) -> Array:
    """The `(new, old)` matrix that resizes one axis."""
    return xp.asarray(jax.image.resize(xp.eye(old, dtype=dtypes.real_of(like.dtype)), (new, old), method), like.dtype)


def _along(matrix: Array, x: Array, axis: int) -> Array:
    return xp.moveaxis(xp.tensordot(matrix, x, (1, axis), precision=lax.Precision.HIGHEST), 0, axis)


@kernel("Resize", portable=False)
def resize(x: Array, *, sizes: Shape, method: str) -> Array:
    if 0 in x.shape[1:-1]:
        raise ValueError("an image without pixels cannot be resized")
    if method != "nearest":
        return xp.asarray(jax.image.resize(widened(x), (x.shape[0], *sizes, x.shape[-1]), method), x.dtype)
    for axis, (old, new) in enumerate(zip(x.shape[1:-1], sizes, strict=True), 1):
        x = xp.take(x, _nearest(old, new), axis, mode="clip")
    return x


@kernel("ResizeGrad", portable=False)
def resize_grad(gradients: Array, *, sizes: Shape, method: str) -> Array:
    """`sizes` are the spatial ones before resizing, and so those of the result."""
    g = widened(gradients)
    for axis, (old, new) in enumerate(zip(sizes, g.shape[1:-1], strict=True), 1):
        if method == "nearest":
            zeros = xp.zeros((*g.shape[:axis], old, *g.shape[axis + 1 :]), g.dtype)
            g = zeros.at[(*[slice(None)] * axis, _nearest(old, new))].add(g)
        elif old != new:
            g = _along(_weights(old, new, method, g).T, g, axis)
    return g.astype(gradients.dtype)
