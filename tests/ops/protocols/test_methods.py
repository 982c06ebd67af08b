import operator

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient, on_backend

X = np.array([[0.5, 2.25, -1.0], [3.0, -0.25, 1.5]], np.float32)
A, B = np.array([5, 2, 7], np.int32), np.array([1, 3, 2], np.int32)
ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
]
BINARY = [getattr(operator, name) for name in [*ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"]] + [divmod]


def test_operators_are_numpys_with_any_operand_on_either_side():
    def results(a, b):
        pairs = [(a, b), (A, b), (a, B.tolist())]
        with_numbers = [(f(a, 2), f(2, b), f(np.int32(2), b)) for f in BINARY if f is not operator.matmul]
        return [[f(*pair) for pair in pairs] for f in BINARY], with_numbers, -a, +a, abs(a - 6), ~a

    assert_close(on_backend("traced", results)(ua.asarray(A), ua.asarray(B)), results(A, B))


def calls(x):
    return [
        x.sum(0), x.sum(), x.prod(1, keepdims=True), x.mean(-1), x.max(1), x.min(), x.argmax(1), x.argmin(), x.std(0),
        x.var(ddof=1), (x > 0).any(0), (x > 0).all(), x.cumsum(), x.cumprod(1), x.clip(0, 2), x.clip(max=1), x.round(1),
        x.reshape(3, 2), x.reshape((-1,)), x.transpose(), x.transpose(1, 0), x.transpose((0, 1)), x.T, x.mT,
        x.flatten(), x.ravel(), x[None].squeeze(), x.swapaxes(0, 1), x.conj(), x.real, x.imag, x.dot(x.T), x.copy(),
        x.take([4, 0]), x.repeat(2, 0), x.argsort(), x.astype(np.int32), x.diagonal(), x.trace(),
        x[:, None].diagonal(-1, 2, 0), x.trace(1),
        np.sum(x), np.sum(x, axis=1, keepdims=True), np.mean(x, 0), np.max(x), np.std(x, ddof=1), np.argmax(x, axis=0),
        np.any(x > 2), np.cumsum(x, 1), np.clip(x, 0, 1), np.reshape(x, (3, 2)), np.transpose(x), np.round(x),
        np.squeeze(x), np.take(x, [0], 1), np.real(x), np.exp(x), np.maximum(x, 0), np.isnan(x),
    ]  # fmt: skip


def test_methods_take_numpys_arguments():
    # Nothing traced can fall back on NumPy.
    assert_close(on_backend("traced", calls)(ua.asarray(X)), calls(X))


def test_ufuncs_with_an_op_are_recorded():
    assert_close(gradient(lambda x: np.sum(X * np.sin(x)), X), X * np.cos(X))


def test_other_ufuncs_compute_in_numpy_but_never_cut_a_gradient():
    def add_into(x):
        total = np.zeros_like(X)
        total += x
        return total

    for function in (np.cbrt, np.add.reduce, add_into):
        assert type(function(ua.asarray(X))) is np.ndarray
        assert_close(function(ua.asarray(X)), function(X))
    with pytest.raises(ua.errors.FailedPreconditionError, match="silently cut"):
        gradient(add_into, X)
    assert_close([gradient(np.add.reduce, X), gradient(np.cbrt, X)], [np.ones_like(X), np.cbrt(X) / (3 * X)])


def test_nothing_is_written_in_place():
    x = ua.asarray(X)
    with pytest.raises(TypeError, match="cannot write into a tensor"):
        np.add(X, 1, out=x)
    with pytest.raises(TypeError, match="out= is not supported"):
        x.sum(out=np.zeros(()))


def test_in_place_operators_rebind_a_tensor_and_assign_a_variable():
    x = alias = ua.asarray(A)
    w = same = ua.Variable(A)
    x **= 2
    w **= 2
    w %= 10
    assert w is same and {w: 1}[same] == 1
    assert_close([x, alias, w], [A**2, A, A**2 % 10])


def test_an_unknown_operand_gets_its_turn():
    class Other:
        def __rpow__(self, base):
            return "other"

    assert ua.ones(2) ** Other() == "other"
    assert operator.eq(ua.ones(2), None) is False


@pytest.mark.parametrize(
    "derive",
    [lambda a: a[0], lambda a: a[0, 0], lambda a: a.T.sum(0), np.exp, lambda a: next(iter(a)), lambda a: abs(a) ** 2],
)
def test_a_numpy_argument_promotes_alike_with_and_without_tracing(derive):
    def scaled(array):
        return derive(array) * ua.ones((), dtype=ua.float16)

    array = np.ones((2, 2))
    assert scaled(array).dtype == ua.function(scaled)(array).dtype == ua.float16


def test_protocols():
    x = ua.asarray(X)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2024.12") is ua
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="1999.01")
    assert_close(np.from_dlpack(x.to_device(x.device).to_device("cpu")), X)
    assert 3 in x and 4 not in x
    assert (x.itemsize, x.nbytes) == (4, 24)
    assert_close(x[0].nonzero(), X[0].nonzero())
    with pytest.raises(TypeError, match="0-d"):
        iter(x[0, 0])
