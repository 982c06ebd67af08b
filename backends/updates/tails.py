"""Takes off a graph's end the ops that would make or copy a large array for the sake of a few rows.

The rest runs as a program. The tail is then run op by op, so that it is deferred as it would be without the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from unified_api.backends.kernels.lowering import with_one_pass
from unified_api.backends.queueing.handles import OWN_HANDLES
from unified_api.backends.updates import deferred
from unified_api.backends.updates.sparse import Outcome, outcome_of, spreads_thinly
from unified_api.core.graph import Graph, Node, make_graph
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY


class Split(NamedTuple):
    head: Graph
    # Its inputs are the whole graph's, and then the head's outputs.
    tail: Graph
    # The inputs that the head reads.
    read: Sequence[int]

    def run(self, ctx: Any, run_head: Callable[..., Sequence[Handle]], inputs: Sequence[Handle]) -> Sequence[Handle]:
        values = list(inputs)
        if self.head.outputs or self.head.nodes:
            values += run_head(self.head, [deferred.whole(inputs[at]) for at in self.read])
        for signature, slots, _ in self.tail.nodes:
            op, operands, found = signature.op, [values[slot] for slot in slots], None
            if op.type in deferred.OP_TYPES:
                # The program has checked the indices.
                operands = list(map(deferred.whole, operands))
                found = OWN_HANDLES.issuperset(map(type, operands)) and deferred.try_to_defer(ctx, op, operands)
            values += [found] if found else ctx.run(op, operands)
        return [values[slot] for slot in self.tail.outputs]


def split_of(graph: Graph, sparse: tuple[int, ...] = ()) -> Split | None:
    """`sparse` are the positions of the inputs that are."""
    key = ("tail", sparse)
    if key not in graph.derived:
        graph.derived[key] = _split(with_one_pass(graph), sparse)
    return graph.derived.get(key)


def _split(graph: Graph, sparse: tuple[int, ...]) -> Split | None:
    if not (sparse or any(node.signature.op.type in deferred.OP_TYPES for node in graph.nodes)):
        return None
    graph = _without_copies_of_inputs(graph)
    allowed = set(graph.nodes)
    while tail := _tail_among(graph, allowed, set(sparse)):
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
    head, read = make_graph(inputs, [node for node in graph.nodes if node not in tail], between).without_unused_inputs()
    inputs += [(slot, graph.slot_specs[slot]) for slot in between]
    return Split(head, make_graph(inputs, list(tail), graph.outputs), read)


def _without_copies_of_inputs(graph: Graph) -> Graph:
    """A tape reads a copy of each variable, and what is done to that is done to an input."""
    originals, nodes = {slot: slot for slot in range(len(graph.input_specs))}, []
    for signature, inputs, outputs in graph.nodes:
        nodes.append(Node(signature, tuple([originals.get(slot, slot) for slot in inputs]), outputs))
        if signature.op is IDENTITY and inputs[0] in originals:
            originals[outputs[0]] = originals[inputs[0]]
    return make_graph(list(enumerate(graph.input_specs)), nodes, graph.outputs)


def _tail_among(graph: Graph, allowed: set[Node], sparse: set[int]) -> dict[Node, None]:
    """The nodes whose results would be deferred, in order."""
    written: set[int] = set()
    tail: dict[Node, None] = {}
    for node in graph.nodes:
        signature: Any
        signature, inputs, outputs = node
        if node not in allowed or len(outputs) != 1:
            continue
        op, specs, is_sparse = signature.op, signature.input_specs, [slot in sparse for slot in inputs]
        # An array that the head computes is written anyway, so a change to it is better fused.
        is_given = [slot < len(graph.input_specs) or slot in written for slot in inputs]
        outcome = outcome_of(op, specs, is_sparse) if any(is_sparse) else None
        if signature.forwards:
            source = inputs[signature.forwards[0]]
            found = sparse if source in sparse else written if source in written else None
        elif outcome is Outcome.SPARSE or spreads_thinly(op, specs, deferred.LARGE_BYTES):
            found = sparse
        elif outcome is Outcome.WRITE or deferred.is_large_write(op, specs):
            found = written if is_given[is_sparse.index(False) if outcome else 0] else None
        else:
            found = None
        if found is not None:
            found.add(outputs[0])
            tail[node] = None
    return tail
