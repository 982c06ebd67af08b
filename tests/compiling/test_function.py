import dataclasses
import gc
import weakref

import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient
from unified_api.ops.variable import cell_of

errors = ua.errors


def test_what_is_part_of_the_signature():
    f, v = ua.function(lambda x, by=None: x if by is None else x * by), ua.Variable(2.0)
    calls = [
        ((ua.ones(2),), 1),
        ((jnp.zeros(2),), 0),
        ((ua.ones(3),), 1),
        ((ua.ones(3, dtype=ua.float16),), 1),
        ((ua.ones(2), 0.5), 1),
        ((ua.ones(2), 0.25), 0),
        ((ua.ones(2), 1), 1),
        ((ua.ones(2), True), 1),
        ((ua.ones(2), v), 1),
        ((ua.ones(2), v), 0),
        ((ua.ones(2), ua.Variable(3.0)), 1),
    ]
    with pytest.warns(errors.RetracingWarning):
        for args, new_traces in calls:
            before = f.trace_count
            assert_close(f(*args), f.python_function(*args))
            assert f.trace_count - before == new_traces, args


def test_nested_keyword_and_static_arguments_and_none_results():
    @ua.function(static_argnames=["shape", "rate"])
    def f(tree, shape, *, rate, name):
        return {"y": ua.reshape(tree["a"][0] * (2 if rate > 0.5 else 3), shape), "none": None, "name": name}

    for rate, factor in [(0.9, 2), (0.1, 3)]:
        result = f({"a": [ua.ones(2)]}, (1, 2), rate=rate, name="n")
        assert (result["y"].tolist(), result["none"], result["name"]) == ([[factor] * 2], None, "n")


@pytest.mark.parametrize("dtype", [ua.float16, ua.float32, ua.float64])
def test_python_floats_and_numpy_arrays_promote_as_without_the_decorator(dtype):
    def f(x, rate, data):
        return x * (1 - rate / 3), (data.reshape(2) / 7 - 1) * x, ua.exp(rate), ua.exp(data), rate

    args = ua.ones(2, dtype=dtype), 0.1, np.array([[0.3, 0.7]])
    for found, expected in zip(ua.function(f)(*args), map(ua.asarray, f(*args)), strict=True):
        assert found.dtype == expected.dtype
        assert_close(found, expected, rtol=4 * np.finfo(expected.dtype).eps, atol=0)


def test_the_gradient_for_a_python_float_has_the_default_dtype():
    def slope(x):
        with ua.GradientTape() as tape:
            tape.watch(x)
            y = x * x
        return tape.gradient(y, x)

    found = ua.function(slope)(3.0)
    assert (found.dtype, found.item()) == (ua.float32, 6)


def test_a_training_step_matches_the_immediate_one():
    def trained(wrap):
        w = ua.Variable([1.0, -1.0])

        def step(x, rate):
            with ua.GradientTape() as tape:
                loss = ua.sum(ua.square(x * w - 1))
            w.assign_sub(rate * tape.gradient(loss, w))
            return loss

        step = wrap(step)
        return [step(np.array([1.0, 2.0]) + n, 0.1 / (n + 1)) for n in range(3)], w

    assert_close(trained(ua.function), trained(lambda f: f))


def test_a_tape_outside_sees_what_it_would_without_the_decorator(run):
    def program(wrap, x):
        def inner(x, passed):
            h = 2 * x
            with ua.stop_recording():
                hidden = x * w
            y = h * h + passed * w * x + hidden * captured
            w.assign(w * x)
            return h, y + w * w * w

        with ua.GradientTape() as outer:
            with ua.GradientTape() as tape:
                tape.watch(x), outer.watch(x)
                captured = x * x
                h, y = wrap(wrap(inner))(x, w)
            first = tape.gradient(y, [x, w, h])
        return y, first, outer.gradient(first, [x, w])

    w = ua.Variable(5.0)
    expected = program(lambda f: f, ua.asarray(3.0))
    assert expected[1][2].item() == 12
    w = ua.Variable(5.0)
    assert_close(run(program, ua.function, ua.asarray(3.0)), expected)


def test_a_tape_inside_knows_when_two_tensors_are_one():
    x = ua.asarray(3.0)

    @ua.function
    def slope(a, b):
        with ua.GradientTape() as tape:
            tape.watch(a)
            y = a * b * x
        return tape.gradient(y, a)

    other, another = ua.asarray(3.0), ua.asarray(3.0)
    assert [slope(a, b).item() for a, b in [(other, other), (other, another), (x, other), (x, x)]] == [18, 9, 18, 27]


def test_methods_trace_per_object_and_let_it_go():
    @dataclasses.dataclass
    class Scale:
        w: ua.Variable

        @ua.function
        def __call__(self, x):
            return x * self.w

    a, b = Scale(ua.Variable(2.0)), Scale(ua.Variable(3.0))
    assert [model(1.0).item() for model in (a, b, a)] == [2, 3, 2]
    assert a.__call__.trace_count == 1
    gone = weakref.ref(cell_of(a.w))
    del a
    gc.collect()
    assert gone() is None


def test_variables_made_on_the_first_call():
    def results(wrap):
        ua.random.seed(1)
        made = []

        def layer(x):
            noise = ua.random.normal()
            if not made:
                made.append(ua.Variable(ua.random.normal() + x))
                made.append(ua.Variable(made[0] * 2))
            made[0].assign_add(1.0)
            return made[0] * made[1] + noise

        layer = wrap(layer)
        with ua.GradientTape() as tape:
            first = layer(ua.asarray(1.0))
        return first, tape.gradient(first, made), layer(ua.asarray(2.0)), made

    assert_close(results(ua.function), results(lambda f: f))
    with pytest.raises(errors.FailedPreconditionError, match="at every call"):
        ua.function(lambda: ua.Variable(1.0) * 2)()


def test_print_runs_at_every_call_and_once_per_step(backend, capsys):
    def step(c, x):
        ua.print("at", {"x": x}, ua.asarray(np.int64(2**40)), sep="|")
        return c * x, None

    f = backend(ua.grad(lambda c, xs: ua.scan(step, c, xs)[0]))
    assert [f(1.0, ua.asarray([2.0, 3.0])) for _ in range(2)] == [6, 6]
    assert capsys.readouterr().out.splitlines() == [f"at|{{'x': {x}}}|{2**40}" for x in (2.0, 3.0)] * 2


def test_input_signature():
    w = ua.Variable([1.0, 2.0])

    @ua.function(input_signature=[ua.TensorSpec([None, 2])])
    def slope(x):
        with ua.GradientTape() as tape:
            y = ua.mean(ua.where(x > 0, ua.sqrt(x) * w, 0))
        return tape.gradient(y, w)

    assert_close(slope([[4, -1]]), [1, 0])
    assert_close(slope(x=np.array([[4.0, 1], [4, 9]])), [1, 1])
    assert slope.trace_count == 1
    for wrong in (ua.ones((1, 3)), ua.ones((1, 2), dtype=ua.int32)):
        with pytest.raises(errors.InvalidArgumentError, match=r"wants float32\[\?,2\] for x"):
            slope(wrong)


def test_a_function_that_asks_for_a_free_size_is_traced_per_shape():
    f = ua.function(lambda x: ua.sum(x) / x.shape[0], input_signature=[ua.TensorSpec([None])])
    assert [f(x).item() for x in ([2.0], [2.0, 4.0], [4.0])] == [2, 3, 4]
    assert f.trace_count == 2


def test_the_retracing_warning_names_the_argument():
    f = ua.function(lambda x, options: x * options["step"])
    with pytest.warns(errors.RetracingWarning, match=r"options\['step'\] changed from 3 to 4") as caught:
        for step in range(7):
            f(1.0, {"step": step})
    assert [warning.filename for warning in caught] == [__file__]


def test_the_graph_as_text_and_as_stablehlo():
    f = ua.function(lambda x: (ua.exp(x), ua.tanh(x))[1])
    assert "float32[2] = Tanh(%0)" in str(f.graph(ua.ones(2))) and "Exp" not in str(f.graph(ua.ones(2)))
    assert "stablehlo.tanh" in f.stablehlo(ua.ones(2))


def test_mistakes_inside_a_trace_leave_everything_usable():
    w, captured, leaked, context = ua.Variable(1.0), ua.ones(2), [], ua.current_context()

    def after_assigning(mistake):
        def f(x):
            w.assign_add(1.0)
            leaked.append(x)
            return mistake(x)

        return f

    mistakes = {
        "ua.cond": lambda x: x if x[0] > 0 else -x,
        "ua.from_jax": lambda x: x.jax(),
        "argument": lambda x: x.__setitem__(0, 1.0),
        "captured": lambda x: captured.__setitem__(0, 1.0),
        "outside a traced function": lambda x: tape.watch(x),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(errors.Error, match=message), ua.GradientTape() as tape:
            ua.function(after_assigning(mistake))(ua.ones(2))
    for use in (ua.exp, ua.Tensor.numpy, ua.function(ua.exp), ua.function(lambda x: leaked[1] + 1)):
        with pytest.raises(errors.Error, match="after that trace has ended"):
            use(leaked[0])
    with pytest.raises(TypeError, match="hashable"):
        ua.function(lambda x: 1)({1, 2})
    assert ua.current_context() is context and w.item() == 1
    assert gradient(ua.function(lambda x: x * w), 2.0).item() == 1
