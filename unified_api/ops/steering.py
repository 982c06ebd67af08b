"""Ops that steer gradients and failures rather than compute."""

from __future__ import annotations

from unified_api.core.cell import FAILURE, failure_code
from unified_api.core.context import current_context
from unified_api.core.errors import Error, bad_value
from unified_api.core.handle import Handle
from unified_api.core.op import Op, op_of
from unified_api.ops.tensor import Tensor, box


def require(condition: Tensor, error: type[Error], message: str) -> None:
    """Raises unless the 0-d `condition` holds: now if it has a value, else when the traced function is called."""
    ctx = current_context()
    if condition.handle.is_concrete and condition.handle.is_readable and not ctx.is_tracing:
        if not condition:
            raise error(message)
        return
    op = op_of("Require", code=failure_code(error, message))
    ctx.assign(FAILURE, ctx.run(op, (ctx.read(FAILURE), condition.handle))[0])


def require_of_arguments(condition: Tensor, message: str) -> None:
    """`require` for each element, where indices are checked too: not on traced values inside a JAX transform."""
    base = current_context().base()
    if getattr(base, "tests_values", False) if base.is_tracing else condition.handle.is_concrete:
        error = bad_value(message)
        require(condition.all(), type(error), str(error))


def unless_failed(predicate: Handle, failure: Handle) -> Handle:
    """A loop ends at a failure: on the spoilt values that follow one, it might never."""
    return (~box(failure).astype(bool) & box(predicate)).handle


def refusal(message: str) -> Op:
    """An op that gives its first input, and raises if a gradient through it is needed for any of the others."""
    return op_of("RefuseGradient", message=message)
