"""Primitives that reduce, accumulate, sort and pool."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from unified_api.backends.jax_interop.bridge import JaxFunction
from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.handle import Handle
from unified_api.core.spec import Spec
from unified_api.interop.jax_import.building import number, reshaped, run, run_multiple
from unified_api.interop.jax_import.layout import padded
from unified_api.interop.jax_import.table import Equation, inlined, primitive

_REDUCTIONS = {
    "reduce_sum": "Sum", "reduce_prod": "Prod", "reduce_max": "Max", "reduce_min": "Min",
    "reduce_and": "All", "reduce_or": "Any",
}  # fmt: skip
_RUNNING: dict[str, Callable[..., Any]] = {"cummax": lax.max, "cummin": lax.min, "cumlogsumexp": jnp.logaddexp}


@primitive(*_REDUCTIONS)
def reduction(e: Equation, x: Handle) -> Handle:
    return run(_REDUCTIONS[e.name], x, axis=tuple(map(int, e["axes"])), keep_dims=False) if e["axes"] else x


@primitive("argmax", "argmin")
def position(e: Equation, x: Handle) -> Handle:
    return run("ArgMax" if e.name == "argmax" else "ArgMin", x, axis=e["axes"][0], output_type=e.spec.dtype)


@primitive("cumsum", "cumprod")
def running(e: Equation, x: Handle) -> Handle:
    return run(e.name.capitalize(), x, axis=e["axis"], reverse=e["reverse"])


@primitive(*_RUNNING)
def running_by_halves(e: Equation, x: Handle) -> Sequence[Handle] | None:
    if not e.spec.is_inexact:
        return None
    return inlined(lambda x: lax.associative_scan(_RUNNING[e.name], x, e["reverse"], e["axis"]), x)


@primitive("sort")
def sort(e: Equation, *inputs: Handle) -> Sequence[Handle] | Handle | None:
    axis, key_count = e["dimension"], e["num_keys"]
    if len(inputs) == 1 and not dtypes.is_complex(e.spec.dtype):
        return run("Sort", inputs[0], axis=axis)
    if key_count == 1 and not dtypes.is_complex(e.spec.dtype):
        order = run("ArgSort", inputs[0], axis=axis)
    elif any(x.spec.is_inexact for x in inputs):
        numbers = run("Iota", shape=e.spec.shape, axis=axis, dtype=dtypes.int32)
        order = run("JaxFunction", *inputs[:key_count], numbers, function=_sorting(axis, numbers.spec))
    else:
        return None
    take = lambda order, *xs: [jnp.take_along_axis(x, order, axis, "promise_in_bounds") for x in xs]
    return inlined(take, order, *inputs)


@cached(256)
def _sorting(axis: int, spec: Spec) -> JaxFunction:
    """Sorts its last input by the others."""
    return JaxFunction(lambda *arrays: lax.sort(arrays, axis, True, len(arrays) - 1)[-1:], "sort", [spec])


@primitive("top_k")
def top_k(e: Equation, x: Handle) -> Sequence[Handle]:
    return run_multiple("TopKV2", x, k=e["k"], axis=e.params.get("axis", -1))


@primitive("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def pool(e: Equation, x: Handle) -> Handle | None:
    window, strides, pads = e["window_dimensions"], e["window_strides"], e["padding"]
    if not e.spec.is_inexact or any(step != 1 for step in e["window_dilation"]):
        return None
    is_sum, is_min = e.name == "reduce_window_sum", e.name == "reduce_window_min"
    x = run("Neg", x) if is_min else x
    is_usual = set(e["base_dilation"]) <= {1} and all(0 <= n < w for p, w in zip(pads, window, strict=True) for n in p)
    if is_sum or not is_usual:
        config = [(*ends, step - 1) for ends, step in zip(pads, e["base_dilation"], strict=True)]
        x, pads = padded(x, number(0 if is_sum else -math.inf, x), config), [(0, 0)] * len(pads)
    # Our pools take a batch axis, the axes that the window slides over, and channels.
    sliding = [axis for axis in range(x.spec.ndim) if (window[axis], strides[axis], *pads[axis]) != (1, 1, 0, 0)]
    if sliding:
        inner, shape = slice(sliding[0], sliding[-1] + 1), x.spec.shape
        x = reshaped(x, (math.prod(shape[: inner.start]), *shape[inner], math.prod(shape[inner.stop :])))
        attrs = {"window": window[inner], "strides": strides[inner], "padding": tuple(map(tuple, pads[inner]))}
        x = reshaped(run("AvgPool", x, sums=True, **attrs) if is_sum else run("MaxPool", x, **attrs), e.spec.shape)
    return run("Neg", x) if is_min else x
