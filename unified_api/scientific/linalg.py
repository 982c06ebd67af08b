"""`numpy.linalg`, where ours differs from it in keywords, in defaults or in what it reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.ops.convert import as_floating, cast, promote
from unified_api.ops.creation import zeros
from unified_api.ops.elementwise import real
from unified_api.ops.linalg import decompositions, least_squares, linalg, norms, products
from unified_api.ops.linalg.linalg import hermitian_transpose, square_matrices
from unified_api.ops.logic import isnan, where
from unified_api.ops.manipulation import matrix_transpose
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, on_values, value_of

numpy = Namespace("numpy.linalg", __name__)
numpy.borrow("cross det diagonal inv matrix_power outer slogdet solve trace", linalg)
numpy.borrow("matrix_norm norm vector_norm", norms)
numpy.borrow("matmul tensordot vecdot", products)
numpy.borrow("svdvals", decompositions)
numpy.add("matrix_transpose", matrix_transpose)


def from_triangle(a: Any, lower: bool) -> Tensor:
    """The Hermitian matrix that has this triangle of `a`. LAPACK never looks at the other one."""
    a = square_matrices(as_floating(a))
    is_lower = np.tri(a.shape[-1], dtype=bool)
    return where(is_lower if lower else is_lower.T, a, hermitian_transpose(a))


def turned_to(reference: Any, vectors: Tensor) -> Tensor:
    """These eigenvectors as another of LAPACK's routines gave them: its signs, and its basis where values repeat."""
    overlaps = value_of(vectors).conj().mT @ reference
    is_rounding = np.abs(overlaps) < np.finfo(overlaps.dtype).eps ** 0.75
    return vectors @ np.where(is_rounding, 0, overlaps).astype(vectors.dtype)


@numpy
def cholesky(a: Any, upper: bool = False) -> Tensor:
    return decompositions.cholesky(from_triangle(a, not upper), upper=upper)


@numpy
def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        return NotImplemented
    result = decompositions.eigh(from_triangle(a, UPLO.upper() == "L"))
    if UPLO.upper() == "U" and are_concrete(result):
        reference = np.linalg.eigh(value_of(a), "U").eigenvectors
        return result._replace(eigenvectors=turned_to(reference, result.eigenvectors))
    return result


@numpy
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return decompositions.eigvalsh(from_triangle(a, UPLO.upper() == "L")) if UPLO.upper() in "LU" else NotImplemented


@numpy
def eig(a: Any) -> Any:
    """Real where NumPy's result is, which may depend on the eigenvalues. A trace cannot know, and stays complex."""
    a = as_floating(a)
    # NumPy computes in 64 bits, which decides the order of the values.
    wide = decompositions.eig(cast(a, np.result_type(a.dtype, np.float64)))
    result = type(wide)(*[cast(x, np.result_type(a.dtype, np.complex64)) for x in wide])
    may_be_real = are_concrete(result) and np.isrealobj(a) and np.isrealobj(np.linalg.eigvals(np.eye(1)))
    return type(result)(*map(real, result)) if may_be_real and not value_of(result[0]).imag.any() else result


numpy.add("eigvals", lambda a: eig(a).eigenvalues)


@numpy
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return decompositions.svd(a, full_matrices) if compute_uv else decompositions.svdvals(a)


@numpy
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode == "r":
        return decompositions.qr(a).R
    return decompositions.qr(a, mode) if mode in ("reduced", "complete") else NotImplemented


@numpy
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, rtol: Any = 1e-15) -> Tensor:
    return decompositions.pinv(from_triangle(a, True) if hermitian else a, rtol=rtol if rcond is None else rcond)


@numpy
def cond(x: Any, p: Any = None) -> Any:
    """NumPy's own code looks at the values to make that of a singular matrix infinite, which a trace cannot."""
    if are_concrete(x):
        return NotImplemented
    x = as_floating(x)
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        values = decompositions.svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = norms.matrix_norm(x, ord=p) * norms.matrix_norm(linalg.inv(x), ord=p)
    return where(isnan(ratio) & ~isnan(x).any((-2, -1)), np.inf, ratio)


@numpy
def matrix_rank(a: Any, **options: Any) -> Any:
    return on_values(np.linalg.matrix_rank, (a,), options) if are_concrete(a, *options.values()) else NotImplemented


@numpy
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """NumPy leaves out the residuals unless the matrix is tall and has full rank. A trace cannot know the rank."""
    a, b = promote(a, b, floating=True)
    if dtypes.scalar_kind(rcond) is not None and rcond < 0:
        rcond = decompositions.epsilon(a.dtype) / 2  # what LAPACK calls epsilon
    x, residuals, rank, values = least_squares.lstsq(a, b, rcond)
    rows, columns = a.shape
    has_residuals = rows > columns and (not are_concrete(rank) or value_of(rank) == columns)
    return x, residuals if has_residuals else zeros(0, dtype=residuals.dtype), rank, values


@numpy
def multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2 or len(arrays) > 25:
        return NotImplemented
    operands = []
    for at, x in enumerate(promote(*arrays)):
        operands += [x, [at, at + 1] if x.ndim != 1 else [at + 1] if at == 0 else [at]]
    ends = [at for at, x in ((0, operands[0]), (len(arrays), operands[-2])) if x.ndim != 1]  # type: ignore[attr-defined]
    return products.einsum(*operands, ends)
