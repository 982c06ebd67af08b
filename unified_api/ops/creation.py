"""New tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.dtypes import DType, NDArray
from unified_api.core.errors import TracedValueError, bad_type, bad_value
from unified_api.core.op import op_of
from unified_api.ops.arguments import as_int, as_shape
from unified_api.ops.convert import (
    ArrayLike,
    adopted,
    apply,
    as_tensor,
    as_weak_as,
    asarray,
    box_type,
    dtype_for,
    is_weak,
    promote,
    to_handle,
    weak_box,
)
from unified_api.ops.indexing.slicing import position, zero_for
from unified_api.ops.linalg.products import diagonal_of
from unified_api.ops.manipulation import astype, broadcast_to, reshape
from unified_api.ops.padding import pad
from unified_api.ops.placement import device_of, to_device
from unified_api.ops.tensor import ScalarStandIn, Tensor, box
from unified_api.ops.variable import Variable, held_handle

__all__ = [
    "arange", "asarray", "diag", "empty", "empty_like", "eye", "full", "full_like", "linspace", "meshgrid", "ones",
    "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def full(shape: Any, fill_value: ArrayLike, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor of this `shape` on `device`, all `fill_value`, and by default in its `dtype`. It is differentiable.

    >>> ua.full((2,), 7)
    Tensor([7, 7], dtype=int32)
    """
    value = as_tensor(fill_value) if dtype is None else box(to_handle(fill_value, dtype_for(fill_value, dtype)))
    result = apply(op_of("BroadcastTo", shape=as_shape(shape)), value)
    return result if device is None else to_device(result, device)


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Zeros of this `shape` on `device`; by default, `dtype` is the default float.

    >>> ua.zeros(3)
    Tensor([0., 0., 0.], dtype=float32)
    """
    return full(shape, 0, dtype=dtypes.default_float() if dtype is None else dtype, device=device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Ones of this `shape` on `device`; by default, `dtype` is the default float.

    >>> ua.ones(3, dtype=ua.int8)
    Tensor([1, 1, 1], dtype=int8)
    """
    return full(shape, 1, dtype=dtypes.default_float() if dtype is None else dtype, device=device)


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor of this `shape` and `dtype` on `device`, to be filled in. It holds zeros.

    >>> ua.empty((2, 3)).shape
    (2, 3)
    """
    return zeros(shape, dtype=dtype, device=device)


def full_like(x: ArrayLike, /, fill_value: ArrayLike, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`fill_value` in the shape of `x`, and by default in its `dtype` and on its `device`.

    >>> ua.full_like([1.0, 2.0], 7)
    Tensor([7., 7.], dtype=float32)
    """
    x = x if isinstance(x, Variable) else as_tensor(x)
    if device is None and held_handle(x).place is not None:
        device = device_of(x)
    result = full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype_for(x, dtype), device=device)
    return as_weak_as(x, result) if dtype is None else result


def zeros_like(x: ArrayLike, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Zeros in the shape of `x`, and by default in its `dtype` and on its `device`.

    >>> ua.zeros_like([1, 2])
    Tensor([0, 0], dtype=int32)
    """
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: ArrayLike, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Ones in the shape of `x`, and by default in its `dtype` and on its `device`.

    >>> ua.ones_like([1, 2])
    Tensor([1, 1], dtype=int32)
    """
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: ArrayLike, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor to be filled in, in the shape of `x`, and by default in its `dtype` and on its `device`. It holds zeros.

    >>> ua.empty_like([1, 2]).shape
    (2,)
    """
    return full_like(x, 0, dtype=dtype, device=device)


def _real_number(value: Any, name: str) -> int | float:
    if type(value) is int:
        return value
    if getattr(value, "shape", None) == ():
        try:
            return float(value) if dtypes.kind(value.dtype) == dtypes.FLOATING else as_int(value, name)
        except TracedValueError:
            raise TracedValueError(
                f"arange: {name} is traced, so the shape of the result is not known when compiling. "
                "Write `start + step * ua.arange(n)` with a Python integer n, or use static_argnames."
            ) from None
    if not isinstance(value, int | float):
        raise bad_type(f"{name} must be a real number; got {value!r}.")
    return value


def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """The numbers from `start` up to, but without, `stop`, in steps of `step`; with one argument, from zero up to that.

    They are worked out in 64 bits, rounded once to `dtype`, and put on `device`. They have no gradient.

    >>> ua.arange(3)
    Tensor([0, 1, 2], dtype=int32)
    >>> ua.arange(0, 1, 0.25)
    Tensor([0.  , 0.25, 0.5 , 0.75], dtype=float32)
    """
    if stop is None:
        start, stop = 0, start
    ends = start, stop, step
    start, stop, step = _real_number(start, "start"), _real_number(stop, "stop"), _real_number(step, "step")
    are_integers = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
    if not step or not (are_integers or math.isfinite((stop - start) / step)):
        raise bad_value(f"there is no finite range from {start} to {stop} in steps of {step}.")
    # Made on the host, so that floats are rounded only once, and indices can be checked without waiting.
    if not are_integers:
        steps = _counting(_float_count(ends, start, stop, step), dtypes.float64)
        return _of_numbers(float(start) + float(step) * steps, ends, dtype, device)
    count = max(0, -int((start - stop) // step))
    dtype = dtypes.default_int() if dtype is None else dtypes.as_dtype(dtype)
    if not (dtypes.is_integer(dtype) and count):
        return asarray(float(start) + float(step) * _counting(count, dtypes.float64), dtype=dtype, device=device)
    if dtype.itemsize >= 4 and 0 <= start < stop < 2**31 and step < 2**31 and device is None:
        return adopted(np.arange(start, stop, step, dtype=dtype))
    dtypes.to_numpy([start, start + (count - 1) * step], dtype)  # raises if an end does not fit
    # Modulo 2**64, which is exact for every result that fits.
    values = _counting(count, dtypes.uint64) * np.uint64(step % 2**64) + np.uint64(start % 2**64)
    return asarray(values, dtype=dtype, device=device)


def _counting(count: int, dtype: DType) -> NDArray:
    if count >= 2**48:
        raise bad_value(f"the range has {count:.3g} elements, which no memory holds; check the step.")
    return np.arange(count, dtype=dtype)


def _float_count(ends: Sequence[Any], start: float, stop: float, step: float) -> int:
    """How many steps lie before `stop`, to the precision of the narrowest of the `ends` as they were given."""
    steps = (stop - start) / step
    narrow = [x.dtype for x in ends if hasattr(x, "dtype") and dtypes.is_inexact(x.dtype) and x.dtype.itemsize < 8]
    count = max(0, math.ceil(steps))
    if narrow and count > 1:
        rounded = min(narrow, key=lambda dtype: dtype.itemsize).type
        with np.errstate(over="ignore"):
            is_stop = rounded(start + step * (count - 1)) == rounded(stop) != rounded(start + step * (count - 2))
            count -= bool(is_stop or np.float32(steps) == count - 1 < 2**23)
    return count


def _of_numbers(values: NDArray, ends: Sequence[Any], dtype: Any, device: Any) -> Tensor:
    """Values that were worked out in 64 bits from these numbers, in `dtype` or else as wide as those are."""
    if dtype is not None and not dtypes.is_python_type(dtype):
        return asarray(values, dtype=dtype, device=device)
    wide = [x for x in ends if box_type(x) is not ScalarStandIn and x.dtype.type in dtypes.WIDE_SCALARS]
    dtype = dtype or (complex if dtypes.is_complex(values.dtype) else float)
    result = asarray(values, dtype=dtypes.as_dtype(dtype, like=wide[0].dtype if wide else None), device=device)
    return weak_box(result.handle) if wide and all(map(is_weak, wide)) else result


def linspace(
    start: ArrayLike, stop: ArrayLike, /, num: int = 50, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, in `dtype` on `device`; without `stop` unless `endpoint`.

    If the ends are arrays, the numbers run along a new first axis. Tensors get a gradient.

    >>> ua.linspace(0, 1, 5)
    Tensor([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    num = as_int(num, "num")
    if num < 0:
        raise bad_value(f"num must not be negative; got {num}.")
    kinds = [dtypes.scalar_kind(start), dtypes.scalar_kind(stop)]
    if None not in kinds:
        wide = complex if dtypes.COMPLEX_KIND in kinds else float
        values = np.linspace(wide(start), wide(stop), num, endpoint=endpoint)
        is_whole = dtype is not None and dtypes.is_integer(dtypes.as_dtype(dtype))
        return _of_numbers(np.floor(values) if is_whole else values, (start, stop), dtype, device)
    if dtype is not None and not dtypes.is_inexact(dtypes.as_dtype(dtype)):
        raise bad_type(f"between tensors, dtype must be a floating one; got {dtype}. Round the result instead.")
    start, stop = (
        promote(start, stop, floating=True)
        if dtype is None
        else [asarray(x, dtype=dtype_for([start, stop], dtype)) for x in (start, stop)]
    )
    share = np.linspace(0, 1, num, endpoint=endpoint).reshape(num, *[1] * max(start.ndim, stop.ndim))
    result = as_weak_as(start, start * (1 - share) + stop * share)
    return result if device is None else to_device(result, device)


def compared_with_diagonal(comparison: str, shape: tuple[int, ...], k: int) -> Tensor:
    diagonal = position(max(-shape[0] - 1, min(as_int(k, "k"), shape[1] + 1)))
    return apply(op_of(comparison), apply(op_of("DiagonalNumbers", shape=shape)), diagonal)


def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None) -> Tensor:
    """A matrix of `n_rows` by `n_cols`, in `dtype` on `device`, with ones on diagonal `k` and zeros elsewhere.

    It is square by default, and `k` counts upwards from the main diagonal.

    >>> ua.eye(2, 3, k=1)
    Tensor([[0., 1., 0.],
            [0., 0., 1.]], dtype=float32)
    """
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    on_diagonal = compared_with_diagonal("Equal", shape, k)
    return astype(on_diagonal, dtypes.default_float() if dtype is None else dtype, device=device)


def _triangle(x: Tensor, comparison: str, k: int) -> Tensor:
    if x.ndim < 2:
        raise bad_value(f"needs a matrix or a stack of them; got shape {x.shape}.")
    return apply(op_of("Select"), compared_with_diagonal(comparison, x.shape[-2:], k), x, zero_for(x))


def tril(x: ArrayLike, /, k: int = 0) -> Tensor:
    """Each matrix of `x` with zeros above diagonal `k`.

    >>> ua.tril([[1, 2], [3, 4]])
    Tensor([[1, 0],
            [3, 4]], dtype=int32)
    """
    return _triangle(as_tensor(x), "LessEqual", k)


def triu(x: ArrayLike, /, k: int = 0) -> Tensor:
    """Each matrix of `x` with zeros below diagonal `k`.

    >>> ua.triu([[1, 2], [3, 4]])
    Tensor([[1, 2],
            [0, 4]], dtype=int32)
    """
    return _triangle(as_tensor(x), "GreaterEqual", k)


def diag(v: ArrayLike, /, k: int = 0) -> Tensor:
    """Of a vector `v`, the matrix that has it on diagonal `k` and zeros elsewhere. Of a matrix, that diagonal.

    `k` counts upwards from the main diagonal.

    >>> ua.diag([1, 2])
    Tensor([[1, 0],
            [0, 2]], dtype=int32)
    >>> ua.diag([[1, 2], [3, 4]], k=1)
    Tensor([2], dtype=int32)
    """
    v, k = as_tensor(v), as_int(k, "k")
    if v.ndim == 2:
        return diagonal_of(v, k)
    if v.ndim != 1:
        raise bad_value(f"needs a vector or a matrix; got shape {v.shape}. ua.linalg.diagonal takes a stack.")
    size = v.size + abs(k)
    lines = reshape(pad(v, (0, abs(k))) if k else v, (size, 1) if k >= 0 else (1, size))
    return apply(op_of("Select"), compared_with_diagonal("Equal", (size, size), k), lines, zero_for(v))


def meshgrid(*arrays: ArrayLike, indexing: str = "xy") -> tuple[Tensor, ...]:
    """The coordinates of every point of the grid that the vectors `arrays` span.

    With `indexing` "ij", vector `i` runs along axis `i`. With "xy", the first two exchange their axes.

    >>> x, y = ua.meshgrid([1, 2, 3], [10, 20])
    >>> x + y
    Tensor([[11, 12, 13],
            [21, 22, 23]], dtype=int32)
    """
    if indexing not in ("xy", "ij"):
        raise bad_value(f"indexing must be 'xy' or 'ij'; got {indexing!r}.")
    vectors = [as_tensor(x) for x in arrays]
    if any(x.ndim != 1 for x in vectors):
        raise bad_value(f"needs vectors; got shapes {', '.join(str(x.shape) for x in vectors)}.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [vectors[axis].size for axis in axes]
    return tuple(
        broadcast_to(reshape(x, [x.size if at == axis else 1 for at in range(len(axes))]), shape)
        for x, axis in zip(vectors, axes, strict=True)
    )
