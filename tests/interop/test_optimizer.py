"""`ua.Optimizer` and model trees."""

import copy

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


@pytest.mark.parametrize("taken_by", ["tape", "pairs", "grad"])
def test_a_tied_weight_is_one_weight(backend, taken_by):
    w = ua.Variable([1.0])
    model, loss = {"embed": w, "head": w}, lambda m: ua.sum(m["embed"] + 3 * m["head"])
    optimizer = ua.Optimizer(optax.chain(optax.clip_by_global_norm(5.0), optax.sgd(0.1, momentum=0.9)), model)

    def step():
        with ua.GradientTape() as tape:
            y = loss(model)
        grads = ua.grad(loss)(model) if taken_by == "grad" else tape.gradient(y, model)
        optimizer.apply_gradients(zip(grads.values(), model.values(), strict=True) if taken_by == "pairs" else grads)

    backend(step)()
    assert_close((w, jax.tree.leaves(optimizer.state)), ([0.6], [[4]]))


def set_item(optimizer, rate):
    optimizer.state[1].hyperparams["learning_rate"] = rate


def update(optimizer, rate):
    optimizer.state[1].hyperparams.update(learning_rate=ua.asarray(rate))


def tree_set(optimizer, rate):
    optimizer.state = optax.tree.set(optimizer.state, learning_rate=rate)


@pytest.mark.parametrize("set_rate", [set_item, update, tree_set])
def test_an_injected_hyperparameter_reaches_each_step_without_a_compilation(backend, set_rate):
    w = ua.Variable(0.0)
    optimizer = ua.Optimizer(optax.chain(optax.clip(1.0), optax.inject_hyperparams(optax.sgd)(1.0)), w)
    step = backend(lambda: (optimizer.apply_gradients(ua.ones(())), w)[1])
    assert step() == -1
    for rate in (2.0, 4.0, 8.0):
        before = ua.stats()
        set_rate(optimizer, rate)
        assert step() == 1 - 2 * rate
    assert (ua.stats() - before).compilations == 0


def test_the_state_is_optaxs_own_once_unwrapped():
    transform, w = optax.inject_hyperparams(optax.adam)(0.5), ua.Variable(1.0)
    optimizer = ua.Optimizer(transform, w)
    assert jax.tree.structure(ua.unwrap(optimizer.state)) == jax.tree.structure(transform.init(w.jax()))
    optimizer.apply_gradients(1.0)
    optimizer.state = transform.init(w.jax())
    assert optimizer.state.count == 0


def test_a_deep_copy_trains_its_own_variables():
    w = ua.Variable(0.0)
    optimizer = ua.Optimizer(optax.sgd(1.0, momentum=0.5), [w])
    optimizer.apply_gradients([1.0])
    copied_w, copied = copy.deepcopy((w, optimizer))
    copied.apply_gradients([1.0])
    assert (w, copied_w) == (-1, -2.5)


def by_optax(transform, parameters, gradients, steps):
    @jax.jit
    def train(parameters):
        state = transform.init(parameters)
        for _ in range(steps):
            changes, state = transform.update(gradients, state, parameters)
            parameters = optax.apply_updates(parameters, changes)
        return parameters

    return train(parameters)


def test_lookahead(backend):
    start, gradients = optax.LookaheadParams.init_synced({"w": np.ones(2, np.float32)}), {"w": np.ones(2, np.float32)}
    transform, weights = optax.lookahead(optax.sgd(0.5), 2, 0.5), ua.variables(start)
    optimizer = ua.Optimizer(transform, weights)
    for given in (gradients, optax.LookaheadParams(gradients, {"w": None}), [(gradients["w"], weights.fast["w"])]):
        backend(optimizer.apply_gradients)(given)
    assert_close(weights, by_optax(transform, start, gradients, 3))


def test_dpsgd_takes_a_gradient_for_each_example(backend):
    start, gradients = [np.ones(2, np.float32), np.float32(0)], [np.arange(6.0, dtype="f").reshape(3, 2), None]
    transform, weights = optax.contrib.dpsgd(0.1, 1.0, 0.5, 0), ua.variables(start)
    backend(ua.Optimizer(transform, weights).apply_gradients)(gradients)
    assert_close(weights, by_optax(transform, start, [gradients[0], np.zeros(3, np.float32)], 1))
    with pytest.raises(ua.errors.InvalidArgumentError, match="has shape"):
        ua.Optimizer(optax.sgd(0.1), weights).apply_gradients(gradients)


def test_variables_can_be_frozen_and_thawed_under_a_trace(backend):
    a, b, late = ua.Variable(0.0), ua.Variable(0.0), ua.Variable(0.0, trainable=False)
    optimizer = ua.Optimizer(optax.sgd(1.0, momentum=0.5), [a, b, late])

    @backend
    def step():
        with ua.GradientTape() as tape:
            loss = a + b + late
        optimizer.apply_gradients(tape.gradient(loss, [a, b, late]))
        return a, b, late

    assert step() == (-1, -1, 0)
    b.trainable = False
    assert step() == (-2.5, -1, 0)
    b.trainable = late.trainable = True
    assert step() == (-4.25, -2.5, -1)
    assert step() == (-6.125, -4.25, -2.5)
