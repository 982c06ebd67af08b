"""Cuts a training step in two: the part that finds the gradients, and the part that updates the weights.

The first may fail, for lack of memory or for a bad index, and changes nothing. The second can then write in place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph, make_graph, needed_nodes
from unified_api.core.op import PLAIN_OR_CAREFUL

# With fewer bytes of weights, a second copy of them costs less than the wait between the two parts does.
FEWEST_BYTES = 16 << 20
# An array below this size is not worth a thought.
SMALL_BYTES = 1 << 12


class TwoParts(NamedTuple):
    # It takes the function's inputs at `read`. If the function can fail, its last output is the code of the failure.
    gradients: Graph
    read: list[int]
    # It takes the function's inputs and the other outputs of `gradients`, and gives `cells`' values and the results.
    update: Graph
    cells: list[StateCell]


def has_large_weights(cells: Iterable[StateCell]) -> bool:
    return sum(cell.spec.nbytes for cell in cells if cell.trainable and cell.spec.is_inexact) >= FEWEST_BYTES


def in_two_parts(function: GraphFunction) -> TwoParts | None:
    """None unless the function updates large weights."""
    graph, count = function.graph, len(function.result_specs)
    if not graph.is_known or not has_large_weights(function.writes):
        return None
    written = dict(zip(function.writes, graph.outputs[count:], strict=True))
    failure = [written.pop(FAILURE)] if FAILURE in written else []
    weights = [cell for cell in written if cell.trainable and cell.spec.is_inexact]
    takes_gradients = Counter(cell.spec for cell in weights) <= Counter(function.parameter_specs)
    cut = 0 if takes_gradients else _cut(graph, {written[cell] for cell in weights})
    # Effects, checks, and the choice between two backward passes may all fail, or need a second run.
    choices = [node.outputs[0] for node in graph.nodes if node.signature.op is PLAIN_OR_CAREFUL]
    early = {*graph.nodes[:cut], *needed_nodes(graph.nodes, [*failure, *choices])[0]}
    first, second = ([node for node in graph.nodes if (node in early) == is_early] for is_early in (True, False))
    inputs, outputs = list(enumerate(graph.input_specs)), [*written.values(), *graph.outputs[:count]]
    used = {*outputs, *(slot for node in second for slot in node.inputs)}
    between = [slot for node in first for slot in node.outputs if slot in used]
    update = make_graph([*inputs, *[(slot, graph.slot_specs[slot]) for slot in between]], second, outputs)
    return TwoParts(*make_graph(inputs, first, [*between, *failure]).without_unused_inputs(), update, list(written))


def _cut(graph: Graph, new_weights: set[int]) -> int:
    """The place where the gradients are complete. Any other place would give the same values, with more memory.

    Going back from the first new weight, what later ops need shrinks to about the size of the weights. It stays so
    through ops such as clipping, until an op reads an activation, or a gradient has yet to be made.
    """
    specs, first_made = graph.slot_specs, len(graph.input_specs)
    shapes, size = {specs[slot].shape for slot in new_weights}, sum(specs[slot].nbytes for slot in new_weights)
    needed: set[int] = set()
    cut = needed_bytes = bytes_at_cut = 0
    for position, (signature, inputs, outputs) in reversed(list(enumerate(graph.nodes))):
        made, read = needed.intersection(outputs), {slot for slot in inputs if slot >= first_made} - needed
        needed ^= made | read
        needed_bytes += sum(specs[slot].nbytes for slot in read) - sum(specs[slot].nbytes for slot in made)
        copies = zip(outputs, getattr(signature, "forwards", None) or (), strict=False)
        new_weights |= {inputs[at] for slot, at in copies if slot in new_weights}
        new_weights = {slot for slot in new_weights if slot >= first_made and slot not in outputs}
        reads_activation = any(specs[slot].nbytes >= SMALL_BYTES and specs[slot].shape not in shapes for slot in read)
        if cut and (reads_activation or needed_bytes < 0.99 * bytes_at_cut):
            break
        if not new_weights and needed_bytes <= 1.05 * size:
            cut, bytes_at_cut = position, bytes_at_cut or needed_bytes
    return cut
