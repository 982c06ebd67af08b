"""Recorded distributions give SciPy's values at the edges of their supports, and for invalid parameters."""

import itertools

import numpy as np
import pytest
import scipy.stats

import unified_api as ua
from tests.support import assert_close

POINTS = np.array([-2.0, 0.0, 0.25, 1.0, 1.5, 3.0, 7.0])
PARAMETERS = (-1.0, 0.0, 0.3, 1.0, 3.0)
DENSITY, TAILS = "pdf logpdf", "cdf logcdf sf logsf"
METHODS = {
    **dict.fromkeys(("norm", "cauchy", "laplace", "logistic", "t"), f"{DENSITY} {TAILS} ppf isf"),
    **dict.fromkeys(("gumbel_l", "gumbel_r", "halfcauchy", "halfnorm", "rayleigh"), f"{DENSITY} {TAILS} ppf"),
    **dict.fromkeys(("expon", "lognorm", "pareto", "uniform", "weibull_min"), f"{DENSITY} {TAILS} ppf"),
    **dict.fromkeys(("beta", "chi2", "gamma", "gennorm", "invgamma", "skewnorm", "vonmises"), DENSITY),
    **dict.fromkeys(("betabinom", "binom", "nbinom", "poisson"), "pmf logpmf"),
    "geom": f"pmf logpmf {TAILS}",
    # Past the support SciPy's logcdf is 0 even for an invalid p, where its cdf is NaN.
    "bernoulli": "pmf logpmf cdf sf logsf",
}


@pytest.mark.parametrize("name", METHODS)
def test_values_agree_with_scipys_everywhere(name):
    original, mirror = getattr(scipy.stats, name), getattr(ua.scipy.stats, name)
    points, *shapes = np.array(list(itertools.product(POINTS, *[PARAMETERS] * original.numargs))).T
    for method in METHODS[name].split():
        with np.errstate(all="ignore"):
            expected = getattr(original, method)(points, *shapes)
        x = ua.asarray(points)
        with ua.GradientTape() as tape:
            tape.watch(x)
            found = getattr(mirror, method)(x, *shapes)
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-10, atol=1e-14, err_msg=method)


def test_an_invalid_argument_has_a_nan_gradient_unless_it_is_discarded(run):
    def densities(scale):
        return ua.scipy.stats.norm.logpdf(2.0, scale=scale)

    scales = ua.asarray([-1.0, 1.0])
    assert_close(run(ua.grad(lambda s: densities(s).sum()), scales), [np.nan, 3])
    assert_close(run(ua.grad(lambda s: ua.where(s > 0, densities(s), 0).sum()), scales), [0, 3])
    assert_close(run(ua.grad(lambda q: ua.scipy.stats.uniform.ppf(q).sum()), ua.asarray([1.5, 0.5])), [np.nan, 1])
