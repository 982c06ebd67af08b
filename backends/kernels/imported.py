"""Kernels that imported JAX code needs, since our own ops are stricter or less general.

A gather or scatter has XLA's `layout`: the window axes, the collapsed axes, the axis of each index, and the batching
axes of the operand and of the indices. `sizes` is the shape of a window. `mode` says what an index out of range does.
"""

from __future__ import annotations

from typing import Any

from unified_api.backends.kernels.namespaces import lax
from unified_api.backends.kernels.table import Array, broadcast, kernel, require_same_dtype
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.core.spec import Shape

_SCATTERS = {"set": lax.scatter, "add": lax.scatter_add, "min": lax.scatter_min, "max": lax.scatter_max}


@kernel("Iota")
def iota(*, shape: Shape, axis: int, dtype: Any) -> Array:
    return lax.broadcasted_iota(dtype, shape, axis)


@kernel("XlaIntegerDiv", is_elementwise=True)
def integer_divide(x: Array, y: Array) -> Array:
    """Rounds towards zero. A divisor of zero is no error: it sets all bits."""
    require_same_dtype(x, y)
    return lax.div(*broadcast(x, y))


@kernel("Bitcast")
def bitcast(x: Array, *, dtype: Any) -> Array:
    if dtypes.bool_ in (x.dtype, dtype) or dtypes.is_complex(x.dtype) or x.dtype.itemsize != dtype.itemsize:
        raise InvalidTypeError("both dtypes must be real numbers of one width")
    return lax.bitcast_convert_type(x, dtype)


@kernel("XlaGather")
def gather(x: Array, indices: Array, *, layout: tuple[Shape, ...], sizes: Shape, mode: str, fill: Any) -> Array:
    return lax.gather(x, indices, lax.GatherDimensionNumbers(*layout), sizes, mode=mode, fill_value=fill)


@kernel("XlaScatter")
def scatter(
    x: Array, indices: Array, updates: Array, *, layout: tuple[Shape, ...], sizes: Shape, mode: str, combine: str
) -> Array:
    return _SCATTERS[combine](x, indices, updates, lax.ScatterDimensionNumbers(*layout), mode=mode)


@kernel("JaxEffect", infer=lambda *specs, function: function.output_specs, is_foreign=True, has_effects=True)
def jax_effect(*arrays: Array, function: Any) -> Any:
    """A `JaxFunction` that must run though nothing uses its results, as `jax.debug.print` must."""
    return function(*arrays)
