"""The one mutable thing, and the cell through which compiled code reports a failure."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Sequence
from itertools import repeat

from unified_api.core import dtypes
from unified_api.core.errors import Error
from unified_api.core.handle import Handle, literal, next_id
from unified_api.core.locks import Lock
from unified_api.core.spec import Spec, spec_of


class StateCell:
    """Holds one handle at a time. It is read and assigned only through a context."""

    __slots__ = ("spec", "name", "trainable", "id", "value", "origin", "was_marked", "__weakref__")

    def __init__(self, spec: Spec, *, name: str | None = None, trainable: bool = False) -> None:
        self.spec = spec
        self.name = name
        self.trainable = trainable
        self.id = next_id()
        self.value: Handle | None = None
        # A backend's note of where the cell was made; it may refuse a write from elsewhere.
        self.origin: object = None
        # Whether overwrites.py may have a mark for it.
        self.was_marked = False

    def __repr__(self) -> str:
        return f"variable {self.name!r} ({self.spec})" if self.name else f"variable ({self.spec})"


def set_values(cells: Sequence[StateCell], values: Sequence[Handle | None]) -> None:
    """No Python runs between the first change and the last, so no interrupt, handler or thread sees only some."""
    deque(map(setattr, cells, repeat("value"), values), maxlen=0)


# Held from the read of a cell to the assignment of what is computed from it, so that threads lose no update.
UPDATING = Lock()

# Compiled code cannot raise, so it writes the code of an error here. Like any cell, this one is threaded
# through functions and loops; the immediate context that is at last handed a non-zero code raises.
FAILURE = StateCell(spec_of((), dtypes.int32), name="failure")
FAILURE.value = literal(0, dtypes.int32)

_failures: dict[int, tuple[type[Error], str]] = {}


def failure_code(error: type[Error], message: str) -> int:
    """The code goes into programs, so it is the same in every process: those of one job must compile the same."""
    code = zlib.crc32(message.encode(errors="replace")) % 2**30 + 1
    while _failures.setdefault(code, (error, message)) != (error, message):
        code += 1
    return code


def raise_failure(code: int) -> None:
    if code in _failures:
        error, message = _failures[code]
        raise error(message)
