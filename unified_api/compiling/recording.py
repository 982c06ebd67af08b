"""Remembers the ops of a call by identity, keeping only the values that came from outside, to run them again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.graph import graphs_in, without_effects
from unified_api.core.handle import Handle
from unified_api.core.op import Op


class Recording(ContextWrapper):
    """Runs ops in `parent`. Cells are read in `outer`, so that its tapes see the reads even if not the ops."""

    def __init__(self, parent: AbstractContext, outer: AbstractContext, arguments: Sequence[Handle]) -> None:
        super().__init__(parent)
        self._outer = outer
        self._steps: list[tuple[Op, list[int], list[int]]] = []
        self.made: set[int] = set()
        # By id, in order of first use, after the arguments.
        self.inputs: dict[int, Handle] = {handle.id: handle for handle in arguments}
        self.reads: dict[StateCell, list[Handle]] = {}

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        self.note_inputs(inputs)
        self._steps.append((op, [x.id for x in inputs], [y.id for y in outputs]))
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

    def replayer(self, inputs: Sequence[Handle], results: Sequence[Handle]) -> Replayer:
        return Replayer(self._steps, [x.id for x in inputs], [y.id for y in results])


class Replayer:
    """The recorded ops as a model. No Python of the user's runs again, so closures and draws cannot differ."""

    def __init__(self, steps: Sequence[tuple[Op, list[int], list[int]]], inputs: list[int], results: list[int]) -> None:
        self._steps, self._inputs, self._results = steps, inputs, results

    def __call__(self, ctx: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
        values = dict(zip(self._inputs, inputs, strict=True))
        for op, sources, outputs in self._steps:
            if not outputs:
                continue
            if op.is_transient and callable(op.attrs.get("backward")):
                op = Op(op.type, {**op.attrs, "backward": seeing(values, op.attrs["backward"])}, is_transient=True)
            elif not op.is_transient and any(graph.has_effects for graph in graphs_in(op)):
                op = without_effects(ctx, op)
            values.update(zip(outputs, ctx.run(op, [values[source] for source in sources]), strict=True))
        return [values[result] for result in self._results]


def seeing(values: Mapping[int, Handle], function: Any) -> Any:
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

    def read(self, cell: StateCell) -> Handle:
        return self._cells.get(cell) or self.parent.read(cell)

    def assign(self, cell: StateCell, value: Handle) -> None:
        self._cells.pop(cell, None)
        self.parent.assign(cell, value)
