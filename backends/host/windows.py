"""Convolution and pooling: a product with a matrix of patches, and a pass for each place in the window."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unified_api.backends.host import lax, products
from unified_api.backends.host.arrays import HostArray, widened

Pads = Sequence[tuple[int, int]]

# In elements. A chunk of patches should stay in cache.
_CHUNK_OF_PATCHES = 1 << 18
# NumPy copies a shorter run of elements slowly.
_SHORT_RUN = 12


def padded(x: HostArray, value: Any, pads: Pads, spreads: Sequence[int] | None = None) -> HostArray:
    """`spreads` are the distances, along each axis, at which the elements come to lie."""
    config = [(low, high, step - 1) for (low, high), step in zip(pads, spreads or [1] * len(pads), strict=True)]
    return lax.pad(x, np.array(value, x.dtype), config) if any(map(any, config)) else x


def patches(
    x: HostArray, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Iterator[HostArray]:
    """For each chunk of a padded, channels-last batch, a matrix with a row for each place that the window takes."""
    spatial = tuple(range(1, x.ndim - 1))
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilations, strict=True)]
    view = np.moveaxis(sliding_window_view(x, spans, spatial), x.ndim - 1, -1)
    view = view[tuple(slice(None, None, step) for step in (1, *strides, *dilations))]
    length, places = math.prod(window) * x.shape[-1], range(x.ndim - 1)
    step = max(1, _CHUNK_OF_PATCHES * len(view) // view.size)
    for start in range(0, len(view), step):
        chunk = view[start : start + step]
        if window[-1] * x.shape[-1] < _SHORT_RUN:
            yield chunk.transpose(*range(len(places), view.ndim), *places).reshape(length, -1).T
        else:
            yield chunk.reshape(-1, length)


def _convolved(x: HostArray, w: HostArray, strides: Sequence[int], dilations: Sequence[int]) -> HostArray:
    axes = zip(x.shape[1:-1], w.shape[:-2], strides, dilations, strict=True)
    counts = [max(0, (size - (taps - 1) * dilation - 1) // step + 1) for size, taps, step, dilation in axes]
    result = np.zeros((len(x), *counts, w.shape[-1]), x.dtype)
    if result.size and w.size:
        rows, matrix, done = result.reshape(-1, w.shape[-1]), w.reshape(-1, w.shape[-1]), 0
        for chunk in patches(x, w.shape[:-2], strides, dilations):
            rows[done : done + len(chunk)] = products.matmul(chunk, matrix)
            done += len(chunk)
    return result


def filter_gradient(
    x: HostArray, g: HostArray, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> HostArray:
    """That of a convolution of the padded `x`, as a matrix with a column for each output channel."""
    rows, done, total = g.reshape(-1, g.shape[-1]), 0, 0
    for chunk in patches(x, window, strides, dilations):
        total = total + products.matmul(chunk.T, rows[done : done + len(chunk)])
        done += len(chunk)
    return total


def conv_general_dilated(
    x: HostArray,
    w: HostArray,
    window_strides: Sequence[int],
    padding: Pads,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    dimension_numbers: Sequence[Sequence[int]],
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> HostArray:
    (batch, channels, *spatial), (outputs, inputs, *window), layout = dimension_numbers
    dtype, dilations = x.dtype, rhs_dilation or [1] * len(window)
    x, w = widened(x).transpose(batch, *spatial, channels), widened(w).transpose(*window, inputs, outputs)
    x = padded(x, 0, [(0, 0), *padding, (0, 0)], lhs_dilation and [1, *lhs_dilation, 1])
    if feature_group_count == batch_group_count == 1:
        result = _convolved(x, w, window_strides, dilations)
    else:
        parts = np.split(x, batch_group_count) if batch_group_count > 1 else np.split(x, feature_group_count, -1)
        pairs = zip(parts, np.split(w, len(parts), -1), strict=True)
        result = np.concatenate([_convolved(*pair, window_strides, dilations) for pair in pairs], -1)
    found = [layout[0], *layout[2:], layout[1]]
    return result.transpose([found.index(at) for at in range(x.ndim)]).astype(dtype, copy=False)


def reduce_window(
    operands: Any, initial: Any, combine: Callable[..., Any], window: Sequence[int], strides: Sequence[int], pads: Pads
) -> Any:
    """Of an array or a tuple of them. It goes one axis at a time, the last first, so `combine` must be associative."""
    if not isinstance(operands, tuple):
        return reduce_window((operands,), (initial,), lambda a, b: (combine(*a, *b),), window, strides, pads)[0]
    operands = tuple([padded(x, value, pads) for x, value in zip(operands, initial, strict=True)])
    for axis in reversed(range(len(window))):
        reach = max(0, operands[0].shape[axis] - window[axis] + 1)
        taps = [lax.along(axis, slice(at, at + reach, strides[axis])) for at in range(window[axis])]
        operands = functools.reduce(combine, [tuple([x[tap] for x in operands]) for tap in taps])
    return operands
