import jax.numpy as jnp

import unified_api as ua
from tests.op_table.record import positive, record

record(
    "implicit_root",
    lambda a: ua.implicit_root(lambda u: u * u - a, ua.stop_gradient(ua.sqrt(a))),
    jnp.sqrt,
    [positive()],
)
