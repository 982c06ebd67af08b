import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import lax

import unified_api as ua
from tests.op_table.record import boolean, real, record

record(
    "cond",
    lambda p, x: ua.cond(p, ua.sin, ua.exp, x),
    lambda p, x: lax.cond(p, jnp.sin, jnp.exp, x),
    [boolean(), real(3)],
)
record(
    "scan",
    lambda c, xs: ua.scan(lambda c, x: (ua.sin(c) * x, c), c, xs),
    lambda c, xs: lax.scan(lambda c, x: (jnp.sin(c) * x, c), c, xs),
    [real(3), real(2, 3)],
    [real(), real(0)],
)
record(
    "while_loop",
    lambda x: ua.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, ua.sin(s[1]) * x), (0, x), max_iterations=3)[1],
    lambda x: jnp.sin(jnp.sin(x) * x) * x,
    [real(3)],
)
record("vmap", ua.vmap(ua.multiply, (0, None)), jax.vmap(jnp.multiply, (0, None)), [real(2, 3), real(3)])
record("recompute_grad", ua.recompute_grad(lambda x: ua.sin(x * x)), lambda x: jnp.sin(x * x), [real(3)])
