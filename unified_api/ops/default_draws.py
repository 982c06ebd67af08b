"""The distributions as functions, which draw from the default generator."""

from __future__ import annotations

from typing import Any

from unified_api.ops.convert import ArrayLike
from unified_api.ops.random import default_generator
from unified_api.ops.tensor import Tensor


def choice(a: ArrayLike, shape: Any = (), replace: bool = True, p: ArrayLike = None, axis: int = 0) -> Tensor:
    """Slices of `a` along `axis`, in place of which comes `shape`. An integer stands for `arange(a)`.

    `p` has each slice's weight; by default all are equally likely. Without `replace`, none is drawn twice.
    The gradient goes to `a`.

    >>> ua.random.choice(3, (4,), p=[0.0, 1.0, 0.0]).tolist()
    [1, 1, 1, 1]
    """
    return default_generator().choice(a, shape, replace, p, axis)


def exponential(shape: Any = (), dtype: Any = None) -> Tensor:
    """Draws of this `shape` and `dtype` from the exponential distribution of mean 1. Divide them by a rate.

    >>> ua.random.exponential((2, 3)).shape
    (2, 3)
    """
    return default_generator().exponential(shape, dtype)


def truncated_normal(lower: ArrayLike, upper: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws from the standard normal between `lower` and `upper`, which may be infinite or far out in a tail.

    `shape` and `dtype` default to those of the bounds, by which the draws are differentiable.

    >>> bool(ua.random.truncated_normal(8.0, ua.inf) >= 8)
    True
    """
    return default_generator().truncated_normal(lower, upper, shape, dtype)


def multivariate_normal(
    mean: ArrayLike, cov: ArrayLike, shape: Any = None, dtype: Any = None, method: str = "cholesky"
) -> Tensor:
    """Normal vectors of this `mean` and covariance `cov`, by both of which they are differentiable.

    `shape` is the result's without its last axis; it and `dtype` default to those of the parameters. `method`
    factorises `cov`: "cholesky" gives NaN unless that is positive definite; "eigh" and "svd" allow a singular one.

    >>> ua.random.multivariate_normal(ua.zeros(2), ua.eye(2), (5,)).shape
    (5, 2)
    """
    return default_generator().multivariate_normal(mean, cov, shape, dtype, method)


def poisson(lam: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
    """Counts from the Poisson distribution of mean `lam`. `shape` defaults to its shape; `dtype` is an integer one.

    A tensor that is negative, NaN or too large for `dtype` gives -1.

    >>> ua.random.poisson(0.0, (2,)).tolist()
    [0, 0]
    """
    return default_generator().poisson(lam, shape, dtype)


def gamma(a: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws from the gamma distribution of concentration `a` and scale 1. Multiply them by a scale.

    `shape` and `dtype` default to those of `a`, by which the draws are differentiable once.

    >>> bool(ua.grad(ua.random.gamma)(2.0) > 0)
    True
    """
    return default_generator().gamma(a, shape, dtype)


def beta(a: ArrayLike, b: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws from the beta distribution, whose mean is `a / (a + b)`.

    `shape` and `dtype` default to those of `a` and `b`, by which the draws are differentiable once.

    >>> bool(0 <= ua.random.beta(2.0, 3.0) <= 1)
    True
    """
    return default_generator().beta(a, b, shape, dtype)


def dirichlet(alpha: ArrayLike, shape: Any = None, dtype: Any = None) -> Tensor:
    """Vectors that sum to 1, with the concentrations along the last axis of `alpha`.

    `shape` is the result's without its last axis. It and `dtype` default to those of `alpha`, by which the draws
    are differentiable once.

    >>> ua.random.dirichlet([1.0, 2.0, 3.0], (5,)).shape
    (5, 3)
    """
    return default_generator().dirichlet(alpha, shape, dtype)
