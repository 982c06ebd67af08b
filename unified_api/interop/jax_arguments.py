"""How the arguments of a JAX function become the inputs of its graph, and in which widths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import InvalidArgumentError, TracedValueError
from unified_api.core.handle import Handle
from unified_api.ops.convert import box_type, cast_handle, common_dtype, to_handle
from unified_api.ops.logic import equal
from unified_api.ops.reductions import all as all_of
from unified_api.ops.steering import require
from unified_api.ops.tensor import LooseTensor, ScalarStandIn, Tensor, WeakTensor, box

NARROWER = {dtypes.int64: dtypes.int32, dtypes.uint64: dtypes.uint32}


def is_weak(leaf: Any) -> bool:
    """Whether JAX should see the leaf as it sees a Python number."""
    return type(leaf) is ScalarStandIn or getattr(leaf, "weak_type", False)


def result_type(leaves: Sequence[Any]) -> type[Tensor]:
    """What is computed from NumPy float64 scalars alone has no width of its own either."""
    kinds = {box_type(leaf) for leaf in leaves}
    return WeakTensor if WeakTensor in kinds and kinds <= {WeakTensor, ScalarStandIn} else Tensor


def explicit_sharding(handle: Handle) -> Any:
    """How a value is spread, if it is on a mesh for which JAX makes that part of its type."""
    sharding = None if handle.place is None else handle.place.device_of(handle)
    return sharding if isinstance(sharding, jax.sharding.NamedSharding) and sharding.mesh.explicit_axes else None


def operands(leaves: Sequence[Any]) -> list[Handle]:
    """As for any op, a NumPy float64 does not widen tensors that are narrower, and a Python float takes their width."""
    loose = [at for at, x in enumerate(leaves) if isinstance(x, _LOOSE) and x.dtype == dtypes.float64]
    if not loose:
        return [to_handle(leaf) for leaf in leaves]
    floats = [x for x in leaves if dtypes.kind(x.dtype) == dtypes.FLOATING]
    tensors = [x for x in floats if isinstance(x, Tensor) and not isinstance(x, LooseTensor)]
    dtype = dtypes.promote(common_dtype(tensors or [_as_operand(x) for x in floats]), dtypes.float32)
    widths = dict.fromkeys(loose, dtype)
    return [to_handle(leaf, widths.get(at)) for at, leaf in enumerate(leaves)]


_LOOSE = (np.ndarray, np.generic, LooseTensor)


def _as_operand(leaf: Any) -> Any:
    return np.empty(0, leaf.dtype) if isinstance(leaf, jax.Array) else leaf


def _value(handle: Handle) -> Any:
    try:
        return handle.numpy() if handle.is_readable else None
    except (TracedValueError, jax.errors.TracerArrayConversionError):
        return None


def may_fit_32_bits(handle: Handle) -> bool:
    """Whether a 64-bit integer holds nothing, as far as can be told now, that 32 bits would cut."""
    value, limits = _value(handle), np.iinfo(NARROWER[handle.dtype])
    return value is None or not value.size or (limits.min <= int(value.min()) and int(value.max()) <= limits.max)


def narrowed(handle: Handle) -> Handle:
    """A 64-bit integer in 32 bits. One whose value is not known yet is checked when it is."""
    dtype, value = NARROWER[handle.dtype], _value(handle)
    if value is not None:
        return to_handle(value.astype(dtype))
    narrow = cast_handle(handle, dtype)
    require(
        all_of(equal(box(cast_handle(narrow, handle.dtype)), box(handle))),
        InvalidArgumentError,
        "An integer given to a from_jax function does not fit in 32 bits, in which JAX runs a float32 function. "
        "Call it under ua.default_dtype(ua.float64), or make the integer smaller.",
    )
    return narrow
