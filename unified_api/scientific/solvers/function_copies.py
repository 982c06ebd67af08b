"""Copies of a Python function in which its free names have other values."""

from __future__ import annotations

import contextlib
import functools
from types import CellType, FunctionType
from typing import Any

from unified_api.following.rewriting import as_written
from unified_api.ops.ndarray.array import Array
from unified_api.ops.tensor import LooseTensor, ScalarStandIn, Tensor

_LONGEST_LIST = 1000


def _copy_of(function: FunctionType, code: Any, names: dict[str, Any], cells: dict[str, CellType]) -> FunctionType:
    closure = tuple([cells[name] for name in code.co_freevars])
    copy = FunctionType(code, names, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy


def _cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def snapshot(value: Any, copies: dict[int, Any]) -> Any:
    """A function whose free names keep the values that they have now, as a loop's variable would not."""
    if type(value) is functools.partial:
        args = [snapshot(x, copies) for x in value.args]
        return functools.partial(snapshot(value.func, copies), *args, **value.keywords)
    if type(value) is not FunctionType:
        return value
    if id(value) not in copies:
        originals = _cells_of(value)
        fresh = [cell for cell in originals.values() if id(cell) not in copies]
        cells = {name: copies.setdefault(id(cell), CellType()) for name, cell in originals.items()}
        names = copies.get(id(value.__globals__)) or copies.setdefault(id(value.__globals__), dict(value.__globals__))
        copies[id(value)] = _copy_of(value, value.__code__, names, cells)
        for cell in fresh:
            with contextlib.suppress(ValueError):  # the name has no value yet
                copies[id(cell)].cell_contents = snapshot(cell.cell_contents, copies)
    return copies[id(value)]


class Plain:
    """A function as it would be with nothing recording: not followed, and with real arrays for those that stand in.

    It reaches what the function closes over, through lists, tuples, dicts and other functions, but not attributes.
    """

    def __init__(self, function: Any) -> None:
        self.replaced: list[Tensor] = []
        self._copies: dict[int, Any] = {}
        self.function = self._of(function)

    def _of(self, value: Any) -> Any:
        """The value itself, if it holds nothing to replace."""
        if id(value) not in self._copies:
            self._copies[id(value)] = value  # for a cycle
            self._copies[id(value)] = self._made(value)
        return self._copies[id(value)]

    def _made(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, LooseTensor) and value.handle.is_concrete and value.handle.is_readable:
            self.replaced.append(value)
            array = value.handle.numpy()
            return array.copy() if kind is Array or array.ndim else array.item() if kind is ScalarStandIn else array[()]
        if kind in (list, tuple, dict) and len(value) <= _LONGEST_LIST:
            items = list(value.values() if kind is dict else value)
            plain = list(map(self._of, items))
            if all(new is old for new, old in zip(plain, items, strict=True)):
                return value
            return dict(zip(value, plain, strict=True)) if kind is dict else kind(plain)
        if kind is functools.partial:
            return functools.partial(self._of(value.func), *self._of(value.args), **self._of(value.keywords))
        if kind is CellType:
            with contextlib.suppress(ValueError):
                if (contents := self._of(value.cell_contents)) is not value.cell_contents:
                    return CellType(contents)
        if kind is not FunctionType:
            return value
        if "unfollowed" in vars(value):
            return self._of(value.unfollowed)
        cells = {name: self._of(cell) for name, cell in _cells_of(value).items()}
        copy = _copy_of(value, as_written(value.__code__), value.__globals__, cells)
        copy.__defaults__ = self._of(value.__defaults__)
        return copy
