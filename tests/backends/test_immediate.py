"""The queue, fusion and the caches: what must stay invisible, and what must stay bounded."""

import gc
import tracemalloc

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close
from unified_api.backends.compiler import executable


def counted(work):
    before = ua.stats()
    work()
    return ua.stats() - before


def test_a_recurring_sequence_becomes_one_program_and_unfused_ops_run_at_once():
    x = ua.asarray([1.0, 2.0])
    step = lambda: ua.tanh(x * 2 + 1).numpy()
    with ua.use_context(ua.ImmediateContext()):
        step(), step()
        did = counted(step)
    assert (did.compilations, did.cache_hits, did.ops_fused, did.ops_single) == (0, 1, 3, 0)
    with ua.use_context(ua.ImmediateContext(fuse=False)):
        assert counted(lambda: ua.tanh(x * 2 + 1)).ops_single == 3


def test_sequences_that_never_recur_stop_compiling():
    rng, x = np.random.default_rng(0), ua.ones(7)

    def step():
        y = x
        for choice in rng.integers(0, 3, 30):
            y = (ua.tanh, ua.negative, ua.square)[choice](y)
        y.numpy()

    with ua.use_context(ua.ImmediateContext()):
        counted(lambda: [step() for _ in range(4)])
        assert counted(lambda: [step() for _ in range(20)]).compilations == 0


def test_a_long_loop_with_no_reads_is_cut_into_recurring_programs():
    def loop():
        x = ua.zeros(3)
        for _ in range(4000):
            x = -(x * -1.0 - 0.5) + 0.25 - 0.0 * 1.0 + 0.0 + 0.0 + 0.25 - 0.0
        assert_close(x, [4000] * 3)

    with ua.use_context(ua.ImmediateContext()):
        assert counted(loop).compilations < 16


def test_10_000_steps_keep_memory_and_compilations_flat():
    w, x = ua.Variable(np.zeros(3, np.float32)), np.ones((2, 3), np.float32)

    def train(steps):
        for step in steps:
            with ua.GradientTape() as tape:
                loss = ua.mean(ua.square(x @ w - 1))
            w.assign_sub(0.1 / (1.001 + step / 1000) * tape.gradient(loss, w))
        w.numpy()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays())

    train(range(10))
    before = ua.stats()
    train(range(10, 6000))
    tracemalloc.start()
    try:
        (bytes_then, arrays_then), (bytes_now, arrays_now) = train(range(6000, 8100)), train(range(8100, 10_000))
    finally:
        tracemalloc.stop()
    # The table of scalars holds up to 2,048 of about 500 bytes each.
    assert bytes_now - bytes_then < 1_200_000 and arrays_now <= arrays_then + 2
    assert (ua.stats() - before).compilations == 0
    assert_close(w, [1 / 3] * 3, rtol=1e-4)


def test_executables_are_evicted_and_come_back(monkeypatch):
    resident = executable._Resident()
    monkeypatch.setattr(executable, "_resident", resident)
    monkeypatch.setattr(executable, "_BUDGET", 4 * executable._CHARGE)
    with ua.use_context(ua.ImmediateContext(fuse=False)):
        for size in [*range(101, 109), 101]:
            assert ua.sum(np.ones(size, np.float32)).item() == size
    assert len(resident._executables) <= 4


def test_numpy_arrays_are_copied_when_handed_in():
    data = np.ones(1 << 16, np.float32)
    results = [ua.asarray(data), ua.ones(1) * data, ua.Variable(data), ua.function(lambda x: x + 0)(data)]
    data[:] = 7
    assert [result.numpy().max() for result in results] == [1] * 4
    with pytest.raises(ValueError, match="read-only"):
        results[0].numpy()[0] = 2


def test_scalars_that_are_equal_in_python_stay_apart(run):
    found = run(lambda x: [1 / (x * 0.0), 1 / (x * -0.0), *[x * float(n) for n in range(8)]], ua.ones(()))
    assert found == [np.inf, -np.inf, *range(8)]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU reports the failure only after the launch")
def test_a_kernel_that_fails_when_run_spoils_only_what_depends_on_it():
    def fail(x):
        raise RuntimeError("out of luck")

    failing = ua.register_op("FailsWhenRun", lambda x: jax.pure_callback(fail, x, x), replace=True)
    spoiled, fine = ua.Variable(1.0), ua.Variable(1.0)
    with ua.use_context(ua.ImmediateContext()):
        bad = failing(spoiled) + 1
        spoiled.assign(bad)
        fine.assign_add(1.0)
        with pytest.raises(Exception, match="out of luck"):
            bad.numpy()
        assert (spoiled.item(), fine.item(), (fine + 1).item()) == (1, 2, 3)


def test_an_interrupted_flush_loses_nothing(monkeypatch):
    def interrupt(self, arrays):
        raise KeyboardInterrupt

    y = ua.asarray(2.0) * 3 + 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(executable.Executable, "run", interrupt)
        y.numpy()
    assert y.item() == 7


def test_a_tree_that_changes_at_every_step_runs_in_few_launches_and_gives_the_gradients_of_jax():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 5, 5)).astype(np.float32) / 2
    leaves = rng.normal(size=(9, 1, 5)).astype(np.float32)

    def encode(xp, weights, leaves, splits):
        if len(leaves) == 1:
            return leaves[0]
        at = 1 + splits[len(leaves)] % (len(leaves) - 1)
        left, right = (encode(xp, weights, part, splits) for part in (leaves[:at], leaves[at:]))
        return xp.tanh(left @ weights[0] + right @ weights[1])

    def step(splits):
        with ua.GradientTape() as tape:
            loss = ua.sum(encode(ua, weights, tensors, splits))
        found = tape.gradient(loss, weights)
        assert_close(found, jax.grad(lambda w: encode(jax.numpy, w, leaves, splits).sum())(list(values)), rtol=1e-4)

    with ua.use_context(ua.ImmediateContext()):
        weights, tensors = [ua.Variable(w) for w in values], [ua.asarray(leaf) for leaf in leaves]
        costs = [counted(lambda: step(rng.integers(0, 100, 10))) for _ in range(20)]
    assert all(cost.cache_hits + cost.ops_single < 0.6 * (cost.ops_fused + cost.ops_single) for cost in costs[-5:])


def test_a_queue_of_large_values_is_compiled_at_first_sight():
    x = ua.ones((4096, 2048))

    def chain(length):
        y = x
        for _ in range(length):
            y = -y
        return y

    with ua.use_context(ua.ImmediateContext(fuse=False)):
        chain(1).numpy()
    with ua.use_context(ua.ImmediateContext()):
        did = counted(lambda: chain(9).numpy())
    assert (did.compilations, did.ops_fused, did.ops_single) == (1, 9, 0)
