"""Kernels of the ops that carry something of the user's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from unified_api.backends.kernels.table import Array, kernel


@kernel("CustomGradient", forwards=lambda count, *, result_count, **attrs: range(result_count))
def custom_gradient(
    *arrays: Array,
    name: str,
    result_count: int,
    source_count: int,
    backward: Any,
    given: tuple[bool, ...] = (),
    forward: Any = None,
    recomputes: bool = False,
    state: Any = None,
) -> Sequence[Array]:
    """Passes on the results. After them come the sources and, if `backward` is a graph, what that captured.

    `state` names the cells that such a graph reads and writes. The values that those had at the call come last.
    """
    return arrays[:result_count]


@kernel("JaxFunction", infer=lambda *specs, function: function.output_specs, is_foreign=True)
def jax_function(*arrays: Array, function: Any) -> Any:
    return function(*arrays)


@kernel("Print", has_effects=True, infer=lambda *specs, **attrs: ())
def print_values(*arrays: Array, texts: tuple[str, ...]) -> Sequence[Array]:
    """Prints the values, with one of `texts` before, between and after them."""
    # A callback may narrow 64-bit values, so it is sent their bytes.
    raw = [jax.lax.bitcast_convert_type(x, np.uint8) if x.dtype.name.endswith("t64") else x for x in arrays]
    jax.debug.callback(functools.partial(_print, texts, [x.dtype for x in arrays]), *raw, ordered=True)
    return ()


def _print(texts: Sequence[str], dtypes: Sequence[Any], *arrays: Any) -> None:
    values = [
        np.asarray(x) if x.dtype == dtype else np.asarray(x).view(dtype)[..., 0]
        for x, dtype in zip(arrays, dtypes, strict=True)
    ]
    print(interleaved(texts, values), end="")


def interleaved(texts: Sequence[str], values: Sequence[Any]) -> str:
    return "".join(f"{text}{value!s}" for text, value in zip(texts, [*values, ""], strict=True))
