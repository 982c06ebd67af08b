"""Rules of the special functions."""

from __future__ import annotations

import math

from unified_api.core.op import op_of
from unified_api.ops import reductions
from unified_api.ops.convert import apply
from unified_api.ops.elementwise import exp, log, square
from unified_api.ops.special import digamma, erfinv
from unified_api.ops.tensor import Tensor
from unified_api.tape.registry import ForwardOperation, Masking, rule
from unified_api.tape.rules.elementwise import slope_rule, widened
from unified_api.tape.rules.reductions import spreading
from unified_api.tape.rules.shared import Backward, adjoint

_ERF_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)


def _polygamma(x: Tensor, order: int) -> Tensor:
    return apply(op_of("PolygammaOfOrder", order=order), x)


def _ndtr_ratio(x: Tensor, order: int) -> Tensor:
    return apply(op_of("NdtrRatio", order=order), x)


def _xdivy(x: Tensor, y: Tensor) -> Tensor:
    return apply(op_of("Xdivy"), widened(x), widened(y))


slope_rule("Logit", lambda x: 1 / (x * (1 - x)))
slope_rule("Erf", lambda x: _ERF_SLOPE_AT_ZERO * exp(-square(x)))
slope_rule("Erfc", lambda x: -_ERF_SLOPE_AT_ZERO * exp(-square(x)))
slope_rule("Erfinv", lambda x: exp(square(erfinv(x))) / _ERF_SLOPE_AT_ZERO)
slope_rule("Ndtr", lambda x: exp(-0.5 * square(x)) / math.sqrt(2 * math.pi))
slope_rule("LogNdtr", lambda x: _ndtr_ratio(x, 0))
slope_rule("Lgamma", digamma)
slope_rule("Digamma", lambda x: _polygamma(x, 1))
slope_rule("Entr", lambda x: -1 - log(x))

# expit(x) is (1 + tanh(x / 2)) / 2.
_SIGMOID_SLOPE = op_of("TanhSlope", scale=0.5)


@rule("Sigmoid", Masking.ELEMENTWISE)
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


@rule("Xlogy", Masking.ELEMENTWISE)
def xlogy(op: ForwardOperation) -> Backward:
    x, y = op.inputs
    return lambda g: g * log(y), lambda g: g * _xdivy(x, y)


@rule("Xdivy", Masking.ELEMENTWISE)
def xdivy(op: ForwardOperation) -> Backward:
    y, (z,) = op.inputs[1], op.outputs
    return lambda g: g / y, lambda g: -g * _xdivy(z, y)


@rule("LogSumExp")
def log_sum_exp(op: ForwardOperation) -> Backward:
    (x,), spread = op.inputs, spreading(op)
    shares = op_of("LogSumExpSlope", axis=op.attrs.get("axis"))
    return lambda g: spread(g) * apply(shares, widened(x))


@rule("LogSumExpSlope")
def log_sum_exp_slope(op: ForwardOperation) -> Backward:
    (y,), axis = op.outputs, op.attrs.get("axis")
    return lambda g: y * (g - reductions.sum(g * y, axis=axis, keepdims=True))
