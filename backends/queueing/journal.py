"""Keeps each variable's old value until its new one is known to be good.

An op that runs out of memory can fail after its result was assigned: it was queued, or XLA reports the error only in
the buffers of a launch that seemed to succeed.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from unified_api.core.cell import StateCell, set_values
from unified_api.core.handle import Handle

# Cells of which all keep their new values or none, their old values, and the ids of the new ones.
Commit: TypeAlias = tuple[Sequence[StateCell], Sequence[Any], Sequence[int]]


class Journal:
    def __init__(self) -> None:
        # The commits of each queue or call, oldest first, with the handles that will tell whether they were good.
        self.entries: list[tuple[list[Commit], list[Any]]] = []
        # After a failure, the commits whose cells had been assigned again, since those values may yet fail with it.
        self._superseded: list[Commit] = []

    def add(self, commits: list[Commit]) -> None:
        values: list[Any] = [cell.value for cells, _, _ in commits for cell in cells]
        # As a rule they are the outputs of one launch, for which any of them speaks.
        if len({getattr(value, "source", value) for value in values}) == 1:
            values = values[:1]
        if awaited := [part for value in values for part in value.awaited()]:
            self.entries.append((commits, awaited))

    def settle(self, *, waits: bool = False) -> None:
        """Forgets the old values that are no longer needed. If a new one has failed, recovers and raises.

        It waits for all but the newest entry, or a loop that ran ahead of the device would keep every step's weights.
        """
        while entries := self.entries[:]:
            try:
                for handle in entries[0][1]:
                    if not (waits or len(entries) > 1 or handle.is_ready()):
                        return
                    handle.wait()
            except Exception:
                self.recover()
                raise
            with suppress(ValueError):  # another thread was first
                self.entries.remove(entries[0])
            if self._superseded:
                good = {cell for cells, _, _ in entries[0][0] for cell in cells}
                self._superseded = [commit for commit in self._superseded if not good.issuperset(commit[0])]

    def recover(self) -> None:
        """Gives each variable whose value has failed the latest one that has not."""
        entries, self.entries = self.entries, []
        commits, superseded = [*self._superseded, *[commit for commits, _ in entries for commit in commits]], []
        try:
            for commit in reversed(commits):
                cells, before, after = commit
                values: list[Any] = [cell.value for cell in cells]
                unchanged = [at for at, value in enumerate(values) if value.id == after[at]]
                if any(_has_failed(values[at]) for at in unchanged):
                    set_values([cells[at] for at in unchanged], [before[at] for at in unchanged])
                if any(value.id > new and value.awaited() for value, new in zip(values, after, strict=True)):
                    superseded.append(commit)
        except BaseException:
            self.entries[:0] = entries
            raise
        self._superseded = superseded[::-1]


def _has_failed(value: Handle) -> bool:
    try:
        for handle in value.awaited():
            handle.wait()
    except Exception:
        return True
    return False


journal = Journal()
