"""Device and precision blocks end however they are left, and in any order."""

import contextlib

import pytest

import unified_api as ua
from tests.autodiff.interrupts import interrupted_everywhere

LOGGER = ua.LoggingDevice()
BLOCKS = {
    "device": lambda: ua.device("cpu:1"),
    "custom device": lambda: LOGGER,
    "matmul_precision": lambda: ua.matmul_precision("highest"),
}


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_an_interrupt_leaves_no_block_open(block):
    def nested():
        with block(), block():
            pass

    outside = ua.current_context()
    nested()
    for point in interrupted_everywhere(nested, instructions=True):
        assert ua.current_context() is outside, point


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_blocks_may_close_out_of_order(block):
    def job(scope):
        with scope:
            yield

    outside, device = ua.current_context(), ua.LoggingDevice()
    first, second = job(block()), job(device)
    next(first), next(second), next(first, None)
    ua.negative(1.0)
    assert [op.op_type for op in device.log] == ["Neg"]
    next(second, None)
    assert ua.current_context() is outside


def test_a_custom_device_may_be_entered_without_a_statement():
    class Counting(ua.LoggingDevice):
        exits = 0

        def __exit__(self, *exception):
            self.exits += 1
            super().__exit__(*exception)

    outside, plain, counting = ua.current_context(), ua.LoggingDevice(), Counting()
    with contextlib.ExitStack() as stack:
        stack.enter_context(plain)
        with counting:
            assert ua.ones(2).device is counting
        assert ua.ones(2).device is plain
    assert ua.current_context() is outside and counting.exits == 1
    with pytest.raises(ua.errors.FailedPreconditionError, match="no open block"):
        plain.__exit__(None, None, None)


def test_a_device_block_may_decorate_a_function():
    ones = ua.device("cpu:1")(ua.ones)
    assert ones(2).device == ones(3).device == ua.to_device(0, "cpu:1").device != ua.ones(2).device
