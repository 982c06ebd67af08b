"""Ops that steer gradients and failures rather than compute."""

from __future__ import annotations

from unified_api.core import dtypes
from unified_api.core.cell import FAILURE, failure_code
from unified_api.core.context import current_context
from unified_api.core.errors import Error
from unified_api.core.handle import literal
from unified_api.core.op import op_of
from unified_api.ops.tensor import Tensor


def require(condition: Tensor, error: type[Error], message: str) -> None:
    """Raises unless the 0-d `condition` holds: now if it has a value, else when the traced function is called."""
    ctx = current_context()
    if condition.handle.is_concrete and condition.handle.is_readable and not ctx.is_tracing:
        if not condition:
            raise error(message)
        return
    code = literal(failure_code(error, message), dtypes.int32)
    ctx.assign(FAILURE, ctx.run(op_of("Select"), (condition.handle, ctx.read(FAILURE), code))[0])
