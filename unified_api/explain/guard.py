"""`GradientTape(check_numerics=True)`.

A NaN or infinity is harmless as long as `where` may still discard it. So beside each value that has some goes its
blame: for each element, the code of the error that names its origin, or 0. The error is raised when a blamed
element comes out of a reduction or an opaque op, or reaches a target or a gradient. Blame is computed with ordinary
ops and raised through the failure cell, so all this works in a trace as well.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from unified_api.core import dtypes
from unified_api.core.cell import FAILURE, failure_code
from unified_api.core.context import AbstractContext, use_context
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.handle import AbstractTensorHandle, Handle, literal
from unified_api.core.op import Op, op_of
from unified_api.core.source_lines import SourceLine, user_line
from unified_api.explain.causes import Value
from unified_api.explain.explanation import diagnose
from unified_api.explain.findings import name_of, quoted
from unified_api.explain.inside import has_lines_inside, unrolled
from unified_api.explain.origins import is_elementwise, non_finite, only_moves
from unified_api.explain.replay import recorded_positions
from unified_api.explain.sandbox import are_concrete
from unified_api.ops.convert import apply
from unified_api.ops.logic import where
from unified_api.ops.tensor import Tensor, box
from unified_api.tape import Tape, TapeContext, history
from unified_api.tape.passes import run_backward
from unified_api.tape.record import Record
from unified_api.tape.registry import Gradients

# Their rules only move gradients, but they mix elements, so nothing can be discarded afterwards.
_REDUCTIONS = ("Sum", "Max", "Min")
_NO_BLAME = box(literal(0, dtypes.int32))


class NumericsError(InvalidArgumentError, FloatingPointError):
    """TensorFlow raises the one for this, and JAX the other."""


def _code(what: str, line: SourceLine | None) -> Tensor:
    message = "\n".join([f"check_numerics: {what}", *quoted(line)])
    return box(literal(failure_code(NumericsError, message), dtypes.int32))


def _finite(x: Tensor) -> Tensor:
    return apply(op_of("IsFinite"), x)


def _over_all(reduction: str, x: Tensor) -> Tensor:
    return apply(op_of(reduction, axis=tuple(range(x.ndim))), x) if x.ndim else x


def _first(blames: Sequence[Tensor]) -> Tensor:
    return functools.reduce(lambda later, blame: where(blame != 0, blame, later), blames[::-1]) if blames else _NO_BLAME


def _has_numbers(handle: Handle) -> bool:
    return handle.spec.is_inexact and handle.spec.size > 0


def _is_clean(ctx: AbstractContext, handle: Handle) -> bool:
    return not _has_numbers(handle) or (handle.is_concrete and not ctx.is_tracing and not non_finite(handle).any())


def _holds_nan(handle: Handle) -> bool:
    return _has_numbers(handle) and bool(np.isnan(handle.numpy()).any())


def _fail_if_blamed(ctx: AbstractContext, blame: Tensor) -> None:
    ctx.assign(FAILURE, _first([box(ctx.read(FAILURE)), _over_all("Max", blame)]).handle)


class GuardedTape(Tape):
    def clear(self) -> None:
        super().clear()
        self.blames: dict[int, Tensor] = {}

    def spend(self) -> None:
        super().spend()
        self.blames = {}

    def compute_gradient(
        self,
        ctx: AbstractContext,
        targets: Sequence[Value],
        sources: Sequence[Value],
        output_gradients: Gradients | None = None,
    ) -> list[Handle | None]:
        """If it raises, the tape is not used up, so it can still explain and be drawn."""
        request = self.request(targets, sources, output_gradients)
        base = ctx.base()
        with use_context(base):
            for target in targets:
                if target.id in self.blames:
                    _fail_if_blamed(base, self.blames[target.id])
        steps: list[tuple[Record, Gradients]] = []
        has_values = not ctx.is_tracing and are_concrete([x for x in targets if isinstance(x, AbstractTensorHandle)])
        if not has_values:
            request.observer = lambda record, incoming, results: steps.append((record, list(results)))
        gradients = run_backward(ctx, request)
        suspects = [at for at, g in enumerate(gradients) if g is not None and not _is_clean(ctx, g)]
        if suspects and has_values and are_concrete(gradients):
            source = sources[suspects[0]]
            name = "a source" if isinstance(source, AbstractTensorHandle) else f"the {source}"
            (verdict,) = diagnose(self, targets, [(name, source)], output_gradients)
            fused = "The gradient is not finite when its ops are fused, which changes rounding. Op by op: "
            raise NumericsError(f"check_numerics: {'' if verdict.findings else fused}{verdict.text()}")
        if suspects:
            with use_context(base):
                blames = self._blames_of_nodes(steps)
                unknown = _code("a gradient holds NaN or infinity.", user_line())
                for at in suspects:
                    blame = _first([blames.get(request.source_nodes[at], _NO_BLAME), unknown])
                    _fail_if_blamed(base, _unless_finite(gradients[at], blame))
        if not self.persistent:
            self.is_recording = False
            self.spend()
        return gradients

    def _blames_of_nodes(self, steps: Sequence[tuple[Record, Gradients]]) -> dict[int | None, Tensor]:
        """For each node's gradient, the step from which on it has not been finite."""
        events = list(history.events_in(self.history))
        positions = recorded_positions(events)
        blames: dict[int | None, Tensor] = {}
        for record, results in steps:
            first = record.first_output
            event = events[positions[first]]
            own = _code(f"NaN or infinity first arose in the backward pass of {name_of(record.op)}.", event.line)
            arrived = [blames[node] for node in range(first, first + len(record.output_specs)) if node in blames]
            blame = _first([*arrived, own])
            for node, result in zip(record.input_nodes, results, strict=True):
                if result is not None:
                    blames[node] = _first([blames.get(node, _NO_BLAME), _unless_finite(result, blame)])
        return blames


def _unless_finite(gradient: Handle | None, blame: Tensor) -> Tensor:
    assert gradient is not None
    return where(_over_all("All", _finite(box(gradient))), 0, blame)


class GuardedContext(TapeContext):
    tape: GuardedTape

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = super().run(op, inputs)
        if self.tape.is_recording and inputs and not all(_is_clean(self, y) for y in outputs):
            base = self.base()
            with use_context(base):
                self._check(base, op, inputs, outputs)
        return outputs

    def _check(self, base: AbstractContext, op: Op, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> None:
        blames = self.tape.blames
        if has_lines_inside(op) and not base.is_tracing and are_concrete(outputs) and any(map(_holds_nan, outputs)):
            self._fail_inside(base, op, inputs)
        if op.type == "CustomGradient":
            results = zip(outputs, inputs, strict=False)
            if all(x.id in blames or _is_clean(base, x) for x in inputs[: len(outputs)]):
                blames.update({y.id: blames[x.id] for y, x in results if x.id in blames})
                return
            # Its results were computed out of the tape's sight, from its other inputs.
            inputs = inputs[len(outputs) :]
        numbers = [box(x) for x in inputs if _has_numbers(x)]
        inherited = [blames[x.id] for x in inputs if x.id in blames]
        if op.type == "Select":
            condition, x, y = inputs
            chosen = where(box(condition), blames.get(x.id, _NO_BLAME), blames.get(y.id, _NO_BLAME))
            blames[outputs[0].id] = where(_finite(box(outputs[0])), 0, chosen)
            return
        if is_elementwise(op, [x.spec for x in inputs], [y.spec for y in outputs]):
            finite, whole = [_finite(x) for x in numbers], [x == x for x in numbers]
            blames[outputs[0].id] = _blame(op, box(outputs[0]), _first(inherited), finite, whole)
            return
        earlier = _first([_over_all("Max", blame) for blame in inherited])
        finite = [_over_all("All", _finite(x)) for x in numbers]
        whole = [_over_all("All", x == x) for x in numbers]
        moves = only_moves(op) and op.type not in _REDUCTIONS
        carried = self._moved(base, op, inputs) if moves and inherited else [None] * len(outputs)
        for output, marker in zip(outputs, carried, strict=True):
            if _has_numbers(output):
                passed = earlier if marker is None else where(box(marker) == box(marker), 0, earlier)
                blame = _blame(op, box(output), passed, finite, whole)
                if moves:
                    blames[output.id] = blame
                else:
                    _fail_if_blamed(base, blame)

    def _fail_inside(self, base: AbstractContext, op: Op, inputs: Sequence[Handle]) -> None:
        """Runs a loop of JAX code again op by op, for an error that has the line inside."""
        tape = GuardedTape(watch_accessed_variables=False)
        tape.blames = blames = dict(self.tape.blames)
        with use_context(GuardedContext(base, tape)) as ctx:
            outputs = unrolled(ctx, op, list(inputs))
        _fail_if_blamed(base, _first([_over_all("Max", blames[y.id]) for y in outputs if y.id in blames]))

    def _moved(self, base: AbstractContext, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle | None]:
        """Runs the op with NaN for just the blamed elements, to see where those go."""

        def marked(x: Handle) -> Handle:
            blame = self.tape.blames.get(x.id)
            if blame is None:
                return where(box(x) == box(x), box(x), 0).handle if x.spec.is_inexact else x
            return where(blame != 0, np.nan, box(x)).handle

        return base.run(op, [marked(x) for x in inputs])


def _blame(op: Op, y: Tensor, inherited: Tensor, finite: Sequence[Tensor], whole: Sequence[Tensor]) -> Tensor:
    """`finite` and `whole` say, for each input, where it is finite and where it is not NaN."""
    name, line = name_of(op), user_line()

    def unless_all(conditions: Sequence[Tensor], code: Tensor, otherwise: Tensor) -> Tensor:
        return functools.reduce(lambda result, holds: where(holds, result, code), conditions, otherwise)

    made_nan = _code(f"NaN first arose in the forward pass of {name}.", line)
    given_nan = _code(f"NaN was in an input of {name} already; check the data and the variables' values.", line)
    made_infinity = _code(f"infinity first arose in the forward pass of {name}, from finite inputs.", line)
    own = where(y == y, unless_all(finite, _NO_BLAME, made_infinity), unless_all(whole, given_nan, made_nan))
    return where(_finite(y), 0, _first([inherited, own]))
