"""The plain step, on a backend's bare arrays.

Where a whole step does not recur, as over a tree or on batches of any length, its single ops still do. So the backward
step of an op that keeps coming back is traced once, and then costs one call. The others go by their rules, in handles.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from unified_api.core.context import AbstractContext, Interpreter
from unified_api.core.dtypes import is_half
from unified_api.core.handle import Handle
from unified_api.tape.backward import Need, Request, plain_gradients, plain_step, plain_sum
from unified_api.tape.masking import Routing
from unified_api.tape.record import Entry, Record
from unified_api.tape.registry import on_trial

# Tracing a step costs as much as running its rule this often.
_USES_BEFORE_TRACING = 6
_MOST_SHAPES_OF_A_PLAN = 16
# From this size on, the backend may keep a gradient sparse or change it in place, which it cannot do to a bare array.
_LARGE_BYTES = 1 << 17
# How many of their inputs are arrays. The rest are the starts of the window.
_WINDOW_OPS = {"StridedSlice": 1, "TensorStridedSliceUpdate": 2}


def gradients_by_shortcuts(ctx: AbstractContext, interpreter: Interpreter, request: Request) -> list[Handle | None]:
    """As `plain_gradients`, for repeatable rules. A flow is the backend's own, or a handle where a rule has made it."""
    array_of, bare, as_handle, is_trial = interpreter.array_of, interpreter.array, interpreter.handle, on_trial.get()
    window_step, add_flows, sources = interpreter.window_step, interpreter.add, set(request.source_nodes)

    def step(ctx: AbstractContext, entry: Entry, stored: Any, node: int, need: Need, flows: Sequence[Any]) -> Any:
        plan, g = entry[0], flows[0]
        if need is plan.tracked and len(flows) == 1:
            # The flow of a source is a result, and must not be used up.
            if (arrays := _WINDOW_OPS.get(entry[1].type)) and node not in sources:
                count, kept = plan.input_count, len(plan.kept)
                found = window_step(entry[1], entry[2 + count :], stored[kept - count + arrays : kept], g)
                if found is not None:
                    return found if need[0] and need[arrays - 1] else (found[0], None) if need[0] else (None, found[1])
            shortcut = plan.shortcuts.get(is_trial)
            if shortcut is None:
                key = (is_trial, *entry[2 + plan.input_count :])
                shortcut = plan.shortcuts.get(key, 0)
                if type(shortcut) is int:
                    shortcut = _counted(interpreter, Record(entry, stored, node), as_handle(g), key, shortcut)
            if shortcut:
                return shortcut(bare(g), *map(array_of, stored[: len(plan.kept)] if plan.weakly_kept else stored))
        return interpreter.as_flows(plain_step(ctx, entry, stored, node, need, list(map(as_handle, flows))))

    def add(ctx: AbstractContext, x: Any, y: Any) -> Any:
        total = add_flows(x, y)
        return plain_sum(ctx, as_handle(x), as_handle(y)) if total is None else total

    return plain_gradients(ctx, request, step, add, as_handle)


def _counted(interpreter: Interpreter, record: Record, gradient: Handle, key: Any, uses: int) -> Any:
    """Counts one more use of a record's step, and gives its shortcut once there is one."""
    plan = record.plan
    # The step of these ops is the same for a whole family of shapes, unless its own ops name a size.
    may_serve_all = plan.masking.is_elementwise or (plan.rule is not None and plan.rule.routing is Routing.PRODUCT)
    plan.uses += may_serve_all
    if max(uses, plan.uses) < _USES_BEFORE_TRACING:
        if uses or len(plan.shortcuts) < _MOST_SHAPES_OF_A_PLAN:
            plan.shortcuts[key] = uses + 1
        return None
    shortcut, serves_all = _traced(interpreter, record, gradient)
    # It is tried for the whole family once. After that each shape counts for itself.
    plan.uses = 0 if serves_all else -float("inf")
    plan.shortcuts[key[0] if may_serve_all and serves_all else key] = shortcut
    return shortcut


def _traced(interpreter: Interpreter, record: Record, gradient: Handle) -> tuple[Callable[..., Any] | bool, bool]:
    """False if the step is better left to handles. Also whether that holds for any size in the family."""
    plan, specs = record.plan, [*record.input_specs, *record.output_specs]
    if plan.has_graphs or any(is_half(spec.dtype) or spec.nbytes >= _LARGE_BYTES for spec in specs):
        return False, False

    def model(ctx: AbstractContext, values: Sequence[Handle]) -> Sequence[Handle | None]:
        return plain_step(ctx, record.entry, values[1:], 0, plan.tracked, values[:1])

    return interpreter.function(model, [gradient, *record.stored[: len(plan.kept)]])
