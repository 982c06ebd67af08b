"""The record of a computation, and the entry to its backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext
from unified_api.core.errors import FailedPreconditionError, InvalidArgumentError, bad_type
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import Op
from unified_api.core.upstream import ResourceHandle
from unified_api.tape import history
from unified_api.tape.backward import Request, paths
from unified_api.tape.gradient_devices import on_devices_of_sources
from unified_api.tape.passes import connected_sources, differentiate
from unified_api.tape.plan import Plan
from unified_api.tape.record import LATER_OUTPUT, WATCHED, Entry, Record
from unified_api.tape.registry import GradientFunction, Gradients

_id_of, _spec_of = attrgetter("id"), attrgetter("spec")
# A tape that is asked more often than this is likely to be asked about small parts of itself.
_FEW_REQUESTS = 8


class Tape:
    """Records the ops that depend on watched values, and differentiates them.

    Each tracked value is a node: a position in two lists. `entries` say which op made it, and are the same at every
    step of a training loop. `stored` has the values that the op's rule needs.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent = persistent
        self.watch_accessed_variables = watch_accessed_variables
        self.is_recording = True
        self.clear()

    def clear(self) -> None:
        self.nodes: dict[int, int] = {}
        self.entries: list[Entry] = []
        self.watched: list[int] = []
        self._node_count = self._requests = 0
        self.stored: list[Any] = []
        self.history: list[Any] = []
        # The watched cells, each with the handle that its last read gave and the one it was a copy of.
        self.cells: dict[StateCell, tuple[int, Handle | None]] = {}
        # Watched values and reads of cells by id: where a replay of the forward pass starts.
        self.roots: dict[int, Handle] = {}
        self.is_spent = False

    def watch(self, handle: Handle | StateCell) -> None:
        """Records the ops on this value, or on the reads of this cell, from now on."""
        value = _cell_or_handle(handle)
        if not value.spec.is_inexact or value.id in self.nodes:
            return
        node = self.nodes[value.id] = self.add_watched()
        if isinstance(value, StateCell):
            self.cells[value] = (-1, None)
        else:
            self.roots[value.id] = value
        history.note(self.history, history.WATCH, node, (), (value.id,))

    def should_record(self, inputs: Sequence[Handle]) -> bool:
        """Whether an op on these inputs would be recorded."""
        return self.is_recording and any(x.spec.is_inexact and x.id in self.nodes for x in inputs)

    def record_operation(
        self,
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
        gradient_function: GradientFunction | None,
        op_name: str = "",
    ) -> None:
        """Records by hand that `outputs` came from `inputs`, in place of whatever produced them."""
        if self.should_record(inputs):
            tracked = tuple(x.spec.is_inexact and x.id in self.nodes for x in inputs)
            op = Op(op_name, {}, is_transient=True)
            plan = Plan(op, inputs, outputs, tracked, stores_function=True)
            self.add_record(plan, op, inputs, outputs, gradient_function)

    def append(self, entries: Sequence[Entry], stored: Sequence[Any], count: int = 1) -> int:
        """Adds to both lists together, and gives the first new node."""
        # Python stops for a signal or a thread only at a call or a loop, and for a debugger only at a new line.
        n = self._node_count; self._node_count += count; self.entries += entries; self.stored += stored  # noqa: E702  # fmt: skip
        return n

    def add_watched(self) -> int:
        node = self.append((WATCHED,), ((),))
        self.watched.append(node)
        return node

    def add_record(
        self, plan: Plan, op: Op, inputs: Sequence[Handle], outputs: Sequence[Handle], function: Any = None
    ) -> int:
        """Gives the node of the first output. `function` is the gradient function, for a plan that stores one."""
        nodes, input_ids, handles, later = self.nodes, list(map(_id_of, inputs)), (*inputs, *outputs), len(outputs) - 1
        values = plan.values_to_store(handles)
        entry = (plan, op, *map(nodes.get, input_ids), *map(_spec_of, handles))
        stored = [*values, function] if plan.stores_function else values
        first = self.append([entry, *[LATER_OUTPUT] * later], [stored, *[()] * later], len(outputs))
        history.note(self.history, history.lasting(op), first, input_ids, list(map(_id_of, outputs)))
        for node, output in enumerate(outputs, first):
            if output.spec.is_inexact:
                nodes[output.id] = node
        return first

    def records(self) -> dict[int, Record]:
        """By the node of their first output."""
        return {node: Record(entry, self.stored[node], node) for node, entry in enumerate(self.entries) if entry[0]}

    def compute_gradient(
        self,
        ctx: AbstractContext,
        targets: Sequence[Handle | StateCell],
        sources: Sequence[Handle | StateCell],
        output_gradients: Gradients | None = None,
    ) -> list[Handle | None]:
        """The gradient of the sum of `targets` for each source, or None if there is no path. Runs in `ctx`."""
        request = self.request(targets, sources, output_gradients)
        if self.persistent:
            return on_devices_of_sources(ctx, differentiate(ctx, request), request.sources)
        was_recording, request.frees_stored = self.is_recording, True
        try:
            self.is_recording = False
            results = on_devices_of_sources(ctx, differentiate(ctx, request), request.sources)
        except BaseException:
            if request.has_freed:
                self.spend()
            else:
                self.is_recording = was_recording
            raise
        self.spend()
        return results

    def connected(self, targets: Sequence[Handle | StateCell], sources: Sequence[Handle | StateCell]) -> list[bool]:
        """Whether a recorded path leads from each source to a target."""
        return connected_sources(self.request(targets, sources, None))

    def spend(self) -> None:
        self.is_spent = True
        self.entries, self.stored, self.roots = [], [], {}
        self.cells = dict.fromkeys(self.cells, (-1, None))

    def _require_unspent(self) -> None:
        if self.is_spent:
            raise FailedPreconditionError(
                "This tape has given its gradient and freed what it recorded. Ask for all sources in one "
                "call, or make the tape with persistent=True."
            )

    def request(
        self,
        targets: Sequence[Handle | StateCell],
        sources: Sequence[Handle | StateCell],
        output_gradients: Gradients | None,
    ) -> Request:
        self._require_unspent()
        sources = [x if type(x) is StateCell else _cell_or_handle(x) for x in sources]
        if output_gradients is not None and len(output_gradients) != len(targets):
            raise InvalidArgumentError(
                f"Got {len(output_gradients)} output gradients for {len(targets)} targets; give one each."
            )
        nodes, tracked = self.nodes, []
        for position, given in enumerate(targets):
            target, seed = _cell_or_handle(given), None if output_gradients is None else output_gradients[position]
            if seed is not None and not target.spec.accepts(seed.spec):
                raise InvalidArgumentError(
                    f"An output gradient must have its target's shape and dtype, {target.spec}; got {seed.spec}."
                )
            if target.id not in nodes and target in sources:
                self.watch(target)
            if target.id in nodes:
                tracked.append((nodes[target.id], target, seed))
        source_nodes = tuple(map(nodes.get, map(_id_of, sources)))
        everything = range(len(self.entries))
        request = Request(self.entries, self.stored, self.watched, everything, tracked, source_nodes, sources)
        self._requests += 1
        if self._requests > _FEW_REQUESTS:
            request.nodes, request.needs = paths(request)
        return request


def _cell_or_handle(value: Any) -> Handle | StateCell:
    if not isinstance(value, (AbstractTensorHandle, StateCell)):
        raise bad_type(f"a Tape deals in handles; got a {type(value).__name__}. Pass tensor.handle.")
    return value.cell if type(value) is ResourceHandle else value
