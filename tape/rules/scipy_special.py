"""The rule of the special functions that SciPy computes. Each slope is made of others, which gives every order."""

from __future__ import annotations

import math
from collections.abc import Callable

from unified_api.core.errors import UnimplementedError
from unified_api.ops.elementwise import maximum, sign
from unified_api.ops.logic import where
from unified_api.ops.powers import square
from unified_api.ops.scipy_special import scipy_special as f
from unified_api.ops.special import digamma, gammaln, xlogy
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import cos, exp, log1p, sin
from unified_api.tape.registry import ForwardOperation, Masking, rule
from unified_api.tape.rules.shared import Backward, adjoint

# Of the result and the arguments.
Slope = Callable[..., Tensor]
_ERF_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)


def _neighbours(name: str, v: Tensor, x: Tensor, lower: float, higher: float) -> Tensor:
    return lower * f(name, v - 1, x) + higher * f(name, v + 1, x)


def _spherical(name: str, n: Tensor, x: Tensor) -> Tensor:
    return (n * f(name, maximum(n - 1, 0), x) - (n + 1) * f(name, n + 1, x)) / (2 * n + 1)


def _t_density(df: Tensor, t: Tensor) -> Tensor:
    return exp(-f("betaln", df / 2, 0.5) - (df + 1) / 2 * log1p(square(t) / df) - xlogy(0.5, df))


def _rgamma(y: Tensor, x: Tensor) -> Tensor:
    # At the poles of gamma the plain formula is 0 times infinity, so the left half is reflected.
    reflected = f("gamma", 1 - x) * (cos(math.pi * x) - digamma(1 - x) * sin(math.pi * x) / math.pi)
    return where(x > 0, -y * digamma(x), reflected)


# The slope by each argument; None where none is known, as by the order of a Bessel function.
SLOPES: dict[str, tuple[Slope | None, ...]] = {
    "jv": (None, lambda y, v, x: _neighbours("jv", v, x, 0.5, -0.5)),
    "yv": (None, lambda y, v, x: _neighbours("yv", v, x, 0.5, -0.5)),
    "iv": (None, lambda y, v, x: _neighbours("iv", v, x, 0.5, 0.5)),
    "kv": (None, lambda y, v, x: _neighbours("kv", v, x, -0.5, -0.5)),
    "ive": (None, lambda y, v, x: _neighbours("ive", v, x, 0.5, 0.5) - sign(x) * y),
    "kve": (None, lambda y, v, x: _neighbours("kve", v, x, -0.5, -0.5) + y),
    "hankel1": (None, lambda y, v, z: _neighbours("hankel1", v, z, 0.5, -0.5)),
    "hankel2": (None, lambda y, v, z: _neighbours("hankel2", v, z, 0.5, -0.5)),
    "spherical_jn": (None, lambda y, n, x: _spherical("spherical_jn", n, x)),
    "spherical_yn": (None, lambda y, n, x: _spherical("spherical_yn", n, x)),
    "gamma": (lambda y, x: y * digamma(x),),
    "rgamma": (_rgamma,),
    "beta": (lambda y, a, b: y * (digamma(a) - digamma(a + b)), lambda y, a, b: y * (digamma(b) - digamma(a + b))),
    "betaln": (lambda y, a, b: digamma(a) - digamma(a + b), lambda y, a, b: digamma(b) - digamma(a + b)),
    "poch": (lambda y, z, m: y * (digamma(z + m) - digamma(z)), lambda y, z, m: y * digamma(z + m)),
    "binom": (
        lambda y, n, k: y * (digamma(n + 1) - digamma(n - k + 1)),
        lambda y, n, k: y * (digamma(n - k + 1) - digamma(k + 1)),
    ),
    "gammaincinv": (None, lambda y, a, p: exp(gammaln(a) + y - xlogy(a - 1, y))),
    "betaincinv": (None, None, lambda y, a, b, p: exp(f("betaln", a, b) - xlogy(a - 1, y) - xlogy(b - 1, 1 - y))),
    "stdtr": (None, lambda y, df, t: _t_density(df, t)),
    "stdtrit": (None, lambda y, df, p: 1 / _t_density(df, y)),
    "erf": (lambda y, z: _ERF_SLOPE_AT_ZERO * exp(-square(z)),),
    "erfc": (lambda y, z: -_ERF_SLOPE_AT_ZERO * exp(-square(z)),),
    "erfi": (lambda y, z: _ERF_SLOPE_AT_ZERO * exp(square(z)),),
    "erfcx": (lambda y, z: 2 * z * y - _ERF_SLOPE_AT_ZERO,),
    "erfcinv": (lambda y, x: -exp(square(y)) / _ERF_SLOPE_AT_ZERO,),
    "dawsn": (lambda y, z: 1 - 2 * z * y,),
    "wofz": (lambda y, z: 1j * _ERF_SLOPE_AT_ZERO - 2 * z * y,),
    "lambertw": (lambda y, z: exp(-y) / (1 + y),),
    "expi": (lambda y, x: exp(x) / x,),
    "exp1": (lambda y, x: -exp(-x) / x,),
    "expn": (None, lambda y, n, x: -where(n < 1, y * (1 + 1 / x), f("expn", maximum(n - 1, 0), x))),
    "ellipk": (lambda y, m: math.pi / 8 * f("hyp2f1", 1.5, 1.5, 2, m),),
    "ellipe": (lambda y, m: -math.pi / 8 * f("hyp2f1", 0.5, 1.5, 2, m),),
    "hyp1f1": (None, None, lambda y, a, b, x: a / b * f("hyp1f1", a + 1, b + 1, x)),
    "hyp2f1": (None, None, None, lambda y, a, b, c, x: a * b / c * f("hyp2f1", a + 1, b + 1, c + 1, x)),
}


@rule("SciPySpecial", Masking.ELEMENTWISE)
def special_function(op: ForwardOperation) -> Backward:
    name, values = op.attrs["function"], (*op.outputs, *op.inputs)

    def by_argument(position: int, slope: Slope | None) -> Callable[[Tensor], Tensor]:
        def backward(g: Tensor) -> Tensor:
            if slope is None:
                raise UnimplementedError(
                    f"scipy.special.{name} has no derivative by its argument {position}, which a tape is recording. "
                    "Pass that argument through ua.stop_gradient, or give the function a ua.custom_gradient."
                )
            return g * adjoint(slope(*values))

        return backward

    return tuple([by_argument(*pair) for pair in enumerate(SLOPES.get(name, [None] * len(op.inputs)))])
