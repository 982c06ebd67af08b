"""`table - x`, where the table is a pandas Series or DataFrame and the tensor is live.

With nothing to record, pandas answers with a table, whose `mean` skips NaN and whose `std` has `ddof=1`. Opening a
tape must not change such values, so the tensor that stands for that table keeps its labels and its defaults.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.ops import reductions
from unified_api.ops.arguments import Axes
from unified_api.ops.convert import as_floating, cast
from unified_api.ops.indexing.indexing import take
from unified_api.ops.logic import isnan, where
from unified_api.ops.powers import sqrt
from unified_api.ops.protocols.numpy_functions import is_table
from unified_api.ops.protocols.numpy_methods import refuse_out
from unified_api.ops.protocols.operators import Operators
from unified_api.ops.tensor import Tensor, box

_AXES = {"index": 0, "columns": 1}


def labelled(result: Any, table: Any) -> Any:
    """The result of an elementwise op on this table, with its labels."""
    if not isinstance(result, Tensor) or result.shape != table.shape:
        return result
    positions = np.arange(table.size).reshape(table.shape)
    return _with_positions(result, type(table)(positions, *table.axes))


def _with_positions(values: Tensor, positions: Any) -> TableStandIn:
    table = TableStandIn(values.handle)
    table._positions = positions
    return table


def _plain(x: Any) -> Any:
    return x.values if isinstance(x, TableStandIn) else x


def _require_aligned(own: Any, other: Any) -> None:
    other = other._positions if isinstance(other, TableStandIn) else other
    if is_table(other) and not all(a.equals(b) for a, b in zip(own.axes[::-1], other.axes[::-1], strict=False)):
        raise bad_value(
            "pandas would align these two tables by their labels, which differ, and that cannot be recorded. "
            "Align the data first, with .align or .reindex, or pair them by position with .to_numpy()."
        )


def _elementwise(function: Callable[..., Any], table: TableStandIn, *operands: Any) -> Any:
    tables = [x._positions if isinstance(x, TableStandIn) else x for x in operands]
    tables = [x for x in tables if is_table(x)]
    for other in tables:
        _require_aligned(table._positions, other)
    return labelled(function(*map(_plain, operands)), max(tables, key=lambda x: x.ndim))


def _reduction(compute: Callable[..., Tensor]) -> Callable[..., Any]:
    """A method with pandas' defaults, from `compute(values, which of them count, axis)`."""

    def method(
        self: TableStandIn, axis: Any = 0, skipna: bool = True, *, dtype: Any = None, out: None = None, **options: Any
    ) -> Any:
        refuse_out(out)
        axis, values = _AXES.get(axis, axis), self.values if dtype is None else self.values.astype(dtype)
        if options.pop("keepdims", False):
            raise bad_value("a table's reductions have no keepdims; take .to_numpy() first.")
        result = compute(values, ~isnan(values) | (not skipna), axis, **options)
        return labelled(result, self._positions.sum(axis=axis)) if result.ndim else result

    return method


def _sum(x: Tensor, counts: Tensor, axis: Axes) -> Tensor:
    return reductions.sum(where(counts, x, 0), axis)


def _mean(x: Tensor, counts: Tensor, axis: Axes, keepdims: bool = False) -> Tensor:
    total = reductions.sum(where(counts, as_floating(x), 0), axis, keepdims=keepdims)
    return total / cast(reductions.sum(counts, axis, keepdims=keepdims), total.dtype)


def _var(x: Tensor, counts: Tensor, axis: Axes, ddof: int = 1) -> Tensor:
    squares = _sum(abs(x - _mean(x, counts, axis, keepdims=True)) ** 2, counts, axis)
    freedom = reductions.sum(counts, axis) - ddof
    return where(freedom > 0, squares / cast(freedom, squares.dtype), math.nan)


def _extreme(reduce: Callable[..., Tensor], losing: float) -> Callable[..., Tensor]:
    def compute(x: Tensor, counts: Tensor, axis: Axes) -> Tensor:
        if not dtypes.is_inexact(x.dtype):
            return reduce(x, axis)
        return where(reductions.any(counts, axis), reduce(where(counts, x, losing), axis), math.nan)

    return compute


def _running(accumulate: Callable[..., Tensor], neutral: int) -> Callable[..., Any]:
    def method(
        self: TableStandIn, axis: Any = None, skipna: bool = True, *, dtype: Any = None, out: None = None
    ) -> Any:
        refuse_out(out)
        skipped = isnan(self.values) & skipna
        totals = accumulate(where(skipped, neutral, self.values), _AXES.get(axis, axis or 0), dtype)
        return labelled(where(skipped, self.values, totals), self._positions)

    return method


class _Selector:
    """`table.loc` or `table.iloc`. Pandas selects from the positions, and the values at those are gathered."""

    def __init__(self, values: Tensor, positions: Any) -> None:
        self._values, self._positions = values, positions

    def __getitem__(self, key: Any) -> Tensor:
        picked = self._positions[tuple(map(_as_key, key)) if type(key) is tuple else _as_key(key)]
        values = take(self._values, np.asarray(picked))
        return labelled(values, picked) if is_table(picked) else values


def _as_key(key: Any) -> Any:
    return key.numpy()[()] if isinstance(key, Tensor) else key


class TableStandIn(Tensor):
    """Stands for a Series or a DataFrame. Operators and ufuncs keep it so; `.values` is the plain tensor."""

    __slots__ = ("_positions",)
    # A table with the same labels, which holds the position of each element.
    _positions: Any
    # Other tensors leave their operators to this one.
    __array_priority__ = Tensor.__array_priority__ + 1

    @property
    def values(self) -> Tensor:
        return box(self.handle)

    def to_numpy(self) -> Tensor:
        return self.values

    @property
    def index(self) -> Any:
        return self._positions.index

    @property
    def loc(self) -> _Selector:
        return _Selector(self.values, self._positions.loc)

    @property
    def iloc(self) -> _Selector:
        return _Selector(self.values, self._positions.iloc)

    @property
    def T(self) -> Tensor:
        return labelled(self.values.T, self._positions.T)  # type: ignore[no-any-return]

    def __getitem__(self, key: Any, /) -> Tensor:
        return _Selector(self.values, self._positions)[key]

    def __setitem__(self, key: Any, value: Any, /) -> None:
        _require_aligned(self._positions[_as_key(key)], value)
        flat = self.values.ravel()
        flat[np.asarray(self._positions[_as_key(key)])] = value
        self.handle = flat.reshape(self.shape).handle

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature:
            return super().__array_ufunc__(ufunc, method, *map(_plain, inputs), **kwargs)
        return _elementwise(lambda *operands: self.values.__array_ufunc__(ufunc, method, *operands), self, *inputs)

    def __matmul__(self, other: Any, /) -> Any:
        return self.values @ _plain(other)

    def copy(self) -> Tensor:
        return _with_positions(self.values.copy(), self._positions)

    def clip(self, lower: Any = None, upper: Any = None, out: None = None) -> Any:
        return _elementwise(lambda x, low, high: x.clip(low, high, out), self, self, lower, upper)

    def abs(self) -> Any:
        return _elementwise(operator.abs, self, self)

    def pow(self, other: Any) -> Any:
        return self**other

    sum = _reduction(_sum)
    prod = _reduction(lambda x, counts, axis: reductions.prod(where(counts, x, 1), axis))
    mean = _reduction(_mean)
    var = _reduction(_var)
    std = _reduction(lambda *args, **options: sqrt(_var(*args, **options)))
    max = _reduction(_extreme(reductions.max, -math.inf))
    min = _reduction(_extreme(reductions.min, math.inf))
    cumsum = _running(reductions.cumsum, 0)
    cumprod = _running(reductions.cumprod, 1)


def _keeping_labels(method: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(method)(lambda self, *others: _elementwise(method, self, self, *others))


for _name, _method in vars(Operators).items():
    if inspect.isfunction(_method) and "matmul" not in _name and _name != "__contains__":
        setattr(TableStandIn, _name, _keeping_labels(_method))
