"""A transform leaves its caller's arrays as they were. What it differentiates by is copied, and the rest restored."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unified_api.core.caches import cached
from unified_api.core.errors import bad_value
from unified_api.ops.ndarray import shadows
from unified_api.ops.ndarray.array import Array
from unified_api.ops.tensor import Tensor

# These write into their first argument.
_WRITERS = frozenset({"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "shuffle"})
_OUTPUTS = ("out", "output")


@cached(4096)
def _output_position(callee: Any) -> int | None:
    try:
        names = [x.name for x in inspect.signature(callee).parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        return None
    return next((at for at, name in enumerate(names) if name in _OUTPUTS), None)


def note_writes(callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Tells `Untouched` of the ndarrays that this call of NumPy's or SciPy's may write into."""
    if not shadows.has_untouched():
        return
    name = getattr(callee, "__name__", "")
    if kwargs and any(x for key, x in kwargs.items() if key.startswith(("overwrite", "inplace"))):
        written = [*args, *kwargs.values()]
    elif name in _WRITERS or (name == "nan_to_num" and not kwargs.get("copy", args[1] if len(args) > 1 else True)):
        written = [*args[:1]] or [*kwargs.values()]
    else:
        is_ufunc, has_owner = type(callee) is np.ufunc, hasattr(callee, "__self__")
        at = callee.nin if is_ufunc else 1 if has_owner else _output_position(callee) if len(args) > 1 else None
        written = [*map(kwargs.get, _OUTPUTS), *(() if at is None else args[at:])]
    for array in shadows.ndarrays_in(written):
        shadows.before_write(array)


def _arrays_in(values: Any, depth: int = 6) -> Iterator[Any]:
    """Within containers, and the attributes of objects."""
    for x in values:
        if type(x) is np.ndarray or type(x) is Array:
            yield x
        elif depth and type(x) not in shadows.FLAT and not isinstance(x, Tensor | type):
            items = x if isinstance(x, list | tuple) else x.values() if isinstance(x, dict) else None
            if items is None and type(getattr(x, "__dict__", None)) is dict and not inspect.ismodule(x):
                yield from _arrays_in(vars(x).values(), min(depth - 1, 2))
            elif items and not shadows.FLAT.issuperset(map(type, items)):
                yield from _arrays_in(items, depth - 1)


def _overlap(a: Any, b: Any) -> bool:
    return bool(a.shares_memory(b) if type(a) is Array else np.shares_memory(a, b))


def _numbers(x: Any) -> bytes | int:
    """What changes when an array is written to."""
    x = shadows.current(x)
    if type(x) is Array:
        return x.handle.numpy().tobytes() if x.handle.is_concrete else x.memory_id[1]
    return bytes(x.tobytes())


class Overlaps:
    """Primals that share memory with another argument. Each has been copied, so neither would see a write to the other.

    The copy is made read-only, and `check` finds a write through the other argument.
    """

    def __init__(self, primals: Sequence[Any], copies: Sequence[Any], others: Sequence[Any]) -> None:
        self._shared: list[tuple[Any, bytes | int]] = []
        arrays = [*_arrays_in((*primals, *others))]
        if Array not in map(type, primals) and len(set(map(_memory_of, arrays))) == len(arrays):
            return
        by_memory: dict[int, list[Any]] = {}
        for x in arrays:
            by_memory.setdefault(_memory_of(x), []).append(x)
        for x, copy in zip(primals, copies, strict=True):
            if type(copy) is not Array:
                continue
            neighbours = by_memory.get(_memory_of(x), ())
            # One of them is `x` itself.
            if len(neighbours) > 1 and sum(_overlap(x, y) for y in neighbours) > 1:
                self._shared.append((x, _numbers(x)))
                copy.setflags(write=False)
            elif type(x) is Array and not x.is_writeable:
                copy.setflags(write=False)

    def check(self) -> None:
        if self._shared and any(_numbers(x) != before for x, before in self._shared):
            raise bad_value(
                "the function wrote into an argument that overlaps another, which it is differentiated by and was "
                "given a copy of. Pass a .copy() of one of them."
            )


def _memory_of(x: Any) -> int:
    return x.memory_id[0] if type(x) is Array else id(x if x.base is None else shadows.owner_of(x))
