"""What followed code calls in place of the builtins, and the functions of `math`, that would lose a gradient."""

from __future__ import annotations

import cmath
import functools
import importlib
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.following.calls import REPLACEMENTS, follow
from unified_api.following.memos import refuse_cache_hit
from unified_api.following.reach import Function, is_followed_class, member
from unified_api.ops.convert import cast_handle
from unified_api.ops.ndarray.arithmetic import BINARY, COMPARISONS, numpy_value, packed
from unified_api.ops.ndarray.array import Array, array_of, python_number
from unified_api.ops.ndarray.functions import example_of, stands_for_table
from unified_api.ops.ndarray.shadows import current, current_in
from unified_api.ops.protocols.numpy_functions import holds_live, is_live, numpy_support
from unified_api.ops.tensor import LooseTensor, Tensor, box


def _hooks() -> Any:
    return importlib.import_module(f"{__package__}.hooks")


def replaces(*originals: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        REPLACEMENTS.update(dict.fromkeys(originals, function))
        return function

    return register


# What a value is


@replaces(isinstance)
def _isinstance(x: Any, classes: Any, /) -> bool:
    if not (isinstance(x, LooseTensor) or stands_for_table(x)):
        return isinstance(x, classes)
    named = classes if isinstance(classes, tuple) else (classes,)
    ours = tuple([kind for kind in named if isinstance(kind, type) and issubclass(kind, Tensor)])
    return isinstance(example_of(x), classes) or isinstance(x, ours)


@replaces(type)
def _type(x: Any, /, *others: Any, **kwargs: Any) -> Any:
    return type(x, *others, **kwargs) if others else type(example_of(x))


@replaces(hasattr)
def _hasattr(x: Any, name: str, /) -> bool:
    return hasattr(example_of(x), name)


@replaces(getattr)
def _getattr(x: Any, name: str, /, *default: Any) -> Any:
    if default and isinstance(x, LooseTensor) and not _hasattr(x, name):
        return default[0]
    try:
        return _hooks().attribute(x, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


replaces(setattr)(lambda x, name, value: _hooks().set_attribute(x, name, value))
replaces(np.isscalar)(lambda element: np.isscalar(example_of(element)))
replaces(np.iterable)(lambda y: bool(y.ndim) if isinstance(y, Tensor) else np.iterable(y))


@replaces(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if np.ndim(a1):
        refuse_cache_hit(a1, a2)
    return numpy_support.replacement(np.array_equal)(a1, a2, equal_nan)


# Numbers


def _special(x: Any, name: str) -> Any:
    """What a method such as `__float__` gives, if `x` has it in Python; else `x`."""
    method = member(type(x), name) if is_followed_class(type(x)) else None
    return current(x) if method is None or not hasattr(method, "__code__") else follow(method)(x)


def _has_gradient(x: Any) -> bool:
    return isinstance(x, Tensor) and is_live(x) and (dtypes.is_inexact(x.dtype) or not x.handle.is_concrete)


def _in(x: Tensor, dtype: Any) -> Any:
    if x.size != 1 or (dtypes.is_complex(x.dtype) and not dtypes.is_complex(dtype)):
        raise TypeError(f"only one real number can be converted to a Python scalar; got {x.handle.spec}")
    return python_number(box(cast_handle(x.handle, dtype)))


@replaces(float)
def _float(x: Any = 0.0, /) -> Any:
    x = _special(x, "__float__")
    return _in(x, dtypes.float64) if _has_gradient(x) else float(x)


@replaces(complex)
def _complex(*args: Any, **kwargs: Any) -> Any:
    if not holds_live((args, *kwargs.values())):
        return complex(*args, **kwargs)
    parts = {"real": 0, "imag": 0, **dict(zip(("real", "imag"), args, strict=False)), **kwargs}
    return _in(parts["real"] + 1j * parts["imag"], dtypes.complex128)


@replaces(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, LooseTensor) or ndigits is not None or not number.handle.is_concrete:
        return round(number) if ndigits is None else round(number, ndigits)
    return round(Tensor.item(number))


@replaces(abs)
def _abs(x: Any, /) -> Any:
    return _hooks().abs_(x)


def _scalar_type(kind: Any) -> Function:
    def convert(x: Any = 0, /, *others: Any) -> Any:
        x = current_in(x)
        if others or not holds_live((x,)):
            return kind(x, *others)
        handle = cast_handle((x if isinstance(x, Tensor) else packed(x)).handle, dtypes.canonical(np.dtype(kind)))
        return array_of(handle) if handle.spec.ndim else numpy_value(handle)

    return convert


for _dtype in set(dtypes.ALL) - {dtypes.bfloat16}:
    REPLACEMENTS[_dtype.type] = _scalar_type(_dtype.type)


# Functions that call others, or iterate


def _iterating(original: Function, *, calls_first: bool = False) -> Function:
    def replacement(*args: Any, **kwargs: Any) -> Any:
        iterated = _hooks().iterated
        given = [follow(x) if calls_first and not at else iterated(x) for at, x in enumerate(args)]
        if kwargs.get("key") is not None:
            kwargs["key"] = follow(kwargs["key"])
        return original(*given, **kwargs)

    return replacement


_original: Function
for _original in (enumerate, zip, list, tuple, sorted):
    REPLACEMENTS[_original] = _iterating(_original)
for _original in (map, filter, itertools.starmap):
    REPLACEMENTS[_original] = _iterating(_original, calls_first=True)


@replaces(functools.reduce)
def _reduce(function: Function, items: Any, /, *initial: Any, **named: Any) -> Any:
    return functools.reduce(follow(function), _hooks().iterated(items), *initial, **named)


@replaces(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    hooks = _hooks()
    terms = list(hooks.iterated(items))
    is_plain = {int, float, bool}.issuperset(map(type, terms)) or isinstance(start, str | bytes)
    return sum(terms, start) if is_plain else functools.reduce(hooks.add_, terms, start)


def _hook(name: str) -> Function:
    return lambda *args: getattr(_hooks(), name)(*args)


for _name in (*BINARY.keys() - {"divmod"}, *COMPARISONS, "neg"):
    REPLACEMENTS[getattr(operator, f"__{_name}__")] = _hook(f"{_name}_")
for _name in BINARY.keys() - {"divmod"}:
    REPLACEMENTS[getattr(operator, f"__i{_name}__")] = _hook(f"i{_name}_")
REPLACEMENTS.update({operator.getitem: _hook("item"), operator.setitem: _hook("set_item")})


@replaces(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    array = follow(np.asarray)(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


@replaces(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(itertools.islice(_hooks().iterated(iter), None if count < 0 else count))
    return packed(items, dtypes.as_dtype(np.dtype(dtype))) if holds_live(items) else np.fromiter(items, dtype, count)


@replaces(np.arange)
def _arange(*args: Any, dtype: Any = None, **named: Any) -> Any:
    """Its length is that for the present values."""
    given = {**dict(zip(("start", "stop", "step") if len(args) > 1 else ("stop",), args, strict=False)), **named}
    if len(args) > 3 or (len(args) == 1 and "stop" in named):
        given = {**dict(zip(("start", "stop", "step", "dtype"), args, strict=False)), **named}
    dtype = given.pop("dtype", dtype)
    start, step = given.get("start", 0), given.get("step", 1)
    found = np.arange(_value(start), _value(given["stop"]), _value(step), dtype=dtype)
    if not (dtypes.is_inexact(found.dtype) and holds_live((start, step))):
        return found
    return (start + step * np.arange(len(found), dtype=float)).astype(found.dtype)


@replaces(np.lib.stride_tricks.as_strided)
def _as_strided(x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True) -> Any:
    x = follow(np.asarray)(x)
    if type(x) is not Array:
        return np.lib.stride_tricks.as_strided(x, shape, strides, subok, writeable)
    steps = None if strides is None else [stride // x.itemsize for stride in strides]
    return x.viewed(lambda mock: np.lib.stride_tricks.as_strided(mock, shape, steps, writeable=writeable))


@replaces(np.vectorize.__call__)
def _vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's own loop is compiled code over an array of objects."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    mapped = [name for name in given if name not in self.excluded]
    arrays = follow(np.broadcast_arrays)(*[given[name] for name in mapped])
    if not mapped or not arrays[0].size:
        given.update({name: np.empty(x.shape, x.dtype) for name, x in zip(mapped, arrays, strict=True)})
        return self(*[given.pop(at) for at in range(len(args))], **given)
    function, results = follow(self.pyfunc), []
    for row in zip(*[x.ravel().tolist() for x in arrays], strict=True):
        now = {**given, **dict(zip(mapped, row, strict=True))}
        results.append(function(*[now.pop(at) for at in range(len(args))], **now))
    columns = list(zip(*results, strict=True)) if isinstance(results[0], tuple) else [results]
    array = follow(np.array)
    kinds = self.otypes or [array(column[0]).dtype for column in columns]
    outputs = [array(column, kind).reshape(arrays[0].shape) for column, kind in zip(columns, kinds, strict=True)]
    return tuple(outputs) if isinstance(results[0], tuple) else outputs[0]


# math and cmath


def _value(x: Any) -> Any:
    return Tensor.item(x) if isinstance(x, Tensor) else x


def _math(original: Function, on_arrays: Function | None, dtype: Any = dtypes.float64) -> Function:
    """`on_arrays` computes it from NumPy's scalars. It is None for a function that has no gradient."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        if {float, int}.issuperset(map(type, args)):
            return original(*args, **kwargs)
        args = tuple([_special(x, "__float__") for x in args])
        if not any(map(_has_gradient, args)):
            return original(*args, **kwargs)
        if on_arrays is None or all(x.handle.is_concrete for x in args if isinstance(x, Tensor)):
            # Where NumPy gives NaN, this raises an error that the caller may be waiting for.
            value = original(*map(_value, args), **kwargs)
            if on_arrays is None:
                return value
        scalars = [numpy_value(_in(x, dtype).handle) if _has_gradient(x) else dtype.type(_value(x)) for x in args]
        result = on_arrays(*scalars)
        return tuple(map(python_number, result)) if isinstance(result, tuple) else python_number(result)

    return replacement


def _of_scipy(name: str) -> Function:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


_SHARED = "acos acosh asin asinh atan atanh cos cosh exp log10 sin sinh sqrt tan tanh"
_REAL = "atan2 cbrt copysign degrees exp2 expm1 fabs fmod log1p log2 modf pow radians"
_MATH: dict[str, Function | None] = {
    **{name: getattr(np, name) for name in f"{_SHARED} {_REAL}".split()},
    **{name: _of_scipy(name) for name in ("erf", "erfc", "gamma")},
    **dict.fromkeys(("ceil", "floor", "isclose", "isfinite", "isinf", "isnan", "trunc")),
    "log": _log,
    "lgamma": _of_scipy("gammaln"),
    "hypot": lambda *sides: functools.reduce(np.hypot, sides, 0.0),
    "ldexp": lambda x, exponent: x * 2.0**exponent,
    "remainder": lambda x, y: x - y * np.rint(x / y),
    "fma": lambda x, y, z: x * y + z,
}
_CMATH: dict[str, Function | None] = {
    **{name: getattr(np, name) for name in _SHARED.split()},
    **dict.fromkeys(("isclose", "isfinite", "isinf", "isnan")),
    "log": _log,
    "phase": np.angle,
    "polar": lambda z: (np.abs(z), np.angle(z)),
    "rect": lambda r, phi: r * np.exp(1j * phi),
}
for _module, _table, _dtype in ((math, _MATH, dtypes.float64), (cmath, _CMATH, dtypes.complex128)):
    for _name in _table.keys() & vars(_module).keys():
        REPLACEMENTS[getattr(_module, _name)] = _math(getattr(_module, _name), _table[_name], _dtype)


@replaces(math.fsum)
def _fsum(items: Any, /) -> Any:
    terms = list(_hooks().iterated(items))
    return python_number(np.sum(packed(terms, dtypes.float64))) if holds_live(terms) else math.fsum(terms)


@replaces(math.dist)
def _dist(p: Any, q: Any, /) -> Any:
    return REPLACEMENTS[math.hypot](*[a - b for a, b in zip(current(p), current(q), strict=True)])
