import numpy as np
import pytest

import unified_api as ua
from tests.backends.devices.support import DEVICES, lives_on
from tests.support import assert_close, gradient

FULL_NAME = "/job:localhost/replica:0/task:0/device:CUSTOM:0"


class ListDevice(ua.CustomDevice):
    """Keeps nested Python lists."""

    deleted = pins = False

    def copy_tensor_to_device(self, tensor):
        return tensor.tolist(), tensor.dtype

    def copy_tensor_from_device(self, value):
        return ua.asarray(value[0], dtype=value[1])

    def execute(self, operation):
        outputs = operation.run([self.copy_tensor_from_device(value) for value in operation.inputs])
        return [self.copy_tensor_to_device(y) for y in outputs]

    def shall_pin_to_this_device(self, op_type):
        return self.pins

    def delete_device(self):
        self.deleted = True


def op_types(device):
    return [entry.op_type for entry in device.log]


@pytest.fixture
def logger():
    device = ua.register_custom_device(ua.LoggingDevice("cpu:0"), FULL_NAME)
    yield device
    device.unregister()


def test_copy_then_placed_matmul(logger):
    x = ua.to_device([[1.0, 2.0], [3.0, 4.0]], FULL_NAME)
    assert logger.arrived and not logger.executed and x.device is logger
    with ua.device("custom:0"):
        y = x @ x[:, :1]
    assert logger.executed and y.device is logger
    assert logger.unwrap(y).tolist() == y.tolist() == [[7], [15]]
    assert str(logger).endswith("MatMul (2, 2), (2, 1) -> (2, 1)")


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("/device:CUSTOM:1", ua.errors.InvalidArgumentError),
        ("custom", ua.errors.InvalidArgumentError),
        (FULL_NAME, ua.errors.AlreadyExistsError),
        ("/job:localhost/replica:0/task:0/device:CPU:0", ua.errors.AlreadyExistsError),
    ],
)
def test_a_refused_device_is_deleted(logger, name, error):
    device = ListDevice()
    with pytest.raises(error):
        ua.register_custom_device(device, name)
    assert device.deleted and ua.to_device(1.0, FULL_NAME).device is logger


def test_a_variable_lives_on_the_device_and_attracts_ops(logger):
    with logger:
        variable = ua.Variable(0.0)
    with ua.device("cpu:1"):
        variable.assign(ua.asarray(110.0) + 1)
    read = variable.read_value()
    assert read.device is logger and read.item() == 111
    assert (read + read).device is logger and (ua.ones(()) + read).device is logger


def test_placement_rules():
    device, other = ListDevice(), ListDevice()
    x = ua.to_device([1.0], device)
    with pytest.raises(ua.errors.InvalidArgumentError) as raised:
        x + ua.to_device([1.0], other)
    assert repr(device) in str(raised.value) and repr(other) in str(raised.value)
    with ua.device("cpu:1"):
        assert lives_on(x + 1, 1)
        device.pins = True
        assert (x + 1).device is device
    with pytest.raises(ua.errors.UnimplementedError):
        device.pack([x, x])


def test_a_device_may_refuse_copies_and_unplaced_ops():
    class Sealed(ua.LoggingDevice):
        def copy_tensor_from_device(self, value):
            raise ua.errors.FailedPreconditionError("sealed")

    device = Sealed(strict_scope_placement=True)
    with device:
        x = ua.ones(2) * 2
    with pytest.raises(RuntimeError, match="strict"):
        x + x
    with pytest.raises(RuntimeError, match="sealed"), ua.device("cpu:0"):
        x + x


def test_a_device_with_its_own_values_works_under_a_tape(compiled):
    device = ListDevice()
    x = device.wrap(([1.0, 2.0], np.float32), (2,), ua.float32)
    slope = compiled(lambda x: gradient(lambda x: ua.sum(ua.where(x > 1, x * x * x, 0)), x))(x)
    assert device.unwrap(slope)[0] == [0, 12] and repr(slope) == "Tensor([ 0., 12.], dtype=float32)"


@pytest.mark.parametrize("scoped", [False, True])
def test_the_log_has_the_real_ops_of_every_backward_pass(compiled, scoped):
    device, plain = ua.LoggingDevice(), ua.asarray([0.0, 1.0])
    step = compiled(lambda x: gradient(ua.sin, x))
    for _ in range(3):
        device.log.clear()
        if scoped:
            with device:
                slope = step(plain)
        else:
            slope = step(plain.to_device(device))
        assert "Cos" in op_types(device) and "Call" not in op_types(device)
        assert_close(slope, np.cos([0, 1]))


def test_a_scope_in_a_function_logs_every_call(compiled):
    device = ua.LoggingDevice("cpu:2", strict_scope_placement=True)

    def program(x):
        y = ua.sin(x)
        with device:
            return ua.exp(y)

    program, x = compiled(program), ua.zeros(2)
    assert lives_on(device.unwrap(program(x)), 2)
    slope = gradient(program, x)
    assert op_types(device)[:2] == ["Exp", "Exp"] and "Sin" not in op_types(device)
    assert slope.device == DEVICES[0] and slope.tolist() == [1, 1]


def test_faulty_callbacks_are_named():
    class Faulty(ListDevice):
        def execute(self, operation):
            return []

        def copy_tensor_from_device(self, value):
            return ua.zeros(5)

    x = ua.to_device([1.0], Faulty())
    with pytest.raises(ValueError, match="must return a list of 1 for Add"):
        x + x
    with pytest.raises(ValueError, match=r"must return a tensor of float32\[1\]"):
        x.numpy()
