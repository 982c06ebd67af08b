"""The ops that only imported JAX code runs. Each primitive has a record in tests/interop/jax_import."""

import jax
import jax.numpy as jnp
import numpy as np

import unified_api as ua
from tests.op_table.record import real, record

INDICES = np.int32([2, 7, 0, 2])


def imported(name, function, *cases, **options):
    record(name, ua.from_jax(function), function, *cases, **options)


imported("Iota", lambda x: x * jnp.arange(3), [real(3)])
imported("XlaIntegerDiv", lambda x, i: x * (9 // i + 9 % i), [real(4), INDICES])
imported("Bitcast", lambda x: jnp.where(jnp.signbit(x), x * x, x), [real(3)])
imported("XlaGather", lambda x, i: x.at[i].get(mode="fill", fill_value=3) ** 2, [real(3, 2), INDICES])
imported("XlaScatter", lambda x, i, u: x.at[i].add(u).at[i].set(x[0] * u).at[i].max(u), [real(3), INDICES, real(4)])
imported("JaxEffect", lambda x: (jax.debug.callback(lambda _: None, x), x * x)[1], [real(3)])
record("JaxFunction", ua.from_jax(jnp.sin, opaque=True), jnp.sin, [real(3)])
