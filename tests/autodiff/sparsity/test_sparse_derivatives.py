"""`sparse_jacobian` and `sparse_hessian` as their users call them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.ndimage
import scipy.optimize
import scipy.signal
from jax import lax
from scipy import sparse

import unified_api as ua
from unified_api.autodiff.sparsity import evaluation

N = 36
X = np.random.default_rng(0).uniform(0.5, 1.5, N)
EDGES = np.stack([np.arange(N), (7 * np.arange(N) + 3) % N], 1)
TAPS = np.arange(1.0, 10).reshape(3, 3)
BANDED = sparse.diags_array([1.0, -2.0, 3.0], offsets=[-1, 0, 2], shape=(N, N)).tocsr()


def differences(function, x=X):
    flat = lambda x: np.ravel(np.asarray(function(x.copy())))
    return np.stack([(flat(x + step) - flat(x - step)) / 2e-6 for step in 1e-6 * np.eye(x.size)], 1)


def stored(matrix):
    return sparse.csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape).toarray()


def in_a_buffer(u):
    du = np.zeros_like(u)
    du[1:-1] = u[2:] * u[:-2]
    du[0] = u[-1] ** 2
    du[::5] += np.sin(u[::5])
    return du


def by_a_python_loop(u):
    du = np.empty(N)
    for i in range(N):
        du[i] = u[i] * u[i - 1]
    return du


def on_a_graph(u):
    net, flow = np.zeros(N), np.sin(u[EDGES[:, 0]] - u[EDGES[:, 1]])
    np.add.at(net, EDGES[:, 0], flow)
    return net - np.bincount(EDGES[:, 1], flow**2, N)


def diffused(xp, u):
    return u + 0.1 * xp.sin(xp.roll(u, 1) - u)


NUMPY_CODE = {
    "buffer": in_a_buffer,
    "python loop": by_a_python_loop,
    "graph": on_a_graph,
    "list": lambda u: [u[0] * u[1], 3.0, u[5]],
    "gradient": lambda u: np.gradient(u.reshape(6, 6) ** 2, axis=1),
    "convolve": lambda u: np.convolve(u**2, [1.0, 2, 4], "same"),
    "convolve2d": lambda u: scipy.signal.convolve2d(u.reshape(6, 6) ** 2, TAPS, "same"),
    "ndimage": lambda u: scipy.ndimage.convolve(u.reshape(6, 6) ** 2, TAPS, mode="wrap"),
    "sparse matrix": lambda u: BANDED @ np.exp(u),
    "fixed mask": lambda u: np.where(np.arange(N) < 9, u[0], u**2),
    "diagonal": lambda u: np.diag(u[:6]) + np.triu(u.reshape(6, 6).T),
    "blocks": lambda u: np.linalg.inv(u.reshape(9, 2, 2) + 2 * np.eye(2)),
    "rows": lambda u: (
        np.einsum("ij,jk->ik", u.reshape(12, 3), TAPS) / np.linalg.norm(u.reshape(12, 3), axis=1)[:, None]
    ),
    "running sum": lambda u: np.cumsum(u.reshape(9, 4), 1),
    "chosen by value": lambda u: u[u > 1] ** 2,
}
OUR_OPS = {
    "scan": lambda u: ua.scan(lambda u, _: (diffused(ua, u), None), u, length=3)[0],
    "scan over it": lambda u: ua.scan(lambda last, x: (x, last * x), u[0], u, reverse=True)[1],
    "long scan": lambda u: ua.scan(lambda v, _: (v + 1e-5 * v * u, None), u, length=20_000)[0],
    "while": lambda u: ua.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, diffused(ua, s[1])), (0, u))[1],
    "newton": lambda u: ua.while_loop(lambda v: ua.max(abs(v * v - u)) > 1e-13, lambda v: (v + u / v) / 2, u),
    "cond": lambda u: ua.cond(True, lambda: diffused(ua, u), lambda: u / u.sum()),
    "vmap": lambda u: ua.vmap(lambda row: row * row[0] * u[1])(u.reshape(9, 4)),
    "vmap of indices": lambda u: ua.vmap(lambda edge: ua.prod(u[edge] * ua.asarray([1.0, 2.0])))(EDGES),
    "function": ua.function(lambda u: diffused(ua, u)),
    "recomputed": ua.recompute_grad(lambda u: diffused(ua, u)),
    "custom gradient": ua.custom_gradient(lambda u: (u[1:] ** 2, lambda g: ua.pad(2 * g * u[1:], (1, 0)))),
    "pool": lambda u: ua.nn.avg_pool(u.reshape(1, 9, 4), 3, strides=2),
}
JAX_CODE = {
    "index": lambda u: jnp.zeros(N).at[EDGES[:, 1]].add(u[EDGES[:, 0]] ** 2).at[3].set(u[0]),
    "vmap": lambda u: jax.vmap(lambda i: jnp.prod(lax.dynamic_slice(u, (i,), (2,))))(jnp.arange(N - 1)),
    "loop": lambda u: lax.fori_loop(1, N, lambda i, v: v.at[i].set(u[i] * u[i - 1]), jnp.zeros(N)),
    "map": lambda u: lax.map(lambda row: row[0] * row * u[7], u.reshape(12, 3)),
    "map of indices": lambda u: lax.map(lambda i: u[i] * u[i - 1], jnp.arange(N)),
    "custom rule": lambda u: jax.nn.silu(jax.nn.relu6(jnp.diff(u) + 2)),
    "unknown primitive": lambda u: jax.scipy.special.i0e(u),
    "random mask": lambda u: lax.scan(
        lambda u, key: (jnp.where(jax.random.bernoulli(key, 0.5, (N,)), u**2, jnp.roll(u, 1)), None),
        u,
        jax.random.split(jax.random.key(0), 2),
    )[0],
}
PROGRAMS = {
    **{f"numpy {name}": (function, X) for name, function in NUMPY_CODE.items()},
    **{name: (function, ua.asarray(X)) for name, function in OUR_OPS.items()},
    **{f"jax {name}": (ua.from_jax(function), X) for name, function in JAX_CODE.items()},
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_entries_are_right_and_no_others_are_stored(name):
    function, x = PROGRAMS[name]
    expected = differences(function if name.startswith("numpy") else lambda x: function(ua.asarray(x)))
    found = ua.sparse_jacobian(function)(x)
    np.testing.assert_allclose(found.toarray(), expected, atol=1e-6)
    np.testing.assert_array_equal(stored(found), abs(expected) > 1e-8)


@pytest.mark.parametrize(
    "name", ["numpy graph", "numpy convolve2d", "scan", "vmap of indices", "jax index", "custom gradient"]
)
def test_hessians_of_those_programs(name):
    function, x = PROGRAMS[name]
    energy = lambda x: (function(x) ** 3).sum()
    expected = differences(lambda x: ua.grad(energy)(x if name.startswith("numpy") else ua.asarray(x)))
    found = ua.sparse_hessian(energy)(x)
    np.testing.assert_allclose(found.toarray(), expected, rtol=1e-5, atol=1e-7 * abs(expected).max())
    assert found.nnz < 0.7 * N * N


def test_a_large_banded_jacobian_takes_three_passes_and_one_program():
    jacobian = ua.sparse_jacobian(lambda u: np.diff(u, 2) + np.exp(u[1:-1]))
    for end in (1, 2):
        x = np.linspace(0, end, 100_000)
        expected = sparse.diags_array([1.0, np.exp(x[1:-1]) - 2, 1.0], offsets=[0, 1, 2], shape=(len(x) - 2, len(x)))
        before = ua.stats()
        assert abs(jacobian(x) - expected).max() < 1e-12 and jacobian.passes == 3
    assert (ua.stats() - before).compilations == 0


def test_entries_that_were_zero_at_first_are_kept():
    hessian = ua.sparse_hessian(scipy.optimize.rosen)
    assert hessian(np.zeros(50)).nnz == 148
    x = np.linspace(-1, 2, 50)
    np.testing.assert_allclose(hessian(x).toarray(), scipy.optimize.rosen_hess(x), atol=1e-9)


@pytest.fixture
def searches(monkeypatch):
    found, find = [], evaluation.find_pattern
    monkeypatch.setattr(evaluation, "find_pattern", lambda *args: (found.append(None), find(*args))[1])
    return found


def test_the_pattern_is_found_again_only_on_another_path(searches):
    def function(x, scale, order):
        upwind = np.where(x > 1, np.roll(x, 1), np.roll(x, -1))
        return scale * (x[order] if x[0] > 0 else x**2) * upwind

    jacobian, forwards = ua.sparse_jacobian(function), np.arange(N)
    calls = [
        (X, 0.0, forwards),
        (X[::-1], 2.0, forwards),
        (-X, 2.0, forwards),
        (X, 2.0, EDGES[:, 1]),
        (X, 3.0, forwards),
    ]
    counts = []
    for x, scale, order in calls * 12:  # the first path recurs often enough to be compiled
        expected = differences(lambda x, rest=(scale, order): function(x, *rest), x)
        np.testing.assert_allclose(jacobian(x, scale, order).toarray(), expected, atol=1e-6)
        counts.append(len(searches))
    assert counts[:5] == [1, 1, 2, 3, 3] and counts[-1] == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda u: u[np.argsort(u)[:4]] ** 2,
        lambda u: ua.scan(lambda v, _: (v.at[ua.argmax(v)].set(v[0] * v[1]), None), u, length=2)[0],
        lambda u: ua.while_loop(lambda s: s[0] < 4 * u[0], lambda s: (s[0] + 1, diffused(ua, s[1])), (0, u))[1],
        lambda u: ua.scan(lambda v, _: (ua.cond(v[0] > 1, lambda: v[::-1], lambda: v * v), None), u, length=2)[0],
    ],
    ids=["argsort", "index in a loop", "count of steps", "branch in a loop"],
)
def test_choices_that_the_argument_makes_are_followed(function):
    jacobian = ua.sparse_jacobian(function)
    for x in (X / 2, X[::-1] + 0.6, X):
        np.testing.assert_allclose(jacobian(x).toarray(), differences(lambda x: function(ua.asarray(x)), x), atol=1e-6)


def test_the_pattern_is_that_of_a_custom_gradient_not_of_its_function():
    shift = {"by": 1}
    passing = ua.custom_gradient(lambda x: (ua.round(x), lambda g: ua.roll(g, shift["by"])))
    jacobian = ua.sparse_jacobian(passing)
    for shift["by"] in (1, 2):
        np.testing.assert_array_equal(jacobian(ua.ones(5)).toarray(), np.roll(np.eye(5), shift["by"], 1))


def test_a_rule_with_no_forward_mode_gets_backward_passes():
    in_numpy = ua.custom_gradient(lambda x: (2 * x, lambda g: 2 * g.numpy()))
    found = ua.sparse_jacobian(lambda p: in_numpy(p[0] * ua.arange(20.0)))(ua.ones(1))
    np.testing.assert_array_equal(found.toarray()[:, 0], 2 * np.arange(20))


def test_a_dense_row_and_a_dense_column_take_few_passes():
    x = np.linspace(1, 2, 50_000)
    bordered = ua.sparse_jacobian(lambda x: np.append(x[0] * np.diff(x[1:]), np.var(x)))
    found = bordered(x)
    np.testing.assert_allclose(found[[-1]].toarray()[0], 2 * (x - x.mean()) / len(x), atol=1e-15)
    np.testing.assert_allclose(found[:-1, [0]].toarray()[:, 0], np.diff(x[1:]))
    arrow = ua.sparse_hessian(lambda x: np.sum(x[0] * x[1:] ** 2))
    np.testing.assert_allclose(arrow(x) @ np.ones(len(x)), np.append(2 * x[1:].sum(), 2 * x[1:] + 2 * x[0]))
    assert bordered.passes <= 4 and arrow.passes <= 3


@pytest.mark.parametrize("size", [4, 70_000])
def test_an_infinite_slope_spoils_no_other_entry(size):
    x = np.ones(size)
    x[1] = 0
    found = ua.sparse_jacobian(lambda x: np.sqrt(x[1:] * x[:-1] + x[1:]))(x)
    np.testing.assert_allclose(found[1:3, :4].toarray(), [[0, 0.5, 0.5, 0], [0, 0, 8**-0.5, 2**-0.5]])


def test_they_go_straight_into_scipy():
    residual = lambda x, pull: np.append(10 * (x[1:] - x[:-1] ** 2), pull - x)
    fit = scipy.optimize.least_squares(residual, np.zeros(20), ua.sparse_jacobian(residual), args=(1.0,))
    np.testing.assert_allclose(fit.x, 1, atol=1e-5)
    decay = lambda t, y, rate: -rate * y**2
    for method in ("BDF", "Radau"):
        path = scipy.integrate.solve_ivp(decay, (0, 1), X, method, jac=ua.sparse_jacobian(decay), args=(9,), rtol=1e-6)
        np.testing.assert_allclose(path.y[:, -1], X / (1 + 9 * X), rtol=1e-4)
    rosen, hessian = scipy.optimize.rosen, ua.sparse_hessian(scipy.optimize.rosen)
    for method in ("trust-constr", "Newton-CG"):
        best = scipy.optimize.minimize(
            rosen, np.full(6, 1.2), method=method, jac=scipy.optimize.rosen_der, hess=hessian
        )
        np.testing.assert_allclose(best.x, 1, atol=1e-3)


def test_a_solver_that_takes_one_can_be_differentiated():
    def fitted(cube):
        residual = lambda x: x**3 - cube
        return scipy.optimize.least_squares(residual, np.ones(4), ua.sparse_jacobian(residual), gtol=1e-14).x.sum()

    np.testing.assert_allclose(ua.grad(fitted)(np.array(8.0)).numpy(), 4 / 12, rtol=1e-5)


def test_shapes_dtypes_and_arguments():
    product = lambda a, b, *, scale: scale * a * b
    found = ua.sparse_jacobian(product, 1)(np.ones(3), np.ones((2, 3), np.float32), scale=2)
    assert isinstance(found, sparse.csr_array) and (found.shape, found.dtype) == ((6, 6), np.float32)
    assert ua.sparse_jacobian(lambda x: x * x)([1, 2.0]).diagonal().tolist() == [2, 4]
    assert ua.sparse_jacobian(lambda x: [x, x * x])(3.0).toarray().tolist() == [[1], [6]]
    assert ua.sparse_jacobian(lambda x: np.ones(2))(X).nnz == ua.sparse_hessian(np.sum)(X).nnz == 0
    assert ua.sparse_jacobian(lambda x: x[:0])(X).shape == (0, N)
    assert ua.sparse_jacobian(lambda x: np.sum(x) + np.ones(2))(X[:0]).shape == (2, 0)


def test_a_result_may_be_changed():
    jacobian = ua.sparse_jacobian(lambda x: x * x)
    jacobian(np.array([0.0, 1])).eliminate_zeros()
    assert jacobian(np.array([1.0, 2])).toarray().tolist() == [[2, 0], [0, 4]]


SQUARE = ua.sparse_jacobian(ua.square)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.sparse_jacobian(lambda x: x - x.mean())(np.ones(100_000)), "not sparse"),
        (lambda: ua.sparse_jacobian(np.cumsum)(np.ones(100_000)), "not sparse: at Cumsum"),
        (lambda: ua.sparse_jacobian(X), "expected a function"),
        (lambda: ua.sparse_jacobian(ua.add, (0, 1)), "one argument"),
        (lambda: SQUARE({"a": X}), "one array"),
        (lambda: SQUARE(np.arange(3)), "floating"),
        (lambda: SQUARE(1j * X), "must be real"),
        (lambda: ua.sparse_jacobian(lambda x: None)(X), "must return an array"),
        (lambda: ua.sparse_hessian(ua.square)(X), "must return a scalar"),
        (lambda: ua.function(SQUARE)(X), "inside ua.function"),
        (lambda: ua.grad(lambda x: SQUARE(x).sum())(ua.ones(2)), "a tape is recording"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ua.errors.Error, match=message):
        call()
