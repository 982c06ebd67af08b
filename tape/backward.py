"""The backward loop, and its plain step: what is done once for all rules.

It keeps to the paths from sources to targets, asks a rule only for the gradients that are needed, undoes
broadcasting, casts to each input's dtype, and sums 16-bit gradients in float32.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.handle import Handle, literal
from unified_api.core.op import op_of
from unified_api.core.spec import Shape, Spec
from unified_api.ops.tensor import boxes
from unified_api.tape.plan import Plan
from unified_api.tape.record import LATER_OUTPUT, Entry, Record
from unified_api.tape.registry import Gradients, call_backward

# For each input of a record, 0 or False if its gradient is not needed. A careful pass says more: see mask_needs.py.
Need: TypeAlias = tuple[int, ...]
# `step(ctx, entry, stored, node, need, flows)` goes from the flows of a record's outputs to those of its inputs.
# In a plain pass a flow is a gradient.
Step: TypeAlias = Callable[[AbstractContext, Entry, Any, int, Need, Sequence[Any]], Sequence[Any]]
Add: TypeAlias = Callable[[AbstractContext, Any, Any], Any]

_ADD = op_of("Add")
_plan_of, _is_repeatable = itemgetter(0), attrgetter("is_repeatable")


@dataclass(slots=True)
class Request:
    """One backward pass over a tape. `entries` and `stored` are the tape's, by node."""

    entries: Sequence[Entry]
    stored: list[Any]
    watched: Collection[int]
    # The nodes to go through, in order.
    nodes: Sequence[int]
    # The node of each tracked target, the target, and its output gradient if one was given.
    targets: Sequence[tuple[int, Handle | StateCell, Handle | None]]
    source_nodes: tuple[int | None, ...]
    sources: Sequence[Handle | StateCell]
    frees_stored: bool = False
    has_freed: bool = False
    # `observer(record, grad_outputs, grad_inputs)` sees each step of a careful pass.
    observer: Callable[[Record, Gradients, Gradients], None] | None = None
    # Whether the zeros of the seeds discard their targets' elements, as those of a Jacobian's basis do.
    seeds_select: bool = False
    has_masks: bool = True
    # The need of each record that does not need the gradients of all its tracked inputs.
    needs: Mapping[int, Need] = field(default_factory=dict)

    def on_paths(self) -> Request:
        """Leaves out the records that depend on no source. Usually all that was watched is one, and there are none."""
        if type(self.nodes) is range and not set(self.source_nodes).issuperset(self.watched):
            self.nodes, self.needs = paths(self)
        return self

    def visited(self) -> Sequence[Entry]:
        entries = self.entries
        return entries if len(self.nodes) == len(entries) else [entries[node] for node in self.nodes]

    def plans(self) -> set[Plan]:
        return set(filter(None, map(_plan_of, self.visited())))

    def records(self) -> Iterator[tuple[Record, Need]]:
        for node in self.nodes:
            if (plan := self.entries[node][0]) is not None:
                yield Record(self.entries[node], self.stored[node], node), self.needs.get(node) or plan.tracked


def are_repeatable(plans: Iterable[Plan]) -> bool:
    return all(map(_is_repeatable, plans))


def propagate(
    ctx: AbstractContext,
    request: Request,
    seeds: Sequence[tuple[int, Any]],
    needs: Mapping[int, Need],
    step: Step,
    add: Add,
) -> list[Any]:
    """What flows back to each source from the seeds, or None. `ctx` must be the current context."""
    flows: dict[int, Any] = {}
    for node, seed in seeds:
        flows[node] = add(ctx, flows[node], seed) if node in flows else seed
    entries, stored, sources = request.entries, request.stored, set(request.source_nodes)
    # Values are freed on the way only if no rule is likely to fail, for a failure should lose nothing.
    frees = request.has_freed = request.frees_stored and are_repeatable(request.plans())
    for node in reversed(request.nodes):
        entry = entries[node]
        plan = entry[0]
        if plan is None:
            continue
        if plan.output_count == 1 and node not in sources:
            incoming = [flows.pop(node)] if node in flows else None
        elif flows.keys().isdisjoint(outputs := range(node, node + plan.output_count)):
            incoming = None
        else:
            incoming = [flows.get(y) if y in sources else flows.pop(y, None) for y in outputs]
        if incoming:
            at = 2
            for flow in step(ctx, entry, stored[node], node, needs.get(node) or plan.tracked, incoming):
                if flow is not None:
                    used = entry[at]
                    flows[used] = add(ctx, flows[used], flow) if used in flows else flow
                at += 1
        if frees:
            stored[node] = ()
    return [None if node is None else flows.get(node) for node in request.source_nodes]


def plain_step(
    ctx: AbstractContext, entry: Entry, stored: Any, node: int, need: Need, gradients: Gradients
) -> Gradients:
    record, only = Record(entry, stored, node), gradients[0]
    if len(gradients) > 1 or only.spec is not entry[-1]:  # type: ignore[union-attr]
        gradients = [g and cast(ctx, g, spec.dtype) for g, spec in zip(gradients, record.output_specs, strict=True)]
    rule = entry[0].bare_rule
    results = call_backward(rule(record), need, boxes(gradients)) if rule else list(record.apply(ctx, need, gradients))
    specs = 2 + len(need)
    for at, g in enumerate(results):
        if not need[at]:
            results[at] = None
        elif g is not None and g.spec is not entry[specs + at]:
            results[at] = fitted(ctx, record, at, g)
    return results


def plain_sum(ctx: AbstractContext, x: Handle, y: Handle) -> Handle:
    if x.spec is not y.spec or y.spec.dtype in dtypes.HALVES:
        wide = dtypes.accumulator_of(y.spec.dtype)
        x, y = cast(ctx, x, wide), cast(ctx, y, wide)
    return ctx.run(_ADD, (x, y))[0]


def plain_gradients(
    ctx: AbstractContext, request: Request, step: Step = plain_step, add: Add = plain_sum, as_handle: Any = None
) -> list[Handle | None]:
    """The gradient of each source, by the rules alone. `ctx` must be the current context."""
    seeds = [(node, seed or ones_for(ctx, target.spec)) for node, target, seed in request.targets]
    found: Any = propagate(ctx, request, seeds, request.needs, step, add)
    found = found if as_handle is None else map(as_handle, found)
    return [g and cast(ctx, g, x.spec.dtype) for g, x in zip(found, request.sources)]  # noqa: B905


def ones_for(ctx: AbstractContext, spec: Spec) -> Handle:
    one = literal(1, spec.dtype)
    return ctx.run(op_of("BroadcastTo", shape=spec.shape), (one,))[0] if spec.shape else one


def paths(request: Request) -> tuple[list[int], dict[int, Need]]:
    """The records between sources and targets, and their needs. It looks at the targets' ancestors alone."""
    entries, ancestors, unvisited = request.entries, set(), [node for node, _, _ in request.targets]
    while unvisited:
        node = unvisited.pop()
        if node is not None and node not in ancestors:
            ancestors.add(node)
            entry = entries[node]
            if entry is LATER_OUTPUT:
                unvisited.append(node - 1)
            elif entry[0] is not None:
                unvisited += entry[2 : 2 + entry[0].input_count]
    reached, nodes = set(request.source_nodes) - {None}, []
    needs: dict[int, Need] = {}
    for node in sorted(ancestors):
        entry = entries[node]
        if (plan := entry[0]) is not None:
            need = tuple(map(reached.__contains__, entry[2 : 2 + plan.input_count]))
            if True in need:
                nodes.append(node)
                reached.update(range(node, node + plan.output_count))
                if need != plan.tracked:
                    needs[node] = need
    return nodes, needs


def fitted(ctx: AbstractContext, record: Record, position: int, gradient: Handle) -> Handle:
    """The gradient in the shape and dtype of the input that it is for."""
    spec, found = record.input_specs[position], gradient.spec
    if not record.plan.is_builtin:
        _check_shape(record, position, found.shape)
    if found.dtype is spec.dtype:
        return _summed(ctx, gradient, spec.shape)
    if dtypes.is_complex(found.dtype) and not dtypes.is_complex(spec.dtype):
        (gradient,) = ctx.run(op_of("Real"), (gradient,))
    if not gradient.spec.is_inexact:
        gradient = cast(ctx, gradient, spec.dtype)
    return cast(ctx, _summed(ctx, gradient, spec.shape), spec.dtype)


def _check_shape(record: Record, position: int, found: Shape) -> None:
    shape = record.input_specs[position].shape
    fits = len(found) >= len(shape) and all(a in (1, b) for a, b in zip(shape[::-1], found[::-1], strict=False))
    could_broadcast = len(record.input_specs) > 1 or found == record.output_specs[0].shape
    if not fits or (found != shape and not could_broadcast):
        raise InvalidArgumentError(
            f"The rule for {record.op_type} gave a gradient of shape {found} for input {position}, "
            f"which has shape {shape}; return one of that shape."
        )


def _summed(ctx: AbstractContext, value: Handle, shape: Shape) -> Handle:
    """Undoes broadcasting."""
    found = value.spec.shape
    if found == shape:
        return value
    extra = len(found) - len(shape)
    stretched = [] if found[extra:] == shape else [at for at, size in enumerate(shape, extra) if size != found[at]]
    if not extra:
        return ctx.run(op_of("Sum", axis=tuple(stretched), keep_dims=True), (value,))[0]
    (value,) = ctx.run(op_of("Sum", axis=(*range(extra), *stretched)), (value,))
    return ctx.run(op_of("Reshape", shape=shape), (value,))[0] if stretched else value


def cast(ctx: AbstractContext, value: Handle, dtype: Any) -> Handle:
    return value if value.spec.dtype is dtype else ctx.run(op_of("Cast", dtype=dtype), (value,))[0]
