"""Kernels of Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from unified_api.backends.kernels.namespaces import xp
from unified_api.backends.kernels.table import Array, kernel
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError

# XLA transforms at most this many axes at once.
_MOST_AXES = 3


def _require_complex(x: Array) -> None:
    if not dtypes.is_complex(x.dtype):
        raise InvalidTypeError("the input must be complex; cast it first")


def _require_points(x: Array, axes: tuple[int, ...]) -> None:
    if not all(x.shape[axis] for axis in axes):
        raise ValueError("a transform needs at least one point")


def _complex_transform(op_type: str, function: Callable[..., Array]) -> None:
    @kernel(op_type)
    def run(x: Array, *, axes: tuple[int, ...] = (-1,), norm: str = "backward") -> Array:
        _require_complex(x)
        _require_points(x, axes)
        for start in range(0, len(axes), _MOST_AXES):
            x = function(x, axes=axes[start : start + _MOST_AXES], norm=norm).astype(x.dtype)
        return x


_complex_transform("FFT", xp.fft.fftn)
_complex_transform("IFFT", xp.fft.ifftn)


@kernel("RFFT")
def rfft(x: Array, *, axis: int = -1, norm: str = "backward") -> Array:
    if x.dtype not in (dtypes.float32, dtypes.float64):
        raise InvalidTypeError("the input must be float32 or float64; cast it first")
    _require_points(x, (axis,))
    return xp.fft.rfft(x, axis=axis, norm=norm).astype(dtypes.complex_of(x.dtype))


@kernel("IRFFT")
def irfft(x: Array, *, fft_length: int, axis: int = -1, norm: str = "backward") -> Array:
    _require_complex(x)
    if x.shape[axis] != fft_length // 2 + 1:
        raise ValueError(f"a signal of length {fft_length} has {fft_length // 2 + 1} frequencies")
    # A frequency that is its own mirror image has no imaginary part; not every platform ignores one.
    is_own_mirror = 2 * np.arange(x.shape[axis]) % fft_length == 0
    x = xp.where(is_own_mirror.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)), x.real, x)
    return xp.fft.irfft(x, fft_length, axis, norm).astype(dtypes.real_of(x.dtype))
