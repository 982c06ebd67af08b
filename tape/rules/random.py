"""Rules of random draws. The ops are pure, so a rule can draw the same numbers again from the state."""

from __future__ import annotations

from unified_api.core.handle import literal
from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.tensor import Tensor, box
from unified_api.tape.masking import (
    Masking,
)
from unified_api.tape.registry import ForwardOperation, not_differentiable, rule
from unified_api.tape.rules.shared import Backward

not_differentiable("NextRandomState", "RandomStateOfKey", "StatelessRandomKey", "StatelessRandomNormal")
not_differentiable("StatelessRandomUniformInt", "StatelessRandomBernoulli", "StatelessMultinomial")


@rule("StatelessRandomUniform", Masking.LINEAR)
def uniform(op: ForwardOperation) -> Backward:
    state, again = op.inputs[0], op_of(op.op_type, **op.attrs)

    def unit(g: Tensor) -> Tensor:
        return apply(again, state, box(literal(0, g.dtype)), box(literal(1, g.dtype)))

    return None, lambda g: g * (1 - unit(g)), lambda g: g * unit(g)


@rule("StatelessShuffle", Masking.MOVES)
def shuffle(op: ForwardOperation) -> Backward:
    state = op.inputs[0]
    undo = op_of(op.op_type, **{**op.attrs, "inverse": not op.attrs.get("inverse", False)})
    return None, lambda g: apply(undo, state, g)
