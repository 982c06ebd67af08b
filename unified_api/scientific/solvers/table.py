"""Which function here takes over each of SciPy's solvers. None of them is imported until it is called."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

_BY_FUNCTION = {
    "roots.scalar_root": "optimize: bisect brenth brentq newton ridder toms748",
    "roots.root_scalar": "optimize: root_scalar",
    "roots.fsolve": "optimize: fsolve",
    "roots.root": "optimize: root",
    "roots.fixed_point": "optimize: fixed_point",
    "minima.minimize": "optimize: minimize",
    "minima.minimize_scalar": "optimize: minimize_scalar",
    "minima.least_squares": "optimize: least_squares",
    "minima.curve_fit": "optimize: curve_fit",
    "quadrature.quad": "integrate: quad quad_vec",
    "quadrature.nested_quad": "integrate: dblquad tplquad",
    "initial_values.odeint": "integrate: odeint",
    "initial_values.solve_ivp": "integrate: solve_ivp",
    "matrix_equations.discrete_lyapunov": "linalg: solve_discrete_lyapunov",
    "matrix_equations.continuous_riccati": "linalg: solve_continuous_are",
    "matrix_equations.discrete_riccati": "linalg: solve_discrete_are",
}
SOLVERS = {
    f"scipy.{module}.{name}": function
    for function, (module, names) in [(key, listed.split(":")) for key, listed in _BY_FUNCTION.items()]
    for name in names.split()
}


def solver_of(path: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """It gives SciPy's own result unless something that it reads is recorded or traced."""
    from unified_api.scientific.solvers.calls import SciPyCall

    file, name = SOLVERS[path].split(".")
    function = getattr(importlib.import_module(f"{__package__}.{file}"), name)

    def solver(*args: Any, **kwargs: Any) -> Any:
        return function(SciPyCall(original, args, kwargs))

    return functools.update_wrapper(solver, original, updated=())
