"""Jacobians by rows and by columns, and the choice between them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close

TIMES = np.linspace(0, 1, 60, dtype=np.float32)
P = np.array([2.0, -1.0, 0.5], np.float32)


def curve(xp, p, times=TIMES):
    return p[0] * xp.exp(p[1] * times) + p[2]


def expected_for(times):
    decay = np.exp(P[1] * times)
    return np.stack([decay, P[0] * times * decay, np.ones_like(times)], axis=1)


def largest_value(function, *args):
    return max(spec.size for spec in ua.function(function).graph(*args).graph.slot_specs)


@pytest.mark.parametrize("name", ["jacfwd", "jacrev"])
def test_trees_aux_and_unused_inputs_agree_with_jax(name, run):
    def program(t, xp, p):
        f = lambda p, q: ({"y": xp.outer(xp.sin(p), p[:2]) * q["a"], "c": xp.ones(2)}, p[0])
        return getattr(t, name)(f, (0, 1), has_aux=True)(p, {"unused": 1.0, "a": 2.0})

    assert_close(run(lambda p: program(ua, ua, p), ua.asarray(P)), jax.jit(lambda p: program(jax, jnp, p))(P))


def test_many_columns_and_complex_values():
    assert_close(ua.jacfwd(ua.sin)(TIMES[:20]), np.diag(np.cos(TIMES[:20])))
    z = np.complex64(1 + 2j)
    assert_close([f(ua.square, holomorphic=True)(z) for f in (ua.jacfwd, ua.jacrev)], [2 * z] * 2)
    assert_close(ua.jacfwd(lambda t: t * z)(1.0), z)
    with pytest.raises(TypeError, match="input must be real"):
        ua.jacfwd(ua.square)(z)


def by_tape(f, **options):
    def program(p):
        with ua.GradientTape() as tape:
            tape.watch(p)
            y = f(p)
        return tape.jacobian(y, p, **options)

    return program


@pytest.mark.parametrize("jacobian", [ua.jacobian, ua.jacrev, ua.jacfwd, by_tape])
@pytest.mark.parametrize("times", [TIMES[5], TIMES[:3], TIMES[:20]], ids=["scalar", "few", "many"])
def test_a_complex_function_of_a_real_input_keeps_its_imaginary_part(jacobian, times, run):
    found = run(jacobian(lambda x: ua.exp(1j * x * times)), ua.asarray(0.3))
    assert_close(found, 1j * times * np.exp(0.3j * times))


def test_complex_hessians_and_batches_of_real_inputs():
    assert_close(ua.hessian(lambda x: ua.exp(2j * x))(0.3), -4 * np.exp(0.6j))
    x = ua.Variable(P[:, None])
    with ua.GradientTape() as tape:
        y = ua.exp(1j * x)
    assert_close(tape.batch_jacobian(y, x), 1j * np.exp(1j * P)[:, None, None])


def test_a_tape_takes_complex_by_complex_only_where_one_number_is_the_slope():
    z = np.complex64([1 + 2j, 0.5j])
    assert_close(by_tape(ua.square)(ua.asarray(z)), np.diag(np.conj(2 * z)))
    with pytest.raises(ua.errors.InvalidArgumentError, match="not holomorphic"):
        by_tape(lambda z: z * z.conj() + 1j * z.imag)(ua.asarray(z))


@pytest.mark.parametrize("jacobian", [ua.jacobian, by_tape])
def test_a_tall_jacobian_needs_no_more_room_than_itself(jacobian):
    times = np.linspace(0, 1, 8000, dtype=np.float32)
    whole = jacobian(lambda p: curve(ua, p, times))
    assert_close(whole(ua.asarray(P)), expected_for(times))
    assert largest_value(whole, ua.asarray(P)) == 8000 * 3


@pytest.mark.parametrize(
    "options", [{"experimental_use_pfor": False}, {"parallel_iterations": 2}, {"parallel_iterations": 100}]
)
def test_the_passes_may_run_a_few_at_a_time(options, run):
    assert_close(run(by_tape(lambda p: curve(ua, p, TIMES[:3]), **options), ua.asarray(P)), expected_for(TIMES[:3]))


def with_rule(rule):
    return ua.custom_gradient(lambda x: (x * 1, rule))


@jax.custom_vjp
def clipping_in_jax(x):
    return x


clipping_in_jax.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))


@pytest.mark.parametrize(
    ("passing", "slope"),
    [
        (with_rule(lambda g: 3 * g), 15),
        (with_rule(lambda g: ua.clip(g, -1, 1)), 1),
        (with_rule(lambda g: np.minimum(g.numpy(), 2)), 2),
        (with_rule(with_rule(lambda g: 100 * g)), 5),
        (with_rule(ua.stop_gradient), 5),
        (lambda x: ua.cond(True, with_rule(lambda g: ua.clip(g, -1, 1)), ua.negative, x), 1),
        (ua.from_jax(clipping_in_jax), 1),
        (ua.from_jax(clipping_in_jax, opaque=True), 1),
    ],
    ids=["linear", "clip", "numpy", "custom inside", "stop_gradient", "in a branch", "jax", "opaque jax"],
)
def test_a_tall_jacobian_is_that_of_reverse_mode_whatever_the_rules(passing, slope):
    assert_close(ua.jacobian(lambda x: 5 * passing(x * ua.ones(20)))(1.0), [slope] * 20)


def test_the_result_has_the_inputs_dtype_in_either_mode():
    wide = ua.asarray(np.ones(20))
    assert [ua.jacobian(lambda x, n=n: x * wide[:n])(ua.ones(())).dtype for n in (2, 20)] == [ua.float32] * 2


def test_empty_jacobians():
    assert ua.jacrev(lambda x: x[:0])(P).shape == (0, 3)
    assert ua.jacfwd(lambda x: ua.sum(x) * ua.ones(2))(P[:0]).shape == (2, 0)


@pytest.mark.parametrize("mix", [lambda x: x - x.mean(0), lambda x: ua.cumsum(x, axis=0), lambda x: x[::-1]])
@pytest.mark.parametrize("batch", [2, 9])
def test_a_batch_jacobian_refuses_examples_that_depend_on_one_another(mix, batch, run):
    def program(x):
        with ua.GradientTape() as tape:
            tape.watch(x)
            y = ua.sin(mix(x))
        return tape.batch_jacobian(y, x)

    with pytest.raises(ua.errors.InvalidArgumentError, match="depends on other examples"):
        run(program, ua.ones((batch, 2)))
