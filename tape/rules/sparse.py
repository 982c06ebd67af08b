"""Rules of the ops on a sparse matrix. Its values have a gradient too, which is as sparse as they are."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.ops import reductions
from unified_api.ops.indexing.indexing import take
from unified_api.ops.sparse import SparseMatrix, sparse_matmul, sparse_solve
from unified_api.ops.tensor import Tensor
from unified_api.tape.registry import ForwardOperation, Selective, rule
from unified_api.tape.rules.shared import Backward, adjoint


def _outer_product_at(rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The entries of `left @ rightᴴ` at these places."""
    products = take(left, rows, 0) * adjoint(take(right, columns, 0))
    return products if products.ndim == 1 else reductions.sum(products, 1)


@rule("SparseTensorDenseMatMul")
def product(op: ForwardOperation) -> Backward:
    (values, rows, columns, x), shape = op.inputs, op.attrs["shape"]
    return (
        lambda g: _outer_product_at(rows, columns, g, x),
        None,
        None,
        lambda g: sparse_matmul(SparseMatrix(values, rows, columns, shape).adjoint(), g),
    )


@rule("SparseSolve")
def solve(op: ForwardOperation) -> Backward:
    (values, rows, columns, _), (x,), shape = op.inputs, op.outputs, op.attrs["shape"]

    def backward(needed: Sequence[bool], g: Tensor) -> list[Tensor | None]:
        of_b = sparse_solve(SparseMatrix(values, rows, columns, shape).adjoint(), g)
        return [-_outer_product_at(rows, columns, of_b, x) if needed[0] else None, None, None, of_b]

    return Selective(backward)
