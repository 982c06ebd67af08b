import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

import unified_api as ua
from tests.op_table.matrices import BATCH, COMPLEX, TALL, WIDE
from tests.op_table.record import op, positive, real, record

POWERS = np.arange(30)


def around_three(coefficients):
    """A power series in `x / 3 - 1`, for matrices whose eigenvalues are near 3."""

    def series(x):
        identity = jnp.broadcast_to(jnp.eye(x.shape[-1], dtype=x.dtype), x.shape)
        terms = np.asarray(coefficients[::-1], np.float32)
        return jax.lax.scan(lambda y, c: (y @ (x / 3 - identity) + c * identity, None), 0 * identity, terms)[0]

    return series


def polar_by_svd(x):
    u, s, vh = jnp.linalg.svd(x, full_matrices=False)
    return u @ vh, (vh.conj().mT * s[..., None, :]) @ vh


def sylvester_by_kronecker(a, c):
    identity = jnp.eye(len(a))
    return jnp.linalg.solve(jnp.kron(a, identity) + jnp.kron(identity, a.T), c.ravel()).reshape(c.shape)


ROOT = 3**0.5 * scipy.special.binom(0.5, POWERS)
LOGARITHM = [np.log(3), *(-((-1.0) ** POWERS[1:]) / POWERS[1:])]

record("linalg.sqrtm", ua.linalg.sqrtm, around_three(ROOT), [COMPLEX], rtol=1e-3)
record("linalg.logm", ua.linalg.logm, around_three(LOGARITHM), [BATCH], order=1, rtol=1e-3)
record("linalg.polar", lambda x: tuple(ua.linalg.polar(x)), polar_by_svd, [TALL], [WIDE], rtol=1e-3)
record(
    "linalg.matrix_function",
    lambda x, rate: ua.linalg.matrix_function(x, lambda w: ua.exp(-rate * w)),
    lambda x, rate: jax.scipy.linalg.expm(-rate * (x + x.mT) / 2),
    [BATCH, real(low=0.2, high=0.5)],
    rtol=1e-3,
)
record(
    "SylvesterSolve",
    op("SylvesterSolve"),
    sylvester_by_kronecker,
    [lambda rng: BATCH(rng)[0], positive(3, 3)],
    order=1,
    rtol=1e-3,
)
