"""Kernels of layer, batch and RMS normalisation, which differ only in their axes and in `center`."""

from __future__ import annotations

import math

import numpy as np

from unified_api.backends.host import arrays, reducing
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import lax, on_numpy, xp
from unified_api.backends.kernels.softmax import require_real_floating
from unified_api.backends.kernels.table import FLOATS, Array, HostFunction, broadcast_to, host_version, kernel, widened
from unified_api.core.spec import Spec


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


@kernel("Normalize", slowness=6)
def normalize(x: Array, scale: Array, bias: Array, epsilon: Array, *, axis: tuple[int, ...], center: bool) -> Array:
    require_real_floating(x, scale, bias)
    standard, _ = _standardized(x, epsilon, axis, center)
    return (standard * _lined_up(scale, x) + _lined_up(bias, x)).astype(x.dtype)


@kernel("NormalizeGrad", slowness=6)
def normalize_grad(
    gradients: Array, x: Array, scale: Array, epsilon: Array, *, axis: tuple[int, ...], center: bool
) -> Array:
    """The gradient by `x`. The statistics are computed again, which XLA merges with the forward op's."""
    require_real_floating(gradients, x, scale)
    standard, inverse = _standardized(x, epsilon, axis, center)
    h = widened(gradients) * _lined_up(scale, x)
    along = standard * _mean(h * standard, axis)
    return (inverse * ((h - _mean(h, axis) if center else h) - along)).astype(x.dtype)


# On the host, by the plain formulas. Data that they would get wrong is left to the kernels above.

# Squares within these limits neither overflow nor vanish, and a mean of this many variances costs few digits.
_LEAST_VARIANCE, _MOST_VARIANCE, _MOST_OFFSET = 1e-30, 1e30, 64


def _standardized_plainly(
    x: HostArray, epsilon: HostArray, axis: tuple[int, ...], center: bool
) -> tuple[HostArray, HostArray] | None:
    """The first result is the caller's to write to."""
    count = math.prod([x.shape[at] for at in axis])
    mean = reducing.total(x, axis, True) / count if center else 0
    centered = x - mean
    variance = reducing.total_of_products(centered, centered, axis) / count
    if center and np.count_nonzero(mean * mean > _MOST_OFFSET * variance):
        return None
    variance += epsilon
    if not arrays.lies_within(variance, _LEAST_VARIANCE, _MOST_VARIANCE):
        return None
    inverse = 1 / np.sqrt(variance)
    centered *= inverse
    return centered, inverse


def _is_plain(x: Spec, epsilon: Spec, axis: tuple[int, ...], *others: Spec) -> bool:
    is_float = x.dtype in FLOATS and all(other.dtype is x.dtype for other in others)
    return is_float and x.size > 1 and not epsilon.ndim and epsilon.dtype in FLOATS and min(axis, default=-1) >= 0


@host_version("Normalize", any_size=True)
def _normalize_on_host(
    x: Spec, scale: Spec, bias: Spec, epsilon: Spec, *, axis: tuple[int, ...], center: bool
) -> HostFunction | None:
    def run(x: HostArray, scale: HostArray, bias: HostArray, epsilon: HostArray) -> HostArray:
        found = _standardized_plainly(x, epsilon, axis, center)
        if found is None:
            return on_numpy(normalize, axis=axis, center=center)(x, scale, bias, epsilon)
        result = found[0]
        if scale.ndim or scale != 1:
            result *= scale
        if bias.ndim or bias != 0:
            result += bias
        return result

    return run if _is_plain(x, epsilon, axis, scale, bias) else None


@host_version("NormalizeGrad", any_size=True)
def _normalize_grad_on_host(
    gradients: Spec, x: Spec, scale: Spec, epsilon: Spec, *, axis: tuple[int, ...], center: bool
) -> HostFunction | None:
    def run(gradients: HostArray, x: HostArray, scale: HostArray, epsilon: HostArray) -> HostArray:
        found = _standardized_plainly(x, epsilon, axis, center)
        if found is None:
            return on_numpy(normalize_grad, axis=axis, center=center)(gradients, x, scale, epsilon)
        standard, inverse = found
        h, count = np.multiply(gradients, scale, np.empty(x.shape, x.dtype)), x.size // inverse.size
        standard *= reducing.total_of_products(h, standard, axis) / count
        if center:
            h -= reducing.total(h, axis, True) / count
        h -= standard
        h *= inverse
        return h

    return run if gradients is x and _is_plain(x, epsilon, axis, scale) else None
