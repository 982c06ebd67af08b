"""Kernels of softmax and the cross entropy.

Where one class has nearly all the probability, `1 - p` is lost to rounding. So these kernels take that class
apart from the others, and stay accurate for confident predictions.
"""

from __future__ import annotations

import math

import numpy as np

from unified_api.backends.host import arrays, reducing
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.requirements import Requirement, in_range, size_along
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    HostFunction,
    host_version,
    kernel,
    require_same_dtype,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.errors import InvalidIndexError, InvalidTypeError, bad_index
from unified_api.core.handle import Handle
from unified_api.core.spec import Spec

Axis = int | tuple[int, ...]

_LIKELY = math.log(0.75)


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
    return below(x, _top(x, axis, allow_empty))


def _top(x: Array, axis: Axis, allow_empty: bool = False) -> Array:
    return xp.max(lax.stop_gradient(x), axis, keepdims=True, initial=np.finfo(x.dtype).min if allow_empty else -np.inf)


def below(x: Array, top: Array) -> Array:
    """`x - top`, where `top` is a maximum of `x`."""
    shifted = x - top
    # Fused with a product that made `x`, the subtraction is not rounded as the maximum was, and misses zero.
    return xp.where(x == top, shifted - lax.stop_gradient(shifted), shifted)


@kernel("Softmax", slowness=6)
def softmax(logits: Array, *, axis: Axis = -1, allow_empty: bool = False) -> Array:
    """With `allow_empty`, a row that is all -inf gives zeros rather than NaN."""
    weights = xp.exp(_shifted(logits, axis, allow_empty))
    total = _total(weights, axis)
    return (weights / (xp.where(total == 0, 1, total) if allow_empty else total)).astype(logits.dtype)


@kernel("SoftmaxGrad", slowness=6)
def softmax_grad(gradients: Array, softmax: Array, *, axis: Axis = -1) -> Array:
    require_real_floating(gradients, softmax)
    g, y = widened(gradients), widened(softmax)
    # A constant added to `g` changes nothing, so choose the one that takes out the likeliest class.
    g = g - _total(xp.where(y > 0.5, g, 0), axis)
    return (y * (g - _total(g * y, axis))).astype(gradients.dtype)


@kernel("LogSoftmax", slowness=6)
def log_softmax(logits: Array, *, axis: Axis = -1, allow_empty: bool = False) -> Array:
    """With `allow_empty`, a row that is all -inf stays so."""
    shifted = _shifted(logits, axis, allow_empty)
    weights, is_top = xp.exp(shifted), shifted == 0
    ties = _total(xp.where(is_top, weights, 0), axis)
    others = _total(xp.where(is_top, 0, weights), axis) + xp.where(ties == 0, 0, ties - 1)
    return (shifted - xp.log1p(others)).astype(logits.dtype)


@kernel("LogSoftmaxGrad", slowness=6)
def log_softmax_grad(gradients: Array, log_softmax: Array, *, axis: Axis = -1) -> Array:
    require_real_floating(gradients, log_softmax)
    g, y = widened(gradients), widened(log_softmax)
    p, is_likely = xp.exp(y), y > _LIKELY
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
                f"To ignore such positions, pass ignore_index={worst}."
            )


def _valid_labels(features: Spec, labels: Spec) -> list[Requirement]:
    message = "A label is out of range for {size} classes; labels go from 0 to one less than that."
    return [in_range(1, size_along(features, -1), -1, InvalidIndexError, message)]


@kernel(
    "SparseSoftmaxCrossEntropyWithLogits",
    slowness=6,
    check=_check_labels,
    checked=lambda features, labels: (1,),
    requires=_valid_labels,
)
def sparse_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    """The loss and its gradient by the features. Both are NaN where the label is out of range."""
    if not dtypes.is_integer(labels.dtype):
        raise InvalidTypeError("the labels must be integers; softmax_cross_entropy_with_logits takes probabilities")
    if features.ndim == 0 or labels.shape != features.shape[:-1]:
        raise ValueError("the labels must have the shape of the logits without their last axis, that of the classes")
    labels = (labels if labels.dtype.itemsize >= 4 else labels.astype(dtypes.int32))[..., None]
    is_label = labels == lax.broadcasted_iota(labels.dtype, features.shape, features.ndim - 1)
    require_real_floating(features)
    # Over a vocabulary each array of this size counts, and XLA stores whatever it sums. So only `weights` is summed.
    top = _top(widened(features), -1)
    weights = xp.where(is_label, 0, xp.exp(below(widened(features), top)))
    others = _total(weights, -1)
    own = below(widened(xp.take_along_axis(features, labels, -1, mode="clip")), top) if features.shape[-1] else top
    own = xp.where((labels >= 0) & (labels < features.shape[-1]), own, np.nan)
    loss = xp.log1p(others + xp.expm1(own)) - own
    backprop = xp.where(is_label, -others, weights) / (others + xp.exp(own))
    return loss[..., 0].astype(features.dtype), backprop.astype(features.dtype)


# On the host

# Where every row's exponentials add up to something between these, the logits need no shift.
_LEAST_TOTAL, _MOST_TOTAL = 2.0**-12, 2.0**100


def _is_along_rows(x: Spec, axis: Axis) -> bool:
    return x.dtype in FLOATS and x.size > 0 and reducing.axes_of(axis, x.ndim) == (x.ndim - 1,)


def _places_of(classes: HostArray, count: int) -> HostArray:
    """Where one class of each row lies in a flat array."""
    return np.arange(0, classes.size * count, count).reshape(classes.shape) + classes if classes.size > 1 else classes


@host_version("Softmax", any_size=True)
def _softmax_on_host(logits: Spec, *, axis: Axis = -1, allow_empty: bool = False) -> HostFunction | None:
    def run(logits: HostArray) -> HostArray:
        # Finding the maximum of each short row would take longer than all the rest.
        weights = np.exp(logits)
        total = reducing.total(weights, axis, True)
        if not arrays.lies_within(total, _LEAST_TOTAL, _MOST_TOTAL):
            top = reducing.reduced(np.maximum, logits, axis, True)
            np.subtract(logits, np.maximum(top, np.finfo(top.dtype).min) if allow_empty else top, weights)
            total = reducing.total(np.exp(weights, weights), axis, True)
            if allow_empty:
                total[total == 0] = 1
        weights /= total
        return weights

    return run if logits.dtype in FLOATS and logits.size > 1 else None


@host_version("SoftmaxGrad", any_size=True)
def _softmax_grad_on_host(gradients: Spec, softmax: Spec, *, axis: Axis = -1) -> HostFunction | None:
    def run(g: HostArray, y: HostArray) -> HostArray:
        centered = g - reducing.total_of_products(g, y, axis)
        if not y.max() < 0.75:
            # Centred again, the likeliest class gets the digits back that the first subtraction cancelled.
            centered -= reducing.total_of_products(centered, y, axis)
        centered *= y
        return centered

    return run if gradients is softmax and softmax.dtype in FLOATS and softmax.size > 1 else None


@host_version("LogSoftmax", any_size=True)
def _log_softmax_on_host(logits: Spec, *, axis: Axis = -1, allow_empty: bool = False) -> HostFunction | None:
    def of_vector(logits: HostArray) -> HostArray:
        top = logits.argmax()
        shifted = logits - logits[top]
        weights = np.exp(shifted)
        weights[top] = shifted[top]
        return shifted - math.log1p(np.add.reduce(weights))

    def of_rows(logits: HostArray) -> HostArray:
        logits = np.ascontiguousarray(logits)
        tops = _places_of(logits.argmax(-1, keepdims=True), logits.shape[-1])
        shifted = logits - logits.take(tops)
        weights = np.exp(shifted)
        weights.put(tops, shifted.take(tops))
        shifted -= np.log1p(reducing.total(weights, -1, True))
        return shifted

    if allow_empty or not _is_along_rows(logits, axis):
        return None
    return of_vector if logits.ndim == 1 else of_rows


@host_version("LogSoftmaxGrad", any_size=True)
def _log_softmax_grad_on_host(gradients: Spec, log_softmax: Spec, *, axis: Axis = -1) -> HostFunction | None:
    # The result adds up to zero, so that of a likely class follows from the others' without cancellation.

    def of_vector(g: HostArray, y: HostArray) -> HostArray:
        result, top = g - np.exp(y) * np.add.reduce(g), y.argmax()
        if y[top] > _LIKELY:
            result[top] -= result[top]
            result[top] = 0 - np.add.reduce(result)
        return result

    def of_rows(g: HostArray, y: HostArray) -> HostArray:
        result = np.exp(y, order="C")
        result *= reducing.total(g, -1, True)
        np.subtract(g, result, result)
        (likely,) = (y > _LIKELY).reshape(-1).nonzero()
        if len(likely):
            result.put(likely, 0 * result.take(likely))
            result.put(likely, 0 - reducing.total(result, -1).take(likely // y.shape[-1]))
        return result

    if gradients is not log_softmax or not _is_along_rows(gradients, axis):
        return None
    return of_vector if gradients.ndim == 1 else of_rows


@host_version("SparseSoftmaxCrossEntropyWithLogits", any_size=True, checks=True)
def _sparse_cross_entropy_on_host(features: Spec, labels: Spec) -> HostFunction | None:
    def of_one_row(features: HostArray, labels: HostArray) -> tuple[HostArray, HostArray]:
        label, weights = labels.item(), features - features.item(features.argmax())
        if label < 0 or label >= features.size or not math.isfinite(own := weights.item(label)):
            return of_rows(features, labels)
        row = np.exp(weights, weights).reshape(-1)
        row[label] = 0
        others = float(reducing.add_up(row))
        row[label] = -others
        row /= others + math.exp(own)
        return np.array(math.log1p(others + math.expm1(own)) - own, row.dtype, ndmin=labels.ndim), weights

    def of_rows(features: HostArray, labels: HostArray) -> tuple[HostArray, HostArray]:
        classes, wide = features.shape[-1], labels.astype(np.intp)[..., None]
        if labels.shape != features.shape[:-1] or not arrays.lies_within(wide, 0, classes - 1):
            raise IndexError
        places = _places_of(wide, classes)
        weights = np.subtract(features, reducing.reduced(np.maximum, features, -1, True), order="C")
        own = weights.take(places)
        np.exp(weights, weights).put(places, 0)
        others = reducing.total(weights, -1, True)
        weights.put(places, -others)
        weights /= others + np.exp(own)
        return (np.log1p(others + np.expm1(own)) - own)[..., 0], weights

    fits = features.ndim and labels.shape == features.shape[:-1] and dtypes.is_integer(labels.dtype)
    if not (fits and _is_along_rows(features, -1)):
        return None
    return of_one_row if labels.size == 1 else of_rows
