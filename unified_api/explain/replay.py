"""Runs a tape's forward and backward pass again, op by op, and keeps every value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from unified_api.backends.immediate import ImmediateContext
from unified_api.backends.kernels.table import KERNELS
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import Op
from unified_api.explain.causes import Value
from unified_api.explain.sandbox import Sandbox, are_concrete
from unified_api.tape import Tape, history
from unified_api.tape.history import Event, Step
from unified_api.tape.passes import run_backward
from unified_api.tape.record import Record
from unified_api.tape.registry import Gradients

UNFUSED = ImmediateContext(fuse=False)


@dataclass(slots=True)
class ReplayedOp(Step):
    # The event that this is, or in whose backward pass it ran. None for the seeds and the last sums.
    position: int | None
    is_backward: bool


class BackwardStep(NamedTuple):
    position: int
    record: Record
    incoming: Gradients
    results: Gradients


def recorded_positions(events: Sequence[Event]) -> dict[int, int]:
    """The position in the history of each record, by the node of its first output."""
    return {e.node: at for at, e in enumerate(events) if e.node is not None and e.op not in history.NOT_OPS}


def kept_by(record: Record) -> list[Handle]:
    """The handles of a record that are still there."""
    plan = record.plan
    stored = record.stored[: len(plan.kept) + len(plan.weakly_kept)]
    items = [*stored[: len(plan.kept)], *[reference and reference() for reference in stored[len(plan.kept) :]]]
    return [item for item in items if isinstance(item, AbstractTensorHandle)]


class Replay(Sandbox):
    """Forward values are computed when asked for, from what the tape kept. As a context, it logs backward ops."""

    def __init__(self, tape: Tape, events: Sequence[Event], ends: Sequence[Value]) -> None:
        super().__init__(UNFUSED)
        self.tape, self.events = tape, events
        self.known: dict[int, Handle | None] = dict(tape.roots)
        self.known.update({end.id: end for end in ends if isinstance(end, AbstractTensorHandle)})
        self.positions = recorded_positions(events)
        whole_ops = {}
        for record in tape.records().values():
            whole_ops[self.positions[record.first_output]] = record.op
            self.known.update({handle.id: handle for handle in kept_by(record)})
        self.has_values = are_concrete(list(self.known.values()))
        self.steps = [
            ReplayedOp(whole_ops.get(at, event.op), event.inputs, event.outputs, at, False)
            for at, event in enumerate(events)
            if event.op not in history.NOT_OPS
        ]
        # The first wins: an op recorded by hand names outputs that another op has made.
        self.makers = {y: at for at in reversed(range(len(self.steps))) for y in self.steps[at].outputs}
        self.backward_steps: list[BackwardStep] = []
        self._attributed = len(self.steps)

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        self.known.update({handle.id: handle for handle in (*inputs, *outputs)})
        self.makers.update({y.id: len(self.steps) for y in outputs})
        self.steps.append(ReplayedOp(op, [x.id for x in inputs], [y.id for y in outputs], None, True))
        return outputs

    def gradients(self, targets: Sequence[Value], sources: Sequence[Value], seeds: Any = None) -> Gradients:
        request = self.tape.request(targets, sources, seeds)
        request.observer = self._observe
        return run_backward(self, request)

    def _observe(self, record: Record, incoming: Gradients, results: Gradients) -> None:
        position = self.positions[record.first_output]
        for step in self.steps[self._attributed :]:
            step.position = position
        self._attributed = len(self.steps)
        self.backward_steps.append(BackwardStep(position, record, list(incoming), list(results)))

    def value(self, identity: int) -> Handle | None:
        """None if it needs something that the tape did not keep."""
        known, pending = self.known, [identity]
        while pending:
            wanted = pending[-1]
            if wanted in known:
                pending.pop()
            elif wanted not in self.makers:
                known[wanted] = None
            else:
                step = self.steps[self.makers[wanted]]
                unknown = [x for x in step.inputs if x not in known]
                pending += unknown
                if not unknown:
                    for output, value in zip(step.outputs, self._computed(step), strict=True):
                        known.setdefault(output, value)
        return known[identity]

    def _computed(self, step: ReplayedOp) -> Sequence[Handle | None]:
        inputs = [x for x in map(self.known.get, step.inputs) if x is not None]
        lacks_closure = step.op.is_transient and step.position is not None and self.events[step.position].node is None
        if len(inputs) < len(step.inputs) or lacks_closure or step.op.type not in KERNELS:
            return [None] * len(step.outputs)
        return UNFUSED.run(step.op, inputs)
