"""What `check_gradients` returns."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import NamedTuple

from unified_api.core.errors import Error
from unified_api.core.source_lines import SourceLine

PASSING = ("ok", "kink", "stop_gradient", "NaN in JAX", "JAX differs", "rounding", "solver", "random draw")
_HEADINGS = ("source", "order", "immediate vs JAX", "traced vs JAX", "vs differences", "verdict")
_MOST_ROWS = 24


class GradientCheckError(Error, AssertionError):
    """A test runner counts it as a failure."""


class Row(NamedTuple):
    """One gradient. Errors are relative; None where a comparison could not be made."""

    source: str
    order: int
    immediate_error: float | None
    traced_error: float | None
    differences_error: float | None
    verdict: str

    @property
    def ok(self) -> bool:
        return self.verdict in PASSING

    def cells(self) -> list[str]:
        errors = (self.immediate_error, self.traced_error, self.differences_error)
        numbers = ["-" if error is None else "NaN" if math.isnan(error) else f"{error:.1e}" for error in errors]
        return [self.source, str(self.order), *numbers, self.verdict]


class GradientReport:
    """True if `ok`. `culprit` names the op type or custom gradient whose rule is wrong, at `filename` and `line`."""

    def __init__(
        self, name: str, rows: Sequence[Row], notes: Sequence[str], culprit: str | None, line: SourceLine | None
    ) -> None:
        self._name = name
        self.rows = list(rows)
        self.notes = list(notes)
        self.ok = all(row.ok for row in rows)
        self.culprit = culprit
        self.filename = line.filename if line else None
        self.line = line.number if line else None

    def __bool__(self) -> bool:
        return self.ok

    def raise_if_failed(self) -> None:
        """Raises an AssertionError with the text of this report, unless it is `ok`."""
        if not self.ok:
            raise GradientCheckError(str(self))

    def _headline(self) -> str:
        return f"The gradients of {self._name} {'pass' if self.ok else 'FAIL'} the check."

    def _shown(self) -> tuple[list[Row], list[str]]:
        """The rows that matter most, in their order, and the notes."""
        ranked = sorted(range(len(self.rows)), key=lambda at: (self.rows[at].ok, self.rows[at].verdict == "ok"))
        hidden = len(self.rows) - _MOST_ROWS
        more = [f"{hidden} more rows are in report.rows."] if hidden > 0 else []
        return [self.rows[at] for at in sorted(ranked[:_MOST_ROWS])], [*more, *self.notes]

    def __repr__(self) -> str:
        rows, notes = self._shown()
        table = [_HEADINGS, *[row.cells() for row in rows]]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        return "\n".join([self._headline(), *lines, *notes])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str], style: str = "") -> str:
            items = "".join(
                f'<{tag} style="text-align:left;padding-right:1em">{html.escape(cell)}</{tag}>' for cell in cells
            )
            return f"<tr{style}>{items}</tr>"

        rows, notes = self._shown()
        body = "".join(line("td", row.cells(), "" if row.ok else ' style="color:#dc2626"') for row in rows)
        text = "".join(f'<pre style="white-space:pre-wrap">{html.escape(note)}</pre>' for note in notes)
        heading = f'<b style="color:{"#16a34a" if self.ok else "#dc2626"}">{html.escape(self._headline())}</b>'
        return f"<div>{heading}<table>{line('th', _HEADINGS)}{body}</table>{text}</div>"
