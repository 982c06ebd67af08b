"""Rules of the special functions."""

from __future__ import annotations

import math

from unified_api.core.op import op_of
from unified_api.ops.convert import apply, widened
from unified_api.ops.logic import isinf
from unified_api.ops.powers import square
from unified_api.ops.special import digamma, erfinv
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp, log
from unified_api.tape.masking import Discards, Masking, Risk, along, reducing
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.elementwise import slope_rule
from unified_api.tape.rules.reductions import lining_up
from unified_api.tape.rules.shared import Backward, adjoint, selecting
from unified_api.tape.scaling import Growth, Scaling

_ERF_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)


def _polygamma(x: Tensor, order: int) -> Tensor:
    return apply(op_of("PolygammaOfOrder", order=order), x)


def _ndtr_ratio(x: Tensor, order: int) -> Tensor:
    return apply(op_of("NdtrRatio", order=order), x)


def _xdivy(x: Tensor, y: Tensor) -> Tensor:
    return apply(op_of("Xdivy"), widened(x), widened(y))


slope_rule("Logit", lambda x: 1 / (x * (1 - x)))
slope_rule("Erf", lambda x: _ERF_SLOPE_AT_ZERO * exp(-square(x)), Masking.SMOOTH, Scaling.FLATTENS)
slope_rule("Erfc", lambda x: -_ERF_SLOPE_AT_ZERO * exp(-square(x)), Masking.SMOOTH, Scaling.FLATTENS)
slope_rule("Erfinv", lambda x: exp(square(erfinv(x))) / _ERF_SLOPE_AT_ZERO)
slope_rule("Ndtr", lambda x: exp(-0.5 * square(x)) / math.sqrt(2 * math.pi), Masking.SMOOTH, Scaling.FLATTENS)
slope_rule("LogNdtr", lambda x: _ndtr_ratio(x, 0))
slope_rule("Lgamma", digamma)
slope_rule("Digamma", lambda x: _polygamma(x, 1))
slope_rule("Entr", lambda x: -1 - log(x))

# expit(x) is (1 + tanh(x / 2)) / 2.
_SIGMOID_SLOPE = op_of("TanhSlope", scale=0.5)


@rule("Sigmoid", Masking.SMOOTH, Scaling(Growth.POWER, flattens=True))
def sigmoid(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return lambda g: apply(_SIGMOID_SLOPE, adjoint(x), g)


@rule("PolygammaOfOrder", Masking.ELEMENTWISE)
def polygamma(op: ForwardOperation) -> Backward:
    (x,), order = op.inputs, op.attrs["order"]
    return lambda g: g * _polygamma(x, order + 1)


@rule("NdtrRatio", Masking.ELEMENTWISE)
def ndtr_ratio(op: ForwardOperation) -> Backward:
    (x,), (y,), order = op.inputs, op.outputs, op.attrs["order"]
    if order == 0:
        return lambda g: -g * (y * _ndtr_ratio(x, 1))
    return lambda g: g * (y * (_ndtr_ratio(x, order + 1) - y))


def _counts_in_xlogy(op: ForwardOperation, position: int) -> Tensor | None:
    """A zero `x` discards a `y` that has no logarithm. Any other it only multiplies, as second derivatives show."""
    x, y = op.inputs
    return (x != 0) | ~((y <= 0) | isinf(y)) if position else None


@rule("Xlogy", selecting(Discards.NUMBERS, _counts_in_xlogy, Risk.POLES))
def xlogy(op: ForwardOperation) -> Backward:
    x, y = op.inputs
    return lambda g: g * log(y), lambda g: g * _xdivy(x, y)


@rule("Xdivy", Masking.ELEMENTWISE)
def xdivy(op: ForwardOperation) -> Backward:
    y, (z,) = op.inputs[1], op.outputs
    return lambda g: g / y, lambda g: -g * _xdivy(z, y)


@rule("LogSumExp", Masking(reducing, Risk.ROWS))
def log_sum_exp(op: ForwardOperation) -> Backward:
    (x,), line_up = op.inputs, lining_up(op)
    shares = op_of("LogSumExpSlope", axis=op.attrs.get("axis"))
    return lambda g: line_up(g) * apply(shares, widened(x))


@rule("LogSumExpSlope", Masking(along(), Risk.ROWS))
def log_sum_exp_slope(op: ForwardOperation) -> Backward:
    (y,), axis = op.outputs, op.attrs.get("axis")
    backward = op_of("SoftmaxGrad", axis=tuple(range(y.ndim)) if axis is None else axis)
    return lambda g: apply(backward, g, y)
