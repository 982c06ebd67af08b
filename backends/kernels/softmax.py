"""Kernels of softmax and the cross entropy.

Where one class has nearly all the probability, `1 - p` is lost to rounding. So these kernels take that class
apart from the others, and stay accurate for confident predictions.
"""

from __future__ import annotations

import math

import numpy as np

from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import Array, kernel, require_same_dtype, widened
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError, bad_index
from unified_api.core.handle import Handle

Axis = int | tuple[int, ...]


def require_real_floating(*arrays: Array) -> None:
    require_same_dtype(*arrays)
    if dtypes.kind(arrays[0].dtype) != dtypes.FLOATING:
        raise InvalidTypeError("the input must be real floating; cast it first")


def _total(x: Array, axis: Axis) -> Array:
    return xp.sum(x, axis, keepdims=True)


def _shifted(logits: Array, axis: Axis, allow_empty: bool = False) -> Array:
    """The logits less their maximum, in at least 32 bits."""
    require_real_floating(logits)
    x = widened(logits)
    top = xp.max(lax.stop_gradient(x), axis, keepdims=True, initial=np.finfo(x.dtype).min if allow_empty else -np.inf)
    shifted = x - top
    # Fused with a product that made `x`, the subtraction is not rounded as the maximum was, and misses zero.
    return xp.where(x == top, shifted - lax.stop_gradient(shifted), shifted)


@kernel("Softmax")
def softmax(logits: Array, *, axis: Axis = -1, allow_empty: bool = False) -> Array:
    """With `allow_empty`, a row that is all -inf gives zeros rather than NaN."""
    weights = xp.exp(_shifted(logits, axis, allow_empty))
    total = _total(weights, axis)
    return (weights / (xp.where(total == 0, 1, total) if allow_empty else total)).astype(logits.dtype)


@kernel("SoftmaxGrad")
def softmax_grad(gradients: Array, softmax: Array, *, axis: Axis = -1) -> Array:
    require_real_floating(gradients, softmax)
    g, y = widened(gradients), widened(softmax)
    # A constant added to `g` changes nothing, so choose the one that takes out the likeliest class.
    g = g - _total(xp.where(y > 0.5, g, 0), axis)
    return (y * (g - _total(g * y, axis))).astype(gradients.dtype)


@kernel("LogSoftmax")
def log_softmax(logits: Array, *, axis: Axis = -1, allow_empty: bool = False) -> Array:
    """With `allow_empty`, a row that is all -inf stays so."""
    shifted = _shifted(logits, axis, allow_empty)
    weights, is_top = xp.exp(shifted), shifted == 0
    ties = _total(xp.where(is_top, weights, 0), axis)
    others = _total(xp.where(is_top, 0, weights), axis) + xp.where(ties == 0, 0, ties - 1)
    return (shifted - xp.log1p(others)).astype(logits.dtype)


@kernel("LogSoftmaxGrad")
def log_softmax_grad(gradients: Array, log_softmax: Array, *, axis: Axis = -1) -> Array:
    require_real_floating(gradients, log_softmax)
    g, y = widened(gradients), widened(log_softmax)
    p, is_likely = xp.exp(y), y > math.log(0.75)
    likely, others = _total(xp.where(is_likely, g, 0), axis), _total(xp.where(is_likely, 0, g), axis)
    complement = -xp.expm1(_total(xp.where(is_likely, y, 0), axis))
    return xp.where(is_likely, g * complement - p * others, g - p * (likely + others)).astype(gradients.dtype)


def _check_labels(features: Handle, labels: Handle) -> None:
    classes = features.shape[-1] if features.shape else None
    values = labels.numpy().ravel()
    if classes is not None and values.size:
        # As unsigned, a negative label is the largest; and `argmax` is several times quicker than `max`.
        worst = values[values.astype(np.uint64).argmax()]
        if not 0 <= int(worst) < classes:
            raise bad_index(
                f"the label {worst} is out of range for {classes} classes; labels go from 0 to {classes - 1}. "
                "To ignore a position, give it a valid label and drop its loss with ua.where."
            )


@kernel("SparseSoftmaxCrossEntropyWithLogits", check=_check_labels, checked=lambda features, labels: (1,))
def sparse_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    """The loss and its gradient by the features. Both are NaN where the label is out of range."""
    if not dtypes.is_integer(labels.dtype):
        raise InvalidTypeError("the labels must be integers; softmax_cross_entropy_with_logits takes probabilities")
    if features.ndim == 0 or labels.shape != features.shape[:-1]:
        raise ValueError("the labels must have the shape of the logits without their last axis, that of the classes")
    labels = (labels if labels.dtype.itemsize >= 4 else labels.astype(dtypes.int32))[..., None]
    is_label = labels == lax.broadcasted_iota(labels.dtype, features.shape, features.ndim - 1)
    shifted = _shifted(features, -1)
    weights = xp.exp(shifted)
    others = _total(xp.where(is_label, 0, weights), -1)
    own = _total(xp.where(is_label, shifted, 0), -1)
    own = xp.where((labels >= 0) & (labels < features.shape[-1]), own, np.nan)
    loss = xp.log1p(others + xp.expm1(own)) - own
    backprop = xp.where(is_label, -others, weights) / (others + xp.exp(own))
    return loss[..., 0].astype(features.dtype), backprop.astype(features.dtype)
