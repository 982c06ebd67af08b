"""What rewritten code calls in place of Python's operators, attributes and subscripts.

Each does what Python would, with two differences. An ndarray that has a shadow is read and written through that.
And where Python would call a method of a user's class, that call is followed.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import Error, InvalidArgumentError, TracedValueError
from unified_api.core.source_lines import user_line
from unified_api.following import replacements as replacements  # it fills the table of calls.py
from unified_api.following.calls import follow as follow
from unified_api.following.memos import recalling as recalling
from unified_api.following.memos import refuse_cache_hit
from unified_api.following.reach import is_followed_class, member
from unified_api.ops.ndarray import arithmetic, shadows
from unified_api.ops.ndarray.array import Array
from unified_api.ops.ndarray.functions import as_array, example_of
from unified_api.ops.ndarray.shadows import by_owner, current_in
from unified_api.ops.ndarray.shadows import current as current
from unified_api.ops.protocols.numpy_functions import (
    RecordedValueError,
    UnsupportedCallError,
    holds_live,
    is_sparse,
    numpy_support,
)
from unified_api.ops.steering import require
from unified_api.ops.tensor import NumPyScalar, ScalarStandIn, Tensor, WideScalar, box

slice_ = slice
_STAND_INS = frozenset({Array, NumPyScalar, ScalarStandIn, WideScalar})
# Operators among these need no help.
_SIMPLE = _STAND_INS | {bool, int, float, complex, Tensor, np.int64, np.bool_}
_PLAIN = _SIMPLE | {np.ndarray, np.float64}
_CONTAINERS = frozenset({tuple, list, dict, str, range})
_NUMERIC = (int, float, complex, np.generic, np.ndarray, Tensor)
_REFUSALS = (RecordedValueError, UnsupportedCallError, TracedValueError)
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _method(x: Any, name: str) -> Any:
    """The special method of this name, followed, if the class of `x` has one in Python."""
    found = member(type(x), name) if is_followed_class(type(x)) else None
    return follow(found) if type(found) is FunctionType else None


def are_simple(a: Any, b: Any) -> bool:
    return type(a) in _SIMPLE and type(b) in _SIMPLE


def _binary(name: str) -> Callable[[Any, Any], Any]:
    forward, backward = f"__{name}__", f"__{_MIRRORED.get(name, f'r{name}')}__"
    function = getattr(operator, forward)

    def hook(a: Any, b: Any) -> Any:
        left, right = type(a), type(b)
        if left in _SIMPLE and right in _SIMPLE:
            return function(a, b)
        if left is np.float64 and right in _STAND_INS:
            return getattr(b, backward)(a)  # NumPy would come to the same, by way of a ufunc
        if left is str:
            return a % current_in(b) if name == "mod" else function(a, b)
        if by_owner:
            a, b = _to_read(a), _to_read(b)
        if left in _PLAIN and right in _PLAIN:
            return function(a, b)
        if type(a) is np.ndarray and right in (list, tuple) and holds_live(b := current_in(b)):
            b = arithmetic.packed(b)
        if name == "matmul" and hasattr(left, "iloc") and holds_live((b,)):
            return numpy_support.table_ufunc(np.matmul, "__call__", (a, b), {})  # pandas would convert `b`
        if left is right or not issubclass(right, left):
            first, second = _method(a, forward), None if left is right else _method(b, backward)
            if first is not None and (result := first(a, b)) is not NotImplemented:
                return result
            if second is not None and (first is not None or _leaves_it_to(a, b, forward)):  # noqa: SIM102
                if (result := second(b, a)) is not NotImplemented:
                    return result
        return function(a, b)

    return hook


def _to_read(x: Any) -> Any:
    """`current`, also for a sparse matrix whose array of values has a shadow."""
    return numpy_support.current_sparse(x) if is_sparse(x) else current(x)


def _leaves_it_to(a: Any, b: Any, method: str) -> bool:
    """Whether Python would turn to the reflected method of `b`, an object of a user's class."""
    if isinstance(a, Tensor) and is_sparse(b):
        return False
    if isinstance(a, np.generic | np.ndarray | Tensor):
        priority = getattr(b, "__array_priority__", 0) > 0 and not hasattr(b, "__array_ufunc__")
        return priority or getattr(b, "__array_ufunc__", True) is None
    return isinstance(a, _NUMERIC) and not isinstance(b, _NUMERIC)


def _in_place(name: str, binary: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    special = f"__i{name}__"
    function = getattr(operator, special)

    def hook(a: Any, b: Any) -> Any:
        if type(a) in _SIMPLE and type(b) in _SIMPLE:
            return function(a, b)
        if not hasattr(type(a), special):
            return binary(a, b)
        b = current_in(b) if type(a) is not list else current(b)
        if type(a) is np.ndarray:
            ours = _taking(a, b)
            result = function(ours, b)
            return a if result is ours else result
        _prepare_sparse(a, b)
        method = _method(a, special)
        result = NotImplemented if method is None else method(a, b)
        return function(a, b) if result is NotImplemented else result

    return hook


def _unary(name: str) -> Callable[[Any], Any]:
    function = getattr(operator, name)
    return lambda x: function(x) if type(x) in _SIMPLE else (_method(x, f"__{name}__") or function)(current(x))


for _name in (*arithmetic.BINARY.keys() - {"divmod"}, "lt", "le", "gt", "ge"):
    globals()[f"{_name}_"] = _binary(_name)
    if _name in arithmetic.BINARY:
        globals()[f"i{_name}_"] = _in_place(_name, globals()[f"{_name}_"])


def _equality(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def hook(a: Any, b: Any) -> Any:
        if type(a) is type(b) and type(a) in _STAND_INS:
            refuse_cache_hit(a, b)
        return compare(a, b)

    return hook


eq_, ne_ = _equality(_binary("eq")), _equality(_binary("ne"))
for _name in arithmetic.UNARY:
    globals()[f"{_name}_"] = _unary(_name)


# Attributes

_READING_SPARSE = frozenset({"diagonal", "dot", "mean", "multiply", "sum", "toarray", "todense", "trace"})


def attribute(x: Any, name: str) -> Any:
    kind: Any = type(x)
    if kind is ModuleType or kind in _CONTAINERS:
        return getattr(x, name)
    if kind in _STAND_INS and name in ("__class__", "__array_namespace__"):
        return getattr(example_of(x), name)
    if kind is Array:
        return functools.partial(follow(np.asarray), x) if name == "__array__" else getattr(x, name)
    if kind is np.ndarray:
        return getattr(current(x) if name not in ("shape", "ndim", "size", "dtype") else x, name)
    if kind in _STAND_INS and name == "is_integer":
        return Tensor.item(x).is_integer
    if by_owner and name in _READING_SPARSE and is_sparse(x):
        return getattr(_to_read(x), name)
    if is_followed_class(kind) and type(member(kind, "__getattribute__")) is not FunctionType:
        getter = _getter(x, member(kind, name), name)
        fallback = _method(x, "__getattr__")
        if getter is not None or fallback is not None:
            try:
                return kind.__getattribute__(x, name) if getter is None else getter()
            except AttributeError:
                if fallback is None:
                    raise
            return fallback(x, name)
    return getattr(x, name)


def _getter(x: Any, descriptor: Any, name: str) -> Callable[[], Any] | None:
    """The Python code that computes an attribute, if it is a property or something like one."""
    if descriptor is None or type(descriptor) is FunctionType:
        return None
    get = member(type(descriptor), "__get__")
    if isinstance(descriptor, property) and type(get) is not FunctionType:
        return None if descriptor.fget is None else functools.partial(follow(descriptor.fget), x)
    if type(get) is FunctionType and (hasattr(descriptor, "__set__") or name not in getattr(x, "__dict__", ())):
        return lambda: follow(get)(descriptor, x, type(x))
    return None


def set_attribute(x: Any, name: str, value: Any) -> None:
    kind = type(x)
    if kind is np.ndarray and name != "shape":
        x = _taking(x, value := current_in(value))
    elif is_followed_class(kind):
        descriptor, assign = member(kind, name), _method(x, "__setattr__")
        if assign is not None:
            return assign(x, name, value)  # type: ignore[no-any-return]
        if type(descriptor) is property and descriptor.fset is not None:
            return follow(descriptor.fset)(x, value)  # type: ignore[no-any-return]
        if (assign := _method(descriptor, "__set__")) is not None:
            return assign(descriptor, x, value)  # type: ignore[no-any-return]
    return setattr(x, name, value)


# Subscripts


def item(x: Any, key: Any) -> Any:
    kind = type(x)
    if kind is Array or kind in _CONTAINERS:
        return x[key]
    if kind is np.ndarray:
        x = current(x)
        is_traced = type(key) is not int and _is_traced(key)
        return (as_array(x) if is_traced and type(x) is np.ndarray else x)[key]
    if by_owner:
        x = _to_read(x)
    method = _method(x, "__getitem__")
    return x[key] if method is None else method(x, key)


def _is_traced(key: Any) -> bool:
    return any(isinstance(x, Tensor) and not x.handle.is_concrete for x in (key if type(key) is tuple else (key,)))


def _taking(array: Any, value: Any, key: Any = None) -> Any:
    """What takes a write of `value` for a real ndarray: itself, or its shadow."""
    shadows.before_write(array)
    if type(value) in (float, int, np.float64, np.ndarray) and key is None:
        return current(array)
    if shadows.can_shadow(array) and (holds_live((value,)) or _is_traced(key)):
        return shadows.shadowed(array)
    return current(array)


def _prepare_sparse(x: Any, value: Any) -> None:
    if is_sparse(x) and (holds_live((value,)) or hasattr(value, "places")):
        numpy_support.start_recording(x)


def set_item(x: Any, key: Any, value: Any) -> None:
    if type(x) is np.flatiter:
        x = _taking(x.base, value := current_in(value)).flat
    elif type(x) is np.ndarray and x.dtype != object:
        x = _taking(x, value := current_in(value), None if type(key) is int else key)
        if (
            type(x) is np.ndarray
            and isinstance(value, Tensor)
            and dtypes.kind(x.dtype) in (dtypes.BOOLEAN, dtypes.INTEGER)
        ):
            value = np.asarray(value, x.dtype)
    elif is_sparse(x):
        _prepare_sparse(x, value := current_in(value))
    elif (method := _method(x, "__setitem__")) is not None:
        return method(x, key, value)  # type: ignore[no-any-return]
    x[key] = value
    return None


class _Target:
    """Stands before the `[key] =` or the `.name =` of an assignment, so that Python evaluates all in its own order."""

    __slots__ = ("x",)

    def __setitem__(self, key: Any, value: Any) -> None:
        set_item(_held(self), key, value)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(_held(self), name, value)

    def __getitem__(self, key: Any) -> _Operand:
        return _Operand(item(_held(self), key))

    def __getattribute__(self, name: str) -> _Operand:
        return _Operand(attribute(_held(self), name))


_held, _hold = _Target.__dict__["x"].__get__, _Target.__dict__["x"].__set__


class _Operand:
    """The old value in `x[key] += v` or `x.name += v`."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def _forwarding(hook: Callable[[Any, Any], Any]) -> Callable[[_Operand, Any], Any]:
    return lambda self, other: hook(self.value, other)


for _name in arithmetic.BINARY.keys() - {"divmod"}:
    setattr(_Operand, f"__i{_name}__", _forwarding(globals()[f"i{_name}_"]))


def updating(x: Any) -> Any:
    if type(x) is Array:
        return x
    proxy = object.__new__(_Target)
    _hold(proxy, x)
    return proxy


def target(x: Any) -> Any:
    return x if type(x) in _CONTAINERS else updating(x)


def holder(x: Any, name: str) -> Any:
    return updating(x) if type(x) is np.ndarray or is_followed_class(type(x)) else x


# Statements


class _Entered:
    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return follow(self._manager.__enter__)()

    def __exit__(self, *error: Any) -> Any:
        return self._manager.__exit__(*error)


def entered(x: Any) -> Any:
    """For `with x:`. The managers of Python and NumPy have no arithmetic to follow."""
    is_own = type(x).__module__.startswith(("contextlib", "numpy")) or hasattr(type(x), "__aenter__")
    return x if is_own or _method(x, "__enter__") is None else _Entered(x)


def iterated(x: Any) -> Any:
    kind = type(x)
    if kind in _CONTAINERS:
        return x
    if kind is np.ndarray:
        # It may get a shadow while the loop runs.
        return (current(x)[at] for at in range(len(x))) if x.ndim and x.dtype.kind in "fc" else x
    method = _method(x, "__iter__")
    return x if method is None else _Iterable(method(x))


class _Iterable:
    def __init__(self, iterator: Any) -> None:
        self._iterator = iterator

    def __iter__(self) -> Any:
        return self._iterator


def guard(test: Any, usual: bool, complaint: str) -> Any:
    """For `if test: raise ...`. A trace goes on as if all were well, and each of its calls checks that it is."""
    if not isinstance(test, Tensor) or test.handle.is_concrete or test.size != 1:
        return test
    if complaint:
        holds = box(test.handle).reshape(()).astype(bool) == usual
        require(holds, InvalidArgumentError, f"the code at {user_line()} comes to `{complaint}`.")
    return usual


def catching(classes: Any = BaseException) -> Any:
    """What an `except` catches. Not our refusal of a call that NumPy would have made, unless it names our errors.

    Otherwise `except ValueError: return 1e10` would give a value that the function never gives.
    """
    error = sys.exception()
    if not (isinstance(error, _REFUSALS) or isinstance(error and error.__cause__, _REFUSALS)):
        return classes
    named = classes if isinstance(classes, tuple) else (classes,)
    return tuple([kind for kind in named if isinstance(kind, type) and issubclass(kind, Error)])
