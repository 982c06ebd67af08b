import functools

import jax
import jax.numpy as jnp
import numpy as np

import unified_api as ua
from tests.op_table.record import op, positive, real, record

KINKS = np.array([-7, -3, -1, 0, 1, 3, 6, 7], np.float32)
WIDE = real(2, 3, low=-4, high=4)

for name in (
    "elu", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "identity", "leaky_relu", "log_sigmoid",
    "mish", "relu", "relu6", "selu", "sigmoid", "silu", "softplus", "sparse_plus", "sparse_sigmoid", "squareplus",
    "swish",
):  # fmt: skip
    record(f"nn.{name}", getattr(ua.nn, name), getattr(jax.nn, name), (KINKS,), (real(),), (real(0, 3),))

# By its formula: at 0 the second derivative jumps, and versions of `jax.nn.soft_sign` choose differently.
record("nn.soft_sign", ua.nn.soft_sign, lambda x: x / (1 + jnp.where(x < 0, -x, x)), (KINKS,), (WIDE,))
record("nn.log1mexp", ua.nn.log1mexp, jax.nn.log1mexp, (real(2, 3, low=0.1, high=1.5),))
record("nn.celu", ua.nn.celu, jax.nn.celu, (WIDE,), (WIDE, positive(3)))
record("nn.elu with alpha", ua.nn.elu, jax.nn.elu, (WIDE, positive(3)))
record("nn.leaky_relu with a slope", ua.nn.leaky_relu, jax.nn.leaky_relu, (WIDE, real(3)))
record("nn.squareplus with b", ua.nn.squareplus, jax.nn.squareplus, (WIDE, positive(3)))


def gelu(x):
    """`jax.nn.gelu` with a sigmoid for its `tanh`, whose second derivative is rounding noise of 1e-4 in the tails."""
    return x * jax.nn.sigmoid((8 / jnp.pi) ** 0.5 * (x + 0.044715 * x**3))


record("nn.gelu", ua.nn.gelu, gelu, (KINKS,), (real(),), (real(0, 3),))
record("nn.gelu to first order", ua.nn.gelu, jax.nn.gelu, (real(8),), order=1)
record("nn.gelu exact", lambda x: ua.nn.gelu(x, False), lambda x: jax.nn.gelu(x, False), (KINKS,))
record("nn.glu", lambda x: ua.nn.glu(x, -2), lambda x: jax.nn.glu(x, -2), (real(2, 3),), (real(4, 0),))
record("ReluGrad", op("ReluGrad"), lambda g, x: jnp.where(x > 0, g, 0), (real(8), KINKS))
record("GeluGrad", op("GeluGrad"), lambda g, x: g * jax.vmap(jax.grad(gelu))(x), (real(8), KINKS))

record("nn.bias_add", ua.nn.bias_add, jnp.add, (real(2, 3), real(3)), (real(2, 2, 3), real(3)), (real(0, 3), real(3)))
record(
    "nn.bias_add channels first",
    functools.partial(ua.nn.bias_add, data_format="NCHW"),
    lambda x, bias: x + bias[:, None],
    (real(2, 3, 3), real(3)),
)
record("BiasAddGrad", op("BiasAddGrad"), lambda g: g.sum((0, 1)), (real(2, 2, 3),))
record("BiasAddGrad NCHW", op("BiasAddGrad", data_format="NCHW"), lambda g: g.sum((0, 2)), (real(2, 3, 3),))
