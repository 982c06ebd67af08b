"""Kernels that pass values on, call graphs, and report failures."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from unified_api.backends.kernels.lowering import lower
from unified_api.backends.kernels.namespaces import xp
from unified_api.backends.kernels.requirements import Is, Requirement
from unified_api.backends.kernels.table import Array, kernel
from unified_api.core.cell import raise_failure
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import FrozenArray
from unified_api.core.spec import Spec, spec_of


def _all_inputs(count: int, **attrs: Any) -> Sequence[int]:
    return range(count)


kernel("Identity", forwards=_all_inputs)(lambda x: x)
kernel("IdentityN", forwards=_all_inputs)(lambda *xs: xs)
kernel("StopGradient", forwards=_all_inputs)(lambda x: lax.stop_gradient(x))


def _as_they_are(*arrays: Any) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


@kernel("Barrier", portable=False, host=lambda *specs, waiting=0, unfused=False: _as_they_are)
def barrier(*arrays: Array, waiting: int = 0, unfused: bool = False) -> Sequence[Array]:
    """Hides the values from XLA's rewrites. The first `waiting` of them are not there before the others are.

    With `unfused`, the values are computed once, and not again in each of their consumers.
    """
    if unfused:
        # Some versions drop the barrier before they fuse, but none repeats a division.
        ones = lax.optimization_barrier([jax.numpy.ones_like(x) for x in arrays])
        arrays = tuple(x if np.iscomplexobj(x) else x / one for x, one in zip(arrays, ones, strict=True))
    awaited = [jax.numpy.real(x.ravel()[0]) for x in arrays[waiting:] if x.size]
    if waiting and awaited:
        # Some versions drop the barrier before they merge equal ops. A condition that never holds stays.
        never = (awaited[0] > 0) & (awaited[0] < 0)
        arrays = (*[lax.select(never, jax.numpy.zeros_like(x), x) for x in arrays[:waiting]], *arrays[waiting:])
    held: Sequence[Array] = lax.optimization_barrier(arrays)
    return held


@kernel("ReadAfterAssign", forwards=lambda count: (0,))
def read_after_assign(value: Array, first_read: Array) -> Array:
    """A variable's value after an assignment in a trace. Its gradient goes to the variable's first read."""
    return read_after_assign_in_jax(value, first_read)


@kernel("RefuseGradient", forwards=lambda count, message: (0,))
def refuse_gradient(value: Array, *others: Array, message: str) -> Array:
    return value


@jax.custom_jvp
def read_after_assign_in_jax(value: Array, first_read: Array) -> Array:
    return value


read_after_assign_in_jax.defjvp(lambda primals, tangents: (read_after_assign_in_jax(*primals), tangents[1]))


@kernel("Const", infer=lambda *, value: [spec_of(value.array.shape, value.array.dtype)])
def const(*, value: FrozenArray) -> Array:
    return jax.numpy.asarray(value.array)


@kernel("Call", infer=lambda *specs, graph: graph.output_specs)
def call(*arrays: Array, graph: Graph) -> Sequence[Array]:
    return lower(graph, arrays)


@kernel("Deferred", infer=lambda *specs, expand, **attrs: attrs["specs"])
def deferred(*arrays: Array, expand: Any, specs: Any) -> Sequence[Array]:
    """Stands for ops that need shapes. A trace opens it up as soon as it has them, so it is never lowered."""
    raise InvalidArgumentError("A function with unknown shapes must be called through a context.")


def _finite(x: Spec, *, message: str = "") -> list[Requirement]:
    message = f"CheckNumerics: {message}: the tensor holds NaN or infinity."
    return [Requirement((0,), Is("finite"), InvalidArgumentError, message)]


def _check_numerics(x: Handle, *, message: str = "") -> None:
    if not np.isfinite(x.numpy()).all():
        raise InvalidArgumentError(_finite(x.spec, message=message)[0].message)


@kernel("CheckNumerics", check=_check_numerics, checked=lambda x, **attrs: (0,), requires=_finite)
def check_numerics(x: Array, *, message: str = "") -> Array:
    return x


@kernel("PlainOrCareful", is_elementwise=True)
def plain_or_careful(plain: Array, careful: Array) -> Array:
    return careful


@kernel("AllFinite")
def all_finite(*arrays: Array) -> Array:
    return functools.reduce(xp.logical_and, [xp.all(xp.isfinite(x)) for x in arrays])


@kernel("Require")
def require(failure: Array, *arrays: Array, code: int, holds: Callable[..., Array] | None = None) -> Array:
    """The code of the first failure so far. This one is that `holds(*arrays)`, or the one array, is false somewhere."""
    is_met = xp.all(arrays[0] if holds is None else holds(*arrays))
    return xp.where(is_met | (failure != np.int32(0)), failure, np.int32(code))


@kernel("RaiseFailure", has_effects=True)
def raise_in_jax(code: Array) -> Sequence[Array]:
    """Inside the user's JAX transform, no call of ours is left to raise afterwards."""
    jax.debug.callback(lambda value: raise_failure(int(value)), code)
    return ()
