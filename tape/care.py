"""The careful backward pass: the same loop, with a mask and a scale beside each gradient.

A plain pass can go wrong in two ways. In `where(x > 0, sqrt(x), 0)` it multiplies the zero gradient of a discarded
element by NaN; masks prevent that (masks.py). In `log(1 + exp(88))` a gradient on the way is too small for its dtype;
scales prevent that (ranges.py). Both cost time, so passes.py comes here only where the plain pass has failed.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias

from unified_api.core.context import AbstractContext
from unified_api.core.handle import Handle, literal
from unified_api.core.op import op_of
from unified_api.core.spec import Spec
from unified_api.ops.tensor import box
from unified_api.tape import masks
from unified_api.tape.backward import Need, Request, cast, fitted, ones_for, plain_step, plain_sum, propagate
from unified_api.tape.mask_needs import GRADIENT, MASK, SCALE, with_masks
from unified_api.tape.masking import Discards
from unified_api.tape.plan import Plan
from unified_api.tape.ranges import may_overflow, on_one_scale, scaled_step, with_scales
from unified_api.tape.record import Entry, Record

# A gradient, the mask of its elements that count, and a scale by which it is still to be multiplied.
Flow: TypeAlias = tuple[Handle, Handle | None, Handle | None]

_MUL, _OR, _NOT_EQUAL = op_of("Mul"), op_of("LogicalOr"), op_of("NotEqual")
_discards = attrgetter("masking.discards")


def may_need_care(plans: Collection[Plan]) -> bool:
    """A quick first look: whether anything is discarded, or can overflow."""
    return any(map(_discards, plans)) or may_overflow(plans)


def careful_needs(
    request: Request, seeds_discard: Sequence[int] | None = None, risks: Sequence[int] | None = None
) -> dict[int, Need]:
    """The request's needs, with the masks and scales that can matter. It follows from the records, not from values.

    A pass that is part of another is told what each of its seeds discards, and the risk behind each of its sources.
    """
    if seeds_discard is None:
        seeds_discard = [Discards.ANYTHING if request.seeds_select else 0] * len(request.targets)
    plans = request.on_paths().plans()
    if not (any(seeds_discard) or may_need_care(plans)):
        return dict(request.needs)
    steps = with_scales(list(request.records())) if may_overflow(plans) else list(request.records())
    if request.has_masks and (any(seeds_discard) or any(map(_discards, plans))):
        targets = [(node, discards) for (node, _, _), discards in zip(request.targets, seeds_discard, strict=True)]
        behind = zip(request.source_nodes, risks or (), strict=False)
        steps = with_masks(steps, targets, [(node, risk) for node, risk in behind if node is not None])
    return {record.first_output: need for record, need in steps}


def careful_gradients(ctx: AbstractContext, request: Request, needs: dict[int, Need]) -> list[Handle | None]:
    """The gradient of each source. `ctx` must be the current context."""
    seeds = []
    for node, target, seed in request.targets:
        selects = seed is not None and request.seeds_select and request.has_masks
        mask = ctx.run(_NOT_EQUAL, (seed, literal(0, seed.dtype)))[0] if seed and selects else None
        seeds.append((node, (seed or ones_for(ctx, target.spec), mask, None)))
    flows = careful_flows(ctx, request, needs, seeds)
    return [flow and total(ctx, flow, x.spec) for flow, x in zip(flows, request.sources, strict=True)]


def careful_flows(
    ctx: AbstractContext, request: Request, needs: dict[int, Need], seeds: Sequence[tuple[int, Flow]]
) -> list[Flow | None]:
    return propagate(ctx, request, seeds, needs, partial(_observed, request) if request.observer else _step, _sum)


def total(ctx: AbstractContext, flow: Flow, spec: Spec) -> Handle:
    """The gradient that a flow to a value of this spec comes to."""
    gradient, _, scale = flow
    if scale is not None:
        (gradient,) = ctx.run(_MUL, (gradient, cast(ctx, scale, gradient.dtype)))
    return cast(ctx, gradient, spec.dtype)


def _observed(request: Request, ctx: AbstractContext, *arguments: Any) -> list[Flow | None]:
    assert request.observer is not None
    record, incoming, outgoing = Record(*arguments[:3]), arguments[-1], _step(ctx, *arguments)
    request.observer(record, [flow and flow[0] for flow in incoming], [flow and flow[0] for flow in outgoing])
    return outgoing


def _step(
    ctx: AbstractContext, entry: Entry, stored: Any, node: int, need: Need, incoming: Sequence[Flow | None]
) -> list[Flow | None]:
    gradients, arriving, scales = ([flow and flow[part] for flow in incoming] for part in range(3))
    if max(need) <= GRADIENT and not any(arriving) and not any(scales):
        return [None if g is None else (g, None, None) for g in plain_step(ctx, entry, stored, node, need, gradients)]
    record = Record(entry, stored, node)
    gradients = [g and cast(ctx, g, spec.dtype) for g, spec in zip(gradients, record.output_specs, strict=True)]
    if any(scales) or any(n & SCALE for n in need):
        results, found, passed = scaled_step(ctx, record, need, gradients, arriving, scales)
    else:
        (results, found), passed = masks.masked_step(ctx, record, need, gradients, arriving), [None] * len(need)
    return [
        (
            g if g.spec is spec else fitted(ctx, record, at, g),
            masks.fitted(box(mask), spec.shape).handle if mask is not None and need[at] >= MASK else None,
            passed[at],
        )
        if g is not None and need[at]
        else None
        for at, (g, mask, spec) in enumerate(zip(results, found, record.input_specs, strict=True))
    ]


def _sum(ctx: AbstractContext, a: Flow, b: Flow) -> Flow:
    (x, x_mask, x_scale), (y, y_mask, y_scale) = a, b
    if x_scale is not None or y_scale is not None:
        x, y, x_scale = on_one_scale(x, x_scale, y, y_scale)
    return plain_sum(ctx, x, y), x_mask and y_mask and ctx.run(_OR, (x_mask, y_mask))[0], x_scale
