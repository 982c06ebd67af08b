"""Records whose function and reference are one text."""

import jax.numpy as jnp

import unified_api as ua
from tests.op_table.record import complex_, positive, real, record

REAL_PAIRS = [real(2, 1), positive(3)], [real(), positive(0)]
COMPLEX_PAIRS = [complex_(3), complex_(3)], [real(3), complex_()]


def both(name, function, *cases, **options):
    """A record for a function of a namespace and arrays, which reads the same in `jax.numpy`."""
    record(name, lambda *xs: function(ua, *xs), lambda *xs: function(jnp, *xs), *cases, **options)


def like_numpy(name, *cases, **options):
    record(name, getattr(ua, name), getattr(jnp, name), *cases, **options)


def like_numpy_on(make, names):
    """Records for these functions of one array, whose domain `make` draws from."""
    for name in names.split():
        like_numpy(name, [make(2, 3)], [make()], [make(0)], [complex_(3)])
