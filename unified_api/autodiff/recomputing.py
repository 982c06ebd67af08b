"""`ua.recompute_grad`: a function whose ops run again in the backward pass, so that the tape need not keep them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, cast

from unified_api.compiling.bodies import boxed_like, trace_body
from unified_api.compiling.recording import RecordedRun, Recording
from unified_api.compiling.wrapped import P, R
from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.graph import make_graph
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, STOP_GRADIENT, Op, op_of
from unified_api.core.overwrites import leave_mark, mark_of, pass_on_marks
from unified_api.following.boundary import call_as_given
from unified_api.ops.convert import to_handle
from unified_api.ops.tensor import Tensor
from unified_api.pytrees.trees import is_numeric, pick

# A step that several stages need runs in this many of them at most; for the later ones its result is kept.
_MOST_RUNS = 2


def recompute_grad(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, keeping only its inputs for the backward pass, which runs its ops again with the same random draws.

    A result that `f` also uses for another result is kept too, and gets its whole gradient.

    >>> ua.grad(ua.recompute_grad(lambda x: ua.square(ua.square(x))))(2.0).item()
    32.0
    """
    name = getattr(f, "__name__", "body")

    @functools.wraps(f)
    def recomputing(*args: Any, **kwargs: Any) -> Any:
        ctx = current_context()
        return (_traced if ctx.is_tracing else _at_once)(ctx, functools.partial(call_as_given, f, args, kwargs), name)

    return cast(Callable[P, R], recomputing)


def _at_once(ctx: AbstractContext, f: Callable[[], Any], name: str) -> Any:
    recording = Recording(ctx.without_tapes(), ctx, ())
    with use_context(recording):
        leaves, skeleton = pick(f(), is_numeric)
        results = [to_handle(leaf) for leaf in leaves]
    recording.note_inputs(results)
    steps, values = recording.steps, dict(recording.inputs)
    computed = {y.id: y for y in results}
    stages = _stages(steps, list(computed), {y.id for y in results if y.spec.is_inexact})
    if gone := [y for stage in stages for y in stage.outputs if y not in computed]:
        again = RecordedRun(steps, list(values), gone)(ctx.without_tapes(), list(values.values()))
        computed.update(zip(gone, again, strict=True))
    for stage in stages:
        model = RecordedRun([steps[at] for at in stage.steps], stage.inputs, stage.outputs)
        attrs = {"name": name, "result_count": len(stage.outputs), "source_count": len(stage.inputs)}
        op = Op("CustomGradient", {**attrs, "backward": None, "recomputes": model}, is_transient=True)
        outputs = ctx.run(op, [*[computed[y] for y in stage.outputs], *[values[x] for x in stage.inputs]])
        values.update(zip(stage.outputs, outputs, strict=True))
    _show_marks(ctx, recording)
    return skeleton.fill(map(boxed_like, leaves, _for_the_caller(ctx, leaves, [values[y.id] for y in results])))


def _show_marks(ctx: AbstractContext, recording: Recording) -> None:
    """The tapes have not seen what an `h += u` in the function depends on."""
    for cell in recording.reads:
        mark = mark_of(ctx, cell)
        if mark is not None and mark.handle.id in recording.made:
            steps = [step for step in recording.steps if step.op is not STOP_GRADIENT]
            behind = RecordedRun(steps, (), [mark.handle.id]).ancestors()
            leave_mark(ctx, cell, mark.refusal, [x for x in recording.inputs.values() if x.id in behind])


def _traced(ctx: AbstractContext, f: Callable[[], Any], name: str) -> Any:
    function, returned, _ = trace_body(lambda _: f(), name)
    graph, count = function.graph, len(function.result_specs)
    values = dict(enumerate(function.closure(ctx)))
    activations = {y for y in graph.outputs[:count] if graph.slot_specs[y].is_inexact}
    effects = [at for at, node in enumerate(graph.nodes) if node.signature.has_effects]
    for stage in _stages(graph.nodes, graph.outputs, activations, effects):
        inputs = [(x, graph.slot_specs[x]) for x in stage.inputs]
        body = make_graph(inputs, [graph.nodes[at] for at in stage.steps], stage.outputs)
        outputs = ctx.run(op_of("Recompute", body=body), [values[x] for x in stage.inputs])
        values.update(zip(stage.outputs, outputs, strict=True))
    results = function.commit(ctx, [values[y] for y in graph.outputs])
    pass_on_marks(ctx, function.overwrites, ())
    return returned.results(_for_the_caller(ctx, returned.leaves, results))


def _for_the_caller(ctx: AbstractContext, leaves: Sequence[Any], results: Sequence[Handle]) -> list[Handle]:
    """A number's handle, or a variable's, is shared with others, so the caller gets a copy."""
    return [y if type(x) is Tensor else ctx.run(IDENTITY, (y,))[0] for x, y in zip(leaves, results, strict=True)]


class _Step(Protocol):
    @property
    def inputs(self) -> Sequence[int]: ...
    @property
    def outputs(self) -> Sequence[int]: ...


class _Stage(NamedTuple):
    """What is recomputed as one op. Steps go by their positions."""

    steps: list[int]
    inputs: list[int]
    outputs: list[int]


def _stages(
    steps: Sequence[_Step], results: Sequence[int], activations: Collection[int], effects: Sequence[int] = ()
) -> list[_Stage]:
    """Cuts the steps after each of the `activations` that another result depends on. Usually there is none.

    Within one op, the gradient that such a value gets from the other result would never reach the caller's tensor.
    """
    maker = {y: at for at, step in enumerate(steps) for y in step.outputs}
    level: dict[int, int] = {}
    for step in steps:
        deepest = max([level[x] + (x in activations) for x in step.inputs if x in level], default=0)
        level.update(dict.fromkeys(step.outputs, deepest))
    wanted: list[list[int]] = [[] for _ in range(1 + max([level.get(y, 0) for y in results], default=0))]
    for y in dict.fromkeys(results):
        if y in maker:
            wanted[level[y]].append(y)
    stages: list[_Stage] = []
    given: set[int] = set()
    runs: dict[int, list[_Stage]] = defaultdict(list)

    def is_settled(at: int) -> bool:
        return len(runs[at]) >= (1 if at in effects else _MOST_RUNS) or not given.isdisjoint(steps[at].outputs)

    for outputs in wanted:
        stage = _Stage([], [], [y for y in outputs if y not in given])
        chosen = {at for at in effects if not runs[at]} if outputs is wanted[-1] else set()
        waiting, seen = [*stage.outputs, *[x for at in chosen for x in steps[at].inputs]], set()
        while waiting:
            x = waiting.pop()
            at = maker.get(x)
            if x in seen or at in chosen:
                continue
            seen.add(x)
            if at is not None and x not in given and is_settled(at):
                runs[at][-1].outputs.append(x)
                given.add(x)
            if at is None or x in given:
                stage.inputs.append(x)
            else:
                chosen.add(at)
                waiting += steps[at].inputs
        stage.steps.extend(sorted(chosen))
        for at in chosen:
            runs[at].append(stage)
        given.update(stage.outputs)
        stages.append(stage)
    return [stage for stage in stages if stage.steps]
