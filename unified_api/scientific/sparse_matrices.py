"""SciPy's sparse matrices beside tensors: operators, and `scipy.sparse.linalg`."""

from __future__ import annotations

import importlib
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unified_api.autodiff.custom_gradients import custom_gradient
from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import NDArray
from unified_api.ops import elementwise
from unified_api.ops.convert import as_floating, as_tensor, cast, common_dtype, promote
from unified_api.ops.linalg import linalg
from unified_api.ops.manipulation import matrix_transpose, reshape
from unified_api.ops.protocols.numpy_functions import is_sparse
from unified_api.ops.protocols.stand_ins import staying_loose
from unified_api.ops.sparse import SparseMatrix, sparse_matmul, sparse_solve
from unified_api.ops.tensor import Tensor, box
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, computed, mapped, value_of

scipy = Namespace("scipy.sparse.linalg", __name__)


class _Entries(NamedTuple):
    """Private copies of a matrix's entries, and of the arrays that they were taken from."""

    owner: weakref.ref[Any]
    stored: list[NDArray]
    entries: list[NDArray]


# By the matrix's id, so that the products of a loop, all of which a tape keeps, share one copy.
_entries: Cache[_Entries] = Cache(64)


def _stored(matrix: Any) -> list[NDArray]:
    names = {"csr": "indices indptr", "csc": "indices indptr", "coo": "row col", "dia": "offsets"}.get(matrix.format)
    return [] if names is None else [np.array(matrix.shape), *[getattr(matrix, x) for x in ("data", *names.split())]]


def _as_sparse(matrix: Any, dtype: DType) -> SparseMatrix:
    key, stored = (id(matrix), dtype), _stored(matrix)
    found = _entries.get(key)
    if not (found and found.owner() is matrix and stored and all(map(np.array_equal, stored, found.stored))):
        listed = matrix.tocoo()
        kinds = (dtype, dtypes.int32, dtypes.int32)
        entries = list(map(dtypes.to_numpy, (listed.data, listed.row, listed.col), kinds))
        owner = weakref.ref(matrix, lambda _, pop=_entries.pop: pop(key, None))  # type: ignore[misc]
        found = _entries.put(key, _Entries(owner, [x.copy() for x in stored], entries))
    values, rows, columns = [box(current_context().adopt(x)) for x in found.entries]
    return SparseMatrix(values, rows, columns, matrix.shape if matrix.ndim == 2 else (1, matrix.shape[0]))


def _operands(matrix: Any, x: Any) -> tuple[SparseMatrix, Tensor]:
    """As for any operator, a float64 matrix does not widen a tensor."""
    if matrix.ndim > 2:
        raise bad_value(f"a sparse array may have one axis or two; got shape {matrix.shape}.")
    x = x if isinstance(x, Tensor) else as_tensor(x)
    dtype = common_dtype([x, np.empty(0, matrix.dtype)])
    return _as_sparse(matrix, dtype), cast(as_tensor(x), dtype)


def _product(x1: Any, x2: Any) -> Tensor:
    if is_sparse(x1):
        y = sparse_matmul(*_operands(x1, x2))
        return y if x1.ndim == 2 else y[0] if y.ndim == 1 else y[..., 0, :]
    matrix, x = _operands(x2, x1)
    matrix = matrix.transposed() if x2.ndim == 2 else matrix
    y = sparse_matmul(matrix, x) if x.ndim < 2 else matrix_transpose(sparse_matmul(matrix, matrix_transpose(x)))
    return y if x2.ndim == 2 else y[..., 0]


def sparse_operator(name: str, x1: Any, x2: Any) -> Any:
    """An operator between a sparse matrix and a live tensor, wherever SciPy's result would be dense."""
    from scipy.sparse import isspmatrix

    matrix, x = (x1, x2) if is_sparse(x1) else (x2, x1)
    if name == "matmul" or (name == "multiply" and isspmatrix(matrix) and x.ndim):
        return staying_loose(_product)(x1, x2)
    if name in ("add", "subtract") and x.ndim:
        return staying_loose(getattr(elementwise, name))(*[y.toarray() if y is matrix else y for y in (x1, x2)])
    raise bad_type(
        f"there are no sparse tensors, so a sparse matrix and a recorded or traced tensor cannot be given to {name}. "
        "Apply the matrix first, as in `scale * (S @ x)`, or make it dense with S.toarray()."
    )


@scipy
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Tensor:
    b = as_floating(b)
    b = reshape(b, (-1,)) if b.shape[1:] == (1,) else b
    if not is_sparse(A):
        return linalg.solve(A, b)
    b, _ = promote(b, as_tensor(np.empty(0, A.dtype)))
    return sparse_solve(*_operands(A, b))


def _iterative(name: str) -> Callable[..., Any]:
    """SciPy's own solver gives the value. The gradient is the exact solution's, by the same solver on the adjoint."""
    options_of_adjoint = ("rtol", "maxiter", "restart")

    def solved(matrix: Any, b: Tensor, options: dict[str, Any], codes: list[int]) -> Any:
        def forward(dense: Any, b: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
            solver = getattr(importlib.import_module("scipy.sparse.linalg"), name)
            found, code = solver(value_of(matrix), value_of(b), **mapped(value_of, options))
            codes.append(code)
            x = computed(found)

            def backward(g: Tensor) -> Any:
                adjoint = (matrix if dense is None else dense).conj().T
                if not are_concrete(g):
                    of_b = spsolve(adjoint, g)
                else:
                    kept, code = {key: options[key] for key in options_of_adjoint if key in options}, []  # type: ignore[var-annotated]
                    of_b = solved(adjoint, g, kept, code)
                    of_b = of_b * math.nan if code[0] else of_b
                return None if dense is None else -of_b[:, None] * x.conj(), of_b

            return x, backward

        return custom_gradient(forward)(matrix if isinstance(matrix, Tensor) else None, b)

    def solve(A: Any, b: Any, **options: Any) -> Any:
        b, codes = reshape(as_floating(b), (-1,)), []  # type: ignore[var-annotated]
        if not (is_sparse(A) or isinstance(A, Tensor)):
            raise bad_type(
                f"A must be a sparse matrix or an array, to be recorded or traced; got a {type(A).__name__}."
            )
        if current_context().is_tracing or not are_concrete(A, b):
            return spsolve(A, b), 0
        return solved(A, b, options, codes), codes[0]

    return solve


for _name in ("bicgstab", "cg", "gmres", "minres"):
    scipy.add(_name, _iterative(_name))
