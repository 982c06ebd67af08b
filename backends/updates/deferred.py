"""Large values that are not made until something needs them whole: sparse gradients, and arrays with a small change.

Made at the call, `x[i] = v` would have to copy `x`, since the caller still holds the old value. By the first use of
the new one they mostly do not, and it can be written in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from unified_api.backends.kernels import find_kernel
from unified_api.backends.queueing.handles import OWN_HANDLES, ImmediateHandle
from unified_api.backends.updates.in_place import LARGE_BYTES as LARGE_BYTES
from unified_api.backends.updates.in_place import LARGE_BYTES_ON_HOST as LARGE_BYTES_ON_HOST
from unified_api.backends.updates.in_place import Write
from unified_api.backends.updates.sparse import NEG, SPREADING, SUB, Outcome, Sparse, Term, outcome_of, spreads_thinly
from unified_api.core.context import AbstractContext
from unified_api.core.foreign import ForeignHandle
from unified_api.core.handle import Handle, NDArray, noted_reads
from unified_api.core.op import IDENTITY, Op
from unified_api.core.spec import Spec, spec_of

_WRITES = frozenset({"TensorScatterAdd", "TensorScatterUpdate", "TensorStridedSliceUpdate"})
OP_TYPES = _WRITES | SPREADING


class Work(Protocol):
    def result(self) -> Any:
        """Makes the value, and gives its handle."""

    def parts(self) -> Sequence[Handle]:
        """The handles whose failure would be its failure."""


class DeferredHandle(ForeignHandle):
    __slots__ = ("work",)
    host = None

    def __init__(self, spec: Spec, work: Work) -> None:
        super().__init__(spec)
        self.work = work

    def computed(self) -> ImmediateHandle:
        return self.work.result()  # type: ignore[no-any-return]

    def on_host(self) -> Any:
        return self.computed().on_host()

    def numpy(self) -> NDArray:
        if (reads := noted_reads()) is not None:
            reads.append(self)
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
        if forwards := find_kernel(op.type).forwards:
            return [ctx.run(IDENTITY, (inputs[position],))[0] for position in forwards(len(inputs), **op.attrs)]
        found = list(map(sparse_in, inputs))
        work = _keeping_sparse(ctx, op, inputs, found) if any(found) and ctx.fuses else None
        return ctx.run(op, list(map(whole, inputs))) if work is None else (DeferredHandle(work.spec, work),)


def whole(handle: Handle) -> Handle:
    return handle.work.result() if type(handle) is DeferredHandle else handle


def sparse_in(handle: Handle) -> Sparse | None:
    work = handle.work if type(handle) is DeferredHandle else None
    return work if type(work) is Sparse and work.whole is None else None


def _keeping_sparse(ctx: Any, op: Op, inputs: Sequence[Handle], found: list[Any]) -> Write | Sparse | None:
    outcome = outcome_of(op, [x.spec for x in inputs], list(map(bool, found)))
    others = [whole(x) for x, sparse in zip(inputs, found, strict=True) if outcome and not sparse]
    if outcome is None or not OWN_HANDLES.issuperset(map(type, others)):
        return None
    last: Sparse = found[-1] or found[0]
    if outcome is Outcome.SPARSE and (others or op is NEG):
        return last.mapped(op, *others)
    last = last.mapped(NEG) or last if op is SUB else last
    if outcome is Outcome.SPARSE and (total := found[0].plus(last)):
        return total  # type: ignore[no-any-return]
    return Write(ctx, *last.as_write(others[0] if others else found[0].result()))


def is_large_write(op: Op, specs: Sequence[Spec], least_bytes: int = LARGE_BYTES) -> bool:
    return op.type in _WRITES and len(specs) > 1 and specs[0].nbytes >= least_bytes and specs[0].dtype is specs[1].dtype


def try_to_defer(ctx: Any, op: Op, inputs: Sequence[Handle], least_bytes: int = LARGE_BYTES) -> DeferredHandle | None:
    """For an op of `OP_TYPES`, on the context's own handles. Its indices are not checked."""
    specs = [x.spec for x in inputs]
    if is_large_write(op, specs, least_bytes):
        return DeferredHandle(specs[0], Write(ctx, op, inputs))
    if not spreads_thinly(op, specs, least_bytes):
        return None
    spec = spec_of(op.attrs["shape"], specs[0].dtype)
    return DeferredHandle(spec, Sparse(ctx, spec, op, [Term(inputs[0], inputs[1:])], specs[0].size))


def try_to_update(ctx: Any, op: Op, inputs: Sequence[Any]) -> DeferredHandle | None:
    """For a large variable and a change to it. A change that is still queued is better fused with its sum."""
    held, change = inputs
    if type(change) not in OWN_HANDLES or (change.host is None and change.device is None):
        return None
    held = whole(held)
    return DeferredHandle(held.spec, Write(ctx, op, [held, change])) if type(held) is ImmediateHandle else None
