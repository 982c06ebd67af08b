"""NumPy's dtypes for the functions that combine arrays. To it float32 with int64 is float64; to the ops, float32."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.ops.convert import to_handle
from unified_api.ops.ndarray.arithmetic import numpy_value, operand
from unified_api.ops.ndarray.functions import example_of
from unified_api.ops.tensor import LooseTensor, ScalarStandIn, Tensor, WeakTensor, box

_NUMBERS = (bool, int, float, complex)
# By function: the arguments that it combines, and whether a Python number among those takes the others' dtype.
_COMBINED: dict[Any, tuple[slice, bool]] = {
    **dict.fromkeys((np.block, np.column_stack, np.dstack, np.hstack, np.stack, np.vstack), (slice(1), False)),
    **dict.fromkeys((np.append, np.dot, np.inner, np.outer, np.tensordot, np.vdot), (slice(2), False)),
    np.concatenate: (slice(1), True),
    np.where: (slice(1, 3), True),
    np.choose: (slice(1, 2), True),
    np.clip: (slice(3), True),
    np.einsum: (slice(1, None), False),
}


def _kinds(x: Any, is_weak: bool) -> Iterator[Any]:
    """What `np.result_type` takes for each array or number in `x`."""
    if isinstance(x, list | tuple):
        for item in x:
            yield from _kinds(item, is_weak and not isinstance(item, list | tuple))
    elif type(x) in _NUMBERS or (type(x) is ScalarStandIn and not x.ndim):
        yield example_of(x) if is_weak else np.dtype(type(example_of(x)))
    elif type(x) is WeakTensor:
        yield x.dtype.type(0).item()
    elif isinstance(x, Tensor | np.ndarray | np.generic):
        yield x.dtype


def _converted(x: Any, dtype: Any, kinds: Any = Tensor) -> Any:
    if type(x) in (list, tuple):
        return type(x)([_converted(item, dtype) for item in x])
    if not isinstance(x, kinds) or x.dtype == dtype:
        return x
    return (numpy_value if isinstance(x, LooseTensor) else box)(to_handle(x, dtypes.canonical(dtype)))


def promoted(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments of one of NumPy's functions, with the tensors that it combines in the dtype of its result."""
    if original is np.insert and len(args) == 3 and isinstance(args[0], Tensor | np.ndarray):
        # The values take the dtype of the array.
        return (*args[:2], _converted(operand(args[2]), args[0].dtype, Tensor | np.ndarray))
    where, is_weak = _COMBINED.get(original, (None, False))
    if where is None or "dtype" in kwargs or (original is np.einsum and not isinstance(args[0], str)):
        return args
    bounds = [kwargs.get(name) for name in ("a_min", "a_max", "min", "max")] if original is np.clip else []
    is_nested = original in (np.concatenate, np.choose)
    kinds = [
        kind for x in (*args[where], *bounds) for kind in _kinds(x, is_weak and (is_nested or type(x) is not list))
    ]
    found = {kind for kind in kinds if isinstance(kind, np.dtype)}
    if not found or (len(found) == 1 and len(set(kinds)) == 1) or any(kind.kind not in "biufc" for kind in found):
        return args
    given = list(args)
    given[where] = _converted(args[where], np.result_type(*kinds))
    return tuple(given)
