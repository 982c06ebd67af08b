"""Matrix and tensor products."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.arguments import as_int, many_axes, one_axis
from unified_api.ops.autocasting import kept_wide, product_operands
from unified_api.ops.convert import ArrayLike, apply, cast, promote, widened
from unified_api.ops.elementwise import conj
from unified_api.ops.factories import binary
from unified_api.ops.linalg import einsum_plan
from unified_api.ops.manipulation import permute_dims, reshape
from unified_api.ops.reductions import reduce
from unified_api.ops.tensor import Tensor

__all__ = ["dot", "einsum", "matmul", "outer", "tensordot", "vecdot"]

# Upstream's MatMul is strictly of matrices. This one has NumPy's rules for vectors and batches, in one op.


@binary("BatchMatMul")
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix product `x1 @ x2`, over any leading batch axes.

    >>> ua.matmul([[1, 2], [3, 4]], [1, 10])
    Tensor([21, 43], dtype=int32)
    """


def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | Sequence[Any] = 2) -> Tensor:
    """Contracts the last `axes` axes of `x1` with the first of `x2`, or the axes that a pair of sequences names.

    >>> ua.tensordot(ua.ones((2, 3, 4)), ua.ones((3, 4, 5))).shape
    (2, 5)
    """
    a, b = product_operands(x1, x2)
    if isinstance(axes, Sequence):
        if len(axes) != 2:
            raise bad_value(f"axes must be an integer, or a pair with the axes of each operand; got {axes}.")
        left, right = many_axes(axes[0], a.ndim), many_axes(axes[1], b.ndim)
    else:
        count = as_int(axes, "axes")
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise bad_value(
                f"axes must be from 0 to {min(a.ndim, b.ndim)} for shapes {a.shape} and {b.shape}; got {count}."
            )
        left, right = tuple(range(a.ndim - count, a.ndim)), tuple(range(count))
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise bad_value(f"axes {left} of shape {a.shape} and axes {right} of shape {b.shape} must have the same sizes.")
    return apply(einsum_plan.contraction(a.ndim, b.ndim, left, right), a, b)


def dot(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """NumPy's `dot`: contracts the last axis of `x1` with the last but one of `x2`, or with its only one.

    >>> ua.dot([1, 2], [3, 4])
    Tensor(11, dtype=int32)
    """
    a, b = product_operands(x1, x2)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, axes=(-1, -2))


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix of all products of an element of `x1` and one of `x2`. Both are flattened first.

    >>> ua.outer([1, 2], [10, 20])
    Tensor([[10, 20],
            [20, 40]], dtype=int32)
    """
    a, b = promote(x1, x2)
    return reshape(a, (a.size, 1)) * reshape(b, (b.size,))


def shared_axis(a: Tensor, b: Tensor, axis: int) -> int:
    """An axis that both tensors have, counted from the end, as broadcasting does."""
    if as_int(axis, "axis") >= 0 and a.ndim != b.ndim:
        raise bad_value(f"axis {axis} is ambiguous for shapes {a.shape} and {b.shape}; count it from the end.")
    ndim = min(a.ndim, b.ndim)
    return one_axis(axis, ndim) - ndim


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The inner products `sum(conj(x1) * x2)` along `axis`; the other axes broadcast.

    >>> ua.vecdot([[1, 2], [3, 4]], [1, 10])
    Tensor([21, 43], dtype=int32)
    """
    a, b = map(kept_wide, promote(x1, x2))
    axis = shared_axis(a, b, axis)
    if a.shape[axis] != b.shape[axis]:
        raise bad_value(f"shapes {a.shape} and {b.shape} must have the same size along axis {axis}.")
    products = widened(conj(a) if dtypes.is_complex(a.dtype) else a) * widened(b)
    return cast(reduce("Sum", products, axis, False), a.dtype)


def diagonal_of(x: Tensor, offset: int = 0) -> Tensor:
    """A diagonal of the last two axes."""
    *batch, rows, columns = x.shape
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * columns
    return reshape(x, (*batch, rows * columns))[..., start : start + count * (columns + 1) : columns + 1]


def _prepared(x: Tensor, preparation: einsum_plan.Preparation) -> Tensor:
    if preparation.shape is not None:
        x = reshape(x, preparation.shape)
    for order in preparation.diagonals:
        x = diagonal_of(permute_dims(x, order))
    return reduce("Sum", x, preparation.summed, False) if preparation.summed else x


def einsum(subscripts: Any, /, *operands: ArrayLike, optimize: Any = True) -> Tensor:
    """Sums of products of the `operands`, in Einstein's notation: `subscripts` such as "...ij,...jk->...ik".

    Operands are contracted two at a time in a cheap order, or with `optimize=False` from left to right.

    >>> ua.einsum("ij,j->i", [[1, 2], [3, 4]], [1, 10])
    Tensor([21, 43], dtype=int32)
    """
    if not isinstance(subscripts, str):
        subscripts, operands = einsum_plan.from_sublists(subscripts, *operands)
    if not isinstance(optimize, bool | str):
        raise bad_type(f"optimize must be True, False or the name of a strategy; got {optimize!r}.")
    tensors = product_operands(*operands) if len(operands) > 1 else [*map(kept_wide, promote(*operands))]
    dtype = tensors[0].dtype
    plan = einsum_plan.plan(subscripts, tuple([x.shape for x in tensors]), optimize)
    if plan.has_partial_sums:
        tensors = [widened(x) for x in tensors]
    for position, preparation in plan.preparations:
        tensors[position] = _prepared(tensors[position], preparation)
    for first, second, op in plan.steps:
        b, a = tensors.pop(second), tensors.pop(first)
        tensors.append(apply(op, a, b))
    (result,) = tensors
    if not plan.steps:
        result = apply(IDENTITY if plan.order is None else op_of("Transpose", perm=plan.order), result)
    return cast(result, dtype)
