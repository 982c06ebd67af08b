"""A gradient function may assign to variables and draw, and does in compiled code what it does in Python."""

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close


class Hook:
    """Notes the last gradient, the sum of all, and how many there were."""

    def __init__(self):
        self.notes = [ua.Variable(0.0, trainable=False) for _ in range(2)] + [ua.Variable(0)]

    def __call__(self, x):
        def note(g):
            last, total, count = self.notes
            last.assign(ua.sum(g))
            total.assign_add(last)
            count.assign_add(1)
            return g

        return ua.custom_gradient(lambda x: (x, note))(x)


def twice_in_python(f):
    return lambda x: f(f(x))


TWICE = {
    "inline": twice_in_python,
    "function": lambda f: twice_in_python(ua.function(f)),
    "recompute_grad": lambda f: twice_in_python(ua.recompute_grad(f)),
    "cond": lambda f: twice_in_python(lambda x: ua.cond(x > 0, f, lambda x: f(f(x)), x)),
    "scan": lambda f: lambda x: ua.scan(lambda x, _: (f(x), None), x, length=2)[0],
    "while_loop": lambda f: (
        lambda x: ua.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1])), (0, x), max_iterations=5)[1]
    ),
}


@pytest.mark.parametrize("twice", TWICE.values(), ids=TWICE)
def test_a_hook_sees_each_gradient_once_and_in_order(twice, backend):
    hook = Hook()
    f = twice(lambda x: 3 * hook(x))
    slope = backend(ua.grad(f))
    # Enough calls for a backward pass that recurs to be remembered.
    for _ in range(20):
        assert slope(ua.asarray(1.0)) == 9
    assert_close(hook.notes, [9, 20 * 12, 40])
    backend(f)(ua.asarray(1.0))
    assert hook.notes[2] == 40


def test_a_hook_runs_once_where_a_gradient_needs_masks(run):
    hook = Hook()
    guarded = ua.function(lambda x: ua.sum(ua.where(x > 0, hook(ua.sqrt(x)), 0)))
    assert_close(run(ua.grad(guarded), ua.asarray([-1.0, 4.0])), [0, 0.25])
    assert_close(hook.notes, [1, 1, 1])


def test_a_gradient_function_reads_a_variable_when_it_runs(run):
    scale = ua.Variable(1.0, trainable=False)
    scaled = ua.custom_gradient(lambda x: (x, lambda g: g * scale))

    def program(x):
        with ua.GradientTape() as tape:
            tape.watch(x)
            y = scaled(x)
        scale.assign(5.0)
        return tape.gradient(y, x)

    assert run(program, ua.asarray(1.0)) == 5


def test_a_gradient_function_draws_what_it_would_in_python(run):
    noisy = ua.grad(ua.custom_gradient(lambda x: (x, lambda g: g + ua.random.normal(()))))
    ua.random.seed(0)
    expected = [1 + ua.random.normal(()) for _ in range(2)]
    ua.random.seed(0)
    assert_close(run(lambda x: [noisy(x), noisy(x)], ua.asarray(1.0)), expected)


def test_a_bad_index_in_a_gradient_function_raises(run):
    picking = lambda x, i: ua.custom_gradient(lambda x: (x, lambda g: g * g[i]))(x).sum()
    with pytest.raises(ua.errors.OutOfRangeError):
        run(ua.grad(picking), ua.ones(2), ua.asarray(2))


def test_a_hook_sees_every_row_of_a_jacobian():
    hook = Hook()
    assert_close(ua.jacrev(hook)(ua.ones(20)), np.eye(20))
    assert_close(ua.function(ua.jacrev(hook))(ua.ones(2)), np.eye(2))
    assert hook.notes[2] == 22


def test_where_passes_run_at_once_a_hook_cannot_assign():
    hook, x = Hook(), ua.ones(20)
    for gradient in (
        ua.grad(lambda x: ua.sum(ua.vmap(hook)(x))),
        ua.function(ua.jacrev(hook)),
        lambda x: jax.grad(ua.to_jax(lambda x: ua.sum(hook(x))))(x.jax()),
    ):
        with pytest.raises(ua.errors.UnimplementedError, match="change"):
            gradient(x)
    assert hook.notes[2] == 0
