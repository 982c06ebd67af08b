"""`with device:` for an object that may be open many times at once, nested or in several threads.

Each statement gets a scope of its own, which ends with the statement however that is left; `core.scopes` says how.
"""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from functools import partial
from typing import Any

from unified_api.core.errors import FailedPreconditionError
from unified_api.core.scopes import Scope

# A `with` statement looks up `__exit__` just before it calls `__enter__`. This is a weak reference to what it got.
_latest_exit: ContextVar[Any] = ContextVar("latest __exit__ of a device", default=lambda: None)
# The scopes that no statement holds: those of an `ExitStack`, or of a subclass that has its own `__exit__`.
_opened_by_hand: ContextVar[tuple[tuple[object, Scope[Any]], ...]] = ContextVar("device scopes", default=())


class Exit:
    def __get__(self, device: object, owner: type | None = None) -> Any:
        if device is None:
            return lambda device, *exception: _leave(device, [])
        leave = partial(_leave, device, [])
        _latest_exit.set(weakref.ref(leave))
        return leave


def next_of(device: object, scope: Scope[Any]) -> Scope[Any]:
    """Makes `scope` the one that the block now being entered will close."""
    leave = _latest_exit.get()()
    if leave is not None and leave.args[0] is device and not leave.args[1]:
        leave.args[1].append(scope)
        leave.keeps_open = scope.__exit__
    else:
        _opened_by_hand.set((*_opened_by_hand.get(), (device, scope)))
    return scope


def _leave(device: object, own: list[Scope[Any]], *exception: object) -> None:
    if not own:
        opened = _opened_by_hand.get()
        own = [scope for owner, scope in opened if owner is device][-1:]
        if not own:
            raise FailedPreconditionError(f"{device!r} has no open block to leave, in this thread and task.")
        _opened_by_hand.set(tuple(pair for pair in opened if pair[1] is not own[0]))
    own[0].__exit__(None, None, None)
