"""Rules of the ops that join tensors and take them apart."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.core.op import op_of
from unified_api.ops.convert import apply, apply_multiple
from unified_api.ops.creation import zeros
from unified_api.ops.manipulation import stack, unstack
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Applied, Discards, Masking, Routing, Ties, along
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward
from unified_api.tape.scaling import Scaling


def _stacked(op: Applied) -> Sequence[Ties]:
    rank = op.output_specs[0].ndim
    axis = op.op.attrs.get("axis", 0) % rank
    return [tuple([tie for tie in range(rank) if tie != axis])] * len(op.input_specs)


def _unstacked(op: Applied) -> Sequence[Ties]:
    rank = op.input_specs[0].ndim
    axis = op.op.attrs.get("axis", 0) % rank
    return [(*range(axis), None, *range(axis, rank - 1))]


@rule("Pack", Masking(_stacked, moves=True), Scaling.PASSES, routing=Routing.COPIES)
def pack(op: ForwardOperation) -> Backward:
    axis = op.attrs.get("axis", 0)
    return lambda g: unstack(g, axis=axis)


@rule("Unpack", Masking(_unstacked, discards=Discards.ANYTHING, moves=True), routing=Routing.COPIES)
def unpack(op: ForwardOperation) -> Backward:
    axis, shape, dtype = op.attrs.get("axis", 0), op.outputs[0].shape, op.outputs[0].dtype
    return lambda *gs: stack([zeros(shape, dtype=dtype) if g is None else g for g in gs], axis=axis)


@rule("ConcatV2", Masking(along(), moves=True), Scaling.PASSES, routing=Routing.COPIES)
def concatenated(op: ForwardOperation) -> Backward:
    axis = op.attrs["axis"]
    cut = op_of("Split", sizes=tuple([x.shape[axis] for x in op.inputs]), axis=axis)
    return lambda g: apply_multiple(cut, g)


@rule("Split", Masking(along(), discards=Discards.ANYTHING, moves=True), routing=Routing.COPIES)
def split(op: ForwardOperation) -> Backward:
    axis, sizes, whole = op.attrs["axis"], op.attrs["sizes"], op.inputs[0].handle.spec

    def zeros_for(size: int) -> Tensor:
        shape = list(whole.shape)
        shape[axis] = size
        return zeros(shape, dtype=whole.dtype)

    def backward(*gs: Tensor | None) -> Tensor:
        parts = [zeros_for(size) if g is None else g for g, size in zip(gs, sizes, strict=True)]
        return apply(op_of("ConcatV2", axis=axis), *parts)

    return backward
