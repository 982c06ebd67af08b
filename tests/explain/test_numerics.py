"""Where a NaN or an infinity arose: by `explain`, and by `check_numerics=True`."""

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.explain.support import line_marked
from tests.support import assert_close

X = np.array([-1.0, 0.0, 4.0], np.float32)


def explained(function, value=X):
    x = ua.asarray(value)
    with ua.GradientTape() as tape:
        tape.watch(x)
        loss = function(x)
    return tape.explain(loss, x)


def checked(function):
    def gradient(x):
        x = ua.asarray(x)
        with ua.GradientTape(check_numerics=True) as tape:
            tape.watch(x)
            loss = function(x)
        return tape.gradient(loss, x)

    return gradient


def forward_nan(x):
    y = ua.sqrt(x - 1)  # origin
    return ua.sum(y * 2)


def backward_infinity(x):
    y = ua.sqrt(x * x)  # origin
    return ua.sum(y + 1)


def discarded_then_real(x):
    guarded = ua.where(x > 0, ua.log(x), 0)
    y = ua.sqrt(x - 2)  # origin
    return ua.sum(guarded * y)


def both_branches_have_some(x):
    harmless = ua.sqrt(x - 1)
    harmful = ua.sqrt(-x - 0.5)  # origin
    return ua.sum(ua.where(x > 1, harmless, harmful))


def overflow(x):
    e = ua.exp(x * 100)  # origin
    return ua.sum(e / (1 + e))


def moved_before_it_counts(x):
    y = ua.log(x - 1)  # origin
    return ua.sum(ua.square(ua.reshape(y, (3, 1))))


def reaches_only_the_target(x):
    return ua.log(x - 1)  # origin


def hidden_from_the_target(x):
    y = ua.log(x * x)  # origin
    return ua.sum(ua.exp(y))


CASES = [
    (forward_nan, "forward", "Sqrt"),
    (backward_infinity, "backward", "Sqrt"),
    (discarded_then_real, "forward", "Sqrt"),
    (both_branches_have_some, "forward", "Sqrt"),
    (overflow, "forward", "Exp"),
    (moved_before_it_counts, "forward", "Log"),
    (reaches_only_the_target, "forward", "Log"),
    (hidden_from_the_target, "backward", "Log"),
]


def origin_line(function):
    with open(__file__) as source:
        lines = list(source)
    return next(at + 1 for at in range(function.__code__.co_firstlineno, len(lines)) if "# origin" in lines[at])


@pytest.mark.parametrize("function, direction, op_type", CASES)
def test_explain_names_the_origin(function, direction, op_type):
    explanation = explained(function)
    assert (explanation.cause, explanation.op_type, explanation.line) == (direction, op_type, origin_line(function))
    assert f"{direction} pass of {op_type}" in explanation


@pytest.mark.parametrize("function, direction, op_type", CASES)
def test_check_numerics_names_the_origin(run, function, direction, op_type):
    with pytest.raises(ua.errors.InvalidArgumentError, match=f"{direction} pass of {op_type}") as caught:
        run(checked(function), X)
    assert isinstance(caught.value, FloatingPointError)
    assert f"{__file__}:{origin_line(function)}" in str(caught.value)


def test_explain_gives_the_values():
    assert "Sqrt(-2) = nan at index [0]" in explained(forward_nan)
    assert "that infinity became NaN" in explained(overflow)


def guarded(x):
    return ua.sum(ua.where(x > 0, ua.sqrt(x) * 2, 0))


def masked(x):
    logits = ua.where(x > 0, ua.log(x), -np.inf) + ua.asarray([0, -np.inf, 0])
    return ua.sum(ua.exp(ua.reshape(logits, (1, 3))))


def guarded_in_the_backward_pass(x):
    return ua.sum(ua.sqrt(ua.where(x > 0, x, 0))) * 2


@pytest.mark.parametrize("function, slope", [(guarded, 0.5), (masked, 1), (guarded_in_the_backward_pass, 0.5)])
def test_what_is_discarded_is_no_fault(run, function, slope):
    assert_close(run(checked(function), X), [0, 0, slope])
    assert explained(function).cause is None


@pytest.mark.parametrize(
    "function", [lambda x: ua.scan(lambda c, item: (ua.sqrt(c + item), None), 0.0, x)[0], ua.recompute_grad(ua.sqrt)]
)
def test_a_body_that_runs_again_is_blamed_for_its_first_run(function):
    assert explained(function).cause == "forward"


def test_a_nan_that_reaches_another_gradient_is_not_blamed():
    a, b = ua.Variable(-1.0), ua.Variable(0.0)
    with ua.GradientTape() as tape:
        first = ua.sqrt(a)
        second = ua.sqrt(b)  # here
        loss = first + second
    explanation = tape.explain(loss, b)
    assert (explanation.cause, explanation.line) == ("backward", line_marked("here"))


def test_nan_in_the_data(run):
    data = np.array([1, np.nan, 2], np.float32)

    def loss(x):
        y = x * data  # here
        return ua.sum(y)

    explanation = explained(loss)
    assert (explanation.cause, explanation.line) == ("non_finite_input", line_marked("here"))
    with pytest.raises(FloatingPointError, match="input of Mul already"):
        run(checked(loss), X)


def test_says_so_when_a_value_is_gone():
    def loss(x):
        shifted = x + np.full(5000, -2, np.float32)
        return ua.sum(ua.sqrt(shifted))  # here

    explanation = explained(loss, np.ones(5000, np.float32))
    assert (explanation.cause, explanation.line) == ("not_kept", line_marked("here"))


def test_raises_in_the_block_and_before_a_variable_changes(backend):
    w = ua.Variable([0.0, 1.0])
    with pytest.raises(FloatingPointError, match="Log"), ua.GradientTape(check_numerics=True):
        ua.sum(ua.log(w))

    def step():
        with ua.GradientTape(check_numerics=True) as tape:
            loss = ua.sum(ua.sqrt(w))
        w.assign_sub(tape.gradient(loss, w))

    with pytest.raises(FloatingPointError, match="backward pass of Sqrt"):
        backend(step)()
    assert_close(w.read_value(), [0, 1])


def test_a_checked_tape_is_used_up_and_nests_like_any_other(run):
    def second_derivative(x):
        x = ua.asarray(x)
        with ua.GradientTape(check_numerics=True) as outer:
            outer.watch(x)
            with ua.GradientTape(check_numerics=True) as inner:
                inner.watch(x)
                y = x * x * x
            slope = inner.gradient(y, x)
        with pytest.raises(ua.errors.FailedPreconditionError):
            inner.gradient(y, x)
        return outer.gradient(slope, x)

    assert_close(run(second_derivative, X), 6 * X)


def test_checks_inside_jax_jit():
    compiled = jax.jit(lambda x: checked(forward_nan)(x).jax())
    assert_close(compiled(np.array([2.0, 5.0, 17.0], np.float32)), [1, 0.5, 0.25])
    with pytest.raises(Exception, match="forward pass of Sqrt"):
        jax.block_until_ready(compiled(X))
        jax.effects_barrier()
