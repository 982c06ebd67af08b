"""The root finders of `scipy.optimize`."""

from __future__ import annotations

from typing import Any

from unified_api.core.spec import Spec, spec_of
from unified_api.ops.tensor import Tensor
from unified_api.scientific.solvers.calls import (
    COUNT,
    FLAG,
    NUMBER,
    SciPyCall,
    allowed_error,
    both,
    fields,
    refuse_gradients,
    vector_like,
)
from unified_api.scientific.solvers.closures import Closure, wide, wide_spec
from unified_api.scientific.solvers.implicit import root_of, traced_at
from unified_api.scientific.solvers.stationary import stationary

_REPORT = {"iterations": COUNT, "function_calls": COUNT, "converged": FLAG}


def _root(call: SciPyCall, residual: Closure, value: Any) -> Tensor:
    return root_of(call.name, residual, [wide(value)], *allowed_error(call))[0]


def _residual(call: SciPyCall, spec: Spec, derivatives: str) -> Any:
    """Closes the call's functions. Gives a function for the closure of the residual alone, at the solution."""
    function, args = call[call.first], call.take_args(spreads_lists=call.name == "newton")
    gives_more = any(call[name] is True for name in derivatives.split())
    closure = call.close(call.first, [spec], args, both if gives_more else None)
    for name in derivatives.split():
        call.close(name, [spec], args)

    def at(value: Any) -> Any:
        # From a real start, Newton's method may end at a complex root.
        if not gives_more and wide_spec(value) is spec:
            return closure
        return traced_at(lambda x: function(x, *args)[0] if gives_more else function(x, *args), [wide(value)])

    return at


def scalar_root(call: SciPyCall) -> Any:
    """`brentq` and its kin, and `newton`, which also takes an array of independent problems."""
    spec = wide_spec(call["x0"]) if "x0" in call else NUMBER
    residual = _residual(call, spec, "fprime fprime2")
    mask = spec_of(spec.shape, FLAG.dtype)
    report = (mask, mask) if spec.size > 1 else (fields(root=spec, **_REPORT),)
    result = call.run(lambda: (spec, *report) if call["full_output"] else spec)
    if not call.is_live():
        return result
    value = result[0] if call["full_output"] else result
    root = _root(call, residual(value), value)
    if not call["full_output"]:
        return root
    if spec.size > 1:
        return result._replace(root=root) if hasattr(result, "_replace") else (root, *result[1:])
    result[1].root = root
    return root, result[1]


def root_scalar(call: SciPyCall) -> Any:
    spec = NUMBER if call["x0"] is None or call["bracket"] is not None else wide_spec(call["x0"])
    residual = _residual(call, spec, "fprime fprime2")
    result = call.run(lambda: fields(root=spec, **_REPORT))
    if call.is_live():
        result.root = _root(call, residual(result.root), result.root)
    return result


def fsolve(call: SciPyCall) -> Any:
    spec = vector_like(call["x0"])
    residual = _residual(call, spec, "fprime")
    result = call.run(lambda: (spec, {"nfev": COUNT, "fvec": spec}, COUNT, None) if call["full_output"] else spec)
    if not call.is_live():
        return result
    value = result[0] if call["full_output"] else result
    x = _root(call, residual(value), value)
    if not call["full_output"]:
        return x
    refuse_gradients(result[1], "fjac r", x, call.name)
    return x, *result[1:]


def root(call: SciPyCall) -> Any:
    # MINPACK's methods flatten the unknowns, and the others keep their shape.
    spec = vector_like(call["x0"]) if call["method"].lower() in ("hybr", "lm") else wide_spec(call["x0"])
    function, args = call[call.first], call["args"] if isinstance(call["args"], tuple) else (call["args"],)
    if call["jac"] is True and args and call["method"].lower() not in ("hybr", "lm"):
        # These take no Jacobian, and SciPy drops it only where it passes the arguments itself.
        call.update(fun=lambda *given: function(*given)[0], jac=None)
    residual = _residual(call, spec, "jac")
    result = call.run(lambda: fields(x=spec, success=FLAG))
    if not call.is_live():
        return result
    closure = residual(result.x)
    if closure.body.result_specs[0].size > spec.size:
        # With more equations than unknowns, "lm" has found the least sum of squares.
        def squares(x: Tensor) -> Tensor:
            return (wide(function(x, *args)[0] if call["jac"] is True else function(x, *args)) ** 2).sum()

        result.x = stationary(call, squares, result.x)
        refuse_gradients(result, "fun", result.x, call.name)
    else:
        result.x = _root(call, closure, result.x)
    refuse_gradients(result, "fjac r cov_x", result.x, call.name)
    return result


def fixed_point(call: SciPyCall) -> Any:
    spec, function, args = wide_spec(call["x0"]), call["func"], call.take_args(spreads_lists=True)
    call.close("func", [spec], args)
    value = call.run(lambda: spec)
    if not call.is_live():
        return value
    return _root(call, traced_at(lambda x: wide(function(x, *args)) - x, [wide(value)]), value)


def nonlinear(call: SciPyCall) -> Any:
    """`newton_krylov` and its kin."""
    spec = wide_spec(call["xin"])
    closure = call.close("F", [spec])
    value = call.run(lambda: spec)
    return _root(call, closure, value) if call.is_live() else value
