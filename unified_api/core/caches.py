"""The one way to make a cache: bounded, and emptied by `clear_caches`.

No answer may depend on what a cache holds, beyond rounding.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# By id, since a dict cannot be hashed.
_caches: weakref.WeakValueDictionary[int, Cache[Any]] = weakref.WeakValueDictionary()
_other_clearers: list[Callable[[], None]] = []


class Cache(dict[Any, T]):
    """A dict that starts afresh when full. Read it as a dict, which hot paths rely on; write with `put`."""

    __slots__ = ("_limit", "_weight", "__weakref__")

    def __init__(self, limit: int) -> None:
        self._limit, self._weight = limit, 0
        _caches[id(self)] = self

    def put(self, key: Hashable, value: T, weight: int = 1) -> T:
        """Stores `value` and returns it. A large entry can count for several, by its `weight`."""
        if not self:
            self._weight = 0
        if key not in self:
            self._weight += weight
            if self._weight > self._limit:
                self.clear()
                self._weight = weight
        self[key] = value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._limit,)


def cached(limit: int) -> Callable[[_Function], _Function]:
    """A decorator that remembers a pure function's latest results. Arguments of different types differ."""

    def decorate(function: _Function) -> _Function:
        remembering = functools.lru_cache(limit, typed=True)(function)
        on_clear(remembering.cache_clear)
        return cast(_Function, remembering)

    return decorate


def on_clear(clear: Callable[[], None]) -> None:
    """Has `clear_caches` call this too. It is for module-level state that is not a `Cache`."""
    _other_clearers.append(clear)


def clear_caches() -> None:
    """Frees what the library has compiled and remembered, as if no op had run yet.

    Tensors, variables and the traces of each `ua.function` stay, and so do JAX's own caches.

    >>> ua.clear_caches()
    """
    for clear in _other_clearers:
        clear()
    for reference in _caches.valuerefs():
        if (cache := reference()) is not None:
            cache.clear()


class Interner(Generic[T]):
    """Gives equal things one identity, so that cache keys hash and compare by address.

    It keeps one object per key for as long as that object lives, and the recent ones alive.
    """

    def __init__(self, limit: int) -> None:
        self.recent: Cache[T] = Cache(limit)
        self._limit = limit
        # Each step on this dict is atomic, so threads and signal handlers need no lock.
        self._living: dict[Any, weakref.ref[T]] = {}
        self._pop = self._living.pop

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        living, recent = self._living, self.recent
        reference = living.get(key)
        if reference is None or (found := reference()) is None:
            # The callback is a built-in, so no Python runs when the object dies, and no interrupt is lost there. A
            # bound method is one object for the garbage collector to follow, where a partial is two.
            own = weakref.ref(made := make(), MethodType(self._pop, key))
            while (found := living.setdefault(key, own)()) is None:
                self._pop(key, None)
            del made
        if len(recent) >= self._limit:
            recent.clear()
        recent[key] = found
        return found

    def living(self) -> list[T]:
        return [found for reference in list(self._living.values()) if (found := reference()) is not None]

    def forget(self, is_stale: Callable[[T], bool]) -> None:
        self.recent.clear()
        for key, reference in list(self._living.items()):
            if (found := reference()) is not None and is_stale(found):
                self._living.pop(key, None)
