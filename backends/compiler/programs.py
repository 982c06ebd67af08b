"""Runs a graph on arrays: as one compiled program, or op by op."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.backends.compiler.executable import Executable
from unified_api.backends.compiler.options import compiler_options
from unified_api.backends.compiler.rewrites import rewritten
from unified_api.backends.compiler.signatures import is_wide
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.kernels.lowering import lower
from unified_api.core.graph import Graph

# Up to this many scalars are cheaper as arguments of their own than packed into vectors.
MOST_LOOSE_SCALARS = 4


class Program:
    """A graph as one executable. The inputs at `packed` are host scalars, sent as one vector per dtype."""

    def __init__(self, graph: Graph, name: str, packed: tuple[int, ...]) -> None:
        self.size = graph.size
        self._loose = sorted(set(range(len(graph.input_specs))).difference(packed))
        self._vectors: dict[Any, list[int]] = {}
        for position in packed:
            self._vectors.setdefault(graph.input_specs[position].dtype, []).append(position)
        function = functools.partial(self._lower, graph)
        options = compiler_options(node.signature for node in graph.nodes)
        self.executable = Executable(function, name, graph.size, is_wide(graph), options)

    def __call__(self, arrays: Sequence[Any]) -> Sequence[Any]:
        if self._vectors:
            vectors = [np.array([arrays[at] for at in positions], dtype) for dtype, positions in self._vectors.items()]
            arrays = [arrays[at] for at in self._loose] + vectors
        counters.cache_hits += self.executable.jitted is not None
        counters.ops_fused += self.size
        return self.executable.run(arrays)

    def _lower(self, graph: Graph, *arrays: Any) -> Sequence[Any]:
        inputs = dict(zip(self._loose, arrays, strict=False))
        for positions, vector in zip(self._vectors.values(), arrays[len(self._loose) :], strict=True):
            inputs.update(zip(positions, vector, strict=True))
        return tuple(lower(rewritten(graph), [inputs[position] for position in range(len(inputs))]))


def program_of(graph: Graph, name: str = "program", packed: tuple[int, ...] = ()) -> Program:
    program: Program | None = graph.derived.get(packed)
    if program is None:
        program = graph.derived[packed] = Program(graph, name, packed)
    return program


def run_kernel(signature: Any, arrays: Sequence[Any]) -> Sequence[Any]:
    """Runs an op on its own executable, and a call on those of its ops."""
    if signature.forwards:
        return [arrays[position] for position in signature.forwards]
    if signature.op.type != "Call":
        counters.ops_single += 1
        outputs: Sequence[Any] = (signature.executable or signature.compiled()).run(arrays)
        return outputs
    graph, values = signature.op.attrs["graph"], list(arrays)
    for (inner, slots, _), expired in zip(graph.nodes, graph.last_uses(), strict=True):
        values += run_kernel(inner, [values[slot] for slot in slots])
        for slot in expired:
            values[slot] = None
    return [values[slot] for slot in graph.outputs]
