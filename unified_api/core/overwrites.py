"""Makes a gradient raise if it would pass through `h += u` on a variable, where it would silently be cut.

The statement leaves a mark: a scalar that depends on `u`, as far as a tape can tell. Each later read of `h` is tied to
the mark by a `RefuseGradient` op, which computes nothing. Its rule runs only if the target depends on that read, and
raises only if the mark depends on a source. So updating weights or running statistics stays silent.
"""

from __future__ import annotations

import weakref
from collections.abc import MutableMapping, Sequence
from typing import Any, NamedTuple

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.graph import Node
from unified_api.core.handle import Handle, literal
from unified_api.core.op import STOP_GRADIENT, Op


class Mark(NamedTuple):
    refusal: Op
    handle: Handle


class Overwrite(NamedTuple):
    """A mark as the caller of a traced function must leave it: by what the right side depends on."""

    cell: StateCell
    refusal: Op
    # A parameter by its position, a captured value, or a cell that was read.
    sources: Sequence[int | Handle | StateCell]


_outside_traces: MutableMapping[StateCell, Mark] = weakref.WeakKeyDictionary()


def _marks(ctx: Any) -> MutableMapping[StateCell, Mark]:
    return getattr(ctx.base(), "marks", _outside_traces)


def mark_of(ctx: Any, cell: StateCell) -> Mark | None:
    return _marks(ctx).get(cell) if cell.was_marked else None


def _live_mark(ctx: Any, cell: StateCell) -> Mark | None:
    """A trace may yet be called under a tape, so there every mark counts."""
    mark = mark_of(ctx, cell)
    return mark if mark is not None and (ctx.is_tracing or ctx.is_recording(mark.handle)) else None


def leave_mark(ctx: Any, cell: StateCell, refusal: Op, right_side: Sequence[Handle]) -> None:
    recorded = [x for x in right_side if x.spec.is_inexact and (ctx.is_tracing or ctx.is_recording(x))]
    if recorded and cell.spec.is_inexact:
        earlier = _live_mark(ctx, cell)
        (handle,) = ctx.run(refusal, [earlier.handle if earlier else literal(0.0, dtypes.float32), *recorded])
        cell.was_marked = True
        _marks(ctx)[cell] = Mark(refusal, handle)


def clear_mark(ctx: Any, cell: StateCell) -> None:
    if cell.was_marked:
        _marks(ctx).pop(cell, None)


def read_with_mark(ctx: Any, cell: StateCell) -> Handle:
    value: Handle = ctx.read(cell)
    mark = _live_mark(ctx, cell)
    return value if mark is None else ctx.run(mark.refusal, (value, mark.handle))[0]


def overwrites_of(
    marks: MutableMapping[StateCell, Mark], nodes: Sequence[Node], inputs: dict[int, int | Handle | StateCell]
) -> list[Overwrite]:
    """The marks that a trace ends with. `inputs` says what the slots of its inputs stand for."""
    if not marks:
        return []
    # By slot, a bit for each input to which a gradient could flow back from it.
    reaches = {slot: 1 << at for at, slot in enumerate(inputs)}
    for signature, operands, outputs in nodes:
        bits = 0
        if signature.op is not STOP_GRADIENT:
            for slot in operands[1:] if signature.op.type == "ReadAfterAssign" else operands:
                bits |= reaches.get(slot, 0)
        reaches.update({slot: bits for slot, y in zip(outputs, signature.output_specs, strict=True) if y.is_inexact})
    found = []
    for cell, (refusal, handle) in marks.items():
        bits = reaches.get(getattr(handle, "slot", -1), 0)
        found.append(Overwrite(cell, refusal, [x for at, x in enumerate(inputs.values()) if bits >> at & 1]))
    return found


def pass_on_marks(ctx: Any, overwrites: Sequence[Overwrite], arguments: Sequence[Handle]) -> None:
    """Leaves the marks that the statements of a traced function would have left, had they run in `ctx`."""
    if not (ctx.is_tracing or ctx.base() is not ctx):
        return
    for cell, refusal, sources in overwrites:
        values = [arguments[x] if isinstance(x, int) else x for x in sources]
        leave_mark(ctx, cell, refusal, [read_with_mark(ctx, x) if isinstance(x, StateCell) else x for x in values])
