"""Where a handle's value comes from, once its program has been started."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from operator import call
from time import perf_counter
from typing import Any, NoReturn
from weakref import ref

import jax
import numpy as np

from unified_api.backends.compiler.forks import require_ready
from unified_api.backends.queueing.journal import journal
from unified_api.core.cell import raise_failure
from unified_api.core.errors import Error

# How XLA and NumPy say that they could not finish, most often for lack of memory.
RUNTIME_ERRORS = (MemoryError, jax.errors.JaxRuntimeError)
_POLL_SECONDS = 200e-6 if (os.cpu_count() or 1) > 1 else 0


def wait_for(array: Any) -> None:
    """Falling asleep and waking take as long as a small program does, so this polls for a moment first."""
    if not array.is_ready():
        require_ready()
        deadline = perf_counter() + _POLL_SECONDS
        while not array.is_ready() and perf_counter() < deadline:
            pass
    array.block_until_ready()


def _waitable(arrays: Any) -> Any:
    """One of a program's outputs speaks for all: they are ready together and fail together."""
    for array in arrays:
        if array is not None and hasattr(array, "is_ready") and not array.is_deleted():
            return array
    return None


class Launch(list[Any]):
    """One run of an XLA program, whose handles have its outputs without waiting. It lists weak references to those."""

    __slots__ = ()
    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]

    def provide(self, handle: Any) -> None:
        pass

    def wait(self) -> None:
        if (output := _waitable(map(call, self))) is not None:
            wait_for(output)


class Attempt:
    """One run of an XLA program, whose handles get its outputs only when those have been found good.

    That is put off until one of them is needed, so Python goes on while the program runs.
    """

    __slots__ = ("_outputs", "_takers", "_careful", "_on_error", "is_long", "code")

    def __init__(
        self,
        outputs: Sequence[Any],
        takers: Sequence[tuple[Any, int]],
        careful: Callable[[], Sequence[Any]] | None = None,
        on_error: Any = None,
        is_long: bool = False,
    ) -> None:
        """`takers` are handles, each with the position of its output. With `careful`, the last output says whether
        the others can be used; if not, `careful()` gives them. `on_error` is the handles' source if the run fails.
        `is_long` says that waiting for it at the call would be a loss."""
        self._outputs: Sequence[Any] | None = outputs
        self._takers = [(ref(handle), position) for handle, position in takers]
        self._careful, self._on_error = careful, on_error
        self.is_long = is_long
        # The position of an output that is the code of an error, or 0.
        self.code: int | None = None
        for handle, _ in takers:
            handle.source = self

    def provide(self, handle: Any) -> None:
        self.wait()

    def position_of(self, handle: Any) -> int:
        return {taker(): position for taker, position in self._takers}[handle]

    def is_ready(self) -> bool:
        output = _waitable(self._outputs or ())
        return output is None or bool(output.is_ready())

    def wait(self) -> None:
        # An interrupt may come anywhere, so every step can be done again, and what they need goes last.
        careful, outputs = self._careful, self._outputs
        if outputs is None:
            return
        try:
            if (output := _waitable(outputs)) is not None:
                wait_for(output)
            if careful is not None and not np.asarray(outputs[-1]):
                outputs = careful()
                wait_for(_waitable(outputs))
            if self.code is not None:
                raise_failure(int(np.asarray(outputs[self.code])))
        except (*RUNTIME_ERRORS, Error) as error:
            self._hand_over(self._on_error or Failure(error), None)
            if self._on_error is None:
                journal.recover()
                raise
        else:
            self._hand_over(None, outputs)

    def _hand_over(self, source: Any, outputs: Sequence[Any] | None) -> None:
        for taker, position in self._takers:
            handle = taker()
            if handle is not None and handle.source is self:
                if outputs is not None:
                    handle.device, handle.inputs = outputs[position], None
                handle.source = source
        self._outputs = self._careful = None


class Failure:
    """An op could not be computed. What depends on it shares its error."""

    def __init__(self, error: Exception) -> None:
        # The frames would keep alive the very arrays that memory ran out over.
        self.error = error.with_traceback(None)

    def provide(self, handle: Any) -> NoReturn:
        raise self.error.with_traceback(None)


class SameAs:
    """The source of a copy of a handle that has no value yet."""

    __slots__ = ("original",)

    def __init__(self, original: Any) -> None:
        self.original = original

    def provide(self, handle: Any) -> None:
        original = self.original
        original.computed()
        handle.host, handle.device, handle.source = original.host, original.device, original.source
