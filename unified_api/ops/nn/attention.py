"""Scaled dot-product attention: of ordinary ops for a short sequence, and as one op in blocks for a long one."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from unified_api.core import dtypes
from unified_api.core.errors import UnimplementedError, bad_type, bad_value
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.core.spec import Shape
from unified_api.ops.arguments import as_ints
from unified_api.ops.autocasting import product_operands
from unified_api.ops.convert import ArrayLike, apply, apply_multiple, as_tensor, cast, to_handle, widened
from unified_api.ops.creation import arange, compared_with_diagonal
from unified_api.ops.logic import logical_and, where
from unified_api.ops.manipulation import reshape, swapaxes
from unified_api.ops.nn.softmax import as_mask
from unified_api.ops.reductions import reduce
from unified_api.ops.special import logsumexp
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.transcendental import log

# How far a query sees to its left and to its right; None is without end.
Window: TypeAlias = tuple[int | None, int | None]
# Those of "bias", "mask", "query_lengths" and "key_lengths" that were given. Each broadcasts to the logits.
Extras: TypeAlias = Mapping[str, Tensor]

# The positions along one side of a block. A few blocks of float32 logits fit in a core's cache.
BLOCK = 256


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: ArrayLike | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """`softmax(scale * query @ key.T + bias) @ value` for each head. A query that may attend to nothing gives zeros.

    A large one works in blocks: its memory is linear in the length, forward and backward, and it skips the
    blocks that `is_causal`, a window or the lengths exclude.

    Args:
        query: `(*batch, queries, heads, size)`.
        key, value: `(*batch, keys, heads, size)`. Several query heads may share one of their heads.
        bias: Added to the logits. It broadcasts to `(*batch, heads, queries, keys)`.
        mask: Booleans that broadcast likewise, true for what may be attended to.
        scale: By default, `1 / sqrt(size)`.
        is_causal: Whether a query attends only to the keys up to its own position.
        query_seq_lengths, key_value_seq_lengths: For each example, how many positions are not padding.
        local_window_size: How far a query sees: one number, or a `(left, right)` pair.
        implementation: None or "xla".
        return_residual: Whether to return the logsumexp of each query's logits too, without a gradient.

    >>> x = ua.ones((8, 5, 2, 16))
    >>> ua.nn.dot_product_attention(x, x, x, is_causal=True).shape
    (8, 5, 2, 16)
    """
    if implementation not in (None, "xla"):
        raise UnimplementedError(f'dot_product_attention: the one implementation is "xla"; got {implementation!r}.')
    query, key, value = product_operands(query, key, value, floating=True)
    check_shapes(query.shape, key.shape, value.shape)
    *batch, queries, heads, size = query.shape
    keys, dtype = key.shape[-3], value.dtype
    shape = (*batch, heads, queries, keys)
    extras = dict(_extras(shape, dtype, bias, mask, query_seq_lengths, key_value_seq_lengths))
    window = _window(is_causal, local_window_size, queries + keys)
    scale = 1 / math.sqrt(max(size, 1)) if scale is None else scale
    factor = box(to_handle(scale, dtypes.accumulator_of(dtype)))

    if not (_pays_to_block(shape) and query.size and value.size and dtypes.kind(dtype) == dtypes.FLOATING):
        result, logits = whole_attention(query, key, value, factor, extras, window)
        if not return_residual:
            return result
        return result, swapaxes(cast(logsumexp(apply(STOP_GRADIENT, logits), -1), dtype), -1, -2)

    if dtypes.scalar_kind(scale) is None:
        # The op takes a number that has no gradient.
        query, key, factor = widened(query) * factor, widened(key), box(to_handle(1, factor.dtype))
    operands = [_regrouped(x, (1,) * (len(shape) - x.ndim) + x.shape) for x in extras.values()]
    op = op_of("Attention", extras=tuple(extras), window=window, block=BLOCK)
    result, top, total = apply_multiple(op, query, key, value, factor, *operands)
    if not return_residual:
        return result
    return result, cast(apply(STOP_GRADIENT, top) + log(apply(STOP_GRADIENT, total)), dtype)


def _pays_to_block(shape: Shape) -> bool:
    """Whether the logits, of this shape, outgrow the cache. With few queries or keys they are linear anyway."""
    return min(shape[-2:]) > BLOCK // 4 and (math.prod(shape[-2:]) >= 4 * BLOCK**2 or math.prod(shape) >= 32 * BLOCK**2)


def whole_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: Tensor,
    extras: Extras,
    window: Window,
    start: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The result and the whole matrix of logits. `start` is the first query's position, if that is not 0."""
    *batch, queries, heads, size = query.shape
    keys, key_heads = key.shape[-3:-1]
    shape = (*batch, heads, queries, keys)
    # The query heads that share a key head are rows of one matrix.
    rows = (*batch, key_heads, heads // key_heads * queries)

    left, right = _regrouped(swapaxes(widened(query) * scale, -2, -3), (*rows, size)), swapaxes(widened(key), -2, -3)
    logits = _regrouped(apply(op_of("BatchMatMul", transpose_b=True), left, right), shape)
    if "bias" in extras:
        logits = logits + extras["bias"]
    values = swapaxes(value, -2, -3)
    if masks := list(_masks(queries, keys, extras, window, start)):
        allowed = functools.reduce(logical_and, masks)
        logits = where(allowed, logits, -math.inf)
        if "mask" in extras or "key_lengths" in extras or start is not None:
            values = _without_padding(values, allowed, are_heads_shared=heads != key_heads)

    weights = cast(apply(op_of("Softmax", axis=-1, allow_empty=True), logits), value.dtype)
    mixed = apply(op_of("BatchMatMul"), _regrouped(weights, (*rows, keys)), values)
    return swapaxes(_regrouped(mixed, (*shape[:-1], value.shape[-1])), -2, -3), logits


def _without_padding(values: Tensor, allowed: Tensor, *, are_heads_shared: bool) -> Tensor:
    """Blanks the values that no query attends to, since a weight of zero would not cancel a NaN."""
    of_queries = (-3, -2) if are_heads_shared else (-2,)
    axes = tuple([axis for axis in of_queries if allowed.ndim >= -axis and allowed.shape[axis] != 1])
    seen = reduce("Any", allowed, axes, True) if axes else allowed
    return apply(op_of("Masked"), reshape(seen, (*seen.shape[:-2], *seen.shape[-1:], 1)), values)


def _regrouped(x: Tensor, shape: Shape) -> Tensor:
    """Unless heads are shared, there is nothing to regroup, and no op."""
    return x if x.shape == shape else reshape(x, shape)


def check_shapes(query: Shape, key: Shape, value: Shape) -> None:
    fits = len(query) == len(key) >= 3 and key[:-1] == value[:-1] and (*query[:-3], query[-1]) == (*key[:-3], key[-1])
    if not fits or key[-2] == 0 or query[-2] % key[-2]:
        raise bad_value(
            "query must be (*batch, queries, heads, size), and key and value (*batch, keys, heads, size), with a "
            f"number of heads that divides the query's; got {query}, {key} and {value}."
        )


def _fitting(x: Tensor, shape: Shape, name: str) -> Tensor:
    if x.ndim > len(shape) or any(a not in (1, b) for a, b in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise bad_value(f"{name} must broadcast to (*batch, heads, queries, keys), {shape}; got {x.shape}.")
    return x


def _extras(
    shape: Shape, dtype: dtypes.DType, bias: Any, mask: Any, query_lengths: Any, key_lengths: Any
) -> Iterator[tuple[str, Tensor]]:
    if bias is not None:
        if as_tensor(bias).dtype is dtypes.bool_:
            raise bad_type("bias is added to the logits, so it cannot be boolean; pass a boolean array as mask=.")
        yield "bias", _fitting(box(to_handle(bias, dtypes.accumulator_of(dtype))), shape, "bias")
    if mask is not None:
        yield "mask", _fitting(as_mask(mask, "mask"), shape, "mask")
    for part, name, given in (("query_lengths", "query", query_lengths), ("key_lengths", "key_value", key_lengths)):
        if given is not None:
            lengths, batch = as_tensor(given), shape[:-3]
            if lengths.shape not in (batch, batch or (1,)) or not dtypes.is_integer(lengths.dtype):
                raise bad_value(f"{name}_seq_lengths must be integers of shape {batch}; got {lengths.handle.spec}.")
            yield part, reshape(cast(lengths, dtypes.int32), (*batch, 1, 1, 1))


def _window(is_causal: bool, size: Any, farthest: int) -> Window:
    if size is None:
        return None, 0 if is_causal else None
    reach = [max(-farthest, min(side, farthest)) for side in as_ints(size, "local_window_size")]
    if len(reach) not in (1, 2):
        raise bad_value(f"local_window_size must be a number or a (left, right) pair; got {size}.")
    return reach[0], min(reach[-1], 0) if is_causal else reach[-1]


def _masks(queries: int, keys: int, extras: Extras, window: Window, start: Tensor | None) -> Iterator[Tensor]:
    if "mask" in extras:
        yield extras["mask"]
    left, right = window
    if right is not None and start is None:
        yield compared_with_diagonal("LessEqual", (queries, keys), right)
        right = None
    if left is None and right is None and "query_lengths" not in extras and "key_lengths" not in extras:
        return
    query, key = reshape(arange(queries, dtype=dtypes.int32), (queries, 1)), arange(keys, dtype=dtypes.int32)
    query = query if start is None else query + start
    if left is not None:
        yield key >= query - left
    if right is not None:
        yield key <= query + right
    if "query_lengths" in extras:
        yield query < extras["query_lengths"]
    if "key_lengths" in extras:
        yield key < extras["key_lengths"]
