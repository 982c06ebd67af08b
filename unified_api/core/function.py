"""Traced functions: a graph, with the tensors it captured and the cells it touches."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from unified_api.core.cell import FAILURE, UPDATING, StateCell
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.graph import Graph, RunsOps, make_graph
from unified_api.core.graph_picture import function_svg
from unified_api.core.handle import Handle
from unified_api.core.overwrites import Overwrite, pass_on_marks, read_with_mark
from unified_api.core.spec import Spec

_T = TypeVar("_T")


class CallsFunctions(RunsOps, Protocol):
    """As much of a context as a function, or an op given by its name, needs."""

    is_tracing: bool

    def call(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]: ...

    def base(self) -> Any: ...

    def read(self, cell: StateCell) -> Handle: ...

    def assign(self, cell: StateCell, value: Handle) -> None: ...

    def assign_all(self, cells: Sequence[StateCell], values: Sequence[Handle]) -> None: ...

    def find_function(self, name: str) -> AbstractFunction | None: ...


class OpDef(NamedTuple):
    """A function seen as an op. Inputs and outputs each have a `dtype` and a `partial_shape`."""

    name: str
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    is_stateful: bool


class AbstractFunction(ABC):
    """Something that a context can register, and call by its name."""

    @property
    @abstractmethod
    def op_def(self) -> OpDef: ...

    @abstractmethod
    def call(self, ctx: Any, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """Runs the function in `ctx`, which may be any `AbstractContext`."""


class GraphFunction(AbstractFunction):
    """The result of a trace.

    The graph's inputs are the parameters, the captured tensors and the values of the cells in `reads`.
    Its outputs are the results and then the new values of the cells in `writes`, all of which are read.
    """

    def __init__(
        self,
        name: str,
        graph: Graph,
        captures: Sequence[Handle],
        reads: Sequence[StateCell],
        writes: Sequence[StateCell],
        op_names: Sequence[str],
        overwrites: Sequence[Overwrite] = (),
    ) -> None:
        self.name = name
        self.graph = graph
        self.captures = list(captures)
        self.reads = list(reads)
        self.writes = list(writes)
        self.op_names = list(op_names)
        self.overwrites = overwrites
        self.changes_variables = any(cell is not FAILURE for cell in writes)
        self.parameter_specs = graph.input_specs[: len(graph.input_specs) - len(captures) - len(reads)]
        self.result_specs = graph.output_specs[: len(graph.outputs) - len(writes)]

    @property
    def op_def(self) -> OpDef:
        is_stateful = any(cell is not FAILURE for cell in self.reads) or self.graph.has_effects
        return OpDef(self.name, self.parameter_specs, self.result_specs, is_stateful)

    def call(self, ctx: CallsFunctions, inputs: Sequence[Handle]) -> Sequence[Handle]:
        given = tuple([handle.spec for handle in inputs])
        expected = self.parameter_specs
        if given != expected and not (len(given) == len(expected) and all(map(Spec.accepts, expected, given))):
            raise InvalidArgumentError(f"The function {self.name!r} takes {list(expected)}; got {list(given)}.")
        for cell, spec in zip(self.reads[::-1], self.graph.input_specs[::-1], strict=False):
            if not spec.accepts(cell.spec):
                raise InvalidArgumentError(f"{self.name!r} was traced when the {cell} was {spec}; trace it again.")
        return self.call_unchecked(ctx, inputs)

    def call_unchecked(self, ctx: CallsFunctions, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return UPDATING.run(self._call, ctx, inputs) if self.changes_variables else self._call(ctx, inputs)

    def _call(self, ctx: CallsFunctions, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = ctx.call(self.graph, [*inputs, *self.closure(ctx)] if self.reads or self.captures else inputs)
        if self.overwrites:
            pass_on_marks(ctx, self.overwrites, inputs)
        return self.commit(ctx, outputs) if self.writes else outputs

    def closure(self, ctx: CallsFunctions) -> list[Handle]:
        """The graph's inputs after the parameters, as they are now."""
        if ctx.is_tracing or ctx.base() is not ctx:
            seen = self._cells_behind_results
            return self.captures + [read_with_mark(ctx, x) if x in seen else ctx.read(x) for x in self.reads]
        return [*self.captures, *map(ctx.read, self.reads)]

    @functools.cached_property
    def _cells_behind_results(self) -> set[StateCell]:
        graph = self.graph
        slots = graph.inputs_of(graph.outputs[: len(self.result_specs)]) if self.reads else ()
        return {cell for at, cell in enumerate(self.reads, len(graph.input_specs) - len(self.reads)) if at in slots}

    def exclusively(self, action: Callable[[], _T]) -> _T:
        """Runs `action`, which goes from `closure` to `commit`, so that no other thread's update is lost."""
        return UPDATING.run(action) if self.changes_variables else action()

    def commit(self, ctx: CallsFunctions, outputs: Sequence[Handle]) -> Sequence[Handle]:
        """Assigns the cells their part of the graph's outputs, and returns the rest."""
        if not self.writes:
            return outputs
        count = len(outputs) - len(self.writes)
        ctx.assign_all(self.writes, outputs[count:])
        return outputs[:count]

    def _repr_svg_(self) -> str:
        return function_svg(self)

    def __str__(self) -> str:
        return "\n    ".join([f"function {self.name}:", *self.graph.lines(self.op_names)])


def with_shared_closure(functions: Sequence[GraphFunction]) -> list[GraphFunction]:
    """The functions, each made to capture, read and write all that any of them does, in one order."""
    captures = list({x.id: x for function in functions for x in function.captures}.values())
    reads = list({cell: None for function in functions for cell in function.reads})
    writes = sorted({cell: None for f in functions for cell in f.writes}, key=lambda cell: cell is not FAILURE)
    overwrites = [overwrite for function in functions for overwrite in function.overwrites]
    shared = []
    for function in functions:
        graph, count = function.graph, len(function.parameter_specs)
        own: list[Handle | StateCell] = [*function.captures, *function.reads]
        slots = {x.id: slot for slot, x in enumerate(own, count)}
        closure: list[Handle | StateCell] = [*captures, *reads]
        # Slots below zero are new, for what only the others use.
        inputs = [*enumerate(function.parameter_specs), *[(slots.setdefault(x.id, ~x.id), x.spec) for x in closure]]
        results = graph.outputs[: len(function.result_specs)]
        written = dict(zip(function.writes, graph.outputs[len(results) :], strict=True))
        graph = make_graph(inputs, graph.nodes, [*results, *[written.get(cell, slots[cell.id]) for cell in writes]])
        shared.append(GraphFunction(function.name, graph, captures, reads, writes, function.op_names, overwrites))
    return shared
