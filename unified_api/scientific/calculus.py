"""NumPy's polynomials, differences and integrals."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from unified_api.ops import creation, reductions
from unified_api.ops.arguments import Axes, many_axes
from unified_api.ops.convert import as_floating, as_tensor, promote
from unified_api.ops.indexing import indexing
from unified_api.ops.manipulation import concat, moveaxis, pad, reshape, stack
from unified_api.ops.protocols.numpy_functions import holds_live
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.imported import in_jax
from unified_api.scientific.linalg import eig
from unified_api.scientific.operands import are_concrete, on_values, value_of

numpy = Namespace("numpy", __name__)


@numpy
def polyfit(x: Any, y: Any, deg: int, **options: Any) -> Any:
    return in_jax("numpy.polyfit", *promote(x, y, floating=True), deg, **options)


@numpy
def roots(p: Any) -> Any:
    """The eigenvalues of the companion matrix. How many there are depends on the leading zeros."""
    p = as_floating(p)
    if p.ndim != 1 or not are_concrete(p):
        return NotImplemented
    nonzero = np.flatnonzero(value_of(p))
    p = p[nonzero[0] :] if nonzero.size else p[:1]
    if len(p) == 1:
        return p[:0]
    return eig(concat([-p[None, 1:] / p[0], creation.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])).eigenvalues


@numpy
def polyval(p: Any, x: Any) -> Tensor:
    coefficients, x = promote(p.coeffs if isinstance(p, np.poly1d) else p, x)
    return functools.reduce(lambda y, c: y * x + c, coefficients, creation.zeros_like(x))


@numpy
def polydiv(u: Any, v: Any) -> Any:
    """How long the remainder is depends on its leading zeros."""
    if not are_concrete(u, v):
        return NotImplemented
    kept = len(on_values(np.polydiv, (u, v), {})[1])
    remainder, divisor = [reshape(x, (-1,)) for x in promote(u, v, floating=True)]
    quotient = []
    for k in range(len(remainder) - len(divisor) + 1):
        quotient.append(remainder[k] / divisor[0])
        remainder = remainder - pad(quotient[-1] * divisor, [(k, len(remainder) - len(divisor) - k)])
    return stack(quotient) if quotient else creation.zeros_like(divisor[:1]), remainder[-kept:]


@numpy
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    lines = moveaxis(as_floating(y), axis, -1)
    if x is not None:
        x = as_tensor(x)
        dx = reductions.diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    return reductions.sum(dx * (lines[..., 1:] + lines[..., :-1]) / 2, -1)


@numpy
def gradient(f: Any, *spacings: Any, axis: Axes = None, edge_order: Any) -> Any:
    """JAX lacks `edge_order`. Each result weighs three neighbours, whose weights NumPy gives away for three combs."""
    f = as_floating(f)
    axes = many_axes(axis, f.ndim)
    if len(spacings) not in (0, 1, len(axes)) or not are_concrete(spacings) or holds_live(spacings):
        return NotImplemented
    results = []
    for at, spacing in zip(axes, spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes), strict=True):
        places, residues = np.arange(f.shape[at]), np.arange(3)[:, None]
        weights = np.gradient(1.0 * (places % 3 == residues), value_of(spacing), axis=1, edge_order=edge_order)
        first = np.clip(places - 1, 0, len(places) - 3)
        neighbours = indexing.take(moveaxis(f, at, -1), first + (residues - first) % 3, -1)
        results.append(moveaxis(reductions.sum(neighbours * weights, -2), -1, at))
    return tuple(results) if len(results) > 1 else results[0]
