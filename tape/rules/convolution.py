"""Rules of convolution. It and its two gradients are bilinear, and each is differentiated by the other two."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.core import dtypes
from unified_api.core.op import Op, op_of
from unified_api.ops.convert import apply
from unified_api.ops.creation import ones
from unified_api.ops.manipulation import repeat, reshape
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    Applied,
    Masking,
    Risk,
    Ties,
    tied_but,
)
from unified_api.tape.masks import carried, padded_shape, weights_of
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward, adjoint


def _ops(op: ForwardOperation, x: Tensor, filters: Tensor) -> tuple[Op, Op, Op]:
    """The convolution of `x` with `filters`, and its gradients by each."""
    attrs = {name: op.attrs[name] for name in ("strides", "padding", "dilations")}
    attrs["groups"] = op.attrs.get("groups", 1)
    return (
        op_of("Conv", **attrs),
        op_of("ConvBackpropInput", sizes=x.shape[1:-1], **attrs),
        op_of("ConvBackpropFilter", window=filters.shape[:-2], **attrs),
    )


def _batch_and_channels(op: Applied) -> Sequence[Ties]:
    """An image's batch goes with that of the result, and the filters' channels with the result's."""
    rank = op.output_specs[0].ndim
    free: Ties = (None,) * (rank - 2)
    is_whole = op.op.attrs.get("groups", 1) == 1
    if op.op.type == "ConvBackpropFilter":
        return [(None, *free, rank - 2 if is_whole else None), (None, *free, rank - 1)]
    filters = (None, rank - 1) if op.op.type == "Conv" else (rank - 1 if is_whole else None, None)
    return [(0, *free, None), (*free, *filters)]


def _by_group(op: ForwardOperation, mask: Tensor) -> Tensor:
    """The mask with one element for each group of channels, or one for all."""
    rank, groups = op.outputs[0].ndim, op.attrs.get("groups", 1)
    *sizes, channels = padded_shape(mask, rank)
    if 1 in (groups, channels):
        return carried(mask, rank, tied_but(rank, (-1,)))
    return apply(op_of("Any", axis=(rank,)), reshape(mask, (*sizes, groups, channels // groups)))


def _by_channel(mask: Tensor, x: Tensor) -> Tensor:
    """Undoes `_by_group`, for the channels of `x`."""
    groups = padded_shape(mask, x.ndim)[-1]
    return mask if groups in (1, x.shape[-1]) else repeat(mask, x.shape[-1] // groups, -1)


def _in_groups(op: ForwardOperation, mask: Tensor, position: int) -> Tensor | None:
    """A channel counts if one in its group does. For the other inputs, the ties say as much."""
    if op.attrs.get("groups", 1) == 1 or (op.op_type, position) in (("Conv", 1), ("ConvBackpropFilter", 1)):
        return None
    rank = op.outputs[0].ndim
    return _by_channel(carried(_by_group(op, mask), rank, tied_but(rank, range(rank - 1))), op.inputs[position])


def _under_windows(op: ForwardOperation, mask: Tensor, position: int) -> Tensor | None:
    """A pixel counts if a window links it with one that does."""
    (x, filters), (y,) = op.inputs, op.outputs
    if position == 1:
        return _in_groups(op, mask, position)
    mask = _by_group(op, mask)
    batch, *pixels, groups = padded_shape(mask, y.ndim)
    if max(pixels, default=1) > 1:
        forward, by_input, _ = _ops(op, x, filters)
        back = (by_input if op.op_type == "Conv" else forward).with_attrs(groups=groups)
        weights = weights_of(mask, (batch, *y.shape[1:-1], groups), dtypes.float32)
        # Not `!= 0`, since a GPU may convolve by transforms, which round.
        mask = apply(back, weights, ones((*filters.shape[:-2], 1, groups), dtype=dtypes.float32)) > 0.5
    return _by_channel(mask, x)


_OF_IMAGES = Masking(_batch_and_channels, Risk.ROWS, reach=_under_windows, factors=(1, 0))


@rule("Conv", _OF_IMAGES)
def conv(op: ForwardOperation) -> Backward:
    x, filters = op.inputs
    _, by_input, by_filter = _ops(op, x, filters)
    return lambda g: apply(by_input, g, adjoint(filters)), lambda g: apply(by_filter, adjoint(x), g)


@rule("ConvBackpropInput", _OF_IMAGES)
def conv_backprop_input(op: ForwardOperation) -> Backward:
    g, filters = op.inputs
    forward, _, by_filter = _ops(op, op.outputs[0], filters)
    return lambda h: apply(forward, h, adjoint(filters)), lambda h: apply(by_filter, h, adjoint(g))


@rule("ConvBackpropFilter", Masking(_batch_and_channels, Risk.ROWS, reach=_in_groups, factors=(1, 0)))
def conv_backprop_filter(op: ForwardOperation) -> Backward:
    x, g = op.inputs
    forward, by_input, _ = _ops(op, x, op.outputs[0])
    return lambda h: apply(by_input, adjoint(g), h), lambda h: apply(forward, adjoint(x), h)
