"""The kernel of the special functions that SciPy computes. Compiled code calls back to the host for them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from unified_api.backends.kernels.table import Array, HostFunction, broadcast, host_version, kernel, require_inexact
from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.handle import NDArray
from unified_api.core.spec import Shape, Spec


def _words(x: Array) -> Array:
    if x.dtype == dtypes.complex128:
        return jnp.concat([_words(x.real), _words(x.imag)], axis=-1)
    return lax.bitcast_convert_type(x, dtypes.uint32) if dtypes.is_wide(x.dtype) else x


def _from_words(words: Array, dtype: DType) -> Array:
    if dtype == dtypes.complex128:
        return lax.complex(_from_words(words[..., :2], dtypes.float64), _from_words(words[..., 2:], dtypes.float64))
    return lax.bitcast_convert_type(words, dtype) if dtypes.is_wide(dtype) else words


def called_back(function: Callable[..., NDArray], shape: Shape, dtype: DType, batching: str, *arrays: Array) -> Array:
    """A function of NumPy arrays, inside a compiled program. `batching` is `pure_callback`'s `vmap_method`.

    64-bit values travel as 32-bit words, since a callback may run on a thread where JAX would narrow them.
    """
    given = [x.dtype for x in arrays]

    def on_words(_: Any, *inputs: Any) -> NDArray:
        pairs = zip(map(np.asarray, inputs), given, strict=True)
        result = function(
            *[np.ascontiguousarray(x).view(own)[..., 0] if dtypes.is_wide(own) else x for x, own in pairs]
        )
        return np.ascontiguousarray(result[..., None]).view(np.uint32) if dtypes.is_wide(dtype) else result

    words = ((*shape, dtype.itemsize // 4), dtypes.uint32) if dtypes.is_wide(dtype) else (shape, dtype)
    # Words have no tangent, so `jax.grad` would find zero. With this input it refuses instead.
    witness = sum(x.real.ravel()[:1].sum().astype(dtypes.float32) for x in arrays if dtypes.is_inexact(x.dtype))
    result_type = jax.ShapeDtypeStruct(*words)
    returned = jax.pure_callback(on_words, result_type, witness, *map(_words, arrays), vmap_method=batching)
    return _from_words(returned, dtype)


def _evaluated(name: str, dtype: DType, *arrays: NDArray) -> NDArray:
    from scipy import special

    wide = [x.astype(np.complex128 if dtypes.is_complex(x.dtype) else np.float64, copy=False) for x in arrays]
    with np.errstate(all="ignore"):
        return np.asarray(getattr(special, name)(*wide), dtype)


def _result_dtype(name: str, *inputs: Any) -> DType:
    for x in inputs:
        require_inexact(x)
    from scipy import special

    if len(inputs) > getattr(getattr(special, name), "nin", len(inputs)):
        raise TypeError(f"{name} takes fewer inputs")  # it would write its result into the next one
    dtype = functools.reduce(dtypes.promote, [x.dtype for x in inputs])
    # SciPy refuses here, rather than inside a compiled program, what it has no loop for.
    _evaluated(name, dtype, *[np.ones(0, x.dtype) for x in inputs])
    return dtype


@kernel("SciPySpecial", portable=False)
def special_function(*arrays: Array, function: str) -> Array:
    dtype, inputs = _result_dtype(function, *arrays), broadcast(*arrays)
    return called_back(functools.partial(_evaluated, function, dtype), inputs[0].shape, dtype, "broadcast_all", *inputs)


@host_version("SciPySpecial")
def special_function_on_host(*specs: Spec, function: str) -> HostFunction:
    return functools.partial(_evaluated, function, _result_dtype(function, *specs))
