"""Forward mode from the same rules: a backward pass is linear in its seed, and its own gradient is the tangent."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextvars import ContextVar

from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.errors import InvalidArgumentError, TracedValueError
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import IDENTITY
from unified_api.core.scopes import Choice
from unified_api.ops.creation import ones
from unified_api.tape import history
from unified_api.tape.backward import Request
from unified_api.tape.context import TapeContext
from unified_api.tape.gradient_devices import on_devices_of_sources
from unified_api.tape.passes import differentiate
from unified_api.tape.record import Record
from unified_api.tape.registry import (
    Factory,
    ForwardOperation,
    GradientFunction,
    GradientRegistry,
    Gradients,
    TensorGradient,
)
from unified_api.tape.selection import chosen
from unified_api.tape.tape import Tape

_READS_NO_VALUE = frozenset({"ZerosLike", "OnesLike", "Shape", "Size"})
_is_transposing: ContextVar[bool] = ContextVar("is_transposing", default=False)
is_transposing = _is_transposing.get


def for_its_values() -> Choice[bool]:
    """For a rule that needs the values of a backward pass of its own. Forward mode otherwise skips that of a loop."""
    return Choice(_is_transposing, False)


def tangents(
    tape: Tape,
    registry: GradientRegistry,
    targets: Sequence[Handle | StateCell],
    sources: Sequence[Handle | StateCell],
    directions: Sequence[Handle],
    *,
    selects: bool = False,
) -> list[Handle | None]:
    """The derivative of each target along `directions`. The tape must have recorded with `linear_only` rules.

    With `selects`, the sources' elements whose direction is zero are left out, as for a column of a Jacobian.
    """
    ctx, transposing = current_context(), Tape(watch_accessed_variables=False)
    seeds = [ones(y.spec.shape, dtype=y.spec.dtype).handle for y in targets]
    for seed in seeds:
        transposing.watch(seed)
    with Choice(_is_transposing, True):
        # Forwards, an op that discards has the last word, so this pass needs no masks. The next one has its own.
        request = dataclasses.replace(tape.request(targets, sources, seeds), has_masks=False)
        gradients = _run(TapeContext(ctx, transposing, registry), request)
    present = [g is not None for g in gradients]
    request = transposing.request([g for g in gradients if g], seeds, chosen(directions, present))
    return _run(ctx, dataclasses.replace(request, seeds_select=selects, frees_stored=True))


def jacobian_row(
    ctx: AbstractContext, tape: Tape, target: Handle | StateCell, sources: Sequence[Handle | StateCell], unit: Handle
) -> list[Handle | None]:
    """The gradients for a seed whose zeros leave their elements of the target out. The tape is not used up."""
    return _run(ctx, dataclasses.replace(tape.request([target], sources, [unit]), seeds_select=True))


def _run(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    return on_devices_of_sources(ctx, differentiate(ctx, request), request.sources)


def linear_only(registry: GradientRegistry) -> GradientRegistry:
    """The same rules, of which in forward mode a user's raise unless they are linear, as a derivative is."""
    checking: GradientRegistry | None = registry.plans.get("linear only")
    if checking is None:
        checking = registry.plans["linear only"] = registry.copy()
        for op_type, rule in registry.rules.items():
            if rule.factory is not None and (not rule.is_builtin or op_type == "CustomGradient"):
                checking.rules[op_type] = dataclasses.replace(rule, factory=_checked(rule.factory, registry))
    return checking


def _checked(factory: Factory, registry: GradientRegistry) -> Factory:
    def checked_factory(op: ForwardOperation) -> GradientFunction | None:
        function: GradientFunction | None = factory(op)
        name = op.attrs.get("name", op.op_type)
        if function is None:
            return None
        if op.attrs.get("recomputes"):
            return function  # it runs the ordinary rules, which are checked in their turn
        if getattr(op.attrs.get("backward"), "is_linear", False):
            return function
        needed = [x.spec.is_inexact for x in op.inputs]

        def checked(ctx: AbstractContext, gradients: Gradients) -> Gradients:
            if not _is_transposing.get():
                return function(ctx, gradients)
            tape = Tape(watch_accessed_variables=False)
            own = [g and ctx.run(IDENTITY, (g,))[0] for g in gradients]
            for gradient in filter(None, own):
                tape.watch(gradient)
            with use_context(TapeContext(ctx, tape, registry)) as recording:
                results: Gradients = (
                    function.only(needed, own) if type(function) is TensorGradient else function(recording, own)
                )
            culprit = _nonlinear_step(ctx, tape, results)
            if culprit is not None:
                raise InvalidArgumentError(
                    f"Forward mode needs a rule that is linear in the incoming gradient, and that of {name} is not: "
                    f"it {culprit}. Such a rule is no derivative; use a GradientTape or ua.vjp."
                )
            return results

        return checked

    return checked_factory


def _nonlinear_step(ctx: AbstractContext, tape: Tape, results: Gradients) -> str | None:
    records = tape.records()
    feeds_result = {result.id for result in results if isinstance(result, AbstractTensorHandle)}
    for event in reversed(list(history.events_in(tape.history))):
        is_on_gradient = any(identity in tape.nodes for identity in event.inputs)
        if event.op is history.ESCAPE:
            return f"reads the gradient's value at {event.line}"
        if feeds_result.isdisjoint(event.outputs) or event.op.type in _READS_NO_VALUE:
            continue
        feeds_result.update(event.inputs)
        if not is_on_gradient:
            continue
        record = None if event.node is None else records[event.node]
        if record is None or not _is_linear(ctx, record):
            return f"applies {event.op.type} to the gradient at {event.line}"
    return None


def _is_linear(ctx: AbstractContext, record: Record) -> bool:
    """An op is linear in its tracked inputs if its own gradient does not depend on them."""
    plan, handles = record.plan, record.handles()
    if record.op_type in ("Add", "Sub"):
        return all(is_tracked or _is_zero(x) for x, is_tracked in zip(handles, plan.tracked, strict=False))
    depends = [*plan.tracked, *[True] * len(record.output_specs)]
    if not plan.is_builtin or record.op_type == "CustomGradient":
        return True

    def backward(tracing: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
        function = plan.call_factory(record.op, values[: len(handles)])
        assert isinstance(function, TensorGradient)
        seeds = [g if g.spec.is_inexact else None for g in values[len(handles) :]]
        found = function.only(plan.tracked, seeds)
        return [g for g, is_tracked in zip(found, plan.tracked, strict=True) if g is not None and is_tracked]

    graph = ctx.trace(backward, [*[x.spec for x in handles], *record.output_specs]).graph
    read = graph.inputs_of(graph.outputs)
    # A step function has a gradient that depends on nothing, not even on the seed.
    return any(0 <= slot - len(handles) < len(record.output_specs) for slot in read) and not any(
        depends[s] for s in read if s < len(handles)
    )


def _is_zero(handle: Handle) -> bool:
    try:
        return not handle.numpy().any()
    except (TracedValueError, RuntimeError):
        return False
