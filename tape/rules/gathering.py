"""Rules of the ops that read and write at arrays of indices."""

from __future__ import annotations

from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.indexing.gathering import gather, scatter_into_zeros, scatter_update
from unified_api.ops.indexing.slicing import zero_for
from unified_api.ops.logic import where
from unified_api.tape.registry import ForwardOperation, Masking, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, unchanged

not_differentiable("IsLastWrite")


@rule("GatherNd", Masking.SELECTS)
def gathered(op: ForwardOperation) -> Backward:
    indices, addressing, shape = op.inputs[1:], op.attrs["addressing"], op.inputs[0].shape
    return lambda g: scatter_into_zeros(g, indices, addressing, shape), *[None] * len(indices)


@rule("ScatterNd", Masking.MOVES)
def scattered_into_zeros(op: ForwardOperation) -> Backward:
    indices, addressing = op.inputs[1:], op.attrs["addressing"]
    return lambda g: gather(g, indices, addressing), *[None] * len(indices)


@rule("TensorScatterAdd", Masking.MOVES)
def added(op: ForwardOperation) -> Backward:
    indices, addressing = op.inputs[2:], op.attrs["addressing"]
    return unchanged, lambda g: gather(g, indices, addressing), *[None] * len(indices)


@rule("TensorScatterUpdate", Masking.SELECTS)
def updated(op: ForwardOperation) -> Backward:
    indices, addressing = op.inputs[2:], op.attrs["addressing"]
    is_last = op_of("IsLastWrite", addressing=addressing, shape=op.inputs[0].shape)
    return (
        lambda g: scatter_update(g, zero_for(g), indices, addressing),
        lambda g: where(apply(is_last, *indices), gather(g, indices, addressing), 0),
        *[None] * len(indices),
    )
