import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import unified_api as ua
from tests.backends.devices.support import batch, lives_on, reference_training, training_step, weights
from tests.support import assert_close, gradient

pytestmark = pytest.mark.skipif(jax.device_count() != 4, reason="needs four devices of the default kind")


def shard_shapes(x):
    return [shard.data.shape for shard in x.jax().addressable_shards]


@pytest.mark.parametrize("replicated", [True, False])
def test_training_on_four_devices_equals_that_on_one(compiled, replicated):
    variables, step = [ua.Variable(w) for w in weights()], compiled(training_step)
    if replicated:
        assert ua.distributed.replicate(variables)[0] is variables[0]
    for number, expected in enumerate(reference_training(3)):
        loss, gradients = step(variables, *ua.distributed.shard(batch(number)))
        assert_close((loss, gradients), expected)
        assert lives_on(loss, 0, 1, 2, 3)
    assert not replicated or all(lives_on(variable, 0, 1, 2, 3) for variable in variables)


def test_shards_stay_split_through_ops(compiled):
    x = np.arange(32.0, dtype=np.float32).reshape(8, 4)
    y = compiled(lambda x: x * 2 + 1)(ua.distributed.shard(x))
    assert shard_shapes(y) == [(2, 4)] * 4 and y.device == y.jax().sharding
    assert_close(y, x * 2 + 1)
    assert shard_shapes(ua.distributed.shard(y, -1, devices=["cpu:3", "cpu:1"])) == [(8, 2)] * 2
    assert shard_shapes(ua.distributed.replicate(y)) == [(8, 4)] * 4


def test_variables_and_their_gradients_keep_their_layout(compiled):
    whole, split = ua.distributed.replicate(ua.Variable(ua.ones(4))), ua.distributed.shard(ua.Variable(ua.ones(4)))
    x = ua.distributed.shard(ua.arange(4.0))
    compiled(lambda x: (whole.assign_add(x), split.assign(ua.zeros(4))))(x)
    with ua.GradientTape() as tape:
        loss = ua.sum(whole * x + split)
    for tensors in ([whole, split], tape.gradient(loss, [whole, split])):
        assert [shard_shapes(tensor) for tensor in tensors] == [[(4,)] * 4, [(1,)] * 4]


def test_shard_is_differentiable(compiled):
    slope = compiled(lambda x: gradient(lambda x: ua.sum(ua.distributed.shard(x) ** 2), x))(ua.arange(4.0))
    assert slope.tolist() == [0, 2, 4, 6] and lives_on(slope, 0)


def test_arrays_sharded_by_jax_work_too():
    sharding = NamedSharding(jax.make_mesh((2, 2), ("a", "b")), PartitionSpec("a", "b"))
    x = ua.asarray(jax.device_put(np.ones((4, 4), np.float32), sharding))
    assert shard_shapes(x) == [(2, 2)] * 4 and ua.sum(x @ x + ua.distributed.shard(ua.ones(4))).item() == 80


def test_a_function_can_print_sharded_values(capsys):
    ua.function(lambda x: ua.print("sum", ua.sum(x)))(ua.distributed.shard([1, 2, 3, 4]))
    assert capsys.readouterr().out == "sum 10\n"


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: ua.distributed.shard(np.ones(6)), "evenly over 4"),
        (lambda: ua.distributed.shard(1.0), "no axis 0"),
        (lambda: ua.distributed.shard(np.ones(4), devices=["cpu:0", "cpu:0"]), "different"),
        (lambda: ua.distributed.initialize("127.0.0.1", 2, 0), "host:port"),
        (lambda: ua.distributed.initialize("127.0.0.1:1", 2, 2), "process_id"),
        (lambda: ua.distributed.initialize("127.0.0.1:1", 2, 0, timeout=0), "timeout"),
    ],
)
def test_bad_arguments(call, text):
    with pytest.raises(ValueError, match=text):
        call()


def test_a_job_must_start_before_devices_are_used():
    ua.list_devices()
    with pytest.raises(ua.errors.FailedPreconditionError, match="top of the program"):
        ua.distributed.initialize("127.0.0.1:1", 1, 0, cluster_detection_method="deactivate")
