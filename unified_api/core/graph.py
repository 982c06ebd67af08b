"""A pure dataflow graph: what a trace records, a queue compiles, and control flow carries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from unified_api.core.caches import Interner, on_clear
from unified_api.core.handle import Handle
from unified_api.core.op import Op, Signature
from unified_api.core.spec import Spec


class RunsOps(Protocol):
    """As much of a context as a graph needs."""

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]: ...

    def trace(self, model: Any, specs: Sequence[Spec]) -> Any: ...


class Node(NamedTuple):
    """One op. Its inputs and outputs are slots: numbers that each stand for one value."""

    signature: Signature
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Graph:
    """Ops over numbered slots: first the inputs, then each node's outputs in turn.

    A graph holds no tensor and no state. Equal graphs are one object; make them with `make_graph`.
    """

    def __init__(self, input_specs: tuple[Spec, ...], nodes: tuple[Node, ...], outputs: tuple[int, ...]) -> None:
        self.input_specs = input_specs
        self.nodes = nodes
        self.outputs = outputs
        self.slot_specs = (*input_specs, *(spec for node in nodes for spec in node.signature.output_specs))
        self.output_specs = tuple(self.slot_specs[slot] for slot in outputs)
        self.size = sum(node.signature.size for node in nodes)
        self.has_effects = any(node.signature.has_effects for node in nodes)
        self.is_known = all(spec.is_known for spec in self.slot_specs)
        # What others work out from the graph, such as its executable; it lives and dies with the graph.
        self.derived: dict[Any, Any] = {}

    def replay(self, ctx: RunsOps, inputs: Sequence[Handle], *, effects: bool = True) -> list[Handle]:
        """Runs the ops one by one in `ctx`. A backward pass leaves the effects out: they have happened."""
        values: list[Any] = list(inputs)
        for (signature, slots, _), expired in zip(self.nodes, self.last_uses(), strict=True):
            op = signature.op
            if signature.has_effects and not effects:
                if not signature.output_specs:
                    continue
                op = without_effects(ctx, op)
            values += ctx.run(op, [values[slot] for slot in slots])
            for slot in expired:
                values[slot] = None
        return [values[slot] for slot in self.outputs]

    def last_uses(self) -> list[list[int]]:
        """For each node, the slots that nothing needs after it."""
        expired: list[list[int]] | None = self.derived.get("last uses")
        if expired is None:
            expired = self.derived["last uses"] = last_uses(self.nodes, self.outputs)
        return expired

    def inputs_of(self, slots: Sequence[int]) -> set[int]:
        """The inputs on which these slots depend."""
        _, used = needed_nodes(self.nodes, slots, keep_effects=False)
        return {slot for slot in used if slot < len(self.input_specs)}

    def without_unused_inputs(self) -> tuple[Graph, list[int]]:
        """The same graph of only the inputs that it reads, and their positions."""
        read = {*self.outputs, *(slot for node in self.nodes for slot in node.inputs)}
        used = [slot for slot in range(len(self.input_specs)) if slot in read]
        return make_graph([(slot, self.input_specs[slot]) for slot in used], self.nodes, self.outputs), used

    def lines(self, names: Sequence[str] | None = None) -> Iterator[str]:
        yield "inputs " + ", ".join(f"%{slot}: {spec}" for slot, spec in enumerate(self.input_specs))
        for position, (signature, inputs, outputs) in enumerate(self.nodes):
            results = ", ".join(f"%{slot}: {self.slot_specs[slot]}" for slot in outputs)
            call = f"{signature.op}({', '.join(f'%{slot}' for slot in inputs)})"
            yield (f"{results} = {call}" if results else call) + (f"  # {names[position]}" if names else "")
            for graph in graphs_in(signature.op):
                yield from (f"    {line}" for line in graph.lines())
        yield "return " + ", ".join(f"%{slot}" for slot in self.outputs)

    def __repr__(self) -> str:
        return f"<graph of {self.size} ops>"


def graphs_in(op: Op) -> list[Graph]:
    return [value for value in op.attrs.values() if isinstance(value, Graph)]


def has_stateful_gradient(op: Op) -> bool:
    """Whether the op is, or holds, a traced custom gradient that reads or assigns variables in the backward pass."""
    if op.type == "CustomGradient" and "state" in op.attrs:
        return True
    return any(map(_holds_stateful_gradient, graphs_in(op)))


def _holds_stateful_gradient(graph: Graph) -> bool:
    found: bool | None = graph.derived.get("stateful gradient")
    if found is None:
        found = graph.derived["stateful gradient"] = any(has_stateful_gradient(x.signature.op) for x in graph.nodes)
    return found


def without_effects(ctx: RunsOps, op: Op) -> Op:
    def quiet(graph: Graph) -> Graph:
        traced: Graph = ctx.trace(lambda inner, xs: graph.replay(inner, xs, effects=False), graph.input_specs).graph
        return traced

    return op.with_attrs(**{name: quiet(value) for name, value in op.attrs.items() if isinstance(value, Graph)})


def last_uses(nodes: Sequence[Node], outputs: Sequence[int]) -> list[list[int]]:
    seen = set(outputs)
    expired = []
    for _, inputs, results in reversed(nodes):
        last = [slot for slot in dict.fromkeys((*inputs, *results)) if slot not in seen]
        seen.update(last)
        expired.append(last)
    return expired[::-1]


def needed_nodes(
    nodes: Sequence[Node], outputs: Sequence[int], *, keep_effects: bool = True
) -> tuple[list[Node], set[int]]:
    """The nodes that `outputs` or an effect depend on, and the slots in use."""
    used = set(outputs)
    kept = []
    for node in reversed(nodes):
        signature, inputs, results = node
        if not used.isdisjoint(results) or (keep_effects and signature.has_effects):
            used.update(inputs)
            kept.append(node)
    return kept[::-1], used


_graphs: Interner[Graph] = Interner(limit=128)


@on_clear
def _forget_what_was_derived() -> None:
    for graph in _graphs.living():
        graph.derived.clear()


def make_graph(inputs: Sequence[tuple[int, Spec]], nodes: Sequence[Node], outputs: Sequence[int]) -> Graph:
    """The graph of these nodes, whose slots may be numbered in any way."""
    numbers = {slot: number for number, (slot, _) in enumerate(inputs)}
    renumbered = []
    for signature, sources, results in nodes:
        first = len(numbers)
        fresh = tuple(range(first, first + len(results)))
        renumbered.append(Node(signature, tuple([numbers[slot] for slot in sources]), fresh))
        numbers.update(zip(results, fresh, strict=True))
    key = (tuple([spec for _, spec in inputs]), tuple(renumbered), tuple([numbers[slot] for slot in outputs]))
    return _graphs.get(key, lambda: Graph(*key))
