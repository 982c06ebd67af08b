"""Masks through a gradient function that has declared nothing, such as a user's, by following the ops that it runs.

Outside its mask the incoming gradient is zero. Such a zero stays zero when it is multiplied or divided, whatever by;
after any other op it is known only if it is still there. An op that is not understood ends the mask.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.handle import Handle, literal
from unified_api.core.op import Op, op_of
from unified_api.ops.convert import apply, cast
from unified_api.ops.logic import logical_or
from unified_api.ops.manipulation import broadcast_to, matrix_transpose, reshape
from unified_api.ops.tensor import Tensor, box
from unified_api.tape.masking import Routing
from unified_api.tape.registry import UNDECLARED, Gradients, default_registry

# `(mask, x)`: `x`, with nothing but finite numbers outside the mask.
MASKED = op_of("Masked")


def following_zeros(
    function: Callable[[AbstractContext], Gradients], gradients: Gradients, masks: Gradients
) -> tuple[Gradients, Gradients]:
    """What `function` gives, and the masks of that."""
    known = {g.id: box(mask) for g, mask in zip(gradients, masks, strict=True) if g is not None and mask is not None}
    if not known:
        results = function(current_context())
        return results, [None] * len(results)
    with use_context(_Following(current_context(), known)) as following:
        results = function(following)
    return results, [known[g.id].handle if g is not None and g.id in known else None for g in results]


class _Following(ContextWrapper):
    def __init__(self, parent: AbstractContext, masks: dict[int, Tensor]) -> None:
        super().__init__(parent)
        self._masks = masks

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        masks = [self._masks.get(x.id) for x in inputs]
        if all(mask is None for mask in masks):
            return self.parent.run(op, inputs)
        with use_context(self.parent):
            outputs, found = self._run_with_masks(op, inputs, masks)
        self._masks.update({y.id: mask for y, mask in zip(outputs, found, strict=False) if y.spec.is_inexact})
        return outputs

    def _run_with_masks(
        self, op: Op, inputs: Sequence[Handle], masks: Sequence[Tensor | None]
    ) -> tuple[Sequence[Handle], Sequence[Tensor]]:
        present = [mask for mask in masks if mask is not None]
        rule = default_registry().find(op.type) or UNDECLARED
        if rule.routing is Routing.PRODUCT and len(present) == 1 and not op.attrs.get("sum_batch"):
            return _product(op, [box(x) for x in inputs], masks)
        outputs = self.parent.run(op, inputs)
        if rule.routing is Routing.KEEPS:
            return outputs, present
        if not outputs or not outputs[0].spec.is_inexact:
            return outputs, []
        for mask in [masks[at] for at in rule.multiple_of]:
            if mask is not None:
                return [apply(MASKED, mask, box(outputs[0])).handle], [mask]
        if rule.masking.is_elementwise:
            reached = [functools.reduce(logical_or, present)]
        elif rule.routing in (Routing.ADDS, Routing.COPIES):
            weights = [_weights(x, mask) for x, mask in zip(inputs, masks, strict=True)]
            reached = [box(y) != 0 for y in self.parent.run(op, weights)]
        else:
            return outputs, []
        return outputs, [mask | (box(y) != 0) for y, mask in zip(outputs, reached, strict=True)]


def _weights(x: Handle, mask: Tensor | None) -> Handle:
    if not x.spec.is_inexact:
        return x
    return broadcast_to(box(literal(0, x.dtype)) if mask is None else cast(mask, x.dtype), x.spec.shape).handle


def _product(op: Op, sides: list[Tensor], masks: Sequence[Tensor | None]) -> tuple[list[Handle], list[Tensor]]:
    """Blanks the rows of the other side that meet only zeros."""
    if min(side.ndim for side in sides) < 2:
        return [apply(op, *sides).handle], []
    own, mask = next((at, mask) for at, mask in enumerate(masks) if mask is not None)
    # The axis of each side that is summed over.
    inner = [-2 if op.attrs.get("transpose_a") else -1, -1 if op.attrs.get("transpose_b") else -2]
    mask = reshape(mask, (1,) * (sides[own].ndim - mask.ndim) + mask.shape)

    def only_along(axis: int, moved_to: int) -> Tensor:
        line = apply(op_of("Any", axis=(mask.ndim + (-3 - axis),), keep_dims=True), mask)
        return line if axis == moved_to else matrix_transpose(line)

    sides[1 - own] = apply(MASKED, only_along(inner[own], inner[1 - own]), sides[1 - own])
    found = only_along(-3 - inner[own], own - 2)
    return [apply(MASKED, found, apply(op, *sides)).handle], [found]
