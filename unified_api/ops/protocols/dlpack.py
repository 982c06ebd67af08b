"""Exchange of arrays with other libraries, by DLPack."""

from __future__ import annotations

from typing import Any

from unified_api.core import dtypes
from unified_api.core.backend import backend
from unified_api.core.context import current_context
from unified_api.core.errors import bad_type
from unified_api.ops.convert import asarray
from unified_api.ops.placement import to_device
from unified_api.ops.protocols.numpy_functions import RecordedValueError
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import held_handle


def to_dlpack(x: Tensor, /, **kwargs: Any) -> Any:
    """A DLPack capsule of a copy, since PyTorch writes even to read-only memory. `copy=False` shares instead."""
    if current_context().is_recording(x.handle):
        raise RecordedValueError(
            "A tape is recording this tensor, and exporting it by DLPack would silently cut its gradient. Use the "
            "ua function of the same name, or ua.from_jax; to leave the tape on purpose, call .numpy()."
        )
    if dtypes.kind(x.dtype) == dtypes.OPAQUE:
        raise bad_type("DLPack has no random keys; use jax.random.key_data(tensor.jax()).")
    handle = x.handle
    backend.dlpack_device(handle)  # refuses what is not on one real device
    if tuple(kwargs.get("max_version") or ()) < (1,):
        kwargs["max_version"] = None  # before 1.0 there is one kind of capsule, but JAX refuses early numbers
    kwargs["copy"] = kwargs.get("copy") is not False
    return handle.native().__dlpack__(**kwargs)


def dlpack_device(x: Tensor, /) -> tuple[int, int]:
    """The DLPack type and number of the tensor's device."""
    return backend.dlpack_device(held_handle(x))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor of any array `x` that has `__dlpack__`, in its dtype and, by default, on its `device`.

    Memory that its owner could change, such as NumPy's or PyTorch's, is copied unless `copy=False`.

    >>> ua.from_dlpack(np.ones(2, np.float32))
    Tensor([1., 1.], dtype=float32)
    """
    ctx = current_context()
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=True)
    if not hasattr(x, "__dlpack__") or not hasattr(x, "__dlpack_device__"):
        raise bad_type(
            f"expected an array with __dlpack__ and __dlpack_device__, not a capsule or a list; "
            f"got a {type(x).__name__}. ua.asarray takes other values."
        )
    result = box(ctx.adopt(backend.import_dlpack(x, copy)))
    return result if device is None else to_device(result, device)
