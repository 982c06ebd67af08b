"""What each release offered still works: its signatures, and what it pickled. Never regenerate these fixtures."""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.release.signatures import breaks, find, parameters_of

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("*/signatures.json")), ids=lambda path: path.parent.name)
def test_every_released_call_still_fits(stored):
    released = json.loads(stored.read_text(encoding="utf-8"))
    for path, parameters in released.items():
        if path.startswith("Tensor."):
            parameters[0][1] = "POSITIONAL_ONLY"  # the receiver, whose name no call gives
    found = {path: list(breaks(parameters, parameters_of(find(path)))) for path, parameters in released.items()}
    assert len(found) > 400
    assert {path: reasons for path, reasons in found.items() if reasons} == {}


@pytest.mark.parametrize(
    ("present", "is_break"),
    [
        (lambda x, /, axis=0, more=1, *, keep=False, extra=None: 0, False),
        (lambda renamed, axis=0, keep=False: 0, False),
        (lambda x, /, dim=0, *, keep=False: 0, True),
        (lambda x, /, axis=1, *, keep=False: 0, True),
        (lambda x, /, more=1, axis=0, *, keep=False: 0, True),
        (lambda x, /, *, axis=0, keep=False: 0, True),
        (lambda x, /, axis=0, *, keep=False, needed: 0, True),
    ],
)
def test_the_comparison_tells_breaks_from_additions(present, is_break):
    released = parameters_of(lambda x, /, axis=0, *, keep=False: 0)
    assert bool(list(breaks(released, parameters_of(present)))) == is_break


def unpickled(name):
    return pickle.loads((FIXTURES / "1f64f44" / f"{name}.pickle").read_bytes())


def test_pickled_tensors_load():
    plain, half, key = map(unpickled, ["tensor", "tensor_bfloat16", "tensor_key"])
    assert (type(plain), plain.dtype, plain.tolist()) == (ua.Tensor, ua.float32, [[1.5, -2], [0, 4]])
    assert (half.dtype, half.tolist()) == (ua.bfloat16, [1.5, -2])
    assert key.jax() == jax.random.key(3)


def test_a_pickled_variable_loads():
    w = unpickled("variable")
    assert (type(w), w.dtype, w.name, w.trainable) == (ua.Variable, ua.float64, "w", False)
    assert w.assign_add(np.ones(3)).tolist() == [2, 3, 4]


def test_a_pickled_generator_goes_on_with_its_stream():
    generator = unpickled("generator")
    assert generator.randint((4,), 0, 1000).tolist() == [185, 33, 385, 963]
    assert generator.uniform((2,)).tolist() == [0.8428968191146851, 0.35687410831451416]


def test_a_pickled_spec_loads():
    assert unpickled("spec") == ua.TensorSpec((None, 3), ua.int32, name="ids")
