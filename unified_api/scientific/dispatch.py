"""Runs a call of NumPy or SciPy as ops: our own function if there is one, else the real one followed, else JAX's."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.context import current_context
from unified_api.core.errors import InvalidArgumentError, TracedValueError
from unified_api.core.source_lines import called_function
from unified_api.following.boundary import call_followed
from unified_api.following.calls import follow, followed_original, has_source
from unified_api.following.reach import is_followed_class
from unified_api.ops.convert import as_tensor
from unified_api.ops.ndarray.arithmetic import packed
from unified_api.ops.ndarray.array import Array, array_of
from unified_api.ops.ndarray.functions import as_read_only_array, direct_result, is_direct
from unified_api.ops.ndarray.orders import in_numpys_order
from unified_api.ops.ndarray.promotion import promoted
from unified_api.ops.ndarray.shadows import current_in, is_following
from unified_api.ops.protocols.numpy_functions import (
    RecordedValueError,
    UnsupportedCallError,
    is_live,
    is_sparse,
    numpys_own,
)
from unified_api.ops.tensor import LooseTensor, Tensor
from unified_api.scientific.agreement import agreed, is_checked
from unified_api.scientific.catalogue import ALWAYS_OWN, own_implementations
from unified_api.scientific.imported import imported_implementation
from unified_api.scientific.operands import (
    accepts,
    are_concrete,
    as_numpy_result,
    canonical,
    firm,
    mapped,
    on_values,
    tensors_in,
)
from unified_api.scientific.portable import portable_version
from unified_api.scientific.solvers.calls import SciPyCall
from unified_api.scientific.takeovers import path_taken_over, takeover_of
from unified_api.scientific.ufunc_methods import ufunc_call, write

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# NumPy passes these on to the tensor's methods and attributes, whether or not anything records it.
_FORWARDED = frozenset(
    f"numpy.{name}"
    for name in """all amax amin any argmax argmin argsort around clip cumprod cumsum imag max mean min moveaxis
    nonzero prod real repeat reshape round squeeze std sum swapaxes take transpose var""".split()  # noqa: SIM905
)
_KEEPING_TABLES = frozenset(
    f"numpy.{name}" for name in ("array_split", "fix", "flip", "isneginf", "isposinf", "ptp", "split", "trim_zeros")
)
_TAKING_SEQUENCES = frozenset(
    f"numpy.{name}"
    for name in ("column_stack", "concat", "concatenate", "dstack", "hstack", "linalg.multi_dot", "stack", "vstack")
)
_UNKNOWN_TO_METHODS = frozenset({"initial", "mean", "mode", "order", "out", "where"})
# Where an op gives NaN, these raise an error, LinAlgError above all, that callers catch.
_RAISING = ("numpy.linalg.", "scipy.linalg.", "scipy.stats._multivariate.")
# Their results need not be waited for.
_NEVER_RAISING = frozenset(
    f"numpy.linalg.{name}"
    for name in ("cross", "det", "diagonal", "matmul", "multi_dot", "norm", "outer", "slogdet", "trace", "vector_norm")
)
_UFUNC_MODULES = ("numpy", "scipy.special", "scipy.special._ufuncs")
# These look only at shapes and dtypes.
_LOOKING = frozenset(
    f"numpy.{name}" for name in ("can_cast", "iscomplexobj", "isrealobj", "ndim", "result_type", "shape", "size")
)


_GIVING_INDICES = ("numpy.arg", "numpy.count_nonzero", "numpy.nonzero", "numpy.searchsorted")
# Of a result with no axis, NumPy makes a scalar; but not of these.
_GIVING_ARRAYS = frozenset({"numpy.where", "numpy.select", "numpy.full"})


def is_implemented(path: str) -> bool:
    return bool(own_implementations(path) or imported_implementation(path))


@cached(4096)
def path_of(original: Any) -> str:
    """The dotted name under which a function or a class is public; if it is not, that of its definition."""
    module, name = str(original.__module__), getattr(original, "__qualname__", original.__name__)
    public = module.split("._")[0]
    is_public = getattr(sys.modules.get(public), name, None) is original
    # What a decorator has wrapped has the name of the wrapper, and must not be taken for it.
    is_wrapped = not is_public and module == public and "." not in name and hasattr(sys.modules.get(public), name)
    return f"{public if is_public else module}.{name}{'.__wrapped__' * (is_wrapped and type(original) is FunctionType)}"


def function(original: Any, args: Arguments, kwargs: Keywords) -> Any:
    """One of NumPy's own functions, which has been given a live tensor, or an array with NumPy's meaning."""
    path = path_of(original)
    _refuse_table_as_sequence(path, args)
    if _is_passed_to_a_table(path, args):
        return call_followed(followed_original(original), args, kwargs)
    if (result := direct_result(original, args, kwargs)) is not NotImplemented:
        return result
    tensors = tensors_in((args, *kwargs.values()))
    if not tensors and not any(map(callable, (*args, *kwargs.values()))):
        # The tensor was given as `like=`.
        return mirrored(path, original, args, kwargs)
    if path in _LOOKING:
        return numpys_own(original, _with_lists_packed(args), kwargs)
    args, kwargs = canonical(original, args, kwargs)
    is_tensor = path in _FORWARDED and isinstance(args[0], Tensor) and not isinstance(args[0], LooseTensor)
    if is_tensor and _UNKNOWN_TO_METHODS.isdisjoint(kwargs):
        return numpys_own(original, args, kwargs)
    operands = promoted(original, args, kwargs)
    result = _as_ops(path, original, operands, kwargs, tensors_in((operands, *kwargs.values())))
    if "out" in kwargs:
        return result
    result = array_of(result.handle) if path in _GIVING_ARRAYS and isinstance(result, Tensor) else _like_numpys(result)
    return in_numpys_order(result, original, args, kwargs)


def _is_passed_to_a_table(path: str, args: Arguments) -> bool:
    """Whether NumPy would call the methods of a pandas table, or of what stands for one."""
    return bool(args) and hasattr(type(args[0]), "iloc") and (path in _FORWARDED or path in _KEEPING_TABLES)


def _refuse_table_as_sequence(path: str, args: Arguments) -> None:
    if path in _TAKING_SEQUENCES and args and hasattr(type(args[0]), "iloc") and args[0].ndim == 2:
        raise UnsupportedCallError(
            f"{path} takes a sequence of arrays, and as a sequence a table is its labels. Pass table.to_numpy() for "
            "its rows, or a list of its columns."
        )


def _with_lists_packed(args: Arguments) -> Arguments:
    return tuple([packed(x) if type(x) in (list, tuple) and tensors_in(x) else x for x in args])


@cached(4096)
def _is_replaced(original: Any) -> bool:
    path = path_of(original)
    if is_direct(original) or hasattr(original, "_implementation") or own_implementations(path):
        return True
    return not isinstance(original, type) and imported_implementation(path) is not None


def replacement(original: Any) -> Callable[..., Any]:
    """What followed code calls for a function or a class of NumPy's or SciPy's, when an argument may be recorded."""
    if (path := path_taken_over(original)) is not None:
        return taken_over(path, original)
    if (portable := portable_version(original)) is not None:
        return portable
    is_local = "<locals>" in getattr(original, "__qualname__", "")
    return (
        functools.partial(_replaced, original)
        if not is_local and _is_replaced(original)
        else followed_original(original)
    )


def taken_over(path: str, original: Any, *, gives_tensors: bool = False) -> Callable[..., Any]:
    """With `gives_tensors`, so are the arrays of a result that nothing records."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if is_following():
            args, kwargs = mapped(_followed_callback, (args, kwargs))
        return _like_numpys(takeover_of(path)(SciPyCall(original, args, kwargs)), gives_tensors)

    return function


def _replaced(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = (*args, *kwargs.values())
    if tensors_in(given) or (path_of(original) in ALWAYS_OWN and any(map(callable, given))):
        return function(original, args, kwargs)
    return followed_original(original)(*args, **kwargs)


def ufunc(original: np.ufunc, method: str, inputs: Arguments, kwargs: Keywords) -> Any:
    """A ufunc of NumPy's or SciPy's, or one of its methods, which has been given a live tensor."""
    name = original.__name__
    module = next((x for x in _UFUNC_MODULES if getattr(sys.modules.get(x), name, None) is original), "")
    tensors = tensors_in((inputs, *kwargs.values()))
    if not (module and is_implemented(f"{module}.{name}")) and (not module or any(map(is_live, tensors))):
        raise UnsupportedCallError(
            f"{f'{module}.' if module else 'The ufunc '}{name} has no derivative here, and was given a tensor that is "
            "recorded or traced. Give it one with ua.custom_gradient; to leave the tape on purpose, call .numpy()."
        )
    result = _as_ops(f"{module}.{name}", getattr(original, method), inputs, kwargs, tensors, method)
    if "out" in kwargs:
        return result
    return in_numpys_order(
        _like_numpys(result), original if method == "__call__" else getattr(original, method), inputs, kwargs
    )


def _any_floating(tensors: list[Tensor]) -> bool:
    return any(dtypes.is_inexact(x.dtype) for x in tensors)


def _like_numpys(result: Any, arrays_too: bool = False) -> Any:
    """The tensors of a result stand for the ndarrays and scalars that NumPy would have given."""

    def converted(y: Any) -> Any:
        if isinstance(y, dict) and not is_sparse(y):  # a solver's result
            y.update(_like_numpys(dict(y), arrays_too))
        return as_numpy_result(y) if arrays_too or isinstance(y, Tensor) else y

    return mapped(converted, result)


def mirrored(path: str, original: Any, args: Arguments, kwargs: Keywords, method: str | None = None) -> Any:
    """A function of `ua.numpy` or `ua.scipy`. It gives tensors, whatever it is given."""
    _refuse_table_as_sequence(path, args)
    if path in _LOOKING:
        return original(*_with_lists_packed(args), **kwargs)
    if _is_passed_to_a_table(path, args):
        return mapped(as_numpy_result, function(original, args, kwargs))
    is_native = current_context().is_native
    args, kwargs = mapped(lambda x: as_tensor(x) if is_native(x) else x, (args, kwargs))
    kwargs = {name: value for name, value in kwargs.items() if name != "like"}  # the result is a tensor anyway
    tensors = tensors_in((args, *kwargs.values()))
    if tensors and (result := direct_result(original, args, kwargs)) is not NotImplemented:
        return mapped(as_numpy_result, result)
    # The original would do, and cost no trace; but ops of our own keep floating tensors on their devices.
    prefers_ops = bool(own_implementations(path)) and (path in ALWAYS_OWN or _any_floating(tensors))
    if (
        prefers_ops
        or any(map(is_live, tensors))
        or tensors_in([kwargs.get("out"), args[0] if method == "at" else None])
    ):
        args, kwargs = canonical(original, args, kwargs) if method is None else (args, kwargs)
        args = promoted(original, args, kwargs)
        tensors = tensors_in((args, *kwargs.values()))
        result = _as_ops(path, original, args, kwargs, tensors, method)
    else:
        result = on_values(original, args, kwargs)
    return result if tensors_in([kwargs.get("out")]) else mapped(as_numpy_result, result)


def _as_ops(
    path: str, original: Any, args: Arguments, kwargs: Keywords, tensors: list[Tensor], method: str | None = None
) -> Any:
    """Numbers and integers become float64, as in NumPy, unless they are beside a narrower tensor."""
    is_narrow = any(dtypes.is_inexact(x.dtype) and not dtypes.is_wide(x.dtype) for x in tensors)
    is_narrow = is_narrow and not path.startswith(_GIVING_INDICES)
    try:
        with dtypes.default_dtype(dtypes.default_float() if is_narrow else dtypes.float64):
            result = _computed(path, original, args, dict(kwargs), method)
    except InvalidArgumentError as error:
        if not (path in ALWAYS_OWN or "out" in kwargs or any(map(is_live, tensors))):
            return on_values(original, args, kwargs)
        if path.startswith(_RAISING) and are_concrete(tensors):
            on_values(original, args, kwargs)
        if "._" not in path:
            error.args = (f"{path}: {str(error).removeprefix(f'{called_function()}: ')}",)
        raise
    if path.startswith(_RAISING) and path not in _NEVER_RAISING and _has_failed(result):
        with np.errstate(all="ignore"):
            on_values(original, args, kwargs)
    return result


def _has_failed(result: Any) -> bool:
    handles = [x.handle for x in tensors_in([result])]
    return all(x.is_concrete and x.is_readable for x in handles) and not all(
        np.isfinite(x.numpy()).all() for x in handles
    )


def _computed(path: str, original: Any, args: Arguments, kwargs: Keywords, method: str | None) -> Any:
    if method is not None:
        module, _, name = path.rpartition(".")
        plain = getattr(sys.modules[module], name)
        return ufunc_call(plain, method, lambda *inputs: _first_that_can(path, plain, inputs, {}), args, kwargs)
    out = kwargs.pop("out", None)
    result = _first_that_can(path, original, args, kwargs)
    return result if out is None else write(out, result)


def _is_callback(x: Any) -> bool:
    is_model = callable(x) and not isinstance(x, type) and _is_users(type(x))
    return is_model or isinstance(x, FunctionType | MethodType | functools.partial)


def _is_users(kind: type) -> bool:
    """An object of SciPy's that can be called, such as a linear operator, is more than its call."""
    return is_followed_class(kind) and not any(x.__module__.startswith(("numpy", "scipy")) for x in kind.__mro__)


def _followed_callback(x: Any) -> Any:
    if not _is_callback(x):
        return x

    def callback(*args: Any, **kwargs: Any) -> Any:
        return current_in(follow(x)(*args, **kwargs))

    # An event of an ODE says in attributes what it is for.
    vars(callback).update({name: getattr(x, name) for name in ("terminal", "direction") if hasattr(x, name)})
    vars(callback)["unfollowed"] = x
    return functools.update_wrapper(callback, x, updated=())


def _first_that_can(path: str, original: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
    operands, options, names = mapped(firm, args), mapped(firm, kwargs), tuple(kwargs)
    if path in ALWAYS_OWN:
        # They may be written to.
        operands = tuple([x if isinstance(x, Tensor | np.ndarray) else y for x, y in zip(args, operands, strict=True)])
    if is_following():
        operands, options = mapped(_followed_callback, (operands, options))
    for implementation in own_implementations(path):
        if accepts(implementation, len(args), names):
            result = implementation(*operands, **options)
            if result is not NotImplemented:
                return agreed(path, result, original, args, kwargs) if is_checked(path) else result
    given = (*args, *kwargs.values())
    if not any(map(is_live, tensors_in(given))) and not any(map(_is_callback, given)):
        return on_values(original, args, kwargs)
    imported = imported_implementation(path)
    imported = imported if imported is not None and accepts(imported, len(args), names) else None
    # The real function is tried first, unless it would only call a method of ours.
    is_method = path.count(".") == 1 and hasattr(Array, path.removeprefix("numpy."))
    refusal = None
    if has_source(original) and not is_method:
        try:
            return call_followed(followed_original(original), *mapped(as_read_only_array, (args, kwargs)))
        except (RecordedValueError, UnsupportedCallError, TracedValueError) as error:
            refusal = error
    if imported is not None and (result := imported(*operands, **options)) is not NotImplemented:
        return agreed(path, result, original, args, kwargs)
    if isinstance(refusal, TracedValueError):
        raise refusal
    how = f"with {', '.join(f'{name}=' for name in names)}" if names else "with these arguments"
    raise UnsupportedCallError(
        f"{path} cannot be recorded or traced {how}. Leave out what the call can do without, or give it a "
        "derivative with ua.custom_gradient; to leave the tape on purpose, call .numpy()."
    ) from refusal
