"""Compiled code raises where the same ops would without compiling, and then has changed no variable."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, in_racing_threads

TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)
# By name: a function of a table and two integers, a good value of those and a bad one, and what is raised.
CHECKED = {
    "read": (lambda x, i: x[i], -4, 4, IndexError),
    "read from the end": (lambda x, i: x[0, i], -2, -3, IndexError),
    "write": (lambda x, i: x.at[i].set(0.0), 3, 4, IndexError),
    "add": (lambda x, i: x.at[i].add(1.0), 3, -5, IndexError),
    "along an axis": (lambda x, i: ua.take_along_axis(x, i[None], axis=0), 3, 4, IndexError),
    "segment_sum": (lambda x, i: ua.segment_sum(x[:2], i, 3), 2, -1, IndexError),
    "segment_max": (lambda x, i: ua.segment_max(x[:2], i, 1), 0, 1, IndexError),
    "label": (lambda x, i: ua.nn.sparse_softmax_cross_entropy_with_logits(labels=i, logits=x.T), 3, 4, IndexError),
    "quotient": (lambda x, i: (7 // i).astype(ua.float32), 2, 0, ValueError),
    "remainder": (lambda x, i: (7 % i).astype(ua.float32), 2, 0, ValueError),
    "power": (lambda x, i: (2**i).astype(ua.float32), 2, -1, ValueError),
}
COMPILED = {
    "function": ua.function,
    "nested": lambda f: ua.function(lambda i: ua.function(f)(i)),
    "scan": lambda f: lambda i: ua.scan(lambda _, j: (None, f(j)), None, ua.stack([i, ua.ones_like(i)]))[1][0],
    "cond": lambda f: lambda i: ua.cond(True, f, lambda j: f(ua.ones_like(j)), i),
    "while_loop": lambda f: lambda i: ua.while_loop(lambda s: s[0] < 1, lambda s: (1, f(i)), (0, 0.0))[1],
    "bounded loop": lambda f: ua.function(
        lambda i: ua.while_loop(lambda s: s[0] < 1, lambda s: (1, f(i)), (0, 0.0), max_iterations=2)[1]
    ),
    "recompute_grad": lambda f: ua.function(ua.recompute_grad(f)),
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_bad_value_raises_and_changes_nothing(name):
    f, good, bad, error = CHECKED[name]
    total, calls = ua.Variable(0.0), ua.Variable(0)

    @ua.function
    def step(x, i):
        calls.assign_add(1)
        return total.assign_add(ua.sum(f(x, i))).read_value()

    expected = ua.sum(f(ua.asarray(TABLE), ua.asarray([good] * 2))).item()
    assert step(TABLE, np.int32([good] * 2)).item() == pytest.approx(expected)
    with pytest.raises(error, match=r"compiled code, at .*test_failures.py:\d+") as raised:
        step(TABLE, np.int32([good, bad])).item()
    assert isinstance(raised.value, ua.errors.Error)
    assert (total.item(), calls.item()) == (pytest.approx(expected), 1)
    assert step(TABLE, np.int32([good] * 2)).item() == pytest.approx(2 * expected)


@pytest.mark.parametrize("name", COMPILED)
def test_every_kind_of_body_raises(name):
    calls, table = ua.Variable(0), ua.asarray(TABLE)
    f = COMPILED[name](lambda i: (calls.assign_add(1), table[i, 0])[1])
    with pytest.raises(ua.errors.OutOfRangeError, match="size 4"):
        f(ua.asarray(2) * 2).item()
    assert calls.item() == 0
    assert f(ua.asarray(3)).item() == 6


@pytest.mark.parametrize("wrap", [lambda f: f, ua.function], ids=["immediate", "traced"])
def test_only_what_runs_can_fail(wrap):
    table = ua.asarray(TABLE)
    guarded = wrap(ua.vmap(lambda i: ua.cond(i < 4, lambda: table[i, 1], lambda: -1.0)))
    assert guarded(ua.asarray([3, 9])).tolist() == [7, -1]
    with pytest.raises(ua.errors.OutOfRangeError):
        guarded(ua.asarray([3, -9])).tolist()


def test_a_loop_ends_at_its_first_failure():
    x = ua.ones(3)
    with pytest.raises(ua.errors.OutOfRangeError):
        ua.while_loop(lambda i: x[i] != 0, lambda i: i + 1, 0).item()
    with pytest.raises(ua.errors.OutOfRangeError):
        ua.function(lambda i: ua.while_loop(lambda y: y != 0, lambda y: y - 1, x[i]))(np.int32(3)).item()
    with pytest.raises(ua.errors.FailedPreconditionError, match="max_iterations"):
        ua.function(lambda i: ua.while_loop(lambda i: x[i] != 0, lambda i: i + 1, i, max_iterations=1))(
            np.int32(0)
        ).item()


@pytest.mark.parametrize("rows", [4, 300_000])
def test_a_write_out_of_range_keeps_the_table(rows):
    table = ua.Variable(ua.ones((rows, 2)))
    put = ua.function(lambda i: table.__setitem__(i, 0.0))
    with pytest.raises(ua.errors.OutOfRangeError):
        put(np.array([0, rows]))
        table.numpy()
    assert (table.numpy() == 1).all()


def test_a_size_that_the_trace_does_not_know_is_checked_too():
    specs = [ua.TensorSpec([None, None]), ua.TensorSpec([None], ua.int32)]
    loss = ua.function(
        lambda x, i: ua.nn.sparse_softmax_cross_entropy_with_logits(labels=i, logits=x), input_signature=specs
    )
    assert_close(loss(np.zeros((1, 3), np.float32), np.int32([2])), [np.log(3)])
    with pytest.raises(ua.errors.OutOfRangeError):
        loss(np.zeros((1, 2), np.float32), np.int32([2])).numpy()


def test_a_gradient_tests_no_index_again():
    lookup = ua.function(lambda x, i: x[i])
    step = ua.function(ua.grad(lambda x, i: ua.sum(lookup(x, i) * x[i])))
    assert str(step.graph(TABLE, np.int32([1, 2]))).count("= Require") == 1


def test_jax_code_keeps_jaxs_values():
    f, x, i = lambda x, i: (x[i], x.at[i].set(0.0), i // (i - 9)), jnp.asarray(TABLE), jnp.int32([9])
    assert_close(ua.function(ua.from_jax(f))(x, i), f(x, i))


def test_a_function_that_indexes_can_be_exported_and_still_raises_outside_jax():
    lookup, i = ua.function(lambda x, i: x[i]), np.int32([1])
    assert_close(lookup(TABLE, i), TABLE[i])
    assert_close(jax.export.export(jax.jit(ua.to_jax(lookup)))(TABLE, i).call(TABLE, i), TABLE[i])
    with pytest.raises(ua.errors.OutOfRangeError):
        lookup(TABLE, i + 3).numpy()


@pytest.mark.parametrize("name", ["scan", "cond", "while_loop"])
def test_a_body_loses_no_update_between_threads(name):
    count = ua.Variable(0)
    f = COMPILED[name](lambda i: (count.assign_add(i), 0.0)[1])
    f(ua.asarray(1))
    each = count.item()
    in_racing_threads(lambda: [f(ua.asarray(1)) for _ in range(25)], 4)
    assert count.item() == 101 * each


def test_an_empty_batch_has_its_shared_result(run):
    def f(b):
        return ua.vmap(lambda a, b: (a, b * b), (0, None), (0, None))(ua.ones(0), b)[1]

    assert_close(run(ua.value_and_grad(f), ua.asarray(3.0)), (9, 6))
