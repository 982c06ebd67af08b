import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient
from unified_api.tape import default_registry

X = np.array([0.5, -1.0, 2.0], np.float32)


def test_from_jax_to_third_order_with_static_and_integer_leaves(run):
    table = jnp.asarray([1.0, 2.0, 3.0])

    def model(p, *, how):
        return {"y": jnp.sum(p["f"](p["x"]) * table), "best": jnp.argmax(p["x"]), "how": how}

    def third(t, xp, wrap, x):
        first = t.grad(lambda x: wrap(model)({"f": jnp.sin, "x": x}, how="fast")["y"])
        return t.hessian(lambda x: xp.sum(first(x) ** 2))(x)

    assert_close(run(lambda x: third(ua, ua, ua.from_jax, x), X), third(jax, jnp, lambda f: f, X), 1e-4, 1e-5)
    result = ua.from_jax(model)({"f": jnp.sin, "x": X}, how="fast")
    assert (result["best"].item(), result["how"]) == (2, "fast")


def test_from_jax_traces_once_per_signature():
    traces = []

    def double(x):
        traces.append(x.shape)
        return 2 * x

    for size in (2, 2, 3, 2):
        assert_close(gradient(ua.from_jax(double), np.ones(size, np.float32)), [2] * size)
    assert traces == [(2,), (3,)]


def test_from_jax_with_keys_complex_and_float64(run):
    def noisy(key, x):
        key, own = jax.random.split(key)
        return key, x * jax.random.normal(own, dtype=jnp.float32)

    slope = run(lambda key: gradient(lambda x: ua.from_jax(noisy)(key, x)[1], 1.0), jax.random.key(0))
    assert_close(slope, noisy(jax.random.key(0), 1.0)[1])
    assert_close(run(gradient, ua.from_jax(lambda z: z * (3 + 4j)), 1 + 2j), 3 - 4j)
    assert_close(run(gradient, ua.from_jax(jnp.sin), np.array(1.0)), np.cos(1.0), rtol=1e-14, atol=0)


def test_from_jax_follows_the_variables_it_closes_over_and_refuses_recorded_tensors(backend):
    w = ua.Variable(2.0)
    scaled = ua.from_jax(lambda x: x * w.jax() * w.jax())

    @backend
    def step(x):
        with ua.GradientTape() as tape:
            y = scaled(x)
        w.assign_add(1.0)
        return y, tape.gradient(y, w)

    assert [step(ua.asarray(10.0)) for _ in range(2)] == [(40, 40), (90, 60)]
    with pytest.raises(ua.errors.Error, match="as an argument"):
        backend(gradient)(lambda x: ua.from_jax(lambda a: x * a)(x), 1.0)


def test_to_jax_under_jit_vmap_and_grad():
    w = ua.Variable(2.0)
    function = ua.to_jax(lambda p: {"y": ua.sum(ua.tanh(p["x"] * w) * p["rate"])})
    reference = lambda p: {"y": jnp.sum(jnp.tanh(p["x"] * 2) * p["rate"])}
    transformed = lambda f: jax.jit(jax.vmap(jax.value_and_grad(lambda x: f({"x": x, "rate": 0.5})["y"])))
    assert_close(transformed(function)(X), transformed(reference)(X), atol=1e-5)
    assert isinstance(function({"x": X, "rate": 0.5})["y"], jax.Array)


def test_to_jax_shows_custom_gradients():
    @ua.custom_gradient
    def softplus(x):
        e = ua.exp(x)
        return ua.log1p(e), lambda g: g * (1 - 1 / (1 + e))

    def scaled(x, c):
        return ua.scan(lambda h, _: (ua.custom_gradient(lambda a: (a * c, lambda g: 100 * g))(h), None), x, length=1)[0]

    assert jax.jit(jax.grad(ua.to_jax(softplus)))(100.0) == 1
    assert_close(jax.grad(jax.grad(ua.to_jax(softplus)))(0.0), 0.25)
    assert_close(jax.jit(jax.grad(ua.to_jax(scaled), (0, 1)))(2.0, 3.0), (100, 2))


def test_a_tape_inside_jax_transforms_leaks_no_tracer():
    w, compiled = ua.Variable(3.0), ua.function(lambda x, rate: ua.tanh(x) * rate)

    def slope(x):
        pending = w * 1
        closing = ua.from_jax(lambda a: a + x * 0)
        return gradient(lambda t: closing(compiled(t, 0.5)) * pending * w, x).jax()

    expected = 4.5 / np.cosh(X) ** 2
    with jax.checking_leaks():
        for _ in range(3):
            assert_close(jax.jit(lambda x: slope(x))(X), expected)
        assert_close(jax.vmap(slope)(X), expected)
        assert_close(jax.lax.scan(lambda c, x: (c, slope(x)), 0, X)[1], expected)
        gc.collect()
    assert_close(jax.grad(slope)(0.5), -9 * np.tanh(0.5) / np.cosh(0.5) ** 2)


def test_outer_state_cannot_change_inside_a_jax_transform():
    w = ua.Variable(1.0)
    for change in (lambda: w.assign(2.0), ua.random.normal, ua.to_jax(lambda: w.assign(2.0))):
        with pytest.raises(ua.errors.FailedPreconditionError, match="outside this JAX transform"):
            jax.jit(lambda change=change: (change(), 0)[1])()
    assert w.item() == 1
    assert jax.jit(lambda x: ua.Variable(x).assign_add(1.0).jax())(1.0) == 2


def test_64_bits_inside_a_jax_transform_need_x64():
    with pytest.raises(ua.errors.FailedPreconditionError, match="jax_enable_x64"):
        jax.jit(lambda x: ua.astype(x, ua.float64).jax())(X)


def test_an_op_of_ones_own(run, mode):
    name = f"ScaledCube_{mode}"
    cube = ua.register_op(name, lambda x, *, scale: scale * x**3 + jnp.zeros(()))
    registry = default_registry().copy()

    def program(x, registry):
        with ua.GradientTape(registry=registry) as tape:
            tape.watch(x)
            y = cube(x, scale=2) + ua.astype(ua.astype(x, ua.float64) * 0, ua.float32)
        return y, tape.gradient(y, x)

    with pytest.raises(ua.errors.NotFoundError, match=name):
        run(program, ua.asarray(X), registry)

    @registry.rule(name)
    def rule(op):
        return lambda g: g * 3 * op.attrs["scale"] * op.inputs[0] ** 2

    assert_close(run(program, ua.asarray(X), registry), (2 * X**3, 6 * X**2))
    with pytest.raises(ua.errors.AlreadyExistsError):
        ua.register_op(name, jnp.sin)
    assert_close(ua.register_op(name, lambda x, *, scale: x[:1], replace=True)(X, scale=2), X[:1])


def test_a_built_in_kernel_cannot_be_replaced():
    with pytest.raises(ua.errors.AlreadyExistsError):
        ua.register_op("Exp", jnp.sin, replace=True)


def test_nothing_cached_goes_on_using_a_replaced_op():
    scaled = ua.register_op("Replaced", lambda x: 2 * x, replace=True)
    looped = lambda x: ua.scan(lambda h, _: (scaled(h), None), x, length=1)[0]
    callers = [scaled, looped, ua.from_jax(lambda x: scaled(x)), ua.function(scaled), ua.to_jax(scaled)]
    for factor in (2, 3):
        ua.register_op("Replaced", lambda x, factor=factor: factor * x, replace=True)
        assert [float(call(ua.asarray(1.0))) for call in callers] == [factor] * len(callers)


def test_export_with_any_batch_size():
    w, table = ua.Variable(np.outer(X, X)), ua.Variable(np.outer(X, X[:2]))

    def model(x):
        hidden = ua.nn.layer_norm(ua.tanh(x @ w + X))
        hidden = ua.from_jax(lambda h: jax.nn.softmax(jax.nn.relu(h))[:, ::-1])(hidden)
        rows = ua.concat([(hidden @ hidden.mT)[:, 0], ua.ones((x.shape[0], 1))], axis=1)
        return ua.reshape(table[ua.argmax(rows, axis=1)], (x.shape[0], -1)) * rows.mean(0).sum()

    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2, 3"), np.float32)
    exported = jax.export.export(jax.jit(ua.to_jax(model)))(batch)
    for size in (1, 5):
        x = np.random.default_rng(size).normal(size=(size, 2, 3)).astype(np.float32)
        assert_close(exported.call(x), model(ua.asarray(x)))
