"""The test values of TensorFlow's unified API, through contexts and handles, immediate and traced."""

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close
from unified_api.tape import GradientRegistry, Tape, TapeContext, TapeOperation, default_registry

errors = ua.errors


@pytest.fixture(params=["fused", "unfused", "traced", "unknown rank"])
def run_model(request):
    """Runs `model(ctx, inputs)` on constants, directly or as a registered function. Outputs may be None."""
    ctx = ua.ImmediateContext(fuse=request.param != "unfused")

    def run(model, *values):
        inputs = [ctx.constant(value) for value in values]
        if request.param.endswith("fused"):
            return [y and y.numpy() for y in model(ctx, inputs)]
        tracing = ua.TracingContext("test_fn")
        shaped = request.param == "traced"
        outputs = model(tracing, [tracing.add_parameter(x.dtype, x.shape if shaped else None) for x in inputs])
        ctx.register_function(tracing.finalize([y for y in outputs if y is not None]))
        results = iter(ctx.execute("test_fn", inputs))
        ctx.remove_function("test_fn")
        return [y and next(results).numpy() for y in outputs]

    return run


def forward(op_type, **attrs):
    return lambda ctx, inputs: ctx.execute(op_type, inputs, **attrs)


def gradients_of(model, registry=None):
    def backward(ctx, inputs):
        tape = Tape(persistent=False)
        for x in inputs:
            tape.watch(x)
        outputs = model(TapeContext(ctx, tape, registry or default_registry()), inputs)
        return tape.compute_gradient(ctx, outputs[:1], inputs)

    return backward


A, B = [[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]]
LOGITS = [[1.0, 2.0, 3.0], [-5.0, -4.0, -3.0], [2.0, 0.0, -1.0]]


@pytest.mark.parametrize(
    ("op_type", "inputs", "expected"),
    [
        ("Add", [2.0, 2.0], 4),
        ("AddV2", [A, B], [[6, 8], [10, 12]]),
        ("MatMul", [np.zeros((2, 2), np.float32)] * 2, np.zeros((2, 2))),
        ("MatMul", [A, B], [[19, 22], [43, 50]]),
        ("MatMul", [np.ones((2, 2), np.float32)] * 2, np.full((2, 2), 2)),
        ("Add", [[1.0, 2.0], [3.0, 4.0]], [4, 6]),
        ("Sub", [[1.0, 2.0], [3.0, 4.0]], [-2, -2]),
        ("Mul", [[1.0, 2.0], [3.0, 4.0]], [3, 8]),
        ("Relu", [[1.0, -1.0, np.nan]], [1, 0, np.nan]),
        ("Neg", [[2.0]], [-2]),
        ("Log1p", [[1.0]], [0.6931472]),
        ("DivNoNan", [[2.0, np.nan, np.inf], [4.0, 0.0, 0.0]], [0.5, 0, 0]),
        ("Div", [-7, 2], -3),
    ],
)
def test_values(run_model, op_type, inputs, expected):
    assert_close(run_model(forward(op_type), *inputs), [expected])


@pytest.mark.parametrize(
    ("op_type", "inputs", "expected"),
    [
        ("AddV2", [2.0, 2.0], [1, 1]),
        ("Sub", [2.0, 2.0], [1, -1]),
        ("Mul", [2.0, 2.0], [2, 2]),
        ("Mul", [2.0, 7.0], [7, 2]),
        ("Exp", [2.0], [7.389056]),
        ("Sqrt", [2.0], [0.353553]),
        ("Neg", [2.0], [-1]),
        ("Log1p", [2.0], [0.333333]),
        ("Log1p", [[1.0]], [[0.5]]),
        ("DivNoNan", [2.0, 2.0], [0.5, -0.5]),
        ("DivNoNan", [2.0, 0.0], [0, 0]),
        ("DivNoNan", [[2.0], [4.0]], [[0.25], [-0.125]]),
        ("Add", [[1.0, 2.0], [3.0, 4.0]], [[1, 1], [1, 1]]),
        ("Sub", [[1.0, 2.0], [3.0, 4.0]], [[1, 1], [-1, -1]]),
        ("Mul", [[1.0, 2.0], [3.0, 4.0]], [[3, 4], [1, 2]]),
        ("Mul", [A, [10.0, 20.0]], [[[10, 20], [10, 20]], [4, 6]]),
        ("Mul", [1 + 2j, 3 + 4j], [3 - 4j, 1 - 2j]),
        ("Relu", [[[1.0, 2.0, 3.0], [-5.0, -4.0, -3.0], [2.0, 10.0, -1.0]]], [[[1, 1, 1], [0, 0, 0], [1, 1, 0]]]),
        ("Relu", [0.0], [0]),
        ("Relu", [[1.0, -1.0]], [[1, 0]]),
        ("BiasAdd", [A, [2.0, 3.0]], [np.ones((2, 2)), [2, 2]]),
        ("MatMul", [A, [[0.5, -1.0], [1.0, 1.0]]], [[[-0.5, 2], [-0.5, 2]], [[4, 4], [6, 6]]]),
        (
            "SparseSoftmaxCrossEntropyWithLogits",
            [LOGITS, [1, 0, 1]],
            [[[0.090031, -0.755272, 0.665241], [-0.909969, 0.244728, 0.665241], [0.843795, -0.885805, 0.042010]], None],
        ),
    ],
)
def test_gradients(run_model, op_type, inputs, expected):
    assert_close(run_model(gradients_of(forward(op_type)), *inputs), expected)


def test_cross_entropy_loss(run_model):
    loss, _ = run_model(forward("SparseSoftmaxCrossEntropyWithLogits"), LOGITS, [1, 0, 1])
    assert_close(loss, [1.407606, 2.407606, 2.169846])


@pytest.mark.parametrize(
    ("transpose_a", "transpose_b", "of_a", "of_b"),
    [
        (False, False, [24, 15, 6] * 3, [12, 12, 12, 15, 15, 15, 18, 18, 18]),
        (False, True, [18, 15, 12] * 3, [12, 15, 18] * 3),
        (True, False, [24, 24, 24, 15, 15, 15, 6, 6, 6], [6, 6, 6, 15, 15, 15, 24, 24, 24]),
        (True, True, [18, 18, 18, 15, 15, 15, 12, 12, 12], [6, 15, 24] * 3),
    ],
)
def test_matmul_gradients(run_model, transpose_a, transpose_b, of_a, of_b):
    a = np.arange(1, 10, dtype=np.float32)
    model = gradients_of(forward("MatMul", transpose_a=transpose_a, transpose_b=transpose_b))
    assert [g.ravel().tolist() for g in run_model(model, a.reshape(3, 3), a[::-1].reshape(3, 3))] == [of_a, of_b]


def named_op(ctx, op_type, inputs, name):
    op = ctx.create_operation()
    op.reset(op_type)
    op.set_op_name(name)
    op.add_input_list(inputs)
    return op.execute()[0]


def test_functions_of_several_outputs(run_model):
    def two_adds(ctx, inputs):
        return [named_op(ctx, "Add", inputs, "my_add"), named_op(ctx, "Add", [inputs[1]] * 2, "my_add")]

    def and_their_product(ctx, inputs):
        return [*(sums := two_adds(ctx, inputs)), *ctx.execute("MatMul", sums)]

    assert run_model(lambda ctx, inputs: ctx.execute("Add", inputs * 2), 2.0) == [4]
    assert run_model(two_adds, 2.0, 3.0) == [5, 6]
    found = run_model(and_their_product, [[0.0, 1.0], [1.0, 0.0]], np.eye(2, dtype=np.float32))
    assert_close(found, [np.ones((2, 2)), 2 * np.eye(2), np.full((2, 2), 2)])


@pytest.mark.parametrize("run_model", ["fused", "unfused", "traced"], indirect=True)
def test_shapes_in_a_model_with_no_outputs(run_model):
    seen = []
    assert run_model(lambda ctx, xs: seen.extend(x.shape for x in xs) or [], 2.0, np.zeros((2, 4), np.float32)) == []
    assert seen == [(), (2, 4)]


@pytest.mark.parametrize("run_model", ["fused", "unfused", "traced"], indirect=True)
def test_identity_n_keeps_none(run_model):
    assert run_model(gradients_of(lambda ctx, inputs: ctx.execute("IdentityN", inputs)[1:]), 1.0, 1.0) == [None, 1]


def recorded_by_hand(op_type, function):
    def model(ctx, inputs):
        tape = Tape()
        tape.watch(inputs[0])
        outputs = ctx.execute(op_type, inputs)
        tape.record_operation(inputs, outputs, function, op_name=op_type)
        return tape.compute_gradient(ctx, outputs, inputs)

    return model


def test_recording_by_hand(run_model):
    assert run_model(recorded_by_hand("Exp", lambda ctx, gradients: gradients), 1.0) == [1]
    with pytest.raises(errors.InvalidArgumentError, match=r"Neg.*register_not_differentiable"):
        run_model(recorded_by_hand("Neg", None), 2.0)


def test_attributes_reach_the_factory(run_model):
    registry, messages = GradientRegistry(), []

    def factory(op):
        messages.append(op.attrs["message"])
        return lambda ctx, gradients: [None]

    registry.register("CheckNumerics", factory)
    run_model(gradients_of(forward("CheckNumerics", message="This is the way!"), registry), 1.0)
    assert messages == ["This is the way!"]


def test_ops_with_constant_inputs(run_model):
    def model(ctx, inputs):
        (x,), constant = inputs, ctx.constant
        return [
            *ctx.execute("Sum", [x, constant([0])], keep_dims=True),
            *ctx.execute("Sum", [x, constant(np.zeros(0, np.int32))]),
            *ctx.execute("ExpandDims", [x, constant(-1)]),
            *ctx.execute("Shape", [x]),
            *ctx.execute("AddN", [*ctx.execute("OnesLike", [x]), *ctx.execute("ZerosLike", [x]), x]),
        ]

    assert_close(run_model(model, A), [[[4, 6]], A, np.array(A)[..., None], [2, 2], np.array(A) + 1])
    (total,) = run_model(forward("Sum", axis=0), np.array([100, 100], np.int8))
    assert (total.dtype, total) == (np.int8, -56)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs"),
    [
        ("Add", [1.0, 1], {}),
        ("Add", [[1.0, 2.0], [1.0, 2.0, 3.0]], {}),
        ("Add", [1.0], {}),
        ("Add", [1.0, 1.0], {"axis": 0}),
        ("MatMul", [[1.0], [1.0]], {}),
        ("Sum", [A], {"axis": [0, 0]}),
        ("BiasAdd", [[1.0], [1.0]], {}),
        ("Exp", [1], {}),
        ("Conj", [1.0], {}),
    ],
)
def test_kernels_refuse(run_model, op_type, inputs, attrs):
    with pytest.raises(errors.InvalidArgumentError, match=op_type):
        run_model(forward(op_type, **attrs), *inputs)


@pytest.mark.parametrize("run_model", ["fused", "unfused"], indirect=True)
@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [("Div", [1, 0]), ("SparseSoftmaxCrossEntropyWithLogits", [LOGITS, [1, 3, 1]]), ("CheckNumerics", [np.nan])],
)
def test_bad_values_are_refused(run_model, op_type, inputs):
    with pytest.raises(errors.InvalidArgumentError):
        run_model(forward(op_type), *inputs)


def test_resource_variables(run_model):
    def model(ctx, inputs):
        (variable,) = ctx.execute("VarHandleOp", [], dtype=ua.float32, shape=())
        ctx.execute("AssignVariableOp", [variable, ctx.constant(20.0)])
        ctx.execute("AssignAddVariableOp", [variable, ctx.constant(3.0)])
        tape = Tape()
        tape.watch(variable)
        recording = TapeContext(ctx, tape, default_registry())
        reads = [recording.execute("ReadVariableOp", [variable], dtype=ua.float32)[0] for _ in range(2)]
        return [reads[0], *tape.compute_gradient(ctx, recording.execute("Mul", reads), [variable])]

    assert run_model(model) == [23, 46]


def test_resource_variable_errors():
    ctx = ua.ImmediateContext()
    (variable,) = ctx.execute("VarHandleOp", [], dtype=ua.float32, shape=[])
    with pytest.raises(errors.FailedPreconditionError):
        ctx.execute("ReadVariableOp", [variable], dtype=ua.float32)
    with pytest.raises(errors.InvalidArgumentError):
        ctx.execute("AssignVariableOp", [variable, ctx.constant(A)], validate_shape=True)
    ctx.execute("AssignVariableOp", [variable, ctx.constant(A)])
    assert ctx.execute("ReadVariableOp", [variable], dtype=ua.float32)[0].shape == (2, 2)
    with pytest.raises(errors.InvalidArgumentError):
        ctx.execute("ReadVariableOp", [variable], dtype=ua.int32)
    for _ in range(2):
        ctx.execute("DestroyResourceOp", [variable])
    with pytest.raises(errors.NotFoundError):
        ctx.execute("DestroyResourceOp", [variable], ignore_lookup_error=False)


def test_op_names_are_unique_and_pass_through_tapes():
    tracing = ua.TracingContext("names")
    x = tracing.add_parameter(ua.float32, ())
    taped = TapeContext(TapeContext(tracing, Tape(), default_registry()), Tape(), default_registry())
    assert isinstance(taped.create_operation(), TapeOperation)
    outputs = [named_op(taped, "Neg", [x], name) for name in ("flip", "flip", "flip_1")]
    assert tracing.finalize(outputs).op_names == ["flip", "flip_1", "flip_1_1"]


def test_the_life_of_a_graph_op_and_its_context():
    tracing = ua.TracingContext("life")
    x, op = tracing.add_parameter(ua.float32), tracing.create_operation()
    with pytest.raises(errors.FailedPreconditionError):
        op.set_op_name("early")
    op.reset("Neg")
    op.set_op_name("once")
    for again in (lambda: op.reset("Neg"), lambda: op.set_op_name("twice")):
        with pytest.raises(errors.FailedPreconditionError):
            again()
    op.add_input(x)
    outputs = op.execute()
    for refused in (op.execute, x.numpy):
        with pytest.raises(errors.InvalidArgumentError):
            refused()
    tracing.finalize(outputs)
    with pytest.raises(errors.FailedPreconditionError):
        tracing.execute("Neg", [x])


def test_op_defs_and_registration():
    ctx, tracing = ua.ImmediateContext(), ua.TracingContext("negate")
    negate = tracing.finalize(tracing.execute("Neg", [tracing.add_parameter(ua.float32, (2,))]))
    name, inputs, outputs, is_stateful = negate.op_def
    assert (name, len(inputs), len(outputs), is_stateful) == ("negate", 1, 1, False)
    tracing = ua.TracingContext("draw")
    draw = tracing.finalize(tracing.execute("RandomUniform", [tracing.constant([37, 1])], dtype=ua.float32))
    assert (len(draw.op_def.inputs), len(draw.op_def.outputs), draw.op_def.is_stateful) == (0, 1, True)
    variable = ua.Variable(1.0)
    assert ua.function(lambda: variable + 1).graph().op_def.is_stateful
    op = ctx.create_operation()
    assert [op.reset(op_type) or op.is_stateful for op_type in ("AssignAddVariableOp", "Identity")] == [True, False]

    ctx.register_function(negate)
    with pytest.raises(errors.AlreadyExistsError):
        ctx.register_function(negate)
    with pytest.raises(errors.InvalidArgumentError, match=r"float32\[2\]"):
        ctx.execute("negate", [ctx.constant(1.0)])
    assert_close(gradients_of(forward("negate"))(ctx, [ctx.constant([1.0, 2.0])])[0].numpy(), [-1, -1])
    ctx.remove_function("negate")
    with pytest.raises(errors.NotFoundError):
        ctx.execute("negate", [ctx.constant([1.0, 2.0])])
    with pytest.raises(errors.InvalidArgumentError):
        ctx.remove_function("negate")


def test_partly_known_parameters():
    tracing = ua.TracingContext("shapes")
    assert tracing.add_parameter(ua.float32).shape is None
    assert tracing.add_parameter(ua.float32, [2, -1]).shape == (2, None)


@pytest.mark.parametrize(
    ("op_type", "shapes", "constants", "expected"),
    [
        ("MatMul", [(3, 2), (2, 4)], None, (3, 4)),
        ("MatMul", [(3, 2), None], None, (3, None)),
        ("MatMul", [(None, 2), (2, 4)], None, (None, 4)),
        ("MatMul", [None, None], None, (None, None)),
        ("Reshape", [None, None], [None, [1, 6]], (1, 6)),
        ("Reshape", [None, (2,)], None, None),
        ("Fill", [(3,), ()], {0: [1, 1, 6], 1: 5.0}, (1, 1, 6)),
        ("Add", [(None, 1), (3,)], None, (None, 3)),
        ("Add", [None, (3,)], None, None),
        ("Select", [(None,), (2, 1), ()], None, (2, None)),
    ],
)
def test_shape_inference(op_type, shapes, constants, expected):
    assert ua.infer_shapes(op_type, shapes, constants) == [expected]
