"""The path that one call takes: its ops between the argument and the result, and the other values that they read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from unified_api.core.context import AbstractContext, ContextWrapper, current_context
from unified_api.core.graph import graphs_in, without_effects
from unified_api.core.handle import Handle
from unified_api.core.op import Op
from unified_api.core.spec import Spec
from unified_api.tape import default_registry


class Step(NamedTuple):
    """An op, and the numbers of the values that it takes and gives."""

    op: Op
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Path(NamedTuple):
    """Equal paths run the same ops on values of the same specs. The argument has the number 0."""

    steps: tuple[Step, ...]
    # The values that no step gives: each one's number, its spec, and whether it was computed from the argument.
    given: tuple[tuple[int, Spec, bool], ...]
    result: int


def passes_gradients(op: Op) -> bool:
    rule = default_registry().find(op.type)
    return rule is None or rule.factory is not None


def quietly(op: Op) -> Op:
    """The op to run again, without what its graphs print."""
    return without_effects(current_context(), op) if any(graph.has_effects for graph in graphs_in(op)) else op


class PathRecorder(ContextWrapper):
    """Notes the ops that a gradient for the argument can pass through."""

    def __init__(self, parent: AbstractContext) -> None:
        super().__init__(parent)
        self._steps: list[Step] = []
        self._numbers: dict[int, int] = {}
        # The ids of all that is computed from the argument, and of the part of it that has a derivative.
        self._varying: set[int] = set()
        self._active: set[int] = set()
        self.given: dict[int, Handle] = {}

    def start(self, argument: Handle) -> None:
        self._varying.add(argument.id)
        self._active.add(argument.id)
        self._number(argument)

    def _number(self, value: Handle) -> int:
        number = self._numbers.get(value.id)
        if number is None:
            number = self._numbers[value.id] = len(self._numbers)
            self.given[number] = value
        return number

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs, ids = self.parent.run(op, inputs), [x.id for x in inputs]
        if self._varying.isdisjoint(ids):
            return outputs
        self._varying.update([y.id for y in outputs])
        if not self._active.isdisjoint(ids) and passes_gradients(op):
            taken = tuple(map(self._number, inputs))
            # An integer output counts as given where it is used, so that its value can be compared between calls.
            made = [y.id if y.spec.is_inexact else ~y.id for y in outputs]
            self._active.update(made)
            self._steps.append(Step(op, taken, tuple([self._numbers.setdefault(y, len(self._numbers)) for y in made])))
        return outputs

    def path_to(self, result: Handle) -> Path:
        end = self._number(result)
        used, steps = {0, end}, []
        for step in reversed(self._steps):
            if not used.isdisjoint(step.outputs):
                used.update(step.inputs)
                steps.append(step)
        given = [(number, x.spec, x.id in self._varying) for number, x in self.given.items() if number in used]
        return Path(tuple(steps[::-1]), tuple(given), end)
