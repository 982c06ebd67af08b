"""What a trace read from mutable Python objects. It is traced again once one of these conditions fails."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from operator import call

from unified_api.core.handle import Handle
from unified_api.core.scopes import Choice


class Conditions(dict[Hashable, Callable[[], bool]]):
    """Functions that say whether an object is still as it was, by a key for that object."""

    def noting(self) -> Choice[Conditions]:
        """A block in which these are the `noted_conditions`."""
        return Choice(_noted, self)

    def hold(self) -> bool:
        return all(map(call, self.values()))

    def pass_on(self) -> None:
        """The trace in progress, which has used the one that these belong to, depends on them too."""
        if (outer := noted_conditions()) is not None:
            outer.update(self | outer)


_noted: ContextVar[Conditions | None] = ContextVar("conditions", default=None)
# Those of the trace in progress, if there is one.
noted_conditions = _noted.get


class _Capture:
    """Holds until the tensor that had a captured handle is written to."""

    is_current = True

    def __call__(self) -> bool:
        return self.is_current


_captures: weakref.WeakValueDictionary[int, _Capture] = weakref.WeakValueDictionary()


def note_capture(handle: Handle) -> None:
    """Says that the trace in progress uses this value from outside."""
    if handle.is_concrete and (conditions := noted_conditions()) is not None:
        capture = _captures.setdefault(handle.id, _Capture())
        conditions[capture] = capture


def note_write(handle: Handle) -> None:
    """Says that a tensor which has this handle is about to get another."""
    if handle.id in _captures and (capture := _captures.pop(handle.id, None)):
        capture.is_current = False
