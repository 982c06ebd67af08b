import functools

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import unified_api as ua
from tests.op_table.matrices import BATCH, COMPLEX, both, dominant, with_each
from tests.op_table.record import complex_, integer, real, record

both("cross", [real(2, 3), real(3)], [complex_(3), complex_(3)], [integer(3), integer(3)])
both("det", [BATCH], [complex_(2, 2)], [dominant(complex_(4, 4))], [real(1, 1)])
both("det", [COMPLEX], [dominant(complex_(4, 4))], remark="to third order", order=3, rtol=5e-3)
both("diagonal", [real(2, 3, 4)], [complex_(3, 2)], [real(0, 3)], use=with_each("offset", 0, 2, -1, -7))
both("inv", [BATCH], [COMPLEX], [real(0, 0)])
both("matrix_power", [COMPLEX], use=lambda function, x: [function(x / 3, n) for n in (0, 1, 5, -2)])
both("outer", [complex_(3), complex_(2)])
both("slogdet", [BATCH], [COMPLEX])
both("solve", [BATCH, real(3)], [COMPLEX, complex_(2, 3, 2)], [BATCH, real(3, 0)])
both("trace", [real(2, 3, 4)], [integer(3, 3, dtype=np.int8)], use=with_each("offset", 0, -1))


def triangular_solves(function, a, b):
    return [function(a, b), function(a, b, "T", lower=True), function(a, b, trans="C", unit_diagonal=True)]


for _name, _module, _cases in (
    ("solve_triangular", ua, [[BATCH, real(2, 3, 2)]]),
    ("linalg.solve_triangular", ua.linalg, [[COMPLEX, complex_(3)]]),
):
    _ours = functools.partial(triangular_solves, _module.solve_triangular)
    record(_name, _ours, functools.partial(triangular_solves, jax.scipy.linalg.solve_triangular), *_cases)


def from_both_factors(function, c, b):
    return [function((c, True), b), function((c, False), b)]


record(
    "linalg.cho_solve",
    functools.partial(from_both_factors, ua.linalg.cho_solve),
    functools.partial(from_both_factors, jax.scipy.linalg.cho_solve),
    [BATCH, real(2, 3, 2)],
    [COMPLEX, complex_(3)],
)


def taylor_expm(x):
    result = identity = jnp.eye(x.shape[-1], dtype=x.dtype)
    for k in range(12, 0, -1):
        result = identity + x @ result / (4 * k)
    return jnp.linalg.matrix_power(result, 4)


record("expm", ua.expm, taylor_expm, [real(2, 3, 3)], rtol=1e-3)
record("linalg.expm", ua.linalg.expm, taylor_expm, [complex_(2, 2)], rtol=1e-3)
