"""Rules of matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    Applied,
    Masking,
    Risk,
    Ties,
)
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward, adjoint


def _product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, *, for_matrix: bool = False) -> Tensor:
    sum_batch = for_matrix and transpose_a and not transpose_b and a.ndim > 2 and a.shape[:-1] == b.shape[:-1]
    return apply(op_of("BatchMatMul", transpose_a=transpose_a, transpose_b=transpose_b, sum_batch=sum_batch), a, b)


def _sides(op: Applied) -> Sequence[Ties]:
    """The batch goes with both sides, the result's rows with the left one, and its columns with the right."""
    (a, b), attrs, rank = op.input_specs, op.op.attrs, op.output_specs[0].ndim
    if attrs.get("sum_batch"):
        return [(None, 0), (None, 1)]
    row = None if a.ndim == 1 else rank - 1 - (b.ndim > 1)
    batch = range(rank - (a.ndim > 1) - (b.ndim > 1))
    left = (row, None) if a.ndim == 1 or not attrs.get("transpose_a") else (None, row)
    right = (None,) if b.ndim == 1 else (rank - 1, None) if attrs.get("transpose_b") else (None, rank - 1)
    return [(*batch, *left), (*batch, *right)]


def _risk(op: Applied, needed: Sequence[Any]) -> Risk:
    """Where a row of the result is one element, whatever discards that discards the row."""
    is_vector = op.input_specs[1].ndim == 1 or op.output_specs[0].shape[-1] == 1
    return Risk.ELEMENTS if is_vector else Risk.ROWS


@rule("MatMul", Masking(_sides, _risk, factors=(1, 0)))
@rule("BatchMatMul", Masking(_sides, _risk, factors=(1, 0)))
def matmul(op: ForwardOperation) -> Backward:
    a, b = op.inputs
    a_shape, b_shape, y_shape = a.shape, b.shape, op.outputs[0].shape
    a_is_vector, b_is_vector = len(a_shape) == 1, len(b_shape) == 1
    # A vector is a row on the left and a column on the right.
    flip_a = bool(op.attrs.get("transpose_a")) and not a_is_vector
    flip_b = bool(op.attrs.get("transpose_b")) and not b_is_vector
    if b_is_vector:
        y_shape = (*y_shape, 1)
    if a_is_vector:
        y_shape = (*y_shape[:-1], 1, y_shape[-1])

    def as_matrix(x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x if x.shape == shape else reshape(x, shape)

    def for_a(g: Tensor) -> Tensor:
        g, other = as_matrix(g, y_shape), adjoint(as_matrix(b, (*b_shape, 1) if b_is_vector else b_shape))
        if flip_a:
            return _product(other, g, flip_b, True)
        return _product(g, other, False, not flip_b)

    def for_b(g: Tensor) -> Tensor:
        g, other = as_matrix(g, y_shape), adjoint(as_matrix(a, (1, *a_shape) if a_is_vector else a_shape))
        if flip_b:
            return _product(g, other, True, flip_a, for_matrix=len(b_shape) == 2)
        result = _product(other, g, not flip_a, False, for_matrix=len(b_shape) <= 2)
        return reshape(result, result.shape[:-1]) if b_is_vector else result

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
