"""Pooling, over any number of spatial axes."""

from __future__ import annotations

from unified_api.core.op import op_of
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor
from unified_api.ops.nn.windows import Padding, PerAxis, as_padding, per_axis, spatial_rank
from unified_api.ops.tensor import Tensor


def _pool(op_type: str, x: Tensor, window: PerAxis, strides: PerAxis | None, padding: Padding) -> Tensor:
    rank = spatial_rank(x)
    sizes = per_axis(window, rank, "window")
    steps = sizes if strides is None else per_axis(strides, rank, "strides")
    return apply(op_of(op_type, window=sizes, strides=steps, padding=as_padding(padding, rank)), x)


def max_pool(x: ArrayLike, window: PerAxis, *, strides: PerAxis | None = None, padding: Padding = "VALID") -> Tensor:
    """The maximum of each `window` of `x`, `(batch, *spatial, channels)`. `padding` is as in `conv`.

    The default `strides` are the window's sizes. At a tie, the first of the maxima gets the whole gradient.

    >>> ua.nn.max_pool(ua.arange(4.0).reshape(1, 4, 1), 2).ravel()
    Tensor([1., 3.], dtype=float32)
    """
    return _pool("MaxPool", as_tensor(x), window, strides, padding)


def avg_pool(x: ArrayLike, window: PerAxis, *, strides: PerAxis | None = None, padding: Padding = "VALID") -> Tensor:
    """The mean of each `window` of `x`, `(batch, *spatial, channels)`. `padding` is as in `conv`, and does not count.

    The default `strides` are the window's sizes.

    >>> ua.nn.avg_pool(ua.arange(4.0).reshape(1, 4, 1), 2).ravel()
    Tensor([0.5, 2.5], dtype=float32)
    """
    return _pool("AvgPool", as_floating(x), window, strides, padding)
