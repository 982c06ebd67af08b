"""Changes to a graph before it is compiled, where XLA would do more work than it needs to.

Like fusion, they may change rounding and nothing else.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from unified_api.backends.compiler.signatures import signature_of
from unified_api.core.graph import Graph, Node, make_graph, needed_nodes
from unified_api.core.op import Op, Signature, op_of

# Starting a matrix product takes as long as a small one does. This many small ones are worth stacking.
_FEWEST_STACKED = 4
_MOST_BYTES_OF_ONE = 1 << 15
_MOST_BYTES_STACKED = 1 << 19
# XLA computes a cheap value again in each kernel that uses it, however long the chain of ops behind it.
_MANY_USES = _LONG_CHAIN = 8

_ADD, _PACK = op_of("Add"), op_of("Pack", axis=0)


def rewritten(graph: Graph) -> Graph:
    if graph.has_effects or len(graph.nodes) < _FEWEST_STACKED:
        return graph
    for rewrite in (_stack_summed_terms, _keep_shared_values):
        builder = _Builder(graph)
        rewrite(graph, builder)
        graph = builder.finish()
    return graph


class _Builder:
    """Collects the nodes of a new graph, which has the old one's slots and some more."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._specs = list(graph.slot_specs)
        self._same_as: dict[int, int] = {}
        self._nodes: list[Node] = []

    def keep(self, node: Node) -> None:
        self._nodes.append(node._replace(inputs=self._resolved(node.inputs)))

    def add(self, op: Op, inputs: Sequence[int]) -> tuple[int, ...]:
        signature, first = signature_of(op, [self._specs[slot] for slot in inputs]), len(self._specs)
        self._specs += signature.output_specs
        outputs = tuple(range(first, len(self._specs)))
        self.keep(Node(signature, tuple(inputs), outputs))
        return outputs

    def stack(self, nodes: Sequence[Node], position: int) -> int:
        """The input at this position of each node, along a new first axis."""
        return self.add(_PACK, [node.inputs[position] for node in nodes])[0]

    def replace(self, old: int, new: int) -> None:
        self._same_as[old] = new

    def _resolved(self, slots: Sequence[int]) -> tuple[int, ...]:
        return tuple([self._same_as.get(slot, slot) for slot in slots])

    def finish(self) -> Graph:
        if not self._same_as:
            return self._graph
        outputs = self._resolved(self._graph.outputs)
        return make_graph(list(enumerate(self._graph.input_specs)), needed_nodes(self._nodes, outputs)[0], outputs)


def _uses(graph: Graph) -> Counter[int]:
    return Counter(itertools.chain(graph.outputs, *[node.inputs for node in graph.nodes]))


def _stacks_of(nodes: Sequence[Node], bytes_each: int) -> Iterator[Sequence[Node]]:
    """Runs of nodes that are worth stacking and that stay in cache; the rest are left out."""
    if 0 < bytes_each <= _MOST_BYTES_OF_ONE:
        most = _MOST_BYTES_STACKED // bytes_each
        runs = (nodes[start : start + most] for start in range(0, len(nodes), most))
        yield from (run for run in runs if len(run) >= _FEWEST_STACKED)


def _sums_over_rows(signature: Signature) -> bool:
    """Whether it is `a.T @ b`, as a weight's gradient is."""
    op, specs = signature.op, signature.input_specs
    if op.type != "BatchMatMul" or not op.attrs.get("transpose_a") or op.attrs.get("transpose_b"):
        return False
    return bool(op.attrs.get("sum_batch")) or specs[0].ndim == specs[1].ndim == 2


def _stack_summed_terms(graph: Graph, builder: _Builder) -> None:
    """A weight that is used many times has a gradient of as many products, which are one product of stacks."""
    uses = _uses(graph)
    sole_use = {slot: node for node in graph.nodes for slot in node.inputs if uses[slot] == 1}
    makers = {node.outputs[0]: node for node in graph.nodes if len(node.outputs) == 1 and node.outputs[0] in sole_use}
    terms: dict[int, list[int]] = {}
    for node in graph.nodes:
        builder.keep(node)
        if not _is_plain_sum(node):
            continue
        (total,), (left, right) = node.outputs, (terms.pop(slot, [slot]) for slot in node.inputs)
        left += right
        if total in sole_use and _is_plain_sum(sole_use[total]):
            terms[total] = left
        elif len(left) >= _FEWEST_STACKED and (fewer := _with_stacks_summed(left, makers, builder)) != left:
            while len(fewer) > 1:
                fewer[:2] = builder.add(_ADD, fewer[:2])
            builder.replace(total, fewer[0])


def _is_plain_sum(node: Node) -> bool:
    specs = node.signature.input_specs
    return node.signature.op is _ADD and specs[0] is specs[1] and specs[0].is_inexact


def _with_stacks_summed(terms: list[int], makers: dict[int, Node], builder: _Builder) -> list[int]:
    alike: dict[Signature, list[Node]] = defaultdict(list)
    for slot in terms:
        if slot in makers:
            alike[makers[slot].signature].append(makers[slot])
    totals: list[int] = []
    stacked: set[int] = set()
    for signature, nodes in alike.items():
        if _sums_over_rows(signature):
            op = signature.op.with_attrs(sum_batch=True)
            for run in _stacks_of(nodes, max(spec.nbytes for spec in signature.input_specs)):
                totals += builder.add(op, [builder.stack(run, 0), builder.stack(run, 1)])
                stacked.update(node.outputs[0] for node in run)
    return [slot for slot in terms if slot not in stacked] + totals


def _keep_shared_values(graph: Graph, builder: _Builder) -> None:
    """Or else a sum over n variables that each of their gradients needs would cost n * n, to run and to compile."""
    uses, depths = _uses(graph), [0] * len(graph.input_specs)
    for node in graph.nodes:
        builder.keep(node)
        depth = 1 + max([depths[slot] for slot in node.inputs], default=0)
        depths += [depth] * len(node.outputs)
        for slot in node.outputs:
            if depth >= _LONG_CHAIN and uses[slot] >= _MANY_USES and graph.slot_specs[slot].is_inexact:
                builder.replace(slot, builder.add(op_of("Barrier", unfused=True), [slot])[0])
                depths[slot] = 0
