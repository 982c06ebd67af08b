"""What followed code calls in place of each callee."""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import logging
import sys
import warnings
from collections.abc import Iterable
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.source_lines import user_line
from unified_api.following.arguments import note_writes
from unified_api.following.draws import DRAWS, GENERATORS
from unified_api.following.foreign import ATOMS, call_foreign
from unified_api.following.pools import in_this_thread, starts_a_process
from unified_api.following.reach import Function, from_source, is_followed_class, is_followed_module, member
from unified_api.following.rewriting import is_rewritten
from unified_api.ops.ndarray import shadows
from unified_api.ops.ndarray.arithmetic import BINARY, packed
from unified_api.ops.ndarray.array import Array
from unified_api.ops.ndarray.functions import as_array, direct_result
from unified_api.ops.protocols.flat import Flat
from unified_api.ops.protocols.numpy_functions import UnsupportedCallError, holds_live, is_live, numpy_support
from unified_api.ops.tensor import LooseTensor, Tensor

# By a builtin, a class or another function, what is called in its place. `replacements.py` fills it.
REPLACEMENTS: dict[Any, Function] = {}
_LIBRARIES = ("numpy", "scipy")
# They look at their caller's frame, or at no element of an array.
_DIRECT = frozenset({
    super, locals, globals, vars, dir, eval, exec, breakpoint, sys._getframe, inspect.currentframe, inspect.stack,
    warnings.warn, collections.namedtuple, len, range, slice, id, callable, issubclass,
})  # fmt: skip
_CONTAINERS = frozenset({list, dict, set, tuple, collections.deque, collections.OrderedDict, collections.defaultdict})
_WRITING_METHODS = frozenset({"fill", "partition", "put", "sort", "__setitem__", *[f"__i{name}__" for name in BINARY]})
_STOOD_FOR = (np.ndarray, np.generic, float, complex)
# The last is that of the functions of `scipy.fft`.
_COMPILED_KINDS = ("cython_function_or_method", "fused_cython_function", "_Function")
_STORE_GLOBAL = dis.opmap["STORE_GLOBAL"]
_DISPATCHER, _MEMOISED = type(np.sum), type(functools.cache(len))
_FOLLOWED, _LIBRARY, _OWN, _FOREIGN = range(4)


@cached(4096)
def _treatment(module: str) -> int:
    parts = module.split(".")
    if parts[0] in _LIBRARIES:
        return _LIBRARY
    return _OWN if parts[0] == "unified_api" else _FOLLOWED if is_followed_module(module) else _FOREIGN


def _with_callees_followed(function: FunctionType) -> Function:
    """Decorators make wrappers from text, to keep a signature. One has no source, but the function inside it does."""
    code, names = function.__code__, function.__globals__
    callees = {
        name: _followed_when_called(names[name]) for name in code.co_names if type(names.get(name)) is FunctionType
    }
    if not callees or _STORE_GLOBAL in code.co_code[::2] or CodeType in map(type, code.co_consts):
        return function
    twin = FunctionType(code, names | callees, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(twin, function)


def _followed_when_called(callee: Function) -> Function:
    return functools.wraps(callee)(lambda *args, **kwargs: follow(callee)(*args, **kwargs))


def follow(callee: Any) -> Any:
    """What to call in place of `callee`, with the same arguments. It gives the same, and records what it can."""
    kind = type(callee)
    if kind is FunctionType:
        treatment = _treatment(str(callee.__globals__.get("__name__")))
        if treatment == _LIBRARY and (is_rewritten(callee.__code__) or _treatment(str(callee.__module__)) != _LIBRARY):
            treatment = _FOLLOWED  # it has a user's function inside, as that of a decorator does
        if treatment == _FOLLOWED:
            return from_source(callee) or MethodType(call_foreign, _with_callees_followed(callee))
        if callee in _DIRECT or (treatment == _OWN and not shadows.by_owner):
            return callee
        return MethodType(_library if treatment == _LIBRARY else _own if treatment == _OWN else call_foreign, callee)
    if kind is MethodType:
        if isinstance(callee.__self__, logging.Logger):
            return callee
        if isinstance(callee.__self__, GENERATORS):
            return MethodType(_draw, callee)
        if (work := in_this_thread(callee)) is not None:
            return functools.partial(_pooled, callee, work)
        if starts_a_process(callee):
            return MethodType(_start_process, callee.__self__)
        return MethodType(follow(callee.__func__), callee.__self__)
    if kind is np.ufunc:
        return MethodType(_ufunc, callee)
    if kind is _DISPATCHER:
        return MethodType(_library, callee)
    if kind is BuiltinFunctionType:
        return _follow_builtin(callee)
    if isinstance(callee, type):
        return _follow_class(callee)
    if kind is functools.partial:
        return functools.partial(follow(callee.func), *callee.args, **callee.keywords)
    if kind is _MEMOISED:
        return MethodType(_memoised, callee)
    if kind is MethodWrapperType and callee.__name__ == "__call__" and isinstance(callee.__self__, type):
        return MethodType(_construct, callee.__self__)
    if kind in (MethodDescriptorType, WrapperDescriptorType) and issubclass(callee.__objclass__, _STOOD_FOR):
        return MethodType(_unbound_method, callee)
    if kind is np.vectorize and callee.signature is None and callable(callee.pyfunc):
        return MethodType(REPLACEMENTS[np.vectorize.__call__], callee)
    if kind.__name__ in _COMPILED_KINDS and _treatment(str(callee.__module__)) == _LIBRARY:
        return MethodType(_library, callee)
    method = member(kind, "__call__")
    if type(method) is FunctionType:
        return MethodType(follow(method), callee)
    return MethodType(call_foreign, callee) if method is not None else callee


def _follow_builtin(callee: Any) -> Any:
    owner = callee.__self__
    if type(owner) in _CONTAINERS:
        return callee
    if type(owner) is np.ndarray:
        return MethodType(_array_method, callee)
    if type(owner) is np.ufunc:
        return MethodType(_ufunc, callee)
    if isinstance(owner, GENERATORS):
        return MethodType(_draw, callee)
    if callee in _DIRECT:
        return callee
    is_library = _treatment(str(callee.__module__)) == _LIBRARY
    return REPLACEMENTS.get(callee) or MethodType(_library if is_library else call_foreign, callee)


def _follow_class(kind: type) -> Any:
    if type(kind) is type and (kind in _DIRECT or kind in REPLACEMENTS):
        return REPLACEMENTS.get(kind, kind)
    treatment = _treatment(str(kind.__module__))
    if treatment == _LIBRARY:
        return MethodType(_library, kind)
    return _instantiator(kind) or MethodType(_own if treatment == _OWN or kind in _CONTAINERS else call_foreign, kind)


def _instantiator(kind: type) -> Function | None:
    call = member(type(kind), "__call__")
    if not is_followed_class(kind):
        return None
    if type(call) is FunctionType:
        return MethodType(follow(call), kind)
    return MethodType(_construct, kind) if call is type.__dict__["__call__"] else None


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`."""
    new, init = kind.__new__, member(kind, "__init__")
    if type(new) is not FunctionType and type(init) is not FunctionType:
        return _own(type.__call__, kind, *args, **kwargs)
    made = new(kind) if new is object.__new__ else (from_source(new) or new)(kind, *args, **kwargs)
    if isinstance(made, kind):
        init = member(type(made), "__init__")
        if type(init) is FunctionType:
            (from_source(init) or _dataclass_init(type(made), init))(made, *args, **kwargs)
        elif init is not object.__init__:
            made.__init__(*args, **kwargs)
    return made


class _Fields:
    """Takes what the `__init__` of a dataclass sets, and what it passes to `__post_init__`."""

    def __post_init__(self, *args: Any) -> None:
        vars(self)["__post_init__"] = args


def _dataclass_init(kind: type, init: FunctionType) -> Function:
    """A generated `__init__` has no source, but the `__post_init__` that it calls does."""
    if "__post_init__" not in init.__code__.co_names or not hasattr(kind, "__dataclass_fields__"):
        return init

    def initialize(made: Any, /, *args: Any, **kwargs: Any) -> None:
        fields = _Fields()
        init(fields, *args, **kwargs)
        passed = vars(fields).pop("__post_init__")
        assign = object.__setattr__ if made.__dataclass_params__.frozen else setattr
        for name, value in vars(fields).items():
            assign(made, name, value)
        follow(made.__post_init__)(*passed)

    return initialize


def are_plain(values: Iterable[Any]) -> bool:
    """Whether nothing that is recorded can be reached from these values."""
    for x in values:
        kind = type(x)
        if kind in ATOMS or isinstance(x, np.generic | np.dtype | np.random.Generator | type):
            continue
        if kind is list or kind is tuple:
            if ATOMS.issuperset(map(type, x)) or are_plain(x):
                continue
        elif isinstance(x, Tensor) and not isinstance(x, LooseTensor) and not is_live(x):
            continue
        return False
    return True


def _own(callee: Function, /, *args: Any, **kwargs: Any) -> Any:
    if shadows.by_owner:
        args, kwargs = shadows.current_in(args), shadows.current_in(kwargs)
    return callee(*args, **kwargs)


def _ufunc(callee: Function, /, *args: Any, **kwargs: Any) -> Any:
    if shadows.by_owner:
        args, kwargs = shadows.current_in(args), shadows.current_in(kwargs)
    note_writes(callee, args, kwargs)
    for x in args:
        if (type(x) is list or type(x) is tuple) and callee.__name__ != "at" and holds_live(x):
            return callee(*[packed(x) if type(x) in (list, tuple) and holds_live(x) else x for x in args], **kwargs)
    return callee(*args, **kwargs)


def _library(callee: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A function or a class of NumPy's or SciPy's. They keep no state in which a recorded value could hide."""
    if shadows.by_owner:
        args, kwargs = shadows.current_in(args), shadows.current_in(kwargs)
    if (
        args
        and isinstance(args[0], LooseTensor)
        and (found := direct_result(callee, args, kwargs)) is not NotImplemented
    ):
        return found
    note_writes(callee, args, kwargs)
    if are_plain(args) and are_plain(kwargs.values()):
        return callee(*args, **kwargs)
    if args and type(args[0]) is not Array and type(callee) in (_DISPATCHER, BuiltinFunctionType):
        args = (_array_like(args[0]), *args[1:])
    return (REPLACEMENTS.get(callee) or numpy_support.replacement(callee))(*args, **kwargs)


def _array_like(x: Any) -> Any:
    """What NumPy would make an array of, in a form in which tensors can be seen."""
    if isinstance(x, collections.deque | Flat):
        return list(x)
    kind = type(x)
    if is_followed_class(kind) and not hasattr(kind, "__array_function__") and not isinstance(x, list | tuple):
        method = member(kind, "__array__")
        if type(method) is FunctionType and holds_live([found := shadows.current(follow(method)(x))]):
            return found
    return x


def followed_original(callee: Any) -> Function:
    """One of NumPy's or SciPy's functions or classes itself, whatever replacement it has, with its calls followed."""
    if isinstance(callee, type):
        return _instantiator(callee) or MethodType(call_foreign, callee)
    return from_source(getattr(callee, "_implementation", callee)) or MethodType(call_foreign, callee)


def has_source(callee: Any) -> bool:
    """Whether `followed_original` has any Python to follow."""
    if isinstance(callee, type):
        return is_followed_class(callee)
    return from_source(getattr(callee, "_implementation", callee)) is not None


def _memoised(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A recorded value is no key for a cache, and must not stay in one."""
    is_recorded = holds_live((args, *kwargs.values()))
    return (follow(callee.__wrapped__) if is_recorded else MethodType(call_foreign, callee))(*args, **kwargs)


def _array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method of a real ndarray, as in `A.dot(x)`."""
    array, name = shadows.current(method.__self__), method.__name__
    args, kwargs = shadows.current_in(args), shadows.current_in(kwargs)
    if type(array) is np.ndarray:
        note_writes(method, args, kwargs)
        if name in _WRITING_METHODS:
            shadows.before_write(array)
        if not holds_live((args, *kwargs.values())) or dtypes.kind(array.dtype) == dtypes.OPAQUE:
            return call_foreign(method, *args, **kwargs)
        if name in _WRITING_METHODS and not shadows.can_shadow(array):
            return method(*args, **kwargs)
        array = shadows.shadowed(array) if name in _WRITING_METHODS else as_array(array)
    return getattr(array, name)(*args, **kwargs)


def _reaches_nothing(function: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> bool:
    """Whether this call surely meets no recorded value."""
    is_closed = type(function) is FunctionType and function.__closure__ is None
    return is_closed and not shadows.by_owner and are_plain((*args, *kwargs.values()))


def _start_process(process: Any) -> None:
    """A forked process has a copy of the tape, and sends back bare numbers."""
    parts = vars(process)
    args = [x for x in parts.get("_args", ()) if not type(x).__module__.startswith("multiprocessing")]
    if not _reaches_nothing(parts.get("_target"), args, parts.get("_kwargs", {})):
        raise UnsupportedCallError(
            f"The process that is started at {user_line()} may compute with recorded values, whose gradient it cannot "
            "send back. Do that work in the caller, or hand it to the map or submit of a pool."
        )
    process.start()


def _pooled(method: Function, work: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _reaches_nothing(function, args, kwargs):
        return method(function, *args, **kwargs)
    return work(follow(function), *args, **kwargs)


def _unbound_method(method: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As in `type(x).sum(x)`."""
    if isinstance(x, LooseTensor) or type(x) is np.ndarray:
        return follow(getattr(shadows.current(x), method.__name__))(*args, **kwargs)
    return call_foreign(method, x, *args, **kwargs)


def _draw(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = shadows.current_in(args), shadows.current_in(kwargs)
    note_writes(method, args, kwargs)
    if method.__name__ in DRAWS and holds_live((args, *kwargs.values())):
        return DRAWS[method.__name__](method.__self__, *args, **kwargs)
    return call_foreign(method, *args, **kwargs)
