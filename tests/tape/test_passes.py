"""The careful pass is paid for only where it is needed, and a gradient only for the records on its path."""

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import across_hand_overs, assert_close, counted, needs_host
from unified_api.tape import backward

guarded_root = ua.grad(lambda x: ua.sum(ua.where(x != -1, ua.sqrt(x), 0)))


def test_the_careful_program_is_compiled_only_when_the_plain_one_fails():
    slope, fine, guarded = ua.function(guarded_root), ua.asarray([1.0, 4.0, 16.0]), ua.asarray([-1.0, 4.0, 16.0])
    assert counted(lambda: assert_close(slope(fine), [0.5, 0.25, 0.125])).compilations == 1
    assert counted(lambda: assert_close(slope(guarded), [0, 0.25, 0.125])).compilations == 1
    assert counted(lambda: [assert_close(slope(x)[1], 0.25) for x in (guarded, fine)]).compilations == 0


def test_steps_that_nobody_reads_go_on_from_the_careful_result():
    w = ua.Variable([1.0, 1.0])
    step = ua.function(lambda x: w.assign_sub(ua.grad(lambda w: ua.sum(ua.where(x > 0, w * ua.log(x), 0)))(w)))
    for x in ([np.e, np.e], [np.e, -1.0], [np.e, np.e]):
        step(ua.asarray(x))
    assert_close(w, [-2, -1])


@needs_host
def test_a_compiled_step_turns_careful_when_its_data_need_it():
    batches = iter([[1.0, 4.0]] * 4 + [[-1.0, 4.0]])
    *_, before, last = across_hand_overs(lambda: guarded_root(ua.asarray(next(batches))))
    assert_close([before, last], [[0.5, 0.25], [0, 0.25]])


def test_both_passes_inside_a_users_jit_give_the_careful_answer():
    assert_close(jax.jit(lambda x: ua.function(guarded_root)(x).jax())(np.float32([-1, 4])), [0, 0.25])


def test_each_gradient_of_a_persistent_tape_goes_through_its_own_records_alone(monkeypatch):
    visited, propagate = [], backward.propagate
    monkeypatch.setattr(backward, "propagate", lambda *args: visited.append(len(args[1].nodes)) or propagate(*args))
    x = ua.Variable([1.0, 2.0])
    with ua.GradientTape(persistent=True) as tape:
        losses = [ua.sum(x * x) * factor for factor in range(300)]
    assert_close([tape.gradient(loss, x) for loss in losses], [[2.0 * n, 4.0 * n] for n in range(300)])
    assert sum(visited) < 40 * 300


@needs_host
@pytest.mark.parametrize("reads", ["never", "now and then", "always"])
def test_a_transformer_with_adamw_is_compiled_once(reads):
    rng = np.random.default_rng(0)
    table, *matrices = weights = [ua.Variable(rng.normal(size=(16, 16)).astype("f") / 4) for _ in range(7)]
    optimizer = ua.Optimizer(optax.adamw(1e-3), weights)

    def train():
        for step in range(500):
            ids = rng.integers(0, 16, (2, 5))
            with ua.GradientTape() as tape:
                x = table[ids[:, :-1]]
                for mixing, up, down in (matrices[:3], matrices[3:]):
                    heads = (ua.nn.layer_norm(x) @ mixing).reshape(2, 4, 2, 8)
                    x = x + ua.nn.dot_product_attention(heads, heads, heads, is_causal=True).reshape(2, 4, 16)
                    x = x + ua.nn.gelu(x @ up) @ down
                loss = ua.nn.sparse_softmax_cross_entropy_with_logits(logits=x @ table.T, labels=ids[:, 1:]).mean()
            optimizer.apply_gradients(tape.gradient(loss, weights))
            if reads == "always" or (reads == "now and then" and step % 7 == 0):
                loss.item()

    ua.clear_caches()
    with ua.use_context(ua.ImmediateContext()):
        assert counted(train).compilations == 1
