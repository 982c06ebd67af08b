"""Branches and loops on tensors, compiled to XLA's control flow on both backends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jax.tree_util import tree_map

from unified_api.compiling.bodies import Values, box_type, require_alike, trace_body
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import FailedPreconditionError, bad_type, bad_value
from unified_api.core.function import GraphFunction, with_shared_closure
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.core.spec import spec_of
from unified_api.ops.arguments import as_int
from unified_api.ops.convert import cast_handle, to_handle
from unified_api.ops.logic import logical_not, where
from unified_api.ops.steering import require
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import Variable
from unified_api.pytrees.trees import is_array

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
    """`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`. Both are traced; one is run."""
    ctx, predicate = current_context(), _predicate(pred, "pred")
    operands = operands if operand is _NO_OPERAND else (*operands, operand)

    def as_tensor(leaf: Any) -> Any:
        return box_type(leaf)(to_handle(leaf)) if is_array(leaf) and not isinstance(leaf, Variable) else leaf

    if_true, of_true = trace_body(lambda _: true_fun(*tree_map(as_tensor, operands)), (), "true_fun")
    if_false, of_false = trace_body(lambda _: false_fun(*tree_map(as_tensor, operands)), (), "false_fun")
    require_alike(of_true, of_false, "the branches must give results of one type", ("true_fun", "false_fun"))
    if_true, if_false = with_shared_closure([if_true, if_false])
    op = op_of("Cond", if_true=if_true.graph, if_false=if_false.graph)
    return of_true.skeleton.fill(map(box, if_true.commit(ctx, ctx.run(op, [predicate, *if_true.closure(ctx)]))))


def _trace_loop(
    step: Callable[[Any, Sequence[Handle]], tuple[Any, Any]], carry: Values, other_specs: Sequence[Any], name: str
) -> tuple[GraphFunction, Any]:
    """Traces `step(carry, others) -> (carry, rest)`. Gives the function, and the skeleton of `rest`.

    As in JAX, a carry that starts as a Python or NumPy value takes the dtype that the step gives it.
    """
    count = len(carry.handles)
    while True:
        parts: list[Values] = []

        def body(parameters: Sequence[Handle], parts: list[Values] = parts) -> list[Tensor]:
            parts += map(Values, step(carry.filled(parameters[:count]), parameters[count:]))
            return [box(handle) for part in parts for handle in part.handles]

        function, _ = trace_body(body, [*carry.specs, *other_specs], name)
        after, rest = parts
        changed = [
            at
            for at, (kind, old, new) in enumerate(zip(carry.box_types, carry.specs, after.specs, strict=False))
            if kind is not Tensor and old.dtype != new.dtype and dtypes.kind(old.dtype) <= dtypes.kind(new.dtype)
        ]
        if not changed:
            break
        for at in changed:
            carry.handles[at], carry.box_types[at] = to_handle(carry.leaves[at], after.specs[at].dtype), Tensor
    require_alike(carry, after, "the loop state must keep its type", ("the state going in", f"the result of {name}"))
    return function, rest.skeleton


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


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along axis 0 of `xs`. Gives the last carry and all ys."""
    ctx, carry, sequences = current_context(), Values(init), Values(xs)
    lengths = {spec.shape[0] if spec.shape else None for spec in sequences.specs}
    lengths |= set() if length is None else {as_int(length, "length")}
    if len(lengths) != 1 or (steps := lengths.pop()) is None or steps < 0:
        raise bad_value(
            f"the arrays in xs need one length along axis 0, or give length=; got {sequences} and length={length}."
        )

    def step(state: Any, slices: Sequence[Handle]) -> tuple[Any, Any]:
        result = f(state, sequences.filled(slices))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise bad_type(f"f must return a pair (carry, y), with None for y if there is none; got {result!r}.")
        return result[0], result[1]

    function, ys = _trace_loop(step, carry, [spec_of(spec.shape[1:], spec.dtype) for spec in sequences.specs], "f")
    count = len(carry.handles)
    end = count + len(function.writes)
    body = _threading_state(function, count)
    op = op_of(
        "Scan",
        body=body,
        carry_count=end,
        xs_count=len(sequences.handles),
        length=steps,
        reverse=reverse,
        unroll=unroll,
    )
    outputs = ctx.run(op, [*carry.handles, *_initial_state(ctx, function), *sequences.handles, *function.closure(ctx)])
    function.commit(ctx, outputs[count:end])
    return carry.skeleton.fill(map(box, outputs[:count])), ys.fill(map(box, outputs[end:]))


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any, *, max_iterations: int | None = None
) -> Any:
    """Repeats `value = body_fun(value)` while `cond_fun(value)` holds.

    Inside a trace, the gradient needs `max_iterations`. A loop that has not ended by then is an error.
    """
    ctx = current_context()
    bound = None if max_iterations is None else as_int(max_iterations, "max_iterations")
    if bound is not None and bound < 0:
        raise bad_value(f"max_iterations must not be negative; got {bound}.")
    start = Values(init_val)
    first = _predicate(cond_fun(start.filled(start.handles)), "the result of cond_fun")

    def step(state: Any, _: Sequence[Handle]) -> tuple[Any, Any]:
        after = Values(body_fun(state))
        value = after.filled(after.handles)
        # A state of the wrong type should be reported as that, not by whatever cond_fun makes of it.
        is_alike = after.skeleton.key() == start.skeleton.key() and [s.shape for s in after.specs] == [
            s.shape for s in start.specs
        ]
        return value, box(_predicate(cond_fun(value), "the result of cond_fun")) if is_alike else None

    function, _ = _trace_loop(step, start, (), "body_fun")
    count = len(start.handles)
    end = count + len(function.writes)
    threaded = _threading_state(function, count)

    def body(inner: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
        outputs = threaded.replay(inner, values[1:])
        return [outputs[-1], *outputs[:-1]]

    op = op_of("While", body=ctx.trace(body, [first.spec, *threaded.input_specs]).graph, max_iterations=bound)
    unfinished, *outputs = ctx.run(op, [first, *start.handles, *_initial_state(ctx, function), *function.closure(ctx)])
    results = [box(handle) for handle in outputs[:count]]
    if bound is not None:
        message = f"while_loop reached max_iterations={bound} while its condition still held; raise the bound."
        require(logical_not(box(unfinished)), FailedPreconditionError, message)
        if not unfinished.is_concrete:
            # Where nothing is left to raise the error, as in a backward pass, NaN still shows it.
            results = [where(box(unfinished), float("nan"), x) if x.handle.spec.is_inexact else x for x in results]
    function.commit(ctx, outputs[count:end])
    return start.skeleton.fill(results)
