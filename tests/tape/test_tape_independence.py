"""The tape owes nothing to JAX: it runs on a NumPy context, and with JAX's differentiation taken away."""

import jax
import numpy as np

import unified_api as ua
from tests.support import assert_close
from unified_api.core.spec import spec_of

KERNELS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Exp": np.exp,
    "Identity": lambda x: x,
    "Sum": lambda x, axis=None, keep_dims=False: x.sum(axis, keepdims=keep_dims),
    "Reshape": lambda x, shape: x.reshape(shape),
    "BroadcastTo": lambda x, shape: np.broadcast_to(x, shape),
    "BatchMatMul": lambda a, b, transpose_a=False, transpose_b=False, sum_batch=False: (
        (a.T if transpose_a else a) @ (b.T if transpose_b else b)
    ),
}


class NumPyHandle(ua.AbstractTensorHandle):
    def __init__(self, array):
        super().__init__(spec_of(array.shape, array.dtype))
        self.array = array

    def numpy(self):
        return self.array


class NumPyContext(ua.AbstractContext):
    def adopt(self, array):
        return NumPyHandle(array)

    def run(self, op, inputs):
        return [NumPyHandle(np.asarray(KERNELS[op.type](*[x.numpy() for x in inputs], **op.attrs)))]


X = np.array([[0.1, 0.2], [0.3, -0.4], [0.5, 0.6]], np.float32)
W, BIAS = np.array([[1, -2], [0.5, 0.25]], np.float32), np.array([0.1, -0.1], np.float32)


def two_orders():
    w, bias = ua.Variable(W), ua.Variable(BIAS)
    with ua.GradientTape() as outer:
        with ua.GradientTape() as inner:
            y = ua.sum(ua.exp(X @ w - bias))
        of_w, of_bias = inner.gradient(y, [w, bias])
    return of_w, of_bias, outer.gradient(of_bias, bias)


def by_hand():
    e = np.exp(X @ W - BIAS)
    return X.T @ e, -e.sum(0), e.sum(0)


def test_on_a_numpy_context():
    before = ua.stats()
    with ua.use_context(NumPyContext()):
        found = two_orders()
    assert all(type(g.handle) is NumPyHandle for g in found) and ua.stats() == before
    assert_close(found, by_hand())


def test_without_jax_differentiation(run, monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("JAX was asked to differentiate")

    for name in ("grad", "value_and_grad", "vjp", "jvp", "linearize", "linear_transpose", "jacrev", "jacfwd"):
        monkeypatch.setattr(jax, name, refuse)
    loop = lambda x: ua.scan(lambda c, _: (ua.cond(c > 0, ua.square, ua.exp, c), None), x, length=2)[0]
    loss = lambda w, bias: ua.sum(ua.exp(X @ w - bias))
    assert_close(run(ua.grad(loss, (0, 1)), W, BIAS), by_hand()[:2])
    assert_close(run(lambda x: (ua.hessian(loop)(x), ua.jvp(loop, (x,), (1.0,))[1]), 3.0), (108, 108))
