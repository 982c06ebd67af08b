"""Large values that are not made until something needs them whole.

`Rows` is the gradient of a gather: zero but for some rows. `Write` is a large array with a change to it. Made at
the call, it would have to be a copy, since the caller still holds the old value; by its first use they mostly do not.
"""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from typing import Any

from unified_api.backends.compiler.signatures import KernelSignature, known_signature, signature_of
from unified_api.backends.queueing.handles import OWN_HANDLES, ImmediateHandle
from unified_api.backends.queueing.interpreter import KERNEL_ERRORS
from unified_api.backends.queueing.journal import journal
from unified_api.backends.updates.in_place import write_in_place
from unified_api.core.cell import UPDATING
from unified_api.core.context import AbstractContext, use_context
from unified_api.core.foreign import ForeignHandle
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, NDArray
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.indexing.gathering import Addressing, Bounds
from unified_api.ops.manipulation import concat, reshape
from unified_api.ops.tensor import box

# Below this size a copy costs less than leaving the queue does.
LARGE_BYTES = 1 << 20
WRITES = frozenset({"TensorScatterAdd", "TensorScatterUpdate", "TensorStridedSliceUpdate"})
OP_TYPES = WRITES | {"ScatterNd", "StridedSliceGrad"}
_ADD, _SUB, _MUL, _DIV, _NEG = map(op_of, ("Add", "Sub", "Mul", "Div", "Neg"))
_ONE_ROW = Addressing((0,), 0, Bounds.CHECKED)


class Write:
    """`op` on `inputs`, of which the first is the array to change."""

    def __init__(self, ctx: Any, op: Op, inputs: Sequence[Any]) -> None:
        self.ctx = ctx
        self.signature = known_signature(op, [x.spec for x in inputs], [inputs[0].spec])
        # One item while it waits, the inputs; then the result is put before it, in the same step as the write.
        self.state: list[Any] = [list(inputs)]

    def result(self) -> ImmediateHandle:
        state = self.state
        if type(state[0]) is not ImmediateHandle:
            UPDATING.run(self._complete)
        del state[1:]
        result: ImmediateHandle = state[0]
        return result

    def _complete(self) -> None:
        state = self.state
        if type(inputs := state[0]) is list:
            # What reads the old value goes first, and a failure of the new part leaves the old value whole.
            self.ctx.queues.queue.flush()
            try:
                for at in range(len(inputs)):
                    inputs[at].numpy() if type(inputs[at]) is not ImmediateHandle else inputs[at].wait()
                journal.settle(waits=True)
                write_in_place(self.ctx, self.signature, inputs, state)
            except KERNEL_ERRORS:
                if state[0] is inputs:  # else a signal handler has done the write meanwhile, and used the array up
                    journal.recover()
                    raise
        if type(outputs := state[0]) is tuple:
            state[0] = self.ctx.queues.launched(self.signature, outputs)[0]

    def parts(self) -> Sequence[Handle]:
        return found[1:] if type(found := self.state[0]) is list else [self.result()]


class Rows:
    """A sum of terms, each a pair of values and the indices of the rows that they go to."""

    def __init__(
        self, ctx: Any, spec: Spec, addressing: Addressing, terms: Sequence[tuple[Handle, Handle]], size: int
    ) -> None:
        # Of all the values.
        self.size = size
        self.ctx, self.spec, self.addressing, self.terms = ctx, spec, addressing, terms
        self.whole: ImmediateHandle | None = None

    def merged(self) -> tuple[Handle, Handle]:
        if len(self.terms) > 1:
            with use_context(self.ctx):
                values = concat([reshape(box(values), (-1, *self.spec.shape[1:])) for values, _ in self.terms])
                indices = concat([reshape(box(indices), (-1,)) for _, indices in self.terms])
            self.terms = [(values.handle, indices.handle)]
        return self.terms[0]

    def with_values(self, op: Op, *others: Handle) -> DeferredHandle:
        values, indices = self.merged()
        terms = [(self.ctx.run(op, (values, *others))[0], indices)]
        return DeferredHandle(self.spec, Rows(self.ctx, self.spec, self.addressing, terms, self.size))

    def plus(self, other: Rows) -> DeferredHandle | None:
        """None if the sum is better made whole."""
        # Indices that have been checked are valid by any bounds.
        bounds = {self.addressing.bounds, other.addressing.bounds} - {Bounds.CHECKED} or {Bounds.CHECKED}
        size = self.size + other.size
        if len(bounds) > 1 or self.terms[0][1].dtype != other.terms[0][1].dtype or 2 * size > self.spec.size:
            return None
        addressing = self.addressing._replace(bounds=bounds.pop())
        return DeferredHandle(self.spec, Rows(self.ctx, self.spec, addressing, [*self.terms, *other.terms], size))

    def result(self) -> ImmediateHandle:
        if self.whole is None:
            op, inputs = op_of("ScatterNd", addressing=self.addressing, shape=self.spec.shape), self.merged()
            (self.whole,) = self.ctx.submit(known_signature(op, [x.spec for x in inputs], [self.spec]), inputs)
        return self.whole

    def parts(self) -> Sequence[Handle]:
        return [handle for term in self.terms for handle in term] if self.whole is None else [self.whole]


class DeferredHandle(ForeignHandle):
    __slots__ = ("work",)

    def __init__(self, spec: Spec, work: Write | Rows) -> None:
        super().__init__(spec)
        self.work = work

    def computed(self) -> ImmediateHandle:
        return self.work.result()

    def numpy(self) -> NDArray:
        return self.computed().numpy()

    def native(self) -> Any:
        return self.computed().native()

    def native_copy(self) -> Any:
        return self.computed().native_copy()

    def awaited(self) -> Sequence[Any]:
        return [handle for part in self.work.parts() for handle in part.awaited()]

    def run_op(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if op is IDENTITY:
            return (DeferredHandle(self.spec, self.work),)
        if op.type in _PASSING_ON:
            forwards = signature_of(op, [x.spec for x in inputs]).forwards or ()
            return [ctx.run(IDENTITY, (inputs[position],))[0] for position in forwards]
        found = _keeping_rows(ctx, op, inputs) if ctx.fuses else None
        return ctx.run(op, list(map(whole, inputs))) if found is None else (found,)


_PASSING_ON = ("StopGradient", "ReadAfterAssign")


def whole(handle: Handle) -> Handle:
    return handle.computed() if type(handle) is DeferredHandle else handle


def whole_where_needed(graph: Graph, inputs: Sequence[Handle]) -> list[Handle]:
    """The graph's inputs, still deferred only where its ops may keep them so. Adam's square their gradients."""
    needed: set[int] | None = graph.derived.get("needed whole")
    if needed is None:
        origins, needed = {slot: slot for slot in range(len(inputs))}, set()
        for signature, slots, outputs in graph.nodes:
            op, read = signature.op, [origins[slot] for slot in slots if slot in origins]
            if op in (IDENTITY, _NEG) or (op in (_MUL, _DIV) and 0 in [spec.ndim for spec in signature.input_specs]):
                large = max(slots, key=lambda slot: graph.slot_specs[slot].size)
                origins.update(zip(outputs, [origins[large]] if large in origins else [], strict=False))
            elif op not in (_ADD, _SUB) and op.type not in _PASSING_ON:
                needed.update(read)
        graph.derived["needed whole"] = needed
    return [whole(x) if at in needed else x for at, x in enumerate(inputs)]


def _rows_of(handle: Handle) -> Rows | None:
    work = handle.work if type(handle) is DeferredHandle else None
    return work if type(work) is Rows and work.whole is None else None


def _keeping_rows(ctx: Any, op: Op, inputs: Sequence[Handle]) -> DeferredHandle | None:
    """The result of an op that leaves the zeros alone, or that adds the rows to an array."""
    if len(inputs) == 1:
        rows = _rows_of(inputs[0])
        return rows.with_values(op) if rows and op is _NEG else None
    if op not in (_ADD, _SUB, _MUL, _DIV) or len(inputs) != 2:
        return None
    left, right = inputs[::-1] if op in (_ADD, _MUL) and _rows_of(inputs[op is _MUL]) else inputs
    if left.spec.dtype is not right.spec.dtype:
        return None
    if op in (_MUL, _DIV):
        rows = _rows_of(left)
        is_number = type(right) in OWN_HANDLES and not right.spec.ndim
        return rows.with_values(op, right) if rows and is_number and _keeps_zeros(op, right) else None
    rows = _rows_of(right)
    if rows is None or left.spec is not right.spec:
        return None
    if op is _SUB:
        rows = _rows_of(rows.with_values(_NEG))
        assert rows is not None
    others = _rows_of(left)
    if others is not None:
        return others.plus(rows)
    if type(whole(left)) is not ImmediateHandle:
        return None
    add = op_of("TensorScatterAdd", addressing=rows.addressing)
    return DeferredHandle(left.spec, Write(ctx, add, [whole(left), *rows.merged()]))


def _keeps_zeros(op: Op, number: Handle) -> bool:
    value = number.numpy().item()
    return bool(cmath.isfinite(value) and (op is _MUL or value != 0))


def rows_addressing(op: Op, specs: Sequence[Spec]) -> Addressing | None:
    """How an op names its rows, if it spreads a few of them over a large array of zeros."""
    if op.type not in ("ScatterNd", "StridedSliceGrad") or len(specs) != 2 or not specs[0].is_inexact:
        return None
    shape = op.attrs["shape"]
    result = spec_of(shape, specs[0].dtype)
    if result.nbytes < LARGE_BYTES or 2 * specs[0].size > result.size:
        return None
    if op.type == "StridedSliceGrad":
        is_row = op.attrs["window"] == ((None, 1, 1), *[(0, size, 1) for size in shape[1:]])
        addressing = _ONE_ROW if is_row else None
    else:
        addressing = op.attrs["addressing"]
    if addressing is None or addressing.axes != (0,) or addressing.first or addressing.is_aligned:
        return None
    return addressing if specs[0].shape == (*specs[1].shape, *shape[1:]) else None


def is_large_write(op: Op, specs: Sequence[Spec]) -> bool:
    return op.type in WRITES and len(specs) > 1 and specs[0].nbytes >= LARGE_BYTES and specs[0].dtype is specs[1].dtype


def try_to_defer(ctx: Any, op: Op, inputs: Sequence[Handle], *, checks: bool = True) -> DeferredHandle | None:
    """For an op of `OP_TYPES`, on the context's own handles."""
    specs = [x.spec for x in inputs]
    signature: KernelSignature
    work: Write | Rows
    if is_large_write(op, specs):
        work = Write(ctx, op, inputs)
        signature = work.signature
    elif (addressing := rows_addressing(op, specs)) is not None:
        work = Rows(
            ctx, spec_of(op.attrs["shape"], specs[0].dtype), addressing, [(inputs[0], inputs[1])], specs[0].size
        )
        signature = known_signature(op, specs, [work.spec])
    else:
        return None
    if checks:
        signature.check_values(inputs, bool)
    return DeferredHandle(signature.output_specs[0], work)


def try_to_update(ctx: Any, op: Op, inputs: Sequence[Any]) -> DeferredHandle | None:
    """For a large variable and a change to it. A change that is still queued is better fused with its sum."""
    held, change = inputs
    if type(change) not in OWN_HANDLES or (change.host is None and change.device is None):
        return None
    held = whole(held)
    return DeferredHandle(held.spec, Write(ctx, op, [held, change])) if type(held) is ImmediateHandle else None
