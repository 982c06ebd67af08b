"""Which modules and classes are followed, and the twin of a function that runs in its place."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from types import (
    CodeType,
    FunctionType,
)
from typing import Any

from unified_api.core.caches import Cache, cached
from unified_api.following.rewriting import rewritten

Function = Callable[..., Any]

# These have no NumPy arithmetic to record, or have tensors of their own, or keep their numbers in compiled code.
_OPAQUE = (
    *(sys.stdlib_module_names - {"contextlib", "copy", "functools", "__main__"}),
    *("jax", "jaxlib", "flax", "optax", "equinox", "torch", "tensorflow", "keras", "pandas", "matplotlib", "numba"),
    *("_pytest", "pytest", "IPython", "tqdm", "threadpoolctl", "unified_api"),
    *("numpy.ma", "numpy.matrixlib", "numpy.random", "numpy.testing", "numpy._core.arrayprint", "scipy.sparse"),
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# By the id of a function's code: that code, which keeps the id its own, and what it was rewritten to.
_codes: Cache[tuple[CodeType, CodeType | None]] = Cache(16384)
# The flag of a class that may have been written in Python.
_HEAP_TYPE = 1 << 9


@cached(4096)
def is_followed_module(module: str) -> bool:
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names and not _file_of(parts[0]).startswith(_STANDARD_LIBRARY):
        return True  # a user's own file, with the name of one of Python's
    return not any(".".join(parts[:count]) in _OPAQUE for count in (1, 2, 3))


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or _STANDARD_LIBRARY


@cached(4096)
def is_followed_class(kind: type) -> bool:
    """Whether it may have methods to follow."""
    return any(is_followed_module(str(x.__module__)) and x.__flags__ & _HEAP_TYPE for x in kind.__mro__)


def member(kind: type, name: str) -> Any:
    """What a class defines or inherits under this name, with no descriptor run; or None."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def from_source(function: Any) -> Function | None:
    """A Python function, with its own calls followed. None for any other, and if its source cannot be had."""
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    known = _codes.get(id(code))
    if known is None:
        hooks = importlib.import_module(f"{__package__}.hooks")
        is_followed = is_followed_module(str(function.__globals__.get("__name__")))
        known = _codes.put(id(code), (code, rewritten(code, function.__globals__, hooks) if is_followed else None))
    new, cells = known[1], function.__closure__
    if new is None or new is code:
        return new and function
    if cells and new.co_freevars != code.co_freevars:
        cells = tuple([cells[code.co_freevars.index(name)] for name in new.co_freevars])
    twin = FunctionType(new, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
