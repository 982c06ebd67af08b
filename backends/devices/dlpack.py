"""DLPack, by NumPy's and JAX's importers."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from unified_api.backends.devices.physical import DeviceHandle, default_device
from unified_api.core import dtypes
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.handle import Handle, NDArray

_CPU = 1


class _DLPackError(InvalidArgumentError, BufferError):
    """Upstream and the array API standard each expect one of the two bases."""


def dlpack_device(handle: Handle) -> tuple[int, int]:
    if handle.place is None:
        device = default_device() if handle.is_concrete else None
    elif isinstance(handle, DeviceHandle) and len(handle.place.devices) == 1:
        (device,) = handle.place.devices
    else:
        raise _DLPackError(
            f"DLPack takes a tensor on one real device, and this one is on {handle.place}; "
            "move it with ua.to_device, or unpack it."
        )
    if device is not None and device.platform == "cpu":
        return _CPU, 0
    kind, number = handle.native().__dlpack_device__()
    return kind, number


def import_dlpack(source: Any, copy: bool | None) -> Any:
    if isinstance(source, jax.Array):
        return source
    try:
        with jax.core.eval_context(), jax.enable_x64(True):
            view = _host_view(source)
            if view is None:
                shared = jax.dlpack.from_dlpack(source, copy=False if copy is False else None)
                return shared if copy is False else shared.copy().block_until_ready()
            if copy is not False:
                return _kept_on_cpu(dtypes.to_numpy(view))
            if not view.flags.c_contiguous:
                raise ValueError("its strides are not row-major, so it needs a copy; leave out copy=False")
            # Unlike NumPy's view, JAX's array can be handed to XLA again and again without a copy.
            return jax.dlpack.from_dlpack(source, copy=False)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise _DLPackError(f"from_dlpack: cannot take this {type(source).__name__}: {error}") from error


def _kept_on_cpu(array: NDArray) -> Any:
    """An import stays on its source's device, whereas a host array would go to the default one."""
    return array if default_device().platform == "cpu" else jax.device_put(array, jax.local_devices(backend="cpu")[0])


def _host_view(source: Any) -> Any:
    """NumPy takes any strides and checks the sizes. None for what it lacks: other devices, and bfloat16."""
    if source.__dlpack_device__()[0] != _CPU:
        return None
    try:
        return np.from_dlpack(source)
    except (BufferError, RuntimeError) as error:
        if "dtype" not in str(error):
            raise
    return None
