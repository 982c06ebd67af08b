"""Kernels of matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, products
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    HostFunction,
    broadcast_to,
    host_version,
    kernel,
    require_same_dtype,
)
from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.spec import Spec


@kernel("MatMul")
def matmul(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("both inputs must be matrices; BatchMatMul takes vectors and batches")
    return batch_matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@kernel("BatchMatMul")
def batch_matmul(
    a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False, sum_batch: bool = False
) -> Array:
    """NumPy's matmul. With `sum_batch` the products are summed over the batch, as a weight's gradient is."""
    require_same_dtype(a, b)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("a matrix product needs at least one axis on each side; multiply by a scalar with *")
    if sum_batch:
        # One product of matrices: XLA would otherwise transpose both sides in memory.
        rows = math.prod(a.shape[:-1])
        a, b = a.reshape(rows, a.shape[-1]), b.reshape(rows, b.shape[-1])
    inner_a = max(a.ndim - (2 if transpose_a else 1), 0)
    inner_b = max(b.ndim - (1 if transpose_b else 2), 0)
    if a.shape[inner_a] != b.shape[inner_b]:
        raise ValueError(f"the sizes to contract, {a.shape[inner_a]} and {b.shape[inner_b]}, must be equal")
    batch: tuple[int, ...] = ()
    if b.ndim > 2 and a.ndim > 1:
        shape = arrays.common_shape(a.shape[:-2], b.shape[:-2])
        inner_a, inner_b = inner_a - a.ndim + len(shape) + 2, inner_b - b.ndim + len(shape) + 2
        a, b = broadcast_to(a, shape + a.shape[-2:]), broadcast_to(b, shape + b.shape[-2:])
        batch = tuple(range(len(shape)))
    numbers = (((inner_a,), (inner_b,)), (batch, batch))
    product = lax.dot_general(a, b, numbers, preferred_element_type=dtypes.accumulator_of(a.dtype))
    return xp.asarray(product, a.dtype)


@host_version("MatMul", any_size=True)
def _matmul_on_host(a: Spec, b: Spec, *, transpose_a: bool = False, transpose_b: bool = False) -> HostFunction | None:
    return (
        _batch_matmul_on_host(a, b, transpose_a=transpose_a, transpose_b=transpose_b) if a.ndim == b.ndim == 2 else None
    )


@host_version("BatchMatMul", any_size=True)
def _batch_matmul_on_host(
    a: Spec, b: Spec, *, transpose_a: bool = False, transpose_b: bool = False, sum_batch: bool = False
) -> HostFunction | None:
    if a.dtype is not b.dtype or a.dtype not in FLOATS or not (a.size and b.size):
        return None
    # `dot` is the quicker to call. It clears its result first, and takes one element for a scalar, hiding 0 * NaN.
    is_tiny = min(a.size, b.size) > 1 and 0 < a.ndim <= 2 and 0 < b.ndim <= 2 and products.is_tiny(a.size, b.size)
    product: HostFunction = np.ndarray.dot if is_tiny else products.matmul
    if sum_batch:
        if a.ndim == 0 or b.ndim == 0 or not transpose_a or transpose_b:
            return None
        return lambda a, b: product(a.reshape(-1, a.shape[-1]).T, b.reshape(-1, b.shape[-1]))
    if transpose_a and a.ndim > 1:
        return (lambda a, b: product(a.mT, b.mT)) if transpose_b and b.ndim > 1 else lambda a, b: product(a.mT, b)
    return (lambda a, b: product(a, b.mT)) if transpose_b and b.ndim > 1 else product


@cached(256)
def _contraction(equation: str, rank_a: int, rank_b: int) -> tuple[Any, tuple[int, ...]]:
    """The dimension numbers of `dot_general`, and the order in which its result's axes are the equation's."""
    inputs, _, output = equation.partition("->")
    left, _, right = inputs.partition(",")
    terms = left, right, output
    if (len(left), len(right)) != (rank_a, rank_b) or any(
        sorted(term.count(letter) for term in terms)[1:] != [1, 1] for letter in left + right + output
    ):
        raise ValueError("each axis needs a letter of its own that another term has too; ua.einsum takes any equation")
    batch = [letter for letter in output if letter in left and letter in right]
    summed = [letter for letter in left if letter not in output]
    numbers = tuple((tuple(map(left.index, group)), tuple(map(right.index, group))) for group in (summed, batch))
    found = batch + [letter for letter in left + right if letter not in batch + summed]
    return numbers, tuple(map(found.index, output))


@kernel("Einsum")
def einsum(a: Array, b: Array, *, equation: str) -> Array:
    """A contraction of two operands, in which each letter is in two or three terms, once in each."""
    require_same_dtype(a, b)
    numbers, order = _contraction(equation, a.ndim, b.ndim)
    product = lax.dot_general(a, b, numbers, preferred_element_type=dtypes.accumulator_of(a.dtype))
    return lax.transpose(product.astype(a.dtype), order)


@host_version("Einsum", any_size=True)
def _einsum_on_host(a: Spec, b: Spec, *, equation: str) -> HostFunction | None:
    if a.dtype is not b.dtype or a.dtype not in FLOATS:
        return None
    numbers, order = _contraction(equation, a.ndim, b.ndim)
    contract = products.contraction(a.ndim, b.ndim, numbers)
    return lambda a, b: contract(a, b).transpose(order)
