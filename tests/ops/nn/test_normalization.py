import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient

WEIGHTS = np.array([1, 0, -3, 2, 5, 0.5, 1], np.float32)


def reference(x, epsilon, center=True):
    """In float64: the normalised vector, and the gradient of its product with the weights."""
    x = x.astype(np.float64)
    projection = np.eye(len(x)) - (1 / len(x) if center else 0)
    centered = x - x.mean() if center else x
    deviation = np.sqrt(np.mean(centered**2) + epsilon)
    jacobian = projection / deviation - np.outer(centered, centered) / (len(x) * deviation**3)
    return centered / deviation, jacobian @ WEIGHTS


@pytest.mark.parametrize("center", [True, False])
def test_hard_inputs(backend, center):
    @backend
    def program(x, epsilon):
        normalize = lambda x: (ua.nn.layer_norm if center else ua.nn.rms_norm)(x, epsilon=epsilon)
        return normalize(x), gradient(lambda x: normalize(x) * WEIGHTS, x)

    ramp, constant = np.arange(7.0), np.full(7, 1000.1)
    for x, epsilon in [
        (constant, 1e-5),
        (0 * ramp, 1e-5),
        (1e6 + ramp, 1e-5),
        (1e30 * ramp, 1e-5),
        (1e-30 * ramp, 0.0),
    ]:
        x = x.astype(np.float32)
        for found, wanted in zip(program(x, epsilon), reference(x, epsilon, center), strict=True):
            assert_close(found, wanted, atol=1e-5 * np.abs(wanted).max())


def test_16_bit_statistics_do_not_overflow(run):
    def program(x, scale):
        y, _, variance = ua.nn.batch_norm(x)
        return y[:2, 0], variance, gradient(lambda scale: ua.nn.batch_norm(x, scale)[0] * ua.sign(x), scale)

    y, variance, slope = run(
        program, np.tile(np.array([[1000], [-1000]], np.float16), (2000, 1)), np.ones(1, np.float16)
    )
    assert (y.dtype, variance.dtype, slope.dtype) == (np.float16, np.float32, np.float16)
    assert_close((y, variance, slope), ([1, -1], [1e6], [4000]), rtol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ua.nn.layer_norm(x, ua.ones(2)), "layer_norm: .*broadcast"),
        (lambda x: ua.nn.rms_norm(x, axis=2), "rms_norm: axis 2"),
        (lambda x: ua.nn.layer_norm(x, epsilon=-1.0), "epsilon"),
        (lambda x: ua.nn.batch_norm(x[0]), "channels"),
        (lambda x: ua.nn.batch_norm(x, mean=x[0]), "both"),
        (lambda x: ua.nn.batch_norm(x, mean=x[:, :1], variance=x[0]), r"mean must have shape \(3,\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call(ua.zeros((2, 3)))


def test_group_norm_checks_its_channels():
    with pytest.raises(ValueError, match=r"got shape \(2, 6\) and 4 groups"):
        ua.nn.group_norm(ua.ones((2, 6)), 4)
    with pytest.raises(ValueError, match=r"scale must have shape \(6,\)"):
        ua.nn.group_norm(ua.ones((2, 6)), 2, ua.ones((2, 3)))
