"""Distribution functions and their inverses, by their shapes."""

import itertools

import numpy as np
import pytest
import scipy.special

import unified_api as ua
from tests.scientific.solvers.support import assert_as_in_scipy, assert_every_order
from tests.support import assert_close

PROGRAMS = {
    "betainc": lambda sp, x: sp.special.betainc(x[1], x[2], x[0]),
    "betaincc": lambda sp, x: sp.special.betaincc(x[1], x[0], x[2]),
    "betaincinv": lambda sp, x: sp.special.betaincinv(x[1], x[2], x[0]),
    "betainccinv": lambda sp, x: sp.special.betainccinv(x[1], x[2], x[0]),
    "gammaincinv": lambda sp, x: sp.special.gammaincinv(x[1], x[0]),
    "gammainccinv": lambda sp, x: sp.special.gammainccinv(x[1], x[0]),
    "stdtr": lambda sp, x: sp.special.stdtr(3 * x[1], x[0]) * sp.special.stdtr(x[2], -x[1]),
    "stdtrit": lambda sp, x: sp.special.stdtrit(3 * x[1], x[0]),
    "fdtr": lambda sp, x: sp.special.fdtr(3 * x[1], 5 * x[2], x[0]) * sp.special.fdtrc(x[1], x[2], x[0]),
    "fdtri": lambda sp, x: sp.special.fdtri(3 * x[1], 5 * x[2], x[0]),
    "nbinom": lambda sp, x: sp.stats.nbinom.cdf(2, 3 + x[1], x[0]),
    "beta": lambda sp, x: sp.stats.beta.logsf(x[0], x[1], x[2]) + sp.stats.beta(x[1], x[2]).ppf(x[0]),
    "t": lambda sp, x: sp.stats.t.cdf(x[0], 4 * x[1], scale=x[2]) + sp.stats.t.isf(x[0], 4 * x[1]),
    "gamma": lambda sp, x: sp.stats.gamma.ppf(x[0], x[1], scale=x[2]) + sp.stats.chi2.ppf(x[0], x[2]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_scipy(name):
    assert_as_in_scipy(PROGRAMS[name])


@pytest.mark.parametrize("name", ["betainc", "stdtrit", "gammaincinv"])
def test_to_second_order_and_compiled(name):
    assert_every_order(PROGRAMS[name])
    assert_as_in_scipy(PROGRAMS[name], ua.function)


def test_shapes_of_every_size_and_far_into_both_tails():
    sizes = [1e-3, 0.4, 3, 200, 1e5]
    a, b, q = np.array(list(itertools.product(sizes, sizes, [1e-30, 1e-3, 0.4]))).T
    for name in ("betainc", "betaincc"):
        plain = getattr(scipy.special, name)
        x = getattr(scipy.special, f"{name}inv")(a, b, q).clip(1e-200, 1 - 1e-12)
        found = ua.grad(lambda a: getattr(ua.scipy.special, name)(a, b, x).sum())(a)  # noqa: B023
        # The smaller tail has the digits.
        sign, is_lower = 1 if name == "betainc" else -1, scipy.special.betainc(a, b, x) < 0.5
        ends = [
            np.where(is_lower, scipy.special.betainc(end, b, x), -scipy.special.betaincc(end, b, x))
            for end in (a * (1 + 1e-7), a * (1 - 1e-7))
        ]
        assert np.isfinite(plain(a, b, x)).all()
        assert_close(found, sign * (ends[0] - ends[1]) / (2e-7 * a), rtol=1e-4, atol=0)


def test_the_ends_and_bad_shapes():
    found = ua.grad(lambda a: ua.scipy.special.betainc(a, 2.0, np.array([0, 1, 0.5])).sum())(np.array([1.0, 1, -1]))
    assert_close(found, [0, 0, np.nan])
