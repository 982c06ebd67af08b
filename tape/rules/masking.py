"""The rule of the op that applies a mask. It selects, which gives masks to every order."""

from __future__ import annotations

from unified_api.ops.logic import where
from unified_api.tape.masking import Discards
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward, selecting


@rule("Masked", selecting(Discards.ANYTHING, lambda op, _: op.inputs[0]))
def masked(op: ForwardOperation) -> Backward:
    mask = op.inputs[0]
    return None, lambda g: where(mask, g, 0)
