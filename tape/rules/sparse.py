"""Rules of the ops on a sparse matrix. Its values have a gradient too, which is as sparse as they are."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.core import dtypes
from unified_api.ops import reductions
from unified_api.ops.creation import ones
from unified_api.ops.indexing.indexing import take
from unified_api.ops.sparse import SparseMatrix, sparse_matmul, sparse_solve
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Applied, Masking, Risk, Ties, tied_but
from unified_api.tape.masks import carried, weights_of
from unified_api.tape.registry import ForwardOperation, Selective, rule
from unified_api.tape.rules.shared import Backward, adjoint


def _outer_product_at(rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The entries of `left @ rightᴴ` at these places."""
    products = take(left, rows, 0) * adjoint(take(right, columns, 0))
    return products if products.ndim == 1 else reductions.sum(products, 1)


def _by_column(op: Applied) -> Sequence[Ties | None]:
    dense = tied_but(op.output_specs[0].ndim, (0,))
    return [(None,), None, None, dense, dense]


def _linked(op: ForwardOperation, mask: Tensor, position: int) -> Tensor:
    """An entry counts if its row of the result does, and a row of `x` if an entry links it with one."""
    _, rows, columns, _ = op.inputs
    weights = weights_of(mask, op.outputs[0].shape, dtypes.float32)
    if position == 0:
        return take(carried(weights != 0, weights.ndim, (0,)), rows, 0)
    links = SparseMatrix(ones(rows.shape, dtype=dtypes.float32), rows, columns, op.attrs["shape"])
    return sparse_matmul(links.transposed(), weights) != 0


@rule("SparseTensorDenseMatMul", Masking(_by_column, Risk.ROWS, reach=_linked, factors=(3, None, None, 0)))
def product(op: ForwardOperation) -> Backward:
    (values, rows, columns, x), shape = op.inputs, op.attrs["shape"]
    return (
        lambda g: _outer_product_at(rows, columns, g, x),
        None,
        None,
        lambda g: sparse_matmul(SparseMatrix(values, rows, columns, shape).adjoint(), g),
    )


@rule("SparseSolve", Masking(_by_column, Risk.POLES, factors=(4, None, None, None)))
def solve(op: ForwardOperation) -> Backward:
    (values, rows, columns, _), (x,), shape = op.inputs, op.outputs, op.attrs["shape"]

    def backward(needed: Sequence[bool], g: Tensor) -> list[Tensor | None]:
        of_b = sparse_solve(SparseMatrix(values, rows, columns, shape).adjoint(), g)
        return [-_outer_product_at(rows, columns, of_b, x) if needed[0] else None, None, None, of_b]

    return Selective(backward)
