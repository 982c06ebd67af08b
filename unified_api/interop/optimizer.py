"""An Optax optimiser that updates variables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from jax.tree_util import tree_leaves, tree_map

from unified_api.autodiff.pauses import stop_recording
from unified_api.core.errors import bad_type, bad_value
from unified_api.interop.jax_functions import from_jax
from unified_api.ops.convert import asarray, to_handle
from unified_api.ops.creation import zeros
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import Variable, cell_of
from unified_api.pytrees import trees


class Optimizer:
    """Updates the trainable variables of a pytree by an Optax transformation, on either backend.

    `state` is Optax's state with variables for its arrays, so that it can be saved in a checkpoint.
    """

    def __init__(self, optax_transform: Any, variables: Any) -> None:
        if not (hasattr(optax_transform, "init") and hasattr(optax_transform, "update")):
            raise bad_type(f"expected an Optax transformation, such as optax.adam(1e-3); got {optax_transform!r}.")
        self._tree = variables
        self._variables, self._skeleton = trees.pick(variables, _is_trainable)
        if not self._variables:
            raise bad_value("there are no trainable variables to update; make them with ua.Variable or ua.variables.")
        # Optax sees None in place of whatever is not trained.
        self._parameters = self._skeleton.fill(self._variables, keep_rest=False)

        def start(parameters: Any) -> Any:
            return tree_map(lambda x: jnp.asarray(x) if trees.is_numeric(x) else x, optax_transform.init(parameters))

        def update(gradients: Any, state: Any, parameters: Any, extra: Any) -> Any:
            changes, after = optax_transform.update(gradients, state, parameters, **extra)
            moved = tree_map(lambda x, change: (x + change).astype(x.dtype), parameters, changes)
            return moved, tree_map(_as_dtype_of, state, after)

        self._update = from_jax(update)
        with stop_recording():
            self.state = trees.variables(from_jax(start)(self._parameters), trainable=False)

    def apply_gradients(self, grads: Any, **extra: Any) -> None:
        """Takes one step. `grads` has the structure of the variables, or is `zip(grads, variables)`.

        None counts as zero. `extra` goes to Optax's `update`. No tape records this.
        """
        gradients = self._per_variable(list(grads) if isinstance(grads, Iterator) else grads)
        if all(g is None for g in gradients):
            raise bad_value(
                "every gradient is None, so nothing would be learned; tape.explain(loss, variable) says why."
            )
        with stop_recording():
            filled = self._skeleton.fill(map(_gradient_for, self._variables, gradients), keep_rest=False)
            # Python floats would be static, and each new value a compilation.
            extra = tree_map(lambda x: asarray(x) if type(x) is float else x, extra)
            trees.assign((self._parameters, self.state), self._update(filled, self.state, self._parameters, extra))

    def _per_variable(self, grads: Any) -> list[Any]:
        if not (isinstance(grads, list | tuple) and grads and all(map(_is_pair, grads))):
            return self._skeleton.pick(trees.leaves_like(self._tree, grads, "the gradients", "the variables"))
        by_variable = {id(variable): gradient for gradient, variable in grads}
        known = set(map(id, tree_leaves(self._tree)))
        for _, variable in grads:
            if id(variable) not in known:
                raise bad_value(f"the {cell_of(variable)} is not one of this optimiser's; give it to the constructor.")
        return [by_variable.get(id(variable)) for variable in self._variables]


def _is_trainable(leaf: Any) -> bool:
    return isinstance(leaf, Variable) and leaf.trainable and cell_of(leaf).spec.is_inexact


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], Variable)


def _as_dtype_of(old: Any, new: Any) -> Any:
    return jnp.asarray(new, old.dtype) if trees.is_array(old) and getattr(new, "dtype", None) != old.dtype else new


def _gradient_for(variable: Variable, gradient: Any) -> Tensor:
    if gradient is None:
        return zeros(variable.shape, dtype=variable.dtype)
    handle = to_handle(gradient, variable.dtype)
    if handle.spec.shape != variable.shape:
        raise bad_value(
            f"the gradient of the {cell_of(variable)} has shape {handle.spec.shape}; check the order of the list."
        )
    return box(handle)
