"""An optimiser's weights, and Optax's state for them as variables."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.tree_util import keystr, tree_leaves_with_path

from unified_api.autodiff.pauses import stop_recording
from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.errors import UnimplementedError, bad_type, bad_value
from unified_api.interop.jax_functions import from_jax
from unified_api.ops.autocasting import without_autocast
from unified_api.ops.variable import Variable, cell_of
from unified_api.pytrees import trees
from unified_api.pytrees.hyperparameters import with_assigning_dicts

Path: TypeAlias = tuple[Any, ...]


class Weights:
    """The floating variables of a tree, as it was when the optimiser was made."""

    def __init__(self, tree: Any) -> None:
        self._leaves, structure = trees.tree_flatten(tree)
        # Optax must see a shared weight once, so the tree is rebuilt with None at its later places.
        self._structure = structure._replace(sharing=None)
        self.all: list[Variable] = list(dict.fromkeys(filter(_is_weight, self._leaves)))

    @property
    def cells(self) -> Iterator[StateCell]:
        return map(cell_of, self.all)

    def skeleton_of(self, chosen: Collection[Variable]) -> trees.Skeleton:
        """The tree, open at the first place of each of these."""
        waiting, picked = set(map(id, chosen)), []
        for leaf in self._leaves:
            picked.append(id(leaf) in waiting)
            waiting.discard(id(leaf))
        return trees.Skeleton(self._structure, self._leaves, picked)

    def places(self, leaves: Sequence[Any], cells: Sequence[StateCell]) -> list[list[int]]:
        """For each of `cells`, where its variable is among `leaves`."""
        found: dict[StateCell, list[int]] = {cell: [] for cell in cells}
        for at, leaf in enumerate(leaves):
            if _is_weight(leaf) and leaf.trainable:
                if cell_of(leaf) not in found:
                    raise bad_value(f"the {cell_of(leaf)} is not one of this optimiser's; give it to the constructor.")
                found[cell_of(leaf)].append(at)
        return list(found.values())


class OptimizerState:
    """`tree` has state for each weight that has been trainable.

    Which parts of it belong to which weights is Optax's to say: they are what `init` makes when given only those.
    """

    tree: Any = None

    def __init__(self, transform: Any, weights: Weights) -> None:
        self._transform, self._weights = transform, weights
        self._admitted: list[Variable] = []
        # From a checkpoint, the state of weights that have not been trainable here yet.
        self.waiting: dict[Path, Variable] = {}
        self._admit([weight for weight in weights.all if weight.trainable])

    def _init(self, weights: Sequence[Variable]) -> Any:
        """A JAX function from the values of these weights to their first state."""
        skeleton = self._weights.skeleton_of(weights)

        def init(values: list[Any]) -> Any:
            state = self._transform.init(skeleton.fill(values, keep_rest=False))
            return trees.tree_map(lambda x: jnp.asarray(x) if trees.is_numeric(x) else x, state)

        return init

    def layout(self, weights: Sequence[Variable]) -> Any:
        """The state for these weights alone, with a `ShapeDtypeStruct` for each array."""
        init, skeletons = self._init(weights), []

        def arrays(values: list[Any]) -> list[Any]:
            found, skeleton = trees.pick(init(values))
            skeletons.append(skeleton)
            return found

        is_wide = any(dtypes.is_wide(dtype) for dtype in (dtypes.default_float(), *[w.dtype for w in weights]))
        with jax.enable_x64(is_wide or jax.enable_x64.value):
            shapes = jax.eval_shape(arrays, [jax.ShapeDtypeStruct(w.shape, w.dtype) for w in weights])
        return skeletons[0].fill(shapes)

    @without_autocast
    def _admit(self, weights: Sequence[Variable]) -> None:
        """Makes state for those that have none, and keeps that of the others."""
        wanted = {*self._admitted, *weights}
        admitted = [weight for weight in self._weights.all if weight in wanted]
        with stop_recording():
            fresh = trees.variables(from_jax(self._init(admitted))(admitted), trainable=False)
        known = self.waiting | dict(tree_leaves_with_path(self.tree))
        leaves = {
            path: _fitting(path, known[path], leaf) if path in known and isinstance(leaf, Variable) else leaf
            for path, leaf in tree_leaves_with_path(fresh)
        }
        tree = with_assigning_dicts(trees.tree_flatten(fresh)[1].unflatten(leaves.values()))
        waiting = {path: variable for path, variable in self.waiting.items() if path not in leaves}
        # One call, so that no interrupt parts them.
        vars(self).update(_admitted=admitted, tree=tree, waiting=waiting)

    def part_for(self, weights: Sequence[Variable]) -> tuple[list[Variable], trees.Skeleton]:
        """The variables of the state that Optax has for these weights alone, and the rest of that state."""
        if not {*weights} <= {*self._admitted}:
            self._admit(weights)
        held = dict(tree_leaves_with_path(self.tree))
        for path, leaf in held.items():
            if trees.is_array(leaf) and not isinstance(leaf, Variable):
                raise bad_type(f"state{keystr(path)} is not a variable any more; change it with ua.assign.")
        part = self.tree
        if len(weights) < len(self._admitted):
            layout = self.layout(weights)
            part = trees.tree_flatten(layout)[1].unflatten(
                [
                    _fitting(path, held.get(path), leaf) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf
                    for path, leaf in tree_leaves_with_path(layout)
                ]
            )
        return trees.pick(part, lambda leaf: isinstance(leaf, Variable))

    def missing(self) -> dict[Path, jax.ShapeDtypeStruct]:
        """What the state would gain if every weight were thawed."""
        if len(self._admitted) == len(self._weights.all):
            return {}
        known = self.waiting | dict(tree_leaves_with_path(self.tree))
        leaves = tree_leaves_with_path(self.layout(self._weights.all))
        return {path: leaf for path, leaf in leaves if isinstance(leaf, jax.ShapeDtypeStruct) and path not in known}


def _fitting(path: Path, held: Any, wanted: Any) -> Any:
    if not isinstance(held, Variable) or held.shape != wanted.shape:
        raise UnimplementedError(
            f"state{keystr(path)} is of all the weights together, as with optax.flatten, so none of them can be frozen "
            "or thawed by itself. Make a new Optimizer for those that are trainable now."
        )
    return held


def _is_weight(leaf: Any) -> bool:
    return isinstance(leaf, Variable) and cell_of(leaf).spec.is_inexact
