"""Keeps an intermediate that overflows or underflows from spoiling a gradient that fits its dtype.

In `1 / (1 + exp(60))` the gradient of the denominator is far too small to hold, though the next rule would multiply it
back into range. So from an op that divides by a value, back to the exponential or power that made that value large or
small, a gradient is carried as two factors. The second, its scale, is a power of two, and 1 at ordinary sizes. Where
the value has overflowed and the result no longer depends on it, the first factor is zero, and stays so.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from itertools import compress
from typing import Any

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext
from unified_api.core.handle import Handle, literal
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.ops.convert import apply, apply_multiple, cast
from unified_api.ops.elementwise import maximum
from unified_api.ops.logic import isinf, where
from unified_api.ops.manipulation import broadcast_to, reshape
from unified_api.ops.tensor import Tensor, box
from unified_api.tape.backward import Need
from unified_api.tape.mask_needs import SCALE, Step
from unified_api.tape.masking import Risk, Routing
from unified_api.tape.masks import MaskPassing, box_or_none, carried, masked_step, padded_shape
from unified_api.tape.plan import Plan
from unified_api.tape.record import Record
from unified_api.tape.registry import Dividing, Gradients, TensorGradient
from unified_api.tape.scaling import Growth

_RESCALE, _JOIN_SCALES = op_of("Rescale"), op_of("JoinScales")
_COMMON_SCALE, _TIMES_SLOPE = op_of("CommonScale"), op_of("MulNoNan")
# A gradient and its scale.
_Scaled = tuple[Tensor | None, Tensor | None]


def may_overflow(plans: Collection[Plan]) -> bool:
    growth = max([plan.growth for plan in plans], default=Growth.NONE)
    return growth is Growth.EXPONENTIAL or (growth is Growth.POWER and any(p.divisor is not None for p in plans))


def with_scales(steps: list[Step]) -> list[Step]:
    """Marks the inputs whose gradients are to come with a scale."""
    growth: dict[Any, int] = {}
    # The steps that use a value which may be extreme, and whether each is one that starts a scale.
    using: list[tuple[int, bool]] = []
    for at, (record, need) in enumerate(steps):
        plan, inputs = record.plan, record.input_nodes
        if (not plan.growth and growth.keys().isdisjoint(inputs)) or not _can_scale(record):
            continue
        behind = max([growth.get(node, 0) for node in compress(inputs, need)])
        if behind:
            divides = plan.divisor is not None and inputs[plan.divisor] in growth
            # At an overflowed input such a slope is 0, and only a scale keeps 0 times infinity from being NaN.
            using.append((at, divides or (plan.scaling.flattens and behind == Growth.EXPONENTIAL)))
        own = plan.growth if plan.has_graphs else plan.scaling.growth_of(list(map(bool, need)))
        if grown := max(own, plan.scaling.passed_on(behind)):
            growth.update(dict.fromkeys(_outputs_of(record), grown))
    steps = list(steps)
    scaled: set[int] = set()
    for at, starts in reversed(using):
        record, need = steps[at]
        if starts or not scaled.isdisjoint(_outputs_of(record)):
            pairs = list(zip(record.input_nodes, need, strict=True))
            scaled.update([node for node, n in pairs if n and node in growth])
            steps[at] = record, tuple([n | SCALE if n and node in growth else n for node, n in pairs])
    return steps


def _outputs_of(record: Record) -> range:
    return range(record.first_output, record.first_output + record.plan.output_count)


def _can_scale(record: Record) -> bool:
    plan = record.plan
    specs = [spec for spec in (*compress(record.input_specs, plan.tracked), *record.output_specs) if spec.is_inexact]
    return plan.is_linear and all(dtypes.kind(spec.dtype) == dtypes.FLOATING and spec.size for spec in specs)


def scaled_step(
    ctx: AbstractContext, record: Record, need: Need, gradients: Gradients, masks: Gradients, scales: Gradients
) -> tuple[Gradients, Gradients, Gradients]:
    """From the gradients of a record's outputs, their masks and their scales, to those of its inputs."""
    plan, (gradient, *others), scale = record.plan, gradients, scales[0]
    if others or gradient is None or plan.masking.axes is None:
        pairs, masks = _on_one_number(ctx, record, need, gradients, masks, scales)
        return _handles([g for g, _ in pairs]), masks, _handles([scale for _, scale in pairs])
    g, factor = box(gradient), box(scale or literal(1, gradient.dtype))
    if plan.masking.is_elementwise:
        pairs = [_elementwise(ctx, record, need, at, g, box_or_none(scale)) for at in range(len(need))]
        passing, results = MaskPassing(record, need, gradients, masks), _handles([g for g, _ in pairs])
        return passing.cleaned(results), passing.masks_of(results), _handles([scale for _, scale in pairs])
    if plan.rule and plan.rule.routing is Routing.COPIES and factor.size != 1:
        found, masks = masked_step(ctx, record, need, gradients, masks)
        moved = record.apply(ctx, need, [broadcast_to(factor, g.shape).handle])
        pairs = [_passed(record, at, n, box_or_none(found[at]), box_or_none(moved[at])) for at, n in enumerate(need)]
    else:
        mixed = [_mixing(ctx, record, need, at, g, masks[0], factor) for at in range(len(need))]
        pairs, masks = [pair for pair, _ in mixed], [found for _, found in mixed]
    return _handles([g for g, _ in pairs]), masks, _handles([scale for _, scale in pairs])


def _mixing(
    ctx: AbstractContext, record: Record, need: Need, position: int, g: Tensor, mask: Handle | None, scale: Tensor
) -> tuple[_Scaled, Handle | None]:
    """For an op that mixes elements, as a matrix product does. Those that it mixes must first share a scale."""
    if not need[position]:
        return (None, None), None
    ties = record.plan.masking.axes(record)[position] or ()  # type: ignore[misc]
    sizes = padded_shape(scale, g.ndim)
    g, scale = _on_the_largest(g, scale, [axis for axis, size in enumerate(sizes) if size != 1 and axis not in ties])
    alone = tuple([n if at == position else 0 for at, n in enumerate(need)])
    found, masks = masked_step(ctx, record, alone, [g.handle], [mask])
    scale = reshape(scale, ()) if scale.size == 1 else carried(scale, g.ndim, ties)
    return _passed(record, position, need[position], box_or_none(found[position]), scale), masks[position]


def _on_one_number(
    ctx: AbstractContext, record: Record, need: Need, gradients: Gradients, masks: Gradients, scales: Gradients
) -> tuple[list[_Scaled], Gradients]:
    """For an op that may mix everything, as a loop does: all its gradients share the largest scale."""
    present = [(at, box(g), box(scales[at] or literal(1, g.dtype))) for at, g in enumerate(gradients) if g is not None]
    largest = functools.reduce(maximum, [apply(op_of("Max"), scale) for _, _, scale in present])
    shared = list(gradients)
    for at, g, scale in present:
        shared[at] = (g * apply_multiple(_COMMON_SCALE, scale, cast(largest, scale.dtype))[1]).handle
    found, masks = masked_step(ctx, record, need, shared, masks)
    return [_passed(record, at, n, box_or_none(found[at]), largest) for at, n in enumerate(need)], masks


def _on_the_largest(g: Tensor, scale: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """The same product, with a scale that does not vary along these axes of `g`."""
    if not axes:
        return g, scale
    largest = apply(op_of("Max", axis=tuple([axis - g.ndim + scale.ndim for axis in axes]), keep_dims=True), scale)
    return g * apply_multiple(_COMMON_SCALE, scale, largest)[1], largest


def _elementwise(
    ctx: AbstractContext, record: Record, need: Need, position: int, g: Tensor, scale: Tensor | None
) -> _Scaled:
    if not need[position]:
        return None, None
    plan, function, one = record.plan, record.gradient_function(), box(literal(1, g.dtype))
    assert type(function) is TensorGradient

    def rule(value: Tensor) -> Tensor | None:
        alone = [at == position for at in range(len(need))]
        return box_or_none(record.apply(ctx, alone, [value.handle], function)[position])

    if scale is None and not need[position] & SCALE:
        return rule(g), None
    part = function.backward[position] if isinstance(function.backward, tuple | list) else function.backward
    if isinstance(part, Dividing):
        result, own = _divided(part, g, scale, record, position)
        if record.op_type == "Pow":
            # At an infinite base a root is flat, yet its value is not right.
            base, exponent = record.inputs
            result = where(isinf(base) & (exponent > 0), math.nan, result)
        return _passed(record, position, need[position], result, own)
    if plan.masking.risk is Risk.NONE or scale is None:
        return _passed(record, position, need[position], rule(g), one if scale is None else scale)
    # An exponential is what made the value extreme, so the scale cancels against its slope.
    is_spent = not need[position] & SCALE or plan.growth is Growth.EXPONENTIAL
    if (slope := rule(scale if is_spent else one)) is None:
        return None, None
    result = apply(_TIMES_SLOPE, slope, cast(g, slope.dtype))
    if not need[position] & SCALE:
        return result, None
    return _passed(record, position, need[position], result, one if is_spent else scale)


def _divided(rule: Dividing, g: Tensor, scale: Tensor | None, record: Record, position: int) -> tuple[Tensor, Tensor]:
    """What the rule makes of a gradient, and the scale of that.

    In `log(1 / y)` the scale that arrives cancels the divisor's, and what is extreme is the rule's numerator, `1 / y`.
    """
    *factors, divisor = g, *rule.operands()
    divisor, own = apply_multiple(_RESCALE, divisor)
    own = apply(STOP_GRADIENT, own)
    if scale is not None:
        # If terms with different scales are to be summed, as for a softmax's denominator, they keep the divisor's.
        if _fits(factors[-1], record, position) or not _fits(own, record, position):
            scale, own = apply_multiple(_JOIN_SCALES, factors[-1], own, scale)
        factors[-1] = factors[-1] * scale
    return rule.divide(*factors, divisor), own


def _fits(scale: Tensor, record: Record, position: int) -> bool:
    """Whether the scale is the same along the axes over which the input's gradient will be summed."""
    shape = record.input_specs[position].shape
    return scale.ndim <= len(shape) and all(a in (1, b) for a, b in zip(scale.shape[::-1], shape[::-1], strict=False))


def _passed(record: Record, position: int, need: int, result: Tensor | None, scale: Tensor | None) -> _Scaled:
    """The gradient for an input, with its scale if that input takes one."""
    if result is None or scale is None or not need:
        return None, None
    if not need & SCALE:
        return result * scale, None
    spec = record.input_specs[position]
    if not _fits(scale, record, position):
        # The input was broadcast, so terms of its gradient will be added up.
        own, sizes = (1,) * (result.ndim - spec.ndim) + spec.shape, padded_shape(scale, result.ndim)
        result, scale = _on_the_largest(result, scale, [at for at, size in enumerate(sizes) if size > own[at]])
        scale = reshape(scale, scale.shape[max(scale.ndim - spec.ndim, 0) :])
    return result, cast(scale, spec.dtype)


def _handles(tensors: list[Tensor | None]) -> list[Handle | None]:
    return [None if x is None else x.handle for x in tensors]


def on_one_scale(a: Handle, a_scale: Handle | None, b: Handle, b_scale: Handle | None) -> tuple[Handle, Handle, Handle]:
    """Two gradients that are to be added, and the scale that they then share."""
    known = a_scale or b_scale
    assert known is not None
    one = literal(1, known.dtype)
    scale, for_a, for_b = apply_multiple(_COMMON_SCALE, box(a_scale or one), box(b_scale or one))
    return (box(a) * for_a).handle, (box(b) * for_b).handle, scale.handle
