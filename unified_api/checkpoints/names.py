"""Which leaves of a pytree are saved, and under which names. The names are part of the frozen format."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from unified_api.checkpoints.left_out import check_static_leaf, refuse_hidden_state
from unified_api.core.errors import bad_value
from unified_api.interop.optimizer import Optimizer, scale_state_of, state_of
from unified_api.ops.random import Generator
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable
from unified_api.pytrees.trees import plain_key, tree_flatten

_ARRAYS = (Tensor, jax.Array, np.ndarray)
STATE_HOLDERS = (Generator, Optimizer)


def path_name(keys: tuple[Any, ...]) -> str:
    # Not JAX's keystr, whose spelling is free to change.
    return "/".join(str(plain_key(key)) for key in keys)


def named_leaves(tree: object) -> dict[str, Any]:
    """The leaves that hold values, with optimizers and generators opened up into their variables."""
    leaves: dict[str, Any] = {}
    paths: dict[str, tuple[Any, ...]] = {}
    tree_flatten(tree)  # refuses a cycle
    found = list(walk(tree))
    saved = {id(leaf) for _, leaf in found if isinstance(leaf, (Variable, *STATE_HOLDERS))}
    for keys, leaf in found:
        name = path_name(keys)
        if isinstance(leaf, STATE_HOLDERS):
            continue
        if not holds_value(leaf):
            check_static_leaf(name, leaf, saved)
        elif name in leaves:
            first, second = jax.tree_util.keystr(paths[name]), jax.tree_util.keystr(keys)
            raise bad_value(f"tree{first} and tree{second} would both be named {name!r}; rename one of them")
        else:
            leaves[name], paths[name] = leaf, keys
    refuse_hidden_state(tree, saved)
    return leaves


def walk(tree: object, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf with its path, and after an optimizer or a generator, what it holds."""
    for keys, leaf in jax.tree_util.tree_leaves_with_path(tree):
        path = (*prefix, *keys)
        yield path, leaf
        if isinstance(leaf, STATE_HOLDERS):
            yield from walk(leaf.state, path)
        if isinstance(leaf, Optimizer):
            yield from (((*path, *inner), variable) for inner, variable in state_of(leaf).waiting.items())
            yield from walk({"loss_scale": scale_state_of(leaf)}, path)


def holds_value(leaf: object) -> bool:
    if isinstance(leaf, str | bytes | np.ma.MaskedArray):
        return False
    return isinstance(leaf, (*_ARRAYS, jax.ShapeDtypeStruct, np.generic, int, float, complex))
