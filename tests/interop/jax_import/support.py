import contextlib
from unittest import mock

import jax
from jax.interpreters import ad


@contextlib.contextmanager
def jax_cannot_differentiate():
    def refuse(*args, **kwargs):
        raise AssertionError("JAX was asked to differentiate")

    with contextlib.ExitStack() as stack:
        for name in ("grad", "value_and_grad", "vjp", "jvp", "linearize", "linear_transpose"):
            stack.enter_context(mock.patch.object(jax, name, refuse))
        stack.enter_context(mock.patch.object(ad.JVPTrace, "process_primitive", refuse))
        yield
