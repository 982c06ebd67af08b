"""Kernels of matrix factorisations, and of what their rules need."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.backends.kernels.linalg import hermitian_transpose, matrix_kernel, thin_svd, with_finite_input
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import Array, broadcast_to, kernel, require_inexact
from unified_api.core import dtypes

# How many roundings a computed eigenvalue or singular value may be off by.
_ROUNDINGS = 10


@matrix_kernel("Cholesky")
def cholesky(x: Array) -> Array:
    return lax.linalg.cholesky(x, symmetrize_input=True)


@matrix_kernel("Qr", square=False)
def qr(x: Array, *, full_matrices: bool = False) -> Any:
    return lax.linalg.qr(x, full_matrices=full_matrices)


@matrix_kernel("SelfAdjointEigV2")
def eigh(x: Array, *, lower: bool = True) -> tuple[Array, Array]:
    """`lower` is the triangle that LAPACK starts from, which decides the signs of the vectors."""
    symmetric = x / 2 + hermitian_transpose(x) / 2
    decompose = functools.partial(lax.linalg.eigh, lower=lower, symmetrize_input=False)
    vectors, values = with_finite_input(decompose, symmetric)
    return values, vectors


@matrix_kernel("Eig")
def eig(x: Array) -> Any:
    return with_finite_input(functools.partial(lax.linalg.eig, compute_left_eigenvectors=False), x)


@matrix_kernel("Svd", square=False)
def svd(x: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> Any:
    """As upstream, the singular values come first, and the right vectors are columns."""
    if not compute_uv:
        return with_finite_input(functools.partial(lax.linalg.svd, full_matrices=False, compute_uv=False), x)
    u, s, vh = with_finite_input(functools.partial(lax.linalg.svd, full_matrices=full_matrices), x)
    return s, u, hermitian_transpose(vh)


@matrix_kernel("PseudoInverse", square=False)
def pseudo_inverse(x: Array, rtol: Array, *, truncates: bool = True) -> tuple[Array, Array]:
    """The pseudo-inverse, and which singular values it keeps. `truncates` tells the rule that others may be large."""
    u, s, vh = thin_svd(x)
    is_kept = s > s[..., :1] * broadcast_to(rtol, x.shape[:-2])[..., None]
    reciprocals = xp.where(is_kept, 1 / xp.where(is_kept, s, 1), 0)
    return hermitian_transpose((u * reciprocals[..., None, :]) @ vh), is_kept


@kernel("CoincidentValues")
def coincident_values(values: Array, *bases: Array) -> Sequence[Array]:
    """Which pairs of eigenvalues or singular values cannot be told apart, and which values not from zero.

    A value is uncertain in proportion to the rows of the matrix that its vector lies in, so that the small
    values of a diagonal matrix stay distinct.
    """
    sizes = abs(values)
    scale = sizes
    for basis in bases:
        rows = xp.max(abs(basis) * sizes[..., None, :], -1, keepdims=True, initial=0)
        scale = xp.maximum(scale, xp.sum(abs(basis) * rows, -2))
    largest = xp.max(sizes, -1, keepdims=True, initial=0)
    error = _ROUNDINGS * float(np.finfo(dtypes.accumulator_of(values.dtype)).eps) * xp.minimum(scale, largest)
    gaps = abs(values[..., None] - values[..., None, :])
    is_same = gaps <= xp.maximum(error[..., None], error[..., None, :])
    return is_same | xp.eye(values.shape[-1], dtype=bool), sizes <= error


@kernel("UndefinedWhere")
def undefined_where(condition: Array, g: Array, *, spares_zero: bool = True) -> Array:
    """`g` times a slope that is undefined where the condition holds: NaN there, unless a zero is spared."""
    require_inexact(g)
    nan = complex(np.nan, np.nan) if dtypes.is_complex(g.dtype) else np.nan
    return xp.where(condition & (g != 0) if spares_zero else condition, nan, g)
