"""Solvers of other libraries, which bring their own rules. The references are closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint

import unified_api as ua
from tests.support import assert_close

# Of the two parts of the state, the first decays as (sqrt(0.5) - sqrt(p) t / 2)**2 + 0.5 and the second stays.
START, RATE = np.float32([1.0, 0.2]), np.float32(0.1)
SLOPE = -(np.sqrt(0.5) - np.sqrt(RATE)) / np.sqrt(RATE)
ROOTS = {
    "where": lambda x: jnp.where(x > 0, jnp.sqrt(x), 0.0),
    "maximum": lambda x: jnp.sqrt(jnp.maximum(x, 0.0)),
    "index": lambda x: jnp.stack([jnp.exp(jnp.log(x) / 2)[0], 0.0]),
}


def by_diffrax(slope, p):
    diffrax = pytest.importorskip("diffrax")
    term = diffrax.ODETerm(lambda t, u, p: slope(u, p))
    return diffrax.diffeqsolve(term, diffrax.Bosh3(), 0.0, 2.0, 0.1, START, p, max_steps=32).ys.sum()


def by_odeint(slope, p):
    return odeint(lambda u, t, p: slope(u, p), START, np.float32([0, 2]), p, rtol=1e-6, atol=1e-6)[-1].sum()


@pytest.mark.parametrize(
    ("solve", "root"),
    [(by_diffrax, "where"), *[(by_odeint, root) for root in ROOTS]],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_what_a_right_side_discards_does_not_count(solve, root):
    imported = ua.from_jax(lambda p: solve(lambda u, p: -ROOTS[root](p * (u - 0.5)), p))
    assert_close(ua.grad(imported)(RATE), SLOPE, 1e-4)
    assert any("the rule of" in part for part in imported.opaque_parts(RATE))


def test_a_zero_that_was_not_discarded_still_gives_nan():
    cusp = jax.custom_vjp(lambda x: jnp.sqrt(x) ** 2)
    cusp.defvjp(lambda x: (cusp(x), x), lambda x, g: jax.vjp(lambda x: jnp.sqrt(x) ** 2, x)[1](g))
    assert np.isnan(ua.grad(ua.from_jax(cusp))(np.float32(0)).item())


def test_forward_mode_through_diffrax():
    imported = ua.from_jax(lambda p: by_diffrax(lambda u, p: -p * u, p))
    assert_close(ua.jacfwd(imported)(RATE), -2 * START.sum() * np.exp(-2 * RATE), 1e-4)


@pytest.mark.parametrize(
    ("transform", "expected"), [(ua.jacfwd, 2 ** (-2 / 3) / 3), (ua.hessian, -2 / 9 * 2 ** (-5 / 3))]
)
def test_a_root_of_optimistix_has_tangents_and_hessians(transform, expected):
    optimistix = pytest.importorskip("optimistix")
    root = lambda p: optimistix.root_find(lambda u, p: u**3 - p, optimistix.Newton(1e-6, 1e-6), jnp.array(1.0), p).value
    assert_close(transform(ua.from_jax(root))(np.float32(2)), expected, 1e-4)


def test_a_guard_against_reverse_mode_holds():
    guard = pytest.importorskip("equinox.internal").nondifferentiable_backward
    imported = ua.from_jax(lambda x: guard(x * x, name="The square"))
    assert_close(ua.jacfwd(imported)(np.float32(3)), 6)
    with pytest.raises(ua.errors.InvalidArgumentError, match="The square cannot be reverse-mode"):
        ua.grad(imported)(np.float32(3))
