"""A tape stays right when a signal handler, or an interrupt that the user catches, arrives in the middle of an op."""

import itertools
import sys

import pytest

import unified_api as ua
from tests.autodiff.interrupts import interrupted_everywhere, run_with_handler


def in_the_tape(frame):
    return str(frame.f_globals.get("__name__")).startswith("unified_api.tape")


def test_a_handler_may_read_and_compute_while_an_op_is_recorded():
    w, b, found = ua.Variable(2.0), ua.Variable(5.0), []

    def work():
        with ua.GradientTape() as tape:
            y = ua.where(w > 0, w * w * w, 0.0) * b
        found[:] = tape, y

    work()
    for point in itertools.count():
        if not run_with_handler(work, point, lambda: (b * b).item(), within=in_the_tape):
            break
        tape, y = found
        assert [g.item() for g in tape.gradient(y, [w, b])] == [60, 8]
    assert point > 50


def test_a_tape_goes_on_after_an_interrupt_that_is_caught():
    w, b = ua.Variable(2.0), ua.Variable(5.0)
    with ua.GradientTape(persistent=True) as tape:
        results = [w * w * b for _ in interrupted_everywhere(lambda: ua.exp(w * b), within=in_the_tape)]
    assert {tuple(g.item() for g in tape.gradient(y, [w, b])) for y in results} == {(20, 4)}


def test_a_handler_may_read_a_variable_while_a_function_is_traced():
    w, seen = ua.Variable(2.0), []

    def handler(number, frame):
        seen.append(w.item())

    @ua.function
    def step():
        w.assign_add(1.0)
        handler(0, sys._getframe())
        with pytest.raises(ua.errors.Error, match="no value yet"):
            w.item()

    step()
    assert (seen, w.item()) == ([2], 3)


def test_a_handler_may_read_a_variable_while_jax_traces():
    w, seen = ua.Variable(2.0), []

    def handler(number, frame):
        seen.append(w.item())

    def doubled(x):
        handler(0, sys._getframe())
        return x * w.jax()

    assert ua.from_jax(doubled)(ua.asarray(3.0)).item() == 6
    assert set(seen) == {2}
