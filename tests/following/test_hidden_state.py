"""Threads, caches and shared memory: ways in which a value could get past the tape unseen."""

import collections
import math
import multiprocessing
import queue
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import unified_api as ua
from tests.following.support import POINT, assert_as_in_numpy
from tests.support import assert_close
from unified_api.errors import FailedPreconditionError


def in_a_thread(work):
    found = []
    thread = threading.Thread(target=lambda: found.append(work()))
    thread.start()
    thread.join()
    return found[0]


@pytest.mark.parametrize("work", [lambda x: (x * x).sum(), lambda x: np.asarray(x).sum(), lambda x: math.exp(x[0])])
def test_a_thread_that_computes_with_a_recorded_value_is_refused(work):
    def f(x):
        return x[1] + in_a_thread(lambda: work(x))

    with pytest.raises(FailedPreconditionError, match="another thread"):
        ua.grad(f)(POINT)
    with ua.GradientTape(), pytest.raises(FailedPreconditionError, match="another thread"):
        ua.from_numpy(f)(ua.Variable(POINT))


def test_so_is_a_worker_that_was_there_before():
    asked, answered = queue.Queue(), queue.Queue()
    worker = threading.Thread(target=lambda: answered.put(np.sin(asked.get()).sum()))
    worker.start()

    def f(x):
        asked.put(x)
        return answered.get() + x[0]

    with pytest.raises(FailedPreconditionError, match=worker.name.split()[0]):
        ua.grad(f)(POINT)
    worker.join()


def test_so_is_a_process():
    def f(x):
        multiprocessing.Process(target=lambda: x @ x).start()

    with pytest.raises(FailedPreconditionError, match="process that is started"):
        ua.grad(f)(POINT)


def test_threads_that_keep_to_their_own_values_are_left_alone():
    assert_as_in_numpy(lambda x: x @ in_a_thread(lambda: np.cos(POINT)))
    assert_close(ua.grad(lambda x: x @ in_a_thread(lambda: 2 * x.numpy()))(POINT), 2 * POINT)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(ua.grad(lambda x: sum(x[i] ** 2 for i in range(4) for _ in range(50))), [POINT] * 8))
    assert_close(np.array(found), [100 * POINT] * 8)


@pytest.mark.parametrize("kind", ["arrays", "unequal", "close", "local", "number", "tuple", "list"])
def test_a_cache_that_a_plain_call_filled_is_refused(kind):
    class Model:
        last, key = -POINT, None

        def is_same(self, x):
            last = self.last
            return {
                "arrays": lambda: (x == self.last).all(),
                "unequal": lambda: not np.any(self.last != x),
                "close": lambda: np.allclose(x, self.last),
                "local": lambda: np.all(x == last),
                "number": lambda: float(x[0]) == self.last[0],
                "tuple": lambda: (x[0], x[1]) == self.key,
                "list": lambda: tuple(x[:2]) == self.key,
            }[kind]()

        def __call__(self, x):
            if not self.is_same(x):
                self.last, self.key, self.y = x.copy(), (x[0], x[1]), np.sin(x)
            return self.y @ x

    model = Model()
    model(POINT)
    with pytest.raises(FailedPreconditionError, match="Clear the cache"):
        ua.grad(model)(POINT)
    assert_close(ua.grad(model)(2 * POINT), np.sin(2 * POINT) + 2 * POINT * np.cos(2 * POINT))


LAST = [-POINT, None]


def by_inequality(x):
    if (LAST[0] != x).any():
        LAST[:] = x.copy(), x @ x
    return LAST[1] + x[0]


def by_distance(x):
    if np.linalg.norm(x - LAST[0]) > 1e-12:
        LAST[0], LAST[1] = x.copy(), x @ x
    return LAST[1] + x[0]


@pytest.mark.parametrize("f", [by_inequality, by_distance])
def test_a_cache_in_a_module_is_refused(f):
    f(POINT)
    with pytest.raises(FailedPreconditionError, match="Clear the cache"):
        ua.grad(f)(POINT)


def test_a_comparison_with_a_fixed_value_is_no_cache():
    def f(x):
        assert x[0] == 0.7 and x[1] * 0 + np.pi == np.pi and np.allclose(np.diag(x / x), np.eye(4))
        assert abs(x - POINT).max() < 1
        return x @ x

    assert_close(ua.grad(f)(POINT), 2 * POINT)


Pair = collections.namedtuple("Pair", "a b")
CALLS = {
    "positional": lambda f, a, b: ua.grad(f)(a, b),
    "keyword": lambda f, a, b: ua.grad(lambda a, *, b: f(a, b))(a, b=b),
    "one tree": lambda f, a, b: ua.grad(lambda p: f(p["a"], p["b"][0]))({"a": a, "b": [b]}),
    "named tuple": lambda f, a, b: ua.grad(lambda a, rest: f(a, rest[0].b))(a, [Pair(0, b)]),
    "object": lambda f, a, b: ua.grad(lambda a, model: f(a, model.b))(a, types.SimpleNamespace(b=b)),
    "vjp": lambda f, a, b: ua.vjp(f, a, b)[1](1.0)[0],
    "jvp": lambda f, a, b: ua.jvp(f, (a, b), (np.ones(4), np.ones(4)))[1],
    "hessian": lambda f, a, b: ua.hessian(f, (0, 1))(a, b),
    "sparse": lambda f, a, b: ua.sparse_jacobian(f)(a, b),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("written", [0, 1])
def test_a_write_into_either_of_two_arguments_that_overlap_is_refused(name, written):
    def f(*pair):
        pair[written][:2] *= 2
        return pair[0] @ pair[1]

    x = POINT.copy()
    with pytest.raises(ValueError, match="overlaps another"):
        CALLS[name](f, x, x[::-1])
    assert name == "object" or x.tolist() == POINT.tolist()
    CALLS[name](lambda a, b: a @ b, x, x[::-1])


def test_a_model_may_be_given_its_own_weights():
    def f(x, model):
        model.w[:] = x
        return model.w @ model.w

    model = types.SimpleNamespace(w=POINT.copy())
    assert_close(ua.grad(f)(model.w, model), 2 * POINT)


def set_flat(a):
    a.flat[1] = 5


WRITERS = {
    "copyto": lambda a: np.copyto(a, 2.0),
    "copyto by name": lambda a: np.copyto(dst=a, src=2.0),
    "put": lambda a: np.put(a, [0], 2.0),
    "putmask": lambda a: np.putmask(a, a > 1, 2.0),
    "fill_diagonal": lambda a: np.fill_diagonal(a, 2.0),
    "out": lambda a: np.cumsum(np.ones((2, 2)), 0, out=a),
    "out by position": lambda a: np.clip(a, 0, 1, a),
    "out of a ufunc": lambda a: np.negative(a, out=(a,)),
    "out of a method": lambda a: np.ones((2, 2)).dot(np.ones((2, 2)), out=a),
    "partition": lambda a: a.partition(0),
    "flat": set_flat,
    "shuffle": lambda a: np.random.default_rng(3).shuffle(a.ravel()),
    "overwrite": lambda a: scipy.linalg.lu_factor(a.T, overwrite_a=True),
    "compiled": lambda a: scipy.linalg.blas.dscal(2.0, a.ravel()),
}


@pytest.mark.parametrize("name", WRITERS)
def test_another_argument_gets_its_numbers_back(name):
    def f(x, table):
        WRITERS[name](table)
        return x @ table.ravel()

    table, changed = np.array([[4.0, 1], [3, 2]]), np.array([[4.0, 1], [3, 2]])
    WRITERS[name](changed)
    assert changed.tolist() != table.tolist()
    assert_close(ua.grad(f)(POINT, table), changed.ravel())
    assert table.tolist() == [[4, 1], [3, 2]]
