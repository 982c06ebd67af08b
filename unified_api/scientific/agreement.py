"""Holds a second implementation to the real function: where there are values, both run, and must agree.

That is for JAX's functions, and for those of ours that may choose another of several right answers, or lose digits
where SciPy does not. The real one also raises its own errors.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.ops.convert import cast
from unified_api.ops.protocols.numpy_functions import UnsupportedCallError
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import are_concrete, mapped, on_values, tensors_in, value_of

_OF_MATRICES = ("eig", "expm", "logm", "qr", "solve_continuous_lyapunov", "solve_sylvester", "svd")
_FORMULAS = ("_ufuncs._zeta", "boxcox", "chdtr", "eval_", "inv_boxcox", "pdtr", "voigt_profile")
# Those of our own implementations that are checked: some by name, and some by the start of the path.
_CHECKED = {"numpy.interp", "numpy.linalg.eig", "numpy.roots", *[f"scipy.linalg.{name}" for name in _OF_MATRICES]}
_CHECKED_FAMILIES = (
    *("scipy.fft.", "scipy.ndimage.map_coordinates", "scipy.signal.", "scipy.spatial."),
    *[f"scipy.special.{start}" for start in _FORMULAS],
)


def is_checked(path: str) -> bool:
    return path in _CHECKED or path.startswith(_CHECKED_FAMILIES)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def _is_close(ours: Any, theirs: Any, epsilon: float) -> bool:
    """To half the digits of the largest element."""
    ours, theirs = np.asarray(value_of(ours)), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return False
    if not dtypes.is_inexact(theirs.dtype):
        return bool(np.array_equal(ours, theirs))
    epsilon = max(epsilon, float(np.finfo(theirs.dtype).eps))
    slack = epsilon**0.5 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0) + 100 * epsilon
    return np.allclose(ours, theirs, rtol=0, atol=slack, equal_nan=True)


def agreed(path: str, result: Any, original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`result`, in the dtypes of the original's own. Raises if that has other values."""
    tensors = tensors_in((args, *kwargs.values(), result))
    if not are_concrete(tensors) or not all(x.handle.is_readable for x in tensors):
        return result
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        theirs = _leaves(on_values(original, args, kwargs))
        ours = _leaves(result)
        epsilon = max([float(np.finfo(x.dtype).eps) for x in tensors if x.dtype.kind in "fc"], default=0.0)
        if len(ours) != len(theirs) or not all(_is_close(*pair, epsilon) for pair in zip(ours, theirs, strict=True)):
            raise UnsupportedCallError(
                f"{path} cannot be recorded with these arguments: the version of it that has a gradient gives another "
                "value for them. Give it a derivative with ua.custom_gradient; to leave the tape on purpose, call "
                ".numpy()."
            )
    remaining = iter(theirs)
    return mapped(lambda y: _in_dtype_of(next(remaining), y), result)


def _in_dtype_of(theirs: Any, ours: Any) -> Any:
    if not isinstance(ours, Tensor):
        return ours
    dtype = dtypes.canonical(np.asarray(theirs).dtype)
    return cast(ours if dtypes.is_complex(dtype) else ours.real, dtype)
