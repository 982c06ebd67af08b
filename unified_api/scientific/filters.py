"""Convolutions of `scipy.signal` and `scipy.ndimage`, for every mode and any sizes."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from unified_api.core.errors import bad_value
from unified_api.interop.jax_functions import from_jax
from unified_api.ops import fft, reductions
from unified_api.ops.arguments import Axes, many_axes
from unified_api.ops.convert import as_floating, promote
from unified_api.ops.elementwise import conj, floor
from unified_api.ops.logic import where
from unified_api.ops.manipulation import flip, pad, reshape
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.ufunc_methods import write

signal = Namespace("scipy.signal", __name__)
ndimage = Namespace("scipy.ndimage", __name__)
compiled = Namespace("scipy.ndimage._nd_image", __name__)
# By the number under which SciPy passes one on to its compiled code.
_MODES = ("nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant")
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


# SciPy's filters are Python around these three compiled functions, which write into `output`.


def _correlate(input: Any, weights: Any, output: Any, mode: int, cval: Any, origins: Any) -> None:
    x, weights = promote(input, weights, floating=True)
    widths = [(n // 2 + shift, (n - 1) // 2 - shift) for n, shift in zip(weights.shape, origins, strict=True)]
    write(
        output,
        _sliding_sums(_extended(x, widths, _MODES[mode], cval), weights) if x.size and x.ndim else x * weights.sum(),
    )


compiled.add("correlate", _correlate, always=True)


@compiled.always
def correlate1d(input: Any, weights: Any, axis: int, output: Any, mode: int, cval: Any, origin: int) -> None:
    is_along = np.arange(np.ndim(input)) == axis
    _correlate(
        input, reshape(weights, np.where(is_along, -1, 1).tolist()), output, mode, cval, (origin * is_along).tolist()
    )


@compiled.always
def uniform_filter1d(input: Any, size: int, axis: int, output: Any, mode: int, cval: Any, origin: int) -> None:
    correlate1d(input, np.full(size, 1 / size), axis, output, mode, cval, origin)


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
