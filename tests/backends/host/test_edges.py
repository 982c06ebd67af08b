"""The values at which NumPy and XLA are apt to differ."""

import itertools

import numpy as np
import pytest
from ml_dtypes import finfo

import unified_api as ua
from tests.backends.host.support import Call, call, calls_of_op_table, disagreements, on_host, on_xla
from tests.backends.host.test_against_xla import calls_of, runs_on_host
from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.indexing.gathering import Addressing, Bounds

INF, NAN = np.inf, np.nan
UNARY = """Abs Neg Sign Square Sqrt Rsqrt OneMinusSquare Ceil Floor Trunc Round Exp Expm1 Log Log1p Log2 Log10 Sin Cos
Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid Logit Erf Erfc Erfinv Lgamma Digamma Entr Ndtr LogNdtr
IsFinite IsInf IsNan SignBit LogicalNot Invert Relu Gelu"""
BINARY = """Add Sub Mul Div DivNoNan FloorDiv FloorMod Pow Maximum Minimum Hypot HypotSlope Atan2 LogAddExp
LogAddExpSlope Xlogy Xdivy Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr BitwiseAnd BitwiseOr
BitwiseXor LeftShift RightShift SqrtGrad TanhSlope ReluGrad GeluGrad"""
ELEMENTWISE = [
    *[(op_of(name), 1) for name in UNARY.split()],
    *[(op_of(name), 2) for name in BINARY.split()],
    *[(op_of("IntegerPow", exponent=exponent), 1) for exponent in (0, 5, -3)],
    (op_of("Gelu", approximate=False), 1),
    (op_of("GeluGrad", approximate=False), 2),
    (op_of("PolygammaOfOrder", order=1), 1),
    (op_of("ExtremumGrad", largest=True), 3),
    (op_of("DivGrad"), 3),
]


def edges(dtype):
    if dtype == ua.bool:
        return np.array([False, True])
    if dtypes.is_integer(dtype):
        limits = np.iinfo(dtype)
        numbers = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, limits.max, limits.min, -1, -2, -7]
        return np.array([number for number in numbers if number >= limits.min], dtype)
    sizes = [0, 1e-3, 0.5, 1, 1.5, 2, 3, 7.25, 60, 1e4, INF]
    return np.array([*sizes, *[-float(size) for size in sizes], NAN], dtype)


def grid(op, count, dtype):
    return Call(op, tuple(map(np.array, zip(*itertools.product(edges(dtype), repeat=count), strict=True))))


def disagreements_by_element(calls):
    """With no allowance for cancellation, and with the signs of zeros."""
    problems = []
    for made, (wanted,) in zip(calls, on_xla(calls), strict=True):
        (found,) = on_host(made)
        assert found.dtype == wanted.dtype, made
        is_wrong = found != wanted
        if dtypes.is_inexact(wanted.dtype):
            rtol, tiny = {2: 2e-2, 4: 2e-5, 8: 1e-9}[wanted.itemsize], float(finfo(wanted.dtype).tiny)
            found, wanted = found.astype(np.float64), wanted.astype(np.float64)
            atol = rtol / 10 if made.op.type in ("Lgamma", "GeluGrad") else tiny
            is_wrong = ~np.isclose(found, wanted, rtol, atol, equal_nan=True)
            # The array API leaves open which of two zeros is the larger.
            if made.op.type not in ("Maximum", "Minimum"):
                is_wrong |= (found == wanted) & (np.signbit(found) != np.signbit(wanted))
        if is_wrong.any():
            rows = zip(*[x[is_wrong][:4].tolist() for x in (*made.inputs, found, wanted)], strict=True)
            problems.append(f"{made}: (*inputs, host, XLA) = {list(rows)}")
    return problems


@pytest.mark.parametrize(
    "dtype",
    [
        ua.float32,
        ua.int32,
        *[pytest.param(x, marks=pytest.mark.slow) for x in (ua.bool, ua.uint8, ua.int64, ua.bfloat16, ua.float64)],
    ],
    ids=str,
)
def test_elementwise_ops(dtype):
    calls = [grid(op, count, dtype) for op, count in ELEMENTWISE]
    assert disagreements_by_element([made for made in calls if runs_on_host(made)]) == []


def test_long_arrays_of_functions_that_the_host_writes_out():
    sizes = np.geomspace(1e-30, 80, 30_000, dtype=np.float32)
    x = np.concatenate([-sizes, sizes, edges(ua.float32)])
    calls = [call(name, x) for name in ("Expm1", "Log1p", "Erf", "Erfc", "Erfinv", "Relu")]
    calls += [call("Gelu", x[abs(x) < 9], approximate=way) for way in (True, False)]
    calls += [call("Log1p", x[(x > -1) & (x < INF)]), call("Erfinv", x[-9:]), call("Erfinv", x[::4000])]
    calls += [call("LogAddExp", x, y) for y in (np.float32(0), x + 1000, np.float32(-INF))]
    assert disagreements_by_element(calls) == []


def test_both_runners_take_one_side_of_each_branch_cut():
    parts = [0.0, -0.0, 0.5, -0.5, 2, -2]
    z = np.array([complex(x, y) for x in parts for y in parts if x or y], np.complex64)
    names = ("Sqrt", "Rsqrt", "Log", "Log1p", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")
    assert disagreements([call(name, z) for name in names]) == []


def test_casts_saturate():
    floats = np.array([NAN, INF, -INF, 1e30, -1e30, 2**31, 2**31 - 128, -(2**31), 2**63, 300.7, -0.9, -1.5, 127.5])
    with np.errstate(over="ignore"):
        sources = [floats.astype(dtype) for dtype in (ua.float16, ua.bfloat16, ua.float32, ua.float64, ua.complex64)]
    sources += [edges(ua.int32), edges(ua.uint64)]
    targets = (ua.bool, ua.int8, ua.uint8, ua.int32, ua.uint32, ua.int64, ua.uint64, ua.float16)
    assert disagreements([call("Cast", x, dtype=dtype) for x in sources for dtype in targets]) == []


ROWS = np.array(
    [
        [1, 1, 0, -0.0, 1],
        [0, NAN, 2, NAN, 1],
        [INF, 0, INF, 1, 2],
        [-INF] * 5,
        [-INF, 3, -INF, 2, -INF],
        [1e30, -1e30, 0, 1, 1e30],
        [-200, -201, -300, -202, -250],
        [40, 0, 1, 2, 3],
        [1e4, 1e4 + 1, 1e4 + 2, 1e4 + 3, 1e4],
        [0.1] * 5,
    ],
    np.float32,
)


def test_rows_with_ties_and_extremes():
    plain = (
        "Max Min Sum Mean ArgMax ArgMin Cumsum Softmax LogSoftmax LogSumExp LogSumExpSlope EuclideanNorm Sort ArgSort"
    )
    ops = [op_of(name, axis=-1) for name in plain.split()]
    ops += [op_of(name, descending=True) for name in ("Sort", "ArgSort")]
    ops += [op_of(name, allow_empty=True) for name in ("Softmax", "LogSoftmax")]
    ops += [op_of("TopKV2", k=4), op_of("Winners", axis=-1, keep_dims=False, largest=True)]
    calls = [Call(op, (ROWS,)) for op in ops]
    calls.append(call("SparseSoftmaxCrossEntropyWithLogits", ROWS, np.zeros(len(ROWS), np.int32)))
    one, zero, epsilon = np.float32(1), np.float32(0), np.float32(1e-5)
    calls.append(call("Normalize", ROWS, one, zero, epsilon, axis=(1,), center=True))
    for made, expected in zip(calls, on_xla(calls), strict=True):
        # A row on its own takes a quick path that the others would rule out.
        alone = [
            on_host(Call(made.op, tuple(x[at : at + 1] if x.ndim else x for x in made.inputs)))
            for at in range(len(ROWS))
        ]
        for outputs in (on_host(made), map(np.concatenate, zip(*alone, strict=True))):
            for found, wanted in zip(outputs, expected, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-37, err_msg=str(made))


def test_gradients_of_confident_predictions_keep_their_digits():
    logits = np.array([[30, 0, 1], [0, 9, -1], [0, 0.5, 1], [-INF, 0, -INF]], np.float32)
    g = np.array([[1, 0, 0], [0.3, 1.7, -2], [3, 1, 1], [1, 2, 3]], np.float32)
    for forward in ("Softmax", "LogSoftmax"):
        (y,) = on_host(call(forward, logits))
        calls = [call(f"{forward}Grad", g, y), call(f"{forward}Grad", g[0], y[0]), call(forward, logits[0])]
        for made, (wanted,) in zip(calls, on_xla(calls), strict=True):
            np.testing.assert_allclose(on_host(made)[0], wanted, rtol=1e-5, err_msg=str(made))


def test_indices_out_of_range_spoil_the_result():
    x, values = np.arange(12, dtype=np.float32).reshape(4, 3), np.ones((3, 3), np.float32)
    calls = []
    for index, bounds in itertools.product([[0, -1, 0], [0, 4, 1]], [Bounds.FROM_EITHER_END, Bounds.FROM_THE_FRONT]):
        index, where = np.array(index, np.int32), {"addressing": Addressing((0,), 0, bounds)}
        calls += [call("GatherNd", x, index, **where), call("ScatterNd", values, index, shape=x.shape, **where)]
        calls += [
            call(name, x, values.cumsum(0), index, **where) for name in ("TensorScatterAdd", "TensorScatterUpdate")
        ]
    calls += [call("StridedSlice", x, np.int32(at), window=((None, 2, -2), (0, 3, 1)), shape=(2, 3)) for at in (-1, 3)]
    calls.append(call("SparseSoftmaxCrossEntropyWithLogits", x, np.array([0, -1, 3, 2], np.int32)))
    assert disagreements(calls) == []


def test_a_matrix_that_fails_spoils_only_its_own_result():
    good = np.array([[2, 1], [1, 3]], np.float32)
    batch = np.stack([good, np.zeros_like(good), np.full_like(good, NAN)])
    for made in [call("MatrixInverse", batch), call("MatrixSolve", batch, batch), call("Cholesky", batch)]:
        (found,), ((wanted,),) = on_host(made), on_xla([made])
        np.testing.assert_allclose(found[0], wanted[0], rtol=1e-5, atol=1e-6)
        assert np.isnan(found[1:, :, 0]).all()
    assert disagreements([call(name, batch) for name in ("Svd", "SelfAdjointEigV2", "LogMatrixDeterminant")]) == []


def test_zero_times_nan_is_nan_in_products_of_every_shape():
    for left, right in [
        ((1, 1), (1, 3)),
        ((3, 1), (1, 1)),
        ((3, 1), (1, 3)),
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((40, 40),) * 2,
    ]:
        for a, b in [(0, NAN), (NAN, 0)]:
            made = call("BatchMatMul", np.full(left, a, np.float32), np.full(right, b, np.float32))
            assert np.isnan(on_host(made)[0]).all(), made


@pytest.mark.slow
def test_empty_arrays():
    calls = [made for op_type in calls_of_op_table() for made in calls_of(op_type, 1000)]
    empty = {made.op.type: made for made in calls if any(x.size == 0 for x in made.inputs)}
    assert len(empty) > 20
    assert disagreements(list(empty.values())) == []
