"""Inputs and records for the functions of `ua.linalg`."""

import functools

import jax.numpy as jnp
import numpy as np

import unified_api as ua
from tests.op_table.record import complex_, real, record


def dominant(maker):
    """Well conditioned, with eigenvalues and singular values that are far apart."""

    def make(rng):
        x = maker(rng) / 3
        return x + (np.eye(*x.shape[-2:]) * np.arange(2, x.shape[-1] + 2)).astype(x.dtype)

    return make


def both(name, *cases, use=lambda function, *inputs: function(*inputs), remark="", **options):
    """`use(function, *inputs)` calls it, and may keep of the result only what is unique."""
    ours, theirs = (functools.partial(use, getattr(module, name)) for module in (ua.linalg, jnp.linalg))
    record(f"linalg.{name} {remark}".strip(), ours, theirs, *cases, **{"rtol": 1e-3, **options})


def with_each(keyword, *values, **fixed):
    return lambda function, *inputs: [function(*inputs, **{keyword: value}, **fixed) for value in values]


BATCH, COMPLEX = dominant(real(2, 3, 3)), dominant(complex_(3, 3))
TALL, WIDE = dominant(real(2, 4, 2)), dominant(complex_(2, 3))
