"""The rule of `Scan`: the loop again, keeping what each step's rules need, and then a loop the other way.

The second forward loop names the first in `extends`, so where both are in one program only it is run.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph, graphs_in, make_graph, needed_nodes
from unified_api.core.handle import Handle
from unified_api.core.op import STOP_GRADIENT, Op, op_of
from unified_api.core.spec import spec_of
from unified_api.ops.convert import cast_handle
from unified_api.ops.tensor import box
from unified_api.tape.mask_needs import BLANKING, GRADIENT, MASK, Need, risk_behind, risk_in
from unified_api.tape.masks import padded_shape
from unified_api.tape.nested import (
    CARRIES_GRAPHS,
    MaskShapes,
    flat_pullback,
    mask_of_shape,
    or_zeros,
    per_slice,
    replaying,
    seed_specs,
    taped,
    trace_pure,
    unflattened,
)
from unified_api.tape.registry import ForwardOperation, GradientRegistry, Gradients, WithMasks, default_registry, rule
from unified_api.tape.rules.shared import Backward
from unified_api.tape.selection import chosen

_Item = TypeVar("_Item")


@rule("Scan", CARRIES_GRAPHS)
def scan(op: ForwardOperation) -> Backward:
    forward, inputs, registry = op_of("Scan", **op.attrs), [x.handle for x in op.inputs], op.registry
    return WithMasks(lambda *arriving: _ScanGradient(forward, inputs, registry, *arriving).run())


class LoopGradient:
    """What the backward pass of any loop settles first: which parts of the state matter, and which have masks."""

    def __init__(
        self,
        body: Graph,
        carry_count: int,
        inputs: Sequence[Handle],
        registry: GradientRegistry | None,
        need: Need,
        gradients: Gradients,
        masks: Gradients,
    ) -> None:
        self.ctx = current_context()
        self.body, self.carry_end, self.xs_end = body, carry_count, carry_count
        self.inputs, self.gradients, self.registry = inputs, gradients, registry
        self.needed, self.present = self._active(need, [g is not None for g in gradients])
        end = self.carry_end
        self.masks = [*masks[:end], *per_slice(gradients[end:], masks[end:])]
        # Behind the state lie the earlier steps, and all that is behind those.
        risk = max(risk_in(self.body), *map(risk_behind, need))
        self.need = [
            (GRADIENT + MASK * risk if at < end else need[at]) | BLANKING if is_needed else 0
            for at, is_needed in enumerate(self.needed)
        ]
        self.shapes: MaskShapes = [None] * len(inputs)
        for at, (g, mask, spec) in enumerate(zip(gradients[:end], masks, self.body.input_specs, strict=False)):
            if risk and self.needed[at] and (g is None or mask is not None):
                self.shapes[at] = padded_shape(box(mask), spec.ndim) if mask else (1,) * spec.ndim

    def _active(self, needed: Need, present: Sequence[bool]) -> tuple[list[bool], list[bool]]:
        """Over all the steps, a part of the carry matters if a source reaches it and it reaches a target."""
        body, carries = self.body, range(self.carry_end)
        inexact = {at for at, spec in enumerate(body.input_specs) if spec.is_inexact}
        reads = _differentiable_inputs(body, self.registry or default_registry())
        reached = {at for at, need in enumerate(needed) if need}
        reaching = {at for at, is_present in enumerate(present) if is_present}
        for _ in carries:
            reached |= {at for at in carries if reads[at] & reached}
            reaching |= {at for at in carries if any(at in reads[output] for output in reaching)}
        active = [at in reached & reaching & inexact for at in carries]
        used = set().union(*[reads[output] for output in reaching])
        others = [bool(needed[at]) and at in used for at in range(self.carry_end, len(needed))]
        return active + others, [*active, *present[self.carry_end :]]

    def starts(self) -> tuple[list[Handle], list[Handle], list[Handle]]:
        """What a backward loop starts from: the state's gradients, their masks, and a zero for each constant."""
        end, specs = self.carry_end, self.body.input_specs
        carry = [or_zeros(self.gradients[at], specs[at]) for at in range(end) if self.needed[at]]
        state = zip(self.gradients, self.masks, self.shapes[:end], strict=False)
        masks = [mask_of_shape(mask, shape, g is not None) for g, mask, shape in state if shape is not None]
        constants = chosen(specs[self.xs_end :], self.needed[self.xs_end :])
        return carry, masks, [or_zeros(None, spec_of(s.shape, dtypes.accumulator_of(s.dtype))) for s in constants]


def _differentiable_inputs(graph: Graph, registry: GradientRegistry) -> list[set[int]]:
    """For each output, the inputs that its gradient can reach."""
    reads = [{at} if spec.is_inexact else set() for at, spec in enumerate(graph.input_specs)]
    for signature, inputs, _ in graph.nodes:
        op, found = signature.op, registry.find(signature.op.type)
        if op.type == "Cond":
            branches = zip(*[_differentiable_inputs(branch, registry) for branch in graphs_in(op)], strict=True)
            reads += [set().union(*[reads[inputs[1 + at]] for at in one | other]) for one, other in branches]
            continue
        every = set() if found and found.factory is None else set().union(*[reads[slot] for slot in inputs])
        reads += [every if spec.is_inexact else set() for spec in signature.output_specs]
    return [reads[slot] for slot in graph.outputs]


class _ScanGradient(LoopGradient):
    def __init__(self, op: Op, *others: Any) -> None:
        super().__init__(op.attrs["body"], op.attrs["carry_count"], *others)
        self.op = op
        self.xs_end += op.attrs["xs_count"]

    def run(self) -> tuple[Gradients, Gradients]:
        if not any(self.needed):
            return [None] * len(self.inputs), [None] * len(self.inputs)
        while True:
            # The masks of the state grow until a step gives them in the shapes in which it takes them.
            carried = self.shapes[: self.carry_end]
            stacked = [None if mask is None else mask.spec.shape[1:] for mask in self.masks[self.carry_end :]]
            forward, backward = self._split([*carried, *stacked])
            if carried == self.shapes[: self.carry_end]:
                residuals = self._residuals(forward, backward)
                return backward.exclusively(functools.partial(self._run_backwards, backward, residuals))

    def _split(self, given: MaskShapes) -> tuple[GraphFunction, GraphFunction]:
        """One step's backward function, and a forward one that also returns what that captured."""
        body, found = self.body, []

        def forward(ctx: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
            outputs, pullback = taped(replaying(body), values, self.need, self.registry)
            model = flat_pullback(pullback, body.input_specs, self.present, given, self.shapes)
            found.append(ctx.trace(model, seed_specs(body, self.present, given), "backward"))
            return [*outputs, *[x for x in found[0].captures if not x.is_concrete]]

        return trace_pure(forward, body.input_specs, "forward"), found[0]

    def _residuals(self, forward: GraphFunction, backward: GraphFunction) -> list[tuple[Handle, bool]]:
        """For each value that `backward` captured: its value, and whether that is one per step."""
        graph, inputs = forward.graph, [*self.inputs, *forward.closure(self.ctx)]
        own, slots = graph.outputs[: len(self.body.outputs)], graph.outputs[len(self.body.outputs) :]
        copied = {node.outputs[0]: node.inputs[0] for node in graph.nodes if node.signature.op.type == "Identity"}
        origins = []
        for slot in slots:
            while slot in copied:
                slot = copied[slot]
            origins.append(slot)
        values = {slot: (inputs[slot], True) for slot in origins if self.carry_end <= slot < self.xs_end}
        # What is the same at every step, such as a transposed weight, is computed once, outside.
        fixed = [slot for slot in origins if min(graph.inputs_of([slot]), default=self.xs_end) >= self.xs_end]
        values.update(zip(fixed, [(x, False) for x in _part(graph, fixed).replay(self.ctx, inputs)], strict=True))
        varying = list(dict.fromkeys(slot for slot in origins if slot not in values))
        if varying:
            outputs = self.ctx.run(self.op.with_attrs(body=_part(graph, [*own, *varying]), extends=self.op), inputs)
            values.update(zip(varying, [(x, True) for x in outputs[len(own) :]], strict=True))
        traced = iter(origins)
        captured = [(x, False) if x.is_concrete else values[next(traced)] for x in backward.captures]
        return captured

    def _run_backwards(
        self, backward: GraphFunction, residuals: Sequence[tuple[Handle, bool]]
    ) -> tuple[Gradients, Gradients]:
        carry_end, xs_end, needed = self.carry_end, self.xs_end, self.needed
        carry, carry_masks, sums = self.starts()
        ys, ys_masks = (list(filter(None, values[carry_end:])) for values in (self.gradients, self.masks))
        stacked = [x for x, is_stacked in residuals if is_stacked]
        fixed = [x for x, is_stacked in residuals if not is_stacked]
        xs_count = sum(needed[carry_end:xs_end])
        # The variables that a custom gradient in the body changes go from step to step.
        changed, unchanged = backward.writes, [cell for cell in backward.reads if cell not in backward.writes]
        state = [self.ctx.run(STOP_GRADIENT, [self.ctx.read(cell)])[0] for cell in changed]
        fixed += map(self.ctx.read, unchanged)

        def step(ctx: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
            parts = cut(values, *map(len, (state, carry, carry_masks, sums, ys, ys_masks, stacked)))
            before, own, own_masks, totals, of_ys, masks, sliced, whole = parts
            kept = [(sliced if is_stacked else whole).pop(0) for _, is_stacked in residuals]
            kept += map(dict(zip([*changed, *unchanged], [*before, *whole], strict=True)).__getitem__, backward.reads)
            outputs = backward.graph.replay(ctx, [*own, *of_ys, *own_masks, *masks, *kept])
            found, after = cut(outputs, len(backward.result_specs))
            own, of_xs, terms, own_masks, masks = cut(found, len(carry), xs_count, len(sums), len(carry_masks))
            pairs = zip(totals, terms, strict=True)
            totals = [ctx.run(op_of("Add"), (total, cast_handle(term, total.dtype)))[0] for total, term in pairs]
            return [*after, *own, *own_masks, *totals, *of_xs, *masks]

        start, sequences = [*state, *carry, *carry_masks, *sums], [*ys, *ys_masks, *stacked]
        slices = [spec_of(x.spec.shape[1:], x.dtype) for x in sequences]
        body = self.ctx.trace(step, [*[x.spec for x in start], *slices, *[x.spec for x in fixed]]).graph
        reverse = not self.op.attrs.get("reverse", False)
        op = self.op.with_attrs(body=body, carry_count=len(start), xs_count=len(slices), reverse=reverse, extends=None)
        after, found = cut(self.ctx.run(op, [*start, *sequences, *fixed]), len(state))
        backward.commit(self.ctx, after)
        # A constant gets a mask for each step, which the backward loop joins.
        own, own_masks, totals, of_xs, masks = cut(found, len(carry), len(carry_masks), len(sums), xs_count)
        return unflattened([*own, *of_xs, *totals, *own_masks, *masks], needed, self.shapes)


def cut(values: Sequence[_Item], *counts: int) -> list[list[_Item]]:
    """Runs of these lengths, and then the rest."""
    return [list(values[start:end]) for start, end in pairwise([0, *accumulate(counts), len(values)])]


def _part(graph: Graph, outputs: Sequence[int]) -> Graph:
    return make_graph(list(enumerate(graph.input_specs)), needed_nodes(graph.nodes, outputs)[0], outputs)
