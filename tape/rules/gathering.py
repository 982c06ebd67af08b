"""Rules of the ops that read and write at arrays of indices."""

from __future__ import annotations

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.indexing.gathering import Addressing, gather, scatter_into_zeros, scatter_update
from unified_api.ops.indexing.slicing import zero_for
from unified_api.ops.logic import where
from unified_api.ops.manipulation import broadcast_to
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Discards, Masking, Routing, Ties, mixes_all, tied_but
from unified_api.tape.masks import padded_shape, weights_of
from unified_api.tape.registry import ForwardOperation, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, unchanged

not_differentiable("IsLastWrite")


def _selection_axes(addressing: Addressing, rank: int, selection_rank: int) -> Ties:
    """For each axis of an indexed array, where it lies in the selection; None if it is indexed."""
    if addressing.is_aligned:
        return tied_but(rank, addressing.axes)
    first, others = addressing.first, rank - len(addressing.axes)
    places = iter([*range(first), *range(selection_rank - others + first, selection_rank)])
    return tuple([None if axis in addressing.axes else next(places) for axis in range(rank)])


def _at_indices(op: ForwardOperation, mask: Tensor | None, position: int) -> Tensor:
    """The mask stays of size 1 along the axes that are not indexed, unless it varies there."""
    addressing, shape, selection = op.attrs["addressing"], list(op.inputs[0].shape), list(op.outputs[0].shape)
    sizes = (1,) * len(selection) if mask is None else padded_shape(mask, len(selection))
    for axis, place in enumerate(_selection_axes(addressing, len(shape), len(selection))):
        if place is not None and sizes[place] == 1 and not addressing.is_aligned:
            shape[axis] = selection[place] = 1
    weights = weights_of(mask, tuple(selection), dtypes.float32)
    return scatter_into_zeros(weights, op.inputs[1:], addressing, tuple(shape)) != 0


@rule("GatherNd", Masking(mixes_all, discards=Discards.ANYTHING, reach=_at_indices), routing=Routing.ADDS)
def gathered(op: ForwardOperation) -> Backward:
    indices, addressing, shape = op.inputs[1:], op.attrs["addressing"], op.inputs[0].shape
    return lambda g: scatter_into_zeros(g, indices, addressing, shape), *[None] * len(indices)


def _from_indices(op: ForwardOperation, mask: Tensor, position: int) -> Tensor:
    """The mask of values that are added at indices."""
    is_into_zeros, addressing, shape = op.op_type == "ScatterNd", op.attrs["addressing"], op.outputs[0].shape
    if position == 0 and not is_into_zeros:
        return mask
    sizes = enumerate(padded_shape(mask, len(shape)))
    shape = tuple([shape[axis] if axis in addressing.axes or addressing.is_aligned else size for axis, size in sizes])
    return gather(broadcast_to(mask, shape), op.inputs[2 - is_into_zeros :], addressing)


@rule("ScatterNd", Masking(mixes_all, reach=_from_indices), routing=Routing.ADDS)
def scattered_into_zeros(op: ForwardOperation) -> Backward:
    indices, addressing = op.inputs[1:], op.attrs["addressing"]
    return lambda g: gather(g, indices, addressing), *[None] * len(indices)


@rule("TensorScatterAdd", Masking(mixes_all, reach=_from_indices))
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
