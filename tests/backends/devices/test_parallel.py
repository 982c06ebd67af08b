import numpy as np
import pytest

import unified_api as ua
from tests.backends.devices.support import CPU, lives_on, unpacked
from tests.support import assert_close, gradient


@pytest.fixture
def device():
    return ua.ParallelDevice(["cpu:0", "cpu:1"])


def test_pack_and_unpack(device):
    x = device.pack([10, 11])
    assert unpacked(device, x) == [10, 11] and x.device is device and device.components == tuple(CPU[:2])
    assert [part.jax().device for part in device.unpack(x)] == CPU[:2]
    assert unpacked(device, device.device_ids) == [0, 1] and device.device_ids.dtype == ua.int32
    assert str(device.pack([1, 2])) == '{"CPU:0": 1, "CPU:1": 2}'
    trees = [{"a": ua.asarray(5)}, {"a": ua.asarray(6)}]
    assert_close(device.unpack(device.pack(trees)), trees)


def test_variables(device, compiled):
    with device:
        variable = ua.Variable(0.0)
        compiled(lambda: variable.assign(20.0))()
        assert unpacked(device, variable) == [20, 20]
        compiled(lambda x: variable.assign_add(x))(device.pack([3.0, -2.0]))
    assert unpacked(device, variable) == [23, 18]


def test_collectives(device, compiled):
    with device:
        assert unpacked(device, compiled(device.collective_sum)(device.pack([1.0, 2.0]))) == [3, 3]
        assert unpacked(device, compiled(device.collective_mean)(device.pack([1, 2]))) == [1.5, 1.5]
        assert unpacked(device, compiled(device.collective_product)(device.pack([7, 9]))) == [63, 63]


@pytest.mark.parametrize(("name", "expected"), [("sum", [7, 7, 7]), ("mean", [7 / 3] * 3), ("product", [105, 0, 0])])
def test_gradients_of_collectives(compiled, name, expected):
    device = ua.ParallelDevice(["cpu:1", "cpu:2", "cpu:1"])
    x, scale = device.pack([0.0, 3.0, 5.0]), device.pack([1.0, 2.0, 4.0])

    def scaled(x):
        return getattr(device, f"collective_{name}")(x) * scale

    with device:
        for slope in (compiled(lambda x: gradient(scaled, x))(x), gradient(compiled(scaled), x)):
            assert_close(np.array(unpacked(device, slope)), expected)


def test_gradients_pass_through_pack_and_unpack(device, compiled):
    def program(a, b):
        x = device.pack([a * 2, b])
        with device:
            y = device.collective_sum(x * x * ua.asarray(3.0))
        return device.unpack(y)[1]

    a, b = ua.asarray(1.0), ua.asarray(2.0)
    for _ in range(2):
        for slopes in (compiled(lambda a, b: gradient(program, a, b))(a, b), gradient(compiled(program), a, b)):
            assert_close(slopes, [24, 12])
            assert all(lives_on(slope, 0) for slope in slopes)


def test_training_keeps_replicas_equal(device, compiled):
    with device:
        w = ua.Variable(1.0)

    @compiled
    def step(x):
        with ua.GradientTape() as tape:
            loss = ua.sum((w * x * ua.asarray([1.0, 1.0])) ** 2)
        w.assign_sub(0.01 * device.collective_mean(tape.gradient(loss, w)))

    with device:
        for _ in range(3):
            step(device.pack([[1.0, 2.0], [3.0, 4.0]]))
    assert_close(np.array(unpacked(device, w)), [0.7**3] * 2)


def test_a_gradient_may_be_taken_after_the_block(device):
    x = device.pack([[1.0], [2.0]])
    for _ in range(3):
        with ua.GradientTape(persistent=True) as tape, device:
            tape.watch(x)
            squares, total = ua.sum(x * x), ua.sum(x)
        assert unpacked(device, tape.gradient(squares, x)) == [[2], [4]]
        assert unpacked(device, tape.gradient(total, x)) == [[1], [1]]


def test_nesting(device, compiled):
    outer = ua.ParallelDevice([device, "cpu:2"])
    x = outer.pack([device.pack([1.0, 2.0]), 3.0])
    with outer:
        first, second = outer.unpack(compiled(lambda x: x * ua.asarray(3.0))(x))
    assert unpacked(device, first) == [3, 6] and second.item() == 9


def test_components_may_differ_in_size_and_rank(device):
    sizes, ranks = device.pack([[1.0], [2.0, 3.0]]), device.pack([1.0, [2.0, 3.0]])
    assert sizes.handle.shape == (None,) and ranks.handle.shape is None
    with pytest.raises(ua.errors.Error, match="shape"):
        _ = ranks.shape
    with device:
        assert unpacked(device, sizes * 2) == [[2], [4, 6]]
        assert unpacked(device, ranks + sizes) == [[2], [4, 6]]


def test_errors(device):
    x, plain = device.pack([1.0, 2.0]), ua.asarray(1.0)
    for call in (lambda: device.pack([1.0]), lambda: device.pack([x, x]), lambda: device.unpack(plain)):
        with pytest.raises(ua.errors.InvalidArgumentError):
            call()
    with pytest.raises(ua.errors.InvalidArgumentError, match="plain"), device:
        x + plain
    with pytest.raises(ua.errors.FailedPreconditionError, match="outside the scope"):
        x + x
    with pytest.raises(ua.errors.FailedPreconditionError, match="one dtype"):
        device.pack([1.0, 1])
    for call in (x.numpy, lambda: x.to_device("cpu:0"), lambda: plain.to_device(device)):
        with pytest.raises(ua.errors.UnimplementedError):
            call()
    single = ua.ParallelDevice(["cpu:1"])
    assert single.pack([4.0]).item() == 4


def test_a_failure_on_one_component_leaves_the_device_usable(device):
    with device:
        with pytest.raises(ua.errors.InvalidArgumentError):
            device.collective_sum(ua.take(ua.ones(2), device.pack([[0], [5]])))
        (resource,) = ua.current_context().execute("VarHandleOp", dtype=ua.float32, shape=())
        with pytest.raises(ua.errors.FailedPreconditionError):
            ua.current_context().execute("ReadVariableOp", [resource], dtype=ua.float32)
        assert unpacked(device, device.collective_sum(device.pack([1, 2]))) == [3, 3]


def test_control_flow_runs_on_each_component(device, compiled):
    def doubled_past_ten(x, bound):
        return ua.while_loop(lambda x: x < 10, lambda x: x * ua.asarray([2.0])[0], x, max_iterations=bound)

    x = device.pack([1.0, 6.0])
    with device:
        assert unpacked(device, compiled(doubled_past_ten)(x, 8)) == [16, 12]
        assert unpacked(device, gradient(lambda x: compiled(doubled_past_ten)(x, 8), x)) == [16, 2]
        with pytest.raises(RuntimeError, match="max_iterations"):
            compiled(doubled_past_ten)(x, 2)
        with pytest.raises(ua.errors.UnimplementedError, match="control flow"):
            device.unpack(ua.scan(lambda c, _: (device.collective_sum(c), None), x, None, length=2)[0])[0].numpy()


def test_a_generator_from_outside_stays_usable(device, compiled):
    generator, twin = ua.random.Generator(3), ua.random.Generator(3)
    with device:
        drawn = compiled(lambda: generator.normal(()))()
    assert_close(np.array(unpacked(device, drawn)), [twin.normal(()).item()] * 2)
    assert_close(generator.normal(()), twin.normal(()))


def test_dicts_keep_their_order():
    device = ua.ParallelDevice(["cpu:0", "cpu:1"])
    packed = device.pack([{"z": [{"y": 1, "b": 2}], "a": 3}] * 2)
    for tree in (packed, *device.unpack(packed), ua.distributed.replicate({"z": [{"y": ua.ones(1), "b": 2}], "a": 3})):
        assert [*tree, *tree["z"][0]] == ["z", "a", "y", "b"]
