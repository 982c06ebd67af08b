"""The Jacobian of a body at given values, and linear systems of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from unified_api.core.handle import NDArray
from unified_api.scientific.solvers.bodies import Body

# `solve(b, transposed)`. It raises LinAlgError for a singular system.
Solve: TypeAlias = Callable[[NDArray, bool], NDArray]
MOST_UNKNOWNS_DENSE = 400


def only(position: int, body: Body) -> list[bool]:
    return [at == position for at in range(len(body.specs))]


def dense_jacobian(body: Body, position: int, registry: Any, *inputs: NDArray) -> NDArray:
    """Of the body's one result by this input, both of which are real vectors."""
    (spec,), pull = body.result_specs, body.pullback(only(position, body), registry).on_arrays(*inputs)
    rows = [pull(unit)[0] for unit in np.eye(spec.shape[0], dtype=spec.dtype)]
    return np.array(rows, np.float64).reshape(spec.shape[0], inputs[position].size)


def sparse_jacobian(body: Body, position: int, registry: Any, *inputs: NDArray) -> Any:
    from scipy.sparse import csc_array

    return csc_array(dense_jacobian(body, position, registry, *inputs))


def solver_for(body: Body, registry: Any, *inputs: NDArray) -> Solve:
    """For the square Jacobian by the first input."""
    precision = float(np.finfo(inputs[0].dtype).eps)
    if inputs[0].size <= MOST_UNKNOWNS_DENSE:
        return _by_inverse(dense_jacobian(body, 0, registry, *inputs), precision)
    return _Iteration(body, registry, inputs, precision).solve


def _by_inverse(matrix: NDArray, precision: float) -> Solve:
    # Rows and columns are scaled first, so that the condition number does not depend on units.
    with np.errstate(all="ignore"):
        rows = 1 / np.abs(matrix).max(axis=1, keepdims=True, initial=0)
        columns = 1 / np.abs(rows * matrix).max(axis=0, keepdims=True, initial=0)
        scaled = rows * matrix * columns
        inverse = np.linalg.inv(scaled)
        if not np.abs(scaled).sum(0).max(initial=0) * np.abs(inverse).sum(0).max(initial=0) < 0.1 / precision:
            raise np.linalg.LinAlgError
    inverse = columns.T * inverse * rows.T
    return lambda b, transposed: b @ inverse if transposed else inverse @ b


class _Iteration:
    def __init__(self, body: Body, registry: Any, inputs: tuple[NDArray, ...], precision: float) -> None:
        self._body, self._registry, self._inputs, self._precision = body, registry, inputs, precision

    def solve(self, b: NDArray, transposed: bool) -> NDArray:
        from scipy.sparse.linalg import LinearOperator, gcrotmk

        body, x = self._body, self._inputs[0]
        product = (body.pullback if transposed else body.pushforward)(only(0, body), self._registry)
        apply = product.on_arrays(*self._inputs)
        operator = LinearOperator((x.size, x.size), lambda v: np.array(apply(v.astype(x.dtype))[0], float), dtype=float)
        found, code = gcrotmk(operator, b.astype(float), rtol=self._precision**0.7, maxiter=200)
        if code:
            raise np.linalg.LinAlgError
        return found  # type: ignore[no-any-return]
