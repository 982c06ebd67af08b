"""Keeping values, and whole blocks, from the tapes."""

from __future__ import annotations

from typing import Any

from unified_api.compiling.bodies import wrappers_of
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, Wrapping, current_context
from unified_api.core.op import STOP_GRADIENT
from unified_api.core.scopes import Decorating
from unified_api.ops.convert import apply, as_tensor
from unified_api.pytrees.trees import is_array, tree_leaves, tree_map
from unified_api.tape import Tape, TapeContext, history


def stop_gradient(x: Any) -> Any:
    """The values of `x`, which may be a pytree, as constants to every tape.

    >>> ua.grad(lambda x: x * ua.stop_gradient(x))(3.0).item()
    3.0
    """
    if isinstance(x, list | tuple) and not any(map(is_array, tree_leaves(x))):
        return apply(STOP_GRADIENT, as_tensor(x))
    is_number = dtypes.scalar_kind(x) is not None
    return tree_map(lambda y: apply(STOP_GRADIENT, as_tensor(y)) if is_array(y) or is_number else y, x)


def stop_recording() -> Decorating[AbstractContext]:
    """Pauses all the tapes that are open, for a `with` block. A tape opened inside it records as usual.

    >>> w = ua.Variable(3.0)
    >>> with ua.GradientTape() as tape:
    ...     with ua.stop_recording():
    ...         constant = w * w
    ...     y = constant * w
    >>> tape.gradient(y, w).item()
    9.0
    """
    return _AllPaused(lambda ctx: ctx.without_tapes())


class _AllPaused(Wrapping):
    _tapes: tuple[Tape, ...] = ()

    def _open(self) -> Any:
        self._tapes = tuple([layer.tape for layer in wrappers_of(current_context()) if isinstance(layer, TapeContext)])
        for tape in self._tapes:
            history.mark(tape.history, history.PAUSE)
        return super()._open()

    def _close(self) -> bool:
        for tape in self._tapes:
            history.mark(tape.history, history.RESUME)
        return super()._close()


class Pause(Decorating[None]):
    """A pause of one tape, which records again when the last of its `pauses` has ended."""

    def __init__(self, tape: Tape, pauses: set[Pause]) -> None:
        self._tape, self._pauses = tape, pauses

    def _open(self) -> None:
        self._pauses.add(self)
        self._tape.is_recording = False
        history.mark(self._tape.history, history.PAUSE)

    def _close(self) -> bool:
        self._pauses.discard(self)
        self._tape.is_recording = not (self._pauses or self._tape.is_spent)
        history.mark(self._tape.history, history.RESUME)
        return True
