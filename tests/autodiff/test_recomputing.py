"""What `recompute_grad` returns has the gradients that it has without it."""

import pytest

import unified_api as ua
from tests.support import assert_close


def an_activation(x):
    h = x * 2
    return [(h**2).sum(), h]


def states_of_a_recurrence(x):
    hidden, h, states = x, x, []
    for _ in range(5):
        hidden = ua.sin(hidden) + h
        h = ua.tanh(hidden)
        states.append(h)
    return states


def parts_of_one_op(x):
    a, b = ua.unstack(ua.sin(x))
    return [a, a * b, x, a, ua.sum(x > 0)]


@pytest.mark.parametrize("block", [an_activation, states_of_a_recurrence, parts_of_one_op])
@pytest.mark.parametrize("inner", [lambda f: f, ua.function], ids=["inline", "called"])
def test_every_result_gets_its_whole_gradient(block, inner, run):
    def program(f, x):
        with ua.GradientTape() as tape:
            tape.watch(x)
            results = [y for y in f(x) if y.dtype == x.dtype and (y.shape != x.shape or block is not parts_of_one_op)]
            total = sum(ua.sum(ua.cos(y)) for y in results)
        return tape.gradient(total, [x, *results])

    x = ua.asarray([0.5, 1.0])
    assert_close(run(program, inner(ua.recompute_grad(block)), x), program(block, x))


def test_many_results_are_recomputed_in_linear_time():
    def sines(f):
        x = ua.asarray([0.5, 1.0])
        with ua.LoggingDevice() as logger:
            ua.grad(lambda x: ua.sum(f(x)[-1]))(x)
        return sum(op_type == "Sin" for op_type, *_ in logger.log)

    assert sines(ua.recompute_grad(states_of_a_recurrence)) < 4 * sines(states_of_a_recurrence)


def test_effects_happen_once_in_several_stages(run, capsys):
    calls = ua.Variable(0)

    def block(x):
        ua.print("block")
        calls.assign_add(1)
        return an_activation(ua.cond(True, lambda: (ua.print("branch"), x)[1], lambda: x))

    assert_close(run(ua.grad(lambda x: ua.recompute_grad(block)(x)[0]), ua.asarray([1.0])), [8])
    assert calls.item() == 1
    assert sorted(capsys.readouterr().out.split()) == ["block", "branch"]
