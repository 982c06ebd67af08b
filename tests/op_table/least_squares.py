import jax.numpy as jnp

import unified_api as ua
from tests.op_table.record import complex_, real, record

record(
    "linalg.lstsq",
    lambda a, b: tuple(ua.linalg.lstsq(a, b)),
    lambda a, b: tuple(jnp.linalg.lstsq(a, b)),
    (real(5, 2), real(5)),
    (complex_(4, 2), complex_(4, 2)),
    order=1,
    rtol=1e-3,
)
