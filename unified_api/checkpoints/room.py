"""Makes room in a tree for saved values that it has no leaf for yet, and finds those that would be dropped."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unified_api.checkpoints.names import STATE_HOLDERS, holds_value, path_name, walk
from unified_api.checkpoints.source import TensorInfo
from unified_api.interop.optimizer import Optimizer, state_of
from unified_api.interop.optimizer_state import OptimizerState, Path
from unified_api.ops.convert import asarray
from unified_api.ops.variable import Variable
from unified_api.pytrees.trees import tree_flatten, tree_leaves

_NUMBERS = {np.bool_: False, np.integer: 0, np.floating: 0.0, np.complexfloating: 0j}


def with_longer_lists(tree: Any, saved: Mapping[str, TensorInfo]) -> Any:
    """The tree with each list of numbers, such as a history of losses, as long as the one that was saved."""

    def grown(keys: Path, node: Any) -> Any:
        if not _is_list_of_numbers(node):
            return node
        names = (path_name((*keys, at)) for at in itertools.count(len(node)))
        more = [_number_like(saved[name]) for name in itertools.takewhile(saved.__contains__, names)]
        return node + more if more and None not in more else node

    nodes, structure = tree_flatten(tree, _is_list_of_numbers)
    longer = list(itertools.starmap(grown, jax.tree_util.tree_leaves_with_path(tree, _is_list_of_numbers)))
    return tree if all(a is b for a, b in zip(nodes, longer, strict=True)) else structure.unflatten(longer)


def _is_list_of_numbers(node: Any) -> bool:
    return type(node) is list and all(isinstance(item, int | float | complex | np.number) for item in node)


def _number_like(saved: TensorInfo) -> Any:
    zeros = [zero for kind, zero in _NUMBERS.items() if jnp.issubdtype(saved.dtype, kind)]
    return zeros[0] if zeros and saved.shape == () else None


def state_to_thaw(tree: Any, unused: Collection[str]) -> dict[str, tuple[OptimizerState, Path, Variable]]:
    """By name, a new variable for the saved state of each weight that an optimiser has not trained yet."""
    found = {}
    for keys, leaf in walk(tree):
        if isinstance(leaf, Optimizer) and any(_is_within(name, path_name(keys)) for name in unused):
            for path, like in state_of(leaf).missing().items():
                if (name := path_name((*keys, *path))) in unused:
                    zeros = asarray(_zeros(like))
                    found[name] = state_of(leaf), path, Variable(zeros, False, name=path_name(path))
    return found


def _zeros(like: Any) -> Any:
    return (np if isinstance(like.dtype, np.dtype) else jnp).zeros(like.shape, like.dtype)


def dropped(tree: Any, unused: Collection[str]) -> list[str]:
    """For each place that the tree has but leaves empty, a line about what was saved there."""
    first_within: dict[str, str] = {}
    for name in unused:
        for place in itertools.accumulate(name.split("/"), "{}/{}".format):
            first_within.setdefault(place, name)
    lines = []

    def visit(keys: Path, node: Any) -> None:
        children, treedef = jax.tree_util.tree_flatten_with_path(node, lambda part: part is not node)
        place = path_name(keys)
        if jax.tree_util.treedef_is_leaf(treedef):
            if place in first_within and not holds_value(node) and not isinstance(node, STATE_HOLDERS):
                lines.append(f"{place!r}: the tree has {node!r}, the checkpoint has {first_within[place]!r}")
            return
        # A model may take the first layers of a deeper one; a list without arrays is a record.
        if type(node) in (list, tuple) and (after := path_name((*keys, len(node)))) in first_within:  # noqa: SIM102
            if not any(hasattr(leaf, "shape") for leaf in tree_leaves(node)):
                lines.append(f"{place!r}: the tree has {len(node)} items, the checkpoint also {first_within[after]!r}")
        for at, (path, child) in enumerate(children):
            # An item of a list cannot be left out, so `{}` keeps its place for the later ones.
            if not (type(node) is list and type(child) is dict and not child and any(map(_has_leaves, node[at:]))):
                visit((*keys, *path), child)

    if first_within:
        visit((), tree)
    return lines


def _has_leaves(tree: Any) -> bool:
    return bool(tree_leaves(tree))


def _is_within(name: str, place: str) -> bool:
    return not place or name.startswith(place + "/")
