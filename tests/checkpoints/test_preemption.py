"""A signal handler may save at any point of a training step, and gets a whole step."""

import itertools
import signal

import optax
import pytest

import unified_api as ua
from tests.autodiff.interrupts import run_with_handler
from tests.checkpoints.support import read_all

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("stride", [29, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("way", ["immediate", "unfused", "compiled"])
def test_a_save_in_the_middle_of_a_step(memory_folder, way, stride):
    def step():
        with ua.GradientTape() as tape:
            loss = -(model[0] + model[1])
        optimizer.apply_gradients(tape.gradient(loss, model))

    def save():
        ua.save_checkpoint(path, {"model": model, "optimizer": optimizer})

    path = f"{memory_folder}/state"
    with ua.use_context(ua.ImmediateContext(fuse=way != "unfused")):
        model = [ua.Variable(0.0), ua.Variable(0.0)]
        # Each step adds one to both weights, and to the schedule's count.
        optimizer = ua.Optimizer(optax.sgd(optax.constant_schedule(1.0)), model)
        train = ua.function(step) if way == "compiled" else step
        train()
        for done, point in enumerate(itertools.count(0, stride), start=1):
            if not run_with_handler(train, point, save):
                break
            saved = read_all(path)
            assert len(saved) == 3 and {value.item() for value in saved.values()} in ({done}, {done + 1})
        assert point and [w.item() for w in model] == [done + 1] * 2


def test_a_handler_may_save_while_a_function_is_traced_but_the_function_may_not(path):
    w = ua.Variable(1.0)

    @ua.function
    def step(interruption):
        w.assign_add(1.0)
        interruption()

    previous = signal.signal(signal.SIGTERM, lambda *_: ua.save_checkpoint(path, w))
    try:
        step(lambda: signal.raise_signal(signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert (read_all(path)[""], w.item()) == (1, 2)
    with pytest.raises(ua.errors.Error, match="trac"):
        step(lambda: ua.save_checkpoint(path, w))
