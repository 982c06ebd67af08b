"""Kernels of a matrix that is given by its nonzero entries, and of a dense vector or matrix."""

from __future__ import annotations

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from unified_api.backends.kernels.callbacks import called_back
from unified_api.backends.kernels.table import (
    Array,
    HostFunction,
    host_version,
    kernel,
    require_inexact,
    require_same_dtype,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.errors import InvalidTypeError
from unified_api.core.handle import NDArray
from unified_api.core.spec import Spec, spec_of


def _check(*inputs: Any, shape: tuple[int, int]) -> None:
    values, rows, columns, x = inputs
    require_same_dtype(values, x)
    if values.dtype == dtypes.bool_ or not (dtypes.is_integer(rows.dtype) and dtypes.is_integer(columns.dtype)):
        raise InvalidTypeError("the values must be numbers, and the rows and columns integers")
    if not (values.ndim == 1 and values.shape == rows.shape == columns.shape):
        raise ValueError("the values, rows and columns must be vectors of one length")
    if x.ndim not in (1, 2) or x.shape[0] != shape[1]:
        raise ValueError(f"the dense operand must have shape ({shape[1]},) or ({shape[1]}, K)")


@kernel("SparseTensorDenseMatMul", portable=False)
def product(values: Array, rows: Array, columns: Array, x: Array, *, shape: tuple[int, int]) -> Array:
    _check(values, rows, columns, x, shape=shape)
    result = jnp.zeros((shape[0], *x.shape[1:]), dtypes.accumulator_of(x.dtype))
    if values.size:
        result = result.at[rows].add(widened(values).reshape(-1, *[1] * (x.ndim - 1)) * widened(x)[columns])
    return result.astype(x.dtype)


def _matrix(values: NDArray, rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> Any:
    from scipy.sparse import coo_array

    return coo_array((values.astype(dtypes.accumulator_of(values.dtype), copy=False), (rows, columns)), shape)


@host_version("SparseTensorDenseMatMul")
def product_on_host(*specs: Spec, shape: tuple[int, int]) -> HostFunction:
    _check(*specs, shape=shape)

    def run(values: NDArray, rows: NDArray, columns: NDArray, x: NDArray) -> Any:
        result = _matrix(values, rows, columns, shape) @ x.astype(dtypes.accumulator_of(x.dtype), copy=False)
        return np.asarray(result, x.dtype).reshape(shape[0], *x.shape[1:])

    return run


# The last matrix that was factorised, with its factors. They serve the backward pass, and the next step in time.
_last: Cache[tuple[list[NDArray], Any]] = Cache(1)


def _factors(values: NDArray, rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> tuple[Any, str]:
    """SuperLU's factors of the matrix or of its adjoint, and its letter for which."""
    from scipy.sparse.linalg import splu

    key = shape, values.dtype
    if (found := _last.get(key)) is not None:
        for letter, entries in (("N", (rows, columns, values)), ("H", (columns, rows, values.conj()))):
            if all(map(np.array_equal, entries, found[0])):
                return found[1], letter
    _last.clear()
    factors = splu(_matrix(values, rows, columns, shape).tocsc())
    return _last.put(key, ([rows.copy(), columns.copy(), values.copy()], factors))[1], "N"


def _solved(values: NDArray, rows: NDArray, columns: NDArray, b: NDArray, *, shape: tuple[int, int]) -> NDArray:
    if not b.size:
        return b
    try:
        factors, letter = _factors(values, rows, columns, shape)
    except RuntimeError:
        return np.full_like(b, np.nan)
    return np.asarray(factors.solve(b.astype(dtypes.accumulator_of(b.dtype)), letter), b.dtype)


@kernel("SparseSolve", portable=False)
def solve(values: Array, rows: Array, columns: Array, b: Array, *, shape: tuple[int, int]) -> Array:
    _check(values, rows, columns, b, shape=shape)
    require_inexact(b)
    specs = [spec_of(b.shape, b.dtype)]
    return called_back(lambda *xs: [_solved(*xs, shape=shape)], specs, "sequential", values, rows, columns, b)[0]


@host_version("SparseSolve")
def solve_on_host(*specs: Spec, shape: tuple[int, int]) -> HostFunction | None:
    _check(*specs, shape=shape)
    return functools.partial(_solved, shape=shape) if specs[0].is_inexact else None
