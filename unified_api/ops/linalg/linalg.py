"""Linear systems, determinants and functions of matrices, over any leading batch axes."""

from __future__ import annotations

from typing import Any, NamedTuple

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.ops import reductions
from unified_api.ops.arguments import as_int
from unified_api.ops.autocasting import without_autocast
from unified_api.ops.convert import (
    ArrayLike,
    apply,
    apply_multiple,
    as_floating,
    as_tensor,
    as_weak_as,
    cast,
    promote,
    widened,
)
from unified_api.ops.creation import eye
from unified_api.ops.elementwise import conj
from unified_api.ops.linalg import products
from unified_api.ops.manipulation import broadcast_to, matrix_transpose, reshape, stack, unstack
from unified_api.ops.tensor import Tensor

# The names for the top level; `ua.linalg` has all.
__all__ = ["expm", "solve_triangular"]


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def matrices(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise bad_value(f"needs a matrix or a stack of them, of shape (..., M, N); got shape {x.shape}.")
    return x


def square_matrices(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise bad_value(f"needs a square matrix or a stack of them, of shape (..., M, M); got shape {x.shape}.")
    return x


def hermitian_transpose(x: Tensor) -> Tensor:
    return matrix_transpose(conj(x) if dtypes.is_complex(x.dtype) else x)


def _columns(a: Tensor, b: Tensor) -> Tensor:
    """The right side `b` of a system with the matrix `a`, as a matrix or a stack of them."""
    size = square_matrices(a).shape[-1]
    if b.ndim == 0 or b.shape[0 if b.ndim == 1 else -2] != size:
        raise bad_value(
            f"for a matrix of shape {a.shape}, the right side must have shape ({size},) or (..., {size}, K); "
            f"got {b.shape}. Give a stack of vectors as b[..., None]."
        )
    return reshape(b, (size, 1)) if b.ndim == 1 else b


def _solved(op: Op, a: Tensor, b: Tensor) -> Tensor:
    solution = apply(op, a, _columns(a, b))
    return reshape(solution, solution.shape[:-1]) if b.ndim == 1 else solution


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The `x` for which `x1 @ x` is `x2`, which is one vector or a stack of matrices.

    >>> ua.linalg.solve([[2.0, 1.0], [1.0, 3.0]], [4.0, 7.0])
    Tensor([1., 2.], dtype=float32)
    """
    return _solved(op_of("MatrixSolve", adjoint=False), *promote(x1, x2, floating=True))


def solve_triangular(
    a: ArrayLike, b: ArrayLike, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """`solve(a, b)` that reads only the upper (or `lower`) triangle of `a`, as SciPy's.

    With `trans` 1 or "T" it solves for the transpose of `a`, and with 2 or "C" for the conjugate transpose. With
    `unit_diagonal`, the diagonal is taken to be ones.

    >>> ua.linalg.solve_triangular([[2.0, 1.0], [0.0, 1.0]], [4.0, 2.0])
    Tensor([1., 2.], dtype=float32)
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise bad_value(f"trans must be 0 or 'N', 1 or 'T', or 2 or 'C'; got {trans!r}.")
    a, b = promote(a, b, floating=True)
    op = op_of(
        "MatrixTriangularSolve", lower=bool(lower), adjoint=trans not in (0, "N"), unit_diagonal=bool(unit_diagonal)
    )
    return _solved(op, conj(a) if trans in (1, "T") else a, b)


def cho_solve(c_and_lower: tuple[ArrayLike, bool], b: ArrayLike) -> Tensor:
    """`solve(a, b)` from a Cholesky factor of `a`, as SciPy's. `c_and_lower` is the factor, and whether it is lower.

    Only the factor's own triangle is read, and has a gradient.

    >>> factor = ua.linalg.cholesky([[4.0, 2.0], [2.0, 2.0]])
    >>> ua.linalg.cho_solve((factor, True), [8.0, 6.0])
    Tensor([1., 2.], dtype=float32)
    """
    is_pair = isinstance(c_and_lower, tuple | list) and len(c_and_lower) == 2
    if not is_pair or dtypes.scalar_kind(c_and_lower[1]) not in (dtypes.BOOLEAN, dtypes.INTEGER):
        raise bad_type("the first argument is a pair (factor, lower); after ua.linalg.cholesky, pass (factor, True).")
    c, b = promote(c_and_lower[0], b, floating=True)
    lower, wide = bool(c_and_lower[1]), widened(c)
    first, second = (
        op_of("MatrixTriangularSolve", lower=lower, adjoint=adjoint, unit_diagonal=False)
        for adjoint in (not lower, lower)
    )
    solution = apply(second, wide, apply(first, wide, _columns(c, widened(b))))
    return cast(reshape(solution, solution.shape[:-1]) if b.ndim == 1 else solution, c.dtype)


def inv(x: ArrayLike, /) -> Tensor:
    """The inverse of `x`. That of a singular matrix is not finite.

    >>> ua.linalg.inv([[2.0, 1.0], [1.0, 1.0]])
    Tensor([[ 1., -1.],
            [-1.,  2.]], dtype=float32)
    """
    return apply(op_of("MatrixInverse"), square_matrices(as_floating(x)))


def det(x: ArrayLike, /) -> Tensor:
    """The determinant of `x`. Its first and second derivatives are right for singular matrices too.

    >>> ua.linalg.det([[2.0, 1.0], [1.0, 3.0]])
    Tensor(5., dtype=float32)
    """
    return apply(op_of("MatrixDeterminant"), square_matrices(as_floating(x)))


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of the determinant of `x`, and the logarithm of its absolute value.

    >>> ua.linalg.slogdet([[0.0, 1.0], [2.0, 0.0]])
    SlogdetResult(sign=Tensor(-1., dtype=float32), logabsdet=Tensor(0.6931, dtype=float32))
    """
    return SlogdetResult(*apply_multiple(op_of("LogMatrixDeterminant"), square_matrices(as_floating(x))))


def expm(x: ArrayLike, /) -> Tensor:
    """The matrix exponential of `x`.

    >>> ua.linalg.expm([[0.0, 1.0], [0.0, 0.0]]).sum()
    Tensor(3., dtype=float32)
    """
    return apply(op_of("MatrixExponential"), square_matrices(as_floating(x)))


@without_autocast
def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """The product of `n` copies of the matrix `x`; for a negative `n`, of its inverse.

    >>> ua.linalg.matrix_power([[1, 1], [1, 0]], 5)
    Tensor([[8, 5],
            [5, 3]], dtype=int32)
    """
    n = as_int(n, "n")
    x = square_matrices(as_floating(x) if n < 0 else as_tensor(x))
    if n == 0:
        return as_weak_as(x, broadcast_to(eye(x.shape[-1], dtype=x.dtype), x.shape))
    base = inv(widened(x)) if n < 0 else widened(x)
    result = apply(IDENTITY, base)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return cast(result, x.dtype)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """The main diagonal of each matrix of `x`, or the one that is `offset` above it.

    >>> ua.linalg.diagonal([[1, 2], [3, 4]])
    Tensor([1, 4], dtype=int32)
    """
    return products.diagonal_of(matrices(as_tensor(x)), as_int(offset, "offset"))


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum, taken in `dtype`, of the main diagonal of each matrix of `x`, or of the one that is `offset` above it.

    >>> ua.linalg.trace([[1, 2], [3, 4]])
    Tensor(5, dtype=int32)
    """
    return reductions.sum(diagonal(x, offset=offset), -1, dtype=dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The outer product of the vectors `x1` and `x2`.

    >>> ua.linalg.outer([1, 2], [10, 20])
    Tensor([[10, 20],
            [20, 40]], dtype=int32)
    """
    a, b = promote(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise bad_value(f"needs two vectors; got shapes {a.shape} and {b.shape}. ua.outer flattens its operands.")
    return products.outer(a, b)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of three elements along `axis` of `x1` and `x2`; the other axes broadcast.

    >>> ua.linalg.cross([1, 0, 0], [0, 1, 0])
    Tensor([0, 0, 1], dtype=int32)
    """
    a, b = promote(x1, x2)
    axis = products.shared_axis(a, b, axis)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise bad_value(f"both operands must have size 3 along axis {axis}; got shapes {a.shape} and {b.shape}.")
    u, v = unstack(widened(a), axis=axis), unstack(widened(b), axis=axis)
    return cast(stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=axis), a.dtype)
