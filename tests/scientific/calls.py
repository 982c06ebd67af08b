"""Calls of NumPy and SciPy, one a line. Each is differentiated by every one of `INPUTS` that it names.

A line that ends in `# values` needs them, so it cannot be traced. One that ends in `# mirror` is of a function that
NumPy or SciPy offers no way to catch.
"""

import numpy as np
import scipy.sparse

_rng = np.random.default_rng(0)
INPUTS = {
    "s": np.array(0.7),
    "v": _rng.normal(size=4),
    "w": _rng.normal(size=4),
    "p": _rng.uniform(0.5, 2.5, 4),
    "q": _rng.uniform(0.1, 0.9, 4),
    "z": _rng.normal(size=4) + 1j * _rng.normal(size=4),
    "M": _rng.normal(size=(3, 4)),
    "A": _rng.normal(size=(4, 4)) + 3 * np.eye(4),
    # Not symmetric, so it matters which triangle is read; either makes a positive definite matrix.
    "K": _rng.uniform(-0.5, 0.5, (4, 4)) + np.diag([2.0, 3.0, 4.0, 5.0]),
    "H": _rng.uniform(-0.4, 0.4, (4, 4, 2)) @ [1, 1j] + np.diag([2.0, 3.0, 4.0, 5.0]),
    "T": _rng.normal(size=(2, 3, 4)),
}
CONSTANTS = {
    "c": np.array([0.5, -1.0, 2.0, 0.25]),
    "grid": np.array([-2.0, -0.5, 0.3, 2.5]),
    "gaps": np.array([0.0, np.nan, 0.0, 0.0]),
    "ids": np.array([2, 0, 2, 1]),
    "mask": np.array([True, False, True, True]),
    "S": scipy.sparse.csr_array(np.diag([4.0, 5, 6, 7]) + np.eye(4, k=1) + np.eye(4, k=-1)),
    "U": scipy.sparse.csc_array(np.diag([4.0, 5, 6, 7]) + np.eye(4, k=2)),
    "nan": np.nan,
    "inf": np.inf,
}


def _lines(text):
    return [line.strip() for line in text.strip().splitlines() if line.strip()]


# These run as our own ops.
NUMPY = _lines("""
    np.dot(v, w)
    np.dot(T, A)
    np.dot(c, v)
    np.dot([1, 2, 3, 4], v)
    np.vdot(z, v + 1j * w)
    np.inner(M, A)
    np.outer(v, c)
    np.tensordot(T, M, axes=([1, 2], [0, 1]))
    np.einsum("ij,jk,k->i", M, A, v, optimize=True)
    np.einsum("ii", A)
    np.kron(M, v)
    np.matmul(M, v)
    np.vecdot(M, v)
    np.trace(T, 1, 1, 2)
    np.polyval(v, w)
    np.polynomial.polynomial.polyval(v, c)
    np.polynomial.polynomial.polyval(M, w)  # mirror
    np.polynomial.chebyshev.chebval(q, M)  # mirror
    np.polynomial.legendre.legval(c, M, tensor=False)  # mirror
    np.polynomial.hermite.hermval(s, [v[0], 2.0, v[1]])  # mirror
    np.polynomial.hermite_e.hermeval([0.5, 2], v)  # mirror
    np.polynomial.laguerre.lagval(p, s)  # mirror
    np.roots(np.append(0, v) * [0, 1, 1, 1, 1])  # values
    np.polyval([1.0, 2.0, 3.0], v)
    np.trapezoid(M, grid)
    np.trapezoid(M, dx=s, axis=0)

    np.sum(M, 0)
    np.sum(M, axis=1, where=mask, initial=2.0)
    np.sum(a=M, dtype=float, keepdims=True)
    np.prod(M, 1)
    np.mean(T, axis=(0, 2))
    np.var(M, ddof=1)
    np.std(M, 1)
    np.max(M, 1)
    np.amin(M, axis=1, where=mask, initial=9.0)
    np.ptp(M, axis=0)
    np.average(v, weights=p)
    np.cumsum(M)
    np.cumprod(M, 1)
    np.diff(M, 2)
    np.diff(v, prepend=0)
    np.gradient(M, grid, axis=1, edge_order=2)  # values
    np.gradient(M, edge_order=2)
    np.bincount(ids, v, minlength=5)

    np.add.reduce(M)
    np.multiply.reduce(M, axis=1, keepdims=True)
    np.maximum.reduce(T, axis=(0, 1))
    np.logaddexp.reduce(v)
    np.subtract.reduce(M, axis=1)
    np.hypot.reduce(v[:3])
    np.add.accumulate(M, axis=1)
    np.maximum.accumulate(v)
    np.logaddexp.accumulate(M, axis=1)
    np.divide.accumulate(p)
    np.subtract.outer(v, M)
    np.multiply.outer(c, v)
    np.add.reduceat(v, [0, 2, 1])
    np.divide(v, c, out=np.zeros_like(v), where=mask)
    np.exp(v, dtype=np.complex128)
    np.exp2(v)
    np.deg2rad(v)
    np.degrees(v)
    np.rint(3 * v) + v
    np.power(p, v)
    np.arctan2(v, w)
    np.real(z) * np.imag(z)
    np.real_if_close(v + 0j)  # values
    np.round(v, 1) * w
    np.clip(v, -0.5, s)
    np.clip(c, -p, p)
    np.nan_to_num(v + gaps)
    np.where(v > 0, v, 0)
    np.where(mask, c, M)
    np.select([v < 0, v < 1], [v * v, np.exp(v)], s)
    np.piecewise(v, [v < 0, v > 1], [np.cos, 2.0, lambda x: x * x])
    np.apply_along_axis(lambda x: np.outer(x, x), 0, M)

    np.concatenate([v, c, [1.0]])
    np.concatenate((M, A), axis=None)
    np.stack([v, w], axis=-1)
    np.hstack([s, v, 1])
    np.vstack([M, v])
    np.dstack([v, w])
    np.column_stack([v, A])
    np.block([[A, v[:, None]], [c, s]])
    np.append(v, [s, 1.0])
    np.insert(v, [1, 3], s)
    np.delete(M, 1, axis=1)
    np.split(v, 2)
    np.array_split(v, 3)
    np.hsplit(M, [1])
    np.reshape(M, (2, -1))
    np.reshape(M, (2, 6), order="F")
    np.ravel(T)
    np.ravel(M, "F")
    T.reshape(4, -1, order="F")
    T.flatten("F")
    A.flat[::5]
    A.flat[[1, -2]]
    np.resize(v, (2, 3))
    np.transpose(T, (1, 2, 0))
    np.swapaxes(T, 0, 2)
    np.moveaxis(T, 0, -1)
    np.rollaxis(T, 2)
    np.expand_dims(v, (0, 2))
    np.squeeze(M[:1])
    np.atleast_1d(s)
    np.atleast_2d(v, s)
    np.atleast_3d(M)
    np.broadcast_to(v, (2, 4))
    np.broadcast_arrays(v, M)
    np.flip(T, (0, 2))
    np.fliplr(M)
    np.flipud(M)
    np.rot90(M, 3)
    np.roll(M, (1, 2), (0, 1))
    np.tile(v, (2, 2))
    np.repeat(v, ids)
    np.pad(M, ((1, 0), (2, 1)), constant_values=s)
    np.pad(v, 5, "reflect")
    np.take(M, [[0, 3]], axis=1)
    np.take(v, [5, -7], mode="wrap")
    np.take_along_axis(M, np.argsort(M, axis=1), axis=1)
    np.compress(mask, M, axis=1)
    np.extract(v > 0, v)  # values
    np.choose(ids, [v, w, c])
    np.lib.stride_tricks.sliding_window_view(v, 2)
    np.diag(v)
    np.diag(v, -2)
    np.diag(M, 1)
    np.diagflat(M[:2, :2])
    np.diagonal(T, -1, 2, 1)
    np.tril(M)
    np.triu(T, 1)
    np.copy(v)
    np.meshgrid(v, c)
    np.linspace(s, v, 3)
    np.full_like(v, s)
    np.ones_like(v) + np.zeros_like(M, shape=(4,)) + v
    np.asarray([v[0], 1.0], like=v)

    np.sort(M, axis=0)
    np.sort(M, None)
    np.partition(np.ravel(T), 5)  # values
    v[np.argmax(v)] * v[np.argmin(w)]
    np.unique(v[ids], return_counts=True)  # values
    np.trim_zeros(v * [0, 1, 1, 0])  # values
    v * np.searchsorted(grid, v)
    v * np.count_nonzero(np.maximum(v, 0))
    v[np.flatnonzero(np.maximum(v, 0))]  # values
    v * np.shape(M)[0] * np.ndim(M) * np.size(M)

    np.linalg.solve(A, v)
    np.linalg.solve(A, np.ones((2, 4, 1)))
    np.linalg.inv(A)
    np.linalg.det(A)
    np.polydiv(v, p[:2])  # values
    np.polydiv(v[:2], p)  # values
    np.linalg.slogdet(A)
    np.linalg.cholesky(K)
    np.linalg.cholesky(H, upper=True)
    np.linalg.eigh(K)
    np.linalg.eigh(K, "U")  # values
    np.linalg.eigvalsh(H, UPLO="U")
    np.linalg.eigvals(K + K.T)  # values
    abs(np.linalg.eig(H).eigenvectors)
    np.linalg.svd(M, full_matrices=False)
    np.linalg.svd(M, compute_uv=False)
    np.linalg.qr(M.T)
    np.linalg.qr(M.T, "r")
    np.linalg.pinv(M)
    np.linalg.pinv(K, hermitian=True)
    np.linalg.lstsq(M.T, v)
    np.linalg.lstsq(M, M[:, :2] ** 2, rcond=None)
    np.linalg.norm(v)
    np.linalg.norm(M, 1, axis=1, keepdims=True)
    np.linalg.norm(M, "nuc")
    np.linalg.matrix_power(A, -2)
    np.linalg.multi_dot([v, A, M.T, M])
    v * np.linalg.matrix_rank(M)  # values

    np.fft.fft(v, 6)
    np.fft.ifft(z, norm="ortho")
    np.fft.rfft(M, axis=0)
    np.fft.irfft(z)
    np.fft.fft2(T)
    np.fft.irfft2(np.fft.rfft2(M), M.shape)
    np.fft.fftn(T, (3, 2), (0, 2))
    np.fft.fftshift(M, 1)

    np.array([[s, 1], [v[0], 2.5]])  # mirror
    np.array(v, ndmin=2)  # mirror
    np.mean([s, s * s, 2])  # mirror
    np.full((2, 2), s)  # mirror
    np.r_[v, 0, 1:3, s]  # mirror
    np.c_[v, A, c]  # mirror
    np.vectorize(lambda a, b: a * b if a > 0 else b)(v, s)  # mirror values
""")

# These are JAX's.
IMPORTED_NUMPY = _lines("""
    np.median(M, axis=1)
    np.percentile(M, [10, 60], axis=1)
    np.quantile(v, s)
    np.average(M, axis=1, weights=p)
    np.mean(M, axis=1, where=mask)
    np.cov(M)
    np.corrcoef(v, w)
    np.nansum(v + gaps)
    np.nanmean(M + gaps, axis=1)
    np.nanstd(v + gaps)
    np.nanmax(v + gaps)
    np.gradient(M, 0.5)
    np.gradient(v, grid)
    np.interp(v, grid, w)
    np.interp(s, [0, 1, 2], [1.0, 3.0, 2.0])
    np.convolve(v, w[:3], "same")
    np.correlate(v, [1.0, 2.0], "full")
    np.cross(M.T, v[:3]) + np.cross(v[:3], [0, 0, 1])
    np.polyfit(ids, v, 1, w=p)
    np.polyder(v)
    np.polymul(v, w)
    np.vander(v, 3)
    np.histogram(c, grid, weights=v)
    np.ediff1d(v)
    np.unwrap(4 * v)
    np.sinc(v)
    np.i0(v)
    np.cbrt(v)
    np.fabs(v)
    np.fmax(v + gaps, w)
    np.fmod(v, 0.3)
    np.float_power(p, v)
    np.logaddexp2(v, 1.5)
    np.heaviside(v, 0.5) * w
    np.angle(z, deg=True)
    np.modf(3 * v)
    np.logspace(s, 2, 3)
    np.geomspace(s, 2, 3)
    np.pad(v, 2, "mean")
    np.linalg.cond(A)
    np.linalg.tensorsolve(A, v)
    v * np.isclose(v, w) + np.allclose(v, v)
    v * np.digitize(v, grid)
""")

SCIPY = _lines("""
    special.erf(v)
    special.erf(z)
    special.erfc(z)
    special.erfcx(v)
    special.erfi(v)
    special.erfinv(q)
    special.erfcinv(q)
    special.dawsn(v)
    special.wofz(z)
    special.voigt_profile(v, p, q)
    special.expit(v)
    special.log_expit(v)
    special.logit(q)
    special.ndtr(v)
    special.log_ndtr(v)
    special.gamma(v)
    special.rgamma(v - 2)
    special.gammaln(p)
    special.digamma(p)
    special.beta(p, q)
    special.betaln(p, 100 * q)
    special.poch(p, q)
    special.xlogy(v, p)
    special.xlog1py(v, p)
    special.entr(q)
    special.boxcox(p, v)
    special.huber(q, v)
    special.exprel(v)
    special.j0(v)
    special.j1(v)
    special.y0(p)
    special.y1(p)
    special.i0(v)
    special.i1e(v)
    special.k0(p)
    special.k1e(p)
    special.jv(2.5, 10 * p)
    special.jv(ids, z)
    special.yn(2, p)
    special.iv(c, p)
    special.ive(1.5, p)
    special.hankel1(1, p)
    special.binom(5 + p, q)
    special.kv(1.5, p)
    special.kn(2, p)
    special.stdtr(3.5, v)
    special.expi(v)
    special.exp1(p)
    special.ellipk(q)
    special.ellipe(q)
    special.hyp1f1(0.5, 1.5, -20 * p)
    special.hyp2f1(0.5, 1, 2.5, q)
    special.eval_legendre(4, q)
    special.eval_hermite(3, v)
    special.lambertw(p)  # mirror
    special.spherical_jn(ids, p)  # mirror
    special.polygamma(2, p)  # mirror
    special.logsumexp(M, axis=1, b=p)  # mirror
    special.softmax(M, axis=0)  # mirror
    special.log_softmax(M)  # mirror

    linalg.cholesky(K)  # mirror
    linalg.cho_solve(linalg.cho_factor(K, lower=True), v)  # mirror
    linalg.cho_solve(linalg.cho_factor(H), z, check_finite=False)  # mirror
    linalg.solve(A, v, transposed=True)  # mirror
    linalg.solve(K, M.T, assume_a="pos")  # mirror
    linalg.solve(H, v, lower=True, assume_a="sym")  # mirror
    linalg.solve(A, v, assume_a="upper triangular")  # mirror
    linalg.solve_triangular(A, v, "T", lower=True)  # mirror
    linalg.solve_banded((1, 1), M + [[0], [4], [0]], v)  # mirror
    linalg.inv(A) * linalg.det(A)  # mirror
    linalg.expm(A / 4)  # mirror
    linalg.eigh(K)  # mirror values
    linalg.eigh(K, A @ A.T, subset_by_index=[1, 2])  # mirror values
    linalg.eigvalsh(H, lower=False)  # mirror
    linalg.eigh_tridiagonal(v, w[:3])  # mirror values
    linalg.eigh_tridiagonal(v, w[:3], eigvals_only=True)  # mirror
    linalg.eigvalsh_tridiagonal(v, p[:3], "i", (1, 2))  # mirror
    linalg.qr(M.T, mode="economic")  # mirror
    linalg.sqrtm(K)  # mirror
    linalg.sqrtm(A + A.T - 6 * np.eye(4))  # mirror values
    linalg.logm(K)  # mirror
    linalg.solve_sylvester(A, K, M.T @ M)  # mirror
    linalg.solve_continuous_lyapunov(H, K)  # mirror
    linalg.svdvals(M)  # mirror
    linalg.lstsq(M.T, v)  # mirror
    linalg.pinv(M)  # mirror
    linalg.norm(M, axis=0)  # mirror
    linalg.block_diag(M, s, [[1.0, 2.0]])  # mirror
    linalg.toeplitz(v, w)  # mirror
    linalg.hankel(v)  # mirror
    linalg.circulant(v)  # mirror

    stats.norm.logpdf(v, w, p)  # mirror
    stats.norm(s, scale=p).cdf(v)  # mirror
    stats.norm.logsf(10 * v)  # mirror
    stats.t.pdf(v, p, loc=w)  # mirror
    stats.t.cdf(v, 3, w, p)  # mirror
    stats.t.ppf(q, df=4)  # mirror
    stats.cauchy.sf(v, w, p)  # mirror
    stats.laplace.logcdf(v, w, p)  # mirror
    stats.logistic.logpdf(v, w, p)  # mirror
    stats.uniform.pdf(c, 0, p)  # mirror
    stats.expon.cdf(v, scale=p)  # mirror
    stats.gumbel_r.logsf(v, w, p)  # mirror
    stats.gumbel_l.ppf(q, w, p)  # mirror
    stats.vonmises.logpdf(v, p, w)  # mirror
    stats.skewnorm.logpdf(v, w, s, p)  # mirror
    stats.halfcauchy.logpdf(p, scale=q)  # mirror
    stats.rayleigh.cdf(v, scale=p)  # mirror
    stats.logistic.isf(q, w, p)  # mirror
    stats.geom.pmf(ids, q)  # mirror
    stats.betabinom.logpmf(ids, 3, p, q)  # mirror
    stats.pareto.logpdf(2 * p, q)  # mirror
    stats.cauchy.ppf(q, w)  # mirror
    stats.halfnorm.ppf(q, scale=p)  # mirror
    stats.lognorm.pdf(v, p)  # mirror
    stats.weibull_min.logsf(p, q, scale=2)  # mirror
    stats.gamma.logpdf(p, q, scale=s)  # mirror
    stats.chi2.pdf(v, p)  # mirror
    stats.chi2.ppf(q, 3, scale=s)  # mirror
    stats.beta.ppf(q, 2, 0.5)  # mirror
    stats.invgamma.logpdf(p, q)  # mirror
    stats.beta.logpdf(q, p, s)  # mirror
    stats.poisson.logpmf(ids, p)  # mirror
    stats.bernoulli.pmf(ids, q)  # mirror
    stats.binom.logpmf(ids, 5, q)  # mirror
    stats.nbinom.logpmf(ids, p, q)  # mirror
    stats.multivariate_normal.logpdf(M, v, K)  # mirror
    stats.multivariate_normal(v, p).pdf(w)  # mirror
    stats.multivariate_normal.logpdf(v, s, 2.0)  # mirror
    stats.multivariate_normal.pdf(v * mask, cov=np.diag(p * mask), allow_singular=True)  # mirror
    stats.multivariate_normal.entropy(v, K)  # mirror
    stats.dirichlet.logpdf(q / q.sum(), p)  # mirror
    stats.zscore(M, axis=1, ddof=1)  # mirror
    stats.entropy(p, q, base=2)  # mirror

    fft.rfft2(M, workers=2)  # mirror
    signal.fftconvolve(M, A, "same")  # mirror
    signal.fftconvolve(M, v[None, :2], "valid", axes=1)  # mirror
    special.expn(ids, p)
    integrate.fixed_quad(np.exp, 0, s)[0]  # mirror
    integrate.fixed_quad(np.power, s, 2, args=(v[:, None],), n=12)[0]  # mirror
    integrate.trapezoid(v, grid)  # mirror
    integrate.cumulative_trapezoid(M, grid, initial=0)  # mirror
    integrate.simpson(M, x=np.cumsum(p))  # mirror
    integrate.simpson(M, dx=s, axis=0)  # mirror
    sparse.linalg.spsolve(U, v)  # mirror
    sparse.linalg.cg(S, v, rtol=1e-13)[0]  # mirror
    sparse.linalg.gmres(A, v, rtol=1e-13)[0]  # mirror
    sparse.linalg.bicgstab(U, v, rtol=1e-13)[0]  # mirror
    spatial.distance.cdist(M, A)  # mirror
    spatial.distance.pdist(M, "sqeuclidean")  # mirror
""")

IMPORTED_SCIPY = _lines("""
    special.gammainc(p, q)
    special.gammaincc(2, p)
    special.betainc(2.0, 3.5, q)
    special.ndtri(q)
    special.rel_entr(p, q)
    special.multigammaln(p + 2, 3)  # mirror
    linalg.lu(A)  # mirror
    linalg.lu_solve(linalg.lu_factor(A), v)  # mirror
    stats.norm.ppf(q, v, p)  # mirror
    stats.gamma.cdf(p, q)  # mirror
    stats.beta.sf(q, 2, 3)  # mirror
    stats.poisson.cdf(ids, p)  # mirror
    stats.binom.cdf(ids, 2, q)  # mirror
    stats.truncnorm.logpdf(q, -1, 2, s)  # mirror
    stats.sem(M)  # mirror
    fft.dct(M, norm="ortho")  # mirror
    signal.convolve(v[:2], w, "same")  # mirror
    signal.convolve(M, A[:2])  # mirror
    signal.correlate(z[:2], z, "valid")  # mirror
    signal.convolve2d(A, M[:2], "same", "symm")  # mirror
    signal.correlate2d(A, M[:2], "same")  # mirror
    signal.detrend(M)  # mirror
    ndimage.convolve(A, M[:2], mode="nearest")  # mirror
    ndimage.correlate1d(M, v, 0, mode="mirror")  # mirror
    ndimage.gaussian_filter(M, s)  # mirror values
    ndimage.uniform_filter(M, 2, mode="constant")  # mirror
    ndimage.map_coordinates(A, [2 * p, 3 * q], order=1)  # mirror
    ndimage.map_coordinates(A, [2 * p, v], order=1, mode="nearest")  # mirror
    spatial.transform.Rotation.from_rotvec(v[:3]).apply(M.T)  # mirror
    ((R := spatial.transform.Rotation).from_euler("xyz", w[:3]) * R.from_quat(v)).as_matrix()  # mirror
""")
