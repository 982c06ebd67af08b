"""A tape as something to look at."""

from __future__ import annotations

import os
from collections.abc import Sequence

from unified_api.core.diagram import Box, Diagram, size_text
from unified_api.core.graph_picture import known_bytes, label_of, specs_text
from unified_api.core.handle import Handle, Literal
from unified_api.explain.causes import Value
from unified_api.explain.findings import Finding, location
from unified_api.tape import Tape, history
from unified_api.tape.history import Event

_EVENT_LABELS = {history.ASSIGN: "assign", history.ESCAPE: "leaves the tape", history.PAUSE: "stop_recording"}
_MARK_LABELS = {"forward": "NaN or inf", "backward": "NaN or inf, backward", "non_finite_input": "NaN or inf"}


def tape_diagram(
    tape: Tape, marked: Sequence[Finding] = (), targets: Sequence[Value] = (), sources: Sequence[Value] = ()
) -> Diagram:
    """The diagram holds no tensor, so it can be kept."""
    records = tape.records()
    cells = {cell.id: cell for cell in tape.cells}
    marks = {finding.position: finding for finding in reversed(marked)}
    roles = {**{x.id: "source" for x in sources}, **{y.id: "target" for y in targets}}
    specs = {x.id: x.spec for x in (*tape.roots.values(), *cells.values(), *targets, *sources)}
    counted: set[int] = set()
    boxes: list[Box] = []
    made_by: dict[int, int] = {}

    def held(handles: Sequence[Handle]) -> int:
        fresh = {x.id: x for x in handles if x.id not in counted and type(x) is not Literal}
        counted.update(fresh)
        return sum(known_bytes(x.spec) for x in fresh.values())

    for at, event in enumerate(history.events_in(tape.history)):
        op = event.op
        is_idle = op in history.MARKS or (op is history.WATCH and event.outputs[0] in cells)
        if at not in marks and (
            is_idle or (op is history.READ and event.node is None and event.inputs[0] not in made_by)
        ):
            continue
        for identity in event.inputs:
            if roles.get(identity) == "source" and identity not in made_by and op is not history.READ:
                made_by[identity] = len(boxes)
                boxes.append(Box("source", "untracked", (), str(specs[identity]), text="not watched", is_op=False))
        box = _box_of(event, [made_by[x] for x in event.inputs if x in made_by])
        box.spec = specs_text([specs[y] for y in event.outputs if y in specs])
        if op in (history.WATCH, history.READ):
            cell = cells.get(event.inputs[0]) if event.inputs else None
            box.label = "watch" if op is history.WATCH else (cell and cell.name) or "variable"
            box.spec = str(cell.spec) if cell else box.spec
            box.held = held([tape.roots[y] for y in event.outputs if y in tape.roots])
        elif box.is_op and event.node in records:
            record = records[event.node]
            box.spec = specs_text(record.output_specs)
            box.held = held(record.stored[: len(record.plan.kept)])
        ends = [*event.outputs, *(event.inputs if op is history.READ else ())]
        for role in {roles[y] for y in ends if y in roles}:
            box.label, box.is_pinned = f"{box.label} ({role})", True
        if at in marks:
            cause = marks[at].cause
            box.kind, box.text = "marked", f"✕ {_MARK_LABELS.get(cause, cause.replace('_', ' '))} · {box.text}"
        made_by.update(dict.fromkeys(event.outputs, len(boxes)))
        boxes.append(box)
    recorded = sum(box.is_op and box.kind != "untracked" for box in boxes) if tape.is_spent else len(records)
    holding = "used up" if tape.is_spent else f"{size_text(sum(box.held for box in boxes))} held"
    title = f"GradientTape: {recorded:,} op{'s' * (recorded != 1)} recorded, {holding}"
    return Diagram(title, ("op", "result", "held", "line"), boxes, says_text_once=True)


def _box_of(event: Event, inputs: Sequence[int]) -> Box:
    op, line = event.op, event.line
    is_op = op not in history.NOT_OPS
    is_tracked = event.node is not None and op not in history.MARKS
    label = label_of(op) if is_op else _EVENT_LABELS.get(op, "with block")
    where = os.path.basename(location(line))
    text = f"{line.number}: {line.source}" if line.source else where
    kind = "untracked" if not is_tracked else "op" if is_op else "input"
    return Box(label, kind, inputs, text=text, tooltip=f"{op if is_op else label} at {where}", is_op=is_op)


def tape_svg(tape: Tape) -> str:
    return tape_diagram(tape).svg()
