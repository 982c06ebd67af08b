"""Least squares."""

from __future__ import annotations

from typing import NamedTuple

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.op import STOP_GRADIENT
from unified_api.ops import reductions
from unified_api.ops.autocasting import without_autocast
from unified_api.ops.convert import ArrayLike, apply, cast, promote, to_handle, widened
from unified_api.ops.elementwise import conj, real
from unified_api.ops.linalg.decompositions import default_rtol, pinv, svdvals
from unified_api.ops.linalg.linalg import matrices
from unified_api.ops.tensor import Tensor, box


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@without_autocast
def lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike = None) -> LstsqResult:
    """The shortest `x` that brings `a @ x` closest to `b`, which is one vector or a stack of matrices.

    With it come each column's sum of squared residuals, and the rank and the singular values of `a`. Those under
    `rcond` times the largest count as zero; the default is that of `pinv`. The gradient holds the rank fixed.

    >>> ua.linalg.lstsq([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], [1.0, 3.0, 5.0]).solution.numpy()
    array([1., 2.], dtype=float32)
    """
    a, b = promote(a, b, floating=True)
    rows, dtype = matrices(a).shape[-2], a.dtype
    if b.ndim == 0 or b.shape[0 if b.ndim == 1 else -2] != rows:
        raise bad_value(f"for a of shape {a.shape}, b must have shape ({rows},) or (..., {rows}, K); got {b.shape}.")
    a, columns = widened(a), widened(b[:, None] if b.ndim == 1 else b)
    inverse = pinv(a, rtol=rcond)
    x = inverse @ columns
    # A product with an explicit inverse loses digits that one step of refinement brings back.
    x = x + inverse @ (columns - a @ x)
    errors = columns - a @ x
    residuals = reductions.sum(real(errors * conj(errors)), -2)
    values = svdvals(a)
    constants = apply(STOP_GRADIENT, values)
    share = box(to_handle(default_rtol(a) if rcond is None else rcond, values.dtype))
    rank = reductions.count_nonzero(constants > constants[..., :1] * share[..., None], -1)
    narrow = dtypes.real_of(dtype)
    return LstsqResult(
        cast(x[..., 0] if b.ndim == 1 else x, dtype), cast(residuals, narrow), rank, cast(values, narrow)
    )
