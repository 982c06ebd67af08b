"""Pytrees of tensors, and model trees of variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey, keystr, tree_flatten_with_path

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import current_context
from unified_api.core.errors import InvalidArgumentError, bad_type, bad_value
from unified_api.core.handle import Handle
from unified_api.core.overwrites import clear_mark
from unified_api.ops.convert import asarray
from unified_api.ops.foreign_arrays import is_foreign_array
from unified_api.ops.tensor import Tensor, WideScalar
from unified_api.ops.variable import Variable, assignable, cell_of
from unified_api.pytrees.flax_objects import Owner, loaded_nnx, owners
from unified_api.pytrees.structure import Structure
from unified_api.pytrees.structure import tree_flatten as tree_flatten
from unified_api.pytrees.structure import tree_leaves as tree_leaves
from unified_api.pytrees.structure import tree_map as tree_map
from unified_api.pytrees.tied import require_equal

_ARRAYS = (Tensor, np.ndarray, np.generic, jax.Array)
_NUMERIC = (int, float, complex, *_ARRAYS)
_LEAF_TYPES = frozenset({Tensor, WideScalar, np.ndarray, float})
LAZY_SEQUENCES = (MappingView, Iterator)
_TWO_VALUES = "The {} is at several places in the tree, and the values for those differ. Give None at all but one."


def is_array(leaf: Any) -> bool:
    """A tensor, a variable, or any library's array."""
    return isinstance(leaf, _ARRAYS) or is_foreign_array(leaf)


def is_numeric(leaf: Any) -> bool:
    """An array or a Python number."""
    return isinstance(leaf, _NUMERIC) or is_foreign_array(leaf)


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
    return paired_leaves(template, tree, name, template_name)[1]


def paired_leaves(template: Any, tree: Any, name: str, template_name: str) -> tuple[list[Any], list[Any]]:
    """The leaves of `template`, and `leaves_like` them."""
    if type(tree) in (list, tuple) and type(template) in (list, tuple):
        tree = type(template)(tree)
    leaves, structure = tree_flatten(template)
    try:
        return leaves, structure.treedef.flatten_up_to(tree)
    except (ValueError, TypeError):
        try:
            # A node may be rebuilt as a plainer one, as `Hyperparameters` is.
            plain, other = tree_map(lambda leaf: leaf, (template, tree))
            return leaves, tree_flatten(plain)[1].treedef.flatten_up_to(other)
        except (ValueError, TypeError) as error:
            raise bad_value(f"{name} must have the structure of {template_name}: {error}") from None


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
        return self.structure._replace(orders=()) == other.structure._replace(orders=()) and (
            self._leaves == other._leaves
        )


class _OneLeaf(Skeleton):
    """Most arguments and results are a single array, for which flattening would cost as much as several ops."""

    def fill(self, values: Iterable[Any], *, keep_rest: bool = True) -> Any:
        (value,) = values
        return value


_ONE_LEAF = _OneLeaf(tree_flatten(0)[1], [0], [True])


def pick(tree: Any, wanted: Any = is_array) -> tuple[list[Any], Skeleton]:
    """The leaves for which `wanted` holds, and the rest of the tree."""
    if type(tree) in _LEAF_TYPES and wanted(tree):
        return [tree], _ONE_LEAF
    leaves, structure = tree_flatten(tree)
    picked = [wanted(leaf) for leaf in leaves]
    skeleton = Skeleton(structure, leaves, picked)
    return skeleton.pick(leaves), skeleton


def pick_primals(tree: Any) -> tuple[list[Any], Skeleton]:
    """The leaves to differentiate by. A model's state, such as its batch statistics, stays in it to be updated."""
    if type(tree) in _LEAF_TYPES:
        return [tree], _ONE_LEAF
    leaves, structure = tree_flatten(tree)
    picked = list(map(is_numeric, leaves))
    if structure.has_models:
        for at, owner in enumerate(owners(tree)):
            if picked[at] and owner.is_in_model and owner.is_state:
                picked[at] = _is_floating(leaves[at]) and getattr(leaves[at], "trainable", True)
    skeleton = Skeleton(structure, leaves, picked)
    return skeleton.pick(leaves), skeleton


def _is_floating(leaf: Any) -> bool:
    return dtypes.is_inexact((leaf if isinstance(leaf, _ARRAYS) else asarray(leaf)).dtype)


def variables(tree: Any, trainable: Any = True) -> Any:
    """`tree` with each array, of any library, made a variable that is named by its path.

    Args:
        tree: A pytree. What a Flax NNX model shares stays shared.
        trainable: Which floating arrays are trained. True is all of them, but in NNX only each `nnx.Param`; False is
            none. A function `(path, value) -> bool` chooses, where `path` is a tuple of keys, indices and attribute
            names. So does any NNX filter, such as `nnx.LoRAParam`.

    >>> ua.variables({"layer": {"w": np.ones(2, np.float32)}, "activation": "relu"})
    {'layer': {'w': Variable([1., 1.], dtype=float32, name='layer/w')}, 'activation': 'relu'}
    >>> tuned = ua.variables({"body": np.ones(2), "head": np.ones(2)}, lambda path, value: "head" in path)
    >>> tuned["body"].trainable, tuned["head"].trainable
    (False, True)
    """
    structure, is_chosen = tree_flatten(tree)[1], _as_filter(trainable)

    def convert(path: Any, leaf: Any, owner: Owner) -> Any:
        # In an `nnx.Variable` a Python number is state too.
        if isinstance(leaf, Variable) or not (is_array(leaf) if owner.variable is None else is_numeric(leaf)):
            return leaf
        # PyTorch gives out no value that requires a gradient.
        value = leaf.detach() if is_foreign_array(leaf) and hasattr(leaf, "detach") else leaf
        variable = Variable(value, False, name=keystr(path, simple=True, separator="/") or None)
        variable.trainable = dtypes.is_inexact(variable.dtype) and is_chosen(path, leaf, owner)
        return variable

    found = zip(tree_flatten_with_path(tree)[0], owners(tree), strict=True)
    return structure.unflatten([convert(path, leaf, owner) for (path, leaf), owner in found])


def _as_filter(trainable: Any) -> Callable[[Any, Any, Owner], bool]:
    if trainable is None or isinstance(trainable, int | np.bool_):
        return lambda path, leaf, owner: bool(trainable) and not owner.is_state
    nnx = loaded_nnx()
    is_nnx_filter = nnx is not None and (trainable is ... or isinstance(trainable, str | list | tuple))
    if not (callable(trainable) or is_nnx_filter):
        raise bad_type(f"trainable must be a bool, a function (path, value) or an NNX filter; got {trainable!r}.")
    predicate = trainable if nnx is None else nnx.filterlib.to_predicate(trainable)

    def is_chosen(path: Any, leaf: Any, owner: Owner) -> bool:
        keys = tuple(map(plain_key, path))
        # To NNX's filters the variable is the value, and its path ends there.
        return bool(predicate(keys, leaf) if owner.variable is None else predicate(keys[:-1], owner.variable))

    return is_chosen


def plain_key(key: Any) -> Any:
    """One step of a path as a dict's key, an index or an attribute's name."""
    if isinstance(key, DictKey | FlattenedIndexKey):
        return key.key
    if isinstance(key, SequenceKey):
        return key.idx
    return key.name if isinstance(key, GetAttrKey) else key


def assign(tree: Any, values: Any) -> None:
    """Assigns each variable in `tree` what `values` has in its place, or nothing if that is None.

    All the variables change or none does, whether a value does not fit or the call is interrupted.

    >>> model = ua.variables({"w": ua.ones(2), "b": ua.ones(())})
    >>> ua.assign(model, {"w": [3, 4], "b": None})
    >>> model["w"].tolist()
    [3.0, 4.0]
    """
    tree = listed(tree)
    updates: dict[StateCell, Handle] = {}
    given = leaves_like(tree, listed(values), "the values", "the variables")
    for (path, leaf), value in zip(tree_flatten_with_path(tree)[0], given, strict=True):
        if value is None or value is leaf or not is_array(leaf):
            continue
        if not isinstance(leaf, Variable):
            raise bad_type(f"tree{keystr(path)} is not a variable; make the tree with ua.variables.")
        try:
            handle = assignable(leaf, value)
            if (first := updates.setdefault(cell_of(leaf), handle)) is not handle:
                require_equal(first, handle, _TWO_VALUES.format(cell_of(leaf)))
        except InvalidArgumentError as error:
            error.add_note(f"That variable is tree{keystr(path)}.")
            raise
    current_context().assign_all(list(updates), list(updates.values()))
    for cell in updates:
        clear_mark(current_context(), cell)


def unwrap(tree: Any) -> Any:
    """`tree` with each tensor and variable replaced by its value, as a JAX array.

    >>> ua.unwrap({"w": ua.Variable([1.0, 2.0])})
    {'w': Array([1., 2.], dtype=float32)}
    """
    return tree_map(lambda leaf: leaf.jax() if isinstance(leaf, Tensor) else leaf, tree)
