"""A tape records in one thread. So what followed code gives a pool of workers to do, it does at once and itself."""

from __future__ import annotations

import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any


def _submit(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(function(*args, **kwargs))
    except Exception as error:
        future.set_exception(error)
    return future


def _apply(func: Callable[..., Any], args: Any = (), kwds: Any = None) -> Any:
    return func(*args, **kwds or {})


def _map(function: Callable[..., Any], items: Any, chunksize: Any = None) -> list[Any]:
    return list(map(function, items))


_OF_EXECUTORS: dict[str, Callable[..., Any]] = {
    "submit": _submit,
    "map": lambda function, *iterables, **options: iter(list(map(function, *iterables))),
}
_OF_POOLS: dict[str, Callable[..., Any]] = {
    "apply": _apply,
    "map": _map,
    "imap": lambda *args, **options: iter(_map(*args, **options)),
    "imap_unordered": lambda *args, **options: iter(_map(*args, **options)),
    "starmap": lambda function, items, chunksize=None: [function(*item) for item in items],
}


def starts_a_process(method: Any) -> bool:
    processes = sys.modules.get("multiprocessing.process")
    return processes is not None and method.__func__ is processes.BaseProcess.start


def in_this_thread(method: Any) -> Callable[..., Any] | None:
    """What does the work of this bound method without workers; None if it is not a pool's."""
    name = getattr(method, "__name__", "")
    if name not in _OF_EXECUTORS and name not in _OF_POOLS:
        return None
    if isinstance(method.__self__, Executor):
        return _OF_EXECUTORS.get(name)
    pools = sys.modules.get("multiprocessing.pool")
    return _OF_POOLS.get(name) if pools and isinstance(method.__self__, pools.Pool) else None
