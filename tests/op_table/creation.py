import jax.numpy as jnp
import numpy as np

import unified_api as ua
from tests.op_table.namespaces import both
from tests.op_table.record import boolean, complex_, integer, op, real, record

both("zeros", lambda xp: [xp.zeros((2, 3)), xp.zeros((), dtype=xp.int8), xp.zeros(0)], ())
both("ones", lambda xp: [xp.ones((2, 3)), xp.ones((), dtype=xp.bool), xp.ones(0)], ())
record("empty", lambda: ua.empty((2, 3)), lambda: jnp.zeros((2, 3)), ())
both("full", lambda xp, x: [xp.full((2, 3), x), xp.full(3, 7), xp.full((), True)], (real(),), (complex_(3),))
_LIKE = (real(2, 3),), (integer(),), (boolean(0, 3),)
both("zeros_like", lambda xp, x: [xp.zeros_like(x), xp.zeros_like(x, dtype=xp.int8)], *_LIKE)
both("ones_like", lambda xp, x: xp.ones_like(x), *_LIKE)
record("empty_like", ua.empty_like, jnp.zeros_like, *_LIKE)
both("full_like", lambda xp, x, value: xp.full_like(x, value), (real(2, 3), real()))
both("arange", lambda xp: [xp.arange(4), xp.arange(5, -3, -2), xp.arange(0.5, 2, 0.25), xp.arange(3, 1)], ())
both(
    "linspace",
    lambda xp, a, b: [xp.linspace(a, b, 4), xp.linspace(a, b, 3, endpoint=False), xp.linspace(0, 1, 5)],
    (real(), real()),
    (real(3), complex_()),
)
both("eye", lambda xp: [xp.eye(3), xp.eye(2, 3, k=1, dtype=xp.int32), xp.eye(3, 2, k=-5), xp.eye(0)], ())
_MATRICES = (real(2, 3),), (complex_(2, 3, 3),), (boolean(3, 3),), (real(0, 3),)
both("tril", lambda xp, x: [xp.tril(x), xp.tril(x, k=-1)], *_MATRICES)
both("triu", lambda xp, x: [xp.triu(x), xp.triu(x, k=1)], *_MATRICES)
both(
    "meshgrid",
    lambda xp, *xs: [xp.meshgrid(*xs), xp.meshgrid(*xs, indexing="ij")],
    (real(2), real(3), real(4)),
    (real(3),),
)

record("Fill", op("Fill", shape=(2, 3)), lambda x: jnp.full((2, 3), x), (real(),), (integer(),))
record("ZerosLike", op("ZerosLike"), jnp.zeros_like, *_LIKE)
record("OnesLike", op("OnesLike"), jnp.ones_like, *_LIKE)
record("Shape", op("Shape"), lambda x: jnp.array(x.shape, np.int32), *_LIKE)
record("Size", op("Size"), lambda x: jnp.array(x.size, np.int32), *_LIKE)
both(
    "diag",
    lambda xp, x: [xp.diag(x, k) for k in (0, 2, -1)],
    (real(3),),
    (complex_(2, 3),),
    (integer(2),),
    (real(0),),
)
