"""Records of the ops that pass values on or carry a function."""

import jax
import jax.numpy as jnp
from jax import lax

import unified_api as ua
from tests.op_table.record import boolean, op, real, record

record("IdentityN", op("IdentityN"), lambda x, y: [x, y], [real(3), real(2, 3)])
record("CheckNumerics", op("CheckNumerics", message="checked"), lambda x: x, [real(3)])
record("stop_gradient", lambda x: x * ua.stop_gradient(x), lambda x: x * lax.stop_gradient(x), [real(3)])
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
record("custom_gradient", ua.custom_gradient(lambda x: (ua.sin(x), lambda g: g * ua.cos(x))), jnp.sin, [real(3)])
record("from_jax", ua.from_jax(lambda x, y: jnp.sin(x) * y), lambda x, y: jnp.sin(x) * y, [real(3), real(2, 3)])
