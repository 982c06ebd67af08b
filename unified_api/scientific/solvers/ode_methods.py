"""SciPy's ODE solvers, set up for the equations that give a solution's derivatives."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unified_api.core.errors import FailedPreconditionError
from unified_api.core.handle import NDArray
from unified_api.scientific.solvers.jacobians import MOST_UNKNOWNS_DENSE

# SciPy's implicit methods factorise a larger Jacobian faster if it is sparse.
MOST_STATES_DENSE = 80


@dataclass(frozen=True)
class Method:
    """The user's choice of method and tolerances, for the equations that give the derivatives."""

    name: Any
    rtol: Any
    atol: Any
    max_step: float = np.inf
    # The times that `odeint` must not step over.
    critical: Any = None

    def solve(
        self, slope: Callable[..., Any], jacobian: Callable[..., Any], start: NDArray, times: NDArray, **options: Any
    ) -> Any:
        """The state at each of the times, which are in order and begin with the start's; or the dense solution."""
        from scipy import integrate, sparse

        name = getattr(self.name, "__name__", self.name)
        method = "BDF" if name == "LSODA" and len(start) > MOST_UNKNOWNS_DENSE else self.name
        is_lsoda = name == "LSODA" and method != "BDF"
        settings = {
            name: np.resize(x, len(start)) if np.ndim(x) else x
            for name, x in (("rtol", self.rtol), ("atol", self.atol))
        }
        settings.update(options)

        def matrix(t: float, y: NDArray) -> Any:
            is_dense = is_lsoda or len(start) <= MOST_STATES_DENSE
            found = jacobian(t, y, is_dense)
            return found if is_dense else sparse.csc_array(found)

        if is_lsoda and not settings.get("dense_output"):
            with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
                longest = 0 if np.isinf(self.max_step) else self.max_step
                critical = [times[-1]] if self.critical is None else self.critical
                states, report = integrate.odeint(
                    slope, start, times, Dfun=matrix, tfirst=True, full_output=True, hmax=longest, mxstep=1_000_000,
                    tcrit=critical, **settings,
                )  # fmt: skip
            message = report["message"]
            if "successful" in message:
                return states
        else:
            if name in ("BDF", "Radau", "LSODA"):
                settings["jac"] = matrix
            span = times[0], times[-1]
            result = integrate.solve_ivp(slope, span, start, method, times, max_step=self.max_step, **settings)
            message = result.message
            if result.success:
                return result.sol or result.y.T
        raise FailedPreconditionError(
            f"The equations for the derivative of the ODE's solution could not be solved: {message} Check that the "
            "right side has a finite derivative along the solution, or try another method or looser tolerances."
        )
