"""Flattening as JAX does it, except that dicts come back in their own order.

The leaves are in JAX's order, with keys sorted, so two trees that differ only in the order of keys still pair up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax

_SORTED_BY_JAX = frozenset({dict, defaultdict})
# JAX does not publish the type of a tree's structure in a form that mypy can read.
_flatten: Callable[..., tuple[list[Any], Any]] = jax.tree_util.default_registry.flatten
treedef_of: Callable[[Any], Any] = jax.tree_util.tree_structure
# A third of the time that the constructor takes.
_new = tuple.__new__


class Structure(NamedTuple):
    treedef: Any
    # The keys of each dict that has several, in the order in which flattening meets the dicts.
    orders: tuple[tuple[Any, ...], ...]

    def is_sorted(self) -> bool:
        """Whether the leaves are in the order in which Python would meet them."""
        return all(list(order) == sorted(order) for order in self.orders)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        treedef, orders = self
        if not orders:
            return treedef.unflatten(leaves)
        leaves = leaves if type(leaves) is list else list(leaves)
        tree = treedef.unflatten(leaves)
        if type(tree) is dict and len(orders) == 1 < len(tree):
            return dict.fromkeys(orders[0]) | tree
        nodes: list[Any] = []
        _flatten(tree, nodes.append)
        if len(nodes) > treedef.num_nodes:
            # Some leaves are trees themselves, and their dicts are not ours to touch.
            given, nodes = set(map(id, leaves)), []
            _flatten(tree, lambda node: True if id(node) in given else nodes.append(node))
        dicts = [node for node in nodes if type(node) in _SORTED_BY_JAX and len(node) > 1]
        for made, order in zip(dicts, orders, strict=False):
            for key in order:
                if key in made:
                    made[key] = made.pop(key)
        return tree


def tree_flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    nodes: list[Any] = []
    # As `is_leaf`, a built-in method is shown every node, and no Python runs.
    note: Callable[[Any], Any] = nodes.append
    leaves, treedef = _flatten(tree, note if is_leaf is None else lambda node: is_leaf(node) or note(node))
    orders = []
    for node in nodes:
        if type(node) in _SORTED_BY_JAX and len(node) > 1:
            orders.append(tuple(node))
    return leaves, _new(Structure, (treedef, tuple(orders)))


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = tree_flatten(tree)
    return structure.unflatten([function(leaf) for leaf in leaves])
