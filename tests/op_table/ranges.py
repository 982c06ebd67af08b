import jax.numpy as jnp
import numpy as np

from tests.op_table.record import op, real, record

SCALES = np.array([1, 1, 2.0**-100, 2.0**66, 1], np.float32)

record(
    "Rescale",
    op("Rescale"),
    lambda x: [x * SCALES, jnp.asarray(SCALES)],
    (np.array([0, -3e5, 1.5 * 2.0**100, -(2.0**-66), 1e-6], np.float32),),
    order=1,
)
record(
    "JoinScales",
    op("JoinScales"),
    lambda x, a, b: [
        jnp.array(row, jnp.float32) for row in ([1, 2.0**100, 2.0**-54, 1, 1], [1, 2.0**-100, 2.0**-126, 2.0**40, 0])
    ],
    (
        np.array([3, -1.5 * 2.0**-100, 3, np.inf, 0], np.float32),
        np.array([1, 2.0**-100, 2.0**-90, 2.0**40, 0], np.float32),
        np.array([1, 2.0**100, 2.0**-90, 1, 1], np.float32),
    ),
    order=0,
)
record(
    "CommonScale",
    op("CommonScale"),
    lambda a, b: [jnp.array(row, jnp.float32) for row in ([1, 4, 0], [1, 1, 1], [0.5, 0, 1])],
    (np.array([1, 4, 0], np.float32), np.array([0.5, 0, 0], np.float32)),
    order=0,
)
record("NanIfExtreme", op("NanIfExtreme"), lambda x: x, (np.array([-3, 0.5, 2], np.float32),))
record(
    "NanIfExtreme far from 1",
    op("NanIfExtreme"),
    lambda x: jnp.array([np.nan, np.nan, np.nan, -1e-9], jnp.float32),
    (np.array([0, -1e10, 1e-10, -1e-9], np.float32),),
    order=0,
)
record("MulNoNan", op("MulNoNan"), jnp.multiply, (real(2, 3), real(3)))
record(
    "MulNoNan by zero",
    op("MulNoNan"),
    lambda x, y: jnp.array([0, 0, np.inf, np.nan], jnp.float32),
    (np.array([np.inf, np.nan, np.inf, np.nan], np.float32), np.array([0, 0, 1, 1], np.float32)),
    order=0,
)
