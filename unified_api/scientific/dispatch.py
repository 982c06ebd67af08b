"""Runs a call of NumPy or SciPy as ops: our own function if there is one, else JAX's."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from unified_api.core.source_lines import called_function
from unified_api.ops.convert import as_tensor
from unified_api.ops.protocols.numpy_functions import is_live, numpys_own
from unified_api.ops.protocols.stand_ins import loosened
from unified_api.ops.tensor import LooseTensor, Tensor
from unified_api.scientific.catalogue import ALWAYS_OWN, own_implementations
from unified_api.scientific.imported import imported_implementation
from unified_api.scientific.integers import as_integers
from unified_api.scientific.operands import (
    accepts,
    are_concrete,
    as_result,
    canonical,
    firm,
    mapped,
    on_values,
    tensors_in,
)
from unified_api.scientific.ufunc_methods import ufunc_call, write

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# NumPy passes these on to the tensor's methods and attributes, whether or not anything records it.
_FORWARDED = frozenset(
    f"numpy.{name}"
    for name in """all amax amin any argmax argmin argsort around clip cumprod cumsum imag max mean min moveaxis
    nonzero prod real repeat reshape round squeeze std sum swapaxes take transpose var""".split()  # noqa: SIM905
)
_UNKNOWN_TO_METHODS = frozenset({"initial", "mean", "mode", "order", "out", "where"})
# Where an op gives NaN, these raise an error, LinAlgError above all, that callers catch.
_RAISING = ("numpy.linalg.", "scipy.linalg.", "scipy.stats.multivariate_normal.", "scipy.stats.dirichlet.")
# Their results need not be waited for.
_NEVER_RAISING = frozenset(
    f"numpy.linalg.{name}"
    for name in ("cross", "det", "diagonal", "matmul", "multi_dot", "norm", "outer", "slogdet", "trace", "vector_norm")
)
# These look only at shapes and dtypes.
_LOOKING = frozenset(
    f"numpy.{name}" for name in ("can_cast", "iscomplexobj", "isrealobj", "ndim", "result_type", "shape", "size")
)


class UnsupportedCallError(UnimplementedError, FailedPreconditionError, TypeError):
    """No implementation takes these arguments. The other two bases are those of a refused conversion."""


def is_implemented(path: str) -> bool:
    return bool(own_implementations(path) or imported_implementation(path))


def function(original: Any, args: Arguments, kwargs: Keywords) -> Any:
    """One of NumPy's own functions, which has been given a live tensor."""
    path = f"{original.__module__}.{original.__name__}"
    tensors = tensors_in((args, *kwargs.values()))
    if not tensors:
        # The tensor was given as `like=`.
        return mirrored(path, original, args, kwargs)
    if path in _LOOKING or not is_implemented(path):
        return numpys_own(original, args, kwargs)
    args, kwargs = canonical(original, args, kwargs)
    if path in _FORWARDED and isinstance(args[0], Tensor) and _UNKNOWN_TO_METHODS.isdisjoint(kwargs):
        return numpys_own(original, args, kwargs)
    return _like_numpys(_as_ops(path, original, args, kwargs, tensors), tensors)


def ufunc(original: np.ufunc, method: str, inputs: Arguments, kwargs: Keywords) -> Any:
    """A ufunc of NumPy's or SciPy's, or one of its methods, which has been given a live tensor."""
    name = original.__name__
    module = next((x for x in ("numpy", "scipy.special") if getattr(sys.modules.get(x), name, None) is original), "")
    if name.startswith("_") and is_implemented(path := f"scipy.special.{name[1:]}"):
        # SciPy's function of that name is written in Python, and has called this with arguments of its own.
        raise UnsupportedCallError(f"{path} cannot be recorded or traced. Write ua.{path}(...), which can.")
    if not (module and is_implemented(f"{module}.{name}")):
        raise UnsupportedCallError(
            f"{f'{module}.' if module else 'The ufunc '}{name} has no derivative here, and was given a tensor that is "
            "recorded or traced. Give it one with ua.custom_gradient; to leave the tape on purpose, call .numpy()."
        )
    tensors = tensors_in((inputs, *kwargs.values()))
    result = _as_ops(f"{module}.{name}", getattr(original, method), inputs, kwargs, tensors, method)
    return result if "out" in kwargs else _like_numpys(result, tensors)


def _any_floating(tensors: list[Tensor]) -> bool:
    return any(dtypes.is_inexact(x.dtype) for x in tensors)


def _like_numpys(result: Any, tensors: list[Tensor]) -> Any:
    """Without a floating tensor to say otherwise, a result promotes as the NumPy array would that it stands for."""
    if _any_floating([x for x in tensors if not isinstance(x, LooseTensor)]):
        return result
    return mapped(loosened, result)


def mirrored(path: str, original: Any, args: Arguments, kwargs: Keywords, method: str | None = None) -> Any:
    """A function of `ua.numpy` or `ua.scipy`. It gives tensors, whatever it is given."""
    if path in _LOOKING:
        return original(*[as_tensor(x) if type(x) in (list, tuple) and tensors_in(x) else x for x in args], **kwargs)
    is_native = current_context().is_native
    args, kwargs = mapped(lambda x: as_tensor(x) if is_native(x) else x, (args, kwargs))
    tensors = tensors_in((args, *kwargs.values()))
    has_live = any(map(is_live, tensors))
    if has_live or tensors_in([kwargs.get("out"), args[0] if method == "at" else None]):
        uses_ops = is_implemented(path)
    else:
        # The original would do, and cost no trace; but ops of our own keep floating tensors on their devices.
        uses_ops = bool(own_implementations(path)) and (path in ALWAYS_OWN or _any_floating(tensors))
    if uses_ops:
        kwargs = {name: value for name, value in kwargs.items() if name != "like"}  # the result is a tensor anyway
        args, kwargs = canonical(original, args, kwargs) if method is None else (args, kwargs)
        result = _as_ops(path, original, args, kwargs, tensors, method)
    else:
        result = original(*args, **kwargs) if has_live else on_values(original, args, kwargs)
    return mapped(lambda y: as_integers(as_result(y)), result)


def _as_ops(
    path: str, original: Any, args: Arguments, kwargs: Keywords, tensors: list[Tensor], method: str | None = None
) -> Any:
    """Numbers and integers become float64, as in NumPy, unless they are beside a narrower tensor."""
    is_narrow = any(dtypes.is_inexact(x.dtype) and not dtypes.is_wide(x.dtype) for x in tensors)
    try:
        with dtypes.default_dtype(dtypes.default_float() if is_narrow else dtypes.float64):
            result = _computed(path, original, args, dict(kwargs), method)
    except InvalidArgumentError as error:
        if not (path in ALWAYS_OWN or "out" in kwargs or any(map(is_live, tensors))):
            return on_values(original, args, kwargs)
        if path.startswith(_RAISING) and are_concrete(tensors):
            on_values(original, args, kwargs)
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
        return ufunc_call(path, method, functools.partial(_elementwise, path), args, kwargs)
    out = kwargs.pop("out", None)
    result = _first_that_can(path, original, args, kwargs)
    return result if out is None else write(out, result)


def _elementwise(path: str, *inputs: Any) -> Any:
    module, _, name = path.rpartition(".")
    return _first_that_can(path, getattr(sys.modules[module], name), inputs, {})


def _first_that_can(path: str, original: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
    operands, options, names = mapped(firm, args), mapped(firm, kwargs), tuple(kwargs)
    if path in ALWAYS_OWN and args and isinstance(args[0], Tensor | np.ndarray):
        # It may be written to.
        operands = (args[0], *operands[1:])
    for implementation in own_implementations(path):
        if accepts(implementation, len(args), names):
            result = implementation(*operands, **options)
            if result is not NotImplemented:
                return result
    if not any(map(is_live, tensors_in((args, *kwargs.values())))):
        return mapped(as_result, on_values(original, args, kwargs))
    imported = imported_implementation(path)
    if imported is not None and accepts(imported, len(args), names):
        result = imported(*operands, **options)
        if result is not NotImplemented:
            return result
    given = f"with {', '.join(f'{name}=' for name in names)}" if names else "with these arguments"
    raise UnsupportedCallError(
        f"{path} cannot be recorded or traced {given}. Leave out what the call can do without, or give it a "
        "derivative with ua.custom_gradient; to leave the tape on purpose, call .numpy()."
    )
