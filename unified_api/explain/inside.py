"""Follows a NaN into the loops, branches and checkpoints of JAX code, whose ops have lines of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.compiling.recording import GraphWithLines
from unified_api.core.context import AbstractContext, use_context
from unified_api.core.graph import graphs_in
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.explain.findings import Finding
from unified_api.explain.origins import Search, non_finite
from unified_api.explain.replay import UNFUSED, Replay
from unified_api.ops.tensor import box
from unified_api.tape import Tape, TapeContext, history

# Ops are run one by one here, so a longer loop is followed only this far.
_MOST_OPS = 20_000


def origin_of(replay: Replay, value: Handle) -> list[Finding]:
    """Where what is not finite in `value` comes from, as exactly as that can be told."""
    first, *others = Search(replay, value.id).findings()
    return [*(_inside(replay, first) or [first]), *others]


def has_lines_inside(op: Op) -> bool:
    graphs = graphs_in(op)
    return bool(graphs) and all(isinstance(graph, GraphWithLines) for graph in graphs)


def _inside(replay: Replay, outer: Finding) -> list[Finding]:
    if outer.position is None or outer.cause not in ("forward", "backward"):
        return []
    event = replay.events[outer.position]
    inputs = [x for x in map(replay.value, event.inputs) if x is not None]
    if not has_lines_inside(event.op) or len(inputs) < len(event.inputs):
        return []
    step = next((step for step in replay.backward_steps if step.position == outer.position), None)
    tape = Tape(persistent=True, watch_accessed_variables=False)
    inputs = [UNFUSED.run(IDENTITY, (x,))[0] for x in inputs]
    for x in inputs:
        tape.watch(x)
    with use_context(TapeContext(UNFUSED, tape, step and step.record.plan.registry)) as ctx:
        outputs = unrolled(ctx, event.op, inputs)
    inner = Replay(tape, list(history.events_in(tape.history)), [*inputs, *outputs])
    suspects: Sequence[Handle | None] = outputs
    if outer.cause == "backward" and step is not None:
        pairs = [(y, g) for y, g in zip(outputs, step.incoming, strict=False) if g is not None and g.spec is y.spec]
        sources = [x for x, result in zip(inputs, step.results, strict=True) if result is not None]
        suspects = inner.gradients([y for y, _ in pairs], sources, [g for _, g in pairs])
    bad = next((x for x in suspects if x is not None and non_finite(x).any()), None)
    found = [] if bad is None else origin_of(inner, bad)
    if not found or found[0].op_type is None:
        return []
    what = f"inside {outer.op_type}, {found[0].what}"
    # The picture is of the outer tape.
    return [found[0]._replace(what=what, position=outer.position), *[f._replace(position=None) for f in found[1:]]]


def unrolled(ctx: AbstractContext, op: Op, inputs: list[Handle]) -> list[Handle]:
    """What an op that carries graphs computes, with Python for its control flow."""
    attrs: Any = op.attrs
    if op.type == "Cond":
        return list(attrs["if_true" if inputs[0].numpy() else "if_false"].replay(ctx, inputs[1:], effects=False))
    body = attrs["body"]
    most_steps = max(_MOST_OPS // max(body.size, 1), 1)
    if op.type == "While":
        count = len(body.outputs)
        for _ in range(most_steps):
            if not inputs[0].numpy():
                break
            inputs = body.replay(ctx, inputs, effects=False) + inputs[count:]
        return inputs[:count]
    if op.type != "Scan":
        return list(body.replay(ctx, inputs, effects=False))
    count, end = attrs["carry_count"], attrs["carry_count"] + attrs["xs_count"]
    carry, ys, direction = inputs[:count], [], -1 if attrs["reverse"] else 1
    for at in range(attrs["length"])[::direction][:most_steps]:
        outputs = body.replay(
            ctx, [*carry, *[box(x)[at].handle for x in inputs[count:end]], *inputs[end:]], effects=False
        )
        carry = outputs[:count]
        ys.append(outputs[count:])
    return carry + [ctx.run(op_of("Pack", axis=0), each)[0] for each in zip(*ys[::direction], strict=True)]
