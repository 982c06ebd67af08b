"""Draws boxes and the arrows between them as SVG: one row for each box, in order, with the arrows in lanes.

Rows need no layout program, read like the code that made them, and let a long diagram be folded.
"""

from __future__ import annotations

import bisect
import html
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_ROWS = 44
_ROWS_AT_THE_ENDS = 12
_ROWS_AROUND_A_MARK = 3
_MOST_LANES = 10
_ROW, _LANE, _CHARACTER, _MARGIN, _TOP = 26, 9, 7.3, 14, 56
# Fill, outline and text, by kind of box.
_COLOURS = {
    "input": ("#dcfce7", "#15803d", "#14532d"),
    "op": ("#dbeafe", "#2563eb", "#1e3a8a"),
    "untracked": ("#f8fafc", "#94a3b8", "#475569"),
    "marked": ("#fee2e2", "#dc2626", "#991b1b"),
    "folded": ("#ffffff", "#cbd5e1", "#475569"),
}
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass
class Box:
    label: str
    kind: str
    # The positions of earlier boxes.
    inputs: Sequence[int] = ()
    spec: str = ""
    held: int = 0
    text: str = ""
    tooltip: str = ""
    is_op: bool = True
    # Such a box, like a marked one, is never folded away.
    is_pinned: bool = False


@dataclass
class Diagram:
    title: str
    headings: Sequence[str]
    boxes: list[Box]
    # Whether a text that repeats that of the row above is left out.
    says_text_once: bool = False

    def svg(self) -> str:
        rows = _folded(self.boxes)
        lanes = _lanes(rows)
        left = _MARGIN + 6 + _LANE * (max(lanes.values(), default=0) + 1)
        cells = [
            [_cut(box.label, 28), _cut(box.spec, 32), size_text(box.held) if box.held else "", _cut(box.text, 68)]
            for box in rows
        ]
        for at in reversed(range(1, len(rows))):
            if self.says_text_once and rows[at].text == rows[at - 1].text and rows[at].kind != "marked":
                cells[at][-1] = ""
        starts = [float(left)]
        for column in zip(self.headings, *cells, strict=True):
            widest = max(map(len, column))
            starts.append(starts[-1] + (widest * _CHARACTER + 22 if widest else 0))
        width = round(max(starts[-1], len(self.title) * _CHARACTER + 2 * _MARGIN))
        height = _TOP + _ROW * len(rows) + 6
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
            'role="img" font-family="Menlo,Consolas,\'DejaVu Sans Mono\',monospace" font-size="12">',
            f'<rect x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8" fill="#fff" stroke="#cbd5e1"/>',
            _text(_MARGIN, 22, self.title, "#0f172a", ' font-weight="bold"'),
            *[_text(x + 7, _TOP - 10, name, "#64748b") for x, name in zip(starts, self.headings, strict=False)],
            *_arrows(rows, lanes, left),
        ]
        for at, (box, texts) in enumerate(zip(rows, cells, strict=True)):
            parts.append(_row(box, texts, starts, _TOP + _ROW * at))
        return "\n".join([*parts, "</svg>"])


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB" if count < 999.5 else f"{count:.0f} GB"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _escaped(text: str) -> str:
    return html.escape(_NOT_XML.sub("\ufffd", text))


def _text(x: float, y: float, text: str, colour: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}"{extra}>{_escaped(text)}</text>' if text else ""


def _row(box: Box, texts: Sequence[str], starts: Sequence[float], top: int) -> str:
    fill, outline, ink = _COLOURS[box.kind]
    dashes = ' stroke-dasharray="3 2"' if box.kind in ("untracked", "folded") else ""
    shape = (
        f'<rect x="{starts[0]:.0f}" y="{top}" width="{starts[1] - starts[0] - 8:.0f}" height="19" rx="5" '
        f'fill="{fill}" stroke="{outline}"{dashes}/>'
    )
    inks = (ink, "#0f172a", "#b45309", ink if box.kind == "marked" else "#475569")
    cells = [_text(x + 7, top + 14, text, colour) for x, text, colour in zip(starts, texts, inks, strict=False)]
    tooltip = f"<title>{_escaped(_cut(box.tooltip, 400))}</title>" if box.tooltip else ""
    return f"<g>{tooltip}{shape}{''.join(cells)}</g>"


def _folded(boxes: Sequence[Box]) -> list[Box]:
    """At most a screenful or two: both ends and what is marked, with one row for each stretch between."""
    count = len(boxes)
    if count <= _MOST_ROWS:
        return list(boxes)
    shown = {*range(_ROWS_AT_THE_ENDS), *range(count - _ROWS_AT_THE_ENDS, count)}
    shown.update([at for at, box in enumerate(boxes) if box.is_pinned][:4])
    for at in [at for at, box in enumerate(boxes) if box.kind == "marked"][:4]:
        shown.update(range(max(0, at - _ROWS_AROUND_A_MARK), min(count, at + _ROWS_AROUND_A_MARK + 1)))
    starts = [at for at in range(count) if at in shown or at - 1 in shown]
    rows = []
    for row, (start, end) in enumerate(zip(starts, [*starts[1:], count], strict=True)):
        stretch = boxes[start:end]
        inputs = sorted({bisect.bisect_right(starts, x) - 1 for box in stretch for x in box.inputs} - {row})
        if len(stretch) == 1:
            rows.append(Box(**{**vars(stretch[0]), "inputs": inputs}))
            continue
        types = Counter(box.label for box in stretch if box.is_op)
        summary = ", ".join(f"{number:,} {label}" for label, number in types.most_common())
        label = f"⋮ {types.total():,} more ops" if types else f"⋮ {len(stretch):,} more"
        rows.append(Box(label, "folded", inputs, "", sum(box.held for box in stretch), summary, summary))
    return rows


def _last_uses(rows: Sequence[Box]) -> dict[int, int]:
    return {source: at for at, box in enumerate(rows) for source in box.inputs if at > source + 1}


def _lanes(rows: Sequence[Box]) -> dict[int, int]:
    """A lane for each box that a row beyond the next one uses. Short arrows get the inner lanes."""
    taken: list[list[tuple[int, int]]] = [[] for _ in range(_MOST_LANES)]
    lanes = {}
    for start, end in sorted(_last_uses(rows).items(), key=lambda span: span[1] - span[0]):
        free = (at for at, spans in enumerate(taken) if all(end <= a or b <= start for a, b in spans))
        lanes[start] = next(free, _MOST_LANES - 1)
        taken[lanes[start]].append((start, end))
    return lanes


def _arrows(rows: Sequence[Box], lanes: dict[int, int], left: int) -> list[str]:
    parts = []
    for at, box in enumerate(rows):
        for source in set(box.inputs):
            is_cut = "untracked" in (box.kind, rows[source].kind)
            colour = "#dc2626" if box.kind == "marked" else "#94a3b8" if is_cut else "#2563eb"
            top, source_top = _TOP + _ROW * at, _TOP + _ROW * source
            if source == at - 1:
                line, head = f"M{left + 16} {source_top + 19}V{top}", f"M{left + 16} {top}l-3.5-5h7z"
            else:
                x = left - 6 - _LANE * (lanes[source] + 1)
                line = f"M{left} {source_top + 15}H{x + 4}q-4 0-4 4V{top + 2}q0 4 4 4H{left}"
                head = f"M{left} {top + 6}l-5-3.5v7z"
            parts.append(f'<path d="{line}" fill="none" stroke="{colour}"/><path d="{head}" fill="{colour}"/>')
    return parts
