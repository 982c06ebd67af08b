"""Threads that come and go, forked workers, signal handlers, and running out of memory beside other variables."""

import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import unified_api as ua
from tests.support import context_of, needs_host

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it forks, or limits the address space")


def output_of(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("mode", ["host", "fused"])
def test_a_thread_for_each_update_loses_none_and_keeps_few_inputs(mode):
    count, context, inputs = ua.Variable(0.0), context_of(mode), []

    def update():
        with ua.use_context(context):
            large = ua.asarray(np.full(1 << 18, 1, np.float32))
            inputs.append(weakref.ref(large.handle))
            count.assign_add(large[0])

    for _ in range(300):
        thread = threading.Thread(target=update)
        thread.start()
        thread.join()
    # A queue keeps 64 MB, and so does the program that is running.
    assert sum(reference() is not None for reference in inputs) <= 2 * 65
    assert count.item() == 300


FORKED = """
import multiprocessing, unified_api as ua

def train(steps):
    for _ in range(steps):
        with ua.GradientTape() as tape:
            loss = ua.sum((w - 3) ** 2)
        w.assign_sub(0.02 * tape.gradient(loss, w))
        loss.item()

def work():
    w.assign_sub(2.0)
    train(600)
    print(round(w[0].item(), 3), flush=True)
    try:
        ua.function(lambda x: x + 1)(w).numpy()
    except ua.errors.FailedPreconditionError as error:
        print("spawn" in str(error), flush=True)

w = ua.Variable(ua.ones(8))
for steps in (1, 400):  # before the step has been compiled, and after
    train(steps)
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start(), worker.join(100), worker.kill()
"""


@needs_host
@only_on_linux
def test_a_forked_worker_trains_on_the_host_and_is_told_what_it_cannot_do():
    assert output_of(FORKED) == ["3.0", "True"] * 2


OUT_OF_MEMORY = """
import resource, numpy as np, psutil, unified_api as ua

ua.function(lambda x: x @ x)(ua.ones((300, 300))).numpy()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (3 << 30), -1))
column = ua.asarray(np.random.default_rng(0).random((40_000, 1), np.float32))
for host in (True, False):
    with ua.use_context(ua.ImmediateContext(host=host)):
        others, w = [ua.Variable(ua.ones(4) * 2) for _ in range(3)], ua.Variable(0.0)
        others[0].assign_add(1.0)
        w.assign(w + 7)
        try:
            w.assign_add(ua.sort(column * column.T)[5, 5]).item()
        except Exception as error:
            is_memory = isinstance(error, MemoryError) or "Out of memory" in str(error)
            print(is_memory, w.item(), [x[0].item() for x in others])
"""


@needs_host
@only_on_linux
def test_running_out_of_memory_spoils_nothing_that_was_queued_beside_it():
    assert output_of(OUT_OF_MEMORY) == ["True 7.0 [3.0, 2.0, 2.0]"] * 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer")
@pytest.mark.parametrize("error", [ValueError, TypeError, TimeoutError])
def test_the_error_of_a_signal_handler_arrives(error):
    armed, lost = [], 0

    def handler(*_):
        if armed:
            armed.clear()
            raise error("from the handler")

    before = signal.signal(signal.SIGALRM, handler)
    try:
        for size in range(700, 715):
            x = ua.asarray(np.ones((700, size)))
            try:
                armed.append(True)
                signal.setitimer(signal.ITIMER_REAL, 3e-4)
                ua.sin(x).numpy()
                lost += not armed
                armed.clear()
            except error:
                pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert lost == 0
