import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient


def test_more_axes_than_xla_takes(run):
    x = np.random.default_rng(0).normal(size=(2, 3, 2, 2, 3)).astype(np.float32)
    assert_close(run(ua.fft.rfftn, ua.asarray(x)), np.fft.rfftn(x), atol=1e-5)


@pytest.mark.parametrize("dtype", [ua.bfloat16, ua.float64])
def test_power_of_a_unitary_transform_has_the_gradient_of_the_signal(run, dtype):
    power = lambda x: ua.sum(ua.abs(ua.fft.fft(x, norm="ortho")) ** 2)
    slope = run(lambda x: gradient(power, x), ua.asarray([1, 2, 4], dtype=dtype))
    assert slope.dtype == dtype
    assert_close(slope, [2, 4, 8])


def test_empty_batch():
    assert ua.fft.irfft(ua.fft.rfft(ua.zeros((0, 4)))).numpy().shape == (0, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.fft.rfft([1j]), "rfft: the input must be real"),
        (lambda: ua.fft.fft([1.0], n=0), "fft: n must be 1 or more"),
        (lambda: ua.fft.irfft([1.0]), "irfft: a transform needs 1 point"),
        (lambda: ua.fft.ifft([1.0], norm="unit"), "ifft: norm must be"),
        (lambda: ua.fft.fftn([[1.0]], s=(1,), axes=(0, 1)), "fftn: s and axes"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call()
