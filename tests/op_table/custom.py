import jax.numpy as jnp

import unified_api as ua
from tests.op_table.record import real, record

record("custom_gradient", ua.custom_gradient(lambda x: (ua.sin(x), lambda g: g * ua.cos(x))), jnp.sin, [real(3)])
record("from_jax", ua.from_jax(lambda x, y: jnp.sin(x) * y), lambda x, y: jnp.sin(x) * y, [real(3), real(2, 3)])
record("JaxFunction opaque", ua.from_jax(jnp.sin, opaque=True), jnp.sin, [real(3)])
