"""The NumPy arrays that a trace has copied. NumPy tells nobody of a write, so each call compares them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from unified_api.core.conditions import Conditions
from unified_api.core.dtypes import NDArray

# An array of up to this many bytes is compared whole. To compare a larger one could cost as much as the call.
_MOST_BYTES_COMPARED = 1 << 16
# Of a larger one, so many elements are compared, which shows a refill but not every write to a part.
_SAMPLE_SIZE = 256
# A longer list or dict is data rather than a place for a few arrays.
_MOST_ITEMS_SEARCHED = 64


class _SameArray:
    """Whether an array is as it was. One that has died, as a temporary does, counts as such."""

    def __init__(self, array: NDArray) -> None:
        self.array = weakref.ref(array)
        self._sample: Any = None
        if array.nbytes > _MOST_BYTES_COMPARED:
            # Steps of the golden ratio spread evenly over rows and columns of any length.
            spread = (np.arange(_SAMPLE_SIZE - 1) * 0.6180339887498949 % 1 * array.size).astype(np.intp)
            self._sample = np.unravel_index(np.sort(np.append(spread, array.size - 1)), array.shape)
        self._shape, self._seen = array.shape, self._contents(array)

    def _contents(self, array: NDArray) -> bytes:
        return (array if self._sample is None else array[self._sample]).tobytes()

    def __call__(self) -> bool:
        array = self.array()
        return array is None or (array.shape == self._shape and self._contents(array) == self._seen)


def note_arrays_named_by(function: Any, conditions: Conditions) -> None:
    """Makes a trace of `function`, which has just run, last only until an array that it can name is written to."""
    for array in _arrays_in(function, frozenset(), set(), _package_of(function)):
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if owner.flags.writeable and not array.dtype.hasobject:
            condition = _SameArray(array)
            conditions.setdefault(id(condition.array), condition)


def _package_of(function: Any) -> str:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _package_of(function.func)
    return str(getattr(function, "__module__", None)).partition(".")[0]


def _is_users(namespace: dict[str, Any], package: str) -> bool:
    """Whether these are the globals of a module in `package`, or of one that is not installed."""
    own = str(namespace.get("__name__")).partition(".")[0]
    if own == "unified_api" or own in sys.stdlib_module_names:
        return False
    return own == package or "-packages" not in str(namespace.get("__file__"))


def _names_in(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*[_names_in(x) for x in code.co_consts if isinstance(x, CodeType)])


def _arrays_in(value: Any, names: frozenset[str], seen: set[Any], package: str, depth: int = 8) -> Iterator[NDArray]:
    """Through closures, globals, containers, the attributes in `names`, and the user's functions."""
    if type(value) is np.ndarray:
        yield value
    if not depth or (id(value), names) in seen:
        return
    seen.add((id(value), names))
    parts: list[Any] = []
    if isinstance(value, FunctionType):
        if _is_users(value.__globals__, package):
            names = _names_in(value.__code__)
            parts += [value.__globals__[name] for name in names if name in value.__globals__]
            parts += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it has no value yet
                parts.append(cell.cell_contents)
    elif isinstance(value, MethodType):
        parts = [value.__func__, value.__self__]
        names = _names_in(value.__func__.__code__) if isinstance(value.__func__, FunctionType) else names
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif type(value) in (list, tuple, dict):
        parts = [] if len(value) > _MOST_ITEMS_SEARCHED else list(value.values() if type(value) is dict else value)
    elif not inspect.ismodule(value) or _is_users(vars(value), package):
        # Statically, so that no property runs.
        parts = [inspect.getattr_static(value, name, None) for name in (*names, "__call__", "__wrapped__")]
        methods = [x for x in parts if isinstance(x, FunctionType) and _is_users(x.__globals__, package)]
        if (more := names.union(*[_names_in(x.__code__) for x in methods])) != names:
            yield from _arrays_in(value, more, seen, package, depth - 1)
    for part in parts:
        if part is not None:
            yield from _arrays_in(part, names, seen, package, depth - 1)
