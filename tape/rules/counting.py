"""The rule of the maximum by group."""

from __future__ import annotations

from unified_api.core import dtypes
from unified_api.ops.convert import cast
from unified_api.ops.indexing.indexing import segment_sum, take
from unified_api.ops.logic import isnan, where
from unified_api.ops.tensor import Tensor
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward


@rule("UnsortedSegmentMax")
def segment_max(op: ForwardOperation) -> Backward:
    (data, ids), (maxima,), count = op.inputs, op.outputs, op.attrs["num_segments"]

    def backward(g: Tensor) -> Tensor:
        own = take(maxima, ids, 0)
        is_top = data == own
        ties = segment_sum(cast(is_top, dtypes.accumulator_of(data.dtype)), ids, count)
        # In a segment with a NaN no element is the top, and no gradient is right.
        return where(is_top | isnan(own), take(g, ids, 0) / take(where(isnan(maxima), maxima, ties), ids, 0), 0)

    return backward, None
