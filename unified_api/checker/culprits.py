"""Finds the op whose rule is wrong, by checking each op of a run by itself, in float64, at the values it had."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unified_api.checker.differences import (
    Arrays,
    Differences,
    direction_for,
    magnitudes,
    random_like,
    tape_gradients,
    wide,
)
from unified_api.checker.program import REREAD, RecordedOp, RecordedRun, Recorder, body_of, descendants
from unified_api.core import dtypes
from unified_api.core.context import current_context, use_context
from unified_api.core.errors import Error
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.handle import Handle, Literal, NDArray
from unified_api.core.source_lines import SourceLine
from unified_api.explain.findings import name_of
from unified_api.explain.replay import UNFUSED
from unified_api.explain.sandbox import Sandbox
from unified_api.ops.tensor import Tensor, box
from unified_api.tape import GradientRegistry, default_registry

_TOLERANCE = 1e-3
_TOLERANCE_OF_16_BITS = 5e-2
_REPEATS_CHECKED = 4


class Culprit(NamedTuple):
    name: str
    site: SourceLine
    order: int
    # None if the op could not be checked by itself, and is blamed because all others are right.
    error: float | None
    # The ops that it was found inside, outermost first.
    within: tuple[str, ...] = ()


def wide_gradients(
    program: RecordedRun,
    point: Arrays,
    weights: Sequence[Arrays],
    registry: GradientRegistry | None,
    *,
    stops: bool = False,
) -> list[NDArray]:
    """The tape's gradients of the order `len(weights)`, in float64."""
    with use_context(Sandbox(UNFUSED)):
        sources = [box(UNFUSED.constant(wide(x))) for x in point]
        gradients = _taped(program, sources, weights, registry, stops)
    return [np.zeros_like(wide(x)) if g is None else g.handle.numpy() for x, g in zip(point, gradients, strict=True)]


def _taped(
    program: RecordedRun,
    sources: Sequence[Tensor],
    weights: Sequence[Arrays],
    registry: GradientRegistry | None,
    stops: bool = False,
) -> list[Tensor | None]:
    def run() -> list[Tensor]:
        return list(map(box, program.run_wide(current_context(), [x.handle for x in sources], stops=stops)))

    return tape_gradients(run, sources, lambda tape: sources, weights.__getitem__, len(weights), registry)[-1]


def has_16_bits(steps: Sequence[RecordedOp]) -> bool:
    return any(dtypes.is_half(x.dtype) for step in steps for x in (*step.inputs, *step.outputs))


class Search:
    """`escapes` are the positions of the steps before which a value was read out into NumPy."""

    def __init__(self, program: RecordedRun, registry: GradientRegistry | None, escapes: Sequence[int] = ()) -> None:
        self._program, self._registry, self._escapes = program, registry, escapes
        self._rng = np.random.default_rng(2)
        self.undecided: list[Culprit] = []

    def find(self, order: int) -> Culprit | None:
        for unit, is_opaque in sorted(self._units(), key=lambda pair: self._is_trusted(pair[0].steps[-1])):
            step = unit.steps[-1]
            error = None if is_opaque else self._error(unit, order)
            culprit = Culprit(name_of(step.op), step.site, order, error)
            if error is None:
                self.undecided.append(culprit)
            elif error:
                return self._inside(unit, culprit) or culprit
        return None

    def _is_trusted(self, step: RecordedOp) -> bool:
        rule = (self._registry or default_registry()).find(step.op.type)
        return rule is not None and rule.is_builtin and step.op.type not in ("CustomGradient", "JaxFunction")

    def _units(self) -> Iterator[tuple[RecordedRun, bool]]:
        """A program for each op on the gradient's path, and whether that cannot be run at another point."""
        steps = self._program.steps
        tracked = descendants(steps, self._program.inputs)
        needed = {y.id for y in self._program.outputs}
        seen: Counter[tuple[object, ...]] = Counter()
        for at in reversed(range(len(steps))):
            step = steps[at]
            if not any(y.id in needed for y in step.outputs):
                continue
            needed.update(x.id for x in step.differentiated())
            positions = body_of(steps[:at], step) if step.op.type == "CustomGradient" else range(at, at)
            own = [*steps[positions.start : at], step]
            made = {y.id for inner in own for y in inner.outputs}
            inputs = {x.id: x for inner in own for x in inner.inputs if x.id in tracked and x.id not in made}
            sources, outputs = _floating(list(inputs.values())), _floating(step.outputs)
            key = (step.site if step.op.is_transient else step.op, *[(x.spec, x.id in tracked) for x in step.inputs])
            seen[key] += 1
            if sources and outputs and step.differentiated() and seen[key] <= _REPEATS_CHECKED:
                leaves = step.op.type == "CustomGradient" and any(positions.start <= k <= at for k in self._escapes)
                yield RecordedRun(own, sources, outputs), leaves or step.op is REREAD

    def _error(self, unit: RecordedRun, order: int) -> float | None:
        """Zero if the rule is right, and None if that cannot be told, even a little way off a kink."""
        try:
            unit = _with_squares(unit) if order > 1 else unit
            point = [wide(x.numpy()) for x in unit.inputs]
            error = self._error_at(unit, point, order)
            return self._error_at(unit, [self._jittered(x) for x in point], order) if error is None else error
        except Error:
            return None

    def _error_at(self, unit: RecordedRun, point: Arrays, order: int) -> float | None:
        def function(arrays: Arrays) -> Arrays:
            return [y.numpy() for y in unit.run_wide(UNFUSED, [UNFUSED.constant(x) for x in arrays])]

        outputs = function(point)
        weights = self._weights(outputs, point, order)
        is_coarse = has_16_bits(unit.steps)
        tolerance = _TOLERANCE_OF_16_BITS if is_coarse else _TOLERANCE
        differences = Differences(function, point, weights, has_16_bits=is_coarse)
        is_decided = True
        for position, gradient in enumerate(wide_gradients(unit, point, weights, self._registry)):
            if not all(np.isfinite(x).all() for x in (*point, *outputs)):
                # Such elements have no weight, for `where` may discard them.
                gradient = np.nan_to_num(gradient, nan=0, posinf=0, neginf=0)
            probe = differences.probe(position, gradient)
            error = probe.error(tolerance)
            if not error <= tolerance:
                if not (np.isnan(error) or probe.is_at_a_kink(error)):
                    return error
                is_decided = False
        return 0.0 if is_decided else None

    def _weights(self, outputs: Arrays, point: Arrays, order: int) -> list[Arrays]:
        directions = [[direction_for(self._rng, x) for x in point] for _ in range(order - 1)]
        return [[random_like(self._rng, y) for y in outputs], *directions]

    def _jittered(self, array: NDArray) -> NDArray:
        shift = 0.03 * random_like(self._rng, array) * magnitudes(array)[0]
        return np.asarray(array + np.where(array == 0, np.abs(shift), shift), array.dtype)

    def _inside(self, unit: RecordedRun, outer: Culprit) -> Culprit | None:
        """The rule of a loop is wrong if one in its body is; at a higher order, so is any rule that uses it."""
        step = unit.steps[-1]
        candidates: list[tuple[RecordedRun | None, int]] = []
        if step.op.type == "CustomGradient":
            candidates.append((RecordedRun(unit.steps[:-1], unit.inputs, step.passed_on()), outer.order))
        else:
            candidates += [(self._body(graph, step), outer.order) for graph in graphs_in(step.op)]
        if outer.order > 1:
            candidates.append((self._backward_pass(_with_squares(unit)), outer.order - 1))
        for program, order in candidates:
            found = program and Search(program, self._registry).find(order)
            if found:
                is_own_line = any(found.site == inner.site for inner in unit.steps)
                site = found.site if is_own_line else outer.site
                place = outer.name if order == outer.order else f"the gradient of {outer.name}"
                return found._replace(site=site, within=(place, *found.within))
        return None

    def _body(self, graph: Graph, step: RecordedOp) -> RecordedRun | None:
        """One run of a graph that the op carries, near the op's inputs or their first slices."""
        recorder, inputs = Recorder(UNFUSED), []
        try:
            for spec, x in zip(graph.input_specs[::-1], step.inputs[::-1], strict=False):
                if x.spec is not spec:
                    x = UNFUSED.adopt(x.numpy()[0, ...] if spec.is_inexact else x.native()[0])
                inputs.append(UNFUSED.constant(self._jittered(x.numpy())) if spec.is_inexact else x)
            outputs = graph.replay(recorder, inputs[::-1], effects=False)
        except (Error, IndexError):
            return None
        return RecordedRun(recorder.steps, _floating(inputs), outputs)

    def _backward_pass(self, unit: RecordedRun) -> RecordedRun:
        point = [wide(x.numpy()) for x in unit.inputs]
        sources = [box(UNFUSED.constant(x)) for x in point]
        with use_context(Recorder(UNFUSED)) as recorder:
            gradients = _taped(
                unit, sources, self._weights([y.numpy() for y in unit.outputs], point, 1), self._registry
            )
        assert isinstance(recorder, Recorder)
        return RecordedRun(recorder.steps, [x.handle for x in sources], [g.handle for g in gradients if g is not None])


def _with_squares(unit: RecordedRun) -> RecordedRun:
    """With the squares of its outputs too, so that the gradient which a rule is given depends on the inputs."""
    with use_context(Recorder(UNFUSED)) as recorder:
        squares = [box(y) * (box(y) * (1 / magnitudes(y.numpy())[1])) for y in unit.outputs]
    assert isinstance(recorder, Recorder)
    return RecordedRun([*unit.steps, *recorder.steps], unit.inputs, [*unit.outputs, *[y.handle for y in squares]])


def _floating(handles: Sequence[Handle]) -> list[Handle]:
    return [x for x in handles if x.spec.is_inexact and type(x) is not Literal]
