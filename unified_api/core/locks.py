"""A lock that no interrupt can leave held."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any, TypeVar

T = TypeVar("T")


class Lock:
    """A `with` statement has instructions of its own around its block, where a debugger's interrupt can arrive."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            # The thread that holds it may not be there after a fork.
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        lock = threading.RLock()
        self._acquire, self._release = lock.acquire, lock.release

    def run(self, action: Callable[..., T], *args: Any) -> T:
        """Calls `action(*args)` while no other thread does. A thread may call it again from within."""
        done: list[Any] = []
        steps: Any = (self._acquire, partial(action, *args), self._release)
        try:
            done.extend(map(call, steps))
        except BaseException:
            if len(done) == 1:
                self._release()
            raise
        result: T = done[1]
        return result
