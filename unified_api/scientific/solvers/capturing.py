"""The contexts in which a solver's function runs, which find out what it closes over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.backends.tracing import TracingContext
from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.context import AbstractContext, ContextWrapper
from unified_api.core.errors import TracedValueError
from unified_api.core.handle import Handle, Literal, next_id
from unified_api.core.op import Op
from unified_api.scientific.solvers.branches import Branches


class Separating(ContextWrapper):
    """Traces the ops that depend on the function's arguments. The others run outside, once for the whole solve."""

    def __init__(self, tracing: TracingContext, outer: AbstractContext) -> None:
        super().__init__(tracing)
        self._tracing, self._outer = tracing, outer
        self._made: set[int] = set()
        self.branches = Branches(tracing)

    def _varies(self, handle: Handle) -> bool:
        return getattr(handle, "trace", None) is self._tracing

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if any(map(self._varies, inputs)):
            outputs = self._tracing.run(op, inputs)
            for output in outputs:
                self.branches.offer(output)
            return outputs
        outputs = self._outer.run(op, inputs)
        self._made.update([y.id for y in outputs])
        return outputs

    def adopt(self, array: Any) -> Handle:
        handle = self._outer.adopt(array)
        self._made.add(handle.id)
        return handle

    def read(self, cell: StateCell) -> Handle:
        return (self._tracing if cell is FAILURE else self._outer).read(cell)

    def assign(self, cell: StateCell, value: Handle) -> None:
        if cell is not FAILURE:
            raise TracedValueError(f"A solver's function cannot change the {cell} in a trace; do that outside it.")
        self._tracing.assign(cell, value)

    def can_update(self, handle: Handle) -> bool:
        return self._varies(handle) or handle.id in self._made

    def is_recording(self, handle: Handle) -> bool:
        return not self._varies(handle) and self._outer.is_recording(handle)

    def note_escape(self, handle: Handle) -> None:
        if not self._varies(handle):
            self._outer.note_escape(handle)


class WorthTracing(BaseException):
    """Ends a call where it first touches a tensor. It is no `Exception`, which the user's code might catch."""


class Watching(ContextWrapper):
    """Runs ops unseen by the tapes, and notes which recorded values and which variables they read."""

    def __init__(self, outer: AbstractContext) -> None:
        super().__init__(outer.root())
        self._outer = outer
        self._first_id = next_id()
        self.stops_at_first = True
        self.captures: dict[int, Handle] = {}
        self.reads: dict[StateCell, Handle] = {}
        # What the current call has computed from the captures.
        self.dependent: set[int] = set()

    def is_recording(self, handle: Handle) -> bool:
        if self.stops_at_first:
            raise WorthTracing
        if handle.id in self.dependent or handle.id in self.captures or self._outer.is_recording(handle):
            return True
        # A later call of a traced function may be under a tape that records any tensor from before the solve.
        return self._outer.is_tracing and handle.spec.is_inexact and handle.id < self._first_id

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if self.stops_at_first:
            raise WorthTracing
        recorded = [x for x in inputs if type(x) is not Literal and self.is_recording(x)]
        outputs = self.parent.run(op, inputs)
        if recorded:
            self.captures.update({x.id: x for x in recorded if x.id not in self.dependent})
            self.dependent.update([y.id for y in outputs if y.spec.is_inexact])
        return outputs

    def read(self, cell: StateCell) -> Handle:
        if not cell.spec.is_inexact:
            return self.parent.read(cell)
        if cell not in self.reads:
            self.reads[cell] = self._outer.read(cell)
        return self.reads[cell]

    def assign(self, cell: StateCell, value: Handle) -> None:
        self.reads.pop(cell, None)
        self.parent.assign(cell, value)

    def note_escape(self, handle: Handle) -> None:
        self._outer.note_escape(handle)
