import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

import unified_api as ua
from tests.op_table.record import op, real, record

Z = np.array([-1.5, 0.2, 2.0], np.float32)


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


record(
    "GammaQuantile",
    lambda a: op("GammaQuantile")(a, ua.asarray(Z)),
    lambda a: gamma_quantile(a, Z),
    [real(3, low=1, high=9)],
    order=1,
)
record(
    "PoissonQuantile",
    op("PoissonQuantile", dtype=ua.int32),
    poisson_quantile,
    [real(8, low=0, high=20), real(8)],
    order=0,
)
