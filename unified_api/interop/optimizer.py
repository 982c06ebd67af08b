"""An Optax optimiser that updates variables."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter, is_
from typing import Any

import jax.numpy as jnp
from jax.tree_util import keystr, tree_leaves, tree_leaves_with_path, tree_map

from unified_api.autodiff.pauses import stop_recording
from unified_api.compiling.assumptions import assume_trainability
from unified_api.core.caches import Cache
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import GradientWarning, bad_type, bad_value
from unified_api.core.function import GraphFunction
from unified_api.core.handle import Handle
from unified_api.core.source_lines import warn
from unified_api.interop.jax_functions import from_jax
from unified_api.ops.convert import asarray, to_handle
from unified_api.ops.creation import zeros
from unified_api.ops.logic import where
from unified_api.ops.tensor import Tensor, box, boxes
from unified_api.ops.variable import Variable, assignable, cell_of
from unified_api.pytrees import trees
from unified_api.pytrees.hyperparameters import with_assigning_dicts

_is_trainable, _spec_of = attrgetter("trainable"), attrgetter("spec")


class Optimizer:
    """Updates the trainable ones among `variables`, a pytree, by `optax_transform`, on either backend.

    A variable that is frozen later is left alone, and so is its part of the state. One that is in the tree
    several times is one weight.

    >>> import optax
    >>> w = ua.Variable([1.0, 2.0])
    >>> optimizer = ua.Optimizer(optax.sgd(0.5), {"w": w})
    >>> optimizer.apply_gradients({"w": ua.ones(2)})
    >>> w.tolist()
    [0.5, 1.5]
    """

    _skeleton: trees.Skeleton

    def __init__(self, optax_transform: Any, variables: Any) -> None:
        if not (hasattr(optax_transform, "init") and hasattr(optax_transform, "update")):
            raise bad_type(f"expected an Optax transformation, such as optax.adam(1e-3); got {optax_transform!r}.")
        self._transform = optax_transform
        self._tree = trees.listed(variables)
        self._leaves = tree_leaves(self._tree)
        self._floating = list(filter(_is_weight, self._leaves))
        if not any(map(_is_trainable, self._floating)):
            raise bad_value("there are no trainable variables to update; make them with ua.Variable or ua.variables.")
        self._state: Any = None
        self._weights: list[Variable] = []
        self._steps: Cache[_Step] = Cache(16)
        self._admit_trainable()

    def _admit_trainable(self) -> None:
        """Makes state for the trainable variables that have none, and keeps that of the others."""
        waiting = {*map(id, self._weights), *map(id, filter(_is_trainable, self._floating))}

        def is_first(leaf: Any) -> bool:
            is_waiting = id(leaf) in waiting
            waiting.discard(id(leaf))
            return is_waiting

        weights, skeleton = trees.pick(self._tree, is_first)
        transform = self._transform

        def start(values: list[Any]) -> Any:
            # Optax sees None in place of whatever is not trained.
            state = transform.init(skeleton.fill(values, keep_rest=False))
            return trees.tree_map(lambda x: jnp.asarray(x) if trees.is_numeric(x) else x, state)

        with stop_recording():
            state = trees.variables(from_jax(start)(weights), trainable=False)
        before = dict(tree_leaves_with_path(self._state))
        leaves = [_either(before.get(path), leaf) for path, leaf in tree_leaves_with_path(state)]
        state = with_assigning_dicts(trees.tree_flatten(state)[1].unflatten(leaves))
        self._steps.clear()
        # One call, so that no interrupt parts them.
        vars(self).update(_weights=weights, _skeleton=skeleton, _state=state)

    @property
    def state(self) -> Any:
        """Optax's state, with variables for its arrays, so that it can be saved in a checkpoint.

        Setting it, or an entry of its `hyperparams`, assigns to those variables, so a compiled step sees the change.

        >>> import optax
        >>> optimizer = ua.Optimizer(optax.inject_hyperparams(optax.sgd)(learning_rate=0.5), ua.Variable(1.0))
        >>> optimizer.state.hyperparams["learning_rate"] = 0.25
        >>> optimizer.state.hyperparams["learning_rate"].item()
        0.25
        """
        return self._state

    @state.setter
    def state(self, values: Any) -> None:
        trees.assign(self._state, values)

    def apply_gradients(self, grads: Any, **extra: Any) -> None:
        """Takes one step. `grads` has the structure of the variables, or is `zip(grads, variables)`.

        None counts as zero. `extra` goes to Optax's `update`. No tape records this, and all the variables change
        or none does.

        >>> import optax
        >>> w = ua.Variable(3.0)
        >>> optimizer = ua.Optimizer(optax.sgd(0.25), [w])
        >>> with ua.GradientTape() as tape:
        ...     loss = w * w
        >>> optimizer.apply_gradients(tape.gradient(loss, [w]))
        >>> w.item()
        1.5
        """
        given = self._per_leaf(grads)
        ctx = current_context()
        if ctx.is_tracing:
            assume_trainability(map(cell_of, self._floating))
        flags = tuple(map(_is_trainable, map(cell_of, self._floating)))
        if not any(flags):
            return
        step = self._steps.get(flags)
        if step is None or not step.is_for(self._state):
            if {*map(id, filter(_is_trainable, self._floating))} - {*map(id, self._weights)}:
                self._admit_trainable()
            step = self._steps.put(flags, _Step(self._transform, self._tree, self._skeleton, self._state))
        # A tape around a trace needs no pause, since no gradient passes through the assignment.
        if ctx.base() is ctx:
            step.take(ctx, given, extra)
        else:
            with stop_recording() as unrecorded:
                step.take(unrecorded, given, extra)

    def _per_leaf(self, grads: Any) -> Sequence[Any]:
        """What `grads` has for each leaf of the tree."""
        if isinstance(grads, trees.LAZY_SEQUENCES):
            grads = [*grads]  # type: ignore[misc]
        if isinstance(grads, list | tuple) and grads and all(map(_is_pair, grads)):
            pending: dict[int, list[Any]] = {id(leaf): [] for leaf in self._leaves}
            for gradient, variable in grads:
                if id(variable) not in pending:
                    raise bad_value(
                        f"the {cell_of(variable)} is not one of this optimiser's; give it to the constructor."
                    )
                pending[id(variable)].append(gradient)
            return [found.pop() if (found := pending[id(leaf)]) else None for leaf in self._leaves]
        if _is_lookahead(self._tree) and not _is_lookahead(grads):
            fast = trees.leaves_like(self._tree.fast, grads, "the gradients", "the fast variables")
            return fast + [None] * (len(self._leaves) - len(fast))
        return trees.leaves_like(self._tree, grads, "the gradients", "the variables")


class _Step:
    """The update for one choice of frozen variables."""

    def __init__(self, transform: Any, tree: Any, skeleton: trees.Skeleton, state: Any) -> None:
        paths, leaves = zip(*tree_leaves_with_path(tree), strict=True)
        weights: list[Variable] = skeleton.pick(leaves)
        places: dict[int, list[int]] = {id(weight): [] for weight in weights}
        for at, leaf in enumerate(leaves):
            if id(leaf) in places and leaf.trainable:
                places[id(leaf)].append(at)
        # For each weight, where its gradient is among the leaves: nowhere if it is frozen.
        self._places = [(cell_of(weight), places[id(weight)]) for weight in weights]
        self._state_leaves = tree_leaves(state)
        moments, state_skeleton = trees.pick(state, lambda leaf: isinstance(leaf, Variable))
        frozen = [(path, w.shape) for path, w in zip(skeleton.pick(paths), weights, strict=True) if not w.trainable]
        changes = [weight.trainable for weight in weights] + [
            not any(path[-len(own) :] == own and moment.shape == shape for own, shape in frozen)
            for path, moment in state_skeleton.pick(tree_leaves_with_path(state))
        ]
        self._variables = [*weights, *moments]
        self._changed = [variable for variable, is_changed in zip(self._variables, changes, strict=True) if is_changed]
        self._written = list(map(cell_of, self._changed))
        self._update = from_jax(_as_flat_function(transform, skeleton, state_skeleton, changes))
        self._traces: Cache[GraphFunction] = Cache(16)
        for path, leaf in tree_leaves_with_path(state):
            if trees.is_array(leaf) and not isinstance(leaf, Variable):
                raise bad_type(f"state{keystr(path)} is not a variable any more; change it with ua.assign.")
        if _is_lookahead(tree) and {*filter(_is_weight, tree_leaves(tree.fast))} & {
            *filter(_is_weight, tree_leaves(tree.slow))
        }:
            raise bad_value("the slow weights are the fast ones; use ua.variables(LookaheadParams.init_synced(...)).")

    def is_for(self, state: Any) -> bool:
        leaves = tree_leaves(state)
        return len(leaves) == len(self._state_leaves) and all(map(is_, leaves, self._state_leaves))

    def take(self, ctx: AbstractContext, given: Sequence[Any], extra: dict[str, Any]) -> None:
        gradients = self._gradients(given)
        if extra or ctx.is_tracing:
            # Python floats would be static at first, and the second value one more compilation.
            values = self._new_values(gradients, tree_map(lambda x: asarray(x) if type(x) is float else x, extra))
        else:
            specs = tuple(map(_spec_of, gradients))
            function = self._traces.get(specs)
            if function is None:
                function = self._traces.put(specs, ctx.trace(lambda _, gs: self._new_values(gs, {}), specs, "update"))
            values = function.commit(ctx, ctx.enqueue(function.graph, [*gradients, *function.closure(ctx)]))
        ctx.assign_all(self._written, values)

    def _new_values(self, gradients: Sequence[Handle], extra: dict[str, Any]) -> Sequence[Handle]:
        return list(map(assignable, self._changed, self._update(boxes(gradients), self._variables, extra)))

    def _gradients(self, given: Sequence[Any]) -> list[Handle]:
        found: list[Any] = []
        are_plain = True
        for cell, places in self._places:
            gradient = given[places[0]] if len(places) == 1 else _shared([given[at] for at in places], cell)
            if type(gradient) is Tensor and gradient.handle.spec is cell.spec:
                found.append(gradient.handle)
            else:
                found.append(None if gradient is None else to_handle(gradient, cell.spec.dtype))
                are_plain = False
        return found if are_plain else _completed(found, [cell for cell, _ in self._places])


def _as_flat_function(
    transform: Any, parameters: trees.Skeleton, state: trees.Skeleton, changes: Sequence[bool]
) -> Callable[..., list[Any]]:
    """The JAX function from the gradients and the values of the weights and the state to those that change."""

    def update(gradients: list[Any], values: list[Any], extra: dict[str, Any]) -> list[Any]:
        count = len(gradients)
        weights, slopes = parameters.fill(values[:count], keep_rest=False), parameters.fill(gradients, keep_rest=False)
        before = state.fill(values[count:])
        steps, after = transform.update(slopes.fast if _is_lookahead(slopes) else slopes, before, weights, **extra)
        moved = tree_leaves(tree_map(_moved, weights, steps))
        pairs = zip(
            values[count:], state.pick(trees.leaves_like(before, after, "Optax's state", "its first")), strict=True
        )
        moved += [
            new if getattr(new, "dtype", None) == old.dtype else jnp.asarray(new, old.dtype) for old, new in pairs
        ]
        return [value for value, is_changed in zip(moved, changes, strict=True) if is_changed]

    return update


def _moved(weight: Any, step: Any) -> Any:
    if getattr(step, "shape", weight.shape) != weight.shape:
        problem = f"Optax's update for a weight of shape {weight.shape} has shape {step.shape}"
        if step.ndim > weight.ndim:
            raise bad_value(f"{problem}. Only a transformation such as dpsgd takes a gradient for each example.")
        warn(f"{problem}. A transformation such as dpsgd needs a gradient for each example.", GradientWarning)
    total = weight + step
    return total if total.dtype == weight.dtype else total.astype(weight.dtype)


def _shared(gradients: Sequence[Any], cell: StateCell) -> Tensor | None:
    """A tape gives the whole gradient of a tied weight at each of its places, and `ua.grad` a part at each."""
    parts = [box(to_handle(g, cell.spec.dtype)) for g in gradients if g is not None]
    if len(parts) < 2:
        return parts[0] if parts else None
    first, *others = parts
    if any(part.shape != first.shape for part in others):
        raise bad_value(f"the gradients of the {cell} differ in shape; check the order of the list.")
    is_repeated = (others[0] == first).all()
    for part in others[1:]:
        is_repeated &= (part == first).all()
    return where(is_repeated, first, sum(others, first))


def _completed(gradients: Sequence[Handle | None], cells: Sequence[StateCell]) -> list[Handle]:
    """With zeros for None. Either each gradient has its variable's shape, or all have one more axis, of examples."""
    present = [(g.spec.shape, cell) for g, cell in zip(gradients, cells, strict=True) if g is not None]
    if not present:
        raise bad_value("every gradient is None, so nothing would be learned; tape.explain(loss, variable) says why.")
    examples = present[0][0][:1]
    if not all(shape == examples + cell.spec.shape for shape, cell in present):
        examples = ()
        for shape, cell in present:
            if shape != cell.spec.shape:
                raise bad_value(f"the gradient of the {cell} has shape {shape}; check the order of the list.")
    return [
        g or zeros(examples + cell.spec.shape, dtype=cell.spec.dtype).handle
        for g, cell in zip(gradients, cells, strict=True)
    ]


def _is_weight(leaf: Any) -> bool:
    return isinstance(leaf, Variable) and cell_of(leaf).spec.is_inexact


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], Variable)


def _is_lookahead(tree: Any) -> bool:
    """Optax takes the gradient of the fast weights alone. It is not a dependency, so it is not imported here."""
    return isinstance(tree, getattr(sys.modules.get("optax"), "LookaheadParams", ()))


def _either(old: Any, new: Any) -> Any:
    return old if isinstance(old, Variable) and cell_of(old).spec is cell_of(new).spec else new
