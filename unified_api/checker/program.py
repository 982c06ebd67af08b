"""The ops of one run of a function, with their lines, so that they can be run again: elsewhere, or in float64."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unified_api.compiling.recording import seeing
from unified_api.core import dtypes
from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, STOP_GRADIENT, Op, op_of
from unified_api.core.source_lines import SourceLine, user_line
from unified_api.core.spec import Spec, spec_of
from unified_api.explain.sandbox import Sandbox

REREAD = op_of("ReadAfterAssign")


class RecordedOp(NamedTuple):
    op: Op
    inputs: Sequence[Handle]
    outputs: Sequence[Handle]
    site: SourceLine

    def passed_on(self) -> Sequence[Handle]:
        """The inputs from which the outputs' values come."""
        return self.inputs[: len(self.outputs)] if self.op.type == "CustomGradient" else self.inputs

    def differentiated(self) -> Sequence[Handle]:
        """The inputs to which a gradient goes back."""
        if self.op.type == "CustomGradient":
            return self.inputs[len(self.outputs) :][: self.op.attrs["source_count"]]
        return () if self.op is STOP_GRADIENT else self.inputs[1:] if self.op is REREAD else self.inputs


class Recorder(Sandbox):
    """Logs every op. What a tape cannot see through, a pause or an assignment, is logged as an op that says so."""

    def __init__(self, parent: AbstractContext) -> None:
        super().__init__(parent)
        self.steps: list[RecordedOp] = []
        self.first_reads: dict[StateCell, Handle] = {}
        # Each value that was read out into NumPy, with the number of steps before that.
        self.escapes: list[tuple[int, Handle, SourceLine]] = []
        self.pauses: set[int] = set()

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        step = RecordedOp(op, list(inputs), outputs, user_line())
        if op.type == "CustomGradient" and self.pauses:
            # recompute_grad hides its ops from the tapes, but not in order to stop their gradient.
            for at in body_of(self.steps, step):
                if at in self.pauses:
                    self.steps[at] = self.steps[at]._replace(op=IDENTITY)
        self.steps.append(step)
        return outputs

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
            (self.values[cell],) = self.run(REREAD, (value, self.first_reads[cell]))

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


def body_of(before: Sequence[RecordedOp], custom: RecordedOp) -> range:
    """The positions of the steps that the function with this custom gradient ran."""
    sources = {x.id for x in custom.differentiated()}
    needed, start = {y.id for y in custom.passed_on()} - sources, len(before)
    first_argument = custom.differentiated()[:1]
    for at in reversed(range(len(before))):
        step = before[at]
        if step.op is IDENTITY and list(step.outputs) == list(first_argument):
            return range(min(start, at + 1), len(before))
        if any(y.id in needed for y in step.outputs):
            needed.update(x.id for x in step.inputs if x.id not in sources)
            start = at
    return range(start, len(before))


def descendants(steps: Iterable[RecordedOp], roots: Iterable[Handle]) -> set[int]:
    reached = {x.id for x in roots}
    for step in steps:
        if any(x.id in reached for x in step.inputs):
            reached.update(y.id for y in step.outputs)
    return reached


class RecordedRun(NamedTuple):
    """Steps from `inputs` to `outputs`. Whatever else they use is a constant."""

    steps: Sequence[RecordedOp]
    inputs: Sequence[Handle]
    outputs: Sequence[Handle]

    def ancestors(self) -> set[int]:
        needed = {y.id for y in self.outputs}
        for step in reversed(self.steps):
            if any(y.id in needed for y in step.outputs):
                needed.update(x.id for x in step.inputs)
        return needed

    def run_wide(self, ctx: AbstractContext, inputs: Sequence[Handle], *, stops: bool = False) -> list[Handle]:
        """Runs in float64. Without `stops`, gradients pass through stop_gradient and assignments."""
        values = {x.id: given for x, given in zip(self.inputs, inputs, strict=True)}
        for op, sources, results, _ in self.steps:
            if op.is_transient and callable(op.attrs.get("backward")):
                op = _with_closures_on(values, op, ctx.is_tracing)
            if results:
                operands = [values.get(x.id, x) for x in sources]
                outputs = _run_wide(ctx, op, operands, [x.spec for x in sources], stops)
                values.update(zip([y.id for y in results], outputs, strict=True))
        return [_cast(ctx, values.get(y.id, y), in_64_bits(y.dtype)) for y in self.outputs]

    def traced_wide(self, ctx: AbstractContext) -> GraphFunction:
        return ctx.trace(self.run_wide, [_wide_spec(x.spec) for x in self.inputs], "float64")

    def traced_forward(self, ctx: AbstractContext) -> GraphFunction:
        """The forward kernels alone: custom gradients are left out."""

        def model(tracing: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
            values = {x.id: given for x, given in zip(self.inputs, inputs, strict=True)}
            for op, sources, results, _ in self.steps:
                operands = [values.get(x.id, x) for x in sources]
                outputs = operands if op.type == "CustomGradient" or not results else tracing.run(op, operands)
                values.update(zip([y.id for y in results], outputs, strict=False))
            return [values.get(y.id, y) for y in self.outputs]

        return ctx.trace(model, [x.spec for x in self.inputs], "forward")


def _with_closures_on(values: Mapping[int, Handle], op: Op, is_tracing: bool) -> Op:
    """A custom gradient closes over the values of the first run. A trace of this is never differentiated."""
    if is_tracing:
        return op.with_attrs(backward=None, forward=None)
    backward, forward = seeing(values, op.attrs["backward"]), op.attrs.get("forward")

    def wide_backward(*arguments: Any) -> Any:
        with use_context(_Widening(current_context())):
            return backward(*arguments)

    wide_forward = forward and (lambda ctx, inputs: forward(_Widening(ctx), inputs))
    return Op(op.type, {**op.attrs, "backward": wide_backward, "forward": wide_forward}, is_transient=True)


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
    return op.type == "JaxFunction" or op.type.startswith(("StatelessRandom", "StatelessMultinomial", "Bitcast"))


def _run_wide(
    ctx: AbstractContext, op: Op, inputs: Sequence[Handle], specs: Sequence[Spec], stops: bool
) -> list[Handle]:
    if not stops and (op is STOP_GRADIENT or op is REREAD):
        op, inputs, specs = IDENTITY, inputs[:1], specs[:1]
    if _keeps_its_dtype(op):
        operands = [_cast(ctx, x, spec.dtype) for x, spec in zip(inputs, specs, strict=True)]
    else:
        operands = [_cast(ctx, x, in_64_bits(x.dtype)) for x in inputs]
        if not op.is_transient:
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
