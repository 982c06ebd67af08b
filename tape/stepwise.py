"""A backward pass over a structure that is new, on a backend's bare arrays.

Where the whole does not recur, as in a tree or a loop of any length, the single steps still do. So the step of a
plan that keeps coming back is traced once, and then costs one call. The others run by their rules, in handles.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from unified_api.core.context import AbstractContext, Interpreter, use_context
from unified_api.core.dtypes import is_half
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, op_of
from unified_api.core.place import implicit_placement
from unified_api.core.spec import Spec
from unified_api.tape.backward import Request, add, run_backward, seeds_of, step, steps_of, total
from unified_api.tape.mask_needs import Need
from unified_api.tape.plan import Plan
from unified_api.tape.ranges import may_overflow

# Tracing a step costs as much as running its rule this often.
_USES_BEFORE_TRACING = 14
# From this size on, the backend may keep the gradient of a gather as a set of rows, which bare arrays cannot be.
_LARGE_BYTES = 1 << 20
# Beside values of this size Python's time does not count, and it matters to free them on the way.
_HUGE_BYTES = 1 << 23
_ADD = op_of("Add")


class _TracedStep(NamedTuple):
    # Of the first `kept` stored values, and the outputs' gradients.
    function: Callable[..., Sequence[Any]]
    kept: int
    # For each result, the input that it is for, and how to add it to another gradient of that.
    results: Sequence[tuple[int, Callable[..., Sequence[Any]]]]
    size: int


def run_stepwise(ctx: AbstractContext, interpreter: Interpreter, request: Request) -> list[Handle | None]:
    plans = {item for item in set(request.structure) if type(item) is Plan}
    if max([plan.nbytes for plan in plans], default=0) >= _HUGE_BYTES:
        return run_backward(ctx, request)
    are_small = all(source.spec.nbytes < _LARGE_BYTES for source in request.sources)
    if (
        are_small
        and all(plan.is_repeatable for plan in plans)
        and (request.seeds_select or any(plan.masking.discards for plan in plans) or may_overflow(plans))
    ):
        # Masks only ever turn NaN into zero, so where there is none they need not be paid for.
        unmasked = dataclasses.replace(request, has_masks=False, frees_stored=False)
        gradients = interpreter.run(partial(_run, ctx, interpreter, unmasked))
        if all(np.isfinite(gradient.numpy()).all() for gradient in gradients if gradient is not None):
            return list(gradients)
        return run_backward(ctx, request)
    return list(interpreter.run(partial(_run, ctx, interpreter, request)))


def _run(ctx: AbstractContext, interpreter: Interpreter, request: Request) -> list[Handle | None]:
    """What goes back through a node is a bare array, or a flow of handles, which is a tuple."""
    stored, arrays = request.stored, interpreter.arrays(request.stored)
    if arrays is None:
        return run_backward(ctx, request)
    flows: list[Any] = [None] * request.node_count

    def as_flow(value: Any, spec: Spec) -> Any:
        return value if value is None or type(value) is tuple else (interpreter.handle(spec, value), None, None)

    def as_array(value: Any, spec: Spec) -> Any:
        """The flow itself, if there is more to it than a plain gradient."""
        if type(value) is not tuple or value[1] or value[2] or value[0].spec is not spec:
            return value
        return (interpreter.arrays(value[:1]) or [value])[0]

    def accumulate(node: int, value: Any, spec: Spec) -> None:
        earlier = flows[node]
        flows[node] = value if earlier is None else add(ctx, as_flow(earlier, spec), as_flow(value, spec))

    sources, ops = set(request.source_nodes), 0
    with use_context(ctx), implicit_placement():
        for node, seed in seeds_of(ctx, request):
            accumulate(node, seed, seed[0].spec)
        for (plan, inputs, first, start), need in reversed(steps_of(request, arrays=arrays)):
            specs = plan.output_specs
            if len(specs) == 1:
                gradient = flows[first]
                if gradient is None:
                    continue
                if first not in sources:
                    flows[first] = None
                incoming = [gradient]
                key: Any = need
                is_bare = type(gradient) is not tuple
            else:
                incoming = flows[first : first + len(specs)]
                key, is_bare = (need, *[value is None for value in incoming]), False
                if all(key[1:]):
                    continue
            traced = plan.steps.get(key)
            if traced is None and plan.is_repeatable and key not in plan.steps:
                plan.uses += 1
                if plan.uses >= _USES_BEFORE_TRACING:
                    traced = plan.steps[key] = _trace(ctx, interpreter, plan, need, incoming)
            if traced is not None and not is_bare:
                incoming = list(map(as_array, incoming, specs))
                is_bare = tuple not in map(type, incoming)
            if traced is None or not is_bare:
                values = stored[start : start + plan.stored_count]
                results = step(ctx, plan, need, values, list(map(as_flow, incoming, specs)))
                for at, flow in enumerate(results):
                    if flow is not None and (used := inputs[at]) is not None:
                        accumulate(used, flow, plan.input_specs[at])
                continue
            function, kept, positions, size = traced
            ops += size
            for (at, plus), array in zip(positions, function(*arrays[start : start + kept], *incoming)):  # noqa: B905
                used = inputs[at]
                earlier = flows[used]
                if earlier is None:
                    flows[used] = array
                elif (
                    type(earlier) is not tuple or type(earlier := as_array(earlier, plan.input_specs[at])) is not tuple
                ):
                    (flows[used],) = plus(earlier, array)
                else:
                    accumulate(used, array, plan.input_specs[at])
        interpreter.count(ops)
        pairs = zip(request.source_nodes, request.sources, strict=True)
        found = [(None if node is None else as_flow(flows[node], x.spec), x.spec) for node, x in pairs]
        return [flow and ctx.run(IDENTITY, (total(ctx, flow, spec),))[0] for flow, spec in found]


def _trace(
    ctx: AbstractContext, interpreter: Interpreter, plan: Plan, need: Need, incoming: Sequence[Any]
) -> _TracedStep | None:
    """None if the step is better left to handles."""
    ends = [*plan.input_specs, *plan.output_specs]
    if any(is_half(spec.dtype) for spec in ends) or (
        plan.masking.discards and plan.input_specs[0].nbytes >= _LARGE_BYTES
    ):
        return None
    count, flows = len(plan.kept), []

    def model(tracing: AbstractContext, parameters: Sequence[Handle]) -> list[Handle]:
        pairs = zip(parameters[count:], incoming, strict=True)
        given = [None if value is None else (gradient, None, None) for gradient, value in pairs]
        flows.extend(step(tracing, plan, need, parameters[:count], given))
        return [flow[0] for flow in flows if flow is not None]

    function = ctx.trace(model, [*[ends[position] for position in plan.kept], *plan.output_specs], "backward")
    constants = interpreter.arrays(function.captures)
    if constants is None or any(flow and (flow[1] or flow[2]) for flow in flows):
        return None
    results = [(at, _adder(ctx, interpreter, ends[at])) for at, flow in enumerate(flows) if flow is not None]
    return _TracedStep(interpreter.function(function.graph, constants), count, results, function.graph.size)


def _adder(ctx: AbstractContext, interpreter: Interpreter, spec: Spec) -> Callable[..., Sequence[Any]]:
    return interpreter.function(ctx.trace(lambda inner, terms: inner.run(_ADD, terms), [spec, spec]).graph)
