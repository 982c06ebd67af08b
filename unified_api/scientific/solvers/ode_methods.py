"""SciPy's ODE solvers, set up for the equations that give a solution's derivatives."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unified_api.core.errors import FailedPreconditionError
from unified_api.core.handle import NDArray
from unified_api.scientific.solvers.jacobians import MOST_UNKNOWNS_DENSE

# SciPy's implicit methods factorise a larger Jacobian faster if it is sparse.
MOST_STATES_DENSE = 80
# Steps count as short if others on both sides are so many times as long.
_SHRINKING = 4


def hard_times(mesh: NDArray) -> NDArray:
    """One time within each stretch where a solver had to shorten its steps."""
    widths = np.diff(mesh)
    if not widths.size:
        return widths
    longest = np.minimum(np.maximum.accumulate(widths), np.maximum.accumulate(widths[::-1])[::-1])
    edges = np.flatnonzero(np.diff(_SHRINKING * widths < longest, prepend=False, append=False))
    return np.asarray(mesh[(edges[::2] + edges[1::2]) // 2])


@dataclass(frozen=True)
class Method:
    """The user's choice of method and tolerances."""

    name: Any
    rtol: Any
    atol: Any
    max_step: float = np.inf
    # Times that no step may pass over. Other steps than the first solve's might miss a short pulse that it found.
    critical: Any = ()

    def solve(self, slope: Callable[..., Any], jacobian: Callable[..., Any], start: NDArray, times: NDArray) -> NDArray:
        """The state at each of the times, which are in order and begin with the start's."""
        if times[-1] < times[0]:
            return self._reversed().solve(*_reversed(slope, jacobian), start, -times)
        ends = self._ends(times)
        stops = np.union1d(times, ends)
        method, options = self._options(jacobian, len(start))
        if method == "LSODA":
            states = self._by_odeint(slope, start, stops, ends, options)
        else:
            parts, first = [start[None]], 0
            for last in np.searchsorted(stops, ends):
                own = stops[first : last + 1]
                parts.append(self._by_solve_ivp(slope, own, parts[-1][-1], method, t_eval=own[1:], **options).y.T)
                first = last
            states = np.concatenate(parts)
        return np.asarray(states[np.searchsorted(stops, times)])

    def dense(self, slope: Callable[..., Any], jacobian: Callable[..., Any], start: NDArray, times: NDArray) -> Any:
        """The state as a function of time."""
        if times[-1] < times[0]:
            path = self._reversed().dense(*_reversed(slope, jacobian), start, -times)
            return lambda t: path(-t)
        (method, options), ends, pieces = self._options(jacobian, len(start)), self._ends(times), []
        for span in itertools.pairwise([times[0], *ends]):
            result = self._by_solve_ivp(slope, span, start, method, dense_output=True, **options)
            start = result.y[:, -1]
            pieces.append(result.sol)
        return lambda t: pieces[np.searchsorted(ends[:-1], t)](t)

    def _ends(self, times: NDArray) -> NDArray:
        critical = np.asarray(self.critical)
        return np.union1d(critical[(times[0] < critical) & (critical < times[-1])], times[-1:])

    def _reversed(self) -> Method:
        return replace(self, critical=-np.asarray(self.critical))

    def _options(self, jacobian: Callable[..., Any], size: int) -> tuple[Any, dict[str, Any]]:
        from scipy import sparse

        method = getattr(self.name, "__name__", self.name)
        if method not in ("BDF", "LSODA", "Radau"):
            method = self.name
        elif method == "LSODA" and size > MOST_UNKNOWNS_DENSE:
            method = "BDF"
        tolerances = {"rtol": self.rtol, "atol": self.atol}
        options = {name: np.resize(x, size) if np.ndim(x) else x for name, x in tolerances.items()}
        if method == "LSODA" or (method in ("BDF", "Radau") and size <= MOST_STATES_DENSE):
            options["jac"] = lambda t, y: jacobian(t, y, True)
        elif method in ("BDF", "Radau"):
            options["jac"] = lambda t, y: sparse.csc_array(jacobian(t, y, False))
        return method, options

    def _by_odeint(
        self, slope: Callable[..., Any], start: NDArray, times: NDArray, ends: NDArray, options: dict[str, Any]
    ) -> Any:
        """It runs LSODA's loop in compiled code, which `solve_ivp` does not."""
        from scipy import integrate

        longest = 0 if np.isinf(self.max_step) else self.max_step
        with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
            states, report = integrate.odeint(
                slope, start, times, Dfun=options.pop("jac"), tfirst=True, full_output=True, hmax=longest,
                mxstep=1_000_000, tcrit=ends, **options,
            )  # fmt: skip
        _require("successful" in report["message"], report["message"])
        return states

    def _by_solve_ivp(self, slope: Callable[..., Any], times: Any, start: NDArray, method: Any, **options: Any) -> Any:
        from scipy import integrate

        result = integrate.solve_ivp(slope, (times[0], times[-1]), start, method, max_step=self.max_step, **options)
        _require(result.success, result.message)
        return result


def _reversed(slope: Callable[..., Any], jacobian: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The same problem in negated time. `odeint` takes its critical times only going forwards."""
    return lambda t, y: np.negative(slope(-t, y)), lambda t, y, is_dense: -jacobian(-t, y, is_dense)


def _require(has_succeeded: bool, message: str) -> None:
    if not has_succeeded:
        raise FailedPreconditionError(
            f"The equations for the derivative of the ODE's solution could not be solved: {message} Check that the "
            "right side has a finite derivative along the solution, or try another method or looser tolerances."
        )
