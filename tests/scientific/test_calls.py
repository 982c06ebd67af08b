"""Every call of the tables: its value against NumPy's or SciPy's own, and its gradient against their differences."""

import importlib

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.scientific.calls import CONSTANTS, IMPORTED_NUMPY, IMPORTED_SCIPY, INPUTS, NUMPY, SCIPY

MODULES = ("fft", "integrate", "linalg", "ndimage", "signal", "sparse", "spatial", "special", "stats")
OWN, IMPORTED = NUMPY + SCIPY, IMPORTED_NUMPY + IMPORTED_SCIPY


def function_of(call, package):
    """The call as a function of the inputs that it names, to a list of arrays."""
    code = compile(call, call, "eval")
    names = {name: importlib.import_module(f"{package}scipy.{name}") for name in MODULES if name in code.co_names}
    names.update(CONSTANTS, np=importlib.import_module(f"{package}numpy"))
    inputs = {name: value for name, value in INPUTS.items() if name in code.co_names}
    return lambda inputs: jax.tree.leaves(eval(code, {**names, **inputs})), inputs


def random_like(x, rng):
    return rng.normal(size=np.shape(x)) + (1j * rng.normal(size=np.shape(x)) if np.iscomplexobj(x) else 0)


def check(call, package, wrap=lambda function: function):
    rng = np.random.default_rng(1)
    (reference, inputs), (function, _) = function_of(call, ""), function_of(call, package)
    expected = reference(inputs)
    weights = [random_like(y, rng) for y in expected]

    def loss(results):
        return sum((y * weight).sum().real for y, weight in zip(results, weights, strict=True))

    tensors = {name: ua.asarray(value) for name, value in inputs.items()}
    with ua.GradientTape() as tape:
        tape.watch(tensors)
        results = wrap(function)(tensors)
        target = loss(results)
    gradients = tape.gradient(target, tensors, unconnected_gradients="zero")

    for found, wanted in zip(map(np.asarray, results), map(np.asarray, expected), strict=True):
        assert found.shape == wanted.shape
        assert found.dtype == wanted.dtype or found.dtype.kind == wanted.dtype.kind == "i"
        np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-12)
    for name, value in inputs.items():
        step = 1e-6 * random_like(value, rng)
        above, below = (loss(reference({**inputs, name: value + sign * step})) for sign in (1, -1))
        slope = np.vdot(gradients[name].numpy(), step).real / 1e-6
        np.testing.assert_allclose(slope, (above - below) / 2e-6, rtol=1e-6, atol=1e-6, err_msg=f"by {name}")


def package_for(call):
    return "unified_api." if "# mirror" in call else ""


def test_the_tables_are_broad():
    assert len(NUMPY + IMPORTED_NUMPY) >= 150 and len(SCIPY + IMPORTED_SCIPY) >= 40


@pytest.mark.parametrize("call", [*OWN, *[pytest.param(call, marks=pytest.mark.slow) for call in IMPORTED]])
def test_under_a_tape(call):
    check(call, package_for(call))


@pytest.mark.slow
@pytest.mark.parametrize("call", [call for call in OWN + IMPORTED if not package_for(call)])
def test_in_the_mirror(call):
    check(call, "unified_api.")


@pytest.mark.slow
@pytest.mark.parametrize("call", [call for call in OWN + IMPORTED if not call.endswith("values")])
def test_traced(call):
    check(call, package_for(call), ua.function)
