"""`ua.profile`: which lines took the time, on which runner, and what was compiled."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterable
from time import perf_counter
from typing import NamedTuple

from unified_api.backends.compiler import timeline
from unified_api.core.context import current_context
from unified_api.core.scopes import Scope
from unified_api.core.source_lines import SourceLine, user_line

_MOST_ROWS_SHOWN = 20


class LineTime(NamedTuple):
    """The time that one runner spent on the ops of one line."""

    filename: str
    line: int
    source: str
    runner: str
    ops: int
    seconds: float


class Compiled(NamedTuple):
    """One compilation, and the line that needed its result."""

    filename: str
    line: int
    cause: str
    seconds: float


class _Recorder:
    """Listens to the backend. It keeps one total for each line, however long the block runs."""

    def __init__(self) -> None:
        self.accounted = 0.0
        self.seconds: dict[tuple[SourceLine, str], float] = {}
        self.ops: Counter[tuple[SourceLine, str]] = Counter()
        self.compilations: list[Compiled] = []
        self._lines: dict[int, SourceLine] = {}
        self._latest: dict[tuple[SourceLine, str], timeline.Compilation] = {}

    def queued(self, identities: Iterable[int], line: SourceLine) -> None:
        if len(self._lines) > 100_000:  # the ops that nobody wanted never run, and so are never taken out
            self._lines = dict(list(self._lines.items())[-10_000:])
        self._lines.update(dict.fromkeys(identities, line))

    def ran(self, runner: str, identity: int | None, ops: int, seconds: float) -> None:
        line = None if identity is None else self._lines.pop(identity, None)
        key = (line or user_line(), runner)
        self.seconds[key] = self.seconds.get(key, 0.0) + seconds
        self.ops[key] += ops
        self.accounted += seconds

    def compiled(self, compilation: timeline.Compilation) -> None:
        key = (compilation.line, compilation.name)
        cause, self._latest[key] = _cause(compilation, self._latest.get(key)), compilation
        self.compilations.append(Compiled(key[0].filename, key[0].number, cause, compilation.seconds))
        self.accounted += compilation.seconds


def _cause(now: timeline.Compilation, before: timeline.Compilation | None) -> str:
    what = {
        "queue": f"{now.size} queued ops, for which one program pays",
        "program": f"a function of {now.size} ops",
    }.get(now.name, f"{now.name}, an op that runs on XLA by itself")
    if before is None:
        return f"{what}: the first time"
    changed = [(old, new) for old, new in zip(before.shapes, now.shapes, strict=False) if old != new]
    if changed:
        return f"{what}: an input's shape changed from {changed[0][0]} to {changed[0][1]}"
    return f"{what}: other ops, attributes or dtypes than before"


class Profile(Scope["Profile"]):
    """What `ua.profile` gives. Print it, or show it in Jupyter."""

    def __init__(self) -> None:
        self._recorder = _Recorder()
        self._start = self._end = perf_counter()

    def _open(self) -> Profile:
        current_context().sync()
        self._start = perf_counter()
        timeline.listeners.append(self._recorder)
        return self

    def _close(self) -> bool:
        if self._recorder in timeline.listeners:
            try:
                current_context().sync()
            finally:
                self._end = perf_counter()
                timeline.listeners.remove(self._recorder)
        return True

    @property
    def seconds(self) -> float:
        """The time of the whole block."""
        return (perf_counter() if self._is_open else self._end) - self._start

    @property
    def lines(self) -> list[LineTime]:
        """The slowest first, each with `filename`, `line`, `source`, `runner`, `ops` and `seconds`."""
        totals: dict[tuple[str, int, str, str], tuple[int, float]] = {}
        for (at, runner), seconds in list(self._recorder.seconds.items()):
            key = (at.filename, at.number, at.source, runner)
            ops, earlier = totals.get(key, (0, 0.0))
            totals[key] = (ops + self._recorder.ops[at, runner], earlier + seconds)
        return sorted((LineTime(*key, *found) for key, found in totals.items()), key=lambda row: -row.seconds)

    @property
    def compilations(self) -> list[Compiled]:
        """In order, each with `filename`, `line`, `cause` and `seconds`."""
        return list(self._recorder.compilations)

    def _summary(self) -> str:
        parts: Counter[str] = Counter()
        for row in self.lines:
            parts[row.runner] += row.seconds  # type: ignore[assignment]
        shares = [f"{runner} {_time(seconds)}" for runner, seconds in parts.most_common()]
        compiling = sum(row.seconds for row in self.compilations)
        rest = max(0.0, self.seconds - self._recorder.accounted)
        return f"{_time(self.seconds)} in all: " + ", ".join(
            [*shares, f"compiling {_time(compiling)}", f"Python and the rest {_time(rest)}"]
        )

    def _tables(self) -> list[list[tuple[str, ...]]]:
        lines = [(_time(r.seconds), r.runner, str(r.ops), f"{r.filename}:{r.line}", r.source) for r in self.lines]
        compiled = [(_time(r.seconds), f"{r.filename}:{r.line}", r.cause) for r in self.compilations]
        tables = [(("Time", "Runner", "Ops", "Line", ""), lines), (("Compiling", "Line", "Cause"), compiled)]
        return [[head, *_shortened(rows)] for head, rows in tables if rows]  # type: ignore[arg-type]

    def __repr__(self) -> str:
        text = [self._summary()]
        for table in self._tables():
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            text += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]
        return "\n".join(text)

    def _repr_html_(self) -> str:
        def row(cells: Iterable[str], tag: str) -> str:
            return "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in cells) + "</tr>"

        tables = [row(head, "th") + "".join(row(cells, "td") for cells in rows) for head, *rows in self._tables()]
        return f"<p>{html.escape(self._summary())}</p>" + "".join(f"<table>{table}</table>" for table in tables)


def _shortened(rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    if len(rows) <= _MOST_ROWS_SHOWN:
        return rows
    return [*rows[:_MOST_ROWS_SHOWN], (f"and {len(rows) - _MOST_ROWS_SHOWN} more", *[""] * (len(rows[0]) - 1))]


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.2f} ms"


def profile() -> Profile:
    """Measures a `with` block: the time of each line's ops, the runner that they had, and each compilation's cause.

    Ops run as they would without it, but each launch is waited for, and Python is slower. The ops of a backward
    pass count for the line that asks for the gradient, and those of one XLA program share its time by an estimate.

    >>> with ua.profile() as report:
    ...     total = ua.ones(5).sum().item()
    >>> sum(row.ops for row in report.lines), report.compilations
    (2, [])
    """
    return Profile()
