"""`jax.make_mesh`'s explicit axes, and `jax.set_mesh`."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import unified_api as ua
from tests.backends.devices.support import batch, lives_on, reference_training, training_step, weights
from tests.support import assert_close

pytestmark = pytest.mark.skipif(jax.device_count() != 4, reason="needs four devices of the default kind")
X = np.arange(32, dtype=np.float32).reshape(8, 4) / 32


@pytest.fixture(params=["set", "not set"])
def mesh(request):
    mesh = jax.make_mesh((4,), ("d",), (AxisType.Explicit,))
    with jax.set_mesh(mesh) if request.param == "set" else contextlib.nullcontext():
        yield mesh


def split(x, mesh, *axes):
    return jax.device_put(x, NamedSharding(mesh, P(*axes or ["d"])))


def test_results_are_on_the_users_mesh(mesh, compiled):
    x = split(X, mesh)
    results = [compiled(lambda x: x * 2)(ua.asarray(x)), compiled(ua.grad(lambda x: ua.sum(x * x)))(x)]
    results.append(compiled(ua.add)(ua.distributed.shard(X), x))
    for y in results:
        assert y.device == y.jax().sharding and y.device.mesh == mesh and y.device.spec[0] == "d"
        assert_close(y.jax() + x, 3 * X)


def test_training_equals_that_on_one_device(mesh, compiled):
    with jax.set_mesh(None):
        reference = list(reference_training(2))
    variables, step = [ua.Variable(w) for w in weights()], compiled(training_step)
    for number, expected in enumerate(reference):
        assert_close(step(variables, *(ua.asarray(split(x, mesh)) for x in batch(number))), expected)


def test_other_tensors_stay_where_they_are(mesh, compiled):
    double = compiled(lambda x: x * 2)
    assert lives_on(double(ua.asarray(X)), 0) and lives_on(double(ua.to_device(X, "cpu:1")), 1)
    assert_close(ua.sum(ua.distributed.shard(X)), X.sum())


def test_a_mesh_with_axes_of_both_types():
    mesh = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit, AxisType.Auto))
    with jax.set_mesh(mesh):
        x = split(X, mesh, "a", "b")
        assert_close((ua.asarray(x) * 2).jax() + x, 3 * X)


def test_a_partition_spec_is_a_device_under_a_mesh():
    mesh = jax.make_mesh((4,), ("d",))
    with jax.set_mesh(mesh):
        assert ua.to_device(X, P("d")).device == NamedSharding(mesh, P("d"))
    with pytest.raises(ua.errors.InvalidArgumentError, match=r"jax\.set_mesh"):
        ua.to_device(X, P("d"))


def test_inside_jax_transforms(mesh):
    x = split(X, mesh)
    # Explicit axes give neither this slice nor this product a layout.
    assert_close(jax.jit(lambda x: ua.sum(ua.asarray(x)[1:]).jax())(x), X[1:].sum())
    slope = jax.jit(jax.grad(ua.to_jax(lambda x: ua.sum(x.T @ x))))(x)
    assert_close(slope, np.repeat(2 * X.sum(1, keepdims=True), 4, 1))
    scaled = jax.shard_map(lambda x: x * (ua.ones(4) + 1).jax(), mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    assert_close(jax.jit(scaled)(x), 2 * X)


@pytest.mark.parametrize("opaque", [False, True])
def test_a_jax_function(mesh, opaque):
    function = ua.from_jax(lambda x: jnp.sum(jnp.sin(x)), opaque=opaque)
    for x in (split(X, mesh), X):
        assert_close(ua.grad(function)(x), np.cos(X))


def test_a_jax_function_that_names_the_meshs_axes():
    with jax.set_mesh(mesh := jax.make_mesh((4,), ("d",))):
        function = ua.from_jax(lambda x: jnp.sum(jax.sharding.reshard(x, P(None, "d")) ** 2))
        assert_close(ua.grad(function)(split(X, mesh)), 2 * X)


def test_a_restored_variable_stays_on_its_mesh(mesh, tmp_path):
    ua.save_checkpoint(tmp_path / "state", [ua.Variable(split(X, mesh)), X])
    sharded, plain = ua.restore_checkpoint(tmp_path / "state", [ua.Variable(split(0 * X, mesh)), ua.Variable(0 * X)])
    assert sharded.device == NamedSharding(mesh, P("d")) and lives_on(plain, 0)
    assert_close([sharded, plain], [X, X])
