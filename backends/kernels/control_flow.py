"""Kernels of the ops that carry a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from unified_api.backends.host import random as host_random
from unified_api.backends.host import threefry
from unified_api.backends.kernels.lowering import lower
from unified_api.backends.kernels.table import Array, HostFunction, host_version, kernel
from unified_api.core import dtypes
from unified_api.core.graph import Graph
from unified_api.core.op import Op
from unified_api.core.spec import Spec, spec_of

_FOR_EXAMPLES = 0x766D6170


def _stacked(specs: Sequence[Spec], count: int) -> list[Spec]:
    return [spec_of((count, *spec.shape), spec.dtype) for spec in specs]


@kernel("Cond", infer=lambda *specs, if_true, if_false: if_true.output_specs)
def cond(predicate: Array, *arrays: Array, if_true: Graph, if_false: Graph) -> Any:
    return lax.cond(predicate, lambda: lower(if_true, arrays), lambda: lower(if_false, arrays))


def _scan_specs(*specs: Spec, body: Graph, carry_count: int, length: int, **attrs: Any) -> list[Spec]:
    return [*body.output_specs[:carry_count], *_stacked(body.output_specs[carry_count:], length)]


@kernel("Scan", infer=_scan_specs)
def scan(
    *arrays: Array,
    body: Graph,
    carry_count: int,
    xs_count: int,
    length: int,
    reverse: bool = False,
    unroll: int | bool = 1,
    extends: Op | None = None,
) -> Sequence[Array]:
    """The inputs are the carry, the xs and the constants; the outputs are the carry and the stacked ys."""
    split = carry_count + xs_count

    def step(carry: Sequence[Array], x: Sequence[Array]) -> Any:
        outputs = lower(body, [*carry, *x, *arrays[split:]])
        return outputs[:carry_count], outputs[carry_count:]

    carry, ys = lax.scan(step, list(arrays[:carry_count]), arrays[carry_count:split], length, reverse, unroll)
    return [*carry, *ys]


@kernel("While", infer=lambda *specs, body, **attrs: [*body.output_specs, spec_of((), dtypes.int32)])
def while_loop(*arrays: Array, body: Graph, max_iterations: int | None = None) -> Sequence[Array]:
    """The carry, whose first item says whether to go on, precedes the constants. The last output counts the steps."""
    carry_count = len(body.outputs)

    def goes_on(state: Sequence[Array]) -> Array:
        return state[0] if max_iterations is None else state[0] & (state[-1] < max_iterations)

    def step(state: Sequence[Array]) -> list[Array]:
        return [*lower(body, [*state[:-1], *arrays[carry_count:]]), state[-1] + 1]

    return lax.while_loop(goes_on, step, [*arrays[:carry_count], jnp.zeros((), dtypes.int32)])


@kernel("Vmap", infer=lambda *specs, body, mapped, size: _stacked(body.output_specs, size))
def vmap(*arrays: Array, body: Graph, mapped: tuple[bool, ...], size: int) -> Any:
    in_axes = [0 if is_mapped else None for is_mapped in mapped]
    return jax.vmap(lambda *slices: lower(body, slices), in_axes, axis_size=size)(*arrays)


@kernel("Recompute", infer=lambda *specs, body: body.output_specs)
def recompute(*arrays: Array, body: Graph) -> Sequence[Array]:
    return lower(body, arrays)


@kernel("SplitRandomState", portable=False)
def split_random_state(state: Array, *, count: int) -> Array:
    """A state for each example of a map, apart from every stream that a generator draws from its own."""
    key = jax.random.fold_in(jax.random.wrap_key_data(state, impl="threefry2x32"), _FOR_EXAMPLES)
    return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count, dtype=dtypes.uint32)))


@host_version("SplitRandomState")
def _split_random_state_on_host(state: Spec, *, count: int) -> HostFunction:
    def run(state: Any) -> Any:
        key = host_random.fold_in(host_random.wrap_key_data(state), _FOR_EXAMPLES)
        return np.stack(threefry.counted(key, count), -1)

    return run
