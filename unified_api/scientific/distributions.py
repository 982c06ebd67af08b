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


def _on_all_points(name: str, distribution: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    shapes, loc, scale = distribution._parse_args(*args, **kwargs)
    x, loc, scale, *shapes = [follow(np.asarray)(each) for each in (x, loc, scale, *shapes)]
    low, high = follow(distribution._get_support)(*shapes)
    is_discrete = isinstance(distribution, stats.rv_discrete)
    z = follow(np.asarray)(x if name in _QUANTILES else (x - loc) / scale, np.float64)
    points, *parameters = np.broadcast_arrays(z, *shapes)
    formula = follow(getattr(distribution, f"_{name}"))
    y = formula(points.ravel(), *[each.ravel() for each in parameters]).reshape(points.shape)
    if name in _QUANTILES:
        at_low, at_high = _QUANTILES[name]
        y = loc + scale * np.where(z == at_low, low - is_discrete, np.where(z == at_high, high, y))
        is_defined = (z >= 0) & (z <= 1)
    elif name.endswith(("pdf", "pmf")):
        is_inside = (
            (low <= z) & (z <= high) & (np.floor(z) == z)
            if is_discrete
            else follow(distribution._support_mask)(z, *shapes)
        )
        y = np.where(is_inside, y - np.log(scale) if name.startswith("log") else y / scale, _BEYOND[name][0])
        is_defined = ~np.isnan(z)
    else:
        y = np.where(z < low if is_discrete else z <= low, _BEYOND[name][0], np.where(z >= high, _BEYOND[name][1], y))
        is_defined = ~np.isnan(z)
    return np.where(np.logical_and(follow(distribution._argcheck)(*shapes), is_defined & (scale > 0)), y, math.nan)


def _method(original: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = mapped(as_read_only_array, (args, kwargs))
    live = [x for x in tensors_in((args, *kwargs.values())) if is_live(x)]
    is_traced = not are_concrete(live)
    run = functools.partial(_on_all_points, original.__name__) if is_traced else followed_original(original)
    try:
        result = call_followed(run, args, kwargs)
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
