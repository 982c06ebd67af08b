import copy
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient
from unified_api.core import dtypes


def test_tensors_promote_as_in_jax():
    with jax.enable_x64(True), ua.default_dtype(ua.float64):
        for a, b in itertools.product(dtypes.ALL, repeat=2):
            assert dtypes.promote(a, b) == jnp.promote_types(a, b), (a, b)


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        (ua.float16, 2.0, ua.float16),
        (ua.float16, np.float64(2), ua.float16),
        (ua.float16, np.ones(1), ua.float16),
        (ua.float16, [0.5], ua.float16),
        (ua.float16, jnp.asarray(2.0), ua.float16),
        (ua.float16, jnp.ones(1), ua.float32),
        (ua.float32, np.ones(1, np.int64), ua.float32),
        (ua.float32, np.ones(1, np.complex128), ua.complex64),
        (ua.float64, 1j, ua.complex128),
        (ua.int8, 2, ua.int8),
        (ua.int8, np.int64(2), ua.int8),
        (ua.int64, 2.0, ua.float32),
        (ua.int32, np.ones(1), ua.float32),
        (ua.bool, 2, ua.int32),
    ],
)
def test_float64_does_not_creep_in(dtype, other, expected):
    x = ua.ones(1, dtype=dtype)
    assert (x * other).dtype == (other * x).dtype == expected


def test_64_bits_are_kept_without_touching_jax(run):
    def program(x, n):
        return gradient(lambda x: x * x * 0.1 * [0.1], x), n + 1

    slope, count = run(program, ua.asarray(np.array([1 / 3])), ua.asarray(np.int64(2**40 + 4)))
    assert_close(slope, [0.02 / 3], rtol=1e-15, atol=0)
    assert count == 2**40 + 5 and not jax.enable_x64.value


def test_the_default_dtype():
    make = ua.function(lambda: (ua.asarray(0.1), ua.zeros(1), ua.asarray([1])))
    for scope in (ua.default_dtype(ua.float64), jax.enable_x64(True)):
        with scope:
            assert [x.dtype for x in make()] == [ua.float64, ua.float64, ua.int64]
        assert [x.dtype for x in make()] == [ua.float32, ua.float32, ua.int32]


def test_a_list_of_tensors_is_a_recorded_stack(run):
    assert run(gradient, lambda x: ua.asarray([[x, 1], [2.0, x * x]]), 3.0) == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.asarray(2**40), "wider dtype"),
        (lambda: ua.ones(1, dtype=ua.int8) + 300, "wider dtype"),
        (lambda: ua.asarray("a"), "cannot make a tensor of str"),
        (lambda: ua.exp(None), "cannot make a tensor of NoneType"),
        (lambda: ua.asarray([[1], [1, 2]]), "rectangular"),
        (lambda: ua.asarray(np.ma.array([1.0], mask=[True])), "mask"),
        (lambda: ua.asarray(1j, dtype=ua.float32), "complex"),
        (lambda: ua.zeros(1, dtype="text"), "not a supported dtype"),
        (lambda: ua.Variable(1).assign(0.5), "ua.astype"),
    ],
)
def test_what_cannot_be_converted(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_copies_and_pickles():
    tree = {"w": ua.Variable(np.ones(2), name="w", trainable=False), "x": ua.ones(2) * 2}
    for duplicate in (copy.deepcopy(tree), pickle.loads(pickle.dumps(tree))):
        duplicate["w"].assign([5, 5])
        assert (duplicate["w"].name, duplicate["w"].trainable, duplicate["w"].dtype) == ("w", False, ua.float64)
        assert_close((tree["w"], duplicate["x"]), ([1, 1], [2, 2]))
