import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import unified_api as ua
from tests.support import assert_close, gradient

DENSE = np.array([[1.0, 0, 0], [2, 0, 3]])
X = np.array([0.5, -1.0, 2.0])


def test_a_sparse_matrix_on_either_side(run):
    S = scipy.sparse.csr_array(DENSE)
    assert_close(run(ua.grad(lambda x: ua.sum(S @ x)), X), [3, 0, 3])
    assert_close(run(ua.grad(lambda x: ua.sum(x @ S)), X[:2]), [1, 5])


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "dia_matrix", "lil_array", "bsr_array"])
def test_every_format_and_rank(kind):
    S, rng = getattr(scipy.sparse, kind)(DENSE), np.random.default_rng(0)
    for shape in [(3,), (3, 1), (2, 3, 4)]:
        x = ua.Variable(rng.normal(size=shape))
        with ua.GradientTape():
            products = S @ x, (x.mT if x.ndim > 1 else x) @ S.T
        expected = DENSE @ x.numpy()
        assert_close(products, (expected, expected.mT if x.ndim > 1 else expected))


def test_the_other_spellings():
    matrix = scipy.sparse.csr_matrix(DENSE)
    assert_close(gradient(lambda x: (matrix * x + matrix.dot(x)).sum() + (x[:2] * matrix).sum(), X), [7, 5, 6])
    assert_close(gradient(lambda x: ((x - matrix) ** 2).sum(), X), 2 * (X - DENSE).sum(0))
    with pytest.raises(TypeError, match="would be dense"):
        gradient(lambda x: x[0] / matrix, X)
    with pytest.raises(ValueError, match=r"\(2, 3\)"):
        gradient(lambda x: matrix @ x[:2], X)


def test_a_tensor_that_nothing_records_gives_an_array():
    assert type(scipy.sparse.csr_array(DENSE) @ ua.asarray(X)) is np.ndarray


def test_dtypes_promote_as_for_an_array():
    x = ua.Variable(X, dtype=ua.float32)
    with ua.GradientTape():
        found = [(scipy.sparse.csr_array(DENSE.astype(dtype)) @ x).dtype for dtype in (float, int, complex)]
    assert found == [ua.float32, ua.float32, ua.complex64]


def test_a_matrix_that_changes_in_place_is_read_again():
    S = scipy.sparse.csr_array(DENSE)

    def f(x):
        before = S @ x
        S.data *= 10
        return (before + S @ x).sum()

    assert_close(gradient(f, X), [33, 0, 33])


def test_a_loop_keeps_neither_a_dense_matrix_nor_many_copies():
    size = 20_000
    S = scipy.sparse.diags_array([np.full(size - k, 0.05) for k in range(20)], offsets=range(20)).tocsr()

    def f(x):
        for _ in range(20):
            x = S @ x
        return x[0]

    tracemalloc.start()
    found = gradient(f, np.ones(size)).numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(found.sum(), 1.0)
    assert peak < 10 * 16 * S.nnz
