import math
import threading
import weakref

import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient
from unified_api.tape import ForwardOperation, GradientRegistry, default_registry

errors = ua.errors


def test_targets_sources_and_seeds(run):
    def program(x):
        with ua.GradientTape(persistent=True) as tape:
            tape.watch(x)
            h = 2 * x
            y = h * h
        return (
            tape.gradient(y, {"x": x, "h": [h, h], "y": y}),
            tape.gradient([y, h, h], x),
            tape.gradient({"a": y, "b": h}, x, {"a": [1.0, 0.0], "b": None}),
            tape.gradient(y, x, [ua.asarray([0.0, 1.0])]),
        )

    expected = {"x": [8, 16], "h": [[4, 8], [4, 8]], "y": [1, 1]}, [12, 20], [10, 2], [0, 16]
    assert_close(run(program, ua.asarray([1.0, 2.0])), expected)


def test_a_persistent_tape_differentiates_its_own_gradient(run):
    def program(x):
        with ua.GradientTape(persistent=True) as tape:
            tape.watch(x)
            slope = tape.gradient(x * x * x, x)
        return tape.gradient(slope, x)

    assert run(program, ua.asarray(2.0)) == 12


def test_a_variables_gradient_sums_its_reads_and_assignment_cuts(run):
    w, other = ua.Variable(2.0), ua.Variable(0.0)

    def program():
        snapshot = ua.asarray(w)
        with ua.GradientTape() as tape:
            y = w * w * snapshot
            w.assign(w * 5)
            y = y + w * w + other.assign(w)
        w.assign(-1.0)
        return y, tape.gradient(y, [w, other])

    assert_close(run(program), (8 + 100 + 10, [8 + 20, 1]))


def test_which_variables_are_watched():
    a, b, frozen = ua.Variable(2.0), ua.Variable(3.0), ua.Variable(5.0, trainable=False)
    with ua.GradientTape() as automatic, ua.GradientTape(watch_accessed_variables=False) as manual:
        manual.watch([b, frozen])
        y = a * b * frozen
    assert list(map(id, automatic.watched_variables())) == [id(a), id(b)]
    assert list(map(id, manual.watched_variables())) == [id(b), id(frozen)]
    assert_close(automatic.gradient(y, [a, b, frozen]), [15, 10, None])
    assert_close(manual.gradient(y, [a, b, frozen]), [None, 10, 6])


def test_stopping_and_resetting(run):
    def program(x):
        with ua.GradientTape() as outer, ua.GradientTape() as inner:
            inner.watch(x)
            lost = x * 1000
            inner.reset()
            outer.watch(x), inner.watch(x)
            with inner.stop_recording():
                only_outer = x * 10
            with ua.stop_recording():
                neither = x * 100 + gradient(ua.square, x)
            y = x + lost + only_outer + neither + ua.stop_gradient({"a": x})["a"]
        return y, inner.gradient(y, x), outer.gradient(y, x)

    assert run(program, ua.asarray(1.0)) == (1114, 1, 11)


def test_a_watched_tensor_means_its_value_when_watched(run):
    def program():
        x = ua.asarray([1.0, 2.0])
        with ua.GradientTape() as tape:
            tape.watch(x)
            y = x * x
            x[0] = 10.0
            y = y + x * x
        return tape.gradient(y, x)

    assert_close(run(program), [2, 8])


def test_gradients_take_their_sources_dtype_and_sum_in_float32(run):
    found = run(gradient, lambda h, x: sum(h * 1.0 for _ in range(300)) + h * x, ua.ones((), dtype=ua.bfloat16), 4.0)
    assert [(g.dtype, g) for g in found] == [(ua.bfloat16, 304), (ua.float32, 1)]


def test_zero_times_infinity_stays_nan(run):
    assert np.isnan(run(gradient, lambda x: ua.square(ua.sqrt(x)), 0.0))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: ua.where(x > 0, ua.reshape(ua.log(ua.reshape(x, (2, 1))), (2,)), 0), [0.0, 2.0], [0, 0.5]),
        (lambda x: ua.where(x > 0, (r := ua.sqrt(x)), 0) + ua.where(x > 1, r, 0), [-1.0, 4.0], [0, 0.5]),
        (lambda x: ua.where([[True, False], [False, False]], ua.sqrt(x) * ua.ones((2, 1)), 0), [4.0, -1.0], [0.25, 0]),
        (lambda x: ua.where(x > 0, (r := ua.sqrt(x)), 0) + r, [-1.0, 4.0], [np.nan, 0.5]),
    ],
    ids=["through shapes", "two selections", "broadcast", "also used unguarded"],
)
def test_masks(run, function, x, expected):
    assert_close(run(gradient, function, ua.asarray(x)), expected)


def test_unconnected_choices():
    x, unused = ua.Variable(1.0), ua.Variable([1.0, 2.0], name="spare")
    with ua.GradientTape() as tape:
        y = x * 2
    with pytest.raises(errors.InvalidArgumentError, match="spare"):
        tape.gradient(y, [x, unused], unconnected_gradients="raise")
    with pytest.raises(errors.InvalidArgumentError, match="unconnected_gradients"):
        tape.gradient(y, x, unconnected_gradients="zeros")
    assert_close(tape.gradient(y, [x, unused], unconnected_gradients="zero"), [2, [0, 0]])


@pytest.mark.parametrize("slip", ["never watched", "int32", "outside"])
def test_likely_slips_warn_at_the_users_line(slip):
    x = ua.asarray(1 if slip == "int32" else 1.0)
    with ua.GradientTape() as tape:
        if slip != "never watched":
            tape.watch(x)
        y = x * 2.0
    with pytest.warns(errors.GradientWarning, match=slip) as caught:
        assert tape.gradient(y + 1 if slip == "outside" else y, x) is None
    assert caught[0].filename == __file__


def test_leaving_the_tape():
    w = ua.Variable(2.0)
    with ua.GradientTape() as tape:
        y = w * w
        for value in (y, w):
            with pytest.raises(errors.FailedPreconditionError, match=r"\.numpy\(\)"):
                np.asarray(value)
        for convert in (float, complex, math.exp):
            with pytest.raises(errors.FailedPreconditionError, match=r"\.item\(\)"):
                convert(y)
        assert "%.1f %g" % (y, w) == "4.0 2"  # noqa: UP031
        assert (y.numpy(), y.item(), y.jax(), f"{y:.1f}", str(y), bool(y > 0)) == (4, 4, 4, "4.0", "4.", True)
        assert np.asarray(ua.ones(())) == 1
    assert (np.asarray(y), float(y), tape.gradient(y, w).item()) == (4, 4, 4)


def test_mistakes_leave_everything_usable():
    w, context = ua.Variable([1.0, 2.0]), ua.current_context()
    with pytest.raises(KeyError), ua.GradientTape():
        raise KeyError
    assert ua.current_context() is context
    with ua.GradientTape() as tape:
        mistakes = {
            r"float32\[2\] and float32\[3\]": lambda: w + ua.ones(3),
            "did you mean 'Exp'": lambda: ua.current_context().execute("Expp", [w.handle]),
            "unexpected keyword argument 'axis'": lambda: ua.current_context().execute("Exp", [w.handle], axis=0),
            "label": lambda: ua.nn.sparse_softmax_cross_entropy_with_logits(logits=w[None], labels=[2]),
            "keeps its shape": lambda: w.assign([1.0]),
            "ua.astype": lambda: w.assign(ua.ones(2, dtype=ua.float16)),
            "ua.asarray": lambda: tape.watch(jnp.ones(2)),
            "recording already": tape.__enter__,
        }
        for message, mistake in mistakes.items():
            with pytest.raises(errors.Error, match=message):
                mistake()
        y = w * w
    with pytest.raises(errors.InvalidArgumentError, match="shape"):
        tape.gradient(y, w, ua.ones(3))
    with pytest.raises(TypeError, match="target must be a tensor"):
        tape.gradient(1.0, w)
    assert_close(tape.gradient(y, w), [2, 4])
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(y, w)


def test_a_missing_rule_matters_only_on_the_path_and_loses_nothing():
    registry, x = GradientRegistry(), ua.Variable(2.0)
    registry.register("Neg", lambda op: lambda ctx, gradients: ctx.execute("Neg", gradients))
    with ua.GradientTape(registry=registry) as tape:
        unruled, ruled = ua.exp(x), -x
    with pytest.raises(errors.NotFoundError, match="Exp"):
        tape.gradient(unruled, x)
    assert tape.gradient(ruled, x).item() == -1


def test_registries():
    registry, x = default_registry().copy(), ua.asarray(2.0)
    with pytest.raises(errors.AlreadyExistsError, match="replace=True"):
        registry.register("AddV2", lambda op: None)
    with pytest.raises(errors.NotFoundError, match="Nothing"):
        registry.lookup(ForwardOperation("Nothing", [], [], {}))
    function = registry.lookup(ForwardOperation("Mul", [x.handle, (x + 1).handle], [(x * 3).handle], {}))
    assert [g.numpy() for g in function(ua.current_context(), [x.handle])] == [6, 4]


def test_a_users_rule_runs_at_every_step_and_may_run_its_own_op():
    registry, slope = default_registry().copy(), [0.0]

    @registry.rule("Exp", replace=True)
    def scaled(op):
        again = ua.exp(op.inputs[0])
        return lambda g: g * again * slope[0]

    x = ua.Variable(0.0)
    for slope[0] in (1.0, 2.0, 3.0, 4.0):
        with ua.GradientTape(persistent=True, registry=registry) as tape:
            first = tape.gradient(ua.exp(x), x)
        assert (first.item(), tape.gradient(first, x).item()) == (slope[0], slope[0] ** 2)
    assert gradient(ua.exp, 0.0).item() == 1


@pytest.mark.parametrize(("rule", "message"), [(ua.sum, "shape"), (lambda g: (g, g), "each of its 1 inputs")])
def test_a_users_rule_is_checked(rule, message):
    registry, x = default_registry().copy(), ua.Variable([1.0, 2.0])
    registry.rule("Exp", replace=True)(lambda op: rule)
    with ua.GradientTape(registry=registry) as tape:
        y = ua.exp(x)
    with pytest.raises(errors.InvalidArgumentError, match=message):
        tape.gradient(y, x)


def test_the_tape_keeps_only_what_rules_need_and_frees_that():
    x, alive = ua.Variable([1.0, 2.0]), []
    with ua.GradientTape() as tape:
        y = x
        for step in (lambda v: v + 1, lambda v: v * 2, ua.exp, ua.sum):
            y = step(y)
            alive.append(weakref.ref(y.handle))
    ua.current_context().sync()  # a queued op holds its inputs
    assert [handle() is not None for handle in alive] == [False, False, True, True]
    tape.gradient(y, x).numpy()
    assert alive[2]() is None


def test_a_chain_of_100_000_ops():
    x = ua.asarray([1.0, 2.0])
    with ua.GradientTape() as tape:
        tape.watch(y := x)
        for _ in range(50_000):
            y = 1.0 - (-y)
    assert_close((y, tape.gradient(y, x)), ([50_001, 50_002], [1, 1]))


def test_threads_with_a_tape_each():
    shared, results, barrier = ua.Variable(3.0), {}, threading.Barrier(4)
    pending = shared * 2

    def work(number):
        barrier.wait()
        for _ in range(100):
            with ua.GradientTape() as tape:
                y = shared * shared * float(number) + pending
            results.setdefault(number, set()).add((y.item(), tape.gradient(y, shared).item()))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: {(9 * number + 6, 6 * number)} for number in range(4)}
