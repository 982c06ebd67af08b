"""An op that fails after its result was assigned leaves the variable with its old value."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import context_of, on_backend

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a failed callback spoils a GPU's stream")


def fail(x):
    raise RuntimeError("out of luck")


def failing(x):
    """Large enough for XLA to run it after the launch has returned."""
    slow = ua.sum(ua.ones((64, 64)) * x @ ua.ones((64, 64)))
    return ua.from_jax(lambda x: jax.pure_callback(fail, x, x), opaque=True)(slow)


@pytest.mark.parametrize("mode", ["host", "fused"])
def test_a_failure_spoils_only_what_depends_on_it_or_shares_its_program(mode):
    spoiled, fine = ua.Variable(1.0), ua.Variable(1.0)
    with ua.use_context(context_of(mode)):
        bad = failing(spoiled)
        spoiled.assign(bad)
        fine.assign_add(1.0)
        with pytest.raises(Exception, match="out of luck"):
            bad.numpy()
        assert spoiled.item() == 1 and fine.item() in ((2,) if mode == "host" else (1, 2))
        assert (spoiled + 1).item() == 2


def test_failed_steps_that_nobody_reads_raise_and_leave_the_last_good_values(mode):
    w, count = ua.Variable(1.0), ua.Variable(0)

    def step():
        ua.assign([w, count], [w + failing(w), count + 1])

    w.assign_add(1.0)
    with pytest.raises(Exception, match="out of luck"):
        call = on_backend(mode, lambda: (step(), ua.current_context().start_step(), step(), w + 0)[-1])
        call()
    assert (w.item(), count.item()) == (2, 0)


def test_a_failed_change_to_a_large_table_leaves_it_whole():
    table = ua.Variable(np.ones((5000, 64), np.float32))
    with pytest.raises(Exception, match="out of luck"):
        table[3] = failing(ua.ones(()))
        table.numpy()
    assert table.numpy().min() == table.numpy().max() == 1


OUT_OF_MEMORY = """
import resource, numpy as np, psutil, unified_api as ua

def step(x):
    with ua.GradientTape() as tape:
        h = x[:, None] * ua.sum(w)
        loss = ua.mean(ua.tanh(h @ h.T) @ h)
    w.assign_sub(0.01 * tape.gradient(loss, w))
    return loss

for options, run in [({}, step), ({"host": False}, step), ({"fuse": False}, step), ({}, ua.function(step))]:
    with ua.use_context(ua.ImmediateContext(**options)):
        w = ua.Variable(np.ones(4, "f"))
        run(ua.ones(8)).item()
        before = w.tolist()
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (3 << 30), -1))
        try:
            run(np.ones(50_000, "f")).item()
        except Exception as error:
            print(isinstance(error, MemoryError) or "Out of memory" in str(error), w.tolist() == before)
        run(ua.ones(8)).item()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_step_that_runs_out_of_memory_keeps_the_weights():
    done = subprocess.run([sys.executable, "-c", OUT_OF_MEMORY], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 8, done.stderr


@pytest.mark.parametrize("mode", ["host", "fused"])
def test_a_long_call_does_not_wait_for_its_checks_and_is_undone_with_what_followed_it(mode):
    w, table = ua.Variable(ua.ones((600, 600))), ua.ones(3)

    @ua.function
    def step(index):
        w.assign(ua.tanh(w @ w) * table[index])
        return ua.sum(w)

    with ua.use_context(context_of(mode)):
        result = step(ua.asarray(3))
        with pytest.raises(IndexError):
            w.assign(w * 2)
            w.numpy()
        with pytest.raises(IndexError):
            result.item()
        assert w.numpy().min() == w.numpy().max() == 1
        assert step(ua.asarray(2)).item() == 360_000
