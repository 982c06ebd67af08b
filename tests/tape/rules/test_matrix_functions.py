"""Functions of matrices, against SciPy."""

import numpy as np
import pytest
import scipy.linalg

import unified_api as ua
from tests.support import assert_close

rng = np.random.default_rng(0)
TURN = np.linalg.qr(rng.normal(size=(4, 4)))[0]
HARD = np.array(
    [
        (TURN * np.logspace(0, -4, 4)) @ TURN.T,
        (TURN * [1e20, 2e20, 2e20, 3e20]) @ TURN.T,
        2 * np.eye(4) + np.eye(4, k=1),
        rng.normal(size=(4, 4)) + 3 * np.eye(4),
    ]
)


@pytest.mark.parametrize("dtype", [ua.float32, ua.float64])
@pytest.mark.parametrize("name", ["sqrtm", "logm"])
@pytest.mark.filterwarnings("ignore:logm result")
def test_hard_matrices(name, dtype):
    x = HARD.astype(dtype)
    for found, matrix in zip(getattr(ua.linalg, name)(x).numpy(), x, strict=True):
        expected = getattr(scipy.linalg, name)(matrix.astype(np.float64))
        assert_close(found, expected, rtol=0, atol=1000 * np.finfo(dtype).eps * abs(expected).max())


def test_the_logarithm_keeps_its_digits_near_the_identity():
    x = (np.eye(4) + 1e-5 * TURN).astype(np.float32)
    excess = x - np.eye(4)
    assert_close(ua.linalg.logm(x), excess - excess @ excess / 2, rtol=0, atol=1e-11)


def test_matrices_without_a_real_root_or_a_logarithm():
    x = np.array([np.diag([4, 0]), np.diag([4, -1]), [[0, 1], [0, 0]]], np.float32)
    roots = ua.linalg.sqrtm(x).numpy()
    assert_close(roots[0], np.diag([2, 0]))
    assert np.isnan(roots[1:]).any((1, 2)).all() and np.isnan(ua.linalg.logm(x).numpy()).any((1, 2)).all()
    assert_close(ua.linalg.sqrtm(x[1].astype(np.complex64)), np.diag([2, 1j]))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("shape", [(2, 3), (3, 2)])
def test_polar(shape, side):
    x = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    assert_close(tuple(ua.linalg.polar(x, side)), scipy.linalg.polar(x, side), atol=1e-5)


def test_a_complex_function_of_a_real_matrix_and_its_mixed_derivative():
    x, weights = np.array([[1, 0, 0], [0, 2, 1], [0, 1, 2]], np.float32), TURN[:3, :3].astype(np.float32)

    def slopes(evolve):
        gradient = ua.grad(lambda x, t: ua.sum(ua.imag(evolve(x, t)) * weights), (0, 1))
        return ua.jvp(gradient, (x, 0.7), (weights, 1.0))

    found = slopes(lambda x, t: ua.linalg.matrix_function(x, lambda w: ua.exp(-1j * t * w)))
    assert_close(found, slopes(lambda x, t: ua.linalg.expm(-0.5j * t * (x + x.T))), rtol=1e-3, atol=1e-4)


def test_bad_calls():
    with pytest.raises(ua.errors.InvalidArgumentError, match="one number for one eigenvalue"):
        ua.linalg.matrix_function(ua.eye(2), lambda w: w * ua.ones(2))
    with pytest.raises(ua.errors.InvalidArgumentError, match="'left' or 'right'"):
        ua.linalg.polar(ua.eye(2), "up")

    def third(power):
        slope = ua.grad(lambda t: ua.linalg.matrix_function(t * ua.eye(2), lambda w: w ** power(t))[0, 0])
        return ua.function(ua.grad(ua.grad(slope)))(1.0)

    for power in (lambda t: 3, lambda t: t):
        with pytest.raises(ua.errors.UnimplementedError, match="no third derivative"):
            third(power)
