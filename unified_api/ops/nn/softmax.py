"""Softmax, and the cross entropies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import op_of
from unified_api.ops import logic, reductions, special
from unified_api.ops.arguments import Axes, as_int, many_axes, one_axis
from unified_api.ops.autocasting import kept_wide
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor, cast, promote, to_handle, widened
from unified_api.ops.creation import ones_like, zeros_like
from unified_api.ops.manipulation import broadcast_to
from unified_api.ops.nn.activations import softplus
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.transcendental import log

_SPARSE_CROSS_ENTROPY = op_of("SparseSoftmaxCrossEntropyWithLogits")


def as_mask(mask: ArrayLike, name: str) -> Tensor:
    tensor = as_tensor(mask)
    if tensor.dtype is not dtypes.bool_:
        raise bad_type(f"{name} must be boolean, true for what takes part; got {tensor.dtype}.")
    return tensor


def _normalized(op_type: str, x: Tensor, axis: Axes, where: ArrayLike | None, excluded: float) -> Tensor:
    if where is None:
        # The last axis needs no rank.
        return apply(op_of(op_type, axis=-1 if axis == -1 and x.handle.shape != () else many_axes(axis, x.ndim)), x)
    mask = as_mask(where, "where")
    x = logic.where(mask, x, -math.inf)
    return logic.where(mask, apply(op_of(op_type, axis=many_axes(axis, x.ndim), allow_empty=True), x), excluded)


def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Tensor:
    """`exp(x)` scaled to sum to 1 along `axis`. Elements outside `where` take no part, and give 0.

    >>> ua.nn.softmax([1.0, 1.0, 9.0], where=[True, True, False])
    Tensor([0.5, 0.5, 0. ], dtype=float32)
    """
    return _normalized("Softmax", kept_wide(as_floating(x)), axis, where, 0.0)


def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Tensor:
    """The logarithm of the `softmax` of `x` along `axis`. Elements outside `where` take no part, and give -inf.

    >>> ua.nn.log_softmax([1.0, 1.0])
    Tensor([-0.6931, -0.6931], dtype=float32)
    """
    x = kept_wide(as_floating(x))
    # The gradient is the exponential of the result, for which 16 bits are too few.
    return cast(_normalized("LogSoftmax", widened(x), axis, where, -math.inf), x.dtype)


def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`ua.special.logsumexp(a, axis, b, keepdims, return_sign)` of the elements in `where`.

    >>> ua.nn.logsumexp([0.0, 0.0, 9.0], where=[True, True, False])
    Tensor(0.6931, dtype=float32)
    """
    a = a if where is None else logic.where(as_mask(where, "where"), as_floating(a), -math.inf)
    if return_sign:
        return special.logsumexp(a, axis, b, keepdims, return_sign=True)
    return special.logsumexp(a, axis, b, keepdims)


def logmeanexp(x: ArrayLike, axis: Axes = None, where: ArrayLike | None = None, keepdims: bool = False) -> Tensor:
    """`log(mean(exp(x)))` over `axis` of the elements in `where`, without overflow.

    `keepdims` leaves the axes at size 1.

    >>> ua.nn.logmeanexp([0.0, 2.0])
    Tensor(1.4338, dtype=float32)
    """
    x = kept_wide(as_floating(x))
    wide, mask = widened(x), broadcast_to(as_mask(True if where is None else where, "where"), x.shape)
    count = reductions.sum(logic.where(mask, ones_like(wide), 0), axis=axis, keepdims=keepdims)
    return cast(logsumexp(wide, axis, keepdims=keepdims, where=where) - log(count), x.dtype)


def _smoothing(share: ArrayLike, logits: Tensor) -> Any:
    """`label_smoothing` as a factor, or None if there is none."""
    if dtypes.scalar_kind(share) is None:
        return box(to_handle(share, dtypes.accumulator_of(logits.dtype)))
    if not 0 <= share <= 1:
        raise bad_value(f"label_smoothing must be a probability, from 0 to 1; got {share}.")
    return float(share) or None


def _is_ignored(labels: Tensor, ignore_index: int) -> Tensor:
    index = as_int(ignore_index, "ignore_index")
    if dtypes.is_integer(labels.dtype) and not np.iinfo(labels.dtype).min <= index <= np.iinfo(labels.dtype).max:
        return zeros_like(labels, dtype=dtypes.bool_)
    return logic.equal(labels, index)


def sparse_softmax_cross_entropy_with_logits(
    *, labels: ArrayLike, logits: ArrayLike, label_smoothing: ArrayLike = 0.0, ignore_index: int | None = None
) -> Tensor:
    """`-log_softmax(logits)` at each label. The classes are the last axis of `logits`, which `labels` lacks.

    `label_smoothing` is the share of the probability that is spread evenly over all classes. A label that equals
    `ignore_index`, such as -100 for padding, has a loss and a gradient of 0, whatever its logits are.

    >>> ua.nn.sparse_softmax_cross_entropy_with_logits(labels=[1, -100], logits=ua.zeros((2, 2)), ignore_index=-100)
    Tensor([0.6931, 0.    ], dtype=float32)
    """
    logits = kept_wide(as_floating(logits))
    share, classes = _smoothing(label_smoothing, logits), as_tensor(labels)
    if ignore_index is not None:
        is_ignored = _is_ignored(classes, ignore_index)
        if type(labels) is np.ndarray:
            # To check labels that ops had computed, the queue would have to run in the middle of the step.
            classes = as_tensor(np.where(labels == ignore_index, np.zeros_like(labels), labels))
        else:
            classes = logic.where(is_ignored, zeros_like(classes), classes)
    losses = apply(_SPARSE_CROSS_ENTROPY, logits if share is None else widened(logits), classes)
    if share is not None:
        uniform = -reductions.mean(log_softmax(widened(logits)), axis=-1)
        losses = cast(_weighted(1 - share, losses) + _weighted(share, uniform), logits.dtype)
    return losses if ignore_index is None else logic.where(is_ignored, 0, losses)


def _dense_operands(labels: ArrayLike, logits: ArrayLike, advice: str) -> list[Tensor]:
    labels, logits = promote(labels, kept_wide(as_floating(logits)))
    a, b = labels.handle.shape, logits.handle.shape
    # Broadcasting would turn labels of shape (n,) and logits of shape (n, 1) into n * n losses.
    if (
        a is None
        or b is None
        or (len(a) == len(b) and all(m == n or None in (m, n) for m, n in zip(a, b, strict=True)))
    ):
        return [labels, logits]
    raise bad_value(f"labels and logits must have one shape; got {a} and {b}. {advice}")


def _weighted(weight: Tensor | float, loss: Tensor) -> Tensor:
    """`weight * loss`, in which an impossible class that has no weight costs nothing."""
    return weight * logic.where(logic.logical_and(weight == 0, loss == math.inf), 0, loss)


def softmax_cross_entropy_with_logits(
    *,
    labels: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    label_smoothing: ArrayLike = 0.0,
    ignore_index: int | None = None,
) -> Tensor:
    """`-sum(labels * log_softmax(logits))` along `axis`, where `labels` are probabilities. Both get a gradient.

    `label_smoothing` is the share of the probability that is spread evenly over all classes. An example whose labels
    all equal `ignore_index` has a loss and a gradient of 0; with 0, that is what `one_hot` makes of a label of -100.

    >>> ua.nn.softmax_cross_entropy_with_logits(labels=[[0.25, 0.75]], logits=[[0.0, 0.0]])
    Tensor([0.6931], dtype=float32)
    """
    labels, logits = _dense_operands(labels, logits, "For class numbers, use sparse_softmax_cross_entropy_with_logits.")
    p, share = widened(labels), _smoothing(label_smoothing, logits)
    if share is not None:
        p = p * (1 - share) + share / max(logits.shape[one_axis(axis, logits.ndim)], 1)
    losses = cast(reductions.sum(_weighted(p, -log_softmax(widened(logits), axis)), axis=axis), logits.dtype)
    if ignore_index is None:
        return losses
    return logic.where(reductions.all(_is_ignored(labels, ignore_index), axis=axis), 0, losses)


def sigmoid_cross_entropy_with_logits(
    *, labels: ArrayLike, logits: ArrayLike, label_smoothing: ArrayLike = 0.0, ignore_index: int | None = None
) -> Tensor:
    """For each element, the cross entropy of the probability `labels` with `sigmoid(logits)`.

    `label_smoothing` moves the labels by that share of the way to a half. A label that equals `ignore_index` has a
    loss and a gradient of 0.

    >>> ua.nn.sigmoid_cross_entropy_with_logits(labels=[1.0, 0.0], logits=[2.0, 2.0])
    Tensor([0.1269, 2.1269], dtype=float32)
    """
    labels, logits = _dense_operands(labels, logits, "Reshape one of them.")
    p, x, share = widened(labels), widened(logits), _smoothing(label_smoothing, logits)
    if share is not None:
        p = p * (1 - share) + share / 2
    losses = cast(_weighted(p, softplus(-x)) + _weighted(1 - p, softplus(x)), logits.dtype)
    return losses if ignore_index is None else logic.where(_is_ignored(labels, ignore_index), 0, losses)
