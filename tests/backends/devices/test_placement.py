import threading

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.backends.devices.support import CPU, DEVICES, lives_on
from tests.support import assert_close, gradient


def test_devices_are_listed_and_named():
    assert ua.list_devices() == list(dict.fromkeys([*jax.local_devices(), *CPU]))
    assert ua.ones(2).device == DEVICES[0]
    for name in ["cpu:2", "CPU:2", "/CPU:2", "/device:CPU:2", "/job:localhost/replica:0/task:0/device:CPU:2", CPU[2]]:
        x = ua.to_device([1.0], name)
        assert x.device == DEVICES[2] and lives_on(x, 2)


def test_the_default_device_goes_by_its_platform():
    assert lives_on(ua.to_device([1.0], "cpu:1").to_device(f"{jax.default_backend()}:0"), 0)


@pytest.mark.parametrize(
    ("device", "error", "text"),
    [
        ("cpu:9", LookupError, "cpu:3"),
        ("abacus:0", LookupError, "no device"),
        ("cpu:-1", ValueError, "name"),
        (1, TypeError, "cpu:1"),
    ],
)
def test_bad_devices(device, error, text):
    with pytest.raises(error, match=text):
        ua.to_device(1.0, device)
    with pytest.raises(error, match=text), ua.device(device):
        pass


def test_scopes_place_ops_and_constants_and_nest(compiled):
    def program(x):
        with ua.device("cpu:1"):
            made, constant, doubled = ua.ones(2), ua.asarray([3.0, 4.0]), x * 2
            with ua.device(DEVICES[0]):
                inner = doubled + 1
        return made, constant, doubled, inner, doubled - 1, x + 1

    results = compiled(program)(ua.asarray([1.0, 2.0]))
    assert_close(results, ([1, 1], [3, 4], [2, 4], [3, 5], [1, 3], [2, 3]))
    for result, number in zip(results, [1, 1, 1, 0, 1, 0], strict=True):
        assert result.device == DEVICES[number] and lives_on(result, number)


def test_a_function_runs_in_the_scope_of_its_call():
    double, x = ua.function(lambda x: x * 2), ua.ones(2)
    for number in (1, 0, 2):
        with ua.device(DEVICES[number]):
            assert lives_on(double(x), number)
    assert lives_on(double(x.to_device("cpu:3")), 3) and double.trace_count == 1


def test_gradients_come_back_to_their_sources(compiled):
    def product(x, y):
        return ua.sum(x.to_device("cpu:3") ** 2 * y.to_device("cpu:0"))

    x, y = ua.to_device([1.0, 2.0], "cpu:1"), ua.asarray([3.0, 4.0])
    for program in (compiled(lambda x, y: gradient(product, x, y)), lambda x, y: gradient(compiled(product), x, y)):
        for _ in range(3):  # the later passes are remembered ones
            dx, dy = program(x, y)
            assert_close((dx, dy), ([6, 16], [1, 4]))
            assert lives_on(dx, 1) and lives_on(dy, 0)


def test_one_op_takes_tensors_of_several_devices(compiled):
    x, y, z = (ua.to_device([number + 1.0], DEVICES[number]) for number in (0, 1, 2))
    total = compiled(lambda x, y, z: x * y * z)
    assert total(x, y, z).tolist() == [6] and lives_on(total(x, y, z), 1)
    gradients = gradient(total, x, y, z)
    assert_close(gradients, [[6], [3], [2]])
    assert all(lives_on(g, number) for number, g in enumerate(gradients))


def test_a_scope_inside_a_tape_is_recorded_to_second_order(compiled):
    def cube(x):
        with ua.device("cpu:2"):
            with ua.stop_recording():
                constant = x + 0
            return x * x * x * constant

    assert_close(compiled(lambda x: gradient(lambda x: gradient(cube, x), x))(ua.asarray(2.0)), 24)


def test_work_on_each_device_is_queued_and_fused():
    ctx = ua.ImmediateContext(host=False)
    with ua.use_context(ctx):
        xs = [ua.to_device([1.0, 2.0], device) for device in DEVICES[:3]]
        for _ in range(4):
            before = ua.stats()
            ys = [(x * 2 + 1) * x for x in xs]
            assert [y.device for y in ys] == DEVICES[:3] and ua.stats() == before
            ctx.sync()
        assert ua.stats() != before
    assert all(lives_on(y, number) and y.tolist() == [3, 10] for number, y in enumerate(ys))


def test_variables_stay_on_their_device(compiled):
    home = ua.Variable([1.0])
    with ua.device("cpu:2"):
        away = ua.Variable([2.0])

    def step(x):
        home.assign_add(x * away)
        away.assign(ua.zeros(1))

    compiled(step)(ua.to_device([3.0], "cpu:1"))
    assert (home.device, away.device) == (DEVICES[0], DEVICES[2]) and lives_on(home, 0) and lives_on(away, 2)
    assert (home.tolist(), away.tolist()) == ([7], [0])


def test_the_device_of_a_tensor_can_be_passed_on(compiled):
    def program(x):
        return ua.sum(ua.asarray(x, device=x.device) * ua.full(2, 3.0, device=x.device) + x.to_device(x.device))

    for device in DEVICES[:2]:
        assert_close(gradient(compiled(program), ua.to_device([1.0, 2.0], device)), [4, 4])


def test_arrays_from_jax_keep_their_device_and_any_dtype_moves():
    assert ua.asarray(jax.device_put(np.ones(2, np.float32), DEVICES[3])).device == DEVICES[3]
    wide = ua.to_device(np.array([1 + 2.0**-40]), "cpu:1") * 2
    assert wide.to_device("cpu:0").tolist() == [2 + 2.0**-39]
    key = ua.to_device(jax.random.key(7), "cpu:1")
    assert key.jax() == jax.random.key(7) and lives_on(key, 1)


def test_indices_are_checked_on_any_device():
    with pytest.raises(IndexError), ua.device("cpu:1"):
        ua.take(ua.ones(3), ua.asarray([1]) + 2)


def test_a_scope_holds_for_its_thread_only():
    found = []
    with ua.device("cpu:1"):
        thread = threading.Thread(target=lambda: found.append(ua.ones(1).device))
        thread.start()
        thread.join()
    assert found == [DEVICES[0]]


def test_host_data_may_change_once_the_call_returns():
    host = np.zeros(1, np.int32)
    tensors = [ua.asarray(host), ua.to_device(host, "cpu:1")]
    host[0] = 1
    assert [x.tolist() for x in tensors] == [[0], [0]]
