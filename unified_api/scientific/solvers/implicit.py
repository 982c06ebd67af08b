"""The implicit function theorem: if `F(x, θ) = 0` and `J` is the Jacobian of `F` by `x`, then `dx = -J⁻¹ ∂F/∂θ dθ`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.compiling.bodies import boxed_like
from unified_api.core import dtypes
from unified_api.core.errors import FailedPreconditionError, bad_type, bad_value
from unified_api.core.handle import NDArray
from unified_api.following.boundary import call_as_given
from unified_api.ops.callbacks import Incoming, callback, solved
from unified_api.ops.convert import as_floating
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.ndarray.shadows import is_following
from unified_api.ops.tensor import Tensor, box
from unified_api.pytrees.trees import is_numeric, pick
from unified_api.scientific.solvers.bodies import Body, Packing, remembering, specs_of
from unified_api.scientific.solvers.closures import Closure
from unified_api.scientific.solvers.jacobians import Solve, only, solver_for

# By how much the Jacobian may change over Newton's next step. At a double root it halves.
_MOST_CHANGE = 0.1


class Equation:
    """`body(x, *parameters) == 0`, for real vectors. `solver(x, *parameters)` may know how to invert its Jacobian."""

    def __init__(self, name: str, body: Body, rtol: float, atol: float, solver: Callable[..., Solve] | None) -> None:
        self._name, self._body, self._rtol, self._atol, self._solver = name, body, rtol, atol, solver
        self._solvers: dict[Any, Callable[..., Solve]] = {}

    def root(self, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        return solved(self._name, [x], parameters, self._of_root)[0]

    def _of_root(self, incoming: Incoming) -> list[Any]:
        needed, parameters, (x,), (g,), registry = incoming
        adjoint = self._solution(g, [x, *parameters], True, registry)
        return self._body.gradients([x, *parameters], [False, *needed], [-adjoint], registry)[1:]

    def _solution(self, b: Tensor, point: Sequence[Tensor], transposed: bool, registry: Any) -> Tensor:
        """`J⁻¹ b` or `J⁻ᵀ b`, with the Jacobian taken at the point."""
        self._body.pullback(only(0, self._body), registry)  # a missing rule is reported now, even in a trace
        solver = self._solvers.setdefault(registry, remembering(functools.partial(self._checked_solver, registry)))

        def solve(b: NDArray, *point: NDArray) -> list[NDArray]:
            try:
                return [solver(*point)(b, transposed)]
            except np.linalg.LinAlgError:
                raise FailedPreconditionError(
                    f"The solution from {self._name} has no derivative: the Jacobian of its equation is singular or "
                    "not finite there, or changes fast within the solution's error. That is so at a multiple root or "
                    "a kink, and where the solution is not unique. Fix what is left free, or solve more exactly."
                ) from None

        values = callback(solve, [b, *point], specs_of([b]))
        return solved(self._name, values, [b, *point], functools.partial(self._of_solution, transposed))[0]

    def _of_solution(self, transposed: bool, incoming: Incoming) -> list[Any]:
        needed, (_, *point), (solution,), (g,), registry = incoming
        of_b = self._solution(g, point, not transposed, registry)
        if not any(needed[1:]):
            return [of_b, *[None] * len(point)]
        # The point gets the gradient of `-leftᵀ J right`.
        left, right = (solution, of_b) if transposed else (of_b, solution)
        product = self._body.pullback(only(0, self._body), registry)
        return [of_b, *product.gradients([left, *point], [False, *needed[1:]], [-right], registry)[1:]]

    def _checked_solver(self, registry: Any, x: NDArray, *parameters: NDArray) -> Solve:
        """Newton's next step measures how far `x` is from a root, in the units of `x` and not of the residual."""
        body = self._body
        solve = self._solver(x, *parameters) if self._solver else solver_for(body, registry, x, *parameters)
        step = solve(body.on_arrays(*parameters)(x)[0], False)
        distance = np.abs(step).max(initial=0)
        if not distance <= self._atol + self._rtol * np.abs(x).max(initial=0):
            raise FailedPreconditionError(
                f"The solution from {self._name} has no derivative, since it does not solve its equation: Newton's "
                f"method would move it by {distance:.3g}. Check that the solver converged, and tighten its tolerance."
            )
        if distance:
            direction, pull = step / distance, body.pullback(only(0, body), registry).on_arrays(*parameters)
            (ahead,) = pull(solve(direction, True).astype(x.dtype), (x - step).astype(x.dtype))
            if not abs(ahead @ direction / (direction @ direction) - 1) < min(10 * self._rtol + 1e-3, _MOST_CHANGE):
                raise np.linalg.LinAlgError
        return solve


def root_of(name: str, closure: Closure, solution: Sequence[Tensor], rtol: float, atol: float) -> list[Tensor]:
    """The arguments at which the closure is zero, with their derivatives."""
    closure.ensure_called(solution)
    body, parameters, count = closure.body, closure.parameters, len(solution)
    dtype = functools.reduce(dtypes.promote, [dtypes.real_of(x.dtype) for x in solution], dtypes.float32)
    unknowns, equations = Packing(body.specs[:count], dtype), Packing(body.result_specs, dtype)
    if unknowns.size != equations.size:
        raise bad_value(
            f"there must be as many equations as unknowns; got {equations.size} for {unknowns.size} real numbers. "
            "For a minimum or a fit, the residual is the gradient of the objective."
        )

    def flat(x: Tensor, *rest: Tensor) -> list[Tensor]:
        return [equations.pack(body(*unknowns.unpack(x), *rest))]

    x = unknowns.pack(solution)
    specs = specs_of([x])
    on_vectors = body.derived(("flat", count), flat, [*specs, *body.specs[count:]], specs, None)
    root = Equation(name, on_vectors, rtol, atol, None).root(x, parameters)
    return Packing(specs_of(solution), dtype).unpack(root)


def traced_at(function: Callable[..., Any], point: Sequence[Tensor], convert: Any = None) -> Closure:
    """The closure of a function that is needed only near this point."""
    closure = Closure(function, specs_of(point), convert)
    closure.ensure_called(point)
    return closure


def implicit_root(residual: Callable[[Any], Any], solution: Any, rtol: float, atol: float) -> Any:
    if not callable(residual):
        raise bad_type(f"residual must be a function of the solution, and comes first; got {type(residual).__name__}.")
    is_list_of_numbers = isinstance(solution, list) and all(isinstance(x, int | float) for x in solution)
    leaves, skeleton = pick(as_floating(solution) if is_list_of_numbers and solution else solution, is_numeric)
    if not leaves:
        raise bad_type(f"solution must be an array, or a pytree of arrays; got {type(solution).__name__}.")
    # A solver's Python float has 64 bits, which the residual needs if it is to be zero.
    leaves = [np.array(x)[()] if isinstance(x, float | complex) else x for x in leaves]
    point = [box(as_floating(x).handle) for x in leaves]
    closure = traced_at(
        lambda *values: call_as_given(residual, [skeleton.fill(values)], {}),
        point,
        lambda result: list(map(as_floating, pick(result, is_numeric)[0])),
    )
    roots = zip(leaves, root_of("implicit_root", closure, point, rtol, atol), strict=True)
    return skeleton.fill([numpy_value(x.handle) if is_following() else boxed_like(leaf, x.handle) for leaf, x in roots])
