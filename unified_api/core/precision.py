"""The precision of matrix products, as an attribute that a scope adds to the ops it matters for.

As part of the op it is in every compile key, stays with a queued or traced op, and is there for the rule.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from unified_api.core.backend import backend
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, ContextWrapper
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.handle import Handle
from unified_api.core.op import Op, exact_op_of

PRECISION = "matmul_precision"


def without_precision(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if name != PRECISION}


class PrecisionScope(ContextWrapper):
    """Stays above the tapes, so that they record the ops as it has marked them. The innermost scope counts."""

    def __init__(self, parent: AbstractContext, precision: str) -> None:
        super().__init__(parent)
        self.precision = precision
        self.fuses = parent.fuses

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if graphs_in(op):
            op = self._with_marked_graphs(op)
        elif PRECISION not in op.attrs and backend.multiplies_matrices(op, tuple([handle.spec for handle in inputs])):
            op = _changed(op, {PRECISION: self.precision})
        return self.parent.run(op, inputs)

    def _with_marked_graphs(self, op: Op) -> Op:
        graphs = {name: self.marked(value) for name, value in op.attrs.items() if isinstance(value, Graph)}
        ops = {name: self._with_marked_graphs(value) for name, value in op.attrs.items() if isinstance(value, Op)}
        return _changed(op, {**graphs, **ops})

    def marked(self, graph: Graph) -> Graph:
        key = f"{PRECISION} {self.precision}"
        found: Graph | None = graph.derived.get(key)
        if found is None:
            function = self.trace(lambda ctx, xs: graph.replay(self.over(ctx), xs), graph.input_specs)
            found = graph.derived[key] = function.graph
        return found

    def over(self, ctx: AbstractContext) -> AbstractContext:
        return PrecisionScope(ctx, self.precision)

    def call(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return self.parent.call(self.marked(graph), inputs)

    def enqueue(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return self.parent.enqueue(self.marked(graph), inputs)

    def assign_all(self, cells: Sequence[StateCell], values: Sequence[Handle]) -> None:
        self.parent.assign_all(cells, values)

    def are_finite(self, handles: Sequence[Handle]) -> bool:
        return self.parent.are_finite(handles)

    def start_step(self) -> None:
        self.parent.start_step()

    def without_tapes(self) -> AbstractContext:
        return self.over(self.parent.without_tapes())

    def rebased(self, base: AbstractContext) -> AbstractContext:
        return self.over(self.parent.rebased(base))


def keeping_precision(wrapper: ContextWrapper) -> AbstractContext:
    """A new tape's context, with the precision scope that it was opened in lifted above it."""
    parent = wrapper.parent
    return parent.over(wrapper) if type(parent) is PrecisionScope else wrapper


def _changed(op: Op, changes: Mapping[str, Any]) -> Op:
    attrs = {**op.attrs, **changes}
    return Op(op.type, attrs, is_transient=True) if op.is_transient else exact_op_of(op.type, **attrs)
