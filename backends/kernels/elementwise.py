"""Kernels of elementwise arithmetic, and the ways to declare an elementwise kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.backends.host import arrays
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.complex_edges import beside_cuts, with_edges
from unified_api.backends.kernels.namespaces import lax, on_numpy, xp
from unified_api.backends.kernels.requirements import Is, Requirement
from unified_api.backends.kernels.table import (
    EVERY_DTYPE,
    FLOATS,
    REALS,
    Array,
    Directly,
    HostFunction,
    broadcast,
    host_version,
    kernel,
    require_inexact,
    require_same_dtype,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.errors import InvalidArgumentError, InvalidTypeError
from unified_api.core.handle import Handle
from unified_api.core.spec import Spec

_SLOWNESS_OF_FUNCTIONS = 6


def real_only(x: Array) -> Array:
    if dtypes.is_complex(x.dtype):
        raise InvalidTypeError("the input must not be complex; take ua.real or ua.abs of it first")
    return x


def in_float32_at_least(function: Callable[..., Array], *arrays: Array) -> Array:
    """A function of floats of one dtype, broadcast. A 16-bit result is rounded once, at the end."""
    require_same_dtype(*arrays)
    require_inexact(arrays[0])
    return function(*broadcast(*map(widened, arrays))).astype(arrays[0].dtype)


def floating_unary(op_type: str, function: Callable[[Array], Array]) -> None:
    host = Directly(on_numpy(function), FLOATS)
    kernel(op_type, slowness=_SLOWNESS_OF_FUNCTIONS, host=host)(
        lambda x: with_edges(op_type, x, in_float32_at_least(function, beside_cuts(op_type, x)))
    )


def real_unary(op_type: str, function: Callable[[Array], Array]) -> None:
    kernel(op_type, slowness=_SLOWNESS_OF_FUNCTIONS, host=Directly(on_numpy(function), FLOATS))(
        lambda x: in_float32_at_least(function, real_only(x))
    )


def real_binary(op_type: str, function: Callable[[Array, Array], Array]) -> None:
    host = Directly(on_numpy(function), FLOATS)
    kernel(op_type, slowness=_SLOWNESS_OF_FUNCTIONS, host=host)(
        lambda x, y: in_float32_at_least(function, real_only(x), y)
    )


def binary(op_type: str, function: Callable[[Array, Array], Array], **options: Any) -> None:
    # NumPy broadcasts by itself.
    options.setdefault("host", Directly(on_numpy(function), EVERY_DTYPE))

    @kernel(op_type, **options)
    def run(x: Array, y: Array) -> Array:
        require_same_dtype(x, y)
        return function(*broadcast(x, y))


def _into_the_first(ufunc: np.ufunc, x: Spec, y: Spec) -> HostFunction | None:
    def prepare(x: HostArray, y: HostArray) -> arrays.Write:
        return functools.partial(ufunc, x, y, x)

    return (
        prepare
        if x.dtype is y.dtype and x.dtype in REALS and arrays.common_shape(x.shape, y.shape) == x.shape
        else None
    )


binary("Add", xp.add, in_place=functools.partial(_into_the_first, np.add))
binary("Sub", lax.sub, in_place=functools.partial(_into_the_first, np.subtract))
binary("Mul", xp.multiply)
kernel("Neg", host=Directly(np.negative, REALS))(lambda x: lax.neg(x))
kernel("Abs", host=Directly(np.abs, REALS))(lambda x: xp.abs(x))
binary("NextAfter", lambda x, y: lax.nextafter(real_only(x), y))


@kernel("AddN")
def add_n(first: Array, *others: Array) -> Array:
    require_same_dtype(first, *others)
    if any(x.shape != first.shape for x in others):
        raise ValueError("the inputs must have one shape")
    return sum(map(widened, others), widened(first)).astype(first.dtype)


@host_version("AddN", any_size=True)
def _add_n_on_host(first: Spec, *others: Spec) -> HostFunction | None:
    def add_all(a: HostArray, b: HostArray, *rest: HostArray) -> HostArray:
        total = a + b
        for x in rest:
            total += x
        return total

    if first.dtype not in FLOATS or not others or any(x is not first for x in others):
        return None
    return np.add if len(others) == 1 else add_all


@kernel("Sign", host=Directly(np.sign, FLOATS))
def sign(x: Array) -> Array:
    return xp.where(real_only(x) == 0, xp.zeros_like(x), xp.sign(x))


@kernel("ComplexSign")
def complex_sign(x: Array) -> Array:
    # JAX takes the derivative of its own complex sign to be zero.
    magnitude = xp.where(x == 0, 1, lax.abs(x))
    return xp.where(x == 0, 0, lax.complex(lax.real(x) / magnitude, lax.imag(x) / magnitude))


# Division


def _integer_divisor(x: Spec, y: Spec) -> tuple[int, ...]:
    return (1,) if dtypes.is_integer(y.dtype) else ()


def _check_divisor(x: Handle, y: Handle) -> None:
    if not y.numpy().all():
        raise InvalidArgumentError(_NONZERO.message)


_NONZERO = Requirement(
    (1,), Is("nonzero"), InvalidArgumentError, "Integer division by zero; guard the divisor, or cast it to a float."
)
_DIVIDING: dict[str, Any] = {"check": _check_divisor, "checked": _integer_divisor, "requires": lambda x, y: [_NONZERO]}


def _divide_no_nan(x: Array, y: Array) -> Array:
    require_inexact(x)
    return xp.where(y == 0, 0, x / xp.where(y == 0, 1, y))


def _dividend(x: Array) -> Array:
    if x.dtype == dtypes.bool_:
        raise InvalidTypeError("booleans cannot be divided with a remainder; cast them to integers")
    return real_only(x)


def _floor_of_quotient(x: Array, y: Array) -> Array:
    quotient = x / y
    is_ordinary = xp.isfinite(quotient) & xp.isfinite(y)
    return xp.where(is_ordinary, xp.copysign(xp.floor_divide(x, y), quotient), lax.floor(quotient))


def _floor_divide(x: Array, y: Array) -> Array:
    if dtypes.is_integer(_dividend(x).dtype):
        return xp.floor_divide(x, y)
    return in_float32_at_least(_floor_of_quotient, x, y)


def _remainder(x: Array, y: Array) -> Array:
    result = xp.remainder(_dividend(x), y)
    if dtypes.is_integer(x.dtype):
        return result
    # A zero takes the sign of the divisor too. Taking away a zero sets the sign and keeps the derivative.
    zero = lax.stop_gradient(result)
    return xp.where(result == 0, xp.where(y < 0, -(zero - result), result - zero), result)


binary("Div", lax.div, host=Directly(np.divide, FLOATS), **_DIVIDING)
binary("FloorDiv", _floor_divide, **_DIVIDING)
binary("FloorMod", _remainder, **_DIVIDING)
binary("DivNoNan", _divide_no_nan)


def _dividing_on_host(ufunc: np.ufunc, of_floats: Callable[..., Array], x: Spec, y: Spec) -> HostFunction | None:
    def of_integers(x: HostArray, y: HostArray) -> HostArray:
        if np.count_nonzero(y) < y.size:
            raise ZeroDivisionError
        return ufunc(x, y)

    if x.dtype is not y.dtype or x.dtype not in REALS:
        return None
    return on_numpy(of_floats) if x.is_inexact else of_integers


host_version("FloorDiv", any_size=True, checks=True)(
    functools.partial(_dividing_on_host, np.floor_divide, _floor_divide)
)
host_version("FloorMod", any_size=True, checks=True)(functools.partial(_dividing_on_host, np.remainder, _remainder))


def _negated_product_over(a: Array, b: Array, c: Array) -> Array:
    # A large factor times a small one is safe. Two of a kind are kept apart by the division.
    divides_first = (xp.abs(a) > 1) == (xp.abs(b) > 1)
    return -(xp.where(divides_first, a, a * b) / c) * xp.where(divides_first, b, 1)


@kernel("DivGrad")
def div_grad(a: Array, b: Array, c: Array) -> Array:
    """`-a * b / c`, in an order that overflows or underflows only if the result does."""
    return in_float32_at_least(_negated_product_over, a, b, c)


@host_version("DivGrad", any_size=True)
def _div_grad_on_host(a: Spec, b: Spec, c: Spec) -> HostFunction | None:
    def in_float64(a: HostArray, b: HostArray, c: HostArray) -> HostArray:
        return (np.multiply(a, b, dtype=np.float64) / -c).astype(np.float32)

    return in_float64 if a.dtype is b.dtype is c.dtype is dtypes.float32 else None


# Order and rounding

binary("Maximum", lambda x, y: lax.max(real_only(x), y), host=Directly(np.maximum, REALS))
binary("Minimum", lambda x, y: lax.min(real_only(x), y), host=Directly(np.minimum, REALS))


@kernel("ExtremumGrad")
def extremum_grad(g: Array, x: Array, y: Array, *, largest: bool) -> Array:
    """The part of `g` that goes to `x`: all if it wins or is NaN, half at a tie."""
    require_same_dtype(g, x, y)
    require_inexact(g)
    g, x, y = broadcast(g, x, y)
    wins = (x > y if largest else x < y) | xp.isnan(x)
    return xp.where(wins, g, xp.where(x == y, g * 0.5, 0))


@host_version("ExtremumGrad", any_size=True)
def _extremum_grad_on_host(g: Spec, x: Spec, y: Spec, *, largest: bool) -> HostFunction | None:
    beats, loses = (np.greater, np.less) if largest else (np.less, np.greater)

    def run(g: HostArray, x: HostArray, y: HostArray) -> HostArray:
        wins = beats(x, y)
        if (wins | loses(x, y)).all():
            return arrays.kept(wins, g)
        return arrays.select(wins | np.isnan(x), g, arrays.kept(x == y, g * 0.5))

    return run if g.dtype is x.dtype is y.dtype and g.dtype in FLOATS else None


def _rounding(op_type: str, function: Callable[[Array], Array]) -> None:
    kernel(op_type)(lambda x: function(x) if dtypes.is_inexact(x.dtype) else x)


_rounding("Ceil", lambda x: lax.ceil(real_only(x)))
_rounding("Floor", lambda x: lax.floor(real_only(x)))
_rounding("Trunc", lambda x: xp.trunc(real_only(x)))
_rounding("Round", xp.rint)


# Complex numbers


@kernel("Conj")
def conj(x: Array) -> Array:
    if not dtypes.is_complex(x.dtype):
        raise InvalidTypeError("the input must be complex")
    return lax.conj(x)


def _complex(real: Array, imag: Array) -> Array:
    require_inexact(real_only(real))
    return lax.complex(widened(real), widened(imag))


kernel("Real")(lambda x: lax.real(x))
kernel("Imag")(lambda x: xp.imag(x))
binary("Complex", _complex)
