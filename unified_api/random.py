"""Random numbers: `jax.random`'s functions without the key, and generators that hold one."""

from unified_api.ops.default_draws import (
    beta,
    choice,
    dirichlet,
    exponential,
    gamma,
    multivariate_normal,
    poisson,
    truncated_normal,
)
from unified_api.ops.random import (
    Generator,
    bernoulli,
    categorical,
    default_generator,
    key,
    normal,
    permutation,
    randint,
    seed,
    uniform,
)

__all__ = [
    "Generator", "bernoulli", "beta", "categorical", "choice", "default_generator", "dirichlet", "exponential", "gamma",
    "key", "multivariate_normal", "normal", "permutation", "poisson", "randint", "seed", "truncated_normal", "uniform",
]  # fmt: skip
