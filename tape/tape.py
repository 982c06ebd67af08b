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
from unified_api.tape.backward import Request, connected_sources
from unified_api.tape.gradient_devices import on_devices_of_sources
from unified_api.tape.plan import WATCHED, Plan
from unified_api.tape.registry import GradientFunction, Gradients
from unified_api.tape.remembered import differentiate

_id_of = attrgetter("id")


class Tape:
    """Records the ops that depend on watched values, and differentiates them.

    Each tracked value is a node. What was recorded is split in two: `structure`, which is the same at
    every step of a training loop and so can key a cache, and `stored`, the values that the rules need.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent = persistent
        self.watch_accessed_variables = watch_accessed_variables
        self.is_recording = True
        self.clear()

    def clear(self) -> None:
        self.nodes: dict[int, int] = {}
        self.node_count = 0
        self.structure: list[Any] = []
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
        node = self.nodes[value.id] = self.append((WATCHED,), (), 1)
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
            specs = tuple(x.spec for x in inputs), tuple(y.spec for y in outputs)
            plan = Plan(Op(op_name, {}, is_transient=True), *specs, tracked, stores_function=True)
            self.add_record(plan, inputs, outputs, gradient_function)

    def append(self, entry: Sequence[Any], values: Sequence[Any], output_count: int) -> int:
        """Adds to the structure and to the stored values together, and gives the first new node."""
        # Python stops for a signal or a thread only at a call or a loop, and for a debugger only at a new line.
        n = self.node_count; self.node_count += output_count; self.structure += entry; self.stored += values  # noqa: E702  # fmt: skip
        return n

    def add_record(
        self, plan: Plan, inputs: Sequence[Handle], outputs: Sequence[Handle], function: GradientFunction | None = None
    ) -> None:
        """`function` is the gradient function, for a plan that stores one."""
        nodes, input_ids = self.nodes, list(map(_id_of, inputs))
        values = plan.values_to_store((*inputs, *outputs))
        if plan.stores_function:
            values = (*values, function)
        first = self.append((plan, *map(nodes.get, input_ids)), values, len(outputs))
        history.note(self.history, history.lasting(plan.op), first, input_ids, list(map(_id_of, outputs)))
        for offset, output in enumerate(outputs):
            if output.spec.is_inexact:
                nodes[output.id] = first + offset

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
        self.structure, self.stored, self.roots = [], [], {}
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
        return Request(self.structure, self.stored, self.node_count, tracked, source_nodes, sources)


def _cell_or_handle(value: Any) -> Handle | StateCell:
    if not isinstance(value, (AbstractTensorHandle, StateCell)):
        raise bad_type(f"a Tape deals in handles; got a {type(value).__name__}. Pass tensor.handle.")
    return value.cell if type(value) is ResourceHandle else value
