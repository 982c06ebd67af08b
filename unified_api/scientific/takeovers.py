"""Functions of SciPy's that are taken over whole: ours gets the call as it was made, and runs SciPy's own inside."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from unified_api.core.caches import cached

_FORMATS = " ".join(f"{x}_array {x}_matrix" for x in ("bsr", "coo", "csc", "csr", "dia", "lil"))
_BLOCKS = "block_array block_diag bmat hstack vstack"
_FMINS = "fmin fmin_bfgs fmin_cg fmin_l_bfgs_b fmin_ncg fmin_powell fmin_tnc fminbound"
_BY_FUNCTION = {
    "solvers.roots.scalar_root": "optimize: bisect brenth brentq newton ridder toms748",
    "solvers.roots.root_scalar": "optimize: root_scalar",
    "solvers.roots.fsolve": "optimize: fsolve",
    "solvers.roots.root": "optimize: root",
    "solvers.roots.fixed_point": "optimize: fixed_point",
    "solvers.roots.nonlinear": "optimize: anderson broyden1 broyden2 newton_krylov",
    "solvers.minima.fmin": f"optimize: brent golden {_FMINS}",
    "solvers.fits.leastsq": "optimize: leastsq",
    "solvers.minima.global_minimum": "optimize: differential_evolution direct dual_annealing shgo",
    "solvers.minima.minimize": "optimize: minimize",
    "solvers.minima.minimize_scalar": "optimize: minimize_scalar",
    "solvers.fits.least_squares": "optimize: least_squares",
    "solvers.fits.curve_fit": "optimize: curve_fit",
    "solvers.quadrature.quad": "integrate: quad quad_vec",
    "solvers.quadrature.nested_quad": "integrate: dblquad nquad tplquad",
    "solvers.initial_values.odeint": "integrate: odeint",
    "solvers.initial_values.solve_ivp": "integrate: solve_ivp",
    "solvers.matrix_equations.discrete_lyapunov": "linalg: solve_discrete_lyapunov",
    "solvers.matrix_equations.continuous_riccati": "linalg: solve_continuous_are",
    "solvers.matrix_equations.discrete_riccati": "linalg: solve_discrete_are",
    "sparse.building.construct": f"sparse: {_FORMATS}",
    "sparse.building.rearrange": f"sparse: {_BLOCKS} diags diags_array spdiags tril triu",
    "sparse.building.kron": "sparse: kron",
    "sparse.building.ask_kind": "sparse: issparse isspmatrix isspmatrix_coo isspmatrix_csc isspmatrix_csr",
    "sparse.linalg.spsolve": "sparse.linalg: spsolve",
    "sparse.linalg.splu": "sparse.linalg: factorized splu",
    "sparse.linalg.iterative": "sparse.linalg: bicg bicgstab cg cgs gcrotmk gmres lgmres minres",
    "splines.piecewise_polynomial": "interpolate: PPoly.__call__",
    "splines.polynomial_antiderivative": "interpolate: PPoly.antiderivative",
    "splines.integral": "interpolate: BSpline.integrate PPoly.integrate",
    "splines.b_spline": "interpolate: BSpline.__call__",
    "splines.splev": "interpolate: _fitpack_impl.splev",
    "splines.make_interp_spline": "interpolate: make_interp_spline",
    "splines.on_a_grid": "interpolate: RegularGridInterpolator.__call__",
    "recursive_filters.lfilter": "signal: lfilter",
    "recursive_filters.lfilter_zi": "signal: lfilter_zi",
    "recursive_filters.sosfilt": "signal: sosfilt",
}
# By the original's dotted path. No file is imported until its function is asked for.
TAKEN_OVER = {
    f"scipy.{module}.{name}": function
    for function, (module, names) in [(key, listed.split(":")) for key, listed in _BY_FUNCTION.items()]
    for name in names.split()
}


@cached(4096)
def path_taken_over(original: Any) -> str | None:
    for path in TAKEN_OVER:
        names = path.split(".")
        if names[-1] == getattr(original, "__name__", None):
            # A part of SciPy that is not imported yet cannot be where the original is from.
            found = sys.modules.get(".".join(names[:2]))
            if functools.reduce(lambda owner, name: getattr(owner, name, None), names[2:], found) is original:
                return path
    return None


def takeover_of(path: str) -> Callable[..., Any]:
    """It takes a `SciPyCall`, and gives SciPy's own result unless something that it reads is recorded or traced."""
    file, _, name = TAKEN_OVER[path].rpartition(".")
    return getattr(importlib.import_module(f"{__package__}.{file}"), name)  # type: ignore[no-any-return]


def standing_for(original: Any, function: Callable[..., Any]) -> Any:
    """The function with the original's name and docstring. For a class, it is one that `isinstance` takes."""
    if not isinstance(original, type):
        return functools.update_wrapper(function, original, updated=())

    class StandingFor(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(getattr(instance, "places", instance), original)

    return StandingFor(original.__name__, (original,), {"__doc__": original.__doc__})
