"""Questions about dtypes, and the namespace's constants."""

from __future__ import annotations

from dataclasses import dataclass
from math import e, inf, nan, pi
from typing import Any

import ml_dtypes
import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.ops.convert import common_dtype
from unified_api.ops.tensor import Tensor

__all__ = [
    "__array_api_version__", "__array_namespace_info__", "can_cast", "e", "finfo", "iinfo", "inf", "isdtype", "nan",
    "newaxis", "pi", "result_type",
]  # fmt: skip

__array_api_version__ = "2025.12"
newaxis = None

_INTEGRAL = dtypes.SIGNED + dtypes.UNSIGNED
_KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (dtypes.bool_,),
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": _INTEGRAL,
    "real floating": dtypes.REAL_FLOATING,
    "complex floating": dtypes.COMPLEX,
    "numeric": _INTEGRAL + dtypes.REAL_FLOATING + dtypes.COMPLEX,
}


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray | np.generic) or current_context().is_native(value)


def _dtype_of(value: Any) -> DType:
    return dtypes.as_dtype(value.dtype if _is_array(value) else value)


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a floating dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's older name for `smallest_normal`."""
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of `type`, a floating dtype or an array of one; for a complex one, those of its parts.

    >>> ua.finfo(ua.float16).max
    65504.0
    """
    dtype = dtypes.real_of(_dtype_of(type))
    if not dtypes.is_inexact(dtype):
        raise bad_type(f"needs a floating or complex dtype; got {dtype}. For integers, use ua.iinfo.")
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of `type`, an integer dtype or an array of one.

    >>> ua.iinfo(ua.int8).max
    127
    """
    dtype = _dtype_of(type)
    if not dtypes.is_integer(dtype):
        raise bad_type(f"needs an integer dtype; got {dtype}. For floats, use ua.finfo.")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion takes the dtype or array `from_` to the dtype `to`.

    >>> ua.can_cast(ua.int8, ua.int32), ua.can_cast(ua.float32, ua.int32)
    (True, False)
    """
    to = dtypes.as_dtype(to)
    return bool(dtypes.promote(_dtype_of(from_), to) == to)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "real floating", or a tuple of those.

    >>> ua.isdtype(ua.bfloat16, "real floating")
    True
    """
    dtype = dtypes.as_dtype(dtype)
    members: list[DType] = []
    for one in kind if isinstance(kind, tuple) else (kind,):
        if isinstance(one, str) and one not in _KINDS:
            raise bad_value(f"there is no kind {one!r}; give a dtype, or one of {', '.join(map(repr, _KINDS))}.")
        members += _KINDS[one] if isinstance(one, str) else [dtypes.as_dtype(one)]
    return dtype in members


class _OfDType(Tensor):
    """Promotes as a tensor of this dtype would."""

    __slots__ = ("_dtype",)

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype

    @property
    def dtype(self) -> DType:
        return self._dtype


def _as_operand(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray) or dtypes.scalar_kind(value) is not None:
        return value
    if getattr(value, "weak_type", False):
        return dtypes.default_of_kind(dtypes.kind(value.dtype)).type(0)
    return _OfDType(_dtype_of(value))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that an op gives on `arrays_and_dtypes`, among which may be scalars.

    >>> ua.result_type(ua.float16, ua.int32, 2.0)
    dtype('float16')
    """
    if not arrays_and_dtypes:
        raise bad_value("needs at least one array, dtype or scalar; got none.")
    return common_dtype([_as_operand(value) for value in arrays_and_dtypes])


class NamespaceInfo:
    """What the array API standard lets a program ask about this library."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features. Shapes that depend on data are not possible inside `ua.function`."""
        is_immediate = not current_context().is_tracing
        return {"boolean indexing": is_immediate, "data-dependent shapes": is_immediate, "max dimensions": 64}

    def devices(self) -> tuple[Any, ...]:
        """The devices of the current context."""
        return tuple(current_context().list_devices())

    def default_device(self) -> Any:
        """Where a new tensor goes."""
        return self.devices()[0]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes of new tensors, which are the same on all devices."""
        real, integer = dtypes.default_float(), dtypes.default_int()
        return {
            "real floating": real,
            "complex floating": dtypes.complex_of(real),
            "integral": integer,
            "indexing": integer,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes of this kind, by name. It has no 16-bit floats, so they are not listed."""
        standard = [dtype for dtype in dtypes.ALL if not dtypes.is_half(dtype)]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The array API standard's inspection interface.

    >>> ua.__array_namespace_info__().default_dtypes()["indexing"]
    dtype('int32')
    """
    return NamespaceInfo()
