"""Finds the op whose rule is wrong, by checking each op of a run by itself, in float64, at the values it had."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
from unified_api.checker.program import KeptRun, Recorder, body_of, differentiated, passed_on
from unified_api.core import dtypes
from unified_api.core.context import current_context, use_context
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.handle import Handle, Literal, NDArray
from unified_api.core.op import Op
from unified_api.core.source_lines import SourceLine, user_line
from unified_api.explain.findings import name_of
from unified_api.explain.replay import UNFUSED
from unified_api.explain.sandbox import Sandbox
from unified_api.ops.tensor import Tensor, box
from unified_api.tape import GradientRegistry, default_registry
from unified_api.tape.history import Event

_TOLERANCE = 1e-3
_TOLERANCE_OF_16_BITS = 5e-2
_REPEATS_CHECKED = 4
# These pass one input on and send its gradient to another, so by themselves they look wrong.
_REDIRECTING = ("ReadAfterAssign", "MatrixFunction")
_BY_JAX = ("JaxFunction", "JaxEffect")
SOLVER, RANDOM_DRAW = "solver", "random draw"


class Culprit(NamedTuple):
    name: str
    line: SourceLine
    order: int
    # None if the op could not be checked by itself, and is blamed because all others are right.
    error: float | None
    # The ops that it was found inside, outermost first.
    within: tuple[str, ...] = ()
    # Why a right rule of this kind may yet differ from the differences: `SOLVER` or `RANDOM_DRAW`.
    excuse: str | None = None
    outputs: Sequence[int] = ()
    # Whether it is one of this library's solvers, whose rule is not in doubt.
    is_built_in: bool = False


def wide_gradients(
    program: KeptRun,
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
    program: KeptRun,
    sources: Sequence[Tensor],
    weights: Sequence[Arrays],
    registry: GradientRegistry | None,
    stops: bool = False,
) -> list[Tensor | None]:
    def run() -> list[Tensor]:
        return list(map(box, program.run_wide(current_context(), [x.handle for x in sources], stops=stops)))

    return tape_gradients(run, sources, lambda tape: sources, weights.__getitem__, len(weights), registry)[-1]


def has_16_bits(program: KeptRun) -> bool:
    return any(map(dtypes.is_half, program.all_dtypes()))


def _excuse_of(unit: KeptRun) -> str | None:
    """A solver's rule is that of the exact solution, and a draw's holds its quantile still. Differences do neither."""
    ops = list(unit.all_ops())
    if any(op.type == "JaxFunction" and repr(op.attrs["function"]).startswith("random_") for op in ops):
        return RANDOM_DRAW
    has_own_rule = unit.steps[-1].op.type == "CustomGradient"
    return SOLVER if has_own_rule and any(op.type == "While" for op in ops) else None


class Search:
    """`escapes` are the positions of the steps before which a value was read out into NumPy."""

    def __init__(self, program: KeptRun, registry: GradientRegistry | None, escapes: Sequence[int] = ()) -> None:
        self._program, self._registry, self._escapes = program, registry, escapes
        self._rng = np.random.default_rng(2)
        self.undecided: list[Culprit] = []

    def find(self, order: int) -> Culprit | None:
        """What cannot be judged by itself goes in `undecided`."""
        for unit, is_opaque in sorted(self._units(), key=lambda pair: self._is_trusted(pair[0].steps[-1].op)):
            step = unit.steps[-1]
            error = None if is_opaque else self._error(unit, order)
            if error == 0:
                continue
            excuse = _excuse_of(unit) or (SOLVER if is_opaque and step.op.type not in _REDIRECTING else None)
            is_built_in = step.op.type == "Solved" and self._is_trusted(step.op)
            name = step.op.attrs["name"] if is_built_in else name_of(step.op)
            culprit = Culprit(name, step.line, order, error, (), excuse, step.outputs, is_built_in)
            if error is not None and excuse is None:
                return self._inside(unit, culprit, Search.find) or culprit
            if not is_opaque and (inner := self._custom_rule_inside(unit, culprit)):
                return inner
            self.undecided.append(culprit)
        return None

    def find_custom_rule(self, order: int) -> Culprit | None:
        """Looks only at the rules of users that hold no loop, however deep they lie.

        A solver's own parts often have rules that are right only in their place.
        """
        for unit, is_opaque in self._units():
            step = unit.steps[-1]
            if is_opaque or not any(map(self._is_custom, unit.all_ops())):
                continue
            is_judged = self._is_custom(step.op) and _excuse_of(unit) is None
            error = self._error(unit, order) if is_judged else None
            if error != 0:
                culprit = Culprit(name_of(step.op), step.line, order, error)
                if found := self._custom_rule_inside(unit, culprit) or (error and culprit):
                    return found
        return None

    def _custom_rule_inside(self, unit: KeptRun, outer: Culprit) -> Culprit | None:
        holds_one = sum(map(self._is_custom, unit.all_ops())) > self._is_custom(unit.steps[-1].op)
        return self._inside(unit, outer, Search.find_custom_rule) if holds_one else None

    def _is_custom(self, op: Op) -> bool:
        return not self._is_trusted(op) and op.type not in _BY_JAX

    def _is_trusted(self, op: Op) -> bool:
        rule = (self._registry or default_registry()).find(op.type)
        return rule is not None and rule.is_builtin and op.type not in ("CustomGradient", *_BY_JAX)

    def _units(self) -> Iterator[tuple[KeptRun, bool]]:
        """A program for each op on the gradient's path, and whether that cannot be run at another point."""
        program, steps = self._program, self._program.steps
        tracked, needed = program.descendants(), set(program.outputs)
        seen: Counter[tuple[object, ...]] = Counter()
        for at in reversed(range(len(steps))):
            step = steps[at]
            if needed.isdisjoint(step.outputs):
                continue
            needed.update(differentiated(step))
            positions = body_of(steps[:at], step) if step.op.type == "CustomGradient" else range(at, at)
            own = [*steps[positions.start : at], step]
            made = {y for inner in own for y in inner.outputs}
            inputs = {x: None for inner in own for x in inner.inputs if x in tracked and x not in made}
            sources, outputs = _floating(program.values(list(inputs))), _floating(program.values(step.outputs))
            kind = step.line if step.op.is_transient else step.op
            key = (kind, *[(x.spec, x.id in tracked) for x in program.values(step.inputs)])
            seen[key] += 1
            if sources and outputs and differentiated(step) and seen[key] <= _REPEATS_CHECKED:
                leaves = step.op.type == "CustomGradient" and any(positions.start <= k <= at for k in self._escapes)
                unit = program.part(own, [x.id for x in sources], [y.id for y in outputs])
                yield unit, leaves or step.op.type in (*_REDIRECTING, "Solved")

    def _error(self, unit: KeptRun, order: int) -> float | None:
        """Zero if the rule is right, and None if that cannot be told, even a little way off a kink."""
        try:
            unit = _with_squares(unit) if order > 1 else unit
            point = [wide(x.numpy()) for x in unit.values(unit.inputs)]
            error = self._error_at(unit, point, order)
            return self._error_at(unit, [self._jittered(x) for x in point], order) if error is None else error
        except Exception:
            return None  # by itself, or in float64, it is asked for more than the program asked of it

    def _error_at(self, unit: KeptRun, point: Arrays, order: int) -> float | None:
        def function(arrays: Arrays) -> Arrays:
            return [y.numpy() for y in unit.run_wide(UNFUSED, [UNFUSED.constant(x) for x in arrays])]

        outputs = function(point)
        weights = self._weights(outputs, point, order)
        is_coarse = has_16_bits(unit)
        tolerance = _TOLERANCE_OF_16_BITS if is_coarse else _TOLERANCE
        differences = Differences(function, point, weights, has_16_bits=is_coarse, is_wide=unit.widens_fully())
        is_decided = True
        for position, gradient in enumerate(wide_gradients(unit, point, weights, self._registry)):
            if not all(np.isfinite(x).all() for x in (*point, *outputs)):
                # Such elements have no weight, for `where` may discard them.
                gradient = np.nan_to_num(gradient, nan=0, posinf=0, neginf=0)
            probe = differences.probe(position, gradient)
            error = probe.error(tolerance)
            if not error <= tolerance:
                # Libraries pass values through a rule of their own to drop the gradients that they know to be zero.
                is_dropped = len(unit.steps) == 1 and unit.steps[0].op.type == "CustomGradient" and not gradient.any()
                if not (np.isnan(error) or is_dropped or probe.is_at_a_kink(error)):
                    return error
                is_decided = False
        return 0.0 if is_decided else None

    def _weights(self, outputs: Arrays, point: Arrays, order: int) -> list[Arrays]:
        directions = [[direction_for(self._rng, x) for x in point] for _ in range(order - 1)]
        return [[random_like(self._rng, y) for y in outputs], *directions]

    def _jittered(self, array: NDArray) -> NDArray:
        shift = 0.03 * random_like(self._rng, array) * magnitudes(array)[0]
        return np.asarray(array + np.where(array == 0, np.abs(shift), shift), array.dtype)

    def _inside(self, unit: KeptRun, outer: Culprit, find: Callable[[Search, int], Culprit | None]) -> Culprit | None:
        """The rule of a loop is wrong if one in its body is; at a higher order, so is any rule that uses it."""
        step = unit.steps[-1]
        candidates: list[tuple[KeptRun | None, int]] = []
        if step.op.type == "CustomGradient":
            candidates.append((unit.part(unit.steps[:-1], unit.inputs, passed_on(step)), outer.order))
        else:
            states = [unit.values(ids) for ids in _first_and_last_inputs(step)]
            candidates += [(self._body(graph, given), outer.order) for given in states for graph in graphs_in(step.op)]
        if outer.order > 1 and outer.error is not None:
            candidates.append((self._backward_pass(_with_squares(unit)), outer.order - 1))
        for program, order in candidates:
            found = program and find(Search(program, self._registry), order)
            if found:
                # An op of a graph or of a rule has a line of its own only if it came from JAX.
                line = outer.line if found.line == user_line() or order < outer.order else found.line
                holder = outer.name if order == outer.order else f"the gradient of {outer.name}"
                return found._replace(line=line, within=(holder, *found.within))
        return None

    def _body(self, graph: Graph, given: Sequence[Handle]) -> KeptRun | None:
        """One run of a graph that the op carries, near the op's inputs or their first slices."""
        recorder, inputs = Recorder(UNFUSED), []
        try:
            for spec, x in zip(graph.input_specs[::-1], given[::-1], strict=False):
                if x.spec is not spec:
                    x = UNFUSED.adopt(x.numpy()[0, ...] if spec.is_inexact else x.native()[0])
                inputs.append(UNFUSED.constant(self._jittered(x.numpy())) if spec.is_inexact else x)
            outputs = graph.replay(recorder, inputs[::-1], effects=False)
        except Exception:
            return None
        return recorder.between(_floating(inputs), outputs)

    def _backward_pass(self, unit: KeptRun) -> KeptRun:
        point = [wide(x.numpy()) for x in unit.values(unit.inputs)]
        sources = [box(UNFUSED.constant(x)) for x in point]
        with use_context(Recorder(UNFUSED)) as recorder:
            gradients = _taped(
                unit, sources, self._weights([y.numpy() for y in unit.values(unit.outputs)], point, 1), self._registry
            )
        assert isinstance(recorder, Recorder)
        return recorder.between([x.handle for x in sources], [g.handle for g in gradients if g is not None])


def _first_and_last_inputs(step: Event) -> list[Sequence[int]]:
    """A loop often starts from zeros, where a wrong rule may look right, so its body is also tried where it ends."""
    count = len(step.outputs) - 1 if step.op.type == "While" else step.op.attrs.get("carry_count", 0)
    return [step.inputs, [*step.outputs[:count], *step.inputs[count:]]] if count else [step.inputs]


def _with_squares(unit: KeptRun) -> KeptRun:
    """With the squares of its outputs too, so that the gradient which a rule is given depends on the inputs."""
    with use_context(Recorder(UNFUSED)) as recorder:
        squares = [box(y) * (box(y) * (1 / magnitudes(y.numpy())[1])) for y in unit.values(unit.outputs)]
    assert isinstance(recorder, Recorder)
    outputs = [*unit.outputs, *[y.handle.id for y in squares]]
    return KeptRun([*unit.steps, *recorder.steps], unit.inputs, outputs, {**unit.kept, **recorder.kept})


def _floating(handles: Sequence[Handle]) -> list[Handle]:
    return [x for x in handles if x.spec.is_inexact and type(x) is not Literal]
