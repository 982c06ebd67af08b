"""The values at complex infinities and NaNs where XLA departs from C99 and the array API standard."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan, pi
from typing import TypeAlias

from unified_api.backends.kernels.namespaces import is_on_host, lax, xp
from unified_api.backends.kernels.table import Array
from unified_api.core import dtypes

isfinite, isinf, isnan = xp.isfinite, xp.isinf, xp.isnan

# Where it holds, and the real and imaginary parts of the result there. A later edge overrides an earlier one.
_Edge: TypeAlias = tuple[Array, Array | float, Array | float]


def _exp_edges(x: Array, y: Array, floor: float) -> list[_Edge]:
    return [(~isfinite(y) & (x == -inf), floor, 0), (~isfinite(y) & (x == inf), inf, nan)]


def _log_edges(x: Array, y: Array) -> list[_Edge]:
    return [((isinf(x) & isnan(y)) | (isnan(x) & isinf(y)), inf, nan)]


# By op type, functions of the input's real and imaginary parts.
_EDGES: dict[str, Callable[[Array, Array], list[_Edge]]] = {
    "Acos": lambda x, y: [((x == 0) & isnan(y), pi / 2, nan)],
    "Acosh": lambda x, y: [((x == 0) & isnan(y), nan, pi / 2)],
    "Asinh": lambda x, y: [(isnan(x) & ~isinf(y), nan, nan), (isnan(x) & (y == 0), nan, y)],
    "Atanh": lambda x, y: [
        ((isnan(x) | isnan(y)) & ~isinf(y), nan, nan),
        (((x == 0) | isinf(x)) & isnan(y), xp.copysign(xp.zeros_like(x), x), nan),
    ],
    "Cosh": lambda x, y: [((x == 0) & ~isfinite(y), nan, 0), (isinf(x) & ~isfinite(y), inf, nan)],
    "Exp": lambda x, y: _exp_edges(x, y, 0),
    "Expm1": lambda x, y: [
        *_exp_edges(x, y, -1),
        (((x == inf) | isnan(x)) & (y == 0), x, 0),
        ((x == 0) & (y == 0) & xp.signbit(x), 0, y),
    ],
    "Log": _log_edges,
    "Log1p": _log_edges,
    "Sinh": lambda x, y: [(((x == 0) | isinf(x)) & ~isfinite(y), x, nan)],
    "Sqrt": lambda x, y: [((x == -inf) & isnan(y), nan, inf), ((x == inf) & isnan(y), inf, nan), (isinf(y), inf, y)],
    "Tanh": lambda x, y: [
        ((x == 0) & ~isfinite(y), x, nan),
        (isinf(x) & isfinite(y), xp.sign(x), xp.copysign(xp.zeros_like(y), y)),
    ],
}


def beside_cuts(op_type: str, z: Array) -> Array:
    """On these functions' branch cuts XLA takes a part of -0 for 0, where NumPy would give the other side's value."""
    if is_on_host() and dtypes.is_complex(z.dtype) and op_type in ("Sqrt", "Asin", "Acos", "Asinh", "Acosh"):
        return z + 0
    return z


def with_edges(op_type: str, z: Array, result: Array) -> Array:
    """`result`, which XLA gave for this op on `z`, put right."""
    if op_type not in _EDGES or not dtypes.is_complex(z.dtype):
        return result
    real, imag = lax.real(result), lax.imag(result)
    for holds, edge_real, edge_imag in _EDGES[op_type](lax.real(z), lax.imag(z)):
        real, imag = xp.where(holds, edge_real, real), xp.where(holds, edge_imag, imag)
    return lax.complex(real, imag)
