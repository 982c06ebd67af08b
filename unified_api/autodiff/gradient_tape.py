"""`GradientTape`: the tape in tensors and pytrees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from sys import _getframe
from typing import TYPE_CHECKING, Any, Self

from unified_api.autodiff.inside_bodies import bodies_within
from unified_api.autodiff.jacobians import jacobians
from unified_api.autodiff.pauses import Pause
from unified_api.autodiff.recorder import Recorder
from unified_api.autodiff.unconnected import check_unconnected, require_connected, settle_missing, source_names
from unified_api.backends.tracing import TracingContext
from unified_api.core import dtypes
from unified_api.core.backend import backend
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, chosen_context, current_context, use_context
from unified_api.core.errors import FailedPreconditionError, bad_type, bad_value
from unified_api.core.handle import Handle, next_id
from unified_api.core.overwrites import mark_of
from unified_api.core.scopes import Decorating, Setting
from unified_api.core.source_lines import library_files, user_frame
from unified_api.ops.arguments import as_int
from unified_api.ops.convert import as_tensor, to_handle
from unified_api.ops.foreign_arrays import plain_array
from unified_api.ops.ndarray.array import Array
from unified_api.ops.tensor import ScalarStandIn, Tensor, WeakTensor, WideScalar, boxes
from unified_api.ops.variable import Variable, cell_of, variable_of
from unified_api.pytrees.trees import LAZY_SEQUENCES, is_array, leaves_like, listed, tree_flatten, tree_leaves
from unified_api.tape import GradientRegistry, Tape, TapeContext, default_registry, history
from unified_api.tape.selection import spread

if TYPE_CHECKING:
    from unified_api.explain.explanation import Explanation


_ONLY_VARIABLES = frozenset({Variable}).issuperset
_ONLY_TENSORS = frozenset({Tensor, Variable}).issuperset
_COMMON_TREES = frozenset({list, tuple, dict, Tensor, Variable})
_first = itemgetter(0)


class GradientTape(Recorder):
    """Records the ops in its `with` block, so that `gradient` can differentiate them.

    With `watch_accessed_variables`, trainable variables are watched as they are read; tensors must be given to
    `watch`. A tape gives one gradient and then frees what it recorded, unless it is `persistent`. `registry`
    supplies the rules. With `check_numerics`, a NaN or infinity that cannot be discarded any more raises, naming
    the op that made it.

    >>> w = ua.Variable(3.0)
    >>> with ua.GradientTape() as tape:
    ...     y = w * w
    >>> tape.gradient(y, w).item()
    6.0
    """

    # Where the block was entered.
    _line: tuple[Any, ...] = ()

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
        self._pauses: set[Pause] = set()
        # A box may be given a new handle; as a source it stands for the one it had when it was watched.
        self._watched: dict[int, tuple[Tensor, Handle]] = {}

    def _open(self) -> Self:
        tape = self._tape
        if tape.is_spent:
            self._forget()
        (chosen_context.get() or backend.default_context).start_step()
        Setting._open(self)
        # `history.mark`, without its walk through the frames of `Scope`.
        frame = _getframe(2)
        if library_files.get(frame.f_code.co_filename) is not False:
            frame = user_frame(frame)
        self._line = frame.f_code, frame.f_lasti
        tape.history += (history.ENTER, *self._line, next_id(), 0, 0)
        return self

    def _close(self) -> bool:
        if self._line:
            self._tape.history += (history.EXIT, *self._line, next_id(), 0, 0)
        return Setting._close(self)

    def watch(self, tensor: Any) -> None:
        """Records the ops on `tensor`, which may be any pytree of tensors and variables, from now on.

        >>> x = ua.asarray(3.0)
        >>> with ua.GradientTape() as tape:
        ...     tape.watch(x)
        ...     y = x * x
        >>> tape.gradient(y, x).item()
        6.0
        """
        base = current_context().base()
        is_in_body = self._is_outside(base)
        if is_in_body and self._context and not bodies_within(self._context):
            raise _outside_error("watch")
        for leaf in _flattened(tensor)[0]:
            if type(leaf) is Array:
                leaf.stand_alone()
        for leaf, source in zip(*self._sources(tensor, as_watched=False)[:2], strict=True):
            # What a body computes counts as watched when a gradient is asked for there.
            if source is None or (is_in_body and getattr(source, "trace", None) is base):
                continue
            self._tape.watch(source)
            if not isinstance(source, StateCell):
                self._watched[id(leaf)] = (leaf, source)
                if isinstance(base, TracingContext):
                    base.note_watch()

    def _is_outside(self, base: AbstractContext) -> bool:
        return base.is_tracing and self._is_open and self._context is not None and self._context.base() is not base

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that this tape has watched, in the order in which it met them.

        >>> a, b = ua.Variable(1.0, name="a"), ua.Variable(2.0, name="b")
        >>> with ua.GradientTape() as tape:
        ...     y = b * 2 + a
        >>> [w.name for w in tape.watched_variables()]
        ['b', 'a']
        """
        return tuple(variable_of(cell) for cell in self._tape.cells)

    def stop_recording(self) -> Decorating[None]:
        """Pauses this tape for a `with` block. `ua.stop_recording` pauses all tapes.

        >>> w = ua.Variable(3.0)
        >>> with ua.GradientTape() as tape:
        ...     with tape.stop_recording():
        ...         constant = w * w
        ...     y = constant * w
        >>> tape.gradient(y, w).item()
        9.0
        """
        if self._is_outside(current_context().base()):
            raise _outside_error("stop recording")
        return Pause(self._tape, self._pauses)

    def reset(self) -> None:
        """Forgets everything that was watched and recorded.

        >>> w = ua.Variable(3.0)
        >>> with ua.GradientTape() as tape:
        ...     forgotten = w * w
        ...     tape.reset()
        ...     y = forgotten + w
        >>> tape.gradient(y, w).item()
        1.0
        """
        self._forget()
        if self._is_open:
            history.mark(self._tape.history, history.ENTER)

    def _forget(self) -> None:
        self._tape.is_recording = not self._pauses
        self._watched.clear()
        self._tape.clear()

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

        >>> params = {"w": ua.Variable(3.0), "b": ua.Variable(1.0)}
        >>> with ua.GradientTape() as tape:
        ...     y = 2 * params["w"] + params["b"]
        >>> tape.gradient(y, params)
        {'w': Tensor(2., dtype=float32), 'b': Tensor(1., dtype=float32)}
        """
        if unconnected_gradients is not None:
            check_unconnected(unconnected_gradients)
        if type(target) is not Tensor:
            target = listed(target)
        targets = self._targets(target)
        leaves, wanted, unflatten = self._sources(sources)
        seeds = None if output_gradients is None else _seeds(target, targets, listed(output_gradients))
        present = list(filter(None, wanted))
        if type(target) is not Tensor:
            self._refuse_overwritten(targets, present)
        tape, ends, starts = self._question(targets, present) if self._is_open else (self._tape, targets, present)
        if unconnected_gradients == "raise":
            # Found out first, so that the tape is still there to explain it.
            require_connected(tape.connected(ends, starts), unflatten(leaves), wanted)
        found = tape.compute_gradient(self._backward_context(), ends, starts, seeds)
        results: list[Any] = boxes(found)
        if len(present) < len(wanted):
            results = spread(results, [source is not None for source in wanted])
        if None in found:
            results = settle_missing(self._tape, results, targets, unflatten(leaves), wanted, unconnected_gradients)
        if self._watched:
            # The gradient for a Python float in a trace, or for a NumPy scalar, is as weak as that was.
            results = [
                type(x)(g.handle) if type(x) in (ScalarStandIn, WeakTensor, WideScalar) and g is not None else g
                for g, x in zip(results, leaves, strict=True)
            ]
            if self._tape.is_spent:
                self._watched.clear()
        return unflatten(results)

    def explain(self, target: Any, source: Any) -> Explanation:
        """Says why the gradient of `target` for `source` is None, NaN, infinite or zero, and at which line.

        It does not use the tape up. A tape that `gradient` has used up can still explain None, but not a value.

        >>> w = ua.Variable(3.0)
        >>> with ua.GradientTape() as tape:
        ...     y = 2 * ua.stop_gradient(w)
        >>> tape.explain(y, w).cause
        'stop_gradient'
        """
        from unified_api.explain.explanation import explain

        source = listed(source)
        named = zip(source_names(source), self._sources(source)[1], strict=True)
        return explain(self._tape, self._targets(listed(target)), [(name, x) for name, x in named if x is not None])

    def _repr_svg_(self) -> str:
        from unified_api.explain.pictures import tape_svg

        return tape_svg(self._tape)

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: str | None = None,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """For each of `sources`, the derivative of every element of `target`: shape `target.shape + source.shape`.

        `unconnected_gradients` is as for `gradient`. With `experimental_use_pfor=False` the backward passes run one
        after another; otherwise at most `parallel_iterations` of them at once, which bounds the memory.

        A complex target has a complex Jacobian by a real source. By a complex source it must be holomorphic, and each
        row is what `gradient` gives: the conjugate of the derivative.

        >>> w = ua.Variable([1.0, 2.0])
        >>> with ua.GradientTape() as tape:
        ...     y = w * w
        >>> tape.jacobian(y, w).tolist()
        [[2.0, 0.0], [0.0, 4.0]]
        """
        at_once = _at_once(parallel_iterations, experimental_use_pfor)
        return self._jacobian(target, sources, unconnected_gradients, at_once, batched=False)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: str | None = None,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each example along axis 0: shape `target.shape + source.shape[1:]`.

        It raises if the examples depend on one another. `unconnected_gradients`, `parallel_iterations`
        and `experimental_use_pfor` are as for `jacobian`.

        >>> x = ua.Variable([[1.0], [2.0]])
        >>> with ua.GradientTape() as tape:
        ...     y = x * x
        >>> tape.batch_jacobian(y, x).tolist()
        [[[2.0]], [[4.0]]]
        """
        at_once = _at_once(parallel_iterations, experimental_use_pfor)
        return self._jacobian(target, source, unconnected_gradients, at_once, batched=True)

    def _jacobian(
        self, target: Any, sources: Any, unconnected: str | None, at_once: int | None, *, batched: bool
    ) -> Any:
        check_unconnected(unconnected)
        if not isinstance(target, Tensor):
            raise bad_type(f"the target must be one tensor; got a {type(target).__name__}. Stack several into one.")
        targets = self._targets(target)
        leaves, wanted, unflatten = self._sources(sources)
        self._refuse_overwritten(targets, list(filter(None, wanted)))
        tape, ends, starts = self._question(targets, list(filter(None, wanted)))
        if unconnected == "raise":
            require_connected(tape.connected(ends, starts), unflatten(leaves), wanted)
        with use_context(self._backward_context()):
            found = jacobians(
                tape, self._registry or default_registry(), ends[0], starts, batched=batched, at_once=at_once
            )
        results = spread(found, [source is not None for source in wanted])
        leading = target.shape[1:] if batched else target.shape
        return unflatten(
            settle_missing(self._tape, results, targets, unflatten(leaves), wanted, unconnected, leading, int(batched))
        )

    def _refuse_overwritten(self, targets: Sequence[Handle | StateCell], sources: Sequence[Handle | StateCell]) -> None:
        """A variable that is itself a target is not read, so nothing else would meet the mark of an `h += u`."""
        for target in targets:
            mark = mark_of(current_context(), target) if isinstance(target, StateCell) else None
            if mark is not None and any(self._tape.connected([mark.handle], sources)):
                raise FailedPreconditionError(mark.refusal.attrs["message"])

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

    def _sources(
        self, tree: Any, *, as_watched: bool = True
    ) -> tuple[Sequence[Any], list[Any], Callable[[Sequence[Any]], Any]]:
        """The leaves, what each stands for on the tape (None for a static one), and what makes a tree of such."""
        kind = type(tree)
        if kind not in _COMMON_TREES and isinstance(tree, LAZY_SEQUENCES):
            return self._sources(listed(tree), as_watched=as_watched)
        leaves, unflatten = _flattened(tree)
        if _ONLY_VARIABLES(map(type, leaves)):
            return leaves, list(map(cell_of, leaves)), unflatten
        sources: list[Handle | StateCell | None] = []
        for leaf in leaves:
            if isinstance(leaf, Variable):
                sources.append(cell_of(leaf))
            elif isinstance(leaf, Tensor):
                if type(leaf) is Array and as_watched:
                    leaf.require_whole_gradient()
                sources.append(self._watched.get(id(leaf), (leaf, leaf.handle))[1] if as_watched else leaf.handle)
            elif isinstance(leaf, LAZY_SEQUENCES):
                return self._sources(listed(tree), as_watched=as_watched)
            elif leaf is tree or (is_array(leaf) and dtypes.is_inexact(plain_array(leaf).dtype)):
                raise bad_type(
                    f"a tape can follow only tensors and variables, and got a {type(leaf).__name__}. Convert it "
                    "first with x = ua.asarray(x), or a whole model with ua.variables, and compute with the result."
                )
            else:
                sources.append(None)
        return leaves, sources, unflatten


def _flattened(tree: Any) -> tuple[Sequence[Any], Callable[[Sequence[Any]], Any]]:
    """The leaves, and what makes such a tree. A tensor or a list of them is too common to hand to JAX."""
    kind = type(tree)
    if kind is Tensor or kind is Variable:
        return (tree,), _first
    if (kind is list or kind is tuple) and _ONLY_TENSORS(map(type, tree)):
        return tree, kind
    leaves, structure = tree_flatten(tree)
    return leaves, structure.unflatten


def tape_of(recorder: GradientTape) -> Tape:
    return recorder._tape


def source_of(recorder: GradientTape, tensor: Tensor) -> Handle | StateCell:
    """What a tensor or a variable stands for, as a source on this tape."""
    source: Handle | StateCell = recorder._sources(tensor)[1][0]
    return source


def _outside_error(action: str) -> Exception:
    return FailedPreconditionError(
        f"A tape from outside a traced function cannot {action} inside it, since that would happen only "
        "while tracing. Do it outside, or open the tape inside; ua.stop_recording() works anywhere."
    )


def _at_once(parallel_iterations: int | None, use_pfor: bool) -> int | None:
    if parallel_iterations is not None and as_int(parallel_iterations, "parallel_iterations") < 1:
        raise bad_value(f"parallel_iterations must be positive, or None; got {parallel_iterations}.")
    return parallel_iterations if use_pfor else 1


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
