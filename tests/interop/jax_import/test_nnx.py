"""Flax NNX models, whose state changes in place."""

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import assert_close

# Flax can lag behind the newest JAX.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
X = np.random.default_rng(0).normal(1, 1, (3, 4)).astype(np.float32)


class Noisy(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.norm, self.dropout = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(x))


def test_an_nnx_model_passed_whole_keeps_its_state(backend):
    x, own, model = X, Noisy(), ua.variables(Noisy())
    step, in_jax = backend(lambda: ua.from_jax(Noisy.__call__)(model, x)), nnx.jit(Noisy.__call__)
    for _ in range(2):
        assert_close(step(), in_jax(own, x), atol=1e-5)
    assert_close(jax.tree.leaves(model.norm), jax.tree.leaves(own.norm))


def test_state_that_would_be_lost_is_refused():
    x = X
    with pytest.raises(ua.errors.FailedPreconditionError, match=r"ua\.variables\(model\)"):
        ua.from_jax(Noisy.__call__)(Noisy(), x)
    _, after = ua.from_jax(lambda model: (model(x), model))(Noisy())
    assert jax.tree.leaves(after.dropout.rngs.count)[0] == 1


def test_int64_labels_keep_the_loss_and_the_dropout_mask(run):
    graph, state = nnx.split(nnx.Dropout(0.5, rngs=nnx.Rngs(0)))

    def loss(state, x, labels):
        logits = nnx.merge(graph, state, copy=True)(x)
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, 3)).mean()

    x, labels = np.arange(12, dtype=np.float32).reshape(4, 3), np.array([0, 1, 2, 0])
    found = run(ua.from_jax(loss), state, x, labels)
    assert found.dtype == np.float32
    assert_close(found, jax.jit(loss)(state, x, labels))


call = ua.from_jax(lambda model, x: model(x))


def squared_error(model, x):
    return ((model(x) - 1) ** 2).mean()


class Tied(nnx.Module):
    """Shares a layer, a parameter and a random stream."""

    def __init__(self):
        self.rngs = self.same_rngs = nnx.Rngs(0)
        self.a = self.b = nnx.Linear(4, 4, rngs=self.rngs)
        self.c, self.norm = nnx.Linear(4, 4, rngs=self.rngs), nnx.BatchNorm(4, rngs=self.rngs)
        self.c.kernel = self.a.kernel
        self.table = jax.numpy.arange(4.0)

    def __call__(self, x):
        noise = self.rngs.normal(x.shape) - self.same_rngs.normal(x.shape)
        return self.c(self.b(self.norm(jax.numpy.tanh(self.a(x + noise))))) * self.table


class Stacked(nnx.Module):
    """Uses NNX's own transforms inside."""

    def __init__(self):
        self.layers = nnx.vmap(lambda rngs: nnx.Linear(4, 4, rngs=rngs))(nnx.Rngs(0).split(2))
        self.noisy = Noisy()

    def __call__(self, x):
        x = nnx.scan(nnx.remat(lambda layer, h: layer(h)), in_axes=(0, nnx.Carry), out_axes=nnx.Carry)(self.layers, x)
        return nnx.jit(nnx.remat(Noisy.__call__))(self.noisy, x)


def with_lora():
    return nnx.LoRALinear(4, 4, lora_rank=2, rngs=nnx.Rngs(0))


def values_of(model):
    state = nnx.state(model, nnx.Not(nnx.RngKey))
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


@pytest.mark.parametrize("taken_by", ["tape", "grad"])
@pytest.mark.parametrize(("build", "trained"), [(Tied, True), (Stacked, True), (with_lora, nnx.LoRAParam)])
def test_training_gives_the_model_that_flax_does(backend, build, trained, taken_by):
    transform = optax.chain(optax.clip_by_global_norm(1.0), optax.add_decayed_weights(0.1), optax.sgd(0.1, 0.9))
    wrt, own, model = nnx.Param if trained is True else trained, build(), ua.variables(build(), trained)
    theirs, ours, loss = (
        nnx.Optimizer(own, transform, wrt=wrt),
        ua.Optimizer(transform, model),
        ua.from_jax(squared_error),
    )
    their_step = nnx.jit(lambda m, o: o.update(m, nnx.grad(squared_error, argnums=nnx.DiffState(0, wrt))(m, X)))

    @backend
    def step(model):
        if taken_by == "grad":
            return ours.apply_gradients(ua.grad(loss)(model, X))
        with ua.GradientTape() as tape:
            value = loss(model, X)
        ours.apply_gradients(tape.gradient(value, model))

    for _ in range(3):
        their_step(own, theirs)
        step(model)
    assert_close(values_of(ua.unwrap(model)), values_of(own), atol=1e-5)


def test_sharing_is_part_of_the_signature_and_reaches_across_arguments():
    first, second = (ua.variables(nnx.Rngs(0)) for _ in range(2))
    differ = ua.from_jax(lambda a, b: a.normal(()) != b.normal(()))
    assert (differ(first, second), differ(first, first)) == (False, True)
    assert first.default.count[...] == 3


@pytest.mark.parametrize("use", [call, lambda model, x: ua.grad(lambda m, x: call(m, x).sum(), 1)(model, x)])
def test_eval_reaches_a_compiled_function_that_closes_over_the_model(use):
    model = ua.variables(nnx.Sequential(nnx.Dropout(0.5, rngs=nnx.Rngs(0))))
    inner = ua.function(lambda x: use(model, x))
    outer, x = ua.function(lambda x: inner(x)), ua.ones(64)
    for _ in range(3):
        model.train()
        assert set(inner(x).tolist()) == set(outer(x).tolist()) == {0, 2}
        model.eval()
        assert set(inner(x).tolist()) == set(outer(x).tolist()) == {1}
    assert inner.trace_count == outer.trace_count == 2


def test_a_replaced_parameter_reaches_a_compiled_function():
    model = nnx.Linear(4, 1, rngs=nnx.Rngs(0))
    forward = ua.function(lambda: call(model, X))
    forward()
    model.bias[...] += 1
    assert_close(forward(), model(X))


def test_a_change_reaches_a_jax_function_that_closes_over_the_model():
    model = nnx.Sequential(nnx.Linear(4, 1, rngs=nnx.Rngs(0)))
    forward = ua.function(ua.from_jax(lambda x: model(x)))
    forward(X)
    model.layers[0].bias[...] += 1
    assert_close([forward(X), forward(X), forward.trace_count], [model(X), model(X), 2])


def sows(model, x):
    model.mean = nnx.Intermediate(x.mean())


@pytest.mark.parametrize(
    "wrap", [ua.from_jax, ua.function, lambda f: ua.grad(lambda m, x: (f(m, x), 1.0)[1], allow_int=True)]
)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (sows, r"adds \.mean"),
        (lambda model, x: model.set_attributes(use_bias=False), "changes an attribute"),
        (lambda model, x: setattr(model, "calls", model.calls + 1), "replaces a value"),
    ],
)
def test_a_change_that_would_be_lost_is_refused(wrap, change, message):
    model = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
    model.calls = nnx.data(0)
    with pytest.raises(ua.errors.Error, match=message):
        wrap(change)(ua.variables(model), X)


def test_what_is_sown_can_be_taken_out():
    take = ua.from_jax(lambda model, x: (sows(model, x), nnx.pop(model, nnx.Intermediate)["mean"][...])[1])
    assert_close(take(ua.variables(Noisy()), X), X.mean())


def test_a_model_is_called_through_from_jax():
    own, model = Noisy(), ua.variables(Noisy())
    for direct in (own, model, own.dropout):
        with pytest.raises(ua.errors.InvalidArgumentError, match=r"ua\.from_jax"):
            direct(ua.asarray(X))
    own = Noisy()
    assert_close([ua.from_jax(model)(X), ua.from_jax(model.__call__)(X)], [own(X), own(X)], atol=1e-5)


def test_a_param_goes_into_array_functions():
    model = ua.variables(nnx.Linear(4, 4, rngs=nnx.Rngs(0)))
    with ua.GradientTape() as tape:
        penalty = ua.sum(ua.abs(model.kernel)) + ua.sum(ua.ones(4) * model.bias)
    found = ua.unwrap(tape.gradient(penalty, model))
    assert_close([found.kernel[...], found.bias[...]], [np.sign(model.kernel[...].numpy()), np.ones(4)])


def test_a_model_that_is_no_pytree_is_refused():
    class Opaque(nnx.Module, pytree=False):
        def __init__(self):
            self.w = nnx.Param(jax.numpy.ones(2))

    with pytest.raises(ua.errors.InvalidArgumentError, match=r"nnx\.split"):
        ua.variables(Opaque())


def test_each_example_under_vmap_draws_as_in_a_loop(backend):
    def build():
        rngs = nnx.Rngs(0)
        dropout = nnx.Dropout(0.5, rngs=rngs)
        return nnx.Sequential(nnx.Linear(4, 16, rngs=rngs), dropout, nnx.Linear(16, 16, rngs=rngs), dropout)

    own, model = build(), ua.variables(build())
    per_example = backend(
        lambda x: ua.vmap(ua.grad(ua.from_jax(squared_error)), (None, 0))(model, x).layers[0].kernel[...]
    )
    one = nnx.jit(nnx.grad(squared_error))
    for _ in range(2):
        assert_close(per_example(X), np.stack([one(own, x)["layers"][0]["kernel"][...] for x in X]), atol=1e-5)
