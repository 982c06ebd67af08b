"""Rules of softmax and the cross entropy."""

from __future__ import annotations

from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.logic import isfinite, where
from unified_api.ops.nn.softmax import softmax
from unified_api.ops.reductions import sum
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp
from unified_api.tape.masking import (
    Masking,
    Risk,
    along,
    tied_but,
)
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward

_AS_COLUMN = op_of("ExpandDims", axis=-1)
_BY_ROWS = Masking(along(-1), Risk.ROWS)


@rule("Softmax", _BY_ROWS)
@rule("LogSoftmax", _BY_ROWS)
def from_output(op: ForwardOperation) -> Backward:
    (y,), backward = op.outputs, op_of(f"{op.op_type}Grad", axis=op.attrs.get("axis", -1))
    return lambda g: apply(backward, g, y)


@rule("SoftmaxGrad", _BY_ROWS)
def softmax_grad(op: ForwardOperation) -> Backward:
    (g, y), axis = op.inputs, op.attrs.get("axis", -1)

    def total(x: Tensor) -> Tensor:
        return sum(x, axis=axis, keepdims=True)

    def for_y(h: Tensor) -> Tensor:
        shifted: Tensor = g - total(where(y > 0.5, g, 0))
        return h * (shifted - total(shifted * y)) - shifted * total(h * y)

    return lambda h: apply(op_of("SoftmaxGrad", axis=axis), h, y), for_y


@rule("LogSoftmaxGrad", _BY_ROWS)
def log_softmax_grad(op: ForwardOperation) -> Backward:
    (g, y), axis = op.inputs, op.attrs.get("axis", -1)
    return (
        lambda h: h - sum(h * exp(y), axis=axis, keepdims=True),
        lambda h: -h * exp(y) * sum(g, axis=axis, keepdims=True),
    )


@rule(
    "SparseSoftmaxCrossEntropyWithLogits",
    Masking(lambda op: [tied_but(op.input_specs[0].ndim, (-1,)), None], Risk.ROWS),
)
def sparse_cross_entropy(op: ForwardOperation) -> Backward:
    features, backprop = op.inputs[0], op.outputs[1]

    def for_features(g_loss: Tensor | None, g_backprop: Tensor | None) -> Tensor | None:
        first = None if g_loss is None else apply(_AS_COLUMN, g_loss) * backprop
        if g_backprop is None:
            return first
        # `backprop` is the softmax less a constant, or NaN for a bad label.
        second = apply(op_of("SoftmaxGrad", axis=-1), g_backprop, softmax(features))
        second = second * where(isfinite(backprop), 1, backprop)
        return second if first is None else first + second

    return for_features, None
