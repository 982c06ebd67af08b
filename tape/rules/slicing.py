"""Rules of the ops that read and write a strided window."""

from __future__ import annotations

from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.indexing.slicing import read_window, write_window, zero_for
from unified_api.tape.registry import ForwardOperation, Masking, rule
from unified_api.tape.rules.shared import Backward


@rule("StridedSlice", Masking.SELECTS)
def strided_slice(op: ForwardOperation) -> Backward:
    starts = op.inputs[1:]
    spread = op_of("StridedSliceGrad", window=op.attrs["window"], shape=op.inputs[0].shape)
    return lambda g: apply(spread, g, *starts), *[None] * len(starts)


@rule("StridedSliceGrad", Masking.MOVES)
def strided_slice_grad(op: ForwardOperation) -> Backward:
    starts, window, shape = op.inputs[1:], op.attrs["window"], op.inputs[0].shape
    return lambda g: read_window(g, window, starts, shape), *[None] * len(starts)


@rule("TensorStridedSliceUpdate", Masking.SELECTS)
def strided_slice_update(op: ForwardOperation) -> Backward:
    starts, window, shape = op.inputs[2:], op.attrs["window"], op.attrs["shape"]
    return (
        lambda g: write_window(g, zero_for(g), window, starts, shape),
        lambda g: read_window(g, window, starts, shape),
        *[None] * len(starts),
    )
