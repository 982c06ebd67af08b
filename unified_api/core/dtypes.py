"""Dtypes, their kinds, promotion, and the default width."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from unified_api.core.backend import backend
from unified_api.core.caches import cached
from unified_api.core.errors import bad_type
from unified_api.core.scopes import Choice

# A NumPy dtype, or a backend's opaque one (a typed random key).
DType: TypeAlias = Any
NDArray: TypeAlias = np.ndarray[Any, Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float16: DType = np.dtype(np.float16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

SIGNED = (int8, int16, int32, int64)
UNSIGNED = (uint8, uint16, uint32, uint64)
REAL_FLOATING = (bfloat16, float16, float32, float64)
COMPLEX = (complex64, complex128)
ALL = (bool_, *SIGNED, *UNSIGNED, *REAL_FLOATING, *COMPLEX)

# Ordered: a weak operand of a higher kind than a tensor's raises the result to that kind.
OPAQUE, BOOLEAN, INTEGER, FLOATING, COMPLEX_KIND = range(-1, 4)
_KINDS = {
    bool_: BOOLEAN,
    **dict.fromkeys(SIGNED + UNSIGNED, INTEGER),
    **dict.fromkeys(REAL_FLOATING, FLOATING),
    **dict.fromkeys(COMPLEX, COMPLEX_KIND),
}
_CANONICAL = {dtype: dtype for dtype in ALL}
_PYTHON_KINDS = {builtins.bool: BOOLEAN, int: INTEGER, float: FLOATING, complex: COMPLEX_KIND}
_WIDE = frozenset({int64, uint64, float64, complex128})
HALVES = frozenset({bfloat16, float16})
# The NumPy scalars that keep their width when nothing beside them has one.
WIDE_SCALARS = frozenset({np.float64, np.complex128})
# The Python numbers, and the dtypes that hold any of 31 bits.
_ROOMY = frozenset({(int, int32), (int, int64), (int, float32), (int, float64), (float, float32), (float, float64)})

_default_float: ContextVar[DType | None] = ContextVar("default_float", default=None)


def kind(dtype: DType) -> int:
    return _KINDS.get(dtype, OPAQUE)


def is_integer(dtype: DType) -> bool:
    return _KINDS.get(dtype) == INTEGER


def is_inexact(dtype: DType) -> bool:
    """Real floating or complex: the dtypes that have gradients."""
    return _KINDS.get(dtype, OPAQUE) >= FLOATING


def is_complex(dtype: DType) -> bool:
    return _KINDS.get(dtype) == COMPLEX_KIND


def is_half(dtype: DType) -> bool:
    return dtype in HALVES


def is_wide(dtype: DType) -> bool:
    return dtype in _WIDE


def canonical(dtype: DType) -> DType:
    """The one object that stands for `dtype`, so that `is` compares dtypes."""
    return _CANONICAL.get(dtype, dtype)


def is_python_type(dtype: Any) -> bool:
    """Whether a user's dtype is one such as `float`, which names a kind and no width."""
    return type(dtype) is type and dtype in _PYTHON_KINDS


def as_dtype(dtype: Any, like: DType | None = None) -> DType:
    """Reads what a user may pass as a dtype: a NumPy or JAX dtype, its name, or a Python type.

    A Python type is the default dtype of its kind, but keeps the 64 bits of `like`, the dtype to be converted.
    """
    if isinstance(dtype, np.dtype) and dtype in _CANONICAL:
        return _CANONICAL[dtype]
    if is_python_type(dtype):
        wanted = _PYTHON_KINDS[dtype]
        if like in _WIDE and wanted != BOOLEAN and (wanted == INTEGER) == is_integer(like):
            return _CANONICAL[np.dtype(dtype)] if wanted != INTEGER else int64
        return default_of_kind(wanted)
    try:
        if (dtype is not None and not hasattr(dtype, "__array_namespace__")) or isinstance(dtype, type):
            return _CANONICAL[np.dtype(dtype)]
    except (TypeError, ValueError, KeyError):
        pass
    raise bad_type(f"{dtype!r} is not a supported dtype; use one of {', '.join(map(str, ALL))}.")


def real_of(dtype: DType) -> DType:
    return (float32 if dtype == complex64 else float64) if is_complex(dtype) else dtype


def complex_of(dtype: DType) -> DType:
    return complex128 if dtype in (float64, complex128) else complex64


def accumulator_of(dtype: DType) -> DType:
    """The dtype in which sums of `dtype` are taken."""
    return float32 if dtype in HALVES else dtype


def ordinary_exponent(dtype: DType) -> int:
    """A float is of ordinary size, and its gradient needs no scale, up to this power of two on either side of 1."""
    return int(ml_dtypes.finfo(dtype).maxexp) // 4


def default_float() -> DType:
    chosen = _default_float.get()
    if chosen is not None:
        return chosen
    return float64 if backend.defaults_to_64_bits() else float32


def default_int() -> DType:
    return int64 if default_float() is float64 else int32


def default_of_kind(wanted: int) -> DType:
    if wanted == BOOLEAN:
        return bool_
    if wanted == INTEGER:
        return default_int()
    return default_float() if wanted == FLOATING else complex_of(default_float())


def default_dtype(dtype: Any) -> Choice[DType]:
    """Makes `dtype` that of Python floats and of new tensors, for this block and this thread.

    With `float64`, the default integer and complex dtypes are 64-bit too. JAX's configuration is untouched.

    >>> with ua.default_dtype(ua.float64):
    ...     ua.ones(2)
    Tensor([1., 1.], dtype=float64)
    """
    dtype = as_dtype(dtype)
    if kind(dtype) != FLOATING:
        raise bad_type(f"the default dtype must be a real floating one, such as ua.float64; got {dtype}.")
    return Choice(_default_float, dtype)


def promote(a: DType, b: DType) -> DType:
    """JAX's promotion of two tensors' dtypes."""
    if a == b:
        return a
    # No integer holds both uint64 and a signed one.
    return _promote_distinct(a, b) if uint64 not in (a, b) or not {a, b} & {*SIGNED} else default_float()


@cached(256)
def _promote_distinct(a: DType, b: DType) -> DType:
    low, high = sorted((a, b), key=kind)
    if kind(low) == OPAQUE:
        raise bad_type(f"{a} and {b} have no common dtype; a random key takes part in no arithmetic.")
    if kind(low) <= INTEGER and kind(low) != kind(high):
        return high
    if is_half(low):
        return float32 if is_half(high) else high
    return canonical(np.promote_types(low, high))


def promote_weak(dtype: DType, weak_kind: int) -> DType:
    """The dtype of a tensor combined with a weak operand, which gives a kind but no width."""
    own = kind(dtype)
    if own == OPAQUE:
        raise bad_type(f"a random key ({dtype}) takes part in no arithmetic.")
    if weak_kind <= own:
        return dtype
    return complex_of(dtype) if own == FLOATING else default_of_kind(weak_kind)


def scalar_kind(value: Any) -> int | None:
    """The kind of a Python or NumPy scalar; None for anything else."""
    found = _PYTHON_KINDS.get(type(value))
    if found is not None or not isinstance(value, (np.generic, int, float, complex)):
        return found
    if isinstance(value, np.generic):
        return _KINDS.get(value.dtype)
    return next(of_kind for python, of_kind in _PYTHON_KINDS.items() if isinstance(value, python))


def to_numpy(value: Any, dtype: DType | None = None) -> np.ndarray[Any, Any]:
    """A private, read-only copy. NumPy values keep their dtype; Python numbers take the default one."""
    given = type(value)
    if dtype is None and (given is int or given is float):
        dtype = default_of_kind(_PYTHON_KINDS[given])
    # The first two cases cannot fail or warn, and are most of the calls.
    if given is np.ndarray and (dtype is None or dtype is value.dtype) and value.dtype in _CANONICAL:
        array: NDArray = value.copy()
    elif (given is int or given is float) and -(2**31) < value < 2**31 and (given, dtype) in _ROOMY:
        array = np.array(value, dtype)
    else:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                array = _copy_as(value, dtype)
        except OverflowError as error:
            raise bad_type(f"{error}; give a wider dtype, as in ua.asarray(value, dtype=ua.int64).") from None
    array.setflags(write=False)
    return array


def _copy_as(value: Any, dtype: DType | None) -> np.ndarray[Any, Any]:
    if isinstance(value, np.ma.MaskedArray):
        raise bad_type("a masked array would lose its mask; pass array.filled(value) instead.")
    try:
        found = np.asarray(value)
    except ValueError as error:
        raise bad_type(f"the value is not a rectangular array of numbers: {error}") from None
    own = _CANONICAL.get(found.dtype if found.dtype.isnative else found.dtype.newbyteorder())
    if own is None and not (isinstance(value, int) and dtype is not None):
        raise bad_type(
            f"cannot make a tensor of {type(value).__name__} (as NumPy dtype {found.dtype}); "
            "pass numbers, nested lists of numbers, or an array of a numeric dtype."
        )
    is_python = type(value) in _PYTHON_KINDS or isinstance(value, list | tuple | range)
    if dtype is None:
        dtype = default_of_kind(kind(own)) if is_python and not _holds_numpy_values(value, own) else own
    if is_complex(own) and kind(dtype) in (INTEGER, FLOATING):
        raise bad_type(f"a complex value does not fit {dtype}; take ua.real or ua.abs of it first.")
    if is_python and is_integer(dtype) and kind(own) == FLOATING and not np.isfinite(found).all():
        raise bad_type(f"NaN and infinity do not fit {dtype}; use a floating dtype.")
    # Python integers go in as they are, so that NumPy checks their range.
    return np.array(value if is_python and is_integer(dtype) else found, dtype=dtype, order="C")


def _holds_numpy_values(value: Any, own: DType) -> bool:
    if not isinstance(value, list | tuple):
        return False
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, np.ndarray):
        return True
    return own.type in WIDE_SCALARS and not leaf_types(value) <= _PYTHON_KINDS.keys() and _holds_wide(value)


def _holds_wide(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_wide, value))
    return isinstance(value, np.generic | np.ndarray) and value.dtype.type in WIDE_SCALARS


def leaf_types(items: Sequence[Any]) -> set[type]:
    """The types of what nested lists and tuples hold."""
    types = set(map(type, items))
    if types <= _PYTHON_KINDS.keys() or not any(issubclass(found, (list, tuple)) for found in types):
        return types
    return set().union(*[leaf_types(item) if isinstance(item, list | tuple) else {type(item)} for item in items])
