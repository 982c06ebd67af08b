"""JAX's meshes. Kernels leave the layout of their results to XLA, which only a mesh with automatic axes allows.

So programs run outside any `jax.set_mesh`, on the automatic twin of the user's mesh, and results go back on the user's.
"""

from __future__ import annotations

from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec


def explicit_mesh_of(sharding: Any) -> Mesh | None:
    """Its mesh, if some axis of that is explicit, as those of `jax.make_mesh` are by default."""
    mesh = sharding.mesh if isinstance(sharding, NamedSharding) else None
    return mesh if isinstance(mesh, Mesh) and AxisType.Explicit in mesh.axis_types else None


def automatic(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def on_mesh(array: Any, mesh: Mesh) -> Any:
    """The same buffers as an array of `mesh`; the array itself if it is split in a way that this mesh cannot name."""
    sharding = array.sharding
    own: Any = sharding.mesh if isinstance(sharding, NamedSharding) else None
    if own is not None and automatic(own) == automatic(mesh):
        wanted = NamedSharding(mesh, sharding.spec)
    elif own is not None and own.devices.tolist() == list(mesh.devices.flat):
        # One axis of all the devices, as `ua.distributed.shard` makes, is all the mesh's axes together.
        wanted = NamedSharding(mesh, PartitionSpec(*(axis and mesh.axis_names for axis in sharding.spec)))
    elif array.is_fully_replicated:
        wanted = NamedSharding(mesh, PartitionSpec())
    else:
        return array
    with jax.core.eval_context():
        return jax.make_array_from_single_device_arrays(array.shape, wanted, [x.data for x in array.addressable_shards])
