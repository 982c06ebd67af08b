"""`GradientTape`: the tape in tensors and pytrees."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import Token
from typing import TYPE_CHECKING, Any, Self

from jax.tree_util import keystr, tree_flatten_with_path, tree_leaves

from unified_api.autodiff.jacobians import jacobians
from unified_api.backends.tracing import TracingContext
from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, chosen_context, current_context, use_context
from unified_api.core.errors import FailedPreconditionError, GradientWarning, bad_type, bad_value
from unified_api.core.handle import Handle
from unified_api.core.op import STOP_GRADIENT
from unified_api.core.precision import keeping_precision
from unified_api.core.source_lines import warn
from unified_api.ops.convert import apply, as_tensor, to_handle
from unified_api.ops.creation import zeros
from unified_api.ops.tensor import ScalarStandIn, Tensor, boxes
from unified_api.ops.variable import Variable, cell_of, variable_of
from unified_api.pytrees.trees import is_array, leaves_like, tree_flatten
from unified_api.tape import GradientRegistry, Tape, TapeContext, history
from unified_api.tape.selection import spread

if TYPE_CHECKING:
    from unified_api.explain.explanation import Explanation

_UNCONNECTED = (None, "none", "zero", "raise")


class GradientTape:
    """Records the ops in its `with` block, so that `gradient` can differentiate them.

    Trainable variables are watched as they are read; tensors must be given to `watch`. A tape gives one
    gradient and then frees what it recorded, unless it is `persistent`. `registry` supplies the rules.
    With `check_numerics`, a NaN or infinity that cannot be discarded any more raises, naming the op that made it.
    """

    def __init__(
        self,
        persistent: bool = False,
        watch_accessed_variables: bool = True,
        *,
        registry: GradientRegistry | None = None,
        check_numerics: bool = False,
    ) -> None:
        if registry is not None and not isinstance(registry, GradientRegistry):
            raise bad_type(f"registry must be a GradientRegistry, as from default_registry().copy(); got {registry!r}.")
        tape_type, self._context_type = Tape, TapeContext
        if check_numerics:
            from unified_api.explain.guard import GuardedContext, GuardedTape

            tape_type, self._context_type = GuardedTape, GuardedContext
        self._tape = tape_type(persistent, watch_accessed_variables)
        self._registry = registry
        self._context: TapeContext | None = None
        self._token: Token[AbstractContext | None] | None = None
        # A box may be given a new handle; as a source it stands for the one it had when it was watched.
        self._watched: dict[int, tuple[Tensor, Handle]] = {}

    def __enter__(self) -> Self:
        if self._token is not None:
            raise FailedPreconditionError("This tape is recording already; nest a new GradientTape instead.")
        if self._tape.is_spent:
            self.reset()
        parent = current_context()
        parent.start_step()
        self._context = self._wrap(parent)
        self._token = chosen_context.set(keeping_precision(self._context))
        history.mark(self._tape.history, history.ENTER)
        return self

    def _wrap(self, parent: AbstractContext) -> TapeContext:
        return self._context_type(parent, self._tape, self._registry)

    def __exit__(self, *exception: object) -> None:
        assert self._token is not None
        chosen_context.reset(self._token)
        self._token = None
        history.mark(self._tape.history, history.EXIT)

    def watch(self, tensor: Any) -> None:
        """Records the ops on these tensors and variables, which may be any pytree of them, from now on."""
        base = self._require_same_trace("watch")
        for leaf, source in zip(*self._sources(tensor, as_watched=False)[:2], strict=True):
            if source is None:
                continue
            self._tape.watch(source)
            if not isinstance(source, StateCell):
                self._watched[id(leaf)] = (leaf, source)
                if isinstance(base, TracingContext):
                    base.note_watch()

    def _require_same_trace(self, method: str) -> AbstractContext:
        base = current_context().base()
        if base.is_tracing and self._token and self._context and self._context.base() is not base:
            raise FailedPreconditionError(
                f"A tape from outside a traced function cannot {method} inside it, since that would happen only "
                "while tracing. Do it outside, or open the tape inside; ua.stop_recording() works anywhere."
            )
        return base

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that this tape has watched, in order."""
        return tuple(variable_of(cell) for cell in self._tape.cells)

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Pauses this tape for a block. `ua.stop_recording` pauses all tapes."""
        self._require_same_trace("stop recording")
        was_recording, self._tape.is_recording = self._tape.is_recording, False
        try:
            with _marked_as_pause([self._tape]):
                yield
        finally:
            self._tape.is_recording = was_recording and not self._tape.is_spent

    def reset(self) -> None:
        """Forgets everything that was watched and recorded."""
        self._tape.is_recording = self._tape.is_recording or self._tape.is_spent
        self._tape.clear()
        self._watched.clear()
        if self._token is not None:
            history.mark(self._tape.history, history.ENTER)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str | None = None,
    ) -> Any:
        """The gradient of `target` for each of `sources`, in their structure.

        Several targets, or the elements of one, are summed, weighted by `output_gradients` if given. Where a
        source has no path to the target, `unconnected_gradients` chooses "none", "zero" or "raise". By
        default it is None, with a warning if the cause is a likely slip.
        """
        _check_unconnected(unconnected_gradients)
        targets = self._targets(target)
        leaves, wanted, structure = self._sources(sources)
        seeds = None if output_gradients is None else _seeds(target, targets, output_gradients)
        present = list(filter(None, wanted))
        if unconnected_gradients == "raise":
            # Found out first, so that the tape is still there to explain it.
            self._require_connected(targets, present, sources, wanted)
        found = self._tape.compute_gradient(self._backward_context(), targets, present, seeds)
        results: list[Any] = boxes(found)
        if len(present) < len(wanted):
            results = spread(results, [source is not None for source in wanted])
        if None in found:
            results = self._settle_missing(results, targets, sources, unconnected_gradients)
        if self._watched:
            # The gradient for a Python float in a trace is as weak as the float was.
            results = [
                ScalarStandIn(g.handle) if type(x) is ScalarStandIn and g is not None else g
                for g, x in zip(results, leaves, strict=True)
            ]
            if self._tape.is_spent:
                self._watched.clear()
        return structure.unflatten(results)

    def explain(self, target: Any, source: Any) -> Explanation:
        """Says why the gradient of `target` for `source` is None, NaN, infinite or zero, and at which line.

        It does not use the tape up. A tape that `gradient` has used up can still explain None, but not a value.
        """
        from unified_api.explain.explanation import explain

        named = zip(_source_names(source), self._sources(source)[1], strict=True)
        return explain(self._tape, self._targets(target), [(name, x) for name, x in named if x is not None])

    def _repr_svg_(self) -> str:
        from unified_api.explain.pictures import tape_svg

        return tape_svg(self._tape)

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: str | None = None) -> Any:
        """For each source, the derivative of every element of `target`: shape `target.shape + source.shape`."""
        return self._jacobian(target, sources, unconnected_gradients, batched=False)

    def batch_jacobian(self, target: Any, source: Any, unconnected_gradients: str | None = None) -> Any:
        """The Jacobian of each example along axis 0: shape `target.shape + source.shape[1:]`.

        As upstream, the examples must not depend on one another.
        """
        return self._jacobian(target, source, unconnected_gradients, batched=True)

    def _jacobian(self, target: Any, sources: Any, unconnected: str | None, *, batched: bool) -> Any:
        _check_unconnected(unconnected)
        if not isinstance(target, Tensor):
            raise bad_type(f"the target must be one tensor; got a {type(target).__name__}. Stack several into one.")
        (handle,) = self._targets(target)
        _, wanted, structure = self._sources(sources)
        present = [source for source in wanted if source is not None]
        if unconnected == "raise":
            self._require_connected([handle], present, sources, wanted)
        with use_context(self._backward_context()):
            found = iter(jacobians(self._tape, handle, present, batched=batched))
        results = [None if source is None else next(found) for source in wanted]
        leading = target.shape[1:] if batched else target.shape
        results = self._settle_missing(results, [handle], sources, unconnected, leading, int(batched))
        return structure.unflatten(results)

    def _backward_context(self) -> AbstractContext:
        ctx = current_context()
        return self._context.parent if ctx is self._context and not self._tape.persistent else ctx

    def _targets(self, target: Any) -> list[Handle | StateCell]:
        if type(target) is Tensor:
            return [target.handle]
        leaves = tree_leaves(target)
        if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
            raise bad_type(
                f"the target must be a tensor or a pytree of tensors; got {target!r}. If it went through "
                "float(), NumPy or JAX, its gradient was cut there: keep it a tensor."
            )
        return [cell_of(leaf) if isinstance(leaf, Variable) else leaf.handle for leaf in leaves]

    def _sources(self, tree: Any, *, as_watched: bool = True) -> tuple[list[Any], list[Any], Any]:
        """The leaves, what each stands for on the tape (None for a static one), and the structure."""
        leaves, structure = tree_flatten(tree)
        sources: list[Handle | StateCell | None] = []
        for leaf in leaves:
            if isinstance(leaf, Variable):
                sources.append(cell_of(leaf))
            elif isinstance(leaf, Tensor):
                sources.append(self._watched.get(id(leaf), (leaf, leaf.handle))[1] if as_watched else leaf.handle)
            elif leaf is tree or (is_array(leaf) and dtypes.is_inexact(leaf.dtype)):
                raise bad_type(
                    f"a tape can follow only tensors and variables, and got a {type(leaf).__name__}. Convert it "
                    "first with x = ua.asarray(x), or a whole model with ua.variables, and compute with the result."
                )
            else:
                sources.append(None)
        return leaves, sources, structure

    def _require_connected(self, targets: Any, present: Any, sources: Any, wanted: Sequence[Any]) -> None:
        connected = iter(self._tape.connected(targets, present))
        missing = [source is not None and not next(connected) for source in wanted]
        if any(missing):
            raise _unconnected_error(_source_names(sources), missing)

    def _settle_missing(
        self,
        results: Sequence[Tensor | None],
        targets: Sequence[Handle | StateCell],
        sources: Any,
        unconnected: str | None,
        inserted_shape: tuple[int, ...] = (),
        inserted_at: int = 0,
    ) -> list[Tensor | None]:
        wanted = self._sources(sources)[1]
        missing = [result is None and source is not None for result, source in zip(results, wanted, strict=True)]
        if not any(missing):
            return list(results)
        if unconnected == "raise":
            raise _unconnected_error(_source_names(sources), missing)
        if unconnected is None:
            from unified_api.explain.causes import likely_slip

            suspects = [
                (name, x) for name, x, lacks in zip(_source_names(sources), wanted, missing, strict=True) if lacks
            ]
            slip = likely_slip(self._tape, targets, suspects, all(result is None for result in results))
            if slip is not None:
                warn(f'{slip} Pass unconnected_gradients="none" if this is intended.', GradientWarning)
        if unconnected != "zero":
            return list(results)

        def zero(source: Handle | StateCell) -> Tensor | None:
            shape, dtype = source.spec.shape, source.spec.dtype
            if dtypes.kind(dtype) == dtypes.OPAQUE:
                return None
            return zeros((*shape[:inserted_at], *inserted_shape, *shape[inserted_at:]), dtype=dtype)

        return [zero(x) if lacks else result for result, x, lacks in zip(results, wanted, missing, strict=True)]


def _check_unconnected(choice: str | None) -> None:
    if choice not in _UNCONNECTED:
        raise bad_value(f'unconnected_gradients must be "none", "zero" or "raise"; got {choice!r}.')


def _source_names(sources: Any) -> list[str]:
    return [
        f"variable {leaf.name!r}"
        if isinstance(leaf, Variable) and leaf.name
        else f"sources{keystr(path)}"
        if path
        else "the source"
        for path, leaf in tree_flatten_with_path(sources)[0]
    ]


def _unconnected_error(names: Sequence[str], missing: Sequence[bool]) -> Exception:
    listed = ", ".join(name for name, lacks in zip(names, missing, strict=True) if lacks)
    return bad_value(f"the target is not connected to {listed}; tape.explain(target, source) says why.")


def _seeds(target: Any, targets: Sequence[Handle | StateCell], output_gradients: Any) -> list[Handle | None]:
    # Upstream takes a flat list, also for a single target.
    is_wrapped = isinstance(output_gradients, list | tuple) and len(output_gradients) == 1
    if isinstance(target, Tensor) and is_wrapped:
        (only,) = output_gradients
        if only is None or as_tensor(only).handle.shape == target.shape:
            output_gradients = only
    elif isinstance(output_gradients, list | tuple) and not isinstance(target, Tensor | list | tuple):
        target = list(targets)
    seeds = leaves_like(target, output_gradients, "output_gradients", "the targets")
    return [None if seed is None else to_handle(seed, y.spec.dtype) for seed, y in zip(seeds, targets, strict=True)]


def stop_gradient(x: Any) -> Any:
    """The same values, as constants to every tape. `x` may be a pytree."""
    if isinstance(x, list | tuple) and not any(map(is_array, tree_leaves(x))):
        return apply(STOP_GRADIENT, as_tensor(x))
    is_number = dtypes.scalar_kind(x) is not None
    # Not tree_map, whose frames would be taken for the user's line.
    leaves, structure = tree_flatten(x)
    return structure.unflatten([apply(STOP_GRADIENT, as_tensor(y)) if is_array(y) or is_number else y for y in leaves])


@contextmanager
def stop_recording() -> Iterator[AbstractContext]:
    """Pauses all the tapes that are open, for a `with` block. A tape opened inside it records as usual."""
    tapes = []
    ctx = layer = current_context()
    while isinstance(layer, ContextWrapper):
        if isinstance(layer, TapeContext):
            tapes.append(layer.tape)
        layer = layer.parent
    with _marked_as_pause(tapes), use_context(ctx.without_tapes()) as unrecorded:
        yield unrecorded


@contextmanager
def _marked_as_pause(tapes: Sequence[Tape]) -> Iterator[None]:
    for tape in tapes:
        history.mark(tape.history, history.PAUSE)
    try:
        yield
    finally:
        for tape in tapes:
            history.mark(tape.history, history.RESUME)
