"""Where following starts and ends, and what happens to code that cannot be followed."""

import builtins
import importlib.util
import linecache
import math
import threading
import traceback

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize

import unified_api as ua
from tests.following.support import POINT, assert_as_in_numpy
from tests.support import assert_close
from unified_api.errors import FailedPreconditionError


def chain(p):
    u = np.zeros(3)
    u[0] = math.exp(p[0])
    for i in range(1, 3):
        u[i] = u[i - 1] * float(p[i])
    return scipy.optimize.rosen(np.array([u[2], 1.0]))


SLOPES = [(chain(POINT + h) - chain(POINT - h)) / 2e-6 for h in 1e-6 * np.eye(4)]


def test_from_numpy_under_a_tape(backend):
    w = ua.Variable(POINT)

    def slopes():
        with ua.GradientTape() as tape:
            loss = ua.from_numpy(chain)(w)
        return tape.gradient(loss, w)

    assert_close(backend(slopes)(), SLOPES)


def test_from_numpy_gives_tensors_for_tensors_and_leaves_them_alone():
    def scale(state, factor):
        state["u"] *= factor
        return {"u": state["u"], "label": "scaled"}

    x = ua.asarray([1.0, 2.0])
    found = ua.from_numpy(scale)({"u": x}, factor=2)
    assert (type(found["u"]), found["u"].tolist(), found["label"], x.tolist()) == (ua.Tensor, [2, 4], "scaled", [1, 2])
    assert type(ua.from_numpy(np.cumsum)(POINT)) is np.ndarray
    with pytest.raises(TypeError, match=r"ua\.asarray"):
        ua.from_numpy(POINT)


def test_every_transform_follows():
    for found in (ua.jacfwd(chain)(POINT), ua.jacrev(chain)(POINT), ua.vjp(chain, POINT)[1](1.0)[0]):
        assert_close(found, SLOPES)
    assert_close(ua.jvp(chain, (POINT,), (np.ones(4),))[1], sum(SLOPES))
    assert_close(ua.hessian(scipy.optimize.rosen)(POINT), scipy.optimize.rosen_hess(POINT))
    assert_close(ua.vmap(chain)(np.stack([POINT, -POINT])), [chain(POINT), chain(-POINT)], rtol=1e-12)
    assert_close(ua.function(lambda p: math.exp(chain(p) / 1e3))(POINT), math.exp(chain(POINT) / 1e3), rtol=1e-12)
    assert_close(ua.grad(ua.grad(lambda x: x * math.exp(x)))(1.0), 3 * math.e, rtol=1e-12)


def step(u, t):
    change = np.zeros(4)
    change[1:] = np.asarray(u)[:-1] * t
    return u + change, None


def test_the_body_of_a_loop_is_followed_if_its_caller_is():
    def looped(x):
        return ua.sum(ua.scan(step, x, np.arange(3.0))[0])

    expected = ua.grad(lambda x: step(step(step(x, 0)[0], 1)[0], 2)[0].sum())(POINT)
    assert_close(ua.grad(looped)(POINT), expected)


def test_an_argument_that_is_written_to_keeps_its_numbers():
    def f(x, work, constants):
        work *= 2
        work[:] = work / 2 + x
        np.negative(constants[0], out=constants[0])
        constants[0][:2] = 0
        return work @ work

    work, table = np.ones(4), np.ones(4)
    assert_close(ua.grad(f)(POINT, work, constants=[table]), 2 * (1 + POINT))
    assert work.tolist() == table.tolist() == [1] * 4 and work.flags.writeable


def test_a_write_into_one_of_two_arguments_that_overlap_is_refused():
    def f(a, b):
        a *= 2
        return a @ b

    with pytest.raises(ValueError, match="overlaps another"):
        ua.grad(f)(POINT, POINT[::-1])
    assert_close(ua.grad(f)(POINT[::2], POINT[1::2]), 2 * POINT[1::2])


class Model:
    def __init__(self):
        self.work = np.zeros(4)

    def __call__(self, x):
        self.work[:] = x * x
        self.last = np.sin(x)
        return self.work @ self.last


def test_what_outlives_a_transform_is_as_numpy_would_have_left_it():
    model = Model()
    assert_as_in_numpy(model)
    ua.grad(model)(POINT)
    assert type(model.work) is np.ndarray and model.work.flags.writeable
    assert_close([model.work, np.asarray(model.last)], [POINT**2, np.sin(POINT)])


@pytest.mark.parametrize("is_same", [lambda a, b: np.array_equal(a, b), lambda a, b: (a == b).all()])
def test_a_result_that_was_cached_by_an_earlier_call_is_refused(is_same):
    cache = {"x": -POINT}

    def f(x):
        if not is_same(x, cache["x"]):
            cache.update(x=x.copy(), y=np.sin(x))
        return cache["y"] @ x

    ua.grad(f)(POINT)
    with pytest.raises(FailedPreconditionError, match="Clear the cache"):
        ua.grad(f)(POINT)
    assert_close(ua.grad(f)(2 * POINT), np.sin(2 * POINT) + 2 * POINT * np.cos(2 * POINT))


def test_a_buffer_cannot_carry_a_recorded_value_out_to_an_open_tape():
    w, model = ua.Variable(POINT), Model()
    with ua.GradientTape(), pytest.raises(FailedPreconditionError, match="outlives the call"):
        ua.from_numpy(model)(w)
    with pytest.raises(FailedPreconditionError, match="outlives the call"):
        ua.function(model)(POINT)
    assert np.isfinite(model.work).all()


def test_a_buffer_is_restored_after_an_error():
    work = np.zeros(4)

    def f(x):
        work[:2] = x[:2]
        raise KeyError

    with pytest.raises(KeyError):
        ua.grad(f)(POINT)
    assert work.tolist() == [*POINT[:2], 0, 0] and work.flags.writeable


def test_compiled_code_is_named_with_the_line_and_the_remedy():
    def f(x):
        try:
            return scipy.linalg.blas.dnrm2(x)
        except (TypeError, ValueError):
            return 1e10

    line = f.__code__.co_firstlineno + 2
    with pytest.raises(FailedPreconditionError, match=rf"dnrm2, called at .*:{line}, .* ua\.custom_gradient"):
        ua.grad(f)(POINT)


def without_source(text):
    names = {"np": np}
    exec(text, names)
    return names["f"]


def test_code_without_source_has_views_and_says_what_it_lacks():
    assert_as_in_numpy(without_source("def f(x):\n u = x * 2\n u[1:][0] *= x[0]\n return u @ u"))
    with pytest.raises(FailedPreconditionError, match="source is missing"):
        ua.grad(without_source("def f(x): return np.asarray(x).sum()"))(POINT)


@pytest.mark.parametrize("body", ["return held['u'].sum()", "held['u'][0] = 1; return 1"])
def test_code_without_source_cannot_use_a_stale_buffer(body):
    hidden = without_source(f"held = {{}}\ndef f(): {body}")

    def f(x):
        u = hidden.__globals__["held"]["u"] = np.zeros(4)
        u += x
        return hidden() * u.sum()

    with pytest.raises((FailedPreconditionError, ValueError), match=r"cannot be followed|read-only"):
        ua.grad(f)(POINT)


@pytest.mark.parametrize("edit", ["np.asarray(x).sum() + 2", "np.asarray(x).sum() * 3", "np.asarray(x).max() * 2"])
def test_source_that_is_newer_than_the_code_is_not_run(edit, tmp_path):
    path = tmp_path / "model.py"
    path.write_text("import numpy as np\ndef f(x):\n    return np.asarray(x).sum() * 2\n")
    spec = importlib.util.spec_from_file_location("model", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text(f"import numpy as np\ndef f(x):\n    return {edit}\n")
    with pytest.raises(FailedPreconditionError, match="newer than the loaded code"):
        ua.grad(module.f)(POINT)


def test_a_cell_of_a_notebook(monkeypatch):
    # As IPython does, this keeps the text in `linecache` alone.
    text, name = "f = [lambda x: np.array([x[0]]).sum(), lambda x: np.array([x[1], x[2]]).prod()][1]\n", "<cell 1>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, [text], name))
    assert_as_in_numpy(without_source(compile(text, name, "exec")))


def test_tracebacks_and_profiles_have_the_users_lines():
    def f(x):
        y = np.cov(np.array([x, x * x]))
        return y[5]

    with pytest.raises(IndexError) as caught:
        ua.grad(f)(POINT)
    own = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert (own[-1].name, own[-1].line) == ("f", "return y[5]")
    assert not [frame for frame in traceback.extract_tb(caught.tb) if frame.filename.endswith(("hooks.py", "calls.py"))]

    def cut(x):
        u = np.zeros(4)
        u[:] = np.floor(np.asarray(x)).astype(int)
        return ua.asarray(u[0] + (x > 0).sum())

    w = ua.Variable(POINT)
    with ua.GradientTape() as tape:
        y = ua.from_numpy(cut)(w)
    assert "(x > 0).sum()" in str(tape.explain(y, w))


def test_no_module_and_no_other_thread_sees_a_change():
    seen = []

    def look():
        seen.append(
            (np.zeros, np.asarray, math.exp, builtins.float, builtins.isinstance, chain.__code__, set(globals()))
        )

    def f(x):
        y = chain(x)
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        return y

    look()
    ua.grad(f)(POINT)
    assert seen[0] == seen[1]
