import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close


def test_arange_rounds_once_and_keeps_large_integers_exact():
    assert_close(ua.arange(0, 1000, 0.1), np.arange(0, 1000, 0.1).astype(np.float32), rtol=0, atol=0)
    assert ua.arange(2**63 + 3, 2**63, -2, dtype=ua.uint64).tolist() == [2**63 + 3, 2**63 + 1]
    assert ua.arange(ua.asarray(-2), np.int64(1)).tolist() == [-2, -1, 0]


def test_linspace_reaches_both_ends():
    for start, stop in ((0.1, 0.7), (ua.asarray(0.1), ua.asarray(0.7))):
        assert ua.linspace(start, stop, 7)[::6].tolist() == [np.float32(0.1), np.float32(0.7)]


def test_the_default_dtype_is_followed():
    with ua.default_dtype(ua.float64):
        made = [ua.eye(2), ua.linspace(0, 1, 2), ua.arange(2.0), ua.empty(2), ua.arange(2), ua.full(2, 1)]
    assert [x.dtype for x in made] == [ua.float64] * 4 + [ua.int64] * 2


@pytest.mark.parametrize("like", [ua.zeros_like, ua.ones_like, ua.empty_like, lambda x: ua.full_like(x, 2)])
def test_like_keeps_the_device(like):
    device = jax.devices()[-1]
    x = ua.ones(3, device=device)
    assert like(x).device == like(ua.Variable(x)).device == device


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.zeros((2, -1)), "zeros: sizes must not be negative"),
        (lambda: ua.ones(2.0), "ones: a size must be an integer"),
        (lambda: ua.arange(0, 3, 0), "arange: there is no finite range"),
        (lambda: ua.arange(np.inf), "arange: there is no finite range"),
        (lambda: ua.arange(300, dtype=ua.int8), "wider dtype"),
        (lambda: ua.function(ua.arange)(ua.asarray(3)), "arange: stop is traced"),
        (lambda: ua.linspace(0, 1, -1), "linspace: num must not be negative"),
        (lambda: ua.tril(ua.ones(3)), "tril: needs a matrix"),
        (lambda: ua.meshgrid(ua.ones((2, 2))), "meshgrid: needs vectors"),
        (lambda: ua.meshgrid(ua.ones(2), indexing="yx"), "meshgrid: indexing must be"),
    ],
)
def test_a_bad_argument_is_explained(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call()


def test_arange_with_a_narrow_step_leaves_out_its_stop():
    for n in range(1, 200):
        for step in (np.float32(1) / np.float32(n), np.float32(-1) / np.float32(n)):
            stop = float(np.sign(step))
            grid = ua.arange(0.0, stop, ua.asarray(step)).numpy()
            assert abs(grid[-1]) < 1 and len(grid) <= len(np.arange(0.0, stop, step)), n
            assert abs(stop - grid[-1]) < 1.001 / n, n
    assert ua.arange(0.0, 1.0, 1 / ua.asarray(25.0)).shape == (25,)
    assert ua.arange(0, np.float32(0.3), 0.1).shape == ua.arange(0, 1, np.float16(1 / 3)).shape == (3,)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ua.arange(2**63, dtype=ua.uint64),
        lambda: ua.arange(0, 1, 1e-30),
        lambda: ua.ones((2**31, 2**31)),
        lambda: ua.eye(2**31 - 1),
        lambda: ua.tile(ua.ones(4), (2**31, 2**31)),
        lambda: ua.pad(ua.ones((1, 1)), 2**30),
        lambda: ua.random.normal((2**31, 2**31)),
    ],
)
def test_an_absurd_shape_raises(call):
    with pytest.raises((ua.errors.Error, MemoryError)):
        call().numpy()


def test_diag_takes_a_vector_or_a_matrix():
    with pytest.raises(ValueError, match=r"diag: needs a vector or a matrix; got shape \(2, 2, 2\)"):
        ua.diag(ua.ones((2, 2, 2)))
