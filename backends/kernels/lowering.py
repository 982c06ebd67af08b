"""Turns a graph into a JAX function by running its kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from unified_api.core.graph import Graph, Node, make_graph, needed_nodes
from unified_api.core.op import PLAIN_OR_CAREFUL, Op

_overrides: ContextVar[Mapping[str, Callable[..., Sequence[Any]]] | None] = ContextVar("kernels", default=None)
# Whether the code that is being made goes into a user's JAX transform, which may differentiate it.
is_for_jax: ContextVar[bool] = ContextVar("for JAX", default=False)


@contextmanager
def kernels_replaced(overrides: Mapping[str, Callable[..., Sequence[Any]]]) -> Iterator[None]:
    """Lowers these op types by other kernels, in nested graphs too."""
    token = _overrides.set(overrides)
    try:
        yield
    finally:
        _overrides.reset(token)


def lower(graph: Graph, arrays: Sequence[Any]) -> list[Any]:
    """The graph's outputs for these JAX arrays or tracers."""
    overrides, graph = _overrides.get() or {}, with_one_pass(graph)
    extensions = _extensions(graph)
    ahead: dict[Node, Sequence[Any]] = {}
    values = list(arrays)
    for node in graph.nodes:
        outputs = ahead.pop(node, None)
        if outputs is None:
            longest = extensions.get(node, node)
            signature: Any = longest.signature
            inputs = [values[slot] for slot in node.inputs]
            override = overrides.get(signature.op.type)
            outputs = override(*inputs, **signature.op.attrs) if override else signature.compute(*inputs)
            if longest is not node:
                ahead[longest] = outputs
        values += outputs[: len(node.outputs)]
    return [values[slot] for slot in graph.outputs]


def with_one_pass(graph: Graph) -> Graph:
    """The graph with the careful one of each pair of backward passes, which is right for any input."""
    if "careful" not in graph.derived:
        graph.derived["careful"] = choosing(graph, 1)[0] if has_two_passes(graph) else None
    return graph.derived.get("careful") or graph


def has_two_passes(graph: Graph) -> bool:
    return any(node.signature.op is PLAIN_OR_CAREFUL for node in graph.nodes)


def choosing(graph: Graph, position: int, *, gives_them: bool = False) -> tuple[Graph, int]:
    """The graph with this input of each `PlainOrCareful`, and their count. With `gives_them` they are outputs too."""
    chosen: dict[int, int] = {}
    nodes = []
    for signature, inputs, outputs in graph.nodes:
        inputs = tuple([chosen.get(slot, slot) for slot in inputs])
        if signature.op is PLAIN_OR_CAREFUL:
            chosen[outputs[0]] = inputs[position]
        else:
            nodes.append(Node(signature, inputs, outputs))
    results = [*[chosen.get(slot, slot) for slot in graph.outputs], *(chosen.values() if gives_them else ())]
    return make_graph(list(enumerate(graph.input_specs)), needed_nodes(nodes, results)[0], results), len(chosen)


def _extensions(graph: Graph) -> dict[Node, Node]:
    """Pairs a node with a later one that gives the same outputs and more, so that only one is run.

    The backward pass of a loop runs the loop again to collect what it needs, and names the op it repeats
    in the attribute `extends`. XLA does not merge such loops.
    """
    if not any("extends" in node.signature.op.attrs for node in graph.nodes):
        return {}
    origins: dict[int, int] = {}
    earlier: dict[tuple[Op, tuple[int, ...]], Node] = {}
    pairs = {}
    for node in graph.nodes:
        signature: Any = node.signature
        inputs = tuple(origins.get(slot, slot) for slot in node.inputs)
        origins.update(zip(node.outputs, [inputs[at] for at in signature.forwards or ()], strict=False))
        repeated = earlier.pop((signature.op.attrs.get("extends"), inputs), None)
        if repeated is not None:
            pairs[repeated] = node
        else:
            earlier[signature.op, inputs] = node
    return pairs
