"""Real ndarrays into which a recorded value has been written.

In code that is followed, `np.zeros(n)` is NumPy's own array, so it works wherever one does, and at NumPy's speed. With
the first recorded value that is written into it, a buffer of ours takes over its memory: its *shadow*. From then on,
followed code is handed views of the shadow in place of the ndarray and its views.

Code that is not followed still sees the ndarray. So that it cannot read stale numbers, the ndarray is read-only and
full of a NaN with a mark of its own, by which the leak is known if it reaches a result.
"""

from __future__ import annotations

import gc
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.handle import Handle, NDArray
from unified_api.ops import late
from unified_api.ops.protocols.numpy_functions import RecordedValueError, UnsupportedCallError

_MARK = 0x7FE5A5A5
_MARKED_NAN = np.array(_MARK, np.uint32).view(np.float32)
FLAT = frozenset({bool, int, float, complex, str, np.float64})


class _Shadow:
    __slots__ = ("owner", "buffer", "before", "scope")

    def __init__(self, owner: NDArray, scope: Scope) -> None:
        self.scope = scope
        key, ctx = id(owner), current_context()
        order = late.layouts.axis_order(owner.strides)
        self.owner = weakref.ref(owner, lambda _, pop=by_owner.pop: pop(key, None))  # type: ignore[misc]
        self.before = owner.copy() if ctx.is_tracing else None
        self.buffer = late.buffers.Buffer(ctx.constant(owner), order)
        owner[...] = _MARKED_NAN
        owner.setflags(write=False)
        by_owner[key] = self

    def release(self) -> None:
        """Gives the ndarray the numbers that it would have had, or those that it had."""
        owner, handle = self.owner(), self.buffer.handle
        if owner is not None and by_owner.pop(id(owner), None) is not None:
            owner.setflags(write=True)
            if self.before is not None:
                owner[...] = self.before.reshape(owner.shape)
            elif handle.is_concrete:
                owner[...] = handle.numpy().reshape(owner.shape)


# By the id of the ndarray that owns the memory. It is empty nearly always, which is all that most code asks.
by_owner: dict[int, _Shadow] = {}
_scope: ContextVar[Scope | None] = ContextVar("following", default=None)


class Untouched:
    """`with Untouched(arguments):` gives ndarrays among those their numbers back, if followed code changes them."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        self._outer = _untouched.get()
        self._owners = {id(owner): owner for owner in map(owner_of, ndarrays_in(arguments))}
        self._copies: dict[int, NDArray] = {}

    def __enter__(self) -> None:
        self._token = _untouched.set(self)

    def __exit__(self, *error: Any) -> None:
        _untouched.reset(self._token)
        for key, copy in self._copies.items():
            if key in by_owner:
                by_owner[key].before = copy
            else:
                self._owners[key][...] = copy


_untouched: ContextVar[Untouched | None] = ContextVar("untouched", default=None)


def has_untouched() -> bool:
    block = _untouched.get()
    return block is not None and (bool(block._owners) or block._outer is not None)


def before_write(array: NDArray) -> None:
    """Is told of each write of followed code into a real ndarray."""
    block = _untouched.get()
    while block is not None:
        if block._owners and (key := id(owner := owner_of(array))) in block._owners:  # noqa: SIM102
            if key not in block._copies and key not in by_owner and owner.flags.writeable:
                block._copies[key] = owner.copy()
        block = block._outer


def ndarrays_in(values: Iterable[Any], depth: int = 6) -> Iterator[NDArray]:
    for x in values:
        if type(x) is np.ndarray:
            yield x
        elif depth and isinstance(x, list | tuple | dict):
            items = x.values() if isinstance(x, dict) else x
            yield from () if FLAT.issuperset(map(type, items)) else ndarrays_in(items, depth - 1)


class Scope:
    """One followed call. Only within one can an ndarray have a shadow."""

    def __init__(self) -> None:
        outer = _scope.get()
        # Shadows last until this one ends.
        self.outermost: Scope = outer.outermost if outer else self
        self.has_made_shadows = False

    def __enter__(self) -> Scope:
        self._token = _scope.set(self)
        return self

    def __exit__(self, *error: Any) -> None:
        _scope.reset(self._token)
        for shadow in self._living() if by_owner else ():
            shadow.release()

    def _living(self) -> list[_Shadow]:
        return [shadow for shadow in list(by_owner.values()) if shadow.scope is self]

    def check(self, results: Iterable[Any], outside: Any) -> None:
        """Raises if code that is not followed has read a shadowed ndarray, or could read one without its gradient.

        `outside` is the context to which the call returns.
        """
        if not self.outermost.has_made_shadows:
            return
        if any(_is_marked(x) for x in results):
            raise UnsupportedCallError(
                "A NumPy array that recorded values were written into was read by code that cannot be followed: "
                "compiled code, or a function without source. Pass the array to that code as an argument of its "
                "own, or make it with ua.numpy.zeros."
            )
        if any(_is_live(x.buffer.handle, outside) for x in self._living()):
            gc.collect()
            if any(_is_live(x.buffer.handle, outside) for x in self._living()):
                raise RecordedValueError(
                    "A recorded or traced value was written into a NumPy array that outlives the call, where it "
                    "would silently lose its gradient or go stale. Make the array inside the function, and return it."
                )


def _is_live(handle: Handle, ctx: Any) -> bool:
    return not handle.is_concrete or ctx.is_recording(handle)


def _is_marked(x: Any) -> bool:
    if isinstance(x, late.Tensor):
        x = x.handle.numpy() if x.handle.is_concrete and x.handle.is_readable and x.handle.spec.is_inexact else None
    if not isinstance(x, np.ndarray | np.inexact | float) or not dtypes.is_inexact(np.asarray(x).dtype):
        return False
    values = np.real(np.asarray(x))
    return bool((values[np.isnan(values)].astype(np.float32).view(np.uint32) & 0x7FFFFFFF == _MARK).any())


def owner_of(array: NDArray) -> NDArray:
    base = array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            array = base
        base = getattr(base, "base", None)
    return array


def _view(shadow: _Shadow, owner: NDArray, array: NDArray) -> Any:
    buffer = shadow.buffer
    if array is owner and array.shape == buffer.layout[1]:
        return late.array.view_of(buffer, buffer.layout, True)
    layout = late.layouts.layout_in(owner, array)
    assert layout is not None
    if array.dtype != owner.dtype:
        if array.dtype != dtypes.real_of(owner.dtype) or any(stride % owner.itemsize for stride in array.strides):
            raise UnsupportedCallError(
                f"An array of {owner.dtype} with recorded values cannot be seen as {array.dtype}."
            )
        shift = (late.layouts.address_of(array) - late.layouts.address_of(owner)) % owner.itemsize
        buffer = late.buffers.ComplexPart(buffer, is_real=not shift)
    return late.array.view_of(buffer, layout, array.flags.writeable)


def current(x: Any) -> Any:
    """The view of its shadow, if `x` is an ndarray that has one; else `x`."""
    if by_owner and type(x) is np.ndarray:
        owner = x if x.base is None else owner_of(x)
        shadow = by_owner.get(id(owner))
        if shadow is not None:
            return _view(shadow, owner, x)
    return x


def current_in(x: Any, depth: int = 8) -> Any:
    """`current`, within lists, tuples and dicts too. One that holds no shadowed array is not copied."""
    kind = type(x)
    is_named_tuple = bool(by_owner) and isinstance(x, tuple) and hasattr(kind, "_make")
    if not by_owner or not depth or not (is_named_tuple or kind in (list, tuple, dict, deque)):
        return current(x)
    items = x.values() if kind is dict else x
    if FLAT.issuperset(map(type, items)):
        return x
    found = [current_in(item, depth - 1) for item in items]
    if all(a is b for a, b in zip(found, items, strict=True)):
        return x
    return dict(zip(x, found, strict=True)) if kind is dict else kind._make(found) if is_named_tuple else kind(found)


def is_following() -> bool:
    return _scope.get() is not None


def can_shadow(array: Any) -> bool:
    return is_following() and type(array) is np.ndarray and dtypes.is_inexact(array.dtype)


def shadowed(array: NDArray) -> Any:
    """The view of its shadow, which is made if need be, for an ndarray that is about to take a recorded value."""
    scope, owner = _scope.get(), owner_of(array)
    assert scope is not None
    if id(owner) not in by_owner:
        if not array.flags.writeable:
            raise ValueError("assignment destination is read-only")
        is_dense = owner.transpose(late.layouts.axis_order(owner.strides)).flags.c_contiguous
        if type(owner) is not np.ndarray or not (is_dense and owner.flags.writeable and dtypes.is_inexact(owner.dtype)):
            raise UnsupportedCallError(
                f"A recorded value cannot be written into the memory of a {type(owner).__name__} of {owner.dtype}. "
                "Write into a copy, made with np.array."
            )
        before_write(owner)
        _Shadow(owner, scope.outermost)
        scope.outermost.has_made_shadows = True
    return current(array)
