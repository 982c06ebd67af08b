import jax
import jax.numpy as jnp
import numpy as np

import unified_api as ua
from tests.op_table.record import positive, real, record

MASK = np.array([[True, False, True, True], [True, True, True, True]])


def rms_norm(x, scale=1, bias=0, epsilon=1e-5, axis=-1):
    return x / jnp.sqrt(jnp.mean(x * x, axis, keepdims=True) + epsilon) * scale + bias


def layer_norm(x, scale=1, bias=0, epsilon=1e-5, axis=-1):
    return rms_norm(x - jnp.mean(x, axis, keepdims=True), scale, bias, epsilon, axis)


def with_epsilon(function):
    return lambda x, scale=None, bias=None, epsilon=1e-5: function(x, scale, bias, epsilon=epsilon)


CASES = (real(2, 4), real(4), real(4), positive()), (real(4),), (real(0, 4), real(4))
record("nn.layer_norm", with_epsilon(ua.nn.layer_norm), layer_norm, *CASES)
record("nn.rms_norm", with_epsilon(ua.nn.rms_norm), rms_norm, *CASES)
record(
    "nn.layer_norm along leading axes",
    lambda x, scale, bias: ua.nn.layer_norm(x, scale, bias, axis=(-2, 0)),
    lambda x, scale, bias: layer_norm(x, scale[..., None], bias, axis=(0, 1)),
    (real(2, 2, 3), real(2, 2), real(3)),
)
record(
    "nn.batch_norm",
    ua.nn.batch_norm,
    lambda x, scale, bias: (layer_norm(x, scale, bias, axis=(0, 1)), x.mean((0, 1)), x.var((0, 1))),
    (real(2, 2, 3), real(3), real(3)),
)
record(
    "nn.batch_norm with given statistics",
    lambda x, scale, bias, mean, variance: ua.nn.batch_norm(x, scale, bias, mean=mean, variance=variance),
    lambda x, scale, bias, mean, variance: ((x - mean) / jnp.sqrt(variance + 1e-5) * scale + bias, mean, variance),
    (real(2, 3), real(3), real(3), real(3), positive(3)),
)
record(
    "nn.standardize",
    lambda x: [ua.nn.standardize(x), ua.nn.standardize(x, where=MASK), ua.nn.standardize(x, 0, 1.0, 2.0)],
    lambda x: [jax.nn.standardize(x), jax.nn.standardize(x, where=MASK), jax.nn.standardize(x, 0, 1.0, 2.0)],
    (real(2, 4),),
)


def group_norm(x, scale=1, bias=0):
    groups = jnp.split(x, 2, axis=-1)
    axes = tuple(range(1, x.ndim))
    normalized = [(g - g.mean(axes, keepdims=True)) / jnp.sqrt(g.var(axes, keepdims=True) + 1e-5) for g in groups]
    return jnp.concat(normalized, axis=-1) * scale + bias


record(
    "nn.group_norm",
    lambda x, *parameters: ua.nn.group_norm(x, 2, *parameters),
    group_norm,
    (real(2, 3, 2, 4), real(4), real(4)),
    (real(2, 6),),
    rtol=1e-3,
)
