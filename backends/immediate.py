"""The immediate backend: runs an op at once on NumPy, or queues it if it belongs to a step that has been compiled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any
from weakref import ref

import jax
import numpy as np

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.calls import as_calls
from unified_api.backends.compiler.executable import jax_traces
from unified_api.backends.compiler.programs import is_long_with_checks, is_short, program_of, run_kernel, start
from unified_api.backends.compiler.signatures import KernelSignature, known_signature, signature_of
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.devices import names
from unified_api.backends.devices.physical import adopt_placed, anchor_for, default_device
from unified_api.backends.kernels import find_kernel
from unified_api.backends.kernels.precision import is_same_on_a_cpu
from unified_api.backends.queueing.handles import (
    OWN_HANDLES,
    ImmediateHandle,
    arguments_of,
    copy_of,
    holding,
    host_value,
    own_copy,
)
from unified_api.backends.queueing.interpreter import (
    QUIET,
    at_once,
    fails_again,
    host_function,
    is_finite,
    plain_functions,
)
from unified_api.backends.queueing.jax_tracers import JaxTracerHandle
from unified_api.backends.queueing.journal import journal
from unified_api.backends.queueing.launches import Attempt, wait_for
from unified_api.backends.queueing.queue import (
    SOFT_LIMIT,
    Programs,
    Queues,
    debug_infs,
    debug_nans,
    is_debugging,
    matmul_precision,
)
from unified_api.backends.queueing.runners import is_queued
from unified_api.backends.tracing import TracingContext
from unified_api.backends.updates import assignments, deferred, tails
from unified_api.backends.updates.flows import FlowInterpreter
from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, AbstractTracingContext, Interpreter, chosen_context
from unified_api.core.errors import bad_type
from unified_api.core.foreign import as_foreign
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, next_id
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.core.spec import Spec, recent_spec, spec_of
from unified_api.core.threads import note_use, watches

_new = object.__new__
_chosen = chosen_context.get
_listeners = timeline.listeners
_spec_of = attrgetter("spec")
_MOST_PASSES_IN_A_STEP = 16
_plain_function, _quiet = plain_functions.get, QUIET.copy
# A tape also stores weak references, and None.
_ON_HOST = OWN_HANDLES | {deferred.DeferredHandle, ref, type(None)}


class ImmediateContext(AbstractContext):
    """Computes ops as they are called, as far as anyone can tell.

    On a CPU they run on NumPy, "the host", so that a new shape compiles nothing. The ops of a step that keeps coming
    back wait in a queue until a value is read, and run as one XLA program, which may change rounding.
    With `host=False` every op is queued for XLA. With `fuse=False`, each op runs on XLA when it is called; that is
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
        self._hot = self.programs.policy.hot
        # Whether an op has run on the host here, which shows that they may.
        self._has_host = False

    def __repr__(self) -> str:
        return f"ImmediateContext(fuse={self.fuses}{'' if self._host else ', host=False'})"

    def run(self, op: Op, inputs: Sequence[Any]) -> Sequence[Handle]:
        # Every op of an eager program passes through here, so this is `_run_any` for one output, written out.
        if watches and _chosen() is None:
            note_use(inputs)
        count = len(inputs)
        if count == 2:
            a, b = inputs
            if type(a) not in OWN_HANDLES or type(b) not in OWN_HANDLES:
                return self._run_any(op, inputs)
            key: tuple[Any, ...] = (op, a.spec, b.spec)
        elif count == 1 and type(a := inputs[0]) in OWN_HANDLES:
            if op is IDENTITY:
                return (self._alias(a),)
            key = (op, a.spec)
        else:
            x: Any = True
            specs, families, hosts = [op], [op], []
            for a in inputs:
                if type(a) not in OWN_HANDLES:
                    return self._run_any(op, inputs)
                specs.append(a.spec)
                families.append(a.spec.family)
                hosts.append(a.host)
                if a.host is None:
                    x = None
            key = tuple(specs)
        queue = self.queues.queue
        if queue.precision is not matmul_precision.value or debug_nans.value or debug_infs.value or _listeners:
            return self._run_any(op, inputs)
        output = _new(ImmediateHandle)
        if self._hot and (signature := self._hot.get(key)) is not None:
            if signature.spec is None or queue.load >= SOFT_LIMIT:
                return self._run_any(op, inputs)
            output.spec, output.id, output.source = signature.spec, next_id(), queue
            output.host = output.device = None
            output.signature, output.inputs = signature, (*inputs,)
            queue.waiting.append(ref(output))
            queue.load += signature.size
            return (output,)
        if count == 2:
            function, arrays = _plain_function((op, a.spec.family, b.spec.family)), (x := a.host, y := b.host)
        elif count == 1:
            function, arrays = _plain_function((op, a.spec.family)), (x := a.host,)  # type: ignore[assignment]
        else:
            function, arrays = _plain_function(tuple(families)), hosts  # type: ignore[assignment]
        function = function or _plain_function(key)
        if function is None or x is None or (count == 2 and y is None):
            return self._run_any(op, inputs)
        if not self._has_host or queue.precision or queue.waiting:
            return self._run_any(op, inputs)
        try:
            value = _quiet().run(function, x, y) if count == 2 else _quiet().run(function, *arrays)
        except Exception as error:
            if isinstance(error, MemoryError) or not fails_again(error, function, arrays):
                raise
            return self._run_any(op, inputs)
        spec = output.spec = recent_spec((value.shape, value.dtype)) or spec_of(value.shape, value.dtype)
        output.id, output.host, output.source = next_id(), value, queue
        output.device = output.inputs = None
        log = queue.log
        log += key
        log.append(spec)
        counters.ops_on_host += 1
        if len(log) > queue.log_limit:
            queue.cut_long_step()
        return (output,)

    def _run_any(self, op: Op, inputs: Sequence[Any]) -> Sequence[Handle]:
        for handle in inputs:
            if type(handle) not in OWN_HANDLES:
                return as_foreign(handle).run_op(self, op, inputs)
        key: tuple[Any, ...] = (op, *map(_spec_of, inputs))
        signature = self._hot.get(key)
        is_cold = signature is None and self.may_use_host()
        if op.type in deferred.OP_TYPES and self.fuses and (later := self._deferred(key, inputs, is_cold)):
            return (later,)
        if is_cold and (outputs := self._run_at_once(key, inputs)):
            return outputs
        if signature is None:
            signature = signature_of(op, key[1:])
            if self.fuses and not (self.programs.policy.uses_host or op.is_transient or op.type in deferred.OP_TYPES):
                self._hot.put(key, signature)
        if signature.spec is None:
            if signature.forwards is not None:
                return [self._alias(inputs[position]) for position in signature.forwards]
            if op.type == "Const":
                return [self.adopt(op.attrs["value"].array)]
            signature.check_values(inputs, bool)
        return self.submit(signature, inputs)

    def _deferred(self, key: tuple[Any, ...], inputs: Sequence[Handle], is_cold: bool) -> Handle | None:
        op, least = key[0], deferred.LARGE_BYTES_ON_HOST if is_cold else deferred.LARGE_BYTES
        later = deferred.try_to_defer(self, op, inputs, least)
        if later is not None:
            kernel = find_kernel(op.type)
            if kernel.check and kernel.checked(*key[1:], **op.attrs):
                kernel.check(*inputs, **op.attrs)
            if later.spec.nbytes < deferred.LARGE_BYTES:
                self.queues.queue.log += (*key, later.spec)  # in a compiled step it is an op like any other
        return later

    def _run_at_once(self, key: tuple[Any, ...], inputs: Sequence[Any], checks: bool = True) -> list[Any] | None:
        """None if the host cannot run the op."""
        span, queue = timeline.Span() if _listeners else None, self.queues.queue
        # The short way in `run` must not learn of an op whose family has members that are to be deferred.
        may_defer = key[0].type in deferred.OP_TYPES and (
            not checks or 4 * key[1].nbytes >= deferred.LARGE_BYTES_ON_HOST
        )
        result = at_once(key, inputs, checks=checks, is_plain=not may_defer)
        if result is None:
            return None
        values = result if isinstance(result, tuple | list) else (result,)
        outputs = [ImmediateHandle(spec_of(value.shape, value.dtype), value, None, queue) for value in values]
        queue.log += (*key, outputs[0].spec) if len(values) == 1 else (*key, *[y.spec for y in outputs], len(values))
        counters.ops_on_host += 1
        self._has_host = True
        if span:
            span.end(timeline.HOST, [(None, 1, 1)])
        if queue.waiting:
            queue.note_bytes(outputs[0].spec.nbytes)
        if len(queue.log) > queue.log_limit:
            queue.cut_long_step()
        return outputs

    def may_use_host(self) -> bool:
        precision = matmul_precision.value
        is_allowed = not (debug_nans.value or debug_infs.value) and (precision is None or is_same_on_a_cpu(precision))
        return is_allowed and self.programs.policy.uses_host

    def compute(self, op: Op, inputs: Sequence[Handle], spec: Spec) -> ImmediateHandle:
        """Runs an op that was deferred, and has been checked."""
        key: tuple[Any, ...] = (op, *map(_spec_of, inputs))
        is_cold = self.may_use_host() and not any(map(is_queued, inputs))
        outputs = is_cold and self._run_at_once(key, inputs, checks=False)
        return (outputs or self.submit(known_signature(op, key[1:], [spec]), inputs))[0]

    def submit(self, signature: KernelSignature, inputs: Sequence[Handle]) -> Sequence[ImmediateHandle]:
        """Queues an op on this context's own handles, or launches it if it cannot wait. Its values are not checked."""
        if self.fuses and not (signature.has_effects or is_debugging()):
            return self.queues.queue.append(signature, inputs)
        arguments = arguments_of(inputs)
        span = timeline.Span() if _listeners else None
        return self.queues.launched(signature, run_kernel(signature, arguments), span)

    def _alias(self, handle: Any) -> ImmediateHandle:
        if handle.device is None and handle.host is None and is_queued(handle):
            return self.queues.queue.append(signature_of(IDENTITY, (handle.spec,)), (handle,))[0]
        alias = copy_of(handle)
        if alias.device is None and alias.host is not None and type(handle) is ImmediateHandle:
            alias.original = getattr(handle, "original", handle)
        return alias

    def interpreter(self, values: Iterable[Any]) -> Interpreter | None:
        is_possible = self._has_host and _ON_HOST.issuperset(map(type, values)) and self.may_use_host()
        return FlowInterpreter(self, self.queues.queue) if is_possible else None

    def recurs(self, key: tuple[Any, ...]) -> bool:
        queue = self.queues.queue
        queue.takes_gradient = True
        if key and self.programs.policy.uses_host and len(queue.passes) < _MOST_PASSES_IN_A_STEP:
            queue.passes.append(key)
        queue.expects_hot_graph = self.fuses and self.programs.policy.is_hot(key)
        return queue.expects_hot_graph

    def are_finite(self, handles: Sequence[Any]) -> bool:
        if not self._has_host and (self.fuses or default_device().platform != "cpu"):
            return False
        for handle in handles:
            if sparse := deferred.sparse_in(handle):
                parts = [part for part in sparse.parts() if part.spec.is_inexact]
            else:
                parts = [deferred.whole(handle)]
            for part in parts:
                if type(part) not in OWN_HANDLES or not _quiet().run(is_finite, host_value(part)):
                    return False
        return True

    def is_recording(self, handle: Handle) -> bool:
        if watches:
            note_use((handle,))  # it is asked before a conversion
        return False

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

    assign_all = assignments.assign_all
    _update = assignments.update

    def new_trace(self, name: str) -> AbstractTracingContext:
        return TracingContext(name, parent=self, embeds_scalars=False)

    def call(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if watches:
            note_use(inputs)
        if not graph.is_known:
            graph = self.specialized(graph, inputs)
        if not OWN_HANDLES.issuperset(map(type, inputs)):
            inputs = list(map(deferred.whole, inputs))
            for handle in inputs:
                if type(handle) not in OWN_HANDLES:
                    return as_foreign(handle).run_graph(self, graph, inputs)
        span = timeline.Span() if _listeners else None
        # Most graphs are one program with nothing to verify, which their first call finds out.
        if (program := graph.derived.get("simply")) is not None:
            return self.queues.launched(graph, program(arguments_of(inputs)), span)
        if (split := tails.split_of(graph)) is not None and self.fuses:
            # Where the rest is short, the host runs it, or the large array would have to move to XLA and back.
            return split.run(self, self.enqueue if is_short(split.head) else self.call, inputs)
        (outputs, careful), is_long = start(graph, arguments_of(inputs)), is_long_with_checks(graph)
        if careful or is_long:
            return self.queues.launched(graph, outputs, span, partial(Attempt, careful=careful, is_long=is_long))
        if split is None:
            graph.derived["simply"] = program_of(graph)
        return self.queues.launched(graph, outputs, span)

    def specialized(self, graph: Graph, inputs: Sequence[Handle]) -> Graph:
        """The graph, of which some shapes are unknown, for those of these inputs."""
        specs = tuple(handle.spec for handle in inputs)
        known: Cache[Graph] = graph.derived.get("specialized") or graph.derived.setdefault("specialized", Cache(64))
        found = known.get(specs)
        return found or known.put(specs, TracingContext("specialized", parent=self).trace(graph.replay, specs).graph)

    def enqueue(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if not self.fuses:
            return graph.replay(self, inputs)
        is_own = OWN_HANDLES.issuperset(map(type, inputs))
        sparse = () if is_own else tuple([at for at, x in enumerate(inputs) if deferred.sparse_in(x)])
        if (split := tails.split_of(graph, sparse)) is not None:
            return split.run(self, self.enqueue, inputs)
        calls, inputs = as_calls(graph), inputs if is_own else list(map(deferred.whole, inputs))
        if len(calls.nodes) != 1 or calls is graph or not OWN_HANDLES.issuperset(map(type, inputs)):
            outputs: Sequence[Handle] = calls.replay(self, inputs)
        else:
            signature: Any
            signature, slots, _ = calls.nodes[0]
            values = [*inputs, *self._run_call(signature, list(map(inputs.__getitem__, slots)))]
            outputs = list(map(values.__getitem__, calls.outputs))
        self.queues.queue.takes_gradient = True
        return outputs

    def _run_call(self, signature: KernelSignature, inputs: Sequence[Any]) -> Sequence[Handle]:
        queue = self.queues.queue
        if queue.expects_hot_graph:
            queue.expects_hot_graph = False
            self._hot.put(signature, signature)
        if queue.waiting or signature in self._hot or signature.has_effects or _listeners or not self.may_use_host():
            return self.submit(signature, inputs)
        result = _quiet().run(host_function(signature), *map(host_value, inputs))
        specs = signature.output_specs
        queue.note_run((signature,))
        counters.ops_on_host += signature.size
        return list(map(ImmediateHandle, specs, result if len(specs) > 1 else (result,), repeat(None), repeat(queue)))

    def start_step(self) -> None:
        queues = self.queues
        queues.queue.cut(opens_tape=True)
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
