"""Devices written in Python."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from unified_api.backends.compiler.signatures import signature_of
from unified_api.backends.custom_devices import blocks
from unified_api.backends.custom_devices.scope import ImmediateScope, place_at, scope_of
from unified_api.backends.devices import names
from unified_api.backends.devices.routing import HandleAtPlace, RunningPlace, alias, move, route
from unified_api.backends.immediate import ImmediateContext
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.errors import AlreadyExistsError, Error, UnimplementedError, bad_type, bad_value
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, NDArray, noted_reads
from unified_api.core.op import Op
from unified_api.core.place import DEFAULT_ANCHOR
from unified_api.core.spec import Spec, partial_shape, spec_of
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import held_handle

_Device = TypeVar("_Device", bound="CustomDevice")
# What an anchor holds in place of a value of the device.
NO_VALUE = object()


class DeviceOperation:
    """An op for a custom device to execute. `inputs` are the device's own values."""

    def __init__(self, op: Op, inputs: Sequence[Any], is_placed: bool) -> None:
        self._op = op
        self.op_type: str = op.type
        self.attrs: Mapping[str, Any] = op.attrs
        self.inputs = list(inputs)
        # False if the op came only because one of its inputs is on the device.
        self.is_placed = is_placed

    def run(self, tensors: Sequence[Tensor], device: Any = None) -> list[Tensor]:
        """Runs the op on other tensors: on `device`, or else where they are."""
        ctx, handles = current_context(), [x.handle for x in tensors]
        if device is None:
            return [box(y) for y in ctx.run(self._op, handles)]
        return [box(y) for y in route(ctx.base(), self._op, handles, place_at(names.anchor(device)))]


class CustomDevice(ABC):
    """A device that runs ops in Python, on values of any type. An instance is also a `with` scope.

    A subclass gives the two copies and `execute`. Tapes see its ops as any others, and the ops of the
    backward pass come to it too. The methods are called with no tape or scope open.
    """

    # Set by `register_custom_device`.
    name: str | None = None

    @abstractmethod
    def copy_tensor_to_device(self, tensor: Tensor) -> Any:
        """The device's own value for a `tensor` from elsewhere."""

    @abstractmethod
    def copy_tensor_from_device(self, value: Any) -> Tensor:
        """An ordinary tensor for a `value` of the device."""

    @abstractmethod
    def execute(self, operation: DeviceOperation) -> Sequence[Any]:
        """A value of the device for each output of the `operation`."""

    def shall_pin_to_this_device(self, op_type: str) -> bool:
        """Whether an op of `op_type` with an input on this device runs here even in another device's scope."""
        return False

    def summarize(self, value: Any) -> str | None:
        """The text to print for a `value`; by default that of its copy."""
        return None

    def pack(self, tensors: Sequence[Any]) -> Any:
        """One tensor of this device for several `tensors`, if that has a meaning for it."""
        raise UnimplementedError(f"{self!r} does not pack tensors; a ua.ParallelDevice does.")

    def delete_device(self) -> None:  # noqa: B027
        """Called when the device is unregistered, or could not be registered."""

    def wrap(self, value: Any, shape: Sequence[int], dtype: Any) -> Tensor:
        """A tensor of this `shape` and `dtype` that stands for a `value` of the device."""
        return box(CustomHandle(spec_of(partial_shape(shape), dtypes.as_dtype(dtype)), self._place, value))

    def unwrap(self, tensor: Tensor) -> Any:
        """The device's value for a `tensor` that is on it. No gradient passes through this."""
        handle = held_handle(tensor) if isinstance(tensor, Tensor) else None
        if not isinstance(handle, CustomHandle) or handle.place is not self._place:
            raise bad_value(f"expected a tensor on {self!r}; move it there with ua.to_device.")
        return handle.value

    def unregister(self) -> None:
        """Frees the device's name."""
        if self.name is not None:
            del names.registered[names.short_name(self.name)]
            self.name = None
            self.delete_device()

    @functools.cached_property
    def _place(self) -> CustomPlace:
        return CustomPlace(self)

    def __anchor__(self) -> Handle:
        """How the backend finds the device's place."""
        return self._place.anchor

    def __enter__(self) -> Self:
        blocks.next_of(self, scope_of(self._place)).__enter__()
        return self

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...
    else:
        __exit__ = blocks.Exit()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})" if self.name else f"<{type(self).__name__} at {id(self):#x}>"


def register_custom_device(device: _Device, name: str) -> _Device:
    """Gives a custom `device` a `name`, so that `ua.device` and `ua.to_device` find it; returns the device.

    The name is a kind and a number, "logger:0", or is written in full as upstream:
    "/job:localhost/replica:0/task:0/device:CUSTOM:0".

    >>> logger = ua.register_custom_device(ua.LoggingDevice(), "example:0")
    >>> ua.to_device(1.0, "example:0").device
    LoggingDevice('example:0')
    >>> logger.unregister()
    """
    if not isinstance(device, CustomDevice) or not isinstance(name, str):
        raise bad_type(f"expected an instance of ua.CustomDevice and then its name; got {device!r} and {name!r}.")
    if device.name is not None:
        raise AlreadyExistsError(f"{device!r} is registered already; call its unregister() first.")
    try:
        short = names.short_name(name)
        is_full = all(f"/{part}:" in name for part in ("job", "replica", "task", "device"))
        if not name.rpartition(":")[2].isdigit() or ("/" in name and not is_full):
            raise bad_value(
                f'{name!r} is only part of a name; write "custom:0" or '
                '"/job:localhost/replica:0/task:0/device:CUSTOM:0".'
            )
        if short in names.registered or names.physical_device(short) is not None:
            raise AlreadyExistsError(f"A device named {name!r} exists already; choose another name.")
    except Error:
        device.delete_device()
        raise
    names.registered[short], device.name = device._place, name
    return device


class CustomHandle(HandleAtPlace):
    """A value of a custom device. Reading it copies it off."""

    __slots__ = ()
    place: CustomPlace

    @property
    def is_readable(self) -> bool:  # type: ignore[override]
        return self.value is not NO_VALUE and not self.place.parts(self)

    def _copied_off(self) -> Handle:
        ctx = current_context().base()
        return self.place.take_off(ctx if isinstance(ctx, ImmediateContext) else ImmediateContext(), self)

    def numpy(self) -> NDArray:
        if (reads := noted_reads()) is not None:
            reads.append(self)
        return self._copied_off().numpy()

    def native(self) -> Any:
        return self._copied_off().native()

    def summary(self) -> str | None:
        return self.place.device.summarize(self.value)


class CustomPlace(RunningPlace):
    """Speaks to a custom device for the rest of the backend."""

    pull = math.inf
    is_custom = True
    sees_every_op = True

    def __init__(self, device: CustomDevice) -> None:
        self.device = device
        self.anchor = CustomHandle(DEFAULT_ANCHOR.spec, self, NO_VALUE)

    def __repr__(self) -> str:
        return repr(self.device)

    def device_of(self, handle: Handle) -> Any:
        return self.device

    def pins(self, op: Op) -> bool:
        return self.device.shall_pin_to_this_device(op.type)

    def run(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle], is_placed: bool) -> Sequence[Handle]:
        specs = signature_of(op, [handle.spec for handle in inputs]).output_specs
        operation = DeviceOperation(op, [self.value_of(ctx, handle) for handle in inputs], is_placed)
        with use_context(ctx):
            values = self.device.execute(operation)
        if not isinstance(values, list | tuple) or len(values) != len(specs):
            raise bad_value(f"execute of {self} must return a list of {len(specs)} for {op.type}; got {values!r}.")
        return [self.hold(spec, value) for spec, value in zip(specs, values, strict=True)]

    def call(self, ctx: AbstractContext, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return graph.replay(ImmediateScope(cast(ImmediateContext, ctx), self), inputs)

    def hold(self, spec: Spec, value: Any) -> Handle:
        return CustomHandle(spec, self, value)

    def value_of(self, ctx: AbstractContext, handle: Handle) -> Any:
        if isinstance(handle, CustomHandle):
            if handle.value is NO_VALUE:
                handle = DEFAULT_ANCHOR
            elif handle.place is self:
                return handle.value
        return self.copy_on(ctx, handle)

    def copy_on(self, ctx: AbstractContext, handle: Handle) -> Any:
        plain = move(ctx, handle, DEFAULT_ANCHOR) if isinstance(handle, CustomHandle) else alias(ctx, handle)
        with use_context(ctx):
            return self.device.copy_tensor_to_device(box(plain))

    def put(self, ctx: AbstractContext, handle: Handle, there: Handle, by_scope: bool = False) -> Handle:
        return CustomHandle(handle.spec, self, self.value_of(ctx, handle), by_scope)

    def take_off(self, ctx: AbstractContext, handle: Handle) -> Handle:
        assert isinstance(handle, CustomHandle)
        if handle.value is NO_VALUE:
            return DEFAULT_ANCHOR
        with use_context(ctx):
            copy = self.device.copy_tensor_from_device(handle.value)
            found = copy.handle if isinstance(copy, Tensor) else None
        if found is None or found.place is self or not handle.spec.accepts(found.spec):
            raise bad_value(
                f"copy_tensor_from_device of {self} must return a tensor of {handle.spec} on another device; "
                f"got {type(copy).__name__ if found is None else found.spec}."
            )
        return found
