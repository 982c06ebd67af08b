"""Kernels of linear systems, determinants and the matrix exponential."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from unified_api.backends.host import arrays, linalg
from unified_api.backends.kernels.namespaces import is_on_host, lax, xp
from unified_api.backends.kernels.reductions import magnitude
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    Directly,
    HostFunction,
    broadcast_to,
    host_version,
    kernel,
    require_inexact,
    require_same_dtype,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.spec import Spec

# The degree of a Padé approximant of exp, and a norm up to which it is exact to rounding (Higham, 2005). Up to that
# norm its denominator needs no pivoting, which would put rounding into the zeros of a triangular matrix.
_PADE = {dtypes.float32: (5, 1.0), dtypes.float64: (7, 0.95)}
_MOST_SQUARINGS = 51


def matrix_kernel(op_type: str, *, square: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a kernel whose first input is matrices. It sees 16-bit floats as float32."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @kernel(op_type)
        @functools.wraps(function)
        def run(x: Array, *others: Array, **attrs: Any) -> Any:
            require_inexact(x)
            if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
                raise ValueError(f"the first input must have shape (..., M, {'M' if square else 'N'})")
            compute, operands = functools.partial(function, **attrs), map(widened, (x, *others))
            if is_on_host():
                results = linalg.on_fitting_threads(compute, *operands)
            else:
                # A GPU would otherwise multiply float32 matrices with 10 bits.
                with jax.default_matmul_precision("highest"):
                    results = compute(*operands)
            if not dtypes.is_half(x.dtype):
                return results
            return jax.tree.map(lambda y: y.astype(x.dtype) if y.dtype == dtypes.float32 else y, results)

        return function

    return register


def hermitian_transpose(x: Array) -> Array:
    return xp.conj(x.mT)


def with_finite_input(function: Callable[[Array], Any], x: Array) -> Any:
    """`function(x)`, and NaN for each matrix that is not finite, on which LAPACK may never return."""
    is_finite = xp.isfinite(x).all((-2, -1))

    def marked(y: Array) -> Array:
        return xp.where(xp.expand_dims(is_finite, range(is_finite.ndim, y.ndim)), y, np.nan)

    return jax.tree.map(marked, function(xp.where(is_finite[..., None, None], x, 0)))


def thin_svd(x: Array) -> tuple[Array, Array, Array]:
    u, s, vh = with_finite_input(functools.partial(lax.linalg.svd, full_matrices=False), x)
    return u, s, vh


def _solved(solve: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Calls `solve` on operands that have the same batch axes."""
    require_same_dtype(a, b)
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise ValueError(f"the right side must have shape (..., {a.shape[-1]}, K)")
    batch = arrays.common_shape(a.shape[:-2], b.shape[:-2])
    b = broadcast_to(b, batch + b.shape[-2:])
    if b.size == 0:
        return b
    if a.ndim == 2 and batch:
        # One matrix is factorised once, with all the right sides beside each other.
        columns = xp.moveaxis(b, -2, 0)
        return xp.moveaxis(solve(a, columns.reshape(len(a), -1)).reshape(columns.shape), 0, -2)
    return solve(broadcast_to(a, batch + a.shape[-2:]), b)


@matrix_kernel("MatrixSolve")
def solve(a: Array, b: Array, *, adjoint: bool = False) -> Array:
    return _solved(xp.linalg.solve, hermitian_transpose(a) if adjoint else a, b)


@host_version("MatrixSolve", any_size=True)
def _solve_on_host(a: Spec, b: Spec, *, adjoint: bool = False) -> HostFunction | None:
    if a.dtype is not b.dtype or a.dtype not in FLOATS or not 2 <= a.ndim == b.ndim or a.shape[:-1] != b.shape[:-1]:
        return None
    if a.shape[-1] != a.shape[-2]:
        return None
    return (lambda a, b: linalg.solve(a.mT, b)) if adjoint else linalg.solve


@matrix_kernel("MatrixTriangularSolve")
def triangular_solve(
    a: Array, b: Array, *, lower: bool = True, adjoint: bool = False, unit_diagonal: bool = False
) -> Array:
    options = {"lower": lower, "transpose_a": adjoint, "conjugate_a": adjoint, "unit_diagonal": unit_diagonal}
    return _solved(functools.partial(lax.linalg.triangular_solve, left_side=True, **options), a, b)


@matrix_kernel("MatrixInverse")
def inverse(x: Array) -> Array:
    return _solved(xp.linalg.solve, x, xp.eye(x.shape[-1], dtype=x.dtype))


@matrix_kernel("MatrixDeterminant")
def determinant(x: Array) -> Array:
    return xp.asarray(xp.linalg.det(x), x.dtype)


@matrix_kernel("LogMatrixDeterminant")
def log_determinant(x: Array) -> tuple[Array, Array]:
    sign, logarithm = xp.linalg.slogdet(x)
    return sign, logarithm


host_version("MatrixInverse")(Directly(linalg.inv, FLOATS))
host_version("LogMatrixDeterminant")(Directly(linalg.slogdet, FLOATS))


def _product_of_others(x: Array) -> Array:
    ones = xp.ones_like(x[..., :1])
    before = xp.cumprod(xp.concat([ones, x[..., :-1]], axis=-1), -1)
    return before * lax.cumprod(xp.concat([x[..., 1:], ones], axis=-1), x.ndim - 1, reverse=True)


def _cofactors_from_singular_basis(u: Array, inner: Array, vh: Array) -> Array:
    """The cofactors of `u @ m @ vh` for unitary `u` and `vh`, from those of `m`."""
    phase: Array = xp.linalg.slogdet(u @ vh)[0]
    return phase[..., None, None] * (xp.conj(u) @ inner @ xp.conj(vh))


def _cofactors_at_any_rank(x: Array) -> Array:
    u, s, vh = thin_svd(x)
    inner = xp.where(xp.eye(x.shape[-1], dtype=bool), _product_of_others(s)[..., None], 0)
    return _cofactors_from_singular_basis(u, inner.astype(x.dtype), vh)


@matrix_kernel("Cofactors")
def cofactors(x: Array) -> Array:
    """The derivative of the determinant by each element."""
    size = x.shape[-1]
    if size < 2 or x.size == 0:
        return xp.ones_like(x)
    if size == 2:
        return xp.where(np.eye(2, dtype=bool), 1, -1).astype(x.dtype) * x[..., ::-1, ::-1]
    if size == 3:
        return xp.cross(xp.roll(x, -1, -2), xp.roll(x, -2, -2))
    # The singular values are needed only where the inverse fails, and they take ten times as long.
    value = determinant(x)[..., None, None]
    quick = value * inverse(x).mT
    is_sound = (value != 0).all() & xp.isfinite(quick).all()
    return xp.asarray(lax.cond(is_sound, lambda: quick, lambda: _cofactors_at_any_rank(x)))


@matrix_kernel("CofactorsDerivative")
def cofactors_derivative(x: Array, direction: Array) -> Array:
    """The rate at which the cofactors change as `x` moves in a direction."""
    if x.shape[-1] < 2 or x.size == 0:
        return xp.zeros_like(x)
    u, s, vh = thin_svd(x)
    step = hermitian_transpose(u) @ direction @ hermitian_transpose(vh)
    is_diagonal = xp.eye(x.shape[-1], dtype=bool)
    # At [i, j], the product of the singular values other than those two.
    minors = xp.where(is_diagonal, 0, _product_of_others(xp.where(is_diagonal, 1, s[..., None, :])))
    diagonal = xp.sum(minors * xp.diagonal(step, 0, -2, -1)[..., None, :], -1, keepdims=True)
    return _cofactors_from_singular_basis(u, xp.where(is_diagonal, diagonal, -minors * step.mT), vh)


@matrix_kernel("MatrixMagnitude", square=False)
def matrix_magnitude(x: Array) -> Array:
    """For each matrix a power of two near its largest element, or 1 if that is zero."""
    return magnitude(x, (-2, -1))


@matrix_kernel("MatrixExponential")
def exponential(x: Array) -> Array:
    """By scaling and squaring. JAX's own scales too little for float32, and gives up at a norm of about 1e5.

    One large element scales all others down until adding 1 would round them away. So the diagonal is kept apart, and
    while it is near 1, as its excess over 1.
    """
    if x.size == 0:
        return x
    degree, reach = _PADE[dtypes.real_of(x.dtype)]
    norm = abs(x).sum(-2, keepdims=True).max(-1, keepdims=True)
    limits = (reach * 2.0 ** np.arange(_MOST_SQUARINGS)).astype(norm.dtype)
    is_beyond = norm[..., None] > limits
    scaled = x * xp.where(is_beyond, 0.5, 1).astype(norm.dtype).prod(-1)
    squarings = is_beyond.sum(-1, dtype=np.int32)

    square = scaled @ scaled
    powers = [xp.eye(x.shape[-1], dtype=x.dtype), square]
    while len(powers) <= degree // 2:
        powers.append(powers[-1] @ square)
    coefficients = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    even, odd = [sum(c * power for c, power in zip(coefficients[k::2], powers, strict=True)) for k in (0, 1)]
    odd = scaled @ odd

    is_diagonal = xp.eye(x.shape[-1], dtype=bool)

    def split(matrix: Array) -> tuple[Array, Array]:
        return xp.where(is_diagonal, 0, matrix), xp.diagonal(matrix, 0, -2, -1)[..., None]

    def squared(rest: Array, diagonal: Array, excess: Array) -> tuple[Array, ...]:
        products, gain = split(rest @ rest)
        near, far = excess * (1 + diagonal) + gain, diagonal * diagonal + gain
        is_near = abs(near) < 0.5
        rest = products + rest * (diagonal + diagonal.mT)
        return rest, xp.where(is_near, 1 + near, far), xp.where(is_near, near, far - 1)

    def square_again(parts: tuple[Array, ...], step: Array) -> tuple[tuple[Array, ...], None]:
        is_due = step < squarings

        def where_due() -> tuple[Array, ...]:
            return tuple([xp.where(is_due, new, old) for new, old in zip(squared(*parts), parts, strict=True)])

        return lax.cond(is_due.any(), where_due, lambda: parts), None

    rest, excess = split(xp.linalg.solve(even - odd, 2 * odd))
    start: tuple[Array, ...] = (rest, 1 + excess, excess)
    (rest, diagonal, _), _ = lax.scan(square_again, start, xp.arange(_MOST_SQUARINGS, dtype=np.int32))
    return xp.where(squarings < _MOST_SQUARINGS, xp.where(is_diagonal, diagonal, rest), np.nan)
