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
