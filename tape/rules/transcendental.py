"""Rules of exponentials, logarithms, and the circular and hyperbolic functions."""

from __future__ import annotations

import math

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.convert import apply, widened
from unified_api.ops.logic import where
from unified_api.ops.powers import hypot, rsqrt, square
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import cos, cosh, exp, sin, sinh, tanh
from unified_api.tape.masking import Masking
from unified_api.tape.registry import Dividing, ForwardOperation, rule
from unified_api.tape.rules.elementwise import div_grad, over, slope_rule
from unified_api.tape.rules.powers import hypot_slope
from unified_api.tape.rules.shared import Backward, adjoint
from unified_api.tape.scaling import Growth, Scaling


def _one_minus_square(x: Tensor) -> Tensor:
    """An op of its own, since the value cancels near 1 in one form, and the derivative near 0 in the other."""
    return apply(op_of("OneMinusSquare"), x)


slope_rule("Expm1", exp, Masking.SMOOTH, Scaling.EXPONENTIAL)
slope_rule("Sin", cos, Masking.SMOOTH)
slope_rule("Cos", lambda x: -sin(x), Masking.SMOOTH)
slope_rule("Tan", lambda x: 1 / square(cos(x)))
slope_rule("Asin", lambda x: rsqrt(_one_minus_square(x)))
slope_rule("Acos", lambda x: -rsqrt(_one_minus_square(x)))
slope_rule("Atan", lambda x: 1 / (1 + square(x)), Masking.ELEMENTWISE, Scaling.FLATTENS)
slope_rule("Sinh", cosh, Masking.SMOOTH, Scaling(Growth.EXPONENTIAL, Growth.POWER))
slope_rule("Cosh", sinh, Masking.SMOOTH, Scaling(Growth.EXPONENTIAL, Growth.POWER))
slope_rule("Asinh", lambda x: rsqrt(1 + square(x)) if dtypes.is_complex(x.dtype) else 1 / hypot(x, 1))
slope_rule("Acosh", lambda x: rsqrt(x - 1) * rsqrt(x + 1))
slope_rule("Atanh", lambda x: 1 / _one_minus_square(x))


@rule("Exp", Masking.SMOOTH, Scaling.EXPONENTIAL)
def exponential(op: ForwardOperation) -> Backward:
    (y,) = op.outputs
    return lambda g: g * adjoint(y)


@rule("Log", Masking.ELEMENTWISE, Scaling.DIVIDES)
def log(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return Dividing(lambda: [x], over)


@rule("Log1p", Masking.ELEMENTWISE, Scaling.DIVIDES)
def log1p(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return Dividing(lambda: [1 + x], over)


@rule("Log2", Masking.ELEMENTWISE, Scaling.DIVIDES)
@rule("Log10", Masking.ELEMENTWISE, Scaling.DIVIDES)
def log_to_base(op: ForwardOperation) -> Backward:
    (x,), factor = op.inputs, 1 / math.log(2 if op.op_type == "Log2" else 10)
    return Dividing(lambda: [x], lambda g, x: over(widened(g) * factor, x))


def _share(x: Tensor, y: Tensor) -> Tensor:
    return apply(op_of("LogAddExpSlope"), widened(x), widened(y))


@rule("LogAddExp", Masking.SMOOTH)
def log_add_exp(op: ForwardOperation) -> Backward:
    x, y = op.inputs
    return lambda g: g * _share(x, y), lambda g: g * _share(y, x)


@rule("LogAddExpSlope", Masking.SMOOTH)
def log_add_exp_slope(op: ForwardOperation) -> Backward:
    (x, y), (z,) = op.inputs, op.outputs
    return lambda g: g * z * _share(y, x), lambda g: -g * z * _share(y, x)


@rule("Atan2", Masking.ELEMENTWISE)
def angle(op: ForwardOperation) -> Backward:
    y, x = op.inputs

    def radius() -> Tensor:
        length = hypot(widened(x), widened(y))
        # The angle jumps at the origin, so no slope is right there.
        return where(length == 0, math.nan, length)

    return (
        lambda g: -div_grad(widened(g), hypot_slope(x, y), radius()),
        lambda g: div_grad(widened(g), hypot_slope(y, x), radius()),
    )


_TANH_SLOPE = op_of("TanhSlope")


@rule("Tanh", Masking.SMOOTH, Scaling.FLATTENS)
def hyperbolic_tangent(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return lambda g: apply(_TANH_SLOPE, adjoint(x), g)


@rule("TanhSlope", Masking.SMOOTH, multiple_of=(1,))
def tanh_slope(op: ForwardOperation) -> Backward:
    x, (z,), scale = op.inputs[0], op.outputs, op.attrs.get("scale", 1.0)
    same = op_of("TanhSlope", **op.attrs)
    return lambda g: g * adjoint(-2 * scale * tanh(scale * x) * z), lambda g: apply(same, adjoint(x), g)
