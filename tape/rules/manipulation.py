"""Rules of the ops that change shape, order and dtype."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul

from unified_api.core.op import op_of
from unified_api.core.spec import Shape
from unified_api.ops.convert import apply
from unified_api.ops.manipulation import broadcast_to, flip, reshape
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Masking, Routing, along, mixes_all
from unified_api.tape.masks import in_shape, padded_shape
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward, unchanged
from unified_api.tape.scaling import Scaling


@rule("Cast", Masking.LINEAR, Scaling.PASSES, routing=Routing.KEEPS)
@rule("BroadcastTo", Masking.LINEAR, Scaling.PASSES, routing=Routing.KEEPS)
def undone_by_the_backward_loop(op: ForwardOperation) -> Backward:
    return unchanged


def reshaped_mask(mask: Tensor, shape: Shape, new_shape: Shape) -> Tensor:
    """The mask of an array that is reshaped. Runs of axes along which it does not vary stay of size 1."""
    if not mask.ndim:
        return mask
    if 0 in shape:
        return reshape(broadcast_to(mask, shape), new_shape)
    sizes, before, after = padded_shape(mask, len(shape)), [1] * len(shape), [1] * len(new_shape)
    ends, new_ends = (list(accumulate(sides, mul)) for sides in (shape, new_shape))
    for low, high in pairwise(sorted({1, *set(ends) & set(new_ends)})):
        run = slice(bisect_right(ends, low), bisect_right(ends, high))
        if max(sizes[run]) > 1:
            new_run = slice(bisect_right(new_ends, low), bisect_right(new_ends, high))
            before[run], after[new_run] = shape[run], new_shape[new_run]
    if tuple(before) != sizes:
        mask = broadcast_to(mask, tuple(before))
    return in_shape(mask, tuple(after))


_RESHAPING = Masking(mixes_all, reach=lambda op, mask, _: reshaped_mask(mask, op.outputs[0].shape, op.inputs[0].shape))


@rule("Reshape", _RESHAPING, Scaling.PASSES, routing=Routing.COPIES)
def reshaped(op: ForwardOperation) -> Backward:
    back = op_of("Reshape", shape=op.inputs[0].shape)
    return lambda g: apply(back, g)


@rule("ExpandDims", _RESHAPING, Scaling.PASSES, routing=Routing.COPIES)
def expanded(op: ForwardOperation) -> Backward:
    # A sum over axes of size 1 drops them, and unlike a reshaping it is the same op at every size.
    back = op_of("Sum", axis=op.attrs["axis"])
    return lambda g: apply(back, g)


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@rule("Transpose", Masking(lambda op: [_inverse(op.op.attrs["perm"])]), Scaling.PASSES, routing=Routing.COPIES)
def transpose(op: ForwardOperation) -> Backward:
    back = op_of("Transpose", perm=_inverse(op.attrs["perm"]))
    return lambda g: apply(back, g)


@rule("ReverseV2", Masking(along(), moves=True), Scaling.PASSES, routing=Routing.COPIES)
def reverse(op: ForwardOperation) -> Backward:
    axis = op.attrs["axis"]
    return lambda g: flip(g, axis=axis)


@rule("Roll", Masking(along(), moves=True), Scaling.PASSES, routing=Routing.COPIES)
def roll(op: ForwardOperation) -> Backward:
    shift, axis = op.inputs[1], op.attrs["axis"]
    return lambda g: apply(op_of("Roll", axis=axis), g, g.shape[axis] - shift), None
