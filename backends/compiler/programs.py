"""Runs a graph on arrays: as one compiled program, or op by op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from unified_api.backends.compiler.executable import Executable, default_device
from unified_api.backends.compiler.options import compiler_options
from unified_api.backends.compiler.rewrites import rewritten
from unified_api.backends.compiler.signatures import is_wide, signature_of
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.kernels.lowering import choosing, has_two_passes, lower, with_one_pass
from unified_api.core.graph import Graph, Node, graphs_in, make_graph
from unified_api.core.op import op_of

# Up to this many scalars are cheaper as arguments of their own than packed into vectors.
MOST_LOOSE_SCALARS = 4
_SHORT_COST = 1e-4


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
        program = graph.derived[packed] = Program(with_one_pass(graph), name, packed)
    return program


def start(
    graph: Graph, arrays: Sequence[Any], name: str = "program", packed: tuple[int, ...] = ()
) -> tuple[Sequence[Any], Callable[[], Sequence[Any]] | None]:
    """Launches the graph, with its plain backward passes if it has a choice.

    It then gives one more output, which says whether their gradients are finite, and a function that runs the careful
    passes instead. Those are compiled only when first needed, and are used from then on.
    """
    derived = graph.derived
    if "plain" not in derived:
        derived["plain"] = _with_plain_passes(graph) if has_two_passes(graph) and not graph.has_effects else None
    plain = derived.get("plain")
    if plain is None:
        return program_of(graph, name, packed)(arrays), None
    precision = jax.default_matmul_precision.value

    def careful() -> Sequence[Any]:
        derived["plain"] = None
        with jax.default_matmul_precision(precision):
            return program_of(graph, name, packed)(arrays)

    return program_of(plain, name, packed)(arrays), careful


def _with_plain_passes(graph: Graph) -> Graph:
    plain, count = choosing(graph, 0, gives_them=True)
    check = signature_of(op_of("AllFinite"), plain.output_specs[-count:])
    verdict = Node(check, plain.outputs[-count:], (len(plain.slot_specs),))
    inputs = list(enumerate(plain.input_specs))
    return make_graph(inputs, [*plain.nodes, verdict], [*plain.outputs[:-count], *verdict.outputs])


def is_long_with_checks(graph: Graph) -> bool:
    """Whether the graph may give the code of an error, and takes too long to wait for that at every call."""
    found: bool | None = graph.derived.get("long with checks")
    if found is None:
        found = graph.derived["long with checks"] = not is_short(graph) and _has_checks(graph)
    return found


def is_short(graph: Graph) -> bool:
    """Whether the graph takes about as long as launching a program and waiting for it."""
    found: bool | None = graph.derived.get("short")
    if found is None:
        signatures: list[Any] = [node.signature for node in graph.nodes]
        found = default_device().platform == "cpu" and sum([x.cost for x in signatures]) <= _SHORT_COST
        found = graph.derived["short"] = found and not any(graphs_in(x.op) for x in signatures)
    return found


def _has_checks(graph: Graph) -> bool:
    ops = {node.signature.op for node in graph.nodes}
    return any(op.type == "Require" or any(map(_has_checks, graphs_in(op))) for op in ops)


def run_kernel(signature: Any, arrays: Sequence[Any]) -> Sequence[Any]:
    """Runs an op on its own executable, and a call on those of its ops."""
    if signature.forwards:
        return [arrays[position] for position in signature.forwards]
    if signature.op.type != "Call":
        counters.ops_single += 1
        outputs: Sequence[Any] = (signature.executable or signature.compiled()).run(arrays)
        return outputs
    graph, values = with_one_pass(signature.op.attrs["graph"]), list(arrays)
    for (inner, slots, _), expired in zip(graph.nodes, graph.last_uses(), strict=True):
        values += run_kernel(inner, [values[slot] for slot in slots])
        for slot in expired:
            values[slot] = None
    return [values[slot] for slot in graph.outputs]
