"""The immediate backend's handles."""

from __future__ import annotations

import os
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from unified_api.backends.compiler.signatures import signature_of
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext
from unified_api.core.errors import InvalidTypeError, TracedValueError
from unified_api.core.foreign import ForeignHandle
from unified_api.core.handle import AbstractTensorHandle, Handle, Literal, NDArray, next_id
from unified_api.core.op import Op
from unified_api.core.spec import Spec

if TYPE_CHECKING:
    from unified_api.backends.queueing.queue import Queue

# An upload costs about as much as passing a small host array this often, or a large one twice.
_USES_BEFORE_UPLOAD = 16
_LARGE_BYTES = 1 << 16
_POLL_SECONDS = 200e-6 if (os.cpu_count() or 1) > 1 else 0


def upload(array: NDArray) -> jax.Array:
    with jax.core.eval_context(), jax.enable_x64(dtypes.is_wide(array.dtype)):
        uploaded: jax.Array = jax.device_put(array)
    return uploaded


def wait_for(array: Any) -> None:
    """Falling asleep and waking take as long as a small program does, so this polls for a moment first."""
    deadline = perf_counter() + _POLL_SECONDS
    while not array.is_ready() and perf_counter() < deadline:
        pass
    array.block_until_ready()


class ImmediateHandle(AbstractTensorHandle):
    """A value on the host or a device, or one that a queued op will give.

    `value` is None while the op is queued. Should that op fail, `value` stays None and `queue` is the error.
    """

    __slots__ = ("value", "queue", "uses")

    def __init__(self, spec: Spec, value: Any, queue: Queue | None = None) -> None:
        self.spec = spec
        self.id = next_id()
        self.value = value
        self.queue: Queue | Exception | None = queue
        self.uses = 0

    def computed(self) -> Any:
        """The NumPy or JAX array."""
        if self.value is None:
            queue = self.queue
            if queue is not None and not isinstance(queue, Exception):
                queue.flush()
            if isinstance(self.queue, Exception):
                raise self.queue
        return self.value

    def argument(self) -> Any:
        """The array to pass to an executable. A host array that keeps being passed moves to the device."""
        value = self.value
        if value is None:
            return self.computed()
        if type(value) is np.ndarray:
            self.uses += 1
            if self.uses >= (2 if value.nbytes > _LARGE_BYTES else _USES_BEFORE_UPLOAD):
                return self.native()
        return value

    def native(self) -> Any:
        if type(self.computed()) is np.ndarray:
            self.value = upload(self.value)
        return self.value

    def numpy(self) -> NDArray:
        if not self.spec.is_inexact and dtypes.kind(self.spec.dtype) == dtypes.OPAQUE:
            raise InvalidTypeError("NumPy has no random keys; use jax.random.key_data(tensor.jax()).")
        value = self.value
        if value is None and type(value := self.computed()) is not np.ndarray:
            wait_for(value)
        return np.asarray(value)


class JaxTracerHandle(ForeignHandle):
    """A JAX tracer, inside the user's own JAX transform. Ops on it run at once and are never queued."""

    __slots__ = ("value",)
    is_concrete = False

    def __init__(self, spec: Spec, value: Any) -> None:
        super().__init__(spec)
        self.value = value

    def native(self) -> Any:
        return self.value

    def numpy(self) -> NDArray:
        raise TracedValueError(
            f"This {self.spec} holds a JAX tracer, so it has no value yet. "
            "Take it out with .jax(), or branch on it with ua.cond."
        )

    def run_op(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        signature = signature_of(op, [handle.spec for handle in inputs])
        signature.check_values(inputs, lambda handle: handle.is_concrete)
        outputs = signature.compiled().call_on_tracers([handle.native() for handle in inputs])
        return [wrap(spec, value) for spec, value in zip(signature.output_specs, outputs, strict=True)]


def wrap(spec: Spec, value: Any) -> Handle:
    return JaxTracerHandle(spec, value) if isinstance(value, jax.core.Tracer) else ImmediateHandle(spec, value)


class ForeignInputError(Exception):
    """Signals, inside the backend, an input that the immediate context cannot hold."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle


def argument_of(handle: Handle) -> Any:
    """The array to pass to an executable for this handle."""
    if type(handle) is ImmediateHandle:
        value = handle.value
        return handle.argument() if value is None or type(value) is np.ndarray else value
    if type(handle) is not Literal:
        raise ForeignInputError(handle)
    if handle.uploaded is None:
        handle.uses += 1
        if handle.uses < _USES_BEFORE_UPLOAD:
            return handle.value
        handle.uploaded = upload(handle.value)
    return handle.uploaded


def arguments_of(handles: Sequence[Handle]) -> list[Any]:
    """`argument_of` each, without a call for those that are on the device already."""
    arguments = []
    for handle in handles:
        value = handle.value if type(handle) is ImmediateHandle else None
        arguments.append(argument_of(handle) if value is None or type(value) is np.ndarray else value)
    return arguments
