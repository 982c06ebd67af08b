"""The rule of the shape derivatives, and the densities that they integrate."""

from __future__ import annotations

from collections.abc import Callable

from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.logic import where
from unified_api.ops.scipy_special import scipy_special
from unified_api.ops.shape_derivatives import density_ratio, shape_derivative
from unified_api.ops.special import digamma, gammaln, xlogy
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp, log, log1p
from unified_api.tape.registry import ForwardOperation, Masking, rule
from unified_api.tape.rules.shared import Backward


def gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return exp(xlogy(a - 1, x) - x - gammaln(a))


def beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return exp(xlogy(a - 1, x) + xlogy(b - 1, 1 - x) - scipy_special("betaln", a, b))


def _polygamma(order: int, x: Tensor) -> Tensor:
    return apply(op_of("PolygammaOfOrder", order=order), x) if order else digamma(x)


@rule("ShapeDerivative", Masking.ELEMENTWISE)
def of_shape_derivative(op: ForwardOperation) -> Backward:
    inputs, orders = op.inputs, op.attrs["orders"]

    def by_shape(position: int) -> Callable[[Tensor], Tensor]:
        higher = tuple([order + (at == position) for at, order in enumerate(orders)])
        return lambda g: g * shape_derivative(higher, *inputs)

    def by_point(g: Tensor) -> Tensor:
        *shapes, x = inputs
        density = gamma_density(*inputs) if len(shapes) == 1 else beta_density(*inputs)
        logs = [log(x)] if len(shapes) == 1 else [log(x), log1p(-x)]
        return g * where(density == 0, 0, density * density_ratio(orders, shapes, logs, _polygamma))

    return (*map(by_shape, range(len(orders))), by_point)
