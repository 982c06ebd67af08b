"""Contexts for looking at a computation without changing anything."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.context import AbstractContext, ContextWrapper
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY


class Sandbox(ContextWrapper):
    """Keeps assignments to itself, so that variables and random state stay as they were."""

    def __init__(self, parent: AbstractContext) -> None:
        super().__init__(parent)
        self.values: dict[StateCell, Handle] = {}

    def read(self, cell: StateCell) -> Handle:
        return self.values.get(cell) or self.parent.read(cell)

    def assign(self, cell: StateCell, value: Handle) -> None:
        if cell is FAILURE:
            self.parent.assign(cell, value)
        else:
            (self.values[cell],) = self.run(IDENTITY, (value,))

    def without_tapes(self) -> AbstractContext:
        return self


def are_concrete(handles: Sequence[object]) -> bool:
    return all(getattr(handle, "is_concrete", True) for handle in handles)
