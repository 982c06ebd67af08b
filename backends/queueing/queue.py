"""The ops that one thread has asked for and that have not run yet."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Sequence
from itertools import compress, count
from operator import call
from typing import Any
from weakref import ref

import numpy as np

from unified_api.backends.compiler.calls import opened_up
from unified_api.backends.compiler.programs import MOST_LOOSE_SCALARS, Runner, program_of, run_singly
from unified_api.backends.compiler.signatures import KernelSignature
from unified_api.backends.queueing.fragments import run_in_fragments
from unified_api.backends.queueing.handles import ImmediateHandle, argument_of, wait_for
from unified_api.backends.queueing.policy import CompilePolicy
from unified_api.core.caches import Cache
from unified_api.core.cell import StateCell
from unified_api.core.graph import Graph, Node, needed_nodes
from unified_api.core.handle import Handle, Literal, next_id
from unified_api.core.spec import Spec

# Compile time grows faster than a program's length. Past the soft limit the queue is cut where its first
# op comes round again, so that a loop gives the same few programs over and over.
SOFT_LIMIT = 900
HARD_LIMIT = 1200
# Arguments are kept alive until the queue runs; this many bytes of host data weigh as much as an op.
_BYTES_PER_OP = 1 << 18

# One lock for all queues: a thread may have to run another's, and two locks could deadlock.
LOCK = threading.RLock()
# These make an object in a third of the time that its constructor takes.
_new = object.__new__
_new_node = tuple.__new__


class ProgramCache:
    """The runner of each queue that has been seen before; shared by the threads of one context."""

    def __init__(self) -> None:
        self.runners: Cache[Runner] = Cache(512)
        self.policy = CompilePolicy()


class Queue:
    """A graph under construction, in a flat form that is cheap to extend and to hash.

    A slot is `n` for the n-th result of the queued ops, and `~n` for the n-th argument.
    """

    def __init__(self, programs: ProgramCache) -> None:
        self._programs = programs
        # For each recent launch, weak references to its outputs: what `wait` waits for.
        self.launches: deque[list[ref[Any]]] = deque(maxlen=64)
        self._reset()

    def _reset(self) -> None:
        # Each op's signature, followed by the slots of its inputs.
        self.steps: list[Any] = []
        self.slots: dict[int, int] = {}
        # Only results whose handles are still alive when the queue runs become outputs of its program.
        self.results: list[ref[ImmediateHandle]] = []
        self.aliases: list[tuple[ref[ImmediateHandle], int]] = []
        self.load = 0
        # What each assigned cell held before, in case its new value cannot be computed.
        self.previous_values: dict[StateCell, Handle] = {}
        self._arguments: list[Any] = []
        self._argument_specs: list[Spec] = []
        self._argument_slots: dict[int, int] = {}
        self._literals: list[int] = []

    def admit(self, handle: Handle) -> int:
        """The slot of a value from outside the queue. Aliases of one array share an argument."""
        value: Any = handle.value if type(handle) is ImmediateHandle else None
        if value is None or type(value) is np.ndarray:
            value = handle if type(handle) is Literal else argument_of(handle)
            if type(value) is np.ndarray:
                self.load += value.nbytes // _BYTES_PER_OP
        new_slot = ~len(self._arguments)
        slot = self.slots[handle.id] = self._argument_slots.setdefault(id(value), new_slot)
        if slot == new_slot:
            if value is handle:
                self._literals.append(~slot)
            self._arguments.append(value)
            self._argument_specs.append(handle.spec)
        return slot

    def append(self, signature: KernelSignature, inputs: Sequence[Handle]) -> list[ImmediateHandle]:
        if self.load + signature.size > SOFT_LIMIT:
            self.make_room(signature)
        slots, results = self.slots, self.results
        step: list[Any] = [signature]
        for handle in inputs:
            slot = slots.get(handle.id)
            step.append(self.admit(handle) if slot is None else slot)
        outputs = []
        for spec in signature.output_specs:
            output = _new(ImmediateHandle)
            output.spec, output.value, output.queue, output.uses = spec, None, self, 0
            output.id = identity = next_id()
            slots[identity] = len(results)
            results.append(ref(output))
            outputs.append(output)
        self.steps += step
        self.load += signature.size
        return outputs

    def alias(self, handle: ImmediateHandle) -> ImmediateHandle:
        """A new handle for a result that this queue will give."""
        output = ImmediateHandle(handle.spec, None, self)
        slot = self.slots[output.id] = self.slots[handle.id]
        self.aliases.append((ref(output), slot))
        return output

    def make_room(self, signature: KernelSignature) -> None:
        load = self.load + signature.size
        if load > HARD_LIMIT or (load > SOFT_LIMIT and self.steps and signature is self.steps[0]):
            self.flush()

    def flush(self) -> None:
        """Runs the queue. If interrupted, it stays as it was."""
        with LOCK:
            handles = list(map(call, self.results))
            aliases = [(handle, slot) for alias, slot in self.aliases if (handle := alias())] if self.aliases else ()
            for handle, slot in aliases:
                handles[slot] = handles[slot] or handle
            live = tuple(compress(count(), handles))
            if live:
                values = self._run(live)
                pairs: Any = zip(filter(None, handles), values, strict=True)
                if aliases:
                    by_slot = dict(zip(live, values, strict=True))
                    pairs = [*pairs, *[(handle, by_slot[slot]) for handle, slot in aliases]]
                for handle, value in pairs:
                    if isinstance(value, Exception):
                        handle.queue = value
                        self._undo_assignments_of(handle)
                    else:
                        handle.value = value
                        handle.queue = None
            self._reset()

    def _run(self, live: tuple[int, ...]) -> Sequence[Any]:
        arguments, literals = self._arguments, self._literals
        packed = tuple(literals) if len(literals) > MOST_LOOSE_SCALARS else ()
        if literals:
            arguments = arguments.copy()
            for position in literals:
                arguments[position] = arguments[position].value if packed else argument_of(arguments[position])
        key = (*self.steps, live, packed, len(arguments), *self._argument_specs)
        runner = self._programs.runners.get(key) or self._plan(key, live, packed)
        try:
            outputs = runner(arguments)
        except Exception:
            return run_singly(self._graph(self._nodes(live), live), arguments, salvage=True)
        self.launches.append(list(map(ref, outputs)))
        return outputs

    def _plan(self, key: Any, live: tuple[int, ...], packed: tuple[int, ...]) -> Runner:
        nodes = self._nodes(live)
        runner: Runner
        if self._programs.policy.should_compile(hash(key), nodes):
            runner = program_of(self._graph(nodes, live), "queue", packed)
        elif len(nodes) == 1 and nodes[0].signature.size < 2:
            runner = functools.partial(run_singly, self._graph(nodes, live))
        else:
            return functools.partial(run_in_fragments, nodes, live, len(self.results))
        return self._programs.runners.put(key, runner)

    def _nodes(self, live: Sequence[int]) -> list[Node]:
        """The queued ops on which the live results depend."""
        nodes = []
        # The garbage collector does not follow tuples of numbers.
        steps, at, results = tuple(self.steps), 0, 0
        while at < len(steps):
            signature = steps[at]
            end, made = at + 1 + len(signature.input_specs), len(signature.output_specs)
            outputs = (results,) if made == 1 else tuple(range(results, results + made))
            nodes.append(_new_node(Node, (signature, steps[at + 1 : end], outputs)))
            at, results = end, results + made
        return needed_nodes(nodes, live)[0]

    def _graph(self, nodes: Sequence[Node], live: Sequence[int]) -> Graph:
        return opened_up([(~n, spec) for n, spec in enumerate(self._argument_specs)], nodes, live)

    def _undo_assignments_of(self, failed: Handle) -> None:
        for cell, previous in self.previous_values.items():
            if cell.value is failed:
                cell.value = previous

    def wait(self) -> None:
        while self.launches:
            for launched in self.launches.pop():
                output = launched()
                if output is not None and hasattr(output, "is_ready"):
                    wait_for(output)
                    break
