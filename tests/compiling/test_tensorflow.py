"""What code from TensorFlow passes and asks for."""

import inspect

import pytest

import unified_api as ua
from tests.support import assert_close

JACOBIAN = "unconnected_gradients parallel_iterations experimental_use_pfor"
# In TensorFlow's order.
PARAMETERS = {
    ua.GradientTape: "persistent watch_accessed_variables",
    ua.GradientTape.watch: "self tensor",
    ua.GradientTape.gradient: "self target sources output_gradients unconnected_gradients",
    ua.GradientTape.jacobian: f"self target sources {JACOBIAN}",
    ua.GradientTape.batch_jacobian: f"self target source {JACOBIAN}",
    ua.ForwardAccumulator: "primals tangents",
    ua.ForwardAccumulator.jvp: "self primals unconnected_gradients",
    ua.custom_gradient: "f",
    ua.recompute_grad: "f",
    ua.grad_pass_through: "f",
    ua.run_functions_eagerly: "run_eagerly",
    ua.function: """func input_signature autograph jit_compile reduce_retracing experimental_implements
        experimental_autograph_options experimental_attributes experimental_relax_shapes experimental_compile
        experimental_follow_type_hints""",
}


@pytest.mark.parametrize("function", PARAMETERS, ids=lambda function: function.__qualname__)
def test_the_parameters_are_tensorflows(function):
    parameters = inspect.signature(function).parameters.values()
    assert [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD] == PARAMETERS[function].split()


def test_keywords_that_mean_nothing_here_change_nothing():
    assert ua.function(reduce_retracing=True, autograph=False, experimental_implements="f")(ua.square)(3.0) == 9


def test_unconnected_gradients_by_the_enum():
    w, unused = ua.Variable(1.0), ua.Variable([1.0])
    with ua.GradientTape(persistent=True) as tape, ua.ForwardAccumulator(unused, [1.0]) as accumulator:
        y = w * 2
    for choice, expected in [(ua.UnconnectedGradients.NONE, None), (ua.UnconnectedGradients("zero"), [0])]:
        assert_close([tape.gradient(y, unused, None, choice), tape.jacobian(y, unused, choice)], [expected] * 2)
    assert accumulator.jvp(y, ua.UnconnectedGradients.ZERO) == 0


def test_grad_pass_through(run):
    w, store = ua.Variable(3.0), ua.Variable(0.0)

    def program(x):
        with ua.GradientTape() as tape:
            tape.watch(x)
            y = ua.grad_pass_through(store.assign)(x * x) + ua.grad_pass_through(lambda a, by: a * w * by)(x, by=2)
        return y, tape.gradient(y, [x, w], unconnected_gradients="zero")

    assert_close((run(program, ua.asarray(2.0)), store), ((16, [5, 0]), 4))


def test_a_concrete_function_is_traced_at_once_and_held_to_its_signature():
    w = ua.Variable(2.0)

    @ua.function
    def scaled(batch, power, shift=0):
        return {"y": batch["x"] ** power * w + shift}

    spec = ua.TensorSpec([None], ua.float32)
    concrete = scaled.get_concrete_function({"x": spec}, power=2)
    assert scaled.trace_count == 1 and "Mul" in str(concrete.graph)
    assert concrete.structured_input_signature == (({"x": spec}, 2), {})
    assert concrete.structured_outputs == {"y": spec}
    with ua.GradientTape() as tape:
        results = [concrete({"x": ua.asarray([1.0, 2.0])}), concrete(batch={"x": [3.0]}, power=2, shift=0)]
    assert_close((results, tape.gradient(results, w)), ([{"y": [2, 8]}, {"y": [18]}], 14))
    assert scaled.trace_count == 1
    mistakes = {
        "fixed to 2": lambda: concrete({"x": [1.0]}, 3),
        "fixed to 0": lambda: concrete({"x": [1.0]}, shift=1),
        r"wants float32\[\?\]": lambda: concrete({"x": ua.ones((1, 1))}),
        "no argument": concrete,
        "structure": lambda: concrete([1.0]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ua.errors.InvalidArgumentError, match=message):
            mistake()


def test_concrete_functions_of_values_methods_and_input_signatures():
    class Model:
        w = None

        @ua.function
        def first(self, x):
            self.w = ua.Variable(x * 2) if self.w is None else self.w
            return x * self.w

        @ua.function(input_signature=[ua.TensorSpec([None])])
        def mean(self, x):
            return ua.sum(x) / x.shape[0]

    model = Model()
    assert model.first.get_concrete_function(ua.asarray(3.0))(5.0) == 30
    assert model.mean.get_concrete_function()([1.0, 3.0]) == 2


def test_functions_run_eagerly_on_request():
    seen = []
    f = ua.function(lambda x: seen.append(x) or x, input_signature=[ua.TensorSpec([])])
    ua.run_functions_eagerly(True)
    try:
        f(1), f(2)
    finally:
        ua.run_functions_eagerly(False)
    assert [(x.item(), x.dtype) for x in seen] == [(1, ua.float32), (2, ua.float32)] and f.trace_count == 0
    assert (f(3), f(4), len(seen)) == (3, 4, 3)
