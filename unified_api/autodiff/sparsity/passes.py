"""Runs the passes of a colouring: op by op on the call's own tape, or as one XLA program made from its path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unified_api.autodiff.sparsity.coloring import Pass
from unified_api.autodiff.sparsity.recording import Path, quietly
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.function import GraphFunction
from unified_api.core.handle import Handle, NDArray
from unified_api.core.op import op_of
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.convert import asarray, cast
from unified_api.ops.tensor import box
from unified_api.tape import GradientRegistry, Tape
from unified_api.tape.forward_mode import jacobian_row, tangents
from unified_api.tape.nested import or_zeros, taped, trace_pure

# Compile time grows faster than a program's length, and a program gives the results of all passes at once.
_MOST_STEPS_COMPILED, _MOST_ELEMENTS_COMPILED = 500, 1 << 26
# Op by op, a call costs as much as its entries and this many more. It is compiled once calls have cost that many.
_ENTRIES_PER_CALL, _ENTRIES_PER_COMPILATION = 1 << 13, 1 << 18


class Recorded(NamedTuple):
    """A function's call on a tape."""

    tape: Tape
    registry: GradientRegistry
    source: Handle
    target: Handle

    def seed_spec(self, is_forward: bool) -> Spec:
        return self.source.spec if is_forward else self.target.spec

    def run(self, is_forward: bool, seed: Handle) -> Handle:
        """A zero in the seed leaves its element out, so that one infinite slope spoils no other entry."""
        if is_forward:
            (found,) = tangents(self.tape, self.registry, [self.target], [self.source], [seed], selects=True)
        else:
            (found,) = jacobian_row(current_context(), self.tape, self.target, [self.source], seed)
        return or_zeros(found, self.seed_spec(not is_forward))


def one_by_one(call: Recorded, passes: Sequence[Pass]) -> Iterator[NDArray]:
    for each in passes:
        spec = call.seed_spec(each.is_forward)
        seed = np.zeros(spec.shape, spec.dtype)
        seed.reshape(-1)[each.seeded] = 1
        yield call.run(each.is_forward, current_context().adopt(seed)).numpy()


def is_worth_compiling(path: Path, call: Recorded, passes: Sequence[Pass], calls: int) -> bool:
    elements = sum(call.seed_spec(not each.is_forward).size for each in passes)
    if len(path.steps) > _MOST_STEPS_COMPILED or not 0 < elements <= _MOST_ELEMENTS_COMPILED:
        return False
    return calls * (sum(len(each.entries) for each in passes) + _ENTRIES_PER_CALL) >= _ENTRIES_PER_COMPILATION


def as_one_program(path: Path, registry: GradientRegistry, passes: Sequence[Pass]) -> GraphFunction:
    """From the given values of a path to the stacked results of its backward passes, and of its forward ones."""

    def replay(ctx: AbstractContext, given: Sequence[Handle]) -> list[Handle]:
        values = {number: x for (number, _, _), x in zip(path.given, given, strict=True)}
        for op, inputs, outputs in path.steps:
            values.update(zip(outputs, ctx.run(quietly(op), [values[number] for number in inputs]), strict=True))
        return [values[path.result]]

    def model(_: AbstractContext, given: Sequence[Handle]) -> list[Handle]:
        (target,), pullback = taped(replay, given, [number == 0 for number, _, _ in path.given], registry)
        call = Recorded(pullback.tape, registry, pullback.sources[0], target)
        groups = [[each for each in passes if each.is_forward == is_forward] for is_forward in (False, True)]
        return [_in_a_loop(call, group) for group in groups if group]

    return trace_pure(model, [spec for _, spec, _ in path.given], "sparse_jacobian")


def _in_a_loop(call: Recorded, passes: Sequence[Pass]) -> Handle:
    ctx, is_forward = current_context(), passes[0].is_forward
    spec = call.seed_spec(is_forward)
    colors = np.full(spec.shape, -1, np.int32)
    for color, each in enumerate(passes):
        colors.reshape(-1)[each.seeded] = color

    def step(_: AbstractContext, color: Sequence[Handle]) -> list[Handle]:
        return [call.run(is_forward, cast(asarray(colors) == box(color[0]), spec.dtype).handle)]

    body = trace_pure(step, [spec_of((), dtypes.int32)], "pass")
    loop = op_of("Scan", body=body.graph, carry_count=0, xs_count=1, length=len(passes))
    return ctx.run(loop, [ctx.adopt(np.arange(len(passes), dtype=np.int32)), *body.closure(ctx)])[0]
