"""Pytrees of tensors, and model trees of variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr, tree_flatten_with_path, tree_leaves

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.errors import InvalidArgumentError, bad_type, bad_value
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable, assignable, cell_of
from unified_api.pytrees.structure import Structure, treedef_of
from unified_api.pytrees.structure import tree_flatten as tree_flatten
from unified_api.pytrees.structure import tree_map as tree_map

_ARRAYS = (Tensor, np.ndarray, np.generic, jax.Array)
_NUMERIC = (*_ARRAYS, int, float, complex)
LAZY_SEQUENCES = (MappingView, Iterator)


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, _ARRAYS)


def is_numeric(leaf: Any) -> bool:
    """An array or a Python number."""
    return isinstance(leaf, _NUMERIC)


def is_foreign_array(leaf: Any) -> bool:
    """Another library's array, such as a pandas Series."""
    return hasattr(type(leaf), "__array__") and not isinstance(leaf, _ARRAYS)


def listed(tree: Any) -> Any:
    """The tree with a list for each `dict.values()` or generator in it, which JAX would take for a leaf."""
    if not any(map(_is_lazy, tree_leaves(tree, _is_lazy))):
        return tree
    if _is_lazy(tree):
        return [listed(item) for item in tree]
    leaves, structure = tree_flatten(tree, _is_lazy)
    return structure.unflatten([listed(leaf) if _is_lazy(leaf) else leaf for leaf in leaves])


def _is_lazy(node: Any) -> bool:
    return not isinstance(node, Tensor) and isinstance(node, LAZY_SEQUENCES)


def leaves_like(template: Any, tree: Any, name: str, template_name: str) -> list[Any]:
    """What `tree` has at the place of each leaf of `template`, be it None or a list of numbers."""
    if isinstance(template, list | tuple) and type(tree) in (list, tuple) and type(template) in (list, tuple):
        tree = type(template)(tree)
    try:
        leaves: list[Any] = treedef_of(template).flatten_up_to(tree)
    except (ValueError, TypeError):
        try:
            # A node may be rebuilt as a plainer one, as `Hyperparameters` is.
            plain, other = jax.tree.map(lambda leaf: leaf, (template, tree))
            leaves = treedef_of(plain).flatten_up_to(other)
        except (ValueError, TypeError) as error:
            raise bad_value(f"{name} must have the structure of {template_name}: {error}") from None
    return leaves


class Skeleton:
    """A pytree without the leaves that were picked out of it."""

    def __init__(self, structure: Structure, leaves: Sequence[Any], picked: Sequence[bool]) -> None:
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
        """Equal for skeletons of one structure, one order of dict keys, and equal static leaves."""
        return (self.structure, *[None if leaf is None else key_of_leaf(leaf) for leaf in self._leaves])

    def matches(self, other: Skeleton) -> bool:
        """Whether the two are equal but for the order of dict keys."""
        return bool(self.structure.treedef == other.structure.treedef and self._leaves == other._leaves)


def pick(tree: Any, wanted: Any = is_array) -> tuple[list[Any], Skeleton]:
    """The leaves for which `wanted` holds, and the rest of the tree."""
    leaves, structure = tree_flatten(tree)
    picked = [wanted(leaf) for leaf in leaves]
    skeleton = Skeleton(structure, leaves, picked)
    return skeleton.pick(leaves), skeleton


def variables(tree: Any, trainable: bool = True) -> Any:
    """`tree` with each array made a variable, named by its path. The floating ones are `trainable`.

    >>> ua.variables({"layer": {"w": np.ones(2, np.float32)}, "activation": "relu"})
    {'layer': {'w': Variable([1., 1.], dtype=float32, name='layer/w')}, 'activation': 'relu'}
    """

    def convert(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, Variable) or not is_array(leaf):
            return leaf
        name = keystr(path, simple=True, separator="/") or None
        return Variable(leaf, trainable and dtypes.is_inexact(leaf.dtype), name=name)

    return tree_flatten(tree)[1].unflatten([convert(*pair) for pair in tree_flatten_with_path(tree)[0]])


def assign(tree: Any, values: Any) -> None:
    """Assigns each variable in `tree` what `values` has in its place, or nothing if that is None.

    All the variables change or none does, whether a value does not fit or the call is interrupted.

    >>> model = ua.variables({"w": ua.ones(2), "b": ua.ones(())})
    >>> ua.assign(model, {"w": [3, 4], "b": None})
    >>> model["w"].tolist()
    [3.0, 4.0]
    """
    tree, updates = listed(tree), {}
    given = leaves_like(tree, listed(values), "the values", "the variables")
    for (path, leaf), value in zip(tree_flatten_with_path(tree)[0], given, strict=True):
        if value is None or value is leaf or not is_array(leaf):
            continue
        if not isinstance(leaf, Variable):
            raise bad_type(f"tree{keystr(path)} is not a variable; make the tree with ua.variables.")
        try:
            updates[cell_of(leaf)] = assignable(leaf, value)
        except InvalidArgumentError as error:
            error.add_note(f"That variable is tree{keystr(path)}.")
            raise
    current_context().assign_all(list(updates), list(updates.values()))


def unwrap(tree: Any) -> Any:
    """`tree` with each tensor and variable replaced by its value, as a JAX array.

    >>> ua.unwrap({"w": ua.Variable([1.0, 2.0])})
    {'w': Array([1., 2.], dtype=float32)}
    """
    return tree_map(lambda leaf: leaf.jax() if isinstance(leaf, Tensor) else leaf, tree)
