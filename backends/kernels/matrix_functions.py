"""Kernels of functions of matrices. None relies on eigenvectors being unique, or even on there being enough."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.backends.kernels.linalg import hermitian_transpose, matrix_kernel, thin_svd, with_finite_input
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.reductions import magnitude
from unified_api.backends.kernels.table import Array, kernel

# Scaled, Newton's iteration needs about ten steps, and twice that for eigenvalues close to where it fails.
_MOST_STEPS = 40
# By the bytes of a real: so many roots bring any number within a factor of 16 of 1, where so many nodes give its log.
_ROOTS_AND_NODES = {4: (5, 16), 8: (8, 36)}
_Pair = tuple[Array, Array]


def _size(x: Array) -> Array:
    return lax.stop_gradient(xp.max(abs(x), (-2, -1), keepdims=True, initial=0))


def _epsilon(x: Array) -> float:
    return float(np.finfo(x.dtype).eps)


def _limit(step: Callable[[Array, Array], _Pair], start: _Pair) -> _Pair:
    """Repeats a step that converges quadratically, until it changes neither matrix."""
    tolerance = math.sqrt(_epsilon(start[0])) / 8

    def advance(pair: _Pair) -> tuple[_Pair, Array]:
        after = step(*pair)
        moves = [(_size(new - old) > tolerance * _size(new)).any() for new, old in zip(after, pair, strict=True)]
        return after, moves[0] | moves[1]

    def body(state: tuple[_Pair, Array], _: Array) -> tuple[Any, None]:
        return lax.cond(state[1], advance, lambda pair: (pair, state[1]), state[0]), None

    # Not a `while_loop`, through which JAX could not differentiate to check a rule.
    (pair, _), _ = lax.scan(body, (start, xp.asarray(True)), xp.arange(_MOST_STEPS, dtype=np.int32))
    return pair


def _towards_root(root: Array, reciprocal: Array) -> _Pair:
    """A step of Denman and Beavers's iteration."""
    of_root, of_reciprocal = xp.linalg.inv(root), xp.linalg.inv(reciprocal)
    scale = (_size(of_root) / _size(root)) ** 0.25 * (_size(of_reciprocal) / _size(reciprocal)) ** 0.25
    return (scale * root + of_reciprocal / scale) / 2, (scale * reciprocal + of_root / scale) / 2


def _hermitian_root(x: Array) -> Array:
    vectors, values = with_finite_input(lax.linalg.eigh, x)
    rounding = 2 * x.shape[-1] * _epsilon(x) * abs(values).max(-1, keepdims=True)
    roots = xp.sqrt(xp.where((values < 0) & (values >= -rounding), 0, values).astype(x.dtype))
    root: Array = (vectors * roots[..., None, :]) @ hermitian_transpose(vectors)
    return root


@matrix_kernel("MatrixSquareRoot")
def square_root(x: Array) -> Array:
    """The principal root; NaN if there is none in the dtype. Only a Hermitian matrix may be singular."""
    if x.size == 0:
        return x
    unit = lax.stop_gradient(magnitude(x, (-2, -1)))
    x, rounding = x / unit, 8 * x.shape[-1] * _epsilon(x)
    root, _ = _limit(_towards_root, (x, xp.broadcast_to(xp.eye(x.shape[-1], dtype=x.dtype), x.shape)))
    error = _size(root @ root - x) / _size(root) ** 2
    root = xp.where(error <= math.sqrt(_epsilon(x)), root, np.nan)
    by_vectors = ~(error <= rounding) & (_size(x - hermitian_transpose(x)) <= rounding * _size(x))
    root = lax.cond(by_vectors.any(), lambda: xp.where(by_vectors, _hermitian_root(x), root), lambda: root)
    result: Array = root * xp.sqrt(unit)
    return result


@matrix_kernel("MatrixLogarithm")
def logarithm(x: Array) -> Array:
    """By roots, and then by the integral of `e / (1 + t * e)` from 0 to 1, which is `log(1 + e)`."""
    if x.size == 0:
        return x
    identity, real = xp.eye(x.shape[-1], dtype=x.dtype), np.finfo(x.dtype).dtype
    root_count, node_count = _ROOTS_AND_NODES[real.itemsize]

    def halve(state: _Pair, _: Array) -> tuple[_Pair, None]:
        # Beside the root goes its excess over the identity, in a form that loses no digits where that is small.
        root = square_root(state[0])
        return (root, xp.linalg.solve(root + identity, state[1])), None

    (_, excess), _ = lax.scan(halve, (x, x - identity), xp.arange(root_count, dtype=np.int32))

    def add_term(total: Array, node: Array) -> tuple[Array, None]:
        return total + node[1] * xp.linalg.solve(identity + node[0] * excess, excess), None

    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    total, _ = lax.scan(add_term, xp.zeros_like(x), xp.asarray(np.stack([nodes + 1, weights], 1) / 2, dtype=real))
    is_singular = xp.linalg.slogdet(lax.stop_gradient(x))[1] == -np.inf
    return xp.where(is_singular[..., None, None], np.nan, total * 2.0**root_count)


def _towards_solution(a: Array, c: Array) -> _Pair:
    """A step of Roberts's iteration, which takes `a` to the identity and keeps the solution."""
    inverse = xp.linalg.inv(a)
    scale = xp.sqrt(_size(inverse)) / xp.sqrt(_size(a))
    a, inverse, c = scale * a, inverse / scale, scale * c
    return (a + inverse) / 2, (c + inverse @ c @ inverse) / 2


@matrix_kernel("SylvesterSolve")
def sylvester_solve(a: Array, c: Array) -> Array:
    """The `x` for which `a @ x + x @ a` is `c`; NaN unless the eigenvalues of `a` have positive real parts."""
    if (a.shape, a.dtype) != (c.shape, c.dtype):
        raise ValueError("the inputs must have one shape and one dtype")
    if a.size == 0:
        return c
    sign, doubled = _limit(_towards_solution, (a, c))
    return xp.where(_size(sign - xp.eye(a.shape[-1], dtype=a.dtype)) < 0.01, doubled / 2, np.nan)


@matrix_kernel("PolarFactor", square=False)
def polar_factor(x: Array) -> Array:
    """The nearest matrix with orthonormal columns."""
    u, _, vh = thin_svd(x)
    return u @ vh


@kernel("MatrixFunction", forwards=lambda count, **attrs: (0,))
def matrix_function(value: Array, *others: Array, function: Any, order: int) -> Array:
    """Passes on the value, which was computed from eigenvectors. Its rule says how it follows the matrix."""
    return value


@kernel("LastDerivative", forwards=lambda count, **attrs: (0,))
def last_derivative(value: Array, x: Array, *, is_next: bool = False) -> Array:
    """Passes on a value that depends on `x` in a way that is not known; with `is_next`, its gradient does."""
    return value
