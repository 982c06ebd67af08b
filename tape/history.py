"""Everything that happened under a tape, recorded or not, by identity and line: the stuff of explanations."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from unified_api.core.handle import next_id
from unified_api.core.op import Op, op_of
from unified_api.core.source_lines import SourceLine, user_frame

# Events that are not ops. A cell has an id from the same series as handles.
WATCH = op_of("<watch>")  # () -> handle
READ = op_of("<read>")  # cell -> handle
ASSIGN = op_of("<assign>")  # handle -> cell
ESCAPE = op_of("<escape>")  # handle -> (): the value was read out into Python, NumPy or JAX
# Marks. Ids only grow, so the id that a mark takes tells which handles were made before it and which after.
ENTER, EXIT = op_of("<enter>"), op_of("<exit>")
PAUSE, RESUME = op_of("<pause>"), op_of("<resume>")
MARKS = (ENTER, EXIT, PAUSE, RESUME)
NOT_OPS = (WATCH, READ, ASSIGN, ESCAPE, *MARKS)


@dataclass(slots=True)
class Step:
    """An op that has run, on values that are known by their ids. Every log of ops is a list of these."""

    op: Op
    inputs: Sequence[int]
    outputs: Sequence[int]


@dataclass(slots=True)
class Event(Step):
    line: SourceLine
    # The node of the first output, if a tape tracks it. For a mark, its id.
    node: int | None = None


def lasting(op: Op) -> Op:
    """The op without a closure that it may carry, since the history outlives the backward pass."""
    if not op.is_transient:
        return op
    return Op(op.type, {name: value for name, value in op.attrs.items() if isinstance(value, str | int)})


def note(history: list[Any], op: Op, node: int | None, inputs: Sequence[int], outputs: Sequence[int]) -> None:
    """Appends an event. The list is flat, so that it gives the garbage collector nothing to follow."""
    frame = user_frame(sys._getframe(1))
    history += (op, frame.f_code, frame.f_lasti, node, len(inputs), *inputs, len(outputs), *outputs)


def mark(history: list[Any], kind: Op) -> None:
    frame = user_frame(sys._getframe(2))
    history += (kind, frame.f_code, frame.f_lasti, next_id(), 0, 0)


def events_in(history: Sequence[Any]) -> Iterator[Event]:
    at = 0
    while at < len(history):
        op, code, instruction, node, input_count = history[at : at + 5]
        middle = at + 5 + input_count
        end = middle + 1 + history[middle]
        yield Event(op, history[at + 5 : middle], history[middle + 1 : end], SourceLine(code, instruction), node)
        at = end
