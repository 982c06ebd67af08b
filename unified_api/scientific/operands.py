"""Arguments and results on their way between NumPy's types and tensors."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.context import current_context
from unified_api.core.op import IDENTITY
from unified_api.ops.convert import apply, asarray
from unified_api.ops.ndarray.arithmetic import numpy_value, refuse_subclass
from unified_api.ops.ndarray.array import array_like
from unified_api.ops.protocols.numpy_functions import is_of_pandas
from unified_api.ops.tensor import LooseTensor, NumPyScalar, NumPyStandIn, ScalarStandIn, Tensor, WeakTensor, box

_NUMBERS = frozenset({bool, int, float, complex})
# These say how to compute or store a result, not what it is.
_HINTS = frozenset({"check_finite", "subok", "workers", "casting", "plan", "device"})


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of each leaf of nested lists, tuples and dicts."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind([mapped(function, item) for item in value])
    if kind is dict:
        return {name: mapped(function, item) for name, item in value.items()}
    if isinstance(value, tuple) and hasattr(kind, "_make") and not getattr(value, "__dict__", None):
        return kind._make([mapped(function, item) for item in value])
    return function(value)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def is_flat_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and _NUMBERS.issuperset(map(type, value))


def firm(value: Any) -> Any:
    """A floating array as a tensor, so that it counts in promotion as it does in NumPy. A variable is read.

    Integers stay on the host, where they can be indices and sizes.
    """
    if isinstance(value, Tensor):
        is_scalar = isinstance(value, LooseTensor) and not isinstance(value, NumPyStandIn | NumPyScalar)
        return value if type(value) is Tensor or is_scalar else box(value.handle)
    if is_of_pandas(value, "Series", "DataFrame", "Index"):
        value = np.asarray(value)
    refuse_subclass(value)
    if isinstance(value, np.ndarray) and dtypes.is_inexact(value.dtype):
        return box(current_context().constant(value))
    return value


def as_numpy_would(value: Any) -> Tensor:
    """Anything array-like as a plain tensor, in the dtype that `np.asarray` would give it."""
    if isinstance(value, Tensor):
        return box(value.handle)
    with dtypes.default_dtype(dtypes.float64):
        return box(asarray(np.asarray(value) if isinstance(value, np.matrix) else value).handle)


def value_of(value: Any) -> Any:
    return value.handle.numpy() if isinstance(value, Tensor) else value


def are_concrete(*values: Any) -> bool:
    return all(x.handle.is_concrete for x in tensors_in(values))


def on_values(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls NumPy or SciPy with arrays in place of concrete tensors. No gradient passes."""
    return function(*mapped(value_of, args), **mapped(value_of, kwargs))


def computed(value: Any) -> Tensor:
    """What SciPy computed inside a custom gradient, as an op's result: only those have a second derivative there."""
    return apply(IDENTITY, asarray(value))


def as_result(value: Any) -> Any:
    """One of NumPy's numeric arrays or scalars as a tensor; anything else as it is."""
    if not (type(value) is np.ndarray or isinstance(value, np.generic)) or dtypes.kind(value.dtype) == dtypes.OPAQUE:
        return value
    # In a trace, sizes and indices must stay concrete, and a buffer must be the trace's own to be written.
    ctx = current_context()
    return box((ctx if value.ndim and dtypes.is_inexact(value.dtype) else ctx.root()).constant(value))


def as_numpy_result(value: Any) -> Any:
    """A tensor, or one of NumPy's numeric arrays or scalars, as a tensor with NumPy's meaning."""
    tensor = as_result(value)
    if type(value) is np.ndarray and tensor is not value:
        return array_like(value, tensor.handle)
    is_plain = type(tensor) in (Tensor, WeakTensor) or (type(tensor) is ScalarStandIn and tensor.ndim)
    return numpy_value(tensor.handle) if is_plain else tensor


@cached(2048)
def _parameters(function: Any) -> tuple[tuple[str, ...], int, dict[str, Any]]:
    """The names of the positional parameters, how many of them are to stay positional, and the defaults."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return (), sys.maxsize, {"out": None}
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    count = sum(p.kind is p.POSITIONAL_ONLY or p.default is p.empty for p in positional)
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        count = sys.maxsize
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    return tuple([p.name for p in positional]), count, {"out": None, **defaults}


def _says_nothing(name: str, value: Any, defaults: dict[str, Any]) -> bool:
    if name in _HINTS or name.startswith("overwrite_"):
        return True
    default = defaults.get(name, defaults)
    return value is default or (type(value) is type(default) and type(value) in (int, float, str) and value == default)


def canonical(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call with the required arguments by position, the others by name, and none that is a default."""
    names, count, defaults = _parameters(original)
    if not kwargs and len(args) <= count:
        return args, {}
    if count < len(args) and (len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)])):
        raise TypeError(f"{original.__name__}() takes {', '.join(names)} by position, and each only once.")
    named, given = {**dict(zip(names[count:], args[count:], strict=False)), **kwargs}, list(args[:count])
    while len(given) < min(count, len(names)) and names[len(given)] in named:
        given.append(named.pop(names[len(given)]))
    if named.get("dtype") is not None:
        # To NumPy, `float` and `int` have 64 bits.
        named["dtype"] = np.dtype(named["dtype"])
    return tuple(given), {name: value for name, value in named.items() if not _says_nothing(name, value, defaults)}


@cached(4096)
def accepts(function: Any, count: int, names: tuple[str, ...]) -> bool:
    """Whether `function` can be called with so many positional arguments, and with these keywords."""
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True
