"""Rules of the ops that change shape, order and dtype."""

from __future__ import annotations

from unified_api.core.op import op_of
from unified_api.ops.convert import apply, apply_multiple
from unified_api.ops.creation import zeros
from unified_api.ops.indexing.slicing import read_window, write_window, zero_for
from unified_api.ops.manipulation import concat, flip, permute_dims, reshape, stack, unstack
from unified_api.tape.registry import ForwardOperation, Masking, rule
from unified_api.tape.rules.shared import Backward, unchanged


@rule("Cast", Masking.LINEAR)
@rule("BroadcastTo", Masking.LINEAR)
def undone_by_the_backward_loop(op: ForwardOperation) -> Backward:
    return unchanged


@rule("Reshape", Masking.MOVES)
@rule("ExpandDims", Masking.MOVES)
def reshaped(op: ForwardOperation) -> Backward:
    shape = op.inputs[0].shape
    return lambda g: reshape(g, shape)


@rule("Transpose", Masking.MOVES)
def transpose(op: ForwardOperation) -> Backward:
    order = op.attrs["perm"]
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return lambda g: permute_dims(g, inverse)


@rule("Pack", Masking.MOVES)
def pack(op: ForwardOperation) -> Backward:
    axis = op.attrs.get("axis", 0)
    return lambda g: unstack(g, axis=axis)


@rule("Unpack", Masking.SELECTS)
def unpack(op: ForwardOperation) -> Backward:
    axis, shape, dtype = op.attrs.get("axis", 0), op.outputs[0].shape, op.outputs[0].dtype
    return lambda *gs: stack([zeros(shape, dtype=dtype) if g is None else g for g in gs], axis=axis)


@rule("ConcatV2", Masking.MOVES)
def concatenated(op: ForwardOperation) -> Backward:
    axis = op.attrs["axis"]
    cut = op_of("Split", sizes=tuple(x.shape[axis] for x in op.inputs), axis=axis)
    return lambda g: apply_multiple(cut, g)


@rule("Split", Masking.SELECTS)
def split(op: ForwardOperation) -> Backward:
    axis, shapes, dtype = op.attrs["axis"], [y.shape for y in op.outputs], op.inputs[0].dtype
    return lambda *gs: concat(
        [zeros(shape, dtype=dtype) if g is None else g for g, shape in zip(gs, shapes, strict=True)], axis=axis
    )


@rule("ReverseV2", Masking.MOVES)
def reverse(op: ForwardOperation) -> Backward:
    axis = op.attrs["axis"]
    return lambda g: flip(g, axis=axis)


@rule("Roll", Masking.MOVES)
def roll(op: ForwardOperation) -> Backward:
    shift, axis = op.inputs[1], op.attrs["axis"]
    return lambda g: apply(op_of("Roll", axis=axis), g, g.shape[axis] - shift), None


@rule("PadV2", Masking.MOVES)
def pad(op: ForwardOperation) -> Backward:
    shape = op.inputs[0].shape
    inside = tuple((before, size, 1) for (before, _), size in zip(op.attrs["paddings"], shape, strict=True))
    return lambda g: read_window(g, inside, (), shape), lambda g: write_window(g, zero_for(g), inside, (), shape)
