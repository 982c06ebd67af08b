"""Branches and loops on tensors, compiled to XLA's control flow on both backends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from unified_api.compiling.bodies import Values, require_alike, trace_body
from unified_api.core import dtypes
from unified_api.core.cell import FAILURE
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import FailedPreconditionError, bad_type, bad_value
from unified_api.core.function import GraphFunction, with_shared_closure
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.core.overwrites import pass_on_marks
from unified_api.following.boundary import call_as_given
from unified_api.ops.arguments import as_int
from unified_api.ops.autocasting import was_narrowed
from unified_api.ops.convert import box_type, cast_handle, to_handle
from unified_api.ops.foreign_arrays import plain_array
from unified_api.ops.logic import logical_not, where
from unified_api.ops.steering import require, unless_failed
from unified_api.ops.tensor import ScalarStandIn, Tensor, WeakTensor, box
from unified_api.ops.variable import Variable
from unified_api.pytrees.trees import is_array, is_numeric, pick, tree_map

_NO_OPERAND: Any = object()


def _predicate(value: Any, name: str) -> Handle:
    if not (is_array(value) or isinstance(value, bool | int | float)):
        raise bad_type(f"{name} must be a boolean tensor; got {value!r}.")
    handle = to_handle(value)
    if handle.spec.shape:
        raise bad_type(
            f"{name} must be a scalar, and is {handle.spec}; use ua.any or ua.all, or ua.where for elements."
        )
    return cast_handle(handle, dtypes.bool_)


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any, operand: Any = _NO_OPERAND
) -> Any:
    """`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`. Both are traced; one is run.

    `operand` is one more operand, as in `jax.lax.cond`. The branch that is not taken adds nothing to a gradient.

    >>> ua.cond(ua.asarray(-2.0) > 0, ua.sqrt, ua.negative, -2.0).item()
    2.0
    """
    ctx, predicate = current_context(), _predicate(pred, "pred")
    operands = operands if operand is _NO_OPERAND else (*operands, operand)
    branches = {"true_fun": true_fun, "false_fun": false_fun}
    try:
        if_true, if_false, results = _trace_branches(branches, operands, is_array)
    except (AttributeError, TypeError, ArithmeticError):
        # A Python number may be meant as a size or a flag, so it becomes an array only if a branch needs one.
        if all(is_array(leaf) for leaf in pick(operands, is_numeric)[0]):
            raise
        if_true, if_false, results = _trace_branches(branches, operands, is_numeric)
    op = op_of("Cond", if_true=if_true.graph, if_false=if_false.graph)
    outputs = if_true.exclusively(lambda: if_true.commit(ctx, ctx.run(op, [predicate, *if_true.closure(ctx)])))
    pass_on_marks(ctx, if_true.overwrites, ())
    return results.results(outputs)


def _trace_branches(
    branches: dict[str, Callable[..., Any]], operands: Sequence[Any], is_operand: Callable[[Any], bool]
) -> tuple[GraphFunction, GraphFunction, Values]:
    def as_tensor(leaf: Any) -> Any:
        return box_type(leaf)(to_handle(leaf)) if is_operand(leaf) and not isinstance(leaf, Variable) else leaf

    def traced(name: str, widths: dict[int, dtypes.DType]) -> tuple[GraphFunction, Values]:
        def branch(_: Sequence[Handle]) -> Any:
            leaves, skeleton = pick(call_as_given(branches[name], tree_map(as_tensor, operands)), is_numeric)
            return skeleton.fill([box(to_handle(y, widths[at])) if at in widths else y for at, y in enumerate(leaves)])

        return trace_body(branch, name)[:2]

    if_true, of_true = traced("true_fun", {})
    if_false, of_false = traced("false_fun", {})
    kinds = [set(pair) for pair in zip(of_true.box_types, of_false.box_types, strict=False)]
    are_weak = [pair - {ScalarStandIn} == {WeakTensor} for pair in kinds]
    # Beside a Python number, a NumPy float64 scalar keeps its width.
    widths = _widths_taken(of_true, of_false)
    if widths := {at: dtype for at, dtype in widths.items() if dtypes.is_wide(dtype) or not are_weak[at]}:
        if_true, of_true = traced("true_fun", widths)
    if widths := _widths_taken(of_false, of_true):
        if_false, of_false = traced("false_fun", widths)
    require_alike(of_true, of_false, "the branches must give results of one type", ("true_fun", "false_fun"))
    if_true, if_false = with_shared_closure([if_true, if_false])
    of_true.box_types = [WeakTensor if is_weak else Tensor for is_weak in are_weak]
    return if_true, if_false, of_true


def _widths_taken(values: Values, beside: Values) -> dict[int, dtypes.DType]:
    """As in JAX, a Python or NumPy value takes the dtype of what it has to agree with. These do, by position."""
    return {
        at: other.dtype
        for at, (kind, own, other) in enumerate(zip(values.box_types, values.specs, beside.specs, strict=False))
        if was_narrowed(own.dtype, other.dtype)
        or (kind is not Tensor and own.dtype != other.dtype and dtypes.kind(own.dtype) <= dtypes.kind(other.dtype))
    }


def _trace_loop(
    step: Callable[[Any, Sequence[Handle]], tuple[Any, Any]], carry: Values, sliced: Sequence[Handle], name: str
) -> tuple[GraphFunction, Values, list[Handle]]:
    """Traces `step(carry, slices) -> (carry, rest)`. Gives the function, `rest`, and what to slice.

    As in JAX, a carry that starts as a Python or NumPy value takes the dtype that the step gives it.
    """
    count = len(carry.handles)
    while True:
        parts: list[Values] = []

        def body(parameters: Sequence[Handle], parts: list[Values] = parts) -> list[Tensor]:
            parts += map(Values, step(carry.filled(parameters[:count]), parameters[count:]))
            for at, (new, old) in enumerate(zip(parts[0].handles, parameters[:count], strict=False)):
                if was_narrowed(new.dtype, old.dtype):
                    parts[0].handles[at] = cast_handle(new, old.dtype)
            return [box(handle) for part in parts for handle in part.handles]

        function, _, sequences = trace_body(body, name, carry.handles, sliced)
        after, rest = parts
        widths = _widths_taken(carry, after)
        if not widths:
            break
        for at, dtype in widths.items():
            carry.handles[at], carry.box_types[at] = to_handle(carry.leaves[at], dtype), Tensor
    for at, kind in enumerate(after.box_types[:count]):
        if kind is Tensor and carry.box_types[at] is WeakTensor:
            carry.box_types[at] = Tensor
    require_alike(carry, after, "the loop state must keep its type", ("the state going in", f"the result of {name}"))
    return function, rest, sequences


def _threading_state(function: GraphFunction, carry_count: int) -> Graph:
    """The body with the cells that it changes added to its carry.

    Its inputs: the carry, those cells, the other parameters, and the function's closure. Its outputs: the carry,
    those cells, and the other results.
    """
    if not function.writes:
        return function.graph
    graph, state_end = function.graph, carry_count + len(function.writes)

    def body(ctx: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
        inputs = [*values[:carry_count], *values[state_end:]]
        for cell, value in zip(function.writes, values[carry_count:state_end], strict=True):
            # Each step's read is one more read of the variable, whatever was assigned to it meanwhile.
            at = len(inputs) - len(function.reads) + function.reads.index(cell)
            (inputs[at],) = ctx.run(op_of("ReadAfterAssign"), (value, inputs[at]))
        outputs = graph.replay(ctx, inputs)
        end = len(function.result_specs)
        state = [ctx.run(STOP_GRADIENT, (value,))[0] for value in outputs[end:]]
        return [*outputs[:carry_count], *state, *outputs[carry_count:end]]

    specs = graph.input_specs
    return (
        current_context()
        .trace(body, [*specs[:carry_count], *[c.spec for c in function.writes], *specs[carry_count:]])
        .graph
    )


def _initial_state(ctx: AbstractContext, function: GraphFunction) -> list[Handle]:
    return [ctx.run(STOP_GRADIENT, (ctx.read(cell),))[0] for cell in function.writes]


def _mark_overwritten(
    ctx: AbstractContext, function: GraphFunction, carried: Sequence[Handle], sliced: Sequence[Handle] = ()
) -> None:
    """Comes before the loop, whose later steps read what earlier ones wrote. The carry may depend on any input."""
    everything = [*range(len(carried) + len(sliced)), *function.captures, *function.reads]
    for overwrite in function.overwrites:
        is_carried = any(isinstance(x, int) and x < len(carried) for x in overwrite.sources)
        pass_on_marks(ctx, [overwrite._replace(sources=everything) if is_carried else overwrite], [*carried, *sliced])


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along axis 0 of `xs`, from `init`. Gives the last carry and all ys.

    Without `xs` it takes `length` steps. `reverse` goes from the end, and `unroll` is as in `jax.lax.scan`.

    >>> total, partial_sums = ua.scan(lambda s, x: (s + x, s + x), 0.0, ua.asarray([1.0, 2.0, 3.0]))
    >>> total.item(), partial_sums.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """
    ctx, carry = current_context(), Values(init)
    sequences = Values(tree_map(plain_array, xs))
    lengths = {spec.shape[0] if spec.shape else None for spec in sequences.specs}
    lengths |= set() if length is None else {as_int(length, "length")}
    if len(lengths) != 1 or (steps := lengths.pop()) is None or steps < 0:
        raise bad_value(
            f"the arrays in xs need one length along axis 0, or give length=; got {sequences} and length={length}."
        )

    def step(state: Any, slices: Sequence[Handle]) -> tuple[Any, Any]:
        result = call_as_given(f, (state, sequences.filled(slices)))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise bad_type(f"f must return a pair (carry, y), with None for y if there is none; got {result!r}.")
        return result[0], result[1]

    function, ys, sliced = _trace_loop(step, carry, sequences.handles, "f")
    count = len(carry.handles)
    end = count + len(function.writes)
    body = _threading_state(function, count)
    op = op_of(
        "Scan",
        body=body,
        carry_count=end,
        xs_count=len(sliced),
        length=steps,
        reverse=reverse,
        unroll=unroll,
    )

    def run() -> Sequence[Handle]:
        outputs = ctx.run(op, [*carry.handles, *_initial_state(ctx, function), *sliced, *function.closure(ctx)])
        function.commit(ctx, outputs[count:end])
        return outputs

    _mark_overwritten(ctx, function, carry.handles, sliced)
    outputs = function.exclusively(run)
    return carry.results(outputs[:count]), ys.results(outputs[end:])


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any, *, max_iterations: int | None = None
) -> Any:
    """Repeats `value = body_fun(value)`, from `init_val`, while `cond_fun(value)` holds.

    A loop that has not ended after `max_iterations` steps is an error. The gradient needs no such bound.

    >>> ua.while_loop(lambda x: x < 10, lambda x: 3 * x, 1.0).item()
    27.0
    """
    ctx = current_context()
    bound = None if max_iterations is None else as_int(max_iterations, "max_iterations")
    if bound is not None and bound < 0:
        raise bad_value(f"max_iterations must not be negative; got {bound}.")
    start = Values(init_val)
    first = _predicate(call_as_given(cond_fun, [start.filled(start.handles)]), "the result of cond_fun")

    def step(state: Any, _: Sequence[Handle]) -> tuple[Any, Any]:
        after = Values(call_as_given(body_fun, [state]))
        value = after.filled(after.handles)
        # A state of the wrong type should be reported as that, not by whatever cond_fun makes of it.
        is_alike = after.skeleton.matches(start.skeleton) and [s.shape for s in after.specs] == [
            s.shape for s in start.specs
        ]
        return value, box(_predicate(call_as_given(cond_fun, [value]), "the result of cond_fun")) if is_alike else None

    function, _, _ = _trace_loop(step, start, (), "body_fun")
    count = len(start.handles)
    end = count + len(function.writes)
    threaded = _threading_state(function, count)

    def body(inner: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
        outputs = threaded.replay(inner, values[1:])
        return [
            unless_failed(outputs[-1], outputs[count]) if FAILURE in function.writes else outputs[-1],
            *outputs[:-1],
        ]

    op = op_of("While", body=ctx.trace(body, [first.spec, *threaded.input_specs]).graph, max_iterations=bound)
    starts = unless_failed(first, ctx.read(FAILURE)) if ctx.is_tracing else first

    def run() -> list[Tensor]:
        inputs = [starts, *start.handles, *_initial_state(ctx, function), *function.closure(ctx)]
        unfinished, *outputs = ctx.run(op, inputs)
        results = [box(handle) for handle in outputs[:count]]
        if bound is not None and not unfinished.is_concrete:
            # Where nothing is left to raise the error, as in a backward pass, NaN still shows it.
            results = [where(box(unfinished), float("nan"), x) if x.handle.spec.is_inexact else x for x in results]
        # In a trace the loop's own code is that from before it, and would replace the one set here.
        if ctx.is_tracing:
            function.commit(ctx, outputs[count:end])
        if bound is not None:
            message = f"while_loop reached max_iterations={bound} while its condition still held; raise the bound."
            require(logical_not(box(unfinished)), FailedPreconditionError, message)
        if not ctx.is_tracing:
            function.commit(ctx, outputs[count:end])
        return results

    _mark_overwritten(ctx, function, start.handles)
    return start.results([result.handle for result in function.exclusively(run)])
