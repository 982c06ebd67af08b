import jax
import jax.numpy as jnp
import numpy as np

import unified_api as ua
from tests.op_table.record import integer, real, record

IDS = np.array([2, 0, 2, 1, 0], np.int32)

record(
    "bincount",
    lambda x, weights=None: ua.bincount(x, weights, length=6),
    lambda x, weights=None: jnp.bincount(x, weights, length=6),
    (integer(7), real(7)),
    (integer(7),),
    (integer(0), real(0)),
)
record(
    "segment_max",
    lambda data, ids: ua.segment_max(data, ids, 3),
    lambda data, ids: jax.ops.segment_max(data, ids, 3),
    (real(5, 2), IDS),
    (np.ones(5, np.float32), IDS),
    (integer(5), IDS),
)
