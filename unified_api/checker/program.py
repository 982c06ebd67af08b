"""The ops of one run of a function, with their lines, so that they can be run again: elsewhere, or in float64."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unified_api.compiling.recording import RecordedRun
from unified_api.core import dtypes
from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, STOP_GRADIENT, Op, op_of
from unified_api.core.source_lines import SourceLine, user_line
from unified_api.core.spec import Spec, spec_of
from unified_api.explain.sandbox import Sandbox
from unified_api.tape.history import Event

READ_AFTER_ASSIGN = op_of("ReadAfterAssign")
_OF_FIXED_WIDTH = ("JaxFunction", "JaxEffect", "Bitcast")


def passed_on(step: Event) -> Sequence[int]:
    """The inputs from which the outputs' values come."""
    return step.inputs[: len(step.outputs)] if step.op.type == "CustomGradient" else step.inputs


def differentiated(step: Event) -> Sequence[int]:
    """The inputs to which a gradient goes back."""
    if step.op.type == "CustomGradient":
        return step.inputs[len(step.outputs) :][: step.op.attrs["source_count"]]
    return () if step.op is STOP_GRADIENT else step.inputs[1:] if step.op is READ_AFTER_ASSIGN else step.inputs


class Recorder(Sandbox):
    """Logs every op. What a tape cannot see through, a pause or an assignment, is logged as an op that says so."""

    def __init__(self, parent: AbstractContext) -> None:
        super().__init__(parent)
        self.steps: list[Event] = []
        self.kept: dict[int, Handle] = {}
        self.first_reads: dict[StateCell, Handle] = {}
        # Each value that was read out into NumPy, with the number of steps before that.
        self.escapes: list[tuple[int, Handle, SourceLine]] = []
        self.pauses: set[int] = set()

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        self.kept.update({x.id: x for x in (*inputs, *outputs)})
        step = Event(op, [x.id for x in inputs], [y.id for y in outputs], user_line())
        if op.type == "Solved":
            # A solver has computed the results from the sources, out of sight.
            self.escapes += [(len(self.steps), x, step.line) for x in inputs[len(outputs) :]]
        if op.type == "CustomGradient" and self.pauses:
            # recompute_grad hides its ops from the tapes, but not in order to stop their gradient.
            for at in body_of(self.steps, step):
                if at in self.pauses:
                    self.steps[at].op = IDENTITY
        self.steps.append(step)
        return outputs

    def between(self, inputs: Sequence[Handle], outputs: Sequence[Handle], end: int | None = None) -> KeptRun:
        """The steps so far, or those before `end`, as a run from these inputs to these outputs."""
        self.kept.update({x.id: x for x in (*inputs, *outputs)})
        return KeptRun(self.steps[:end], [x.id for x in inputs], [y.id for y in outputs], self.kept)

    def read(self, cell: StateCell) -> Handle:
        if cell not in self.first_reads:
            # A copy, since a tensor of the user's may share the cell's handle.
            (self.first_reads[cell],) = self.parent.run(IDENTITY, (self.parent.read(cell),))
        return self.values.get(cell) or self.first_reads[cell]

    def assign(self, cell: StateCell, value: Handle) -> None:
        if cell is FAILURE or not cell.spec.is_inexact or cell.value is None:
            super().assign(cell, value)
        else:
            self.read(cell)
            (self.values[cell],) = self.run(READ_AFTER_ASSIGN, (value, self.first_reads[cell]))

    def note_escape(self, handle: Handle) -> None:
        self.escapes.append((len(self.steps), handle, user_line()))

    def without_tapes(self) -> AbstractContext:
        return _Paused(self)


class _Paused(ContextWrapper):
    parent: Recorder

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return [self._stopped(y) if y.spec.is_inexact else y for y in self.parent.run(op, inputs)]

    def _stopped(self, value: Handle) -> Handle:
        self.parent.pauses.add(len(self.parent.steps))
        return self.parent.run(STOP_GRADIENT, (value,))[0]


def body_of(before: Sequence[Event], custom: Event) -> range:
    """The positions of the steps that the function with this custom gradient ran."""
    sources = set(differentiated(custom))
    needed, start = set(passed_on(custom)) - sources, len(before)
    # `ua.custom_gradient` begins by copying its arguments.
    first_argument = [] if _is_from_jax(custom.op.attrs["backward"]) else list(differentiated(custom)[:1])
    for at in reversed(range(len(before))):
        step = before[at]
        if step.op is IDENTITY and list(step.outputs) == first_argument:
            return range(min(start, at + 1), len(before))
        if not needed.isdisjoint(step.outputs):
            needed.update(x for x in step.inputs if x not in sources)
            start = at
    return range(start, len(before))


def _is_from_jax(backward: Any) -> bool:
    return hasattr(backward, "in_jax")


class KeptRun(RecordedRun[Event]):
    """A run of which every value was kept."""

    def values(self, ids: Sequence[int]) -> list[Handle]:
        return [self.kept[x] for x in ids]

    def part(self, steps: Sequence[Event], inputs: Sequence[int], outputs: Sequence[int]) -> KeptRun:
        return KeptRun(steps, inputs, outputs, self.kept)

    def all_dtypes(self) -> set[dtypes.DType]:
        return {self.kept[x].dtype for step in self.steps for x in (*step.inputs, *step.outputs)}

    def all_ops(self) -> Iterator[Op]:
        """With those in the bodies of loops and branches."""
        return _with_inner_ops(step.op for step in self.steps)

    def widens_fully(self) -> bool:
        """Whether `run_wide` leaves nothing narrower than float64 between the inputs and the outputs."""
        is_wide = all(dtype is in_64_bits(dtype) for dtype in self.all_dtypes())
        return is_wide or not any(op.type.startswith(_OF_FIXED_WIDTH) for op in self.all_ops())

    def run_wide(self, ctx: AbstractContext, inputs: Sequence[Handle], *, stops: bool = False) -> list[Handle]:
        """Runs in float64. Without `stops`, gradients pass through stop_gradient and assignments."""

        def run(op: Op, operands: list[Handle], step: Event) -> list[Handle]:
            if op.is_transient and callable(op.attrs.get("backward")):
                op = _with_wide_closures(op, ctx.is_tracing)
            return _run_wide(ctx, op, operands, [x.spec for x in self.values(step.inputs)], stops)

        return [_cast(ctx, y, in_64_bits(y.dtype)) for y in self.again(inputs, run)]

    def traced_wide(self, ctx: AbstractContext) -> GraphFunction:
        return ctx.trace(self.run_wide, [_wide_spec(x.spec) for x in self.values(self.inputs)], "float64")

    def traced_forward(self, ctx: AbstractContext) -> GraphFunction:
        """The forward kernels alone: custom gradients are left out."""

        def run(op: Op, operands: list[Handle], step: Event) -> Sequence[Handle]:
            return operands[: len(step.outputs)] if op.type == "CustomGradient" else current_context().run(op, operands)

        return ctx.trace(lambda _, xs: self.again(xs, run), [x.spec for x in self.values(self.inputs)], "forward")


def _with_inner_ops(ops: Iterable[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for graph in graphs_in(op):
            yield from _with_inner_ops(node.signature.op for node in graph.nodes)


def _with_wide_closures(op: Op, is_tracing: bool) -> Op:
    """A trace of this is never differentiated."""
    if is_tracing:
        return op.with_attrs(backward=None, forward=None)
    backward, forward = op.attrs["backward"], op.attrs.get("forward")

    def wide_backward(*arguments: Any) -> Any:
        with use_context(_Widening(current_context())):
            return backward(*arguments)

    wide_forward = forward and (lambda ctx, inputs: forward(_Widening(ctx), inputs))
    return Op(op.type, {**op.attrs, "backward": wide_backward, "forward": wide_forward}, is_transient=True)


@dataclass(frozen=True)
class _AtItsOwnWidth:
    """A rule from JAX was traced for its dtypes. `specs` are those of the outputs and then the inputs."""

    rule: Any
    specs: tuple[Spec, ...]

    def __call__(self, needed: Sequence[bool], gradients: Any, values: Sequence[Handle], registry: Any) -> Any:
        ctx = current_context()
        gradients = [g and _cast(ctx, g, spec.dtype) for g, spec in zip(gradients, self.specs, strict=False)]
        values = [_cast(ctx, x, spec.dtype) for x, spec in zip(values, self.specs, strict=True)]
        return self.rule(needed, gradients, values, registry)


class _Widening(ContextWrapper):
    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return _run_wide(self.parent, op, inputs, [x.spec for x in inputs], stops=True)


def in_64_bits(dtype: dtypes.DType) -> dtypes.DType:
    return dtypes.complex128 if dtypes.is_complex(dtype) else dtypes.float64 if dtypes.is_inexact(dtype) else dtype


def _wide_spec(spec: Spec) -> Spec:
    return spec_of(spec.shape, in_64_bits(spec.dtype))


def _cast(ctx: AbstractContext, value: Handle, dtype: dtypes.DType) -> Handle:
    return value if value.dtype == dtype else ctx.run(op_of("Cast", dtype=dtype), (value,))[0]


def _keeps_its_dtype(op: Op) -> bool:
    """In another dtype a random op would draw other numbers, and a traced JAX function would not run."""
    return op.type.startswith((*_OF_FIXED_WIDTH, "StatelessRandom", "StatelessMultinomial"))


def _run_wide(
    ctx: AbstractContext, op: Op, inputs: Sequence[Handle], specs: Sequence[Spec], stops: bool
) -> list[Handle]:
    if not stops and (op is STOP_GRADIENT or op is READ_AFTER_ASSIGN):
        op, inputs, specs = IDENTITY, inputs[:1], specs[:1]
    if _keeps_its_dtype(op):
        operands = [_cast(ctx, x, spec.dtype) for x, spec in zip(inputs, specs, strict=True)]
    else:
        operands = [_cast(ctx, x, in_64_bits(x.dtype)) for x in inputs]
        if _is_from_jax(op.attrs.get("backward")):
            count = op.attrs["result_count"] + op.attrs["source_count"]
            op = op.with_attrs(backward=_AtItsOwnWidth(op.attrs["backward"], tuple(specs[:count])))
        elif not op.is_transient:
            op = op_of(op.type, **{name: _wide_attribute(ctx, value, stops) for name, value in op.attrs.items()})
    return [_cast(ctx, y, in_64_bits(y.dtype)) for y in ctx.run(op, operands)]


def _wide_attribute(ctx: AbstractContext, value: Any, stops: bool) -> Any:
    if not isinstance(value, Graph):
        return in_64_bits(value) if isinstance(value, np.dtype) else None if isinstance(value, Op) else value

    def model(tracing: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
        slots = list(inputs)
        for signature, sources, results in value.nodes:
            if results:
                slots += _run_wide(tracing, signature.op, [slots[x] for x in sources], signature.input_specs, stops)
        return [slots[slot] for slot in value.outputs]

    return ctx.trace(model, [_wide_spec(spec) for spec in value.input_specs]).graph
