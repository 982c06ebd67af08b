import numpy as np
import pytest
import scipy.interpolate as si

import unified_api as ua
from tests.scientific.solvers.support import X, assert_as_in_scipy, assert_every_order
from tests.support import assert_close

KNOTS, POINTS = np.array([0, 1, 2, 3.5, 4, 6]), np.array([[0.4, 2.2], [5, -1]])
TABLE = np.cos(np.arange(72.0)).reshape(6, 6, 2)


def values(x):
    return np.concatenate([x, x * x + 1])


def moved(x):
    return KNOTS + 0.1 * values(x)


def closed(x):
    return np.append(values(x)[:-1], x[0])


def weighed(y):
    y = np.ravel(y)
    return np.sum(np.real(y) * np.arange(1, len(y) + 1))


SPLINES = {
    "three points": lambda x: si.CubicSpline([0, 1, 2.0], x)(0.4) ** 2,
    "by everything": lambda x: si.CubicSpline(moved(x), values(x))(POINTS * x[0]),
    "by the points alone": lambda x: si.CubicSpline(KNOTS, TABLE, axis=1)(x, 1),
    "periodic": lambda x: si.CubicSpline(KNOTS, closed(x), bc_type="periodic")(POINTS * 3 * x[1]),
    "derivatives": lambda x: si.CubicSpline(KNOTS, values(x), bc_type=((1, x[0]), "natural")).derivative()(POINTS, 1),
    "antiderivatives": lambda x: si.CubicSpline(moved(x), values(x)).antiderivative(2)(POINTS),
    "an integral": lambda x: si.CubicSpline(KNOTS, closed(x), bc_type="periodic").integrate(20 * x[1], -x[0]),
    "pchip": lambda x: si.PchipInterpolator(KNOTS, values(x))(POINTS),
    "akima": lambda x: si.Akima1DInterpolator(KNOTS, values(x))(POINTS[0]),
    "descending": lambda x: si.PPoly(np.outer(x, x)[:, :2], [3, 1, 0])(POINTS),
    "coefficients": lambda x: si.BSpline([0, 0, 0, 1, 1, 1.0], x, 2)(0.4) ** 2,
    "knots": lambda x: si.BSpline(moved(x), x + 1j, 2, "periodic")(POINTS * x[2], 1),
    "a B-spline's integral": lambda x: si.BSpline(KNOTS, x, 2, False).integrate(0, 2 + x[0]),
    "quadratic": lambda x: si.make_interp_spline(moved(x), values(x), 2)(POINTS),
    "with end conditions": lambda x: si.make_interp_spline(
        moved(x), TABLE[..., 0] * x[0], bc_type=([(1, values(x))], "clamped"), axis=1
    )(POINTS),
    "a periodic B-spline": lambda x: si.make_interp_spline(KNOTS, closed(x), bc_type="periodic")(POINTS),
    "FITPACK": lambda x: si.UnivariateSpline(KNOTS, np.sin(KNOTS), s=0.1, ext=3)(POINTS * x[1]),
    "splev": lambda x: si.splev(POINTS * x[1], si.splrep(KNOTS, np.sin(KNOTS)), der=1, ext=1),
    "linear": lambda x: si.interp1d(moved(x), values(x), fill_value="extrapolate")(POINTS * x[1]),
    "cubic": lambda x: si.interp1d(KNOTS, values(x), "cubic", bounds_error=False, fill_value=0)(POINTS * x[1]),
    "nearest": lambda x: si.interp1d(KNOTS, values(x), "nearest")(POINTS[0]),
    "a grid's values": lambda x: si.RegularGridInterpolator(([0, 1, 2.0],) * 2, np.outer(x, x))([[0.4, 1.2]]),
    "a grid's points": lambda x: si.RegularGridInterpolator((KNOTS[::-1], KNOTS), TABLE, "linear", False, 2)(
        (POINTS * x[1], x[0])
    ),
    "beyond a grid": lambda x: si.interpn((moved(x),), values(x), POINTS.ravel(), bounds_error=False, fill_value=None),
    "nearest on a grid": lambda x: si.RegularGridInterpolator((KNOTS, KNOTS), TABLE * x[0], "nearest")(x[:2]),
    "cubic on a grid": lambda x: si.RegularGridInterpolator((KNOTS, KNOTS), TABLE, "cubic")(x[:2], nu=(1, 0)),
    "a polynomial": lambda x: np.polynomial.Polynomial(x)(0.4),
}


def program(name):
    return lambda sp, x: weighed(SPLINES[name](x))


@pytest.mark.parametrize("name", SPLINES)
def test_against_scipy(name):
    assert_as_in_scipy(program(name), h=1e-5)


def test_to_second_order():
    assert_every_order(program("quadratic"))


def test_a_fixed_spline_in_compiled_code_and_in_a_solver():
    spline, table = si.CubicSpline(KNOTS, KNOTS**2), si.RegularGridInterpolator((KNOTS, KNOTS), TABLE)
    assert_as_in_scipy(lambda sp, x: weighed(spline(x)) + weighed(table(x[:2])), ua.function)
    assert_as_in_scipy(lambda sp, x: sp.optimize.brentq(lambda u: spline(u) - x[0], 0, 6))


def test_outside_the_points():
    spline, table = si.CubicSpline(KNOTS, KNOTS**2, extrapolate=False), si.RegularGridInterpolator([KNOTS], KNOTS)
    assert_close(ua.vjp(spline, np.array([0, 6, 7.0]))[0], [0, 36, np.nan])
    with pytest.raises(ValueError, match="out of bounds"):
        ua.jacobian(table)(X + 6)
