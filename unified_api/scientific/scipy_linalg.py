"""`scipy.linalg`."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from unified_api.autodiff.custom_gradients import custom_gradient
from unified_api.core.context import current_context
from unified_api.core.errors import bad_value
from unified_api.ops.convert import as_floating, promote
from unified_api.ops.creation import diag, tril, triu
from unified_api.ops.elementwise import conj, real
from unified_api.ops.indexing.indexing import take
from unified_api.ops.linalg import decompositions, linalg, matrix_functions, norms
from unified_api.ops.linalg.linalg import hermitian_transpose, solve_triangular, square_matrices
from unified_api.ops.manipulation import matrix_transpose
from unified_api.ops.sparse import SparseMatrix, sparse_solve
from unified_api.ops.tensor import Tensor
from unified_api.scientific import linalg as numpys
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.imported import in_jax
from unified_api.scientific.operands import are_concrete, computed, on_values, value_of

scipy = Namespace("scipy.linalg", __name__)
scipy.borrow("cho_solve det expm inv solve_triangular", linalg)
scipy.borrow("norm", norms)
scipy.borrow("svdvals", decompositions)
scipy.add("svd", lambda a, lapack_driver=None, **options: numpys.svd(a, **options))
scipy.add("eigvals", lambda a: decompositions.eigvals(a))
scipy.add("pinv", lambda a, rtol=None: decompositions.pinv(a, rtol=rtol))
# How many diagonals below and above the main one are read.
_BANDS = {"diagonal": (0, 0), "tridiagonal": (1, 1), "upper triangular": (0, 2**31), "lower triangular": (2**31, 0)}


@scipy
def cholesky(a: Any, lower: bool = False) -> Tensor:
    return numpys.cholesky(a, upper=not lower)


@scipy
def cho_factor(a: Any, lower: bool = False) -> tuple[Tensor, bool]:
    """The other triangle is that of `a`, in a SciPy that leaves it there."""
    from scipy.linalg import cho_factor as original

    factor = cholesky(a, lower)
    if original(np.eye(2) + 1)[0][1, 0]:
        factor = factor + (triu(a, 1) if lower else tril(a, -1))
    return factor, lower


@scipy
def solve(a: Any, b: Any, lower: bool = False, assume_a: str | None = None, transposed: bool = False) -> Any:
    a, b = promote(a, b, floating=True)
    a = square_matrices(a)
    if assume_a in ("pos", "positive definite"):
        factor = cholesky(a, lower)
        return linalg.cho_solve((conj(factor) if transposed else factor, bool(lower)), b)
    if assume_a in ("her", "hermitian"):
        a = numpys.from_triangle(a, lower)
    elif assume_a in ("sym", "symmetric"):
        a = tril(a) + matrix_transpose(tril(a, -1)) if lower else triu(a) + matrix_transpose(triu(a, 1))
    elif assume_a in _BANDS:
        below, above = _BANDS[assume_a]
        a = tril(triu(a, -min(below, a.shape[-1])), min(above, a.shape[-1]))
    elif assume_a not in (None, "gen", "general", "banded"):
        raise bad_value(f"{assume_a!r} is not a structure that assume_a can name.")
    return linalg.solve(matrix_transpose(a) if transposed else a, b)


@scipy
def solve_banded(l_and_u: Any, ab: Any, b: Any) -> Tensor:
    (below, above), (bands, b) = l_and_u, promote(ab, b, floating=True)
    if bands.ndim != 2 or len(bands) != below + above + 1:
        raise bad_value(f"ab must have a row for each of the {below + above + 1} diagonals; got shape {bands.shape}.")
    band, columns = np.indices(bands.shape)
    rows, size = columns + band - above, bands.shape[1]
    is_inside = (rows >= 0) & (rows < size)
    values = take(bands, np.flatnonzero(is_inside))
    return sparse_solve(SparseMatrix.of(values, rows[is_inside], columns[is_inside], (size, size)), b)


@scipy
def qr(a: Any, mode: str = "full") -> Any:
    if mode not in ("full", "economic", "r"):
        return NotImplemented
    q, r = decompositions.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@scipy
def eig(a: Any) -> tuple[Tensor, Tensor]:
    values, vectors = decompositions.eig(a)
    is_real = are_concrete(values) and np.isrealobj(a) and not value_of(values).imag.any()
    return values, real(vectors) if is_real else vectors


def _subset(values: Tensor, vectors: Tensor, subset_by_index: Any) -> tuple[Tensor, Tensor]:
    if subset_by_index is None:
        return values, vectors
    first, last = subset_by_index
    if not 0 <= first <= last < values.shape[-1]:
        raise bad_value(f"subset_by_index must lie from 0 to {values.shape[-1] - 1}; got {subset_by_index}.")
    return values[..., first : last + 1], vectors[..., first : last + 1]


@scipy
def eigh(a: Any, b: Any = None, eigvals_only: bool = False, **options: Any) -> Any:
    if options.keys() - {"lower", "subset_by_index", "driver"}:
        return NotImplemented
    matrix = numpys.from_triangle(a, lower := options.get("lower", True))
    if b is not None:
        factor = decompositions.cholesky(numpys.from_triangle(b, lower))
        half = solve_triangular(factor, matrix, lower=True)
        matrix = solve_triangular(factor, hermitian_transpose(half), lower=True)
    values, vectors = decompositions.eigh(matrix)
    values, chosen = _subset(values, vectors, options.get("subset_by_index"))
    if eigvals_only:
        return values
    if are_concrete(vectors):
        from scipy.linalg import eigh as original

        reference = on_values(original, (a, b), options)[1]
        chosen = numpys.turned_to(reference if b is None else value_of(factor).conj().mT @ reference, vectors)
    return values, chosen if b is None else solve_triangular(factor, chosen, "C", lower=True)


scipy.add("eigvalsh", functools.partial(eigh, eigvals_only=True))


def _tridiagonal(d: Any, e: Any) -> Tensor:
    d, e = promote(d, e, floating=True)
    if d.ndim != 1 or e.shape != (len(d) - 1,):
        raise bad_value(f"d must be a vector, and e one with an element fewer; got shapes {d.shape} and {e.shape}.")
    return diag(d) + diag(e, -1) + diag(e, 1)


@scipy
def eigh_tridiagonal(d: Any, e: Any, eigvals_only: bool = False, **options: Any) -> Any:
    if options.get("select", "a") not in ("a", "i") or "tol" in options:
        return NotImplemented
    values, vectors = decompositions.eigh(_tridiagonal(d, e))
    values, chosen = _subset(values, vectors, options.get("select_range") if "select" in options else None)
    if eigvals_only:
        return values
    if are_concrete(vectors):
        from scipy.linalg import eigh_tridiagonal as original

        chosen = numpys.turned_to(on_values(original, (d, e), options)[1], vectors)
    return values, chosen


scipy.add("eigvalsh_tridiagonal", functools.partial(eigh_tridiagonal, eigvals_only=True))


@scipy
def lstsq(a: Any, b: Any, cond: Any = None, lapack_driver: str = "gelsd") -> Any:
    a, b = promote(a, b, floating=True)
    if not a.size:
        return NotImplemented
    x, residuals, rank, values = numpys.lstsq(a, b, decompositions.epsilon(a.dtype) if cond is None else cond)
    if lapack_driver == "gelsy":
        return x, np.empty(0, x.dtype), rank, None
    residuals = residuals if residuals.size else np.empty(0, x.dtype)
    return x, residuals[0] if b.ndim == 1 and residuals.size else residuals, rank, values


def _by_schur(name: str, *matrices: Tensor) -> Tensor:
    """The value of a function that rests on the Schur form, which has no derivative of its own."""
    if are_concrete(matrices):
        return computed(on_values(getattr(importlib.import_module("scipy.linalg"), name), matrices, {}))
    result: Tensor = in_jax(f"scipy.linalg.{name}", *matrices)
    return result


@custom_gradient
def _sylvester(a: Tensor, b: Tensor, q: Tensor) -> Any:
    x = _by_schur("solve_sylvester", a, b, q)

    def backward(g: Tensor) -> tuple[Tensor, ...]:
        of_q = _sylvester(hermitian_transpose(a), hermitian_transpose(b), g)
        return -of_q @ hermitian_transpose(x), -hermitian_transpose(x) @ of_q, of_q

    return x, backward


@scipy
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return _sylvester(*promote(a, b, q, floating=True))


@scipy
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, hermitian_transpose(as_floating(a)), q)


@scipy
def sqrtm(A: Any) -> Any:
    """Complex where SciPy's is. A trace cannot know, and gives NaN there."""
    if current_context().is_tracing or not are_concrete(A):
        return matrix_functions.sqrtm(A)

    @custom_gradient
    def root(a: Tensor) -> Any:
        x = _by_schur("sqrtm", a)
        return x, lambda g: _sylvester(hermitian_transpose(x), hermitian_transpose(x), g)

    return root(square_matrices(as_floating(A)))


@scipy
def logm(A: Any) -> Any:
    result = matrix_functions.logm(A)
    if are_concrete(result) and np.isrealobj(result) and np.isnan(value_of(result)).any():
        raise bad_value("only a real logarithm can be recorded for a real matrix; make the matrix complex first.")
    return result
