"""Factorisations of matrices, over any leading batch axes, and what follows from singular values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_value
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.ops.convert import ArrayLike, apply, apply_multiple, as_floating, cast, to_handle, widened
from unified_api.ops.linalg.linalg import hermitian_transpose, matrices, square_matrices
from unified_api.ops.reductions import count_nonzero
from unified_api.ops.tensor import Tensor, box


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def epsilon(dtype: DType) -> float:
    """The precision in which matrices of this dtype are factorised."""
    return float(np.finfo(dtypes.accumulator_of(dtype)).eps)


def _factors(op_type: str, x: Tensor, **attrs: bool) -> list[Tensor]:
    # The casts are outside the op, so that its rule has the factors of a 16-bit matrix unrounded.
    factors = apply_multiple(op_of(op_type, **attrs), widened(x))
    return [cast(factor, x.dtype) for factor in factors] if dtypes.is_half(x.dtype) else factors


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ Lᴴ` is `(x + xᴴ) / 2`; NaN unless that is positive definite.

    With `upper`, gives `Lᴴ`.

    >>> ua.linalg.cholesky([[4.0, 2.0], [2.0, 2.0]])
    Tensor([[2., 0.],
            [1., 1.]], dtype=float32)
    """
    (lower,) = _factors("Cholesky", square_matrices(as_floating(x)))
    return hermitian_transpose(lower) if upper else lower


def qr(x: ArrayLike, /, mode: str = "reduced") -> QRResult:
    """`Q` with orthonormal columns and an upper triangular `R`, whose product is `x`.

    `mode` is "reduced", or "complete" for a square `Q`.

    >>> ua.abs(ua.linalg.qr([[3.0], [4.0]]).R)
    Tensor([[5.]], dtype=float32)
    """
    if mode not in ("reduced", "complete"):
        raise bad_value(f"mode must be 'reduced' or 'complete'; got {mode!r}.")
    return QRResult(*_factors("Qr", matrices(as_floating(x)), full_matrices=mode == "complete"))


def eigh(x: ArrayLike, /) -> EighResult:
    """The ascending eigenvalues of `(x + xᴴ) / 2`, and its eigenvectors as columns.

    The gradient is NaN if the target depends on a vector of a repeated eigenvalue; `matrix_function` has no such limit.

    >>> ua.linalg.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues
    Tensor([1., 3.], dtype=float32)
    """
    return EighResult(*_factors("SelfAdjointEigV2", square_matrices(as_floating(x))))


def eigvalsh(x: ArrayLike, /) -> Tensor:
    """The ascending eigenvalues of `(x + xᴴ) / 2`.

    >>> ua.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]])
    Tensor([1., 3.], dtype=float32)
    """
    return eigh(x).eigenvalues


def eig(x: ArrayLike, /) -> EigResult:
    """The complex eigenvalues of any square matrix `x`, in no order, and its unit eigenvectors as columns.

    The gradient is NaN if the target depends on a vector of a repeated eigenvalue.

    >>> ua.sort(ua.linalg.eig([[1.0, 5.0], [0.0, 2.0]]).eigenvalues.real)
    Tensor([1., 2.], dtype=float32)
    """
    return EigResult(*apply_multiple(op_of("Eig"), widened(square_matrices(as_floating(x)))))


def eigvals(x: ArrayLike, /) -> Tensor:
    """The complex eigenvalues of any square matrix `x`, in no order.

    >>> ua.sort(ua.linalg.eigvals([[0.0, -1.0], [1.0, 0.0]]).imag)
    Tensor([-1.,  1.], dtype=float32)
    """
    return eig(x).eigenvalues


def svd(x: ArrayLike, /, full_matrices: bool = True) -> SVDResult:
    """`U`, the descending singular values `S`, and `Vh` of `x`. With `full_matrices`, `U` and `Vh` are square.

    The gradient is NaN if the target depends on a vector of a repeated singular value.

    >>> ua.linalg.svd([[3.0, 0.0], [0.0, -4.0]]).S
    Tensor([4., 3.], dtype=float32)
    """
    s, u, v = _factors("Svd", matrices(as_floating(x)), full_matrices=bool(full_matrices))
    return SVDResult(u, s, hermitian_transpose(v))


def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values of `x`, in descending order.

    >>> ua.linalg.svdvals([[3.0, 0.0], [0.0, -4.0]])
    Tensor([4., 3.], dtype=float32)
    """
    return _factors("Svd", matrices(as_floating(x)), compute_uv=False)[0]


def default_rtol(x: Tensor) -> float:
    return max(x.shape[-2:]) * epsilon(x.dtype)


def _rtol(x: Tensor, rtol: ArrayLike | None) -> Tensor:
    dtype = dtypes.real_of(dtypes.accumulator_of(x.dtype))
    return box(to_handle(default_rtol(x) if rtol is None else rtol, dtype))


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """How many singular values of `x` exceed `rtol` times the largest; by default, `max(M, N)` times the precision.

    >>> ua.linalg.matrix_rank([[1.0, 2.0], [2.0, 4.0]])
    Tensor(1, dtype=int32)
    """
    x = matrices(as_floating(x))
    values = svdvals(apply(STOP_GRADIENT, widened(x)))
    return count_nonzero(values > values[..., :1] * _rtol(x, rtol)[..., None], -1)


def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """The pseudo-inverse of `x`, of the rank that `matrix_rank` finds with `rtol`. Its gradient holds that rank fixed.

    >>> ua.linalg.pinv([[1.0], [1.0]])
    Tensor([[0.5, 0.5]], dtype=float32)
    """
    x = matrices(as_floating(x))
    # The rule is cheap for tall matrices.
    if x.shape[-2] < x.shape[-1]:
        return hermitian_transpose(pinv(hermitian_transpose(x), rtol=rtol))
    inverse, _ = apply_multiple(op_of("PseudoInverse", truncates=rtol is not None), widened(x), _rtol(x, rtol))
    return cast(inverse, x.dtype)
