"""Devices: listing them, choosing one, and moving tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from unified_api.backends.custom_devices.custom import CustomDevice, register_custom_device
from unified_api.backends.custom_devices.logging import LoggingDevice
from unified_api.backends.custom_devices.parallel import ParallelDevice
from unified_api.backends.custom_devices.scope import place_at, scope_of
from unified_api.backends.devices import names
from unified_api.core import precision as _precision
from unified_api.core.context import current_context, use_context
from unified_api.core.errors import bad_value
from unified_api.ops import placement
from unified_api.ops.convert import ArrayLike, asarray
from unified_api.ops.protocols.dlpack import from_dlpack
from unified_api.ops.tensor import Tensor

__all__ = [
    "CustomDevice",
    "LoggingDevice",
    "ParallelDevice",
    "device",
    "from_dlpack",
    "list_devices",
    "matmul_precision",
    "register_custom_device",
    "to_device",
]

# JAX's two names for each precision.
_PRECISIONS = {
    **dict.fromkeys(["default", "bfloat16"], "default"),
    **dict.fromkeys(["high", "tensorfloat32"], "high"),
    **dict.fromkeys(["highest", "float32"], "highest"),
}


def list_devices() -> list[Any]:
    """The devices of this process, as JAX devices. Those of the default kind come first."""
    return names.list_devices()


@contextmanager
def device(device: Any, /) -> Iterator[None]:
    """Runs the ops of a `with` block on this device, and makes its new tensors and variables there.

    The device is a name such as "cpu:1", one of `list_devices()`, or a custom device.
    """
    with scope_of(place_at(names.anchor(device))):
        yield


@contextmanager
def matmul_precision(precision: str, /) -> Iterator[None]:
    """Sets, for a `with` block, the precision of float32 matrix products and convolutions, and of their gradients.

    "highest" (or "float32") turns TF32 off, "high" (or "tensorfloat32") allows it, and "default" is the
    device's fastest. A CPU always computes in float32.
    """
    if not isinstance(precision, str) or precision not in _PRECISIONS:
        raise bad_value(f"the precision must be one of {list(_PRECISIONS)}; got {precision!r}.")
    with use_context(_precision.PrecisionScope(current_context(), _PRECISIONS[precision])):
        yield


def to_device(x: ArrayLike, device: Any, /, *, stream: Any = None) -> Tensor:
    """`x` on a device, given by name or as an object. Its gradient comes back to the device of `x`."""
    return placement.to_device(asarray(x), device, stream=stream)
