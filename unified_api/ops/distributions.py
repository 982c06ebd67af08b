"""Distributions that are functions of uniform and normal draws. So the continuous ones have exact gradients."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import op_of
from unified_api.core.spec import Shape
from unified_api.ops.arguments import as_int, as_shape, one_axis
from unified_api.ops.autocasting import without_autocast
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor, asarray, cast, promote, widened
from unified_api.ops.elementwise import clip, maximum, minimum
from unified_api.ops.indexing.indexing import take
from unified_api.ops.linalg.decompositions import cholesky, eigh, svd
from unified_api.ops.linalg.linalg import square_matrices
from unified_api.ops.linalg.products import einsum
from unified_api.ops.logic import nan_unless, where
from unified_api.ops.manipulation import broadcast_shapes, broadcast_to, reshape
from unified_api.ops.powers import sqrt, square
from unified_api.ops.reductions import cumsum
from unified_api.ops.sorting import searchsorted
from unified_api.ops.special import erfinv, expit, log_ndtr, logsumexp
from unified_api.ops.steering import require_of_arguments
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp, expm1, log, log1p

_LOG_TWO_PI = math.log(2 * math.pi)
# So many standard deviations from a normal distribution's densest point, no draw ever falls.
_FAR = 40.0


class Distributions(ABC):
    """The methods of `Generator` that are made of its other ones."""

    @abstractmethod
    def normal(self, shape: Any = (), dtype: Any = None) -> Tensor: ...

    @abstractmethod
    def uniform(self, shape: Any = (), dtype: Any = None) -> Tensor: ...

    @abstractmethod
    def randint(self, shape: Any, minval: ArrayLike, maxval: ArrayLike) -> Tensor: ...

    @abstractmethod
    def permutation(self, x: ArrayLike) -> Tensor: ...

    @abstractmethod
    def categorical(self, logits: ArrayLike, axis: int = -1, shape: Any = None, replace: bool = True) -> Tensor: ...

    def choice(self, a: ArrayLike, shape: Any = (), replace: bool = True, p: ArrayLike = None, axis: int = 0) -> Tensor:
        """`ua.random.choice`, from this generator."""
        source = None if np.ndim(a) == 0 else as_tensor(a)
        axis, shape = one_axis(axis, 1 if source is None else source.ndim), as_shape(shape)
        size, count = as_int(a, "a 0-d a") if source is None else source.shape[axis], math.prod(shape)
        weights = None if p is None else widened(as_floating(p))
        least = min(count, 1) if replace else count
        available = size if weights is None else _count_of_possible(weights, size, least)
        if available < least:
            raise bad_value(
                f"{available} choices are too few for {count} draws{'' if replace else ' without replacement'}."
            )
        if not count:
            chosen = asarray(np.zeros(shape), dtype=dtypes.default_int())
        elif weights is None:
            chosen = self.randint(shape, 0, size) if replace else reshape(self.permutation(size)[:count], shape)
        elif replace:
            totals = cumsum(weights)
            chosen = searchsorted(totals, totals[-1] * (1 - self.uniform(shape, totals.dtype)))
        else:
            chosen = self.categorical(log(weights), shape=shape, replace=False)
        return chosen if source is None else take(source, chosen, axis)

    def exponential(self, shape: Any = (), dtype: Any = None) -> Tensor:
        """`ua.random.exponential`, from this generator."""
        dtype = _floating(dtype)
        return cast(-log1p(-self.uniform(shape, dtypes.accumulator_of(dtype))), dtype)

    def truncated_normal(self, lower: ArrayLike, upper: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
        """`ua.random.truncated_normal`, from this generator."""
        _require(np.less, "lower must be less than upper", lower, upper)
        (lower, upper), shape, dtype = _parameters(shape, dtype, lower, upper)
        # Probabilities keep their digits only on the left, so an interval on the right is mirrored.
        is_right = lower + upper > 0
        high = minimum(where(is_right, -lower, upper), _FAR)
        low = maximum(where(is_right, -upper, lower), minimum(high, 0) - _FAR)
        unit = self._inside_unit(shape, lower.dtype)
        share = where(is_right, 1 - unit, unit)
        log_mass = log_ndtr(high)
        drawn = _normal_quantile(log_mass + log1p((1 - share) * expm1(log_ndtr(low) - log_mass)))
        drawn = clip(where(is_right, -drawn, drawn), lower, upper)
        # Between crossed bounds the sum stands in for the draw, so that the gradient of each is NaN.
        return cast(nan_unless(lower <= upper, where(lower <= upper, drawn, lower + upper)), dtype)

    @without_autocast
    def multivariate_normal(
        self, mean: ArrayLike, cov: ArrayLike, shape: Any = None, dtype: Any = None, method: str = "cholesky"
    ) -> Tensor:
        """`ua.random.multivariate_normal`, from this generator."""
        if method not in ("cholesky", "eigh", "svd"):
            raise bad_value(f"method must be 'cholesky', 'eigh' or 'svd'; got {method!r}.")
        (mean, cov), dtype = _in_one_dtype(dtype, mean, cov)
        size = square_matrices(cov).shape[-1]
        if mean.shape[-1:] != (size,):
            raise bad_value(f"for cov of shape {cov.shape}, mean must have shape (..., {size}); got {mean.shape}.")
        shape = _shape_of_draws(shape, mean.shape[:-1], cov.shape[:-2])
        if method == "cholesky":
            factor = cholesky(cov)
        else:
            vectors, values = eigh(cov)[::-1] if method == "eigh" else svd(cov)[:2]
            factor = vectors * sqrt(maximum(values, 0))[..., None, :]
        return cast(mean + einsum("...ij,...j->...i", factor, self.normal((*shape, size), mean.dtype)), dtype)

    def poisson(self, lam: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
        """`ua.random.poisson`, from this generator."""
        dtype = dtypes.as_dtype(int if dtype is None else dtype)
        if dtype not in dtypes.SIGNED:
            raise bad_type(f"dtype must be a signed integer one; got {dtype}.")
        limit = np.iinfo(dtype).max / 2
        rule, is_on_host = f"lam must be from 0 to {limit:.3g} for {dtype}", _is_on_host(lam)
        _require(lambda x: (x >= 0) & (x <= limit), rule, lam)
        (lam,), shape, _ = _parameters(shape, None, lam)
        if not is_on_host:  # an integer has no NaN to show it
            require_of_arguments((lam >= 0) & (lam <= limit), f"{rule}.")
        return apply(op_of("PoissonQuantile", dtype=dtype), broadcast_to(lam, shape), self.normal(shape, lam.dtype))

    def gamma(self, a: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
        """`ua.random.gamma`, from this generator."""
        _require(lambda x: x > 0, "a must be positive", a)
        (a,), shape, dtype = _parameters(shape, dtype, a)
        drawn, log_factor = self._gamma(a, shape)
        return cast(drawn * exp(log_factor), dtype)

    def beta(self, a: ArrayLike, b: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
        """`ua.random.beta`, from this generator."""
        _require(lambda x, y: (x > 0) & (y > 0), "a and b must be positive", a, b)
        (a, b), shape, dtype = _parameters(shape, dtype, a, b)
        return cast(expit(self._log_gamma(a, shape) - self._log_gamma(b, shape)), dtype)

    def dirichlet(self, alpha: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
        """`ua.random.dirichlet`, from this generator."""
        _require(lambda x: x > 0, "alpha must be positive", alpha)
        (alpha,), dtype = _in_one_dtype(dtype, alpha)
        if not alpha.ndim:
            raise bad_value("alpha must have an axis, with a concentration for each category; got a number.")
        logs = self._log_gamma(alpha, (*_shape_of_draws(shape, alpha.shape[:-1]), alpha.shape[-1]))
        # With tiny concentrations the logarithms are huge, and would swallow the normaliser's last digits.
        shares = exp(logs - logsumexp(logs, -1, keepdims=True))
        return cast(shares / shares.sum(-1, keepdims=True), dtype)

    def _inside_unit(self, shape: Shape, dtype: DType) -> Tensor:
        """Uniform, and neither 0 nor 1."""
        return self.uniform(shape, dtype) + float(np.finfo(dtype).epsneg)

    def _gamma(self, a: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
        """A draw for `a + 1`, and the logarithm of a factor that makes it one for `a`, whose own may underflow."""
        drawn = apply(op_of("GammaQuantile"), broadcast_to(a + 1, shape), self.normal(shape, a.dtype))
        return drawn, where(a > 0, log(self._inside_unit(shape, a.dtype)) / a, math.nan)

    def _log_gamma(self, a: Tensor, shape: Shape) -> Tensor:
        drawn, log_factor = self._gamma(a, shape)
        return log(drawn) + log_factor


def _normal_quantile(log_p: Tensor) -> Tensor:
    """The inverse of `log_ndtr`. In the left tail it is Newton's method, from the asymptote."""
    is_central = log_p > -6
    central = math.sqrt(2) * erfinv(1 + 2 * expm1(where(is_central, log_p, -1)))
    target = where(is_central, -6, log_p)
    z = -sqrt(-2 * target - log(-2 * target) - _LOG_TWO_PI)
    for _ in range(3):
        reached = log_ndtr(z)
        z = z - (reached - target) * exp(reached + (square(z) + _LOG_TWO_PI) / 2)
    return where(is_central, central, z)


def _floating(dtype: Any) -> DType:
    dtype = dtypes.as_dtype(float if dtype is None else dtype)
    if dtypes.kind(dtype) != dtypes.FLOATING:
        raise bad_type(f"the dtype must be a real floating one; got {dtype}.")
    return dtype


def _in_one_dtype(dtype: Any, *parameters: ArrayLike) -> tuple[list[Tensor], DType]:
    """The parameters, in at least 32 bits, and the dtype of the draws."""
    if dtype is None:
        tensors = promote(*parameters, floating=True)
    else:
        tensors = [asarray(x, dtype=dtypes.accumulator_of(_floating(dtype))) for x in parameters]
    return [widened(x) for x in tensors], _floating(tensors[0].dtype if dtype is None else dtype)


def _shape_of_draws(shape: Any, *of_parameters: Shape) -> Shape:
    common = as_shape(broadcast_shapes(*of_parameters, *([] if shape is None else [as_shape(shape)])))
    if shape is not None and common != as_shape(shape):
        raise bad_value(f"parameters of shapes {', '.join(map(str, of_parameters))} do not broadcast to {shape}.")
    return common


def _parameters(shape: Any, dtype: Any, *parameters: ArrayLike) -> tuple[list[Tensor], Shape, DType]:
    tensors, dtype = _in_one_dtype(dtype, *parameters)
    return tensors, _shape_of_draws(shape, *[x.shape for x in tensors]), dtype


def _require(holds: Callable[..., Any], rule: str, *parameters: ArrayLike) -> None:
    """Checks numbers, lists of them and NumPy arrays. Tensors would have to be waited for, and give NaN instead."""
    if all(map(_is_on_host, parameters)) and not np.all(holds(*map(np.asarray, parameters))):
        raise bad_value(f"{rule}; got {' and '.join(map(str, parameters))}.")


def _is_on_host(value: ArrayLike) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_on_host, value))
    return isinstance(value, int | float | np.generic | np.ndarray)


def _count_of_possible(weights: Tensor, size: int, least: int) -> int:
    if weights.shape != (size,):
        raise bad_value(f"p must have a weight for each of the {size} choices; got shape {weights.shape}.")
    if not weights.handle.is_concrete:
        are_valid = (weights >= 0) & (weights < np.inf) & ((weights > 0).sum() >= least)
        require_of_arguments(
            are_valid, f"the weights in p must be finite, none negative, and at least {least} positive."
        )
        return size
    values = weights.handle.numpy()
    if not (np.isfinite(values) & (values >= 0)).all():
        raise bad_value(f"the weights in p must be finite, and none negative; got {values}.")
    return int(np.count_nonzero(values))
