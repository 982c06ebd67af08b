"""Keeps each variable's old value until its new one is known to be good.

An op that runs out of memory fails after the assignment of its result: it was queued, and XLA reports the
error only in the buffers of a launch that seemed to succeed.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

from unified_api.core.cell import StateCell, set_values
from unified_api.core.handle import Handle

_MOST_UNSETTLED = 256


class Entry:
    """The assignments of one queue, or of one commit."""

    __slots__ = ("before", "after", "together", "awaited")

    def __init__(self) -> None:
        self.before: dict[StateCell, Handle] = {}
        self.after: dict[StateCell, Handle] = {}
        # Groups of cells of which all keep their new values, or none.
        self.together: list[Sequence[StateCell]] = []
        self.awaited: list[Any] = []

    def failed_cells(self) -> list[StateCell]:
        """Of the cells that still hold what was assigned here."""
        failed = {cell for cell, value in self.after.items() if cell.value is value and _has_failed(value)}
        for cells in self.together:
            if not failed.isdisjoint(cells):
                failed.update(self.before.keys() & cells)
        return list(failed)


class Journal:
    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def add(self, entry: Entry) -> None:
        values: list[Any] = list(entry.after.values())
        # As a rule they are the outputs of one launch, for which any of them speaks.
        sources = set(map(getattr, values, repeat("source"), repeat(None)))
        if len(sources) == 1 and None not in sources and values[0].device is not None:
            entry.awaited = values[:1]
        else:
            parts = [part for value in values for part in value.awaited()]
            entry.awaited = list({h if h.device is None else h.source: h for h in parts}.values())
        if entry.awaited:
            self.entries.append(entry)

    def settle(self, *, waits: bool = False) -> None:
        """Forgets the old values that are no longer needed. If a new one has failed, recovers and raises."""
        while entries := self.entries[:]:
            oldest = entries[0]
            # Otherwise a loop that runs ahead of the device would keep the weights of every step.
            is_behind = len(entries) > 1 and not oldest.before.keys().isdisjoint(entries[-1].before)
            must_wait = waits or is_behind or len(entries) > _MOST_UNSETTLED
            try:
                for handle in oldest.awaited:
                    if handle.host is None:
                        if not (must_wait or handle.is_ready()):
                            return
                        handle.wait()
            except Exception:
                self.recover()
                raise
            try:  # noqa: SIM105  (every step passes through here)
                self.entries.remove(oldest)
            except ValueError:
                pass  # another thread was first

    def recover(self) -> None:
        """Gives each variable whose value has failed the latest one that has not."""
        entries = self.entries[:]
        while found := [(entry, cells) for entry in entries if (cells := entry.failed_cells())]:
            for entry, cells in found:
                set_values(cells, [entry.before[cell] for cell in cells])
        for entry in entries:
            with suppress(ValueError):
                self.entries.remove(entry)


def _has_failed(value: Handle) -> bool:
    try:
        for handle in value.awaited():
            handle.wait()
    except Exception:
        return True
    return False


journal = Journal()
