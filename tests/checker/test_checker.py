import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.checker.planting import planted
from tests.explain.support import line_marked
from tests.support import assert_close
from unified_api.tape import default_registry

X = np.array([0.3, -1.2, 2.0], np.float32)
WITH_ZERO = np.array([0.0, -1.2, 2.0], np.float32)


def verdicts(report):
    return {row.verdict for row in report.rows}


def assert_blames(report, name, line=None):
    assert (report.ok, report.culprit) == (False, name), report
    if line is not None:
        assert f"{__file__}:{line}" in str(report) and (report.filename, report.line) == (__file__, line), report


def custom_square(slope):
    @ua.custom_gradient
    def my_square(x):
        return x * x, lambda g: slope * x * g

    return my_square


def test_pytrees_variables_and_static_arguments():
    gain, frozen = ua.Variable(1.5, name="gain"), ua.Variable(2.0, trainable=False)

    def loss(params, x, picks, rate, how):
        return {"y": getattr(ua, how)(x * params["w"] + params["b"])[picks] * gain * frozen * rate, "n": 3}

    report = ua.check_gradients(loss, {"w": X, "b": ua.Variable(X)}, X, np.array([2, 0]), 0.5, "tanh", order=2)
    assert report and report.culprit is None and verdicts(report) == {"ok"}, report
    assert [row.source for row in report.rows] == ["params['b']", "params['w']", "x", "rate", "gain"] * 2
    assert all(row.immediate_error is not None and row.traced_error is not None for row in report.rows)
    report.raise_if_failed()


def test_wrong_rule_with_its_line():
    @ua.function
    def loss(x):
        y = ua.exp(x)
        z = ua.tanh(y * 0.2)  # here
        return ua.sum(z * x)

    report = ua.check_gradients(loss, X, registry=planted("Tanh"))
    assert_blames(report, "Tanh", line_marked("here"))
    with pytest.raises(AssertionError, match="Tanh is wrong"):
        report.raise_if_failed()


def test_wrong_rule_beside_a_huge_value():
    assert_blames(ua.check_gradients(lambda x: x + 1e8, X, registry=planted("Add")), "Add")


def test_wrong_rule_that_adds_little():
    report = ua.check_gradients(lambda x: x + 0.03 * ua.tanh(x), X, registry=planted("Tanh"))
    assert_blames(report, "Tanh")


NESTINGS = {
    "function": lambda f: ua.function(ua.function(f)),
    "scan": lambda f: lambda x: ua.scan(lambda carry, item: (f(carry) + item, carry), 0.0, x),
    "cond": lambda f: ua.function(lambda x: ua.cond(x[0] > 0, f, ua.exp, x)),
    "while_loop": lambda f: ua.function(
        lambda x: ua.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1])), (0, x), max_iterations=3)[1]
    ),
    "vmap": ua.vmap,
    "recompute_grad": ua.recompute_grad,
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_rules_inside_bodies(nesting):
    def nested(body):
        function = NESTINGS[nesting](body)
        return lambda x: function(x)

    report = ua.check_gradients(nested(lambda x: ua.tanh(x * 0.7)), X)
    assert verdicts(report) == {"ok"}, report
    assert_blames(ua.check_gradients(nested(lambda x: ua.tanh(x * 0.7)), X, registry=planted("Tanh")), "Tanh")
    assert_blames(ua.check_gradients(nested(custom_square(2.02)), X), "my_square")


def test_custom_gradients_are_told_apart():
    @ua.custom_gradient
    def good(x):
        y = ua.exp(x)
        return y, lambda g: g * y

    def loss(x, slope):
        y = custom_square(slope[0])(good(x))  # here
        return good(y * 0.01)

    assert ua.check_gradients(lambda x: loss(x, [2]), X, order=2).ok
    assert_blames(ua.check_gradients(lambda x: loss(x, [2.02]), X), "my_square", line_marked("here"))


@pytest.mark.parametrize("slope", [1, 1.01])
def test_custom_gradient_of_numpy_code(slope):
    @ua.custom_gradient
    def numpy_sin(x):
        return ua.asarray(np.sin(x.numpy())), lambda g: slope * g * ua.cos(x)

    report = ua.check_gradients(lambda x: numpy_sin(x * 2) * x, X)
    assert (report.ok, report.culprit) == ((True, None) if slope == 1 else (False, "numpy_sin")), report


def test_second_order():
    @ua.custom_gradient
    def first_order_only(x):
        return x * x, lambda g: 2 * g * ua.stop_gradient(x)

    assert ua.check_gradients(first_order_only, X).ok
    assert_blames(ua.check_gradients(first_order_only, X, order=2), "first_order_only")
    assert ua.check_gradients(ua.tanh, X, registry=planted("TanhSlope")).ok
    assert_blames(ua.check_gradients(ua.tanh, X, registry=planted("TanhSlope"), order=2), "TanhSlope")
    assert verdicts(ua.check_gradients(lambda x: 2 * x + ua.tanh(x), X, order=3)) == {"ok"}


def test_wrong_rule_of_an_op_that_only_a_trace_has():
    assert_blames(ua.check_gradients(ua.recompute_grad(ua.sin), X, registry=planted("Recompute")), "Recompute")


def test_kink():
    report = ua.check_gradients(ua.nn.relu, WITH_ZERO)
    assert report.ok and report.culprit is None and verdicts(report) == {"kink"}, report
    assert_blames(ua.check_gradients(ua.nn.relu, WITH_ZERO, registry=planted("Relu")), "Relu")


def test_stationary_point_is_no_kink():
    assert verdicts(ua.check_gradients(lambda x: x**3, 0.0)) == {"ok"}


def test_function_that_updates_its_argument():
    def clears_first(x):
        x[0] = 0
        return ua.exp(x)

    assert verdicts(ua.check_gradients(clears_first, X)) == {"ok"}


def test_jump():
    assert verdicts(ua.check_gradients(lambda x: ua.sign(x) + x * x, WITH_ZERO)) == {"kink"}


def paused(x):
    with ua.stop_recording():
        y = x * 2
    return x * y


@pytest.mark.parametrize("function", [lambda x: x * ua.stop_gradient(x), paused])
def test_stop_gradient(function):
    report = ua.check_gradients(function, X)
    assert report.ok and verdicts(report) == {"stop_gradient"}, report
    assert_blames(ua.check_gradients(function, X, registry=planted("Mul")), "Mul")


def test_nan_in_jax():
    guarded = lambda x: ua.where(x > 0, ua.sqrt(x), 0)
    report = ua.check_gradients(guarded, X)
    assert report.ok and verdicts(report) == {"NaN in JAX"}, report
    assert_blames(ua.check_gradients(guarded, X, registry=planted("Sqrt")), "Sqrt")


def test_nan_on_our_side_fails_and_is_explained():
    def loss(x):
        return ua.sqrt(x) * 2  # here

    report = ua.check_gradients(loss, X)
    assert (report.ok, report.culprit, report.line) == (False, None, line_marked("here")), report
    assert verdicts(report) == {"not finite"}


@pytest.mark.parametrize("keeps_a_path", [False, True])
def test_gradient_lost_in_numpy(keeps_a_path):
    def loss(x):
        y = ua.asarray(np.sin(x.numpy()))  # here
        return y * x if keeps_a_path else y

    report = ua.check_gradients(loss, X)
    assert (report.ok, report.line, verdicts(report)) == (False, line_marked("here"), {"missing"}), report


def test_none_is_never_a_pass():
    assert verdicts(ua.check_gradients(lambda x, unused: x * 2, X, X)) == {"ok", "missing"}
    registry = default_registry().copy()
    registry.register_not_differentiable("Exp", replace=True)
    assert_blames(ua.check_gradients(ua.exp, X, registry=registry), "Exp")
    assert_blames(ua.check_gradients(lambda x: ua.exp(x) + x, X, registry=registry), "Exp")


def test_rounding_is_no_wrong_rule():
    for function in (lambda x: ua.sum(ua.nn.softmax(x)), lambda x: (x * 1e6 + x) * 1.1 - x * 1.1e6):
        report = ua.check_gradients(function, X)
        assert report.ok, report


def test_reference():
    assert verdicts(ua.check_gradients(ua.tanh, X, reference=jnp.tanh, order=2)) == {"ok"}
    assert "values differ" in verdicts(ua.check_gradients(ua.tanh, X, reference=jnp.sin))
    cut = lambda x: x * jax.lax.stop_gradient(x)
    assert verdicts(ua.check_gradients(ua.square, X, reference=cut)) == {"reference differs"}
    assert verdicts(ua.check_gradients(custom_square(1), X, reference=cut)) == {"stop_gradient"}
    with pytest.raises(ValueError, match="shapes"):
        ua.check_gradients(ua.tanh, X, reference=jnp.sum)


def test_differences_catch_a_mistake_that_jax_shares():
    @jax.custom_jvp
    def square(x):
        return x * x

    square.defjvp(lambda xs, ts: (square(*xs), 2.02 * xs[0] * ts[0]))
    assert_blames(ua.check_gradients(custom_square(2.02), X, reference=square), "my_square")
    assert_blames(ua.check_gradients(ua.from_jax(square), X), "square")
    assert_blames(ua.check_gradients(ua.from_jax(square, opaque=True), X), "JaxFunction")
    assert ua.check_gradients(ua.from_jax(jnp.sin), X).ok


def test_python_control_flow():
    report = ua.check_gradients(lambda x: ua.exp(x) if ua.sum(x) > 0 else x, X)
    assert report.ok and report.rows[0].traced_error is None and "traced backend was left out" in str(report)


def test_variables_and_random_state_stay():
    w, calls = ua.Variable(X), ua.Variable(0.0)
    state = ua.random.default_generator().state
    before = state.numpy()

    def noisy():
        calls.assign_add(1.0)
        y = w * w * ua.random.normal((3,)) * ua.random.uniform((3,))
        w.assign(w * 2)
        return y

    report = ua.check_gradients(noisy)
    assert verdicts(report) == {"ok"}, report
    assert_close([w.read_value(), calls.read_value()], [X, 0], rtol=0, atol=0)
    np.testing.assert_array_equal(state.numpy(), before)


def test_noise_from_elsewhere_is_pointed_out():
    rng = np.random.default_rng(0)
    report = ua.check_gradients(lambda x: x * rng.normal(size=3), X)
    assert not report.ok and report.culprit is None and "ua.random" in str(report)


@pytest.mark.parametrize("dtype", [ua.bfloat16, ua.float64, ua.complex64])
def test_dtypes(dtype):
    x = (X * (1 + 0.5j) if dtype == ua.complex64 else X).astype(dtype)
    function = lambda x: ua.exp(x * 0.5) * x
    assert verdicts(ua.check_gradients(function, x, order=2)) == {"ok"}
    assert_blames(ua.check_gradients(function, x, registry=planted("Exp", 1.5)), "Exp")


def test_a_million_parameters():
    rng = np.random.default_rng(0)
    w, x = (rng.normal(size=shape).astype(np.float32) / 30 for shape in [(1000, 1000), (4, 1000)])
    assert ua.check_gradients(lambda w: ua.mean(ua.nn.relu(x @ w) ** 2), w).ok


def test_html_is_escaped():
    report = ua.check_gradients(lambda tree: tree["<b>"] * 2, {"<b>": X})
    assert "&lt;b&gt;" in report._repr_html_() and "<table>" in report._repr_html_()


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: ua.check_gradients(X), "expected a function"),
        (lambda: ua.check_gradients(ua.exp, X, order=0), "order"),
        (lambda: ua.check_gradients(ua.exp, np.arange(3)), "nothing to differentiate"),
        (lambda: ua.check_gradients(ua.argmax, X), "no floating"),
        (ua.function(lambda: ua.check_gradients(ua.exp, X)), "outside ua.function"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ua.errors.InvalidArgumentError, match=words):
        call()
