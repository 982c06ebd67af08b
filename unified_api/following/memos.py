"""Caches that followed code keeps for itself, as in `if x == self.last_x: return self.last_y`.

A hit gives what was computed before this call, which has no gradient. It is known by its test: a recorded value is
found to be exactly equal to a constant that was kept from somewhere.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.source_lines import user_line
from unified_api.ops.protocols.numpy_functions import RecordedValueError
from unified_api.ops.tensor import Tensor

# Functions by which code asks whether its argument has changed.
COMPARING = frozenset({"allclose", "array_equal", "array_equiv", "isclose"})


class KeptValues:
    """Tells from a function's text which of its expressions may have a value from an earlier call."""

    def __init__(self, definition: ast.AST, namespace: Mapping[str, Any]) -> None:
        self._namespace = namespace
        nodes = list(ast.walk(definition))
        shared = self._shared = {name for x in nodes if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
        stored = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        self._assigned = {ast.unparse(x) for x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)}
        self._assigned |= {ast.unparse(x.value) for x in nodes if isinstance(x, ast.Attribute) and x.attr == "update"}
        self._fresh = (stored - shared) | {x.arg for x in nodes if isinstance(x, ast.arg)}
        for x in nodes:
            if isinstance(x, ast.Assign) and self.includes(x.value):
                targets = [y for target in x.targets for y in getattr(target, "elts", [target])]
                self._fresh -= {y.id for y in targets if isinstance(y, ast.Name)}

    def is_renewed(self, node: ast.AST) -> bool:
        """Whether it is kept, and this function is what keeps it."""
        places = [node, node.value] if isinstance(node, ast.Subscript) else [node]
        return self.includes(node) and not self._assigned.isdisjoint(map(ast.unparse, places))

    def includes(self, node: ast.AST) -> bool:
        """An attribute, an entry of a dict, or a name from outside; but not `np.pi` or `LIMIT`."""
        if isinstance(node, ast.Name):
            return node.id not in self._fresh and (node.id in self._shared or not node.id.isupper())
        if isinstance(node, ast.Attribute):
            root: ast.AST = node
            while isinstance(root, ast.Attribute):
                root = root.value
            is_module = type(self._namespace.get(getattr(root, "id", ""))) is ModuleType
            return not is_module and node.attr not in ("shape", "size", "ndim", "dtype")
        if isinstance(node, ast.Subscript):
            is_outer = isinstance(node.value, ast.Name) and node.value.id not in self._fresh
            return is_outer or isinstance(getattr(node.slice, "value", None), str) or self.includes(node.value)
        if isinstance(node, ast.Tuple):
            return any(map(self.includes, node.elts))
        return isinstance(node, ast.Call) and name_of(node.func) in ("get", "getattr")


def name_of(callee: ast.AST) -> str:
    return getattr(callee, "attr", None) or getattr(callee, "id", "")


def recalling(compare: Callable[..., Any], is_first_kept: bool, is_second_kept: bool) -> Callable[..., Any]:
    """`compare`, for a place where one of its two operands may have been kept."""

    def checked(a: Any, b: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(a) not in _NO_FLOATS and type(b) not in _NO_FLOATS:
            if is_first_kept:
                _refuse_hit(b, a)
            if is_second_kept:
                _refuse_hit(a, b)
        return compare(a, b, *args, **kwargs)

    return checked


_NO_FLOATS = frozenset({bool, int, str, type(None)})


def _pairs(new: Any, kept: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(new, list | tuple) and isinstance(kept, list | tuple | np.ndarray) and np.iterable(kept):
        if len(new) == len(kept):
            for a, b in zip(new, kept, strict=True):
                yield from _pairs(a, b)
    else:
        yield new, kept


def _is_recorded(x: Any) -> bool:
    return isinstance(x, Tensor) and current_context().is_recording(x.handle)


def _refuse_hit(new: Any, kept: Any) -> None:
    """Zero and infinity are what code tests for to be safe, and not to recall."""
    pairs = [(a, b) for a, b in _pairs(new, kept) if _is_recorded(a)]
    if not pairs or current_context().is_tracing or any(_is_recorded(b) for _, b in pairs):
        return
    is_telling = False
    for a, b in pairs:
        is_listed = isinstance(b, list | tuple) and all(isinstance(x, float) for x in b)
        if not (is_listed or isinstance(b, Tensor | np.ndarray | np.inexact | float | complex)):
            return
        a, b = a.handle.numpy(), b.handle.numpy() if isinstance(b, Tensor) else np.asarray(b)
        if not (dtypes.is_inexact(b.dtype) and np.array_equal(a, b)):
            return
        is_telling = is_telling or bool(a[np.isfinite(a)].any())
    if is_telling:
        raise RecordedValueError(
            f"The code at {user_line()} finds a recorded value equal to one from before this call, as a cache does. "
            "What it kept from then has no gradient. Clear the cache, or make the object anew, before each call."
        )


def refuse_cache_hit(a: Any, b: Any) -> None:
    """For a comparison that is a cache's wherever its operands come from."""
    _refuse_hit(a, b)
    _refuse_hit(b, a)
