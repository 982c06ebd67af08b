"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from unified_api.core import dtypes
from unified_api.core.errors import UnimplementedError, bad_type, bad_value
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.core.spec import Shape
from unified_api.ops.arguments import as_ints
from unified_api.ops.autocasting import product_operands
from unified_api.ops.convert import ArrayLike, apply, as_tensor, cast, to_handle, widened
from unified_api.ops.creation import arange, compared_with_diagonal
from unified_api.ops.logic import logical_and, where
from unified_api.ops.manipulation import reshape, swapaxes
from unified_api.ops.nn.softmax import as_mask
from unified_api.ops.reductions import reduce
from unified_api.ops.special import logsumexp
from unified_api.ops.tensor import Tensor, box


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
    _check_shapes(query.shape, key.shape, value.shape)
    *batch, queries, heads, size = query.shape
    keys, key_heads = key.shape[-3:-1]
    shape = (*batch, heads, queries, keys)
    # The query heads that share a key head are rows of one matrix.
    rows = (*batch, key_heads, heads // key_heads * queries)

    wide = widened(query)
    scaled = wide * box(to_handle(1 / math.sqrt(max(size, 1)) if scale is None else scale, wide.dtype))
    left, right = _regrouped(swapaxes(scaled, -2, -3), (*rows, size)), swapaxes(widened(key), -2, -3)
    logits = _regrouped(apply(op_of("BatchMatMul", transpose_b=True), left, right), shape)
    if bias is not None:
        if as_tensor(bias).dtype is dtypes.bool_:
            raise bad_type("bias is added to the logits, so it cannot be boolean; pass a boolean array as mask=.")
        logits = logits + _fitting(box(to_handle(bias, logits.dtype)), shape, "bias")
    masks = [*_position_masks(shape, is_causal, local_window_size, query_seq_lengths, key_value_seq_lengths)]
    if mask is not None:
        masks.append(_fitting(as_mask(mask, "mask"), shape, "mask"))
    values = swapaxes(value, -2, -3)
    if masks:
        allowed = functools.reduce(logical_and, masks)
        logits = where(allowed, logits, -math.inf)
        if mask is not None or key_value_seq_lengths is not None:
            values = _without_padding(values, allowed, are_heads_shared=heads != key_heads)

    weights = cast(apply(op_of("Softmax", axis=-1, allow_empty=True), logits), value.dtype)
    mixed = _regrouped(weights, (*rows, keys)) @ values
    result = swapaxes(_regrouped(mixed, (*shape[:-1], value.shape[-1])), -2, -3)
    if not return_residual:
        return result
    return result, swapaxes(cast(logsumexp(apply(STOP_GRADIENT, logits), -1), value.dtype), -1, -2)


def _without_padding(values: Tensor, allowed: Tensor, *, are_heads_shared: bool) -> Tensor:
    """Blanks the values that no query attends to, since a weight of zero would not cancel a NaN."""
    of_queries = (-3, -2) if are_heads_shared else (-2,)
    axes = tuple([axis for axis in of_queries if allowed.ndim >= -axis and allowed.shape[axis] != 1])
    seen = reduce("Any", allowed, axes, True) if axes else allowed
    return apply(op_of("Masked"), reshape(seen, (*seen.shape[:-2], *seen.shape[-1:], 1)), values)


def _regrouped(x: Tensor, shape: Shape) -> Tensor:
    """Unless heads are shared, there is nothing to regroup, and no op."""
    return x if x.shape == shape else reshape(x, shape)


def _check_shapes(query: Shape, key: Shape, value: Shape) -> None:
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


def _position_masks(
    shape: Shape, is_causal: bool, window: Any, query_lengths: ArrayLike | None, key_lengths: ArrayLike | None
) -> Iterator[Tensor]:
    if is_causal:
        yield compared_with_diagonal("LessEqual", shape[-2:], 0)
    if window is None and query_lengths is None and key_lengths is None:
        return
    query, key = reshape(arange(shape[-2], dtype=dtypes.int32), (shape[-2], 1)), arange(shape[-1], dtype=dtypes.int32)
    if window is not None:
        reach = as_ints(window, "local_window_size")
        if len(reach) not in (1, 2):
            raise bad_value(f"local_window_size must be a number or a (left, right) pair; got {window}.")
        yield logical_and(key >= query - reach[0], key <= query + reach[-1])
    for name, given, position in (("query", query_lengths, query), ("key_value", key_lengths, key)):
        if given is not None:
            lengths, batch = as_tensor(given), shape[:-3]
            if lengths.shape not in (batch, batch or (1,)) or not dtypes.is_integer(lengths.dtype):
                raise bad_value(f"{name}_seq_lengths must be integers of shape {batch}; got {lengths.handle.spec}.")
            yield position < reshape(lengths, (*batch, 1, 1, 1))
