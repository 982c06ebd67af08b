"""`with` blocks that end however they are left, and in any order.

Python does not promise that `__exit__` runs: an interrupt can arrive at its first instruction, or just after
`__enter__` has done its work. But a `with` statement does hold the `__exit__` that it looked up for exactly as
long as it lasts. So each statement is given an object of its own, and the scope ends when that one dies, if it
has not ended before.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast
from weakref import ref

from unified_api.core.errors import FailedPreconditionError

T = TypeVar("T")
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _leave(scope: Scope[Any], *exception: object) -> None:
    # `_finish`, written out: every step of a training loop passes through here.
    was_open = scope._is_open and scope._close()
    scope._is_open = False
    scope._statement = None
    if not was_open:
        raise FailedPreconditionError(
            "This block is not open here. Leave a `with` block once, in the thread and the task that entered it."
        )


class _Exit:
    def __get__(self, scope: Scope[Any] | None, owner: type | None = None) -> Any:
        if scope is None:
            return _leave
        # Not a bound method, which Python drops before the call; and no frame of a traceback holds a partial.
        leave = partial(_leave, scope)
        if not scope._is_open:
            scope._statement = ref(leave, scope._finish)
        return leave


class Scope(Generic[T]):
    """A subclass says what happens in `_open` and `_close`."""

    _state = "open"
    _is_open = False
    _statement: ref[Any] | None = None

    def _open(self) -> T:
        raise NotImplementedError

    def _close(self) -> bool:
        """Undoes as much as `_open` did, and says whether there was anything. If interrupted, it is run again."""
        raise NotImplementedError

    def __enter__(self) -> T:
        if self._is_open:
            raise FailedPreconditionError(
                f"This {type(self).__name__} is {self._state} already; nest a new one instead."
            )
        self._is_open = True
        try:
            return self._open()
        except BaseException:
            self._finish()
            raise

    def _finish(self, _: object = None) -> None:
        if self._is_open:
            self._close()
        self._is_open = False
        self._statement = None

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...
    else:
        __exit__ = _Exit()


class Decorating(Scope[T]):
    """A scope that can also decorate a function, as those of `contextlib` can."""

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            with copy.copy(self):
                return function(*args, **kwargs)

        return cast(_Function, inside)


# The innermost open setting, the value that its variable had outside it, and the next such link.
_innermost: ContextVar[Any] = ContextVar("innermost setting", default=(None, None, None))


class Setting(Scope[T]):
    """Gives `_variable` a value for a block. If a block around it ends first, as in a generator, it gets a new one."""

    _variable: ContextVar[Any]

    def _inside(self, outside: Any) -> Any:
        """The variable's value in the block, given the one around it."""
        raise NotImplementedError

    def _open(self) -> Any:
        variable = self._variable
        outside = variable.get()
        value = self._inside(outside)
        _innermost.set((self, outside, _innermost.get()))
        variable.set(value)
        return value

    def _close(self) -> bool:
        setting, value, rest = _innermost.get()
        if setting is not self:
            later = []
            while setting is not self:
                if setting is None:
                    return False
                later.append((setting, value))
                setting, value, rest = rest
            for setting, outside in reversed(later):
                if setting._variable is self._variable:
                    outside, value = value, setting._inside(value)
                rest = (setting, outside, rest)
        self._variable.set(value)
        _innermost.set(rest)
        return True


class Choice(Setting[T], Decorating[T]):
    """`with Choice(variable, value):` sets a context variable, which must have a default."""

    def __init__(self, variable: ContextVar[Any], value: T) -> None:
        self._variable, self._value = variable, value

    def _inside(self, outside: Any) -> T:
        return self._value
