"""Kernels of resizing, on channels-last inputs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import numpy as np

from unified_api.backends.host import indexing, products, resizing
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import (
    EVERY_DTYPE,
    FLOATS,
    Array,
    HostFunction,
    host_version,
    kernel,
    require_inexact,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.handle import NDArray
from unified_api.core.spec import Shape, Spec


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
    require_inexact(gradients)
    g = widened(gradients)
    for axis, (old, new) in enumerate(zip(sizes, g.shape[1:-1], strict=True), 1):
        if method == "nearest":
            zeros = xp.zeros((*g.shape[:axis], old, *g.shape[axis + 1 :]), g.dtype)
            g = zeros.at[(*[slice(None)] * axis, _nearest(old, new))].add(g)
        elif old != new:
            g = _along(_weights(old, new, method, g).T, g, axis)
    return g.astype(gradients.dtype)


# On the host. For other dtypes the kernels above are imported, as any JAX code is.


def _times(matrices: Sequence[HostArray | None], x: HostArray) -> HostArray:
    """Multiplies each spatial axis by its matrix, if it has one."""
    for axis, matrix in enumerate(matrices, 1):
        if matrix is not None:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            rows = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
            x = products.matmul(matrix, rows).reshape(*before, len(matrix), *after)
    return x


@host_version("Resize")
def _resize_on_host(x: Spec, *, sizes: Shape, method: str) -> HostFunction | None:
    if 0 in x.shape or x.ndim != len(sizes) + 2:
        return None
    pairs = list(zip(x.shape[1:-1], sizes, strict=True))
    if method == "nearest" and x.dtype in EVERY_DTYPE:
        sources = list(enumerate(itertools.starmap(_nearest, pairs), 1))
        return lambda x: functools.reduce(lambda x, source: x.take(source[1], source[0]), sources, x)
    if method not in resizing.FILTERS or x.dtype not in FLOATS:
        return None
    dtype = x.dtype
    return lambda x: _times(
        [resizing.weights(old, new, method, dtype) if old != new else None for old, new in pairs], x
    )


@host_version("ResizeGrad")
def _resize_grad_on_host(gradients: Spec, *, sizes: Shape, method: str) -> HostFunction | None:
    if 0 in (*gradients.shape, *sizes) or gradients.ndim != len(sizes) + 2 or gradients.dtype not in FLOATS:
        return None
    pairs = list(zip(sizes, gradients.shape[1:-1], strict=True))

    def of_nearest(g: HostArray) -> HostArray:
        for axis, (old, new) in enumerate(pairs, 1):
            rows = np.moveaxis(g, axis, 0)
            sums = np.zeros((old, *rows.shape[1:]), g.dtype)
            indexing.addition_of_rows(sums.reshape(old, -1), _nearest(old, new), rows.reshape(new, -1), is_zero=True)()
            g = np.moveaxis(sums, 0, axis)
        return g

    def of_filter(g: HostArray) -> HostArray:
        return _times([resizing.weights(old, new, method, g.dtype).T if old != new else None for old, new in pairs], g)

    return of_nearest if method == "nearest" else of_filter if method in resizing.FILTERS else None
