"""Gives cells their new values in an immediate context, and tells the journal of those that may yet fail."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.backends.compiler.executable import jax_traces
from unified_api.backends.devices.routing import settled, single_values
from unified_api.backends.queueing.handles import ImmediateHandle, copy_of
from unified_api.backends.queueing.journal import journal
from unified_api.backends.queueing.launches import Attempt
from unified_api.backends.queueing.queue import Queue
from unified_api.backends.queueing.runners import is_queued
from unified_api.backends.updates import deferred
from unified_api.core.cell import FAILURE, StateCell, raise_failure, set_values
from unified_api.core.errors import FailedPreconditionError
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, Op, op_of


def assign_all(ctx: Any, cells: Sequence[StateCell], values: Sequence[Any]) -> None:
    if FAILURE in cells:
        at = cells.index(FAILURE)
        _raise_if_failed(ctx, values[at])
        cells, values = [*cells[:at], *cells[at + 1 :]], [*values[:at], *values[at + 1 :]]
    # A new identity is what cuts the gradient.
    fresh = [
        copy_of(x)
        if type(x) is ImmediateHandle and (x.inputs is None or not is_queued(x))
        else ctx.run(IDENTITY, (x,))[0]
        for x in values
    ]
    _store(ctx, cells, fresh)


def _raise_if_failed(ctx: Any, code: Any) -> None:
    attempt = getattr(code, "source", None)
    if type(attempt) is Attempt and attempt.is_long:
        # All that the call gave will raise when it is needed, and the journal will undo its assignments.
        attempt.code = attempt.position_of(code)
        if code.source is attempt:
            return
    if code.is_concrete:
        for part in single_values(code):
            raise_failure(int(part.numpy()))
    else:
        ctx.run(op_of("RaiseFailure"), [code])


def update(ctx: Any, cell: StateCell, op: Op, operand: Handle) -> None:
    held = cell.value or ctx.read(cell)
    is_large = ctx.fuses and cell.spec.nbytes >= deferred.LARGE_BYTES
    inputs = (held, operand)
    fresh: Any = (is_large and deferred.try_to_update(ctx, op, inputs)) or ctx.run(op, inputs)[0]
    # Every weight of every step passes through here, so this is `_store` for one value of the host or the queue.
    queue: Queue = ctx.queues.queue
    if type(fresh) is ImmediateHandle and fresh.source is queue and jax_traces.top(()) is jax_traces.outside:
        queue.changes_weights |= cell.trainable
        if fresh.inputs is not None:
            queue.commits.append(((cell,), (held,), (fresh.id,)))
        cell.value = fresh
    else:
        _store(ctx, (cell,), [fresh])


def _store(ctx: Any, cells: Sequence[StateCell], fresh: list[Any]) -> None:
    """Assigns handles that nobody else holds, as one commit."""
    queue, is_inside_jax = ctx.queues.queue, jax_traces.top(()) is not jax_traces.outside
    before: list[Any] = [cell.value for cell in cells]
    may_fail = is_queued = False
    for at, cell in enumerate(cells):
        if is_inside_jax and cell.origin != jax_traces.current():
            raise FailedPreconditionError(
                f"The {cell} was made outside this JAX transform and cannot be changed inside it, since "
                "the change would happen only while JAX traces. Return the new value and assign it outside; "
                "for random numbers, pass a JAX key in, or compile with ua.function instead."
            )
        held, value = before[at], fresh[at]
        if held is None:
            before[at] = value
            continue
        if value.place is not None or held.place is not None:
            value = fresh[at] = settled(ctx, value, held)
        queue.changes_weights |= cell.trainable
        may_fail |= type(value) is not ImmediateHandle or value.host is None
        is_queued |= type(value) is not ImmediateHandle or value.inputs is not None
    commit = (cells, before, [value.id for value in fresh])
    if may_fail and is_queued and queue.waiting:
        queue.commits.append(commit)
        may_fail = False
    set_values(cells, fresh)
    if may_fail:
        journal.add([commit])
        if len(journal.entries) > 1:
            journal.settle()
