"""The functions of `jax.lax` that kernels use, on NumPy arrays."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, products
from unified_api.backends.host.arrays import HostArray
from unified_api.core import dtypes
from unified_api.core.spec import Shape

add, sub, neg, abs, square = np.add, np.subtract, np.negative, np.abs, np.square
max, min, ceil, floor, eq, ne = np.maximum, np.minimum, np.ceil, np.floor, np.equal, np.not_equal
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert
exp, log, sqrt, pow = np.exp, np.log, np.sqrt, np.power
sin, cos, tan, asin, acos, atan, atan2 = np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2
sinh, cosh, tanh, asinh, atanh = np.sinh, np.cosh, np.tanh, np.arcsinh, np.arctanh
conj, imag, shift_left = np.conj, np.imag, np.left_shift
dot_general = products.dot_general


def stop_gradient(x: Any) -> Any:
    return x


optimization_barrier = stop_gradient


def real(x: HostArray) -> HostArray:
    if not dtypes.is_complex(x.dtype):
        raise TypeError("the input must be complex")
    return x.real


def complex(real: HostArray, imag: HostArray) -> HostArray:
    result = np.empty(arrays.common_shape(real.shape, imag.shape), dtypes.complex_of(real.dtype))
    result.real, result.imag = real, imag
    return result


def nextafter(x: HostArray, y: HostArray) -> HostArray:
    if dtypes.kind(x.dtype) != dtypes.FLOATING:
        raise TypeError("the inputs must be real floating")
    return np.nextafter(x, y)


def div(x: HostArray, y: HostArray) -> HostArray:
    """Integers round towards zero, and a divisor of zero sets all bits."""
    if dtypes.is_inexact(x.dtype):
        return np.divide(x, y)
    if x.dtype == dtypes.bool_:
        raise TypeError("booleans cannot be divided")
    return np.where(y == 0, ~np.zeros_like(x), np.floor_divide(np.subtract(x, np.fmod(x, y)), y))


def rsqrt(x: HostArray) -> HostArray:
    return 1 / np.sqrt(x)


def logistic(x: HostArray) -> HostArray:
    return np.reciprocal(np.exp(-x) + 1)


def integer_pow(x: HostArray, y: int) -> HostArray:
    """By squaring; `x ** 3` would call `pow` for each element."""
    if x.dtype == dtypes.bool_:
        raise TypeError("booleans have no powers")
    if y < 0:
        return 1 / integer_pow(x, -y)
    if y < 2:
        return x if y else np.ones_like(x)
    result = integer_pow(x * x, y // 2)
    return result * x if y % 2 else result


def convert_element_type(x: HostArray, dtype: Any) -> HostArray:
    return arrays.cast(x, np.dtype(dtype))


def bitcast_convert_type(x: HostArray, dtype: Any) -> HostArray:
    before, after = x.dtype.itemsize, np.dtype(dtype).itemsize
    if before == after:
        return x.view(dtype)
    return x[..., None].view(dtype) if before > after else np.ascontiguousarray(x).view(dtype)[..., 0]


def select(condition: HostArray, x: HostArray, y: HostArray) -> HostArray:
    if condition.dtype != dtypes.bool_:
        raise TypeError("the condition must be boolean")
    return arrays.select(condition, x, y)


# Shapes


def transpose(x: HostArray, permutation: Sequence[int]) -> HostArray:
    if sorted(permutation) != list(range(x.ndim)):
        raise ValueError("the permutation must name each axis once")
    return x.transpose(permutation)


def rev(x: HostArray, dimensions: Iterable[int]) -> HostArray:
    dimensions = tuple(dimensions)
    if any(at < 0 for at in dimensions):
        raise ValueError("the axes must be counted from the front")
    return np.flip(x, dimensions)


def broadcast_in_dim(x: HostArray, shape: Shape, broadcast_dimensions: Sequence[int]) -> HostArray:
    sizes = [1] * len(shape)
    for at, size in zip(broadcast_dimensions, np.shape(x), strict=True):
        sizes[at] = size
    return arrays.broadcast_to(np.reshape(x, sizes), tuple(shape))


def iota(dtype: Any, size: int) -> HostArray:
    return np.arange(size).astype(dtype)


def broadcasted_iota(dtype: Any, shape: Shape, dimension: int) -> HostArray:
    if dimension < 0:
        raise ValueError("the axis must be counted from the front")
    return broadcast_in_dim(iota(dtype, shape[dimension]), shape, (dimension,))


def concatenate(parts: Sequence[HostArray], dimension: int) -> HostArray:
    if dimension < 0 or len({x.dtype for x in parts}) > 1:
        raise ValueError("the parts must have one dtype, and the axis must be counted from the front")
    return np.concatenate(parts, dimension)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """An index that takes `part` of this axis, counted from the front, and all of the others."""
    return (*[np.s_[:]] * axis, part)


def splitting(sizes: Sequence[int], axis: int) -> Callable[[HostArray], Sequence[HostArray]]:
    """`split` for these sizes, along an axis counted from the front."""
    ends = list(itertools.accumulate(sizes, initial=0))
    parts, smallest = [along(axis, np.s_[a:b]) for a, b in itertools.pairwise(ends)], sorted(sizes)[0]

    def run(x: HostArray) -> Sequence[HostArray]:
        if x.shape[axis] != ends[-1] or smallest < 0:
            raise ValueError("the sizes must add up to that of the axis")
        if x.size and arrays.is_sliver(x.size // ends[-1] * smallest, x):
            return tuple([arrays.detached(x[part], x) for part in parts])
        return tuple([x[part] for part in parts])

    return run


def slice(x: HostArray, starts: Sequence[int], stops: Sequence[int], strides: Sequence[int]) -> HostArray:
    return x[tuple([np.s_[a:b:step] for a, b, step in zip(starts, stops, strides, strict=True)])]


def dynamic_slice_in_dim(x: HostArray, start: HostArray, size: int, axis: int, allow_negative_indices: bool) -> Any:
    """The start is moved as far as it must be for the slice to lie inside."""
    first = sorted((0, operator.index(start), x.shape[axis] - size))[1]
    return x[along(axis, np.s_[first : first + size])]


def pad(x: HostArray, value: HostArray, config: Sequence[tuple[int, int, int]]) -> HostArray:
    """For each axis, how many values go before, after and between the elements. A negative number cuts."""
    if value.ndim:
        raise ValueError("the padding value must be a scalar")
    shape, inside, left = [], [], []
    for size, (low, high, gap) in zip(x.shape, config, strict=True):
        before, after = (low if low > 0 else 0), (high if high > 0 else 0)
        extent = size and size + (size - 1) * gap
        if low + extent + high < 0:
            raise ValueError("the padding cuts more than there is")
        shape.append(before + extent + after)
        inside.append(np.s_[before : before + extent : gap + 1])
        left.append(np.s_[before - low : before + extent + high if before + extent + high > 0 else 0])
    result = arrays.filled(tuple(shape), value)
    result[tuple(inside)] = x
    return result[tuple(left)]


# Along an axis


def argmax(x: HostArray, axis: int, index_dtype: Any) -> HostArray:
    return x.argmax(axis).astype(index_dtype)


def argmin(x: HostArray, axis: int, index_dtype: Any) -> HostArray:
    return x.argmin(axis).astype(index_dtype)


def _running(ufunc: np.ufunc, x: HostArray, axis: int = 0, reverse: bool = False) -> HostArray:
    if x.dtype == dtypes.bool_:
        raise TypeError("booleans cannot be accumulated")
    # XLA adds in a tree. One after another, a long sum needs more digits to be as accurate.
    is_long = ufunc is np.add and x.shape[axis] > 256 and dtypes.is_inexact(x.dtype)
    dtype = dtypes.promote(x.dtype, dtypes.float64) if is_long else dtypes.accumulator_of(x.dtype)
    result = ufunc.accumulate(np.flip(x, axis) if reverse else x, axis, dtype).astype(x.dtype, copy=False)
    return np.flip(result, axis) if reverse else result


cumsum, cumprod = functools.partial(_running, np.add), functools.partial(_running, np.multiply)


def associative_scan(combine: Callable[[Any, Any], Any], items: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Of a tuple of arrays. Each pass doubles how far back every element has looked."""
    if len({x.shape for x in items}) > 1 or axis < 0:
        raise ValueError("the arrays must have one shape, and the axis must be counted from the front")
    order = np.s_[:: -1 if reverse else 1]
    results = [np.moveaxis(np.array(x), axis, 0)[order] for x in items]
    reach = 1
    while reach < len(results[0]):
        earlier, later = (tuple([x[part].copy() for x in results]) for part in (np.s_[:-reach], np.s_[reach:]))
        for x, combined in zip(results, combine(earlier, later), strict=True):
            x[reach:] = combined
        reach *= 2
    return tuple([np.moveaxis(x[order], 0, axis) for x in results])


# Control flow


def cond(predicate: HostArray, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def while_loop(goes_on: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    while goes_on(state):
        state = step(state)
    return state


def fori_loop(start: int, stop: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    for count in range(start, stop):
        state = step(np.int32(count), state)
    return state


def scan(step: Callable[[Any, Any], tuple[Any, None]], state: Any, xs: HostArray) -> tuple[Any, None]:
    """Only for steps that give nothing beside the state."""
    for x in xs:
        state, given = step(state, x)
        if given is not None:
            raise NotImplementedError("the host does not stack what the steps give")
    return state, None
