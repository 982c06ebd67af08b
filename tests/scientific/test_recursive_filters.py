import numpy as np
import pytest
import scipy.signal

import unified_api as ua
from tests.scientific.solvers.support import X, assert_as_in_scipy, assert_every_order, ours

SIGNAL, SOS = np.cos(np.arange(60.0) ** 1.3).reshape(20, 3), scipy.signal.butter(4, 0.3, output="sos")


def squares(results):
    return sum(np.sum(abs(y + 0.3) ** 2) for y in results)


FILTERS = {
    "by the signal": lambda sp, x: squares([sp.signal.lfilter([1.0, 0.5], [1.0, 0.3], x)]),
    "by everything": lambda sp, x: squares(
        sp.signal.lfilter(x[:2], [1 + x[1], x[0], 0.1], SIGNAL * x, 0, x[1:, None] ** 2)
    ),
    "shorter than its state": lambda sp, x: squares(sp.signal.lfilter(x, [2, x[0], 0, 0.1], x[:1], zi=x)),
    "many taps": lambda sp, x: squares([sp.signal.lfilter(np.sin(x[0] * np.arange(40)), 2, SIGNAL.T)]),
    "complex": lambda sp, x: squares([sp.signal.lfilter(x + 1j, [1, 0.5j * x[0]], SIGNAL * x[2])]),
    "both ways": lambda sp, x: squares([sp.signal.filtfilt(x[:2], [2, x[2], 0.1], SIGNAL * x, axis=0)]),
    "by Gustafsson's method": lambda sp, x: squares([sp.signal.filtfilt([1, 2], [1, 0.3], x, method="gust")]),
    "sections both ways": lambda sp, x: squares([sp.signal.sosfiltfilt(SOS, SIGNAL * x, 0)]),
    "sections": lambda sp, x: squares([sp.signal.sosfilt(SOS, x)]),
    "sections by everything": lambda sp, x: squares(
        sp.signal.sosfilt(SOS + np.array([1, 0, 2, 0, 1, 1]) * x[0] / 9, SIGNAL * x, 0, np.ones((2, 2, 1)) * x)
    ),
}


@pytest.mark.parametrize("name", FILTERS)
def test_against_scipy(name):
    assert_as_in_scipy(FILTERS[name])


def test_to_second_order_and_compiled():
    assert_every_order(FILTERS["by everything"])
    assert_as_in_scipy(FILTERS["both ways"], ua.function, module=ua.scipy)
    assert_as_in_scipy(FILTERS["sections by everything"], ua.function)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda sp, x: sp.signal.lfilter([1], [0, 1], x), r"a\[0\]"),
        (lambda sp, x: sp.signal.lfilter([1], [1, 1], x, zi=x), "zi must"),
        (lambda sp, x: sp.signal.sosfilt(2 * SOS, x), "all ones"),
    ],
)
def test_bad_arguments(program, words):
    with pytest.raises(ValueError, match=words):
        ua.jacobian(ours(program))(X)
