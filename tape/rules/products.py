"""Rules of matrix products."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Applied, Masking, Risk, Routing, Ties
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward, adjoint

# By `transpose_a`, `transpose_b` and `sum_batch`.
_PRODUCTS = {
    flags: op_of("BatchMatMul", transpose_a=flags[0], transpose_b=flags[1], sum_batch=flags[2])
    for flags in itertools.product((False, True), repeat=3)
}
_AS_COLUMN, _AS_ROW = op_of("ExpandDims", axis=-1), op_of("ExpandDims", axis=-2)


def _product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, for_matrix: bool = False) -> Tensor:
    sum_batch = for_matrix and transpose_a and not transpose_b and a.ndim > 2 and a.shape[:-1] == b.shape[:-1]
    return apply(_PRODUCTS[transpose_a, transpose_b, sum_batch], a, b)


def _column(x: Tensor) -> Tensor:
    return apply(_AS_COLUMN, x)


def _row(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else apply(_AS_ROW, x)


def _with_vector(vector: Tensor, matrix: Tensor, is_first_summed: bool) -> Backward:
    """The gradients of a vector and of the matrices that it is multiplied with, along their first axis or second."""
    is_single = matrix.ndim == 2

    def for_vector(g: Tensor) -> Tensor:
        return _product(g if is_single else _row(g), adjoint(matrix), False, is_first_summed)

    def for_matrix(g: Tensor) -> Tensor:
        return _column(adjoint(vector)) * _row(g) if is_first_summed else _column(g) * adjoint(vector)

    return for_vector, for_matrix


def _sides(op: Applied) -> Sequence[Ties]:
    """The batch goes with both sides, the result's rows with the left one, and its columns with the right."""
    (a, b), attrs, rank = op.input_specs, op.op.attrs, op.output_specs[0].ndim
    if attrs.get("sum_batch"):
        return [(None, 0), (None, 1)]
    batch = range(rank - (a.ndim > 1) - (b.ndim > 1))
    # A vector's gradient is a row.
    row = None if a.ndim == 1 else len(batch)
    column = None if b.ndim == 1 else rank - 1
    left = (None, row) if attrs.get("transpose_a") else (row, None)
    right = (column, None) if attrs.get("transpose_b") else (None, column)
    return [(*batch, *left), (*batch, *right)]


def _risk(op: Applied, needed: Sequence[Any]) -> Risk:
    """Where a row of the result is one element, whatever discards that discards the row."""
    is_vector = op.input_specs[1].ndim == 1 or op.output_specs[0].shape[-1] == 1
    return Risk.ELEMENTS if is_vector else Risk.ROWS


@rule("MatMul", Masking(_sides, _risk, factors=(1, 0)), routing=Routing.PRODUCT)
@rule("BatchMatMul", Masking(_sides, _risk, factors=(1, 0)), routing=Routing.PRODUCT)
def matmul(op: ForwardOperation) -> Backward:
    a, b = op.inputs
    flip_a, flip_b = bool(op.attrs.get("transpose_a")), bool(op.attrs.get("transpose_b"))
    a_rank, b_rank = a.handle.spec.ndim, b.handle.spec.ndim
    if a_rank == b_rank == 1:
        return lambda g: g * adjoint(b), lambda g: g * adjoint(a)
    if a_rank == 1:
        return _with_vector(a, b, not flip_b)
    if b_rank == 1:
        return _with_vector(b, a, flip_a)[::-1]

    def for_a(g: Tensor) -> Tensor:
        if flip_a:
            return _product(adjoint(b), g, flip_b, True)
        return _product(g, adjoint(b), False, not flip_b)

    def for_b(g: Tensor) -> Tensor:
        if flip_b:
            return _product(g, adjoint(a), True, flip_a, b_rank == 2)
        return _product(adjoint(a), g, not flip_a, False, b_rank == 2)

    return for_a, for_b


def _letters(op: Applied) -> Sequence[Ties]:
    *inputs, output = op.op.attrs["equation"].replace("->", ",").split(",")
    return [tuple([output.index(letter) if letter in output else None for letter in term]) for term in inputs]


@rule("Einsum", Masking(_letters, Risk.ROWS, factors=(1, 0)))
def einsum(op: ForwardOperation) -> Backward:
    a, b = op.inputs
    left, right, output = op.attrs["equation"].replace("->", ",").split(",")
    return (
        lambda g: apply(op_of("Einsum", equation=f"{output},{right}->{left}"), g, adjoint(b)),
        lambda g: apply(op_of("Einsum", equation=f"{left},{output}->{right}"), adjoint(a), g),
    )
