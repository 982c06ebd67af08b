"""Kernels of convolution and its two gradients. Inputs are channels-last, filters `(*window, in, out)`.

On a CPU, XLA's own convolution is several times slower than it need be for filter gradients, strided input
gradients and depthwise filters. There these are written with a slice for each tap, or place in the window.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable

import jax

from unified_api.backends.host import windows as host_windows
from unified_api.backends.kernels.namespaces import is_on_host, lax, xp
from unified_api.backends.kernels.table import Array, kernel, require_inexact, require_same_dtype, widened
from unified_api.backends.kernels.windows import Padding, Windows, windows_of
from unified_api.core.spec import Shape

# With more taps, slices take longer to compile than they save.
_MOST_TAPS = 64
_MOST_TAPS_SCATTERED = 16
# In elements. A chunk of patches should stay in cache; an image whose patches are far larger is left to XLA.
_CHUNK_OF_PATCHES = 1 << 20
_MOST_PATCHES_OF_AN_IMAGE = 1 << 21


def is_on_cpu() -> bool:
    return is_on_host() or jax.default_backend() == "cpu"


def _operands(a: Array, b: Array) -> tuple[Array, Array]:
    require_same_dtype(a, b)
    require_inexact(a)
    if a.ndim != b.ndim or a.ndim < 3:
        raise ValueError("the input must be (batch, *spatial, channels), and the kernel (*window, in, out)")
    # An accelerator's convolution accumulates in float32 by itself.
    return (widened(a), widened(b)) if is_on_cpu() else (a, b)


def _has_few_taps(windows: Windows, most: int = _MOST_TAPS) -> bool:
    return is_on_cpu() and math.prod(windows.window) <= most


def _taps(windows: Windows) -> list[Shape]:
    return list(itertools.product(*map(range, windows.window)))


def _padded(x: Array, config: Iterable[tuple[int, int, int]]) -> Array:
    return lax.pad(x, xp.zeros((), x.dtype), [(0, 0, 0), *config, (0, 0, 0)])


def _views(x: Array, windows: Windows) -> list[Array]:
    """For each tap, the elements of `x` that it meets."""
    x = _padded(x, [(low, high, 0) for low, high in windows.pads])

    def view(tap: Shape) -> Array:
        starts = [at * dilation for at, dilation in zip(tap, windows.dilations, strict=True)]
        ends = [at + (n - 1) * step + 1 for at, n, step in zip(starts, windows.counts, windows.strides, strict=True)]
        return lax.slice(x, (0, *starts, 0), (x.shape[0], *ends, x.shape[-1]), (1, *windows.strides, 1))

    return [view(tap) for tap in _taps(windows)]


def _sum_of(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _channels_last(rank: int) -> lax.ConvDimensionNumbers:
    image = (0, rank - 1, *range(1, rank - 1))
    return lax.ConvDimensionNumbers(image, (rank - 1, rank - 2, *range(rank - 2)), image)


def _convolve(x: Array, w: Array, windows: Windows, groups: int) -> Array:
    if w.shape[-2] == 1 and _has_few_taps(windows) and not (is_on_host() and groups == 1):
        pairs = zip(_views(x, windows), _taps(windows), strict=True)
        total = _sum_of(view[..., None] * w[tap].reshape(*[1] * (x.ndim - 1), groups, -1) for view, tap in pairs)
        return total.reshape(*total.shape[:-2], -1)
    return lax.conv_general_dilated(
        x, w, windows.strides, windows.pads, None, windows.dilations, _channels_last(x.ndim), groups
    )


@kernel("Conv", slowness=20)
def conv(x: Array, filters: Array, *, strides: Shape, padding: Padding, dilations: Shape, groups: int = 1) -> Array:
    dtype, (x, w) = x.dtype, _operands(x, filters)
    if x.shape[-1] != w.shape[-2] * groups or w.shape[-1] % groups:
        raise ValueError(
            f"the input has {x.shape[-1]} channels, on its last axis, and the kernel, (*window, in, out), takes "
            f"{w.shape[-2] * groups} with groups={groups}; those must be equal, and groups must divide out"
        )
    windows = windows_of(x.shape[1:-1], w.shape[:-2], strides, padding, dilations)
    if x.size == 0 or w.size == 0:
        return xp.zeros((x.shape[0], *windows.counts, w.shape[-1]), dtype)
    return _convolve(x, w, windows, groups).astype(dtype)


@kernel("ConvBackpropInput", slowness=20)
def conv_backprop_input(
    gradients: Array, filters: Array, *, sizes: Shape, strides: Shape, padding: Padding, dilations: Shape, groups: int
) -> Array:
    """`sizes` are the spatial ones of the result."""
    dtype, (g, w) = gradients.dtype, _operands(gradients, filters)
    windows = windows_of(sizes, w.shape[:-2], strides, padding, dilations)
    if g.shape[1:] != (*windows.counts, w.shape[-1]):
        raise ValueError(f"each item of the batch must have shape {(*windows.counts, w.shape[-1])}")
    if g.size == 0 or w.size == 0:
        return xp.zeros((g.shape[0], *sizes, w.shape[-2] * groups), dtype)
    if groups == 1 and max(strides) > 1 and _has_few_taps(windows, _MOST_TAPS_SCATTERED):
        return _sum_of(_scattered(g @ w[tap].T, tap, windows) for tap in _taps(windows)).astype(dtype)
    by_group = lax.rev(w, range(len(sizes))).reshape(*w.shape[:-1], groups, -1)
    w = xp.swapaxes(by_group, -1, -3).reshape(*windows.window, w.shape[-1] // groups, -1)
    ones, pads = (1,) * len(sizes), windows.transposed_pads
    if w.shape[-2] == 1 and _has_few_taps(windows):
        g = _padded(g, [(low, high, step - 1) for (low, high), step in zip(pads, strides, strict=True)])
        return _convolve(g, w, windows_of(g.shape[1:-1], windows.window, ones, "VALID", dilations), groups).astype(
            dtype
        )
    return lax.conv_general_dilated(g, w, ones, pads, strides, dilations, _channels_last(g.ndim), groups).astype(dtype)


def _scattered(values: Array, tap: Shape, windows: Windows) -> Array:
    """Puts a value for each window where this tap meets the input."""
    axes = zip(tap, windows.window, windows.dilations, windows.tight_pads, windows.strides, strict=True)
    return _padded(values, [(at * d - low, (n - 1 - at) * d - high, step - 1) for at, n, d, (low, high), step in axes])


@kernel("ConvBackpropFilter", slowness=20)
def conv_backprop_filter(
    x: Array, gradients: Array, *, window: Shape, strides: Shape, padding: Padding, dilations: Shape, groups: int
) -> Array:
    dtype, (x, g) = x.dtype, _operands(x, gradients)
    windows = windows_of(x.shape[1:-1], window, strides, padding, dilations)
    if g.shape[:-1] != (x.shape[0], *windows.counts):
        raise ValueError(f"the gradients' shape must begin with {(x.shape[0], *windows.counts)}")
    shape = (*window, x.shape[-1] // groups, g.shape[-1])
    if x.size == 0 or g.size == 0:
        return xp.zeros(shape, dtype)
    if is_on_host() and groups == 1:
        x = host_windows.padded(x, 0, [(0, 0), *windows.pads, (0, 0)])
        return xp.reshape(host_windows.filter_gradient(x, g, window, strides, windows.dilations), shape).astype(dtype)
    patches = math.prod(windows.counts) * math.prod(window) * x.shape[-1]
    is_pointwise = math.prod(window) == 1
    if _has_few_taps(windows) and (groups > 1 or is_pointwise or patches <= _MOST_PATCHES_OF_AN_IMAGE):
        most = len(x) if is_pointwise or is_on_host() else max(1, _CHUNK_OF_PATCHES // patches)
        return _filter_gradient_in_chunks(x, g, windows, groups, most).reshape(shape).astype(dtype)
    rank, spatial = x.ndim, range(1, x.ndim - 1)
    swapped = (rank - 1, 0, *spatial)
    numbers = lax.ConvDimensionNumbers(swapped, swapped, (rank - 2, rank - 1, *range(rank - 2)))
    return lax.conv_general_dilated(x, g, dilations, windows.tight_pads, None, strides, numbers, 1, groups).astype(
        dtype
    )


def _filter_gradient_in_chunks(x: Array, g: Array, windows: Windows, groups: int, most_images: int) -> Array:
    channels, outputs = x.shape[-1], g.shape[-1]

    def product(x: Array, g: Array) -> Array:
        views, g = _views(x, windows), g.reshape(-1, outputs)
        if groups == channels == outputs:
            return xp.stack([xp.sum(view.reshape(g.shape) * g, 0) for view in views])
        if groups == 1:
            return lax.dot_general(xp.concatenate(views, -1).reshape(len(g), -1), g, (((0,), (0,)), ((), ())))
        patches = xp.stack([view.reshape(len(g), groups, -1) for view in views], 2)
        return xp.einsum("pgtc,pgo->tcgo", patches, g.reshape(len(g), groups, -1))

    size = max(count for count in range(1, min(len(x), most_images) + 1) if len(x) % count == 0)
    if size == len(x):
        return product(x, g)

    def add_chunk(total: Array, start: Array) -> tuple[Array, None]:
        # Sliced here, since reshaping them for the loop would copy both.
        return total + product(*[lax.dynamic_slice_in_dim(array, start, size) for array in (x, g)]), None

    zeros = xp.zeros(jax.eval_shape(product, x, g).shape, x.dtype)
    total: Array = lax.scan(add_chunk, zeros, xp.arange(0, len(x), size, dtype="int32"))[0]
    return total
