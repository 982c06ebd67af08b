"""Calls of code that cannot be followed."""

from __future__ import annotations

import sys
from types import (
    FunctionType,
)
from typing import Any

import numpy as np

from unified_api.core.errors import Error
from unified_api.following.reach import Function, is_followed_module
from unified_api.ops.ndarray import shadows
from unified_api.ops.ndarray.array import Array
from unified_api.ops.protocols.numpy_functions import ConversionError, holds_live, is_live, numpy_support
from unified_api.ops.tensor import LooseTensor, ScalarStandIn
from unified_api.pytrees.trees import tree_leaves, tree_map

# Nothing that these give is computed on.
_ONLY_LOOKING = ("matplotlib.pyplot", "matplotlib.axes", "numpy.testing")
# These write into no argument.
_ONLY_READING = ("builtins", "copy", "math", "pandas")
# No tensor lies within these.
ATOMS = frozenset({bool, int, float, complex, str, type(None), np.ndarray, np.float64, np.int64, slice, range, type})


def _real(x: Any, copies: list[tuple[Array, Any]]) -> Any:
    """What a stand-in stands for, if it has no gradient to lose."""
    if not isinstance(x, LooseTensor) or is_live(x):
        return x
    value = x.handle.numpy()
    if type(x) is not Array:
        return value.item() if type(x) is ScalarStandIn and not x.ndim else value[()]
    copies.append((x, value.copy()))
    return copies[-1][1]


def _looked_at(x: Any) -> Any:
    return x.handle.numpy()[()] if isinstance(x, LooseTensor) and x.handle.is_concrete else x


def call_foreign(callee: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Code that cannot be followed. It gets real arrays where it can, and what it writes into those is kept."""
    if shadows.by_owner:
        args, kwargs = shadows.current_in(args), shadows.current_in(kwargs)
    if str(getattr(callee, "__module__", None)).startswith(_ONLY_LOOKING):
        args, kwargs = tree_map(_looked_at, (args, kwargs))
    is_of_pandas = _package(callee) == "pandas" and holds_live(tree_leaves((args, kwargs)))
    if is_of_pandas and (table := numpy_support.table_call(callee, args, kwargs)) is not NotImplemented:
        return table
    is_method = type(getattr(callee, "__self__", None)) is np.ndarray  # calls.py knows which of those write
    if shadows.has_untouched() and not is_method and _package(callee) not in _ONLY_READING:
        for given in shadows.ndarrays_in((*args, *kwargs.values()), depth=0):
            shadows.before_write(given)
    copies: list[tuple[Array, Any]] = []
    if not ATOMS.issuperset(map(type, (*args, *kwargs.values()))) and _needs_real_arrays(callee):
        args, kwargs = tuple([_real(x, copies) for x in args]), {k: _real(x, copies) for k, x in kwargs.items()}
    try:
        result = callee(*args, **kwargs)
    except ConversionError as error:
        error.blame(callee, has_no_source=type(callee) is FunctionType and _is_unfollowed(callee))
        raise
    except (TypeError, ValueError) as error:
        # Compiled code may test for an ndarray itself, and never ask for a conversion.
        is_compiled = type(callee) is not FunctionType and _needs_real_arrays(callee) and not isinstance(error, Error)
        if not (is_compiled and holds_live((args, *kwargs.values()))) or _package(callee) in sys.stdlib_module_names:
            raise
        refusal = ConversionError()
        refusal.blame(callee, has_no_source=False)
        raise refusal from error
    for array, copy in copies:
        if copy.tobytes() != array.handle.numpy().tobytes():
            array[...] = copy
        result = array if result is copy else result
    return result


def _is_unfollowed(function: FunctionType) -> bool:
    return is_followed_module(str(function.__globals__.get("__name__")))


def _package(callee: Any) -> str:
    return str(getattr(callee, "__module__", None)).partition(".")[0]


def _needs_real_arrays(callee: Any) -> bool:
    """Python's own functions only pass arrays on, and may keep them; so may a user's function that has no source."""
    if type(callee) is FunctionType and _is_unfollowed(callee):
        return False
    package = _package(callee)
    return package not in sys.stdlib_module_names or package in ("math", "cmath", "json", "random", "statistics")
