"""Values that a function of NumPy arrays computes, and derivatives that are supplied for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.cell import FAILURE
from unified_api.core.context import current_context
from unified_api.core.handle import literal
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Spec
from unified_api.ops.tensor import Tensor, box, boxes


class Incoming(NamedTuple):
    """What a backward pass brings to a `solved` value. A gradient is None for an output that is not used."""

    needed: Sequence[bool]
    sources: Sequence[Tensor]
    outputs: Sequence[Tensor]
    gradients: Sequence[Any]
    registry: Any


# It gives the gradient of each source, or None, by ops that can be differentiated in their turn.
Derivative: TypeAlias = Callable[[Incoming], Sequence[Tensor | None]]


def have_values(tensors: Sequence[Tensor]) -> bool:
    return all(x.handle.is_concrete and x.handle.is_readable for x in tensors)


def callback(function: Callable[..., Sequence[Any]], inputs: Sequence[Tensor], specs: Sequence[Spec]) -> list[Tensor]:
    """`function` of the inputs' values, which gives arrays of these specs. No gradient passes.

    It is called now if it can be, and else when the traced function is, which then raises what it raises.
    """
    ctx, handles = current_context(), [x.handle for x in inputs]
    if have_values(inputs):
        results = zip(function(*[x.numpy() for x in handles]), specs, strict=True)
        return [box(ctx.constant(np.asarray(y, spec.dtype).reshape(spec.shape))) for y, spec in results]
    *outputs, code = ctx.run(Op("Callback", {"function": function, "specs": tuple(specs)}, is_transient=True), handles)
    # What follows a failure fails too, on its NaN, so the first one is kept.
    earlier = ctx.read(FAILURE)
    (is_first,) = ctx.run(op_of("Equal"), (earlier, literal(0, dtypes.int32)))
    ctx.assign(FAILURE, ctx.run(op_of("Select"), (is_first, code, earlier))[0])
    return boxes(outputs)


def solved(name: str, values: Sequence[Tensor], sources: Sequence[Tensor], derivative: Derivative) -> list[Tensor]:
    """The values, which were found from the sources by any means, with that derivative and no other."""
    op = Op("Solved", {"name": name, "result_count": len(values), "derivative": derivative}, is_transient=True)
    return boxes(current_context().run(op, [x.handle for x in (*values, *sources)]))
