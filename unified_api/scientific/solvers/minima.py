"""The minimisers of `scipy.optimize`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.core.spec import Spec
from unified_api.ops.manipulation import concat, reshape
from unified_api.ops.tensor import Tensor
from unified_api.scientific.solvers.calls import (
    COUNT,
    FLAG,
    NUMBER,
    SciPyCall,
    both,
    fields,
    refuse_gradients,
    vector_like,
)
from unified_api.scientific.solvers.closures import Closure, as_argument, wide
from unified_api.scientific.solvers.stationary import Limited, as_vector, stationary

# The methods that ignore bounds, and those that ignore constraints. SciPy warns of that.
_UNBOUNDED = {"cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"}
_UNCONSTRAINED = {*_UNBOUNDED, "nelder-mead", "powell", "l-bfgs-b", "tnc"}


def _as_bounds(bounds: Any) -> tuple[Any, Any]:
    """From `Bounds`, or from a pair for each unknown with None for no limit."""
    if hasattr(bounds, "lb"):
        return bounds.lb, bounds.ub
    pairs = [tuple(pair) for pair in bounds]
    return (
        concat([as_vector(-np.inf if low is None else low) for low, _ in pairs]),
        concat([as_vector(np.inf if high is None else high) for _, high in pairs]),
    )


def _closed_constraints(call: SciPyCall, spec: Spec) -> list[Limited]:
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
                Limited(with_args.get("fun", wide), 0, 0 if str(part.get("type")).lower() == "eq" else np.inf)
            )
        else:
            limited.append(Limited(with_args.get("fun") or functools.partial(_times, part.A), part.lb, part.ub))
    if closed:
        call["constraints"] = closed
    return limited


def _with_args(function: Callable[..., Any], args: Sequence[Any], x: Any) -> Any:
    return function(x, *args)


def _times(matrix: Any, x: Tensor) -> Any:
    return (np.asarray(matrix) if isinstance(matrix, np.matrix) else matrix) @ x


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


def fmin(call: SciPyCall) -> Any:
    """The older interfaces, which give the minimiser, or a tuple that starts with it and the minimum."""
    function, args = call[call.first], call.take_args(spreads_lists=True)
    spec = vector_like(call["x0"]) if "x0" in call else NUMBER
    # These two take a function that gives its gradient too, unless they are told otherwise.
    gives_gradient = "approx_grad" in call.parameters and not (call["approx_grad"] or call["fprime"])
    call.close(call.first, [spec], args, both if gives_gradient else None)
    for name, count in (("fprime", 1), ("fhess", 1), ("fhess_p", 2)):
        call.close(name, [spec] * count, args)
    result = call.run(call.refuse_trace)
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
