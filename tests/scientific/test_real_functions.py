"""A recorded call gives what NumPy or SciPy gives, also for the arguments on which an imitation would differ."""

import numpy as np
import pytest
import scipy
from scipy.spatial.transform import Rotation

import unified_api as ua
from tests.following.support import POINT, assert_as_in_numpy, compiled

V = np.array([0.3, -1.2, 2.5, 0.9, -0.4, 1.7])
A = np.array([[2.0, -1.0, 0.5], [0.3, 1.5, -2.0], [1.0, 0.7, 3.0]])
SAME = {
    "pieces": (lambda sp, x: np.piecewise(x, [x < 0, x >= 0], [lambda u: u - u.mean(), lambda u: u / u.sum()]), V),
    "array of conditions": (lambda sp, x: np.piecewise(x, np.array([V < 0, V >= 0]), [-1.0, lambda u: u]), V),
    "widths": (lambda sp, y: np.trapezoid(y, dx=np.array([[1.0], [2.0]]), axis=0), A),
    "multinomial": (lambda sp, p: sp.stats.multinomial.logpmf([[1, 2, 1], [0, 0, 4]], 4, p), [0.2, 0.3, 0.5]),
    "toeplitz": (lambda sp, c: sp.linalg.toeplitz(c), [2, 1 + 1j, 3j]),
    "dtype of a ufunc": (lambda sp, z: np.abs(z, dtype=float), [3 + 4j, 1j]),
    "dtype of einsum": (lambda sp, x: np.einsum("i,i", x, x, dtype=np.float64), np.float32([1e20, 2e20])),
    "nearest percentile": (lambda sp, x: np.percentile(x, 50, method="nearest"), [1.0, 2.0, 3.0, 4.0]),
    "whole quantile": (lambda sp, x: np.quantile(x, 1), V),
    "fine grid": (lambda sp, y: np.interp(1.5e-35, [1e-35, 2e-35], y), [0.0, 1.0]),
    "hermitian svd": (lambda sp, a: np.linalg.svd(a, hermitian=True, compute_uv=False), np.tril(A)),
    "repeated eigenvalue": (lambda sp, a: sp.linalg.eigh(a)[1], np.eye(4) + 1),
    "cho_factor": (lambda sp, a: sp.linalg.cho_factor(a)[0], A @ A.T),
    "all masked": (lambda sp, x: sp.special.log_softmax(x), np.full(4, -1e9, np.float32)),
    "rare event": (lambda sp, p: sp.stats.binom.cdf(1, 10**8, p), np.float32(1e-8)),
    "rotation": (lambda sp, m: sp.spatial.transform.Rotation.from_matrix(m).as_matrix(), 2 * np.eye(3)[[1, 2, 0]]),
    "repeated point": (lambda sp, y: sp.integrate.simpson(y, x=[0, 1, 1, 2, 3.0]), V[:5]),
    "gap": (lambda sp, x: np.gradient(x, edge_order=2), [1.0, 2.0, 4.0, np.nan, 5.0, 7.0, 8.0]),
    "real polynomial": (lambda sp, a: np.poly(a), A),
    "nanmax": (lambda sp, x: np.nanmax(x, where=[True, True, False], initial=0), [1.0, np.nan, 4.0]),
    "imaginary part of a scalar": (lambda sp, x: np.imag(np.sum(np.exp2(x))) + x, V),
    "nanstd": (lambda sp, x: np.nanstd(x), [1.0, np.nan, 4.0]),
}
DIFFERENTIATED = {
    "rosen": scipy.optimize.rosen,
    "pearsonr": lambda x: scipy.stats.pearsonr(x, V[:4]).statistic,
    "kurtosis": scipy.stats.kurtosis,
    "correlation": lambda x: scipy.spatial.distance.correlation(x, V[:4]),
    "rotation": lambda x: Rotation.from_rotvec(x[:3]).apply(V[:3]) @ V[3:],
    "rotated": lambda x: Rotation.from_euler("z", 0.4).apply(x[:3]) @ V[3:],
    "fft": lambda x: abs(scipy.fft.fft(x)[1]) + scipy.fft.dct(x)[2],
    "stencils": lambda x: np.sum(scipy.ndimage.laplace(np.outer(x, x)) * scipy.ndimage.sobel(np.outer(x, x**2))),
    "shifted filter": lambda x: scipy.ndimage.correlate1d(V, x, mode="constant", cval=1, origin=1) @ V,
    "isotropic normal": lambda x: scipy.stats.multivariate_normal(x[:3], x[3] * np.eye(3)).logpdf(A).sum(),
    "triangle": lambda x: scipy.stats.triang.pdf([0.2, 0.9], x[1], scale=x[2]).sum(),
    "pareto tail": lambda x: scipy.stats.genpareto.sf(1.0, x[0] - [0.7, 0.2, -0.4], scale=x[1]).sum(),
    "distances": lambda x: sum(
        scipy.spatial.distance.cdist(A * x[:3], A.T, metric, **options).sum()
        for metric, options in [("correlation", {}), ("euclidean", {"w": x[1:]}), ("mahalanobis", {"VI": A @ A.T})]
    ),
}
SLOPES = """
    special.owens_t(a, b) + special.ndtri_exp(-c) + special.cosm1(a) + special.powm1(b, c) + special.pseudo_huber(a, c)
    special.loggamma(a + 1j * b).imag + special.psi(c)
    special.sindg(a) * special.cosdg(90 * b) + special.tandg(9 * c) + special.wofz(a).imag + special.struve(1, b)
    1e7 * (special.erfcx(1e7 * a) + special.wofz(1e7 * (b + 1j * c)).real)
    special.eval_genlaguerre([0, 3], 0.5, a) @ special.eval_gegenbauer([2, 0], 1.5, b) + special.eval_jacobi(3, 1, 2, c)
    special.ellipkm1(a) + special.hyp0f1(1.5, b) + special.hyperu(1, 0.5, c)
    special.ellipkinc(a, b) + special.ellipeinc(c, a) + special.lambertw(-b, -1).real + special.inv_boxcox(a, c)
    stats.beta.pdf(a, 1 + b, c) + stats.cauchy.ppf(a) * stats.cauchy.isf(b) + stats.skewnorm.cdf(a, c)
    stats.binom.pmf([0, 2, 5], 5, a).sum() + stats.binom.cdf(2, 5, b) * stats.binom.sf(1, 5, a)
    stats.nbinom.pmf([0, 3], 2 + c, a).sum() + stats.nbinom.cdf(2, c, b) * stats.nbinom.sf(1, 3 * c, a)
    stats.chi2.cdf(a, c) + stats.chi2.isf(b, c) + stats.poisson.sf(2, c)
    stats.ncx2.pdf(a, 3, c) + stats.ncx2.cdf(c, 2, b) * stats.ncx2.sf(a, 4, b)
"""


def recorded(function, x):
    x = ua.asarray(np.asarray(x))
    with ua.GradientTape() as tape:
        tape.watch(x)
        return function(x).numpy()


@pytest.mark.parametrize("name", SAME)
def test_the_value_is_the_real_one(name):
    function, x = SAME[name]
    expected = np.asarray(function(scipy, np.asarray(x)))
    followed = ua.from_numpy(lambda x: function(scipy, x))
    for found in (recorded(followed, x), recorded(lambda x: function(ua.scipy, x), x)):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_scipy_differentiates_as_it_stands(name):
    assert_as_in_numpy(DIFFERENTIATED[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kurtosis", "rotation", "stencils", "pareto tail"])
def test_scipy_compiles_as_it_stands(name):
    assert_as_in_numpy(DIFFERENTIATED[name], transform=compiled)


@pytest.mark.parametrize("line", SLOPES.strip().splitlines())
def test_slopes_of_the_compiled_functions(line):
    def function(x, sp):
        return eval(line.strip(), {"special": sp.special, "stats": sp.stats, **dict(zip("abc", x, strict=False))})

    slopes = [(function(POINT + h, scipy) - function(POINT - h, scipy)) / 2e-6 for h in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(ua.grad(function)(POINT, ua.scipy), slopes, rtol=1e-6, atol=1e-8)


def test_scikit_learn_differentiates_as_it_stands():
    pytest.importorskip("sklearn")
    from sklearn import metrics, preprocessing
    from sklearn.gaussian_process.kernels import Matern

    assert_as_in_numpy(lambda x: metrics.r2_score(V[:3], A @ x[:3]))
    assert_as_in_numpy(lambda x: metrics.log_loss([0, 1, 1, 0], x / 2))
    assert_as_in_numpy(lambda x: metrics.pairwise.rbf_kernel(A * x[:3], gamma=0.1).sum())
    assert_as_in_numpy(lambda x: Matern(length_scale=3 * x[:3], nu=2.5)(A).sum())
    assert_as_in_numpy(lambda x: preprocessing.scale(np.sin(A * x[:3]))[0].sum())


@pytest.mark.parametrize("function", [np.sqrt, np.arcsin, np.arccos, np.arcsinh, np.arccosh])
def test_the_sign_of_a_zero_chooses_the_side_of_a_branch_cut(function):
    z = np.array([-2 + 0j, 2 + 0j, 2j, 0.5 + 0j])
    z = np.concatenate([z, -z, z.conj()])
    np.testing.assert_allclose(ua.vjp(function, z)[0], function(z), atol=1e-12)


def test_the_real_error_is_raised():
    with pytest.raises(ValueError, match="Quantiles must be in the range"):
        recorded(lambda x: np.quantile(x, 95.0), V)


def test_a_second_implementation_that_disagrees_is_refused():
    beyond_ours = np.diag([-1e17, 1.0])
    assert np.isfinite(scipy.linalg.expm(beyond_ours)).all()
    with pytest.raises(ua.errors.UnimplementedError, match=r"scipy\.linalg\.expm .* gives another value"):
        ua.grad(lambda x: scipy.linalg.expm(x).sum())(beyond_ours)


def test_an_image_of_integers_is_not_filtered_as_floats():
    with pytest.raises(ua.errors.Error, match="array of uint8"):
        ua.grad(lambda sigma: scipy.ndimage.gaussian_filter(np.ones((4, 5), np.uint8), sigma).sum())(0.7)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("product", [lambda m, x: m * x, lambda m, x: np.dot(m, x)])
def test_a_matrix_is_not_taken_for_an_array(product):
    with pytest.raises(ua.errors.UnimplementedError, match="arithmetic of its own"):
        recorded(lambda x: product(np.matrix(A), x), A)


def test_traced_pieces_must_be_elementwise():
    assert_as_in_numpy(lambda x: np.piecewise(x, [x < 0.6], [lambda u: 2 * u**2, np.sin]).sum(), transform=compiled)
    with pytest.raises(ua.errors.UnimplementedError, match="only operators and ufuncs"):
        ua.function(lambda x: np.piecewise(x, [x < 0], [lambda u: u - u.mean(), 1.0]))(V)


def test_a_trace_checks_at_each_call_what_an_if_would_raise_for():
    @ua.function
    def root(x):
        if np.any(x < 0) or not np.isfinite(x).all():
            raise ValueError("no root")
        return np.sqrt(x)

    np.testing.assert_allclose(root(POINT), np.sqrt(POINT))
    for bad in (-POINT, np.inf * POINT):
        with pytest.raises(ValueError, match=r"test_real_functions\.py:\d+ .*no root"):
            root(bad).numpy()


def test_slopes_of_gamma_ratios_keep_their_digits():
    z = np.array([900.0, 1100.0, 1e20])
    # poch(z, 2) is z (z + 1), and beta(z, 2) is its reciprocal.
    np.testing.assert_allclose(ua.grad(lambda z: scipy.special.poch(z, 2).sum())(z), 2 * z + 1, rtol=1e-10)
    np.testing.assert_allclose(ua.grad(lambda z: scipy.special.betaln(z, 2).sum())(z), -1 / z - 1 / (z + 1), rtol=1e-10)


def test_traced_statistics_do_not_lose_a_nan():
    # Which of the two it is depends on the version of SciPy.
    try:
        assert np.isnan(ua.function(scipy.stats.kurtosis)(np.array([1.0, np.nan, 2.0])).numpy())
    except ValueError as error:
        assert "takes no NaN" in str(error)


def test_a_wrapper_made_from_text_is_followed_into():
    names = {"inner": lambda x: np.asarray(x).prod()}
    exec("def wrapper(x): return inner(x)", names)
    assert_as_in_numpy(names["wrapper"])


def test_compiled_code_that_rejects_a_recorded_array_is_named():
    with pytest.raises(ua.errors.Error, match=r"cdist_mahalanobis|scipy\.spatial\.distance\.cdist"):
        ua.grad(lambda x: scipy.spatial.distance.cdist(A * x, A[::-1] ** 2, "mahalanobis").sum())(V[:3])


def test_lambertw_broadcasts_its_tolerance():
    function = lambda x: scipy.special.lambertw(x, tol=np.full((2, 1), 1e-12)).real.sum()
    assert_as_in_numpy(function)
