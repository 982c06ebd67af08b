"""Devices: listing them, choosing one, and moving tensors."""

from __future__ import annotations

from typing import Any

from unified_api.backends.custom_devices.custom import CustomDevice, register_custom_device
from unified_api.backends.custom_devices.logging import LoggingDevice
from unified_api.backends.custom_devices.parallel import ParallelDevice
from unified_api.backends.custom_devices.scope import place_at, scope_of
from unified_api.backends.devices import names
from unified_api.core.context import Wrapping
from unified_api.core.errors import bad_value
from unified_api.core.precision import PrecisionScope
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
    """The devices of this process, as JAX devices. Those of the default kind come first.

    >>> ua.list_devices()[-1].platform
    'cpu'
    """
    return names.list_devices()


def device(device: Any, /) -> Wrapping:
    """Runs the ops of a `with` block on this device, and makes its new tensors and variables there.

    The device is a name such as "cpu:1", one of `list_devices()`, or a custom device.

    >>> with ua.device("cpu:0"):
    ...     print(ua.ones(2).device.platform)
    cpu
    """
    return scope_of(place_at(names.anchor(device)))


def matmul_precision(precision: str, /) -> Wrapping:
    """Sets, for a `with` block, the precision of float32 matrix products and convolutions, and of their gradients.

    "highest" (or "float32") turns TF32 off, "high" (or "tensorfloat32") allows it, and "default" is the
    device's fastest. A CPU always computes in float32.

    >>> with ua.matmul_precision("highest"):
    ...     print((ua.ones(3) @ ua.ones(3)).item())
    3.0
    """
    if not isinstance(precision, str) or precision not in _PRECISIONS:
        raise bad_value(f"the precision must be one of {list(_PRECISIONS)}; got {precision!r}.")
    return Wrapping(lambda ctx: PrecisionScope(ctx, _PRECISIONS[precision]))


def to_device(x: ArrayLike, device: Any, /, *, stream: Any = None) -> Tensor:
    """`x` on a `device`, given by name or as an object. Its gradient comes back to the device of `x`.

    `stream` is there for the array API standard, and must be None.

    >>> ua.to_device([1.0, 2.0], "cpu:0").device.platform
    'cpu'
    """
    return placement.to_device(asarray(x), device, stream=stream)
