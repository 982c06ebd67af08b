"""Rules of activations and biases."""

from __future__ import annotations

import math
from collections.abc import Sequence

from unified_api.core.op import op_of
from unified_api.ops.convert import apply, widened
from unified_api.ops.elementwise import clip
from unified_api.ops.manipulation import broadcast_to, reshape
from unified_api.ops.nn.activations import GELU_CUBIC, GELU_FLAT_BEYOND, GELU_LINEAR, sigmoid
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp
from unified_api.tape.masking import Applied, Discards, Masking, Routing, Ties, elementwise
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward, selecting, unchanged


@rule("Relu", selecting(Discards.NUMBERS, lambda op, _: op.outputs[0] != 0))
def relu(op: ForwardOperation) -> Backward:
    (y,) = op.outputs
    return lambda g: apply(op_of("ReluGrad"), g, y)


@rule("ReluGrad", selecting(Discards.NUMBERS, lambda op, _: ~(op.inputs[1] <= 0)))
def relu_grad(op: ForwardOperation) -> Backward:
    features = op.inputs[1]
    return lambda h: apply(op_of("ReluGrad"), h, features), None


@rule("Gelu", Masking.SMOOTH)
def gelu(op: ForwardOperation) -> Backward:
    (x,), backward = op.inputs, op_of("GeluGrad", **op.attrs)
    return lambda g: apply(backward, g, x)


def _gelu_curvature(x: Tensor, approximate: bool) -> Tensor:
    x = clip(widened(x), -GELU_FLAT_BEYOND, GELU_FLAT_BEYOND)
    square = x * x
    if not approximate:
        return (2 - square) * exp(-0.5 * square) / math.sqrt(2 * math.pi)
    inner, slope = x * (GELU_LINEAR + GELU_CUBIC * square), GELU_LINEAR + 3 * GELU_CUBIC * square
    passed, blocked = sigmoid(inner), sigmoid(-inner)
    return passed * blocked * (2 * slope + 6 * GELU_CUBIC * square + x * slope * slope * (blocked - passed))


@rule("GeluGrad", Masking.SMOOTH)
def gelu_grad(op: ForwardOperation) -> Backward:
    (g, x), approximate = op.inputs, op.attrs.get("approximate", True)
    return (
        lambda h: apply(op_of("GeluGrad", approximate=approximate), h, x),
        lambda h: h * (g * _gelu_curvature(x, approximate)),
    )


def _channel_axis(op: Applied) -> int:
    return 1 if op.op.attrs.get("data_format") == "NCHW" else op.input_specs[0].ndim - 1


@rule("BiasAdd", Masking(lambda op: [elementwise(op)[0], (_channel_axis(op),)]))
def bias_add(op: ForwardOperation) -> Backward:
    backward = op_of("BiasAddGrad", **op.attrs)
    return unchanged, lambda g: apply(backward, g)


def _summed_but_channels(op: Applied) -> Sequence[Ties]:
    return [tuple([0 if axis == _channel_axis(op) else None for axis in range(op.input_specs[0].ndim)])]


@rule("BiasAddGrad", Masking(_summed_but_channels), routing=Routing.ADDS)
def bias_add_grad(op: ForwardOperation) -> Backward:
    shape = op.inputs[0].shape
    after_channels = len(shape) - 2 if op.attrs.get("data_format") == "NCHW" else 0
    lined_up = (*op.outputs[0].shape, *[1] * after_channels)
    return lambda g: broadcast_to(reshape(g, lined_up), shape)
