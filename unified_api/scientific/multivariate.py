"""`scipy.stats.multivariate_normal`. SciPy picks out eigenvalues by their sizes, which no trace can."""

from __future__ import annotations

import math
from typing import Any

from unified_api.core.errors import bad_value
from unified_api.ops import reductions
from unified_api.ops.convert import promote
from unified_api.ops.creation import eye
from unified_api.ops.linalg import decompositions
from unified_api.ops.linalg.linalg import diagonal, solve_triangular
from unified_api.ops.linalg.norms import vector_norm
from unified_api.ops.logic import where
from unified_api.ops.manipulation import reshape, squeeze
from unified_api.ops.powers import square
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp, log
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.linalg import from_triangle

normal = Namespace("scipy.stats._multivariate.multivariate_normal_gen", __name__)
_LOG_TWO_PI = math.log(2 * math.pi)


def _parameters(mean: Any, cov: Any) -> tuple[Tensor, Tensor]:
    """A vector and a symmetric matrix, from the shorter forms too."""
    has_mean, (mean, cov) = mean is not None, promote(0 if mean is None else mean, cov, floating=True)
    size = mean.size if has_mean else len(cov) if cov.ndim else 1
    if cov.ndim < 2:
        cov = cov * eye(size, dtype=cov.dtype)
    if mean.ndim > 1 or cov.shape != (size, size):
        raise bad_value(f"needs a vector and a square matrix of its size; got shapes {mean.shape} and {cov.shape}.")
    return mean, from_triangle(cov, lower=True)


def _singular_logpdf(deviations: Tensor, cov: Tensor) -> Tensor:
    """The density within the subspace that has variance."""
    values = decompositions.eigvalsh(cov)
    share = 1e6 * decompositions.epsilon(cov.dtype) if cov.itemsize == 8 else 1e3 * decompositions.epsilon(cov.dtype)
    is_kept = values > share * values[-1]
    scaled = deviations @ decompositions.pinv(cov, rtol=share)
    inside = -(reductions.sum(where(is_kept, log(values) + _LOG_TWO_PI, 0)) + (scaled * deviations).sum(-1)) / 2
    is_outside = vector_norm(deviations - scaled @ cov, axis=-1) > 1e3 * share * values[-1]
    return where(is_outside & ~reductions.all(is_kept), -math.inf, inside)


@normal
def logpdf(self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Tensor:
    center, matrix = _parameters(mean, cov)
    x, center, matrix = promote(x, center, matrix)
    size = len(matrix)
    deviations = (x[..., None] if size == 1 and x.ndim < 2 else x) - center
    if allow_singular:
        return squeeze(_singular_logpdf(deviations, matrix))
    factor = decompositions.cholesky(matrix)
    whitened = solve_triangular(factor, reshape(deviations, (-1, size)).T, lower=True)
    result = -(reductions.sum(square(whitened), 0) + size * _LOG_TWO_PI) / 2 - reductions.sum(log(diagonal(factor)))
    return squeeze(reshape(result, deviations.shape[:-1]))


@normal
def entropy(self: Any, mean: Any = None, cov: Any = 1) -> Tensor:
    factor = decompositions.cholesky(_parameters(mean, cov)[1])
    return len(factor) * (1 + _LOG_TWO_PI) / 2 + reductions.sum(log(diagonal(factor)))


@normal
def pdf(self: Any, x: Any, **parameters: Any) -> Any:
    return exp(logpdf(self, x, **parameters))


@normal.always
def _logpdf(self: Any, x: Any, mean: Any, cov_object: Any) -> Any:
    """For a frozen distribution. SciPy's goes through eigenvectors, which have no gradient where variances repeat."""
    is_plain = type(cov_object).__name__ == "CovViaPSD" and cov_object.rank == cov_object.shape[-1]
    return logpdf(self, x[..., None, :], mean, cov_object.covariance) if is_plain else NotImplemented
