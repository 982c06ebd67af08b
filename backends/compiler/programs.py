"""Runs a graph on arrays: as one compiled program, or op by op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.backends.compiler.executable import Executable
from unified_api.backends.compiler.options import compiler_options
from unified_api.backends.compiler.rewrites import rewritten
from unified_api.backends.compiler.signatures import is_wide
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.kernels.lowering import lower
from unified_api.core.graph import Graph

Runner = Callable[[Sequence[Any]], Sequence[Any]]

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


def run_singly(graph: Graph, arrays: Sequence[Any], *, salvage: bool = False) -> list[Any]:
    """Runs each op on its own executable. With `salvage`, an error becomes the value of what depends on it."""
    values = list(arrays)
    signature: Any
    for (signature, slots, results), expired in zip(graph.nodes, graph.last_uses(), strict=True):
        inputs = [values[slot] for slot in slots]
        executable = signature.executable or signature.compiled()
        values += _attempt(executable, inputs, len(results)) if salvage else executable.run(inputs)
        for slot in expired:
            values[slot] = None
    counters.ops_single += len(graph.nodes)
    return [values[slot] for slot in graph.outputs]


def _attempt(executable: Executable, inputs: Sequence[Any], output_count: int) -> Sequence[Any]:
    failures = [value for value in inputs if isinstance(value, Exception)]
    try:
        return failures[:1] * output_count if failures else executable.run(inputs)
    except Exception as error:
        return [error] * output_count
