import jax.numpy as jnp
import numpy as np

from tests.op_table.record import op, record

# Outside the mask, the op may leave finite numbers as they are.
record(
    "Masked",
    op("Masked"),
    lambda mask, x: jnp.where(mask, x, 0),
    (np.array([[True], [False]]), np.array([[1, 2], [np.nan, 3]], np.float32)),
    (np.array(True), np.array([1, 2j], np.complex64)),
)
