"""Ctrl-C and signal handlers at every point of the queue's work, and threads."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import unified_api as ua
from tests.autodiff.interrupts import interrupted_everywhere, run_with_handler
from tests.support import context_of


def in_the_backend(frame):
    return str(frame.f_globals.get("__name__")).startswith("unified_api.backends")


@pytest.fixture(params=["host", "fused", "unfused"])
def context(request):
    with ua.use_context(context_of(request.param)):
        yield


def test_an_interrupt_leaves_earlier_and_later_results_right(context):
    a, b, c = (ua.asarray(np.full(4, value, np.float32)) for value in (2, 3, 5))
    made = []

    def work():
        made[:] = [a * b]
        made.append(made[0] + c)
        made.extend(ua.split(made[1], 2))
        made[-1].numpy()

    work(), work()
    for _ in interrupted_everywhere(work, within=in_the_backend):
        assert [x.tolist()[0] for x in made] == [6, 11, 11, 11][: len(made)]
        assert ((a * c + b) * (b - a)).tolist() == [13] * 4


@pytest.mark.parametrize("rows", [2, 5000], ids=["small", "in place"])
def test_an_interrupted_update_happens_once_or_not_at_all(context, rows):
    w, one = ua.Variable(np.zeros((rows, 64), np.float32)), ua.asarray(1.0)

    def work():
        w.assign_add(one)
        w[1, 0].item()

    work(), work(), work()
    count = 3
    for _ in interrupted_everywhere(work, within=in_the_backend, stride=1 if rows == 2 else 2):
        (found,) = set(w.numpy()[[0, -1], 0].tolist())
        assert found in (count, count + 1)
        count = found


def test_a_handler_may_read_and_compute_at_any_point(context):
    a, b = ua.asarray([2.0]), ua.asarray([3.0])

    def work():
        for _ in range(2):
            w.assign_add(a * b)
        assert w.item() == 12

    for point in itertools.count():
        w, seen = ua.Variable([0.0]), []
        if not run_with_handler(work, point, lambda: seen.append((w * b).item()), within=in_the_backend):  # noqa: B023
            break
        assert seen in ([0], [18], [36])
    assert point > 20


@pytest.mark.parametrize("context", ["host", "fused"], indirect=True)
def test_a_handler_may_read_in_the_middle_of_an_update_in_place(context):
    w, one, seen = ua.Variable(np.zeros((5000, 64), np.float32)), ua.asarray(1.0), []

    def work():
        w.assign_add(one)
        w[1, 0].item()

    def in_the_update(frame):
        return str(frame.f_globals.get("__name__")).startswith("unified_api.backends.updates")

    work(), work(), work()
    for point in itertools.count():
        if not run_with_handler(work, point, lambda: seen.append(w[0, 0].item()), within=in_the_update):
            break
        assert seen.pop() in (point + 3, point + 4) and w[-1, -1].item() == point + 4
    assert point > 20


@pytest.mark.parametrize("rows", [4, 5000], ids=["small", "in place"])
def test_threads_lose_no_write_to_a_table(rows):
    table = ua.Variable(np.zeros((rows, 64), np.float32))

    def work(row):
        for step in range(200):
            table[row] += 1
            if step % 20 == 0:
                table.assign_add(ua.zeros(64))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert table.numpy()[:4].tolist() == [[200] * 64] * 4


@pytest.mark.parametrize("compiled", [False, True])
def test_threads_lose_no_update(compiled):
    count = ua.Variable(0)
    add_one = ua.function(lambda: count.assign_add(1)) if compiled else lambda: count.assign_add(1)
    threads = [threading.Thread(target=lambda: [add_one() for _ in range(2000)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert count.item() == 6000
