"""Which runner a queue gets. These count compilations and ops; nothing is timed."""

import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import assert_close, counted, needs_host


@pytest.fixture(autouse=True)
def new_context():
    with ua.use_context(ua.ImmediateContext()):
        yield


def training_step(width=3):
    w, x = ua.Variable(np.zeros(width, np.float32)), np.ones((2, width), np.float32)

    def step():
        with ua.GradientTape() as tape:
            loss = ua.mean(ua.square(ua.tanh(x @ w) - 0.5))
        w.assign_sub(0.01 * tape.gradient(loss, w))
        return loss.item()

    return step


@needs_host
@pytest.mark.parametrize("width", [11, 20_000], ids=["small weights", "weights that are uploaded at their second use"])
def test_a_step_starts_on_the_host_and_ends_as_one_program_compiled_once(width):
    step = training_step(width)
    first = counted(lambda: [step() for _ in range(50)])
    assert (first.compilations, first.ops_fused, first.ops_single) == (0, 0, 0)
    assert counted(lambda: [step() for _ in range(600)]).compilations == 1
    last = counted(lambda: (step(), step()))
    assert (last.compilations, last.cache_hits, last.ops_on_host, last.ops_single) == (0, 2, 0, 0)


def test_without_the_host_a_step_is_one_program_at_once():
    with ua.use_context(ua.ImmediateContext(host=False)):
        step = training_step(width=12)
        all_steps = counted(lambda: [step() for _ in range(5)])
        last = counted(step)
    assert all_steps.ops_on_host == 0 and all_steps.compilations == 1
    assert (last.compilations, last.cache_hits, last.ops_single) == (0, 1, 0)


def test_unfused_ops_run_on_xla_at_once():
    x = ua.asarray([1.0, 2.0])
    with ua.use_context(ua.ImmediateContext(fuse=False)):
        did = counted(lambda: ua.tanh(x * 2 + 1))
    assert (did.ops_single, did.ops_on_host) == (3, 0)


@needs_host
def test_a_few_ops_between_reads_stay_on_the_host():
    x = ua.asarray([1.0, 2.0])
    assert counted(lambda: [ua.sum(x * 2).item() for _ in range(2000)]).ops_on_host == 4000


@needs_host
def test_new_shapes_never_reach_jax(monkeypatch):
    table, w = ua.Variable(ua.ones((50, 8))), ua.Variable(ua.ones((8, 8)))
    optimizer = ua.Optimizer(optax.adamw(0.1), [table, w])

    def step(length):
        with ua.GradientTape() as tape:
            x = ua.nn.layer_norm(table[np.arange(length) % 50] @ w * ua.random.normal((length, 8)))
            loss = ua.nn.log_softmax(ua.nn.gelu(x))[np.arange(length) % 3 > 0].mean()
        optimizer.apply_gradients(tape.gradient(loss, [table, w]))
        return loss.item()

    step(5), step(5)
    for name in ("eval_shape", "make_jaxpr", "jit"):
        monkeypatch.setattr(jax, name, None)
    did = counted(lambda: [step(length) for length in range(6, 40)])
    assert (did.compilations, did.ops_single, did.ops_fused) == (0, 0, 0)


@pytest.mark.parametrize("host", [True, False])
def test_sequences_that_never_recur_stop_compiling(host):
    rng, x = np.random.default_rng(0), ua.ones(7)

    def step():
        y = x
        for choice in rng.integers(0, 3, 30):
            y = (ua.tanh, ua.negative, ua.square)[choice](y)
        y.numpy()

    with ua.use_context(ua.ImmediateContext(host=host)):
        counted(lambda: [step() for _ in range(4)])
        assert counted(lambda: [step() for _ in range(20)]).compilations == 0


@pytest.mark.parametrize("host", [True, False])
def test_a_long_loop_with_no_reads_compiles_little(host):
    def loop():
        x = ua.zeros(3)
        for _ in range(4000):
            x = -(x * -1.0 - 0.5) + 0.25 - 0.0 * 1.0 + 0.0 + 0.0 + 0.25 - 0.0
        assert_close(x, [4000] * 3)

    with ua.use_context(ua.ImmediateContext(host=host)):
        assert counted(loop).compilations < 16


@pytest.mark.parametrize("host", [True, False])
def test_a_long_program_is_not_compiled_at_first_sight(host):
    def differentiate():
        w = ua.Variable(np.ones((500, 4), np.float32))
        with ua.GradientTape() as tape:
            loss = sum(ua.sum(w[i] ** 2) for i in range(500))
        assert_close(tape.gradient(loss, w), np.full((500, 4), 2.0))

    with ua.use_context(ua.ImmediateContext(host=host)):
        assert counted(differentiate).ops_fused == 0


def test_a_value_that_only_fusion_can_afford_is_never_stored():
    x = ua.asarray(np.arange(12_000, dtype=np.float32) % 2)
    did = counted(lambda: assert_close(ua.max(ua.abs(x[:, None] - x[None, :])), 1))
    assert did.ops_fused >= 3


def test_a_tree_that_changes_at_every_step_gives_the_gradients_of_jax():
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

    weights, tensors = [ua.Variable(w) for w in values], [ua.asarray(leaf) for leaf in leaves]
    costs = [counted(lambda: step(rng.integers(0, 100, 10))) for _ in range(12)]
    assert sum(cost.compilations for cost in costs[-5:]) == 0


SEEDED = """
import hashlib, unified_api as ua

def program():
    ua.random.seed(1)
    w, digest, before = ua.Variable(ua.random.normal((6, 6))), hashlib.sha256(), ua.stats()
    for _ in range(500):
        with ua.GradientTape() as tape:
            loss = ua.mean(ua.tanh(ua.random.normal((4, 6)) @ w) ** 2)
        w.assign_sub(0.01 * tape.gradient(loss, w))
        digest.update(loss.numpy().tobytes())
    did = ua.stats() - before
    print(digest.hexdigest(), did.ops_on_host, did.ops_fused)

program()
ua.clear_caches()
program()
"""


@needs_host
def test_a_seeded_program_gives_the_same_bits_in_a_new_process_and_after_the_caches_are_cleared():
    run = lambda: subprocess.run([sys.executable, "-c", SEEDED], capture_output=True, text=True, check=True).stdout
    lines = (run() + run()).splitlines()
    assert len(lines) == 4 and len(set(lines)) == 1
    assert "0" not in lines[0].split()


@needs_host
def test_a_large_update_is_compiled_once_though_the_shapes_before_it_change():
    start = np.linspace(-1, 1, 20_000 * 64, dtype=np.float32).reshape(-1, 64)
    table, transform = ua.Variable(start), optax.adam(0.01)
    optimizer, batches = ua.Optimizer(transform, table), [np.arange(size) % 7 for size in range(10, 70)]

    def train():
        for ids in batches:
            with ua.GradientTape() as tape:
                loss = ua.sum(ua.square(table[ids]))
            optimizer.apply_gradients(tape.gradient(loss, table))
            loss.item()

    assert counted(train).compilations == 1
    rows, state = start[:7], transform.init(start[:7])
    for ids in batches:
        steps, state = jax.jit(transform.update)(2 * rows * np.bincount(ids).astype(np.float32)[:, None], state)
        rows = rows + np.asarray(steps)
    assert_close(table.numpy()[:8], np.concatenate([rows, start[7:8]]), rtol=1e-4)


@needs_host
def test_two_steps_that_take_turns_and_share_ops_both_end_as_programs():
    weights, x = [ua.Variable(np.ones((3, 3), np.float32)) for _ in range(2)], ua.ones((2, 3))

    def steps():
        for w in weights:
            with ua.GradientTape() as tape:
                loss = ua.mean(ua.tanh(ua.tanh(x @ weights[0]) @ weights[1]))
            w.assign_sub(0.01 * tape.gradient(loss, w))

    assert counted(lambda: [steps() for _ in range(450)]).compilations == 2
    assert counted(steps).ops_on_host == 0


@needs_host
def test_a_costly_loop_that_reads_nothing_is_compiled():
    def loop():
        x = ua.ones((400, 400)) * 1
        for _ in range(3000):
            x = ua.tanh(x * 0.5 + x * 0.25) + 0.5
        assert_close(x[0, 0], 1.2251, rtol=1e-3)

    did = counted(loop)
    assert did.compilations == 1 and did.ops_fused > 0


@needs_host
def test_a_tiny_gradient_that_a_program_would_not_make_faster_stays_on_the_host():
    slope, x = ua.grad(lambda x: ua.sum(ua.sin(x) * x)), ua.ones(5)
    assert counted(lambda: [slope(x).numpy() for _ in range(600)]).compilations == 0
