"""The immediate backend's handles: a value, or an op that will give one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter, is_not
from typing import Any, Protocol
from weakref import ref

import jax
import numpy as np

from unified_api.backends.compiler.forks import require_ready
from unified_api.backends.queueing.journal import journal
from unified_api.backends.queueing.launches import Attempt, Launch, SameAs, wait_for
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.core.handle import AbstractTensorHandle, Handle, Literal, NDArray, next_id, noted_reads
from unified_api.core.spec import Spec

# An upload costs about as much as passing a small host array this often, or a large one twice.
_USES_BEFORE_UPLOAD = 16
_LARGE_BYTES = 1 << 16
_new = object.__new__
_device = attrgetter("device")


def upload(array: Any) -> jax.Array:
    require_ready()
    with jax.core.eval_context(), jax.enable_x64(dtypes.is_wide(array.dtype)):
        uploaded: jax.Array = jax.device_put(array)
    return uploaded


class Source(Protocol):
    """Where a handle's value comes from: a queue, or one of launches.py."""

    def provide(self, handle: ImmediateHandle) -> None:
        """Gives the handle its value or another source, or raises."""


class ImmediateHandle(AbstractTensorHandle):
    """A value, as a NumPy array or scalar in `host`, a JAX array in `device`, or both.

    While it is queued, it is the op `signature` on the handles in `inputs`. So a handle always knows how to
    compute itself, whatever has happened to its queue, and computing it twice does no harm. That is why nothing
    here needs a lock, and why an interrupt or a signal handler finds no half-made state. `inputs` becomes None
    only after the value is there.
    """

    __slots__ = ("host", "device", "signature", "inputs", "source", "uses", "original")
    signature: Any
    inputs: tuple[Any, ...] | None
    # For a copy of a host value, the handle that counts the uses of both and keeps the upload.
    original: ImmediateHandle

    def __init__(self, spec: Spec, host: Any = None, device: Any = None, source: Source | None = None) -> None:
        self.spec = spec
        self.id = next_id()
        self.host = host
        self.device = device
        self.inputs = None
        self.source = source

    def computed(self) -> Any:
        """The JAX array if there is one, and else the NumPy one."""
        while (value := self.device) is None and (value := self.host) is None:
            if (source := self.source) is not None:
                source.provide(self)
        return value

    def on_host(self) -> Any:
        """The value for a host kernel. On a CPU, a view of a JAX array costs nothing."""
        value = self.host
        if value is None:
            try:
                if (value := self.device) is None:
                    value = self.computed()
                if self.host is None and (self.spec.is_inexact or dtypes.kind(self.spec.dtype) != dtypes.OPAQUE):
                    wait_for(value)
                    self.host = np.asarray(value)
            except Exception:
                journal.recover()
                raise
        return value if self.host is None else self.host

    def argument(self) -> Any:
        """The array to pass to an executable. A host array that keeps being passed moves to the device."""
        value = self.computed()
        if self.device is not None:
            return self.device
        original = getattr(self, "original", None)
        if original is not None:
            return original.argument()
        uses = self.uses = getattr(self, "uses", 0) + 1
        return self.native() if uses >= (2 if value.nbytes > _LARGE_BYTES else _USES_BEFORE_UPLOAD) else value

    def is_ready(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        if self.device is None:
            source = self.source
            if type(source) is SameAs:
                return bool(source.original.is_ready())
            return source.is_ready() if type(source) is Attempt else self.inputs is None
        return not hasattr(self.device, "is_ready") or bool(self.device.is_ready())

    def wait(self) -> None:
        """Raises if the value cannot be computed."""
        value = self.computed()
        if self.source is not None and self.host is None and hasattr(value, "is_ready"):
            wait_for(value)

    def awaited(self) -> Sequence[Handle]:
        return (self,) if self.host is None else ()

    def native(self) -> Any:
        value = self.computed()
        if self.device is None:
            self.device = upload(value)
            self.host = None
        return self.device

    def native_copy(self) -> Any:
        if dtypes.kind(self.spec.dtype) == dtypes.OPAQUE or jax.default_backend() != "cpu":
            return own_copy(self.native())
        # XLA may share NumPy's memory, but it never writes to it.
        return upload(self.numpy())

    def numpy(self) -> NDArray:
        if (reads := noted_reads()) is not None:
            reads.append(self)
        if not self.spec.is_inexact and dtypes.kind(self.spec.dtype) == dtypes.OPAQUE:
            raise InvalidTypeError("NumPy has no random keys; use jax.random.key_data(tensor.jax()).")
        value: NDArray | None = self.host
        if value is None:
            value = self.on_host()
            if journal.entries:
                journal.settle()
        if self.device is None and self.id > getattr(source := self.source, "last_cut", self.id):
            source.cut()  # type: ignore[union-attr]
        if type(value) is not np.ndarray or not value.flags.c_contiguous:
            value = self.host = np.asarray(value, order="C")
        value.setflags(False)  # type: ignore[call-arg]  # the keyword doubles its time
        return value


OWN_HANDLES = frozenset({ImmediateHandle, Literal})


def own_copy(array: Any) -> Any:
    """A JAX array with a buffer of its own, which no donation of `array` deletes."""
    with jax.core.eval_context(), jax.enable_x64(dtypes.is_wide(array.dtype)):
        if not array.is_fully_addressable:
            shards = [own_copy(shard.data) for shard in array.addressable_shards]
            return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)
        if dtypes.kind(array.dtype) != dtypes.OPAQUE:
            return jax.device_put(array, may_alias=False)
        return jax.random.wrap_key_data(own_copy(jax.random.key_data(array)), impl=jax.random.key_impl(array))


def holding(spec: Spec, array: Any) -> ImmediateHandle:
    """A handle for a NumPy or a JAX array."""
    if isinstance(array, jax.Array):
        return ImmediateHandle(spec, None, array, Launch([ref(array)]))
    return ImmediateHandle(spec, array)


def copy_of(handle: Any) -> ImmediateHandle:
    """A new handle for the value of one that is not queued, or of a literal."""
    if type(handle) is Literal:
        return ImmediateHandle(handle.spec, handle.host)
    copy = _new(ImmediateHandle)
    copy.spec, copy.id, copy.inputs = handle.spec, next_id(), None
    source = handle.source
    copy.host, copy.device, copy.source = handle.host, handle.device, source
    if copy.device is None and copy.host is None and type(source) is not SameAs:
        copy.source = SameAs(handle)
    return copy


def host_value(handle: Any) -> Any:
    value = handle.host
    return handle.on_host() if value is None else value


def argument_of(handle: Any) -> Any:
    """The array to pass to an executable for one of `OWN_HANDLES`."""
    if type(handle) is not Literal:
        return handle.argument()
    if handle.device is None:
        handle.uses += 1
        if handle.uses < _USES_BEFORE_UPLOAD:
            return handle.host
        handle.device = upload(handle.host)
    return handle.device


def arguments_of(handles: Sequence[Any]) -> list[Any]:
    """`argument_of` each, without a call for those that are on the device already."""
    return [argument_of(handle) if (array := handle.device) is None else array for handle in handles]


def shared_arguments_of(handles: Sequence[Any]) -> list[Any]:
    """`arguments_of`, with one array for a value and its copies, even if the last of their uses has uploaded it."""
    arrays = list(map(_device, handles))
    if all(map(is_not, arrays, repeat(None))):
        return arrays
    arrays = arguments_of(handles)
    uploads = [getattr(handle, "original", handle).device for handle in handles]
    return [array if uploaded is None else uploaded for array, uploaded in zip(arrays, uploads, strict=True)]
