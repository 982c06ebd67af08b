"""The backward loop: what is done once for all rules.

It keeps to the paths from sources to targets, asks a rule only for the gradients that are needed, undoes
broadcasting, casts to each input's dtype, and sums 16-bit gradients in float32.

It also carries masks. Where `where` discards an element the gradient is zero, but the next rule may multiply
that zero by NaN. So beside a gradient goes the mask of elements that count, and each elementwise rule's
result is put to zero outside it. A zero that no selection made is left alone, and `0 * inf` stays NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, use_context
from unified_api.core.errors import InvalidArgumentError, InvalidTypeError
from unified_api.core.handle import AbstractTensorHandle, Handle, literal
from unified_api.core.op import IDENTITY, op_of
from unified_api.core.place import implicit_placement
from unified_api.core.spec import Shape, Spec
from unified_api.tape.plan import Plan, Record, records_in
from unified_api.tape.registry import GradientFunction, Gradients, Masking, TensorGradient

_ADD, _SELECT, _OR, _NOT_EQUAL = op_of("Add"), op_of("Select"), op_of("LogicalOr"), op_of("NotEqual")


@dataclass(slots=True)
class Request:
    """One backward pass over a tape's records."""

    structure: Sequence[Any]
    stored: list[Any]
    node_count: int
    # The node of each tracked target, the target, and its output gradient if one was given.
    targets: Sequence[tuple[int, Handle | StateCell, Handle | None]]
    source_nodes: tuple[int | None, ...]
    sources: Sequence[Handle | StateCell]
    frees_stored: bool = False
    has_freed: bool = False
    # `observer(record, grad_outputs, grad_inputs)` sees each step, with masks applied.
    observer: Callable[[Record, Gradients, Gradients], None] | None = None


def records_on_paths(request: Request) -> list[tuple[Record, Sequence[bool]]]:
    """The records that depend on a source, each with which of its inputs do."""
    reached = set(request.source_nodes) - {None}
    is_reached = reached.__contains__
    found: list[tuple[Record, Sequence[bool]]] = []
    for record in records_in(request.structure):
        plan, inputs, first, _ = record
        needed = tuple(map(is_reached, inputs))
        if True in needed:
            found.append((record, needed))
            reached.update(range(first, first + len(plan.output_specs)))
    return found


def connected_sources(request: Request) -> list[bool]:
    connected = {node for node, _, _ in request.targets}
    for (plan, inputs, first, _), needed in reversed(records_on_paths(request)):
        if not connected.isdisjoint(range(first, first + len(plan.output_specs))):
            connected.update(node for node, need in zip(inputs, needed, strict=True) if need and node is not None)
    return [node in connected for node in request.source_nodes]


def run_backward(ctx: AbstractContext, request: Request) -> list[Handle | None]:
    return Backward(ctx, request).run()


class Backward:
    def __init__(self, ctx: AbstractContext, request: Request) -> None:
        self.ctx = ctx
        self.request = request
        self.gradients: list[Handle | None] = [None] * request.node_count
        self.masks: dict[int, Handle] = {}
        # The nodes behind which lies a rule that a mask could keep from giving NaN.
        self.wants_mask: set[int | None] = set()

    def run(self) -> list[Handle | None]:
        with use_context(self.ctx), implicit_placement():
            totals = self.totals()
            # Rules pass handles through, so two results, or a result and a seed, may otherwise be one handle.
            return [total and self.ctx.run(IDENTITY, (total,))[0] for total in totals]

    def totals(self) -> list[Handle | None]:
        request, gradients, stored = self.request, self.gradients, self.request.stored
        steps = records_on_paths(request)
        plans = {record.plan for record, _ in steps}
        if any(plan.masking is Masking.SELECTS for plan in plans):
            self._find_where_masks_matter(steps)
        # Values are freed on the way only if no rule is likely to fail, for a failure should lose nothing.
        frees = request.has_freed = request.frees_stored and all(plan.is_repeatable for plan in plans)
        for node, target, seed in request.targets:
            self._accumulate(node, self._filled(1, target.spec) if seed is None else seed, None)
        sources = set(request.source_nodes)
        for record, needed in reversed(steps):
            plan, _, first, start = record
            incoming = []
            for node, spec in enumerate(plan.output_specs, first):
                gradient = gradients[node]
                incoming.append(gradient if gradient is None or gradient.spec is spec else self._total(node, spec))
                if node not in sources:
                    gradients[node] = None
            end = start + plan.stored_count
            if any(incoming):
                self.step(record, needed, stored[start:end], incoming)
            if frees:
                stored[start:end] = [None] * plan.stored_count
        pairs = zip(request.source_nodes, request.sources, strict=True)
        return [None if node is None else self._total(node, source.spec) for node, source in pairs]

    def _find_where_masks_matter(self, steps: Sequence[tuple[Record, Sequence[bool]]]) -> None:
        for (plan, inputs, first, _), _ in steps:
            passes_one_on = plan.masking is not Masking.OPAQUE and not self.wants_mask.isdisjoint(inputs)
            if plan.masking is Masking.ELEMENTWISE or passes_one_on:
                self.wants_mask.update(range(first, first + len(plan.output_specs)))

    def step(self, record: Record, needed: Sequence[bool], stored: list[Any], incoming: Gradients) -> None:
        """Adds what one record gives to the gradients of its inputs."""
        plan, inputs, first, _ = record
        function = plan.gradient_function(stored)
        results = list(self._apply(plan, function, needed, incoming))
        masks: Gradients = [None] * len(results)
        if self.wants_mask:
            arriving = [self.masks.pop(first + offset, None) for offset in range(len(incoming))]
            wanted = [need and node in self.wants_mask for node, need in zip(inputs, needed, strict=True)]
            if plan.masking in (Masking.ELEMENTWISE, Masking.LINEAR) and len(arriving) == 1 and arriving[0] is not None:
                masks = self._mask_elementwise(plan, arriving[0], results, wanted)
            elif any(wanted) and (plan.masking is Masking.SELECTS or (plan.masking is Masking.MOVES and any(arriving))):
                masks = self._move_masks(plan, function, incoming, arriving, wanted)
        for position, node in enumerate(inputs):
            result = results[position]
            if result is not None and node is not None and needed[position]:
                if result.spec is not plan.input_specs[position]:
                    result = results[position] = self._fitted(plan, position, result)
                self._accumulate(node, result, masks[position])
            else:
                results[position] = None
        if self.request.observer is not None:
            self.request.observer(record, incoming, results)

    def _apply(self, plan: Plan, function: GradientFunction, needed: Sequence[bool], incoming: Gradients) -> Gradients:
        if type(function) is TensorGradient:
            results = function.only(needed, incoming)
        else:
            results = function(self.ctx, incoming)
        if not plan.is_builtin:
            _check_results(plan, results)
        return results

    def _mask_elementwise(
        self, plan: Plan, mask: Handle, results: list[Handle | None], wanted: list[bool]
    ) -> Gradients:
        if plan.masking is Masking.ELEMENTWISE:
            results[:] = [g and self.ctx.run(_SELECT, (mask, g, literal(0, g.dtype)))[0] for g in results]
        pairs = zip(wanted, plan.input_specs, strict=True)
        return [self._reduced("Any", mask, spec.shape) if want else None for want, spec in pairs]

    def _move_masks(
        self,
        plan: Plan,
        function: GradientFunction,
        incoming: Gradients,
        arriving: Gradients,
        wanted: list[bool],
    ) -> Gradients:
        """Runs the rule on ones where the masks hold; an input element counts if any of them reaches it."""
        weights = [
            g and (self._filled(1, g.spec) if mask is None else self._cast(mask, g.dtype))
            for g, mask in zip(incoming, arriving, strict=True)
        ]
        moved = self._apply(plan, function, wanted, weights)
        return [
            self._reduced("Any", self.ctx.run(_NOT_EQUAL, (weight, literal(0, weight.dtype)))[0], spec.shape)
            if want and weight is not None
            else None
            for weight, want, spec in zip(moved, wanted, plan.input_specs, strict=True)
        ]

    def _accumulate(self, node: int, gradient: Handle, mask: Handle | None) -> None:
        total = self.gradients[node]
        if total is not None:
            wide = dtypes.accumulator_of(gradient.dtype)
            (gradient,) = self.ctx.run(_ADD, (self._cast(total, wide), self._cast(gradient, wide)))
            earlier = self.masks.pop(node, None)
            mask = earlier and mask and self.ctx.run(_OR, (earlier, mask))[0]
        self.gradients[node] = gradient
        if mask is not None:
            self.masks[node] = mask

    def _total(self, node: int, spec: Spec) -> Handle | None:
        total = self.gradients[node]
        return total and self._cast(total, spec.dtype)

    def _fitted(self, plan: Plan, position: int, gradient: Handle) -> Handle:
        """The gradient in the shape and dtype of the input that it is for."""
        spec, found = plan.input_specs[position], gradient.spec
        fits = found.ndim >= spec.ndim and all(
            a in (1, b) for a, b in zip(spec.shape[::-1], found.shape[::-1], strict=False)
        )
        could_broadcast = plan.is_builtin or len(plan.input_specs) > 1 or found.shape == plan.output_specs[0].shape
        if not fits or (found.shape != spec.shape and not could_broadcast):
            raise InvalidArgumentError(
                f"The rule for {plan.op.type} gave a gradient of shape {found.shape} for input {position}, "
                f"which has shape {spec.shape}; return one of that shape."
            )
        if dtypes.is_complex(found.dtype) and not dtypes.is_complex(spec.dtype):
            (gradient,) = self.ctx.run(op_of("Real"), (gradient,))
        if not gradient.spec.is_inexact:
            gradient = self._cast(gradient, spec.dtype)
        return self._cast(self._reduced("Sum", gradient, spec.shape), spec.dtype)

    def _reduced(self, reduction: str, value: Handle, shape: Shape) -> Handle:
        """Undoes broadcasting."""
        found = value.spec.shape
        if found == shape:
            return value
        extra = len(found) - len(shape)
        stretched = [extra + axis for axis, size in enumerate(shape) if size != found[extra + axis]]
        (value,) = self.ctx.run(op_of(reduction, axis=(*range(extra), *stretched)), (value,))
        return value if value.spec.shape == shape else self.ctx.run(op_of("Reshape", shape=shape), (value,))[0]

    def _cast(self, value: Handle, dtype: Any) -> Handle:
        return value if value.spec.dtype is dtype else self.ctx.run(op_of("Cast", dtype=dtype), (value,))[0]

    def _filled(self, number: int, spec: Spec) -> Handle:
        scalar = literal(number, spec.dtype)
        return self.ctx.run(op_of("BroadcastTo", shape=spec.shape), (scalar,))[0] if spec.shape else scalar


def _check_results(plan: Plan, results: Any) -> None:
    count = len(plan.input_specs)
    if not isinstance(results, tuple | list) or len(results) != count:
        raise InvalidArgumentError(
            f"The rule for {plan.op.type} must give a gradient, or None, for each of its {count} inputs; "
            f"it gave {len(results) if isinstance(results, tuple | list) else repr(results)}."
        )
    for result in results:
        if result is not None and not isinstance(result, AbstractTensorHandle):
            raise InvalidTypeError(
                f"The gradient function of {plan.op.type} must give handles; it gave a {type(result).__name__}. "
                "Return tensor.handle, or write the rule in tensors with registry.rule."
            )
