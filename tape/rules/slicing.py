"""Rules of the ops that read and write a strided window."""

from __future__ import annotations

import math

from unified_api.core import dtypes
from unified_api.core.handle import literal
from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.indexing.slicing import read_window, write_window, zero_for
from unified_api.ops.manipulation import broadcast_to
from unified_api.ops.tensor import Tensor, box
from unified_api.tape.masking import Discards, Masking, Routing, mixes_all
from unified_api.tape.masks import padded_shape
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.manipulation import reshaped_mask
from unified_api.tape.rules.shared import Backward
from unified_api.tape.scaling import Scaling


def _in_window(op: ForwardOperation, mask: Tensor | None, position: int) -> Tensor:
    """The mask stays of size 1 along the axes that the window spans, unless it varies there."""
    window, shape = op.attrs["window"], op.inputs[0].shape
    counts = tuple([count for _, count, _ in window])
    mask = box(literal(True, dtypes.bool_)) if mask is None else reshaped_mask(mask, op.attrs["shape"], counts)
    axes = list(zip(window, shape, padded_shape(mask, len(shape)), strict=True))
    is_flat = [span == (0, size, 1) and own == 1 for span, size, own in axes]
    window = tuple([(0, 1, 1) if flat else span for span, flat in zip(window, is_flat, strict=True)])
    shape = tuple([1 if flat else size for size, flat in zip(shape, is_flat, strict=True)])
    counts = tuple([count for _, count, _ in window])
    inside = mask if mask.size == math.prod(counts) else broadcast_to(mask, counts)
    return apply(op_of("StridedSliceGrad", window=window, shape=shape), inside, *op.inputs[1:])


@rule(
    "StridedSlice",
    Masking(mixes_all, discards=Discards.ANYTHING, reach=_in_window),
    Scaling.PASSES,
    routing=Routing.COPIES,
)
def strided_slice(op: ForwardOperation) -> Backward:
    starts = op.inputs[1:]
    spread = op_of("StridedSliceGrad", window=op.attrs["window"], shape=op.inputs[0].shape)
    return lambda g: apply(spread, g, *starts), *[None] * len(starts)


@rule("StridedSliceGrad", Masking.MOVES, routing=Routing.ADDS)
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
