"""Chooses how to run a backward pass: from a remembered graph, by the rules, or later.

A training loop records the same structure at every step. If all its rules are built in, their ops follow
from that structure alone, so they are traced once and the graph is run on each step's stored values.
Where the whole does not recur, the single steps still do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from unified_api.core.caches import Cache
from unified_api.core.context import AbstractContext
from unified_api.core.graph import Graph
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.tape.backward import Backward, Request, connected_sources, run_backward
from unified_api.tape.plan import WATCHED, Plan, Record, records_in
from unified_api.tape.registry import Gradients, Masking
from unified_api.tape.selection import spread

# Beyond this length of structure, a remembered graph would hold more memory than it is worth.
_LONGEST_REMEMBERED = 60_000
_TOTAL_REMEMBERED = 300_000
_RECORDS_PER_NEW_PLAN = 4


class _Remembered(NamedTuple):
    graph: Graph
    # The graph reads these positions of: the stored values, the given seeds, then `constants`.
    positions: list[int]
    constants: list[Handle]
    has_gradient: list[bool]

    def run(self, ctx: AbstractContext, values: list[Any]) -> list[Handle | None]:
        graph, positions, constants, has_gradient = self
        values += constants
        results = ctx.enqueue(graph, list(map(values.__getitem__, positions)))
        return list(results) if len(results) == len(has_gradient) else spread(results, has_gradient)


_remembered: Cache[_Remembered] = Cache(_TOTAL_REMEMBERED)
_seen_once: Cache[None] = Cache(10_000)


def differentiate(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    if ctx.is_tracing:
        return run_backward(ctx, request) if _is_known(request) else _defer(ctx, request)
    if not ctx.base().compiles:
        return run_backward(ctx, request)
    if not ctx.fuses or len(request.structure) > _LONGEST_REMEMBERED:
        return _Stepwise(ctx, request).run()
    targets = tuple([(node, target.spec, seed is None) for node, target, seed in request.targets])
    key = (tuple(request.structure), targets, request.source_nodes)
    known = _remembered.get(key)
    if known is None:
        if not _is_worth_remembering(key):
            return _Stepwise(ctx, request).run()
        known = _remembered.put(key, _trace(ctx, request, Backward.run), weight=len(key[0]) + 100)
    return known.run(ctx, _values(request))


def _is_worth_remembering(key: Any) -> bool:
    recorded = [item for item in key[0] if type(item) is Plan]
    plans = set(recorded)
    if not all(plan.is_repeatable for plan in plans):
        return False
    # Where most ops are new, the step is compiled whole anyway; tracing now lets the next step reuse that.
    new = [plan for plan in plans if not plan.was_differentiated]
    for plan in new:
        plan.was_differentiated = True
    identity = hash(key)
    was_seen = identity in _seen_once
    _seen_once.put(identity, None)
    return was_seen or _RECORDS_PER_NEW_PLAN * len(new) >= len(recorded)


class _Stepwise(Backward):
    """For a structure that is new, or has a user's rule in it: each built-in step is remembered on its own."""

    def step(self, record: Record, needed: Sequence[bool], stored: list[Any], incoming: Gradients) -> None:
        plan, gradients = record.plan, self.gradients
        nodes: list[Any] = list(compress(record.inputs, needed))
        meets_mask = self.wants_mask and (plan.masking is Masking.SELECTS or self.masks)
        if not plan.is_repeatable or plan.is_half or meets_mask or len(set(nodes)) < len(nodes):
            super().step(record, needed, stored, incoming)
            return
        given = [*incoming, *map(gradients.__getitem__, nodes)]
        key = (*needed, *map(bool, given))
        known = plan.steps.get(key)
        if known is None:
            known = plan.steps[key] = _trace(self.ctx, _one_step(plan, needed, stored, given), Backward.totals)
        for at, total in enumerate(known.run(self.ctx, [*stored, *filter(None, given)])):
            gradients[nodes[at]] = total


def _one_step(plan: Plan, needed: Sequence[bool], stored: list[Any], given: Gradients) -> Request:
    """A tape of one record. Its seeds are the outputs' gradients, then what the needed inputs have so far."""
    count, sources = len(needed), [at for at, need in enumerate(needed) if need]
    nodes = [*range(count, count + len(plan.output_specs)), *sources]
    ends = plan.handles(())
    targets = [(node, ends[node], seed) for node, seed in zip(nodes, given, strict=True) if seed is not None]
    structure = [*[WATCHED] * count, plan, *range(count)]
    return Request(structure, stored, len(ends), targets, tuple(sources), [ends[at] for at in sources])


def _values(request: Request) -> list[Any]:
    return request.stored + [seed for _, _, seed in request.targets if seed is not None]


def _with_values(request: Request, values: Sequence[Any]) -> Request:
    """The request over other stored values and seeds."""
    count = len(request.stored)
    seeds = iter(values[count:])
    targets = [(node, target, seed and next(seeds)) for node, target, seed in request.targets]
    return dataclasses.replace(request, stored=list(values[:count]), targets=targets, frees_stored=False)


def _trace(ctx: AbstractContext, request: Request, method: Callable[[Backward], Gradients]) -> _Remembered:
    values = _values(request)
    positions = [at for at, value in enumerate(values) if isinstance(value, AbstractTensorHandle)]
    has_gradient: list[bool] = []

    def backward(tracing: AbstractContext, parameters: Sequence[Handle]) -> list[Handle]:
        for at, parameter in zip(positions, parameters, strict=True):
            values[at] = parameter
        results = method(Backward(tracing, _with_values(request, values)))
        has_gradient.extend(result is not None for result in results)
        return [result for result in results if result is not None]

    function = ctx.trace(backward, [values[at].spec for at in positions], "backward")
    graph, used = function.graph.without_unused_inputs()
    positions += range(len(values), len(values) + len(function.captures))
    return _Remembered(graph, [positions[position] for position in used], function.captures, has_gradient)


def _is_known(request: Request) -> bool:
    plans = (item for item in request.structure if type(item) is Plan)
    return all(plan.is_known for plan in plans) and all(target.spec.is_known for _, target, _ in request.targets)


def _defer(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    """Rules need shapes. While those are unknown, the whole pass is one op that opens up when they are."""
    has_gradient = connected_sources(request)
    values = _values(request)
    positions = [at for at, value in enumerate(values) if isinstance(value, AbstractTensorHandle)]
    ends = [*[target for _, target, _ in request.targets], *request.sources]
    request = dataclasses.replace(request, structure=list(request.structure), stored=list(request.stored))

    def expand(known: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
        given = dict(zip(positions, inputs, strict=False))
        now = _with_values(request, [given.get(at, value) for at, value in enumerate(values)])
        plans = (r.plan.specialized(now.stored[r.first_stored :]) for r in records_in(request.structure))
        now.structure = [next(plans) if type(item) is Plan else item for item in request.structure]
        targets, sources = inputs[len(positions) :][: len(now.targets)], inputs[len(positions) + len(now.targets) :]
        now.targets = [(node, target, seed) for (node, _, seed), target in zip(now.targets, targets, strict=True)]
        results = zip(run_backward(known, now), sources, has_gradient, strict=True)
        return [g or known.run(op_of("ZerosLike"), [x])[0] for g, x, present in results if present]

    inputs = [values[at] for at in positions] + [
        x if isinstance(x, AbstractTensorHandle) else ctx.read(x) for x in ends
    ]
    specs = tuple(source.spec for source, present in zip(request.sources, has_gradient, strict=True) if present)
    results = iter(ctx.run(Op("Deferred", {"expand": expand, "specs": specs}, is_transient=True), inputs))
    return [ctx.run(IDENTITY, [next(results)])[0] if present else None for present in has_gradient]
