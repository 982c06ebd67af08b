"""Each draw against `jax.random`, on the key that a generator in the same state derives."""

import jax
import jax.numpy as jnp

import unified_api as ua
from tests.op_table.draws import STATE, draw, key_of
from tests.op_table.record import op, positive, real, record

draw("random.normal", lambda: ua.random.normal((2, 3)), lambda key: jax.random.normal(key, (2, 3)), order=0)
draw(
    "random.uniform",
    lambda low, high: ua.random.uniform((2, 3), ua.float32, low, high),
    lambda key, low, high: jax.random.uniform(key, (2, 3), jnp.float32, low, high),
    (real(high=0), positive(3)),
    order=1,
)
draw("random.randint", lambda: ua.random.randint(6, -3, 9), lambda key: jax.random.randint(key, (6,), -3, 9), order=0)
draw("random.bernoulli", ua.random.bernoulli, jax.random.bernoulli, (real(2, 3, low=0, high=1),), order=0)
draw(
    "random.categorical",
    lambda logits: ua.random.categorical(logits, shape=(4, 2)),
    lambda key, logits: jax.random.categorical(key, logits, shape=(4, 2)),
    (real(2, 3),),
    order=0,
)
draw(
    "random.permutation",
    lambda x: ua.random.permutation(x, -1, independent=True),
    lambda key, x: jax.random.permutation(key, x, -1, independent=True),
    (real(2, 5),),
)
draw(
    "random.key",
    lambda: op("RandomStateOfKey")(ua.random.key()),
    lambda key: jax.random.bits(key, (2,), jnp.uint32),
    order=0,
)
record("NextRandomState", op("NextRandomState"), lambda state: jax.random.key_data(key_of(state, 0)), (STATE,), order=0)
