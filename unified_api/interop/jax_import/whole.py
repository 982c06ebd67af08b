"""A whole jaxpr as a graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from unified_api.backends.jax_interop.bridge import Source, as_one_function
from unified_api.backends.jax_interop.jaxprs import Closed, spec_of_variable
from unified_api.compiling.recording import GraphWithLines
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.graph import Graph, Node, graphs_in
from unified_api.core.handle import Handle
from unified_api.core.source_lines import SourceLine
from unified_api.interop.jax_import.building import Builder, run_multiple
from unified_api.interop.jax_import.discarded import has_backward_pass
from unified_api.interop.jax_import.table import NotPlainError, import_jaxpr


class Imported(NamedTuple):
    """The graph's inputs are those of the jaxpr, and then `constants`."""

    graph: Graph
    constants: list[Handle]
    # For a custom rule: whether JAX took a gradient inside it.
    has_backward_pass: bool = False

    def replay(self, ctx: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
        return self.graph.replay(ctx, [*inputs, *self.constants])


def import_whole(
    closed: Closed,
    name: str,
    *,
    is_wide: bool,
    opaque: bool = False,
    line: SourceLine | None = None,
    tangent_count: int = 0,
    is_rule: bool = False,
    source: Source | None = None,
) -> Imported:
    """For a `custom_jvp` rule, the last `tangent_count` inputs are tangents. For `source`, see `as_one_function`."""
    building = Builder(current_context().root(), line, is_wide=is_wide)
    building.follows_masks = is_rule and not tangent_count and has_backward_pass(closed.jaxpr)

    def body(inputs: Sequence[Handle]) -> Sequence[Handle]:
        building.tangents.update(x.id for x in inputs[len(inputs) - tangent_count :])
        if not opaque:
            try:
                return import_jaxpr(closed, inputs)
            except NotPlainError:
                pass
        pairs = zip(closed.constants, closed.jaxpr.constvars, strict=True)
        constants = [building.known(value, spec_of_variable(variable)) for value, variable in pairs]
        op_type = "JaxEffect" if closed.jaxpr.effects and not opaque else "JaxFunction"
        return run_multiple(op_type, *constants, *inputs, function=as_one_function(closed, name, source))

    (graph,), constants = building.graphs([body], [spec_of_variable(x) for x in closed.jaxpr.invars])
    return Imported(graph, constants, building.follows_masks)


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for inner in graphs_in(node.signature.op):
            yield from all_nodes(inner)


def rules_in(graph: Graph) -> list[Any]:
    """The custom rules that an imported graph has from JAX."""
    return [
        rule for node in all_nodes(graph) if hasattr(rule := node.signature.op.attrs.get("backward"), "opaque_parts")
    ]


def inputs_closed_over(imported: Imported) -> list[int]:
    """The inputs that need a gradient from a value which a function with a custom rule closes over."""
    graph, slots = imported.graph, set[int]()
    for node in reversed(graph.nodes):
        equation = getattr(node.signature.op.attrs.get("backward"), "equation", None)
        if equation is not None:
            slots.update(_differentiated(node)[: equation.params.get("num_consts", 0)])
        if any(slot in slots and graph.slot_specs[slot].is_inexact for slot in node.outputs):
            slots.update(_differentiated(node))
    return [at for at in range(len(graph.input_specs) - len(imported.constants)) if at in slots]


def opaque_parts(graph: Graph, inputs: range) -> Iterator[str]:
    """The ops that JAX differentiates, of those on a gradient's way from the outputs to these inputs."""
    assert isinstance(graph, GraphWithLines)
    floating = {slot for slot, spec in enumerate(graph.slot_specs) if spec.is_inexact}
    reached, needed = floating.intersection(inputs), set(graph.outputs)
    for node in graph.nodes:
        if not reached.isdisjoint(_differentiated(node)):
            reached.update(floating.intersection(node.outputs))
    on_the_way = []
    for node, caller in zip(graph.nodes[::-1], graph.callers[::-1], strict=True):
        if reached.intersection(needed.intersection(node.outputs)):
            needed.update(_differentiated(node))
            on_the_way.append((node.signature.op, caller and caller.__code__))
    for op, code in on_the_way[::-1]:
        place, rule = f" at {code.co_filename}:{code.co_firstlineno}" if code else "", op.attrs.get("backward")
        if op.type in ("JaxFunction", "JaxEffect"):
            yield f"{op.attrs['function']}{place}"
        elif rule is not None and hasattr(rule, "opaque_parts"):
            yield from rule.opaque_parts(place)
        for inner in graphs_in(op):
            yield from opaque_parts(inner, range(len(inner.input_specs)))


def _differentiated(node: Node) -> Sequence[int]:
    kind = node.signature.op.type
    return () if kind == "StopGradient" else node.inputs[len(node.outputs) * (kind == "CustomGradient") :]
