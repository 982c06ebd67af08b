"""Decides where an op runs, and moves values between places."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from unified_api.backends.compiler.signatures import signature_of
from unified_api.core.context import AbstractContext
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.foreign import ForeignHandle, as_foreign
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, Literal, Place
from unified_api.core.op import IDENTITY, Op
from unified_api.core.place import DEFAULT_ANCHOR, anchor_of, implicit_placement, placing_implicitly
from unified_api.core.spec import Spec

# These take values from one place to another, and no scope changes where.
CROSSING = frozenset({"ToDevice", "TPUReplicatedInput", "TPUReplicatedOutput"})
# These run on the device whose anchor is their last input.
ANCHORED = frozenset({"TPUReplicatedInput", "TPUReplicatedOutput", "CollectiveReduce"})


class RunningPlace(Place):
    """A place that runs ops. `ctx` is always the immediate context, under all its wrappers."""

    # Of an op's inputs, the first with the strongest pull decides where the op runs.
    pull: float
    is_custom = False
    # Whether, in the place's scope, even a graph that names other devices is the place's to run.
    sees_every_op = False

    @abstractmethod
    def run(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle], is_placed: bool) -> Sequence[Handle]:
        """Runs an op here, wherever its inputs are. `is_placed` says that a scope asked for this place."""

    @abstractmethod
    def call(self, ctx: AbstractContext, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """Runs here a graph that names no device."""

    @abstractmethod
    def put(self, ctx: AbstractContext, handle: Handle, there: Handle, by_scope: bool = False) -> Handle:
        """A new handle here for a value from anywhere; `there` is an anchor or a value of this place."""

    @abstractmethod
    def take_off(self, ctx: AbstractContext, handle: Handle) -> Handle:
        """A value of this place, one step nearer to the default device."""

    def pass_on(self, ctx: AbstractContext, handle: Handle) -> Handle:
        """The result, in this place's scope, of an op that computes nothing. It moves no tensor."""
        return self.put(ctx, handle, self.anchor) if type(handle) is Literal else alias(ctx, handle)

    def parts(self, handle: Handle) -> Sequence[Handle]:
        """The values that a handle of this place stands for, if several; else nothing."""
        return ()

    def pins(self, op: Op) -> bool:
        """Whether an op on a value of this place runs here whatever the scope says."""
        return False

    def anchor_for_variable(self, spec: Spec) -> Handle:
        """Where a variable on the default device goes when it is assigned a value of this place."""
        return DEFAULT_ANCHOR


class HandleAtPlace(ForeignHandle):
    """A value at a place; `value` is whatever the place keeps for it."""

    __slots__ = ("place", "value", "by_scope")
    place: RunningPlace

    def __init__(self, spec: Spec, place: RunningPlace, value: Any, by_scope: bool = False) -> None:
        super().__init__(spec)
        self.place = place
        self.value = value
        # Set on the operands of an op that was traced in the place's scope.
        self.by_scope = by_scope

    def run_op(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return route(ctx, op, inputs)

    def run_graph(self, ctx: AbstractContext, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return route_graph(ctx, graph, inputs)


def place_of(handle: Handle) -> RunningPlace | None:
    return handle.place if isinstance(handle, HandleAtPlace) else None


def route(
    ctx: AbstractContext, op: Op, inputs: Sequence[Handle], scope: RunningPlace | None = None
) -> Sequence[Handle]:
    """Runs an op where its inputs and the scope, if there is one, say."""
    for handle in inputs:
        if not handle.is_concrete:
            return as_foreign(handle).run_op(ctx, op, inputs)
    if op.type == "ToDevice":
        return [move(ctx, inputs[0], inputs[1], op.attrs.get("by_scope", False))]
    if op.type in ANCHORED:
        owner = place_of(inputs[-1])
        assert owner is not None
        return owner.run(ctx, op, inputs, True)
    if op.type == "Call" and _must_be_opened(op.attrs["graph"], inputs):
        return route_graph(ctx, op.attrs["graph"], inputs, scope)
    forwards = signature_of(op, [handle.spec for handle in inputs]).forwards
    if forwards:
        pass_on = alias if scope is None else scope.pass_on
        return [pass_on(ctx, inputs[position]) for position in forwards]
    place = _strongest(op.type, inputs)
    if scope is not None and not (place is not None and place is not scope and place.pins(op)):
        return scope.run(ctx, op, inputs, True)
    assert place is not None
    is_placed = any(isinstance(handle, HandleAtPlace) and handle.by_scope for handle in inputs)
    return place.run(ctx, op, inputs, is_placed or placing_implicitly.get())


def route_graph(
    ctx: AbstractContext, graph: Graph, inputs: Sequence[Handle], scope: RunningPlace | None = None
) -> Sequence[Handle]:
    """Runs a graph whole at one place if it can, and otherwise op by op."""
    with implicit_placement():
        if not all(handle.is_concrete for handle in inputs):
            return graph.replay(ctx, inputs)
        if holds(graph, CROSSING) and not (scope is not None and scope.sees_every_op):
            if scope is not None:
                inputs = [x if place_of(x) or scope.is_custom else move(ctx, x, scope.anchor) for x in inputs]
            return graph.replay(ctx, inputs)
        customs = {place for place in map(place_of, inputs) if place is not None and place.is_custom}
        if scope is None and len(customs) > 1:
            return graph.replay(ctx, inputs)
        place = scope or _strongest("A function", inputs)
        assert place is not None
        return place.call(ctx, graph, inputs)


def _strongest(what: str, inputs: Sequence[Handle]) -> RunningPlace | None:
    found = None
    for place in map(place_of, inputs):
        if place is None or place is found:
            continue
        if found is not None and found.is_custom and place.is_custom:
            raise InvalidArgumentError(
                f"{what} has inputs on two custom devices, {found} and {place}; move one with ua.to_device."
            )
        if found is None or place.pull > found.pull:
            found = place
    return found


def _must_be_opened(graph: Graph, inputs: Sequence[Handle]) -> bool:
    return holds(graph, CROSSING) or any(place is not None and place.is_custom for place in map(place_of, inputs))


def holds(graph: Graph, op_types: frozenset[str]) -> bool:
    """Whether one of the graph's own ops has one of these types."""
    found: bool | None = graph.derived.get(op_types)
    if found is None:
        found = graph.derived[op_types] = any(node.signature.op.type in op_types for node in graph.nodes)
    return found


def alias(ctx: AbstractContext, handle: Handle, by_scope: bool = False) -> Handle:
    """A new handle for the same value in the same place."""
    if isinstance(handle, HandleAtPlace):
        return type(handle)(handle.spec, handle.place, handle.value, by_scope)
    return ctx.run(IDENTITY, (handle,))[0]


def move(ctx: AbstractContext, handle: Handle, there: Handle, by_scope: bool = False) -> Handle:
    """A new handle for the value, in the place of `there`."""
    target = place_of(there)
    if target is not None:
        return target.put(ctx, handle, there, by_scope)
    while isinstance(handle, HandleAtPlace):
        handle = handle.place.take_off(ctx, handle)
    return alias(ctx, handle)


def single_values(handle: Handle) -> Sequence[Handle]:
    """The handle itself, or its components if it is a parallel one."""
    parts = handle.place.parts(handle) if isinstance(handle, HandleAtPlace) else ()
    return [value for part in parts for value in single_values(part)] or [handle]


def settled(ctx: AbstractContext, value: Handle, held: Handle) -> Handle:
    """The value for a variable that holds `held`. A variable stays where it is, unless a place draws it."""
    place = place_of(value)
    if not (value.is_concrete and held.is_concrete):
        return value
    there = place.anchor_for_variable(value.spec) if place is not None and held.place is None else anchor_of(held)
    with implicit_placement():
        return move(ctx, value, there)
