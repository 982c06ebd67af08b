"""Runs a queue that is not worth a program of its own, in fragments that may be.

A fragment is an op with the ops that feed only it, and perhaps an activation that follows it at once. That does not
depend on where in a queue it stands, so a program that takes another path at every step still consists of the same
few fragments.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from unified_api.backends.compiler.calls import opened_up
from unified_api.backends.compiler.executable import Executable, compile_together
from unified_api.backends.compiler.programs import program_of, run_singly
from unified_api.backends.compiler.signatures import kernel_signature
from unified_api.backends.queueing.policy import LARGEST_FRAGMENT, runs_before_compiling
from unified_api.core.graph import Node
from unified_api.core.spec import Spec

# An op's signature, then for each input its own tree, or None for an argument.
Tree = tuple[Any, ...]
# At the root alone, `(_THEN, tree, signature)` gives the tree's result, and that of a unary op on it.
_THEN = "then"


class _Fragment:
    __slots__ = ("_graph", "_runs_left", "run")

    def __init__(self, tree: Tree, needed: dict[Executable, Sequence[Spec]]) -> None:
        """Adds to `needed` what its first run will launch."""
        inputs: list[tuple[int, Spec]] = []
        nodes: list[Node] = []
        slots = itertools.count()
        outputs = _unfold(tree[1] if tree[0] is _THEN else tree, slots, inputs, nodes)
        if tree[0] is _THEN:
            nodes.append(Node(tree[2], outputs, (next(slots),)))
            outputs += nodes[-1].outputs
        self._graph = opened_up(inputs, nodes, outputs)
        self._runs_left = runs_before_compiling(self._graph) if len(self._graph.nodes) > 1 else float("inf")
        self.run: Any = self._run_singly
        if self._runs_left < 1:
            needed[program_of(self._graph, "fragment").executable] = self._graph.input_specs
        else:
            for node in self._graph.nodes:
                needed[kernel_signature(node.signature).compiled()] = node.signature.input_specs

    def _run_singly(self, arrays: Sequence[Any]) -> Sequence[Any]:
        self._runs_left -= 1
        if self._runs_left >= 0:
            return run_singly(self._graph, arrays)
        program = self.run = program_of(self._graph, "fragment")
        return program(arrays)


def _unfold(tree: Tree, slots: Iterator[int], inputs: list[tuple[int, Spec]], nodes: list[Node]) -> tuple[int, ...]:
    signature, sources = tree[0], []
    for branch, spec in zip(tree[1:], signature.input_specs, strict=True):
        if branch is None:
            inputs.append((next(slots), spec))
        sources.append(inputs[-1][0] if branch is None else _unfold(branch, slots, inputs, nodes)[0])
    nodes.append(Node(signature, tuple(sources), tuple(next(slots) for _ in signature.output_specs)))
    return nodes[-1].outputs


# Used under the queues' lock.
_fragments: dict[Tree, _Fragment] = {}
_MOST_FRAGMENTS = 4096


def run_in_fragments(
    nodes: Sequence[Node], outputs: Sequence[int], slot_count: int, arrays: Sequence[Any]
) -> list[Any]:
    """Slots are numbered as in a queue: `~n` is the n-th of `arrays`."""
    values = [*[None] * slot_count, *reversed(arrays)]
    uses = [0] * len(values)
    for node in nodes:
        for slot in node[1]:
            uses[slot] += 1
    for slot in outputs:
        uses[slot] += 2
    for tree, arguments, results in _trees(nodes, all_uses := tuple(uses)):
        fragment = _fragments.get(tree)
        if fragment is None:
            _prepare([tree for tree, _, _ in _trees(nodes, all_uses)], arrays)
            fragment = _fragments[tree]
        inputs = []
        for slot in arguments:
            inputs.append(values[slot])
            uses[slot] -= 1
            if not uses[slot]:
                values[slot] = None
        values[results[0] : results[-1] + 1] = fragment.run(inputs)
        if tree[0] is _THEN:
            uses[results[0]] -= 1
    return [values[slot] for slot in outputs]


def _prepare(trees: Sequence[Tree], arrays: Sequence[Any]) -> None:
    """Makes all the new fragments of a queue at once, so that they compile side by side."""
    # Not `remember`, which could empty the table halfway through and lose this queue's fragments.
    if len(_fragments) > _MOST_FRAGMENTS:
        _fragments.clear()
    needed: dict[Executable, Sequence[Spec]] = {}
    for tree in trees:
        if tree not in _fragments:
            _fragments[tree] = _Fragment(tree, needed)
    if not any(getattr(array, "committed", False) for array in arrays):
        compile_together(needed)


def _trees(nodes: Sequence[Node], uses: Sequence[int]) -> Iterator[tuple[Tree, list[int], Sequence[int]]]:
    """Each fragment in the order of running, with the slots of its arguments and of its results."""
    # By slot, the fragments whose one result has one use: they wait to join that.
    waiting: dict[int, tuple[Tree, list[int], int]] = {}
    following = itertools.chain(itertools.islice(nodes, 1, None), [None])
    pairs = zip(nodes, following, strict=True)
    for (signature, inputs, results), after in pairs:
        branches: list[Any] = [signature]
        arguments: list[int] = []
        size = signature.size
        for slot in inputs:
            if slot in waiting:
                tree, its_arguments, its_size = waiting.pop(slot)
                # A chain of one op, such as a running sum, would be cut at another place each time.
                if size + its_size <= LARGEST_FRAGMENT and tree[0] is not signature:
                    branches.append(tree)
                    arguments += its_arguments
                    size += its_size
                    continue
                yield tree, its_arguments, (slot,)
            branches.append(None)
            arguments.append(slot)
        first = results[0]
        if len(results) == 1 and uses[first] == 1:
            waiting[first] = (tuple(branches), arguments, size)
        elif after and after[1] == (first,) and after[2] == (first + 1,) and uses[first + 1] > 1:
            # A tape keeps both the input of an activation and its result.
            next(pairs)
            yield (_THEN, tuple(branches), after[0]), arguments, (first, first + 1)
        else:
            yield tuple(branches), arguments, results
