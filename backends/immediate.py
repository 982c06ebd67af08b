"""The immediate backend: answers at once with a handle, and runs ops when a value is needed."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any
from weakref import ref

import jax
import numpy as np

from unified_api.backends.compiler.calls import as_calls
from unified_api.backends.compiler.executable import jax_traces
from unified_api.backends.compiler.programs import program_of
from unified_api.backends.compiler.signatures import KernelSignature, recent_signatures, signature_of
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.devices import names
from unified_api.backends.devices.physical import adopt_placed, anchor_for
from unified_api.backends.devices.routing import settled, single_values
from unified_api.backends.queueing.handles import ForeignInputError, ImmediateHandle, argument_of, arguments_of, wrap
from unified_api.backends.queueing.queue import LOCK, SOFT_LIMIT, ProgramCache, Queue
from unified_api.backends.tracing import TracingContext
from unified_api.core import dtypes
from unified_api.core.cell import FAILURE, StateCell, raise_failure
from unified_api.core.context import AbstractContext, AbstractTracingContext
from unified_api.core.errors import FailedPreconditionError, bad_type
from unified_api.core.foreign import as_foreign
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, Literal, Place, next_id
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.core.spec import spec_of

_new = object.__new__
# Any other handle takes the op over, and with it the check of its values.
_OWN_HANDLES = (ImmediateHandle, Literal)


class _PerThread(threading.local):
    def __init__(self, programs: ProgramCache) -> None:
        self.queue = Queue(programs)
        # By place, the queues of the ops that run elsewhere than on the default device.
        self.other_queues: dict[Place, Queue] = {}


class ImmediateContext(AbstractContext):
    """Computes ops as they are called, as far as anyone can tell.

    With `fuse=True`, ops wait in a queue until a value is read, and a sequence that keeps coming back is
    compiled into one XLA program. Like `jax.jit`, that may change rounding. With `fuse=False`, each op
    runs when it is called; that is the reference.
    """

    compiles = True

    def __init__(self, fuse: bool = True) -> None:
        super().__init__()
        self.fuses = fuse
        self._thread = _PerThread(ProgramCache())

    def __repr__(self) -> str:
        return f"ImmediateContext(fuse={self.fuses})"

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        # Every op of an eager program passes through here, so the common case, one or two inputs and one
        # output, is `Queue.append` written out without a call or a loop.
        count = len(inputs)
        if count == 2:
            a, b = inputs
            signature = recent_signatures.get((op, a.spec, b.spec))
        elif count == 1:
            a = inputs[0]
            if op is IDENTITY and type(a) is ImmediateHandle:
                value = a.value
                return (
                    self._alias(a) if value is None or type(value) is np.ndarray else ImmediateHandle(a.spec, value),
                )
            signature = recent_signatures.get((op, a.spec))
        else:
            signature = None
        if signature is None or signature.spec is None or not self.fuses:
            return self._run_any(signature or signature_of(op, [handle.spec for handle in inputs]), inputs)
        queue = self._thread.queue
        try:
            with LOCK:
                if queue.load >= SOFT_LIMIT:
                    queue.make_room(signature)
                slots = queue.slots
                first = slots.get(a.id)
                if first is None:
                    first = queue.admit(a)
                if count == 2:
                    second = slots.get(b.id)
                    step: Any = (signature, first, queue.admit(b) if second is None else second)
                else:
                    step = (signature, first)
                output = _new(ImmediateHandle)
                output.spec = signature.spec
                output.value = None
                output.queue = queue
                output.id = identity = next_id()
                results = queue.results
                slots[identity] = len(results)
                results.append(ref(output))
                queue.steps += step
                queue.load += signature.size
        except ForeignInputError as foreign:
            handle = foreign.handle
        else:
            return (output,)
        return self._hand_over(handle, op, inputs)

    def _run_any(self, signature: KernelSignature, inputs: Sequence[Handle]) -> Sequence[Handle]:
        op = signature.op
        try:
            if signature.spec is None:
                if signature.forwards is not None:
                    return [self._alias(inputs[position]) for position in signature.forwards]
                if op.type == "Const":
                    return [self.adopt(op.attrs["value"].array)]
                if signature.checked:
                    signature.check_values(inputs, lambda handle: type(handle) in _OWN_HANDLES)
            if self.fuses and not signature.has_effects:
                with LOCK:
                    return self._thread.queue.append(signature, inputs)
            arrays = (signature.executable or signature.compiled()).run(arguments_of(inputs))
            counters.ops_single += 1
            return self._launched(signature, arrays)
        except ForeignInputError as foreign:
            handle = foreign.handle
        return self._hand_over(handle, op, inputs)

    def _hand_over(self, foreign: Handle, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        queue = self._thread.queue
        if not queue.steps:
            queue.flush()  # lets go of the inputs that were admitted before the foreign one
        return as_foreign(foreign).run_op(self, op, inputs)

    def _launched(self, source: KernelSignature | Graph, arrays: Sequence[Any]) -> Sequence[ImmediateHandle]:
        self._thread.queue.launches.append(list(map(ref, arrays)))
        if source.has_effects:
            jax.effects_barrier()
        outputs = []
        for spec, array in zip(source.output_specs, arrays):  # noqa: B905  (`strict` would double the time)
            output = _new(ImmediateHandle)
            output.spec, output.id, output.value, output.queue = spec, next_id(), array, None
            outputs.append(output)
        return outputs

    def _alias(self, handle: Handle) -> Handle:
        if type(handle) is Literal:
            return ImmediateHandle(handle.spec, handle.value)
        if type(handle) is ImmediateHandle and handle.value is None:
            queue = self._thread.queue
            with LOCK:
                if handle.queue is queue:
                    return queue.alias(handle)
        return ImmediateHandle(handle.spec, argument_of(handle))

    def is_native(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def adopt(self, array: Any) -> Handle:
        if type(array) is np.ndarray:
            return ImmediateHandle(spec_of(array.shape, array.dtype), array)
        dtype = array.dtype
        if isinstance(dtype, np.dtype) and dtypes.kind(dtype) == dtypes.OPAQUE:
            raise bad_type(f"{dtype} is not a supported dtype; convert the array with .astype first.")
        handle = wrap(spec_of(array.shape, dtype), array)
        if handle.is_concrete and (anchor := anchor_for(array.sharding)).place is not None:
            handle = adopt_placed(handle.spec, array, anchor)
        # Tensors are never weakly typed; an array that is would also be compiled for separately.
        return self.run(op_of("Cast", dtype=dtype), [handle])[0] if getattr(array, "weak_type", False) else handle

    def initialize(self, cell: StateCell, value: Handle) -> None:
        cell.origin = jax_traces.current()
        self.assign(cell, value)
        if type(cell.value) is ImmediateHandle and cell.value.value is not None:
            cell.value.native()  # it will be read at every step, so a host array goes to the device now

    def assign(self, cell: StateCell, value: Handle) -> None:
        if cell is FAILURE:
            if value.is_concrete:
                for code in single_values(value):
                    raise_failure(int(code.numpy()))
            else:
                self.run(op_of("RaiseFailure"), [value])
        else:
            self.store(cell, self.run(IDENTITY, (value,))[0])

    def store(self, cell: StateCell, fresh: Handle) -> None:
        state = jax_traces.current()
        if state != jax_traces.outside and cell.origin != state:
            raise FailedPreconditionError(
                f"The {cell} was made outside this JAX transform and cannot be changed inside it, since "
                "the change would happen only while JAX traces. Return the new value and assign it outside; "
                "for random numbers, pass a JAX key in, or compile with ua.function instead."
            )
        held = cell.value
        if held is not None and (fresh.place is not None or held.place is not None):
            fresh = settled(self, fresh, held)
        elif held is not None and type(fresh) is ImmediateHandle and fresh.value is None:
            self._thread.queue.previous_values.setdefault(cell, held)
        cell.value = fresh

    def new_trace(self, name: str) -> AbstractTracingContext:
        return TracingContext(name, parent=self, embeds_scalars=False)

    def call(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if not graph.is_known:
            graph = self.specialized(graph, inputs)
        try:
            arguments = arguments_of(inputs)
        except ForeignInputError as foreign:
            handle = foreign.handle
        else:
            return self._launched(graph, program_of(graph)(arguments))
        return as_foreign(handle).run_graph(self, graph, inputs)

    def specialized(self, graph: Graph, inputs: Sequence[Handle]) -> Graph:
        specs = tuple(handle.spec for handle in inputs)
        known: dict[Any, Graph] = graph.derived.setdefault("specialized", {})
        if specs not in known:
            if len(known) > 64:
                known.clear()
            known[specs] = TracingContext("specialized", parent=self).trace(graph.replay, specs).graph
        return known[specs]

    def enqueue(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if not self.fuses:
            return graph.replay(self, inputs)
        calls = as_calls(graph)
        if len(calls.nodes) > 1:
            return calls.replay(self, inputs)
        values = list(inputs)
        value_at = values.__getitem__
        for signature, slots, _ in calls.nodes:
            values += self._run_any(signature, list(map(value_at, slots)))  # type: ignore[arg-type]
        return list(map(value_at, calls.outputs))

    def start_step(self) -> None:
        thread = self._thread
        queue = thread.queue
        if queue.load > _LONGEST_PRELUDE or queue.previous_values:
            queue.flush()
        if thread.other_queues:
            for queue in thread.other_queues.values():
                queue.flush()

    def list_devices(self) -> list[Any]:
        return names.list_devices()

    def sync(self) -> None:
        thread = self._thread
        for queue in (*thread.other_queues.values(), thread.queue) if thread.other_queues else (thread.queue,):
            if queue.steps:
                queue.flush()
            queue.wait()


# A few ops that prepare a step's inputs are better fused with it than run on their own.
_LONGEST_PRELUDE = 16
