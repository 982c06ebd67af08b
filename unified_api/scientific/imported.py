"""The functions of `jax.numpy` and `jax.scipy`, made to take what NumPy's take, and run through `from_jax`."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.op import FrozenArray
from unified_api.interop.jax_functions import from_jax
from unified_api.ops.convert import as_tensor, common_dtype, to_handle
from unified_api.ops.protocols.numpy_functions import is_live
from unified_api.ops.tensor import LooseTensor, Tensor, box
from unified_api.scientific.catalogue import Implementation
from unified_api.scientific.operands import are_concrete, mapped, tensors_in, value_of

_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
# JAX has these names for something else: they return what NumPy's write in place, take JAX functions, read
# files, or give other values or derivatives.
_UNLIKE = frozenset({
    *("numpy.apply_over_axes", "numpy.fromfunction", "numpy.frompyfunc", "numpy.load", "numpy.save", "numpy.savez"),
    *("numpy.array_repr", "numpy.array_str", "scipy.linalg.funm", "scipy.stats.mode", "scipy.stats.bernoulli.ppf"),
    *("numpy.polydiv", "scipy.linalg.eigh_tridiagonal"),
})  # fmt: skip


@cached(2048)
def imported_implementation(path: str) -> Implementation | None:
    """JAX's function of this path, if it has one."""
    if path in _UNLIKE:
        return None
    found: Any = jax
    importlib.import_module(f"jax.{path.partition('.')[0]}")
    for name in path.split("."):
        found = getattr(found, name, None)
    return _through_jax(found) if callable(found) and not isinstance(found, type) else None


def in_jax(path: str, *args: Any, **kwargs: Any) -> Any:
    """Calls JAX's function of this path, which it is known to have."""
    implementation = imported_implementation(path)
    assert implementation is not None
    return implementation(*args, **kwargs)


def _through_jax(function: Callable[..., Any]) -> Implementation:
    """A JAX function that also takes lists and numbers where its annotations ask for arrays."""
    signature = inspect.signature(function)

    def thawing(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = mapped(lambda x: x.array if isinstance(x, FrozenArray) else x, (args, kwargs))
        return function(*args, **kwargs)

    thawing.__name__ = getattr(function, "__name__", "function")
    imported = from_jax(thawing)

    @functools.wraps(function, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        floats = [x for x in tensors_in((args, *kwargs.values())) if dtypes.is_inexact(x.dtype)]
        dtype = common_dtype(floats) if floats else dtypes.default_float()
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _argument(value, signature.parameters[name], dtype)
        try:
            return imported(*bound.args, **bound.kwargs)
        except _NEEDS_A_VALUE:
            pass
        # Some array sets a size or a path. Any that no gradient needs is made a constant of the trace.
        try:
            return imported(*mapped(_frozen, bound.args), **mapped(_frozen, bound.kwargs))
        except _NEEDS_A_VALUE:
            return NotImplemented

    return run


def _argument(value: Any, parameter: inspect.Parameter, dtype: dtypes.DType) -> Any:
    annotation = str(parameter.annotation)
    is_unsaid = parameter.annotation is parameter.empty and parameter.default is parameter.empty
    if not ("Array" in annotation or is_unsaid) or parameter.kind is parameter.VAR_KEYWORD:
        return value
    is_sequence = any(word in annotation for word in ("Sequence[Array", "list[Array", "tuple[Array", "ArrayLike]"))
    if isinstance(value, list | tuple) and (is_sequence or parameter.kind is parameter.VAR_POSITIONAL):
        return type(value)([_array(item, dtype) for item in value])
    return _array(value, dtype)


def _array(value: Any, dtype: dtypes.DType) -> Any:
    """Floats are inputs, so that a new value is not a new trace. Integers may be sizes, and stay."""
    if isinstance(value, list | tuple | range):
        return as_tensor(value)
    kind = dtypes.kind(value.dtype) if isinstance(value, LooseTensor) else dtypes.scalar_kind(value)
    if kind is None or kind < dtypes.FLOATING:
        return value.item() if isinstance(value, np.generic) else value
    return box(to_handle(value, dtypes.promote_weak(dtypes.real_of(dtype), kind)))


def _frozen(value: Any) -> Any:
    is_constant = isinstance(value, Tensor) and are_concrete(value) and not is_live(value)
    return FrozenArray(np.array(value_of(value))) if is_constant or isinstance(value, np.ndarray) else value
