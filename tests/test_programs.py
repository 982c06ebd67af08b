"""Short real programs, in all three modes."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import unified_api as ua
from examples import digits
from tests.support import assert_close

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(8, 3)).astype(np.float32), RNG.normal(size=(8, 1)).astype(np.float32)
PARAMETERS = [RNG.normal(size=shape).astype(np.float32) / 2 for shape in [(3, 4), (4,), (4, 1)]]


def network(xp, parameters, x):
    w, bias, readout = parameters
    return xp.tanh(x @ w + bias) @ readout


def error(xp, parameters, x, y):
    return xp.mean((network(xp, parameters, x) - y) ** 2)


@pytest.mark.parametrize("prepare", [lambda step: step, ua.function], ids=["immediate", "function"])
def test_digits(prepare):
    result = digits.train("digits", prepare, epochs=20)
    assert result.accuracy >= 0.96 and result.difference_from_jax < 1e-5


def test_gradient_penalty(run):
    critic = ua.variables(PARAMETERS)

    def program(x):
        with ua.GradientTape() as outer:
            with ua.GradientTape() as inner:
                inner.watch(x)
                score = network(ua, critic, x)
            penalty = ua.mean((ua.linalg.vector_norm(inner.gradient(score, x), axis=1) - 1) ** 2)
        return outer.gradient(penalty, critic)

    def penalty(parameters):
        slopes = jax.grad(lambda x: network(jnp, parameters, x).sum())(X)
        return jnp.mean((jnp.linalg.norm(slopes, axis=1) - 1) ** 2)

    assert_close(run(program, ua.asarray(X)), jax.jit(jax.grad(penalty))(PARAMETERS), 1e-4)


def test_physics_informed_loss(run):
    def residual(t, xp, parameters):
        laplacian = lambda point: xp.linalg.trace(t.hessian(lambda p: network(xp, parameters, p)[0])(point))
        return xp.mean((t.vmap(laplacian)(X) - Y[:, 0]) ** 2)

    expected = jax.jit(jax.grad(lambda p: residual(jax, jnp, p)))(PARAMETERS)
    assert_close(run(ua.grad(lambda p: residual(ua, ua, p)), PARAMETERS), expected, 1e-4)


def test_maml_step(run):
    weights = ua.variables(PARAMETERS)

    def program():
        with ua.GradientTape() as outer:
            with ua.GradientTape() as inner:
                support = error(ua, weights, X[:4], Y[:4])
            adapted = [w - 0.1 * g for w, g in zip(weights, inner.gradient(support, weights), strict=True)]
            query = error(ua, adapted, X[4:], Y[4:])
        return outer.gradient(query, weights)

    def after_adapting(parameters):
        slopes = jax.grad(lambda p: error(jnp, p, X[:4], Y[:4]))(parameters)
        return error(jnp, [w - 0.1 * g for w, g in zip(parameters, slopes, strict=True)], X[4:], Y[4:])

    assert_close(run(program), jax.jit(jax.grad(after_adapting))(PARAMETERS), 1e-4)


def test_per_example_gradients_of_variables(run):
    weights = ua.variables(PARAMETERS)

    def of_one(x, y):
        with ua.GradientTape() as tape:
            loss = error(ua, weights, x, y)
        return tape.gradient(loss, weights)

    expected = jax.jit(jax.vmap(jax.grad(lambda p, x, y: error(jnp, p, x, y)), (None, 0, 0)))(PARAMETERS, X, Y)
    assert_close(run(ua.vmap(of_one), X, Y), expected, 1e-4)


def test_float16_training_with_loss_scaling(backend):
    weights, scale = ua.variables(PARAMETERS), ua.Variable(2.0**20, trainable=False)
    optimizer = ua.Optimizer(optax.sgd(0.1, momentum=0.5), weights)

    def back_off():
        scale.assign(scale / 4)

    @backend
    def step(x, y):
        with ua.GradientTape() as tape:
            half = [ua.astype(w, ua.float16) for w in weights]
            loss = ua.astype(error(ua, half, x, y), ua.float32)
            scaled = loss * scale
        gradients = [g / scale for g in tape.gradient(scaled, weights)]
        finite = ua.all(ua.stack([ua.all(ua.isfinite(g)) for g in gradients]))
        ua.cond(finite, lambda: optimizer.apply_gradients(gradients), back_off)
        return loss

    for _ in range(20):
        step(X, Y)
    skipped = round(np.log2(2.0**20 / scale.item()) / 2)
    assert 0 < skipped < 5
    expected, velocities = PARAMETERS, [0, 0, 0]
    in_float32 = jax.jit(jax.grad(lambda p: error(jnp, p, X, Y)))
    for _ in range(20 - skipped):
        velocities = [0.5 * v + g for v, g in zip(velocities, in_float32(expected), strict=True)]
        expected = [w - 0.1 * v for w, v in zip(expected, velocities, strict=True)]
    assert_close(weights, expected, rtol=0, atol=2 * np.finfo(np.float16).eps)


def test_a_float64_fit_by_scipy(backend):
    times = np.linspace(0, 2, 20)
    observed = 3 * np.exp(-1.25 * times)
    objective = backend(ua.value_and_grad(lambda p: ua.sum((p[0] * ua.exp(-p[1] * times) - observed) ** 2)))
    fit = scipy.optimize.minimize(objective, np.ones(2), jac=True, method="BFGS", options={"gtol": 1e-11})
    assert_close(fit.x, [3, 1.25], rtol=1e-10, atol=0)


def test_a_flax_model(backend):
    from flax import nnx

    class Normalized(nnx.Module):
        def __init__(self, rngs):
            self.first, self.norm = nnx.Linear(3, 8, use_bias=False, rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
            self.dropout, self.last = nnx.Dropout(0.25, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)

        def __call__(self, x):
            return self.last(self.dropout(nnx.relu(self.norm(self.first(x)))))

    graph, parameters, rest = nnx.split(Normalized(nnx.Rngs(0)), nnx.Param, ...)

    def loss_of(parameters, rest, x, y):
        model = nnx.merge(graph, parameters, rest, copy=True)
        return jnp.mean((model(x) - y) ** 2), nnx.split(model, nnx.Param, ...)[2]

    weights, state = ua.variables(parameters), ua.variables(rest, trainable=False)
    transform = optax.adam(0.01)
    optimizer = ua.Optimizer(transform, weights)

    @backend
    def step(x, y):
        with ua.GradientTape() as tape:
            loss, after = ua.from_jax(loss_of)(weights, state, x, y)
        optimizer.apply_gradients(tape.gradient(loss, weights))
        ua.assign(state, after)
        return loss

    moments, reference = transform.init(parameters), jax.jit(jax.value_and_grad(loss_of, has_aux=True))
    for _ in range(4):
        (expected, rest), gradients = reference(parameters, rest, X, Y)
        updates, moments = transform.update(gradients, moments)
        parameters = optax.apply_updates(parameters, updates)
        assert_close(step(X, Y), expected, 1e-4)
    assert_close(jax.tree.leaves(weights), jax.tree.leaves(parameters), 1e-4, 1e-5)


def test_an_equinox_model(backend):
    model = eqx.nn.MLP(3, 1, 8, 1, key=jax.random.key(0))
    loss_of = lambda model, x, y: jnp.mean((jax.vmap(model)(x) - y) ** 2)
    trained, transform = ua.variables(model), optax.adamw(0.01)
    optimizer = ua.Optimizer(transform, trained)

    @backend
    def step(trained, x, y):
        with ua.GradientTape() as tape:
            loss = ua.from_jax(loss_of)(trained, x, y)
        optimizer.apply_gradients(tape.gradient(loss, trained))
        return loss

    moments, reference = (
        transform.init(eqx.filter(model, eqx.is_array)),
        eqx.filter_jit(eqx.filter_value_and_grad(loss_of)),
    )
    for _ in range(4):
        expected, gradients = reference(model, X, Y)
        updates, moments = transform.update(gradients, moments, eqx.filter(model, eqx.is_array))
        model = eqx.apply_updates(model, updates)
        assert_close(step(trained, X, Y), expected, 1e-4)
    assert_close(ua.unwrap(trained)(X[0]), model(X[0]), 1e-4)
