"""Whole Jacobians from a tape: one backward pass, mapped over a basis."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import bad_value
from unified_api.core.handle import Handle
from unified_api.core.op import op_of
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.convert import asarray, cast
from unified_api.ops.manipulation import broadcast_to, permute_dims, reshape
from unified_api.ops.tensor import Tensor, box
from unified_api.tape import Tape
from unified_api.tape.backward import run_backward


def basis(shape: tuple[int, ...], dtype: dtypes.DType) -> Tensor:
    """One array of this shape for each element, with a one there and zeros elsewhere."""
    count = math.prod(shape)
    positions = asarray(np.arange(count, dtype=np.int32))
    return reshape(cast(reshape(positions, (count, 1)) == positions, dtype), (count, *shape))


def jacobians(
    tape: Tape, target: Handle | StateCell, sources: Sequence[Handle | StateCell], *, batched: bool
) -> list[Tensor | None]:
    """Uses up a tape that is not persistent."""
    shape = target.spec.shape
    if batched and any(not shape or source.spec.shape[:1] != shape[:1] for source in sources):
        shapes = " and ".join(str(source.spec.shape) for source in sources)
        raise bad_value(f"the target and the source must share their first axis; got {shape} and {shapes}.")
    if not shape:
        return [None if g is None else box(g) for g in tape.compute_gradient(current_context(), [target], sources)]
    element_shape = shape[batched:]
    row = spec_of(element_shape, target.spec.dtype)
    present: list[bool] = []

    def backward(ctx: AbstractContext, seeds: Sequence[Handle]) -> list[Handle]:
        seed = broadcast_to(box(seeds[0]), shape).handle
        gradients = run_backward(ctx, tape.request([target], sources, [seed]))
        present.extend(g is not None for g in gradients)
        return [g for g in gradients if g is not None]

    ctx = current_context()
    function = ctx.trace(backward, [row], "jacobian")
    if not tape.persistent:
        tape.spend()
    if not any(present):
        return [None] * len(sources)
    closure = function.closure(ctx)
    seeds = basis(element_shape, row.dtype)
    op = op_of("Vmap", body=function.graph, mapped=(True, *[False] * len(closure)), size=seeds.shape[0])
    rows = iter(ctx.run(op, [seeds.handle, *closure]))
    pairs = zip(sources, present, strict=True)
    return [_arranged(box(next(rows)), row, x.spec, batched) if has_one else None for x, has_one in pairs]


def _arranged(rows: Tensor, row: Spec, source: Spec, batched: bool) -> Tensor:
    if not batched:
        return reshape(rows, row.shape + source.shape)
    rows = permute_dims(rows, (1, 0, *range(2, rows.ndim)))
    return reshape(rows, source.shape[:1] + row.shape + source.shape[1:])
