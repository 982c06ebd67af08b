"""Functions of matrices, with derivatives that are right at repeated eigenvalues and singular values too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import op_of
from unified_api.core.spec import spec_of
from unified_api.ops.autocasting import without_autocast
from unified_api.ops.convert import ArrayLike, apply, as_floating, cast, widened
from unified_api.ops.linalg.decompositions import eigh
from unified_api.ops.linalg.linalg import hermitian_transpose, matrices, square_matrices
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor, box, boxes


class PolarResult(NamedTuple):
    U: Tensor
    P: Tensor


def hermitian_part(x: Tensor) -> Tensor:
    return x / 2 + hermitian_transpose(x) / 2


def at_each(function: Graph, points: Tensor, closure: Sequence[Tensor]) -> Tensor:
    """A function of one number, at each of these."""
    mapping = op_of("Vmap", body=function, mapped=(True, *[False] * len(closure)), size=points.size)
    return reshape(apply(mapping, reshape(points, (points.size,)), *closure), points.shape)


@without_autocast
def matrix_function(x: ArrayLike, /, function: Callable[[Tensor], ArrayLike]) -> Tensor:
    """`function` of the Hermitian matrix `(x + xᴴ) / 2`: the same eigenvectors, with `function` of each eigenvalue.

    `function` takes one real number and gives one, which may be complex. It is traced, and what it closes over gets
    its gradient. First and second derivatives are right at repeated eigenvalues too; there is no third.

    >>> ua.linalg.matrix_function([[2.0, 1.0], [1.0, 2.0]], lambda w: w**2).numpy()
    array([[5., 4.],
           [4., 5.]], dtype=float32)
    """
    if not callable(function):
        raise bad_type(f"function must be a function of one number, such as ua.log; got {function!r}.")
    ctx, x = current_context(), square_matrices(as_floating(x))
    wide = widened(x)
    values, vectors = eigh(wide)

    def model(_: AbstractContext, numbers: Sequence[Handle]) -> list[Handle]:
        result = as_floating(function(box(numbers[0])))
        if result.shape:
            raise bad_value(f"function must give one number for one eigenvalue; it gave shape {result.shape}.")
        return [result.handle]

    traced = ctx.trace(model, [spec_of((), values.dtype)], "function")
    if traced.writes:
        raise bad_value("function is called many times, so it cannot assign to variables or draw random numbers.")
    closure = boxes(traced.closure(ctx))
    value = (vectors * at_each(traced.graph, values, closure)[..., None, :]) @ hermitian_transpose(vectors)
    # The tape takes this op's rule, and never goes back through `eigh`. Under `to_jax`, JAX does.
    result = apply(op_of("MatrixFunction", function=traced.graph, order=0), value, wide, values, vectors, *closure)
    return cast(result, x.dtype) if dtypes.is_half(x.dtype) and result.dtype == wide.dtype else result


def sqrtm(x: ArrayLike, /) -> Tensor:
    """The principal square root of the square matrix `x`, which need not be symmetric or have enough eigenvectors.

    It is NaN for a real `x` with a negative eigenvalue. A singular `x` must be Hermitian, and has no finite gradient.

    >>> ua.linalg.sqrtm([[4.0, 1.0], [0.0, 4.0]]).numpy()
    array([[2.  , 0.25],
           [0.  , 2.  ]], dtype=float32)
    """
    x = square_matrices(as_floating(x))
    return cast(apply(op_of("MatrixSquareRoot"), widened(x)), x.dtype)


def logm(x: ArrayLike, /) -> Tensor:
    """The principal logarithm of the square matrix `x`, the inverse of `expm`.

    It is NaN for a singular `x`, and for a real one with a negative eigenvalue.

    >>> ua.linalg.logm([[1.0, 2.0], [0.0, 1.0]]).numpy()
    array([[0., 2.],
           [0., 0.]], dtype=float32)
    """
    x = square_matrices(as_floating(x))
    return cast(apply(op_of("MatrixLogarithm"), widened(x)), x.dtype)


@without_autocast
def polar(x: ArrayLike, /, side: str = "right") -> PolarResult:
    """`U`, with orthonormal columns or rows, and a positive semidefinite `P`, whose product `U @ P` is `x`.

    With `side="left"`, `P @ U` is. The gradient is right at repeated singular values, and NaN if one is zero.

    >>> u, p = ua.linalg.polar([[0.0, -2.0], [3.0, 0.0]])
    >>> ua.linalg.diagonal(p)
    Tensor([3., 2.], dtype=float32)
    """
    if side not in ("left", "right"):
        raise bad_value(f"side must be 'left' or 'right'; got {side!r}.")
    x = matrices(as_floating(x))
    wide, factor, h = widened(x), op_of("PolarFactor"), hermitian_transpose
    u = apply(factor, wide) if x.shape[-2] >= x.shape[-1] else h(apply(factor, h(wide)))
    p = hermitian_part(h(u) @ wide if side == "right" else wide @ h(u))
    return PolarResult(cast(u, x.dtype), cast(p, x.dtype))
