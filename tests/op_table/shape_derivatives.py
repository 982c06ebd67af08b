import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from tests.op_table.record import op, real, record

NODES, WEIGHTS = np.polynomial.legendre.leggauss(40)


def integral(density, x, *shapes):
    """From 0 to `x`, in the variable whose fourth power is the point, so that the integrand is smooth."""
    s = ((NODES + 1) / 2).astype(np.float32)[:, None]
    return jnp.sum(2 * WEIGHTS.astype(np.float32)[:, None] * x * s**3 * density(x * s**4, *shapes), 0)


record(
    "ShapeDerivative of betainc",
    op("ShapeDerivative", orders=(0, 1)),
    lambda a, b, x: jax.grad(lambda b: integral(stats.beta.pdf, x, a, b).sum())(b),
    (real(3, low=1.5, high=3), real(3, low=0.5, high=3), real(3, low=0.1, high=0.8)),
)
record(
    "ShapeDerivative of gammainc",
    op("ShapeDerivative", orders=(1,)),
    lambda a, x: jax.grad(lambda a: integral(stats.gamma.pdf, x, a).sum())(a),
    (real(3, low=1.5, high=3), real(3, low=0.1, high=5)),
)
