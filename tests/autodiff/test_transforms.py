"""`grad` and kin, Jacobians, forward mode and `vmap`, against their JAX namesakes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close

RNG = np.random.default_rng(0)
W, X, V = (RNG.normal(size=shape).astype(np.float32) for shape in [(3, 2), (4, 3), (3, 2)])


def vector(xp, w, x):
    return xp.tanh(x @ w) * xp.sum(w * w)


def scalar(xp, w, x):
    return xp.sum(vector(xp, w, x) ** 2)


# Each is written once, for `t` as the home of the transforms and `xp` as the array namespace.
PROGRAMS = {
    "grad": lambda t, xp, w, x: t.grad(lambda w, x: scalar(xp, w, x), argnums=(0, -1))(w, x),
    "grad of a pytree, with aux": lambda t, xp, w, x: t.value_and_grad(
        lambda p, *, scale: (scale * scalar(xp, p["w"], p["x"][0]), {"n": xp.sum(p["w"])}), has_aux=True
    )({"w": w, "x": [x], "unused": 1.0}, scale=2.0),
    "vjp": lambda t, xp, w, x: t.vjp(lambda w, x: {"a": vector(xp, w, x), "b": w}, w, x)[1]({"a": x @ w, "b": w}),
    "jvp": lambda t, xp, w, x: t.jvp(lambda w, x: (vector(xp, w, x), xp.ones(2)), (w, x), (V, x)),
    "jacobian": lambda t, xp, w, x: t.jacobian(lambda w, x: (vector(xp, w, x), xp.sum(w)), (0, 1))(w, x),
    "hessian": lambda t, xp, w, x: t.hessian(lambda p: scalar(xp, *p))((w, x)),
    "vmap": lambda t, xp, w, x: t.vmap(lambda w, r: (vector(xp, w, r), w), (None, 1), (-1, None))(w, x.T),
    "vmap of keywords": lambda t, xp, w, x: t.vmap(lambda p, *, r: p["a"] * r + p["b"], ({"a": 0, "b": None},))(
        {"a": x, "b": 2.0}, r=x
    ),
    "vmap of grad": lambda t, xp, w, x: t.vmap(t.grad(lambda w, r: scalar(xp, w, r)), (None, 0))(w, x),
    "grad of vmap": lambda t, xp, w, x: t.grad(lambda w, x: xp.sum(t.vmap(lambda r: scalar(xp, w, r))(x)), (0, 1))(
        w, x
    ),
    "jvp of grad": lambda t, xp, w, x: t.jvp(t.grad(lambda w: scalar(xp, w, x)), (w,), (V,)),
    "grad of jvp": lambda t, xp, w, x: t.grad(lambda w: t.jvp(lambda w: scalar(xp, w, x), (w,), (V,))[1])(w),
    "vmap of jvp of vmap": lambda t, xp, w, x: t.vmap(
        lambda v: t.jvp(lambda w: t.vmap(lambda r: vector(xp, w, r))(x), (w,), (v,))[1]
    )(xp.stack([w, w * w])),
    "grad of hessian": lambda t, xp, w, x: t.grad(lambda w: xp.sum(t.hessian(lambda r: scalar(xp, w, r))(x[0])))(w),
    "nested closures": lambda t, xp, w, x: t.grad(lambda a: a * t.grad(lambda b: a + b)(a))(1.0),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_jax(name, run):
    expected = jax.jit(lambda w, x: PROGRAMS[name](jax, jnp, w, x))(W, X)
    assert_close(run(lambda w, x: PROGRAMS[name](ua, ua, w, x), ua.asarray(W), ua.asarray(X)), expected, 2e-4, 2e-4)


def test_complex_derivatives(run):
    z = np.complex64(1 + 2j)
    assert_close(run(ua.grad(lambda z: z * z * z, holomorphic=True), ua.asarray(z)), 3 * z * z)
    assert_close(run(ua.hessian(lambda z: z * z * z, holomorphic=True), ua.asarray(z)), 6 * z)
    twice = ua.grad(ua.grad(lambda z: z * z * z, holomorphic=True), holomorphic=True)
    assert_close(run(twice, ua.asarray(z)), 6 * z)
    assert_close(run(lambda z: ua.jvp(lambda z: z * z, (z,), (1j,))[1], ua.asarray(z)), 2j * z)


def test_forward_mode_keeps_what_where_discards_out(run):
    guarded = lambda x: ua.where(x > 0, ua.sqrt(x), 0)
    assert_close(run(lambda x: ua.jvp(guarded, (x,), (ua.ones(2),))[1], ua.asarray([-1.0, 4.0])), [0, 0.25])


def test_tape_jacobians(run):
    def program(w, x):
        with ua.GradientTape(persistent=True) as tape:
            tape.watch([w, x, unused := ua.ones(5)])
            y = vector(ua, w, x)
        return tape.jacobian(y, [w, unused], "zero"), tape.batch_jacobian(y, x)

    of_w = jax.jacobian(lambda w: vector(jnp, w, X))(W)
    of_rows = jax.vmap(jax.jacobian(lambda r: vector(jnp, W, r)))(X)
    assert_close(run(program, ua.asarray(W), ua.asarray(X)), ([of_w, np.zeros((4, 2, 5))], of_rows), atol=1e-5)


def test_jacobian_is_one_pass_whatever_its_size():
    def jacobian(x):
        return ua.jacobian(ua.tanh)(x)

    sizes = [len(ua.function(jacobian).graph(ua.ones(n)).graph.nodes) for n in (2, 200)]
    assert sizes[0] == sizes[1]


def test_forward_accumulators_nest_and_follow_variables(run):
    w = ua.Variable(2.0)

    def program(x):
        with ua.ForwardAccumulator(x, 1.0) as outer, ua.ForwardAccumulator([x, w], [1.0, 10.0]) as inner:
            y = x**3 * w
        first = inner.jvp(y)
        return first, outer.jvp(first), inner.jvp(ua.ones(2)), inner.jvp(ua.ones(2), "zero")

    assert_close(run(program, ua.asarray(3.0)), (27 * 2 + 270, 18 * 2 + 270, None, [0, 0]))


def test_forward_over_reverse(run):
    def program(w):
        with ua.ForwardAccumulator(w, V) as accumulator:
            with ua.GradientTape() as tape:
                tape.watch(w)
                y = scalar(ua, w, X)
            g = tape.gradient(y, w)
        return accumulator.jvp(g)

    assert_close(run(program, ua.asarray(W)), jax.jvp(jax.grad(lambda w: scalar(jnp, w, X)), (W,), (V,))[1], 2e-4)


def test_each_example_draws_its_own_numbers(backend):
    ua.random.seed(0)
    draw = backend(ua.vmap(lambda x: x + ua.random.normal()))
    assert len({*draw(ua.zeros(4)), *draw(ua.zeros(4))}) == 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.grad(ua.exp)(ua.ones(2)), "must return a scalar"),
        (lambda: ua.grad(ua.exp)(1), "floating inputs"),
        (lambda: ua.grad(ua.exp, 1)(1.0), "argnums"),
        (lambda: ua.grad(ua.exp)(1j), "holomorphic"),
        (lambda: ua.grad(ua.exp, has_aux=True)(1.0), "pair"),
        (lambda: ua.jvp(ua.exp, (ua.ones(2),), (ua.ones(3),)), "shapes of the primals"),
        (lambda: ua.vjp(ua.exp, ua.ones(2))[1](ua.ones(3)), "shapes of the outputs"),
        (lambda: ua.vmap(ua.add)(ua.ones(2), ua.ones(3)), "one size"),
        (lambda: ua.vmap(ua.add)(ua.ones(2), 1.0), "no axis"),
        (lambda: ua.vmap(ua.exp, out_axes=None)(ua.ones(2)), "differs between"),
        (lambda: ua.vmap(ua.Variable(0.0).assign)(ua.ones(2)), "cannot assign"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ua.errors.Error, match=message):
        call()


def test_other_libraries_arrays_are_differentiated_and_mapped():
    import pandas as pd

    series, total = pd.Series([1.0, 2.0]), lambda s: ua.sum(ua.square(s))
    assert_close([ua.grad(total)(series), ua.vjp(total, series)[1](1.0)[0]], [[2, 4]] * 2)
    assert_close([ua.vmap(ua.add)(ua.ones(2), series), ua.scan(lambda c, x: (c, x + 1), 0, series)[1]], [[2, 3]] * 2)
    found = ua.grad(lambda p: total(p["s"]))({"s": series, "names": pd.Series(["a", "b"])})
    assert_close(found, {"s": [2, 4], "names": None})
    with pytest.raises(TypeError, match="got a object"):
        ua.grad(lambda model: 1.0)(object())
