"""Code that others wrote against the array API standard differentiates unchanged under a tape."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy

import unified_api as ua
from tests.support import assert_close, gradient

X = np.random.default_rng(0).uniform(-1, 1, (4, 6))
SCIPY = {
    "special.logsumexp": lambda f, x: f(x, axis=1),
    "special.softmax": lambda f, x: f(x, axis=1),
    "stats.zscore": lambda f, x: f(x, axis=1),
    "stats.skew": lambda f, x: f(x, axis=1),
    "fft.rfft": lambda f, x: f(x),
    "integrate.simpson": lambda f, x: f(x, dx=0.5),
    "integrate.trapezoid": lambda f, x: f(x, dx=0.5),
    "optimize.rosen": lambda f, x: f(x[0]),
}
if np.lib.NumpyVersion(scipy.__version__) < "1.18.0":
    # Until then it converts its input to a NumPy array, which a tape refuses.
    del SCIPY["integrate.simpson"]
EINOPS = {
    "rearrange": lambda f, x: f(x, "(a b) (c d) -> c (d a) b", a=2, c=3),
    "reduce": lambda f, x: f(x, "a (b c) -> b a", "max", c=2),
    "repeat": lambda f, x: f(x, "a b -> (b n) a", n=2),
}


def check_against_finite_differences(function):
    """The reference runs the same code on NumPy arrays."""
    weights = np.random.default_rng(1).uniform(0.5, 1.5, np.shape(function(X)))

    def loss(x):
        y = function(x) * weights
        return (y.real + 2 * y.imag).sum()

    steps = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    slopes = np.reshape([(loss(X + step) - loss(X - step)) / 2e-6 for step in steps], X.shape)
    assert_close(loss(ua.asarray(X)), loss(X))
    assert_close(gradient(loss, X), slopes, atol=1e-6)


@pytest.mark.parametrize("name", EINOPS)
def test_einops(name):
    function = getattr(pytest.importorskip("einops.array_api"), name)
    check_against_finite_differences(lambda x: EINOPS[name](function, x))


def check_scipy():
    for name, call in SCIPY.items():
        module, attribute = name.split(".")
        function = getattr(importlib.import_module(f"scipy.{module}"), attribute)
        check_against_finite_differences(lambda x, call=call, function=function: call(function, x))
        print(name)


def test_scipy():
    # SciPy reads the switch once, when it is imported.
    result = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", f"import {__name__} as tests; tests.check_scipy()"],
        cwd=Path(__file__).parents[3],
        env={**os.environ, "SCIPY_ARRAY_API": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.stdout.split() == list(SCIPY), result.stderr
