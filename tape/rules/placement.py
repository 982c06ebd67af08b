"""Rules of the ops that move values between devices."""

from __future__ import annotations

from unified_api.core.op import op_of
from unified_api.ops.convert import apply, apply_multiple
from unified_api.ops.creation import zeros
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    Masking,
)
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward


@rule("ToDevice", Masking.LINEAR)
def to_device(op: ForwardOperation) -> Backward:
    _, there, back = op.inputs
    move = op_of("ToDevice", **op.attrs)
    return lambda g: apply(move, g, back, there), None, None


@rule("TPUReplicatedInput", Masking.STOPS)
def pack(op: ForwardOperation) -> Backward:
    anchor, count = op.inputs[-1], len(op.inputs) - 1
    return lambda g: [*apply_multiple(op_of("TPUReplicatedOutput", num_replicas=count), g, anchor), None]


@rule("TPUReplicatedOutput", Masking.STOPS)
def unpack(op: ForwardOperation) -> Backward:
    anchor, specs = op.inputs[1], [y.handle.spec for y in op.outputs]

    def backward(*gs: Tensor | None) -> Tensor:
        filled = [zeros(spec.shape, dtype=spec.dtype) if g is None else g for g, spec in zip(gs, specs, strict=True)]
        return apply(op_of("TPUReplicatedInput"), *filled, anchor)

    return backward, None


@rule("CollectiveReduce", Masking.STOPS)
def collective_sum(op: ForwardOperation) -> Backward:
    anchor = op.inputs[1]
    return lambda g: apply(op_of("CollectiveReduce"), g, anchor), None
