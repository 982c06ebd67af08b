"""The ops that one thread has asked for and that have not run yet."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count, repeat
from operator import attrgetter, call
from typing import Any
from weakref import finalize, ref

import jax

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.forks import process
from unified_api.backends.compiler.signatures import KernelSignature
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.kernels.precision import is_same_on_a_cpu
from unified_api.backends.queueing.fusing import Family, run_fused
from unified_api.backends.queueing.handles import ImmediateHandle
from unified_api.backends.queueing.interpreter import QUIET
from unified_api.backends.queueing.journal import Commit, journal
from unified_api.backends.queueing.launches import Attempt, Launch
from unified_api.backends.queueing.log import Log, working
from unified_api.backends.queueing.policy import Policy
from unified_api.backends.queueing.runners import (
    is_failure,
    is_queued,
    picks,
    run_kernels,
    run_on_host,
    with_waiting_ancestors,
)
from unified_api.core.caches import Cache
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, Place, next_id

# Compile time grows faster than a program's length. Past the soft limit the queue is cut where its first
# op comes round again, so that a loop gives the same few programs over and over.
SOFT_LIMIT = 900
_HARD_LIMIT = 1200
# A waiting op keeps its inputs alive. The queue runs when this much has been computed or brought in behind it.
_MOST_BYTES_KEPT = 1 << 26
# A few ops that prepare a step's inputs are better fused with it than run on their own.
_LONGEST_PRELUDE = 16
# In items, of which an op has about four.
_LONGEST_LOG, _LONGEST_LOG_OF_A_TAPE = 6 * SOFT_LIMIT, 100_000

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
        # The queues of threads that have ended. A new thread goes on with one, so that its ops do not wait for ever.
        self.abandoned: list[Queue] = []


class Queue:
    """It also keeps the log of the present step, from which the policy learns what recurs.

    It holds its handles weakly, so that a result which nobody wants is never computed.
    """

    def __init__(self, programs: Programs, device: Any = None) -> None:
        self._programs = programs
        self._device = device
        self.thread = threading.get_ident()
        self.waiting: list[ref[ImmediateHandle]] = []
        self.load = 0
        # The JAX setting under which the waiting ops were called, and so must run.
        self.precision: str | None = None
        # The assignments of waiting values, and those of the batch that is being run.
        self.commits: list[Commit] = []
        self.commits_in_flight: list[Commit] = []
        self.launches: deque[Launch | Attempt] = deque(maxlen=64)
        self._attempt: Attempt | None = None
        self._bytes_kept = 0
        self._first: Any = None
        # The parts of the present step's `Log`.
        self.log: list[Any] = []
        self.passes: list[Any] = []
        self.log_limit = _LONGEST_LOG
        self._batches: dict[tuple[Any, ...], None] = {}
        # Handles with larger ids belong to the present step.
        self.last_cut = next_id()
        self.takes_gradient = self.changes_weights = False
        # Whether it changes rows of a large array in place. It cannot be one program then, so it must gain to be any.
        self.writes_rows = False
        # Whether the next graph is the backward pass of a step that recurs.
        self.expects_hot_graph = False

    def cut(self, *, opens_tape: bool = False, is_costly: bool = False) -> None:
        """Ends the step."""
        if self.waiting and not (opens_tape and self.load <= _LONGEST_PRELUDE and not self.commits):
            self.flush()
        training = () if self.writes_rows else (self.takes_gradient, self.changes_weights)
        log = self.log and Log(self.log, self.passes, self._batches, *training)
        self.log, self.passes, self._batches, self.last_cut = [], [], {}, next_id()
        self.takes_gradient = self.changes_weights = self.writes_rows = False
        self.log_limit = _LONGEST_LOG_OF_A_TAPE if opens_tape else _LONGEST_LOG
        if log:
            self._programs.policy.note_step(log, is_costly=is_costly)

    def cut_long_step(self) -> None:
        """For a loop that reads nothing. Cut where its first op comes round again, it gives the same step each time."""
        log, rest = self.log, []
        if self.log_limit > _LONGEST_LOG:
            return log.clear()  # no program could hold what this tape records
        with suppress(ValueError):
            start = log.index(log[0], _LONGEST_LOG // 2)
            log[start:], rest = [], log[start:]
        self.cut(is_costly=sum(map(getattr, log, repeat("nbytes"), repeat(0))) > _MOST_BYTES_KEPT)
        self.log += rest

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
            if self.log_limit == _LONGEST_LOG:
                self.cut(is_costly=True)
        self.precision = matmul_precision.value

    def note_bytes(self, size: int) -> None:
        """Tells of a new array, which the waiting ops may come to keep alive."""
        if self.waiting:
            self._bytes_kept += size
            if self._bytes_kept > _MOST_BYTES_KEPT:
                self.flush()

    def provide(self, handle: ImmediateHandle) -> None:
        # Running another thread's queue could lead to a third one's, and so on past Python's depth of calls.
        if self.waiting and self.thread == threading.get_ident():
            self.flush()
        if is_queued(handle):
            # It is another thread's, or its program has failed, or a flush that was interrupted has taken it off.
            self._run_singly(with_waiting_ancestors(handle))

    def flush(self) -> None:
        waiting, commits = self.waiting, self.commits
        self.waiting, self.commits, self.commits_in_flight, self._first = [], [], commits, None
        self.load = self._bytes_kept = 0
        try:
            if self._device is None and self.precision is matmul_precision.value and not is_debugging():
                was_fused = self._run(waiting)
            else:
                with self._settings():
                    was_fused = self._run(waiting)
        finally:
            self.commits_in_flight = []
            if commits:
                journal.add(commits)
        # What has only just been launched is not worth asking about.
        if journal.entries and (len(journal.entries) > 1 or not was_fused):
            journal.settle()

    def note_run(self, signatures: tuple[Any, ...]) -> None:
        """Logs ops that the host has run together."""
        if signatures:
            self._batches[signatures] = None
            self.log += signatures
        if len(self.log) > 2 * self.log_limit:
            self.log.clear()
            self._batches.clear()

    def note_attempt(self, attempt: Attempt) -> None:
        """An attempt keeps its inputs until it is finished, so only the newest is left running."""
        earlier, self._attempt = self._attempt, attempt
        self.launches.append(attempt)
        if earlier is not None:
            earlier.wait()

    def _settings(self) -> ExitStack:
        settings = ExitStack()
        for scope in (matmul_precision(self.precision), debug_nans(False), debug_infs(False)):
            settings.enter_context(scope)
        if self._device is not None:
            # A program follows its arguments; this is for one that has only host values.
            settings.enter_context(jax.default_device(self._device))
        return settings

    def _run(self, waiting: list[ref[ImmediateHandle]]) -> bool:
        """Says whether they ran as one program."""
        batch = list(filter(None, map(call, waiting)))
        signatures = tuple(map(_signature, batch))
        policy, families = self._programs.policy, self._programs.families
        family, attempt = families.get(signatures), None
        should_compile = partial(policy.should_compile, signatures, self.takes_gradient or self.changes_weights)
        if batch and not process.has_lost_xla:
            if family is not None:
                attempt = self._fuse(batch, family, should_compile)
            elif should_compile():
                attempt = self._fuse(batch, families.put(signatures, {}, len(signatures) + 100), lambda: True)
        if attempt is not None:
            self.note_attempt(attempt)
            return True
        del batch  # or it would keep every intermediate value until the end
        if policy.uses_host:
            self.note_run(working(signatures))
        self._run_singly(filter(None, map(call, waiting)), sum(map(_size, signatures)))
        return False

    def _fuse(self, batch: list[ImmediateHandle], family: Family, should_compile: Any) -> Attempt | None:
        run = partial(run_fused, batch, family, should_compile, self)
        try:
            return timeline.timed_program(run, batch) if timeline.listeners else run()
        except Exception as error:
            # Op by op, only what depends on the failure is spoilt.
            if is_failure(error, [x for handle in batch for x in handle.inputs or ()]):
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

    def finish(self) -> None:
        """Runs what waits, so that no op of this queue holds its inputs any more."""
        if self.waiting:
            self.flush()
        if self._attempt is not None:
            self._attempt.wait()

    def wait(self) -> None:
        while self.launches:
            self.launches.pop().wait()


def _alive(references: Sequence[ref[ImmediateHandle]]) -> Iterable[ImmediateHandle]:
    return filter(None, map(call, references))


class Queues(threading.local):
    """A context's queues in one thread: that of the default device, and one for each other place in use."""

    def __init__(self, programs: dict[Place | None, Programs]) -> None:
        self._programs = programs
        try:
            self.queue = programs[None].abandoned.pop()
            self.queue.thread = threading.get_ident()
        except IndexError:
            self.queue = Queue(programs[None])
        self._lifetime: set[None] = set()
        finalize(self._lifetime, programs[None].abandoned.append, self.queue).atexit = False
        self.others: dict[Place, Queue] = {}

    def at(self, place: Place, device: Any) -> Queue:
        if place not in self.others:
            self.others[place] = Queue(self._programs.setdefault(place, Programs(host=False)), device)
        return self.others[place]

    def launched(
        self, source: Any, arrays: Sequence[Any], span: timeline.Span | None = None, attempt: Any = None
    ) -> Sequence[ImmediateHandle]:
        """Handles for the outputs of a signature or a graph that has been run without waiting.

        With `attempt`, which makes an `Attempt` of the outputs and their takers, they wait for that.
        """
        queue, outputs = self.queue, []
        launch = None if attempt else Launch(map(ref, arrays))
        if source.has_effects:
            jax.effects_barrier()
        for spec, array in zip(source.output_specs, arrays):  # noqa: B905  (`strict` would double the time)
            output = _new(ImmediateHandle)
            output.spec, output.id, output.device, output.source = spec, next_id(), None if attempt else array, launch
            output.host = output.inputs = None
            outputs.append(output)
        if launch is not None:
            queue.launches.append(launch)
        else:
            queue.note_attempt(attempt(arrays, list(zip(outputs, count()))))
        if span:
            queue.launches[-1].wait()
            span.end(timeline.PROGRAM if type(source) is Graph else timeline.KERNELS, [(None, source.size, 1)])
        if queue.waiting:
            queue.note_bytes(sum([spec.nbytes for spec in source.output_specs]))
        return outputs
