"""The works of benchmarks/training.py run, and learn. Nothing here is timed."""

import numpy as np
import pytest

from benchmarks import training

SMALL = {
    "attention": {"length": 8, "heads": 2, "size": 4},
    "adamw": {"layers": 2, "width": 8},
    "tied-embedding": {"words": 20, "width": 8, "tokens": 6},
    "gpt2": {"layers": 1, "width": 64, "words": 20, "length": 4},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", training.WORKS)
def test_a_work_is_the_same_compiled_or_not(name):
    work = training.WORKS[name][0](**SMALL[name])
    steps = [training.ours(way)(work) for way in ("immediate", "function")]
    immediate, compiled = ([step(), step()] for step in steps)
    np.testing.assert_allclose(immediate, compiled, rtol=3e-2 if work.autocasts else 1e-4)
    assert (compiled[1][0] < compiled[0][0]) == work.updates
