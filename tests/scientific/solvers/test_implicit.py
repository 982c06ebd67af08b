import gc
import tracemalloc

import jax
import numpy as np
import pytest
import scipy.optimize

import unified_api as ua
from tests.support import assert_close


def cube_root(a):
    return ua.implicit_root(lambda u: u**3 - a, np.cbrt(a.numpy()))


def test_a_root_found_elsewhere_has_derivatives_of_any_order():
    a = np.array(8.0)
    assert_close(ua.value_and_grad(cube_root)(a), (2.0, 1 / 12))
    assert_close(ua.jacfwd(cube_root)(a), 1 / 12)
    assert_close(ua.hessian(cube_root)(a), -2 / 9 / 32)
    assert_close(ua.grad(ua.grad(ua.grad(cube_root)))(a), 10 / 27 / 256)


def square_root(a):
    """The iteration's own gradient is not used."""
    found = ua.while_loop(lambda x: ua.abs(x * x - a) > 1e-5, lambda x: (x + a / x) / 2, a)
    return ua.implicit_root(lambda u: u * u - a, found)


def test_on_every_backend(run):
    assert_close(run(ua.grad(square_root), ua.asarray(4.0)), 0.25)


def test_compiled_mapped_and_under_a_tape_around_the_compiled_function():
    a = ua.asarray([4.0, 9.0])
    assert_close(ua.vmap(ua.grad(square_root))(a), [1 / 4, 1 / 6])
    assert_close(ua.grad(lambda a: ua.vmap(square_root)(a).sum())(a), [1 / 4, 1 / 6])
    assert_close(ua.function(ua.hessian(square_root))(a[0]), -1 / 32)
    assert_close(ua.grad(ua.function(square_root))(a[0]), 1 / 4)


def test_a_pytree_and_variables():
    total, product = ua.Variable(5.0), ua.Variable(6.0)
    with ua.GradientTape() as tape:
        found = ua.implicit_root(
            lambda u: (u["a"] + u["b"][0] - total, u["a"] * u["b"] - product), {"a": 2.0, "b": np.array([3.0])}
        )
    assert_close(found, {"a": 2, "b": [3]})
    assert_close(tape.gradient(found["a"], [total, product]), [-2, 1])


def test_a_complex_root():
    def f(a):
        return ua.implicit_root(lambda u: u * u - a, np.sqrt(a.numpy())).imag

    a = np.array(3 + 4j)
    assert_close(ua.grad(f)(a), ua.grad(lambda a: ua.sqrt(a).imag)(a))


def test_a_residual_that_cannot_be_traced_sees_a_loops_variable():
    def f(a):
        roots = [ua.implicit_root(lambda u: u**k - a * (int(u) > 0), a.item() ** (1 / k)) for k in (2, 3)]  # noqa: B023
        return roots[0] + roots[1]

    assert_close(ua.grad(f)(np.array(64.0)), 1 / 16 + 1 / 48)
    assert_close(ua.hessian(f)(np.array(64.0)), -1 / 4 / 512 - 2 / 9 / 1024)


def test_an_untraced_residual_whose_data_change_before_the_backward_pass_is_refused():
    a, shift = ua.Variable(4.0), np.zeros(())
    with ua.GradientTape() as tape:
        root = ua.implicit_root(lambda u: u * u - a + shift * int(u), 2.0)
    shift += 1
    with pytest.raises(ua.errors.FailedPreconditionError, match="another result now"):
        tape.gradient(root, a)


@pytest.mark.parametrize("wrap", [lambda f: f, ua.function])
@pytest.mark.parametrize(
    ("residual", "solution", "words"),
    [
        (lambda u, a: u - a - 1, 1.5, "does not solve"),
        (lambda u, a: 1e-12 * (u**3 - a - 8), 2.1, "does not solve"),
        (lambda u, a: u * u - a - 4e-18, 2.1e-9, "changes fast"),
        (lambda u, a: u * u - a, 0.0, "singular"),
        (lambda u, a: (u - 1) ** 2 - a, 1 + 1e-7, "multiple root"),
        (lambda u, a: ua.stack([u.sum() - a, 0.1 * u.sum() - 0.1 * a]), np.array([1.0, -1.0]), "not unique"),
        (lambda u, a: u - a, np.nan, "does not solve"),
    ],
)
def test_no_root_or_a_singular_one_has_no_gradient(residual, solution, words, wrap):
    with pytest.raises(ua.errors.FailedPreconditionError, match=words):
        wrap(ua.grad(lambda a: ua.implicit_root(lambda u: residual(u, a), solution).sum()))(np.array(0.0)).numpy()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((np.ones(2), ua.sin), "comes first"), ((ua.sum, np.ones(2)), "as many equations"), ((ua.sin, "1"), "an array")],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(ua.errors.InvalidArgumentError, match=words):
        ua.implicit_root(*arguments)


def test_a_large_ill_conditioned_system_is_not_made_dense():
    size = 30_000
    grid = np.linspace(0, 1, size + 2)[1:-1]

    def middle(load):
        exact = load.numpy() * grid * (1 - grid) / 2
        return ua.implicit_root(lambda u: ua.diff(ua.pad(u, 1), n=2) * (size + 1) ** 2 + load, exact)[size // 2]

    assert_close(ua.grad(middle)(np.array(2.0)), 1 / 8)


def test_a_large_singular_system_is_refused():
    def first(load):
        return ua.implicit_root(lambda u: ua.roll(u, 1) - 2 * u + ua.roll(u, -1) + load, np.zeros(5000))[0]

    with pytest.raises(ua.errors.FailedPreconditionError, match="singular"):
        ua.grad(first)(np.array(0.0))


def test_a_large_system_whose_jacobian_is_full():
    b = np.linspace(0, 1, 20_000)

    def first(c):
        return ua.implicit_root(lambda u: u + c * u.mean() - b, b - c.numpy() / (1 + c.numpy()) / 2)[0]

    assert_close(ua.grad(first)(np.array(1.0)), -1 / 8)
    assert_close(ua.hessian(first)(np.array(1.0)), 1 / 8)


def test_the_checker_agrees():
    def f(a):
        return ua.scipy.optimize.brentq(lambda u: u**3 - a, 0, 5)

    ua.check_gradients(f, np.array(2.0)).raise_if_failed()


def test_jax_cannot_see_through_a_solver_and_says_so():
    f = ua.to_jax(lambda a: ua.implicit_root(lambda u: u * u - a, ua.asarray(2.0)))
    with pytest.raises(Exception, match="implicit_root"):
        jax.grad(f)(4.0)


def test_nothing_is_traced_where_nothing_is_recorded():
    seen = []
    with ua.GradientTape():
        found = ua.scipy.optimize.brentq(lambda u: seen.append(u) or u - 1, 0, 3)
    plain = []
    assert found == scipy.optimize.brentq(lambda u: plain.append(u) or u - 1, 0, 3)
    assert seen == plain


def test_no_gradient_keeps_its_problems_arrays():
    data = np.ones(50_000)
    gradient = ua.grad(lambda a: scipy.optimize.brentq(lambda u: np.sum(u * data) - a, 0, 1))
    gradient(1.0)
    tracemalloc.start()
    for _ in range(20):
        gradient(1.0).numpy()
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 8 * data.nbytes
