"""Which leaves of a pytree are saved, and under which names. The names are part of the frozen format."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

from unified_api.checkpoints.left_out import check_static_leaf, warn_of_hidden_variables
from unified_api.core.errors import bad_value
from unified_api.interop.optimizer import Optimizer
from unified_api.ops.random import Generator
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable

_ARRAYS = (Tensor, jax.Array, np.ndarray)
_STATE_HOLDERS = (Generator, Optimizer)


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
    found = list(_walk(tree, ()))
    saved = {id(leaf) for _, leaf in found if isinstance(leaf, (Variable, *_STATE_HOLDERS))}
    for keys, leaf in found:
        name = path_name(keys)
        if isinstance(leaf, _STATE_HOLDERS):
            continue
        if not _holds_value(leaf):
            check_static_leaf(name, leaf, saved)
        elif name in leaves:
            first, second = jax.tree_util.keystr(paths[name]), jax.tree_util.keystr(keys)
            raise bad_value(f"tree{first} and tree{second} would both be named {name!r}; rename one of them")
        else:
            leaves[name], paths[name] = leaf, keys
    if not leaves:
        raise bad_value(f"the tree, a {type(tree).__name__}, holds no variables, arrays or numbers")
    warn_of_hidden_variables(tree, saved)
    return leaves


def _walk(tree: object, prefix: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for keys, leaf in jax.tree_util.tree_leaves_with_path(tree):
        yield (*prefix, *keys), leaf
        if isinstance(leaf, _STATE_HOLDERS):
            yield from _walk(leaf.state, (*prefix, *keys))


def _holds_value(leaf: object) -> bool:
    if isinstance(leaf, str | bytes | np.ma.MaskedArray):
        return False
    return isinstance(leaf, (*_ARRAYS, jax.ShapeDtypeStruct, np.generic, int, float, complex))
