"""A graph as `Call` ops, which a queue takes at the cost of one op each, and those opened up again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from unified_api.backends.compiler.signatures import signature_of
from unified_api.backends.kernels.lowering import with_one_pass
from unified_api.core.graph import Graph, Node, make_graph, needed_nodes
from unified_api.core.op import op_of
from unified_api.core.spec import Spec

# A piece is cut past this size, and at twice it for certain, so that it fits in a queue.
_PIECE_SIZE = 450


def as_calls(graph: Graph) -> Graph:
    """A graph of `Call` ops that computes the same as `graph`."""
    if len(graph.nodes) < 2:
        return graph
    calls: Graph | None = graph.derived.get("calls")
    if calls is None:
        # The choice between two backward passes is made for one program, so a graph that takes several has none.
        whole = with_one_pass(graph)
        pieces = [list(graph.nodes)] if whole is not graph and whole.size <= 2 * _PIECE_SIZE else None
        source = graph if pieces else whole
        needed_later = set(source.outputs)
        nodes = []
        for piece in reversed(pieces or list(_pieces(whole))):
            made = {slot: None for node in piece for slot in node.outputs}
            inputs = tuple({slot: None for node in piece for slot in node.inputs if slot not in made})
            outputs = tuple(slot for slot in made if slot in needed_later)
            needed_later.update(inputs)
            body = make_graph([(slot, source.slot_specs[slot]) for slot in inputs], piece, outputs)
            nodes.append(Node(signature_of(op_of("Call", graph=body), body.input_specs), inputs, outputs))
        calls = graph.derived["calls"] = make_graph(list(enumerate(graph.input_specs)), nodes[::-1], source.outputs)
    return calls


def _pieces(graph: Graph) -> Iterator[list[Node]]:
    piece: list[Node] = []
    size = 0
    for node in graph.nodes:
        # Cutting where the first op comes round again makes the pieces of a loop equal.
        recurs = bool(piece) and node.signature is piece[0].signature
        if size >= (_PIECE_SIZE if recurs else 2 * _PIECE_SIZE):
            yield piece
            piece, size = [], 0
        piece.append(node)
        size += node.signature.size
    if piece:
        yield piece


def opened_up(
    inputs: Mapping[int, Spec], nodes: Sequence[Node], outputs: Sequence[int]
) -> tuple[Graph, list[int], list[int]]:
    """The graph of these nodes, with each call replaced by its ops and each forwarding op by its input.

    Also the slots of the inputs that it reads, and which of its outputs each of `outputs` is. Both are in an
    order of the graph's own, so that the same ops give the same graph however they were grouped.
    """
    inliner = _Inliner(first_free_slot=1 + max([slot for node in nodes for slot in node.outputs], default=0))
    for node in nodes:
        inliner.add(*node)
    wanted = inliner.resolve(outputs)
    needed = needed_nodes(inliner.nodes, wanted)[0]
    slots = dict.fromkeys([*(slot for node in needed for slot in (*node.inputs, *node.outputs)), *wanted])
    read, distinct = [slot for slot in slots if slot in inputs], set(wanted)
    positions = {slot: at for at, slot in enumerate(slot for slot in slots if slot in distinct)}
    graph = make_graph([(slot, inputs[slot]) for slot in read], needed, list(positions))
    return graph, read, [positions[slot] for slot in wanted]


class _Inliner:
    def __init__(self, first_free_slot: int) -> None:
        self.nodes: list[Node] = []
        self._same_as: dict[int, int] = {}
        self._free = first_free_slot

    def resolve(self, slots: Sequence[int]) -> tuple[int, ...]:
        same_as = self._same_as
        return tuple([same_as.get(slot, slot) for slot in slots]) if same_as else tuple(slots)

    def add(self, signature: Any, inputs: Sequence[int], outputs: tuple[int, ...]) -> None:
        inputs = self.resolve(inputs)
        if signature.forwards:
            self._same_as.update(zip(outputs, [inputs[at] for at in signature.forwards], strict=True))
        elif signature.op.type == "Call":
            graph = signature.op.attrs["graph"]
            count = len(graph.slot_specs) - len(inputs)
            slots = [*inputs, *range(self._free, self._free + count)]
            self._free += count
            for node in graph.nodes:
                self.add(node.signature, [slots[s] for s in node.inputs], tuple([slots[s] for s in node.outputs]))
            self._same_as.update(zip(outputs, self.resolve([slots[s] for s in graph.outputs]), strict=True))
        else:
            self.nodes.append(Node(signature, inputs, outputs))
