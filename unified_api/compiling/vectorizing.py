"""`ua.vmap`: one op over a traced body."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, overload

import jax
from jax.tree_util import tree_leaves

from unified_api.compiling.bodies import trace_body
from unified_api.compiling.wrapped import Numeric, P, R
from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import UnimplementedError, bad_type, bad_value
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph, make_graph, needed_nodes
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, op_of
from unified_api.following.boundary import at_full_width, call_as_given, call_followed
from unified_api.ops.arguments import one_axis
from unified_api.ops.convert import box_type, to_handle
from unified_api.ops.creation import arange
from unified_api.ops.foreign_arrays import plain_array
from unified_api.ops.random import STATE_NAME
from unified_api.ops.tensor import NumPyStandIn, Tensor, box
from unified_api.pytrees.model_changes import draw_counters
from unified_api.pytrees.trees import is_array, is_numeric, tree_flatten, tree_map

if TYPE_CHECKING:
    from unified_api.compiling.wrapped import Like


@overload
def vmap(
    fun: Callable[P, Numeric],
    in_axes: Any = ...,
    out_axes: Any = ...,
    axis_name: Hashable | None = ...,
    axis_size: int | None = ...,
) -> Like[P, Any]: ...
@overload
def vmap(
    fun: Callable[P, R],
    in_axes: Any = ...,
    out_axes: Any = ...,
    axis_name: Hashable | None = ...,
    axis_size: int | None = ...,
) -> Like[P, R]: ...
def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: int | None = None,
) -> Any:
    """`fun` mapped over an axis of its arguments, as `jax.vmap` does. Each example draws its own random numbers.

    `in_axes` and `out_axes` give the axis of each argument and result, or None for one that all examples share.
    `axis_size` is needed only if nothing is mapped. `axis_name` must be None.

    >>> ua.vmap(ua.dot, in_axes=(0, None))(ua.ones((2, 3)), ua.ones(3)).tolist()
    [3.0, 3.0]
    """
    if axis_name is not None:
        raise UnimplementedError("vmap has no collectives to name an axis for; reduce over the result's axis instead.")

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        ctx = current_context()
        leaves, structure = tree_flatten((args, kwargs))
        axes = _axis_per_leaf(tuple(in_axes) if isinstance(in_axes, list) else in_axes, args, "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        pairs = zip(leaves, axes, strict=True)
        leaves = [x if axis is None else plain_array(x) for x, axis in pairs]
        places = [at for at, axis in enumerate(axes) if axis is not None and is_numeric(leaves[at])]
        batches = [_batch_first(ctx, to_handle(leaves[at]), axes[at]) for at in places]
        sizes = {batch.spec.shape[0] for batch in batches} | ({axis_size} if axis_size is not None else set())
        if len(sizes) != 1:
            raise bad_value(f"the mapped axes must have one size, or give axis_size=; got {sorted(sizes) or 'none'}.")

        def body(slices: Sequence[Handle]) -> Any:
            own = [box_type(x)(to_handle(x)) if is_array(x) and not isinstance(x, Tensor) else x for x in leaves]
            for at, handle in zip(places, slices, strict=True):
                own[at] = box_type(leaves[at])(handle)
            own_args, own_kwargs = structure.unflatten(own)
            if any(isinstance(x, NumPyStandIn) for x in own) and Tensor not in map(type, own):
                return tree_map(at_full_width, call_followed(fun, own_args, own_kwargs))
            return call_as_given(fun, own_args, own_kwargs)

        function, results, batches = trace_body(body, "vmap", sliced=batches)
        size = sizes.pop()
        outputs, varies = function.exclusively(lambda: _run_mapped(ctx, function, batches, size))
        tree = results.skeleton.fill(results.specs)
        wanted = results.skeleton.pick(_axis_per_leaf(out_axes, tree, "out_axes"))
        if any(axis is None and differs for axis, differs in zip(wanted, varies, strict=True)):
            raise bad_value("out_axes is None for an output that differs between the examples; give it an axis.")
        placed = [
            _shared(ctx, function, at, y) if axis is None else _moved(ctx, y, 0, one_axis(axis, y.spec.ndim))
            for at, (y, axis) in enumerate(zip(outputs, wanted, strict=True))
        ]
        return results.results(placed)

    return mapped


def _axis_per_leaf(axes: Any, tree: Any, name: str) -> list[Any]:
    found: list[Any] = []
    try:
        jax.tree.map(
            lambda axis, part: found.extend([axis] * len(tree_leaves(part))), axes, tree, is_leaf=lambda x: x is None
        )
    except ValueError as error:
        raise bad_value(f"{name} must be an axis, None, or a pytree of those that fits the values: {error}") from None
    if not all(axis is None or isinstance(axis, int) for axis in found):
        raise bad_type(f"{name} may hold only integers and None; got {axes!r}.")
    return found


def _moved(ctx: AbstractContext, handle: Handle, source: int, destination: int) -> Handle:
    if source == destination:
        return handle
    order = [axis for axis in range(handle.spec.ndim) if axis != source]
    order.insert(destination, source)
    return ctx.run(op_of("Transpose", perm=tuple(order)), (handle,))[0]


def _batch_first(ctx: AbstractContext, handle: Handle, axis: int) -> Handle:
    if not handle.spec.ndim:
        raise bad_value("a scalar has no axis to map over; give None for it in in_axes.")
    return _moved(ctx, handle, one_axis(axis, handle.spec.ndim), 0)


def _shared(ctx: AbstractContext, function: GraphFunction, position: int, stacked: Handle) -> Handle:
    """A result that depends on nothing mapped. An empty batch has no example to take it from."""
    if stacked.spec.shape[0]:
        return box(stacked)[0].handle
    graph, count = function.graph, len(function.parameter_specs)
    result = [graph.outputs[position]]
    nodes, _ = needed_nodes(graph.nodes, result, keep_effects=False)
    part = make_graph(list(enumerate(graph.input_specs))[count:], nodes, result)
    return ctx.run(IDENTITY, part.replay(ctx, function.closure(ctx), effects=False))[0]


def _run_mapped(
    ctx: AbstractContext, function: GraphFunction, batches: Sequence[Handle], size: int
) -> tuple[Sequence[Handle], list[bool]]:
    """The stacked results, and whether each depends on anything mapped."""
    inputs = [*batches, *function.closure(ctx)]
    mapped = [at < len(batches) for at in range(len(inputs))]
    graph, count = function.graph, len(function.result_specs)
    first_example, changes = list(inputs), {}
    for cell, slot in zip(function.writes, graph.outputs[count:], strict=True):
        if cell is FAILURE:
            continue
        at = len(inputs) - len(function.reads) + function.reads.index(cell)
        start = inputs[at]
        if _is_random_state(cell):
            (inputs[at],) = ctx.run(op_of("SplitRandomState", count=size), (start,))
            (changes[cell],) = ctx.run(op_of("NextRandomState"), (start,))
        elif cell in draw_counters:
            # Flax numbers its draws. Each example gets the numbers that it would have had in a loop.
            draws = box(_output_of_first(ctx, graph, slot, first_example, len(batches)) if size else start) - box(start)
            numbers = arange(size, dtype=start.dtype).reshape(size, *[1] * start.spec.ndim)
            inputs[at], changes[cell] = (box(start) + numbers * draws).handle, (box(start) + size * draws).handle
        else:
            raise UnimplementedError(
                f"A function under vmap cannot assign to the {cell}, since all the examples would at once. "
                "Return the values, and assign outside."
            )
        mapped[at] = True
    outputs = ctx.run(op_of("Vmap", body=graph, mapped=tuple(mapped), size=size), inputs)
    if FAILURE in function.writes and size:
        changes = {FAILURE: ctx.run(op_of("Max"), (outputs[count],))[0], **changes}
    if changes:
        ctx.assign_all(list(changes), list(changes.values()))
    return outputs[:count], [any(mapped[at] for at in graph.inputs_of([slot])) for slot in graph.outputs[:count]]


def _output_of_first(ctx: AbstractContext, body: Graph, slot: int, inputs: Sequence[Handle], batches: int) -> Handle:
    """One output of the body for the first example, by only the ops that it needs. The first inputs are batches."""
    nodes, _ = needed_nodes(body.nodes, [slot], keep_effects=False)
    graph, used = make_graph(list(enumerate(body.input_specs)), nodes, [slot]).without_unused_inputs()
    values = [box(inputs[at])[0].handle if at < batches else inputs[at] for at in used]
    return graph.replay(ctx.without_tapes(), values, effects=False)[0]


def _is_random_state(cell: StateCell) -> bool:
    return cell.name == STATE_NAME and not cell.spec.is_inexact
