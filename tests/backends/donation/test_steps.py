"""A step on large weights writes over them, and is still all or nothing."""

import subprocess
import sys
import threading

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.autodiff.interrupts import in_files, interrupted_everywhere, run_with_handler
from tests.support import assert_close, needs_host
from unified_api.backends.donation import two_parts

pytestmark = needs_host
RNG = np.random.default_rng(0)
START = [RNG.normal(0, 0.2, shape).astype(np.float32) for shape in [(50, 32), (32, 48), (48,), (48, 32), (32, 48)]]
IDS = np.array([3, 7, 7, 49])


@pytest.fixture(autouse=True)
def all_weights_are_large(monkeypatch):
    monkeypatch.setattr(two_parts, "FEWEST_BYTES", 1)


@pytest.fixture(params=[lambda step: step, ua.function], ids=["eager", "compiled"])
def wrap(request):
    return request.param


def loss_of(xp, weights, ids):
    table, a, bias, b, c = weights
    return xp.mean((xp.tanh(xp.tanh(table[ids] @ a + bias) @ b) @ c) ** 2)


def training(wrap, transform, **options):
    weights = ua.variables(START)
    optimizer = ua.Optimizer(transform, weights, **options)

    @wrap
    def step(ids=IDS):
        with ua.GradientTape() as tape:
            loss = loss_of(ua, weights, ids)
            scaled = optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, weights)
        optimizer.apply_gradients(gradients)
        return loss, weights[1] * 1

    return weights, optimizer, step


def by_optax(transform, steps):
    @jax.jit
    def step(weights, state):
        changes, state = transform.update(jax.grad(loss_of, 1)(jax.numpy, weights, IDS), state, weights)
        return optax.apply_updates(weights, changes), state

    weights, state = START, transform.init(START)
    for _ in range(steps):
        weights, state = step(weights, state)
    return weights


def addresses(variables):
    return [w.numpy().ctypes.data for w in variables if w.ndim == 2]


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (optax.adamw(0.01, eps=1e-4), {}),
        (optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(0.1, 0.9)), {"loss_scale": "dynamic"}),
    ],
)
def test_weights_and_state_stay_where_they_are_and_get_optaxs_values(wrap, transform, options):
    weights, optimizer, step = training(wrap, transform, **options)
    variables = jax.tree.leaves((weights, optimizer.state))
    step()
    before = addresses(variables)
    for _ in range(3):
        _, second = step()
        assert addresses(variables) == before
    assert_close([weights, second], [by_optax(transform, 4), weights[1]], atol=1e-5)


@pytest.mark.parametrize(
    "keep", [ua.Variable.read_value, ua.Variable.numpy, ua.Variable.jax, ua.Variable, lambda w: w.T.T]
)
def test_a_value_that_was_read_before_keeps_its_elements(wrap, keep):
    weights, _, step = training(wrap, optax.adam(0.1))
    step()
    expected, kept = weights[1].numpy().copy(), keep(weights[1])
    step()
    step()
    assert_close(kept, expected, rtol=0, atol=0)
    assert not np.array_equal(weights[1].numpy(), expected)


def test_a_persistent_tape_keeps_the_weights_that_it_saw():
    w = ua.Variable(START[1])
    optimizer = ua.Optimizer(optax.sgd(0.5, 0.9), w)
    optimizer.apply_gradients(ua.zeros_like(w))
    with ua.GradientTape(persistent=True) as tape:
        loss = ua.sum(w * w)
    optimizer.apply_gradients(tape.gradient(loss, w))
    assert_close([tape.gradient(loss, w), w], [2 * START[1], 0 * START[1]])


def test_an_update_by_hand_is_in_place_and_has_the_careful_gradient():
    w = ua.Variable(np.tile(np.float32([-1, 4]), (40, 40)))

    @ua.function
    def step():
        w.assign_sub(ua.grad(lambda w: ua.sum(ua.where(w > 0, ua.sqrt(w), 0)))(w))

    step()
    before = addresses([w])
    step()
    assert addresses([w]) == before
    assert_close(w[0, :2], [-1, 3.75 - 0.5 / 3.75**0.5])


def test_a_bad_index_changes_nothing(wrap):
    weights, optimizer, step = training(wrap, optax.adam(0.1))
    step(IDS)
    before = [w.numpy().copy() for w in weights]
    with pytest.raises(ua.errors.OutOfRangeError):
        step(IDS + 1)[0].item()
    assert_close([weights, optimizer.state[0].count], [before, 1], rtol=0, atol=0)


def counting(wrap):
    """Each step adds one to every element of two weights and a moment."""
    weights = [ua.Variable(ua.zeros(2000)) for _ in range(2)]
    counts = optax.GradientTransformation(
        lambda ws: ws[0] * 0, lambda gradients, state, _: (gradients, state + gradients[0])
    )
    optimizer = ua.Optimizer(counts, weights)
    step = wrap(lambda: optimizer.apply_gradients([ua.ones(2000) + 0 * w for w in weights]))
    step()
    return step, lambda: {x for w in (*weights, optimizer.state) for x in np.unique(w.numpy())}


def test_an_interrupted_step_is_taken_whole_or_not_at_all(wrap):
    step, counts = counting(wrap)
    last, changes = 1, set()
    for _ in interrupted_everywhere(step, within=in_files("steps.py", "in_place.py", "cell.py")):
        (count,) = counts()
        changes.add(count - last)
        last = count
    assert changes == {0, 1}


def test_a_signal_handler_sees_a_whole_step(wrap):
    step, counts = counting(wrap)
    point, seen = 0, []
    while run_with_handler(step, point, lambda: seen.append(counts()), within=in_files("steps.py", "in_place.py")):
        point += 1
        assert seen.pop() in ({point}, {point + 1}) and counts() == {point + 1}


def test_threads_that_step_and_read_lose_nothing(wrap):
    step, counts = counting(wrap)
    finished = []
    threads = [
        threading.Thread(target=lambda: finished.append([(step(), counts()) for _ in range(50)])) for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == 3 and counts() == {151}


OUT_OF_MEMORY = """
import resource, jax.numpy as jnp, numpy as np, optax, psutil, pytest, unified_api as ua
w = ua.Variable(ua.ones((3000, 3000)))
greedy = lambda g: g + 0 * jnp.sort(g.ravel()[:30000, None] * g.ravel()[:30000])[5, 5]
def update(g, state, _, is_greedy):
    return (greedy(g) if is_greedy == "update" else g), state + 1
optimizer = ua.Optimizer(optax.GradientTransformationExtraArgs(jnp.zeros_like, update), w)
@{wrap}
def step(is_greedy):
    optimizer.apply_gradients(ua.from_jax(greedy)(w) if is_greedy == "gradient" else w * 1, is_greedy=is_greedy)
step("neither")
w.numpy()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (2 << 30),) * 2)
for part in ("gradient", "update"):
    with pytest.raises(Exception, match="(?i)memory|allocate"):
        step(part)
    assert (np.unique(w.numpy()), np.unique(optimizer.state.numpy())) == (2, 1)
step("neither")
assert (np.unique(w.numpy()), np.unique(optimizer.state.numpy())) == (4, 2)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize("wrap", ["(lambda step: step)", "ua.function"])
def test_a_step_that_runs_out_of_memory_changes_nothing(wrap):
    done = subprocess.run([sys.executable, "-c", OUT_OF_MEMORY.format(wrap=wrap)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
