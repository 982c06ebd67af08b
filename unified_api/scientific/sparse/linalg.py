"""`scipy.sparse.linalg`: systems whose matrix, right side or both are recorded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from unified_api.core import dtypes
from unified_api.core.errors import UnimplementedError, bad_type, bad_value
from unified_api.core.handle import NDArray
from unified_api.ops.callbacks import Incoming, have_values, solved
from unified_api.ops.convert import as_floating, cast
from unified_api.ops.indexing.indexing import take
from unified_api.ops.linalg import linalg
from unified_api.ops.manipulation import reshape
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.sparse import SparseMatrix, sparse_solve
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import as_numpy_would, mapped, on_values, value_of
from unified_api.scientific.solvers.calls import SciPyCall
from unified_api.scientific.sparse.building import holds_recorded
from unified_api.scientific.sparse.operators import constant_operand
from unified_api.scientific.sparse.recorded import RecordedSparse, as_sparse, is_sparse


def _operands(matrix: Any, b: Any) -> tuple[SparseMatrix, Tensor]:
    if is_sparse(b):
        if b.ndim == 2 and b.shape[1] != 1:
            raise UnimplementedError("A recorded sparse system takes a dense right side; pass b.toarray().")
        b = b.toarray()
    b = as_floating(as_numpy_would(b))
    matrix = RecordedSparse.of(matrix) if holds_recorded(matrix) else matrix
    dtype = dtypes.promote(b.dtype, np.result_type(matrix.dtype, np.float32))
    return matrix.operand(dtype) if isinstance(matrix, RecordedSparse) else constant_operand(matrix, dtype), cast(
        b, dtype
    )


def spsolve(call: SciPyCall) -> Any:
    matrix, b = call["A"], call["b"]
    if not holds_recorded([matrix, b]):
        return on_values(call.original, (), dict(call))
    x = sparse_solve(*_operands(matrix, b)) if is_sparse(matrix) else linalg.solve(*map(as_numpy_would, (matrix, b)))
    return reshape(x, (-1,)) if x.shape[1:] == (1,) else x


class Factors:
    """What `splu` gives. The ops keep the last factorisation, so a series of systems makes one, as it does in SciPy."""

    def __init__(self, matrix: Any, own: Any) -> None:
        self._matrix, self._own, self.shape = matrix, own, matrix.shape

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._own is None:
            raise AttributeError(f"The factors of a recorded matrix have solve and shape, but no {name!r}.")
        return getattr(self._own, name)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if self._own is not None and not holds_recorded(rhs):
            return self._own.solve(mapped(value_of, rhs), trans)
        if trans not in ("N", "T", "H"):
            raise bad_value(f"trans must be 'N', 'T' or 'H'; got {trans!r}.")
        matrix, b = _operands(self._matrix, rhs)
        matrix = matrix if trans == "N" else matrix.transposed() if trans == "T" else matrix.adjoint()
        return numpy_value(sparse_solve(matrix, b).handle)


def splu(call: SciPyCall) -> Factors:
    """Also `factorized`, which gives only the method."""
    matrix = call["A"] if is_sparse(call["A"]) or not holds_recorded(call["A"]) else as_sparse(call["A"], None, "csc")
    is_recorded = holds_recorded(matrix)
    matrix = RecordedSparse.of(matrix) if is_recorded else matrix
    own = None if is_recorded else on_values(sparse.linalg.splu, (), dict(call))
    factors = Factors(matrix.tocsr(copy=True) if is_sparse(matrix) else sparse.csr_array(value_of(matrix)), own)
    return factors if call.name == "splu" else factors.solve  # type: ignore[return-value]


def iterative(call: SciPyCall) -> Any:
    """SciPy's own solver gives the value. The gradient is the exact solution's, by the same solver on the adjoint."""
    given, b = call.pop("A"), call.pop("b")
    if not holds_recorded([given, b]):
        return on_values(call.original, (given, b), dict(call))
    if not (is_sparse(given) or isinstance(given, Tensor | np.ndarray)):
        raise bad_type(
            f"A must be a sparse matrix or an array, to be recorded or traced; got a {type(given).__name__}."
        )
    matrix, b = _operands(given if is_sparse(given) else as_sparse(given, None, "coo"), b)
    of_adjoint = {name: call[name] for name in ("rtol", "maxiter", "restart") if name in call}

    def solution(matrix: SparseMatrix, b: Tensor, options: dict[str, Any]) -> tuple[Tensor, int]:
        if not have_values([*matrix[:3], b]):
            return sparse_solve(matrix, b), 0
        values, rows, columns = map(value_of, matrix[:3])
        plain = sparse.csr_array((values, (rows, columns)), matrix.shape)
        found, code = call.original(plain, value_of(b), **mapped(_plain, options))

        def derivative(incoming: Incoming) -> Sequence[Tensor]:
            (values, _), (x,), (g,) = incoming.sources, incoming.outputs, incoming.gradients
            of_b, failed = solution(matrix._replace(values=values).adjoint(), g, of_adjoint)
            of_b = of_b * math.nan if failed else of_b
            return -take(of_b, rows, 0) * take(x, columns, 0).conj(), of_b

        return solved(call.name, [cast(as_numpy_would(found), b.dtype)], [matrix.values, b], derivative)[0], code

    return solution(matrix, reshape(b, (-1,)), dict(call))


def _plain(value: Any) -> NDArray:
    """A starting point or a preconditioner does not change the solution."""
    return value.plain() if isinstance(value, RecordedSparse) else value_of(value)  # type: ignore[no-any-return]
