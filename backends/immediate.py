"""The immediate backend: answers at once with a handle, and runs ops when a value is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

import jax
import numpy as np

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.calls import as_calls
from unified_api.backends.compiler.executable import jax_traces
from unified_api.backends.compiler.programs import program_of, run_kernel
from unified_api.backends.compiler.signatures import KernelSignature, signature_of
from unified_api.backends.devices import names
from unified_api.backends.devices.physical import adopt_placed, anchor_for, default_device
from unified_api.backends.devices.routing import settled, single_values
from unified_api.backends.kernels.precision import is_same_on_a_cpu
from unified_api.backends.queueing.handles import (
    OWN_HANDLES,
    ImmediateHandle,
    arguments_of,
    copy_of,
    holding,
    own_copy,
    wait_for,
)
from unified_api.backends.queueing.interpreter import HostInterpreter, try_on_host
from unified_api.backends.queueing.jax_tracers import JaxTracerHandle
from unified_api.backends.queueing.journal import Entry, journal
from unified_api.backends.queueing.queue import (
    SOFT_LIMIT,
    Programs,
    Queues,
    debug_infs,
    debug_nans,
    is_debugging,
    matmul_precision,
)
from unified_api.backends.tracing import TracingContext
from unified_api.backends.updates import deferred, tails
from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.cell import FAILURE, StateCell, raise_failure, set_values
from unified_api.core.context import AbstractContext, AbstractTracingContext, Interpreter
from unified_api.core.errors import FailedPreconditionError, bad_type
from unified_api.core.foreign import as_foreign
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, next_id
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.core.spec import spec_of

_new = object.__new__
_listeners = timeline.listeners
# A few ops that prepare a step's inputs are better fused with it than run on their own.
_LONGEST_PRELUDE = 16


class ImmediateContext(AbstractContext):
    """Computes ops as they are called, as far as anyone can tell.

    Ops wait in a queue until a value is read. On a CPU they then run on NumPy, "the host", so that a new shape
    compiles nothing; a sequence that keeps coming back becomes one XLA program. Either may change rounding.
    With `host=False` everything runs on XLA. With `fuse=False`, each op runs on XLA when it is called; that is
    the reference.

    >>> with ua.use_context(ua.ImmediateContext(fuse=False)):
    ...     print(ua.ones(2) + 1)
    [2., 2.]
    """

    compiles = True

    def __init__(self, fuse: bool = True, *, host: bool = True) -> None:
        super().__init__()
        self.fuses = fuse
        self._host = host
        self.programs = Programs(host=fuse and host)
        self.queues = Queues({None: self.programs})
        # The signatures that have run here, by op and input specs, and those that need nothing but queueing.
        self._known: Cache[KernelSignature] = Cache(4096)
        self._plain: Cache[KernelSignature] = Cache(4096)
        self._seen_once: Cache[None] = Cache(8192)

    def __repr__(self) -> str:
        return f"ImmediateContext(fuse={self.fuses}{'' if self._host else ', host=False'})"

    def run(self, op: Op, inputs: Sequence[Any]) -> Sequence[Handle]:
        # Every op of an eager program passes through here, so the common case, one or two inputs and one
        # output, is `_run_any` and `Queue.append` written out without a call or a loop.
        count = len(inputs)
        if count == 2:
            a, b = inputs
            signature = self._plain.get((op, a.spec, b.spec))
            if signature is None or type(a) not in OWN_HANDLES or type(b) not in OWN_HANDLES:
                return self._run_any(op, inputs)
            operands: tuple[Handle, ...] = (a, b)
        elif count == 1:
            a = inputs[0]
            if type(a) is not ImmediateHandle:
                return self._run_any(op, inputs)
            if op is IDENTITY:
                return (self._alias(a) if a.device is None else copy_of(a),)
            signature = self._plain.get((op, a.spec))
            if signature is None:
                return self._run_any(op, inputs)
            operands = (a,)
        else:
            return self._run_any(op, inputs)
        queue = self.queues.queue
        if (
            queue.load >= SOFT_LIMIT
            or queue.precision is not matmul_precision.value
            or debug_nans.value
            or debug_infs.value
            or _listeners
        ):
            return self._run_any(op, inputs)
        output = _new(ImmediateHandle)
        output.spec = signature.spec  # type: ignore[assignment]
        output.id = next_id()
        output.host = output.device = None
        output.signature = signature
        output.inputs = operands
        output.source = queue
        queue.waiting.append(ref(output))
        queue.load += signature.size
        return (output,)

    def _run_any(self, op: Op, inputs: Sequence[Any]) -> Sequence[Handle]:
        specs = []
        for handle in inputs:
            if type(handle) not in OWN_HANDLES:
                return as_foreign(handle).run_op(self, op, inputs)
            specs.append(handle.spec)
        if op.type in deferred.OP_TYPES and self.fuses and (later := deferred.try_to_defer(self, op, inputs)):
            return (later,)
        key = (op, *specs)
        signature = self._known.get(key)
        if signature is None:
            if outputs := self._run_new(key, inputs):
                return outputs
            signature = signature_of(op, specs)
            if not op.is_transient:
                self._known.put(key, signature)
        elif signature.spec is not None and self.fuses and op.type not in deferred.OP_TYPES:
            self._plain.put(key, signature)
        if signature.spec is None:
            if signature.forwards is not None:
                return [self._alias(inputs[position]) for position in signature.forwards]
            if op.type == "Const":
                return [self.adopt(op.attrs["value"].array)]
            signature.check_values(inputs, bool)
        return self.submit(signature, inputs)

    def _run_new(self, key: tuple[Any, ...], inputs: Sequence[Any]) -> Sequence[Handle] | None:
        """An op on new shapes is part of nothing that recurs, so it need not wait. None if the host cannot run it."""
        if not self._may_use_host():
            return None
        span = timeline.Span() if _listeners else None
        # Many shapes never come back, and a signature is a third of the cost of their ops.
        found = try_on_host(key[0], inputs, key[1:], makes_signature=key in self._seen_once)
        if found is None:
            return None
        signature, outputs = found
        if signature is None:
            self._seen_once.put(key, None)
        else:
            self._known.put(key, signature)
        if span:
            span.end(timeline.HOST, [(None, 1, 1)])
        self.queues.queue.note_bytes(outputs[0].spec.nbytes)
        return outputs

    def _may_use_host(self) -> bool:
        precision = matmul_precision.value
        is_allowed = not is_debugging() and (precision is None or is_same_on_a_cpu(precision))
        return is_allowed and self.programs.policy.uses_host

    def submit(self, signature: KernelSignature, inputs: Sequence[Handle]) -> Sequence[ImmediateHandle]:
        """Queues an op on this context's own handles, or launches it if it cannot wait. Its values are not checked."""
        if self.fuses and not (signature.has_effects or is_debugging()):
            return self.queues.queue.append(signature, inputs)
        arguments = arguments_of(inputs)
        span = timeline.Span() if _listeners else None
        return self.queues.launched(signature, run_kernel(signature, arguments), span)

    def _alias(self, handle: Any) -> ImmediateHandle:
        if handle.device is None and handle.host is None:
            return self.queues.queue.append(signature_of(IDENTITY, (handle.spec,)), (handle,))[0]
        alias = copy_of(handle)
        if handle.device is None and type(handle) is ImmediateHandle:
            alias.original = getattr(handle, "original", handle)
        return alias

    def interpreter(self) -> Interpreter | None:
        return HostInterpreter() if self._may_use_host() else None

    def is_native(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def adopt(self, array: Any) -> Handle:
        handle = ImmediateHandle(spec_of(array.shape, array.dtype), array) if type(array) is np.ndarray else None
        if self.queues.queue.waiting:
            self.queues.queue.note_bytes(array.size * array.dtype.itemsize)
        return handle or self._adopt_native(array, owns=True)

    def borrow(self, array: Any) -> Handle:
        return self._adopt_native(array, owns=False) if isinstance(array, jax.Array) else self.constant(array)

    def _adopt_native(self, array: Any, *, owns: bool) -> Handle:
        """With `owns`, the value outlives the array, which its user may yet donate to a function of their own."""
        dtype = array.dtype
        if isinstance(dtype, np.dtype) and dtypes.kind(dtype) == dtypes.OPAQUE:
            raise bad_type(f"{dtype} is not a supported dtype; convert the array with .astype first.")
        spec = spec_of(array.shape, dtype)
        handle: Handle
        if isinstance(array, jax.core.Tracer):
            handle = JaxTracerHandle(spec, array)
        elif (anchor := anchor_for(array.sharding)).place is not None:
            handle = adopt_placed(spec, own_copy(array) if owns else array, anchor)
        elif isinstance(dtype, np.dtype) and (owns or array.weak_type) and default_device().platform == "cpu":
            # XLA does not reuse or free memory of which NumPy has a view.
            wait_for(array)
            return ImmediateHandle(spec, np.asarray(array))
        else:
            handle = holding(spec, own_copy(array) if owns else array)
        # Tensors are never weakly typed; an array that is would also be compiled for separately.
        return self.run(op_of("Cast", dtype=dtype), [handle])[0] if getattr(array, "weak_type", False) else handle

    def initialize(self, cell: StateCell, value: Handle) -> None:
        cell.origin = jax_traces.current()
        self.assign(cell, value)
        if type(cell.value) is ImmediateHandle and cell.value.host is not None and not self.programs.policy.uses_host:
            cell.value.native()  # it will be read at every step, so a host array goes to the device now

    def assign(self, cell: StateCell, value: Handle) -> None:
        self.assign_all((cell,), (value,))

    def assign_all(self, cells: Sequence[StateCell], values: Sequence[Any]) -> None:
        if FAILURE in cells:
            at = cells.index(FAILURE)
            self._raise_if_failed(values[at])
            cells, values = [*cells[:at], *cells[at + 1 :]], [*values[:at], *values[at + 1 :]]
        # A new identity is what cuts the gradient.
        fresh = [
            copy_of(x) if type(x) is ImmediateHandle and x.inputs is None else self.run(IDENTITY, (x,))[0]
            for x in values
        ]
        self._store(cells, fresh)

    def _raise_if_failed(self, code: Handle) -> None:
        if code.is_concrete:
            for part in single_values(code):
                raise_failure(int(part.numpy()))
        else:
            self.run(op_of("RaiseFailure"), [code])

    def _update(self, cell: StateCell, op: Op, operand: Handle) -> None:
        held = cell.value or self.read(cell)
        is_large = self.fuses and cell.spec.nbytes >= deferred.LARGE_BYTES
        inputs = (held, operand)
        fresh: Any = (is_large and deferred.try_to_update(self, op, inputs)) or self.run(op, inputs)[0]
        queue = self.queues.queue
        # Every weight of every step passes through here, so this is `_store` for one more queued value.
        if type(fresh) is ImmediateHandle and fresh.inputs and jax_traces.top(()) is jax_traces.outside:
            entry = queue.assignments = queue.assignments or Entry()
            queue.is_step |= cell.trainable and cell.spec.is_inexact
            entry.before.setdefault(cell, held)
            cell.value = entry.after[cell] = fresh
        else:
            self._store((cell,), [fresh])

    def _store(self, cells: Sequence[StateCell], fresh: list[Any]) -> None:
        """Assigns handles that nobody else holds, as one commit."""
        queue, is_inside_jax = self.queues.queue, jax_traces.top(()) is not jax_traces.outside
        changes, is_queued = [], False
        for at, cell in enumerate(cells):
            if is_inside_jax and cell.origin != jax_traces.current():
                raise FailedPreconditionError(
                    f"The {cell} was made outside this JAX transform and cannot be changed inside it, since "
                    "the change would happen only while JAX traces. Return the new value and assign it outside; "
                    "for random numbers, pass a JAX key in, or compile with ua.function instead."
                )
            held, value = cell.value, fresh[at]
            if held is None:
                continue
            if value.place is not None or held.place is not None:
                fresh[at] = settled(self, value, held)
            elif len(cells) == 1 and type(value) is ImmediateHandle and value.host is not None:
                continue  # it cannot fail any more
            elif type(value) is not ImmediateHandle or value.inputs is not None:
                is_queued = True
                queue.is_step |= cell.trainable and cell.spec.is_inexact
            changes.append((cell, held, fresh[at]))
        if not changes:
            return set_values(cells, fresh)
        if is_queued and queue.waiting:
            entry = queue.assignments = queue.assignments or Entry()
        else:
            entry = Entry()
        for cell, held, value in changes:
            entry.before.setdefault(cell, held)
            entry.after[cell] = value
        if len(cells) > 1:
            entry.together.append(cells)
        set_values(cells, fresh)
        if entry is not queue.assignments:
            journal.add(entry)
            if len(journal.entries) > 1:
                journal.settle()

    def new_trace(self, name: str) -> AbstractTracingContext:
        return TracingContext(name, parent=self, embeds_scalars=False)

    def call(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if not graph.is_known:
            graph = self.specialized(graph, inputs)
        if not OWN_HANDLES.issuperset(map(type, inputs)):
            inputs = [x.computed() if type(x) is deferred.DeferredHandle else x for x in inputs]
            for handle in inputs:
                if type(handle) not in OWN_HANDLES:
                    return as_foreign(handle).run_graph(self, graph, inputs)
        if self.fuses and (split := tails.split_of(graph)) is not None:
            return split.run(self, self.call, inputs)
        arguments = arguments_of(inputs)
        span = timeline.Span() if _listeners else None
        return self.queues.launched(graph, program_of(graph)(arguments), span)

    def specialized(self, graph: Graph, inputs: Sequence[Handle]) -> Graph:
        """The graph, of which some shapes are unknown, for those of these inputs."""
        specs = tuple(handle.spec for handle in inputs)
        known: Cache[Graph] = graph.derived.get("specialized") or graph.derived.setdefault("specialized", Cache(64))
        found = known.get(specs)
        return found or known.put(specs, TracingContext("specialized", parent=self).trace(graph.replay, specs).graph)

    def enqueue(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if not self.fuses:
            return graph.replay(self, inputs)
        if not OWN_HANDLES.issuperset(map(type, inputs)):
            inputs = deferred.whole_where_needed(graph, inputs)
            if deferred.DeferredHandle in map(type, inputs):
                return graph.replay(self, inputs)
        if (split := tails.split_of(graph)) is not None:
            return split.run(self, self.enqueue, inputs)
        calls = as_calls(graph)
        self.queues.queue.make_way_for(calls)
        if len(calls.nodes) != 1 or calls is graph or not OWN_HANDLES.issuperset(map(type, inputs)):
            outputs: Sequence[Handle] = calls.replay(self, inputs)
        else:
            signature: Any
            signature, slots, _ = calls.nodes[0]
            values = [*inputs, *self.submit(signature, list(map(inputs.__getitem__, slots)))]
            outputs = list(map(values.__getitem__, calls.outputs))
        self.queues.queue.is_step = True
        return outputs

    def start_step(self) -> None:
        queues = self.queues
        queue = queues.queue
        if queue.load > _LONGEST_PRELUDE or queue.assignments:
            queue.flush()
        if queues.others:
            for queue in queues.others.values():
                queue.flush()

    def list_devices(self) -> list[Any]:
        return names.list_devices()

    def sync(self) -> None:
        queues = self.queues
        for queue in (*queues.others.values(), queues.queue) if queues.others else (queues.queue,):
            if queue.waiting:
                queue.flush()
            queue.wait()
        if journal.entries:
            journal.settle(waits=True)
