"""The `hyperparams` dict of an Optax state, made to assign to its variables."""

from __future__ import annotations

from typing import Any, Self

import jax

from unified_api.ops.variable import Variable


@jax.tree_util.register_pytree_with_keys_class
class Hyperparameters(dict[str, Any]):
    """Optax says to put a new number in this dict. A compiled step reads the variable, so the number goes there."""

    def __setitem__(self, name: str, value: Any) -> None:
        held = self.get(name)
        if isinstance(held, Variable) and not isinstance(value, Variable):
            held.assign(value)
        else:
            super().__setitem__(name, value)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __ior__(self, other: Any) -> Self:  # type: ignore[override, misc]
        self.update(other)
        return self

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        names = tuple(sorted(self))
        return [(jax.tree_util.DictKey(name), self[name]) for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Any) -> dict[str, Any]:
        """A tree that is made from this one is Optax's own kind again."""
        return dict(zip(names, values, strict=True))


def with_assigning_dicts(state: Any) -> Any:
    def has_dict(node: Any) -> bool:
        return isinstance(node, tuple) and type(getattr(node, "hyperparams", None)) is dict

    def converted(node: Any) -> Any:
        if not has_dict(node):
            return node
        inner = type(node)(*map(with_assigning_dicts, node))
        return inner._replace(hyperparams=Hyperparameters(node.hyperparams))

    has_any = any(map(has_dict, jax.tree.leaves(state, has_dict)))
    return jax.tree.map(converted, state, is_leaf=has_dict) if has_any else state
