"""A tape records in one thread. This finds out when another has computed with what it records.

That thread is not disturbed, since the first may be waiting for it. The call that records raises when it ends.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

from unified_api.core.context import AbstractContext, chosen_context
from unified_api.core.errors import FailedPreconditionError
from unified_api.core.handle import Handle
from unified_api.core.source_lines import user_line

# Those that are open. While there are none, which is all that a backend asks, no thread pays anything.
watches: set[ThreadWatch] = set()


class ThreadWatch:
    """A block in which no other thread may use a handle that `ctx` records and whose id is at least `first`."""

    __slots__ = ("_ctx", "_first", "_thread", "_stray")

    def __init__(self, ctx: AbstractContext, first: int) -> None:
        self._ctx, self._first, self._thread, self._stray = ctx, first, threading.get_ident(), ""

    def _is_recording(self, handle: Handle) -> bool:
        # Asked as that thread would ask, or the backend below the tapes would come here again.
        token = chosen_context.set(self._ctx)
        try:
            return self._ctx.is_recording(handle)
        finally:
            chosen_context.reset(token)

    def __enter__(self) -> None:
        watches.add(self)

    def __exit__(self, kind: Any, *error: Any) -> None:
        watches.discard(self)
        if self._stray and (kind is None or issubclass(kind, Exception)):
            raise FailedPreconditionError(
                f"A recorded value was used in another thread, {self._stray}, where nothing records it, so the "
                "gradient would silently miss that part. Do that work in the calling thread, or hand it to the map "
                "or submit of a pool; to leave the tape on purpose, pass the thread x.numpy()."
            )


def note_use(handles: Iterable[Handle]) -> None:
    """For a backend that is handed these while some watch is open."""
    if chosen_context.get() is None:
        for watch in tuple(watches):
            is_other = not watch._stray and watch._thread != threading.get_ident()
            if is_other and any(x.id >= watch._first and watch._is_recording(x) for x in handles):
                watch._stray = f"{threading.current_thread().name} at {user_line()}"
