"""The backward loop: what is done once for all rules.

It keeps to the paths from sources to targets, asks a rule only for the gradients that are needed, undoes
broadcasting, casts to each input's dtype, and sums 16-bit gradients in float32.

`step` and `add` are pure: their ops follow from the plan, the need and the specs that they are given, never from
values, so they can be traced once and reused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, use_context
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.handle import Handle, literal
from unified_api.core.op import IDENTITY, op_of
from unified_api.core.place import implicit_placement
from unified_api.core.spec import Shape, Spec
from unified_api.ops.tensor import box
from unified_api.tape.mask_needs import GRADIENT, MASK, SCALE, Need, Step, with_masks
from unified_api.tape.masking import Discards
from unified_api.tape.masks import MaskPassing, fitted, masked_step
from unified_api.tape.plan import Plan, Record, records_in
from unified_api.tape.ranges import on_one_scale, scaled_step, with_scales
from unified_api.tape.registry import Gradients, run_rule

# All that goes backwards through a node: its gradient, the mask of the elements that count (masks.py), and a scale
# by which the gradient is still to be multiplied (ranges.py).
Flow: TypeAlias = tuple[Handle, Handle | None, Handle | None]

_ADD, _MUL, _OR, _NOT_EQUAL = op_of("Add"), op_of("Mul"), op_of("LogicalOr"), op_of("NotEqual")


@dataclass(slots=True)
class Request:
    """One backward pass over a tape's records."""

    structure: Sequence[Any]
    stored: list[Any]
    node_count: int
    # The node of each tracked target, the target, and its output gradient if one was given.
    targets: Sequence[tuple[int, Handle | StateCell, Handle | None]]
    source_nodes: tuple[int | None, ...]
    sources: Sequence[Handle | StateCell]
    frees_stored: bool = False
    has_freed: bool = False
    # `observer(record, grad_outputs, grad_inputs)` sees each step, with masks applied.
    observer: Callable[[Record, Gradients, Gradients], None] | None = None
    # Whether the zeros of the seeds discard their targets' elements, as those of a Jacobian's basis do.
    seeds_select: bool = False
    # Masks only ever turn NaN into zero, so a pass without them is right if its results are finite.
    has_masks: bool = True


def run_backward(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    """The gradient of each source."""
    with use_context(ctx), implicit_placement():
        flows = flows_of_sources(ctx, request, steps_of(request), seeds_of(ctx, request))
        totals = [flow and total(ctx, flow, x.spec) for flow, x in zip(flows, request.sources, strict=True)]
        # Rules pass handles through, so two results, or a result and a seed, may otherwise be one handle.
        return [gradient and ctx.run(IDENTITY, (gradient,))[0] for gradient in totals]


def flows_of_sources(
    ctx: AbstractContext, request: Request, steps: Sequence[Step], seeds: Sequence[tuple[int, Flow]]
) -> list[Flow | None]:
    flows: list[Flow | None] = [None] * request.node_count
    for node, seed in seeds:
        earlier = flows[node]
        flows[node] = seed if earlier is None else add(ctx, earlier, seed)
    stored, sources = request.stored, set(request.source_nodes)
    # Values are freed on the way only if no rule is likely to fail, for a failure should lose nothing.
    frees = request.has_freed = request.frees_stored and all(record[0].is_repeatable for record, _ in steps)
    for record, need in reversed(steps):
        plan, inputs, first, start = record
        last, end = first + len(plan.output_specs), start + plan.stored_count
        incoming = flows[first:last]
        if any(incoming):
            for node in range(first, last):
                if node not in sources:
                    flows[node] = None
            outgoing = step(ctx, plan, need, stored[start:end], incoming)
            for used, flow in zip(inputs, outgoing, strict=True):
                if flow is not None and used is not None:
                    earlier = flows[used]
                    flows[used] = flow if earlier is None else add(ctx, earlier, flow)
            if request.observer is not None:
                request.observer(record, [f and f[0] for f in incoming], [f and f[0] for f in outgoing])
        if frees:
            stored[start:end] = [None] * plan.stored_count
    return [None if node is None else flows[node] for node in request.source_nodes]


def step(
    ctx: AbstractContext, plan: Plan, need: Need, stored: Sequence[Any], incoming: Sequence[Flow | None]
) -> list[Flow | None]:
    """What one record gives to each of its inputs. `ctx` must be the current context."""
    flow = incoming[0]
    if len(incoming) == 1 and flow is not None and flow[0].spec is plan.output_specs[0]:
        gradients: Gradients = flow[:1]
        is_plain = flow[1] is None and flow[2] is None
    else:
        gradients = [f and _cast(ctx, f[0], spec.dtype) for f, spec in zip(incoming, plan.output_specs, strict=True)]
        is_plain = not any(f[1] or f[2] for f in incoming if f)
    if not is_plain or (need is not plan.tracked and max(need) > GRADIENT):
        return _careful_step(ctx, plan, need, stored, incoming, gradients)
    specs = plan.input_specs
    outgoing: list[Flow | None] = [None] * len(specs)
    for at, g in enumerate(run_rule(ctx, plan, need, stored, gradients)):
        if g is not None and need[at]:
            outgoing[at] = (g if g.spec is specs[at] else _fitted(ctx, plan, at, g), None, None)
    return outgoing


def _careful_step(
    ctx: AbstractContext,
    plan: Plan,
    need: Need,
    stored: Sequence[Any],
    incoming: Sequence[Flow | None],
    gradients: Gradients,
) -> list[Flow | None]:
    arriving, scale = [flow and flow[1] for flow in incoming], incoming[0] and incoming[0][2]
    scales: Gradients = [None] * len(need)
    if gradients[0] is not None and (scale is not None or any(n & SCALE for n in need)):
        passing = MaskPassing(plan, need, stored, gradients, arriving)
        results, scales = scaled_step(ctx, plan, need, stored, gradients[0], scale)
        results, masks = passing.cleaned(results), passing.masks_of(results)
    else:
        results, masks = masked_step(ctx, plan, need, stored, gradients, arriving)
    return [
        (
            g if g.spec is spec else _fitted(ctx, plan, at, g),
            fitted(box(mask), spec.shape).handle if mask is not None and need[at] >= MASK else None,
            scales[at],
        )
        if g is not None and need[at]
        else None
        for at, (g, mask, spec) in enumerate(zip(results, masks, plan.input_specs, strict=True))
    ]


def add(ctx: AbstractContext, a: Flow, b: Flow) -> Flow:
    """The sum of two flows to one node. `ctx` must be the current context."""
    (x, x_mask, x_scale), (y, y_mask, y_scale) = a, b
    wide = dtypes.accumulator_of(y.spec.dtype)
    if x.spec.dtype is not wide or y.spec.dtype is not wide:
        x, y = _cast(ctx, x, wide), _cast(ctx, y, wide)
    scale = x_scale
    if x_scale is not None or y_scale is not None:
        x, y, scale = on_one_scale(x, x_scale, y, y_scale)
    mask = x_mask and y_mask and ctx.run(_OR, (x_mask, y_mask))[0]
    return ctx.run(_ADD, (x, y))[0], mask, scale


def total(ctx: AbstractContext, flow: Flow, spec: Spec) -> Handle:
    """The gradient that a flow to a value of this spec comes to."""
    gradient, _, scale = flow
    if scale is not None:
        (gradient,) = ctx.run(_MUL, (gradient, _cast(ctx, scale, gradient.dtype)))
    return _cast(ctx, gradient, spec.dtype)


def records_on_paths(request: Request) -> list[Step]:
    """The records that depend on a source, each with which of its inputs do."""
    sources, count = set(request.source_nodes), 0
    found: list[Step] = []
    # Usually all that was watched is a source, and this stays empty.
    unreached: set[int] = set()
    for record in records_in(request.structure):
        plan, inputs, first, _ = record
        if first != count:
            unreached.update(set(range(count, first)) - sources)
        count, needed = first + len(plan.output_specs), plan.tracked
        if unreached and not unreached.isdisjoint(inputs):
            needed = tuple([node is not None and node not in unreached for node in inputs])
            if True not in needed:
                unreached.update(set(range(first, count)) - sources)
                continue
        found.append((record, needed))
    return found


def connected_sources(request: Request) -> list[bool]:
    connected = {node for node, _, _ in request.targets}
    for (plan, inputs, first, _), needed in reversed(records_on_paths(request)):
        if not connected.isdisjoint(range(first, first + len(plan.output_specs))):
            connected.update(node for node, need in zip(inputs, needed, strict=True) if need and node is not None)
    return [node in connected for node in request.source_nodes]


def selects(request: Request) -> bool:
    """Whether anything may be discarded, so that masks can matter."""
    plans = {item for item in request.structure if type(item) is Plan}
    return request.seeds_select or any(plan.masking.discards for plan in plans)


def steps_of(
    request: Request,
    seeds_discard: Sequence[int] | None = None,
    risks: Sequence[int] | None = None,
    arrays: Sequence[Any] | None = None,
) -> list[Step]:
    """The records to go through, each with its need.

    A pass that is part of another is told what each of its seeds discards, and the risk behind each of its sources.
    One that is tried on these `arrays` without masks also does without the scales that only stop NaN.
    """
    steps = records_on_paths(request)
    plans = {record[0] for record, _ in steps}
    steps = with_scales(steps, plans, arrays, stops_nan=request.has_masks or arrays is None)
    if seeds_discard is None:
        seeds_discard = [Discards.ANYTHING if request.seeds_select else 0] * len(request.targets)
    if not request.has_masks or not (any(seeds_discard) or any(plan.masking.discards for plan in plans)):
        return steps
    targets = [(node, discards) for (node, _, _), discards in zip(request.targets, seeds_discard, strict=True)]
    sources = [(node, risk) for node, risk in zip(request.source_nodes, risks or (), strict=False) if node is not None]
    return with_masks(steps, request.node_count, targets, sources)


def seeds_of(ctx: AbstractContext, request: Request) -> list[tuple[int, Flow]]:
    """The flow that each target's node starts with."""
    seeds: list[tuple[int, Flow]] = []
    for node, target, seed in request.targets:
        mask, spec = None, target.spec
        if seed is None:
            one = literal(1, spec.dtype)
            seed = ctx.run(op_of("BroadcastTo", shape=spec.shape), (one,))[0] if spec.shape else one
        elif request.seeds_select and request.has_masks:
            (mask,) = ctx.run(_NOT_EQUAL, (seed, literal(0, seed.dtype)))
        seeds.append((node, (seed, mask, None)))
    return seeds


def _fitted(ctx: AbstractContext, plan: Plan, position: int, gradient: Handle) -> Handle:
    """The gradient in the shape and dtype of the input that it is for."""
    spec, found = plan.input_specs[position], gradient.spec
    if not plan.is_builtin:
        _check_shape(plan, position, found.shape)
    if found.dtype is spec.dtype:
        return _summed(ctx, gradient, spec.shape)
    if dtypes.is_complex(found.dtype) and not dtypes.is_complex(spec.dtype):
        (gradient,) = ctx.run(op_of("Real"), (gradient,))
    if not gradient.spec.is_inexact:
        gradient = _cast(ctx, gradient, spec.dtype)
    return _cast(ctx, _summed(ctx, gradient, spec.shape), spec.dtype)


def _check_shape(plan: Plan, position: int, found: Shape) -> None:
    shape = plan.input_specs[position].shape
    fits = len(found) >= len(shape) and all(a in (1, b) for a, b in zip(shape[::-1], found[::-1], strict=False))
    could_broadcast = len(plan.input_specs) > 1 or found == plan.output_specs[0].shape
    if not fits or (found != shape and not could_broadcast):
        raise InvalidArgumentError(
            f"The rule for {plan.op.type} gave a gradient of shape {found} for input {position}, "
            f"which has shape {shape}; return one of that shape."
        )


def _summed(ctx: AbstractContext, value: Handle, shape: Shape) -> Handle:
    """Undoes broadcasting."""
    found = value.spec.shape
    if found == shape:
        return value
    extra = len(found) - len(shape)
    stretched = [extra + axis for axis, size in enumerate(shape) if size != found[extra + axis]]
    if not extra:
        return ctx.run(op_of("Sum", axis=tuple(stretched), keep_dims=True), (value,))[0]
    (value,) = ctx.run(op_of("Sum", axis=(*range(extra), *stretched)), (value,))
    return ctx.run(op_of("Reshape", shape=shape), (value,))[0] if stretched else value


def _cast(ctx: AbstractContext, value: Handle, dtype: Any) -> Handle:
    return value if value.spec.dtype is dtype else ctx.run(op_of("Cast", dtype=dtype), (value,))[0]
