"""Keeps what was discarded out of the gradient.

Where `where` discards an element the gradient is zero, but the next rule may multiply that zero by NaN. So beside a
gradient goes a mask of the elements that count, as small as broadcasting allows, and what a rule gives outside it is
put back to zero. A zero that no selection made is left alone, and `0 * inf` stays NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from unified_api.core.context import AbstractContext, current_context
from unified_api.core.handle import Handle
from unified_api.core.op import op_of
from unified_api.core.spec import Shape
from unified_api.ops.convert import apply, cast
from unified_api.ops.creation import ones
from unified_api.ops.logic import isfinite, logical_and, logical_or, where
from unified_api.ops.manipulation import broadcast_to, permute_dims, reshape
from unified_api.ops.tensor import Tensor, box
from unified_api.tape.backward import Need
from unified_api.tape.mask_following import MASKED, following_zeros
from unified_api.tape.mask_needs import BLANKING, is_worth_a_mask, risk_behind
from unified_api.tape.masking import Risk, Ties
from unified_api.tape.record import Record
from unified_api.tape.registry import Gradients, TensorGradient, WithMasks

# Under `vmap`, a blanked factor is copied for each example. One this much larger than the gradients is not.
_DOMINANT = 4


def box_or_none(handle: Handle | None) -> Tensor | None:
    return None if handle is None else box(handle)


def masked_step(
    ctx: AbstractContext, record: Record, need: Need, gradients: Gradients, masks: Gradients
) -> tuple[Gradients, Gradients]:
    """The gradients of a record's inputs, and their masks. Both may still be broadcast."""
    plan, function = record.plan, record.gradient_function()
    takes_masks = function.backward if type(function) is TensorGradient else None
    if plan.masking.axes is None:
        if isinstance(takes_masks, WithMasks):
            return takes_masks.with_masks(need, gradients, masks)
        return following_zeros(lambda inner: record.apply(inner, need, gradients, function), gradients, masks)
    passing = MaskPassing(record, need, gradients, masks)
    if isinstance(takes_masks, WithMasks):
        results = takes_masks.with_masks(need, gradients, masks)[0]
    elif plan.masking.factors and passing.mask is not None:
        results = passing.with_blanked_factors(ctx)
        return results, passing.masks_of(results)
    else:
        results = record.apply(ctx, need, gradients, function)
    return passing.cleaned(results), passing.masks_of(results)


class MaskPassing:
    """The way of a mask through one op whose rule has declared its axes."""

    def __init__(self, record: Record, need: Need, gradients: Gradients, masks: Gradients) -> None:
        self.record, self.plan, self.need, self.gradients, self.masks = record, record.plan, need, gradients, masks
        assert self.plan.masking.axes is not None
        self.ties = self.plan.masking.axes(record)
        self._made: dict[Any, Tensor | None] = {}
        # The masks of the outputs that have a gradient. If one of those has none, everything counts.
        self._used = [
            (box_or_none(mask), spec.ndim)
            for g, mask, spec in zip(gradients, masks, record.output_specs, strict=True)
            if g is not None
        ]
        is_masked = all(mask is not None for mask, _ in self._used)
        self.mask = self._used[0][0] if is_masked else None
        self._varying = {
            axis
            for mask, rank in self._used
            if mask is not None
            for axis, size in enumerate(mask.shape, rank - mask.ndim)
            if size != 1
        }

    def masks_of(self, results: Gradients) -> Gradients:
        found = [self._reach(at) if results[at] and risk_behind(need) else None for at, need in enumerate(self.need)]
        return [None if mask is None else mask.handle for mask in found]

    def cleaned(self, results: Gradients) -> Gradients:
        if self.mask is None or self.plan.masking.risk is Risk.NONE:
            return results
        return [
            self._cleaned(at, g) if g is not None and need and g is not self.gradients[0] else g
            for at, (g, need) in enumerate(zip(results, self.need, strict=True))
        ]

    def _cleaned(self, position: int, gradient: Handle) -> Handle:
        mask = self._tied(position) if self.plan.masking.discards else self._reach(position)
        if mask is None:
            return gradient
        if not self.plan.is_builtin:
            return where(mask, box(gradient), 0).handle
        return apply(MASKED, fitted(mask, gradient.spec.shape), box(gradient)).handle

    def _tied(self, position: int) -> Tensor | None:
        ties = self.ties[position]
        if ties is None or self.mask is None:
            return None
        if ties not in self._made:
            parts = [carried(mask, rank, ties) for mask, rank in self._used if mask is not None]
            self._made[ties] = functools.reduce(logical_or, parts)
        return self._made[ties]

    def _reach(self, position: int) -> Tensor | None:
        masking, ties = self.plan.masking, self.ties[position]
        if ties is None or not (masking.moves or masking.reach):
            return self._tied(position)
        selects = masking.discards and is_worth_a_mask(masking.discards, risk_behind(self.need[position]))
        if len(self.gradients) > 1 and masking.moves:
            # Its outputs are the parts of one value.
            is_fine = any(self.masks) or (selects and None in self.gradients)
        else:
            is_fine = selects or not self._varying <= set(ties)
        if not is_fine:
            return self._tied(position)
        if position not in self._made:
            if masking.reach is None:
                self._made.update(enumerate(self._moved()))
            else:
                self._made[position] = masking.reach(self.record, self.mask, position)
        return self._tied(position) if self._made[position] is None else self._made[position]

    def _moved(self) -> list[Tensor | None]:
        """Runs the rule on ones where the masks hold; an input element counts if any of them reaches it."""
        weights = [
            g and weights_of(box_or_none(mask), g.spec.shape, g.dtype).handle
            for g, mask in zip(self.gradients, self.masks, strict=True)
        ]
        wanted = [bool(risk_behind(need)) for need in self.need]
        moved = self.record.apply(current_context(), wanted, weights)
        return [box(weight) != 0 if want and weight else None for weight, want in zip(moved, wanted, strict=True)]

    def with_blanked_factors(self, ctx: AbstractContext) -> Gradients:
        plan, need = self.plan, self.need
        if len(set(plan.masking.factors) - {None}) > 1:
            return [self._of_product(ctx, at) if need[at] else None for at in range(len(need))]
        handles = self.record.handles()
        used = {factor for at, factor in enumerate(plan.masking.factors) if need[at] and self._sums_rows(at)}
        for factor in [factor for factor in used if factor is not None]:
            handles[factor] = self._blanked(factor, handles[factor])
        return self.cleaned(self.record.apply(ctx, need, self.gradients, self.record.gradient_function(handles)))

    def _sums_rows(self, position: int) -> bool:
        """Whether an element of this input's gradient has terms from both inside and outside the mask."""
        shape = self.record.input_specs[position].shape
        own = {tie for tie, size in zip((self.ties[position] or ())[::-1], shape[::-1], strict=False) if size != 1}
        return not self._varying <= own

    def _blanked(self, position: int, factor: Handle) -> Handle:
        mask = self._reach(position) if position < len(self.need) else self._tied(position)
        return factor if mask is None else apply(MASKED, fitted(mask, factor.spec.shape), box(factor)).handle

    def _of_product(self, ctx: AbstractContext, position: int) -> Handle | None:
        """The gradient for one side of a bilinear op."""
        record, plan, (gradient,) = self.record, self.plan, self.gradients
        other, handles, own = plan.masking.factors[position], record.handles(), record.input_specs[position]
        assert gradient is not None and other is not None

        def result(g: Handle) -> Handle | None:
            needed = [at == position for at in range(len(self.need))]
            return record.apply(ctx, needed, [g], record.gradient_function(handles))[position]

        if not self.need[position] & BLANKING:
            return result(gradient)
        if not self._sums_rows(position) and own.size <= handles[other].spec.size * _DOMINANT:
            found = result(gradient)
            return found and self._cleaned(position, found)
        factor, ties = box(handles[other]), self.ties[other] or ()
        is_small = factor.size <= _DOMINANT * max(gradient.spec.size, own.size)
        if plan.masking.reach or is_small:
            handles[other] = self._blanked(other, factor.handle)
            return result(gradient)
        # The factor's rows that are not finite are dropped for all, and spoil the elements that would have used them.
        ties = ties[len(ties) - factor.ndim :]
        mixed = tuple([axis for axis, tie in enumerate(ties) if tie is None])
        is_sound = apply(op_of("All", axis=mixed, keep_dims=True), isfinite(factor))
        handles[other] = apply(MASKED, is_sound, factor).handle
        inverse = tuple([ties.index(axis) if axis in ties else None for axis in range(gradient.spec.ndim)])
        is_spoilt = logical_and(self.mask, ~carried(is_sound, factor.ndim, inverse))
        return result((box(gradient) * cast(where(is_spoilt, math.nan, 1.0), gradient.dtype)).handle)


def weights_of(mask: Tensor | None, shape: Shape, dtype: Any) -> Tensor:
    """One for each element that counts, and zero for the others."""
    if mask is None:
        return ones(shape, dtype=dtype)
    weights = cast(mask, dtype)
    return weights if weights.shape == shape else broadcast_to(weights, shape)


def padded_shape(x: Tensor, rank: int) -> Shape:
    return (1,) * (rank - x.ndim) + x.shape


def in_shape(x: Tensor, shape: Shape) -> Tensor:
    """`x`, so that it broadcasts as an array of this shape does."""
    return x if x.ndim <= len(shape) and padded_shape(x, len(shape)) == shape else reshape(x, shape)


def _any(mask: Tensor, axes: Sequence[int]) -> Tensor:
    return apply(op_of("Any", axis=tuple(axes), keep_dims=True), mask) if axes else mask


def _any_at_all(mask: Tensor) -> Tensor:
    return apply(op_of("Any"), mask) if mask.ndim else mask


def carried(mask: Tensor, rank: int, ties: Ties) -> Tensor:
    """The mask of an output of this rank, along the axes of an input: an element counts if any tied to it does."""
    offset = rank - mask.ndim
    mixed = [axis for axis, size in enumerate(mask.shape) if size != 1 and axis + offset not in ties]
    if math.prod([size for axis, size in enumerate(mask.shape) if axis not in mixed]) == 1:
        return _any_at_all(mask)
    mask = _any(mask, mixed)
    sizes = padded_shape(mask, rank)
    order = [tie - offset for tie in ties if tie is not None and sizes[tie] != 1]
    if order != sorted(order):
        mask = permute_dims(mask, [*order, *[axis for axis in range(mask.ndim) if axis not in order]])
    return in_shape(mask, tuple([1 if tie is None else sizes[tie] for tie in ties]))


def fitted(mask: Tensor, shape: Shape) -> Tensor:
    """Undoes broadcasting: the mask for a value of this shape."""
    extra = mask.ndim - len(shape)
    varying = [axis for axis, size in enumerate(mask.shape) if size != 1]
    stretched = [axis for axis in varying if axis < extra or shape[axis - extra] == 1]
    if stretched == varying and (stretched or extra > 0):
        return _any_at_all(mask)
    mask = _any(mask, stretched)
    return reshape(mask, mask.shape[extra:]) if extra > 0 else mask


def both(mask: Tensor | None, other: Tensor) -> Tensor:
    """What counts for an op that selects `other`, and whose result has this mask."""
    return other if mask is None else logical_and(mask, other)
