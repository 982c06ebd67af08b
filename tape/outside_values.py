"""A custom gradient or a rule that is computed outside the library is right, but its own derivative is not.

Once a recorded value has been read out, as by `.numpy()`, any constant that comes back may depend on it. A gradient
that uses such a constant is tied to that value by an op which raises if a second derivative is asked of it.
"""

from __future__ import annotations

import cmath
import functools
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.handle import AbstractTensorHandle, Handle, Literal, next_id, reads
from unified_api.core.op import IDENTITY, Op
from unified_api.core.scopes import Choice
from unified_api.ops.convert import to_handle
from unified_api.ops.steering import refusal
from unified_api.ops.tensor import Tensor, boxes


class OutsideValues:
    """What left the tapes during one call of a function, and what came back."""

    def __init__(self, ctx: AbstractContext, function: Callable[..., Any]) -> None:
        self.escaped: list[Handle] = []
        # The ids of the constants that were made since, and of all that was computed from those.
        self.returned: set[int] = set()
        self.is_under_two_tapes = _count_of_tapes(ctx) > 1
        # The numbers that are written in the function's source, which cannot have been computed.
        self.written = (0, *getattr(getattr(function, "__code__", None), "co_consts", ()))
        self.is_gradient = False

    def watching(self, ctx: AbstractContext) -> AbstractContext:
        return _Watching(ctx, self)

    def uses(self, grad_fn: Callable[..., Any]) -> OutsideValues:
        """The same for one call of the gradient function, which goes on from here."""
        ctx = current_context()
        uses = OutsideValues(ctx, grad_fn)
        # A traced backward pass cannot tell whether a tape will see it.
        may_be_seen = ctx.is_tracing and self.is_under_two_tapes
        uses.escaped = [handle for handle in self.escaped if may_be_seen or ctx.is_recording(handle)]
        uses.returned = set(self.returned) if uses.escaped else set()
        uses.is_gradient = True
        if uses.escaped and _holds_numbers(grad_fn):
            uses.written = ()
        return uses

    def has_returned(self, handle: Handle) -> bool:
        if type(handle) is not Literal:
            return handle.id in self.returned
        written = [number for number in self.written if isinstance(number, int | float)]
        return handle.spec.is_inexact and not any(
            cmath.isclose(handle.numpy().item(), x, rel_tol=1e-6) for x in written
        )

    def guarded(self, name: str, gradients: Sequence[Handle | None]) -> Sequence[Handle | None]:
        if not self.escaped:
            return gradients
        op = refusal(
            f"This differentiates the gradient of {name}, which uses values that were computed outside the "
            "library, as in NumPy, after a recorded value was read out. Compute them with ua functions, or with a "
            "custom gradient of their own; if they are meant as constants, read from ua.stop_gradient(x)."
        )
        run = current_context().run
        return [run(op, [g, *self.escaped])[0] if g is not None and g.id in self.returned else g for g in gradients]


def guarding(rule: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A user's rule in tensors, whose gradients are tied to the values that it reads out."""

    @functools.wraps(rule, updated=())
    def guarded_rule(op: Any) -> Any:
        outside, name = OutsideValues(current_context(), rule), op.op_type
        with use_context(outside.watching(current_context())):
            backward = rule(op)
        if isinstance(backward, tuple | list):
            return [part and functools.partial(_call_guarded, outside, name, part) for part in backward]
        return functools.partial(_call_guarded, outside, name, backward) if callable(backward) else backward

    return guarded_rule


def _call_guarded(outside: OutsideValues, name: str, backward: Callable[..., Any], *gradients: Any) -> Any:
    uses = outside.uses(backward)
    with use_context(uses.watching(current_context())) as ctx:
        results = backward(*gradients)
        if not uses.escaped:
            return results
        is_one = not isinstance(results, tuple | list)
        given = [results] if is_one else results
        handles = [None if g is None else ctx.run(IDENTITY, (to_handle(g),))[0] for g in given]
    tied = boxes(uses.guarded(name, handles))
    return tied[0] if is_one else tied


def guarding_handles(factory: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`guarding` for a rule in handles. It may make its constants on any context, so they are known by their age."""

    @functools.wraps(factory, updated=())
    def guarded_factory(op: Any) -> Any:
        name, read, first_id = op.op_type, list[Handle](), next_id()
        with Choice(reads, read):
            backward = factory(op)
        if not callable(backward):
            return backward
        # Whatever a factory that has read a value goes on to make may depend on it.
        made = range(first_id, next_id()) if read else range(0)

        def guarded_backward(ctx: AbstractContext, gradients: Any) -> Any:
            watching = _WatchingHandles(ctx, backward, read, made)
            with Choice(reads, watching.values_read), use_context(watching):
                results = backward(watching, gradients)
            if not isinstance(results, tuple | list):
                return results
            with use_context(ctx):
                return watching.tied(name, results)

        return guarded_backward

    return guarded_factory


class _WatchingHandles(ContextWrapper):
    """Finds which handles of one call of a gradient function may depend on the values that were read."""

    def __init__(self, parent: AbstractContext, backward: Any, read: list[Handle], made: range) -> None:
        super().__init__(parent)
        self.values_read, self._made, self._first_id = list(read), made, next_id()
        self._values = OutsideValues(parent, backward)
        self._computed: set[int] = set()
        if read and _holds_numbers(backward):
            self._values.written = ()

    def _is_from_outside(self, handle: Handle) -> bool:
        if type(handle) is Literal:
            return self._values.has_returned(handle)
        is_new = handle.id > self._first_id or handle.id in self._made
        return is_new and handle.spec.is_inexact and handle.id not in self._computed

    def adopt(self, array: Any) -> Handle:
        handle = self.parent.adopt(array)
        if not self.values_read:
            self._computed.add(handle.id)
        return handle

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        with Choice(reads, None):  # what a backend reads is not the rule's doing
            outputs = self.parent.run(op, inputs)
        if not (self.values_read and any(map(self._is_from_outside, inputs))):
            self._computed.update(y.id for y in outputs)
        return outputs

    def tied(self, name: str, results: Sequence[Any]) -> Sequence[Any]:
        values = self._values
        values.escaped = list(filter(self.parent.is_recording, self.values_read))
        if not values.escaped or not all(g is None or isinstance(g, AbstractTensorHandle) for g in results):
            return results
        results = [g and self.run(IDENTITY, (g,))[0] for g in results]
        values.returned = {g.id for g in results if g is not None and self._is_from_outside(g)}
        return values.guarded(name, results)


def _count_of_tapes(ctx: AbstractContext) -> int:
    return hasattr(ctx, "tape") + _count_of_tapes(ctx.parent) if isinstance(ctx, ContextWrapper) else 0


def _holds_numbers(function: Callable[..., Any]) -> bool:
    """Whether it closes over anything that may be a number computed outside, even one that equals a written one."""
    if not inspect.isfunction(function):
        return True
    held = [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    return not all(
        isinstance(x, Tensor | AbstractTensorHandle | ModuleType | int | str | None) or callable(x) for x in held
    )


class _Watching(ContextWrapper):
    def __init__(self, parent: AbstractContext, values: OutsideValues) -> None:
        super().__init__(parent)
        self._values = values

    def note_escape(self, handle: Handle) -> None:
        if self.parent.is_recording(handle):
            self._values.escaped.append(handle)
            if self._values.is_gradient:
                self._values.written = ()
        self.parent.note_escape(handle)

    def adopt(self, array: Any) -> Handle:
        handle = self.parent.adopt(array)
        if self._values.escaped and handle.spec.is_inexact:
            self._values.returned.add(handle.id)
        return handle

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs, values = self.parent.run(op, inputs), self._values
        if values.escaped and any(map(values.has_returned, inputs)):
            values.returned.update(y.id for y in outputs if y.spec.is_inexact)
        return outputs
