"""A traced function as something to look at, and how any picture names an op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.core.diagram import Box, Diagram
from unified_api.core.graph import graphs_in
from unified_api.core.op import Op
from unified_api.core.spec import Spec


def name_of(op: Op) -> str:
    """The op's type, or the name of the user's function that it stands for."""
    return str(op.attrs["name"]) if op.type == "CustomGradient" else op.type or "an op recorded by hand"


def known_bytes(spec: Spec) -> int:
    return spec.nbytes if spec.is_known else 0


def specs_text(specs: Sequence[Spec]) -> str:
    return ", ".join(map(str, specs))


def label_of(op: Op) -> str:
    inner = sum(graph.size for graph in graphs_in(op))
    return f"{op.type} of {inner} ops" if inner and op.type != "CustomGradient" else name_of(op)


def function_svg(function: Any) -> str:
    """`function` is a `GraphFunction`."""
    graph = function.graph
    labels = [
        *[f"parameter {at}" for at in range(len(function.parameter_specs))],
        *["captured"] * len(function.captures),
        *[cell.name or "variable" for cell in function.reads],
    ]
    pairs = zip(labels, graph.input_specs, strict=True)
    boxes = [Box(label, "input", (), str(spec), known_bytes(spec), is_op=False) for label, spec in pairs]
    made_by = list(range(len(boxes)))
    for signature, inputs, outputs in graph.nodes:
        op, specs = signature.op, signature.output_specs
        attrs = ", ".join(f"{name}={value}" for name, value in op.attrs.items() if not callable(value))
        sources = [made_by[slot] for slot in inputs]
        made_by += [len(boxes)] * len(outputs)
        boxes.append(Box(label_of(op), "op", sources, specs_text(specs), sum(map(known_bytes, specs)), attrs, attrs))
    results = [made_by[slot] for slot in graph.outputs]
    count = len(function.result_specs)
    for cell, source in zip(function.writes, results[count:], strict=True):
        boxes.append(Box(f"assign {cell.name or 'variable'}", "input", [source], str(cell.spec), is_op=False))
    boxes.append(Box("return", "input", results[:count], specs_text(function.result_specs), is_op=False))
    title = f"function {function.name}: {len(graph.nodes):,} op{'s' * (len(graph.nodes) != 1)}"
    return Diagram(title, ("op", "result", "size", "attributes"), _inputs_at_first_use(boxes, len(labels))).svg()


def _inputs_at_first_use(boxes: Sequence[Box], input_count: int) -> list[Box]:
    """Short arrows read better than a bundle of them from the top."""
    order: dict[int, None] = {}
    for at in range(input_count, len(boxes)):
        order.update(dict.fromkeys([*boxes[at].inputs, at]))
    rows = [*[at for at in range(input_count) if at not in order], *order]
    row_of = {at: row for row, at in enumerate(rows)}
    for box in boxes:
        box.inputs = [row_of[at] for at in box.inputs]
    return [boxes[at] for at in rows]
