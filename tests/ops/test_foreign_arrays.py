"""Any array that `ua.asarray` takes is a value everywhere, and never a constant."""

import array

import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close


class Buffer:
    """Hashable, as PyTorch's tensors and Keras's variables are."""

    def __init__(self, values):
        self.values = np.array(values, np.float32)

    def __setitem__(self, key, value):
        self.values[key] = value


class WithArray(Buffer):
    def __array__(self, dtype=None, copy=None):
        return self.values


class WithInterface(Buffer):
    @property
    def __array_interface__(self):
        return self.values.__array_interface__


class WithDLPack(Buffer):
    def __dlpack__(self, **kwargs):
        return self.values.__dlpack__(**kwargs)

    def __dlpack_device__(self):
        return 1, 0


class BFloat16(WithDLPack):
    def __array__(self, dtype=None, copy=None):
        raise TypeError("NumPy has no bfloat16")

    def __dlpack__(self, **kwargs):
        return jnp.asarray(self.values, jnp.bfloat16).__dlpack__(**kwargs)


pytestmark = pytest.mark.parametrize(
    "make", [WithArray, WithInterface, WithDLPack, BFloat16, lambda values: array.array("f", values)]
)


@pytest.mark.parametrize(("wrap", "xp"), [(ua.function, ua), (ua.from_jax, jnp)])
def test_a_buffer_is_read_at_each_call_and_traced_once(make, wrap, xp):
    traces = []
    total, buffer = wrap(lambda batch: (traces.append(1), xp.sum(batch["x"]))[1]), make([1, 2])
    first = total({"x": buffer})
    buffer[0] = 10
    assert [first, total({"x": buffer}), total({"x": make([3, 4])})] == [3, 12, 7]
    assert len(traces) == 1


def test_a_change_to_one_that_a_trace_closed_over_is_seen(make):
    buffer = make([1, 2])
    total = ua.function(lambda: ua.sum(buffer))
    assert (total(), total(), total.trace_count) == (3, 3, 1)
    buffer[0] = 10
    assert total() == 12


def test_it_becomes_a_variable_of_its_own(make):
    buffer = make([1, 2])
    w = ua.variables({"w": buffer})["w"]
    buffer[0] = 10
    assert (w.tolist(), w.trainable, w.dtype) == ([1, 2], True, ua.bfloat16 if make is BFloat16 else ua.float32)


def test_transforms_and_operators_take_it(make):
    x = make([1, 2])
    assert_close(ua.grad(lambda p: ua.sum(p["x"] ** 2))({"x": x}), {"x": [2, 4]})
    assert_close([ua.vmap(ua.square)(x), ua.ones(2) * x, ua.asarray([x, x])], [[1, 4], [1, 2], [[1, 2]] * 2])
    assert_close(ua.scan(lambda total, item: (total + item, None), x, x)[0], [4, 5])
    assert ua.function(ua.sum).get_concrete_function(x)(x) == 3


def test_it_is_neither_static_nor_a_source(make):
    with pytest.raises(ua.errors.InvalidArgumentError, match="cannot be static"):
        ua.function(lambda x: 1, static_argnames="x")(make([1]))
    with ua.GradientTape() as tape, pytest.raises(ua.errors.InvalidArgumentError, match=r"ua\.variables"):
        tape.watch({"x": make([1])})
