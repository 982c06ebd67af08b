"""Kernels of layer, batch and RMS normalisation, which differ only in their axes and in `center`."""

from __future__ import annotations

import numpy as np

from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.softmax import require_real_floating
from unified_api.backends.kernels.table import Array, broadcast_to, kernel, widened


def _mean(x: Array, axis: tuple[int, ...]) -> Array:
    return xp.mean(x, axis, keepdims=True)


def _standardized(x: Array, epsilon: Array, axis: tuple[int, ...], center: bool) -> tuple[Array, Array]:
    """`x` less its mean and over its deviation, and the reciprocal of that deviation; in at least 32 bits."""
    if epsilon.ndim:
        raise ValueError("epsilon must be a scalar")
    x = widened(x)
    epsilon = epsilon.astype(x.dtype)
    if center:
        # Measured from its first element, a constant input is exactly zero, and a large offset costs no digits.
        first = tuple(slice(1 if at in axis else None) for at in range(x.ndim))
        x = x - lax.stop_gradient(x[first])
    # In units of the largest element, squares neither overflow nor vanish.
    largest = xp.maximum(xp.max(xp.abs(x), axis, keepdims=True, initial=0), xp.sqrt(epsilon))
    tiny = float(np.finfo(x.dtype).tiny)
    unit = lax.stop_gradient(1 / xp.clip(largest, tiny, 1 / tiny))
    scaled = (x - _mean(x, axis) if center else x) * unit
    inverse = lax.rsqrt(_mean(scaled * scaled, axis) + epsilon * unit * unit)
    return scaled * inverse, inverse * unit


def _lined_up(parameter: Array, x: Array) -> Array:
    return broadcast_to(widened(parameter), x.shape)


@kernel("Normalize")
def normalize(x: Array, scale: Array, bias: Array, epsilon: Array, *, axis: tuple[int, ...], center: bool) -> Array:
    require_real_floating(x, scale, bias)
    standard, _ = _standardized(x, epsilon, axis, center)
    return (standard * _lined_up(scale, x) + _lined_up(bias, x)).astype(x.dtype)


@kernel("NormalizeGrad")
def normalize_grad(
    gradients: Array, x: Array, scale: Array, epsilon: Array, *, axis: tuple[int, ...], center: bool
) -> Array:
    """The gradient by `x`. The statistics are computed again, which XLA merges with the forward op's."""
    require_real_floating(gradients, x, scale)
    standard, inverse = _standardized(x, epsilon, axis, center)
    h = widened(gradients) * _lined_up(scale, x)
    along = standard * _mean(h * standard, axis)
    return (inverse * ((h - _mean(h, axis) if center else h) - along)).astype(x.dtype)
