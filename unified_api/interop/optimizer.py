"""An Optax optimiser that updates variables."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter, is_
from typing import Any

import jax.numpy as jnp
from jax.tree_util import tree_leaves, tree_map

from unified_api.autodiff.pauses import stop_recording
from unified_api.backends.donation.steps import has_sparse_rows
from unified_api.backends.donation.two_parts import has_large_weights
from unified_api.compiling.assumptions import assume_trainability
from unified_api.compiling.compiled import Function
from unified_api.core.caches import Cache
from unified_api.core.cell import UPDATING, StateCell
from unified_api.core.conditions import Conditions
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.function import GraphFunction
from unified_api.core.handle import Handle
from unified_api.interop.jax_functions import from_jax
from unified_api.interop.loss_scale import LossScale
from unified_api.interop.optimizer_state import OptimizerState, Weights
from unified_api.ops.autocasting import without_autocast
from unified_api.ops.convert import ArrayLike, asarray, to_handle
from unified_api.ops.creation import zeros
from unified_api.ops.tensor import Tensor, boxes
from unified_api.ops.variable import Variable, assignable, cell_of
from unified_api.pytrees import trees
from unified_api.pytrees.tied import require_equal

_is_trainable, _spec_of = attrgetter("trainable"), attrgetter("spec")


class Optimizer:
    """Updates the trainable ones among `variables`, a pytree, by `optax_transform`, on either backend.

    A variable that is frozen is left alone, and so is its part of the state. One that is in the tree several times is
    one weight. `loss_scale`, which is "dynamic" or a number, is for float16; see `scale_loss`.

    >>> import optax
    >>> w = ua.Variable([1.0, 2.0])
    >>> optimizer = ua.Optimizer(optax.sgd(0.5), {"w": w})
    >>> optimizer.apply_gradients({"w": ua.ones(2)})
    >>> w.tolist()
    [0.5, 1.5]
    """

    def __init__(self, optax_transform: Any, variables: Any, *, loss_scale: float | str | None = None) -> None:
        if not (hasattr(optax_transform, "init") and hasattr(optax_transform, "update")):
            raise bad_type(f"expected an Optax transformation, such as optax.adam(1e-3); got {optax_transform!r}.")
        self._transform = optax_transform
        self._tree = trees.listed(variables)
        self._weights = Weights(self._tree)
        if not any(map(_is_trainable, self._weights.all)):
            raise bad_value("there are no trainable variables to update; make them with ua.Variable or ua.variables.")
        if _is_lookahead(self._tree) and {*Weights(self._tree.fast).all} & {*Weights(self._tree.slow).all}:
            raise bad_value("the slow weights are the fast ones; use ua.variables(LookaheadParams.init_synced(...)).")
        self._scale = None if loss_scale is None else LossScale(loss_scale)
        self._state = OptimizerState(optax_transform, self._weights)
        self._steps: Cache[_Step] = Cache(16)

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
        return self._state.tree

    @state.setter
    def state(self, values: Any) -> None:
        trees.assign(self._state.tree, values)

    @property
    def loss_scale(self) -> Variable | None:
        """The variable that `scale_loss` multiplies by, or None if there is no loss scale."""
        return None if self._scale is None else self._scale.scale

    def scale_loss(self, loss: ArrayLike) -> Tensor:
        """`loss` times the loss scale, in float32 at least, so that small gradients do not underflow in float16.

        Call it inside the tape's block. `apply_gradients` divides the scale out again, and skips a step whose gradients
        are not finite. A dynamic scale starts at 32768, is halved at such a step, and doubles after 2000 good ones.

        >>> import optax
        >>> w = ua.Variable(3.0)
        >>> optimizer = ua.Optimizer(optax.sgd(0.25), w, loss_scale=1024)
        >>> with ua.GradientTape() as tape:
        ...     loss = optimizer.scale_loss(w * w)
        >>> optimizer.apply_gradients(tape.gradient(loss, w))
        >>> loss.item(), w.item()
        (9216.0, 1.5)
        """
        return asarray(loss) if self._scale is None else asarray(loss) * self._scale.scale

    @without_autocast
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
        leaves, given = self._per_leaf(grads)
        ctx = current_context()
        if ctx.is_tracing:
            assume_trainability(self._weights.cells)
        UPDATING.run(self._take_step, ctx, leaves, given, extra)

    def _take_step(self, ctx: AbstractContext, leaves: list[Any], given: list[Any], extra: dict[str, Any]) -> None:
        flags = tuple(map(_is_trainable, self._weights.cells))
        if not any(flags):
            return
        step = self._steps.get(flags)
        if step is None or not step.is_for(self._state):
            step = self._steps.put(flags, _Step(self._transform, self._weights, self._state, self._scale))
        # A tape around a trace needs no pause, since no gradient passes through the assignment.
        if ctx.base() is ctx:
            step.take(ctx, leaves, given, extra)
        else:
            with stop_recording() as unrecorded:
                step.take(unrecorded, leaves, given, extra)

    def _per_leaf(self, grads: Any) -> tuple[list[Any], list[Any]]:
        """Some leaves, and what `grads` has for each."""
        if isinstance(grads, trees.LAZY_SEQUENCES):
            grads = [*grads]  # type: ignore[misc]
        if isinstance(grads, list | tuple) and grads and all(map(_is_pair, grads)):
            return [variable for _, variable in grads], [gradient for gradient, _ in grads]
        is_of_fast = _is_lookahead(self._tree) and not _is_lookahead(grads)
        tree, name = (self._tree.fast, "the fast variables") if is_of_fast else (self._tree, "the variables")
        return trees.paired_leaves(tree, grads, "the gradients", name)


def state_of(optimizer: Optimizer) -> OptimizerState:
    return optimizer._state


def scale_state_of(optimizer: Optimizer) -> dict[str, Variable]:
    """What the optimiser has learned of the loss scale."""
    return {} if optimizer._scale is None else optimizer._scale.state


class _Step:
    """The update of the weights that are trainable now. Optax sees neither the others nor their state."""

    def __init__(self, transform: Any, weights: Weights, state: OptimizerState, scale: LossScale | None) -> None:
        trained = list(filter(_is_trainable, weights.all))
        moments, state_skeleton = state.part_for(trained)
        self._weights, self._cells = weights, list(map(cell_of, trained))
        self._state_leaves = tree_leaves(state.tree)
        self._variables = [*trained, *moments]
        update = _as_flat_function(transform, weights.skeleton_of(trained), state_skeleton)
        if scale is not None:
            update, self._variables = scale.around(update), [*self._variables, *scale.variables]
        self._written = list(map(cell_of, self._variables))
        self._update = from_jax(update)
        # A compiled function writes large weights in place.
        self._is_large = has_large_weights(self._cells)
        self._is_stateless = not any(moment.ndim for moment in moments)
        self._compiled: Callable[..., None] = Function(self.update)
        self._traces: Cache[tuple[GraphFunction, Conditions]] = Cache(16)
        # The leaves of the last call, and where among them the gradient of each weight is.
        self._leaves: list[Any] = []
        self._places: list[list[int]] = []

    def is_for(self, state: OptimizerState) -> bool:
        return _are_same(tree_leaves(state.tree), self._state_leaves)

    def take(self, ctx: AbstractContext, leaves: list[Any], given: list[Any], extra: dict[str, Any]) -> None:
        if not _are_same(leaves, self._leaves):
            self._places, self._leaves = self._weights.places(leaves, self._cells), leaves
        gradients = self._gradients(given)
        if self._is_large and not ctx.is_tracing and not (self._is_stateless and has_sparse_rows(gradients)):
            return self._compiled(boxes(gradients), extra)
        if extra or ctx.is_tracing:
            # Python floats would be static at first, and the second value one more compilation.
            values = self._new_values(gradients, tree_map(lambda x: asarray(x) if type(x) is float else x, extra))
        else:
            function = self._traced(ctx, gradients)
            values = function.commit(ctx, ctx.enqueue(function.graph, [*gradients, *function.closure(ctx)]))
        ctx.assign_all(self._written, values)

    def update(self, gradients: Sequence[Tensor], extra: dict[str, Any]) -> None:
        current_context().assign_all(self._written, self._new_values([g.handle for g in gradients], extra))

    def _traced(self, ctx: AbstractContext, gradients: Sequence[Handle]) -> GraphFunction:
        specs = tuple(map(_spec_of, gradients))
        found = self._traces.get(specs)
        if found is None or (found[1] and not found[1].hold()):
            with Conditions().noting() as conditions:
                function = ctx.trace(lambda _, traced: self._new_values(traced, {}), specs, "update")
            found = self._traces.put(specs, (function, conditions))
        return found[0]

    def _new_values(self, gradients: Sequence[Handle], extra: dict[str, Any]) -> Sequence[Handle]:
        return list(map(assignable, self._variables, self._update(boxes(gradients), self._variables, extra)))

    def _gradients(self, given: Sequence[Any]) -> list[Handle]:
        found: list[Any] = []
        are_plain = True
        for cell, places in zip(self._cells, self._places, strict=True):
            gradient = given[places[0]] if len(places) == 1 else _one_of([given[at] for at in places], cell)
            if type(gradient) is Tensor and gradient.handle.spec is cell.spec:
                found.append(gradient.handle)
            else:
                found.append(None if gradient is None else to_handle(gradient, cell.spec.dtype))
                are_plain = False
        return found if are_plain else _completed(found, self._cells)


def _as_flat_function(transform: Any, parameters: trees.Skeleton, state: trees.Skeleton) -> Callable[..., list[Any]]:
    """The JAX function from the gradients and the values of the weights and the state to their new values."""

    def update(gradients: list[Any], values: list[Any], extra: dict[str, Any]) -> list[Any]:
        count = len(gradients)
        weights, slopes = parameters.fill(values[:count], keep_rest=False), parameters.fill(gradients, keep_rest=False)
        before = state.fill(values[count:])
        steps, after = transform.update(slopes.fast if _is_lookahead(slopes) else slopes, before, weights, **extra)
        moved = tree_leaves(tree_map(_moved, weights, steps))
        pairs = zip(
            values[count:], state.pick(trees.leaves_like(before, after, "Optax's state", "its first")), strict=True
        )
        return moved + [
            new if getattr(new, "dtype", None) == old.dtype else jnp.asarray(new, old.dtype) for old, new in pairs
        ]

    return update


def _moved(weight: Any, step: Any) -> Any:
    if getattr(step, "shape", weight.shape) != weight.shape:
        raise bad_value(
            f"Optax's update for a weight of shape {weight.shape} has shape {step.shape}. "
            + (
                "Only a transformation such as dpsgd takes a gradient for each example."
                if step.ndim > weight.ndim
                else "A transformation such as dpsgd needs a gradient for each example, as ua.vmap(ua.grad(f)) gives."
            )
        )
    total = weight + step
    return total if total.dtype == weight.dtype else total.astype(weight.dtype)


def _one_of(gradients: Sequence[Any], cell: StateCell) -> Any:
    """A tape and `ua.grad` give the whole gradient of a tied weight at each of its places. JAX gives a part at each."""
    first, *others = {id(g): g for g in gradients if g is not None}.values() or [None]
    for other in others:
        problem = (
            f"The {cell} is at several places, and each must have its whole gradient, as a tape or ua.grad gives it, "
            "or None. If these are parts, as jax.grad gives, put their sum at one place and None at the others."
        )
        if not (isinstance(first, Tensor) and isinstance(other, Tensor)):
            raise bad_value(problem)
        if other.shape != first.shape:
            raise bad_value(f"the gradients of the {cell} differ in shape; check the order of the list.")
        require_equal(first.handle, to_handle(other, first.dtype), problem)
    return first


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


def _are_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(is_, a, b))


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], Variable)


def _is_lookahead(tree: Any) -> bool:
    """Optax takes the gradient of the fast weights alone. It is not a dependency, so it is not imported here."""
    return isinstance(tree, getattr(sys.modules.get("optax"), "LookaheadParams", ()))
