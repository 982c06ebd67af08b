"""Rules of the ops that carry a graph. Each builds its backward graph with a tape, so it honours a user's rules."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.core.context import Model, current_context
from unified_api.core.function import GraphFunction, with_shared_closure
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import op_of
from unified_api.tape.mask_needs import Need
from unified_api.tape.nested import (
    CARRIES_GRAPHS,
    MaskShapes,
    Pullback,
    backward_function,
    per_slice,
    replaying,
    taped,
    unflattened,
    without_writes,
)
from unified_api.tape.registry import (
    ForwardOperation,
    GradientRegistry,
    Gradients,
    WithMasks,
    not_differentiable,
    rule,
)
from unified_api.tape.rules.shared import Backward
from unified_api.tape.selection import chosen, spread

not_differentiable("SplitRandomState")


@rule("Cond", CARRIES_GRAPHS)
def cond(op: ForwardOperation) -> Backward:
    predicate, *inputs = [x.handle for x in op.inputs]
    branches, registry = (op.attrs["if_true"], op.attrs["if_false"]), op.registry

    def backward(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        ctx, present = current_context(), [g is not None for g in gradients]
        given = [None if mask is None else mask.spec.shape for mask in masks]
        shapes: MaskShapes = [None] * len(inputs)

        def traced(branch: Graph) -> GraphFunction:
            return backward_function(branch, need[1:], present, given, shapes, registry)

        if_true, of_true, if_false = traced(branches[0]), list(shapes), traced(branches[1])
        if_true, if_false = with_shared_closure([if_true if shapes == of_true else traced(branches[0]), if_false])
        values = [predicate, *inputs, *filter(None, (*gradients, *masks))]
        branching = op_of("Cond", if_true=if_true.graph, if_false=if_false.graph)
        found = if_true.exclusively(lambda: if_true.commit(ctx, ctx.run(branching, [*values, *if_true.closure(ctx)])))
        return unflattened(found, need, [None, *shapes])

    return WithMasks(backward)


@rule("Vmap", CARRIES_GRAPHS)
def vmap(op: ForwardOperation) -> Backward:
    inputs, attrs, registry = [x.handle for x in op.inputs], op.attrs, op.registry

    def backward(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        ctx, present, masks = current_context(), [g is not None for g in gradients], per_slice(gradients, masks)
        given = [None if mask is None else mask.spec.shape[1:] for mask in masks]
        shapes: MaskShapes = [None] * len(inputs)
        function = backward_function(attrs["body"], need, present, given, shapes, registry)
        function = without_writes(function, "under vmap")
        seeds, closure = list(filter(None, (*gradients, *masks))), function.closure(ctx)
        mapped = (*attrs["mapped"], *[True] * len(seeds), *[False] * len(closure))
        # An input that was not mapped gets a gradient per example, which the backward loop sums.
        mapping = op_of("Vmap", body=function.graph, mapped=mapped, size=attrs["size"])
        return unflattened(ctx.run(mapping, [*inputs, *seeds, *closure]), need, shapes)

    return WithMasks(backward)


def _recomputed(
    model: Model, inputs: Sequence[Handle], need: Sequence[int], gradients: Gradients, registry: GradientRegistry | None
) -> tuple[Pullback, Gradients]:
    """Runs the forward pass again, but not before its gradients are there, or XLA would keep the first one."""
    values = [*inputs, *gradients]
    is_held = [x is not None and x.spec.is_inexact for x in values]
    barrier = op_of("Barrier", waiting=sum(is_held[: len(inputs)]))
    held = spread(current_context().run(barrier, [x for x in chosen(values, is_held) if x]), is_held)
    again = [late or early for late, early in zip(held, inputs, strict=False)]
    return taped(model, again, need, registry)[1], held[len(inputs) :]


def recomputing(model: Model, inputs: Sequence[Handle], registry: GradientRegistry | None) -> WithMasks:
    def backward(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        pullback, gradients = _recomputed(model, inputs, need, gradients, registry)
        return pullback.with_masks(gradients, masks)

    return WithMasks(backward)


@rule("Recompute", CARRIES_GRAPHS)
def recompute(op: ForwardOperation) -> Backward:
    return recomputing(replaying(op.attrs["body"]), [x.handle for x in op.inputs], op.registry)
