"""At a minimum the gradient is zero, but for what the active bounds and constraints take up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unified_api.core import dtypes
from unified_api.core.handle import NDArray
from unified_api.ops.callbacks import callback
from unified_api.ops.creation import ones
from unified_api.ops.logic import where
from unified_api.ops.manipulation import broadcast_to, concat, reshape
from unified_api.ops.tensor import Tensor
from unified_api.scientific.solvers.bodies import Body, pull_back, specs_of
from unified_api.scientific.solvers.calls import (
    SciPyCall,
    allowed_error,
)
from unified_api.scientific.solvers.closures import as_argument, wide
from unified_api.scientific.solvers.implicit import root_of, traced_at
from unified_api.scientific.solvers.jacobians import dense_jacobian

# An interior-point method stops short of a limit that holds it. Limits this near, relatively, are examined.
_NEAR = 1e-3


class Limited(NamedTuple):
    """`lower <= function(x) <= upper`, elementwise."""

    function: Callable[[Tensor], Any]
    lower: Any
    upper: Any


def as_vector(value: Any) -> Tensor:
    return reshape(wide(value), (-1,))


def _gradient(function: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    def model(x: Tensor) -> list[Tensor]:
        return [reshape(wide(function(as_argument(x.handle))), ())]

    found: Tensor = pull_back(model, [wide(x)], [True], [ones((), dtype=dtypes.float64)], None)[0]
    return found


def stationary(
    call: SciPyCall,
    objective: Callable[[Tensor], Any],
    value: Any,
    bounds: tuple[Any, Any] | None = None,
    constraints: Sequence[Limited] = (),
) -> Tensor:
    """The minimiser that SciPy has found, with its derivatives."""
    x = wide(value)
    if constraints:
        return _constrained(call, objective, x, [*constraints, *([Limited(lambda x: x, *bounds)] if bounds else [])])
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


def _constrained(call: SciPyCall, objective: Callable[[Tensor], Any], x: Tensor, limited: Sequence[Limited]) -> Tensor:
    """The Karush-Kuhn-Tucker conditions, whose unknowns are `x` and a multiplier for each constraint."""

    def values(x: Tensor) -> Tensor:
        return concat([as_vector(part.function(x)) for part in limited])

    slope, constraints = traced_at(functools.partial(_gradient, objective), [x]), traced_at(values, [x])
    sizes = [(as_vector(part.function(as_argument(x.handle))).size,) for part in limited]
    lower, upper = [
        concat([broadcast_to(as_vector(part[end]), size) for part, size in zip(limited, sizes, strict=True)])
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
