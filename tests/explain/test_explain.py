"""Each cause of a missing gradient, with its line."""

import numpy as np
import pytest

import unified_api as ua
from tests.explain.support import line_marked
from tests.support import assert_close
from unified_api.tape import GradientRegistry, default_registry


@pytest.fixture
def x():
    return ua.asarray([1.0, 2.0, 3.0])


def assert_explained(tape, target, source, cause, line, *words):
    """The answer is the same before and after the tape is used up."""
    for is_spent in (False, True):
        explanation = tape.explain(target, source)
        assert (explanation.cause, explanation.filename, explanation.line) == (cause, __file__, line), explanation
        for word in (f"{__file__}:{line}", "is None", "Fix:", *words):
            assert word in explanation
        if not is_spent:
            assert tape.gradient(target, source, unconnected_gradients="none") is None


def test_never_watched(x):
    with ua.GradientTape() as tape:
        y = ua.exp(x)  # here
        loss = ua.sum(y)
    assert_explained(tape, loss, x, "never_watched", line_marked("here"), "never watched", "y = ua.exp(x)")


@pytest.mark.parametrize("trainable, reason", [(False, "not trainable"), (True, "watch_accessed_variables")])
def test_variable_never_watched(trainable, reason):
    v = ua.Variable(2.0, trainable, name="gain")
    with ua.GradientTape(watch_accessed_variables=not trainable) as tape:
        loss = v * 3  # here
    assert_explained(tape, loss, v, "never_watched", line_marked("here"), reason, "'gain'")


def test_watched_too_late(x):
    with ua.GradientTape() as tape:
        y = x * x  # here
        tape.watch(x)  # watch
        loss = ua.sum(y)
    assert_explained(tape, loss, x, "watched_late", line_marked("here"), "too late", f":{line_marked('watch')}")


def test_integer_source():
    n = ua.asarray([1, 2])
    with ua.GradientTape() as tape:
        tape.watch(n)
        loss = ua.sum(n * 2.0)  # here
    assert_explained(tape, loss, n, "integer", line_marked("here"), "int32")


def test_cast_to_integer(x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        n = ua.astype(x, ua.int32)  # here
        loss = ua.sum(n * 2.0)
    assert_explained(tape, loss, x, "integer", line_marked("here"), "int32")


def test_target_computed_after_the_block(x):
    with ua.GradientTape() as tape:  # here
        tape.watch(x)
        y = x * x
    assert_explained(tape, ua.sum(y), x, "outside", line_marked("here"), "outside")


def test_part_computed_before_the_block(x):
    y = x * x
    with ua.GradientTape() as tape:
        tape.watch(x)
        loss = ua.sum(y)  # here
    assert_explained(tape, loss, x, "outside", line_marked("here"), "outside")


def test_stop_gradient(x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        ua.stop_gradient(x)
        positive = x > 0
        y = ua.stop_gradient(x * 2)  # here
        loss = ua.sum(ua.where(positive, y, 0))
    assert_explained(tape, loss, x, "stop_gradient", line_marked("here"), "stop_gradient")


def test_stop_gradient_inside_a_compiled_function_is_placed_at_the_call(x):
    frozen = ua.function(lambda x: ua.stop_gradient(x) * 2)
    with ua.GradientTape() as tape:
        tape.watch(x)
        loss = frozen(x)  # here
    assert_explained(tape, loss, x, "stop_gradient", line_marked("here"))


def test_op_that_has_no_gradient(x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        best = ua.argmax(x)  # here
        loss = best * 2.0
    assert_explained(tape, loss, x, "no_gradient", line_marked("here"), "ArgMax")


@pytest.mark.parametrize("compiled", [False, True])
def test_assignment(x, compiled):
    v = ua.Variable(ua.zeros(3))

    def store(value):
        v.assign(value)  # eager
        return v * 2

    with ua.GradientTape() as tape:
        tape.watch(x)
        y = (ua.function(store) if compiled else store)(x * x)  # compiled
        loss = ua.sum(y)
    assert_explained(tape, loss, x, "assignment", line_marked("compiled" if compiled else "eager"), "assignment")


def test_new_variable_made_from_the_source(x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        v = ua.Variable(x * 2)  # here
        loss = ua.sum(v)
    assert_explained(tape, loss, x, "assignment", line_marked("here"))


@pytest.mark.parametrize("finish", [ua.asarray, lambda a: ua.sum(a), lambda a: ua.asarray(1.0) * a.sum().item()])
def test_trip_through_numpy(x, finish):
    with ua.GradientTape() as tape:
        tape.watch(x)
        outside = np.sin((x * 2).numpy())  # here
        loss = finish(outside)
    assert_explained(tape, loss, x, "numpy", line_marked("here"), "NumPy")


@pytest.mark.parametrize("all_tapes", [False, True])
def test_paused(x, all_tapes):
    with ua.GradientTape() as tape:
        tape.watch(x)
        with ua.stop_recording() if all_tapes else tape.stop_recording():  # here
            y = x * x
        loss = ua.sum(y)
    assert_explained(tape, loss, x, "paused", line_marked("here"), "stop_recording")


def test_no_dependence(x):
    unused = ua.Variable(1.0)
    with ua.GradientTape() as tape:  # here
        tape.watch(x)
        loss = ua.sum(x * 2.5)
    assert_explained(tape, loss, unused, "unconnected", line_marked("here"), "does not depend")


def test_op_without_a_rule(x):
    with ua.GradientTape(registry=GradientRegistry()) as tape:
        tape.watch(x)
        y = ua.exp(x)  # here
    explanation = tape.explain(y, x)
    assert (explanation.cause, explanation.op_type, explanation.line) == ("no_rule", "Exp", line_marked("here"))


def test_rule_that_gives_none(x):
    registry = default_registry().copy()
    registry.rule("Exp", replace=True)(lambda op: lambda g: None)
    with ua.GradientTape(registry=registry) as tape:
        tape.watch(x)
        y = ua.exp(x * 2)  # here
        loss = ua.sum(y)
    explanation = tape.explain(loss, x)
    assert (explanation.cause, explanation.op_type, explanation.line) == ("no_gradient", "Exp", line_marked("here"))


def test_zero_gradient(x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        y = ua.tanh(x * 100)  # here
        loss = ua.sum(y * 0.5)
    explanation = tape.explain(loss, x)
    assert (explanation.cause, explanation.op_type, explanation.line) == ("zero", "Tanh", line_marked("here"))


def test_healthy_gradient_and_the_tape_is_not_used_up(x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        loss = ua.sum(x * x)
        inside = tape.explain(loss, x)
    assert inside.cause is None and "connected and finite" in inside and inside == tape.explain(loss, x)
    assert_close(tape.gradient(loss, x), [2, 4, 6])
    assert "freed its values" in tape.explain(loss, x)


def test_a_cut_beside_a_path_that_holds_is_noted(x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        frozen = ua.stop_gradient(x)  # here
        loss = ua.sum(x * frozen)
    explanation = tape.explain(loss, x)
    assert explanation.cause is None and "Part of it is lost" in explanation
    assert f"{__file__}:{line_marked('here')}" in explanation


def test_pytree_of_sources_shows_those_that_are_amiss():
    model = ua.variables({"used": np.ones(2, np.float32), "idle": np.ones(2, np.float32)})
    with ua.GradientTape() as tape:
        loss = ua.sum(model["used"])
    explanation = tape.explain(loss, model)
    assert "'idle' is None" in explanation and "'used'" not in explanation


def test_explains_while_tracing(x):
    seen = []

    @ua.function
    def step(x):
        with ua.GradientTape() as tape:
            tape.watch(x)
            cut, whole = ua.stop_gradient(x), x * x  # here
        seen.extend([tape.explain(cut, x), tape.explain(whole, x)])
        return tape.gradient(whole, x)

    assert_close(step(x), [2, 4, 6])
    assert (seen[0].cause, seen[0].line) == ("stop_gradient", line_marked("here"))
    assert "no value to look at" in seen[1]


def test_the_warning_gives_the_same_line(x):
    with ua.GradientTape() as tape:
        loss = ua.sum(x)  # here
    with pytest.warns(ua.errors.GradientWarning, match=f"never watched.*:{line_marked('here')}"):
        tape.gradient(loss, x)


def test_an_explanation_does_not_depend_on_a_cache():
    w, unused = ua.Variable(1.0), ua.Variable(1.0)
    w * 0.125
    with ua.GradientTape(persistent=True) as tape:
        loss = w * 0.125
    ua.clear_caches()
    assert tape.explain(loss, unused).cause == "unconnected"


@pytest.mark.parametrize("is_watched_late", [False, True])
def test_the_advice_for_an_activation_of_a_frozen_model_can_be_followed(is_watched_late):
    model = ua.variables({"table": np.float32([[1, 2], [3, 4]])}, trainable=False)
    forward = ua.from_jax(lambda model, ids: (((h := model["table"][ids]) ** 2).sum(), h))
    with ua.GradientTape() as tape:
        score, h = forward(model, np.int32([1]))
        tape.watch([h] * is_watched_late)
    assert "tape.watch(model)" in tape.explain(score, h)
    with ua.GradientTape() as tape:
        tape.watch(model)
        score, h = forward(model, np.int32([1]))
    assert tape.gradient(score, h).tolist() == [[6, 8]] and not model["table"].trainable
