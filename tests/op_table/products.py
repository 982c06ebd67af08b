import functools
import itertools

import jax.numpy as jnp

import unified_api as ua
from tests.op_table import matrices
from tests.op_table.record import complex_, integer, op, real, record

_SHAPES = [
    ((2, 3), (3, 4)),
    ((3,), (3,)),
    ((3,), (2, 3, 4)),
    ((2, 4, 3), (3,)),
    ((2, 4, 3), (3, 2)),
    ((2, 1, 2, 3), (4, 3, 2)),
    ((2, 0), (0, 3)),
]
record(
    "matmul",
    ua.matmul,
    jnp.matmul,
    *[[real(*a), real(*b)] for a, b in _SHAPES],
    [complex_(2, 3), complex_(3, 2)],
)

for _flip_a, _flip_b in itertools.product((False, True), repeat=2):
    _a, _b = (3, 2) if _flip_a else (2, 3), (4, 3) if _flip_b else (3, 4)
    for _type, _batch in (("MatMul", ()), ("BatchMatMul", (2,))):
        record(
            f"{_type} transpose_a={_flip_a} transpose_b={_flip_b}",
            op(_type, transpose_a=_flip_a, transpose_b=_flip_b),
            lambda a, b, flip_a=_flip_a, flip_b=_flip_b: (a.mT if flip_a else a) @ (b.mT if flip_b else b),
            [complex_(*_batch, *_a), complex_(*_b)],
        )


def contractions(xp, a, b):
    return [xp.tensordot(a, b, axes=axes) for axes in (0, 1, ((-1, 0), (0, 1)))]


record(
    "tensordot",
    functools.partial(contractions, ua),
    functools.partial(contractions, jnp),
    [complex_(2, 3), complex_(3, 2)],
    [real(2, 0), real(0, 2)],
    [integer(2, 3), integer(3, 2)],
)
record("dot", ua.dot, jnp.dot, [real(), real(3)], [complex_(3), complex_(3)], [real(2, 3), real(2, 3, 4)])
record("outer", ua.outer, jnp.outer, [complex_(3), complex_(2)], [real(2, 3), real()], [real(0), real(3)])
record(
    "vecdot",
    lambda a, b: [ua.vecdot(a, b), ua.vecdot(a, b, axis=-2)],
    lambda a, b: [jnp.vecdot(a, b), jnp.vecdot(a, b, axis=-2)],
    [complex_(2, 2, 3), complex_(2, 3)],
    [real(2, 0), real(2, 0)],
)

for _subscripts, _inputs in {
    "bij,bjk->kbi": [complex_(2, 2, 3), complex_(2, 3, 4)],
    "...ij,...j": [real(2, 1, 2, 3), real(4, 3)],
    "ij,ij->i": [real(2, 1), real(2, 3)],
    "iji,k->ij": [real(2, 3, 2), real(3)],
    "iii": [real(2, 2, 2)],
    "ba": [real(2, 3)],
    ",ij,jk,kl,l->i": [real(), real(2, 3), real(3, 4), real(4, 3), real(3)],
    "ij,jk": [real(2, 0), real(0, 3)],
}.items():
    record(
        f"einsum {_subscripts}",
        functools.partial(ua.einsum, _subscripts),
        functools.partial(jnp.einsum, _subscripts),
        _inputs,
    )
matrices.both("matmul", [real(2, 3), real(3)])
matrices.both("tensordot", [real(2, 3), real(2, 3)])
matrices.both("vecdot", [complex_(2, 3), complex_(3)])
