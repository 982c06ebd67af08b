"""The methods of `scipy.stats`' distributions. The formulas are SciPy's own: `_pdf`, `_cdf` and their kin, followed.

SciPy gives a formula only the points inside the support. A trace cannot know which those are, so there the formula gets
all of them, and `where` discards the rest.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import stats

from unified_api.following.boundary import call_followed
from unified_api.following.calls import follow, followed_original
from unified_api.ops.logic import nan_unless
from unified_api.ops.ndarray.functions import as_read_only_array
from unified_api.ops.ndarray.shadows import current
from unified_api.ops.protocols.numpy_functions import UnsupportedCallError, is_live
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, mapped, tensors_in, value_of
from unified_api.scientific.solvers.quantiles import quantile

# What each method gives at the lower end of the support and below, and at the upper end and above.
_BEYOND = {
    **dict.fromkeys(("pdf", "pmf"), (0.0, 0.0)),
    **dict.fromkeys(("logpdf", "logpmf"), (-math.inf, -math.inf)),
    "cdf": (0.0, 1.0),
    "sf": (1.0, 0.0),
    "logcdf": (-math.inf, 0.0),
    "logsf": (0.0, -math.inf),
}
_QUANTILES = {"ppf": (0, 1), "isf": (1, 0)}


def _standardised(name: str, distribution: Any, x: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The point of the standard form, `loc`, `scale` and the shapes."""
    shapes, loc, scale = distribution._parse_args(*args, **kwargs)
    x, loc, scale, *shapes = [follow(np.asarray)(each) for each in (x, loc, scale, *shapes)]
    return follow(np.asarray)(x if name in _QUANTILES else (x - loc) / scale, np.float64), loc, scale, *shapes


def _formula(name: str, distribution: Any, z: Any, scale: Any, shapes: list[Any]) -> Any:
    z, *shapes = np.broadcast_arrays(z, *shapes)
    y = follow(getattr(distribution, f"_{name}"))(*[each.ravel() for each in (z, *shapes)])
    y = current(y).reshape(z.shape)
    return y - np.log(scale) if name == "logpdf" else y / scale if name == "pdf" else y


def _inside_the_support(name: str, distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The usual case of a likelihood, which needs none of SciPy's sorting of the points. Else None."""
    z, _, scale, *shapes = _standardised(name, distribution, *args, **kwargs)
    points, *parameters = [np.asarray(value_of(each)) for each in (z, *shapes)]
    is_inside = distribution._open_support_mask(points, *parameters)
    is_usual = np.logical_and(distribution._argcheck(*parameters), is_inside & (value_of(scale) > 0))
    return _formula(name, distribution, z, scale, shapes)[()] if points.size and is_usual.all() else None


def _on_all_points(name: str, distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    z, loc, scale, *shapes = _standardised(name, distribution, *args, **kwargs)
    low, high = follow(distribution._get_support)(*shapes)
    is_discrete = isinstance(distribution, stats.rv_discrete)
    y = _formula(name, distribution, z, scale, shapes)
    if name in _QUANTILES:
        at_low, at_high = _QUANTILES[name]
        y = loc + scale * np.where(z == at_low, low - is_discrete, np.where(z == at_high, high, y))
    elif name.endswith("pdf"):
        y = np.where(follow(distribution._support_mask)(z, *shapes), y, _BEYOND[name][0])
    elif name.endswith("pmf"):
        y = np.where((low <= z) & (z <= high) & (np.floor(z) == z), y, _BEYOND[name][0])
    else:
        y = np.where(z < low if is_discrete else z <= low, _BEYOND[name][0], np.where(z >= high, _BEYOND[name][1], y))
    is_defined = (z >= 0) & (z <= 1) if name in _QUANTILES else ~np.isnan(z)
    return np.where(np.logical_and(follow(distribution._argcheck)(*shapes), is_defined & (scale > 0)), y, math.nan)


def _method(original: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = mapped(as_read_only_array, (args, kwargs))
    live = [x for x in tensors_in((args, *kwargs.values())) if is_live(x)]
    is_traced = not are_concrete(live)
    try:
        result = None
        if is_traced or original.__name__.endswith("pdf"):
            run = _on_all_points if is_traced else _inside_the_support
            result = call_followed(functools.partial(run, original.__name__), args, kwargs)
        if result is None:
            result = call_followed(followed_original(original), args, kwargs)
    except UnsupportedCallError:
        if is_traced or original.__name__ not in _QUANTILES or isinstance(args[0], stats.rv_discrete):
            raise
        result = quantile(args[0], original.__name__, args[1], args[2:], kwargs)
    if not (live and (is_traced or np.isnan(value_of(result)).any())):
        return result
    # SciPy's NaN is a constant, whose gradient would be a plausible 0.
    is_defined = result == result
    undefined: Any = np.where(is_defined, 0.0, sum(live))
    return np.where(is_defined, result, nan_unless(is_defined, undefined))[()]


for _kind in (stats.rv_continuous, stats.rv_discrete):
    for _name in vars(_kind).keys() & {*_BEYOND, *_QUANTILES}:
        Namespace(f"{_kind.__module__}.{_kind.__name__}", __name__).add(
            _name, functools.partial(_method, getattr(_kind, _name))
        )
