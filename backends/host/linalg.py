"""The functions of `jax.numpy.linalg` and `jax.lax.linalg` that kernels use. A matrix that fails gives NaN.

Where signs are a convention, they come from the LAPACK routine that XLA calls, in the same precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.backends.host.arrays import HostArray
from unified_api.backends.host.products import find_blas, on_one_thread
from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.dtypes import DType
from unified_api.core.spec import Shape

# Up to this size, NumPy's general solver will do for a triangle. It takes a whole batch, and needs no import of SciPy.
_SMALL_TRIANGLE = 48
# In elements of one matrix. LAPACK shares no work below this range, and gains by it only above.
_BEST_ON_ONE_THREAD = range(32 * 32, 512 * 512)


def on_fitting_threads(function: Callable[..., Any], *matrices: HostArray) -> Any:
    size = max([math.prod(x.shape[-2:]) for x in matrices])
    return on_one_thread(function, *matrices) if size in _BEST_ON_ONE_THREAD else function(*matrices)


def _each_matrix(
    function: Callable[..., Sequence[HostArray]], outputs: Sequence[tuple[Shape, DType]], *inputs: HostArray
) -> list[HostArray]:
    batch = inputs[0].shape[:-2]
    results = [np.empty(batch + shape, dtype) for shape, dtype in outputs]
    for at in np.ndindex(batch) if any(result.size for result in results) else ():
        try:
            found = function(*[x[at] for x in inputs])
        except np.linalg.LinAlgError:
            found = [np.nan] * len(results)
        for result, value in zip(results, found, strict=True):
            result[at] = value
    return results


@cached(1)
def _scipy_linalg() -> Any:
    from scipy import linalg

    find_blas()  # SciPy brings one of its own
    return linalg


def _lapack(name: str, x: HostArray, *others: HostArray, **options: Any) -> Sequence[HostArray]:
    *results, failure = _scipy_linalg().get_lapack_funcs(name, dtype=x.dtype)(x, *others, **options)
    if failure:
        raise np.linalg.LinAlgError(name)
    return tuple(results)


def solve(a: HostArray, b: HostArray) -> HostArray:
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return _each_matrix(lambda a, b: [np.linalg.solve(a, b)], [(b.shape[-2:], b.dtype)], a, b)[0]


def inv(x: HostArray) -> HostArray:
    try:
        return np.linalg.inv(x)
    except np.linalg.LinAlgError:
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise
        return _each_matrix(lambda x: [np.linalg.inv(x)], [(x.shape[-2:], x.dtype)], x)[0]


def triangular_solve(
    a: HostArray,
    b: HostArray,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> HostArray:
    assert left_side
    a = a.conj() if conjugate_a else a
    if transpose_a:
        a, lower = a.mT, not lower
    if a.shape[-1] > _SMALL_TRIANGLE:
        options = {"lower": lower, "unitdiag": unit_diagonal}
        return _each_matrix(lambda a, b: _lapack("trtrs", a, b, **options), [(b.shape[-2:], b.dtype)], a, b)[0]
    # An upper triangle needs no pivoting, so the general solver only substitutes. A lower one, reversed, is upper.
    order = slice(None, None, -1 if lower else 1)
    upper = np.triu(a[..., order, order], int(unit_diagonal))
    if unit_diagonal:
        upper += np.eye(a.shape[-1], dtype=a.dtype)
    return solve(upper, b[..., order, :])[..., order, :]


def det(x: HostArray) -> HostArray:
    """Small ones by their formulas, which are exact for whole numbers."""
    if x.shape[-1] == 2:
        return x[..., 0, 0] * x[..., 1, 1] - x[..., 0, 1] * x[..., 1, 0]
    if x.shape[-1] == 3:
        one, two = [1, 2, 0], [2, 0, 1]
        return (x[..., 0, :] * (x[..., 1, one] * x[..., 2, two] - x[..., 1, two] * x[..., 2, one])).sum(-1)
    return np.linalg.det(x)


def slogdet(x: HostArray) -> tuple[HostArray, HostArray]:
    sign, logarithm = np.linalg.slogdet(x)
    if logarithm.ndim or logarithm != logarithm:
        sign = np.where(np.isnan(logarithm), np.nan, sign)
    return sign, logarithm


def cholesky(x: HostArray, *, symmetrize_input: bool = True) -> HostArray:
    x = (x + x.mT.conj()) / 2 if symmetrize_input else x
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        return np.tril(_each_matrix(lambda x: [np.linalg.cholesky(x)], [(x.shape[-2:], x.dtype)], x)[0])


def qr(x: HostArray, *, full_matrices: bool) -> tuple[HostArray, HostArray]:
    q, r = np.linalg.qr(x, "complete" if full_matrices else "reduced")
    return q, r


def eigh(x: HostArray, *, lower: bool = True, symmetrize_input: bool = True) -> tuple[HostArray, HostArray]:
    """The vectors, then the values."""
    x = (x + x.mT.conj()) / 2 if symmetrize_input else x
    routine = "heevd" if dtypes.is_complex(x.dtype) else "syevd"
    outputs = [(x.shape[-1:], dtypes.real_of(x.dtype)), (x.shape[-2:], x.dtype)]
    values, vectors = _each_matrix(lambda x: _lapack(routine, x, lower=lower), outputs, x)
    return vectors, values


def eig(x: HostArray, *, compute_left_eigenvectors: bool) -> list[HostArray]:
    if compute_left_eigenvectors:
        raise NotImplementedError("the host finds only right eigenvectors")
    dtype = dtypes.complex_of(x.dtype)
    return _each_matrix(_scipy_linalg().eig, [(x.shape[-1:], dtype), (x.shape[-2:], dtype)], x)


def svd(x: HostArray, *, full_matrices: bool, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return np.linalg.svd(x, compute_uv=False)
    if not x.size:
        return tuple(np.linalg.svd(x, full_matrices))
    (rows, columns), rank = x.shape[-2:], min(x.shape[-2:])
    left, right = (rows, columns) if full_matrices else (rank, rank)
    outputs = [((rows, left), x.dtype), ((rank,), dtypes.real_of(x.dtype)), ((right, columns), x.dtype)]
    return tuple(_each_matrix(lambda x: _lapack("gesdd", x, full_matrices=full_matrices), outputs, x))
