"""Whole Jacobians from a tape: a backward pass for each row, or a tangent for each column."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import InvalidArgumentError, TracedValueError, bad_value
from unified_api.core.graph import graphs_in
from unified_api.core.handle import Handle
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.convert import asarray, cast
from unified_api.ops.creation import zeros_like
from unified_api.ops.joining import concat, stack
from unified_api.ops.logic import logical_not
from unified_api.ops.manipulation import broadcast_to, permute_dims, reshape
from unified_api.ops.steering import require, require_of_arguments
from unified_api.ops.tensor import Tensor, box, boxes
from unified_api.tape import GradientRegistry, Tape
from unified_api.tape.forward_mode import jacobian_row, tangents
from unified_api.tape.nested import ChangesStateError, without_writes
from unified_api.tape.registry import Gradients
from unified_api.tape.selection import spread

Value: TypeAlias = Handle | StateCell
Blocks: TypeAlias = list[Tensor | None]
_Pass: TypeAlias = Callable[[AbstractContext, Handle], Gradients]

# Up to this many passes run one by one, which needs no compilation.
_MOST_PASSES_UNMAPPED = 16
# A tangent is the gradient of a backward pass, so it costs about as much as this many of those.
COST_OF_A_COLUMN = 3
_EXAMPLES_MEET = (
    "an example of the target depends on other examples of the source, as after a batch normalisation, so it has no "
    "Jacobian of its own. Use tape.jacobian, or keep the examples apart."
)
_NOT_HOLOMORPHIC = (
    "The target is complex and not holomorphic in a complex source, so no one complex Jacobian describes it. "
    "Take the Jacobians of ua.real(target) and ua.imag(target)."
)


def jacobians(
    tape: Tape,
    registry: GradientRegistry,
    target: Value,
    sources: Sequence[Value],
    *,
    batched: bool = False,
    at_once: int | None = None,
) -> Blocks:
    """The derivative of `target` by each source. Uses up a tape that is not persistent."""
    shape = target.spec.shape
    if batched and any(not shape or source.spec.shape[:1] != shape[:1] for source in sources):
        shapes = " and ".join(str(source.spec.shape) for source in sources)
        raise bad_value(f"the target and the source must share their first axis; got {shape} and {shapes}.")
    if batched and shape[0] > 1:
        _require_independent_examples(tape, target, sources)
    if dtypes.is_complex(target.spec.dtype):
        blocks = of_both_parts(tape, target, sources, batched, at_once)
    elif not shape:
        return boxes(tape.compute_gradient(current_context(), [target], sources))
    elif not batched and type(tape) is Tape and is_tall([target], sources) and has_only_derivatives(tape, registry):
        (columns,) = by_columns(tape, registry, [target], sources, at_once)
        blocks = in_dtypes_of(sources, columns)
    else:
        blocks = by_rows(tape, target, sources, batched, at_once)
    if not tape.persistent:
        tape.spend()
    return blocks


def _require_independent_examples(tape: Tape, target: Value, sources: Sequence[Value]) -> None:
    """All examples share each backward pass, which adds up their rows. Two more passes show whether they meet."""
    if not target.spec.is_inexact:
        return
    rng, shape = np.random.default_rng(0), target.spec.shape
    half = np.array([True, False, *(rng.random(shape[0] - 2) < 0.5)])
    for chosen in (half, ~half):
        weights = rng.uniform(1, 2, shape) * chosen.reshape(-1, *[1] * (len(shape) - 1))
        seed = asarray(weights, dtype=target.spec.dtype).handle
        for gradient in boxes(jacobian_row(current_context(), tape, target, sources, seed)):
            if gradient is not None:
                require_of_arguments(logical_not(abs(gradient[np.flatnonzero(~chosen)]) > 0), _EXAMPLES_MEET)


def is_tall(targets: Sequence[Value], sources: Sequence[Value]) -> bool:
    """Whether the columns cost less than the rows. Complex ones are left to the rows, which define the convention."""
    if not all(dtypes.kind(x.spec.dtype) == dtypes.FLOATING for x in (*targets, *sources)):
        return False
    rows, columns = sum(y.spec.size for y in targets), sum(x.spec.size for x in sources)
    return rows > max(COST_OF_A_COLUMN * columns, _MOST_PASSES_UNMAPPED)


def has_only_derivatives(tape: Tape, registry: GradientRegistry) -> bool:
    """Whether every rule on the tape is known to be linear, so that forward mode gives what reverse mode does."""

    def is_known(op: Op) -> bool:
        rule = registry.find(op.type)
        if rule is None or not rule.is_builtin or op.type == "JaxFunction":
            return False
        if op.type == "CustomGradient":
            return getattr(op.attrs["backward"], "is_linear", False)
        return all(is_known(node.signature.op) for graph in graphs_in(op) for node in graph.nodes)

    ops = {record.op: record.plan for record in tape.records().values()}
    return all(plan.rule is not None and is_known(op) for op, plan in ops.items())


def in_dtypes_of(sources: Sequence[Value], blocks: Blocks) -> Blocks:
    return [None if block is None else cast(block, x.spec.dtype) for block, x in zip(blocks, sources, strict=True)]


def of_both_parts(
    tape: Tape, target: Value, sources: Sequence[Value], batched: bool = False, at_once: int | None = None
) -> Blocks:
    """Reverse mode for a complex target, whose real and imaginary parts each need their own backward passes."""

    def joined(of_real: Tensor | None, of_imaginary: Tensor | None, source: Value) -> Tensor | None:
        if of_real is None or of_imaginary is None:
            return None
        if not dtypes.is_complex(source.spec.dtype):
            return of_real + 1j * of_imaginary
        # One complex number holds all four slopes only where the Cauchy-Riemann equations hold.
        if of_real.size:
            tolerance = math.sqrt(np.finfo(of_real.dtype).eps) * abs(of_real).max()
            differs = abs(of_imaginary - 1j * of_real) > tolerance
            require(logical_not(differs.any()), InvalidArgumentError, _NOT_HOLOMORPHIC)
        return of_real

    parts = [by_rows(tape, target, sources, batched, at_once, part) for part in (1, 1j)]
    return list(map(joined, *parts, sources))


def by_rows(
    tape: Tape,
    target: Value,
    sources: Sequence[Value],
    batched: bool = False,
    at_once: int | None = None,
    part: complex = 1,
) -> Blocks:
    """Reverse mode. Of a complex target it differentiates the real part, or with `part=1j` the imaginary one."""
    shape = target.spec.shape
    if not shape and not dtypes.is_complex(target.spec.dtype):
        return boxes(tape.compute_gradient(current_context(), [target], sources))
    if not shape:
        seed = asarray(np.array(part, target.spec.dtype)).handle
        return boxes(jacobian_row(current_context(), tape, target, sources, seed))
    row = spec_of(shape[batched:], target.spec.dtype)

    def backward(ctx: AbstractContext, unit: Handle) -> Gradients:
        seed = box(unit) if part == 1 else box(unit) * part
        return jacobian_row(ctx, tape, target, sources, (broadcast_to(seed, shape) if batched else seed).handle)

    def arranged(rows: Tensor, source: Spec) -> Tensor:
        if not batched:
            return reshape(rows, row.shape + source.shape)
        rows = permute_dims(rows, (1, 0, *range(2, rows.ndim)))
        return reshape(rows, source.shape[:1] + row.shape + source.shape[1:])

    found = zip(_over_basis(backward, row, at_once), sources, strict=True)
    return [None if rows is None else arranged(rows, x.spec) for rows, x in found]


def by_columns(
    tape: Tape,
    registry: GradientRegistry,
    targets: Sequence[Value],
    sources: Sequence[Value],
    at_once: int | None = None,
) -> list[Blocks]:
    """Forward mode: the blocks of each target."""
    blocks: list[Blocks] = [[] for _ in targets]
    for source in sources:

        def forward(ctx: AbstractContext, unit: Handle, source: Value = source) -> Gradients:
            return tangents(tape, registry, targets, [source], [unit], selects=True)

        for of_target, columns, y in zip(blocks, _over_basis(forward, source.spec, at_once), targets, strict=True):
            if columns is not None:
                columns = permute_dims(columns, (*range(1, columns.ndim), 0))
                columns = reshape(columns, y.spec.shape + source.spec.shape)
            of_target.append(columns)
    return blocks


def _units(spec: Spec, chosen: range) -> Tensor:
    """For each of these elements of an array, the array with a one there and zeros elsewhere."""
    column = asarray(np.arange(chosen.start, chosen.stop, dtype=np.int32).reshape(-1, 1))
    ones = column == asarray(np.arange(math.prod(spec.shape), dtype=np.int32))
    return reshape(cast(ones, spec.dtype), (len(chosen), *spec.shape))


def _over_basis(run: _Pass, spec: Spec, at_once: int | None) -> Blocks:
    """What `run` gives for each unit array of this spec, stacked."""
    ctx = current_context()
    may_loop = not ctx.is_tracing and spec.size > 0
    if may_loop and (at_once == 1 or spec.size <= min(at_once or spec.size, _MOST_PASSES_UNMAPPED)):
        return _one_by_one(run, spec)
    try:
        return _mapped(run, spec, at_once or max(spec.size, 1))
    except (TracedValueError, ChangesStateError) as error:
        if not (may_loop or (isinstance(error, ChangesStateError) and 0 < spec.size <= _MOST_PASSES_UNMAPPED)):
            raise
    # A user's rule has asked for the value of its gradient, or has changed a variable.
    return _one_by_one(run, spec)


def _one_by_one(run: _Pass, spec: Spec) -> Blocks:
    ctx, found = current_context(), []
    for position in range(spec.size):
        unit = np.zeros(spec.shape, spec.dtype)
        unit.flat[position] = 1
        found.append(boxes(run(ctx, ctx.adopt(unit))))
    return _joined(stack, found)


def _mapped(run: _Pass, spec: Spec, at_once: int) -> Blocks:
    ctx = current_context()
    present: list[bool] = []

    def model(tracing: AbstractContext, units: Sequence[Handle]) -> list[Handle]:
        found = run(tracing, units[0])
        present.extend(result is not None for result in found)
        return [result for result in found if result is not None]

    function = without_writes(ctx.trace(model, [spec], "jacobian"), "in the many passes of a compiled Jacobian")
    if not any(present):
        return [None] * len(present)
    closure, parts = function.closure(ctx), []
    for start in range(0, max(spec.size, 1), at_once):
        units = _units(spec, range(start, min(start + at_once, spec.size)))
        op = op_of("Vmap", body=function.graph, mapped=(True, *[False] * len(closure)), size=len(units))
        parts.append(spread(boxes(ctx.run(op, [units.handle, *closure])), present))
    return parts[0] if len(parts) == 1 else _joined(concat, parts)


def _joined(join: Callable[[list[Tensor]], Tensor], passes: Iterable[Blocks]) -> Blocks:
    joined: Blocks = []
    for results in zip(*passes, strict=True):
        # A user's rule may give None for some gradients only.
        like = next((result for result in results if result is not None), None)
        joined.append(None if like is None else join([zeros_like(like) if x is None else x for x in results]))
    return joined
