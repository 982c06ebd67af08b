"""Building an op step by step."""

import pytest

import unified_api as ua

MATRIX = [[1.0, 2.0], [3.0, 4.0]]


def product(ctx, x, *settings):
    operation = ctx.create_operation()
    operation.reset("MatMul")
    operation.add_input_list([x, x])
    for name, value in settings:
        operation.set_attr(name, value)
    return operation


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], [[7, 10], [15, 22]]),
        ([("transpose_a", True)], [[10, 14], [14, 20]]),
        ([("transpose_a", True), ("transpose_b", True), ("transpose_a", False)], [[5, 11], [11, 25]]),
    ],
)
def test_set_attr_reaches_the_op_and_the_last_value_counts(settings, expected, is_traced):
    ctx = ua.ImmediateContext()
    x = ctx.constant(MATRIX)
    if is_traced:
        tracing = ua.TracingContext("product")
        operation = product(tracing, tracing.add_parameter(ua.float32, shape=(2, 2)), *settings)
        ctx.register_function(tracing.finalize(operation.execute()))
        (y,) = ctx.execute("product", [x])
    else:
        (y,) = product(ctx, x, *settings).execute()
    assert y.numpy().tolist() == expected


def test_reset_forgets_the_attributes():
    ctx = ua.ImmediateContext()
    x = ctx.constant(MATRIX)
    operation = product(ctx, x, ("transpose_a", True))
    operation.reset("MatMul")
    operation.add_input_list([x, x])
    assert operation.execute()[0].numpy().tolist() == [[7, 10], [15, 22]]


def test_set_attr_needs_an_op_type():
    with pytest.raises(ua.errors.FailedPreconditionError, match="call reset"):
        ua.ImmediateContext().create_operation().set_attr("transpose_a", True)


def test_an_attribute_that_the_op_lacks_is_named():
    ctx = ua.ImmediateContext()
    with pytest.raises(ua.errors.Error, match="transpose_c"):
        product(ctx, ctx.constant(MATRIX), ("transpose_c", True)).execute()
