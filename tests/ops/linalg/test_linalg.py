"""Degenerate matrices, against central differences of NumPy's functions in float64."""

import numpy as np
import pytest
import scipy.linalg

import unified_api as ua
from tests.support import assert_close, gradient


def normal(*shape, seed=0, is_complex=False):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape) if is_complex else rng.normal(size=shape)


def with_values(values, rows=None, *, symmetric=False):
    """A dense matrix with these singular values or, if symmetric, eigenvalues."""
    size = len(values)
    left = np.linalg.qr(normal(rows or size, size, seed=1)).Q
    return left * values @ (left if symmetric else np.linalg.qr(normal(size, size, seed=2)).Q).T


def differences(function, x, step=1e-5):
    result = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        for unit in (1, 1j) if np.iscomplexobj(x) else (1,):
            change = np.zeros_like(x)
            change[index] = step * unit
            result[index] += unit * (function(x + change) - function(x - change)) / (2 * step)
    return result


def scored(xp, y):
    """A real number that depends on every element in its own way."""
    return xp.sum(xp.real(y * normal(*y.shape, seed=3, is_complex=y.dtype.kind == "c")))


def narrow(x):
    return ua.asarray(x, dtype=ua.complex64 if np.iscomplexobj(x) else ua.float32)


def slope_of(function, x):
    with ua.GradientTape() as tape:
        tape.watch(x)
        y = scored(ua, function(ua.linalg, x))
    return tape.gradient(y, x)


def assert_differentiates(run, function, x, order=1):
    """`function(linalg, x)` in float32 has the derivatives of NumPy's, up to this order."""
    x = np.asarray(x, np.result_type(np.asarray(x), float))

    def program(x):
        return [slope_of(function, x)] + [slope_of(lambda _, y: slope_of(function, y), x) for _ in range(order - 1)]

    first = lambda x: differences(lambda y: scored(np, function(np.linalg, y)), x)
    expected = [first(x)] + [differences(lambda y: scored(np, first(y)), x, 1e-4) for _ in range(order - 1)]
    assert_close(run(program, narrow(x)), expected, rtol=2e-3, atol=2e-4 * max(1, *[abs(y).max() for y in expected]))


def assert_undefined(run, function, x):
    assert np.isnan(run(lambda x: slope_of(function, x), narrow(x))).any()


def projector(vectors):
    return vectors @ vectors.conj().T


def symmetric(x):
    return (x + x.conj().T) / 2


def test_det_at_every_rank_to_second_order(run):
    dense = [with_values([3.0] * rank + [0.0] * (4 - rank)) for rank in (3, 2, 1)]
    for x in [
        *dense,
        np.diag([0, 1, 2, 3]),
        np.diag([0, 0, 2, 3]),
        np.zeros((4, 4)),
        np.ones((3, 3)),
        np.zeros((2, 2)),
    ]:
        assert_differentiates(run, lambda linalg, x: linalg.det(x), x, order=2)


def test_det_of_a_batch_with_a_singular_member_or_one_that_underflows(run):
    x = np.stack([normal(4, 4), np.diag([0.0, 1, 2, 3])])
    assert_differentiates(run, lambda linalg, x: linalg.det(x), x)
    slope = run(lambda x: gradient(ua.linalg.det, x), narrow(np.eye(4) * 1e-12))
    assert_close(slope, np.eye(4) * 1e-36, rtol=1e-4, atol=0)


@pytest.mark.parametrize("ord", [2, 3])
def test_norms_of_zero_tiny_and_huge_vectors(run, ord):
    scales = np.array([0, 1e-30, 1, 1e30, 5e37])
    norm = lambda x: ua.linalg.vector_norm(x, axis=-1, ord=ord)
    found = run(lambda x: (norm(x), gradient(norm, x)), narrow(np.outer(scales, [3, 4])))
    length = np.linalg.norm([3, 4], ord)
    assert_close(found, (scales * length, np.outer(scales > 0, (np.array([3, 4]) / length) ** (ord - 1))), atol=0)


def test_curvature_of_a_norm_at_zero_is_not_a_number(run):
    squared = lambda linalg, x: linalg.vector_norm(x) ** 2
    assert_undefined(run, lambda _, x: slope_of(squared, x), np.zeros(2))


def test_norms_at_infinity_and_of_nothing():
    norm = ua.linalg.vector_norm
    assert [norm([np.inf, 1], ord=ord).item() for ord in (2, 3, -1)] == [np.inf, np.inf, 1]
    assert [norm(ua.zeros(0), ord=ord).item() for ord in (2, 3, np.inf)] == [0, 0, 0]
    assert norm([0.0, 2.0], ord=-2).item() == 0


_REPEATED = [np.diag([1.0, 1, 3]), with_values([1.0, 1, 3], symmetric=True), with_values([0.0, 0, 3], symmetric=True)]


def test_eigh_beside_a_repeated_value(run):
    def simple_vector(linalg, x):
        values, vectors = linalg.eigh(symmetric(x))
        return projector(vectors[:, 2:]) * (values**2).sum()

    for x in _REPEATED:
        assert_differentiates(run, simple_vector, x)
        assert_differentiates(run, lambda linalg, x: (linalg.eigvalsh(symmetric(x)) ** 3).sum(), x)
        assert_differentiates(run, lambda linalg, x: linalg.eigvalsh(symmetric(x))[2], x, order=2)


def test_eigh_of_a_repeated_value_is_undefined(run):
    def rebuilt(linalg, x):
        values, vectors = linalg.eigh(x)
        return vectors * values @ vectors.T

    for x in [*_REPEATED, np.diag([0.0, 0, 3])]:
        assert_undefined(run, lambda linalg, x: projector(linalg.eigh(x).eigenvectors[:, :1]), x)
        assert_undefined(run, rebuilt, x)


def test_forward_mode_moves_only_the_simple_vector(run):
    def signed(x):
        vectors = ua.linalg.eigh(x).eigenvectors
        return vectors * ua.sign(ua.stop_gradient(vectors)[2, 2])

    tangent = run(lambda x: ua.jvp(signed, (x,), (ua.ones_like(x),))[1], narrow(_REPEATED[0]))
    assert np.isnan(tangent[:, :2]).all()
    assert_close(tangent[:, 2], [0.5, 0.5, 0])


def test_small_distinct_eigenvalues_are_not_taken_for_repeats(run):
    corner = lambda x: projector(ua.linalg.eigh(x).eigenvectors[:, :1])[0, 1]
    slope = run(lambda x: gradient(corner, x), narrow(np.diag([1, 2, 1e8])))
    assert_close(slope, [[0, -0.5, 0], [-0.5, 0, 0], [0, 0, 0]])


def test_svd_beside_repeated_and_zero_values(run):
    def leading(linalg, x):
        u, s, vh = linalg.svd(x)
        return u[:, :1] @ vh[:1] * (s**2).sum()

    for x in (with_values([3.0, 1, 1], 5), with_values([3.0, 0, 0], 5), np.eye(5, 3) * [3, 0, 0]):
        assert_differentiates(run, leading, x)
        assert_differentiates(run, lambda linalg, x: (linalg.svdvals(x) ** 2).sum(), x)
        assert_undefined(run, lambda linalg, x: linalg.svd(x).Vh[1], x)
    assert_undefined(run, lambda linalg, x: linalg.svd(x).U[:, 2], with_values([3.0, 1, 0], 5))


def test_svd_with_full_matrices(run):
    tall, wide = normal(4, 2), normal(2, 3, is_complex=True)
    assert_differentiates(run, lambda linalg, x: projector(linalg.svd(x).U[:, :1]), tall, order=2)
    assert_differentiates(run, lambda linalg, x: projector(linalg.svd(x).U[:, 2:]), tall, order=2)
    assert_differentiates(run, lambda linalg, x: projector(linalg.svd(x).Vh[2:].T), wide)
    assert_undefined(run, lambda linalg, x: linalg.svd(x).U[:, 2], tall)


@pytest.mark.parametrize("is_complex", [False, True])
def test_complete_qr(run, is_complex):
    x = normal(4, 2, is_complex=is_complex)
    assert_differentiates(run, lambda linalg, x: linalg.qr(x, mode="complete").Q, x, order=2 - is_complex)
    assert_differentiates(run, lambda linalg, x: linalg.qr(x, mode="complete").R, x)


def test_qr_of_special_matrices(run):
    def rebuilt(linalg, x):
        q, r = linalg.qr(x, mode="complete")
        return q @ r

    assert_differentiates(run, rebuilt, np.eye(4, 2))
    assert_differentiates(run, rebuilt, np.arange(1, 10).reshape(3, 3))
    dependent = np.outer([1.0, 2, 3, 4], [1, 2])
    assert_differentiates(run, lambda linalg, x: linalg.qr(x).Q[:, 0], dependent)
    assert_undefined(run, rebuilt, dependent)


@pytest.mark.parametrize(
    "vectors",
    [
        lambda linalg, x: linalg.eigh(x + x.conj().T)[1],
        lambda linalg, x: linalg.svd(x)[0],
        lambda linalg, x: linalg.svd(x)[2],
    ],
    ids=["eigh", "left", "right"],
)
def test_the_phase_of_a_complex_vector_has_no_derivative(run, vectors):
    x = normal(3, 3, is_complex=True)
    assert_differentiates(run, lambda linalg, x: abs(vectors(linalg, x)[1:, 1:]) ** 2, x, order=2)
    assert np.isnan(run(lambda x: gradient(lambda y: vectors(ua.linalg, y)[1, 1].real, x), ua.asarray(x))).any()


def eigenpair(linalg, x):
    """Of the eigenvalue furthest right and up, the value times the vector's outer square, which keeps its phase."""
    values, vectors = linalg.eig(x)
    chosen = (values.real + values.imag / 8).argmax()
    return vectors[:, chosen, None] * vectors[:, chosen] * values[chosen]


@pytest.mark.parametrize("is_complex", [False, True])
def test_eig_to_second_order(run, is_complex):
    x = normal(3, 3, is_complex=is_complex) / 4 + [[1, -2, 0], [1, 1, 0], [0, 0, -1]]
    assert_differentiates(run, eigenpair, x, order=2)


def test_eig_with_repeated_values(run):
    squares = lambda linalg, x: (linalg.eigvals(x) ** 2).sum().real
    jordan = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]])
    assert_differentiates(run, lambda linalg, x: eigenpair(linalg, x + 0j), np.diag([1, 1, 3]))
    assert_differentiates(run, lambda linalg, x: linalg.eigvals(x).real.max(), jordan)
    assert_undefined(run, eigenpair, jordan)
    assert_differentiates(run, squares, np.diag([1, 1, 3]))
    assert_undefined(run, squares, jordan)
    assert_undefined(run, lambda linalg, x: linalg.eig(x).eigenvectors, np.diag([1.0, 1, 3]))


@pytest.mark.parametrize("values", [[2.0, 2, 0], [3.0, 2, 0.5], [0.0, 0, 0]], ids=str)
def test_pinv_at_a_lower_rank(run, values):
    x = with_values(values, 4)
    if any(values):
        assert_differentiates(run, lambda linalg, x: linalg.pinv(x, rtol=0.3), x, order=1 + (values[0] != values[1]))
    else:
        assert not run(lambda x: gradient(ua.linalg.pinv, x), narrow(x)).any()


def test_pinv_finds_a_deficient_rank_by_default(run):
    default = lambda linalg, x: linalg.pinv(x, rtol=1e-2 if linalg is np.linalg else None)
    assert_differentiates(run, default, with_values([2.0, 2, 0], 4).T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_expm_of_small_and_large_matrices(run, dtype):
    x = np.array([[[0, 1e-9], [0, 0]], [[0, 7.7], [-7.7, 0]], [[-40, 30], [5, -60]], [[-1e7, 0], [0, -2e7]]])
    expected = scipy.linalg.expm(x)
    # SciPy's own error is too large for this one.
    expected[1] = [[np.cos(7.7), np.sin(7.7)], [-np.sin(7.7), np.cos(7.7)]]
    assert_close(run(ua.expm, ua.asarray(x, dtype=dtype)), expected, rtol=200 * np.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_expm_of_badly_scaled_matrices(run, dtype):
    """A change of units scales each element of the exponential as it does that of the matrix."""
    units = 2.0 ** (15 * np.arange(4))
    ratios, upper, order = units / units[:, None], np.triu(normal(4, 4)), [2, 0, 3, 1]
    x, expected = [
        np.stack([a * ratios, (a * ratios).T, (a * ratios)[order][:, order]]) for a in (upper, scipy.linalg.expm(upper))
    ]
    tolerance = {"rtol": 500 * np.finfo(dtype).eps, "atol": 0}
    assert_close(run(ua.expm, ua.asarray(x, dtype=dtype)), expected, **tolerance)
    stiff = ua.asarray([[-1e9, 0], [1e9, -1]], dtype=dtype)
    assert_close(run(ua.expm, stiff), np.array([[0, 0], [1e9 / (1e9 - 1), 1]]) / np.e, **tolerance)
    slope = run(lambda x: gradient(lambda y: ua.linalg.trace(ua.expm(y)), x), ua.asarray(x, dtype=dtype))
    assert_close(slope, expected.mT, **tolerance)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_expm_under_a_tiny_or_huge_gradient(run, scale):
    x, weights = normal(2, 2), normal(2, 2, seed=1)
    slope = run(lambda x, w: gradient(lambda y: ua.sum(ua.expm(y) * w), x), narrow(x), narrow(weights * scale))
    assert_close(slope, scipy.linalg.expm_frechet(x.T, weights)[1] * scale, rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["cholesky", "det", "eigvalsh", "expm", "inv", "matrix_norm", "pinv", "svdvals"])
def test_16_bit_matrices(name):
    function, x = getattr(ua.linalg, name), ua.asarray([[2.0, 0.5], [0.5, 1.0]])
    half = ua.astype(x, ua.bfloat16)
    found = [function(half), gradient(function, half)]
    assert [y.dtype for y in found] == [ua.bfloat16] * 2
    assert_close(found, [function(x), gradient(function, x)], rtol=2e-2, atol=1e-2)


@pytest.mark.parametrize("name", ["eigvals", "eigvalsh", "pinv", "svdvals"])
def test_a_matrix_that_is_not_finite_spoils_only_itself(name):
    found = getattr(ua.linalg, name)(narrow([[[np.inf, 0], [0, 1]], [[1, 0], [0, 1]]])).numpy()
    assert np.isnan(found[0]).all() and np.isfinite(found[1]).all()


@pytest.mark.parametrize("name", ["cholesky", "det", "eig", "eigh", "expm", "pinv", "qr", "slogdet", "svd"])
@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2)], ids=str)
def test_empty_matrices_have_empty_gradients(name, shape):
    assert gradient(getattr(ua.linalg, name), ua.zeros(shape)).numpy().shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ua.linalg.inv(x), r"inv: needs a square matrix.*\(2, 3\)"),
        (lambda x: ua.linalg.svd(x[0]), "svd: needs a matrix"),
        (lambda x: ua.linalg.solve(x[:, :2], x[0]), r"solve: .*right side must have shape \(2,\)"),
        (lambda x: ua.linalg.qr(x, mode="r"), "qr: mode must be"),
        (lambda x: ua.linalg.cross(x, x, axis=0), "cross: .*size 3"),
        (lambda x: ua.linalg.matrix_norm(x, ord=3), "matrix_norm: ord must be"),
        (lambda x: ua.linalg.vector_norm(x, ord="fro"), "vector_norm: ord must be a number"),
        (lambda x: ua.linalg.outer(x, x), "outer: needs two vectors"),
        (lambda x: ua.solve_triangular(x, x, trans="H"), "solve_triangular: trans must be"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call(ua.ones((2, 3)))


def test_cho_solve_refuses_a_factor_without_its_side():
    for factor in (ua.eye(2), [[1.0, 0.0], [0.0, 1.0]]):
        with pytest.raises(TypeError, match=r"pass \(factor, True\)"):
            ua.linalg.cho_solve(factor, ua.ones(2))
