"""Kernels of attention in blocks, as in FlashAttention: no more than one block of logits exists at a time.

The forward pass keeps each query's largest logit, `top`, and the `total` of its exponentials. From those the backward
pass computes each block of weights again. They stay apart, as their logsumexp would round the total away beside a bias
of -1e9. The operands are as `ops/nn/attention.py` describes them; `tiling.py` walks over the blocks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.backends.kernels.namespaces import is_on_host, lax, xp
from unified_api.backends.kernels.softmax import below, require_real_floating
from unified_api.backends.kernels.table import Array, broadcast_to, kernel
from unified_api.backends.kernels.tiling import KEYS, PAIRS, QUERIES, Block, Tiling
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.ops.nn.attention import check_shapes

# The work is quadratic in the length and the bytes are not, so this is for a few thousand positions.
_SLOWNESS = 100


def _check(query: Array, key: Array, value: Array, scale: Array) -> None:
    require_real_floating(query, key)
    require_real_floating(value)
    check_shapes(query.shape, key.shape, value.shape)
    if scale.shape or not scale.dtype == dtypes.accumulator_of(query.dtype) == dtypes.accumulator_of(value.dtype):
        raise InvalidTypeError("the scale must be one number, in the dtype in which the operands are summed")
    if not (query.size and value.size):
        raise ValueError("an empty operand has no blocks")


def _check_counts(counts: Array, shape: tuple[int, ...]) -> None:
    fits = counts.ndim == len(shape) and all(a in (1, b) for a, b in zip(counts.shape, shape, strict=True))
    if counts.dtype != dtypes.bool_ or not fits:
        raise ValueError("what counts must be booleans that have the result's axes, and broadcast to it")


def _product(a: Array, b: Array, axis_a: int, axis_b: int) -> Array:
    """Contracts one of the last two axes of each, in the dtype of `b`, and accumulates in at least float32."""
    # Query heads may share the key head of `b`.
    batch, b = tuple(range(a.ndim - 2)), broadcast_to(b, (*a.shape[:-2], *b.shape[-2:]))
    numbers = ((a.ndim + axis_a,), (b.ndim + axis_b,)), (batch, batch)
    return lax.dot_general(a.astype(b.dtype), b, numbers, preferred_element_type=dtypes.accumulator_of(b.dtype))


def _only(allowed: Array | None, x: Array, other: float) -> Array:
    # Most blocks lie wholly inside the mask. XLA fuses the selection, but for NumPy it is a pass of its own.
    return x if allowed is None or (is_on_host() and allowed.all()) else xp.where(allowed, x, other)


def _logits(block: Block, q: Array, k: Array, scale: Array, allowed: Array | None) -> Array:
    # A 16-bit query would be rounded by its scale.
    logits = _product(q, k, -1, -1) * scale if q.dtype in dtypes.HALVES else _product(q * scale, k, -1, -1)
    if "bias" in block.extras:
        logits = logits + block.of(block.extras["bias"], PAIRS)
    return _only(allowed, logits, -math.inf)


def _weights(logits: Array, top: Array, dtype: Any) -> Array:
    # Only 16-bit logits end in a product, which XLA may fuse with the subtraction.
    return xp.exp(below(logits, top) if dtype in dtypes.HALVES else logits - top)


def _inverse(total: Array) -> Array:
    """A query that attends to nothing has no weights to scale."""
    return 1 / xp.where(total == 0, 1, total)


def _finite(x: Array) -> Array:
    return _only(xp.isfinite(x), x, 0)


@kernel("Attention", slowness=_SLOWNESS)
def attention(query: Array, key: Array, value: Array, scale: Array, *arrays: Array, **attrs: Any) -> Sequence[Array]:
    """The result; and `top` and `total`, for each query and head."""
    _check(query, key, value, scale)
    tiling, wide = Tiling(query.shape, key.shape, arrays, **attrs), scale.dtype
    shape = (*query.shape[:-1], value.shape[-1])

    def attend(outputs: Sequence[Array], row: Block) -> Sequence[Array]:
        q = row.of(query, QUERIES)

        def add_keys(state: Sequence[Array], block: Block) -> Sequence[Array]:
            mixed, top, total = state
            allowed, v = block.allowed(), block.of(value, KEYS)
            logits = _logits(block, q, block.of(key, KEYS), scale, allowed)
            if allowed is not None and not block.extras.keys().isdisjoint(("mask", "key_lengths")):
                # A weight of zero would not cancel a NaN in the padding.
                v = xp.where(xp.any(allowed, -2)[..., None], v, 0)
            higher = xp.maximum(top, xp.max(lax.stop_gradient(logits), -1, keepdims=True))
            weights, decay = _weights(logits, higher, q.dtype), xp.exp(top - higher)
            total = total * decay + xp.sum(weights, -1, keepdims=True)
            return mixed * decay + _product(weights, v, -1, -2), higher, total

        column = (*q.shape[:-1], 1)
        lowest = xp.full(column, np.finfo(wide).min, wide)
        start = xp.zeros((*q.shape[:-1], shape[-1]), wide), lowest, xp.zeros(column, wide)
        mixed, top, total = row.over_keys(add_keys, start)
        parts = xp.where(total == 0, 0, mixed * _inverse(total)).astype(value.dtype), top, total
        return [row.written(whole, part, QUERIES) for whole, part in zip(outputs, parts, strict=True)]

    statistics = [xp.zeros((*shape[:-1], 1), wide) for _ in range(2)]
    result, top, total = tiling.over_queries(attend, [xp.zeros(shape, value.dtype), *statistics])
    return result, top[..., 0], total[..., 0]


@kernel("AttentionGrad", slowness=_SLOWNESS)
def attention_grad(
    g: Array,
    counts: Array,
    result: Array,
    top: Array,
    total: Array,
    query: Array,
    key: Array,
    value: Array,
    scale: Array,
    *arrays: Array,
    of_bias: bool,
    **attrs: Any,
) -> Sequence[Array]:
    """The gradients of the query, the key, the value and, with `of_bias`, the bias.

    `counts` says which elements of the result were not discarded. A pair that is excluded, or whose query does not
    count, adds exactly nothing. So what is not finite is dropped from the factors: where it counts, the weights or
    the result have it too, and pass it on.
    """
    _check(query, key, value, scale)
    require_real_floating(g, result, value)
    require_real_floating(top, total, scale)
    if not g.shape == result.shape == (*query.shape[:-1], value.shape[-1]):
        raise ValueError("the gradient and the result must have the shape that the query and the value give")
    tiling, wide = Tiling(query.shape, key.shape, arrays, **attrs), scale.dtype
    _check_counts(counts, g.shape)
    top, total = top[..., None], total[..., None]

    def add_queries(sums: Sequence[Array], row: Block) -> Sequence[Array]:
        q, own_g, own_top, own_total = (row.of(x, QUERIES) for x in (query, g, top, total))
        own_counts = row.of(counts, QUERIES)
        is_live = xp.any(own_counts, -1, keepdims=True) & (own_total != 0) & row.is_new()
        products = own_g.astype(wide) * row.of(result, QUERIES).astype(wide)
        mean = xp.sum(xp.where(own_counts, products, 0), -1, keepdims=True)
        # With the query on the left of each product, no block of weights is transposed.
        finite_q, flipped_g = xp.swapaxes(_finite(q), -1, -2), xp.swapaxes(own_g, -1, -2)
        share = _inverse(own_total)

        def add_keys(sums: Sequence[Array], block: Block) -> Sequence[Array]:
            k, allowed = block.of(key, KEYS), block.allowed()
            allowed = is_live if allowed is None else allowed & is_live
            weights = _only(allowed, _weights(_logits(block, q, k, scale, allowed), own_top, q.dtype) * share, 0)
            of_weights = _product(own_g, _finite(block.of(value, KEYS)), -1, -1)
            of_logits = _only(allowed, weights * (of_weights - mean), 0)
            narrow = of_logits.astype(q.dtype)
            of_key = xp.swapaxes(_product(finite_q, narrow, -1, -2), -1, -2) * scale
            of_value = xp.swapaxes(_product(flipped_g, weights.astype(g.dtype), -1, -2), -1, -2)
            return [
                sums[0] + _product(narrow, _finite(k), -1, -2),
                block.added(sums[1], of_key, KEYS),
                block.added(sums[2], of_value, KEYS),
                *[block.added(whole, of_logits, PAIRS) for whole in sums[3:]],
            ]

        of_query, *others = row.over_keys(add_keys, [xp.zeros(q.shape, wide), *sums[1:]])
        return [row.added(sums[0], of_query * scale, QUERIES), *others]

    sources = [query, key, value, *arrays[:of_bias]]
    sums = tiling.over_queries(add_queries, [xp.zeros(x.shape, wide) for x in sources])
    return [found.astype(x.dtype) for found, x in zip(sums, sources, strict=True)]


@kernel("AttentionReach", slowness=_SLOWNESS)
def attention_reach(
    counts: Array, *arrays: Array, query_shape: tuple[int, ...], key_shape: tuple[int, ...], of_bias: bool, **attrs: Any
) -> Sequence[Array]:
    """Which queries and which keys, and with `of_bias` which elements of the bias, reach a result that counts."""
    tiling = Tiling(query_shape, key_shape, arrays, **attrs)
    _check_counts(counts, (*query_shape[:-1], *counts.shape[-1:]))
    layouts = (QUERIES, KEYS, PAIRS)

    def add_queries(reached: Sequence[Array], row: Block) -> Sequence[Array]:
        is_live = xp.any(row.of(counts, QUERIES), -1, keepdims=True)

        def add_keys(reached: Sequence[Array], block: Block) -> Sequence[Array]:
            allowed = block.allowed()
            pairs = xp.broadcast_to(is_live if allowed is None else allowed & is_live, tiling.block_shape)
            parts = xp.any(pairs, -1, keepdims=True), xp.any(pairs, -2)[..., None], pairs
            return [block.added(*each) for each in zip(reached, parts, layouts, strict=False)]

        return row.over_keys(add_keys, reached)

    shapes = [(*query_shape[:-1], 1), (*key_shape[:-1], 1), *[bias.shape for bias in arrays[:of_bias]]]
    return tiling.over_queries(add_queries, [xp.zeros(shape, dtypes.bool_) for shape in shapes])
