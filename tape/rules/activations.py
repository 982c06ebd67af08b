"""Rules of activations and biases."""

from __future__ import annotations

import math

from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.elementwise import clip, exp
from unified_api.ops.manipulation import broadcast_to, reshape
from unified_api.ops.nn.activations import GELU_CUBIC, GELU_FLAT_BEYOND, GELU_LINEAR, sigmoid
from unified_api.ops.reductions import widened
from unified_api.ops.tensor import Tensor
from unified_api.tape.registry import ForwardOperation, Masking, rule
from unified_api.tape.rules.shared import Backward, unchanged


@rule("Relu", Masking.LINEAR)
def relu(op: ForwardOperation) -> Backward:
    (y,) = op.outputs
    return lambda g: apply(op_of("ReluGrad"), g, y)


@rule("ReluGrad", Masking.LINEAR)
def relu_grad(op: ForwardOperation) -> Backward:
    features = op.inputs[1]
    return lambda h: apply(op_of("ReluGrad"), h, features), None


@rule("Gelu", Masking.ELEMENTWISE)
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


@rule("GeluGrad", Masking.ELEMENTWISE)
def gelu_grad(op: ForwardOperation) -> Backward:
    (g, x), approximate = op.inputs, op.attrs.get("approximate", True)
    return (
        lambda h: apply(op_of("GeluGrad", approximate=approximate), h, x),
        lambda h: h * (g * _gelu_curvature(x, approximate)),
    )


@rule("BiasAdd", Masking.MOVES)
def bias_add(op: ForwardOperation) -> Backward:
    backward = op_of("BiasAddGrad", **op.attrs)
    return unchanged, lambda g: apply(backward, g)


@rule("BiasAddGrad", Masking.MOVES)
def bias_add_grad(op: ForwardOperation) -> Backward:
    shape = op.inputs[0].shape
    after_channels = len(shape) - 2 if op.attrs.get("data_format") == "NCHW" else 0
    lined_up = (*op.outputs[0].shape, *[1] * after_channels)
    return lambda g: broadcast_to(reshape(g, lined_up), shape)
