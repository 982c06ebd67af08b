import functools

import jax.numpy as jnp
import numpy as np

import unified_api as ua
from tests.op_table.record import boolean, complex_, integer, op, real, record


def over_axes(function, **options):
    """Whole, and then over each kind of axis that the input has."""

    def run(x):
        results = [function(x, **options)]
        if x.ndim > 1:
            results.append(function(x, axis=-1, keepdims=True, **options))
        if x.ndim > 2:
            results.append(function(x, axis=(2, 0), **options))
        return results

    return run


def both(name, *cases, order=2, wrap=over_axes, **options):
    ours, theirs = wrap(getattr(ua, name), **options), wrap(getattr(jnp, name), **options)
    record(name, ours, theirs, *[[case] for case in cases], order=order)


_TIES = np.array([[1, 3, 3], [1, 1, 2]], np.float32)
_ZEROS = np.array([[2, 0, 3], [0, 0, 3]], np.float32)

both("sum", real(2, 3, 4), real(), real(0, 3), complex_(3), integer(3, dtype=np.int8), integer(3, dtype=np.uint8))
both("mean", real(2, 3, 4), real(), complex_(3), integer(3))
both("prod", real(2, 1, 2), _ZEROS, real(), real(0), complex_(3), integer(3, dtype=np.int8))
both("max", real(2, 3, 4), _TIES, real(), integer(3))
both("min", real(2, 3, 4), _TIES, real(), boolean(3))
both("var", real(2, 3, 4), complex_(3), integer(3), correction=1)
both("std", real(2, 3, 4), complex_(3))
both("any", boolean(2, 3, 4), real(0, 3), order=0)
both("all", boolean(2, 3, 4), real(0, 3), order=0)
both("count_nonzero", integer(2, 3, 4), complex_(3), order=0)
both("argmax", _TIES, real(), boolean(3), order=0)
both("argmin", _TIES, real(), integer(3), order=0)
both("cumulative_sum", real(2, 3), real(2, 0), complex_(3), wrap=functools.partial, axis=-1, include_initial=True)
both("cumulative_prod", _ZEROS, real(2, 0), complex_(3), wrap=functools.partial, axis=-1, include_initial=True)
both("cumsum", real(2, 3), real(), boolean(3), wrap=functools.partial)
both("cumprod", real(2, 3), wrap=functools.partial, axis=0)
record(
    "diff",
    lambda x, end: [ua.diff(x), ua.diff(x, n=2, axis=0, prepend=1.0, append=end)],
    lambda x, end: [jnp.diff(x), jnp.diff(x, n=2, axis=0, prepend=1.0, append=end)],
    [real(2, 3), real(1, 3)],
    [complex_(3), complex_(2)],
)
record(
    "Cumsum exclusive and reverse",
    op("Cumsum", axis=1, exclusive=True, reverse=True),
    lambda x: x @ jnp.tri(3, k=-1),
    [real(2, 3)],
)
record("Shift", op("Shift", axis=0, fill=1), lambda x: jnp.concat([jnp.ones(1), x[:-1]]), [real(3)])
record("Center", op("Center", axis=(1,)), lambda x: x - x.mean(1, keepdims=True), [real(2, 3)])
record(
    "UnitVector",
    op("UnitVector", axis=(1,)),
    lambda x: x / jnp.linalg.norm(x, axis=1, keepdims=True),
    [complex_(2, 3)],
)
record(
    "Winners",
    op("Winners", axis=(1,), keep_dims=False, largest=True),
    lambda x: [np.array([[False, True, True], [False, False, True]]), np.array([2, 1], np.float32)],
    [_TIES],
    order=0,
)
record(
    "LinearRecurrence",
    op("LinearRecurrence", axis=0),
    lambda a, b: jnp.stack([b[0], a[1] * b[0] + b[1], a[2] * (a[1] * b[0] + b[1]) + b[2]]),
    [complex_(3), complex_(3)],
)


def closeness(xp, a, b):
    return [xp.allclose(a, b), xp.allclose(a, b, equal_nan=True), xp.allclose(a, b, rtol=0.5, atol=0)]


record(
    "allclose",
    functools.partial(closeness, ua),
    functools.partial(closeness, jnp),
    *[
        [np.array(a, np.float32), np.array(b, np.float32)]
        for a, b in [([1, 1.000001], 1), (1, 2), (2, 1), (np.inf, np.inf), (1, np.inf), (np.nan, np.nan), ([], [])]
    ],
    [complex_(3), complex_(3)],
    order=0,
)
