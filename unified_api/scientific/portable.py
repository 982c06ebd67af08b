"""What lets NumPy's and SciPy's Python run on tensors, where it calls a helper that is compiled or needs values.

SciPy has such code of its own for JAX's and PyTorch's arrays, and that is used where it can be.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.following.calls import follow, followed_original
from unified_api.scientific.operands import are_concrete


def _is_lazy_array(original: Any, x: Any) -> bool:
    """SciPy does not look at the values of a lazy array."""
    return not are_concrete(x) or bool(followed_original(original)(x))


def _apply_where(original: Any, cond: Any, f1: Any, f2: Any, fill_value: Any, *args: Any, xp: Any) -> Any:
    if are_concrete(cond):
        return followed_original(original)(cond, f1, f2, fill_value, *args, xp=xp)
    return follow(np.where)(cond, follow(f1)(*args), fill_value if f2 is None else follow(f2)(*args))


class _ArrayConverter(tuple[Any, ...]):
    """NumPy's `_array_converter`, for operands that are of no subclass of ndarray."""

    def as_arrays(self, subok: bool = True, pyscalars: str = "") -> tuple[Any, ...]:
        return tuple(self)

    @property
    def scalar_input(self) -> tuple[bool, ...]:
        return tuple([not np.ndim(x) for x in self])

    def result_type(self, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
        return follow(np.result_type)(*self, *[extra_dtype] * (extra_dtype is not None), *[0.0] * ensure_inexact)

    def wrap(self, array: Any, to_scalar: bool | None = None) -> Any:
        return array[()] if not np.ndim(array) and to_scalar is not False else array


def _array_converter(*operands: Any) -> _ArrayConverter:
    return _ArrayConverter([x if type(x) in (int, float, complex) else follow(np.asarray)(x) for x in operands])


_HELPERS = {"is_lazy_array": _is_lazy_array, "_apply_where": _apply_where}


def portable_version(original: Any) -> Callable[..., Any] | None:
    """What to call in place of a helper, or of a compiled function that has a twin in Python."""
    module, name = str(original.__module__), original.__name__
    if name == "_array_converter":
        return _array_converter
    if name in _HELPERS and "array_api" in module:
        return lambda *args, **kwargs: _HELPERS[name](original, *args, **kwargs)  # type: ignore[operator]
    # `Rotation` and `RigidTransform` have each function twice: `_rotation_cy` is compiled, and `_rotation_xp` is not.
    twins = f"{module.removesuffix('_cy')}_xp"
    if module.startswith("scipy.spatial.transform.") and module.endswith("_cy") and importlib.util.find_spec(twins):
        twin = getattr(importlib.import_module(twins), name, None)
        return twin and followed_original(twin)
    return None
