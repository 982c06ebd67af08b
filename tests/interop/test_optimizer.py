"""`ua.Optimizer` and model trees."""

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import assert_close, gradient


def test_pairs_none_and_frozen_variables(backend):
    a, b, frozen = ua.Variable([1.0, 2.0]), ua.Variable(10.0), ua.Variable(5.0, trainable=False)
    optimizer = ua.Optimizer(optax.chain(optax.add_decayed_weights(0.1), optax.sgd(1.0)), [a, b, frozen])
    backend(lambda g: optimizer.apply_gradients(zip([None, g], [b, a], strict=True)))(ua.ones(2))
    assert_close([a, b, frozen], [[-0.1, 0.8], 9, 5])


def test_extras_reach_optax_without_new_compilations(backend):
    w = ua.Variable(0.0)
    scaled = optax.GradientTransformationExtraArgs(lambda _: (), lambda g, state, _, *, by: (g * by, state))
    optimizer = ua.Optimizer(scaled, w)
    step = backend(lambda by: (optimizer.apply_gradients(ua.ones(()), by=by), w)[1])
    assert [step(by) for by in (2.0, 3.0, 4.0)] == [2, 5, 9]
    before = ua.stats()
    assert step(5.0) == 14 and (ua.stats() - before).compilations == 0


def test_state_is_variables_and_a_step_is_never_recorded(run):
    w = ua.Variable(1.0)
    optimizer = ua.Optimizer(optax.adam(0.5), {"w": w})
    assert all(isinstance(leaf, ua.Variable) and not leaf.trainable for leaf in jax.tree.leaves(optimizer.state))
    assert run(gradient, lambda g: (optimizer.apply_gradients({"w": g}), w * 1)[1], 1.0) is None
    assert_close((w, optimizer.state[0].count), (0.5, 1))


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ([None, None], "every gradient is None"),
        ([1.0], "structure"),
        ([np.ones(2), 1.0], "has shape"),
        ([(1.0, ua.Variable(0.0))], "not one of this optimiser's"),
    ],
)
def test_bad_gradients_change_nothing(gradients, message):
    weights = [ua.Variable(1.0), ua.Variable(2.0)]
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        ua.Optimizer(optax.sgd(1.0), weights).apply_gradients(gradients)
    assert_close(weights, [1, 2])


def test_model_trees():
    tree = ua.variables({"layer": [np.ones(2, np.float32), jax.nn.relu], "steps": np.int32(0), "rate": 0.5})
    assert (tree["layer"][0].name, tree["layer"][0].trainable, tree["steps"].trainable) == ("layer/0", True, False)
    with pytest.raises(ua.errors.InvalidArgumentError, match="shape"):
        ua.assign(tree, {"layer": [[5, 5], None], "steps": [1], "rate": None})
    ua.assign(tree, {"layer": [None, None], "steps": 3, "rate": None})
    plain = ua.unwrap(tree)
    assert isinstance(plain["steps"], jax.Array) and plain["layer"][1] is jax.nn.relu
    assert_close([plain["layer"][0], plain["steps"], plain["rate"]], [[1, 1], 3, 0.5])
