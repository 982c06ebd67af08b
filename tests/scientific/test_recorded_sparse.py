import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import unified_api as ua
from tests.scientific.solvers.support import X, assert_as_in_scipy, assert_every_order
from tests.support import assert_close

ROWS, COLUMNS = [0, 1, 2, 0, 2, 0], [0, 1, 2, 2, 1, 0]
S = scipy.sparse.csr_array(np.array([[2.0, 0, 1], [0, 3, 0], [-1, 0, 4]]))
WEIGHTS = np.cos(np.arange(81.0)).reshape(9, 9)
KINDS = ["csr_array", "csc_matrix", "coo_array", "coo_matrix"]


def built(sp, x, kind="csr_array"):
    """The first place comes twice."""
    return getattr(sp.sparse, kind)((np.concatenate([x + 2, x * x]), (ROWS, COLUMNS)), shape=(3, 3))


def weighed(result):
    dense = result.toarray() if hasattr(result, "toarray") else result
    dense = np.asarray(dense).reshape(-1)
    return np.sum(dense * WEIGHTS.ravel()[: dense.size])


def assembled(sp, A, x):
    K = sp.sparse.lil_matrix((4, 4))
    alias = K
    for at in range(3):
        K[np.ix_([at, at + 1], [at, at + 1])] += x[at] * np.array([[1.0, -1], [-1, 1]])
        K[at, at] += x[at] ** 2
    K[0, :] = 0
    K[0, 0] = 1
    return alias.tocsc()


def written(sp, A, x):
    A = A.tocsr()
    before = A.copy()
    A.data[1] = x[0] ** 3
    A.data *= x[1]
    A.setdiag(x[::-1])
    A *= x[2]
    return A + before


def shared(sp, A, x):
    values = x * x
    first = sp.sparse.csr_array((values, [2, 0, 0], [0, 1, 3, 3]))
    transposed, same, converted, copy = first.T, first.tocsr(), sp.sparse.csr_matrix(first), first.copy()
    values[1] = x[2]
    same *= x[0]
    return transposed + 2 * first + 3 * converted + 4 * copy + sp.sparse.diags_array(values)


def refilled(sp, A, x):
    first, second = S.copy(), S.copy()
    first.data *= x[0]
    second.data = np.exp(x)[[0, 1, 2, 2, 1]]
    return sp.sparse.linalg.spsolve(first, X) + second @ x + weighed(A + first) + sp.sparse.issparse(A)


USES = {
    "itself": lambda sp, A, x: A,
    "scaled": lambda sp, A, x: x[0] * A / x[1] - A * 2 + S * x[2] + x[1] * S - S / x[0],
    "sums": lambda sp, A, x: S - A + A.T + sp.sparse.eye(3) + sum([A, A]),
    "with a dense one": lambda sp, A, x: weighed(A + np.outer(x, x)) + weighed(np.ones((3, 3)) - A),
    "products": lambda sp, A, x: A @ A.T + S @ A @ S + A * A + S * A,
    "with vectors": lambda sp, A, x: A @ x + X @ A + x @ A + A.dot(X),
    "with matrices": lambda sp, A, x: np.outer(x, X) @ A + A @ np.outer(X, x),
    "elementwise": lambda sp, A, x: A.multiply(x) + A.multiply(S) + abs(-A).power(2) + A.multiply(x[:, None]),
    "reductions": lambda sp, A, x: (
        A.sum() * A.trace() + weighed(A.sum(0)) + weighed(A.mean(axis=1)) + A.diagonal(-1)[1]
    ),
    "indexed": lambda sp, A, x: A.tocsr()[[2, 0]][:, 1:] * A.tocsc()[0, 2] * (1 + A.tolil()[1, 0]),
    "converted": lambda sp, A, x: sp.sparse.csc_array(A).todia().tobsr().reshape(1, 9).astype(np.float64),
    "blocks": lambda sp, A, x: sp.sparse.bmat([[A, None], [S, sp.sparse.triu(A)]]) + sp.sparse.block_diag([S, A]),
    "stacked": lambda sp, A, x: sp.sparse.vstack([A, S]).T + sp.sparse.hstack([A, A], "csc"),
    "kron": lambda sp, A, x: sp.sparse.kron(A, S) + sp.sparse.kron(np.eye(3), A),
    "diagonals": lambda sp, A, x: (
        sp.sparse.diags([x[1:], 2.0, -x[:2]], [-1, 0, 1], (3, 3))
        + sp.sparse.diags_array(x)
        + sp.sparse.diags([x[0], 1.0], [1, 0], shape=(3, 3), format="csr")
        + sp.sparse.spdiags(np.stack([x, x * x]), [0, 1], 3, 3)
    ),
    "compressed": lambda sp, A, x: sp.sparse.csr_array((x, [2, 0, 0], [0, 1, 3])),
    "from a dense one": lambda sp, A, x: sp.sparse.csr_matrix(np.outer(x - 0.3, x)),
    "assembled": assembled,
    "shared": shared,
    "written": written,
    "refilled": refilled,
    "spsolve": lambda sp, A, x: sp.sparse.linalg.spsolve(A.tocsc(), x) + sp.sparse.linalg.spsolve(A.tocsr(), X),
    "factorised": lambda sp, A, x: (
        sp.sparse.linalg.splu(A.tocsc()).solve(x, "T") + sp.sparse.linalg.factorized(S.tocsc())(x)
    ),
    "iterative": lambda sp, A, x: sp.sparse.linalg.cg(A @ A.T, x, rtol=1e-13)[0],
    "complex": lambda sp, A, x: sp.sparse.linalg.spsolve((A + 1j * S * x[0]).tocsc().conj(), X + 0j).imag,
}


def program(name, kind="csr_array"):
    return lambda sp, x: weighed(USES[name](sp, built(sp, x, kind), x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", USES)
def test_against_scipy(name, kind):
    assert_as_in_scipy(program(name, kind))


@pytest.mark.parametrize(
    "name", ["spsolve", *[pytest.param(x, marks=pytest.mark.slow) for x in USES if x != "spsolve"]]
)
def test_compiled(name):
    assert_as_in_scipy(program(name), ua.function)


@pytest.mark.parametrize("name", ["spsolve", "iterative"])
def test_second_order(name):
    assert_every_order(program(name))


def test_it_tells_what_it_is_and_refuses_what_would_cut_its_gradient():
    x = ua.Variable(X)
    with ua.GradientTape():
        A = built(ua.scipy, x)
        assert (A.format, A.shape, A.nnz, A.dtype) == ("csr", (3, 3), 5, np.float64)
        assert ua.scipy.sparse.issparse(A) and isinstance(A, ua.scipy.sparse.csr_array)
        assert_close(A.plain().toarray(), built(scipy, X).toarray())
        with pytest.raises(AttributeError, match="plain"):
            A.max()
        with pytest.raises(ua.errors.Error, match="dense"):
            A + 1
        with pytest.raises(ValueError, match="exceeds"):
            ua.scipy.sparse.csr_array((x, ([0, 1, 3], [0, 1, 2])), shape=(3, 3))


def test_without_recorded_values_it_is_scipys():
    assert type(built(ua.scipy, ua.asarray(X))) is scipy.sparse.csr_array


def test_what_would_be_an_np_matrix_does_not_pass_for_an_array():
    with pytest.raises(ua.errors.UnimplementedError, match=r"np\.matrix"):
        ua.grad(lambda x: (built(scipy, x, "csr_matrix").todense() * np.ones((3, 3))).sum())(X)


def test_a_finite_element_problem_is_never_dense():
    size = 50_000
    ends = np.stack([np.arange(size), np.arange(size) + 1], 1)
    rows, columns = np.repeat(ends, 2, 1).ravel(), np.tile(ends, 2).ravel()

    def stretch(k):
        K = ua.scipy.sparse.coo_array((np.outer(k, [1, -1, -1, 1]).ravel(), (rows, columns))).tocsr()
        return ua.scipy.sparse.linalg.spsolve(K[1:, 1:], np.arange(size) == size - 1)[-1]

    stiffness = np.linspace(1, 2, size)
    tracemalloc.start()
    gradient = ua.grad(stretch)(stiffness).numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(gradient, -1 / stiffness**2)
    assert peak < 2000 * size


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix"])
def test_a_write_to_an_entry_reaches_a_transpose_until_the_structure_changes(kind):
    def program(sp, x):
        A = built(sp, x, kind)
        A[1, 1] = x[0] * x[2]
        T, copied = A.T, A.copy()
        A[0, 2] = x[1] ** 3
        T[1, 2] += x[0]
        A[2, 2] = 0
        first = weighed(T) + 2 * weighed(A)
        A.setdiag(x * 5)
        A[[0, 1], [0, 0]] = x[:2] ** 2
        A[1, 1] = 7 * x[2]
        return first + 3 * weighed(T) + 4 * weighed(A) + 5 * weighed(copied)

    assert_as_in_scipy(program)


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix", "csc_array", "lil_array"])
def test_the_first_recorded_write_into_a_plain_matrix_reaches_its_transpose(kind):
    def program(sp, x):
        A = getattr(sp.sparse, kind)(S.toarray())
        T = A.T
        A[0, 2] = x[0] ** 2
        first = weighed(T) + weighed(T @ X) + weighed(T @ x) + weighed(T.T @ A)
        T[1, 1] = x[1] * x[2]
        return first + 2 * weighed(A) + 3 * weighed(T)

    assert_as_in_scipy(program)
