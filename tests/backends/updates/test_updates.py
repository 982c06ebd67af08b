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
