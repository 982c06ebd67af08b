"""Training that is saved, and resumed in a new process, against training straight through."""

import contextlib
import json
import os

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.checkpoints.support import output_of, read_all, start_python

MODES = ("function", "unfused", "fused")


def build(seed):
    generator = ua.random.Generator(seed)
    model = {"w": ua.Variable(generator.normal((3, 2)))}
    optimizer = ua.Optimizer(optax.adam(0.1), model)
    return {"model": model, "optimizer": optimizer, "generator": generator, "step": 0}


def train(mode, seed, until, restore_from=None, save_to=None):
    unfused = ua.use_context(ua.ImmediateContext(fuse=False))
    with unfused if mode == "unfused" else contextlib.nullcontext():
        state = build(seed)
        if restore_from:
            state = ua.restore_checkpoint(restore_from, state)

        def step():
            x = state["generator"].normal((8, 3))
            with ua.GradientTape() as tape:
                loss = ua.mean((x @ state["model"]["w"]) ** 2)
            state["optimizer"].apply_gradients(tape.gradient(loss, state["model"]))
            return loss

        run = ua.function(step) if mode == "function" else step
        losses = [run().item() for _ in range(state["step"], until)]
        if save_to:
            ua.save_checkpoint(save_to, {**state, "step": until})
        return losses


@pytest.fixture(scope="module")
def interrupted_losses(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    before = {mode: train(mode, seed=0, until=3, save_to=folder / mode) for mode in MODES}
    program = """
        import json, sys
        from tests.checkpoints.test_training import MODES, train
        print(json.dumps({m: train(m, seed=1, until=6, restore_from=f"{sys.argv[1]}/{m}") for m in MODES}))
    """
    same_hardware = {"JAX_PLATFORMS": os.environ.get("JAX_PLATFORMS", "")}
    if jax.config.jax_default_matmul_precision:
        same_hardware["JAX_DEFAULT_MATMUL_PRECISION"] = jax.config.jax_default_matmul_precision
    after = json.loads(output_of(start_python(program, folder, **same_hardware)))
    return {mode: before[mode] + after[mode] for mode in MODES}


@pytest.mark.parametrize("mode", MODES)
def test_resumed_training_gives_the_same_losses(interrupted_losses, mode):
    tolerance = 1e-5 if mode == "fused" else 0
    np.testing.assert_allclose(interrupted_losses[mode], train(mode, seed=0, until=6), rtol=tolerance)


def test_the_names_of_optimizer_and_generator_state(path):
    """Saved checkpoints depend on these names, and so on the shape of each `state`."""
    ua.save_checkpoint(path, build(0))
    optimizer = ["optimizer/0/count", "optimizer/0/mu/w", "optimizer/0/nu/w"]
    assert list(read_all(path)) == ["generator", "model/w", *optimizer, "step"]


def test_a_compiled_function_sees_restored_values(path):
    w = ua.Variable(1.0)
    doubled = ua.function(lambda: 2 * w)
    ua.save_checkpoint(path, w)
    w.assign(5.0)
    assert doubled().item() == 10
    ua.restore_checkpoint(path, w)
    assert doubled().item() == 2


@pytest.mark.parametrize("call", [ua.save_checkpoint, ua.restore_checkpoint])
def test_checkpoints_are_refused_inside_a_trace(path, call):
    w = ua.Variable(1.0)
    ua.save_checkpoint(path, w)
    with pytest.raises(ua.errors.FailedPreconditionError):
        ua.function(lambda: call(path, w))()


def test_the_state_of_a_weight_that_was_thawed_waits_for_it(path):
    def build():
        weights = [ua.Variable(1.0), ua.Variable(1.0, trainable=False)]
        return {"weights": weights, "optimizer": ua.Optimizer(optax.adam(0.1), weights)}

    def train(run, gradients):
        run["weights"][1].trainable = True
        for gradient in gradients:
            run["optimizer"].apply_gradients([1.0, gradient])
        return [w.item() for w in run["weights"]]

    straight = build()
    train(straight, [1.0, 2.0])
    ua.save_checkpoint(path, straight)
    ua.save_checkpoint(path, ua.restore_checkpoint(path, build()))
    assert train(ua.restore_checkpoint(path, build()), [-1.0]) == train(straight, [-1.0])


def test_a_dynamic_loss_scale_is_saved_and_may_be_taken_up_midway(path):
    def build(loss_scale):
        return {"optimizer": ua.Optimizer(optax.adam(0.1), ua.Variable(1.0), loss_scale=loss_scale)}

    ua.save_checkpoint(path, build(None))
    run = ua.restore_checkpoint(path, build("dynamic"))
    run["optimizer"].apply_gradients(float("inf"))
    ua.save_checkpoint(path, run)
    assert ua.restore_checkpoint(path, build("dynamic"))["optimizer"].loss_scale == 2**14
    assert ua.restore_checkpoint(path, build(8))["optimizer"].loss_scale == 8
