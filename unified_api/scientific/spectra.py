"""`numpy.fft` and `scipy.fft`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from unified_api.ops import fft
from unified_api.scientific.catalogue import Namespace


def _in_two_dimensions(transform: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(transform, axes=(-2, -1))


for _module in ("numpy.fft", "scipy.fft"):
    _namespace = Namespace(_module, __name__)
    _namespace.borrow("fft fftfreq fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn", fft)
    _namespace.borrow("rfft rfftfreq rfftn", fft)
    for _name in ("fft", "ifft", "irfft", "rfft"):
        _namespace.add(f"{_name}2", _in_two_dimensions(getattr(fft, f"{_name}n")))
