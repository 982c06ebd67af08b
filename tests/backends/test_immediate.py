"""The queue, fusion and the caches: what must stay invisible, and what must stay bounded."""

import gc
import tracemalloc
import weakref

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, context_of, counted
from unified_api.backends.compiler import executable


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

    train(range(1000))
    before = ua.stats()
    train(range(1000, 6000))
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


def test_the_written_out_path_agrees_with_the_plain_one():
    """`ua.profile` sends every op the plain way."""

    def program():
        x = ua.asarray([1.0, 2.0])
        for _ in range(3):
            x = ua.tanh(x * 2 + x)
        return x.tolist()

    program()
    with ua.profile():
        plain = counted(program), program()
    assert (counted(program), program()) == plain


@pytest.mark.parametrize("setting", [jax.debug_nans, jax.debug_infs])
def test_jaxs_checks_hold_for_the_ops_called_in_their_block_and_for_no_others(setting):
    x = ua.asarray([-1.0, 0.0])
    ua.log(x).numpy(), ua.log(x).numpy()
    earlier = ua.log(x)
    with setting(True):
        assert ua.sum(ua.where(x > 5, 1, 2)).item() == 4
        with pytest.raises(FloatingPointError):
            ua.log(x)
    assert np.isnan(earlier.numpy()[0])


def test_an_op_has_the_matmul_precision_of_jax_at_its_call(monkeypatch):
    seen, run = [], executable.Executable.run
    monkeypatch.setattr(
        executable.Executable, "run", lambda *args: seen.append(jax.default_matmul_precision.value) or run(*args)
    )
    x = ua.asarray(np.eye(3, dtype=np.float32))
    with ua.use_context(context_of("fused")):
        with jax.default_matmul_precision("high"):
            inside = x @ x
        inside.numpy()
        assert set(seen) == {"high"}
        outside, seen[:] = x @ x, []
        with jax.default_matmul_precision("high"):
            outside.numpy()
        assert set(seen) == {jax.default_matmul_precision.value}


def donate(array):
    jax.jit(lambda a: a + 1, donate_argnums=0)(array).block_until_ready()


@pytest.mark.parametrize(
    "take",
    [
        lambda a: ua.asarray(a, copy=True),
        lambda a: ua.from_dlpack(a, copy=True),
        ua.Variable,
        lambda a: ua.Variable(np.zeros(1000, np.float32)).assign(a),
        lambda a: ua.asarray(a) * 1,
        ua.function(lambda a: a),
    ],
    ids=["asarray", "from_dlpack", "Variable", "assign", "queued op", "function"],
)
def test_a_value_survives_the_donation_of_its_source(take):
    source = jax.numpy.ones(1000)
    kept = take(source)
    donate(source)
    assert (kept + kept).tolist() == [2] * 1000


def test_a_value_survives_the_donation_of_its_jax_array(run):
    w = ua.Variable(np.ones(1000, np.float32))
    run(lambda: w.assign_add(w))
    donate(w.jax())
    assert w.tolist() == [2] * 1000


def test_an_evaluation_loop_keeps_few_of_the_values_that_it_drops():
    w, x, total = ua.Variable(np.ones((8, 8192), np.float32)), np.ones((256, 8), np.float32), 0.0
    model, logits = ua.function(lambda x: x @ w), []
    for _ in range(40):  # 8 MB each
        output = model(x)
        total = total + ua.mean(output)
        logits.append(weakref.ref(output.handle))
        assert sum(reference() is not None for reference in logits) < 12
    assert total.item() == 320


@pytest.mark.parametrize("make", [lambda: ua.ones((2**31, 2**31)), lambda: ua.broadcast_to(ua.ones(1), (2**30, 2**30))])
def test_an_absurd_shape_raises(run, make):
    with pytest.raises(ua.errors.InvalidArgumentError):
        run(make)
