"""float64 is neither narrowed behind the user's back, nor does it creep into float32 programs."""

import copy
import pickle

import numpy as np
import pytest

import unified_api as ua
from tests.op_table import RECORDS

A = np.float64(0.1)
# To ask for a scalar as a tensor on a device fixes its width.
FIRM = {"to_device"}


def called(function, *args, is_traced):
    return (ua.function(function) if is_traced else function)(*args)


eager_and_traced = pytest.mark.parametrize("is_traced", [False, True], ids=["eager", "traced"])


def as_floats(x):
    return [
        ua.astype(x, float), ua.asarray(x, dtype=float), ua.asarray([x, x], dtype=float), ua.sum(x, dtype=float),
        ua.asarray(x).mean(dtype=float), ua.cumsum(x, dtype=float), ua.ones_like(x, dtype=float),
        ua.full((2,), x, dtype=float), ua.linspace(x, x, 2, dtype=float), ua.astype(x, complex).real,
    ]  # fmt: skip


@eager_and_traced
def test_pythons_float_keeps_64_bits_and_is_otherwise_the_default(is_traced):
    for x in (np.array([0.1]), ua.asarray(np.array([0.1])), A):
        assert {y.dtype for y in called(as_floats, x, is_traced=is_traced)} == {ua.float64}
    for x in (np.array([1]), ua.ones(1, dtype=ua.float16), 0.1):
        assert {y.dtype for y in called(as_floats, x, is_traced=is_traced)} == {ua.float32}


def test_pythons_types_keep_the_digits():
    assert ua.asarray(np.array([0.1])).astype(float).item() == ua.Variable(np.array(0.1), dtype=float).item() == 0.1
    assert ua.asarray(np.array([2**40])).astype(int).item() == 2**40
    assert ua.asarray([2**40], dtype=float).dtype == ua.float32


def of_scalars(a):
    return [
        ua.exp(a), ua.sqrt(ua.exp(a)) * 2 + 0.1, -ua.log(a) / a, 2 ** ua.sin(a), ua.maximum(a, 0), ua.pow(a, 2),
        ua.where(a > 0, a, 0), ua.asarray([a, a]), ua.asarray([[a, 1], [2.0, a]]).sum(axis=0)[0], ua.full((2,), a),
        ua.stack([a, ua.exp(a)]), ua.nn.softplus(a), ua.nn.soft_sign(a), ua.exp(a).astype(float), np.exp(ua.sin(a)),
        ua.exp(a) * [0.1, 0.2], ua.sin(a) * np.arange(2), ua.zeros_like(a), next(iter(ua.asarray([a, a]))),
        ua.linspace(0, a, 2), ua.full(2, a).at[0].set(1), ua.sin(a).to_device("cpu"), ua.fft.fft([a], 2).real,
        ua.random.permutation([a, a]), copy.deepcopy(ua.sin(a)), ua.fft.fftfreq(2, a),
    ]  # fmt: skip


@eager_and_traced
def test_results_of_float64_scalars_are_float64_but_yield_to_a_tensor(is_traced):
    results = called(of_scalars, A, is_traced=is_traced)
    assert [y.dtype for y in results] == [ua.float64] * len(results)
    np.testing.assert_allclose(results[1].item(), np.sqrt(np.exp(A)) * 2 + 0.1, rtol=1e-15)
    w = ua.Variable(ua.ones(2))

    def beside(a):
        return [ua.multiply(y, np.ones(2, np.float32)) for y in of_scalars(a)] + [w * y for y in of_scalars(a)]

    assert {y.dtype for y in [*called(beside, A, is_traced=is_traced), *[w * y for y in results]]} == {ua.float32}


def test_every_function_of_scalars_gives_a_weak_result():
    """All the records that have a case of real scalars."""
    narrow, tried = ua.ones((), dtype=ua.float32), 0
    for record in RECORDS:
        if not hasattr(ua, record.name.partition(".")[0]) or record.name.split(".")[0] in ("distributed", "random"):
            continue
        for case in record.inputs():
            if case and all(x.shape == () and x.dtype == np.float32 for x in case) and record.name not in FIRM:
                result = record.function(*map(np.float64, case))
                if isinstance(result, ua.Tensor) and result.dtype.kind == "f":
                    assert (result.dtype, (result * narrow).dtype) == (ua.float64, ua.float32), record.name
                    tried += 1
    assert tried > 60


@eager_and_traced
def test_the_width_of_an_array_or_a_named_dtype_is_firm(is_traced):
    def results(a, array):
        firm = [ua.asarray(a), ua.exp(a).astype(ua.float64), ua.exp(ua.sin(a) * array), ua.multiply(a, array)]
        return [y * ua.ones(()) for y in firm]

    assert {y.dtype for y in called(results, A, np.ones(2), is_traced=is_traced)} == {ua.float64}


@eager_and_traced
def test_statistics_of_numpy_data_scale_a_float32_variable(is_traced):
    w = ua.Variable([1.0, 2.0])

    def rescale(data):
        w.assign(w * ua.sqrt(np.mean(data)))
        w.assign(w + ua.sqrt(data.max()) * data)
        return ua.log(data.sum())

    assert called(rescale, np.array([4.0, 4.0]), is_traced=is_traced).dtype == ua.float64
    assert w.tolist() == [10, 12]


def test_a_weak_result_is_weak_after_pickling():
    assert (pickle.loads(pickle.dumps(ua.exp(A))) * ua.ones(2)).dtype == ua.float32


def test_ranges_of_float64_numbers_are_float64():
    wide = ua.asarray(np.array(0.1))
    assert ua.arange(0, 0.25, A).tolist() == ua.arange(0, 0.25, wide).tolist() == [0, 0.1, 0.2]
    assert ua.linspace(0, A, 2).tolist() == [0, 0.1]
    assert [(ua.arange(0, 1, step) * ua.ones(())).dtype for step in (A, wide)] == [ua.float32, ua.float64]
    assert ua.arange(0, 1, 0.1).dtype == ua.linspace(0, 1).dtype == ua.float32


def test_a_gaussian_process_has_the_gradient_of_float64_differences():
    points = np.linspace(0, 1, 30)
    distances, observed = (points[:, None] - points) ** 2, np.sin(6 * points)

    def loss(xp, log_scale, log_length):
        covariance = xp.exp(log_scale) * xp.exp(-distances / xp.exp(log_length)) + 1e-6 * np.eye(30)
        return observed @ xp.linalg.solve(covariance, observed) + xp.linalg.slogdet(covariance)[1]

    p, steps = np.array([0.1, -1.0]), 1e-4 * np.eye(2)
    expected = [(loss(np, *(p + step)) - loss(np, *(p - step))) / 2e-4 for step in steps]
    found = ua.grad(lambda *p: loss(ua, *p), argnums=(0, 1))(*p)
    np.testing.assert_allclose([g.item() for g in found], expected, rtol=1e-4)
