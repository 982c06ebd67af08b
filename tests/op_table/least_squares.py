import jax.numpy as jnp

from tests.op_table.record import complex_, real, record
from unified_api.ops.linalg.least_squares import lstsq

record(
    "linalg.lstsq",
    lambda a, b: tuple(lstsq(a, b)),
    lambda a, b: tuple(jnp.linalg.lstsq(a, b)),
    (real(5, 2), real(5)),
    (complex_(4, 2), complex_(4, 2)),
    order=1,
    rtol=1e-3,
)
