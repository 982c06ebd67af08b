import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close
from unified_api.tape import default_registry
from unified_api.testing import build_grad_model, check_tensor_value, numerical_gradient, run_model

both_ways = pytest.mark.parametrize("use_function", [False, True])
A, B = np.array([[1, 2], [3, 4]], np.float32), np.array([[0.5, -1], [1, 1]], np.float32)


@pytest.fixture
def ctx():
    return ua.current_context()


def matmul(ctx, inputs):
    return ctx.execute("MatMul", inputs[:2])


@both_ways
def test_gradients_with_none_in_its_place(ctx, use_function):
    inputs = [ctx.constant(x) for x in (A, B, 1.0)]
    da, db, unused = run_model(build_grad_model(matmul), ctx, inputs, use_function)
    check_tensor_value(da, [-0.5, 2, -0.5, 2], [2, 2], 0)
    check_tensor_value(db, [[4, 4], [6, 6]])
    assert unused is None


@both_ways
def test_a_model_without_outputs_sees_shapes_and_the_right_context(ctx, use_function):
    seen = []
    run_model(lambda c, xs: seen.append((xs[0].shape, c.is_tracing)), ctx, [ctx.constant(A)], use_function)
    assert seen == [((2, 2), use_function)]


def test_a_failing_model_leaves_nothing_behind(ctx):
    with pytest.raises(ua.errors.InvalidArgumentError, match="MatMul"):
        run_model(matmul, ctx, [ctx.constant(A), ctx.constant(np.ones((3, 3), np.float32))], True)
    check_tensor_value(run_model(matmul, ctx, [ctx.constant(A), ctx.constant(B)], True)[0], A @ B)


def test_grad_model_uses_its_registry_and_all_outputs(ctx):
    registry = default_registry().copy()
    registry.rule("Exp", replace=True)(lambda op: lambda g: 7 * g)
    model = build_grad_model(lambda c, xs: [*c.execute("Exp", xs), ua.Tensor(xs[0]) * 2], registry)
    check_tensor_value(run_model(model, ctx, [ctx.constant(0.0)])[0], 9, abs_error=0)


@both_ways
def test_numerical_gradient_is_accurate_for_float32_inputs(ctx, use_function):
    x = np.array([0, 1e-9, 0.3, 20], np.float32)
    model = lambda c, xs: [ua.tanh(ua.Tensor(xs[0])) * ua.Tensor(xs[1]) + 1000]
    found = numerical_gradient(ctx, model, [ctx.constant(x), ctx.constant(3.0)], 0, use_function)
    assert found.dtype == ua.float32
    assert_close(found.numpy(), 3 / np.cosh(x) ** 2, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "function, x, expected, rtol",
    [
        (ua.log, np.float32([1e-8, 2]), [1e8, 0.5], 1e-5),
        (lambda z: ua.real(z * ua.conj(z)), np.complex64([1 + 2j]), [2 + 4j], 1e-6),
        (lambda x: ua.asarray(np.sin(x.numpy())), np.float32([0.5]), [np.cos(0.5)], 1e-3),
    ],
)
def test_numerical_gradient_of_tiny_complex_and_numpy(ctx, function, x, expected, rtol):
    found = numerical_gradient(ctx, lambda c, xs: function(ua.Tensor(xs[0])), [ctx.constant(x)], 0)
    assert_close(found.numpy(), expected, rtol=rtol)


def test_bad_arguments(ctx):
    inputs = [ctx.constant(A), ctx.constant([[1, 2], [3, 4]])]
    with pytest.raises(IndexError, match="input_index"):
        numerical_gradient(ctx, matmul, inputs, 2)
    with pytest.raises(TypeError, match="int32"):
        numerical_gradient(ctx, matmul, inputs, 1)
    with pytest.raises(TypeError, match="order"):
        run_model(ctx, matmul, inputs)


@pytest.mark.parametrize(
    "tensor, values, dims",
    [(None, [1], [1]), (A, [1, 2, 3, 4], [4]), (A, [1, 2, 3, 4.1], [2, 2]), (A, [1], [2, 2]), (A * np.nan, A, None)],
)
def test_check_tensor_value_fails(tensor, values, dims):
    with pytest.raises(AssertionError):
        check_tensor_value(None if tensor is None else ua.asarray(tensor), values, dims)
