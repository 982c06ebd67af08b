"""Flattening as JAX does it, except that dicts come back in their own order, and shared Flax objects shared.

The leaves are in JAX's order, with keys sorted, so two trees that differ only in the order of keys still pair up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from types import GeneratorType
from typing import Any, NamedTuple

import jax
import numpy as np

from unified_api.core.errors import bad_value
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable
from unified_api.pytrees import flax_objects
from unified_api.pytrees.flax_objects import Sharing

_SORTED_BY_JAX = frozenset({dict, defaultdict})
LEAF_TYPES = frozenset({Tensor, Variable, np.ndarray, float, int, bool, str})
# JAX warns of an iterable leaf, unless it is told that this is one.
_STOPS = LEAF_TYPES | {GeneratorType, type({}.keys()), type({}.values()), type({}.items())}
# JAX does not publish the type of a tree's structure in a form that mypy can read.
_flatten: Callable[..., tuple[list[Any], Any]] = jax.tree_util.default_registry.flatten
# A third of the time that the constructor takes.
_new = tuple.__new__
# `isinstance` recurses into nested tuples, so with this one it tells whether the stack has room for 40 more calls.
_NESTED_TUPLES: Any = ()
for _ in range(40):
    _NESTED_TUPLES = (_NESTED_TUPLES,)


class Structure(NamedTuple):
    treedef: Any
    # The keys of each dict that has several, in the order in which flattening meets the dicts.
    orders: tuple[tuple[Any, ...], ...]
    has_models: bool = False
    # None unless a Flax NNX object is at several places.
    sharing: Sharing | None = None

    def is_sorted(self) -> bool:
        """Whether the leaves are in the order in which Python would meet them."""
        return all(list(order) == sorted(order) for order in self.orders)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """An object that is at several places gets the leaves of the first."""
        treedef, orders, _, sharing = self
        if not orders and sharing is None:
            return treedef.unflatten(leaves)
        leaves = leaves if type(leaves) is list else list(leaves)
        tree = treedef.unflatten(leaves) if sharing is None else sharing.unflatten(leaves)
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
    orders: list[tuple[Any, ...]] = []
    others: list[Any] = []
    is_too_deep = False

    def stops_at(node: Any) -> bool:
        nonlocal is_too_deep
        kind = type(node)
        if kind in _STOPS or is_too_deep or (is_leaf is not None and is_leaf(node)):
            return True
        if kind in _SORTED_BY_JAX:
            if len(node) > 1:
                orders.append(tuple(node))
        elif kind is not tuple and kind is not list and node is not None:
            others.append(node)
        # A RecursionError that passes through JAX's flattening leaves the process with no stack for later calls.
        try:
            return isinstance(node, _NESTED_TUPLES)
        except RecursionError:
            is_too_deep = True
            return True

    leaves, treedef = _flatten(tree, stops_at)
    has_models = bool(others) and flax_objects.has_models(others)
    if is_too_deep:
        remedy = "Pass the state that nnx.split(model) gives" if has_models else "Break the cycle, or flatten it"
        raise bad_value(f"a pytree holds itself, or is nested deeper than Python's recursion limit. {remedy}.")
    if not has_models:
        return leaves, _new(Structure, (treedef, tuple(orders), False, None))
    flax_objects.require_pytrees(leaves)
    flax_objects.note_models(others)
    return leaves, Structure(treedef, tuple(orders), True, flax_objects.sharing_in(tree, others, is_leaf))


def tree_leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = tree_flatten(tree)
    return structure.unflatten([function(leaf) for leaf in leaves])
