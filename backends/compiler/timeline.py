"""Tells a profile what ran, where and for how long, and warns when compilation dominates a run.

The clock is read only to report. Nothing here changes how anything runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from unified_api.core.caches import Cache
from unified_api.core.errors import RetracingWarning
from unified_api.core.source_lines import SourceLine, user_line, warn

HOST, PROGRAM, KERNELS = "host", "XLA program", "XLA kernels"

# The warning comes when one line has compiled the same thing this often, for this long, and for most of the time.
_COMPILATIONS_BEFORE_WARNING = 20
_SECONDS_BEFORE_WARNING = 5.0


class Compilation(NamedTuple):
    name: str
    size: int
    # Of the inputs.
    shapes: tuple[tuple[int, ...], ...]
    line: SourceLine
    seconds: float


class Listener(Protocol):
    # The seconds reported so far, by which a span leaves out those that were reported within it.
    accounted: float

    def queued(self, identities: Iterable[int], line: SourceLine) -> None: ...

    def ran(self, runner: str, identity: int | None, ops: int, seconds: float) -> None:
        """`identity` is that of a queued handle, or None for work that the present line is doing."""

    def compiled(self, compilation: Compilation) -> None: ...


listeners: list[Listener] = []


def note_queued(handles: Sequence[Any]) -> None:
    for listener in listeners:
        listener.queued([handle.id for handle in handles], user_line())


class Span:
    """Measures from now until `end`."""

    def __init__(self) -> None:
        self._accounted = [(listener, listener.accounted) for listener in listeners]
        self._start = perf_counter()

    def end(self, runner: str, shares: Sequence[tuple[int | None, int, float]]) -> None:
        """A share is a handle's identity, its count of ops, and its weight in the time."""
        elapsed, total = perf_counter() - self._start, sum([weight for _, _, weight in shares]) or 1
        for listener, before in self._accounted:
            own = max(0.0, elapsed - (listener.accounted - before))
            for identity, ops, weight in shares:
                listener.ran(runner, identity, ops, own * weight / total)


def timed_ops(handles: Iterable[Any], runner: str) -> Iterator[Any]:
    for handle in handles:
        span = Span()
        yield handle
        if runner != HOST and handle.device is not None:
            handle.source.wait()
        span.end(runner, [(handle.id, handle.signature.size, 1)])


def timed_program(run: Callable[[], Any], batch: Sequence[Any]) -> Any:
    """XLA does not say which op took the time, so they share it by their estimated costs."""
    span = Span()
    launch = run()
    if launch is not None:
        launch.wait()
        span.end(PROGRAM, [(handle.id, handle.signature.size, handle.signature.cost) for handle in batch])
    return launch


class _Watch:
    def __init__(self) -> None:
        self.has_warned = False
        self.seconds = 0.0
        # By line and name: how often it has compiled, and the clock and `seconds` when it first did.
        self._repeats: Cache[tuple[int, float, float]] = Cache(1024)

    def compiled(self, compilation: Compilation) -> None:
        now, key = perf_counter(), (compilation.line, compilation.name)
        count, since, before = self._repeats.get(key, (0, now - compilation.seconds, self.seconds))
        self._repeats.put(key, (count + 1, since, before))
        self.seconds += compilation.seconds
        spent = self.seconds - before
        if count + 1 >= _COMPILATIONS_BEFORE_WARNING and spent > max(_SECONDS_BEFORE_WARNING, (now - since) / 2):
            self.has_warned = True
            warn(
                f"Compiling has taken {spent:.0f} of the last {now - since:.0f} seconds: this line has compiled "
                f"{count + 1} times, for ever new shapes or ops. Pad your data to a few shapes, or keep such work on "
                "a CPU and outside ua.function, where it needs no compiler. `with ua.profile()` lists each cause.",
                RetracingWarning,
            )


watch = _Watch()


def note_compilation(name: str, size: int, arrays: Sequence[Any], seconds: float) -> None:
    compilation = Compilation(name, size, tuple([array.shape for array in arrays]), user_line(), seconds)
    for listener in listeners:
        listener.compiled(compilation)
    if not watch.has_warned:
        watch.compiled(compilation)
