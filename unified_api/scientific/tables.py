"""`table - x`, where the table is a pandas Series or DataFrame and the tensor is live.

With nothing to record, pandas answers with a table, whose `mean` skips NaN and whose `std` has `ddof=1`. Opening a
tape must not change such values, so the tensor that stands for that table keeps its labels and its defaults. What
else pandas can do with a table, it refuses.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.ops import reductions
from unified_api.ops.arguments import Axes
from unified_api.ops.convert import as_floating, cast
from unified_api.ops.indexing.indexing import take
from unified_api.ops.logic import isnan, where
from unified_api.ops.ndarray.arithmetic import BINARY, numpy_value
from unified_api.ops.ndarray.array import array_of
from unified_api.ops.powers import sqrt
from unified_api.ops.protocols.numpy_functions import UnsupportedCallError, is_table
from unified_api.ops.protocols.numpy_methods import refuse_out
from unified_api.ops.protocols.operators import Operators
from unified_api.ops.tensor import Tensor, box
from unified_api.scientific.operands import as_result

_AXES = {"index": 0, "columns": 1}
_MOVING = {"drop", "head", "reindex", "rename", "shift", "sort_index", "tail", "to_frame"}
_ALIKE = {"device", "dtype", "handle", "item", "itemsize", "jax", "nbytes", "ndim", "numpy", "shape", "size", "tolist"}


def labelled(result: Any, table: Any) -> Any:
    """The result of an elementwise op on this table, with its labels."""
    if isinstance(result, tuple):
        return tuple([labelled(part, table) for part in result])
    if not isinstance(result := as_result(result), Tensor):
        return result
    if result.shape != table.shape:
        raise bad_value(f"a table of shape {table.shape} cannot take a result of shape {result.shape}.")
    positions = np.arange(table.size).reshape(table.shape)
    return _with_positions(result, type(table)(positions, *table.axes))


def _with_positions(values: Tensor, positions: Any) -> TableStandIn:
    table = TableStandIn(values.handle)
    table.positions = positions
    return table


def _plain(x: Any) -> Any:
    if isinstance(x, TableStandIn):
        return x.values
    if not is_table(x):
        return x
    if not all(isinstance(dtype, np.dtype) for dtype in (x.dtypes if x.ndim == 2 else [x.dtype])):
        raise UnsupportedCallError(
            "A table with pandas' own dtypes cannot be recorded. Convert it with .astype(float)."
        )
    return np.asarray(x)


def _labels(x: Any) -> Any:
    return x.positions if isinstance(x, TableStandIn) else x


def _require_aligned(own: Any, other: Any) -> None:
    other = _labels(other)
    if is_table(other) and not all(a.equals(b) for a, b in zip(own.axes[::-1], other.axes[::-1], strict=False)):
        raise bad_value(
            "pandas would align these two tables by their labels, which differ, and that cannot be recorded. "
            "Align the data first, with .align or .reindex, or pair them by position with .to_numpy()."
        )


def _elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    tables = [x for x in map(_labels, operands) if is_table(x)]
    for other in tables:
        _require_aligned(tables[0], other)
    return labelled(function(*map(_plain, operands)), max(tables, key=lambda x: x.ndim))


def product(a: Any, b: Any) -> Any:
    left, right = _labels(a), _labels(b)
    if is_table(left) and is_table(right):
        _require_aligned(left, right.index.to_series())
    result = _plain(a) @ _plain(b)
    left, right = [x if is_table(x) else np.zeros(np.shape(x)) for x in (left, right)]
    return labelled(result, like) if is_table(like := left @ right) else result


def table_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A ufunc with a table, or what stands for one, among its inputs."""
    if ufunc is np.matmul and not kwargs:
        return product(*inputs)
    if method == "__call__" and not (kwargs or ufunc.signature):
        return _elementwise(ufunc, *inputs)
    if method not in ("reduce", "accumulate") or inputs[0].ndim != 1:
        raise _refusal(f"this use of numpy.{ufunc.__name__}")
    result = getattr(ufunc, method)(_plain(inputs[0]), **kwargs)
    return labelled(result, _labels(inputs[0])) if method == "accumulate" else result


def _refusal(what: str) -> UnsupportedCallError:
    return UnsupportedCallError(
        f"This table holds recorded or traced values, and {what} cannot be recorded on it. Take .to_numpy(), and go "
        "on with NumPy."
    )


def _reduction(compute: Callable[..., Tensor]) -> Callable[..., Any]:
    """A method with pandas' defaults, from `compute(values, which of them count, axis)`."""

    def method(
        self: TableStandIn, axis: Any = 0, skipna: bool = True, *, dtype: Any = None, out: None = None, **options: Any
    ) -> Any:
        refuse_out(out)
        axis, values = _AXES.get(axis, axis), self.values if dtype is None else self.values.astype(dtype)
        if options.keys() - {"ddof"} or (axis is None and np.ndim(self.positions.sum(axis=None))):
            raise _refusal(f"a reduction with {', '.join(options) or 'axis=None'}")
        result = compute(box(values.handle), ~isnan(values) | (not skipna), axis, **options)
        return labelled(result, self.positions.sum(axis=axis)) if result.ndim else numpy_value(result.handle)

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
        return labelled(where(skipped, self.values, totals), self.positions)

    return method


def _moved(table: TableStandIn, name: str, /, *args: Any, **kwargs: Any) -> Any:
    from unified_api.scientific.table_calls import moved_by

    result = moved_by(lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), table, args, kwargs)
    if result is NotImplemented or len(args) > 1:
        raise _refusal(f"`{name}` with these arguments")
    return result


class _Selector:
    """`table.loc` or `table.iloc`. Pandas selects from the positions, and the values at those are gathered."""

    def __init__(self, values: Tensor, positions: Any) -> None:
        self._values, self.positions = values, positions

    def __getitem__(self, key: Any) -> Any:
        picked = self.positions[tuple(map(_as_key, key)) if type(key) is tuple else _as_key(key)]
        values = take(self._values, np.asarray(picked))
        return labelled(values, picked) if is_table(picked) else numpy_value(values.handle)


def _as_key(key: Any) -> Any:
    if isinstance(key, TableStandIn):
        return type(key.positions)(key.numpy(), *key.positions.axes)
    return key.numpy()[()] if isinstance(key, Tensor) else key


class TableStandIn(Tensor):
    """Stands for a Series or a DataFrame. Operators and ufuncs keep it so; `.values` is a read-only array."""

    __slots__ = ("positions",)
    # A table with the same labels, which holds the position of each element.
    positions: Any
    # Other tensors leave their operators to this one.
    __array_priority__ = Tensor.__array_priority__ + 1

    @property
    def values(self) -> Tensor:
        values = array_of(self.handle)
        values.setflags(write=False)
        return values

    def to_numpy(self) -> Tensor:
        return self.values

    @property
    def index(self) -> Any:
        return self.positions.index

    @property
    def columns(self) -> Any:
        return self.positions.columns

    @property
    def loc(self) -> _Selector:
        return _Selector(self.values, self.positions.loc)

    @property
    def iloc(self) -> _Selector:
        return _Selector(self.values, self.positions.iloc)

    @property
    def T(self) -> Tensor:
        return labelled(self.values.T, self.positions.T)  # type: ignore[no-any-return]

    def __getitem__(self, key: Any, /) -> Any:
        return _Selector(self.values, self.positions)[key]

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if key is Ellipsis:
            raise _refusal("out=")
        _require_aligned(self.positions[_as_key(key)], value)
        flat = box(self.handle).ravel()
        flat[np.asarray(self.positions[_as_key(key)])] = _plain(value)
        self.handle = flat.reshape(self.shape).handle

    def __getattr__(self, name: str) -> Any:
        if name in _MOVING:
            return functools.partial(_moved, self, name)
        # NumPy goes on with the bare values if a table has no method of the name that it tries.
        if not name.startswith("_") and hasattr(self.positions, name):
            raise _refusal(f"pandas' `{name}`")
        raise AttributeError(f"a table has no attribute {name!r}")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values if self.ndim == 1 else self.positions)

    def __contains__(self, label: Any, /) -> bool:
        return label in self.positions

    def __bool__(self) -> bool:
        return bool(self.positions)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return table_ufunc(ufunc, method, inputs, kwargs)

    def __matmul__(self, other: Any, /) -> Any:
        return product(self, other)

    def __rmatmul__(self, other: Any, /) -> Any:
        return product(other, self)

    dot = __matmul__

    def copy(self) -> Tensor:
        return _with_positions(self.values.copy(), self.positions)

    def astype(self, dtype: Any) -> Any:  # type: ignore[override]
        return _elementwise(lambda x: x.astype(dtype), self)

    def round(self, decimals: int = 0, out: None = None) -> Any:
        return _elementwise(lambda x: x.round(decimals, out), self)

    def clip(self, lower: Any = None, upper: Any = None, out: None = None) -> Any:
        def clipped(x: Any, low: Any, high: Any) -> Any:
            # To pandas, a bound that is NaN is no bound, and two numbers may come in either order.
            if low is not None and high is not None and not (np.ndim(low) or np.ndim(high)):
                low, high = np.where(low > high, high, low), np.where(low > high, low, high)
            return x.clip(*[y if y is None else np.where(np.isnan(y), x, y) for y in (low, high)], out)

        return _elementwise(clipped, self, lower, upper)

    def diff(self, periods: int = 1, axis: Any = 0) -> Any:
        return self - self.shift(periods, axis=axis)

    def isna(self) -> Any:
        return self != self

    def where(self, cond: Any, other: Any = math.nan) -> Any:
        if any(np.ndim(x) not in (0, self.ndim) or callable(x) for x in (cond, other)):
            raise _refusal("this use of `where`")
        return _elementwise(np.where, cond, self, other)

    def fillna(self, value: Any) -> Any:
        return self.where(self == self, value)

    def dropna(self) -> Any:
        return self[(self == self).numpy().reshape(len(self), -1).all(axis=1)]

    def abs(self) -> Any:
        return _elementwise(operator.abs, self)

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


def _keeping_labels(name: str) -> Callable[..., Any]:
    def on_values(x: Any, *others: Any) -> Any:
        return getattr(x, name)(*others)

    return lambda self, *others: _elementwise(on_values, self, *others)


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: TableStandIn, other: Any) -> TableStandIn:
        self.handle = labelled(getattr(self, name)(other), self.positions).handle
        return self

    return method


def _hidden(name: str) -> property:
    return property(lambda self: self.__getattr__(name))


for _name, _member in vars(Operators).items():
    if inspect.isfunction(_member) and _name not in vars(TableStandIn):
        setattr(TableStandIn, _name, _keeping_labels(_name))
for _name in BINARY.keys() - {"divmod", "matmul"}:
    setattr(TableStandIn, f"__i{_name}__", _in_place(f"__{_name}__"))
# A tensor's other methods have NumPy's meaning, and pandas' of the same name may not.
for _name in set(dir(Tensor)) - vars(TableStandIn).keys() - _ALIKE:
    if not _name.startswith("_"):
        setattr(TableStandIn, _name, _hidden(_name))
