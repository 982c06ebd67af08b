"""Whole models and libraries: nothing stays opaque, and the gradient is JAX's."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import unified_api as ua
from benchmarks.jax_models import transformer
from tests.interop.jax_import.support import jax_cannot_differentiate
from tests.support import assert_close

RNG = np.random.default_rng(0)
KEY = jax.random.key(0)


def normal(*shape):
    return RNG.normal(0, 0.5, shape).astype(np.float32)


def parameters_of(model, *inputs):
    return jax.tree.map(lambda x: normal(*x.shape), jax.eval_shape(model.init, KEY, *inputs))


def convolutional():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.relu(nn.BatchNorm(use_running_average=False)(nn.Conv(4, (3, 3))(x)))
            x = nn.avg_pool(nn.ConvTranspose(2, (2, 2), (2, 2))(nn.max_pool(x, (2, 2), (2, 2))), (3, 3), padding="SAME")
            return nn.Dense(3)(nn.Dropout(0.2, deterministic=False)(x.mean(1).reshape(len(x), -1)))

    def loss(parameters, x, labels):
        logits, _ = Network().apply(parameters, x, rngs={"dropout": KEY}, mutable="batch_stats")
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, 3)).mean()

    x = normal(2, 4, 4, 2)
    return loss, parameters_of(Network(), x), x, np.array([0, 2])


def lstm():
    model, x = nn.RNN(nn.OptimizedLSTMCell(4)), normal(2, 5, 3)
    loss = lambda parameters, x, lengths: (model.apply(parameters, x, seq_lengths=lengths, reverse=True) ** 2).mean()
    return loss, parameters_of(model, x), x, np.array([5, 3])


def equinox():
    a, b, c = jax.random.split(KEY, 3)
    layers = eqx.nn.Embedding(7, 4, key=a), eqx.nn.Conv1d(5, 3, 2, key=b), eqx.nn.MLP(9, 2, 4, 1, jax.nn.silu, key=c)
    arrays, rest = eqx.partition(layers, eqx.is_array)

    def loss(arrays, tokens):
        embedding, convolution, mlp = eqx.combine(arrays, rest)
        one = lambda row: mlp(eqx.nn.Dropout(0.3)(convolution(jax.vmap(embedding)(row)), key=KEY).ravel())
        return jax.nn.log_softmax(jax.vmap(one)(tokens))[:, 0].mean()

    return loss, arrays, RNG.integers(0, 7, (2, 5))


def optax_losses():
    def loss(x, y, labels):
        p, losses = jax.nn.softmax(y), optax.losses
        pairwise = (losses.l2_loss, losses.huber_loss, losses.log_cosh, losses.cosine_distance, losses.hinge_loss)
        with_targets = (
            *(losses.softmax_cross_entropy, losses.safe_softmax_cross_entropy, losses.sigmoid_binary_cross_entropy),
            *(losses.sigmoid_focal_loss, losses.kl_divergence, losses.poly_loss_cross_entropy),
        )
        with_labels = losses.softmax_cross_entropy_with_integer_labels, losses.multiclass_sparsemax_loss
        ctc = losses.ctc_loss(x[None], jnp.zeros((1, 4)), jnp.array([[1, 2]]), jnp.zeros((1, 2)))
        parts = [f(x, y) for f in pairwise] + [f(x, p) for f in with_targets] + [f(x, labels) for f in with_labels]
        return sum(part.mean() for part in (*parts, ctc, losses.ntxent(x, labels)))

    return loss, normal(4, 3), normal(4, 3), np.array([0, 1, 1, 0])


MODELS = [lambda: transformer(1, 8, 4, 2, 11), convolutional, lstm, equinox, optax_losses]
NAMES = ["transformer", *[model.__name__ for model in MODELS[1:]]]


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(m, id=n, marks=pytest.mark.slow if at else ())
        for at, (n, m) in enumerate(zip(NAMES, MODELS, strict=True))
    ],
)
def test_a_model_imports_with_nothing_opaque(model):
    loss, parameters, *batch = model()
    expected = jax.jit(jax.value_and_grad(loss))(parameters, *batch)
    weights, imported = ua.variables(parameters), ua.from_jax(loss)
    with jax_cannot_differentiate():
        with ua.GradientTape() as tape:
            value = imported(weights, *batch)
        assert_close((value, tape.gradient(value, weights, unconnected_gradients="zero")), expected, 1e-3, 1e-5)
    assert value.dtype == ua.float32
    assert imported.opaque_parts(weights, *batch) == []


@pytest.mark.slow
def test_diffrax():
    diffrax = pytest.importorskip("diffrax")

    def final(rate):
        term, steps = diffrax.ODETerm(lambda t, y, k: -k * y), diffrax.PIDController(1e-5, 1e-7)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, 2.0, rate, stepsize_controller=steps).ys[0]

    assert_close(ua.value_and_grad(ua.from_jax(final))(ua.asarray(0.5)), (2 * np.exp(-0.5), -2 * np.exp(-0.5)), 1e-4)


@pytest.mark.slow
def test_optimistix():
    optimistix = pytest.importorskip("optimistix")
    root = lambda a: optimistix.root_find(lambda y, a: y * y - a, optimistix.Newton(1e-6, 1e-6), 1.0, a).value
    assert_close(ua.value_and_grad(ua.from_jax(root))(ua.asarray(4.0)), (2, 0.25), 1e-4)
