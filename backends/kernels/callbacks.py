"""Kernels that call a function of NumPy arrays. Compiled code calls back to the host for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from unified_api.backends.kernels.table import Array, HostFunction, host_version, kernel
from unified_api.core import dtypes
from unified_api.core.cell import failure_code
from unified_api.core.dtypes import DType
from unified_api.core.errors import Error, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from unified_api.core.handle import NDArray
from unified_api.core.spec import Spec, spec_of

_CODE = spec_of((), dtypes.int32)


def _words(x: Array) -> Array:
    if x.dtype == dtypes.complex128:
        return jnp.concat([_words(x.real), _words(x.imag)], axis=-1)
    return lax.bitcast_convert_type(x, dtypes.uint32) if dtypes.is_wide(x.dtype) else x


def _from_words(words: Array, dtype: DType) -> Array:
    if dtype == dtypes.complex128:
        return lax.complex(_from_words(words[..., :2], dtypes.float64), _from_words(words[..., 2:], dtypes.float64))
    return lax.bitcast_convert_type(words, dtype) if dtypes.is_wide(dtype) else words


def called_back(
    function: Callable[..., Sequence[NDArray]], specs: Sequence[Spec], batching: str, *arrays: Array
) -> list[Array]:
    """A function of NumPy arrays, inside a compiled program. `batching` is `pure_callback`'s `vmap_method`.

    64-bit values travel as 32-bit words, since a callback may run on a thread where JAX would narrow them.
    """
    given = [x.dtype for x in arrays]

    def on_words(_: Any, *inputs: Any) -> list[NDArray]:
        pairs = zip(map(np.asarray, inputs), given, strict=True)
        results = function(
            *[np.ascontiguousarray(x).view(own)[..., 0] if dtypes.is_wide(own) else x for x, own in pairs]
        )
        return [np.ascontiguousarray(y[..., None]).view(np.uint32) if dtypes.is_wide(y.dtype) else y for y in results]

    types = [
        jax.ShapeDtypeStruct((*spec.shape, spec.dtype.itemsize // 4), dtypes.uint32)
        if dtypes.is_wide(spec.dtype)
        else jax.ShapeDtypeStruct(spec.shape, spec.dtype)
        for spec in specs
    ]
    # Words have no tangent, so `jax.grad` would find zero. With this input it refuses instead.
    witness = sum(x.real.ravel()[:1].sum().astype(dtypes.float32) for x in arrays if dtypes.is_inexact(x.dtype))
    returned = jax.pure_callback(on_words, types, witness, *map(_words, arrays), vmap_method=batching)
    return [_from_words(words, spec.dtype) for words, spec in zip(returned, specs, strict=True)]


def _reporting(function: Callable[..., Sequence[Any]], specs: Sequence[Spec], *arrays: Any) -> tuple[NDArray, ...]:
    """The results and 0; or NaN, and the code of the error."""
    try:
        results = zip(function(*map(np.asarray, arrays)), specs, strict=True)
        return *[np.array(y, spec.dtype).reshape(spec.shape) for y, spec in results], np.zeros((), dtypes.int32)
    except Exception as error:
        kind = InvalidArgumentError if isinstance(error, ValueError) else FailedPreconditionError
        code = failure_code(type(error) if isinstance(error, Error) else kind, str(error))
    blanks = [np.full(spec.shape, np.nan if spec.is_inexact else 0, spec.dtype) for spec in specs]
    return *blanks, np.array(code, dtypes.int32)


@kernel("Callback", infer=lambda *inputs, function, specs: (*specs, _CODE), is_foreign=True)
def callback(*arrays: Array, function: Any, specs: tuple[Spec, ...]) -> Sequence[Array]:
    return called_back(functools.partial(_reporting, function, specs), (*specs, _CODE), "sequential", *arrays)


@host_version("Callback")
def callback_on_host(*inputs: Spec, function: Any, specs: tuple[Spec, ...]) -> HostFunction:
    return functools.partial(_reporting, function, specs)


@kernel("Solved", forwards=lambda count, *, result_count, **attrs: range(result_count))
def solved(*arrays: Array, name: str, result_count: int, derivative: Any) -> Sequence[Array]:
    """Passes on the results. After them come the sources."""
    results = jax.custom_jvp(lambda *arrays: arrays[:result_count])

    @results.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise UnimplementedError(f"JAX cannot differentiate {name}. Take the gradient with ua.grad or a tape.")

    return results(*arrays)
