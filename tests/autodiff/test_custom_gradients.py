import gc
import weakref

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient
from unified_api.tape import default_registry


@ua.custom_gradient
def steep(x, scale=1.0):
    return x * scale, lambda g: 100 * g


@ua.custom_gradient
def softplus(x):
    e = ua.exp(x)
    return ua.log1p(e), lambda g: g * (1 - 1 / (1 + e))


def with_rule(rule):
    return ua.custom_gradient(lambda x: (x, rule))


def test_a_custom_slope_is_used_however_it_is_called(run):
    def program(x):
        calls = [steep, lambda x: steep(x=x), lambda x: steep(scale=2.0, x=x), ua.function(steep)]
        calls += [
            lambda x: ua.scan(lambda c, _: (steep(c), None), x, length=1)[0],
            lambda x: ua.vmap(steep)(x[None])[0],
        ]
        return [ua.grad(call)(x) for call in calls] + [ua.jvp(call, (x,), (1.0,))[1] for call in calls]

    assert_close(run(program, ua.asarray(3.0)), [100] * 12)


def test_higher_orders_go_through_the_gradient_function(run):
    assert_close(run(ua.grad(softplus), 100.0), 1)
    assert_close(run(ua.hessian(softplus), 0.0), 0.25)
    assert_close(ua.hessian(ua.function(softplus))(0.0), 0.25)


def test_a_gradient_function_may_use_the_result_or_call_its_function(run):
    @ua.custom_gradient
    def by_result(x):
        y = ua.exp(ua.stop_gradient(x))
        return y, lambda g: g * y

    @ua.custom_gradient
    def by_calling(x):
        return ua.exp(ua.stop_gradient(x)), lambda g: g * by_calling(x)

    third = lambda f: ua.grad(ua.grad(ua.grad(f)))
    assert_close(run(lambda x: [third(by_result)(x), third(by_calling)(x)], 1.0), [np.e, np.e])


def test_the_forward_pass_may_leave_to_numpy():
    @ua.custom_gradient
    def sine(x):
        return np.sin(x.numpy()), lambda g: g * np.cos(x.numpy())

    assert_close(gradient(sine, 1.0), np.cos(1))


@pytest.mark.parametrize("compile_inner", [False, True])
def test_what_it_closes_over_gets_its_ordinary_gradient(run, compile_inner):
    w = ua.Variable(5.0)

    def program(x, c):
        scaled = ua.custom_gradient(lambda a: (a * c * w * x, lambda g: 100 * g))
        with ua.GradientTape() as tape:
            tape.watch([x, c])
            y = (ua.function(scaled) if compile_inner else scaled)(x)
        return tape.gradient(y, [x, c, w])

    assert_close(run(program, ua.asarray(2.0), ua.asarray(3.0)), [100 + 30, 20, 12])


def test_variables_keyword_and_assignment_before_the_backward_pass(run):
    w = ua.Variable(5.0)

    @ua.custom_gradient
    def layer(x):
        def backward(g, variables=None):
            assert [v is w for v in variables] == [True]
            return g * w, [7 * g]

        return x * w * w, backward

    def program(x):
        with ua.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        w.assign(0.0)
        return tape.gradient(y, [x, w])

    assert_close(run(program, ua.asarray(2.0)), [5, 7])


def test_several_results_and_nested_arguments(run):
    @ua.custom_gradient
    def pair(p, label, mode):
        return (p["a"] * 2, p["b"] * 3), lambda ga, gb: ({"a": ga + 10, "b": gb + 20}, None, None)

    program = ua.grad(lambda p: pair(p, ua.asarray(1), "fast")[0])
    assert_close(run(program, {"a": 1.0, "b": 1.0}), {"a": 11, "b": 20})


@pytest.mark.parametrize(
    "rule",
    [lambda g: ua.clip(g, -1, 1), ua.sign, lambda g: g * g, lambda g: g + 1, lambda g: ua.where(g > 0, g, 0)],
    ids=["clip", "sign", "square", "affine", "guided"],
)
def test_forward_mode_refuses_a_rule_that_is_not_linear(run, rule):
    with pytest.raises(ua.errors.InvalidArgumentError, match="linear"):
        run(lambda x: ua.jvp(with_rule(rule), (x,), (x,)), ua.ones(2))


def test_forward_mode_takes_a_linear_rule_of_many_ops(run):
    matrix = np.array([[1, 2], [3, 4]], np.float32)
    rule = lambda g: (matrix @ g - g) / 2 + ua.mean(g) * 0
    assert_close(run(lambda x: ua.jvp(with_rule(rule), (x,), (x,))[1], ua.asarray([1.0, 0.0])), [0, 1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (with_rule(ua.sum), r"has shape \(\) for input 0, whose shape is \(2,\)"),
        (with_rule(lambda g: ua.stack([g, g])), r"has shape \(2, 2\)"),
        (with_rule(lambda g: (g, g)), "returned 2 values for 1 arguments"),
        (ua.custom_gradient(lambda x: x), r"must return \(result, grad_fn\)"),
    ],
)
def test_misuse_is_named(run, function, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        run(gradient, function, ua.ones(2))


def test_recomputation_replays_its_draws(run):
    noisy = ua.recompute_grad(lambda x: ua.sum(x * ua.random.normal((5,))))
    value, slope = run(ua.value_and_grad(noisy), 1.0)
    assert_close(slope, value)


def test_recomputation_changes_no_gradient_and_repeats_no_effect(run, capsys):
    weights, calls = [ua.Variable(0.5), ua.Variable(-1.5)], ua.Variable(0)

    def program(wrap, x):
        with ua.GradientTape() as outer:
            with ua.GradientTape() as tape:
                tape.watch(y := x)
                for w in weights:

                    def block(h):
                        calls.assign_add(1)
                        ua.print("block")
                        return softplus(ua.tanh(h * w))  # noqa: B023  (late binding must not matter)

                    y = wrap(block)(y)
            slope = tape.gradient(y, x)
        return y, slope, outer.gradient(slope, weights)

    expected = program(lambda f: f, ua.asarray(0.7))
    assert_close(run(program, ua.recompute_grad, ua.asarray(0.7)), expected)
    assert calls.item() == capsys.readouterr().out.count("block") == 4


def test_recomputation_keeps_no_intermediate():
    inside = []

    def block(x):
        h = ua.tanh(x)
        inside.append(weakref.ref(h.handle))
        return ua.tanh(h) * 2

    x = ua.ones(3)
    with ua.GradientTape() as tape:
        tape.watch(x)
        y = ua.recompute_grad(block)(x)
    gc.collect()
    assert inside[0]() is None
    assert_close(tape.gradient(y, x), gradient(block, x))


def test_keywords_are_offered_the_variables(run):
    w = ua.Variable(2.0)
    rules = [
        lambda g, **kw: (5 * g, [9 * g for _ in kw["variables"]]),
        lambda g, **kw: 5 * g,
        lambda *args, **kw: (lambda g: 5 * g)(*args, **kw),
    ]

    def program(x):
        with ua.GradientTape(persistent=True) as tape:
            tape.watch(x)
            results = [ua.custom_gradient(lambda x, rule=rule: (x * w, rule))(x) for rule in rules]
        return [tape.gradient(y, [x, w]) for y in results]

    assert_close(run(program, ua.asarray(3.0)), [[5, 9], [5, 3], [5, 3]])


def test_only_a_backward_pass_needs_the_gradient_function():
    def unfinished(g):
        raise NotImplementedError("inference only")

    double = ua.custom_gradient(lambda x: (2 * x, unfinished))
    for call in (ua.function(double), lambda x: ua.scan(lambda c, _: (double(c), None), x, length=1)[0]):
        assert call(ua.asarray(1.0)) == 2
        with pytest.raises(NotImplementedError, match="inference only"):
            ua.grad(call)(1.0)


def sine_in_numpy(gradient_for):
    @ua.custom_gradient
    def sine(x):
        a = x.numpy()
        return np.sin(a), gradient_for(x, a)

    return sine


@pytest.mark.parametrize(
    "sine",
    [
        sine_in_numpy(lambda x, a: lambda g: g * np.cos(a)),
        sine_in_numpy(lambda x, a: lambda g: g * float(np.cos(a[0]))),
        sine_in_numpy(lambda x, a: lambda g, slope=ua.asarray(np.cos(a)): g * slope),  # noqa: B008
        ua.custom_gradient(lambda x: (ua.sin(x), lambda g: g.numpy() * np.cos(x.numpy()))),
    ],
    ids=["array", "number", "tensor", "in the gradient function"],
)
def test_a_second_derivative_through_a_gradient_in_numpy_raises(sine):
    total, x = lambda x: ua.sum(sine(x)), np.ones(20, np.float32)
    assert_close(ua.grad(total)(x), np.cos(x))
    for second in (ua.hessian(total), ua.grad(lambda x: ua.sum(ua.jacobian(sine)(x)))):
        with pytest.raises(ua.errors.FailedPreconditionError, match="computed outside"):
            second(x)


@pytest.mark.parametrize("at", [0.0, 1.0, 2.0])
def test_a_number_from_numpy_is_not_taken_for_one_in_the_source(at):
    @ua.custom_gradient
    def square(x):
        a = x.item()
        return a * a, lambda g: 2 * a * g

    for f in (square, ua.custom_gradient(lambda x: (x * x, lambda g: 2 * x.item() * g))):
        assert ua.grad(f)(at) == 2 * at
        with pytest.raises(ua.errors.FailedPreconditionError, match="stop_gradient"):
            ua.grad(ua.grad(f))(at)


def test_a_forward_pass_in_numpy_alone_spoils_no_second_derivative():
    @ua.custom_gradient
    def exp(x):
        y = ua.asarray(np.exp(x.numpy()))
        return y, lambda g: g * y

    assert_close(ua.hessian(exp)(1.0), np.e)
    assert_close(ua.hessian(sine_in_numpy(lambda x, a: lambda g: 2 * g * ua.cos(x) / 2))(1.0), -np.sin(1))


@pytest.mark.parametrize(
    "rule",
    [
        lambda op: lambda g: g * np.cos(op.inputs[0].numpy()),
        lambda op: (lambda slope: [lambda g: g * slope])(np.cos(op.inputs[0].numpy())),
        lambda op: lambda g: [g.numpy() * np.cos(op.inputs[0].numpy())],
    ],
    ids=["in the backward pass", "in the forward pass", "all in NumPy"],
)
@pytest.mark.parametrize("at", [0.0, [1.0, 2.0]])
def test_a_second_derivative_through_a_registered_rule_in_numpy_raises(rule, at):
    registry, x = default_registry().copy(), ua.Variable(at)
    registry.rule("Sin", replace=True)(rule)
    with ua.GradientTape() as outer:
        with ua.GradientTape(registry=registry) as tape:
            y = ua.sin(x) * x
        slope = tape.gradient(y, x)
    assert_close(slope, np.sin(at) + np.cos(at) * at)
    with pytest.raises(ua.errors.FailedPreconditionError, match="gradient of Sin"):
        outer.gradient(slope, x)


def slope_read_late(op):
    return lambda ctx, g: ctx.execute("Mul", [g[0], ctx.constant(np.cos(op.inputs[0].numpy()))])


def slope_read_early(op):
    slope = ua.ImmediateContext().constant(np.cos(op.inputs[0].numpy()))
    return lambda ctx, g: ctx.execute("Mul", [g[0], slope])


def all_in_numpy(op):
    return lambda ctx, g: [ctx.constant(g[0].numpy() * np.cos(op.inputs[0].numpy()))]


def slope_under_two_tapes(factory, at):
    registry, x = default_registry().copy(), ua.Variable(at)
    registry.register("Sin", factory, replace=True)
    with ua.GradientTape() as outer:
        with ua.GradientTape(registry=registry) as tape:
            y = ua.sin(x) * x
        slope = tape.gradient(y, x)
    assert_close(slope, np.sin(at) + np.cos(at) * at)
    return lambda: outer.gradient(slope, x)


@pytest.mark.parametrize("factory", [slope_read_late, slope_read_early, all_in_numpy])
@pytest.mark.parametrize("at", [0.0, [1.0, 2.0]])
def test_a_second_derivative_through_a_rule_in_handles_and_numpy_raises(factory, at):
    with pytest.raises(ua.errors.FailedPreconditionError, match="gradient of Sin"):
        slope_under_two_tapes(factory, at)()


def test_a_rule_in_handles_may_look_at_values_and_have_constants():
    seen, at = [], np.array([1.0, 2.0])

    def factory(op):
        def backward(ctx, g):
            ones = ctx.constant(np.ones(2, np.float32))
            seen.append(op.inputs[0].numpy())
            return ctx.execute("Mul", [*ctx.execute("Mul", [g[0], ones]), *ctx.execute("Cos", op.inputs)])

        return backward

    assert_close(slope_under_two_tapes(factory, at.tolist())(), 2 * np.cos(at) - at * np.sin(at))
    assert_close(seen[0], at)
