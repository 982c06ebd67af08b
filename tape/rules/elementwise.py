"""Rules of elementwise arithmetic, and the ways to declare an elementwise rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.convert import apply, widened
from unified_api.ops.creation import zeros_like
from unified_api.ops.elementwise import abs, conj, divide_no_nan, floor_divide, imag, real, sign
from unified_api.ops.logic import where
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Applied, Discards, Masking, Risk, Routing, elementwise
from unified_api.tape.registry import Dividing, ForwardOperation, rule
from unified_api.tape.rules.shared import Backward, adjoint, selecting, unchanged
from unified_api.tape.scaling import Growth, Scaling


def slope_rule(
    op_type: str, slope: Callable[[Tensor], Tensor], masking: Masking = Masking.ELEMENTWISE, *more: Scaling
) -> None:
    """Declares the rule of a function of one input, from its derivative at that input."""

    @rule(op_type, masking, *more)
    def times_slope(op: ForwardOperation) -> Backward:
        (x,) = op.inputs
        return lambda g: g * adjoint(slope(widened(x)))


def div_grad(g: Tensor, numerator: Tensor, denominator: Tensor) -> Tensor:
    """The gradient for a slope of `-numerator / denominator`, which by itself may be out of range."""
    return apply(op_of("DivGrad"), g, adjoint(numerator), adjoint(denominator))


@rule("Add", Masking.LINEAR, Scaling.PASSES)
def add(op: ForwardOperation) -> Backward:
    return unchanged, unchanged


@rule("AddN", Masking.LINEAR)
def add_n(op: ForwardOperation) -> Backward:
    return (unchanged,) * len(op.inputs)


@rule("Sub", Masking.LINEAR, Scaling.PASSES)
def subtract(op: ForwardOperation) -> Backward:
    return unchanged, lambda g: -g


@rule("Neg", Masking.LINEAR, Scaling.PASSES, routing=Routing.KEEPS)
def negative(op: ForwardOperation) -> Backward:
    return lambda g: -g


# Times a constant, a value stays of its size.
_PRODUCT = Scaling(lambda tracked: Growth.POWER if all(tracked) else Growth.NONE, Growth.POWER)


@rule("Mul", Masking.SMOOTH, _PRODUCT, multiple_of=(0, 1))
def multiply(op: ForwardOperation) -> Backward:
    x, y = op.inputs
    return lambda g: g * adjoint(y), lambda g: g * adjoint(x)


@rule("Abs", Masking.SMOOTH, Scaling.PASSES)
def absolute(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    if dtypes.is_complex(x.dtype):
        return lambda g: g * sign(x)
    return lambda g: where(x >= 0, g, -g)


@rule("ComplexSign", Masking.ELEMENTWISE)
def direction(op: ForwardOperation) -> Backward:
    (x,), (y,) = op.inputs, op.outputs
    # Only the part of `g` along the unit circle counts.
    return lambda g: 1j * y * (imag(g * conj(y)) / abs(x))


@rule("NextAfter", Masking.LINEAR)
def next_after(op: ForwardOperation) -> Backward:
    return unchanged, zeros_like


# Division


def over(g: Tensor, divisor: Tensor) -> Tensor:
    return g / adjoint(divisor)


def _pole_if_divisor_moves(op: Applied, needed: Sequence[Any]) -> Risk:
    return Risk.POLES if needed[1] else Risk.ELEMENTS


@rule("Div", Masking(elementwise, _pole_if_divisor_moves), Scaling(passes=Growth.POWER, divisor=1), multiple_of=(0,))
def divide(op: ForwardOperation) -> Backward:
    y, (z,) = op.inputs[1], op.outputs
    return Dividing(lambda: [y], over), Dividing(lambda: [z, y], div_grad)


@rule("DivGrad", Masking.ELEMENTWISE, multiple_of=(0, 1))
def negated_product_over(op: ForwardOperation) -> Backward:
    (a, b, c), (z,) = op.inputs, op.outputs
    return lambda g: div_grad(g, b, c), lambda g: div_grad(g, a, c), lambda g: div_grad(g, z, c)


@rule(
    "DivNoNan", selecting(Discards.ANYTHING, lambda op, _: op.inputs[1] != 0, _pole_if_divisor_moves), multiple_of=(0,)
)
def divide_or_zero(op: ForwardOperation) -> Backward:
    y, (z,) = op.inputs[1], op.outputs
    return lambda g: divide_no_nan(g, adjoint(y)), lambda g: divide_no_nan(-g * adjoint(z), adjoint(y))


@rule("FloorMod", Masking.ELEMENTWISE)
def remainder(op: ForwardOperation) -> Backward:
    x, y = op.inputs
    return unchanged, lambda g: -g * floor_divide(widened(x), widened(y))


# Order and rounding

_BY_SIZE = Masking(elementwise, discards=Discards.NUMBERS, moves=True)


@rule("Ceil", _BY_SIZE)
@rule("Floor", _BY_SIZE)
@rule("FloorDiv", _BY_SIZE)
@rule("Round", _BY_SIZE)
@rule("Sign", _BY_SIZE)
@rule("Trunc", _BY_SIZE)
def staircase(op: ForwardOperation) -> Backward:
    """Discards every element, so the gradient is zero even behind an infinite slope."""
    return (zeros_like,) * len(op.inputs)


@rule("Maximum", _BY_SIZE, Scaling.PASSES)
@rule("Minimum", _BY_SIZE, Scaling.PASSES)
def extremum(op: ForwardOperation) -> Backward:
    x, y = op.inputs
    share = op_of("ExtremumGrad", largest=op.op_type == "Maximum")
    return lambda g: apply(share, g, x, y), lambda g: apply(share, g, y, x)


@rule("ExtremumGrad", _BY_SIZE)
def extremum_grad(op: ForwardOperation) -> Backward:
    _, x, y = op.inputs
    share = op_of("ExtremumGrad", **op.attrs)
    return lambda g: apply(share, g, x, y), None, None


# Complex numbers


@rule("Conj", Masking.LINEAR, routing=Routing.KEEPS)
def conjugate(op: ForwardOperation) -> Backward:
    return conj


@rule("Real", Masking.LINEAR, routing=Routing.KEEPS)
def real_part(op: ForwardOperation) -> Backward:
    return unchanged


@rule("Imag", Masking.LINEAR)
def imaginary_part(op: ForwardOperation) -> Backward:
    if not dtypes.is_complex(op.inputs[0].dtype):
        return zeros_like
    return lambda g: apply(op_of("Complex"), zeros_like(g), g)


@rule("Complex", Masking.LINEAR)
def from_parts(op: ForwardOperation) -> Backward:
    return real, imag
