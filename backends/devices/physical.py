"""Runs ops on one of JAX's devices, or on several that share sharded arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from unified_api.backends.compiler.executable import default_device as default_device
from unified_api.backends.compiler.programs import program_of
from unified_api.backends.compiler.signatures import KernelSignature, signature_of
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.devices.meshes import automatic, explicit_mesh_of, on_mesh
from unified_api.backends.devices.routing import HandleAtPlace, RunningPlace, alias, move
from unified_api.backends.queueing.handles import ImmediateHandle, argument_of, holding, own_copy
from unified_api.backends.queueing.queue import Queues
from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.cell import FAILURE, failure_code, raise_failure
from unified_api.core.context import AbstractContext
from unified_api.core.errors import FailedPreconditionError, bad_value
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, Literal, NDArray, noted_reads
from unified_api.core.op import Op, op_of
from unified_api.core.place import DEFAULT_ANCHOR
from unified_api.core.spec import Spec


def on_one_device(device: Any) -> Sharding:
    # Newer versions of JAX have the function, and deprecate the class.
    make = getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
    sharding: Sharding = make(device)
    return sharding


def name_of(device: Any) -> str:
    """As in "cpu:1", where the number counts this process's devices of that kind."""
    return f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"


class DeviceHandle(HandleAtPlace):
    """A value on a device other than the default, or on several. `value` is an `ImmediateHandle`."""

    __slots__ = ()
    place: DevicePlace
    value: ImmediateHandle

    @property
    def is_readable(self) -> bool:  # type: ignore[override]
        if not self.place.spans_processes:
            return True
        array = self.value.computed()
        return not isinstance(array, jax.Array) or bool(array.is_fully_addressable or array.is_fully_replicated)

    def native(self) -> Any:
        array = self.value.computed()
        # What was computed from host values alone has not been tied to these devices yet.
        if not isinstance(array, jax.Array) or not array.committed:
            array = self.value.device = transfer(array, self.place.everywhere)
        return array if self.place.mesh is None else on_mesh(array, self.place.mesh)

    def native_copy(self) -> Any:
        return own_copy(self.native())

    def awaited(self) -> Sequence[Any]:
        return self.value.awaited()

    def numpy(self) -> NDArray:
        if (reads := noted_reads()) is not None:
            reads.append(self)
        if not self.is_readable:
            raise FailedPreconditionError(
                f"Parts of this {self.spec} are held by other processes. Call ua.distributed.replicate on it "
                "in every process and read the result, or read tensor.jax().addressable_shards."
            )
        return self.value.numpy()

    def summary(self) -> str | None:
        return None if self.is_readable else f"<{self.spec}, sharded across processes>"


class LayoutAnchor(DeviceHandle):
    """An anchor that also says how to spread a value over the place's devices."""

    __slots__ = ("layout",)
    layout: Sharding


class DevicePlace(RunningPlace):
    """Devices, in order. Each place has its own queue, since one XLA program has one set of devices."""

    def __init__(self, devices: tuple[Any, ...], mesh: Mesh | None) -> None:
        self.devices = devices
        # The user's mesh, if it has explicit axes. JAX combines its arrays with no others, so results must be on it.
        self.mesh = mesh
        self.pull = len(devices) + 0.5 * (mesh is not None)
        local = [device for device in devices if device.process_index == jax.process_index()]
        if not local:
            raise bad_value(f"none of {list(devices)} belongs to this process; see ua.list_devices().")
        self.spans_processes = len(local) < len(devices)
        self._local_device = local[0]
        self.everywhere: Sharding = on_one_device(devices[0])
        if len(devices) > 1:
            self.everywhere = NamedSharding(automatic(mesh or Mesh(np.array(devices), ("devices",))), PartitionSpec())
        self.anchor = self.hold(ImmediateHandle(DEFAULT_ANCHOR.spec, DEFAULT_ANCHOR.host))

    def __repr__(self) -> str:
        return name_of(self.devices[0]) if len(self.devices) == 1 else f"{len(self.devices)} devices"

    def device_of(self, handle: Handle) -> Any:
        return self.devices[0] if len(self.devices) == 1 else handle.native().sharding

    def anchor_of(self, handle: Handle) -> Handle:
        return self.anchor if len(self.devices) == 1 else anchor_for(handle.native().sharding)

    def anchor_for_variable(self, spec: Spec) -> Handle:
        # Weights and optimizer state join the data. Counters and random keys stay readable in one process.
        if len(self.devices) == 1 or not spec.is_inexact:
            return DEFAULT_ANCHOR
        return anchor_for(self.everywhere if self.mesh is None else NamedSharding(self.mesh, PartitionSpec()))

    def hold(self, inner: ImmediateHandle) -> Handle:
        return DeviceHandle(inner.spec, self, inner)

    def run(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle], is_placed: bool) -> Sequence[Handle]:
        signature = signature_of(op, [handle.spec for handle in inputs])
        signature.check_values(inputs, lambda handle: handle.is_readable)
        if signature.checked and not all(inputs[at].is_readable for at in signature.checked):
            _test_across_processes(ctx, signature, inputs)
        if signature.has_effects and len(self.devices) > 1:
            # JAX keeps effects in order on one device only.
            outputs = ctx.run(op, [move(ctx, handle, DEFAULT_ANCHOR) for handle in inputs])
            return [self.put(ctx, output, self.anchor) for output in outputs]
        operands = [self._operand(ctx, handle) for handle in inputs]
        # Every process must launch the same programs, and a read in one of them would cut its queue alone.
        if ctx.fuses and not (signature.has_effects or self.spans_processes):
            queue = _queues(ctx).at(self, self._local_device)
            return [self.hold(output) for output in queue.append(signature, operands)]
        counters.ops_single += 1
        return self._launch(ctx, signature, signature.compiled().run, operands)

    def call(self, ctx: AbstractContext, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if graph.has_effects and len(self.devices) > 1:
            return graph.replay(ctx, inputs)
        return self._launch(ctx, graph, program_of(graph), [self._operand(ctx, handle) for handle in inputs])

    def _launch(self, ctx: AbstractContext, source: Any, runner: Any, operands: Sequence[Handle]) -> Sequence[Handle]:
        arguments = [argument_of(handle) for handle in operands]
        with jax.default_device(self._local_device):
            arrays = runner(arguments)
        return [self.hold(output) for output in _queues(ctx).launched(source, arrays)]

    def _operand(self, ctx: AbstractContext, handle: Handle) -> Handle:
        """The value as one that a program on these devices can take."""
        if type(handle) is Literal:
            # The shared one may be uploaded, and must then be on the default device.
            return Literal(handle.host)
        if isinstance(handle, DeviceHandle) and handle.place is self:
            return handle.value
        inner = _on_a_device(ctx, handle)
        array = inner.computed()
        if isinstance(handle, DeviceHandle) and handle.place.devices == self.devices:
            return inner
        if (not isinstance(array, jax.Array) or not array.committed) and not (self.spans_processes and array.ndim):
            return inner
        return holding(handle.spec, transfer(array, self.everywhere))

    def put(self, ctx: AbstractContext, handle: Handle, there: Handle, by_scope: bool = False) -> Handle:
        layout = there.layout if isinstance(there, LayoutAnchor) else None
        if handle.place is self and (
            layout is None or handle.native().sharding.is_equivalent_to(layout, handle.spec.ndim)
        ):
            return alias(ctx, handle)
        array = _on_a_device(ctx, handle).computed()
        return self.hold(holding(handle.spec, transfer(array, layout or self.everywhere)))

    def take_off(self, ctx: AbstractContext, handle: Handle) -> Handle:
        array = _on_a_device(ctx, handle).computed()
        return holding(handle.spec, transfer(array, on_one_device(default_device())))


def _queues(ctx: Any) -> Queues:
    queues: Queues = ctx.queues
    return queues


def _on_a_device(ctx: AbstractContext, handle: Handle) -> ImmediateHandle:
    while isinstance(handle, HandleAtPlace) and handle.place.is_custom:
        handle = handle.place.take_off(ctx, handle)
    if isinstance(handle, DeviceHandle):
        return handle.value
    return handle if isinstance(handle, ImmediateHandle) else ImmediateHandle(handle.spec, handle.numpy())


def transfer(array: Any, sharding: Sharding) -> Any:
    """The array with this sharding. Only the gathering of one that spans processes waits for the others."""
    with jax.core.eval_context(), jax.enable_x64(dtypes.is_wide(array.dtype)):
        try:
            sharding.shard_shape(array.shape)
        except (ValueError, IndexError):
            raise bad_value(
                f"shape {array.shape} does not split evenly as {getattr(sharding, 'spec', sharding)} over "
                f"{sharding.num_devices} devices; pad the array, or use fewer devices."
            ) from None
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            if _devices_of(array.sharding) == _devices_of(sharding):
                return jax.jit(_same, out_shardings=sharding)(array)
            if not array.is_fully_replicated:
                array = transfer(array, _place(_devices_of(array.sharding)).everywhere)
            array = array.addressable_data(0)
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        parts = sharding.addressable_devices_indices_map(array.shape)
        local = [jax.device_put(array[index or ...], device) for device, index in parts.items()]
        return jax.make_array_from_single_device_arrays(array.shape, sharding, local)


def _same(array: Any) -> Any:
    return array


def _devices_of(sharding: Any) -> tuple[Any, ...]:
    if isinstance(sharding, NamedSharding):
        return tuple(sharding.mesh.devices.flat)
    return tuple(sorted(sharding.device_set, key=lambda device: device.id))


_places: dict[tuple[Any, ...], DevicePlace] = {}


def _place(devices: tuple[Any, ...], mesh: Mesh | None = None) -> DevicePlace:
    return _places.get((devices, mesh)) or _places.setdefault((devices, mesh), DevicePlace(devices, mesh))


@cached(256)
def anchor_for(sharding: Sharding) -> Handle:
    """The anchor that stands for this sharding, which may be that of a single device."""
    devices = _devices_of(sharding)
    if len(devices) == 1:
        return DEFAULT_ANCHOR if devices[0] == default_device() else _place(devices).anchor
    mesh: Any = explicit_mesh_of(sharding)
    place = _place(devices, mesh)
    anchor = LayoutAnchor(DEFAULT_ANCHOR.spec, place, cast(DeviceHandle, place.anchor).value)
    anchor.layout = sharding if mesh is None else NamedSharding(automatic(mesh), cast(NamedSharding, sharding).spec)
    return anchor


def adopt_placed(spec: Spec, array: Any, anchor: Handle) -> Handle:
    """A handle for a JAX array that is elsewhere than on the default device."""
    assert isinstance(anchor, DeviceHandle)
    if isinstance(anchor, LayoutAnchor) and anchor.layout != array.sharding:
        array = transfer(array, anchor.layout)
    elif not array.committed:
        array = transfer(array, array.sharding)
    return anchor.place.hold(holding(spec, array))


def _test_across_processes(ctx: AbstractContext, signature: KernelSignature, inputs: Sequence[Handle]) -> None:
    """No process can read all the indices, but each can read whether they are valid, and so all raise together."""
    for positions, holds, error, message in signature.kernel.requires(*signature.input_specs, **signature.op.attrs):
        op = op_of("Require", code=failure_code(error, message), holds=holds)
        raise_failure(int(ctx.run(op, [ctx.read(FAILURE), *[inputs[at] for at in positions]])[0].numpy()))
