"""Products, laid out so that BLAS does the work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.backends.host.arrays import HostArray, widened


def matmul(a: HostArray, b: HostArray) -> HostArray:
    """`a @ b`. NumPy would multiply a batch by one matrix an item at a time, and outer products without BLAS."""
    if a.ndim > 1 and b.ndim > 1 and a.shape[-1] == 1 == b.shape[-2]:
        return a * b
    if b.ndim <= 2 < a.ndim:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return matmul(rows, b).reshape(a.shape[:-1] + b.shape[1:])
    return np.matmul(a, b)


def dot_general(
    a: HostArray,
    b: HostArray,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    precision: Any = None,
    preferred_element_type: Any = None,
) -> HostArray:
    (inner_a, inner_b), (batch_a, batch_b) = dimension_numbers
    batch, inner = [a.shape[at] for at in batch_a], [a.shape[at] for at in inner_a]
    if batch != [b.shape[at] for at in batch_b] or inner != [b.shape[at] for at in inner_b]:
        raise ValueError("the sizes of the batch, and those to contract, must be equal on both sides")
    outer_a = [at for at in range(a.ndim) if at not in inner_a and at not in batch_a]
    outer_b = [at for at in range(b.ndim) if at not in inner_b and at not in batch_b]
    rows, columns = [a.shape[at] for at in outer_a], [b.shape[at] for at in outer_b]
    dtype = a.dtype if preferred_element_type is None else preferred_element_type
    left = a.transpose(*batch_a, *outer_a, *inner_a).reshape(*batch, math.prod(rows), math.prod(inner))
    right = b.transpose(*batch_b, *inner_b, *outer_b).reshape(*batch, math.prod(inner), math.prod(columns))
    product = matmul(widened(left.astype(dtype, copy=False)), widened(right.astype(dtype, copy=False)))
    return product.reshape((*batch, *rows, *columns)).astype(dtype, copy=False)
