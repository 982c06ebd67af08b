"""What is ours works inside JAX code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

import unified_api as ua
from tests.explain.support import line_marked
from tests.interop.jax_import.support import jax_cannot_differentiate
from tests.support import assert_close, gradient
from unified_api.tape import default_registry

X = np.float32([-1, 4])


def explained(function, x=X):
    w = ua.Variable(x)
    with ua.GradientTape() as tape:
        loss = ua.from_jax(function)(w).sum()
    return tape.explain(loss, w)


def test_a_returned_activation_is_a_full_source():
    @jax.jit
    def model(w):
        hidden = jnp.tanh(w)
        return 3 * hidden, hidden

    w = ua.Variable([0.5])
    with ua.GradientTape() as tape:
        y, hidden = ua.from_jax(model)(w)
        loss = y.sum() + 0.5 * hidden.sum()
    assert tape.gradient(loss, hidden).item() == 3.5


def test_results_are_new_tensors():
    x = ua.asarray(X)
    results = ua.from_jax(lambda x: (x, 2 * jnp.ones(()), jnp.float32(2), jnp.float32(2)))(x)
    assert len({y.handle.id for y in (x, *results)}) == 5


def test_where_discards_a_nan(run):
    f = ua.from_jax(lambda x: jnp.sum(jnp.where(x > 0, jnp.sqrt(x), 0)))
    assert run(ua.grad(f), X).tolist() == [0, 0.25]


def test_our_rules_serve_the_functions_of_jaxs_library():
    zero = np.zeros(2, np.float32)
    assert_close(gradient(ua.from_jax(jnp.linalg.norm), zero), zero)
    assert_close(gradient(ua.from_jax(lambda x: jnp.logaddexp(x, x)), np.float32([-np.inf, 0])), [0, 1])
    assert_close(gradient(ua.from_jax(jnp.linalg.det), np.outer(*[np.float32([1, 0, 0, 0])] * 2)), np.zeros((4, 4)))


@pytest.mark.parametrize(
    ("function", "count", "op_type"),
    [
        *[(f, 1, "Relu") for f in (jax.nn.relu, jax.vmap(jax.nn.relu))],
        *[(f, 1, "EuclideanNorm") for f in (jnp.linalg.norm, jax.vmap(jnp.linalg.norm, 1))],
        *[(jax.nn.softplus, 1, "LogAddExp"), (jnp.logaddexp, 2, "LogAddExp"), (jnp.hypot, 2, "Hypot")],
        *[(special.logit, 1, "Logit"), (special.xlogy, 2, "Xlogy"), (special.log_ndtr, 1, "LogNdtr")],
        *[(jnp.linalg.inv, 1, "MatrixInverse"), (jnp.linalg.solve, 2, "MatrixSolve")],
        *[(jnp.linalg.det, 1, "MatrixDeterminant"), (jnp.linalg.slogdet, 1, "LogMatrixDeterminant")],
    ],
)
def test_a_function_of_jaxs_library_is_our_op(function, count, op_type):
    assert f"= {op_type}" in str(ua.function(ua.from_jax(function)).graph(*[ua.ones((3, 3))] * count))


def test_a_library_function_under_vmap_is_not_taken_for_the_plain_one():
    def function(a, b, cube):
        crossed = [jax.vmap(f, axes)(a, b) for f in (jnp.logaddexp, jnp.hypot) for axes in ((0, 1), (1, 0))]
        return *crossed, jax.vmap(jnp.linalg.solve, (None, 0))(a, b), jax.vmap(jnp.linalg.det, 2)(cube)

    arrays = [np.random.default_rng(at).normal(size=(3,) * rank).astype("f") for at, rank in enumerate((2, 2, 3))]
    assert_close(ua.function(ua.from_jax(function))(*arrays), jax.jit(function)(*arrays), 1e-4)


def test_a_tapes_own_rule_reaches_inside(run):
    registry = default_registry().copy()
    registry.rule("Relu", replace=True)(lambda op: lambda g: 7 * g)

    def slope(x):
        with ua.GradientTape(registry=registry) as tape:
            tape.watch(x)
            y = ua.from_jax(lambda x: jax.nn.relu(x) + lax.map(jax.nn.relu, x))(x)
        return tape.gradient(y, x)

    assert run(slope, ua.asarray(X)).tolist() == [14, 14]


def layer(w):
    h = jnp.log(w)  # the logarithm
    return jnp.tanh(h)


def cusp(w):
    return jnp.sqrt(w + 1)  # the root


HOLDERS = {
    "plain": lambda f: f,
    "jit": lambda f: jax.jit(lambda x: f(x) * 2),
    "vmap": jax.vmap,
    "checkpoint": jax.checkpoint,
    "scan": lambda f: lambda x: lax.scan(lambda total, item: (total + f(item), total), 0.0, x)[0],
    "cond": lambda f: lambda x: lax.cond(x[1] > 0, jax.checkpoint(f), jnp.sin, x),
    "while": lambda f: lambda x: lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, f(s[1])), (0, x))[1],
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_explain_names_the_line_inside(holder):
    found = explained(HOLDERS[holder](layer))
    assert (found.cause, found.op_type, found.filename) == ("forward", "Log", __file__)
    assert found.line == line_marked("the logarithm") and "jnp.log(w)" in found and "in layer" in found
    found = explained(HOLDERS[holder](cusp))
    assert (found.cause, found.op_type, found.line) == ("backward", "Sqrt", line_marked("the root"))


def test_a_function_with_no_line_of_the_users_has_that_of_the_call():
    found = explained(jnp.sqrt)
    assert found.cause == "forward" and "ua.from_jax(function)(w)" in found


def test_a_librarys_op_has_the_users_line():
    import flax.linen as nn

    def normalized(x):
        return nn.LayerNorm(0.0, use_bias=False, use_scale=False).apply({}, x)  # the layer

    assert explained(normalized, np.float32([2, 2])).line == line_marked("the layer")


@pytest.mark.parametrize("holder", ["plain", "scan", "cond"])
def test_check_numerics_names_the_line_inside(holder):
    with pytest.raises(FloatingPointError, match=r"(?s)Log.*jnp\.log\(w\)"), ua.GradientTape(check_numerics=True):
        ua.from_jax(HOLDERS[holder](layer))(ua.Variable(X)).sum()


def test_the_picture_shows_the_lines_inside():
    w = ua.Variable(X)
    with ua.GradientTape() as tape:
        ua.from_jax(layer)(w)
    assert "Tanh" in tape._repr_svg_() and "jnp.tanh(h)" in tape._repr_svg_()


def test_matmul_precision_reaches_inside_and_jaxs_own_is_kept():
    square, x = lambda a: a @ a, ua.ones((2, 2))
    program = lambda: ua.function(ua.from_jax(square)).stablehlo(x)
    with jax.default_matmul_precision("default"):
        assert "HIGHEST" not in program()
    with jax.default_matmul_precision("highest"):
        assert "HIGHEST" in program()
    with ua.matmul_precision("highest"):
        assert "HIGHEST" in program()


def newton_root(a):
    return lax.while_loop(lambda x: abs(x * x - a) > 1e-5, lambda x: 0.5 * (x + a / x), a)


def test_both_modes_through_a_while_loop():
    expected = jax.jvp(newton_root, (2.0,), (1.0,))[1]
    with jax_cannot_differentiate():
        assert_close(ua.jvp(ua.from_jax(newton_root), (ua.asarray(2.0),), (ua.asarray(1.0),))[1], expected)
        assert_close(gradient(ua.from_jax(jax.vmap(newton_root)), np.float32([1.21, 16])), [0.5 / 1.1, 0.125], 1e-4)


def test_forward_mode_through_a_while_loop_that_is_traced(run):
    def function(a):
        return lax.map(newton_root, a) * newton_root(a[0])

    a, direction = np.float32([2, 9]), np.float32([1, -3])
    expected = jax.jvp(function, (a,), (direction,))
    assert_close(run(lambda a: ua.jvp(ua.from_jax(function), (a,), (direction,)), ua.asarray(a)), expected)


def test_an_unknown_primitive_is_a_small_opaque_op():
    def function(x):
        y = jax.scipy.linalg.lu_factor(jnp.diag(x))[0]  # the factors
        return jnp.where(x > 0, jnp.sqrt(x), 0).sum() + y.sum()

    assert_close(gradient(ua.from_jax(function), X), [1, 1.25])
    assert ua.from_jax(function).opaque_parts(X) == [f"lu at {__file__}:{line_marked('the factors')}"]
    assert np.isnan(gradient(ua.from_jax(function, opaque=True), X)[0])
    assert ua.from_jax(function, opaque=True).opaque_parts(X) == ["function"]


def test_values_that_our_ops_cannot_hold_stay_inside_an_opaque_op():
    rounded = lambda x: x.astype(jnp.float8_e4m3fn).astype(jnp.float32) * x
    assert_close(gradient(ua.from_jax(rounded), X), 2 * X)
    assert ua.from_jax(lambda x: jax.jit(rounded)(x) + 1).opaque_parts(X)[0].startswith("<lambda> at")


def test_effects_happen_once(run, capsys):
    def noisy(x):
        jax.debug.print("sum {}", x.sum())
        return lax.map(lambda item: (jax.debug.print("item {}", item), jnp.sin(item))[1], x).sum()

    assert_close(run(ua.grad(ua.from_jax(noisy)), X), np.cos(X))
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.splitlines()) == ["item -1.0", "item 4.0", "sum 3.0"]


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))


def test_effects_happen_with_no_tape_and_no_result(run, capsys):
    run(ua.from_jax(lambda x: jax.debug.print("{}", x[0] * 2)), X)
    jax.effects_barrier()
    assert capsys.readouterr().out == "-2.0\n"


def test_a_custom_vjp_is_a_custom_gradient_with_its_name(run):
    imported = ua.from_jax(lambda x: 5 * clipped(x))
    assert run(gradient, imported, X).tolist() == [1, 1]
    assert jax.grad(lambda x: ua.to_jax(imported)(x).sum())(X).tolist() == [1, 1]
    with pytest.raises(ua.errors.InvalidArgumentError, match="clipped"):
        ua.jvp(imported, (X,), (X,))


def test_a_jvp_rule_may_call_its_own_function_on_the_tangent():
    double = jax.custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda xs, ts: (double(*xs), 3 * double(*ts)))
    assert gradient(ua.from_jax(double), X).tolist() == [6, 6]


def reversing(x, scale):
    identity, factor = jax.custom_vjp(lambda x: x), -scale
    identity.defvjp(lambda x: (x, None), lambda _, g: (g * factor,))
    return identity(x) ** 2


def scaling(x, scale):
    times = jax.custom_vjp(lambda x: x * scale)
    times.defvjp(lambda x: (x * scale, None), lambda _, g: (g * scale,))
    return times(times(x)) ** 2


def scaling_by_a_static_argument(x, scale):
    times = jax.custom_jvp(lambda k, x: k * x, nondiff_argnums=(0,))
    times.defjvp(lambda k, xs, ts: (k * xs[0], k * ts[0]))
    return times(scale, x) ** 2


@pytest.mark.parametrize("function", [reversing, scaling, scaling_by_a_static_argument])
def test_a_rule_may_close_over_a_traced_array(function, run):
    imported = ua.from_jax(function)
    for scale in np.float32([2, 3]):
        expected = [order(function)(X[1], scale) for order in (jax.grad, lambda f: jax.grad(jax.grad(f)))]
        found = [run(order(imported), ua.asarray(X[1]), ua.asarray(scale)) for order in (ua.grad, ua.hessian)]
        assert_close(found, expected)
    assert imported.opaque_parts(X[1], scale) == [function.__name__]


def test_a_closure_that_jax_cannot_follow_either_is_refused():
    with pytest.raises(ua.errors.FailedPreconditionError, match="closes over"):
        ua.grad(ua.from_jax(jax.jit(reversing)))(X[1], X[0]).item()


def test_the_gradient_of_what_a_rule_closes_over_is_refused_not_zero():
    with pytest.raises(ua.errors.FailedPreconditionError, match="whose gradient is needed"):
        ua.grad(ua.from_jax(scaling), 1)(X[1], X[0])
    stopped = lambda x: scaling(x, lax.stop_gradient(x))
    assert_close(ua.grad(ua.from_jax(stopped))(X[1]), jax.grad(stopped)(X[1]))


def test_rules_with_symbolic_zeros():
    product, told = jax.custom_vjp(lambda x, y: (x * y, x)), []

    def backward(kept, gradients):
        told.append(type(gradients[1]))
        return gradients[0] * kept, None

    product.defvjp(lambda x, y: (told.append(y.perturbed) or (x.value * y.value, x.value), y.value), backward, True)
    assert_close(gradient(lambda x: ua.from_jax(product)(x, ua.asarray(2 * X))[0], X), 2 * X)
    assert told == [False, jax.custom_derivatives.SymbolicZero]
