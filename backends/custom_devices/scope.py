"""`with ua.device(...)`: a context that slips in under the open tapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.backends.compiler.calls import as_calls
from unified_api.backends.devices.routing import (
    ANCHORED,
    CROSSING,
    RunningPlace,
    move,
    place_of,
    route,
    route_graph,
)
from unified_api.backends.immediate import ImmediateContext
from unified_api.backends.kernels import find_kernel
from unified_api.backends.tracing import TracedHandle
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, Wrapping
from unified_api.core.errors import UnimplementedError
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import Op, op_of
from unified_api.core.place import DEFAULT_ANCHOR, anchor_of, implicit_placement, placing_implicitly

_BRING = op_of("ToDevice", by_scope=True)


class _DefaultPlace(RunningPlace):
    """The default device as a scope. No handle names it."""

    anchor = DEFAULT_ANCHOR

    def device_of(self, handle: Handle) -> Any:
        raise AssertionError

    def run(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle], is_placed: bool) -> Sequence[Handle]:
        return ctx.run(op, [self.take_off(ctx, handle) for handle in inputs])

    def call(self, ctx: AbstractContext, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return ctx.call(graph, [self.take_off(ctx, handle) for handle in inputs])

    def put(self, ctx: AbstractContext, handle: Handle, there: Handle, by_scope: bool = False) -> Handle:
        return move(ctx, handle, DEFAULT_ANCHOR)

    def take_off(self, ctx: AbstractContext, handle: Handle) -> Handle:
        return handle if handle.place is None else move(ctx, handle, DEFAULT_ANCHOR)


_DEFAULT_PLACE = _DefaultPlace()


def place_at(anchor: Handle) -> RunningPlace:
    return place_of(anchor) or _DEFAULT_PLACE


class _Scope(ContextWrapper):
    def __init__(self, parent: AbstractContext, place: RunningPlace) -> None:
        super().__init__(parent)
        self.place = place

    def rebased(self, base: AbstractContext) -> AbstractContext:
        # An inner scope takes the place of an outer one.
        return base if isinstance(base, _Scope) else super().rebased(base)

    def without_tapes(self) -> AbstractContext:
        return self.parent.without_tapes().rebased(self)


class ImmediateScope(_Scope):
    """Runs ops, and makes constants and variables, at one place."""

    parent: ImmediateContext

    def __init__(self, parent: ImmediateContext, place: RunningPlace) -> None:
        super().__init__(parent, place)
        self.fuses = parent.fuses and not place.is_custom

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return route(self.parent, op, inputs, self.place)

    def call(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        known = graph if graph.is_known else self.parent.specialized(graph, inputs)
        return route_graph(self.parent, known, inputs, self.place)

    def enqueue(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return (as_calls(graph) if self.fuses else graph).replay(self, inputs)

    def start_step(self) -> None:
        self.parent.start_step()

    def adopt(self, array: Any) -> Handle:
        handle = self.parent.adopt(array)
        return handle if handle.place is not None or placing_implicitly.get() else self._here(handle)

    def initialize(self, cell: StateCell, value: Handle) -> None:
        self.parent.initialize(cell, self._here(value))

    def _here(self, handle: Handle) -> Handle:
        with implicit_placement():
            return move(self.parent, handle, self.place.anchor) if handle.is_concrete else handle


class TracingScope(_Scope):
    """Records, before each op, the moves of its inputs to the place."""

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if op.type in CROSSING | ANCHORED or find_kernel(op.type).forwards:
            return self.parent.run(op, inputs)
        outputs = self.parent.run(op, [self._here(handle) for handle in inputs])
        return outputs if inputs else [self._here(handle) for handle in outputs]

    def adopt(self, array: Any) -> Handle:
        return self._here(self.parent.adopt(array))

    def initialize(self, cell: StateCell, value: Handle) -> None:
        self.parent.initialize(cell, self._here(value))

    def _here(self, handle: Handle) -> Handle:
        back = anchor_of(handle) if handle.is_concrete else handle
        (moved,) = self.parent.run(_BRING, (handle, self.place.anchor, back))
        if isinstance(moved, TracedHandle):
            moved.known = handle if handle.is_concrete and handle.is_readable else getattr(handle, "known", None)
        return moved


def scope_of(place: RunningPlace) -> Wrapping:
    def placed(ctx: AbstractContext) -> AbstractContext:
        base = ctx.base()
        if base.is_tracing:
            return ctx.rebased(TracingScope(base, place))
        if not isinstance(base, ImmediateContext):
            raise UnimplementedError(f"{base!r} has no devices; use a ua.ImmediateContext.")
        return ctx.rebased(ImmediateScope(base, place))

    return Wrapping(placed)
