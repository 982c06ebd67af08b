"""Records that compare a draw with `jax.random`'s, on the key that a generator in the same state derives."""

from unittest import mock

import jax
import jax.scipy.linalg
import numpy as np

import unified_api as ua
from tests.op_table.record import record

STATE = np.array([3, 7], np.uint32)


class Frozen(ua.random.Generator):
    """Draws from the state it is given and changes nothing, so that a record is a pure function."""

    def __init__(self, state):
        self.state = state

    def _draw(self, op, *inputs):
        return ua.Tensor(ua.current_context().run(op, (self.state.handle, *inputs))[0])


def key_of(state, purpose=1):
    return jax.random.fold_in(jax.random.wrap_key_data(state), purpose)


def draw(name, ours, theirs, *cases, **options):
    """A record whose first input is the state of the default generator."""

    def function(state, *inputs):
        with mock.patch("unified_api.ops.random._default", [Frozen(ua.asarray(state))]):
            return ours(*inputs)

    cases = [(STATE, *case) for case in cases or [()]]
    record(name, function, lambda state, *inputs: theirs(key_of(state), *inputs), *cases, **options)
