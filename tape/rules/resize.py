"""Rules of resizing, which is linear."""

from __future__ import annotations

from operator import le

from unified_api.core import dtypes
from unified_api.core.op import Op, op_of
from unified_api.ops.convert import apply
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    Discards,
    Masking,
    per_channel,
    tied_but,
)
from unified_api.tape.masks import carried, padded_shape, weights_of
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward


def _transpose(op: ForwardOperation) -> Op:
    other = "ResizeGrad" if op.op_type == "Resize" else "Resize"
    return op_of(other, sizes=op.inputs[0].shape[1:-1], method=op.attrs["method"])


def _sampled(op: ForwardOperation, mask: Tensor | None, position: int) -> Tensor | None:
    """The pixels that have a weight in one that counts. A NaN in any other spoils the result, unless it is skipped."""
    pixels = op.outputs[0].shape[1:-1]
    if mask is None and (op.attrs["method"] != "nearest" or all(map(le, op.inputs[0].shape[1:-1], pixels))):
        return None
    sizes = (1, 1) if mask is None else padded_shape(mask, len(pixels) + 2)
    if mask is not None and op.attrs["method"] not in ("nearest", "linear", "bilinear", "trilinear"):
        # Weights of both signs could cancel.
        return carried(mask, len(sizes), tied_but(len(sizes), range(1, len(sizes) - 1)))
    return apply(_transpose(op), weights_of(mask, (sizes[0], *pixels, sizes[-1]), dtypes.float32)) != 0


@rule("Resize", Masking(per_channel, discards=Discards.ANYTHING, reach=_sampled))
@rule("ResizeGrad", Masking(per_channel, reach=_sampled))
def transposed(op: ForwardOperation) -> Backward:
    backward = _transpose(op)
    return lambda g: apply(backward, g)
