"""Rules of sorting: each gradient goes back to where its element came from."""

from __future__ import annotations

from unified_api.core.op import op_of
from unified_api.core.spec import Shape
from unified_api.ops.convert import apply
from unified_api.ops.indexing.gathering import Addressing, Bounds, scatter_into_zeros
from unified_api.ops.manipulation import flip
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    Discards,
    Masking,
    along,
)
from unified_api.tape.registry import ForwardOperation, not_differentiable, rule
from unified_api.tape.rules.shared import Backward

not_differentiable("ArgSort", "SearchSorted", "IsIn")


def _put_back(g: Tensor, indices: Tensor, axis: int, shape: Shape) -> Tensor:
    addressing = Addressing((axis % len(shape),), 0, Bounds.CHECKED, is_aligned=True)
    return scatter_into_zeros(g, [indices], addressing, shape)


@rule("Sort", Masking(along(-1), moves=True))
def sort(op: ForwardOperation) -> Backward:
    (x,), axis, descending = op.inputs, op.attrs.get("axis", -1), op.attrs.get("descending")

    def backward(g: Tensor) -> Tensor:
        ascending = flip(g, axis=axis) if descending else g
        return _put_back(ascending, apply(op_of("ArgSort", axis=axis), x), axis, x.shape)

    return backward


@rule("TopKV2", Masking(along(-1), discards=Discards.ANYTHING, moves=True))
def top_k(op: ForwardOperation) -> Backward:
    shape, indices, axis = op.inputs[0].shape, op.outputs[1], op.attrs.get("axis", -1)
    return lambda g, _: _put_back(g, indices, axis, shape)
