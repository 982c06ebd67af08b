"""Norms of vectors and of matrices."""

from __future__ import annotations

import math
import numbers

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.op import STOP_GRADIENT
from unified_api.ops.arguments import Axes, many_axes
from unified_api.ops.autocasting import kept_wide
from unified_api.ops.convert import ArrayLike, apply, as_floating, cast, widened
from unified_api.ops.elementwise import abs
from unified_api.ops.linalg.decompositions import svdvals
from unified_api.ops.linalg.linalg import matrices
from unified_api.ops.logic import isfinite, where
from unified_api.ops.manipulation import moveaxis, reshape
from unified_api.ops.reductions import reduce
from unified_api.ops.tensor import Tensor


def _extreme(sizes: Tensor, axis: Axes, keepdims: bool, largest: bool) -> Tensor:
    """The largest or smallest of numbers that are not negative. The largest of none is 0."""
    return reduce("Min" if not largest else "Max" if sizes.size else "Sum", sizes, axis, keepdims)


def _power_norm(x: Tensor, axis: Axes, keepdims: bool, power: float) -> Tensor:
    sizes = abs(x)
    # Over the element that matters most, no power overflows, and the sum is at least 1.
    extreme = _extreme(sizes, axis, True, power > 0)
    is_regular = (extreme > 0) & isfinite(extreme)
    scale = apply(STOP_GRADIENT, where(is_regular, extreme, 1))
    # XLA divides by multiplying with the reciprocal, which it flushes to zero for the very largest numbers.
    shrink = cast(where(scale > 1, 0.25, 1.0), scale.dtype)
    total = reduce("Sum", where(is_regular, (sizes * shrink) / (scale * shrink), 1) ** power, axis, True)
    # At zero and infinity all positive powers agree, and the Euclidean norm knows the derivatives there.
    limit = reduce("EuclideanNorm", x, axis, True) if power > 0 else extreme
    result = where(is_regular, total ** (1 / power) * scale, limit)
    axes = many_axes(axis, x.ndim)
    return result if keepdims else reshape(result, [size for number, size in enumerate(x.shape) if number not in axes])


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`, by default over all, without overflow or underflow on the way.

    `ord` may be infinite; 0 counts the elements that are not zero. `keepdims` leaves the axes at size 1. The Euclidean
    norm of zero has the gradient 0.

    >>> ua.linalg.vector_norm([3.0, 4.0])
    Tensor(5., dtype=float32)
    """
    x = kept_wide(as_floating(x))
    if type(ord) is not int and not isinstance(ord, numbers.Real):
        raise bad_value(f"ord must be a number, such as 1, 2 or ua.inf; got {ord!r}.")
    wide = widened(x)
    if ord == 2:
        result = reduce("EuclideanNorm", wide, axis, keepdims)
    elif ord == 1:
        result = reduce("Sum", abs(wide), axis, keepdims)
    elif ord == 0:
        result = reduce("Sum", cast(wide != 0, dtypes.real_of(wide.dtype)), axis, keepdims)
    elif math.isinf(ord):
        result = _extreme(abs(wide), axis, keepdims, ord > 0)
    else:
        result = _power_norm(wide, axis, keepdims, float(ord))
    return cast(result, dtypes.real_of(x.dtype))


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix of `x`. `keepdims` leaves its two axes at size 1.

    `ord` is "fro", "nuc", or stands for the largest column sum (1), singular value (2) or row sum (inf). With -1, -2
    and -inf it is the smallest.

    >>> ua.linalg.matrix_norm([[1.0, -2.0], [3.0, 4.0]], ord=1)
    Tensor(6., dtype=float32)
    """
    x = matrices(kept_wide(as_floating(x)))
    wide = widened(x)
    if ord == "fro":
        result = reduce("EuclideanNorm", wide, (-2, -1), False)
    elif ord == "nuc":
        result = reduce("Sum", svdvals(wide), -1, False)
    elif ord in (2, -2):
        result = _extreme(svdvals(wide), -1, False, ord == 2)
    elif ord in (1, -1, math.inf, -math.inf):
        sums = reduce("Sum", abs(wide), -2 if ord in (1, -1) else -1, False)
        result = _extreme(sums, -1, False, ord in (1, math.inf))
    else:
        raise bad_value(f"ord must be 'fro', 'nuc', 1, 2, inf, -1, -2 or -inf; got {ord!r}.")
    return cast(reshape(result, (*result.shape, 1, 1)) if keepdims else result, dtypes.real_of(x.dtype))


def norm(x: ArrayLike, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's `norm` of `x`: `vector_norm` if `axis` names one axis and `matrix_norm` if two, with `keepdims`.

    Without `ord`, it is the Euclidean norm over any axes.

    >>> ua.linalg.norm([[3.0, 4.0], [5.0, 12.0]], axis=1)
    Tensor([ 5., 13.], dtype=float32)
    """
    if ord is None:
        return vector_norm(x, axis=axis, keepdims=keepdims)
    x = kept_wide(as_floating(x))
    axes = many_axes(axis, x.ndim)
    if len(axes) == 2:
        result = matrix_norm(moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
        return moveaxis(result, (-2, -1), axes) if keepdims else result
    if len(axes) != 1 or isinstance(ord, str):
        raise bad_value(
            f"ord={ord!r} does not suit axes {axes} of shape {x.shape}; name one axis, or two for a matrix."
        )
    return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
