"""Keeps an intermediate that overflows or underflows from spoiling a gradient that fits its dtype.

In `1 / (1 + exp(60))` the gradient of the denominator is far too small to hold, though the next rule would multiply it
back into range. So from an op that divides by a value, back to the exponential or power that made that value large or
small, a gradient is carried as two factors. The second, its scale, is a power of two, and 1 at ordinary sizes. Where
the value has overflowed and the result no longer depends on it, the first factor is zero, and stays so.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext
from unified_api.core.handle import Handle, literal
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.ops.convert import apply, apply_multiple, cast
from unified_api.ops.logic import isinf, where
from unified_api.ops.manipulation import broadcast_to
from unified_api.ops.tensor import Tensor, box, boxes
from unified_api.tape.mask_needs import SCALE, Need, Step
from unified_api.tape.masking import Risk, reducing
from unified_api.tape.masks import box_or_none, in_shape, padded_shape
from unified_api.tape.plan import Plan
from unified_api.tape.registry import Dividing, Gradients, TensorGradient, apply_rule

# How far from 1 a value may be, by what made it.
_POWER, _EXPONENTIAL = 1, 2
_EXPONENTIALS = ("Exp", "Expm1", "Sinh", "Cosh", "Pow")
_GROWTH = dict.fromkeys(("Square", "IntegerPow", "Mul"), _POWER) | dict.fromkeys(_EXPONENTIALS, _EXPONENTIAL)
# The input by which each rule divides; see `Dividing`.
_DIVISOR = {"Div": 1, **dict.fromkeys(("Log", "Log1p", "Log2", "Log10", "Sqrt", "Rsqrt", "IntegerPow", "Pow"), 0)}
# These are flat at an infinite input, or else give an infinite gradient.
_SATURATING = frozenset({"Exp", "Expm1", "Tanh", "Sigmoid", "Atan", "Erf", "Erfc", "Ndtr"})
_COPYING = frozenset({"Reshape", "ExpandDims", "Transpose", "StridedSlice", "Pack", "ConcatV2"})
# The ops whose result is large if an input is.
_PASSING = _COPYING | {"Add", "Sub", "Neg", "Abs", "Div", "Sqrt", "Rsqrt", "Sum", "Mean", "Identity", "BroadcastTo"}
_PASSING |= {"Select", "Maximum", "Minimum", *_GROWTH}
# Between this and its reciprocal, `Rescale` gives the scale 1.
_ORDINARY = {dtype: 2.0 ** dtypes.ordinary_exponent(dtype) for dtype in (dtypes.float32, dtypes.float64)}

_RESCALE, _JOIN_SCALES = op_of("Rescale"), op_of("JoinScales")
_COMMON_SCALE, _TIMES_SLOPE = op_of("CommonScale"), op_of("MulNoNan")


def may_overflow(plans: Collection[Plan]) -> bool:
    return any(plan.op.type in _EXPONENTIALS for plan in plans)


def with_scales(
    steps: list[Step], plans: Collection[Plan], arrays: Sequence[Any] | None, *, stops_nan: bool
) -> list[Step]:
    """Marks the inputs whose gradients are to come with a scale. `plans` are those of the steps.

    `arrays` are the stored values, if the pass is for these alone. A divisor of ordinary size then starts no scale.
    Behind an exponential a scale only keeps zero times infinity from being NaN, so that takes `stops_nan`.
    """
    types = {plan.op.type for plan in plans}
    if types.isdisjoint(_EXPONENTIALS) and (types.isdisjoint(_GROWTH) or not any(map(_divides, plans))):
        return steps
    growth: dict[Any, int] = {}
    # The steps that use a large value, and whether each is one that starts a scale.
    using: list[tuple[int, bool]] = []
    for at, ((plan, inputs, first, start), need) in enumerate(steps):
        op_type = plan.op.type
        own = _GROWTH.get(op_type, 0)
        if not own and growth.keys().isdisjoint(inputs):
            continue
        if not plan.is_builtin or dtypes.kind(plan.output_specs[0].dtype) != dtypes.FLOATING:
            continue
        behind = max([growth.get(node, 0) for node in compress(inputs, need)])
        if behind:
            divides = _divides(plan) and inputs[_DIVISOR[op_type]] in growth
            divides = divides and (arrays is None or not _has_ordinary_divisor(plan, arrays, start))
            using.append((at, divides or (stops_nan and op_type in _SATURATING and behind == _EXPONENTIAL)))
        if (op_type == "Mul" and not all(need)) or (op_type == "Pow" and not need[1]):
            own = _POWER if op_type == "Pow" else 0
        # A mean of squares is a variance, and a normalisation should not pay for this.
        if op_type in _PASSING and (own or behind) and not (op_type == "Mean" and behind == _POWER):
            growth[first] = max(own, behind)
    steps, scaled = list(steps), set()
    for at, starts in reversed(using):
        record, need = steps[at]
        is_spent = not stops_nan and record.plan.op.type in _EXPONENTIALS and record.plan.op.type != "Pow"
        if starts or (record.first_output in scaled and not is_spent):
            pairs = list(zip(record.inputs, need, strict=True))
            scaled.update([node for node, n in pairs if n and node in growth])
            steps[at] = record, tuple([n | SCALE if n and node in growth else n for node, n in pairs])
    return steps


def _divides(plan: Plan) -> bool:
    position = _DIVISOR.get(plan.op.type)
    return position is not None and plan.tracked[position] and plan.op.attrs.get("exponent", -1) < 0


def _has_ordinary_divisor(plan: Plan, arrays: Sequence[Any], start: int) -> bool:
    # A root divides by its result, and a power by a value that is not stored.
    position, spec = 1 if plan.op.type == "Sqrt" else _DIVISOR[plan.op.type], plan.output_specs[0]
    if plan.op.type == "Pow" or position not in plan.kept or spec.dtype not in _ORDINARY or not spec.size:
        return False
    sizes = np.abs(arrays[start + plan.kept.index(position)]).ravel("K")
    return bool(1 / _ORDINARY[spec.dtype] < sizes[sizes.argmin()] and sizes[sizes.argmax()] < _ORDINARY[spec.dtype])


def scaled_step(
    ctx: AbstractContext, plan: Plan, need: Need, stored: Sequence[Any], gradient: Handle, scale: Handle | None
) -> tuple[Gradients, Gradients]:
    """The gradients of a record's inputs, and their scales."""
    function = plan.gradient_function(stored)
    assert type(function) is TensorGradient
    g, one = box(gradient), box(literal(1, gradient.dtype))
    factor = one if scale is None else box(scale)

    def run(position: int, value: Tensor) -> Tensor | None:
        found = apply_rule(ctx, plan, function, [at == position for at in range(len(need))], [value.handle])[position]
        return box_or_none(found)

    if not plan.masking.is_elementwise:
        results = apply_rule(ctx, plan, function, need, [gradient])
        if plan.op.type in _COPYING and factor.size != 1:
            scales = apply_rule(ctx, plan, function, need, [broadcast_to(factor, g.shape).handle])
        else:
            sizes = padded_shape(factor, g.ndim)
            ties = () if factor.size == 1 else reducing(plan)[0]
            scales = [in_shape(factor, tuple([1 if tie is None else sizes[tie] for tie in ties])).handle] * len(need)
        return _handles(
            [
                _passed(plan, at, need[at], box_or_none(r), box_or_none(s))
                for at, (r, s) in enumerate(zip(results, scales, strict=True))
            ]
        )

    def for_input(position: int) -> tuple[Tensor | None, Tensor | None]:
        part = function.backward[position] if isinstance(function.backward, tuple | list) else function.backward
        takes = bool(need[position] & SCALE) and _fits(factor, plan, position)
        if not need[position] or (scale is None and not takes):
            return run(position, g) if need[position] else None, None
        if isinstance(part, Dividing):
            result, own = _divided(part, g, box_or_none(scale), plan, position)
            if plan.op.type == "Pow":
                # At an infinite base a root is flat, yet its value is not right.
                base, exponent, _ = boxes(plan.handles(stored))
                result = where(isinf(base) & (exponent > 0), math.nan, result)
            return _passed(plan, position, need[position], result, own)
        if plan.masking.risk is Risk.NONE or scale is None:
            return _passed(plan, position, need[position], run(position, g), factor)
        # An exponential is what made the value extreme, so the scale cancels against its slope.
        is_spent = not takes or (plan.op.type in _EXPONENTIALS and (plan.op.type, position) != ("Pow", 0))
        slope = run(position, factor if is_spent else one)
        assert slope is not None
        return apply(_TIMES_SLOPE, slope, cast(g, slope.dtype)), (one if is_spent else factor) if takes else None

    return _handles([for_input(at) for at in range(len(need))])


def _divided(rule: Dividing, g: Tensor, scale: Tensor | None, plan: Plan, position: int) -> tuple[Tensor, Tensor]:
    """What the rule makes of a gradient, and the scale of that.

    In `log(1 / y)` the scale that arrives cancels the divisor's, and what is extreme is the rule's numerator, `1 / y`.
    """
    *factors, divisor = g, *rule.operands()
    divisor, own = apply_multiple(_RESCALE, divisor)
    own = apply(STOP_GRADIENT, own)
    if scale is not None:
        # If terms with different scales are to be summed, as for a softmax's denominator, they keep the divisor's.
        if _fits(factors[-1], plan, position) or not _fits(own, plan, position):
            scale, own = apply_multiple(_JOIN_SCALES, factors[-1], own, scale)
        factors[-1] = factors[-1] * scale
    return rule.divide(*factors, divisor), own


def _fits(scale: Tensor, plan: Plan, position: int) -> bool:
    """Whether the scale is the same along the axes over which the input's gradient will be summed."""
    shape = plan.input_specs[position].shape
    return scale.ndim <= len(shape) and all(a in (1, b) for a, b in zip(scale.shape[::-1], shape[::-1], strict=False))


def _passed(
    plan: Plan, position: int, need: int, result: Tensor | None, scale: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    if result is None or scale is None or not need:
        return None, None
    if need & SCALE and _fits(scale, plan, position):
        return result, cast(scale, plan.input_specs[position].dtype)
    return result * scale, None


def _handles(pairs: Sequence[tuple[Tensor | None, Tensor | None]]) -> tuple[Gradients, Gradients]:
    return [None if g is None else g.handle for g, _ in pairs], [None if s is None else s.handle for _, s in pairs]


def on_one_scale(a: Handle, a_scale: Handle | None, b: Handle, b_scale: Handle | None) -> tuple[Handle, Handle, Handle]:
    """Two gradients that are to be added, and the scale that they then share."""
    known = a_scale or b_scale
    assert known is not None
    one = literal(1, known.dtype)
    scale, for_a, for_b = apply_multiple(_COMMON_SCALE, box(a_scale or one), box(b_scale or one))
    return (box(a) * for_a).handle, (box(b) * for_b).handle, scale.handle
