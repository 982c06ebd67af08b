"""`check_gradients` on plain JAX functions."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import unified_api as ua
from tests.explain.support import line_marked

X = np.float32([0.5, -0.3])


def cube_by_vjp(factor):
    @jax.custom_vjp
    def cube(x):
        return x**3

    cube.defvjp(lambda x: (x**3, x), lambda x, g: (factor * g * x**2,))
    return cube


def cube_by_jvp(factor):
    @jax.custom_jvp
    def cube(x):
        return x**3

    cube.defjvps(lambda t, y, x: factor * t * x**2)
    return cube


@pytest.mark.parametrize("make", [cube_by_vjp, pytest.param(cube_by_jvp, marks=pytest.mark.slow)])
def test_a_wrong_custom_rule_is_named(make):
    def loss(x, cube):
        y = cube(x)  # the call
        # The softmax stops a gradient inside, which must not excuse the rule.
        return jnp.sum(jnp.tanh(y) * jax.nn.softmax(x))

    report = ua.check_gradients(loss, X, jax.tree_util.Partial(make(2)))
    assert (report.ok, report.culprit, report.line) == (False, "cube", line_marked("the call"))
    assert report.rows[0].immediate_error < 1e-5 < 0.01 < report.rows[0].differences_error
    assert ua.check_gradients(loss, X, jax.tree_util.Partial(make(3))).ok


@pytest.mark.slow
def test_a_wrong_rule_inside_a_scan_is_named():
    cube = cube_by_vjp(2)

    def step(total, x):
        return total + cube(x), None  # in the loop

    report = ua.check_gradients(lambda x: lax.scan(step, 0.0, x)[0], X)
    assert (report.culprit, report.line) == ("cube", line_marked("in the loop"))


@pytest.mark.slow
def test_a_rule_that_is_wrong_only_at_second_order():
    @jax.custom_jvp
    def sine(x):
        return jnp.sin(x)

    sine.defjvps(lambda t, y, x: t * jnp.cos(lax.stop_gradient(x)))
    assert ua.check_gradients(sine, X).ok
    assert ua.check_gradients(sine, X, order=2).culprit == "sine"


def test_the_line_of_a_nan_that_only_jax_has():
    def guarded(x):
        root = jnp.sqrt(x)  # the root
        return jnp.where(x > 0, root, 0).sum()

    report = ua.check_gradients(jax.jit(guarded), X)
    assert report.ok and report.rows[0].verdict == "NaN in JAX"
    assert report.line == line_marked("the root") and "jnp.sqrt(x)" in str(report)


@pytest.mark.slow
def test_the_line_of_a_nan_that_all_have():
    def length(x):
        squares = jnp.sum(x**2)
        return jnp.sqrt(squares)  # the cusp

    report = ua.check_gradients(length, 0 * X)
    assert (report.ok, report.line) == (False, line_marked("the cusp"))


@pytest.mark.slow
def test_a_model_with_dropout_and_int64_labels_passes():
    key = jax.random.key(0)
    model = eqx.nn.Sequential([eqx.nn.Linear(2, 4, key=key), eqx.nn.Dropout(0.3)])
    report = ua.check_gradients(lambda m, x, i: jax.nn.log_softmax(m(x, key=key))[i].sum(), model, X, np.array([0, 3]))
    assert {row.verdict for row in report.rows} == {"ok"} and len(report.rows) == 3
    assert all(row.immediate_error is not None for row in report.rows)


@pytest.mark.slow
def test_jax_is_left_out_where_it_cannot_differentiate():
    report = ua.check_gradients(lambda a: lax.while_loop(lambda x: x < 4, lambda x: x * a, a), 1.5)
    assert report.ok and "JAX was left out" in str(report)


def test_an_error_is_that_of_the_kind_of_function_it_is():
    with pytest.raises(TypeError, match="cannot reshape"):
        ua.check_gradients(lambda x: jnp.reshape(jnp.sin(x), (3,)), X)
    with pytest.raises(ua.errors.InvalidArgumentError):
        ua.check_gradients(lambda x: ua.reshape(x, (3,)), X)
    with pytest.raises(TypeError, match="cut its gradient"):
        ua.check_gradients(lambda x: ua.sum(x) + np.asarray(x).sum(), ua.asarray(X))
