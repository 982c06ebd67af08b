"""The shapes at which a distribution of SciPy's changes to a formula that has lost the shape, and so its derivative.

The generalised Pareto distribution at `c == 0`, for one, is computed as the exponential one. At and near such a shape
a formula that is smooth there takes over. Where there is none, the gradient by the shape is NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.following.boundary import call_followed
from unified_api.following.calls import followed_original
from unified_api.ops.convert import apply, as_tensor, promote
from unified_api.ops.elementwise import abs
from unified_api.ops.logic import isfinite, where
from unified_api.ops.ndarray.functions import as_read_only_array
from unified_api.ops.protocols.numpy_functions import is_live
from unified_api.ops.scipy_special import scipy_special
from unified_api.ops.special import log_ndtr, ndtr
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import cos, exp, expm1, log, log1p
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, mapped, tensors_in, value_of

# Closer to 0 than this, dividing by a shape costs its derivative too many digits.
_NEAR = 1e-4
# Closer to 0 than this, SciPy takes `pearson3` for the normal distribution.
_LEAST_SKEW = 1.6e-5


def _over_shape(function: Callable[[Tensor], Tensor], series: list[float], x: Tensor, c: Tensor) -> Tensor:
    """`function(c * x) / c`, given the series of `function(u) / u`."""
    u = c * x
    near = functools.reduce(lambda total, term: total * u + term, series[::-1], 0 * u)
    return where(abs(u) < 0.01, x * near, function(u) / c)


_log1p_over = functools.partial(_over_shape, log1p, [(-1) ** n / (n + 1) for n in range(10)])
_expm1_over = functools.partial(_over_shape, expm1, [1 / math.factorial(n + 1) for n in range(8)])


def _extreme_logpdf(x: Tensor, c: Tensor) -> Tensor:
    inner = _log1p_over(-x, c)
    return (1 - c) * inner - exp(inner)


def _kappa_logcdf(x: Tensor, h: Tensor, k: Tensor) -> Tensor:
    return _log1p_over(-exp(_log1p_over(-x, k)), h)


def _vonmises_logpdf(x: Tensor, kappa: Tensor) -> Tensor:
    return kappa * cos(x) - log(2 * math.pi * scipy_special("iv", 0, kappa))


def _is_near_zero(*shapes: Any) -> Any:
    return functools.reduce(np.logical_or, [np.abs(shape) < _NEAR for shape in shapes])


def _is_at_an_end(c: Any) -> Any:
    return (c == 0) | (c == 1)


# For each distribution: where its shapes are at a limit, and the formulas there, of a point and the shapes.
_SMOOTH: dict[str, tuple[Callable[..., Any], dict[str, Callable[..., Tensor]]]] = {
    "genpareto": (
        _is_near_zero,
        {"_logpdf": lambda x, c: -(1 + c) * _log1p_over(x, c), "_logsf": lambda x, c: -_log1p_over(x, c)},
    ),
    "genextreme": (
        _is_near_zero,
        {
            "_loglogcdf": lambda x, c: _log1p_over(-x, c),
            "_logpdf": _extreme_logpdf,
            "_ppf": lambda q, c: -_expm1_over(log(-log(q)), c),
            "_isf": lambda q, c: -_expm1_over(log(-log1p(-q)), c),
        },
    ),
    "kappa4": (
        _is_near_zero,
        {
            "_logpdf": lambda x, h, k: (1 - k) * _log1p_over(-x, k) + (1 - h) * _kappa_logcdf(x, h, k),
            "_logcdf": _kappa_logcdf,
            "_ppf": lambda q, h, k: -_expm1_over(log(-_expm1_over(log(q), h)), k),
        },
    ),
    "skewnorm": (
        lambda a: a == 0,
        {
            "_pdf": lambda x, a: math.sqrt(2 / math.pi) * exp(-x * x / 2) * ndtr(a * x),
            "_logpdf": lambda x, a: math.log(2 / math.pi) / 2 - x * x / 2 + log_ndtr(a * x),
        },
    ),
    # SciPy writes these two with `i0e`, which has a kink at 0.
    "rice": (lambda b: b == 0, {"_pdf": lambda x, b: x * exp(-(x * x + b * b) / 2) * scipy_special("iv", 0, x * b)}),
    "vonmises": (
        lambda kappa: kappa == 0,
        {"_logpdf": _vonmises_logpdf, "_pdf": lambda x, kappa: exp(_vonmises_logpdf(x, kappa))},
    ),
    "triang": (
        _is_at_an_end,
        {
            "_pdf": lambda x, c: where(c == 1, 2 * x / c, 2 * (1 - x) / (1 - c)),
            "_cdf": lambda x, c: where(c == 1, x * x / c, (2 * x - x * x - c) / (1 - c)),
        },
    ),
}
# For each distribution: where its last shape is at a limit, and the methods that have no derivative by it there.
_LOST: dict[str, tuple[Callable[..., Any], str]] = {
    "genextreme": (_is_near_zero, "_stats"),
    "genpareto": (_is_near_zero, "_munp"),
    "ncx2": (lambda nc: nc == 0, "_logpdf _pdf _cdf _sf _ppf _isf"),
    "pearson3": (lambda skew: np.abs(skew) < _LEAST_SKEW, "_logpdf _cdf _sf _ppf"),
}


def _scipys(original: Any, *args: Any) -> Any:
    return call_followed(followed_original(original), mapped(as_read_only_array, args), {})


def _may_count(is_at_limit: Callable[..., Any], shapes: Any) -> bool:
    if not any(map(is_live, tensors_in(shapes))):
        return False
    return not are_concrete(shapes) or bool(np.any(is_at_limit(*map(value_of, shapes))))


def _smoothly(original: Any, is_at_limit: Any, formula: Any, distribution: Any, x: Any, *shapes: Any) -> Any:
    theirs = _scipys(original, distribution, x, *shapes)
    if not _may_count(is_at_limit, shapes):
        return theirs
    theirs, x, *tensors = promote(theirs, x, *shapes, floating=True)
    ours = formula(x, *tensors)
    return where(as_tensor(is_at_limit(*tensors)) & isfinite(ours) & isfinite(theirs), ours, theirs)


def _without_derivative(original: Any, is_at_limit: Any, *args: Any) -> Any:
    theirs = _scipys(original, *args)
    if not _may_count(is_at_limit, args[-1:]):
        return theirs
    shape = as_tensor(args[-1])
    is_lost = as_tensor(is_at_limit(shape))
    zero = apply(op_of("UndefinedWhere"), is_lost, where(is_lost, shape - apply(STOP_GRADIENT, shape), 0))
    return mapped(lambda y: y + zero, theirs)


def _register(distribution: str, method: str, implementation: Callable[..., Any], *details: Any) -> None:
    kind = type(getattr(stats, distribution))
    Namespace(f"{kind.__module__}.{kind.__name__}", __name__).add(
        method, functools.partial(implementation, getattr(kind, method), *details)
    )


for _name, (_is_at_limit, _formulas) in _SMOOTH.items():
    for _method, _formula in _formulas.items():
        _register(_name, _method, _smoothly, _is_at_limit, _formula)
for _name, (_is_at_limit, _methods) in _LOST.items():
    for _method in _methods.split():
        _register(_name, _method, _without_derivative, _is_at_limit)
