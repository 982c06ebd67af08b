"""Rules of the ops that carry something of the user's."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.core.context import current_context
from unified_api.core.errors import UnimplementedError
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph
from unified_api.core.op import op_of
from unified_api.tape.mask_following import following_zeros
from unified_api.tape.mask_needs import Need
from unified_api.tape.masking import (
    Discards,
    Masking,
    Risk,
    mixes_all,
)
from unified_api.tape.nested import or_zeros, replaying, taped
from unified_api.tape.registry import ForwardOperation, Gradients, WithMasks, not_differentiable, rule
from unified_api.tape.rules.control_flow import recomputing
from unified_api.tape.rules.shared import Backward, in_handles
from unified_api.tape.selection import spread

not_differentiable("Print")


@rule("CustomGradient", Masking(None, Risk.POLES, Discards.ANYTHING))
def custom_gradient(op: ForwardOperation) -> Backward:
    """`backward` gives the gradients of the first sources. The rest, which the function captured, get those of
    `forward`. Both are graphs in a trace, and else Python functions."""
    attrs, registry = op.attrs, op.registry
    count, split = attrs["result_count"], attrs["result_count"] + attrs["source_count"]
    backward, forward, given = attrs["backward"], attrs.get("forward"), attrs.get("given", ())
    inputs = [x.handle for x in op.inputs]
    model = attrs.get("recomputes")
    if callable(model):
        again = recomputing(model, inputs[count:split], registry).with_masks
        return WithMasks(lambda need, *arriving: _placed(again(need[count:split], *arriving), count, len(need)))
    sources, closure = inputs[count:split] if forward else [], inputs[split:]
    outputs = [y.handle for y in op.outputs]

    def declared(needed: Sequence[int], gradients: Gradients) -> Gradients:
        if backward is None:
            raise UnimplementedError(
                f"The gradient of {attrs['name']} calls itself, and was not traced to this order. "
                "Take it outside ua.function, or write the higher order without that call."
            )
        if not isinstance(backward, Graph):
            found: Gradients = backward(needed, gradients, [*outputs, *closure], registry)
            return found
        filled = [or_zeros(g, y.spec) for g, y in zip(gradients, outputs, strict=True) if y.spec.is_inexact]
        inputs = [*filled, *outputs, *closure]
        if "state" not in attrs:
            return spread(backward.replay(current_context(), inputs), given)
        # Variables are read and assigned now, as they would be by the Python that was traced.
        reads, writes = attrs["state"]
        function = GraphFunction(attrs["name"], backward, [], reads, writes, [])
        return spread(function.call_unchecked(current_context(), inputs[: -len(reads)]), given)

    def of_sources(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        own = need[count:split]
        found: tuple[Gradients, Gradients] = [None] * len(given), [None] * len(given)
        if any(own[: len(given)]):
            found = following_zeros(lambda _: declared(list(map(bool, own)), gradients), gradients, masks)
        captured = [0] * len(given) + list(own[len(given) :])
        if forward is not None and any(captured):
            model = replaying(forward) if isinstance(forward, Graph) else forward
            rest = taped(model, sources, captured, registry)[1].with_masks(gradients, masks)
            found = [*found[0], *rest[0][len(given) :]], [*found[1], *rest[1][len(given) :]]
        return _placed(found, count, len(need))

    return WithMasks(of_sources)


def _placed(found: tuple[Gradients, Gradients], start: int, count: int) -> tuple[Gradients, Gradients]:
    """Those of the sources, among all the inputs."""
    before, after = [None] * start, [None] * (count - start - len(found[0]))
    return [*before, *found[0], *after], [*before, *found[1], *after]


@rule("JaxFunction", Masking(mixes_all, Risk.POLES))
def jax_function(op: ForwardOperation) -> Backward:
    inputs, function = [x.handle for x in op.inputs], op.attrs["function"]

    def backward(needed: Sequence[bool], gradients: Gradients) -> Gradients:
        pullback = function.pullback([x.spec for x in inputs], needed, [g is not None for g in gradients])
        values = [*inputs, *[g for g in gradients if g is not None]]
        return spread(current_context().run(op_of("JaxFunction", function=pullback), values), needed)

    return in_handles(backward)
