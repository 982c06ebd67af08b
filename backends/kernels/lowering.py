"""Turns a graph into a JAX function by running its kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from unified_api.core.graph import Graph, Node
from unified_api.core.op import Op

_overrides: ContextVar[Mapping[str, Callable[..., Sequence[Any]]] | None] = ContextVar("kernels", default=None)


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
    overrides = _overrides.get() or {}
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
