"""What `GradientTape` and `ForwardAccumulator` share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from unified_api.autodiff.inside_bodies import Question, as_seen_here
from unified_api.compiling.assumptions import assume_rules
from unified_api.core.backend import backend
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, chosen_context, current_context
from unified_api.core.handle import Handle
from unified_api.core.precision import keeping_precision
from unified_api.core.scopes import Setting
from unified_api.tape import GradientRegistry, Tape, TapeContext


class Recorder(Setting[Any]):
    """A `with` block whose ops go on a tape."""

    _variable = chosen_context
    _state = "recording"
    _context_type: type[TapeContext] = TapeContext
    _context: TapeContext | None = None
    _tape: Tape
    _registry: GradientRegistry | None

    if TYPE_CHECKING:

        def __enter__(self) -> Self: ...

    def _inside(self, outside: AbstractContext | None) -> AbstractContext:
        ctx = self._context = self._context_type(outside or backend.default_context, self._tape, self._registry)
        if ctx.is_tracing:
            assume_rules(ctx.registry)
        return keeping_precision(ctx)

    def _question(self, targets: Sequence[Handle | StateCell], sources: Sequence[Handle | StateCell]) -> Question:
        if self._is_open and self._context is not None and current_context().is_tracing:
            return as_seen_here(self._context, targets, sources)
        return Question(self._tape, targets, sources)
