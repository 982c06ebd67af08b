"""Rules of powers and roots."""

from __future__ import annotations

from unified_api.core import dtypes
from unified_api.core.handle import Literal, literal
from unified_api.core.op import op_of
from unified_api.ops.convert import apply, widened
from unified_api.ops.creation import zeros_like
from unified_api.ops.logic import where
from unified_api.ops.powers import hypot, pow
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.transcendental import log
from unified_api.tape.masking import Masking, Risk, elementwise
from unified_api.tape.registry import Dividing, ForwardOperation, rule
from unified_api.tape.rules.elementwise import div_grad, slope_rule
from unified_api.tape.rules.shared import Backward, adjoint
from unified_api.tape.scaling import Growth, Scaling

_SQRT_GRAD = op_of("SqrtGrad")
_WHOLE_POWER = Scaling(Growth.POWER, Growth.POWER, divisor=lambda attrs: 0 if attrs["exponent"] < 0 else None)
_ANY_POWER = Scaling(lambda tracked: Growth.EXPONENTIAL if tracked[1] else Growth.POWER, Growth.POWER, divisor=0)

slope_rule("OneMinusSquare", lambda x: -2 * x, Masking.SMOOTH)


@rule("Square", Masking.SMOOTH, Scaling.POWER)
def square(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return lambda g: g * adjoint(x + x)


@rule(
    "IntegerPow",
    Masking(elementwise, lambda op, _: Risk.POLES if op.op.attrs["exponent"] < 0 else Risk.ELEMENTS),
    _WHOLE_POWER,
)
def integer_power(op: ForwardOperation) -> Backward:
    (x,), (y,), n = op.inputs, op.outputs, op.attrs["exponent"]
    if n == 0:
        return zeros_like
    if n < 0:
        return Dividing(lambda: [y, x], lambda g, y, x: div_grad(-n * widened(g), widened(y), widened(x)))
    return lambda g: g * adjoint(n * pow(widened(x), n - 1))


@rule("Pow", Masking.ELEMENTWISE, _ANY_POWER)
def power(op: ForwardOperation) -> Backward:
    (x, y), (z,) = op.inputs, op.outputs

    # For y <= 0, `x ** (y - 1)` can overflow where the gradient does not, so it is taken as `x ** y / x`.
    def fraction() -> list[Tensor]:
        if type(y.handle) is Literal and y.dtype in (dtypes.float32, dtypes.float64) and (known := y.handle.numpy()):
            return [pow(x, y - 1), box(literal(1, y.dtype))] if known > 0 else [pow(x, y), x]
        exponent, is_positive = widened(y), y > 0
        numerator = pow(widened(x), where(is_positive, exponent - 1, exponent))
        # `x ** 0` is flat at 0 too.
        return [numerator, where(is_positive | ((x == 0) & (y == 0)), 1, x)]

    def for_base(g: Tensor, numerator: Tensor, denominator: Tensor) -> Tensor:
        return div_grad(g * adjoint(-widened(y)), numerator, widened(denominator))

    def for_exponent(g: Tensor) -> Tensor:
        return g * adjoint(z * log(where((x == 0) | (z == 0), 1, widened(x))))

    return Dividing(fraction, for_base), for_exponent


@rule("Sqrt", Masking.ELEMENTWISE, Scaling(passes=Growth.POWER, divisor=0))
def sqrt(op: ForwardOperation) -> Backward:
    (y,) = op.outputs
    return Dividing(lambda: [y], lambda g, y: apply(_SQRT_GRAD, y, g))


@rule("SqrtGrad", Masking.ELEMENTWISE, multiple_of=(1,))
def sqrt_grad(op: ForwardOperation) -> Backward:
    y, (z,) = op.inputs[0], op.outputs
    return lambda g: div_grad(adjoint(g), adjoint(z), y), lambda g: g / (2 * y)


@rule("Rsqrt", Masking.ELEMENTWISE, Scaling(passes=Growth.POWER, divisor=0))
def rsqrt(op: ForwardOperation) -> Backward:
    (x,), (y,) = op.inputs, op.outputs
    return Dividing(lambda: [0.5 * y, x], div_grad)


def hypot_slope(x: Tensor, y: Tensor) -> Tensor:
    """`x / hypot(x, y)`."""
    return apply(op_of("HypotSlope"), widened(x), widened(y))


@rule("Hypot", Masking.ELEMENTWISE)
def length(op: ForwardOperation) -> Backward:
    x, y = op.inputs
    return lambda g: g * hypot_slope(x, y), lambda g: g * hypot_slope(y, x)


@rule("HypotSlope", Masking.ELEMENTWISE)
def cosine(op: ForwardOperation) -> Backward:
    (x, y), (z,) = op.inputs, op.outputs

    def along_circle(g: Tensor) -> Tensor:
        return g * hypot_slope(y, x) / hypot(x, y)

    return lambda g: along_circle(g) * hypot_slope(y, x), lambda g: -along_circle(g) * z
