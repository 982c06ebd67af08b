"""Forward mode through a loop with no room for all its steps, as a traced `lax.while_loop` is.

Forward mode differentiates a backward pass by its seed, and never uses that pass's values. Such a loop's backward pass
needs checkpoints, so a custom gradient stands for it, whose own gradient is the loop with tangents carried along.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.creation import full
from unified_api.tape.context import TapeContext
from unified_api.tape.forward_mode import tangents
from unified_api.tape.nested import or_zeros, trace_pure
from unified_api.tape.registry import GradientRegistry, Gradients, default_registry
from unified_api.tape.selection import chosen, spread
from unified_api.tape.tape import Tape


def standing_for_backward(
    body: Graph, bound: int | None, inputs: Sequence[Handle], needed: Sequence[bool], gradients: Gradients
) -> Gradients:
    """NaN for each needed input of a `While`, with the derivative by `gradients` that its gradient would have."""
    results = [full(x.spec.shape, math.nan, dtype=x.dtype).handle for x in chosen(inputs, needed)]
    sources = [g for g in gradients if g is not None]
    backward = _TangentLoop(body, bound, tuple(needed), tuple(g is not None for g in gradients))
    attrs = {"result_count": len(results), "source_count": len(sources), "given": (True,) * len(sources)}
    op = op_of("CustomGradient", name="while_loop", backward=backward, **attrs)
    return spread(current_context().run(op, [*results, *sources, *inputs]), needed)


@dataclass(frozen=True)
class _TangentLoop:
    body: Graph
    bound: int | None
    needed: tuple[bool, ...]
    present: tuple[bool, ...]

    def __call__(
        self, _: Sequence[bool], directions: Gradients, values: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        ctx, inputs, count = current_context(), values[len(directions) :], len(self.body.outputs)
        # Any floating part of the carry may come to depend on the needed inputs.
        moves = [x.spec.is_inexact if at < count else self.needed[at] for at, x in enumerate(inputs)]
        pairs = list(zip(spread(directions, self.needed), inputs, strict=True))
        starts = [or_zeros(direction, x.spec) for direction, x in chosen(pairs, moves)]
        carried = sum(moves[:count])
        middle, end = count + carried, len(inputs) + carried

        def step(inner: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
            tape, rules = Tape(watch_accessed_variables=False), registry or default_registry()
            own = [inner.run(IDENTITY, (x,))[0] for x in (*values[:count], *values[middle:end])]
            for source in chosen(own, moves):
                tape.watch(source)
            with use_context(TapeContext(inner, tape, rules)) as recording:
                outputs = self.body.replay(recording, own, effects=False)
            targets = chosen(outputs, moves[:count])
            found = tangents(tape, rules, targets, chosen(own, moves), [*values[count:middle], *values[end:]])
            return [*outputs, *[or_zeros(t, y.spec) for t, y in zip(found, targets, strict=True)]]

        given = [*inputs[:count], *starts[:carried], *inputs[count:], *starts[carried:]]
        function = trace_pure(step, [x.spec for x in given], "tangents")
        outputs = ctx.run(
            op_of("While", body=function.graph, max_iterations=self.bound), [*given, *function.closure(ctx)]
        )
        return chosen(spread(outputs[count:-1], moves[:count]), self.present)
