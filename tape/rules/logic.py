"""Rules of comparisons, logic and selection."""

from __future__ import annotations

from unified_api.ops.logic import where
from unified_api.tape.registry import ForwardOperation, Masking, not_differentiable, rule
from unified_api.tape.rules.shared import Backward

not_differentiable("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
not_differentiable("IsFinite", "IsInf", "IsNan", "SignBit")
not_differentiable("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Invert", "LeftShift", "RightShift")
not_differentiable("LogicalAnd", "LogicalOr", "LogicalNot")


@rule("Select", Masking.SELECTS)
def select(op: ForwardOperation) -> Backward:
    condition = op.inputs[0]
    return None, lambda g: where(condition, g, 0), lambda g: where(condition, 0, g)
