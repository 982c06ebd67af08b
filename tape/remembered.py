"""Chooses how to run a backward pass: from a remembered graph, step by step, or later.

A training loop records the same structure at every step. If all its rules are built in, their ops follow
from that structure alone, so they are traced once and the graph is run on each step's stored values.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from unified_api.core.caches import Cache
from unified_api.core.context import AbstractContext
from unified_api.core.graph import Graph
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.core.place import implicit_placement
from unified_api.tape.backward import Request, connected_sources, run_backward
from unified_api.tape.plan import Plan, records_in
from unified_api.tape.selection import spread
from unified_api.tape.stepwise import run_stepwise

# Beyond this length of structure, a remembered graph would hold more memory than it is worth.
_LONGEST_REMEMBERED = 60_000
_TOTAL_REMEMBERED = 300_000
# An interpreter gains nothing from a graph, so one is made only when the backend is on its way to compiling the
# forward pass, with which it should be one program. Estimates in seconds, of a quarter of that and of a run.
_COMPILE, _COMPILE_PLAN, _COMPILE_RECORD = 8e-3, 2e-3, 1e-4
_RUN_RECORD, _RUN_BYTE = 2e-6, 0.15e-9
_MOST_SIGHTINGS = 150
# A remembered graph keeps all the stored values until its end. Only fusion makes up for that past this size.
_MOST_BYTES_UNFUSED = 1 << 24


class _Remembered(NamedTuple):
    graph: Graph
    # The graph reads these positions of: the stored values, the given seeds, then `constants`.
    positions: list[int]
    constants: list[Handle]
    has_gradient: list[bool]

    def run(self, ctx: AbstractContext, values: list[Any]) -> list[Handle | None]:
        graph, positions, constants, has_gradient = self
        values += constants
        inputs = list(map(values.__getitem__, positions))
        if ctx.fuses:
            results = ctx.enqueue(graph, inputs)
        else:
            with implicit_placement():
                results = ctx.enqueue(graph, inputs)
        return list(results) if len(results) == len(has_gradient) else spread(results, has_gradient)


_remembered: Cache[_Remembered] = Cache(_TOTAL_REMEMBERED)
# By the hash of a structure and its last plan, which keeps the hash from standing for other plans later: how often
# it has been differentiated, and how often it must be.
_sightings: Cache[list[float]] = Cache(512)


def differentiate(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    if ctx.is_tracing:
        return run_backward(ctx, request) if _is_known(request) else _defer(ctx, request)
    if not ctx.base().compiles:
        return run_backward(ctx, request)
    targets = tuple([(node, target.spec, seed is None) for node, target, seed in request.targets])
    key = (tuple(request.structure), targets, request.source_nodes, request.seeds_select)
    known = _remembered.get(key)
    if known is None:
        interpreter = ctx.interpreter()
        if not _has_paid_for_tracing(key, ctx, is_interpreted=interpreter is not None):
            return run_backward(ctx, request) if interpreter is None else run_stepwise(ctx, interpreter, request)
        known = _remembered.put(key, _trace(ctx, request), weight=len(key[0]) + 100)
    return known.run(ctx, _values(request))


def _has_paid_for_tracing(key: Any, ctx: AbstractContext, *, is_interpreted: bool) -> bool:
    """Counts one more sighting of the structure."""
    structure = key[0]
    last = next((item for item in reversed(structure) if type(item) is Plan), None)
    if last is None or len(structure) > _LONGEST_REMEMBERED:
        return False
    identity = (hash(key), last)
    count = _sightings.get(identity)
    if count is None:
        _sightings.put(identity, [1, 0])
        return False
    if not count[1]:
        plans = [item for item in structure if type(item) is Plan]
        size = sum([plan.nbytes for plan in plans])
        if not all(plan.is_repeatable for plan in plans) or (size > _MOST_BYTES_UNFUSED and not ctx.fuses):
            count[1] = float("inf")
        else:
            compiling = _COMPILE + _COMPILE_PLAN * len(set(plans)) + _COMPILE_RECORD * len(plans)
            count[1] = min(compiling / (_RUN_RECORD * len(plans) + _RUN_BYTE * size), _MOST_SIGHTINGS)
    count[0] += 1
    return count[0] >= count[1] or (count[1] < float("inf") and not is_interpreted)


def _values(request: Request) -> list[Any]:
    return request.stored + [seed for _, _, seed in request.targets if seed is not None]


def _with_values(request: Request, values: Sequence[Any]) -> Request:
    """The request over other stored values and seeds."""
    count = len(request.stored)
    seeds = iter(values[count:])
    targets = [(node, target, seed and next(seeds)) for node, target, seed in request.targets]
    return dataclasses.replace(request, stored=list(values[:count]), targets=targets, frees_stored=False)


def _trace(ctx: AbstractContext, request: Request) -> _Remembered:
    values = _values(request)
    positions = [at for at, value in enumerate(values) if isinstance(value, AbstractTensorHandle)]
    has_gradient: list[bool] = []

    def backward(tracing: AbstractContext, parameters: Sequence[Handle]) -> list[Handle]:
        for at, parameter in zip(positions, parameters, strict=True):
            values[at] = parameter
        results = run_backward(tracing, _with_values(request, values))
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
