"""Blocks end, and commits are whole, under any interrupt; and blocks may end in any order."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import optax
import pytest

import unified_api as ua
from tests.autodiff.interrupts import in_files, interrupted_everywhere
from tests.support import assert_close

BLOCKS = {
    "tape": lambda w: ua.GradientTape(),
    "accumulator": lambda w: ua.ForwardAccumulator(w, 1.0),
    "stop_recording": lambda w: ua.stop_recording(),
    "use_context": lambda w: ua.use_context(ua.current_context().without_tapes()),
    "default_dtype": lambda w: ua.default_dtype(ua.float64),
    "matmul_precision": lambda w: ua.matmul_precision("highest"),
    "device": lambda w: ua.device("cpu:0"),
}
# The frames that open and close blocks, the user's among them.
OF_BLOCKS = in_files("scopes.py", "gradient_tape.py", "accumulator.py", "pauses.py", "core/context.py", "dtypes.py")
OF_COMMITS = in_files("scopes.py", "trees.py", "optimizer.py", "core/context.py", "core/cell.py", "core/function.py")


@pytest.mark.parametrize("name", BLOCKS)
def test_no_interrupt_leaves_a_block_open(name):
    w = ua.Variable(3.0)

    def action():
        with BLOCKS[name](w):
            pass

    within = lambda frame: frame.f_code is action.__code__ or OF_BLOCKS(frame)
    with ua.GradientTape() as outer:
        context = ua.current_context()
        for point in interrupted_everywhere(action, instructions=True, within=within):
            assert ua.current_context() is context and ua.asarray(1.0).dtype == ua.float32, point
        y = w * w
    assert outer.gradient(y, w) == 6 and np.asarray(w) == 3


def test_an_interrupted_tape_or_pause_can_be_used_again():
    w, tape = ua.Variable(3.0), ua.GradientTape()

    def action():
        with tape, tape.stop_recording():
            pass

    for point in interrupted_everywhere(action, within=OF_BLOCKS):
        with tape:
            y = w * w
        assert tape.gradient(y, w) == 6, point


@pytest.mark.parametrize(
    "call",
    [
        lambda: ua.grad(ua.custom_gradient(lambda x: (x * x, lambda g: 2 * g * x)))(3.0),
        lambda: ua.jvp(ua.square, (3.0,), (1.0,))[1],
        lambda: ua.function(lambda x: 2 * x)(3.0),
        lambda: ua.cond(True, lambda: 6.0, lambda: 0.0),
    ],
    ids=["grad", "jvp", "function", "cond"],
)
def test_no_interrupt_leaves_a_transform_or_a_trace_open(call):
    context = ua.current_context()
    assert call() == 6
    for point in interrupted_everywhere(
        call, within=in_files("scopes.py", "taped_call.py", "compiled.py", "bodies.py")
    ):
        assert ua.current_context() is context, point
    assert call() == 6


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("how", ["assign", "optimizer"])
def test_no_interrupt_tears_an_update(how, fuse):
    with ua.use_context(ua.ImmediateContext(fuse=fuse)):
        weights, one = [ua.Variable(0.0), ua.Variable(0.0)], ua.ones(())
        optimizer = ua.Optimizer(optax.sgd(lambda count: -1.0), weights)
        updated = [*weights, optimizer.state[1].count]

        def action():
            if how == "assign":
                ua.assign(updated, [w + 1 for w in updated])
            else:
                optimizer.apply_gradients([one, one])

        action()
        for point in interrupted_everywhere(action, within=OF_COMMITS):
            assert len({w.item() for w in updated}) == 1, point


def cubing(w, block=contextlib.nullcontext):
    with ua.GradientTape() as tape:
        y = w * w
        with block():
            yield
        z = w * w * w
    yield tape.gradient([y, z], w).item()


@pytest.mark.parametrize(
    "block", [contextlib.nullcontext, lambda: ua.matmul_precision("highest"), lambda: ua.default_dtype(ua.float64)]
)
def test_tapes_may_close_in_any_order(block):
    context = ua.current_context()
    jobs = [cubing(ua.Variable(x), block) for x in (1.0, 2.0, 3.0)]
    for job in jobs:
        next(job)
    assert [next(jobs[at]) for at in (1, 0, 2)] == [16, 5, 33]
    assert ua.current_context() is context and ua.asarray(1.0).dtype == ua.float32


def test_tapes_that_always_overlap_do_not_pile_up():
    w, context = ua.Variable(2.0), ua.current_context()
    next(older := cubing(w))
    for _ in range(20):
        next(newer := cubing(w))
        assert next(older) == 16 and ua.current_context().parent is context
        older = newer
    older.close()
    assert ua.current_context() is context


def test_pauses_may_end_in_any_order():
    w = ua.Variable(2.0)
    with ua.GradientTape() as tape:
        first, second = tape.stop_recording(), tape.stop_recording()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        hidden = w * w
        second.__exit__(None, None, None)
        y = hidden * w
    assert tape.gradient(y, w) == 4


def test_leaving_a_block_in_another_thread_is_an_error():
    job = cubing(ua.Variable(2.0))
    thread = threading.Thread(target=next, args=(job,), daemon=True)
    thread.start(), thread.join(60)
    with pytest.raises(ua.errors.FailedPreconditionError, match="thread"):
        next(job)


def test_blocks_work_by_hand_in_a_stack_and_as_decorators():
    w, tape = ua.Variable(3.0), ua.GradientTape()
    hidden = ua.stop_recording()(lambda depth: w * hidden(depth - 1) if depth else w)
    with contextlib.ExitStack() as stack:
        outer = stack.enter_context(ua.GradientTape())
        tape.__enter__()
        assert hasattr(tape, "__exit__")  # looking it up must not end the block
        y = w * hidden(1)
        tape.__exit__(None, None, None)
        z = y * w
    assert_close([tape.gradient(y, w), outer.gradient(z, w)], [9, 54])


def test_a_closed_tape_goes_without_the_garbage_collector():
    gc.disable()
    try:
        with ua.GradientTape(persistent=True) as tape:
            pass
        gone = weakref.ref(tape)
        del tape
        assert gone() is None
    finally:
        gc.enable()
