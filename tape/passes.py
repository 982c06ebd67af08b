"""Chooses how a backward pass runs.

The plain pass is tried first. Whatever could make it wrong makes it NaN or infinite, and only then does the careful
pass run (care.py). A trace has no values to look at, so it gets both, and the backend chooses when it has them.

A training loop records the same entries at every step. Once the backend says that the step recurs, the pass is traced,
and from then on its graph is run on each step's stored values.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from functools import reduce
from itertools import chain
from operator import iadd
from typing import Any, NamedTuple

from unified_api.core.caches import Cache
from unified_api.core.context import AbstractContext, chosen_context
from unified_api.core.graph import Graph
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import IDENTITY, PLAIN_OR_CAREFUL, Op, op_of
from unified_api.core.place import placing_implicitly
from unified_api.ops.autocasting import without_autocast
from unified_api.tape.backward import Request, are_repeatable, paths, plain_gradients
from unified_api.tape.care import careful_gradients, careful_needs, may_need_care
from unified_api.tape.mask_needs import GRADIENT
from unified_api.tape.record import Record
from unified_api.tape.registry import Gradients, on_trial
from unified_api.tape.selection import spread
from unified_api.tape.shortcuts import gradients_by_shortcuts

# Beyond this many records, a traced pass would hold more memory than it is worth.
_MOST_RECORDS_TRACED = 20_000


def differentiate(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    """The gradient of each source."""
    if ctx.is_tracing:
        return _by_rules(ctx, request) if _is_known(request) else _deferred(ctx, request)
    if ctx.base().compiles and len(request.nodes) <= _MOST_RECORDS_TRACED and (found := _traced_pass(ctx, request)):
        return found.run(ctx, _values(request))
    return _by_rules(ctx, request)


@without_autocast
def run_backward(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    """The careful pass alone, op by op, for those who watch it."""
    return copy_context().run(_inside, ctx, request, _careful)


@without_autocast
def _by_rules(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    return copy_context().run(_inside, ctx, request, _plain_or_careful)


def _inside(
    ctx: AbstractContext, request: Request, run: Callable[[AbstractContext, Request], Gradients]
) -> list[Handle | None]:
    """It sets context variables and leaves them so. A copy of the caller's costs less than `with` blocks do."""
    chosen_context.set(ctx)
    placing_implicitly.set(True)
    # Rules pass handles through, so two results, or a result and a seed, may otherwise be one handle.
    return [gradient and ctx.run(IDENTITY, (gradient,))[0] for gradient in run(ctx, request.on_paths())]


def _careful(ctx: AbstractContext, request: Request) -> Gradients:
    return careful_gradients(ctx, request, careful_needs(request))


def _plain_or_careful(ctx: AbstractContext, request: Request) -> Gradients:
    plans = request.plans()
    is_repeatable = are_repeatable(plans)
    if on_trial.get() or not (request.seeds_select or may_need_care(plans)):
        return _plain(ctx, request) if is_repeatable else plain_gradients(ctx, request)
    # A tape that records this pass cannot say that values are finite: it needs the masks for the next order.
    if is_repeatable and ctx.are_finite([y for _, y, _ in request.targets if isinstance(y, AbstractTensorHandle)]):
        found = copy_context().run(_trial, ctx, request)
        if ctx.are_finite(list(filter(None, found))):
            return found
    needs = careful_needs(request)
    may_differ = any(plan.has_graphs for plan in plans) or max(chain([0], *needs.values())) > GRADIENT
    if not (is_repeatable and may_differ and ctx.is_tracing and ctx.base() is ctx):
        return careful_gradients(ctx, request, needs)
    pairs = zip(copy_context().run(_trial, ctx, request), careful_gradients(ctx, request, needs), strict=True)
    return [careful and ctx.run(PLAIN_OR_CAREFUL, (plain or careful, careful))[0] for plain, careful in pairs]


def _trial(ctx: AbstractContext, request: Request) -> Gradients:
    on_trial.set(True)
    frees, request.frees_stored = request.frees_stored, False
    found = _plain(ctx, request)
    request.frees_stored = frees
    return found


def _plain(ctx: AbstractContext, request: Request) -> Gradients:
    interpreter = ctx.interpreter(_values(request))
    if interpreter is None:
        return plain_gradients(ctx, request)
    return interpreter.run(gradients_by_shortcuts, ctx, interpreter, request)  # type: ignore[no-any-return]


def connected_sources(request: Request) -> list[bool]:
    connected = {node for node, _, _ in request.targets}
    for node in paths(request)[0]:
        connected.update(Record(request.entries[node], (), node).input_nodes)
    return [node is not None and node in connected for node in request.source_nodes]


class _TracedPass(NamedTuple):
    graph: Graph
    # The graph reads these positions of: the stored values, the given seeds, then `constants`.
    positions: list[int]
    constants: list[Handle]
    has_gradient: list[bool]

    def run(self, ctx: AbstractContext, values: list[Any]) -> list[Handle | None]:
        graph, positions, constants, has_gradient = self
        values += constants
        inputs = list(map(values.__getitem__, positions))
        token = placing_implicitly.set(True)  # quicker than a `with` block
        try:
            results = ctx.enqueue(graph, inputs)
        finally:
            placing_implicitly.reset(token)
        return list(results) if len(results) == len(has_gradient) else spread(results, has_gradient)


_traced: Cache[_TracedPass] = Cache(100_000)


def _traced_pass(ctx: AbstractContext, request: Request) -> _TracedPass | None:
    """None until the step has been found to recur."""
    targets = [(node, target.spec, seed is None) for node, target, seed in request.targets]
    nodes = () if type(request.nodes) is range else request.nodes
    options = (request.seeds_select, request.has_masks, ctx.fuses, on_trial.get(), len(nodes), len(targets))
    # It is flat, so that it is one object for the garbage collector to follow.
    key = (*options, *nodes, *_joined(targets), *_joined(request.visited()), request.source_nodes)
    found = _traced.get(key)
    if found is None and not are_repeatable(request.plans()):
        ctx.base().recurs(())  # the key may hold a user's closure, which the backend would keep
    elif ctx.base().recurs(key) and found is None:
        found = _traced.put(key, _trace(ctx, request), weight=len(request.nodes) + 100)
    return found


def _values(request: Request) -> list[Any]:
    return _joined(_stored(request)) + [seed for _, _, seed in request.targets if seed is not None]


def _stored(request: Request) -> Iterable[Sequence[Any]]:
    stored = request.stored
    return stored if len(request.nodes) == len(stored) else map(stored.__getitem__, request.nodes)


def _joined(parts: Iterable[Sequence[Any]]) -> list[Any]:
    """For many short parts, this takes half the time of `chain`."""
    return reduce(iadd, parts, [])


def _with_values(request: Request, values: Sequence[Any]) -> Request:
    """The request over other stored values and seeds."""
    remaining, stored = iter(values), list(request.stored)
    for node in request.nodes:
        stored[node] = [next(remaining) for _ in stored[node]]
    targets = [(node, target, seed and next(remaining)) for node, target, seed in request.targets]
    return dataclasses.replace(request, stored=stored, targets=targets, frees_stored=False)


def _trace(ctx: AbstractContext, request: Request) -> _TracedPass:
    values = _values(request)
    positions = [at for at, value in enumerate(values) if isinstance(value, AbstractTensorHandle)]
    has_gradient: list[bool] = []

    def backward(tracing: AbstractContext, parameters: Sequence[Handle]) -> list[Handle]:
        for at, parameter in zip(positions, parameters, strict=True):
            values[at] = parameter
        # Where the graph will be replayed op by op, as under another tape, two passes would both run.
        results = (_by_rules if ctx.fuses else run_backward)(tracing, _with_values(request, values))
        has_gradient.extend(result is not None for result in results)
        return [result for result in results if result is not None]

    function = ctx.trace(backward, [values[at].spec for at in positions], "backward")
    graph, used = function.graph.without_unused_inputs()
    positions += range(len(values), len(values) + len(function.captures))
    return _TracedPass(graph, [positions[position] for position in used], function.captures, has_gradient)


def _is_known(request: Request) -> bool:
    return all(plan.is_known for plan in request.plans()) and all(y.spec.is_known for _, y, _ in request.targets)


def _deferred(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    """Rules need shapes. While those are unknown, the whole pass is one op that opens up when they are."""
    has_gradient = connected_sources(request)
    values = _values(request)
    positions = [at for at, value in enumerate(values) if isinstance(value, AbstractTensorHandle)]
    ends = [*[target for _, target, _ in request.targets], *request.sources]
    request = dataclasses.replace(request, entries=list(request.entries), stored=list(request.stored))

    def expand(known: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
        given = dict(zip(positions, inputs, strict=False))
        now = _with_values(request, [given.get(at, value) for at, value in enumerate(values)])
        now.entries = entries = list(now.entries)
        for record, _ in now.records():
            start = record.entry[: 2 + record.plan.input_count]
            entries[record.first_output] = (*start, *[handle.spec for handle in record.handles()])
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
