"""An open tape that is asked for a gradient inside the body of a loop, a branch or a map.

The tape has not seen the body's ops, and must not keep them, since they belong to a trace. So a tape made for the
occasion records them from the body's log, and records all that the open tape has seen as one op before them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from unified_api.compiling.bodies import BodyLog, wrappers_of
from unified_api.compiling.call_signature import Placeholder
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.errors import FailedPreconditionError, UnimplementedError
from unified_api.core.handle import Handle
from unified_api.core.op import STOP_GRADIENT, Op
from unified_api.ops.convert import asarray
from unified_api.ops.logic import where
from unified_api.ops.tensor import box
from unified_api.tape import Tape, TapeContext
from unified_api.tape.passes import run_backward
from unified_api.tape.registry import Gradients

Value: TypeAlias = Handle | StateCell


class Question(NamedTuple):
    tape: Tape
    targets: Sequence[Value]
    sources: Sequence[Value]


def bodies_within(opened: AbstractContext) -> list[BodyLog] | None:
    """The bodies being traced inside `opened`, the outermost first. None if another kind of trace lies between."""
    ctx, found = current_context(), []
    while ctx.base() is not opened.base():
        body = next((layer for layer in wrappers_of(ctx) if isinstance(layer, BodyLog)), None)
        if body is None:
            return None
        found.append(body)
        ctx = body.outer
    return found[::-1]


def as_seen_here(opened: TapeContext, targets: Sequence[Value], sources: Sequence[Value]) -> Question:
    """The question as it must be put to a tape, given that this one is open and a trace is in progress."""
    tape, bodies = opened.tape, bodies_within(opened)
    if bodies is None and any(
        not isinstance(y, StateCell) and not y.is_concrete and y.id not in tape.nodes for y in targets
    ):
        raise FailedPreconditionError(
            "A tape from outside a traced function has not seen what is computed inside it. Open the tape inside, "
            "or return the target and ask outside."
        )
    if not bodies or not tape.is_recording:
        return Question(tape, targets, sources)
    ends = [current_context().read(y) if isinstance(y, StateCell) else y for y in targets]
    inside = {y for body in bodies for y in (*body.sliced, *body.carried)}
    inside.update(y for body in bodies for _, _, outputs in body.steps for y in outputs)
    outside = {x: Placeholder(x.spec) for x in sources if x not in inside}
    extension = Tape(persistent=True, watch_accessed_variables=False)
    _record_open_tape(extension, tape, outside, _entries(tape, bodies, ends))
    _record_bodies(extension, opened, bodies, {*sources} - {*outside})
    bodies[0].checks.append(partial(_refuse_paths_through_state, tape, bodies, ends, list(outside)))
    return Question(extension, ends, [x if isinstance(x, Handle) and x in inside else outside[x] for x in sources])


def _entries(tape: Tape, bodies: Sequence[BodyLog], targets: Sequence[Handle]) -> dict[Handle, Value]:
    """The values by which a gradient leaves the bodies, each with what it is to the open tape."""
    used = [*targets]
    for body in bodies:
        used += [*body.sliced.values(), *[x for values in body.carried.values() for x in values]]
        used += [x for _, inputs, _ in body.steps for x in inputs]
    found: dict[Handle, Value] = {x: x for x in used if x.id in tape.nodes}
    for value, cell in [read for body in bodies for read in body.reads.items()]:
        if cell.trainable and tape.watch_accessed_variables:
            tape.watch(cell)
        if cell.id in tape.nodes:
            found[value] = cell
    return found


def _record_open_tape(
    extension: Tape, tape: Tape, sources: dict[Value, Placeholder], entries: dict[Handle, Value]
) -> None:
    def backward(ctx: AbstractContext, gradients: Gradients) -> Gradients:
        reached = [end for end, g in zip(entries.values(), gradients, strict=True) if g is not None]
        return run_backward(ctx, tape.request(reached, list(sources), [g for g in gradients if g is not None]))

    for placeholder in sources.values():
        extension.watch(placeholder)
    extension.record_operation(list(sources.values()), list(entries), backward, "the open tape")


class _AlreadyRun(ContextWrapper):
    """Answers the next op with the outputs that it gave before."""

    outputs: Sequence[Handle] | None = None

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs, self.outputs = self.outputs, None
        return self.parent.run(op, inputs) if outputs is None else outputs


def _record_bodies(extension: Tape, opened: TapeContext, bodies: Sequence[BodyLog], sources: set[Value]) -> None:
    def watch_sources(values: Sequence[Handle]) -> None:
        for value in sources.intersection(values):
            extension.watch(value)

    already_run = _AlreadyRun(current_context())
    recording = TapeContext(already_run, extension, opened.registry)
    for body in bodies:
        for part, whole in body.sliced.items():
            extension.record_operation([whole], [part], partial(_gradient_of_slice, body, whole), "a slice")
        watch_sources([*body.sliced, *body.carried])
        for op, inputs, outputs in list(body.steps):
            already_run.outputs = outputs
            watch_sources(recording.run(op, inputs))


def _gradient_of_slice(body: BodyLog, whole: Handle, ctx: AbstractContext, gradients: Gradients) -> Gradients:
    (gradient,), shape = gradients, whole.spec.shape
    assert gradient is not None
    with use_context(ctx):
        positions = asarray(np.arange(shape[0], dtype=np.int32).reshape(shape[:1] + (1,) * len(shape[1:])))
        return [where(positions == box(body.position()), box(gradient), 0).handle]


def _refuse_paths_through_state(
    tape: Tape, bodies: Sequence[BodyLog], targets: Sequence[Handle], sources: Sequence[Value]
) -> None:
    """One step of a compiled loop cannot go back through the steps before it."""
    state = _ancestors(bodies, targets) & {x for body in bodies for x in body.carried}
    before = _ancestors(bodies, state)
    entries = [end for value, end in _entries(tape, bodies, ()).items() if value in before]
    if entries and any(tape.connected(entries, sources)):
        raise UnimplementedError(
            "A tape from outside a loop was asked, inside it, for a gradient that passes through the loop's state "
            "into earlier steps. Cut that path with ua.stop_gradient(state), or ask after the loop."
        )


def _ancestors(bodies: Sequence[BodyLog], values: Sequence[Handle] | set[Handle]) -> set[Handle]:
    """The values, and all through which a gradient could flow back from them."""
    parents: dict[Handle, Sequence[Handle]] = {}
    for body in bodies:
        parents |= {part: [whole] for part, whole in body.sliced.items()}
        parents |= body.carried
        parents |= {y: inputs for op, inputs, outputs in body.steps if op is not STOP_GRADIENT for y in outputs}
    found, waiting = set(), list(values)
    while waiting:
        value = waiting.pop()
        if value.spec.is_inexact and value not in found:
            found.add(value)
            waiting += parents.get(value, ())
    return found
