"""Rules of reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.op import Op, op_of
from unified_api.ops.arguments import Axes, many_axes
from unified_api.ops.convert import apply, apply_multiple, cast, widened
from unified_api.ops.elementwise import real
from unified_api.ops.logic import where
from unified_api.ops.manipulation import permute_dims, reshape
from unified_api.ops.reductions import reduce
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Discards, Masking, Risk, Routing, along, reducing
from unified_api.tape.masks import weights_of
from unified_api.tape.registry import ForwardOperation, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, adjoint, unchanged
from unified_api.tape.scaling import Growth, Scaling

not_differentiable("Any", "All", "ArgMax", "ArgMin", "Winners")


@cached(256)
def _expansion(axis: Axes, rank: int) -> Op | None:
    """The op that puts the reduced axes back, unless they come first, where broadcasting adds them."""
    axes = tuple(sorted(many_axes(axis, rank)))
    return None if axes == tuple(range(len(axes))) else op_of("ExpandDims", axis=axes)


def lining_up(op: ForwardOperation) -> Callable[[Tensor], Tensor]:
    """A function that makes a value of the output's shape broadcast against the input."""
    axis = op.attrs.get("axis")
    expand = None if axis is None or op.attrs.get("keep_dims") else _expansion(axis, op.inputs[0].ndim)
    return unchanged if expand is None else partial(apply, expand)


def spreading(op: ForwardOperation) -> Callable[[Tensor], Tensor]:
    """A function that spreads a value of the output's shape back over the input's."""
    line_up, spread = lining_up(op), op_of("BroadcastTo", shape=op.inputs[0].shape)
    return lambda g: apply(spread, line_up(g))


@rule("Sum", Masking(reducing), Scaling.PASSES, routing=Routing.ADDS)
def total(op: ForwardOperation) -> Backward:
    return spreading(op)


# A mean of squares is a variance, and a normalisation should not pay for scales.
_AVERAGES = Scaling(passes=Growth.EXPONENTIAL)


@rule("Mean", Masking(reducing), _AVERAGES, routing=Routing.ADDS)
def mean(op: ForwardOperation) -> Backward:
    spread, given = spreading(op), op.inputs[0].handle.spec
    count = given.size // (op.outputs[0].handle.spec.size or 1)
    if given.dtype not in dtypes.HALVES:
        return lambda g: spread(g / count)
    # The count itself may overflow 16 bits.
    return lambda g: spread(cast(widened(g) / count, given.dtype))


_EXTREME = Masking(reducing, discards=Discards.NUMBERS, moves=True)


@rule("Max", _EXTREME)
@rule("Min", _EXTREME)
def extremum(op: ForwardOperation) -> Backward:
    (x,), line_up = op.inputs, lining_up(op)
    axis, keep_dims = op.attrs.get("axis"), bool(op.attrs.get("keep_dims"))
    find_winners = op_of("Winners", axis=axis, keep_dims=keep_dims, largest=op.op_type == "Max")

    def backward(g: Tensor) -> Tensor:
        wins, count = apply_multiple(find_winners, x)
        return where(wins, line_up(g / count), 0)

    return backward


def _running_product(x: Tensor, axis: int, reverse: bool) -> Tensor:
    """The product of the elements before each one."""
    return apply(op_of("Cumprod", axis=axis, exclusive=True, reverse=reverse), x)


def product_of_others(x: Tensor, axis: int) -> Tensor:
    """For each element, the product of the rest of its axis. It divides by nothing, so zeros are safe."""
    return _running_product(x, axis, False) * _running_product(x, axis, True)


@rule("Prod", Masking(reducing, Risk.ROWS))
def product(op: ForwardOperation) -> Backward:
    (x,), spread = op.inputs, spreading(op)
    axes = many_axes(op.attrs.get("axis"), x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    order = [*kept, *axes]

    def backward(g: Tensor) -> Tensor:
        if len(axes) == 1:
            return spread(g) * adjoint(product_of_others(widened(x), axes[0]))
        moved = permute_dims(widened(x), order)
        rows = reshape(moved, (*moved.shape[: len(kept)], math.prod(moved.shape[len(kept) :])))
        others = reshape(product_of_others(rows, len(kept)), moved.shape)
        return spread(g) * adjoint(permute_dims(others, [order.index(axis) for axis in range(x.ndim)]))

    return backward


@rule("Center", Masking(along()))
def center(op: ForwardOperation) -> Backward:
    same = op_of("Center", **op.attrs)
    return lambda g: apply(same, g)


@rule("EuclideanNorm", Masking(reducing, Risk.POLES))
def euclidean_norm(op: ForwardOperation) -> Backward:
    (x,), line_up = op.inputs, lining_up(op)
    direction = op_of("UnitVector", axis=op.attrs.get("axis"))
    return lambda g: line_up(g) * apply(direction, x)


@rule("UnitVector", Masking(along(), Risk.POLES))
def unit_vector(op: ForwardOperation) -> Backward:
    (x,), axis = op.inputs, op.attrs.get("axis")
    unit: Tensor = op.outputs[0]

    def backward(g: Tensor) -> Tensor:
        along = real(reduce("Sum", g * adjoint(unit), axis, True))
        # At zero the direction jumps, and this is rightly not finite.
        return (g - unit * along) / reduce("EuclideanNorm", x, axis, True)

    return backward


def _direction(op: ForwardOperation) -> tuple[int, bool]:
    return op.attrs.get("axis", 0), bool(op.attrs.get("reverse"))


def _shifted(x: Tensor, axis: int, reverse: bool) -> Tensor:
    return apply(op_of("Shift", axis=axis, reverse=reverse), x)


def _carried_back(factors: Tensor, g: Tensor, axis: int, reverse: bool) -> Tensor:
    """The gradient of each step of a recurrence that multiplies by `factors`, counting all later steps."""
    links = adjoint(_shifted(factors, axis, not reverse))
    return apply(op_of("LinearRecurrence", axis=axis, reverse=not reverse), links, g)


@rule("Shift", Masking(along(0), moves=True))
def shift(op: ForwardOperation) -> Backward:
    axis, reverse = _direction(op)
    return lambda g: _shifted(g, axis, not reverse)


@rule("Cumsum", Masking(along(0), moves=True), routing=Routing.ADDS)
def running_sum(op: ForwardOperation) -> Backward:
    axis, reverse = _direction(op)
    opposite = op_of("Cumsum", axis=axis, exclusive=bool(op.attrs.get("exclusive")), reverse=not reverse)
    return lambda g: apply(opposite, g)


def _up_to_the_last(op: ForwardOperation, mask: Tensor, position: int) -> Tensor:
    """A step counts if any later one does."""
    axis, reverse = _direction(op)
    later = op_of("Cumsum", axis=axis, exclusive=bool(op.attrs.get("exclusive")), reverse=not reverse)
    return apply(later, weights_of(mask, op.inputs[0].shape, dtypes.float32)) != 0


@rule("Cumprod", Masking(along(0), Risk.ROWS, reach=_up_to_the_last, factors=(0,)))
def running_product(op: ForwardOperation) -> Backward:
    (x,), (axis, reverse), exclusive = op.inputs, _direction(op), op.attrs.get("exclusive")

    def backward(g: Tensor) -> Tensor:
        factors, g = widened(x), widened(_shifted(g, axis, not reverse) if exclusive else g)
        return _carried_back(factors, g, axis, reverse) * adjoint(_running_product(factors, axis, reverse))

    return backward


@rule("LinearRecurrence", Masking(along(0), Risk.ROWS, reach=_up_to_the_last, factors=(0, 0)))
def linear_recurrence(op: ForwardOperation) -> Backward:
    factors, (y,), (axis, reverse) = op.inputs[0], op.outputs, _direction(op)

    def backward(g: Tensor) -> tuple[Tensor, Tensor]:
        carried = _carried_back(factors, g, axis, reverse)
        return carried * adjoint(_shifted(y, axis, reverse)), carried

    return backward
