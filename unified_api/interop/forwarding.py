"""Which outputs of an imported graph are just its inputs. NNX's own transforms return every array of a model."""

from __future__ import annotations

from unified_api.core.graph import Graph


def forwarded_inputs(graph: Graph) -> list[int | None]:
    """For each output, the position of the input that it is a copy of, or None."""
    origins: dict[int, int | None] = {slot: slot for slot in range(len(graph.input_specs))}
    for signature, inputs, outputs in graph.nodes:
        op = signature.op
        positions: list[int | None] = []
        if op.type == "Identity":
            positions = [0]
        elif op.type == "Recompute":
            positions = forwarded_inputs(op.attrs["body"])
        elif op.type == "Scan":
            # A carry that stays itself, or the slices of an array, stacked again.
            carry, slices = op.attrs["carry_count"], op.attrs["xs_count"]
            for at, source in enumerate(forwarded_inputs(op.attrs["body"])):
                is_copy = source == at if at < carry else source in range(carry, carry + slices)
                positions.append(source if is_copy else None)
        for slot, source in zip(outputs, positions, strict=False):
            origins[slot] = None if source is None else origins.get(inputs[source])
    return [origins.get(slot) for slot in graph.outputs]
