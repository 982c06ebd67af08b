"""A change to a few rows of a large array allocates only those rows, and nobody's old value changes."""

import tracemalloc

import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import assert_close, context_of, needs_host

ROWS, WIDTH = 8192, 64
START = np.arange(ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH) % 7
IDS = np.array([5, 9, 5, -1])


def address(tensor):
    return tensor.numpy().ctypes.data


def set_row(table):
    table[3] = 1.5


def set_rows(table):
    table[IDS] = np.arange(4, dtype=np.float32)[:, None]


def set_window(table):
    table[10:2:-2, 1:5] = np.arange(4, dtype=np.float32)


def add_to_row(table):
    table[7] += 2.0


WRITES = [set_row, set_rows, set_window, add_to_row]


@pytest.fixture(params=["host", "fused"])
def context(request):
    with ua.use_context(context_of(request.param)):
        yield


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("kind", [ua.Variable, ua.asarray])
def test_a_write_reuses_the_buffer(context, kind, write):
    table, expected, addresses = kind(START), START.copy(), []
    for _ in range(5):
        write(table), write(expected)
        addresses.append(address(table))
    assert_close(table, expected)
    assert len(set(addresses[2:])) == 1


HOLDERS = {
    "a read": lambda w: w.read_value(),
    "an array": lambda w: w.numpy(),
    "a view": lambda w: w.numpy()[2:],
    "a JAX array": lambda w: w.jax(),
    "a DLPack export": lambda w: np.from_dlpack(w),
    "a reshape": lambda w: w.reshape(-1),
    "a queued op": lambda w: w + 0.0,
    "another variable": ua.Variable,
    "a function's result": ua.function(lambda w: w.read_value()),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_whoever_holds_the_old_value_keeps_it(context, hold):
    w = ua.Variable(START)
    for number in range(3):
        held, expected = hold(w), np.array(hold(w))
        w[3] = float(number + 10)
        w.assign_add(1.0)
        assert w[3, 0].item() == number + 11
        assert np.array_equal(held, expected)


def test_a_tape_keeps_the_values_that_it_recorded(context):
    w = ua.Variable(START)
    with ua.GradientTape() as tape:
        loss = ua.sum(w * w)
    w[0] = 100.0
    w.numpy()
    assert_close(tape.gradient(loss, w), 2 * START)


def sparse_step(table, update):
    def step(ids):
        with ua.GradientTape() as tape:
            loss = ua.sum(ua.square(table[ids])) + ua.sum(table[ids[:2]]) + ua.sum(table[4])
        update(tape.gradient(loss, table))
        return loss

    return step


def dense_gradient(table):
    gradient = np.zeros_like(table)
    np.add.at(gradient, IDS, 2 * table[IDS])
    np.add.at(gradient, [*IDS[:2], 4], 1)
    return gradient


UPDATES = {
    "assign_sub": lambda w: lambda g: w.assign_sub(0.25 * g),
    "assign": lambda w: lambda g: w.assign(w + -g / 4),
    "optimizer": lambda w: ua.Optimizer(optax.sgd(0.25), w).apply_gradients,
}


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_step_on_a_few_rows_is_made_in_place(context, update, compiled):
    table, expected, addresses = ua.Variable(START), START.copy(), []
    step = sparse_step(table, update(table))
    step = ua.function(step) if compiled else step
    for _ in range(8):
        step(ua.asarray(IDS, dtype=ua.int32)).item()
        expected -= 0.25 * dense_gradient(expected)
        addresses.append(address(table))
    assert_close(table, expected)
    assert len(set(addresses[-3:])) == 1


@needs_host
def test_a_step_on_a_few_rows_allocates_nothing_large():
    table = ua.Variable(START)
    step = sparse_step(table, UPDATES["assign_sub"](table))
    tracemalloc.start()
    try:
        for count in range(2, 9):
            step(np.arange(count)).item()
        assert tracemalloc.get_traced_memory()[1] < START.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "use", [lambda g: g, lambda g: g * np.inf, lambda g: g / 0.0, lambda g: 1 - g, lambda g: g - 2 * g, lambda g: g * g]
)
def test_the_gradient_of_a_gather_is_an_ordinary_tensor(backend, use):
    table, found = ua.Variable(START), []

    def gradient():
        sparse_step(table, found.append)(IDS)
        return use(found.pop())

    with np.errstate(all="ignore"):
        assert_close(backend(gradient)(), use(dense_gradient(START)))


def test_an_index_out_of_range_raises_as_it_does_for_a_small_array():
    table = ua.asarray(START)
    with pytest.raises(IndexError):
        table[ua.asarray([ROWS])] = 0.0
    with pytest.raises(IndexError):
        ua.function(lambda x, i: x.at[i].set(0.0))(table, ua.asarray([ROWS])).numpy()
    assert_close(table, START)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("shape", [(300_000, 1), (600, 500)], ids=["rows", "elements"])
def test_repeated_places_are_summed_before_they_meet_the_weight(context, compiled, shape):
    table, zeros = ua.Variable(ua.ones(shape)), np.zeros(50_000, int)
    index = (zeros,) * (1 + (shape[1] > 1))

    def step():
        with ua.GradientTape() as tape:
            loss = ua.mean(table[index])
        table.assign_sub(1e-3 * tape.gradient(loss, table))

    (ua.function(step) if compiled else step)()
    assert table[0, 0].item() == pytest.approx(0.999, abs=1e-5) and table[1, 0].item() == 1


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@needs_host
def test_a_loop_over_a_diagonal_keeps_a_few_matrices_and_copies_none_for_each_write(monkeypatch):
    start, copies, array = np.ones((300, 300)), [], np.array
    monkeypatch.setattr(np, "array", lambda x, *args, **kwargs: copies.append(np.size(x)) or array(x, *args, **kwargs))

    def gradient():
        source = ua.asarray(start)
        with ua.GradientTape() as tape:
            tape.watch(source)
            x = source * 1
            for i in range(300):
                x[i, i] = x[i, i] * x[i, 0] + 1
            loss = ua.sum(x)
        return tape.gradient(loss, source).numpy()

    found, _, peak = peak_of(gradient)
    assert peak < 8 * start.nbytes and copies.count(start.size) < 8
    assert found.sum() == start.size + 300 and found[:, 0].tolist() == [2] * 300


@needs_host
def test_a_slice_of_a_slice_does_not_keep_the_whole():
    large = ua.ones((1000, 1000))
    rows, kept, _ = peak_of(lambda: [(large * i)[:130][:17][:3][0] for i in range(20)])
    assert kept < 3e6 and rows[7][0].item() == 7
