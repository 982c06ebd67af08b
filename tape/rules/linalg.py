"""Rules of linear systems, determinants and the matrix exponential."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.convert import apply, widened
from unified_api.ops.creation import tril, triu, zeros_like
from unified_api.ops.linalg.linalg import det, expm, hermitian_transpose, inv, trace
from unified_api.ops.manipulation import concat, matrix_transpose
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    PER_MATRIX,
    Applied,
    Masking,
    Risk,
    Ties,
    tied_but,
)
from unified_api.tape.registry import ForwardOperation, Selective, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, adjoint

not_differentiable("MatrixMagnitude")


def _per_matrix(x: Tensor) -> Tensor:
    return x[..., None, None]


def _systems(op: Applied) -> Sequence[Ties]:
    """Each column of the right side is a system of its own. The last ties are those of the solution."""
    rank = op.output_specs[0].ndim
    return [tied_but(rank, (-2, -1)), tied_but(rank, (-2,)), tied_but(rank, (-2,))]


_SOLVING = Masking(_systems, Risk.POLES, factors=(2, None))


@rule("MatrixSolve", _SOLVING)
@rule("MatrixTriangularSolve", _SOLVING)
def solve(op: ForwardOperation) -> Backward:
    a, (x,), attrs = op.inputs[0], op.outputs, op.attrs
    is_adjoint, is_triangular = bool(attrs.get("adjoint")), op.op_type == "MatrixTriangularSolve"
    opposite = op_of(op.op_type, **{**attrs, "adjoint": not is_adjoint})

    def backward(needed: Sequence[bool], g: Tensor) -> tuple[Tensor | None, Tensor]:
        for_b = apply(opposite, a, g)
        if not needed[0]:
            return None, for_b
        left, right = (x, for_b) if is_adjoint else (for_b, x)
        for_a = -_outer_products(left, right, is_summed=a.ndim == 2)
        if is_triangular:
            skipped = int(attrs.get("unit_diagonal", False))
            for_a = tril(for_a, k=-skipped) if attrs.get("lower", True) else triu(for_a, k=skipped)
        return for_a, for_b

    return Selective(backward)


def _outer_products(left: Tensor, right: Tensor, is_summed: bool) -> Tensor:
    """`left @ rightᴴ`. Summed over the batch at once, it never makes a matrix for each member."""
    if left.ndim == 2 or not is_summed:
        return apply(op_of("BatchMatMul", transpose_a=False, transpose_b=True, sum_batch=False), left, adjoint(right))
    product = op_of("BatchMatMul", transpose_a=True, transpose_b=False, sum_batch=True)
    return apply(product, matrix_transpose(left), hermitian_transpose(right))


@rule("MatrixInverse", PER_MATRIX)
def inverse(op: ForwardOperation) -> Backward:
    (y,) = op.outputs

    def backward(g: Tensor) -> Tensor:
        slope = hermitian_transpose(widened(y))
        return -(slope @ g @ slope)

    return backward


@rule("MatrixDeterminant", PER_MATRIX)
def determinant(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return lambda g: _per_matrix(g) * adjoint(apply(op_of("Cofactors"), widened(x)))


def _hessian_of_determinant_times(x: Tensor, g: Tensor) -> Tensor:
    return adjoint(apply(op_of("CofactorsDerivative"), x, adjoint(g)))


@rule("Cofactors", PER_MATRIX)
def cofactors(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return lambda g: _hessian_of_determinant_times(x, g)


@rule("CofactorsDerivative", PER_MATRIX)
def cofactors_derivative(op: ForwardOperation) -> Backward:
    x, direction = op.inputs

    def for_x(g: Tensor) -> Tensor:
        if x.shape[-1] < 3:
            return zeros_like(x)
        if x.shape[-1] == 3:
            # The determinant is a cubic, so its Hessian is linear.
            return _hessian_of_determinant_times(direction, g)
        # Through the inverse, so not finite for a singular matrix.
        reciprocal = inv(x)
        p, q = reciprocal @ direction, reciprocal @ adjoint(g)
        trace_p, trace_q, trace_pq = (_per_matrix(trace(m)) for m in (p, q, p @ q))
        inner = p @ q + q @ p - trace_p * q - trace_q * p
        third = inner @ reciprocal + (trace_p * trace_q - trace_pq) * reciprocal
        return hermitian_transpose(_per_matrix(det(x)) * third)

    return for_x, lambda g: _hessian_of_determinant_times(x, g)


@rule("LogMatrixDeterminant", PER_MATRIX)
def log_determinant(op: ForwardOperation) -> Backward:
    (x,), sign = op.inputs, op.outputs[0]

    def backward(g_sign: Tensor | None, g: Tensor | None) -> Tensor:
        if g_sign is not None and dtypes.is_complex(x.dtype):
            turn = g_sign * adjoint(sign)
            turn = (turn - adjoint(turn)) / 2
            g = turn if g is None else g + turn
        return zeros_like(x) if g is None else _per_matrix(g) * hermitian_transpose(inv(widened(x)))

    return backward


def by_block(function: Callable[[Tensor], Tensor], x: Tensor, g: Tensor, unit: Tensor | float = 1.0) -> Tensor:
    """The gradient of an analytic function of a matrix is a block of the same function of one twice as large.

    A large `g` would spoil the accuracy of that, so it is brought to the size of `unit`.
    """
    a, g, size = hermitian_transpose(widened(x)), widened(g), x.shape[-1]
    scale = apply(op_of("MatrixMagnitude"), g)
    block = concat([concat([a, g / scale * unit], axis=-1), concat([zeros_like(a), a], axis=-1)], axis=-2)
    return function(block)[..., :size, size:] / unit * scale


@rule("MatrixExponential", PER_MATRIX)
def exponential(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return lambda g: by_block(expm, x, g)
