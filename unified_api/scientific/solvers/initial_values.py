"""`solve_ivp` and `odeint`: SciPy's own results, in which the states and the times of events have derivatives."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import FailedPreconditionError, bad_value
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.callbacks import callback
from unified_api.ops.convert import cast
from unified_api.ops.manipulation import broadcast_to, concat, reshape, stack
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.protocols.numpy_functions import holds_live
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import mapped, value_of
from unified_api.scientific.solvers.bodies import Packing, specs_of
from unified_api.scientific.solvers.calls import COUNT, FLAG, NUMBER, SciPyCall, fields, vector_like
from unified_api.scientific.solvers.closures import Closure, as_argument, wide
from unified_api.scientific.solvers.implicit import root_of, traced_at
from unified_api.scientific.solvers.ode_methods import Method, hard_times
from unified_api.scientific.solvers.odes import Flow

_ODEINT_TOLERANCE = 1.49012e-8
# Of the times at which the solver called the right side, every so many make a first mesh for the derivatives.
_CALLS_IN_AN_INTERVAL = 3


class _Problem:
    """An initial value problem that SciPy has solved. A complex state is its real and then its imaginary part."""

    def __init__(self, name: str, closure: Closure, method: Method, t0: Any, y0: Any) -> None:
        self.t0, y0 = reshape(wide(t0), ()), reshape(wide(y0), (-1,))
        closure.ensure_called([self.t0, y0])
        own, self._parameters, self.spec = closure.body, closure.parameters, y0.handle.spec
        packing = Packing([self.spec])
        self._y0 = packing.pack([y0])

        def model(t: Tensor, y: Tensor, *parameters: Tensor) -> list[Tensor]:
            return [packing.pack(own(t, *packing.unpack(y), *parameters))]

        vector = specs_of([self._y0])
        is_complex = dtypes.is_complex(y0.dtype)
        body = own.derived("real", model, [NUMBER, *vector, *own.specs[2:]], vector, None) if is_complex else own
        mesh = np.unique(closure.visited or [])[::_CALLS_IN_AN_INTERVAL]
        method = dataclasses.replace(method, critical=np.append(method.critical, hard_times(mesh)))
        self._flow = Flow(name, body, method, mesh, plain=None if is_complex else closure.plain)

    def states(self, values: Any, times: Tensor, moving: Any = slice(None)) -> Tensor:
        """SciPy's values, a row for each time, with their derivatives."""
        rows, size, is_complex = wide(values), self.spec.size, dtypes.is_complex(self.spec.dtype)
        rows = concat([rows.real, rows.imag], axis=1) if is_complex else rows
        rows = self._flow.with_derivative(rows, self.t0, self._y0, times, self._parameters, moving)
        return rows[:, :size] + 1j * rows[:, size:] if is_complex else rows


def _right_side(function: Callable[..., Any], spec: Spec) -> Closure:
    def convert(result: Any) -> list[Tensor]:
        slope = wide(result)
        if slope.size not in (1, spec.size):
            raise bad_value(f"the function must return {spec.size} numbers, as y0 has; got shape {slope.shape}.")
        if slope.shape != spec.shape:
            slope = broadcast_to(reshape(slope, (-1,)), spec.shape)
        return [cast(slope, spec.dtype) if dtypes.is_complex(spec.dtype) else slope.real]

    closure = Closure(function, [NUMBER, spec], convert)
    closure.visited = []
    return closure


def odeint(call: SciPyCall) -> Any:
    function, args, is_time_first = call["func"], call.take_args(), call["tfirst"]
    spec, wants_report = vector_like(call["y0"]), call["full_output"]
    if not (wide(call["t"]).size or wants_report):  # SciPy can make no report of no times
        return np.empty((0, spec.size))

    def in_order(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda t, y: function(t, y, *args) if is_time_first else function(y, t, *args)

    closure = _right_side(in_order(function), spec)
    call.update(func=closure, tfirst=True, full_output=True)
    if callable(call["Dfun"]):
        call["Dfun"] = Closure(in_order(call["Dfun"]), [NUMBER, spec])

    def require_success(report: dict[str, Any]) -> None:
        if not report["message"].startswith(("Integration successful", "Nothing was done")):
            raise FailedPreconditionError(
                f"odeint failed, so its result has no meaning: {report['message']} Raise mxstep, or ask for more times."
            )

    def solve(**arguments: Any) -> Any:
        values, report = call.original(**arguments)
        if arguments["func"] is not closure:  # inside compiled code, where nobody sees the report
            require_success(report)
        return values, report

    values, report = call.run(lambda: (spec_of((wide(call["t"]).size, spec.size), spec.dtype), {}), solve)
    if call.is_live():
        if report:
            require_success(report)
        rtol, atol = [_ODEINT_TOLERANCE if call[name] is None else value_of(call[name]) for name in ("rtol", "atol")]
        method = Method(
            "LSODA",
            rtol,
            atol,
            value_of(call["hmax"]) or np.inf,
            () if call["tcrit"] is None else mapped(value_of, call["tcrit"]),
        )
        times = wide(call["t"])
        values = _Problem(call.name, closure, method, times[0], call["y0"]).states(values, times)
    return (values, report) if wants_report else values


class DenseSolution:
    """SciPy's `OdeSolution`, whose values have derivatives by the time and by all that the solve depended on."""

    def __init__(self, problem: _Problem, solution: Any) -> None:
        self._problem, self._solution = problem, solution

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._solution, name)

    def __call__(self, t: Any) -> Any:
        given, spec = wide(t), self._problem.spec
        if given.ndim > 1:
            raise bad_value(f"t must be a number or a vector; got shape {given.shape}.")
        times = reshape(given, (-1,))
        specs = [spec_of((times.size, spec.size), spec.dtype)]
        rows = self._problem.states(callback(lambda t: [self._solution(t).T], [times], specs)[0], times)
        return numpy_value((rows.T if given.ndim else rows[0]).handle)


def _event_times(event: Callable[..., Any], path: DenseSolution, found: Any) -> Tensor:
    """Each is a root of the event's function along the solution."""
    times = wide(found)
    if not times.size:
        return times

    def values(times: Tensor) -> Tensor:
        times = wide(times)
        states = path(times).T
        return stack(
            [
                reshape(wide(event(*map(as_argument, (t.handle, y.handle)))), ())
                for t, y in zip(times, states, strict=True)
            ]
        )

    return root_of("solve_ivp's events", traced_at(values, [times]), [times], 1e-3, 1e-6)[0]


def _event_closures(events: Sequence[Any], args: Sequence[Any], spec: Spec) -> list[Any]:
    closures = [Closure(functools.partial(_with_args, event, args), [NUMBER, spec]) for event in events]
    for closure, event in zip(closures, events, strict=True):
        vars(closure).update({name: getattr(event, name) for name in ("terminal", "direction") if hasattr(event, name)})
    return closures


def _with_args(function: Callable[..., Any], args: Sequence[Any], t: Any, y: Any) -> Any:
    return function(t, y, *args)


def solve_ivp(call: SciPyCall) -> Any:
    args, spec, is_dense = call.take_args(spreads_lists=True), vector_like(call["y0"]), call["dense_output"]
    function = functools.partial(_with_args, call["fun"], args)
    is_vectorized = call.pop("vectorized", False)
    closure = call["fun"] = _right_side(
        lambda t, y: wide(function(t, y[:, None])).ravel() if is_vectorized else function(t, y), spec
    )
    call.close("jac", [NUMBER, spec], args)
    events = [call["events"]] if callable(call["events"]) else call["events"]
    if events is not None:
        call.update(events=_event_closures(events, args, spec), dense_output=True)

    def like() -> Any:
        if call["t_eval"] is None or call["dense_output"]:
            raise bad_value(
                "in a trace the numbers of steps and of events are not known. Pass t_eval, and neither events nor "
                "dense_output; or call this outside ua.function and ua.vmap."
            )
        states = spec_of((spec.size, wide(call["t_eval"]).size), spec.dtype)
        counts = dict.fromkeys(("status", "nfev", "njev", "nlu"), COUNT)
        return fields(y=states, success=FLAG, sol=None, t_events=None, y_events=None, **counts)

    def solve(**arguments: Any) -> Any:
        result = call.original(**arguments)
        if arguments["fun"] is not closure and not result.success:  # compiled code has no room for a shorter result
            raise FailedPreconditionError(f"solve_ivp failed: {result.message}")
        return result

    result = call.run(like, solve)
    interpolant, result.sol = result.sol, result.sol if is_dense else None
    if not call.is_live():
        return result
    given = {name: mapped(value_of, call[name]) for name in ("rtol", "atol", "max_step") if name in call}
    start, end = call["t_span"]
    problem = _Problem(
        call.name, closure, Method(call["method"], **{"rtol": 1e-3, "atol": 1e-6, **given}), start, call["y0"]
    )
    path = DenseSolution(problem, interpolant)
    if events is not None:
        with_args = [functools.partial(_with_args, event, args) for event in events]
        last = [np.max(np.abs(found - value_of(problem.t0)), initial=-1) for found in result.t_events]
        result.t_events = [
            _event_times(*pair) for pair in zip(with_args, [path] * len(events), result.t_events, strict=True)
        ]
        pairs = zip(result.y_events, result.t_events, strict=True)
        result.y_events = [problem.states(values, times) if times.size else values for values, times in pairs]
        if result.status == 1:
            end = result.t_events[int(np.argmax(last))][-1]
    result.sol = path if is_dense else None
    if call["t_eval"] is not None:
        if np.size(result.y):
            result.t = wide(call["t_eval"])[: result.y.shape[1]]
            result.y = problem.states(result.y.T, result.t).T
        return result
    # The solver's own steps count as fixed times, but the first and the last are the user's or an event's.
    times = wide(result.t)
    if holds_live([start, end]):
        times = concat([problem.t0[None], times[1:-1], reshape(wide(end), (1,)) if result.success else times[1:][-1:]])
    result.t, result.y = times, problem.states(result.y.T, times, np.unique([0, times.size - 1])).T
    return result
