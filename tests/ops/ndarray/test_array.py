"""What would have been an ndarray behaves as one. The reference is NumPy itself."""

import copy
import pickle

import numpy as np
import pytest

import unified_api as ua
import unified_api.numpy as unp
from tests.following.support import POINT, assert_as_in_numpy, compiled

M = np.arange(1.0, 13.0).reshape(3, 4) / 7
EXPRESSIONS = """
x[0]; x[0, 1]; x[..., 0, 1]; x[None, ::-1, 1:3]; x[:0]; x[5:]; x[[0, 2], 1:]; x[x > 1]; x[np.int64(1)]
x[x.argmax() % 3]; np.concatenate([x[0], np.ones(2)])
x.T; x.mT; x.reshape(2, 6).T[1:4]; x.T.reshape(-1); x.T.ravel("K"); x.flatten("F"); x.diagonal(1); x.swapaxes(0, 1)
x * 2; x * np.float64(2); x + np.ones(4, "f4"); x * np.arange(4); x // 1; x ** 2; x ** 0.5; x ** np.int64(2); 2 ** x
x[0, 0] * np.ones(2, "f4"); x[0, 0] * 2; x[0, 0] + np.float64(1); x[0, 0] + [1, 2]; -x[0, 0]; divmod(x, 0.3)[1]
(x > 1) * 0.1; (x > 1) + (x > 1); (x > 1) * 3; ~(x > 1); (x > 1) / 3; (x > 1).sum(); (x > 1).mean(); np.sum(x > 1) * 0.1
np.exp(x > 1); np.cumsum(x > 1); np.count_nonzero(x > 1, axis=0); np.logical_and(x, 1); np.sqrt(np.sum(x > 1))
x.astype(int); x.astype(float); x.astype("i4").sum(); x.astype("u1").sum(0); x.astype("i4") / 2; x.astype("i4").mean()
x.sum(); x.sum(0, keepdims=True); x.mean(axis=1); x.std(ddof=1); x.max(); x.argmax(); x.argsort(); x.cumsum(); x.trace()
x.dot(x.T); x.clip(0.5, 1); x.round(1); x.repeat(2, 0); x.take([1, 2]); x.nonzero()[0]; x.conj(); x.sum(where=M > 1)
x[0].searchsorted(0.3); x.real; x.imag; (x * 1j).imag; abs(x * 1j); x @ np.arange(4); np.arange(3) @ x; x.view()
np.where(x > 1, 1, 0); np.where(x > 1, x, 0); np.where(x > 1, 1.0, 0); np.maximum(x, 1); np.sign(x); np.floor(x)
np.array([x[0, 0], 1]); np.array([x[0], [1, 2, 3, 4]]); np.array(x, ndmin=3); np.stack([x, M])
np.broadcast_to(x[0], (2, 4)); np.lib.stride_tricks.sliding_window_view(x[0], 2); np.split(x, 2, 1)[1]; np.rot90(x)
np.zeros_like(x); np.ones_like(x, int); np.full_like(x, x[0, 0]); np.squeeze(x[:1]); np.linalg.norm(x); copy.copy(x)
x[0, 0][None]; x[0, 0].real; x[0, 0].imag; x[0, 0].conjugate(); x[0, 0].clip(0, 1); round(x[0, 0], 1); x[0, 0][...]
x[0, 0].sum(); x[0, 0].astype("f4"); x[0, 0].reshape(1); np.sum(x[0, 0]); np.real(x[0, 0]); np.hstack([x[0], x[1, 1]])
"""


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("expression", [x.strip() for line in EXPRESSIONS.split("\n") for x in line.split(";") if x])
def test_values_and_dtypes_are_numpys(expression, dtype, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(f"def f(x):\n    return x.sum(), {expression}\n")
    names = {"np": np, "copy": copy, "M": M}
    exec(compile(path.read_text(), path, "exec"), names)
    expected = np.asarray(names["f"](M.astype(dtype))[1])
    found = ua.grad(names["f"], has_aux=True)(M.astype(dtype))[1]
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-3 if expected.dtype == np.float16 else 1e-5)


def kick(v):
    v += np.sin(v)


def callee_updates(x):
    u = 2 * x
    kick(u)
    return u.sum()


def named_slice(x):
    u = 2 * x
    inner = u[1:-1]
    inner[:] = u[2:] * u[:-2]
    return u.sum()


def rows_in_a_loop(x):
    table = np.outer(x, x) + 1
    for row in table:
        row /= row.sum()
    return table.trace()


def out_is_a_slice(x):
    u = 2 * x
    np.multiply(x[1:], x[:-1], out=u[1:])
    return u.sum()


def numpy_writes_into_a_slice(x):
    table = np.outer(x, x)
    np.fill_diagonal(table[:2, :2], 0)
    table.reshape(-1)[::3] += 1
    table[3].sort()
    return np.sum(table**2 * np.arange(4))


def an_element_is_a_copy(x):
    u = x * 1
    first = kept = u[0]
    first += 1
    u[0], u[1] = u[1], u[0]
    return kept * first + u @ np.arange(4)


def a_tensor_rebinds_and_the_argument_is_private(x):
    u = np.array(x)
    h = start = ua.exp(u)
    h += 1
    x *= 2
    return ua.sum(h * start) + np.sum(x * x)


@pytest.mark.parametrize("transform", [ua.value_and_grad, pytest.param(compiled, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "program",
    [
        *(callee_updates, named_slice, rows_in_a_loop, out_is_a_slice, numpy_writes_into_a_slice),
        *(an_element_is_a_copy, a_tensor_rebinds_and_the_argument_is_private),
    ],
)
def test_a_write_in_place_is_seen_through_every_name(program, transform):
    assert_as_in_numpy(program, transform=transform)


def test_counts_have_64_bits():
    def f(s):
        return np.sum(s * s) / (np.sum(s > 0) * np.sum(s <= 0))

    x = np.linspace(-1, 1, 100_000)
    np.testing.assert_allclose(ua.value_and_grad(f)(x)[0], f(x))


def test_a_python_float_keeps_all_its_digits_until_it_meets_a_tensor():
    value, slope = ua.value_and_grad(lambda mass: mass * 299792458.0**2)(2e30)
    assert (value.item(), slope.item()) == (2e30 * 299792458.0**2, 299792458.0**2)
    assert {x.dtype for x in ua.value_and_grad(lambda s: ua.sum(s * ua.ones(2)))(2.0)} == {ua.float32}


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("np.broadcast_to(x, (2, 4))[0] = 1", ValueError),
        ("np.outer(x, x).diagonal()[0] = 1", ValueError),
        ("x[:2] = x[:3]", ValueError),
        ("x += np.ones((2, 4))", ValueError),
        ("n = x.astype(int); n *= 0.5", TypeError),
        ("x[4]", IndexError),
        ("x[0, 0]", IndexError),
        ("x[0.5]", IndexError),
        ("x.reshape(3)", ValueError),
    ],
)
def test_what_numpy_refuses_is_refused(statement, error):
    for call in (lambda f: f, ua.grad):
        with pytest.raises(error):
            call(lambda x: exec(statement, {"np": np, "x": x}))(POINT.copy())


def test_a_recorded_array_is_not_pickled():
    with pytest.raises(ua.errors.FailedPreconditionError, match="Pickling"):
        ua.grad(lambda x: pickle.loads(pickle.dumps(x)).sum())(POINT)


def test_a_compiled_function_cannot_assign_to_its_argument():
    def assign(x):
        x[1:][0] = 0

    with pytest.raises(ua.errors.FailedPreconditionError, match="argument"):
        ua.function(assign)(POINT)


def test_the_arrays_of_the_mirror_have_views_and_can_be_watched():
    whole = unp.zeros((2, 2))
    whole[0][1] = 5
    assert whole.tolist() == [[0, 5], [0, 0]]
    x = unp.arange(6.0).reshape(2, 3)
    with ua.GradientTape() as tape:
        tape.watch(x)
        y = (x[0] * x.T[:, 1] + x.sum())[1:]
    assert tape.gradient(y, x).tolist() == [[2, 6, 7], [2, 3, 4]]


def test_a_view_that_is_read_in_a_pause_keeps_its_gradient():
    def f(x):
        u = x * 1
        tail = u[1:]
        u *= 2
        with ua.stop_recording():
            tail.sum()
        return tail.sum()

    assert ua.grad(f)(POINT).tolist() == [0, 2, 2, 2]


def test_a_read_or_a_write_through_views_is_one_op():
    def f(x):
        u = x * 1
        u.T[1:][::-1][0, 1] = 7.0
        return u

    ops = [node.signature.op.type for node in ua.function(f).graph(M).graph.nodes]
    assert [op for op in ops if op != "Const"] == ["Mul", "TensorStridedSliceUpdate"]
