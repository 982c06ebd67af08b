import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient


def hessian(function, x):
    return ua.stack([gradient(lambda y, i=i: gradient_of(function, y)[i], x) for i in range(len(x))])


def gradient_of(function, x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def test_products_through_two_zeros_to_second_order(run):
    x = ua.asarray([0.0, 0.0, 3.0])
    found = run(lambda x: [hessian(ua.prod, x), hessian(lambda y: ua.sum(ua.cumulative_prod(y)), x)], x)
    assert_close(found, [[[0, 3, 0], [3, 0, 0], [0, 0, 0]], [[0, 4, 0], [4, 0, 0], [0, 0, 0]]])


def test_product_that_underflows_has_its_gradient(run):
    assert_close(run(lambda x: gradient(ua.prod, x), ua.asarray([1e-30, 1e-30])), [1e-30, 1e-30], atol=0)


@pytest.mark.parametrize("value", [0.0, 0.1, 1e30])
def test_std_of_constant_data_is_flat(run, value):
    std, slope = run(lambda x: (ua.std(x), gradient(ua.std, x)), ua.full(7, value))
    assert std == 0 and not slope.any()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_std_where_the_variance_is_out_of_range(run, scale):
    found = run(lambda x: (ua.std(x), gradient(ua.std, x)), ua.asarray([scale, 3 * scale]))
    assert_close(found, (scale, [-0.5, 0.5]), atol=0)


def test_variance_without_degrees_of_freedom_is_nan():
    assert np.isnan([ua.var([1.0], correction=1).item(), ua.std([1.0, 2.0], correction=3).item()]).all()
    assert np.isnan(ua.var(ua.zeros(0)).item())


def test_elements_that_lose_a_max_have_no_effect(run):
    assert_close(run(lambda x: gradient(lambda y: ua.max(ua.sqrt(y)), x), ua.asarray([0.0, 4.0])), [0, 0.25])


@pytest.mark.parametrize("size", [2, 100_000])
def test_nan_wins_and_takes_the_gradient(run, size):
    x = np.ones(size, np.float32)
    x[1] = np.nan
    found = run(lambda x: [ua.max(x), ua.min(x), gradient(ua.max, x)], ua.asarray(x))
    assert_close(found, [np.nan, np.nan, np.isnan(x).astype(np.float32)])


@pytest.mark.parametrize("dtype", [ua.float32, ua.bfloat16])
def test_max_of_computed_values_finds_its_winner(run, dtype):
    x = ua.asarray(np.random.default_rng(0).uniform(1, 2, (64, 5)), dtype=dtype)
    slope = run(lambda x: gradient(lambda b: ua.sum(ua.max(x * x * 1.1 + x + b, -1)), ua.zeros_like(x)), x)
    assert_close(slope.astype(np.float32).sum(-1), np.ones(64), rtol=1e-2)


@pytest.mark.parametrize("dtype", [ua.float16, ua.bfloat16])
def test_16_bit_floats_accumulate_in_float32(run, dtype):
    def program(x):
        total = lambda y: ua.sum(ua.cumulative_sum(y))
        return ua.cumulative_sum(x)[-1], gradient(total, x)[0], gradient(ua.max, x)[0], ua.var(ua.concat([x, -x]) * 8)

    found = run(program, ua.ones(4096, dtype=dtype))
    assert all(y.dtype == dtype for y in found)
    assert [float(y) for y in found] == [4096, 4096, 1 / 4096, 64]


def test_small_integers_widen_unless_a_dtype_is_given():
    x = ua.asarray([100, 100], dtype=ua.int8)
    assert (ua.sum(x).item(), ua.prod(x).item(), ua.cumsum(x).tolist()) == (200, 10_000, [100, 200])
    assert ua.sum(x, dtype=ua.int8).dtype == ua.int8
    with ua.default_dtype(ua.float64):
        assert (ua.sum(ua.astype(x, ua.uint32)).dtype, ua.argmax(x).dtype) == (ua.uint64, ua.int64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.max(ua.zeros((0, 2)), 0), "max: .*empty axis"),
        (lambda: ua.argmin(ua.zeros(0)), "argmin: .*empty axis"),
        (lambda: ua.min([1j]), "min: .*no order"),
        (lambda: ua.std([1.0], 1), "std: axis 1 is out of range"),
        (lambda: ua.cumulative_sum(ua.ones((2, 2))), "cumulative_sum: .*needs an axis"),
        (lambda: ua.diff([1, 2], n=-1), "diff: n must not be negative"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call()


def test_no_differences_are_the_input_itself():
    assert ua.diff([1, 4], n=0, prepend=0.5, append=9).tolist() == np.diff([1, 4], 0, prepend=0.5, append=9) == [1, 4]


def test_allclose_tells_large_integers_apart():
    assert not ua.allclose(2**24 + 1, 2**24, rtol=0) and not ua.allclose(2**31 - 1, -(2**31))
    assert ua.allclose(ua.asarray(3, dtype=ua.uint8), 4, atol=1)
