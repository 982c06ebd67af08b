"""Rules of pooling."""

from __future__ import annotations

from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.tape.masking import (
    Discards,
    Masking,
    per_channel,
)
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward


@rule("MaxPool", Masking(per_channel, discards=Discards.NUMBERS, moves=True))
def max_pool(op: ForwardOperation) -> Backward:
    x, scatter = op.inputs[0], op_of("MaxPoolGrad", **op.attrs)
    return lambda g: apply(scatter, x, g)


@rule("MaxPoolGrad", Masking(per_channel, moves=True))
def max_pool_grad(op: ForwardOperation) -> Backward:
    x, gather = op.inputs[0], op_of("MaxPoolGradGrad", **op.attrs)
    return None, lambda h: apply(gather, x, h)


@rule("MaxPoolGradGrad", Masking(per_channel, discards=Discards.NUMBERS, moves=True))
def max_pool_grad_grad(op: ForwardOperation) -> Backward:
    return None, max_pool(op)


@rule("AvgPool", Masking(per_channel, moves=True))
def avg_pool(op: ForwardOperation) -> Backward:
    spread = op_of("AvgPoolGrad", sizes=op.inputs[0].shape[1:-1], **op.attrs)
    return lambda g: apply(spread, g)


@rule("AvgPoolGrad", Masking(per_channel, moves=True))
def avg_pool_grad(op: ForwardOperation) -> Backward:
    pool = op_of("AvgPool", **{name: value for name, value in op.attrs.items() if name != "sizes"})
    return lambda h: apply(pool, h)
