"""Pytrees of tensors, and model trees of variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr, tree_flatten_with_path, tree_map, tree_map_with_path

from unified_api.core import dtypes
from unified_api.core.errors import InvalidArgumentError, bad_type, bad_value
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable

# JAX does not publish the type of a tree's structure in a form that mypy can read.
tree_flatten: Callable[[Any], tuple[list[Any], Any]] = jax.tree_util.tree_flatten
_ARRAYS = (Tensor, np.ndarray, np.generic, jax.Array)


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, _ARRAYS)


def is_numeric(leaf: Any) -> bool:
    """An array or a Python number."""
    return isinstance(leaf, (*_ARRAYS, int, float, complex))


def leaves_like(template: Any, tree: Any, name: str, template_name: str) -> list[Any]:
    """What `tree` has at the place of each leaf of `template`, be it None or a list of numbers."""
    if isinstance(template, list | tuple) and type(tree) in (list, tuple) and type(template) in (list, tuple):
        tree = type(template)(tree)
    try:
        leaves: list[Any] = tree_flatten(template)[1].flatten_up_to(tree)
    except (ValueError, TypeError) as error:
        raise bad_value(f"{name} must have the structure of {template_name}: {error}") from None
    return leaves


class Skeleton:
    """A pytree without the leaves that were picked out of it."""

    def __init__(self, structure: Any, leaves: Sequence[Any], picked: Sequence[bool]) -> None:
        self.structure = structure
        self._places = [place for place, is_picked in enumerate(picked) if is_picked]
        self._leaves = [None if is_picked else leaf for leaf, is_picked in zip(leaves, picked, strict=True)]

    def fill(self, values: Iterable[Any], *, keep_rest: bool = True) -> Any:
        """The tree with `values` for the picked leaves; for the others, what they were or else None."""
        if len(self._places) == len(self._leaves):
            return self.structure.unflatten(values)
        leaves = self._leaves.copy() if keep_rest else [None] * len(self._leaves)
        for place, value in zip(self._places, values, strict=True):
            leaves[place] = value
        return self.structure.unflatten(leaves)

    def pick(self, leaves: Sequence[Any]) -> list[Any]:
        """Of one item per leaf, those at the picked places."""
        return [leaves[place] for place in self._places]

    def key(self, key_of_leaf: Callable[[Any], Any] = lambda leaf: leaf) -> tuple[Any, ...]:
        """Equal for skeletons of one structure and equal static leaves."""
        return (self.structure, *[None if leaf is None else key_of_leaf(leaf) for leaf in self._leaves])


def pick(tree: Any, wanted: Any = is_array) -> tuple[list[Any], Skeleton]:
    """The leaves for which `wanted` holds, and the rest of the tree."""
    leaves, structure = tree_flatten(tree)
    picked = [wanted(leaf) for leaf in leaves]
    skeleton = Skeleton(structure, leaves, picked)
    return skeleton.pick(leaves), skeleton


def variables(tree: Any, trainable: bool = True) -> Any:
    """The tree with each array made a variable, named by its path. Only floating ones are trainable."""

    def convert(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, Variable) or not is_array(leaf):
            return leaf
        name = keystr(path, simple=True, separator="/") or None
        return Variable(leaf, trainable and dtypes.is_inexact(leaf.dtype), name=name)

    return tree_map_with_path(convert, tree)


def assign(tree: Any, values: Any) -> None:
    """Assigns each variable in `tree` what `values` has in its place, or nothing if that is None.

    If any value does not fit, no variable changes.
    """
    updates = []
    given = leaves_like(tree, values, "the values", "the variables")
    for (path, leaf), value in zip(tree_flatten_with_path(tree)[0], given, strict=True):
        if value is None or value is leaf or not is_array(leaf):
            continue
        if not isinstance(leaf, Variable):
            raise bad_type(f"tree{keystr(path)} is not a variable; make the tree with ua.variables.")
        try:
            updates.append((leaf, leaf._assignable(value)))
        except InvalidArgumentError as error:
            error.add_note(f"That variable is tree{keystr(path)}.")
            raise
    for variable, handle in updates:
        variable.assign(Tensor(handle))


def unwrap(tree: Any) -> Any:
    """The tree with each tensor and variable replaced by its value, as a JAX array."""
    return tree_map(lambda leaf: leaf.jax() if isinstance(leaf, Tensor) else leaf, tree)
