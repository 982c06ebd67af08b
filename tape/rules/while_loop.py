"""The rule of `While`. A loop with room for all its steps is differentiated as a scan, and any other by checkpoints.

The forward loop has counted its steps. The backward pass cuts them into chunks of a fixed length, and differentiates
the chunks from last to first, each as a scan. For that it needs the state at the start of each chunk. It keeps a
fixed number of those states on a stack, and computes the others again from the nearest one, by Griewank's binomial
schedule. With 32 checkpoints and chunks of 32 steps, 1,000 steps are run once more, and 200,000 at most three times.

All of this is written in ops that have rules, so it can be mapped, nested and differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph, make_graph
from unified_api.core.handle import Handle
from unified_api.core.op import FrozenArray, Op, op_of
from unified_api.core.spec import spec_of
from unified_api.ops import reductions
from unified_api.ops.convert import asarray, cast, cast_handle
from unified_api.ops.creation import zeros
from unified_api.ops.elementwise import maximum
from unified_api.ops.indexing.slicing import Window, position, read_window, whole, write_window
from unified_api.ops.logic import where
from unified_api.ops.manipulation import broadcast_to
from unified_api.ops.tensor import Tensor, box
from unified_api.tape.forward_mode import is_transposing
from unified_api.tape.mask_needs import Need
from unified_api.tape.nested import CARRIES_GRAPHS, backward_function, taped, trace_pure, unflattened, without_writes
from unified_api.tape.registry import ForwardOperation, Gradients, WithMasks, rule
from unified_api.tape.rules.scan import LoopGradient, cut
from unified_api.tape.rules.shared import Backward
from unified_api.tape.rules.tangent_loops import standing_for_backward

State: TypeAlias = list[Tensor]

# The bytes that the states of one scan may take, and as many for the checkpoints.
_ROOM = 1 << 28
# A scan runs all its steps, also those after the loop has ended.
_LONGEST_SCAN = 1 << 16
_LONGEST_CHUNK = _MOST_CHECKPOINTS = 32
_FEWEST_CHECKPOINTS = 8
_MOST_STEPS = np.iinfo(np.int32).max


@rule("While", CARRIES_GRAPHS, inspects_values=True)
def while_loop(op: ForwardOperation) -> Backward:
    inputs, steps = [x.handle for x in op.inputs], op.outputs[-1]
    body, bound, registry = op.attrs["body"], op.attrs["max_iterations"], op.registry

    def backward(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        length, gradients, masks = _enough_steps(steps, bound), gradients[:-1], masks[:-1]
        if length is not None and length <= min(_states_that_fit(body), _LONGEST_SCAN):
            scan = _as_scan(body, length)
            _, pullback = taped(lambda ctx, values: ctx.run(scan, values), inputs, need, registry)
            return pullback.with_masks(gradients, masks)
        if is_transposing():
            return standing_for_backward(body, bound, inputs, list(map(bool, need)), gradients), [None] * len(need)
        counted, start = _counting_down(body), [steps.handle, *inputs[1:]]
        return _CheckpointedGradient(counted, len(body.outputs), start, registry, need, gradients, masks).run()

    return WithMasks(backward)


def _enough_steps(steps: Tensor, bound: int | None) -> int | None:
    if not (steps.handle.is_concrete and steps.handle.is_readable):
        return bound
    # A power of two, so that few lengths are ever compiled.
    length = 1 << max(int(steps.handle.numpy()) - 1, 0).bit_length()
    return length if bound is None else min(length, bound)


def _states_that_fit(body: Graph) -> int:
    return _ROOM // sum(spec.nbytes for spec in body.output_specs)


def _as_scan(body: Graph, length: int) -> Op:
    """The loop as a scan whose steps do nothing once the first item of the state is false, or zero."""
    count = len(body.outputs)
    idle = make_graph(list(enumerate(body.input_specs)), [], range(count))

    def step(ctx: AbstractContext, values: Sequence[Handle]) -> Sequence[Handle]:
        return ctx.run(op_of("Cond", if_true=body, if_false=idle), [cast_handle(values[0], dtypes.bool_), *values])

    guarded = current_context().trace(step, body.input_specs).graph
    return op_of("Scan", body=guarded, carry_count=count, xs_count=0, length=length)


def _counting_down(body: Graph) -> Graph:
    """The body with the number of steps left in place of its condition, which other rounding might flip."""

    def step(ctx: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
        (one,) = ctx.run(op_of("Const", value=FrozenArray(np.ones((), np.int32))), ())
        outputs = body.replay(ctx, [cast_handle(one, dtypes.bool_), *values[1:]], effects=False)
        return [*ctx.run(op_of("Sub"), (values[0], one)), *outputs[1:]]

    return current_context().trace(step, [spec_of((), dtypes.int32), *body.input_specs[1:]]).graph


def _repeat(goes_on: Callable[[State], Tensor], step: Callable[[State], State], state: State) -> State:
    """A `While` over these functions, which may close over other values."""

    def body(_: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
        after = step([box(x) for x in values[1:]])
        return [x.handle for x in (goes_on(after), *after)]

    ctx, start = current_context(), [x.handle for x in (goes_on(state), *state)]
    function = trace_pure(body, [x.spec for x in start], "backward")
    outputs = ctx.run(op_of("While", body=function.graph, max_iterations=None), [*start, *function.closure(ctx)])
    return [box(y) for y in outputs[1:-1]]


def _row(stack: Tensor) -> Window:
    return ((None, 1, 1), *whole(stack.shape[1:]))


def _read(stack: Tensor, at: Tensor) -> Tensor:
    return read_window(stack, _row(stack), [at], stack.shape[1:])


def _reach(checkpoints: int) -> dtypes.NDArray:
    """At `[free, r]`, how many chunks can be reversed with `free` checkpoints if none is run more than r times."""
    repeats = next(r for r in range(_MOST_STEPS) if math.comb(checkpoints + r, r) >= _MOST_STEPS)
    counts = [[min(math.comb(free + r, r), _MOST_STEPS) for r in range(repeats)] for free in range(checkpoints + 1)]
    return np.array(counts, np.int32)


class _CheckpointedGradient(LoopGradient):
    """The first item of a state is the number of steps from there to the loop's end."""

    def run(self) -> tuple[Gradients, Gradients]:
        if not any(self.needed):
            return [None] * len(self.inputs), [None] * len(self.inputs)
        backward, size = self._backward_of_a_chunk(), self.carry_end
        start, constants = [box(x) for x in self.inputs[:size]], self.inputs[size:]
        stacks = [broadcast_to(x, (self._checkpoints, *x.shape)) for x in start]
        carry, carry_masks, sums = self.starts()
        # A constant's element counts if it does in any chunk.
        reached = [zeros(shape, dtype=dtypes.bool_).handle for shape in self.shapes[size:] if shape is not None]
        sizes = len(carry), len(carry_masks), len(sums)

        def last_chunk(loop: State) -> State:
            (done, depth), state, stacks, flowing = cut(loop, 2, size, size)
            depth, state, stacks = self._up_to_last_chunk(done, depth, state, stacks)
            own, own_masks, totals, reached = cut(flowing, *sizes)
            ctx = current_context()
            given = [(state[0] - done).handle, *[x.handle for x in state[1:]], *constants]
            given += [*[x.handle for x in (*own, *own_masks)], *backward.closure(ctx)]
            found = [box(y) for y in backward.graph.replay(ctx, given)]
            own, terms, own_masks, masks = cut(found, len(own), len(totals), len(own_masks))
            totals = [total + cast(term, total.dtype) for total, term in zip(totals, terms, strict=True)]
            reached = [before | mask for before, mask in zip(reached, masks, strict=True)]
            earlier = [_read(stack, depth - 1) for stack in stacks]
            return [state[0], depth - 1, *earlier, *stacks, *own, *own_masks, *totals, *reached]

        flowing = [box(x) for x in (*carry, *carry_masks, *sums, *reached)]
        loop = [position(0), position(0), *start, *stacks, *flowing]
        loop = _repeat(lambda loop: loop[0] < start[0], last_chunk, loop)
        own, own_masks, totals, masks = cut([x.handle for x in loop[2 + 2 * size :]], *sizes)
        return unflattened([*own, *totals, *own_masks, *masks], self.needed, self.shapes)

    @property
    def _checkpoints(self) -> int:
        return max(_FEWEST_CHECKPOINTS, min(_states_that_fit(self.body), _MOST_CHECKPOINTS))

    @property
    def _chunk_length(self) -> int:
        return max(1, min(_states_that_fit(self.body), _LONGEST_CHUNK))

    def _backward_of_a_chunk(self) -> GraphFunction:
        scan = _as_scan(self.body, self._chunk_length)
        chunk = self.ctx.trace(lambda ctx, values: ctx.run(scan, values), self.body.input_specs).graph
        while True:
            # The masks of the state grow until a chunk gives them in the shapes in which it takes them.
            carried = self.shapes[: self.carry_end]
            backward = backward_function(chunk, self.need, self.present, carried, self.shapes, self.registry)
            if carried == self.shapes[: self.carry_end]:
                return without_writes(backward, "in a while_loop that has no max_iterations, or a very large one")

    def _up_to_last_chunk(
        self, done: Tensor, depth: Tensor, state: State, stacks: State
    ) -> tuple[Tensor, State, State]:
        """Runs on from `state` to the start of the chunk that ends `done` steps before the loop does."""
        length, size, constants = self._chunk_length, self.carry_end, self.inputs[self.carry_end :]
        reach = asarray(_reach(self._checkpoints))

        def step(state: State) -> State:
            return [box(y) for y in self.body.replay(current_context(), [*[x.handle for x in state], *constants])]

        def push(loop: State) -> State:
            (depth,), state, stacks = cut(loop, 1, size)
            stacks = [write_window(s, x, _row(s), [depth], x.shape) for s, x in zip(stacks, state, strict=True)]
            spans = _read(reach, self._checkpoints - depth)
            full_chunks_ahead = (state[0] - done - 1) // length
            stop = state[0] - length * reductions.max(where(spans <= full_chunks_ahead, spans, 1))
            # Under `vmap` this runs also for the examples that have arrived, which must not run past their end.
            stop = maximum(stop, done)
            return [depth + 1, *_repeat(lambda state: state[0] > stop, step, state), *stacks]

        loop = _repeat(lambda loop: loop[1] - done > length, push, [depth, *state, *stacks])
        (depth,), state, stacks = cut(loop, 1, size)
        return depth, state, stacks
