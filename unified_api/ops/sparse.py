"""Products with, and systems of, a matrix that is given by its nonzero entries."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.handle import NDArray
from unified_api.core.op import op_of
from unified_api.ops.convert import apply, asarray
from unified_api.ops.elementwise import conj
from unified_api.ops.manipulation import moveaxis, reshape
from unified_api.ops.tensor import Tensor


class SparseMatrix(NamedTuple):
    """Entries at one place are summed. The places must lie inside the shape."""

    values: Tensor
    rows: Tensor
    columns: Tensor
    shape: tuple[int, int]

    @staticmethod
    def of(values: Tensor, rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> SparseMatrix:
        return SparseMatrix(values, asarray(rows.astype(np.int32)), asarray(columns.astype(np.int32)), shape)

    def transposed(self) -> SparseMatrix:
        return SparseMatrix(self.values, self.columns, self.rows, self.shape[::-1])

    def adjoint(self) -> SparseMatrix:
        return self.transposed()._replace(
            values=conj(self.values) if dtypes.is_complex(self.values.dtype) else self.values
        )


def _applied(op_type: str, matrix: SparseMatrix, x: Tensor) -> Tensor:
    """The ops take a vector or a matrix; a stack of matrices is put side by side."""
    size = matrix.shape[1]
    if not x.ndim or x.shape[0 if x.ndim == 1 else -2] != size:
        raise bad_value(
            f"a sparse matrix of shape {matrix.shape} needs shape ({size},) or (..., {size}, K); got {x.shape}."
        )
    if x.ndim <= 2:
        return apply(op_of(op_type, shape=matrix.shape), matrix.values, matrix.rows, matrix.columns, x)
    stacked = moveaxis(x, -2, 0)
    result = _applied(op_type, matrix, reshape(stacked, (size, -1)))
    return moveaxis(reshape(result, (matrix.shape[0], *stacked.shape[1:])), 0, -2)


def sparse_matmul(matrix: SparseMatrix, x: Tensor) -> Tensor:
    """`matrix @ x`, for operands of one dtype."""
    return _applied("SparseTensorDenseMatMul", matrix, x)


def sparse_solve(matrix: SparseMatrix, b: Tensor) -> Tensor:
    """The `x` for which `matrix @ x` is `b`, by SciPy's sparse LU factorisation. NaN if the matrix is singular."""
    if matrix.shape[0] != matrix.shape[1]:
        raise bad_value(f"needs a square matrix; got shape {matrix.shape}.")
    return _applied("SparseSolve", matrix, b)
