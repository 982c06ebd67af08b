import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import unified_api as ua
from tests.op_table.namespaces import COMPLEX_PAIRS, REAL_PAIRS, like_numpy, like_numpy_on
from tests.op_table.record import op, positive, real, record


def within_one(*shape):
    return real(*shape, low=-0.9, high=0.9)


def above_one(*shape):
    return real(*shape, low=1.2, high=3.0)


like_numpy_on(real, "asinh atan cos cosh exp expm1 sin sinh tanh")
like_numpy_on(positive, "log log10 log1p log2")
like_numpy_on(within_one, "acos asin atanh tan")
like_numpy_on(above_one, "acosh")
for name in ["atan2", "logaddexp"]:
    like_numpy(name, [real(2, 1), real(3)], [real(), real(0)])

for name in ["arccos", "arcsin", "arcsinh", "arctan", "arctanh"]:
    like_numpy(name, [within_one(3)], order=0)
like_numpy("arctan2", [positive(3), positive(3)], order=0)
like_numpy("arccosh", [above_one(3)], order=0)

record("LogAddExpSlope", op("LogAddExpSlope"), lambda x, y: 1 / (1 + jnp.exp(y - x)), REAL_PAIRS[0])
record("TanhSlope", op("TanhSlope"), lambda x, g: g / jnp.cosh(x) ** 2, [real(3), real(3)], COMPLEX_PAIRS[0])
record("nn.tanh", ua.nn.tanh, jax.nn.tanh, [np.array([-7, -3, -1, 0, 1, 3, 6, 7], np.float32)], [real()], [real(0, 3)])
