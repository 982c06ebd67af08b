import jax.numpy as jnp

import unified_api as ua
from tests.op_table.matrices import BATCH
from tests.op_table.record import record

record(
    "SpectralGradient",
    lambda x: ua.sum(ua.linalg.eigvalsh(x) ** 2),
    lambda x: jnp.sum(((x + x.mT) / 2) ** 2),
    [BATCH],
    rtol=1e-3,
)
