"""The kernel of the special functions that SciPy computes. Compiled code calls back to the host for them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from unified_api.backends.kernels.callbacks import called_back
from unified_api.backends.kernels.table import Array, HostFunction, broadcast, host_version, kernel, require_inexact
from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.handle import NDArray
from unified_api.core.spec import Spec, spec_of


def _function(name: str) -> Any:
    from scipy import special

    return getattr(special._ufuncs if name.startswith("_") else special, name)


def _evaluated(name: str, dtype: DType, *arrays: NDArray) -> NDArray:
    wide = [x.astype(np.complex128 if dtypes.is_complex(x.dtype) else np.float64, copy=False) for x in arrays]
    with np.errstate(all="ignore"):
        return np.asarray(_function(name)(*wide), dtype)


def _result_dtype(name: str, *inputs: Any) -> DType:
    for x in inputs:
        require_inexact(x)
    if len(inputs) > getattr(_function(name), "nin", len(inputs)):
        raise TypeError(f"{name} takes fewer inputs")  # it would write its result into the next one
    dtype = functools.reduce(dtypes.promote, [x.dtype for x in inputs])
    # SciPy refuses here, rather than inside a compiled program, what it has no loop for.
    _evaluated(name, dtype, *[np.ones(0, x.dtype) for x in inputs])
    return dtype


@kernel("SciPySpecial", portable=False)
def special_function(*arrays: Array, function: str) -> Array:
    dtype, inputs = _result_dtype(function, *arrays), broadcast(*arrays)
    spec = spec_of(inputs[0].shape, dtype)
    return called_back(lambda *xs: [_evaluated(function, dtype, *xs)], [spec], "broadcast_all", *inputs)[0]


@host_version("SciPySpecial")
def special_function_on_host(*specs: Spec, function: str) -> HostFunction:
    return functools.partial(_evaluated, function, _result_dtype(function, *specs))
