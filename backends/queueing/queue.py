"""The ops that one thread has asked for and that have not run yet."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from operator import attrgetter, call
from typing import Any
from weakref import ref

import jax

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.signatures import KernelSignature
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.kernels.precision import is_same_on_a_cpu
from unified_api.backends.queueing.fusing import Family, run_fused
from unified_api.backends.queueing.handles import Failure, ImmediateHandle, Launch
from unified_api.backends.queueing.interpreter import KERNEL_ERRORS, QUIET
from unified_api.backends.queueing.journal import Entry, journal
from unified_api.backends.queueing.policy import Policy
from unified_api.backends.queueing.runners import picks, run_kernels, run_on_host, with_waiting_ancestors
from unified_api.core.caches import Cache
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, Place, next_id

# Compile time grows faster than a program's length. Past the soft limit the queue is cut where its first
# op comes round again, so that a loop gives the same few programs over and over.
SOFT_LIMIT = 900
_HARD_LIMIT = 1200
# A waiting op keeps its inputs alive. The queue runs when this much has been computed or brought in behind it.
_MOST_BYTES_KEPT = 1 << 26

# It makes an object in a third of the time that its constructor takes.
_new = object.__new__
_signature, _size = attrgetter("signature"), attrgetter("size")
matmul_precision, debug_nans, debug_infs = jax.default_matmul_precision, jax.debug_nans, jax.debug_infs


def is_debugging() -> bool:
    return bool(debug_nans.value or debug_infs.value)


class Programs:
    """What the queues of one context and one place have learnt, in all threads."""

    def __init__(self, *, host: bool) -> None:
        self.policy = Policy(host=host)
        self.families: Cache[Family] = Cache(100_000)


class Queue:
    """Holds its handles weakly, so that a result which nobody wants is never computed."""

    def __init__(self, programs: Programs, device: Any = None) -> None:
        self._programs = programs
        self._device = device
        self.waiting: list[ref[ImmediateHandle]] = []
        self.load = 0
        # The JAX setting under which the waiting ops were called, and so must run.
        self.precision: str | None = None
        self.is_step = False
        self.assignments: Entry | None = None
        self.launches: deque[Launch] = deque(maxlen=64)
        self._bytes_kept = 0
        self._first: Any = None

    def append(self, signature: KernelSignature, inputs: Sequence[Handle]) -> list[ImmediateHandle]:
        if self.load + signature.size > SOFT_LIMIT or self.precision is not matmul_precision.value:
            self._make_room(signature)
        specs = signature.output_specs
        first = _new(ImmediateHandle)
        first.id, first.signature, first.inputs, first.source = next_id(), signature, (*inputs,), self
        first.host = first.device = None
        made = [first]
        if len(specs) == 1:
            first.spec = specs[0]
        else:
            first.spec = None  # type: ignore[assignment]
            for spec, pick in zip(specs, picks(len(specs))):  # noqa: B905
                output = _new(ImmediateHandle)
                output.spec, output.id, output.source = spec, next_id(), self
                output.signature, output.inputs = pick, (first,)
                output.host = output.device = None
                made.append(output)
        self.load += signature.size
        self.waiting += map(ref, made)
        if timeline.listeners:
            timeline.note_queued(made)
        return made if len(specs) == 1 else made[1:]

    def _make_room(self, signature: KernelSignature) -> None:
        load = self.load + signature.size
        if self._first is None and load > SOFT_LIMIT:
            self._first = next(map(_signature, _alive(self.waiting)), signature)
        if load > _HARD_LIMIT or signature is self._first or self.precision != matmul_precision.value:
            self.flush()
        self.precision = matmul_precision.value

    def make_way_for(self, calls: Graph) -> None:
        """Runs what waits, if these ops are better off as a program of their own."""
        before = map(_signature, _alive(self.waiting))
        if self.waiting and self._programs.policy.should_stand_alone(calls, before):
            self.flush()

    def note_bytes(self, count: int) -> None:
        """Tells of a new array, which the waiting ops may come to keep alive."""
        if self.waiting:
            self._bytes_kept += count
            if self._bytes_kept > _MOST_BYTES_KEPT:
                self.flush()

    def provide(self, handle: ImmediateHandle) -> None:
        if self.waiting:
            self.flush()
        if handle.inputs is not None:
            # A flush that was interrupted, or that is still running, has taken it off the queue.
            self._run_singly(with_waiting_ancestors(handle))

    def flush(self) -> None:
        waiting, assignments, is_step = self.waiting, self.assignments, self.is_step
        self.waiting, self.assignments, self.is_step, self._first = [], None, False, None
        self.load = self._bytes_kept = 0
        try:
            if self._device is None and self.precision is matmul_precision.value and not is_debugging():
                was_fused = self._run(waiting, is_step)
            else:
                with self._settings():
                    was_fused = self._run(waiting, is_step)
        finally:
            if assignments is not None:
                journal.add(assignments)
        # What has only just been launched is not worth asking about.
        if journal.entries and (len(journal.entries) > 1 or not was_fused):
            journal.settle()

    def _settings(self) -> ExitStack:
        settings = ExitStack()
        for scope in (matmul_precision(self.precision), debug_nans(False), debug_infs(False)):
            settings.enter_context(scope)
        if self._device is not None:
            # A program follows its arguments; this is for one that has only host values.
            settings.enter_context(jax.default_device(self._device))
        return settings

    def _run(self, waiting: list[ref[ImmediateHandle]], is_step: bool) -> bool:
        """Says whether they ran as one program."""
        batch = list(filter(None, map(call, waiting)))
        signatures = tuple(map(_signature, batch))
        programs = self._programs
        family = programs.families.get(signatures)
        launch = None
        if family is not None:
            launch = self._fuse(batch, family, partial(programs.policy.should_compile, signatures, is_step))
        elif batch and programs.policy.should_compile(signatures, is_step):
            launch = self._fuse(batch, programs.families.put(signatures, {}, len(signatures) + 100), lambda: True)
        if launch is None:
            del batch  # or it would keep every intermediate value until the end
            self._run_singly(filter(None, map(call, waiting)), sum(map(_size, signatures)))
        else:
            self.launches.append(launch)
        return launch is not None

    def _fuse(self, batch: list[ImmediateHandle], family: Family, should_compile: Any) -> Launch | None:
        try:
            if timeline.listeners:
                launch: Launch | None = timeline.timed_program(partial(run_fused, batch, family, should_compile), batch)
                return launch
            return run_fused(batch, family, should_compile)
        except Exception as error:
            # Op by op, only what depends on the failure is spoilt.
            inputs = [x for handle in batch for x in handle.inputs or ()]
            if isinstance(error, KERNEL_ERRORS) or Failure in {type(getattr(x, "source", None)) for x in inputs}:
                return None
            raise

    def _run_singly(self, handles: Iterable[ImmediateHandle], size: int = 0) -> None:
        on_host = self._programs.policy.uses_host and (self.precision is None or is_same_on_a_cpu(self.precision))
        if timeline.listeners:
            handles = timeline.timed_ops(handles, timeline.HOST if on_host else timeline.KERNELS)
        if on_host:
            counters.ops_on_host += size
            QUIET.copy().run(run_on_host, handles)
        else:
            self.launches += run_kernels(handles)

    def wait(self) -> None:
        while self.launches:
            self.launches.pop().wait()


def _alive(references: Sequence[ref[ImmediateHandle]]) -> Iterable[ImmediateHandle]:
    return filter(None, map(call, references))


class Queues(threading.local):
    """A context's queues in one thread: that of the default device, and one for each other place in use."""

    def __init__(self, programs: dict[Place | None, Programs]) -> None:
        self._programs = programs
        self.queue = Queue(programs[None])
        self.others: dict[Place, Queue] = {}

    def at(self, place: Place, device: Any) -> Queue:
        if place not in self.others:
            self.others[place] = Queue(self._programs.setdefault(place, Programs(host=False)), device)
        return self.others[place]

    def launched(
        self, source: Any, arrays: Sequence[Any], span: timeline.Span | None = None
    ) -> Sequence[ImmediateHandle]:
        """Handles for the outputs of a signature or a graph that has been run without waiting."""
        queue, launch = self.queue, Launch(arrays)
        queue.launches.append(launch)
        if source.has_effects:
            jax.effects_barrier()
        if span:
            launch.wait()
            span.end(timeline.PROGRAM if type(source) is Graph else timeline.KERNELS, [(None, source.size, 1)])
        outputs = []
        for spec, array in zip(source.output_specs, arrays):  # noqa: B905  (`strict` would double the time)
            output = _new(ImmediateHandle)
            output.spec, output.id, output.device, output.source = spec, next_id(), array, launch
            output.host = output.inputs = None
            outputs.append(output)
        if queue.waiting:
            queue.note_bytes(sum([spec.nbytes for spec in source.output_specs]))
        return outputs
