"""Rules of comparisons, logic and selection."""

from __future__ import annotations

from unified_api.ops.logic import where
from unified_api.tape.masking import Discards
from unified_api.tape.registry import ForwardOperation, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, selecting
from unified_api.tape.scaling import Scaling

not_differentiable("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
not_differentiable("IsFinite", "IsInf", "IsNan", "SignBit")
not_differentiable("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Invert", "LeftShift", "RightShift")
not_differentiable("LogicalAnd", "LogicalOr", "LogicalNot")


@rule(
    "Select",
    selecting(Discards.ANYTHING, lambda op, position: op.inputs[0] if position == 1 else ~op.inputs[0]),
    Scaling.PASSES,
)
def select(op: ForwardOperation) -> Backward:
    condition = op.inputs[0]
    return None, lambda g: where(condition, g, 0), lambda g: where(condition, 0, g)
