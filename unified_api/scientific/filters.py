"""Convolutions of `scipy.signal` and `scipy.ndimage`, for every mode and any sizes."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from unified_api.core.errors import bad_value
from unified_api.interop.jax_functions import from_jax
from unified_api.ops import fft, reductions
from unified_api.ops.arguments import Axes, many_axes, one_axis
from unified_api.ops.convert import as_floating, cast, promote
from unified_api.ops.elementwise import conj, floor
from unified_api.ops.logic import where
from unified_api.ops.manipulation import flip, pad, reshape
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, value_of

signal = Namespace("scipy.signal", __name__)
ndimage = Namespace("scipy.ndimage", __name__)
# What `pad` calls each of SciPy's ways to extend an array.
_PADDINGS = {
    **dict.fromkeys(("reflect", "grid-mirror", "symm"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant", "fill"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "mirror": "reflect",
    "nearest": "edge",
}


@from_jax
def _sliding_sums(x: Any, weights: Any) -> Any:
    """The weighted sum of each window that lies wholly inside `x`."""
    windows = jax.lax.conv_general_dilated(
        x[None, None], weights[None, None], (1,) * x.ndim, "VALID", precision="highest"
    )
    return windows[0, 0]


def _extended(x: Tensor, widths: list[tuple[int, int]], mode: str, value: Any = 0) -> Tensor:
    if mode not in _PADDINGS:
        raise bad_value(f"the boundary must be one of {', '.join(map(repr, _PADDINGS))}; got {mode!r}.")
    return pad(x, widths, _PADDINGS[mode], constant_values=value if _PADDINGS[mode] == "constant" else None)


def _operands(in1: Any, in2: Any, mode: str) -> list[Tensor]:
    x, weights = promote(in1, in2, floating=True)
    if x.ndim != weights.ndim or not (x.size and weights.size):
        raise bad_value(f"needs two arrays with equally many axes, and elements; got {x.shape} and {weights.shape}.")
    if mode not in ("full", "same", "valid"):
        raise bad_value(f"mode must be 'full', 'same' or 'valid'; got {mode!r}.")
    return [x, weights]


def _convolved(in1: Any, in2: Any, mode: str, boundary: str = "fill", value: Any = 0, leans: int = 0) -> Tensor:
    """`leans` is 1 where "same" is to keep the later of two central parts."""
    x, weights = _operands(in1, in2, mode)
    if mode == "valid" and np.any(np.less(x.shape, weights.shape)):
        x, weights = weights, x
        if np.any(np.less(x.shape, weights.shape)):
            raise bad_value("in mode 'valid', one array must be at least as large as the other along every axis.")
    if mode != "valid":
        widths = [(n - 1, n - 1) if mode == "full" else ((n - leans) // 2, (n - 1 + leans) // 2) for n in weights.shape]
        x = _extended(x, widths, boundary, value)
    result: Tensor = _sliding_sums(x, flip(weights)) if x.ndim else x * weights
    return result


@signal
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Axes = None) -> Any:
    x, weights = _operands(in1, in2, mode)
    # Along an axis of size 1, convolving is broadcasting.
    chosen = [at for at in many_axes(axes, x.ndim) if 1 not in (x.shape[at], weights.shape[at])]
    sizes = [x.shape[at] + weights.shape[at] - 1 for at in chosen]
    forth, back = (fft.fftn, fft.ifftn) if np.iscomplexobj(x) else (fft.rfftn, fft.irfftn)
    full = back(forth(x, sizes, chosen) * forth(weights, sizes, chosen), sizes, chosen) if chosen else x * weights
    excess = [x.shape[at] - weights.shape[at] for at in chosen]
    if mode == "valid" and min(excess, default=0) < 0 < max(excess):
        raise bad_value("in mode 'valid', one array must be at least as large as the other along every axis.")
    valid = {at: abs(difference) + 1 for at, difference in zip(chosen, excess, strict=True)}
    kept = {"full": full.shape, "same": x.shape, "valid": [valid.get(at, n) for at, n in enumerate(full.shape)]}[mode]
    return full[tuple([slice((n - k) // 2, (n - k) // 2 + k) for n, k in zip(full.shape, kept, strict=True)])]


signal.add("oaconvolve", fftconvolve)


@signal
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    is_long = method == "auto" and min(np.size(in1), np.size(in2)) > 512
    return fftconvolve(in1, in2, mode) if method == "fft" or is_long else _convolved(in1, in2, mode)


@signal
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, conj(flip(in2)), mode, method)


@signal
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Tensor:
    return _convolved(in1, in2, mode, boundary, fillvalue)


@signal
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Tensor:
    return _convolved(in1, conj(flip(in2)), mode, boundary, fillvalue, leans=1)


def _filtered(input: Any, weights: Any, mode: str, cval: Any, leans: int) -> Tensor:
    x = as_floating(input)
    result = _convolved(x, weights, "same", mode, cval, leans)
    return result if np.iscomplexobj(result) else cast(result, x.dtype)


def _along(weights: Any, axis: int, x: Any) -> Tensor:
    axis = one_axis(axis, np.ndim(x))
    return reshape(as_floating(weights), [-1 if at == axis else 1 for at in range(np.ndim(x))])


def _image_convolution(input: Any, weights: Any, mode: str = "reflect", cval: Any = 0.0) -> Tensor:
    return _filtered(input, weights, mode, cval, leans=1)


def _image_correlation(input: Any, weights: Any, mode: str = "reflect", cval: Any = 0.0) -> Tensor:
    return _filtered(input, conj(flip(weights)), mode, cval, leans=0)


ndimage.add("convolve", _image_convolution)
ndimage.add("correlate", _image_correlation)


@ndimage
def convolve1d(input: Any, weights: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0) -> Tensor:
    return _image_convolution(input, _along(weights, axis, input), mode, cval)


@ndimage
def correlate1d(input: Any, weights: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0) -> Tensor:
    return _image_correlation(input, _along(weights, axis, input), mode, cval)


@ndimage
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: int | None = None,
) -> Any:
    if radius is None:
        if not are_concrete(sigma):
            return NotImplemented
        radius = int(truncate * float(value_of(sigma)) + 0.5)
    x, sigma = promote(input, sigma, floating=True)
    weights = exp(-0.5 * (np.arange(-radius, radius + 1.0) / sigma) ** 2) if radius else sigma[None] ** 0
    return convolve1d(x, weights / reductions.sum(weights), axis, mode, cval)


@ndimage
def gaussian_filter(input: Any, sigma: Any, mode: str = "reflect", cval: Any = 0.0, truncate: float = 4.0) -> Any:
    result = as_floating(input)
    sigmas = sigma if isinstance(sigma, list | tuple) or np.ndim(sigma) else [sigma] * result.ndim
    if len(sigmas) != result.ndim:
        raise bad_value(f"sigma must be one number, or one for each of {result.ndim} axes; got {len(sigmas)}.")
    if not (are_concrete(sigma) and isinstance(mode, str)):
        return NotImplemented
    for axis, width in enumerate(sigmas):
        result = gaussian_filter1d(result, width, axis, mode, cval, truncate)
    return result


@ndimage
def uniform_filter(input: Any, size: Any = 3, mode: str = "reflect", cval: Any = 0.0) -> Tensor:
    result = as_floating(input)
    for axis, width in enumerate(np.broadcast_to(size, result.ndim).tolist()):
        result = correlate1d(result, np.full(width, 1 / width), axis, mode, cval)
    return result


@ndimage
def map_coordinates(input: Any, coordinates: Any, order: int = 3, mode: str = "constant", cval: float = 0.0) -> Any:
    """JAX's modes "constant" and "wrap" are those that SciPy calls "grid-constant" and "grid-wrap"."""
    if order not in (0, 1) or mode == "wrap":
        raise bad_value(
            f"only orders 0 and 1 can be recorded or traced, and not mode 'wrap'; got {order} and {mode!r}."
        )
    x, points = as_floating(input), as_floating(coordinates)
    in_jax = {"grid-constant": "constant", "grid-wrap": "wrap", "grid-mirror": "reflect"}.get(mode, mode)
    result = _interpolated(x, floor(points + 0.5) if order == 0 else points, order, in_jax, cval)
    if mode != "constant":
        return result
    last = np.reshape(x.shape, (-1,) + (1,) * (points.ndim - 1)) - 1
    return where(reductions.any((points < 0) | (points > last), 0), cval, result)


@from_jax
def _interpolated(x: Any, points: Any, order: int, mode: str, cval: float) -> Any:
    return jax.scipy.ndimage.map_coordinates(x, list(points), order, mode, cval)
