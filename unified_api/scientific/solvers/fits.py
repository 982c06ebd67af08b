"""Least squares: `least_squares`, `curve_fit` and `leastsq`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.spec import spec_of
from unified_api.ops.callbacks import Incoming, have_values, solved
from unified_api.ops.linalg import linalg
from unified_api.ops.linalg.decompositions import cholesky
from unified_api.ops.logic import where
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import atan, log1p
from unified_api.scientific.operands import tensors_in
from unified_api.scientific.solvers.bodies import pull_back
from unified_api.scientific.solvers.calls import (
    COUNT,
    FLAG,
    SciPyCall,
    fields,
    refuse_gradients,
    vector_like,
)
from unified_api.scientific.solvers.closures import Closure, as_argument, wide
from unified_api.scientific.solvers.implicit import traced_at
from unified_api.scientific.solvers.jacobians import only
from unified_api.scientific.solvers.stationary import as_vector, stationary

_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * ((1 + z) ** 0.5 - 1),
    "huber": lambda z: where(z <= 1, z, 2 * z**0.5 - 1),
    "cauchy": log1p,
    "arctan": atan,
}


def _fitted(call: SciPyCall, residuals: Callable[[Tensor], Tensor], value: Any) -> tuple[Tensor, Callable[..., Tensor]]:
    """The minimiser of a robust sum of squares, and that cost as a function of the residuals."""
    loss, scale = call["loss"] or "linear", 1.0 if call["f_scale"] is None else call["f_scale"]

    def cost(r: Tensor) -> Tensor:
        if loss == "linear":
            return (r * r).sum() / 2
        z = (r / scale) ** 2
        return scale**2 / 2 * (wide(loss(z)[0]) if callable(loss) else _LOSSES[loss](z)).sum()

    bounds = call.get("bounds")
    bounds = None if bounds is None else (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else tuple(bounds)
    return stationary(call, lambda x: cost(residuals(x)), value, bounds), cost


def _from_jacobian(
    name: str, value: Any, residuals: Callable[[Tensor], Tensor], x: Tensor, formula: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """SciPy's value for a formula of the residuals and their Jacobian, which is worked out only for a gradient."""
    closure = traced_at(residuals, [x])
    body = closure.body

    def model(x: Tensor, *parameters: Tensor) -> list[Tensor]:
        push = body.pushforward(only(0, body), None)
        columns = body.mapped(lambda unit: push(unit, x, *parameters)[0], wide(np.eye(x.size)))
        return [formula(body(x, *parameters)[0], columns.T)]

    def derivative(incoming: Incoming) -> list[Any]:
        return pull_back(model, incoming.sources, incoming.needed, incoming.gradients, incoming.registry)

    return solved(name, [wide(value)], [x, *closure.parameters], derivative)[0]


def least_squares(call: SciPyCall) -> Any:
    spec, args, keywords = vector_like(call["x0"]), call.take_args(spreads_lists=True), call.pop("kwargs", None) or {}
    for name in ("fun", "jac"):
        if callable(call[name]):
            call[name] = functools.partial(call[name], **keywords)
    function = call["fun"]
    for name in ("fun", "jac"):
        call.close(name, [spec], args)
    result = call.run(lambda: fields(x=spec, success=FLAG, status=COUNT, nfev=COUNT))
    if not call.is_live():
        return result

    def residuals(x: Tensor) -> Tensor:
        return as_vector(function(x, *args))

    result.x, cost = _fitted(call, residuals, result.x)
    result.fun = residuals(as_argument(result.x.handle))
    result.cost = cost(result.fun)
    if call["loss"] == "linear" and isinstance(result.get("jac"), np.ndarray):
        result.jac = _from_jacobian(call.name, result.jac, residuals, result.x, lambda r, jacobian: jacobian)
    else:
        refuse_gradients(result, "jac", result.x, call.name)
    refuse_gradients(result, "grad", result.x, call.name)
    return result


def _without_missing(call: SciPyCall) -> None:
    """Carries out `nan_policy="omit"`, so that the model is given the same points here as inside SciPy."""
    x, y, sigma = wide(call["xdata"]), wide(call["ydata"]), call["sigma"]
    if not have_values([x, y]):
        raise bad_value("nan_policy='omit' changes the data's shape, which a trace cannot; drop those points first.")
    missing = np.isnan(x.handle.numpy()).any(tuple(range(x.ndim - 1))) | np.isnan(y.handle.numpy())
    if missing.any():
        kept = np.flatnonzero(~missing)
        for name in ("xdata", "ydata"):
            call[name] = (call[name] if isinstance(call[name], Tensor) else np.asarray(call[name], float))[..., kept]
        if np.ndim(sigma):
            sigma = sigma if isinstance(sigma, Tensor) else np.asarray(sigma)
            call["sigma"] = sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]


def curve_fit(call: SciPyCall) -> Any:
    if call["nan_policy"] == "omit" and not call["check_finite"]:
        _without_missing(call)
    model, points = call["f"], call["xdata"]
    if isinstance(points, list | tuple | np.ndarray | Tensor):
        points = as_argument(wide(points).handle) if tensors_in([points]) else np.asarray(points, float)
    if call["p0"] is None:
        kinds = [parameter.kind for parameter in inspect.signature(model).parameters.values()]
        count = max(sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds) - 1, 0)
    else:
        count = wide(call["p0"]).size
    spec = spec_of((count,), dtypes.float64)
    for name in ("f", "jac"):
        if callable(function := call[name]):
            call[name] = Closure(lambda p, function=function: function(points, *p), [spec])

    def solve(f: Any, jac: Any = None, **rest: Any) -> Any:
        # SciPy counts the parameters from the signature.
        spread: Any = lambda _, *p: f(np.array(p))
        if call["p0"] is None:
            spread.__signature__ = inspect.signature(model)
        return call.original(spread, jac=(lambda _, *p: jac(np.array(p))) if callable(jac) else jac, **rest)

    square = spec_of((count, count), dtypes.float64)
    result = call.run(lambda: (spec, square, *([{"nfev": COUNT}, None, COUNT] if call["full_output"] else [])), solve)
    if not call.is_live():
        return result
    observed, sigma = wide(call["ydata"]), None if call["sigma"] is None else wide(call["sigma"])
    is_covariance = sigma is not None and sigma.ndim == 2 and sigma.size > 1
    factor = cholesky(sigma) if is_covariance else None

    def residuals(p: Tensor) -> Tensor:
        r = as_vector(wide(model(points, *p)) - observed)
        if factor is not None:
            return linalg.solve_triangular(factor, r, lower=True)
        return r if sigma is None else r / as_vector(sigma)

    def covariance(r: Tensor, jacobian: Tensor) -> Tensor:
        inverse = linalg.inv(jacobian.T @ jacobian)
        return inverse if call["absolute_sigma"] else inverse * (r @ r) / (r.size - count)

    best, _ = _fitted(call, residuals, result[0])
    rest = {"pcov": result[1]}
    if call["loss"] in (None, "linear"):
        rest["pcov"] = _from_jacobian(call.name, result[1], residuals, best, covariance)
    else:
        refuse_gradients(rest, "pcov", best, call.name)
    if call["full_output"]:
        result[2]["fvec"] = residuals(as_argument(best.handle))
        refuse_gradients(result[2], "fjac", best, call.name)
    return best, rest["pcov"], *result[2:]


def leastsq(call: SciPyCall) -> Any:
    spec, function, args = vector_like(call["x0"]), call["func"], call.take_args()
    for name in ("func", "Dfun"):
        call.close(name, [spec], args)
    result = call.run(lambda: call.refuse_trace() if call["full_output"] else (spec, COUNT))
    if not call.is_live():
        return result
    x, _ = _fitted(call, lambda x: as_vector(function(x, *args)), result[0])
    if not call["full_output"]:
        return x, result[1]
    report = {**result[2], "cov_x": result[1], "fvec": as_vector(function(as_argument(x.handle), *args))}
    refuse_gradients(report, "cov_x fjac", x, call.name)
    return x, report.pop("cov_x"), report, *result[3:]
