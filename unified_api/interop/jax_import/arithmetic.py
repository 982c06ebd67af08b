"""Primitives that work element by element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from unified_api.core import dtypes
from unified_api.core.handle import Handle, Literal, literal
from unified_api.interop.jax_import.building import broadcast, cast, number, run
from unified_api.interop.jax_import.table import Equation, inlined, left_to_jax, primitive

_SAME_OP = {
    "abs": "Abs", "acos": "Acos", "acosh": "Acosh", "and": "BitwiseAnd",
    "asin": "Asin", "asinh": "Asinh", "atan": "Atan", "atan2": "Atan2", "atanh": "Atanh", "ceil": "Ceil",
    "complex": "Complex", "cos": "Cos", "cosh": "Cosh", "digamma": "Digamma", "eq": "Equal", "erf": "Erf",
    "erf_inv": "Erfinv", "erfc": "Erfc", "exp": "Exp", "expm1": "Expm1", "floor": "Floor", "ge": "GreaterEqual",
    "gt": "Greater", "imag": "Imag", "is_finite": "IsFinite", "le": "LessEqual", "lgamma": "Lgamma", "log": "Log",
    "log1p": "Log1p", "log2": "Log2", "logistic": "Sigmoid", "lt": "Less", "max": "Maximum", "min": "Minimum",
    "ne": "NotEqual", "neg": "Neg", "nextafter": "NextAfter", "not": "Invert", "one_minus_square": "OneMinusSquare",
    "or": "BitwiseOr", "real": "Real", "rsqrt": "Rsqrt", "sin": "Sin", "sinh": "Sinh", "sqrt": "Sqrt",
    "square": "Square", "sub": "Sub", "tan": "Tan", "tanh": "Tanh", "xor": "BitwiseXor",
}  # fmt: skip


@primitive(*_SAME_OP)
def same_op(e: Equation, *inputs: Handle) -> Handle:
    return run(_SAME_OP[e.name], *inputs)


@primitive("copy", "name", passes_keys=True)
def copy(e: Equation, x: Handle) -> Handle:
    return run("Identity", x)


@primitive("add", "add_any")
def add(e: Equation, x: Handle, y: Handle) -> Handle:
    # As XLA does, at the price of a zero's sign.
    return run("Identity", x) if type(y) is Literal and y.numpy() == 0 else run("Add", x, y)


@primitive("device_put", passes_keys=True)
def device_put(e: Equation, *inputs: Handle) -> Sequence[Handle] | None:
    return inputs if all(device is None for device in e["devices"]) else None


@primitive("stop_gradient", passes_keys=True)
def stop_gradient(e: Equation, x: Handle) -> Handle:
    return run("StopGradient", x) if x.spec.is_inexact else x


@primitive("convert_element_type")
def convert(e: Equation, x: Handle) -> Handle:
    if type(x) is Literal and e.spec.is_inexact and dtypes.kind(x.dtype) <= dtypes.kind(e.spec.dtype):
        with np.errstate(over="ignore"):
            return literal(x.numpy().astype(e.spec.dtype).item(), e.spec.dtype)
    return cast(x, e.spec.dtype)


@primitive("mul")
def multiply(e: Equation, x: Handle, y: Handle) -> Handle:
    return run("Mul", cast(x, e.spec.dtype), cast(y, e.spec.dtype))


@primitive("div")
def divide(e: Equation, x: Handle, y: Handle) -> Handle:
    # Our integer division refuses a zero, for which JAX has a value.
    return run("Div" if e.spec.is_inexact else "XlaIntegerDiv", x, y)


@primitive("rem")
def remainder(e: Equation, x: Handle, y: Handle) -> Handle:
    if not e.spec.is_inexact:
        return run("Sub", x, run("Mul", run("XlaIntegerDiv", x, y), y))
    return _odd(lambda size: run("FloorMod", size, run("Abs", y)), x)


@primitive("shift_left", "shift_right_arithmetic", "shift_right_logical")
def shift(e: Equation, x: Handle, y: Handle) -> Handle | None:
    if e.name == "shift_left":
        return run("LeftShift", x, y)
    return run("RightShift", x, y) if (x.dtype in dtypes.SIGNED) == (e.name == "shift_right_arithmetic") else None


@primitive("bitcast_convert_type")
def bitcast(e: Equation, x: Handle) -> Handle:
    return run("Bitcast", x, dtype=e.spec.dtype)


def _odd(of_size: Callable[[Handle], Handle], x: Handle) -> Handle:
    """The odd function that is `of_size` for positive numbers. Not by `Abs`, whose slope at -0.0 is that at 0.0."""
    is_negative = run("SignBit", x)
    result = of_size(run("Select", is_negative, run("Neg", x), x))
    return run("Select", is_negative, run("Neg", result), result)


@primitive("integer_pow")
def integer_power(e: Equation, x: Handle) -> Handle:
    if e["y"] in (1, 2):
        return run("Identity" if e["y"] == 1 else "Square", x)
    return run("IntegerPow", x, exponent=e["y"])


@primitive("pow")
def power(e: Equation, x: Handle, y: Handle) -> Handle | None:
    if type(y) is Literal and y.numpy() in (2, 3, 4):
        return run("IntegerPow", x, exponent=int(y.numpy().real))
    return run("Pow", x, cast(y, x.dtype)) if e.spec.is_inexact else None


@primitive("exp2")
def exp2(e: Equation, x: Handle) -> Handle:
    return run("Pow", number(2, x), x)


@primitive("cbrt")
def cube_root(e: Equation, x: Handle) -> Handle:
    return _odd(lambda size: run("Pow", size, number(1 / 3, x)), x)


@primitive("sign")
def sign(e: Equation, x: Handle) -> Handle:
    return run("ComplexSign" if dtypes.is_complex(x.dtype) else "Sign", x)


@primitive("conj")
def conjugate(e: Equation, x: Handle) -> Handle:
    return run("Conj", cast(x, e.spec.dtype))


@primitive("round")
def rounded(e: Equation, x: Handle) -> Handle:
    nearest_even = run("Round", x)
    if e["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return nearest_even
    whole = run("Trunc", x)
    is_half = run("Equal", run("Abs", run("Sub", x, whole)), number(0.5, x))
    return run("Select", is_half, run("Add", whole, run("Sign", x)), nearest_even)


@primitive("clamp")
def clamp(e: Equation, low: Handle, x: Handle, high: Handle) -> Handle:
    # Not `Maximum`, which shares the gradient at a tie. As in JAX, a bound that is reached takes it from `x`.
    raised = run("Select", run("LessEqual", x, low), low, x)
    return run("Select", run("GreaterEqual", raised, high), high, raised)


@primitive("select_n")
def select(e: Equation, which: Handle, *cases: Handle) -> Handle:
    result = cases[0]
    for at, case in enumerate(cases[1:], 1):
        is_chosen = which if which.dtype == dtypes.bool_ else run("GreaterEqual", which, number(at, which))
        result = run("Select", is_chosen, case, result)
    return result


@primitive("polygamma")
def polygamma(e: Equation, order: Handle, x: Handle) -> Handle | None:
    if type(order) is not Literal:
        return None
    return run("PolygammaOfOrder", x, order=int(order.numpy())) if order.numpy() else run("Digamma", x)


def _horner(x: Any, *coefficients: Any) -> Any:
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], coefficients[-1])


# Each is the primitive's function, but for rounding.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "acospi": lambda x: lax.acos(x) / math.pi,
    "asinpi": lambda x: lax.asin(x) / math.pi,
    "atanpi": lambda x: lax.atan(x) / math.pi,
    "atan2pi": lambda x, y: lax.atan2(x, y) / math.pi,
    "exp2m1": lambda x: lax.expm1(x * math.log(2)),
    "log2p1": lambda x: lax.log1p(x) / math.log(2),
    "fmuladd": lambda x, y, z: x * y + z,
    "polynomial": _horner,
}
# These exist for how they round, so JAX gives the value, and the formula only the gradient.
_SMOOTH_TWINS: dict[str, Callable[..., Any]] = {
    "cospi": lambda x: lax.cos(x * math.pi),
    "sinpi": lambda x: lax.sin(x * math.pi),
    "tanpi": lambda x: lax.tan(x * math.pi),
    "fma": _FORMULAS["fmuladd"],
    "reduce_precision": lambda x: x,
}


@primitive(*_FORMULAS)
def formula(e: Equation, *inputs: Handle) -> Handle:
    return broadcast(inlined(_FORMULAS[e.name], *inputs)[0], e.spec.shape)


@primitive(*_SMOOTH_TWINS)
def with_gradient_of_twin(e: Equation, *inputs: Handle) -> Handle:
    (value,) = left_to_jax(e, [run("StopGradient", x) for x in inputs])
    (twin,) = inlined(_SMOOTH_TWINS[e.name], *inputs)
    zero = run("Sub", run("StopGradient", twin), twin)
    return run("Select", run("IsFinite", twin), run("Sub", value, zero), value)
