"""The rule of the special functions that SciPy computes. Each slope is made of others, which gives every order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from unified_api.core.errors import UnimplementedError
from unified_api.ops.elementwise import divide_no_nan, maximum, sign
from unified_api.ops.logic import isinf, where
from unified_api.ops.powers import square
from unified_api.ops.scipy_special import scipy_special as f
from unified_api.ops.shape_derivatives import shape_derivative
from unified_api.ops.special import digamma, xlogy
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import cos, exp, log1p, sin
from unified_api.tape.registry import ForwardOperation, Masking, rule
from unified_api.tape.rules.shape_derivatives import beta_density, gamma_density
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


def _t_by_degrees(y: Tensor, df: Tensor, t: Tensor) -> Tensor:
    """A tail is half of `betainc(df / 2, 1 / 2, df / (df + t²))`."""
    by_shape = sign(t) * shape_derivative((1, 0), df / 2, 0.5, df / (df + square(t))) / 4
    # Near zero the slope is linear in `t`, which the product above hides from the next derivative.
    near = t * _t_density(df, t) * (digamma((df + 1) / 2) - digamma(df / 2) - 1 / df) / 2
    return where(square(t) < 1e-10, near, where(isinf(t), 0, -by_shape - t * _t_density(df, t) / (2 * df)))


def _f_density(y: Tensor, m: Tensor, n: Tensor, x: Tensor) -> Tensor:
    return beta_density(m / 2, n / 2, m * x / (m * x + n)) * m * n / square(m * x + n)


def _f_by_degrees(position: int, y: Tensor, m: Tensor, n: Tensor, x: Tensor) -> Tensor:
    by_shape = shape_derivative((1 - position, position), m / 2, n / 2, 1 / (1 + n / (m * x))) / 2
    return by_shape + where((x == 0) | isinf(x), 0, x * _f_density(y, m, n, x) / (-n if position else m))


def _ellipkinc_by_m(y: Tensor, phi: Tensor, m: Tensor) -> Tensor:
    edge = sin(2 * phi) / (4 * (1 - m * square(sin(phi))) ** 0.5)
    return (f("ellipeinc", phi, m) / (2 * m) - edge) / (1 - m) - y / (2 * m)


def _lower(name: str, degree: Tensor, *arguments: Tensor) -> Tensor:
    return where(degree == 0, 0, f(name, degree - 1, *arguments))


def _digamma_rise(z: Tensor, m: Tensor) -> Tensor:
    """`digamma(z + m) - digamma(z)`, by the asymptotic series where that difference would lose its digits."""
    series = log1p(m / z) + m / z / (z + m) * (0.5 + (1 / z + 1 / (z + m)) / 12)
    return where((z > 1000) & (z + m > 1000), series, digamma(z + m) - digamma(z))


def _erfcx_slope(y: Tensor, z: Tensor) -> Tensor:
    """Far to the right the two terms cancel, and the start of the asymptotic series takes their place."""
    is_far = (abs(z) > (300 if z.real.itemsize == 8 else 10)) & (z.real >= 0)
    u = 1 / (2 * square(z))
    return where(is_far, -_ERF_SLOPE_AT_ZERO * u * (1 - 3 * u * (1 - 5 * u)), 2 * z * y - _ERF_SLOPE_AT_ZERO)


def _binomial_step(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    """How fast the chance of more than `k` successes grows with `p`."""
    return where((k >= 0) & (k < n), n * f("_binom_pmf", k, n - 1, p), 0)


def _of_complement(slopes: Sequence[Slope]) -> tuple[Slope, ...]:
    return tuple([lambda *values, slope=slope: -slope(*values) for slope in slopes])


def _of_inverse(slopes: Sequence[Slope]) -> tuple[Slope, ...]:
    """Of a quantile, from those of the distribution function, by the implicit function theorem."""

    def by_shape(slope: Slope, y: Tensor, *arguments: Tensor) -> Tensor:
        moved = slope(arguments[-1], *arguments[:-1], y)
        # The ends of the support stay where they are.
        return where((arguments[-1] == 0) | (arguments[-1] == 1), 0, -moved * by_probability(y, *arguments))

    def by_probability(y: Tensor, *arguments: Tensor) -> Tensor:
        return 1 / slopes[-1](arguments[-1], *arguments[:-1], y)

    return (*[functools.partial(by_shape, slope) for slope in slopes[:-1]], by_probability)


# Of distribution functions, by each shape and then by the point.
_BETA: tuple[Slope, ...] = (
    lambda y, *arguments: shape_derivative((1, 0), *arguments),
    lambda y, *arguments: shape_derivative((0, 1), *arguments),
    lambda y, *arguments: beta_density(*arguments),
)
_GAMMA: tuple[Slope, ...] = (lambda y, a, x: shape_derivative((1,), a, x), lambda y, a, x: gamma_density(a, x))
_STUDENT: tuple[Slope, ...] = (_t_by_degrees, lambda y, df, t: _t_density(df, t))
_FISHER: tuple[Slope, ...] = (functools.partial(_f_by_degrees, 0), functools.partial(_f_by_degrees, 1), _f_density)
_NONCENTRAL: tuple[Any, ...] = (
    lambda y, x, df, nc: f("_ncx2_pdf", x, df, nc),
    None,
    lambda y, x, df, nc: -f("_ncx2_pdf", x, df + 2, nc),
)
_NEGATIVE_BINOMIAL: tuple[Any, ...] = (
    None,
    lambda y, k, n, p: shape_derivative((1, 0), n, k + 1, p),
    lambda y, k, n, p: beta_density(n, k + 1, p),
)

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
    "struve": (None, lambda y, v, x: f("struve", v - 1, x) - divide_no_nan(v * y, x)),
    "spherical_jn": (None, lambda y, n, x: _spherical("spherical_jn", n, x)),
    "spherical_yn": (None, lambda y, n, x: _spherical("spherical_yn", n, x)),
    "gamma": (lambda y, x: y * digamma(x),),
    "loggamma": (lambda y, z: f("psi", z),),
    "rgamma": (_rgamma,),
    "beta": (lambda y, a, b: -y * _digamma_rise(a, b), lambda y, a, b: -y * _digamma_rise(b, a)),
    "betaln": (lambda y, a, b: -_digamma_rise(a, b), lambda y, a, b: -_digamma_rise(b, a)),
    "poch": (lambda y, z, m: y * _digamma_rise(z, m), lambda y, z, m: y * digamma(z + m)),
    "binom": (
        lambda y, n, k: y * (digamma(n + 1) - digamma(n - k + 1)),
        lambda y, n, k: y * (digamma(n - k + 1) - digamma(k + 1)),
    ),
    "betainc": _BETA,
    "betaincc": _of_complement(_BETA),
    "betaincinv": _of_inverse(_BETA),
    "betainccinv": _of_inverse(_of_complement(_BETA)),
    "gammainc": _GAMMA,
    "gammaincc": _of_complement(_GAMMA),
    "gammaincinv": _of_inverse(_GAMMA),
    "gammainccinv": _of_inverse(_of_complement(_GAMMA)),
    "stdtr": _STUDENT,
    "stdtrit": _of_inverse(_STUDENT),
    "fdtr": _FISHER,
    "fdtrc": _of_complement(_FISHER),
    "fdtri": _of_inverse(_FISHER),
    "erf": (lambda y, z: _ERF_SLOPE_AT_ZERO * exp(-square(z)),),
    "erfc": (lambda y, z: -_ERF_SLOPE_AT_ZERO * exp(-square(z)),),
    "erfi": (lambda y, z: _ERF_SLOPE_AT_ZERO * exp(square(z)),),
    "erfcx": (_erfcx_slope,),
    "erfcinv": (lambda y, x: -exp(square(y)) / _ERF_SLOPE_AT_ZERO,),
    "dawsn": (lambda y, z: 1 - 2 * z * y,),
    "wofz": (lambda y, z: -1j * _erfcx_slope(y, -1j * z),),
    "lambertw": (lambda y, z, k: exp(-y) / (1 + y), None),
    "ndtri_exp": (lambda y, x: exp(x + square(y) / 2) * math.sqrt(2 * math.pi),),
    "owens_t": (
        lambda y, h, a: -exp(-square(h) / 2) * f("erf", a * h / math.sqrt(2)) / math.sqrt(8 * math.pi),
        lambda y, h, a: exp(-square(h) * (1 + square(a)) / 2) / (2 * math.pi * (1 + square(a))),
    ),
    "sindg": (lambda y, x: math.radians(1) * f("cosdg", x),),
    "cosdg": (lambda y, x: -math.radians(1) * f("sindg", x),),
    "tandg": (lambda y, x: math.radians(1) * (1 + square(y)),),
    "cosm1": (lambda y, x: -sin(x),),
    "powm1": (lambda y, x, p: p * x ** (p - 1), lambda y, x, p: xlogy(y + 1, x)),
    "pseudo_huber": (lambda y, d, r: square(y / d) / (d + y / d), lambda y, d, r: r * d / (d + y / d)),
    "expi": (lambda y, x: exp(x) / x,),
    "exp1": (lambda y, x: -exp(-x) / x,),
    "expn": (None, lambda y, n, x: -where(n < 1, y * (1 + 1 / x), f("expn", maximum(n - 1, 0), x))),
    "eval_genlaguerre": (None, None, lambda y, n, a, x: -_lower("eval_genlaguerre", n, a + 1, x)),
    "eval_gegenbauer": (None, None, lambda y, n, a, x: 2 * a * _lower("eval_gegenbauer", n, a + 1, x)),
    "eval_jacobi": (
        None,
        None,
        None,
        lambda y, n, a, b, x: (n + a + b + 1) / 2 * _lower("eval_jacobi", n, a + 1, b + 1, x),
    ),
    "ellipkinc": (lambda y, phi, m: (1 - m * square(sin(phi))) ** -0.5, _ellipkinc_by_m),
    "ellipeinc": (
        lambda y, phi, m: (1 - m * square(sin(phi))) ** 0.5,
        lambda y, phi, m: (y - f("ellipkinc", phi, m)) / (2 * m),
    ),
    "ellipk": (lambda y, m: math.pi / 8 * f("hyp2f1", 1.5, 1.5, 2, m),),
    "ellipe": (lambda y, m: -math.pi / 8 * f("hyp2f1", 0.5, 1.5, 2, m),),
    "ellipkm1": (lambda y, p: (y * p - f("ellipe", 1 - p)) / (2 * p * (1 - p)),),
    "hyp0f1": (None, lambda y, b, x: f("hyp0f1", b + 1, x) / b),
    "hyperu": (None, None, lambda y, a, b, x: -a * f("hyperu", a + 1, b + 1, x)),
    "hyp1f1": (None, None, lambda y, a, b, x: a / b * f("hyp1f1", a + 1, b + 1, x)),
    "hyp2f1": (None, None, None, lambda y, a, b, c, x: a * b / c * f("hyp2f1", a + 1, b + 1, c + 1, x)),
    # Those with which `scipy.stats` computes.
    "_beta_pdf": (
        lambda y, x, a, b: y * (divide_no_nan(a - 1, x) - divide_no_nan(b - 1, 1 - x)),
        lambda y, x, a, b: xlogy(y, x) + y * (digamma(a + b) - digamma(a)),
        lambda y, x, a, b: xlogy(y, 1 - x) + y * (digamma(a + b) - digamma(b)),
    ),
    "_binom_pmf": (None, None, lambda y, k, n, p: _binomial_step(k - 1, n, p) - _binomial_step(k, n, p)),
    "_binom_cdf": (None, None, lambda y, k, n, p: -_binomial_step(k, n, p)),
    "_binom_sf": (None, None, lambda y, k, n, p: _binomial_step(k, n, p)),
    "_nbinom_pmf": (
        None,
        lambda y, k, n, p: xlogy(y, p) + y * (digamma(n + k) - digamma(n)),
        lambda y, k, n, p: n / p * (y - where(k > 0, f("_nbinom_pmf", maximum(k - 1, 0), n + 1, p), 0)),
    ),
    "_nbinom_cdf": _NEGATIVE_BINOMIAL,
    "_nbinom_sf": (None, *_of_complement(_NEGATIVE_BINOMIAL[1:])),
    "chndtr": _NONCENTRAL,
    "_ncx2_sf": (*_of_complement(_NONCENTRAL[:1]), None, *_of_complement(_NONCENTRAL[2:])),
    "_ncx2_pdf": (
        lambda y, x, df, nc: ((df - 2 - x) * y + nc * f("_ncx2_pdf", x, df + 2, nc)) / (2 * x),
        None,
        lambda y, x, df, nc: (f("_ncx2_pdf", x, df + 2, nc) - y) / 2,
    ),
    "_skewnorm_cdf": (  # SciPy calls it with a loc of 0 and a scale of 1
        lambda y, x, loc, scale, a: exp(-square(x) / 2) * f("erfc", -a * x / math.sqrt(2)) / math.sqrt(2 * math.pi),
        None,
        None,
        lambda y, x, loc, scale, a: -exp(-square(x) * (1 + square(a)) / 2) / (math.pi * (1 + square(a))),
    ),
    "_cauchy_ppf": (lambda y, p, loc, scale: math.pi * (scale + square(y - loc) / scale), None, None),
    "_cauchy_isf": (lambda y, p, loc, scale: -math.pi * (scale + square(y - loc) / scale), None, None),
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
