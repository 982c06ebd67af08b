"""What a call does to the Flax NNX models among its arguments. It is given copies, so that would else be lost."""

from __future__ import annotations

import weakref
from collections.abc import Container
from typing import Any

from jax.tree_util import keystr, tree_leaves_with_path

from unified_api.core.cell import StateCell
from unified_api.core.errors import FailedPreconditionError
from unified_api.pytrees.flax_objects import is_model, is_nnx, note_copies, owners
from unified_api.pytrees.structure import tree_flatten, tree_leaves

# The cells that count the draws of an `nnx.Rngs`.
draw_counters: weakref.WeakSet[StateCell] = weakref.WeakSet()


class ModelChanges:
    """Made before the function `name` is called on `arguments`, and asked afterwards."""

    def __init__(self, name: str, arguments: Any) -> None:
        self._name = name
        self.models = list(filter(is_model, tree_leaves(arguments, is_model)))
        note_copies(self.models)
        self._before = [tree_flatten(model) for model in self.models]

    def draw_counts(self) -> list[Any]:
        """The leaves that count the draws of an `nnx.Rngs`."""
        pairs = zip(tree_leaves(self.models), owners(self.models), strict=True)
        return [leaf for leaf, owner in pairs if is_nnx(owner.variable, "RngCount")]

    def replaced_leaves(self, result: Any) -> list[tuple[Any, Any, bool]]:
        """Each leaf that was replaced, what replaced it, and whether `result` has that. Raises for any other change."""
        if not self.models:
            return []
        returned = {id(x) for x in (*tree_leaves(result), *tree_leaves(result, is_model))}
        replaced: dict[tuple[int, int], tuple[Any, Any, bool]] = {}
        for model, (before, structure) in zip(self.models, self._before, strict=True):
            after, found = tree_flatten(model)
            if (found.treedef, found.sharing) == (structure.treedef, structure.sharing):
                pairs = zip(before, after, strict=True)
                replaced |= {(id(a), id(b)): (a, b, id(b) in returned) for a, b in pairs if a is not b}
            elif id(model) not in returned:
                raise self._restructured(model, structure.unflatten(before))
        return list(replaced.values())

    def require_kept(self, result: Any, kept: Container[int] = ()) -> None:
        """Raises unless each change is in `result`, or is to a leaf whose id is among `kept`."""
        for old, _, is_returned in self.replaced_leaves(result):
            if not is_returned and id(old) not in kept:
                raise FailedPreconditionError(
                    f"{self._name} replaces a value in its model, and that would be lost. Keep it in an nnx.Variable "
                    "of ua.variables(model) and write to that, as in `model.count[...] += 1`, or return the model."
                )

    def _restructured(self, model: Any, before: Any) -> Exception:
        paths = dict(tree_leaves_with_path(before))
        subject = f"the {type(model).__name__} that it is given"
        for path, _ in tree_leaves_with_path(model):
            if path not in paths:
                return FailedPreconditionError(
                    f"{self._name} adds {keystr(path)} to {subject}, and that would be lost. Take it out and return "
                    "it, as with nnx.pop(model, nnx.Intermediate); or make it before ua.variables(model); or return "
                    "the model."
                )
        return FailedPreconditionError(
            f"{self._name} changes an attribute of {subject}, as eval() does, and that would be lost. Change it "
            "before the call, or on an nnx.clone(model), or return the model."
        )
