"""`scipy.special`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops import special
from unified_api.ops.convert import apply, as_floating, cast, promote
from unified_api.ops.data_types import finfo
from unified_api.ops.elementwise import abs
from unified_api.ops.logic import nan_unless, where
from unified_api.ops.nn import activations
from unified_api.ops.powers import pow, square
from unified_api.ops.scipy_special import scipy_special
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp, expm1, log, log1p
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.imported import in_jax
from unified_api.scientific.operands import are_concrete, value_of
from unified_api.tape.rules.scipy_special import SLOPES

scipy = Namespace("scipy.special", __name__)
# The ufuncs behind `scipy.stats`, and behind the functions of `scipy.special` that are written in Python.
private = Namespace("scipy.special._ufuncs", __name__)


def _if_real(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        tensors = promote(*arguments, floating=True)
        return NotImplemented if dtypes.is_complex(tensors[0].dtype) else function(*tensors)

    return run


def _halves(*operands: Any) -> list[Tensor]:
    return [x / 2 for x in promote(*operands, floating=True)]


def _lambertw(z: Any, k: Any = 0) -> Tensor:
    return scipy_special("lambertw", as_floating(z) + 0j, k)


for _name in ("entr", "erf", "erfc", "erfinv", "expit", "gammaln", "log_ndtr", "logit", "ndtr", "xlogy"):
    scipy.add(_name, _if_real(getattr(special, _name)))
scipy.add("loggamma", _if_real(lambda x: nan_unless(x >= 0, special.gammaln(x))))
scipy.add("psi", _if_real(special.digamma))
scipy.borrow("logsumexp", special)

for _name in SLOPES.keys() - {"hankel1", "hankel2", "ive", "lambertw", "wofz"}:
    (private if _name.startswith("_") else scipy).add(_name, functools.partial(scipy_special, _name))
scipy.add("hankel1", lambda v, z: scipy_special("hankel1", v, as_floating(z) + 0j))
scipy.add("hankel2", lambda v, z: scipy_special("hankel2", v, as_floating(z) + 0j))
scipy.add("wofz", lambda z: scipy_special("wofz", as_floating(z) + 0j))
scipy.add("lambertw", _lambertw)
private.add("_lambertw", lambda z, k, tol: _lambertw(z + np.zeros(np.shape(tol), np.int8), k))
private.add("_zeta", functools.partial(in_jax, "scipy.special.zeta"))
# Scaled by the real part of its argument, it has no complex derivative.
scipy.add("ive", _if_real(functools.partial(scipy_special, "ive")))
for _family in "jyik":
    for _order in (0, 1):
        scipy.add(f"{_family}{_order}", functools.partial(scipy_special, f"{_family}v", _order))
        if _family in "ik":
            scipy.add(f"{_family}{_order}e", functools.partial(scipy_special, f"{_family}ve", _order))
scipy.add("yn", lambda n, x: scipy_special("yv", np.trunc(n), x))
scipy.add("kn", lambda n, x: scipy_special("kv", np.trunc(n), x))

scipy.add("chdtr", lambda v, x: scipy_special("gammainc", *_halves(v, x)))
scipy.add("chdtrc", lambda v, x: scipy_special("gammaincc", *_halves(v, x)))
private.add("_beta_ppf", lambda p, a, b: scipy_special("betaincinv", a, b, p))
scipy.add("chdtri", lambda v, p: 2 * scipy_special("gammainccinv", *_halves(v), p))
scipy.add("pdtr", lambda k, m: scipy_special("gammaincc", np.floor(k) + 1, m))
scipy.add("pdtrc", lambda k, m: scipy_special("gammainc", np.floor(k) + 1, m))
scipy.add("expm1", expm1)
scipy.add("log1p", log1p)
scipy.add("cbrt", lambda x: in_jax("numpy.cbrt", x))
scipy.add("exp2", lambda x: pow(2.0, x))
scipy.add("exp10", lambda x: pow(10.0, x))
scipy.add("log_expit", lambda x: -activations.softplus(-as_floating(x)))


@scipy
def xlog1py(x: Any, y: Any) -> Tensor:
    factor, y = promote(x, y, floating=True)
    return factor * log1p(where((factor == 0) & ((y <= -1) | (y == math.inf)), 0, y))


@scipy
def polygamma(n: Any, x: Any) -> Any:
    if not are_concrete(n) or np.ndim(n) or value_of(n) % 1 or value_of(n) < 0:
        return NotImplemented
    order = int(value_of(n))
    return apply(op_of("PolygammaOfOrder", order=order), as_floating(x)) if order else special.digamma(x)


@scipy
def exprel(x: Any) -> Tensor:
    return scipy_special("hyp1f1", 1, 2, x)


@scipy
def boxcox(x: Any, lmbda: Any) -> Tensor:
    x, power = promote(x, lmbda, floating=True)
    return _boxcox_of_log(log(x), power)


@scipy
def boxcox1p(x: Any, lmbda: Any) -> Tensor:
    x, power = promote(x, lmbda, floating=True)
    return _boxcox_of_log(log1p(x), power)


def _boxcox_of_log(logarithm: Tensor, power: Tensor) -> Tensor:
    exponent = power * logarithm
    # The quotient may be in range where the exponential is not.
    root = exp(exponent / 2)
    far = where(exponent > 1, root / power * root - 1 / power, expm1(exponent) / power)
    return where(
        abs(exponent) < 1, logarithm * exprel(where(abs(exponent) < 1, exponent, 0)), where(power == 0, logarithm, far)
    )


def _log_of_inverse_boxcox(y: Any, lmbda: Any) -> Tensor:
    y, power = promote(y, lmbda, floating=True)
    # The series is log1p(u) / u, which is smooth where the power is 0.
    near = y * scipy_special("hyp2f1", 1, 1, 2, -power * y)
    far = where(power * y == math.inf, log(abs(power)) + log(abs(y)), log1p(power * y)) / power
    return where(abs(power * y) < 0.5, near, where(power == 0, y, far))


scipy.add("inv_boxcox", lambda y, lmbda: exp(_log_of_inverse_boxcox(y, lmbda)))
scipy.add("inv_boxcox1p", lambda y, lmbda: expm1(_log_of_inverse_boxcox(y, lmbda)))


@scipy
def rel_entr(x: Any, y: Any) -> Tensor:
    x, y = promote(x, y, floating=True)
    ratio, limits = x / y, finfo(x.dtype)
    # The ratio loses digits near 1, and may leave the range.
    far = where((ratio > float(limits.smallest_normal)) & (ratio < math.inf), log(ratio), log(x) - log(y))
    inside = x * where((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), far)
    outside = where((x == 0) & (y >= 0), 0.0, math.inf)
    return where(((x <= 0) | (y <= 0)) & (x == x) & (y == y), cast(outside, x.dtype), inside)


@scipy
def huber(delta: Any, r: Any) -> Tensor:
    delta, r = promote(delta, r, floating=True)
    return where(delta < 0, math.inf, where(abs(r) <= delta, square(r) / 2, delta * (abs(r) - delta / 2)))


@scipy
def voigt_profile(x: Any, sigma: Any, gamma: Any) -> Tensor:
    x, sigma, gamma = promote(x, sigma, gamma, floating=True)
    smooth = scipy_special("wofz", (x + 1j * gamma) / (sigma * math.sqrt(2))).real / (sigma * math.sqrt(2 * math.pi))
    return where(sigma == 0, gamma / (math.pi * (square(x) + square(gamma))), smooth)
