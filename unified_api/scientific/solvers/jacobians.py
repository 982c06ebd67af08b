"""The Jacobian of a body at given values, and linear systems of it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from unified_api.autodiff.sparsity import transforms
from unified_api.core.context import current_context, use_context
from unified_api.core.handle import NDArray
from unified_api.ops.tensor import Tensor, box
from unified_api.scientific.solvers.bodies import Body

# `solve(b, transposed)`. It raises LinAlgError for a singular system.
Solve: TypeAlias = Callable[[NDArray, bool], NDArray]
MOST_UNKNOWNS_DENSE = 400
# Of BiCGSTAB before a sparse factorisation is tried; and of GCROT, each about 20 products, if there is none.
_FIRST_ITERATIONS, _MOST_ITERATIONS = 30, 500
_MOST_ENTRIES_IN_A_SPARSE_ROW = 300
# By body and input, the function that keeps the pattern and its colours.
_sparse: weakref.WeakKeyDictionary[Body, dict[int, Any]] = weakref.WeakKeyDictionary()


def only(position: int, body: Body) -> list[bool]:
    return [at == position for at in range(len(body.specs))]


def _rows(body: Body, position: int, registry: Any, inputs: tuple[NDArray, ...], chosen: Any) -> NDArray:
    (spec,), pull = body.result_specs, body.pullback(only(position, body), registry).on_arrays(*inputs)
    rows = [pull((np.arange(spec.size) == at).astype(spec.dtype))[0] for at in chosen]
    return np.array(rows, np.float64).reshape(len(rows), inputs[position].size)


def dense_jacobian(body: Body, position: int, registry: Any, *inputs: NDArray) -> NDArray:
    """Of the body's one result by this input, both of which are real vectors."""
    return _rows(body, position, registry, inputs, range(body.result_specs[0].size))


def sparse_jacobian(body: Body, position: int, *inputs: NDArray) -> Any:
    """None if it is too full for that. A few rows tell."""
    sample = _rows(body, position, None, inputs, np.arange(1, 6) * body.result_specs[0].size // 6)
    if np.median(np.count_nonzero(sample, axis=1)) > min(_MOST_ENTRIES_IN_A_SPARSE_ROW, sample.shape[1] / 4):
        return None
    known, root = _sparse.setdefault(body, {}), current_context().root()
    if position not in known:
        known[position] = transforms.sparse_jacobian(_op_by_op, 1 + position)
    with use_context(root):
        return known[position](body, *[box(root.constant(x)) for x in inputs]).astype(np.float64)


def _op_by_op(body: Body, *inputs: Tensor) -> Tensor:
    return body.replayed(*inputs)[0]


def solver_for(body: Body, registry: Any, *inputs: NDArray) -> Solve:
    """For the square Jacobian by the first input."""
    precision = float(np.finfo(inputs[0].dtype).eps)
    if inputs[0].size <= MOST_UNKNOWNS_DENSE:
        return _by_inverse(dense_jacobian(body, 0, registry, *inputs), precision)
    return _LargeSystem(body, registry, inputs, precision).solve


def _require_regular(condition: float, precision: float) -> None:
    """The condition number is that after scaling the rows and the columns, so that it does not depend on units."""
    if not condition < 0.1 / precision:
        raise np.linalg.LinAlgError


def _by_inverse(matrix: NDArray, precision: float) -> Solve:
    with np.errstate(all="ignore"):
        rows = 1 / np.abs(matrix).max(axis=1, keepdims=True, initial=0)
        columns = 1 / np.abs(rows * matrix).max(axis=0, keepdims=True, initial=0)
        scaled = rows * matrix * columns
        inverse = np.linalg.inv(scaled)
        _require_regular(np.abs(scaled).sum(0).max(initial=0) * np.abs(inverse).sum(0).max(initial=0), precision)
    inverse = columns.T * inverse * rows.T
    return lambda b, transposed: b @ inverse if transposed else inverse @ b


def _by_sparse_factors(matrix: Any, precision: float) -> Solve:
    from scipy.sparse import linalg

    with np.errstate(all="ignore"):
        rows = 1 / abs(matrix).max(axis=1).toarray()
        columns = 1 / abs(matrix * rows[:, None]).max(axis=0).toarray()
        scaled = (matrix * rows[:, None] * columns).tocsc()
    try:
        factors = linalg.splu(scaled)
    except RuntimeError:
        raise np.linalg.LinAlgError from None
    # A step of inverse iteration finds the size of the inverse.
    probe = factors.solve(np.cos(np.arange(len(rows)) ** 2.0))
    _require_regular(float(np.linalg.norm(factors.solve(probe, "T")) / np.linalg.norm(probe)), precision)
    return lambda b, transposed: (
        rows * factors.solve(columns * b, "T") if transposed else columns * factors.solve(rows * b)
    )


class _LargeSystem:
    """Products with the Jacobian are cheap, and suffice if it is well conditioned. If not, it may be sparse."""

    def __init__(self, body: Body, registry: Any, inputs: tuple[NDArray, ...], precision: float) -> None:
        self._body, self._registry, self._inputs, self._precision = body, registry, inputs, precision
        self._factors: Solve | None = None
        self._iterations = _FIRST_ITERATIONS

    def solve(self, b: NDArray, transposed: bool) -> NDArray:
        if self._factors is not None:
            return self._factors(b, transposed)
        if (found := self._iterated(b, transposed)) is not None:
            return found
        if self._iterations == _MOST_ITERATIONS:
            raise np.linalg.LinAlgError
        self._iterations = _MOST_ITERATIONS
        if (matrix := sparse_jacobian(self._body, 0, *self._inputs)) is not None:
            self._factors = _by_sparse_factors(matrix, self._precision)
        return self.solve(b, transposed)

    def _iterated(self, b: NDArray, transposed: bool) -> NDArray | None:
        from scipy.sparse.linalg import LinearOperator, bicgstab, gcrotmk

        if not np.isfinite(b).all():
            return b * np.nan
        body, x = self._body, self._inputs[0]
        product = (body.pullback if transposed else body.pushforward)(only(0, body), self._registry)
        apply = product.on_arrays(*self._inputs)
        operator = LinearOperator((x.size, x.size), lambda v: np.array(apply(v.astype(x.dtype))[0], float), dtype=float)
        method, scale = bicgstab if self._iterations == _FIRST_ITERATIONS else gcrotmk, np.abs(b).max() or 1
        with np.errstate(all="ignore"):
            found, code = method(operator, b.astype(float) / scale, rtol=self._precision**0.7, maxiter=self._iterations)
        return None if code else scale * found
