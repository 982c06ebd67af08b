"""What lets NumPy's and SciPy's Python run on tensors, where it calls a helper that is compiled or needs values.

SciPy has such code of its own for JAX's and PyTorch's arrays, and that is used where it can be.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core.errors import InvalidArgumentError
from unified_api.following.calls import follow, followed_original
from unified_api.ops.logic import isnan
from unified_api.ops.steering import require
from unified_api.scientific.operands import are_concrete

_NUMBERS = (int, float, complex)


def _is_lazy_array(original: Any, x: Any) -> bool:
    """SciPy does not look at the values of a lazy array."""
    return not are_concrete(x) or bool(followed_original(original)(x))


def _apply_where(original: Any, cond: Any, args: Any, f1: Any, f2: Any = None, **options: Any) -> Any:
    if are_concrete(cond):
        return followed_original(original)(cond, args, f1, f2, **options)
    args, named = args if isinstance(args, tuple) else (args,), options.get("kwargs") or {}
    cond, *args = follow(np.broadcast_arrays)(cond, *args)
    otherwise = options.get("fill_value") if f2 is None else follow(f2)(*args, **named)
    return follow(np.where)(cond, follow(f1)(*args, **named), otherwise)


def _contains_nan(original: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    """The statistics take another path for NaN, which a trace cannot. Each of its calls checks that there is none."""
    if are_concrete(a):
        return followed_original(original)(a, *args, **kwargs)
    require(~isnan(a).any(), InvalidArgumentError, "scipy.stats takes no NaN in compiled code. Call it outside.")
    return False


class _ArrayConverter(tuple[Any, ...]):
    """NumPy's `_array_converter`, for operands that are of no subclass of ndarray."""

    def as_arrays(self, subok: bool = True, pyscalars: str = "") -> tuple[Any, ...]:
        return tuple(map(follow(np.asarray), self)) if pyscalars == "convert" else tuple(self)

    @property
    def has_pyscalars(self) -> bool:
        return any(type(x) in _NUMBERS for x in self)

    @property
    def scalar_input(self) -> tuple[bool, ...]:
        return tuple([not np.ndim(x) for x in self])

    def result_type(self, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
        return follow(np.result_type)(*self, *[extra_dtype] * (extra_dtype is not None), *[0.0] * ensure_inexact)

    def wrap(self, array: Any, to_scalar: bool | None = None) -> Any:
        return array[()] if not np.ndim(array) and to_scalar is not False else array


def _array_converter(*operands: Any) -> _ArrayConverter:
    return _ArrayConverter([x if type(x) in _NUMBERS else follow(np.asarray)(x) for x in operands])


_HELPERS: dict[str, Callable[..., Any]] = {
    "is_lazy_array": _is_lazy_array,
    "apply_where": _apply_where,
    "_contains_nan": _contains_nan,
}


def portable_version(original: Any) -> Callable[..., Any] | None:
    """What to call in place of a helper, or of a compiled function that has a twin in Python."""
    module, name = str(original.__module__), original.__name__
    if name == "_array_converter":
        return _array_converter
    if name in _HELPERS and module.startswith("scipy._"):
        return lambda *args, **kwargs: _HELPERS[name](original, *args, **kwargs)
    # `Rotation` and `RigidTransform` have each function twice: `_rotation_cy` is compiled, and `_rotation_xp` is not.
    twins = f"{module.removesuffix('_cy')}_xp"
    if module.startswith("scipy.spatial.transform.") and module.endswith("_cy") and importlib.util.find_spec(twins):
        twin = getattr(importlib.import_module(twins), name, None)
        return twin and followed_original(twin)
    return None
