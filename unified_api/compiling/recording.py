"""Running ops again, long after the Python that asked for them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.graph import Graph, RunsOps, graphs_in, without_effects
from unified_api.core.handle import Handle
from unified_api.core.op import Op
from unified_api.tape.history import Step


class Recording(ContextWrapper):
    """Runs ops in `parent` and logs them, keeping only the values that came from outside.

    Cells are read in `outer`, so that its tapes see the reads even if not the ops.
    """

    def __init__(self, parent: AbstractContext, outer: AbstractContext, arguments: Sequence[Handle]) -> None:
        super().__init__(parent)
        self._outer = outer
        self.steps: list[Step] = []
        self.made: set[int] = set()
        # By id, in order of first use, after the arguments.
        self.inputs: dict[int, Handle] = {handle.id: handle for handle in arguments}
        self.reads: dict[StateCell, list[Handle]] = {}

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        self.note_inputs(inputs)
        self.steps.append(Step(op, [x.id for x in inputs], [y.id for y in outputs]))
        self.made.update(y.id for y in outputs)
        return outputs

    def note_inputs(self, handles: Sequence[Handle]) -> None:
        self.inputs.update({x.id: x for x in handles if x.id not in self.made})

    def read(self, cell: StateCell) -> Handle:
        value = self._outer.read(cell)
        self.reads.setdefault(cell, []).append(value)
        return value

    def is_recording(self, handle: Handle) -> bool:
        if self.parent is self._outer or handle.id not in self.made:
            return self._outer.is_recording(handle)
        return handle.spec.is_inexact and any(map(self._outer.is_recording, self.inputs.values()))

    def replayer(self, inputs: Sequence[Handle], results: Sequence[Handle]) -> RecordedRun[Step]:
        return RecordedRun(self.steps, [x.id for x in inputs], [y.id for y in results])


_Step = TypeVar("_Step", bound=Step)


@dataclass
class RecordedRun(Generic[_Step]):
    """Steps from `inputs` to `outputs`, as a model. No Python of the user's runs again, so draws cannot differ."""

    steps: Sequence[_Step]
    inputs: Sequence[int]
    outputs: Sequence[int]
    # By id, the values of the first run: at least those that are neither inputs nor made by a step.
    kept: Mapping[int, Handle] = field(default_factory=dict)

    def __call__(self, ctx: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
        def run(op: Op, operands: list[Handle], step: _Step) -> Sequence[Handle]:
            is_noisy = not op.is_transient and any(graph.has_effects for graph in graphs_in(op))
            return ctx.run(without_effects(ctx, op) if is_noisy else op, operands)

        return self.again(inputs, run)

    def again(
        self, inputs: Sequence[Handle], run: Callable[[Op, list[Handle], _Step], Sequence[Handle]]
    ) -> list[Handle]:
        """The outputs for other inputs. `run(op, operands, step)` carries out each step that has results."""
        values, kept = dict(zip(self.inputs, inputs, strict=True)), self.kept
        for step in self.steps:
            op = step.op
            if op.is_transient and callable(op.attrs.get("backward")):
                op = Op(op.type, {**op.attrs, "backward": _seeing(values, op.attrs["backward"])}, is_transient=True)
            if step.outputs:
                operands = [values.get(x) or kept[x] for x in step.inputs]
                values.update(zip(step.outputs, run(op, operands, step), strict=True))
        return [values.get(y) or kept[y] for y in self.outputs]

    def ancestors(self) -> set[int]:
        """The values on which the outputs depend."""
        needed = set(self.outputs)
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
        return needed

    def descendants(self) -> set[int]:
        """The values that depend on the inputs."""
        reached = set(self.inputs)
        for step in self.steps:
            if not reached.isdisjoint(step.inputs):
                reached.update(step.outputs)
        return reached


def _seeing(values: Mapping[int, Handle], function: Any) -> Any:
    """A custom gradient closes over values of the first run; for higher orders it must use those of this one."""

    def wrapped(*args: Any) -> Any:
        with use_context(Substituting(current_context(), values, {})):
            return function(*args)

    return wrapped


class Substituting(ContextWrapper):
    """Runs ops with some inputs, by id, and the reads of some cells, replaced by other handles."""

    def __init__(
        self, parent: AbstractContext, handles: Mapping[int, Handle], cells: Mapping[StateCell, Handle]
    ) -> None:
        super().__init__(parent)
        self._handles, self._cells = handles, dict(cells)

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return self.parent.run(op, [self._handles.get(x.id, x) for x in inputs])

    def is_recording(self, handle: Handle) -> bool:
        return self.parent.is_recording(self._handles.get(handle.id, handle))

    def read(self, cell: StateCell) -> Handle:
        return self._cells.get(cell) or self.parent.read(cell)

    def assign(self, cell: StateCell, value: Handle) -> None:
        self._cells.pop(cell, None)
        self.parent.assign(cell, value)


class GraphWithLines(Graph):
    """Replays each op as if from the line that made it. `callers` has a `caller_at`, or None, for each node."""

    def __init__(self, graph: Graph, callers: Sequence[Callable[..., Any] | None]) -> None:
        super().__init__(graph.input_specs, graph.nodes, graph.outputs)
        self.callers = callers
        ops = [(node.signature.op, node.inputs, last) for node, last in zip(self.nodes, self.last_uses(), strict=True)]
        by_line = itertools.groupby(zip(callers, ops, strict=True), key=lambda pair: pair[0])
        self._by_line = [(caller, [op for _, op in pairs]) for caller, pairs in by_line]

    def replay(self, ctx: RunsOps, inputs: Sequence[Handle], *, effects: bool = True) -> list[Handle]:
        if self.has_effects and not effects:
            return super().replay(ctx, inputs, effects=False)
        values: list[Any] = list(inputs)
        for caller, ops in self._by_line:
            if caller is None:
                _run_all(ctx.run, ops, values)
            else:
                caller(_run_all, ctx.run, ops, values)
        return [values[slot] for slot in self.outputs]


def _run_all(run: Callable[..., Sequence[Handle]], ops: Sequence[Any], values: list[Any]) -> None:
    value_at = values.__getitem__
    for op, slots, expired in ops:
        values += run(op, list(map(value_at, slots)))
        for slot in expired:
            values[slot] = None
