"""A CPU computes the same at any precision, so these tests read the programs that XLA is given."""

import re

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import MODES, assert_close
from unified_api.backends.compiler.executable import Executable

A = np.arange(4, dtype=np.float32).reshape(2, 2)


@pytest.fixture(params=[mode for mode in MODES if mode != "host"])
def mode(request):
    return request.param


@pytest.fixture
def products(monkeypatch):
    """`products(tensors)` computes them, and gives the precision of each product launched since the last time."""
    seen, launch = [], Executable.run

    def spy(self, arrays):
        text = self.stablehlo([jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays])
        for line in re.findall(r"stablehlo\.(?:dot_general|convolution).*", text):
            seen.append("highest" if "HIGHEST" in line else "high" if "HIGH" in line else "default")
        return launch(self, arrays)

    def take(tensors):
        ua.current_context().sync()
        found, seen[:] = sorted(seen), []
        return found

    ua.current_context().sync()
    monkeypatch.setattr(Executable, "run", spy)
    with jax.default_matmul_precision(None):
        yield take


def test_only_the_ops_of_the_block_change(compiled, products):
    def program(x):
        before = x @ x
        with ua.matmul_precision("float32"):
            inside = before @ x
            with ua.matmul_precision("tensorfloat32"):
                inside = inside @ x
        return inside @ x

    result = compiled(program)(ua.asarray(A))
    assert products(result) == ["default", "default", "high", "highest"]
    assert_close(result, np.linalg.matrix_power(A, 5))


def test_a_function_takes_the_precision_of_each_call(compiled, products):
    square, x = compiled(lambda x: x @ x + 1), ua.asarray(A)
    for precision in ("default", "highest", "default", "high", "highest"):
        with ua.matmul_precision(precision):
            y = square(x)
        assert products(y) == [precision]


@pytest.mark.parametrize("tape_is_outside", [False, True])
def test_the_backward_pass_keeps_it_after_the_block(compiled, products, tape_is_outside):
    def step(x, precision):
        tape, scope = ua.GradientTape(), ua.matmul_precision(precision)
        with tape if tape_is_outside else scope, scope if tape_is_outside else tape:
            tape.watch(x)
            y = x @ x
        return y, tape.gradient(y, x)

    for precision in ("highest", "highest", "default", "highest"):
        results = compiled(step)(ua.asarray(A), precision)
        assert products(results) == [precision] * 3
        assert_close(results[1], np.ones((2, 2)) @ A.T + A.T @ np.ones((2, 2)))


def test_it_reaches_loop_bodies_and_their_gradients(products):
    def looped(x):
        return ua.sum(ua.scan(lambda carry, _: (carry @ x, None), x, None, length=2)[0])

    with ua.matmul_precision("highest"):
        result = ua.grad(looped)(A)
        assert "HIGHEST" in ua.function(looped).stablehlo(A)
    assert set(products(result)) == {"highest"}


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="tensorfloat32"), ua.matmul_precision("tf33"):
        pass
