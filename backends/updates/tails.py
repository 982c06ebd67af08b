"""Takes off a graph's end the ops that would make or copy a large array for the sake of a few rows.

The rest runs as a program. The tail is then run op by op, so that it is deferred as it would be without the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from unified_api.backends.queueing.handles import OWN_HANDLES
from unified_api.backends.updates import deferred
from unified_api.core.graph import Graph, Node, make_graph
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY


class Split(NamedTuple):
    head: Graph
    # Its inputs are the whole graph's, and then the head's outputs.
    tail: Graph

    def run(self, ctx: Any, run_head: Callable[..., Sequence[Handle]], inputs: Sequence[Handle]) -> Sequence[Handle]:
        values = [*inputs, *(run_head(self.head, inputs) if self.head.outputs or self.head.nodes else ())]
        for signature, slots, _ in self.tail.nodes:
            op, operands = signature.op, [values[slot] for slot in slots]
            if op.type in deferred.OP_TYPES:
                operands = list(map(deferred.whole, operands))
            # As in the program, an index out of range spoils the result and does not raise.
            is_own = op.type in deferred.OP_TYPES and OWN_HANDLES.issuperset(map(type, operands))
            found = deferred.try_to_defer(ctx, op, operands, checks=False) if is_own else None
            values += [found] if found else ctx.run(op, operands)
        return [values[slot] for slot in self.tail.outputs]


def split_of(graph: Graph) -> Split | None:
    derived = graph.derived
    if "tail" not in derived:
        derived["tail"] = _split(graph)
    found: Split | None = derived.get("tail")
    return found


def _split(graph: Graph) -> Split | None:
    if not any(node.signature.op.type in deferred.OP_TYPES for node in graph.nodes):
        return None
    graph = _without_copies_of_inputs(graph)
    allowed = set(graph.nodes)
    while tail := _tail_among(graph, allowed):
        read_by_head = {slot for node in graph.nodes if node not in tail for slot in node.inputs}
        needed_whole = {node for node in tail if not read_by_head.isdisjoint(node.outputs)}
        if not needed_whole:
            break
        allowed -= needed_whole
    else:
        return None
    inputs = list(enumerate(graph.input_specs))
    made = {slot for node in tail for slot in node.outputs}
    used = dict.fromkeys([*graph.outputs, *(slot for node in tail for slot in node.inputs)])
    between = [slot for slot in used if slot not in made and slot >= len(inputs)]
    head = make_graph(inputs, [node for node in graph.nodes if node not in tail], between)
    inputs += [(slot, graph.slot_specs[slot]) for slot in between]
    return Split(head, make_graph(inputs, list(tail), graph.outputs))


def _without_copies_of_inputs(graph: Graph) -> Graph:
    """A tape reads a copy of each variable, and what is done to that is done to an input."""
    originals, nodes = {slot: slot for slot in range(len(graph.input_specs))}, []
    for signature, inputs, outputs in graph.nodes:
        nodes.append(Node(signature, tuple([originals.get(slot, slot) for slot in inputs]), outputs))
        if signature.op is IDENTITY and inputs[0] in originals:
            originals[outputs[0]] = originals[inputs[0]]
    return make_graph(list(enumerate(graph.input_specs)), nodes, graph.outputs)


def _tail_among(graph: Graph, allowed: set[Node]) -> dict[Node, None]:
    """The nodes whose results would be deferred, in order."""
    rows: set[int] = set()
    written: set[int] = set()
    tail: dict[Node, None] = {}
    for node in graph.nodes:
        signature: Any
        signature, inputs, outputs = node
        op = signature.op
        if node not in allowed or not (tail or op.type in deferred.OP_TYPES) or len(outputs) != 1:
            continue
        specs = signature.input_specs
        is_given = [slot < len(graph.input_specs) or slot in written for slot in inputs]
        is_rows = [slot in rows for slot in inputs]
        if signature.forwards:
            source = inputs[signature.forwards[0]]
            found = rows if source in rows else written if source in written else None
        elif deferred.rows_addressing(op, specs) or _keeps_rows(op.type, is_rows, specs):
            found = rows
        elif op.type in ("Add", "Sub") and specs[0] is specs[1]:
            found = (
                written if (is_given[0] and is_rows[1]) or (op.type == "Add" and is_given[1] and is_rows[0]) else None
            )
        else:
            found = written if deferred.is_large_write(op, specs) and is_given[0] else None
        if found is not None:
            found.add(outputs[0])
            tail[node] = None
    return tail


def _keeps_rows(op_type: str, is_rows: Sequence[bool], specs: Sequence[Any]) -> bool:
    if op_type in ("Neg", "Add", "Sub"):
        return all(is_rows)
    if op_type in ("Mul", "Div") and is_rows[0]:
        return not specs[1].ndim
    return op_type == "Mul" and is_rows[1] and not specs[0].ndim
