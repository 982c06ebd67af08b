"""The hard inputs of the elementwise functions. Expected values come from calculus or from NumPy in float64."""

from math import inf, log, nan

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient


def derivative(function, order=1):
    return function if order == 0 else lambda x: gradient(derivative(function, order - 1), x)


def assert_same(found, wanted):
    """Equal, in the signs of zeros too."""
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(np.signbit(found)[wanted == 0], np.signbit(wanted)[wanted == 0])


# Each is a function, a point, the order, and the derivative there.
SLOPES = {
    "tanh far out": (ua.tanh, [-20, 10, inf], 1, [4 * np.exp(-40), 4 * np.exp(-20), 0]),
    "tanh's curvature": (ua.tanh, [1e-10, 10], 2, [-2e-10, -8 * np.exp(-20)]),
    "expm1 far left": (ua.expm1, -20, 1, np.exp(-20)),
    "tiny denominator": (lambda x: 1e-30 / x, 1e-25, 1, -1e20),
    "huge denominator": (lambda x: 1e30 * (1e30 / x), 1e35, 1, -1e-10),
    "log of a huge quotient": (lambda x: ua.log(1 / x), 1e-25, 1, -1e25),
    "log of a negative power": (lambda x: ua.log(x**-2), 1e-15, 1, -2e15),
    "log of rsqrt": (lambda x: ua.log(ua.rsqrt(x)), 1e-30, 1, -5e29),
    "asin near 1": (ua.asin, 1 - 2**-23, 1, 2**11),
    "asin's curvature near 0": (ua.asin, 1e-10, 2, 1e-10),
    "asinh far out": (ua.asinh, [-1e30, inf], 1, [1e-30, 0]),
    "acosh far out": (ua.acosh, 1e30, 1, 1e-30),
    "tiny hypot": (lambda x: ua.hypot(x, 4e-30), [3e-30, inf], 1, [0.6, 1]),
    "squared hypot at the origin": (lambda x: ua.hypot(x, 0) ** 2, 0, 1, 0),
    "no curvature at hypot's origin": (lambda x: ua.hypot(x, 0) ** 2, 0, 2, nan),
    "tiny atan2": (lambda x: ua.atan2(x, 1e-30), [1e-30, inf], 1, [5e29, 0]),
    "atan2 at the origin": (lambda x: ua.atan2(x, 0), 0, 1, nan),
    "logaddexp": (lambda x: ua.logaddexp(x, 1e30), [-inf, 1e30, inf], 1, [0, 0.5, 1]),
    "logaddexp of nothing": (lambda x: ua.logaddexp(ua.logaddexp(x - inf, x - inf), x), 2, 1, 1),
    "logaddexp's curvature": (lambda x: ua.logaddexp(x, 0), [0, 30], 2, [0.25, np.exp(-30)]),
    "polynomial at 0": (lambda x: x ** ua.asarray([0.0, 1, 2]), 0, 1, 1),
    "polynomial's curvature at 0": (lambda x: x ** ua.asarray([0.0, 1, 2]), 0, 2, 2),
    "polynomial's curvature near 0": (lambda x: x ** ua.asarray([0.0, 1, 2]), 1e-25, 2, 2),
    "log of a fractional power": (lambda x: ua.log(x**-1.5), 1e-20, 1, -1.5e20),
    "fractional powers at 0": (lambda x: x ** ua.asarray([-0.5, 0.5, 1.5]), [0, 0, 0], 1, [-inf, inf, 0]),
    "sign discards": (lambda x: ua.sign(ua.sqrt(x)), 0, 1, 0),
    "whole powers at 0": (lambda x: x**0 + x**1 + x**2 + x**3, 0, 3, 6),
    "negative base": (lambda x: x**11, -2, 1, 11 * 2**10),
    "exponent of 0": (lambda x: 0.0**x, [0, 2], 1, [0, 0]),
    "mixed derivative at exponent 0": (lambda x: (2 + x) ** x, 0, 2, log(2) ** 2 + 1),
    "squared root at 0": (lambda x: ua.sqrt(x) ** 2, 0, 1, nan),
    "root of a clipped value": (lambda x: ua.sqrt(ua.clip(x, 0, 9)), [-1, 4], 1, [0, 0.25]),
    "maximum discards": (lambda x: ua.maximum(ua.log(x), -5), [0, 2], 1, [0, 0.5]),
    "maximum does not hide NaN": (lambda x: ua.maximum(ua.sqrt(x), 0), -1, 1, nan),
    "floor discards": (lambda x: ua.floor(ua.sqrt(x)), 0, 1, 0),
    "remainder at a multiple": (lambda x: x % 2 + x % -2, 4, 1, 2),
    "nextafter": (lambda x: ua.nextafter(x, 0), 1, 1, 1),
    "guarded asin": (lambda x: ua.where(abs(x) < 1, ua.asin(x), 0), [0.6, 2], 2, [0.6 / 0.8**3, 0]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_hard_slope(run, name):
    function, point, order, expected = SLOPES[name]
    assert_close(run(derivative(function, order), np.asarray(point, np.float32)), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (lambda x: ua.atan2(x, 0.002), 0.002, 250),
        (lambda x: 1024 * ua.atan(x), 1024, 1 / 1024),
        (lambda x: 1024 * ua.log10(x), 40000, 1024 / 40000 / log(10)),
        (lambda x: 0 / x, 1e-5, 0),
        (lambda x: x**2049, -1, 2049),
    ],
)
def test_float16_slope_has_room(run, function, point, expected):
    found = run(derivative(function), np.asarray(point, np.float16))
    assert found.dtype == np.float16
    assert_close(found, expected, rtol=2e-3, atol=0)


def test_complex_slopes_take_the_right_branch(run):
    z = np.array([-2 + 0.5j, -2 - 0.5j, 0.5 + 2j, -0.5 - 2j], np.complex64)
    names = ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "sqrt", "tanh"]
    found = run(lambda z: [gradient(getattr(ua, name), z) for name in names], z)
    wide = z.astype(np.complex128)
    slopes = [(getattr(np, name)(wide + 1e-6) - getattr(np, name)(wide - 1e-6)) / 2e-6 for name in names]
    assert_close(found, [slope.conj() for slope in slopes], rtol=1e-4)


@pytest.mark.parametrize("name", ["arccos", "arcsinh", "arctanh", "cosh", "exp", "log", "sinh", "sqrt"])
def test_complex_values_with_a_nan_part(name):
    z = np.array([complex(x, nan) for x in (0, 1, inf)] + [complex(nan, y) for y in (1, inf)], np.complex64)
    found = getattr(ua, name)(z).numpy()
    with np.errstate(invalid="ignore"):
        wanted = getattr(np, name)(z)
    # C99 leaves many of the signs open.
    assert_close([abs(found.real), abs(found.imag)], [abs(wanted.real), abs(wanted.imag)])


def test_complex_magnitude_at_zero(run):
    assert run(derivative(ua.abs), np.zeros((), np.complex64)) == 0


def test_small_powers_are_products(run):
    x = np.array([-3, 0.1, 7], np.float32)
    square, cube, as_float = run(lambda x: (x**2, x**3, x**2.0), ua.asarray(x))
    assert_same(square, x * x)
    assert_same(cube, x * x * x)
    assert_same(as_float, x * x)


def test_integer_powers(run):
    base, exponent = np.array([2, -1, 0, 3], np.int32), np.array([64, 65, 0, 70], np.int32)
    assert_same(run(ua.pow, base, exponent), base**exponent)
    assert run(lambda x: ua.pow(x, 2), base).dtype == np.int32
    assert run(lambda x: ua.pow(x, 2.0), ua.asarray(base)).dtype == np.float32


def test_log2_is_exact_at_powers_of_two(run):
    exponents = np.arange(-126, 128, dtype=np.float32)
    assert_same(run(ua.log2, 2**exponents), exponents)
    assert_close(run(ua.log2, np.array([0, -1, inf, 1.0001], np.float32)), [-inf, nan, inf, np.log2(1.0001)])


def test_division_with_remainder_at_the_edges(run):
    x = np.array([-4, -1, -0.0, 0, 1, 4], np.float32)[:, None]
    y = np.array([-2, -0.0, 0, 0.1, 2], np.float32)
    quotient, rest = run(lambda x, y: (ua.floor_divide(x, y), ua.remainder(x, y)), x, y)
    with np.errstate(all="ignore"):
        assert_same(quotient, x // y)
        assert_same(rest, x % y)


def test_clip_keeps_integers_with_bounds_out_of_range(run):
    found = run(lambda x: ua.clip(x, -1, 300), np.array([0, 255], np.uint8))
    assert found.dtype == np.uint8 and found.tolist() == [0, 255]


@pytest.mark.parametrize("function", [ua.clip, ua.positive, ua.floor, ua.real, lambda x: ua.pow(x, 1)])
def test_doing_nothing_gives_a_new_handle(function):
    x = ua.asarray([1, 2])
    assert function(x).handle is not x.handle


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ua.floor_divide(x, 0), "division by zero"),
        (lambda x: ua.remainder(x, x - 1), "division by zero"),
        (lambda x: ua.pow(x, -1), "pow.*negative power"),
        (lambda x: ua.pow(x, -x), "pow.*negative power"),
        (lambda x: ua.maximum(x, 1j), "maximum.*must not be complex"),
        (lambda x: ua.floor(x * 1j), "floor.*must not be complex"),
        (lambda x: ua.bitwise_and(x, 1.0), "bitwise_and.*integer or boolean"),
        (lambda x: ua.bitwise_left_shift(x, 1.0), "only integers"),
        (lambda x: ua.hypot(x, [1, 2, 3]), "hypot.*do not broadcast"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call(ua.asarray([1, 2]))


def test_expm1_of_a_complex_negative_zero_is_positive(run):
    assert not np.signbit(run(ua.expm1, ua.asarray(complex(-0.0, 0.0))).real)
