"""Discrete Fourier transforms. `norm` says which direction is divided by the length; 16-bit input becomes 32-bit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import op_of
from unified_api.ops.arguments import Axes, as_int, as_ints, many_axes
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor, as_weak_as, cast, dtype_for, widened
from unified_api.ops.creation import arange
from unified_api.ops.elementwise import conj
from unified_api.ops.logic import where
from unified_api.ops.manipulation import pad, roll
from unified_api.ops.tensor import Tensor

Sizes = Sequence[int] | None

# The norm with which the transform in the other direction has the same scale.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _norm(norm: str | None) -> str:
    if norm is not None and norm not in OPPOSITE_NORM:
        raise bad_value(f"norm must be 'backward', 'ortho' or 'forward'; got {norm!r}.")
    return norm or "backward"


def _complex(x: ArrayLike) -> Tensor:
    tensor = as_floating(x)
    return cast(tensor, dtypes.complex_of(tensor.dtype))


def _lengths(x: Tensor, s: Sizes, axes: Axes, *, is_half_spectrum: bool = False) -> dict[int, int]:
    """The length of the signal along each axis to transform. In `s`, -1 is the size of `x`."""
    sizes = None if s is None else as_ints(s, "a length")
    chosen = many_axes(range(-len(sizes), 0) if axes is None and sizes is not None else axes, x.ndim)
    if sizes is not None and len(sizes) != len(chosen):
        raise bad_value(f"s and axes must be equally long; got {sizes} and {axes}.")
    lengths = {axis: x.shape[axis] for axis in chosen}
    if sizes is not None:
        lengths.update({axis: size for axis, size in zip(chosen, sizes, strict=True) if size != -1})
    elif is_half_spectrum and chosen:
        lengths[chosen[-1]] = 2 * (x.shape[chosen[-1]] - 1)
    for axis, length in lengths.items():
        if length < 1:
            raise bad_value(f"a transform needs 1 point or more; got {length} along axis {axis} of shape {x.shape}.")
    return lengths


def _one_length(n: int | None) -> Sizes:
    return None if n is None else (_point_count(n),)


def _point_count(n: int) -> int:
    count = as_int(n, "n")
    if count < 1:
        raise bad_value(f"n must be 1 or more; got {count}.")
    return count


def _resized(x: Tensor, axis: int, size: int) -> Tensor:
    """`x` cut short, or padded with zeros, along an axis."""
    missing = size - x.shape[axis]
    if missing > 0:
        return pad(x, [(0, missing if at == axis else 0) for at in range(x.ndim)])
    return x[(*[slice(None)] * axis, slice(size))] if missing else x


def _along_axes(op_type: str, x: Tensor, lengths: dict[int, int], norm: str | None) -> Tensor:
    for axis, length in lengths.items():
        x = _resized(x, axis, length)
    return apply(op_of(op_type, axes=tuple(sorted(lengths)), norm=_norm(norm)), x)


def _last(lengths: dict[int, int]) -> tuple[int, int]:
    if not lengths:
        raise bad_value("a real transform needs at least one axis; got none.")
    return lengths.popitem()


def fftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = "backward") -> Tensor:
    """The transform of `x` over `axes`, by default all, each cut or padded to its length in `s`. `norm` is as in `fft`.

    >>> ua.abs(ua.fft.fftn(ua.ones((2, 2))))
    Tensor([[4., 0.],
            [0., 0.]], dtype=float32)
    """
    x = _complex(x)
    return _along_axes("FFT", x, _lengths(x, s, axes), norm)


def ifftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = "backward") -> Tensor:
    """The inverse of `fftn`, of the spectrum `x`, with the same `s`, `axes` and `norm`.

    >>> ua.fft.ifftn([[4, 0], [0, 0]]).real
    Tensor([[1., 1.],
            [1., 1.]], dtype=float32)
    """
    x = _complex(x)
    return _along_axes("IFFT", x, _lengths(x, s, axes), norm)


def rfftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = "backward") -> Tensor:
    """`fftn` of a real `x`, with the same `s` and `norm`, without the negative frequencies of the last of the `axes`.

    >>> ua.fft.rfftn(ua.ones((2, 4))).shape
    (2, 3)
    """
    x = widened(as_floating(x))
    if dtypes.is_complex(x.dtype):
        raise bad_type(f"the input must be real; got {x.dtype}. Use fft or fftn, or take ua.real of it first.")
    lengths = _lengths(x, s, axes)
    axis, length = _last(lengths)
    spectrum = apply(op_of("RFFT", axis=axis, norm=_norm(norm)), _resized(x, axis, length))
    return _along_axes("FFT", spectrum, lengths, norm) if lengths else spectrum


def irfftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = "backward") -> Tensor:
    """The inverse of `rfftn`, of the spectrum `x`, with the same `axes` and `norm`.

    `s` has the sizes of the output; without it the last is taken to be even.

    >>> ua.fft.irfftn(ua.ones((2, 3))).shape
    (2, 4)
    """
    x = _complex(x)
    lengths = _lengths(x, s, axes, is_half_spectrum=True)
    axis, length = _last(lengths)
    x = _resized(x, axis, length // 2 + 1)
    if lengths:
        x = _along_axes("IFFT", x, lengths, norm)
    return apply(op_of("IRFFT", axis=axis, fft_length=length, norm=_norm(norm)), x)


def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The transform of `x` along `axis`, which is cut or padded to `n` points.

    `norm` says which direction is divided by the length: "backward", "forward", or "ortho" for both by its root.

    >>> ua.abs(ua.fft.fft([1, 0, 1, 0]))
    Tensor([2., 0., 2., 0.], dtype=float32)
    """
    return fftn(x, _one_length(n), (axis,), norm)


def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `fft`, of the spectrum `x`, with the same `n`, `axis` and `norm`.

    >>> ua.fft.ifft([4, 0, 0, 0]).real
    Tensor([1., 1., 1., 1.], dtype=float32)
    """
    return ifftn(x, _one_length(n), (axis,), norm)


def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """`fft` of a real `x`, with the same `n`, `axis` and `norm`, without the negative frequencies.

    >>> ua.abs(ua.fft.rfft([1, 0, 1, 0]))
    Tensor([2., 0., 2.], dtype=float32)
    """
    return rfftn(x, _one_length(n), (axis,), norm)


def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `rfft`, of the spectrum `x`, with the same `axis` and `norm`.

    `n` is the size of the output; without it that is taken to be even.

    >>> ua.fft.irfft([4, 0, 0])
    Tensor([1., 1., 1., 1.], dtype=float32)
    """
    return irfftn(x, _one_length(n), (axis,), norm)


def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The real transform of a signal with Hermitian symmetry, whose first half `x` has along `axis`.

    `n` is the size of the output, and `norm` is as in `fft`.

    >>> ua.fft.hfft([1, 0, 0])
    Tensor([1., 1., 1., 1.], dtype=float32)
    """
    return irfft(conj(x), n, axis, OPPOSITE_NORM[_norm(norm)])


def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `hfft`, of the real spectrum `x`, with the same `n`, `axis` and `norm`.

    >>> ua.abs(ua.fft.ihfft([1, 1, 1, 1]))
    Tensor([1., 0., 0.], dtype=float32)
    """
    return conj(rfft(x, n, axis, OPPOSITE_NORM[_norm(norm)]))


def _frequencies(cycles: Tensor, n: int, d: ArrayLike, dtype: Any) -> Tensor:
    given, dtype = dtype, dtype_for(d, float if dtype is None else dtype)
    if dtypes.kind(dtype) != dtypes.FLOATING:
        raise bad_type(f"dtype must be a real floating one; got {dtype}.")
    length = n * (widened(d) if isinstance(d, Tensor) else d)
    result = cast(cast(cycles, dtypes.accumulator_of(dtype)) / length, dtype)
    return as_weak_as(d, result) if given is None else result


def fftfreq(n: int, /, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies of the outputs of `fft`, for `n` samples at the spacing `d`, in `dtype` on `device`.

    >>> ua.fft.fftfreq(4)
    Tensor([ 0.  ,  0.25, -0.5 , -0.25], dtype=float32)
    """
    n = _point_count(n)
    cycles = arange(n, device=device)
    return _frequencies(where(cycles < (n + 1) // 2, cycles, cycles - n), n, d, dtype)


def rfftfreq(n: int, /, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies of the outputs of `rfft`, for `n` samples at the spacing `d`, in `dtype` on `device`.

    >>> ua.fft.rfftfreq(4)
    Tensor([0.  , 0.25, 0.5 ], dtype=float32)
    """
    n = _point_count(n)
    return _frequencies(arange(n // 2 + 1, device=device), n, d, dtype)


def _rolled_halfway(x: Tensor, axes: Axes, direction: int) -> Tensor:
    chosen = many_axes(axes, x.ndim)
    return roll(x, tuple(direction * (x.shape[axis] // 2) for axis in chosen), axis=chosen)


def fftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """`x` with the zero frequency moved to the middle of each of the `axes`, by default all.

    >>> ua.fft.fftshift([0, 1, -2, -1])
    Tensor([-2, -1,  0,  1], dtype=int32)
    """
    return _rolled_halfway(as_tensor(x), axes, 1)


def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`: `x` with the middle of each of the `axes` moved to the front.

    >>> ua.fft.ifftshift([-2, -1, 0, 1])
    Tensor([ 0,  1, -2, -1], dtype=int32)
    """
    return _rolled_halfway(as_tensor(x), axes, -1)
