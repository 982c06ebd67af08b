"""Minimisers and fits. At a minimum the gradient is zero, but for what the active bounds and constraints take up."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import UnimplementedError, bad_value
from unified_api.core.handle import NDArray
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.callbacks import Incoming, callback, have_values, solved
from unified_api.ops.creation import ones
from unified_api.ops.linalg import linalg
from unified_api.ops.linalg.decompositions import cholesky
from unified_api.ops.logic import where
from unified_api.ops.manipulation import broadcast_to, concat, reshape
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import atan, log1p
from unified_api.scientific.operands import tensors_in
from unified_api.scientific.solvers.bodies import Body, pull_back, specs_of
from unified_api.scientific.solvers.calls import COUNT, FLAG, NUMBER, SciPyCall, fields, refuse_gradients
from unified_api.scientific.solvers.closures import Closure, as_argument, wide
from unified_api.scientific.solvers.implicit import root_of, traced_at
from unified_api.scientific.solvers.jacobians import dense_jacobian, only
from unified_api.scientific.solvers.roots import allowed_error, both, vector_like

# An interior-point method stops short of a limit that holds it. Limits this near, relatively, are examined.
_NEAR = 1e-3
# The methods that ignore bounds, and those that ignore constraints. SciPy warns of that.
_UNBOUNDED = {"cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"}
_UNCONSTRAINED = {*_UNBOUNDED, "nelder-mead", "powell", "l-bfgs-b", "tnc"}
_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * ((1 + z) ** 0.5 - 1),
    "huber": lambda z: where(z <= 1, z, 2 * z**0.5 - 1),
    "cauchy": log1p,
    "arctan": atan,
}


class _Limited(NamedTuple):
    """`lower <= function(x) <= upper`, elementwise."""

    function: Callable[[Tensor], Any]
    lower: Any
    upper: Any


def _vector(value: Any) -> Tensor:
    return reshape(wide(value), (-1,))


def _gradient(function: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    def model(x: Tensor) -> list[Tensor]:
        return [reshape(wide(function(as_argument(x.handle))), ())]

    found: Tensor = pull_back(model, [x], [True], [ones((), dtype=dtypes.float64)], None)[0]
    return found


def stationary(
    call: SciPyCall,
    objective: Callable[[Tensor], Any],
    value: Any,
    bounds: tuple[Any, Any] | None = None,
    constraints: Sequence[_Limited] = (),
) -> Tensor:
    """The minimiser that SciPy has found, with its derivatives."""
    x = wide(value)
    if constraints:
        return _constrained(call, objective, x, [*constraints, *([_Limited(lambda x: x, *bounds)] if bounds else [])])
    slope = traced_at(functools.partial(_gradient, objective), [x])
    if bounds is not None:
        lower, upper = [broadcast_to(wide(limit), x.shape) for limit in bounds]
        inputs = [x, lower, upper, *slope.parameters]
        (side,) = callback(functools.partial(_held_by_bounds, slope.body), inputs, specs_of([x]))
        limit = where(side < 0, lower, where(side > 0, upper, 0))
        slope = traced_at(lambda x: where(side == 0, _gradient(objective, x), x - limit), [x])
    return root_of(call.name, slope, [x], *allowed_error(call))[0]


def _held_by_bounds(slope: Body, x: NDArray, lower: NDArray, upper: NDArray, *parameters: NDArray) -> list[NDArray]:
    """-1 or 1 where the lower or the upper bound holds `x`: where, on the bound itself, the descent leads outside."""
    gradient = slope.on_arrays(*parameters)
    side = -np.sign(gradient(x)[0]).ravel()
    limit, flat = np.where(side < 0, lower.ravel(), upper.ravel()), x.ravel()
    side[~(np.abs(limit - flat) <= _NEAR * np.maximum(np.abs(flat), 1))] = 0
    for at in np.flatnonzero((side != 0) & (limit != flat)):
        moved = flat.copy()
        moved[at] = limit[at]
        side[at] *= gradient(moved.reshape(x.shape))[0].flat[at] * side[at] < 0
    return [np.where((lower == upper).ravel() & (side == 0), -1, side)]


def _constrained(call: SciPyCall, objective: Callable[[Tensor], Any], x: Tensor, limited: Sequence[_Limited]) -> Tensor:
    """The Karush-Kuhn-Tucker conditions, whose unknowns are `x` and a multiplier for each constraint."""

    def values(x: Tensor) -> Tensor:
        return concat([_vector(part.function(x)) for part in limited])

    slope, constraints = traced_at(functools.partial(_gradient, objective), [x]), traced_at(values, [x])
    sizes = [(_vector(part.function(as_argument(x.handle))).size,) for part in limited]
    lower, upper = [
        concat([broadcast_to(_vector(part[end]), size) for part, size in zip(limited, sizes, strict=True)])
        for end in (1, 2)
    ]
    find = functools.partial(_held_by_constraints, slope.body, constraints.body)
    inputs = [x, lower, upper, *slope.parameters, *constraints.parameters]
    side, multipliers = callback(find, inputs, specs_of([lower, lower]))
    limit = where(side < 0, lower, where(side > 0, upper, 0))

    def conditions(x: Tensor, multipliers: Tensor) -> Tensor:
        held = where(side == 0, 0, multipliers)
        balance = _gradient(lambda x: reshape(wide(objective(x)), ()) + held @ where(side == 0, 0, values(x)), x)
        return concat([balance, where(side == 0, multipliers, values(x) - limit)])

    point = [x, multipliers]
    return root_of(call.name, traced_at(conditions, point), point, *allowed_error(call))[0]


def _held_by_constraints(
    slope: Body, constraints: Body, x: NDArray, lower: NDArray, upper: NDArray, *parameters: NDArray
) -> list[NDArray]:
    """As `_held_by_bounds`, and the multipliers. The descent is taken on all the near constraints at once."""
    from scipy.optimize import lsq_linear

    of_slope, own = parameters[: len(slope.specs) - 1], parameters[len(slope.specs) - 1 :]
    (values,), normals = constraints.on_arrays(*own)(x), dense_jacobian(constraints, 0, None, x, *own)
    side = np.where(values - lower <= upper - values, -1.0, 1.0)
    gap, is_equality = np.where(side < 0, lower, upper) - values, lower == upper
    near = is_equality | (np.abs(gap) <= _NEAR * max(np.abs(x).max(), 1) * np.linalg.norm(normals, axis=1))
    multipliers = np.zeros(len(values))
    if near.any():
        (gradient,) = slope.on_arrays(*of_slope)(x + np.linalg.lstsq(normals[near], gap[near])[0])
        least = np.where(is_equality, -np.inf, 0)[near]
        multipliers[near] = side[near] * lsq_linear(normals[near].T * side[near], -gradient, (least, np.inf), "bvls").x
    return [side * (is_equality | (multipliers != 0)), multipliers]


def _as_bounds(bounds: Any) -> tuple[Any, Any]:
    """From `Bounds`, or from a pair for each unknown with None for no limit."""
    if hasattr(bounds, "lb"):
        return bounds.lb, bounds.ub
    pairs = [tuple(pair) for pair in bounds]
    return (
        concat([_vector(-np.inf if low is None else low) for low, _ in pairs]),
        concat([_vector(np.inf if high is None else high) for _, high in pairs]),
    )


def _closed_constraints(call: SciPyCall, spec: Spec) -> list[_Limited]:
    """Gives SciPy closures for the constraints' functions, and returns the constraints in one form."""
    given = call["constraints"] or ()
    given = list(given) if isinstance(given, list | tuple) else [given]
    limited, closed = [], []
    for part in given:
        own = dict(part) if isinstance(part, dict) else copy.copy(part)
        entries = own if isinstance(own, dict) else vars(own)
        args = entries.pop("args", ())
        functions = {name: entries[name] for name in ("fun", "jac") if callable(entries.get(name))}
        with_args = {name: functools.partial(_with_args, function, args) for name, function in functions.items()}
        entries.update({name: Closure(function, [spec]) for name, function in with_args.items()})
        closed.append(own)
        if isinstance(part, dict):
            limited.append(
                _Limited(with_args.get("fun", wide), 0, 0 if str(part.get("type")).lower() == "eq" else np.inf)
            )
        else:
            limited.append(_Limited(with_args.get("fun") or functools.partial(_times, part.A), part.lb, part.ub))
    if closed:
        call["constraints"] = closed
    return limited


def _with_args(function: Callable[..., Any], args: Sequence[Any], x: Any) -> Any:
    return function(x, *args)


def _times(matrix: Any, x: Tensor) -> Any:
    return matrix @ x


def _value_at(objective: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    return reshape(wide(objective(as_argument(x.handle))), ())


def minimize(call: SciPyCall) -> Any:
    spec, function, args = vector_like(call["x0"]), call["fun"], call.take_args()
    gives_gradient = call["jac"] is True
    call.close("fun", [spec], args, both if gives_gradient else None)
    for name, count in (("jac", 1), ("hess", 1), ("hessp", 2)):
        call.close(name, [spec] * count, args)
    constraints = _closed_constraints(call, spec)
    result = call.run(lambda: fields(x=spec, success=FLAG, nfev=COUNT))
    if not call.is_live():
        return result

    def objective(x: Tensor) -> Any:
        return function(x, *args)[0] if gives_gradient else function(x, *args)

    method = str(call["method"]).lower()
    bounds = None if call["bounds"] is None or method in _UNBOUNDED else _as_bounds(call["bounds"])
    result.x = stationary(call, objective, result.x, bounds, () if method in _UNCONSTRAINED else constraints)
    result.fun = _value_at(objective, result.x)
    refuse_gradients(result, "jac grad hess hess_inv multipliers", result.x, call.name)
    return result


def minimize_scalar(call: SciPyCall) -> Any:
    objective = functools.partial(_with_args, call["fun"], args := call.take_args())
    call.close("fun", [NUMBER], args)
    result = call.run(lambda: fields(x=NUMBER, success=FLAG, nfev=COUNT))
    if call.is_live():
        result.x = stationary(call, objective, result.x, None if call["bounds"] is None else tuple(call["bounds"]))
        result.fun = _value_at(objective, result.x)
    return result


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
        return _vector(function(x, *args))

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
        r = _vector(wide(model(points, *p)) - observed)
        if factor is not None:
            return linalg.solve_triangular(factor, r, lower=True)
        return r if sigma is None else r / _vector(sigma)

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


def fmin(call: SciPyCall) -> Any:
    """The older interfaces, which give the minimiser, or a tuple that starts with it and the minimum."""
    function, args = call[call.first], call.take_args(spreads_lists=True)
    spec = vector_like(call["x0"]) if "x0" in call else NUMBER
    # These two take a function that gives its gradient too, unless they are told otherwise.
    gives_gradient = "approx_grad" in call.parameters and not (call["approx_grad"] or call["fprime"])
    call.close(call.first, [spec], args, both if gives_gradient else None)
    for name, count in (("fprime", 1), ("fhess", 1), ("fhess_p", 2)):
        call.close(name, [spec] * count, args)
    result = call.run(lambda: _not_in_a_trace(call))
    if not call.is_live():
        return result

    def objective(x: Tensor) -> Any:
        return function(x, *args)[0] if gives_gradient else function(x, *args)

    bounds = (call["x1"], call["x2"]) if "x1" in call else call["bounds"] and _as_bounds(call["bounds"])
    x = stationary(call, objective, result[0] if isinstance(result, tuple) else result, bounds)
    if not isinstance(result, tuple):
        return x
    has_minimum = call["full_output"] or call.name == "fmin_l_bfgs_b"
    return x, _value_at(objective, x) if has_minimum else result[1], *result[2:]


def _not_in_a_trace(call: SciPyCall) -> Any:
    raise UnimplementedError(f"{call.name} cannot be traced; minimize, minimize_scalar and least_squares can.")


def leastsq(call: SciPyCall) -> Any:
    spec, function, args = vector_like(call["x0"]), call["func"], call.take_args()
    for name in ("func", "Dfun"):
        call.close(name, [spec], args)
    result = call.run(lambda: _not_in_a_trace(call) if call["full_output"] else (spec, COUNT))
    if not call.is_live():
        return result
    x, _ = _fitted(call, lambda x: _vector(function(x, *args)), result[0])
    if not call["full_output"]:
        return x, result[1]
    report = {**result[2], "cov_x": result[1], "fvec": _vector(function(as_argument(x.handle), *args))}
    refuse_gradients(report, "cov_x fjac", x, call.name)
    return x, report.pop("cov_x"), report, *result[3:]


def global_minimum(call: SciPyCall) -> Any:
    """`differential_evolution` and its kin. The least of the local minima moves as that one does."""
    lower, upper = _as_bounds(call["bounds"])
    spec, objective = (
        vector_like(lower),
        functools.partial(_with_args, call["func"], args := call.take_args(spreads_lists=True)),
    )
    call.close("func", [spec], args)
    constraints = _closed_constraints(call, spec)
    result = call.run(lambda: fields(x=spec, success=FLAG, nfev=COUNT))
    if call.is_live():
        result.x = stationary(call, objective, result.x, (lower, upper), constraints)
        result.fun = _value_at(objective, result.x)
    return result
