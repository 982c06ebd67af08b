import jax.numpy as jnp
from jax import lax

import unified_api as ua
from tests.op_table.namespaces import COMPLEX_PAIRS, REAL_PAIRS, like_numpy, like_numpy_on
from tests.op_table.record import complex_, integer, op, positive, real, record

like_numpy_on(real, "square")
like_numpy_on(positive, "sqrt")
record("rsqrt", ua.rsqrt, lambda x: 1 / jnp.sqrt(x), [positive(2, 3)], [positive()], [positive(0)], [complex_(3)])
like_numpy("hypot", [real(2, 1), real(3)], [real(), real(0)])
like_numpy("pow", [positive(2, 1), real(3)], [positive(), real(0)], COMPLEX_PAIRS[0], [integer(3, low=-3), integer(3)])
record(
    "pow by a number",
    lambda x: [ua.pow(x, n) for n in (-2, 0, 1, 2, 3, 9, 0.5)],
    lambda x: [x**n for n in (-2, 0, 1, 2, 3, 9, 0.5)],
    [positive(3)],
    [complex_(3)],
)
like_numpy("power", [positive(3), positive(3)], order=0)

record("HypotSlope", op("HypotSlope"), lambda x, y: x * lax.rsqrt(x * x + y * y), REAL_PAIRS[0])
record("OneMinusSquare", op("OneMinusSquare"), lambda x: 1 - x * x, [real(3)], [complex_(3)])
record("SqrtGrad", op("SqrtGrad"), lambda y, g: g / (2 * y.conj()), [positive(3), real(3)], COMPLEX_PAIRS[0])
