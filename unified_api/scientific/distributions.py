"""The common distributions of `scipy.stats`, in their standard form. JAX has a few more."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from unified_api.ops.convert import promote
from unified_api.ops.elementwise import abs, floor
from unified_api.ops.logic import isfinite, logical_and, nan_unless, where
from unified_api.ops.nn.activations import softplus
from unified_api.ops.powers import square
from unified_api.ops.scipy_special import scipy_special
from unified_api.ops.special import erf, erfinv, expit, gammaln, log_ndtr, logit, ndtr, xlogy
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import atan2, exp, expm1, log, log1p, sin, tan
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.imported import in_jax
from unified_api.scientific.special import xlog1py

# Of the standardised point and the shape parameters.
Formula = Callable[..., Any]
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _special(name: str, *arguments: Any) -> Any:
    """One of JAX's special functions."""
    return in_jax(f"scipy.special.{name}", *arguments)


def _all_positive(*shapes: Tensor) -> Any:
    return functools.reduce(logical_and, [shape > 0 for shape in shapes]) if shapes else True


@dataclass(frozen=True)
class _Family:
    """A distribution with `loc` and, unless it is discrete, `scale`."""

    shapes: str
    support: tuple[float, float]
    logpdf: Formula
    cdf: Formula | None = None
    sf: Formula | None = None
    ppf: Formula | None = None
    # Where the logarithm of `cdf` or `sf` would underflow.
    logcdf: Formula | None = None
    logsf: Formula | None = None
    isf: Formula | None = None
    is_discrete: bool = False
    is_valid: Formula = _all_positive

    def register(self, name: str) -> None:
        density = "pmf" if self.is_discrete else "pdf"
        methods: dict[str, Formula] = {f"log{density}": self._logpdf, density: lambda *given: exp(self._logpdf(*given))}
        if self.cdf is not None:
            for method in ("cdf", "sf", "logcdf", "logsf"):
                methods[method] = functools.partial(self._probability, method)
        for method, inverse, ends in (("ppf", self.ppf, self.support), ("isf", self.isf, self.support[::-1])):
            if inverse is not None:
                methods[method] = functools.partial(_quantile, inverse, ends)
        for method, function in methods.items():
            Namespace(f"scipy.stats.{name}", __name__).add(method, functools.partial(self._call, function))

    def _call(self, function: Formula, x: Any, /, *parameters: Any, **named: Any) -> Any:
        names = [*self.shapes.split(), "loc", *([] if self.is_discrete else ["scale"])]
        given = dict(zip(names, parameters, strict=False))
        if len(parameters) > len(names) or not named.keys() <= set(names) - set(given):
            raise TypeError(f"this distribution's parameters are {', '.join(names)}, each at most once.")
        given = {"loc": 0, "scale": 1, **given, **named}
        if missing := [name for name in names if name not in given]:
            raise TypeError(f"this distribution needs the parameters {', '.join(missing)}.")
        x, loc, scale, *shapes = promote(
            x, *[given[name] for name in ("loc", "scale", *self.shapes.split())], floating=True
        )
        return nan_unless((scale > 0) & self.is_valid(*shapes), function(x, loc, scale, *shapes))

    def _logpdf(self, x: Tensor, loc: Tensor, scale: Tensor, *shapes: Tensor) -> Tensor:
        z = (x - loc) / scale
        inside = self.logpdf(z, *shapes) - log(scale)
        if self.support == _LINE:
            return inside  # type: ignore[no-any-return]
        is_outside = (z < self.support[0]) | (z > self.support[1]) | (z == math.inf)
        return where(is_outside | (floor(z) < z) if self.is_discrete else is_outside, -math.inf, inside)

    def _probability(self, method: str, x: Tensor, loc: Tensor, scale: Tensor, *shapes: Tensor) -> Tensor:
        z = (x - loc) / scale
        z = floor(z) if self.is_discrete else z
        formula, ends = getattr(self, method), [0.0, 1.0] if "cdf" in method else [1.0, 0.0]
        if method.startswith("log"):
            ends = [0.0 if end else -math.inf for end in ends]
        if formula is None:
            assert self.cdf is not None and self.sf is not None
            own, other = [f(z, *shapes) for f in ((self.cdf, self.sf) if method == "logcdf" else (self.sf, self.cdf))]
            inside = where(other < 0.5, log1p(-other), log(own))
        else:
            inside = formula(z, *shapes)
        is_before = z < self.support[0] if self.is_discrete else z <= self.support[0]
        return where(is_before, ends[0], where(z >= self.support[1], ends[1], inside))


def _quantile(
    inverse: Formula, ends: tuple[float, float], q: Tensor, loc: Tensor, scale: Tensor, *shapes: Tensor
) -> Tensor:
    z = where(q == 0, ends[0], where(q == 1, ends[1], inverse(q, *shapes)))
    return nan_unless(_is_probability(q), loc + scale * z)


_LINE, _HALF_LINE, _UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)


def _reflected(formula: Formula | None) -> Formula | None:
    return formula and (lambda z, *shapes: formula(-z, *shapes))


def _symmetric(shapes: str, logpdf: Formula, cdf: Formula, ppf: Formula, logcdf: Formula | None = None) -> _Family:
    return _Family(
        shapes, _LINE, logpdf, cdf, _reflected(cdf), ppf, logcdf, _reflected(logcdf), lambda *given: -ppf(*given)
    )


def _ndtri(q: Tensor) -> Any:
    return _special("ndtri", q)


def _normal(z: Tensor) -> Tensor:
    return -square(z) / 2 - _LOG_ROOT_TWO_PI


def _student(z: Tensor, df: Tensor) -> Tensor:
    finite = -scipy_special("betaln", df / 2, 0.5) - log(df) / 2 - (df + 1) / 2 * log1p(square(z) / df)
    return where(df == math.inf, _normal(z), finite)


def _gamma(z: Tensor, a: Tensor) -> Tensor:
    return xlogy(a - 1, z) - z - gammaln(a)


def _log_binomial(n: Any, k: Any) -> Tensor:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _binomial_tail(k: Tensor, n: Tensor, p: Tensor, is_upper: bool) -> Tensor:
    inside = scipy_special("betainc", k + 1, n - k, p) if is_upper else scipy_special("betainc", n - k, k + 1, 1 - p)
    return where(k >= n, 0.0 if is_upper else 1.0, inside)


def _beta_binomial(k: Tensor, n: Tensor, a: Tensor, b: Tensor) -> Tensor:
    inside = _log_binomial(n, k) + scipy_special("betaln", k + a, n - k + b) - scipy_special("betaln", a, b)
    return where(k > n, -math.inf, inside)


def _is_count(n: Tensor) -> Tensor:
    return (n >= 0) & (n == floor(n))


def _is_probability(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


_FAMILIES = {
    "norm": _symmetric("", _normal, ndtr, _ndtri, log_ndtr),
    "t": _symmetric(
        "df", _student, lambda z, df: scipy_special("stdtr", df, z), lambda q, df: scipy_special("stdtrit", df, q)
    ),
    "cauchy": _symmetric(
        "",
        lambda z: -log1p(square(z)) - math.log(math.pi),
        lambda z: atan2(1, -z) / math.pi,
        lambda q: where(q < 0.5, -1 / tan(math.pi * q), 1 / tan(math.pi * (1 - q))),
    ),
    "laplace": _symmetric(
        "",
        lambda z: -abs(z) - math.log(2),
        lambda z: where(z > 0, 1 - exp(-z) / 2, exp(z) / 2),
        lambda q: where(q > 0.5, -log(2 - 2 * q), log(2 * q)),
    ),
    "logistic": _symmetric("", lambda z: -softplus(z) - softplus(-z), expit, logit, lambda z: -softplus(-z)),
    "uniform": _Family("", _UNIT, lambda z: 0 * z, lambda z: z, lambda z: 1 - z, lambda q: q),
    "expon": _Family(
        "", _HALF_LINE, lambda z: -z, lambda z: -expm1(-z), lambda z: exp(-z), lambda q: -log1p(-q), logsf=lambda z: -z
    ),
    "gumbel_r": _Family(
        "",
        _LINE,
        lambda z: -z - exp(-z),
        lambda z: exp(-exp(-z)),
        lambda z: -expm1(-exp(-z)),
        lambda q: -log(-log(q)),
        lambda z: -exp(-z),
    ),
    "gumbel_l": _Family(
        "",
        _LINE,
        lambda z: z - exp(z),
        lambda z: -expm1(-exp(z)),
        lambda z: exp(-exp(z)),
        lambda q: log(-log1p(-q)),
        logsf=lambda z: -exp(z),
    ),
    "vonmises": _Family(
        "kappa",
        _LINE,
        lambda z, kappa: -2 * kappa * square(sin(z / 2)) - log(2 * math.pi * scipy_special("ive", 0, kappa)),
        is_valid=lambda kappa: kappa >= 0,
    ),
    "gennorm": _Family("beta", _LINE, lambda z, beta: log(beta / 2) - gammaln(1 / beta) - abs(z) ** beta),
    "skewnorm": _Family("a", _LINE, lambda z, a: math.log(2) + _normal(z) + log_ndtr(a * z), is_valid=isfinite),
    "halfcauchy": _Family(
        "",
        _HALF_LINE,
        lambda z: math.log(2 / math.pi) - log1p(square(z)),
        lambda z: 2 / math.pi * atan2(z, 1),
        lambda z: 2 / math.pi * atan2(1, z),
        lambda q: tan(math.pi / 2 * q),
    ),
    "rayleigh": _Family(
        "",
        _HALF_LINE,
        lambda z: log(z) - square(z) / 2,
        lambda z: -expm1(-square(z) / 2),
        lambda z: exp(-square(z) / 2),
        lambda q: (-2 * log1p(-q)) ** 0.5,
        logsf=lambda z: -square(z) / 2,
    ),
    "pareto": _Family(
        "b",
        (1.0, math.inf),
        lambda z, b: log(b) - (b + 1) * log(z),
        lambda z, b: 1 - z**-b,
        lambda z, b: z**-b,
        lambda q, b: (1 - q) ** (-1 / b),
    ),
    "halfnorm": _Family(
        "",
        _HALF_LINE,
        lambda z: _normal(z) + math.log(2),
        lambda z: erf(z * math.sqrt(0.5)),
        lambda z: 2 * ndtr(-z),
        lambda q: math.sqrt(2) * erfinv(q),
    ),
    "lognorm": _Family(
        "s",
        _HALF_LINE,
        lambda z, s: where(z == 0, -math.inf, _normal(log(z) / s) - log(s * z)),
        lambda z, s: ndtr(log(z) / s),
        lambda z, s: ndtr(-log(z) / s),
        lambda q, s: exp(s * _ndtri(q)),
        lambda z, s: log_ndtr(log(z) / s),
        lambda z, s: log_ndtr(-log(z) / s),
    ),
    "weibull_min": _Family(
        "c",
        _HALF_LINE,
        lambda z, c: log(c) + xlogy(c - 1, z) - z**c,
        lambda z, c: -expm1(-(z**c)),
        lambda z, c: exp(-(z**c)),
        lambda q, c: (-log1p(-q)) ** (1 / c),
        logsf=lambda z, c: -(z**c),
    ),
    "gamma": _Family(
        "a",
        _HALF_LINE,
        _gamma,
        lambda z, a: _special("gammainc", a, z),
        lambda z, a: _special("gammaincc", a, z),
        lambda q, a: scipy_special("gammaincinv", a, q),
    ),
    "chi2": _Family(
        "df",
        _HALF_LINE,
        lambda z, df: _gamma(z / 2, df / 2) - math.log(2),
        lambda z, df: _special("gammainc", df / 2, z / 2),
        lambda z, df: _special("gammaincc", df / 2, z / 2),
        lambda q, df: 2 * scipy_special("gammaincinv", df / 2, q),
    ),
    "invgamma": _Family(
        "a",
        _HALF_LINE,
        lambda z, a: where(z == 0, -math.inf, -(a + 1) * log(z) - 1 / z - gammaln(a)),
        lambda z, a: _special("gammaincc", a, 1 / z),
        lambda z, a: _special("gammainc", a, 1 / z),
    ),
    "beta": _Family(
        "a b",
        _UNIT,
        lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - scipy_special("betaln", a, b),
        lambda z, a, b: scipy_special("betainc", a, b, z),
        lambda z, a, b: scipy_special("betainc", b, a, 1 - z),
        lambda q, a, b: scipy_special("betaincinv", a, b, q),
    ),
    "poisson": _Family(
        "mu",
        _HALF_LINE,
        lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
        lambda k, mu: _special("gammaincc", k + 1, mu),
        lambda k, mu: _special("gammainc", k + 1, mu),
        is_discrete=True,
        is_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": _Family(
        "p",
        _UNIT,
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        lambda k, p: 1 - p,
        lambda k, p: p,
        is_discrete=True,
        is_valid=_is_probability,
    ),
    "binom": _Family(
        "n p",
        _HALF_LINE,
        lambda k, n, p: where(k > n, -math.inf, _log_binomial(n, k) + xlogy(k, p) + xlog1py(n - k, -p)),
        functools.partial(_binomial_tail, is_upper=False),
        functools.partial(_binomial_tail, is_upper=True),
        is_discrete=True,
        is_valid=lambda n, p: _is_count(n) & _is_probability(p),
    ),
    "betabinom": _Family(
        "n a b", _HALF_LINE, _beta_binomial, is_discrete=True, is_valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0)
    ),
    "geom": _Family(
        "p",
        (1.0, math.inf),
        lambda k, p: xlog1py(k - 1, -p) + log(p),
        lambda k, p: -expm1(k * log1p(-p)),
        lambda k, p: exp(k * log1p(-p)),
        logsf=lambda k, p: k * log1p(-p),
        is_discrete=True,
        is_valid=lambda p: (p > 0) & (p <= 1),
    ),
    "nbinom": _Family(
        "n p",
        _HALF_LINE,
        lambda k, n, p: _log_binomial(n + k - 1, k) + n * log(p) + xlog1py(k, -p),
        lambda k, n, p: scipy_special("betainc", n, k + 1, p),
        lambda k, n, p: scipy_special("betainc", k + 1, n, 1 - p),
        is_discrete=True,
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
}
for _name, _family in _FAMILIES.items():
    _family.register(_name)
