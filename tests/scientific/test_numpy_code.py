"""NumPy, SciPy and pandas code under a tape: what records, what it returns, and what it raises."""

import operator
import pydoc
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.special
import scipy.stats

import unified_api as ua
import unified_api.numpy as unp
from tests.support import assert_close, gradient
from unified_api.errors import FailedPreconditionError, UnimplementedError

X = np.array([0.5, -1.0, 2.0])


def recorded(function, *values):
    """`function` of tensors that a tape is recording."""
    tensors = [ua.asarray(value) for value in values]
    with ua.GradientTape() as tape:
        tape.watch(tensors)
        return function(*tensors)


def test_numpys_own_functions_record(run):
    def f(A):
        x = np.linalg.solve(A, np.ones(2))
        return np.dot(np.where(x > 0, x, 0), np.concatenate([x, x])[:2])

    assert_close(run(ua.grad(f), np.eye(2)), np.full((2, 2), -2.0))


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda x: np.dot(x, x), np.float64),
        (lambda x: np.concatenate([x, x]), np.ndarray),
        (lambda x: np.linalg.norm(x), np.float64),
        (lambda x: np.add.outer(x, x), np.ndarray),
        (lambda x: scipy.special.erf(x), np.ndarray),
        (lambda x: np.allclose(x, x), bool),
        (lambda x: np.sum(x), ua.Tensor),
        (lambda x: np.exp(x), ua.Tensor),
    ],
)
def test_a_tensor_that_nothing_records_gives_the_released_type(call, kind):
    x = ua.asarray(X)
    assert type(call(x)) is kind
    with ua.GradientTape():
        assert type(call(x)) is kind


def test_variables_record():
    w = ua.Variable(X)
    with ua.GradientTape() as tape:
        y = np.linalg.norm(np.stack([w, w])) ** 2
    assert_close(tape.gradient(y, w), 4 * X)


def test_a_captured_tensor_records_in_a_function_that_was_traced_without_a_tape():
    w = ua.asarray(X)
    f = ua.function(lambda: np.dot(w, w))
    f()
    with ua.GradientTape() as tape:
        tape.watch(w)
        y = f()
    assert_close(tape.gradient(y, w), 2 * X)


def test_numpy_functions_under_vmap_and_to_the_second_order():
    assert_close(ua.vmap(lambda row: np.dot(row, np.flipud(row)))(np.stack([X, 2 * X])), [3.0, 12.0])
    assert_close(ua.hessian(lambda x: np.linalg.det(np.diag(x)))(X), [[0, 2, -1], [2, 0, 0.5], [-1, 0.5, 0]])


def test_dtypes_are_numpys_with_and_without_a_tape():
    narrow = X.astype(np.float32)
    for call in (
        lambda x: np.dot(x, X),
        lambda x: np.dot(x, narrow),
        lambda x: np.where(x > 0, x, 0.0),
        lambda x: np.concatenate([x, X]),
        lambda x: np.insert(x, 1, 0.1),
        lambda x: np.linalg.solve(np.eye(3), x),
        lambda x: scipy.special.jv(1.5, abs(x)),
    ):
        assert recorded(call, narrow).dtype == call(ua.asarray(narrow)).dtype


def test_a_result_of_numpy_arrays_alone_does_not_widen_in_a_trace():
    def f(x, table):
        return x * np.where(np.dot(table, table) > 0, table, 0.0)

    x = ua.asarray(X, dtype=ua.float32)
    assert ua.function(f)(x, X).dtype == f(x, X).dtype == ua.float32


def test_the_jitter_loop_of_a_gaussian_process():
    def log_determinant(x):
        for jitter in (0.0, 1e-3, 1.0):
            try:
                return np.sum(np.log(np.diag(np.linalg.cholesky(np.outer(x, x) + (jitter - 0.5) * np.eye(3)))))
            except np.linalg.LinAlgError:
                continue

    assert_close(ua.grad(log_determinant)(X), X / (0.5 + X @ X))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.linalg.inv(a),
        lambda a: np.linalg.solve(a, np.ones(2)),
        lambda a: np.linalg.cholesky(-a),
        lambda a: np.linalg.matrix_power(a, -1),
        lambda a: np.linalg.det(a[:1]),
        lambda a: np.linalg.eig(a * np.nan),
        lambda a: np.linalg.svd(a * np.nan),
        lambda a: ua.scipy.linalg.cho_factor(-a),
        lambda a: ua.scipy.linalg.solve_triangular(a - 1, np.ones(2)),
        lambda a: ua.scipy.stats.multivariate_normal.logpdf(np.ones(2), cov=a),
    ],
)
def test_linear_algebra_raises_as_numpy_does(call):
    with pytest.raises(np.linalg.LinAlgError):
        recorded(call, np.ones((2, 2)))


def test_compiled_linear_algebra_gives_nan_instead():
    assert np.isnan(ua.function(np.linalg.cholesky)(ua.asarray(-np.eye(2))).numpy()[0, 0])


def test_the_triangle_that_is_not_read_may_hold_anything():
    a = np.array([[4.0, np.nan], [2.0, 2.0]])
    assert_close(recorded(np.linalg.cholesky, a), [[2, 0], [1, 1]])
    assert_close(gradient(lambda a: np.linalg.eigvalsh(a).sum(), a), np.eye(2))


def test_functions_that_write_into_a_tensor():
    def f(x):
        matrix, totals = np.outer(x, x), np.zeros_like(x)
        np.fill_diagonal(matrix, 0)
        np.add.at(totals, [0, 0, 2], x)
        np.cumsum(totals, out=totals)
        return matrix.sum() + totals.sum()

    assert_close(gradient(f, X), 2 * (X.sum() - X) + [3, 3, 1])


def test_a_conversion_to_integers_cuts_no_gradient():
    assert_close(gradient(lambda x: x[np.asarray(abs(x), dtype=int)].sum(), X), [1, 1, 1])


def store(x):
    buffer = np.zeros(3)
    buffer[:] = x
    return buffer


def store_number(x):
    buffer = np.zeros(3)
    buffer[0] = x[0]
    return buffer


def accumulate(x):
    total = np.zeros(3)
    total += x
    return total


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.asarray(x),
        lambda x: np.mean([x, x]),
        lambda x: X.dot(x),
        lambda x: np.r_[x, 1],
        lambda x: scipy.stats.norm.logpdf(x, 1),
        lambda x: scipy.special.logsumexp(x),
        lambda x: scipy.linalg.cho_factor(np.diag(x * x))[0],
        store,
        store_number,
        accumulate,
    ],
)
def test_what_numpy_never_hands_over_is_refused_unless_it_is_followed(call):
    with pytest.raises((TypeError, ValueError)) as caught:
        recorded(call, X)
    # Where it stores one number, NumPy puts an error of its own around ours.
    assert "ua.from_numpy" in f"{caught.value} {caught.value.__cause__}"
    assert_close(recorded(ua.from_numpy(call), X), call(X))


def test_loggamma_at_its_pole_and_outside_its_domain():
    x = np.array([-1.5, 0, 2.5])
    assert_close(recorded(scipy.special.loggamma, x), scipy.special.loggamma(x))
    assert_close(gradient(lambda x: scipy.special.loggamma(x).sum(), x), [np.nan, -np.inf, scipy.special.psi(2.5)])


def test_what_has_no_derivative_says_so():
    with pytest.raises(UnimplementedError, match=r"scipy\.special\.kei"):
        recorded(lambda x: scipy.special.kei(x), X)
    with pytest.raises(UnimplementedError, match=r"kv has no derivative by its argument 0"):
        gradient(lambda order: scipy.special.kv(order, 2.0), 1.5)
    with pytest.raises(UnimplementedError, match=r"'hessenberg'.* ua\.custom_gradient"):
        gradient(lambda x: ua.scipy.linalg.hessenberg(np.outer(x, x)).sum(), X)
    with pytest.raises(UnimplementedError, match=r"scipy\.linalg\.eigh .* subset_by_value="):
        recorded(lambda x: ua.scipy.linalg.eigh(np.diag(x), subset_by_value=(0, 1)), X)
    with pytest.raises(FailedPreconditionError, match=r"ua\.custom_gradient"):
        recorded(lambda x: ua.scipy.linalg.ldl(np.outer(x, x)), X)


def test_an_error_names_numpys_function():
    with pytest.raises(ValueError, match=r"^numpy\.dot: "):
        recorded(lambda x: np.dot(x, np.ones(2)), X)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
@pytest.mark.parametrize("mode", ["host", "traced"])
def test_a_series_or_a_frame_on_either_side(name, run):
    pandas, function = pytest.importorskip("pandas"), getattr(operator, name)
    x = abs(X)
    for table in (pandas.Series([1.0, 2.0, 3.0]), pandas.DataFrame([[1.0, 2.0, 3.0], [2.0, 1.0, 4.0]])):

        def both(x, table=table):
            return ua.sum(function(table, x) + 2 * function(x, table))

        expected = [(both(x + h, table.to_numpy()) - both(x - h, table.to_numpy())) / 2e-6 for h in 1e-6 * np.eye(3)]
        assert_close(run(ua.grad(both), x), expected)


def test_pandas_in_functions_and_where_nothing_records():
    pandas = pytest.importorskip("pandas")
    series, frame = pandas.Series([1.0, 2.0, 3.0]), pandas.DataFrame(np.arange(6.0).reshape(2, 3))
    assert type(series - ua.asarray(X)) is pandas.Series
    assert_close(gradient(lambda x: np.subtract(series, x) @ series + np.dot(frame, x).sum(), X), [2, 3, 4])
    with pytest.raises(TypeError, match="cut its gradient"):
        recorded(lambda x: frame @ x, X)


def test_the_mirrors_give_float64_tensors():
    results = [unp.zeros(2), unp.linspace(0, 1, 3), unp.sqrt(2), unp.mean([1, 2]), unp.add.reduce(X), unp.r_[1.0, 2]]
    results += [
        ua.scipy.special.gamma(0.5),
        ua.scipy.stats.norm.cdf(0),
        unp.sin(ua.arange(3)),
        unp.median(ua.asarray(X)),
    ]
    assert {(isinstance(x, ua.Tensor), x.dtype) for x in results} == {(True, ua.float64)}
    assert unp.pi == np.pi and unp.float32 is np.float32 and unp.linalg.LinAlgError is np.linalg.LinAlgError
    assert unp.shape([[1, 2]]) == (1, 2) and unp.allclose(X, X) is True


def test_integers_of_the_mirror_become_float64():
    steps = unp.arange(4)
    for found in (
        steps / 10,
        0.1 * steps,
        (steps[::-1].reshape(2, 2).T + 1) * 0.1,
        np.exp(steps),
        next(iter(steps)) / 3,
    ):
        assert isinstance(found, ua.Tensor) and found.dtype == ua.float64
    assert (steps * ua.ones(4)).dtype == ua.float32


def test_the_mirror_writes_into_arrays_where_nothing_records():
    total, matrix = np.zeros(2), np.zeros((2, 2))
    unp.add(1, ua.ones(2), out=total)
    unp.multiply.at(total, [0, 0], 3)
    unp.fill_diagonal(matrix, 1)
    assert total.tolist() == [18, 2] and matrix.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("function", "curvature"),
    [
        (lambda x: ua.scipy.linalg.sqrtm(np.diag(x)), lambda x: -0.25 * x**-1.5),
        (lambda x: ua.scipy.linalg.solve_continuous_lyapunov(np.diag(x), np.eye(2)), lambda x: x**-3),
        (lambda x: ua.scipy.sparse.linalg.cg(np.diag(x), np.ones(2), rtol=1e-12)[0], lambda x: 2 * x**-3),
    ],
)
def test_second_derivatives_of_what_scipy_computes(function, curvature):
    x = np.array([1.0, 4.0])
    assert_close(ua.hessian(lambda x: function(x).sum())(x), np.diag(curvature(x)))


def test_what_cannot_be_recorded_is_scipys_own_where_nothing_records():
    found = ua.scipy.ndimage.map_coordinates(ua.asarray(X), [[0.5]], order=3)
    assert_close(found, scipy.ndimage.map_coordinates(X, [[0.5]]))
    with pytest.raises(ValueError, match="orders 0 and 1"):
        recorded(lambda x: ua.scipy.ndimage.map_coordinates(x, [[0.5]]), X)


def test_jax_refuses_to_differentiate_a_callback():
    with jax.enable_x64(True), pytest.raises(ValueError, match="JVP"):
        jax.grad(ua.to_jax(scipy.special.j0))(np.float64(1))


def test_a_buffer_of_the_mirror_takes_recorded_values(run):
    def f(x):
        buffer = unp.zeros(unp.prod(x.shape))
        for i in unp.arange(1, 3):
            buffer[i] = x[i] * x[i - 1]
        return unp.sum(buffer)

    assert_close(run(ua.grad(f), X), [-1, 2.5, -1])


def test_help_and_completion():
    assert "rcond" in pydoc.render_doc(unp.linalg.pinv) and unp.linalg.pinv.__doc__ == np.linalg.pinv.__doc__
    assert {"dot", "linalg", "pi"} <= set(dir(unp)) and "jv" in dir(ua.scipy.special)
    assert "logpdf" in dir(ua.scipy.stats.norm) and "stats" in dir(ua.scipy)
    with pytest.raises(AttributeError, match="no_such"):
        _ = unp.no_such


@pytest.mark.slow
def test_importing_costs_nothing_and_submodules_import():
    code = """
import sys, unified_api
assert not [name for name in sys.modules if name.startswith(("unified_api.scientific.", "unified_api.numpy"))]
import unified_api.scipy.special, unified_api.scipy.sparse.linalg, unified_api.numpy.fft
assert not {"scipy.special", "scipy.stats", "pandas", "unified_api.scientific.dispatch"} & set(sys.modules)
from unified_api.numpy.linalg import solve
from unified_api.scipy.spatial.transform import Rotation
from unified_api.numpy import *
assert solve(eye(2), ones(2)).tolist() == [1, 1]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_noise_is_added_to_a_diagonal_through_flat():
    def log_determinant(p):
        kernel = np.outer(p, p)
        kernel.flat[:: len(p) + 1] += p[0] ** 2
        return np.linalg.slogdet(kernel)[1]

    expected = [(log_determinant(X + h) - log_determinant(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_close(ua.grad(log_determinant)(X), expected)


@pytest.mark.parametrize("call", [lambda special, x: special.lambertw(x).real, lambda special, x: special.zeta(2, x)])
def test_a_scipy_function_around_a_private_ufunc_records(call):
    assert_close(recorded(lambda x: call(scipy.special, x), np.float64(2)), call(scipy.special, 2.0))
    slope = (call(scipy.special, 2 + 1e-6) - call(scipy.special, 2 - 1e-6)) / 2e-6
    assert_close(ua.grad(lambda x: call(ua.scipy.special, x))(np.float64(2)), slope)
    assert_close(ua.grad(lambda x: call(scipy.special, x))(np.float64(2)), slope)
