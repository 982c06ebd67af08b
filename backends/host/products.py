"""Products, laid out so that BLAS does the work."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from unified_api.backends.host.arrays import SMALL, HostArray, widened
from unified_api.core.caches import cached

_BLAS: list[Any] = []
# In multiplications. OpenBLAS does not share so little.
_WORK_OF_ONE_THREAD = 1 << 18
# About a millisecond.
_WORK_TO_SHARE = 1 << 25
# The axes to contract, then those of the batch; each for the left side and for the right.
_Numbers = Sequence[Sequence[Sequence[int]]]


def is_tiny(left_size: int, right_size: int) -> bool:
    """Whether BLAS keeps a product of operands of these sizes on one thread by itself."""
    return left_size <= 4 * SMALL and right_size <= 4 * SMALL and left_size * right_size <= 4 * SMALL**2


def find_blas() -> None:
    _BLAS[:] = ThreadpoolController().select(user_api="blas").lib_controllers


find_blas()


def on_one_thread(function: Callable[..., Any], *arrays: HostArray) -> Any:
    """OpenBLAS shares even 20 µs of work, and its threads wait for each other by spinning. While another process
    or XLA holds one core, each such call would take a whole time slice of the scheduler."""
    counts = [(library, count) for library in _BLAS if (count := library.get_num_threads()) != 1]
    try:
        for library, _ in counts:
            library.set_num_threads(1)
        return function(*arrays)
    finally:
        for library, count in counts:
            library.set_num_threads(count)


def matmul(a: HostArray, b: HostArray) -> HostArray:
    """`a @ b`. NumPy would multiply a batch by one matrix an item at a time, and outer products without BLAS."""
    if a.ndim == 2 == b.ndim and a.size > 1 < b.size and len(a) * b.size <= _WORK_OF_ONE_THREAD:
        return a.dot(b)
    if a.ndim > 1 and b.ndim > 1 and a.shape[-1] == 1 == b.shape[-2]:
        return a * b
    if b.ndim <= 2 < a.ndim:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return matmul(rows, b).reshape(a.shape[:-1] + b.shape[1:])
    if is_tiny(a.size, b.size):
        return np.matmul(a, b)
    # For one item of the batch, in multiplications. Reading an element takes as long as many of them.
    left, right = math.prod(a.shape[-2:]), math.prod(b.shape[-2:])
    work = left * (b.shape[-1] if b.ndim > 1 else 1) + 25 * (left + right)
    return on_one_thread(np.matmul, a, b) if work < _WORK_TO_SHARE else np.matmul(a, b)


@cached(256)
def contraction(rank_a: int, rank_b: int, numbers: _Numbers) -> Callable[[HostArray, HostArray], HostArray]:
    """`dot_general` for operands of these ranks."""
    (inner_a, inner_b), (batch_a, batch_b) = numbers
    order_a = (*batch_a, *[at for at in range(rank_a) if at not in (*inner_a, *batch_a)], *inner_a)
    order_b = (*batch_b, *inner_b, *[at for at in range(rank_b) if at not in (*inner_b, *batch_b)])
    start, end_a, end_b = len(batch_a), rank_a - len(inner_a), len(batch_b) + len(inner_b)

    def contract(a: HostArray, b: HostArray) -> HostArray:
        a, b = a.transpose(order_a), b.transpose(order_b)
        batch, rows, inner, columns = a.shape[:start], a.shape[start:end_a], a.shape[end_a:], b.shape[end_b:]
        if b.shape[:end_b] != batch + inner:
            raise ValueError("the sizes of the batch, and those to contract, must be equal on both sides")
        count = math.prod(inner)
        product = matmul(a.reshape(*batch, math.prod(rows), count), b.reshape(*batch, count, math.prod(columns)))
        return product.reshape(batch + rows + columns)

    return contract


def dot_general(
    a: HostArray, b: HostArray, dimension_numbers: _Numbers, precision: Any = None, preferred_element_type: Any = None
) -> HostArray:
    dtype = a.dtype if preferred_element_type is None else preferred_element_type
    operands = [widened(x.astype(dtype, copy=False)) for x in (a, b)]
    return contraction(a.ndim, b.ndim, dimension_numbers)(*operands).astype(dtype, copy=False)
