"""Functions that only move, repeat or drop elements, with zeros between them.

The original runs on arrays that number the elements, and its result says which to gather. So every keyword and
every error is the original's own, and nothing is traced.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.ops.convert import promote
from unified_api.ops.creation import zeros
from unified_api.ops.indexing.indexing import take
from unified_api.ops.manipulation import concat, reshape
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import (
    are_concrete,
    is_flat_list,
    mapped,
    value_of,
)
from unified_api.scientific.ufunc_methods import write

_ALL = slice(None)


class Numbering:
    """Gives each element of some arrays a number, from 1 on. Number 0 is a zero."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._count = 1

    def number(self, value: Any) -> Any:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, list | tuple) and not is_flat_list(value):
            return type(value)(map(self.number, value))
        if is_flat_list(value) and not value:
            return np.empty(0, np.intp)
        shape = value.shape if isinstance(value, Tensor) else np.shape(value)
        numbers = np.arange(self._count, self._count + int(np.prod(shape))).reshape(shape)
        self._parts.append(value)
        self._count += numbers.size
        return numbers.tolist() if isinstance(value, list) else numbers

    @functools.cached_property
    def _elements(self) -> Tensor:
        parts = [reshape(x, (x.size,)) for x in promote(*self._parts)]
        return parts[0] if len(parts) == 1 else concat(parts)

    def gather(self, numbers: Any) -> Tensor:
        numbers, elements = np.asarray(numbers).astype(np.intp, copy=False), self._elements
        if numbers.size == elements.size and np.array_equal(numbers.ravel(), np.arange(1, self._count)):
            return reshape(elements, numbers.shape)
        if numbers.all():
            return take(elements, numbers - 1)
        return take(concat([zeros(1, dtype=elements.dtype), elements]), numbers)


def moved(original: Callable[..., Any], data: tuple[int | str | slice, ...], args: Any, kwargs: Any) -> Any:
    """`data` has the positions and the names of the arguments whose elements are moved."""
    positions = [at for item in data if not isinstance(item, str) for at in np.ravel(range(len(args))[item])]
    given = {**dict(enumerate(args)), **kwargs}
    is_data = {key: key in positions or (isinstance(key, str) and key in data) for key in given}
    if not are_concrete([value for key, value in given.items() if not is_data[key]]) or "dtype" in kwargs:
        return NotImplemented
    numbering = Numbering()
    given = {key: numbering.number(x) if is_data[key] else mapped(value_of, x) for key, x in given.items()}
    numbered = [given.pop(at) for at in range(len(args))]
    result = original(*numbered, **given)
    if result is not None:
        return mapped(numbering.gather, result)
    write(args[0], numbering.gather(numbered[0]))
    return None


def _register(module: str, names: str, *data: int | str | slice, in_place: bool = False) -> None:
    def implementation(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: moved(getattr(importlib.import_module(module), name), data, args, kwargs)

    for name in names.split():
        Namespace(module, __name__).add(name, implementation(name), always=in_place)


_register("numpy", "array_split block column_stack delete diagflat dsplit dstack fliplr flipud hsplit", 0)
_register("numpy", "ravel reshape resize rollaxis rot90 take vsplit", 0)
_register("numpy", "atleast_1d atleast_2d atleast_3d", _ALL)
_register("numpy", "choose compress extract", 1)
_register("numpy", "insert", 0, 2)
_register("numpy", "fill_diagonal", 0, 1, in_place=True)
_register("numpy", "place put put_along_axis putmask", 0, 2, in_place=True)
_register("numpy.lib.stride_tricks", "sliding_window_view", 0)
