"""Other libraries' arrays, such as a PyTorch tensor, a pandas Series or a Keras variable."""

from __future__ import annotations

import array
import weakref
from typing import Any

import numpy as np

from unified_api.core.backend import backend
from unified_api.core.caches import cached
from unified_api.core.conditions import noted_conditions
from unified_api.core.context import current_context
from unified_api.core.errors import Error, bad_type
from unified_api.ops.tensor import Tensor

_PROTOCOLS = ("__array__", "__dlpack__", "__array_interface__", "__jax_array__")
_NOT_NUMBERS = frozenset("OSUMm")


@cached(1024)
def _has_array_protocol(kind: type) -> bool:
    if issubclass(kind, Tensor | np.ndarray | np.generic):
        return False
    return issubclass(kind, array.array | memoryview) or any(hasattr(kind, name) for name in _PROTOCOLS)


def is_foreign_array(value: Any) -> bool:
    """Whether `value` is an array of numbers that is neither ours, nor NumPy's, nor JAX's."""
    if not _has_array_protocol(type(value)) or current_context().is_native(value):
        return False
    return getattr(getattr(value, "dtype", None), "kind", None) not in _NOT_NUMBERS


def plain_array(value: Any) -> Any:
    """A foreign array as NumPy's, JAX's or ours, maybe without a copy. Anything else is left as it is."""
    if not is_foreign_array(value):
        return value
    plain = _converted(value)
    if (conditions := noted_conditions()) is not None and type(value).__weakrefoffset__:
        condition = _SameElements(value, plain)
        conditions.setdefault(id(condition.array), condition)
    return plain


class _SameElements:
    """Whether an array that a trace closed over is as it was. Only comparing tells, since its library does not."""

    def __init__(self, value: Any, plain: Any) -> None:
        self.array = weakref.ref(value)
        self._seen = (
            plain if hasattr(type(value), "__jax_array__") and not isinstance(plain, np.ndarray) else _as_bytes(plain)
        )

    def __call__(self) -> bool:
        value = self.array()
        if value is None:
            return True
        plain = _converted(value)
        return bool(_as_bytes(plain) == self._seen) if type(self._seen) is tuple else plain is self._seen


def _as_bytes(plain: Any) -> tuple[Any, ...]:
    return plain.shape, plain.dtype, np.asarray(plain).tobytes()


def _converted(value: Any) -> Any:
    if hasattr(type(value), "__jax_array__"):
        # A wrapper, such as Flax's `Param`. What it holds may be one of our variables.
        held = value.__jax_array__()
        return _converted(held) if is_foreign_array(held) else held
    try:
        if hasattr(value, "__array__") or not hasattr(value, "__dlpack__"):
            return np.asarray(value)
    except Error:
        raise
    except (TypeError, RuntimeError) as error:
        if not hasattr(value, "__dlpack__"):
            raise bad_type(f"cannot make a tensor of this {type(value).__name__}: {error}") from error
    # DLPack has what NumPy lacks, bfloat16 and other devices, but for those JAX takes no strides with gaps.
    return backend.import_dlpack(value.contiguous() if hasattr(value, "contiguous") else value, None)
