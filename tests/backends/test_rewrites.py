"""What is changed in a graph before XLA sees it: less work, and the same results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient
from unified_api.backends.compiler.programs import program_of

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    values = RNG.normal(size=shape) + (1j * RNG.normal(size=shape) if dtype == np.complex64 else 0)
    return (values / 3).astype(dtype)


def recurrent(xp, w, u, xs):
    hidden = xp.tanh(xs[0] @ w)
    for at in range(1, len(xs)):
        hidden = xp.tanh(xs[at] @ w + hidden @ u)
    return xp.sum(xp.abs(hidden))


@pytest.mark.parametrize(
    ("rows", "dtype"), [((), np.float32), ((2,), np.float32), ((2, 2), np.float32), ((2,), np.complex64)]
)
def test_stacked_products_give_the_gradients_of_jax(backend, rows, dtype):
    values = normal(3, 4, dtype=dtype), normal(4, 4, dtype=dtype), normal(6, *rows, 3, dtype=dtype)
    found = backend(lambda *xs: gradient(lambda *xs: recurrent(ua, *xs), *xs))(*values)
    expected = jax.jit(jax.grad(lambda *xs: recurrent(jnp, *xs), (0, 1, 2)))(*values)
    assert_close(found, [np.conj(x) for x in expected], rtol=1e-4, atol=1e-5)


def test_the_gradient_of_a_weight_is_one_product():
    step = ua.function(lambda w, u, xs: gradient(lambda w, u: recurrent(ua, w, u, xs), w, u))
    text = step.stablehlo(ua.ones((3, 4)), ua.ones((4, 4)), ua.ones((10, 2, 3)))
    # Forward, ten by `w` and nine by `u`; backward, nine by `u`, and one for each weight.
    assert text.count("stablehlo.dot_general") == 10 + 9 + 9 + 2


def test_terms_and_partial_sums_that_are_used_elsewhere_are_kept(run):
    def program(xs, ys, extra):
        ctx = ua.current_context()
        pairs = zip(xs, ys, strict=True)
        terms = [ua.Tensor(ctx.execute("BatchMatMul", [x.handle, y.handle], transpose_a=True)[0]) for x, y in pairs]
        partial = terms[0] + terms[1] + terms[2] + terms[3]
        return partial, terms[5], sum(terms[4:], partial) + terms[4] + extra

    xs, ys, extra = normal(11, 2, 3), normal(11, 2, 4), normal(4)
    terms = xs.mT @ ys
    expected = terms[:4].sum(0), terms[5], terms.sum(0) + terms[4] + extra
    assert_close(run(program, ua.asarray(xs), ua.asarray(ys), ua.asarray(extra)), expected)


def scaled_by_their_sum(xs):
    total = sum(xs[1:], xs[0])
    return [x * total for x in xs]


def test_a_value_that_many_ops_share_is_exact(run):
    xs = [np.array([at, np.inf, -0.0, np.nan], np.float32) for at in range(1, 11)]
    for found, expected in zip(run(scaled_by_their_sum, [*map(ua.asarray, xs)]), scaled_by_their_sum(xs), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_value_that_many_ops_share_is_not_computed_in_each():
    xs = [ua.ones(4) for _ in range(20)]
    executable = program_of(ua.function(scaled_by_their_sum).graph(xs).graph).executable
    compiled = executable._jit().lower(*[x.jax() for x in xs]).compile().as_text()
    assert compiled.count(" add(") < 2 * len(xs)


@pytest.mark.parametrize(("wide", "narrow"), [("float32", "float16"), ("float32", "bfloat16"), ("float64", "float32")])
def test_a_cast_to_fewer_digits_and_back_rounds(run, wide, narrow):
    x = np.linspace(1, 2, 7, dtype=wide)
    found = run(lambda x: (x * 2).astype(narrow).astype(wide), ua.asarray(x))
    np.testing.assert_array_equal(found, (x * 2).astype(narrow).astype(wide))
