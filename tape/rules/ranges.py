"""Rules of the ops by which a gradient is carried as two factors. A scale is a constant."""

from __future__ import annotations

from unified_api.ops.logic import isfinite, where
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Discards, Masking, Risk
from unified_api.tape.registry import ForwardOperation, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, adjoint, selecting, unchanged

not_differentiable("CommonScale", "JoinScales")


@rule("NanIfExtreme", Masking.LINEAR)
def nan_if_extreme(op: ForwardOperation) -> Backward:
    return unchanged


@rule("Rescale", Masking.LINEAR)
def rescale(op: ForwardOperation) -> Backward:
    scale = op.outputs[1]
    return lambda g, _: None if g is None else g * scale


def _is_product(x: Tensor, y: Tensor) -> Tensor:
    return (y != 0) | isfinite(x)


@rule("MulNoNan", selecting(Discards.NUMBERS, lambda op, _: _is_product(*op.inputs), Risk.ELEMENTS))
def multiply_no_nan(op: ForwardOperation) -> Backward:
    x, y = op.inputs
    return lambda g: where(_is_product(x, y), g * adjoint(y), 0), lambda g: where(_is_product(x, y), g * adjoint(x), 0)
