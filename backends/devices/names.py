"""From what a user calls a device to its anchor."""

from __future__ import annotations

import re
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from unified_api.backends.devices.physical import anchor_for, default_device, name_of, on_one_device
from unified_api.backends.devices.routing import RunningPlace
from unified_api.core.errors import NotFoundError, bad_type, bad_value
from unified_api.core.handle import Handle
from unified_api.core.place import DEFAULT_ANCHOR

# "cpu", "cpu:1", and TensorFlow's "/CPU:1", "/device:CPU:1" and "/job:localhost/replica:0/task:0/device:CPU:1".
_NAME = re.compile(r"(?:(?:/job:\w+)?(?:/replica:\d+)?(?:/task:\d+)?/)?(?:device:)?([a-z][\w-]*)(?::(\d+))?", re.I)

# The registered custom devices, by `short_name`.
registered: dict[str, RunningPlace] = {}


def short_name(name: str) -> str:
    """One spelling for all the ways to write a device's name."""
    match = _NAME.fullmatch(name)
    if match is None:
        raise bad_value(f'{name!r} is not a device name; write a kind and a number, as in "cpu:1" or "gpu:0".')
    return f"{match[1].lower()}:{int(match[2] or 0)}"


def physical_device(name: str) -> Any:
    """The device of this process that has this short name, or None."""
    kind, number = name.split(":")
    try:
        return jax.local_devices(backend=kind)[int(number)]
    except (RuntimeError, IndexError):
        return None


def list_devices() -> list[Any]:
    """This process's devices, the default kind first."""
    devices = jax.local_devices()
    if devices[0].platform != "cpu" and physical_device("cpu:0") is not None:
        return [*devices, *jax.local_devices(backend="cpu")]
    return list(devices)


def anchor(device: Any) -> Handle:
    """The anchor for a JAX device or sharding, a custom device, or a name."""
    if device is default_device():
        return DEFAULT_ANCHOR
    if isinstance(device, str):
        name = short_name(device)
        if name in registered:
            return registered[name].anchor
        found = physical_device(name)
        if found is None:
            known = ", ".join([*map(name_of, list_devices()), *registered])
            raise NotFoundError(
                f"There is no device {device!r}; there are {known}. For more CPU devices, set JAX_NUM_CPU_DEVICES."
            )
        device = found
    if isinstance(device, jax.Device):
        return anchor_for(on_one_device(device))
    if isinstance(device, PartitionSpec):
        with jax.core.eval_context():
            mesh = jax.sharding.get_mesh()
        if mesh.empty:
            raise bad_value(f"{device} names no mesh; use it under jax.set_mesh, or in a jax.sharding.NamedSharding.")
        device = NamedSharding(mesh, device)
    if isinstance(device, Sharding):
        return anchor_for(device)
    if not hasattr(type(device), "__anchor__"):
        raise bad_type(f'expected a device, such as "cpu:1" or one of ua.list_devices(); got {device!r}.')
    custom: Handle = device.__anchor__()
    return custom
