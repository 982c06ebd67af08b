"""Differentiating from inside a rule: for ops that carry a graph, by a tape of their own with the same rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.cell import FAILURE
from unified_api.core.context import AbstractContext, Model, current_context, use_context
from unified_api.core.errors import UnimplementedError
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph, make_graph
from unified_api.core.handle import Handle, literal
from unified_api.core.op import IDENTITY
from unified_api.core.spec import Shape, Spec, spec_of
from unified_api.ops.creation import zeros
from unified_api.ops.manipulation import broadcast_to
from unified_api.ops.tensor import box
from unified_api.tape.care import careful_flows, careful_needs, total
from unified_api.tape.context import TapeContext
from unified_api.tape.mask_needs import BLANKING, risk_behind, risk_in_graphs
from unified_api.tape.masking import Discards, Masking
from unified_api.tape.masks import padded_shape
from unified_api.tape.registry import GradientRegistry, Gradients, on_trial
from unified_api.tape.selection import chosen, spread
from unified_api.tape.tape import Tape

# For each input or output of a graph, the shape of its mask, or None if it has none.
MaskShapes: TypeAlias = list[Shape | None]
# Whether such an op discards anything is found out by its rule, which takes and gives masks.
CARRIES_GRAPHS = Masking(None, risk_in_graphs, Discards.ANYTHING)


def or_zeros(gradient: Handle | None, spec: Spec) -> Handle:
    return gradient or zeros(spec.shape, dtype=spec.dtype).handle


class Pullback:
    """From the gradients of a taped model's outputs to those of its needed inputs."""

    def __init__(self, tape: Tape, inputs: Sequence[Handle], need: Sequence[int], outputs: Sequence[Handle]) -> None:
        self.tape, self.need, self.outputs = tape, need, outputs
        self.sources = chosen(inputs, need)

    def __call__(self, ctx: AbstractContext, gradients: Gradients) -> Gradients:
        present = [g is not None for g in gradients]
        found = self.tape.compute_gradient(ctx, chosen(self.outputs, present), self.sources, chosen(gradients, present))
        return spread(found, self.need)

    def with_masks(self, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        """Runs in the current context, as a part of the backward pass that the need comes from."""
        ctx, risks = current_context(), [risk_behind(need) for need in self.need if need]
        used = [g is not None and y.id in self.tape.nodes for g, y in zip(gradients, self.outputs, strict=True)]
        request = self.tape.request(chosen(self.outputs, used), self.sources, chosen(gradients, used))
        # Outside a trace, a pass that no mask enters or leaves can try the plain way for itself.
        selects = any(risks) and any(plan.masking.discards for plan in request.plans())
        if on_trial.get() or not (any(masks) or selects or ctx.is_tracing):
            return self(ctx, gradients), [None] * len(self.need)
        masks, request.frees_stored = chosen(masks, used), True
        discards = Discards.ANYTHING if any(need & BLANKING for need in self.need) else Discards.NUMBERS
        needs = careful_needs(request, [discards if mask else 0 for mask in masks], risks)
        seeds = [(node, (g, mask, None)) for (node, _, g), mask in zip(request.targets, masks, strict=True) if g]
        flows = careful_flows(ctx, request, needs, seeds)
        found = [flow and total(ctx, flow, x.spec) for flow, x in zip(flows, self.sources, strict=True)]
        return spread(found, self.need), spread([flow and flow[1] for flow in flows], self.need)


def taped(
    model: Model, inputs: Sequence[Handle], need: Sequence[int], registry: GradientRegistry | None
) -> tuple[Sequence[Handle], Pullback]:
    """Runs `model` in the current context. Gives its outputs, and a function for the needed inputs' gradients."""
    ctx, tape = current_context(), Tape(watch_accessed_variables=False)
    # Copies, since one handle may be given for two inputs.
    own = [ctx.run(IDENTITY, (x,))[0] if is_needed else x for x, is_needed in zip(inputs, need, strict=True)]
    for source in chosen(own, need):
        tape.watch(source)
    with use_context(TapeContext(ctx, tape, registry)) as recording:
        outputs = model(recording, own)
    return outputs, Pullback(tape, own, need, outputs)


def replaying(graph: Graph) -> Model:
    """The graph as a model whose effects, such as printing, have happened already."""
    return lambda ctx, inputs: graph.replay(ctx, inputs, effects=False)


def mask_of_shape(mask: Handle | None, shape: Shape, counts: bool = True) -> Handle:
    """Where there is no mask, one by which everything `counts`, or nothing."""
    mask = mask or literal(counts, dtypes.bool_)
    return mask if mask.spec.shape == shape else broadcast_to(box(mask), shape).handle


def seed_specs(graph: Graph, present: Sequence[int], given: MaskShapes) -> list[Spec]:
    """What a backward graph takes: the present gradients of the outputs, and then their masks."""
    masks = [spec_of(shape, dtypes.bool_) for shape in given if shape is not None]
    return [*chosen(graph.output_specs, present), *masks]


def flat_pullback(
    pullback: Pullback, specs: Sequence[Spec], present: Sequence[int], given: MaskShapes, shapes: MaskShapes
) -> Model:
    """A model from what `seed_specs` lists to the needed gradients, with zeros for None, and then their masks.

    Those come in `shapes`, to which it adds what they need: branches, and the steps of a loop, must agree on them.
    """
    count, has_mask = sum(map(bool, present)), [shape is not None for shape in given]

    def backward(ctx: AbstractContext, seeds: Sequence[Handle]) -> list[Handle]:
        found, masks = pullback.with_masks(spread(seeds[:count], present), spread(seeds[count:], has_mask))
        for at, (g, mask, need) in enumerate(zip(found, masks, pullback.need, strict=True)):
            if risk_behind(need) and (g is None or mask is not None):
                least = (1,) * specs[at].ndim
                shapes[at] = np.broadcast_shapes(least, shapes[at] or (), mask.spec.shape if mask else ())
        gradients = [or_zeros(*pair) for pair in chosen(list(zip(found, specs, strict=True)), pullback.need)]
        parts = zip(found, masks, shapes, strict=True)
        return gradients + [mask_of_shape(mask, shape, g is not None) for g, mask, shape in parts if shape is not None]

    return backward


def unflattened(values: Sequence[Handle], need: Sequence[int], shapes: MaskShapes) -> tuple[Gradients, Gradients]:
    """The gradients and masks that a `flat_pullback` gave, each in the place of its input."""
    count = sum(map(bool, need))
    return spread(values[:count], need), spread(values[count:], [shape is not None for shape in shapes])


def backward_function(
    graph: Graph,
    need: Sequence[int],
    present: Sequence[int],
    given: MaskShapes,
    shapes: MaskShapes,
    registry: GradientRegistry | None,
) -> GraphFunction:
    """The `flat_pullback` of a graph, as a function that takes the graph's inputs first."""
    count = len(graph.input_specs)

    def backward(ctx: AbstractContext, values: Sequence[Handle]) -> Sequence[Handle]:
        _, pullback = taped(replaying(graph), values[:count], need, registry)
        return flat_pullback(pullback, graph.input_specs, present, given, shapes)(ctx, values[count:])

    return current_context().trace(backward, [*graph.input_specs, *seed_specs(graph, present, given)], "backward")


def per_slice(gradients: Gradients, masks: Gradients) -> Gradients:
    """The masks of stacked values, with a first axis that can be sliced as theirs is."""
    return [
        g and mask and mask_of_shape(mask, (g.spec.shape[0], *padded_shape(box(mask), g.spec.ndim)[1:]))
        for g, mask in zip(gradients, masks, strict=True)
    ]


class ChangesStateError(UnimplementedError):
    """A gradient function assigns or draws where its passes do not run one after another."""


def trace_pure(model: Model, specs: Sequence[Spec], name: str) -> GraphFunction:
    """Traces a part of a backward pass, which may read variables but has no way to change them."""
    return without_writes(current_context().trace(model, specs, name), "in this loop")


def without_writes(function: GraphFunction, where: str) -> GraphFunction:
    changed = [cell for cell in function.writes if cell is not FAILURE]
    if changed:
        raise ChangesStateError(
            f"A gradient function {where} cannot change the {changed[0]} or draw random numbers. "
            "Apply it outside, or do that in the forward pass and close over the result."
        )
    if not function.writes:
        return function
    # A loop that fails here still gives NaN.
    graph = function.graph
    graph = make_graph(list(enumerate(graph.input_specs)), graph.nodes, graph.outputs[:-1])
    return GraphFunction(function.name, graph, function.captures, function.reads, [], function.op_names)
