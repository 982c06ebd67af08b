"""Runs waiting handles as one XLA program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, count
from operator import attrgetter
from sys import getrefcount
from typing import Any, NamedTuple

from unified_api.backends.compiler.calls import opened_up
from unified_api.backends.compiler.programs import MOST_LOOSE_SCALARS, start
from unified_api.backends.host.heap import release_freed_memory
from unified_api.backends.queueing.handles import host_value, shared_arguments_of
from unified_api.backends.queueing.launches import Attempt
from unified_api.backends.queueing.runners import Pick
from unified_api.core.graph import Graph, Node
from unified_api.core.handle import Literal

_inputs = attrgetter("inputs")


def _references(batch: list[Any]) -> tuple[int, ...]:
    return tuple(map(getrefcount, batch))


# What `_references` gives for a handle that nothing else holds.
_UNHELD = _references([object()])[0]


class _Fused(NamedTuple):
    graph: Graph
    # The positions in the batch of the handles that it serves.
    wanted: frozenset[int]
    # The program's inputs, as positions among the handles from outside the batch, and those sent in a vector.
    arguments: Sequence[int]
    packed: tuple[int, ...]
    # The position in the batch of each handle that gets a value, and which of the program's outputs that is.
    results: Sequence[tuple[int, int]]


# The programs for one sequence of ops: a list for each way of wiring them, and a short cut by who holds what.
Family = dict[Any, Any]
_LARGEST_FAMILY = 64


def run_fused(batch: list[Any], family: Family, should_compile: Callable[[], bool], queue: Any) -> Attempt | None:
    """None if there is no program for these handles, and should be none yet.

    Only a handle that something outside the batch refers to becomes an output; XLA need not store the others.
    Should one of those be wanted after all, or the program fail, the handles still know how to compute themselves.
    """
    references = _references(batch)
    inputs = list(map(_inputs, batch))
    if None in inputs:
        return None  # another thread, or a signal handler, has computed a part
    # A handle from outside the batch is numbered by its first use.
    numbers = dict(zip(batch, count()))
    wiring = tuple(map(numbers.setdefault, chain.from_iterable(inputs), count(len(batch))))
    outside = list(numbers)[len(batch) :]
    arrays = shared_arguments_of(outside)
    # Handles of one array, such as a variable and a tape's read of it, share an argument.
    first_uses: dict[int, int] = {}
    sharing = tuple(map(first_uses.setdefault, map(id, arrays), count()))
    fused = family.get((references, wiring, sharing))
    if fused is None:
        # The journal holds a variable's earlier values only in case of a failure.
        earlier = [numbers.get(x) for _, before, _ in queue.commits_in_flight for x in before]
        uses = Counter(wiring) + Counter(earlier)
        wanted = frozenset(at for at, found in enumerate(references) if found > _UNHELD + uses[at])
        if len(family) > _LARGEST_FAMILY:
            family.clear()
        programs = family.setdefault((wiring, sharing), [])
        fused = next((known for known in programs if wanted <= known.wanted), None)
        if fused is None:
            if not should_compile():
                return None
            release_freed_memory()
            fused = _fuse(batch, outside, wiring, sharing, wanted, list(map(len, inputs)))
            programs.append(fused)
        family[references, wiring, sharing] = fused
    graph, _, arguments, packed, results = fused
    arrays = list(map(arrays.__getitem__, arguments))
    for at in packed:
        arrays[at] = host_value(outside[arguments[at]])
    outputs, careful = start(graph, arrays, "queue", packed)
    return Attempt(outputs, [(batch[at], output) for at, output in results], careful, queue)


def _fuse(
    batch: Sequence[Any],
    outside: Sequence[Any],
    wiring: Sequence[int],
    sharing: Sequence[int],
    wanted: frozenset[int],
    input_counts: Sequence[int],
) -> _Fused:
    # The slots of each handle's values: `~n` for the n-th from outside, and several for an op with several outputs.
    numbers = dict.fromkeys(number for number in wiring if number >= len(batch))
    slots: dict[int, tuple[int, ...]] = {number: (~at,) for number, at in zip(numbers, sharing, strict=True)}
    nodes, fresh, wires = [], count(), iter(wiring)
    for at, handle in enumerate(batch):
        sources = [slots[next(wires)] for _ in range(input_counts[at])]
        if type(handle.signature) is Pick:
            slots[at] = (sources[0][handle.signature.position],)
        else:
            slots[at] = tuple([next(fresh) for _ in handle.signature.output_specs])
            nodes.append(Node(handle.signature, tuple([slot for (slot,) in sources]), slots[at]))
    given = [at for at in sorted(wanted) if batch[at].spec is not None]
    specs = {~at: outside[at].spec for at in sharing}
    graph, inputs, positions = opened_up(specs, nodes, [slots[at][0] for at in given])
    arguments = [~slot for slot in inputs]
    scalars = tuple(position for position, at in enumerate(arguments) if type(outside[at]) is Literal)
    packed = scalars if len(scalars) > MOST_LOOSE_SCALARS else ()
    results = list(zip(given, positions, strict=True))
    return _Fused(graph, wanted, arguments, packed, results)
