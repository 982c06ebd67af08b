"""Records of the ops that pass values on."""

import jax.numpy as jnp
import numpy as np
from jax import lax

import unified_api as ua
from tests.op_table.record import op, real, record

record("IdentityN", op("IdentityN"), lambda x, y: [x, y], [real(3), real(2, 3)])
record("Barrier", op("Barrier"), lambda x, y: [x, y], [real(3), real(2, 3)])
record("CheckNumerics", op("CheckNumerics", message="checked"), lambda x: x, [real(3)])
record("PlainOrCareful", lambda x: op("PlainOrCareful")(x * x, x * x), lambda x: x * x, [real(3)])
record(
    "AllFinite",
    op("AllFinite"),
    lambda x, y: jnp.isfinite(x).all() & jnp.isfinite(y).all(),
    [real(3), real(2)],
    [real(3), np.array([1, np.inf], np.float32)],
    order=0,
)
record("stop_gradient", lambda x: x * ua.stop_gradient(x), lambda x: x * lax.stop_gradient(x), [real(3)])
