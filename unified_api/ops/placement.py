"""Where a tensor lives."""

from __future__ import annotations

from typing import Any

from unified_api.core import place
from unified_api.core.backend import backend
from unified_api.core.context import current_context
from unified_api.core.errors import bad_value
from unified_api.core.op import IDENTITY
from unified_api.ops.convert import as_weak_as
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import held_handle


def device_of(x: Tensor) -> Any:
    """The tensor's device, or its sharding if it has several. None while it is traced, which means "anywhere"."""
    handle = held_handle(x)
    if handle.place is not None:
        return handle.place.device_of(handle)
    return backend.default_device() if handle.is_concrete else None


def to_device(x: Tensor, device: Any, /, *, stream: Any = None) -> Tensor:
    """`x` on `device`. Its gradient comes back to the device of `x`."""
    if stream is not None:
        raise bad_value(f"XLA chooses its own streams, so stream must be None; got {stream!r}.")
    handle = x.handle
    op, inputs = IDENTITY, [handle]
    if device is not None:
        there = backend.anchor(device)
        back = place.anchor_of(handle) if handle.is_concrete else handle
        if there is not back:
            op, inputs = place.TO_DEVICE, [handle, there, back]
    return as_weak_as(x, box(current_context().run(op, inputs)[0]))
