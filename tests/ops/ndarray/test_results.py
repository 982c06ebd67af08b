"""The results of NumPy's functions have NumPy's dtypes, and its order in memory."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import unified_api as ua
from tests.following.support import POINT, assert_as_in_numpy, compiled
from unified_api.errors import FailedPreconditionError

MAKERS = {
    "columns": lambda a: a[:, [2, 0, 1]],
    "rows": lambda a: a[[2, 0, 1]],
    "masked": lambda a: a[:, np.array([True, False, True, True])],
    "joined": lambda a: np.concatenate([a.T, a.T]),
    "stacked": lambda a: np.stack([a.T, a.T]),
    "cumsum": lambda a: np.cumsum(a.T, 0),
    "where": lambda a: np.where(a.T > 1, a.T, 0.0),
    "clip": lambda a: np.clip(a.T, 0.2, 1),
    "sum": lambda a: (a[:, :, None] * a).T.sum(1),
    "batch": lambda a: (a[:, :, None, None] * a).transpose(1, 0, 2, 3) @ a,
    "einsum": lambda a: np.einsum("ij,jk->ki", a, a),
    "roll": lambda a: np.roll(a.T, 1, 0),
    "erf": lambda a: scipy.special.erf(a.T),
    "cholesky": lambda a: scipy.linalg.cholesky(a @ a.T),
    "qr": lambda a: scipy.linalg.qr(a)[0],
    "inv": lambda a: np.linalg.inv(a.T),
}


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("is_turned", [False, True])
def test_ravel_is_a_view_just_where_it_is_in_numpy(name, is_turned):
    def f(x):
        made = MAKERS[name](np.outer(x, x + 1) + np.eye(4))
        flat = (made.T if is_turned else made).ravel()
        flat[1] *= 3
        return (made * made).sum() + made.ravel("K")[1]

    assert_as_in_numpy(f)


def test_the_order_holds_in_a_trace():
    def f(x):
        made = scipy.linalg.cholesky(np.outer(x, x) + np.eye(4))[:, [2, 0]]
        made.ravel()[0] = 0
        return made.sum()

    assert_as_in_numpy(f, transform=compiled)


COUNTS = np.array([2**24 + 1, 3, 5, 7])
COMBINATIONS = {
    "concatenate": lambda x, y: np.concatenate([x, y]),
    "stack": lambda x, y: np.stack([y, x]),
    "hstack": lambda x, y: np.hstack([x, y]),
    "vstack": lambda x, y: np.vstack([x, y]),
    "dstack": lambda x, y: np.dstack([x, y]),
    "column_stack": lambda x, y: np.column_stack([x, y]),
    "block": lambda x, y: np.block([[x], [np.asarray(y)]]),
    "append": np.append,
    "where": lambda x, y: np.where(x > 0.8, x, y),
    "choose": lambda x, y: np.choose([1, 0, 0, 1], [x, y]),
    "clip": lambda x, y: np.clip(x, y, None),
    "dot": np.dot,
    "outer": np.outer,
    "einsum": lambda x, y: np.einsum("i,i->i", x, y),
    "a number, stacked": lambda x, y: np.hstack([x, 0.1]),
    "a number, appended": lambda x, y: np.append(x, 0.1),
    "a number, chosen": lambda x, y: np.where(x > 0.8, x, 0.1),
    "a scalar, chosen": lambda x, y: np.where(x > 0.8, x, np.float64(0.1)),
    "inserted": lambda x, y: np.insert(x, 1, y),
}


@pytest.mark.parametrize("name", COMBINATIONS)
@pytest.mark.parametrize("other", [COUNTS, COUNTS.astype(np.int8), COUNTS / 3, (COUNTS / 3).tolist()], ids=range(4))
def test_float32_is_combined_in_numpys_dtype(name, other):
    x, combine = POINT.astype(np.float32), COMBINATIONS[name]
    found, expected = ua.vjp(lambda x: combine(x, other), x)[0], combine(x, other)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found.numpy(), expected, rtol=4 * np.finfo(expected.dtype).eps)


@pytest.mark.parametrize("use", [lambda v: v[0], lambda v: v[1:].sum(), lambda v: v.reshape(3, 1).T[0, 0]])
def test_the_gradient_by_a_view_is_whole_or_refused(use):
    def slopes(watches):
        w = ua.Variable(POINT)
        with ua.GradientTape() as tape:
            view = ua.numpy.asarray(w)[1:]
            if watches:
                tape.watch(view)
            y = use(view) + view.sum()
        return tape.gradient(y, view)

    assert slopes(True).tolist() == [1 + use(basis) for basis in np.eye(3)]
    with pytest.raises(FailedPreconditionError, match=r"tape\.watch"):
        slopes(False)
