import jax.numpy as jnp
import numpy as np

import unified_api as ua
from tests.op_table.namespaces import COMPLEX_PAIRS, REAL_PAIRS, like_numpy, like_numpy_on
from tests.op_table.record import complex_, integer, op, positive, real, record

like_numpy_on(real, "abs conj imag negative positive real")
like_numpy_on(positive, "reciprocal")

HALVES = np.array([-1.5, 0.5, 2.5], np.float32)
for name in ["ceil", "floor", "round", "sign", "trunc"]:
    like_numpy(name, [real(2, 3)], [HALVES], [real()], [real(0)], [integer(3, low=-3)])
record("round complex", ua.round, jnp.round, [complex_(3)])
record("sign complex", ua.sign, lambda x: x / jnp.abs(x), [complex_(3)])
record("abs at the kink", ua.abs, jnp.abs, [np.array([-1, 0, 1], np.float32)], [integer(3, low=-3)])

SIGNED_INTEGERS = [integer(2, 3, low=-9, high=9), np.array([-4, 1, 3], np.int32)]
TIES = [np.array([0, 1, 2], np.float32), np.float32(1)]
for name in ["add", "subtract", "multiply", "divide"]:
    like_numpy(name, *REAL_PAIRS, *COMPLEX_PAIRS)
like_numpy("copysign", [real(2, 1), real(3)], [real(), real(0)])
for name in ["floor_divide", "remainder"]:
    like_numpy(name, *REAL_PAIRS, [real(3), np.float32(-0.7)], SIGNED_INTEGERS)
for name in ["maximum", "minimum"]:
    like_numpy(name, *REAL_PAIRS, TIES, SIGNED_INTEGERS)
like_numpy("nextafter", *REAL_PAIRS, order=0, rtol=0)
like_numpy("clip", [real(2, 3), np.float32(-0.5), positive(3)], TIES, [real(0), real(), real()], [real()])
record("clip above", lambda x: ua.clip(x, max=1), lambda x: jnp.clip(x, max=1), TIES[:1], [integer(3)])
record(
    "divide_no_nan",
    ua.divide_no_nan,
    lambda x, y: jnp.where(y == 0, 0, x / jnp.where(y == 0, 1, y)),
    [real(2, 1), np.array([-1, 0, 2], np.float32)],
    REAL_PAIRS[1],
    COMPLEX_PAIRS[0],
)

for name in ["absolute", "conjugate"]:
    like_numpy(name, [real(3, low=-0.9, high=0.9)], order=0)
for name in ["mod", "true_divide"]:
    like_numpy(name, [positive(3), positive(3)], order=0)

record("AddN", op("AddN"), lambda x, y, z: x + y + z, [real(3)] * 3, [complex_(3)] * 3, [real(0)] * 3)
record("Complex", op("Complex"), lambda x, y: x + 1j * y, *REAL_PAIRS)
record("Div of integers", op("Div"), lambda x, y: jnp.trunc(x / y).astype(x.dtype), SIGNED_INTEGERS)
record("DivGrad", op("DivGrad"), lambda a, b, c: -a * b / c, [real(2, 3), real(3), positive()], [complex_(3)] * 3)
record(
    "ExtremumGrad",
    op("ExtremumGrad", largest=True),
    lambda g, x, y: g * (jnp.sign(x - y) + 1) / 2,
    [real(3), *TIES],
)

NOT_FINITE = np.array([1.5, np.nan, np.inf, -np.inf], np.float32)
record(
    "nan_to_num",
    lambda x: [ua.nan_to_num(x), ua.nan_to_num(x, nan=2.0, posinf=3.0, neginf=-4.0)],
    lambda x: [jnp.nan_to_num(x), jnp.nan_to_num(x, nan=2.0, posinf=3.0, neginf=-4.0)],
    [NOT_FINITE],
    [np.array([complex(1, np.nan), complex(-np.inf, 2)], np.complex64)],
    [integer(3)],
)
