"""Rules of the ops that make new tensors."""

from __future__ import annotations

from unified_api.tape.masking import (
    Masking,
)
from unified_api.tape.registry import ForwardOperation, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, unchanged

not_differentiable("ZerosLike", "OnesLike", "Shape", "Size", "DiagonalNumbers")


@rule("Fill", Masking.LINEAR)
def fill(op: ForwardOperation) -> Backward:
    return unchanged
