"""Which leaves of a pytree are saved, and under which names. The names are part of the frozen format."""

from __future__ import annotations

import inspect
import random
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

from unified_api.core.errors import bad_type, bad_value
from unified_api.interop.optimizer import Optimizer
from unified_api.ops.random import Generator
from unified_api.ops.tensor import Tensor

_ARRAYS = (Tensor, jax.Array, np.ndarray)
_STATE_HOLDERS = (Generator, Optimizer)
_FOREIGN_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# How many plain objects deep to look for arrays that a save would lose.
_SEARCH_DEPTH = 4


def path_name(keys: tuple[Any, ...]) -> str:
    # Not JAX's keystr, whose spelling is free to change.
    return "/".join(_key_name(key) for key in keys)


def _key_name(key: object) -> str:
    if isinstance(key, DictKey | FlattenedIndexKey):
        return str(key.key)
    if isinstance(key, SequenceKey):
        return str(key.idx)
    if isinstance(key, GetAttrKey):
        return str(key.name)
    return str(key)


def named_leaves(tree: object) -> dict[str, Any]:
    """The leaves that hold values, with optimizers and generators opened up into their variables."""
    leaves: dict[str, Any] = {}
    paths: dict[str, tuple[Any, ...]] = {}
    for keys, leaf in _walk(tree, ()):
        name = path_name(keys)
        if not _holds_value(leaf):
            _check_static(name, leaf)
        elif name in leaves:
            first, second = jax.tree_util.keystr(paths[name]), jax.tree_util.keystr(keys)
            raise bad_value(f"tree{first} and tree{second} would both be named {name!r}; rename one of them")
        else:
            leaves[name], paths[name] = leaf, keys
    if not leaves:
        raise bad_value(f"the tree, a {type(tree).__name__}, holds no variables, arrays or numbers")
    return leaves


def _walk(tree: object, prefix: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for keys, leaf in jax.tree_util.tree_leaves_with_path(tree):
        if isinstance(leaf, _STATE_HOLDERS):
            yield from _walk(leaf.state, (*prefix, *keys))
        else:
            yield (*prefix, *keys), leaf


def _holds_value(leaf: object) -> bool:
    if isinstance(leaf, str | bytes | np.ma.MaskedArray):
        return False
    return isinstance(leaf, (*_ARRAYS, jax.ShapeDtypeStruct, np.generic, int, float, complex))


def _check_static(name: str, leaf: object) -> None:
    """Refuses a leaf that has state, since leaving it out would lose that state without a word."""
    if isinstance(leaf, str | bytes):
        return
    subject = f"{repr(name) if name else 'the tree'} is a {type(leaf).__module__}.{type(leaf).__qualname__}"
    if hasattr(type(leaf), "__array__"):
        raise bad_type(f"{subject}, which a checkpoint cannot hold; convert it to a plain NumPy array")
    if isinstance(leaf, _FOREIGN_GENERATORS):
        raise bad_type(f"{subject}, whose state a checkpoint cannot hold; use ua.random.Generator")
    if _hides_arrays(leaf, _SEARCH_DEPTH, set()):
        raise bad_type(
            f"{subject}, which holds arrays but is not a pytree; pass its variables in a dict, or register "
            "the class with jax.tree_util"
        )


def _hides_arrays(value: Any, depth: int, seen: set[int]) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject  # A Mesh keeps its devices in an array.
    if isinstance(value, _ARRAYS + _STATE_HOLDERS):
        return True
    is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    if depth == 0 or id(value) in seen or is_code or hasattr(value, "__wrapped__"):
        return False
    seen.add(id(value))
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple | set | frozenset):
        parts = list(value)
    else:
        slots = [getattr(value, slot, None) for slot in getattr(value, "__slots__", ())]
        parts = [*getattr(value, "__dict__", {}).values(), *slots]
        depth -= 1
    return any(_hides_arrays(part, depth, seen) for part in parts)
