"""Primitives that move elements about."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from unified_api.core import dtypes
from unified_api.core.handle import Handle, Literal
from unified_api.core.spec import Shape
from unified_api.interop.jax_import.building import (
    broadcast,
    cast,
    number,
    reshaped,
    run,
    run_multiple,
    transposed,
)
from unified_api.interop.jax_import.table import Equation, primitive

_MODES = {
    lax.GatherScatterMode.CLIP: "clip",
    lax.GatherScatterMode.FILL_OR_DROP: "fill",
    lax.GatherScatterMode.PROMISE_IN_BOUNDS: "promise_in_bounds",
}


@primitive("reshape", "squeeze")
def reshape(e: Equation, x: Handle) -> Handle:
    order = e["dimensions"] if e.name == "reshape" else None
    return reshaped(transposed(x, order or ()), e.spec.shape)


@primitive("transpose")
def transpose(e: Equation, x: Handle) -> Handle:
    return transposed(x, e["permutation"])


@primitive("broadcast_in_dim")
def broadcast_in_dim(e: Equation, x: Handle) -> Handle:
    axes, shape = e["broadcast_dimensions"], e.spec.shape
    sizes = dict(zip(axes, x.spec.shape, strict=True))
    x = transposed(x, sorted(range(len(axes)), key=axes.__getitem__))
    if x.spec.size == e.spec.size > 0 and x.spec.shape:
        return reshaped(x, shape)
    first = min(axes, default=len(shape))
    return broadcast(reshaped(x, [sizes.get(axis, 1) for axis in range(first, len(shape))]), shape)


@primitive("tile")
def tile(e: Equation, x: Handle) -> Handle:
    spread = reshaped(x, [n for size in x.spec.shape for n in (1, size)])
    return reshaped(
        broadcast(spread, [n for pair in zip(e["reps"], x.spec.shape, strict=True) for n in pair]), e.spec.shape
    )


@primitive("iota")
def iota(e: Equation) -> Handle:
    return run("Iota", shape=e.spec.shape, axis=e["dimension"], dtype=e.spec.dtype)


@primitive("rev")
def reverse(e: Equation, x: Handle) -> Handle:
    return run("ReverseV2", x, axis=_ints(e["dimensions"]))


@primitive("concatenate")
def concatenate(e: Equation, *inputs: Handle) -> Handle:
    return run("ConcatV2", *inputs, axis=e["dimension"])


@primitive("split")
def split(e: Equation, x: Handle) -> Sequence[Handle]:
    return run_multiple("Split", x, sizes=_ints(e["sizes"]), axis=e["axis"])


@primitive("stack")
def stack(e: Equation, *inputs: Handle) -> Handle:
    return run("Pack", *inputs, axis=e["axis"])


@primitive("unstack")
def unstack(e: Equation, x: Handle) -> Sequence[Handle]:
    return run_multiple("Unpack", x, axis=e["axis"])


@primitive("optimization_barrier")
def barrier(e: Equation, *inputs: Handle) -> Sequence[Handle]:
    return run_multiple("Barrier", *inputs)


def _ints(values: Sequence[Any]) -> Shape:
    """Python's integers for NumPy's. Under `jax.export` a size may be a symbol."""
    return tuple(int(value) if isinstance(value, np.integer) else value for value in values)


def sliced(x: Handle, starts: Sequence[int], shape: Shape, steps: Sequence[int] | None = None) -> Handle:
    if shape == x.spec.shape:
        return x
    window = tuple(zip(_ints(starts), shape, _ints(steps or [1] * len(shape)), strict=True))
    return run("StridedSlice", x, window=window, shape=shape)


@primitive("slice")
def static_slice(e: Equation, x: Handle) -> Handle:
    return sliced(x, e["start_indices"], e.spec.shape, e["strides"])


def padded(x: Handle, value: Handle, config: Sequence[Sequence[int]]) -> Handle:
    """XLA's padding: before, after and between the elements of each axis. A negative amount cuts."""
    config = [_ints(amounts) for amounts in config]
    if any(gap for _, _, gap in config):
        window = tuple((0, size, gap + 1) for size, (_, _, gap) in zip(x.spec.shape, config, strict=True))
        spread = broadcast(value, [max(0, (size - 1) * step + 1) for _, size, step in window])
        x = run("TensorStridedSliceUpdate", spread, x, window=window, shape=x.spec.shape)
    shape = tuple(size + low + high for size, (low, high, _) in zip(x.spec.shape, config, strict=True))
    if any(low > 0 or high > 0 for low, high, _ in config):
        x = run("PadV2", x, value, paddings=tuple((max(low, 0), max(high, 0)) for low, high, _ in config))
    return sliced(x, [max(-low, 0) for low, _, _ in config], shape)


@primitive("pad")
def pad(e: Equation, x: Handle, value: Handle) -> Handle:
    return padded(x, value, e["padding_config"])


def _clamped_window(x: Handle, starts: Sequence[Handle], shape: Shape) -> tuple[Any, list[Handle]]:
    """The window of a dynamic slice, moved to lie inside `x`, and the starts that are known only at run time."""
    window: list[tuple[int | None, int, int]] = []
    moving = []
    for start, size, whole in zip(starts, shape, x.spec.shape, strict=True):
        last = whole - size
        if type(start) is Literal or last == 0:
            window.append((min(max(int(start.numpy()), 0), last) if last else 0, size, 1))
        else:
            highest = number(min(last, np.iinfo(start.dtype).max), start)
            moving.append(cast(run("Minimum", run("Maximum", start, number(0, start)), highest), dtypes.int32))
            window.append((None, size, 1))
    return tuple(window), moving


@primitive("dynamic_slice")
def dynamic_slice(e: Equation, x: Handle, *starts: Handle) -> Handle:
    window, moving = _clamped_window(x, starts, e.spec.shape)
    return run("StridedSlice", x, *moving, window=window, shape=e.spec.shape)


@primitive("dynamic_update_slice")
def dynamic_update_slice(e: Equation, x: Handle, update: Handle, *starts: Handle) -> Handle:
    window, moving = _clamped_window(x, starts, update.spec.shape)
    return run("TensorStridedSliceUpdate", x, update, *moving, window=window, shape=update.spec.shape)


@primitive("gather")
def gather(e: Equation, x: Handle, indices: Handle) -> Handle | None:
    if e["mode"] not in _MODES:
        return None
    layout, sizes = tuple(map(_ints, e["dimension_numbers"])), _ints(e["slice_sizes"])
    return run("XlaGather", x, indices, layout=layout, sizes=sizes, mode=_MODES[e["mode"]], fill=e["fill_value"])


@primitive("scatter", "scatter-add", "scatter-sub", "scatter-min", "scatter-max", "scatter-mul")
def scatter(e: Equation, x: Handle, indices: Handle, updates: Handle) -> Handle | None:
    combine = e.name.partition("-")[2] or "set"
    if e["mode"] not in _MODES or (combine == "set" and e["update_jaxpr"] is not None):
        return None
    layout = window_axes, collapsed, _, batching, _ = tuple(map(_ints, e["dimension_numbers"]))
    extents = iter([updates.spec.shape[axis] for axis in window_axes])
    sizes = tuple(1 if axis in collapsed + batching else next(extents) for axis in range(x.spec.ndim))
    attrs = {"layout": layout, "sizes": sizes, "mode": _MODES[e["mode"]]}
    if combine == "sub":
        combine, updates = "add", run("Neg", updates)
    if combine != "mul":
        return run("XlaScatter", x, indices, updates, **attrs, combine=combine)
    if not e["unique_indices"]:
        return None
    ones = broadcast(number(1, x), x.spec.shape)
    return run("Mul", x, run("XlaScatter", ones, indices, updates, **attrs, combine="set"))
