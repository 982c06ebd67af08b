import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import unified_api as ua
from tests.op_table.draws import draw
from tests.op_table.record import integer, real, record

record(
    "nn.one_hot",
    lambda x: [ua.nn.one_hot(x, 4), ua.nn.one_hot(x, 3, dtype=ua.int32, axis=0)],
    lambda x: [jax.nn.one_hot(x, 4), jax.nn.one_hot(x, 3, dtype=jnp.int32, axis=0)],
    (integer(2, 3, low=-1),),
    (integer(),),
    (integer(0),),
    order=0,
)
record(
    "nn.embedding_lookup",
    ua.nn.embedding_lookup,
    lambda table, ids: table[ids],
    (real(2, 3), integer(2, 3, high=2)),
    (real(2, 3), integer(high=2)),
    (real(2, 3), integer(0)),
)
draw(
    "nn.dropout",
    lambda x: ua.nn.dropout(x, 0.4),
    lambda key, x: jnp.where(jax.random.bernoulli(key, np.float32(0.4), x.shape), 0, x / 0.6),
    (real(2, 5),),
)
