"""Rules of quantiles."""

from __future__ import annotations

from unified_api.core.errors import UnimplementedError
from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.tensor import Tensor
from unified_api.tape.registry import ForwardOperation, Masking, not_differentiable, rule
from unified_api.tape.rules.shared import Backward

not_differentiable("PoissonQuantile")


@rule("GammaQuantile", Masking.ELEMENTWISE)
def gamma_quantile(op: ForwardOperation) -> Backward:
    """The second input is a draw, which depends on nothing."""
    (a, z), (x,) = op.inputs, op.outputs
    return lambda g: g * apply(op_of("GammaQuantileSlope"), a, z, x), None


@rule("GammaQuantileSlope", Masking.ELEMENTWISE)
def gamma_quantile_slope(op: ForwardOperation) -> Backward:
    def refuse(g: Tensor) -> Tensor:
        raise UnimplementedError(
            "A gamma, beta or Dirichlet draw has no second derivative by its concentration; use ua.stop_gradient."
        )

    return refuse, None, None
