"""Rules of attention in blocks.

The first derivative is a kernel. Its own is that of the ordinary ops, taken for a run of queries at a time, so forward
mode and second derivatives need linear memory too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, Model, current_context
from unified_api.core.handle import Handle, literal
from unified_api.core.op import op_of
from unified_api.core.spec import spec_of
from unified_api.ops.convert import apply, cast, widened
from unified_api.ops.creation import zeros
from unified_api.ops.logic import where
from unified_api.ops.manipulation import broadcast_to, concat, moveaxis, reshape
from unified_api.ops.nn.attention import whole_attention
from unified_api.ops.tensor import Tensor, box, boxes
from unified_api.tape.mask_needs import BLANKING, GRADIENT, Need, risk_behind
from unified_api.tape.masking import Discards, Masking, Risk
from unified_api.tape.masks import padded_shape
from unified_api.tape.nested import or_zeros, taped
from unified_api.tape.registry import (
    ForwardOperation,
    GradientRegistry,
    Gradients,
    WithMasks,
    not_differentiable,
    rule,
)
from unified_api.tape.rules.shared import Backward

not_differentiable("AttentionReach")

_BY_PAIRS = Masking(None, Risk.ROWS, Discards.ANYTHING)
# Among the inputs of `Attention`, after the query, the key and the value.
_SCALE, _BIAS = 3, 4


@rule("Attention", _BY_PAIRS)
def attention(op: ForwardOperation) -> Backward:
    inputs, outputs = [x.handle for x in op.inputs], [y.handle for y in op.outputs]
    attrs = {name: op.attrs[name] for name in ("extras", "window", "block")}

    def placed(found: Sequence[Handle | None]) -> Gradients:
        return [*found[:_SCALE], None, *found[_SCALE:], *[None] * (len(inputs) - len(found) - 1)]

    def backward(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        ctx, g, rank = current_context(), gradients[0], inputs[0].spec.ndim
        if g is None:
            return placed([None] * 3), placed([None] * 3)
        counts = box(masks[0] or literal(True, dtypes.bool_))
        counts = reshape(counts, padded_shape(counts, rank))
        own = {**attrs, "of_bias": "bias" in attrs["extras"] and bool(need[_BIAS])}
        found = ctx.run(op_of("AttentionGrad", **own), [g, counts.handle, *outputs, *inputs])
        query_shape, key_shape = inputs[0].spec.shape, inputs[1].spec.shape
        if not any(map(risk_behind, need)) or (masks[0] is None and _uses_all(query_shape, key_shape, **own)):
            return placed(found), placed([None] * 3)
        reach = op_of("AttentionReach", query_shape=query_shape, key_shape=key_shape, **own)
        queries, keys, *bias = boxes(ctx.run(reach, [counts.handle, *inputs[_BIAS:]]))
        # An element of the values goes only to the same element of the results.
        others = tuple(range(rank - 1))
        values = keys if counts.shape[-1] == 1 else keys & apply(op_of("Any", axis=others, keep_dims=True), counts)
        return placed(found), placed([mask.handle for mask in (queries, keys, values, *bias)])

    return WithMasks(backward)


def _uses_all(query_shape: Any, key_shape: Any, *, extras: Any, window: Any, of_bias: bool, block: int) -> bool:
    """Whether the shapes alone show that every element of every operand reaches the result."""
    if set(extras) - {"bias"}:
        return False
    sees_itself = query_shape[-3] == key_shape[-3] and all(side is None or side >= 0 for side in window)
    return window == (None, None) or (sees_itself and not of_bias)


@rule("AttentionGrad", _BY_PAIRS)
def attention_grad(op: ForwardOperation) -> Backward:
    # The forward op's outputs only save work; the ordinary ops make them again from its inputs.
    inputs, model = [x.handle for x in (*op.inputs[:2], *op.inputs[5:])], _by_runs_of_queries(op.attrs, op.registry)
    registry = op.registry

    def backward(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        found = taped(model, inputs, (*need[:2], *need[5:]), registry)[1].with_masks(gradients, masks)
        return [*found[0][:2], None, None, None, *found[0][2:]], [*found[1][:2], None, None, None, *found[1][2:]]

    return WithMasks(backward)


def _by_runs_of_queries(attrs: Mapping[str, Any], registry: GradientRegistry | None) -> Model:
    """What `AttentionGrad` computes, as a scan whose steps keep nothing for their gradient but their inputs."""
    names, length = attrs["extras"], max(attrs["block"] // 2, 1)
    sources = ["query", "key", "value", *["bias"] * attrs["of_bias"]]

    def of_run(parts: Mapping[str, Tensor]) -> Sequence[Handle]:
        def attend(_: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
            own = {**parts, **dict(zip(sources, boxes(values), strict=True))}
            extras = {name: own[name] for name in names}
            result, _logits = whole_attention(
                own["query"], own["key"], own["value"], own["scale"], extras, attrs["window"], own["start"]
            )
            return [where(own["counts"], result, 0).handle]

        values = [parts[name].handle for name in sources]
        found = taped(attend, values, [GRADIENT | BLANKING] * len(values), registry)[1](
            current_context(), [parts["g"].handle]
        )
        return [or_zeros(g, x.spec) for g, x in zip(found, values, strict=True)]

    def model(ctx: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
        whole = dict(zip(("g", "counts", "query", "key", "value", "scale", *names), boxes(inputs), strict=True))
        queries = whole["query"].shape[-3]
        count, shape = math.ceil(queries / length), whole["counts"].shape
        # So that the queries which fill the last run do not count.
        whole["counts"] = broadcast_to(whole["counts"], (*shape[:-3], queries, *shape[-2:]))
        axes = {"g": -3, "counts": -3, "query": -3} | {name: -2 for name in names if whole[name].shape[-2] > 1}
        runs = {name: _in_runs(whole[name], axis, count, length) for name, axis in axes.items()}
        runs["start"] = box(ctx.constant(np.arange(count, dtype=np.int32) * length))
        fixed = {name: x for name, x in whole.items() if name not in runs}
        sums = {name: widened(zeros(whole[name].shape, dtype=whole[name].dtype)) for name in sources if name in fixed}
        specs = [*[spec_of(x.shape[1:], x.dtype) for x in runs.values()], *[x.handle.spec for x in fixed.values()]]
        body = ctx.trace(lambda _, values: of_run(dict(zip([*runs, *fixed], boxes(values), strict=True))), specs)

        def step(inner: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
            own = inner.run(op_of("Recompute", body=body.graph), [*values[len(sums) :], *body.captures])
            found = dict(zip(sources, boxes(own), strict=True))
            totals = [box(total) + widened(found.pop(name)) for name, total in zip(sums, values, strict=False)]
            return [x.handle for x in (*totals, *found.values())]

        loop = ctx.trace(step, [*[x.handle.spec for x in sums.values()], *specs])
        scan = op_of("Scan", body=loop.graph, carry_count=len(sums), xs_count=len(runs), length=count)
        outputs = boxes(
            ctx.run(scan, [x.handle for part in (sums, runs, fixed) for x in part.values()] + loop.captures)
        )
        found = dict(zip([*sums, *[name for name in sources if name in runs]], outputs, strict=True))
        return [
            (cast(found[name], whole[name].dtype) if name in sums else _joined(found[name], axes[name], queries)).handle
            for name in sources
        ]

    return model


def _in_runs(x: Tensor, axis: int, count: int, length: int) -> Tensor:
    """Cuts an axis, filled up with zeros, into `count` runs along a new first axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    filled = concat([x, zeros((*before, count * length - x.shape[axis], *after), dtype=x.dtype)], axis=axis)
    return moveaxis(reshape(filled, (*before, count, length, *after)), len(before), 0)


def _joined(runs: Tensor, axis: int, size: int) -> Tensor:
    """Undoes `_in_runs`."""
    x = moveaxis(runs, 0, axis - 1)
    x = reshape(x, (*x.shape[: axis - 1], x.shape[axis - 1] * x.shape[axis], *x.shape[axis + 1 :]))
    return x[(..., slice(size), *[slice(None)] * (-axis - 1))]
