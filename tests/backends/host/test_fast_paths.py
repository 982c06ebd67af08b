"""Arrays large enough for the paths that the op table's small ones never take, and what is kept or written."""

import jax
import numpy as np
import pytest
import threadpoolctl

import unified_api as ua
from tests.backends.host.support import call, disagreements, on_host, read_only
from unified_api.backends.host import special
from unified_api.backends.kernels import find_kernel
from unified_api.core.spec import spec_of
from unified_api.ops.indexing.gathering import Addressing, Bounds

ROWS = Addressing((0,), 0, Bounds.FROM_EITHER_END)


def normal(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape, np.float32)


def test_reductions_over_any_axes():
    x = normal(5, 1100, 3, 4)
    for axis in [None, 0, 1, -1, (0, 1), (1, 2), (0, 2), (0, 1, 3), (1, 2, 3), ()]:
        for name, reference in [("Sum", np.sum), ("Mean", np.mean), ("Max", np.max)]:
            for keep_dims in (False, True):
                (found,) = on_host(call(name, x, axis=axis, keep_dims=keep_dims))
                wanted = reference(x.astype(np.float64), axis, keepdims=keep_dims)
                assert found.shape == wanted.shape and found.dtype == x.dtype
                np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=2e-4)


@pytest.mark.parametrize("length", [6, 200])
@pytest.mark.parametrize("odd", [0.5, -np.inf, np.inf, np.nan, "tie"])
def test_sums_of_exponentials(length, odd):
    x = normal(3, length)
    x[1] = [0, *[-30] * (length - 1)]
    x[2, :2] = 9 if odd == "tie" else odd
    for axis in (0, 1, None):
        assert disagreements([call("LogSumExp", x, axis=axis), call("LogSumExpSlope", x, axis=axis)]) == []
    np.testing.assert_allclose(on_host(call("LogSumExp", x, axis=1))[0][1], (length - 1) * np.exp(-30), rtol=1e-5)


def test_long_sums_do_not_pile_up_rounding():
    x = np.full((1_000_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(on_host(call("Sum", x, axis=0))[0], 1e5, rtol=2e-5)
    np.testing.assert_allclose(on_host(call("Cumsum", x, axis=0))[0][-1], 1e5, rtol=1e-6)


def test_selection_passes_bits_and_stops_nan():
    x, y = normal(40, 50), normal(50)
    x[::3], y[::2] = np.nan, -0.0
    for condition in (normal(40, 1) > 0, normal(2, 40, 50) > 0, np.True_):
        for a, b in [
            (x, y),
            (y, x),
            (x, np.float32(0)),
            (np.float32(-0.0), x),
            (x, np.float32(-np.inf)),
            (x > 0, y < 0),
        ]:
            (found,) = on_host(call("Select", condition, a, b))
            assert found.tobytes() == np.where(condition, a, b).tobytes()


@pytest.mark.parametrize("limit", [1, 30, 3000, 100_000])
@pytest.mark.parametrize("is_skewed", [False, True])
def test_rows_are_added_wherever_they_fall(limit, is_skewed):
    rng = np.random.default_rng(limit)
    index = (rng.zipf(1.5, 700) % limit if is_skewed else rng.integers(-limit, limit, 700)).astype(np.int32)
    values, wanted = rng.integers(-9, 9, (700, 16)).astype(np.float32), np.zeros((limit, 16), np.float32)
    np.add.at(wanted, index, values)
    assert (on_host(call("ScatterNd", values, index, addressing=ROWS, shape=wanted.shape))[0] == wanted).all()
    assert (on_host(call("TensorScatterAdd", wanted, values, index, addressing=ROWS))[0] == 2 * wanted).all()
    columns = ROWS._replace(axes=(1,), first=1)
    assert (on_host(call("TensorScatterAdd", wanted.T, values.T, index, addressing=columns))[0] == 2 * wanted.T).all()


@pytest.mark.parametrize("k", [1, 7, 100])
@pytest.mark.parametrize("shape", [(3001,), (1, 3001), (2, 3001)])
def test_the_largest_few_of_many(shape, k):
    for x in (normal(*shape), normal(*shape).round(), np.sort(normal(*shape)), -abs(normal(*shape).round())):
        for values in (x, x.astype(np.int8), np.where(x == x.max(), np.nan, x)):
            found, wanted = on_host(call("TopKV2", values, k=k)), jax.lax.top_k(values, k)
            assert [y.shape for y in found] == [y.shape for y in wanted]
            assert [y.tobytes() for y in found] == [np.asarray(y).tobytes() for y in wanted]


@pytest.mark.parametrize(
    "shapes", [((50, 1, 3), (1, 40, 3)), ((3000, 2), (2,)), ((3000, 1), (3,)), ((3,), (9, 200, 1))]
)
def test_points_in_space_broadcast(shapes):
    a, b = (normal(*shape) for shape in shapes)
    for name, reference in [("Sub", np.subtract), ("Div", np.divide), ("Maximum", np.maximum), ("Less", np.less)]:
        np.testing.assert_array_equal(on_host(call(name, a, b))[0], reference(a, b), strict=True)


def test_the_positions_of_a_large_mask():
    x = normal(20, 30, 7)
    np.testing.assert_array_equal(ua.nonzero(x.round()), np.nonzero(x.round()))
    np.testing.assert_array_equal(ua.asarray(x)[x > 1], x[x > 1])


@pytest.mark.slow
def test_layers():
    x, g, scale, epsilon = normal(6, 10, 64), normal(6, 10, 64)[::-1], normal(64), np.float32(1e-5)
    (probabilities,), (logarithms,) = on_host(call("Softmax", 5 * x)), on_host(call("LogSoftmax", 5 * x))
    calls = [call(name, 3 * x, approximate=way) for name in ["Gelu"] for way in (True, False)]
    calls += [call("GeluGrad", g, 3 * x, approximate=way) for way in (True, False)]
    calls += [call(name, x) for name in ("Softmax", "LogSoftmax", "Erf", "Erfc", "Lgamma", "Sort", "ArgSort")]
    calls += [call("SoftmaxGrad", g, probabilities), call("LogSoftmaxGrad", g, logarithms), call("Softmax", x, axis=1)]
    calls += [call("Erfinv", np.tanh(2 * x)), call("TopKV2", x.round(), k=9, axis=1), call("ReluGrad", g, x)]
    calls.append(call("SparseSoftmaxCrossEntropyWithLogits", x, g.argmax(-1).astype(np.int32)))
    for axis, center in [((2,), True), ((2,), False), ((0, 1), True)]:
        calls.append(call("Normalize", x, scale, scale, epsilon, axis=axis, center=center))
        calls.append(call("NormalizeGrad", g, x, scale, epsilon, axis=axis, center=center))
    for channels in (1, 8):
        images, filters = normal(50, 28, 28, channels), normal(3, 3, channels, 4) / 8
        outputs = normal(50, 14, 14, 4) / 30
        layout = {"strides": (2, 2), "padding": "SAME", "dilations": (1, 1), "groups": 1}
        calls += [
            call("Conv", images, filters, **layout),
            call("ConvBackpropFilter", images, outputs, window=(3, 3), **layout),
        ]
        calls.append(call("ConvBackpropInput", outputs, filters, sizes=(28, 28), **layout))
    pooling = {"window": (3, 3), "strides": (2, 2), "padding": "SAME"}
    images = normal(3, 9, 9, 4).round()
    for x in (images, np.where(images > 0, images, -np.inf)):
        calls += [call("MaxPoolGrad", x, normal(3, 5, 5, 4), **pooling), call("MaxPoolGradGrad", x, images, **pooling)]
    for method in ("nearest", "linear", "cubic", "lanczos3", "lanczos5"):
        calls += [call(name, images, sizes=(4, 20), method=method) for name in ("Resize", "ResizeGrad")]
    triangle = np.eye(300, dtype=np.float32) + normal(300, 300) / 100
    calls += [call("MatrixTriangularSolve", triangle, normal(300, 2), adjoint=way) for way in (True, False)]
    calls += [call(name, normal(3, 6, 6)) for name in ("Svd", "SelfAdjointEigV2", "Qr", "Eig")]
    assert disagreements(calls, tolerance=3) == []


def test_a_small_slice_does_not_keep_a_large_array_alive():
    x = normal(1000, 64)
    calls = [
        call("StridedSlice", x, np.int32(3), window=((None, 1, 1), (0, 64, 1)), shape=(64,)),
        call("GatherNd", x, np.int32(3), addressing=ROWS),
        call("Split", x, sizes=(1, 999), axis=0),
        call("Unpack", x),
    ]
    assert not any(np.shares_memory(on_host(made)[0], x) for made in calls)


def test_a_huge_fill_takes_no_memory():
    (ones,) = on_host(call("Fill", np.float32(1), shape=(10**6, 10**6)))
    assert ones.shape == (10**6, 10**6) and ones[-1, -1] == 1
    assert np.signbit(on_host(call("Fill", np.float32(-0.0), shape=(10**6,)))[0]).all()


def test_a_write_in_place_changes_nothing_until_it_is_called():
    x, index, rows = normal(500, 64), np.arange(300, dtype=np.int32) % 200, normal(300, 64)
    calls = [
        call("Add", x, rows[0]),
        call("Sub", x[0, 0], x[0, 1]),
        call("TensorScatterAdd", x, rows, index, addressing=ROWS),
        call("TensorScatterAdd", x, rows[:2], index[:2], addressing=ROWS),
        call("TensorScatterUpdate", x, rows, index, addressing=ROWS),
        call("TensorStridedSliceUpdate", x, rows[0], np.int32(7), window=((None, 1, 1), (0, 64, -1)), shape=(64,)),
    ]
    for made in calls:
        kernel, (first, *others) = find_kernel(made.op.type), made.inputs
        prepare = kernel.in_place(*[spec_of(x.shape, x.dtype) for x in made.inputs], **made.op.attrs)
        target = first.copy()
        write = prepare(target, *map(read_only, others))
        assert (target == first).all()
        write()
        wanted = jax.jit(lambda *inputs: kernel.function(*inputs, **made.op.attrs))(*made.inputs)  # noqa: B023
        np.testing.assert_allclose(target, wanted, atol=1e-6)
    assert find_kernel("Add").in_place(spec_of((3,), ua.float32), spec_of((2, 3), ua.float32)) is None


def test_a_short_product_runs_on_one_thread_and_blas_gets_its_threads_back():
    def counts():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]]

    class Spy(np.ndarray):
        def __array_ufunc__(self, *arguments):
            raise ValueError(counts())

    with threadpoolctl.threadpool_limits(2, "blas"):
        before = counts()
        with pytest.raises(ValueError) as caught:
            on_host(call("MatMul", normal(100, 100), normal(100, 100)), form=lambda x: x.view(Spy))
        assert caught.value.args[0] == [1] * len(before) and counts() == before


def test_a_middling_factorisation_runs_on_one_thread(monkeypatch):
    def spy(x):
        seen.extend(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"])
        return x

    seen = []
    monkeypatch.setattr(np.linalg, "cholesky", spy)
    with threadpoolctl.threadpool_limits(2, "blas"):
        on_host(call("Cholesky", np.eye(100, dtype=np.float32)))
    assert set(seen) == {1}


@pytest.mark.parametrize("is_vectorised", [True, False])
def test_functions_that_numpy_vectorises_only_for_some_processors(monkeypatch, is_vectorised):
    monkeypatch.setattr(special, "IS_ALL_VECTORISED", is_vectorised)
    x = np.float32(np.geomspace(1e-9, 30, 2000) * np.resize([1, -1], 2000))
    wide = x.astype(np.float64)
    for made, wanted in [
        (call("Expm1", x), np.expm1(wide)),
        (call("Log1p", np.abs(x)), np.log1p(np.abs(wide))),
        (call("LogAddExp", x, np.float32(0)), np.logaddexp(wide, 0)),
        (call("TanhSlope", x, np.float32(1), scale=0.5), (0.5 / np.cosh(0.5 * wide)) ** 2),
    ]:
        np.testing.assert_allclose(on_host(made)[0], wanted, rtol=2e-6)


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-13, 1, 1e19, 1e30])
def test_norms_at_any_scale(scale):
    x = normal(5, 4) * np.float32(scale)
    wanted = np.linalg.norm(x.astype(np.float64), axis=1)
    np.testing.assert_allclose(on_host(call("EuclideanNorm", x, axis=(1,)))[0], wanted, rtol=1e-6)
    np.testing.assert_allclose(on_host(call("UnitVector", x, axis=(1,)))[0] * wanted[:, None], x, rtol=1e-6)
