"""`ua.Optimizer(..., loss_scale=...)`."""

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import assert_close, to_numpy


@pytest.mark.parametrize(("loss_scale", "learned"), [(None, 0), (2.0**15, -1), ("dynamic", -1)])
def test_a_gradient_too_small_for_float16_survives(backend, loss_scale, learned):
    w = ua.Variable(0.0)
    optimizer = ua.Optimizer(optax.sgd(1e8), w, loss_scale=loss_scale)

    def step(x):
        with ua.GradientTape() as tape:
            loss = optimizer.scale_loss((w.astype(ua.float16) * x).astype(ua.float32) * 1e-8)
        optimizer.apply_gradients(tape.gradient(loss, w))

    backend(step)(np.ones((), np.float16))
    assert_close(w, learned, rtol=1e-2)


def test_optax_sees_the_gradients_without_the_scale():
    w = ua.Variable([0.0, 0.0])
    optimizer = ua.Optimizer(optax.chain(optax.clip(2.0), optax.sgd(1.0)), w, loss_scale=64)
    optimizer.apply_gradients(ua.grad(lambda w: optimizer.scale_loss(w @ np.float32([1, 3])))(w))
    assert w.tolist() == [-1, -2]
    assert optimizer.scale_loss(ua.asarray(2048, dtype=ua.float16)) == 2**17


@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.parametrize(("loss_scale", "after"), [("dynamic", 2**14), (8, 8)])
def test_a_step_that_is_not_finite_changes_only_the_scale(backend, bad, loss_scale, after):
    weights = [ua.Variable(1.0), ua.Variable([1.0, 1.0])]
    optimizer = ua.Optimizer(optax.adamw(0.1), weights, loss_scale=loss_scale)
    step = backend(optimizer.apply_gradients)
    step([1.0, np.ones(2)])
    before = to_numpy(jax.tree.leaves((weights, optimizer.state)))
    step([1.0, np.array([1, bad])])
    assert_close(jax.tree.leaves((weights, optimizer.state)), before, rtol=0, atol=0)
    assert optimizer.loss_scale == after


def test_a_dynamic_scale_doubles_after_2000_good_steps_in_a_row():
    optimizer = ua.Optimizer(optax.sgd(0.0), ua.Variable(0.0), loss_scale="dynamic")
    scales = lambda gradients: ua.scan(
        lambda _, g: (optimizer.apply_gradients(g), optimizer.loss_scale), None, gradients
    )[1]
    found = scales(np.float32([1] * 10 + [np.inf] + [1] * 2001)).tolist()
    assert found == [2**15] * 10 + [2**14] * 2000 + [2**15] * 2
    assert scales(np.full(300, np.nan, np.float32))[-1] > 0


@pytest.mark.parametrize("loss_scale", ["auto", 0, -1.0, np.inf, np.nan, 1e39, True, [2]])
def test_other_scales_are_refused(loss_scale):
    with pytest.raises(ua.errors.InvalidArgumentError, match="loss_scale must be"):
        ua.Optimizer(optax.sgd(1.0), ua.Variable(0.0), loss_scale=loss_scale)
