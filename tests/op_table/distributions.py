import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

import unified_api as ua
from tests.op_table.draws import draw
from tests.op_table.matrices import dominant
from tests.op_table.record import positive, real


def gamma_quantile(a, z):
    """By bisection, and then a step of Newton's method, through which the derivative comes."""
    p, low, high = special.ndtr(z), jnp.zeros_like(a), 4 * a + 20

    def halve(_, ends):
        middle = sum(ends) / 2
        is_low = special.gammainc(a, middle) < p
        return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

    x = jax.lax.stop_gradient(jax.lax.fori_loop(0, 30, halve, (low, high))[0])
    return x - (special.gammainc(a, x) - p) / jax.lax.stop_gradient(stats.gamma.pdf(x, a))


def poisson_quantile(mean, z):
    below = jnp.cumsum(stats.poisson.pmf(jnp.arange(60), mean[:, None]), -1) < special.ndtr(z)[:, None]
    return below.sum(-1, dtype=np.int32)


def gamma(key, a):
    """In these records the state stands still, so the normal and the uniform draw have one key."""
    factor = (jax.random.uniform(key, a.shape) + 2.0**-24) ** (1 / a)
    return gamma_quantile(a + 1, jax.random.normal(key, a.shape)) * factor


def normalized(x):
    return x / x.sum(-1, keepdims=True)


draw("random.gamma", ua.random.gamma, gamma, [positive(3)], order=1)
draw(
    "random.beta",
    ua.random.beta,
    lambda key, a, b: gamma(key, a) / (gamma(key, a) + gamma(key, b)),
    [positive(2), positive(2)],
    order=1,
)
draw("random.dirichlet", ua.random.dirichlet, lambda key, a: normalized(gamma(key, a)), [positive(2, 3)], order=1)
draw(
    "random.poisson",
    ua.random.poisson,
    lambda key, mean: poisson_quantile(mean, jax.random.normal(key, mean.shape)),
    [real(8, low=0, high=20)],
    order=0,
)
draw("random.exponential", lambda: ua.random.exponential(4), lambda key: jax.random.exponential(key, (4,)), order=0)
draw(
    "random.truncated_normal",
    ua.random.truncated_normal,
    jax.random.truncated_normal,
    [real(4, high=0), positive(4)],
    order=1,
)
draw(
    "random.multivariate_normal",
    lambda mean, root: ua.random.multivariate_normal(mean, root @ root.T, (2,)),
    lambda key, mean, root: jax.random.multivariate_normal(key, mean, root @ root.T, (2,)),
    [real(3), dominant(real(3, 3))],
    order=1,
)
draw(
    "random.choice",
    lambda a, p=None: ua.random.choice(a, (2, 3), p=p, axis=1),
    lambda key, a, p=None: jax.random.choice(key, a, (2, 3), p=p, axis=1),
    [real(2, 4)],
    [real(2, 4), positive(4)],
    order=1,
)
