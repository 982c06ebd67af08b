"""The rule of padding."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.ops.indexing.slicing import read_window, write_window, zero_for
from unified_api.tape.masking import Applied, Masking, Routing, Ties
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward


def _unpadded(op: Applied) -> Sequence[Ties]:
    return [tuple([None if any(padding) else axis for axis, padding in enumerate(op.op.attrs["paddings"])])] * 2


@rule("PadV2", Masking(_unpadded, moves=True), routing=Routing.ADDS)
def pad(op: ForwardOperation) -> Backward:
    shape = op.inputs[0].shape
    inside = tuple((before, size, 1) for (before, _), size in zip(op.attrs["paddings"], shape, strict=True))
    return lambda g: read_window(g, inside, (), shape), lambda g: write_window(g, zero_for(g), inside, (), shape)
