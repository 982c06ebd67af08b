"""An imported graph under `ua.autocast`.

JAX code spells a softmax or a normalisation in exponentials and sums, which nothing tells from any others. So only
the products are narrowed, and every other op gets its inputs in the dtypes that the code was traced with.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.core.context import AbstractContext, current_context
from unified_api.core.dtypes import DType
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import Op
from unified_api.core.precision import PRECISION
from unified_api.ops.autocasting import NARROWED, Casts, active_casts
from unified_api.ops.convert import cast_handle, widened
from unified_api.ops.tensor import Tensor

_PRODUCTS = frozenset({"BatchMatMul", "Conv", "Einsum"})
# An imported product is laid out by these, and stays narrow through them.
_LAYOUTS = frozenset({"Identity", "Reshape", "Transpose"})


def wide_argument(leaf: Any) -> Any:
    """What `autocast` has narrowed goes into JAX code as float32, or a loss written there would have 16 bits."""
    casts = active_casts()
    return widened(leaf) if casts is not None and type(leaf) is Tensor and leaf.dtype is casts.dtype else leaf


def replay_narrowed(graph: Graph, inputs: Sequence[Handle], casts: Casts, narrow_results: int) -> list[Handle]:
    """Runs the graph in the current context. Outputs after the first `narrow_results` have their traced dtypes."""
    narrowing = _Narrowing(current_context(), casts)
    outputs = graph.replay(narrowing, inputs)
    return [*outputs[:narrow_results], *map(narrowing.as_traced, outputs[narrow_results:])]


class _Narrowing:
    def __init__(self, ctx: AbstractContext, casts: Casts) -> None:
        self._ctx, self._casts, self.trace = ctx, casts, ctx.trace
        # By id, the dtype that the graph has for each value that is narrow here.
        self._traced: dict[int, DType] = {}
        self._made: set[int] = set()
        self._weights: list[Handle] = []

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if op.type in _PRODUCTS and inputs[0].dtype in NARROWED and op.attrs.get(PRECISION) != "highest":
            operands = [self._casts.of(x) for x in inputs]
            # The casts of the graph's own inputs stay alive, to be found again.
            self._weights += [cast for x, cast in zip(inputs, operands, strict=True) if x.id not in self._made]
        elif op.type in _LAYOUTS:
            operands = list(inputs)
        else:
            op, operands = self._with_narrowed_graphs(op), list(map(self.as_traced, inputs))
        outputs = self._ctx.run(op, operands)
        self._made.update(y.id for y in outputs)
        if op.type in _PRODUCTS or op.type in _LAYOUTS:
            self._traced[outputs[0].id] = self._traced.get(inputs[0].id, inputs[0].dtype)
        return outputs

    def as_traced(self, x: Handle) -> Handle:
        return cast_handle(x, self._traced[x.id]) if x.id in self._traced else x

    def _with_narrowed_graphs(self, op: Op) -> Op:
        graphs = {name: self._narrowed(value) for name, value in op.attrs.items() if isinstance(value, Graph)}
        return op.with_attrs(**graphs) if graphs else op

    def _narrowed(self, graph: Graph) -> Graph:
        key = ("autocast", self._casts.dtype)
        if key not in graph.derived:
            casts = Casts(self._casts.dtype)
            graph.derived[key] = self.trace(lambda _, xs: replay_narrowed(graph, xs, casts, 0), graph.input_specs).graph
        found: Graph = graph.derived[key]
        return found
