"""`ua.Optimizer` and model trees."""

import copy

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import assert_close, gradient, in_racing_threads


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


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("taken_by", ["tape", "pairs", "grad", "compiled grad"])
@pytest.mark.parametrize("loss", [lambda a, b: a + 3 * b, lambda a, b: 2 * a * b], ids=["unequal", "equal parts"])
def test_a_tied_weight_is_one_weight(backend, taken_by, loss, is_mapped):
    w = ua.Variable([1.0])
    model, total = {"a": w, "b": w}, lambda m: ua.sum(loss(**m))
    optimizer = ua.Optimizer(optax.chain(optax.clip_by_global_norm(5.0), optax.sgd(0.1, momentum=0.9)), model)
    gradient_of = {"grad": ua.grad(total), "compiled grad": ua.function(ua.grad(total))}.get(taken_by)

    def step():
        with ua.GradientTape() as tape:
            y = total(model)
        grads = gradient_of(model) if gradient_of else tape.gradient(y, model)
        grads = jax.tree.map(lambda g: ua.clip(g, -9, 9), grads) if is_mapped else grads
        optimizer.apply_gradients(zip(grads.values(), model.values(), strict=True) if taken_by == "pairs" else grads)

    backend(step)()
    assert_close((w, jax.tree.leaves(optimizer.state)), ([0.6], [[4]]))


def test_parts_of_a_tied_weights_gradient_are_refused(backend):
    w = ua.Variable(1.0)
    optimizer = ua.Optimizer(optax.sgd(1.0), [w, w])
    with pytest.raises(ua.errors.InvalidArgumentError, match="several places"):
        optimizer.apply_gradients(jax.grad(lambda p: p[0] * p[1])(ua.unwrap([w, w])))
    with pytest.raises(ua.errors.InvalidArgumentError, match="several places"):
        backend(lambda g: (optimizer.apply_gradients([g, 2 * g]), w)[1])(ua.ones(()))
    with pytest.raises(ua.errors.InvalidArgumentError, match="several places"):
        ua.assign([w, w], [2.0, 3.0])
    optimizer.apply_gradients([None, 3.0])
    assert w == -2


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
    with pytest.raises(ua.errors.InvalidArgumentError, match="needs a gradient for each example"):
        ua.Optimizer(transform, weights[:1]).apply_gradients([ua.ones(2)])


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


@pytest.mark.parametrize(
    "transform",
    [
        optax.sgd(0.1, momentum=0.9),
        optax.adafactor(0.1, min_dim_size_to_factor=2),
        optax.sm3(0.1),
        optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1, mask={"bias": False, "layer": True})),
        optax.partition({"a": optax.adam(0.1), "b": optax.sgd(0.1, 0.5)}, {"bias": "a", "layer": "a"}),
    ],
    ids=["momentum", "factored", "lists", "masked", "partitioned"],
)
def test_freezing_stops_a_weights_own_state_and_no_other(transform):
    start = {"bias": np.ones((3, 4), np.float32), "layer": {"bias": np.ones((3, 4), np.float32)}}
    weights = ua.variables(start)
    optimizer = ua.Optimizer(transform, weights)
    before = [leaf.numpy() for leaf in jax.tree.leaves(optimizer.state)]
    weights["bias"].trainable = False
    for _ in range(3):
        optimizer.apply_gradients(start)
    rest = {**start, "bias": None}
    assert_close(weights, {**by_optax(transform, rest, rest, 3), "bias": start["bias"]})
    for (path, leaf), old in zip(jax.tree.leaves_with_path(optimizer.state), before, strict=True):
        if "layer" not in (name := jax.tree_util.keystr(path)) and "bias" in name:
            assert_close(leaf, old, rtol=0, atol=0)


def test_state_that_is_not_kept_by_weight_refuses_freezing():
    weights = [ua.Variable(1.0), ua.Variable(2.0)]
    optimizer = ua.Optimizer(optax.flatten(optax.adam(0.1)), weights)
    weights[0].trainable = False
    with pytest.raises(ua.errors.UnimplementedError, match="all the weights together"):
        optimizer.apply_gradients([None, 1.0])


def test_a_tree_that_has_grown_is_still_paired_by_variable():
    weights = {"b": ua.Variable(0.0)}
    optimizer = ua.Optimizer(optax.sgd(1.0), weights)
    weights["a"] = ua.Variable(0.0, trainable=False)
    optimizer.apply_gradients({"a": 1.0, "b": 2.0})
    assert weights == {"a": 0, "b": -2}
    weights["c"] = ua.Variable(0.0)
    with pytest.raises(ua.errors.InvalidArgumentError, match="not one of this optimiser's"):
        optimizer.apply_gradients({"a": 1.0, "b": 2.0, "c": 3.0})


def test_threads_lose_no_step():
    w, gradient = ua.Variable(0.0), -ua.ones(())
    optimizer = ua.Optimizer(optax.sgd(1.0), w)
    in_racing_threads(lambda: [optimizer.apply_gradients(gradient) for _ in range(300)], 4)
    assert w == 1200


def test_a_filter_chooses_what_is_trainable():
    tree = {"layers": [{"w": np.ones(2), "lora": np.ones(2)}], "lora": np.arange(2)}
    chosen = ua.variables(tree, lambda path, value: path[-1] == "lora" and value.ndim == 1)
    assert jax.tree.map(lambda w: w.trainable, chosen) == {"layers": [{"w": False, "lora": True}], "lora": False}
    with pytest.raises(ua.errors.InvalidArgumentError, match="trainable must be"):
        ua.variables(tree, 0.5)
