"""Data parallelism over devices and processes, on `jax.sharding` and `jax.distributed`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from unified_api.backends.devices import names, physical
from unified_api.backends.devices.routing import move
from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.errors import FailedPreconditionError, bad_index, bad_type, bad_value
from unified_api.core.place import DEFAULT_ANCHOR
from unified_api.ops.convert import asarray
from unified_api.ops.placement import to_device
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable, cell_of
from unified_api.pytrees.trees import is_array, tree_map

__all__ = ["initialize", "process_count", "process_index", "replicate", "shard", "shutdown"]

_AXIS = "devices"


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    timeout: float = 100,
    **options: Any,
) -> None:
    """Joins this process to a job. Call it in every process, before any tensor is used.

    If a process dies, the others end, with a non-zero status, within `timeout` seconds. `options` go to
    `jax.distributed.initialize`. With all three of the first arguments given, no cluster is looked for;
    a coordinator at a loopback address listens only there.

    The coordinator, process 0, listens at `coordinator_address`, a "host:port". The job has `num_processes`
    processes, and this one's `process_id` counts from 0.
    """
    if jax.distributed.is_initialized():
        raise FailedPreconditionError("This process has joined a job already; call initialize once.")
    if not 2 <= timeout < math.inf:
        raise bad_value(f"timeout must be at least 2 seconds, and finite; got {timeout}.")
    if num_processes is not None and process_id is not None and not 0 <= process_id < num_processes:
        raise bad_value(f"process_id must be from 0 to num_processes - 1; got {process_id} of {num_processes}.")
    if coordinator_address is not None:
        host, _, port = str(coordinator_address).rpartition(":")
        if not (host and port.isdigit()):
            raise bad_value(f'coordinator_address must be "host:port"; got {coordinator_address!r}.')
        if host in ("localhost", "[::1]") or host.startswith("127."):
            options.setdefault("coordinator_bind_address", coordinator_address)
        if num_processes is not None and process_id is not None:
            options.setdefault("cluster_detection_method", "deactivate")
    # The silence is noticed some time after it has lasted this long, and the news must still travel.
    options.setdefault("heartbeat_timeout_seconds", int(timeout / 2))
    try:
        jax.distributed.initialize(coordinator_address, num_processes, process_id, **options)
    except RuntimeError as error:
        if "must be called before" not in str(error):
            raise
        raise FailedPreconditionError(
            "initialize must come before the first use of a tensor or a device; move it to the top of the program."
        ) from error


def shutdown() -> None:
    """Finishes this process's work, waits for the others to do the same, and leaves the job."""
    if jax.distributed.is_initialized():
        current_context().sync()
        jax.distributed.shutdown()


def process_index() -> int:
    """This process's number in the job; 0 without one.

    >>> ua.distributed.process_index()
    0
    """
    return jax.process_index()


def process_count() -> int:
    """The number of processes in the job; 1 without one.

    >>> ua.distributed.process_count()
    1
    """
    return int(jax.process_count())


def shard(tree: Any, axis: int = 0, *, devices: Sequence[Any] | None = None, local: bool = False) -> Any:
    """Splits each array of `tree` evenly along `axis`, over `devices` or all those of the job.

    Every process passes the same whole arrays; with `local`, each passes only its own part, all of one
    size, and no gradient passes. Variables are moved in place.

    >>> ua.distributed.shard({"x": np.arange(4)}, devices=ua.list_devices()[:1])["x"].tolist()
    [0, 1, 2, 3]
    """
    mesh = _mesh(devices)

    def sharded(x: Tensor) -> Tensor:
        if not -x.ndim <= axis < x.ndim:
            raise bad_index(f"an array of shape {x.shape} has no axis {axis}; replicate it instead.")
        sharding = NamedSharding(mesh, PartitionSpec(*[None] * (axis % x.ndim), _AXIS))
        count = len(mesh.local_devices) if local else mesh.size
        if x.shape[axis] % count:
            raise bad_value(
                f"axis {axis} of shape {x.shape} does not split evenly over {count} devices; "
                "pad or trim it, or pass fewer devices."
            )
        if not local:
            return _placed(x, sharding)
        if isinstance(x, Variable):
            raise bad_value("a variable keeps its shape, so it cannot be a local part; leave out local=True.")
        with jax.enable_x64(dtypes.is_wide(x.dtype)):
            return asarray(jax.make_array_from_process_local_data(sharding, np.asarray(x)))

    return _each_array(sharded, tree)


def replicate(tree: Any, *, devices: Sequence[Any] | None = None) -> Any:
    """Puts a whole copy of each array of `tree` on each of `devices`, or of all those of the job.

    Variables are moved in place, and take the values that they have in process 0. Of other arrays,
    every process passes the same.

    >>> w = ua.Variable([1.0, 2.0])
    >>> ua.distributed.replicate(w) is w
    True
    """
    sharding = NamedSharding(_mesh(devices), PartitionSpec())
    return _each_array(lambda x: _placed(x, sharding), tree)


def _mesh(devices: Sequence[Any] | None) -> Mesh:
    if devices is None:
        return Mesh(np.array(jax.devices()), (_AXIS,))
    if not isinstance(devices, list | tuple):
        raise bad_type(f"devices must be a list of devices or their names; got {devices!r}.")
    found = [names.physical_device(names.short_name(x)) if isinstance(x, str) else x for x in devices]
    if not found or not all(isinstance(x, jax.Device) for x in found) or len(set(found)) < len(found):
        raise bad_value(f"devices must be different real devices, at least one; got {devices}. See ua.list_devices().")
    return Mesh(np.array(found), (_AXIS,))


def _each_array(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    if not isinstance(tree, dict) and not any(map(is_array, jax.tree.leaves(tree))):
        return function(asarray(tree))
    return tree_map(lambda x: function(x if isinstance(x, Tensor) else asarray(x)) if is_array(x) else x, tree)


def _placed(x: Tensor, sharding: NamedSharding) -> Tensor:
    if not isinstance(x, Variable):
        return to_device(x, sharding)
    ctx = current_context().base()
    value = ctx.read(cell_of(x))
    if not value.is_concrete:
        raise FailedPreconditionError(
            f"The {cell_of(x)} cannot change devices inside a traced function; do it outside."
        )
    is_shared = isinstance(value, physical.DeviceHandle) and value.place.spans_processes
    processes = {device.process_index for device in sharding.mesh.devices.flat}
    if not is_shared and len(processes) == jax.process_count() > 1:
        value = ctx.adopt(_from_first_process(move(ctx, value, DEFAULT_ANCHOR).native()))
    cell_of(x).value = move(ctx, value, physical.anchor_for(sharding))
    return x


def _from_first_process(array: Any) -> Any:
    """Processes that drew their own initial weights would otherwise train different models, unnoticed."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    if dtypes.kind(array.dtype) == dtypes.OPAQUE:
        data = _from_first_process(jax.random.key_data(array))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
    with jax.enable_x64(dtypes.is_wide(array.dtype)):
        return np.array(broadcast_one_to_all(np.asarray(array)), array.dtype)
