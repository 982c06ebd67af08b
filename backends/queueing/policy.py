"""Decides what is worth compiling: a compilation costs as much as thousands of dispatches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from unified_api.backends.compiler.signatures import KernelSignature, kernel_signature
from unified_api.backends.compiler.statistics import counters
from unified_api.core.caches import Cache
from unified_api.core.graph import Graph, Node

# Estimates in seconds, from a CPU. Only their ratios matter.
_COMPILE_PROGRAM = 0.025
_COMPILE_OP = 0.0012
_DISPATCH_OP = 10e-6
_WRITE_BYTE = 0.3e-9
# How far compilation may run ahead of the time that it has saved.
_CREDIT = 4.0
# Without credit, a queue must be seen this often.
_PATIENCE = 25
# A fragment is expected to come back this many times as often as it has so far.
_OPTIMISM = 8
# What the time to compile missing kernels counts for, against one program in their place.
_WORTH_BESIDE_QUEUE, _WORTH_BESIDE_FRAGMENT = 0.35, 1.5
_MOST_PASSED_OVER = 6
# The most ops that a fragment joins. A call of more is a part of a remembered backward pass.
LARGEST_FRAGMENT = 8


class CompilePolicy:
    """For whole queues. It belongs to one context."""

    def __init__(self) -> None:
        self._sightings: Cache[int] = Cache(10_000)
        self._debt = 0.0
        self._ops_fused = counters.ops_fused

    def should_compile(self, identity: int, nodes: Sequence[Node]) -> bool:
        counts: Counter[Any] = Counter(map(itemgetter(0), nodes))
        size = sum([signature.size * count for signature, count in counts.items()])
        if size < 2:
            return False
        signatures: list[KernelSignature] = list(counts)
        # Kernels would serve other queues too. A long one of few kinds of op is likely to be one of many.
        worth = _WORTH_BESIDE_FRAGMENT if size <= LARGEST_FRAGMENT else _WORTH_BESIDE_QUEUE
        if _beats_its_kernels([signature for signature in signatures if not signature.has_run], size, worth):
            return True
        # Op by op, large values would cost more than a compilation, and leave their memory in pieces.
        if sum([s.bytes_written * count for s, count in counts.items()]) * _WRITE_BYTE > _compile_time(size):
            return True
        # A tape hands over its backward pass whole only when it has seen it before.
        is_known_to_recur = any(s.op.type == "Call" and s.size > LARGEST_FRAGMENT for s in signatures)
        if self._keeps_coming_back(identity, size, is_known_to_recur):
            return True
        for signature in signatures:
            signature.has_run = True
        return False

    def _keeps_coming_back(self, identity: int, size: int, is_known_to_recur: bool) -> bool:
        seen = self._sightings.put(identity, self._sightings.get(identity, 0) + 1)
        saved = (counters.ops_fused - self._ops_fused) * _DISPATCH_OP
        self._debt, self._ops_fused = max(0.0, self._debt - saved), counters.ops_fused
        if seen + is_known_to_recur < (2 if self._debt < _CREDIT else _PATIENCE):
            return False
        self._debt = min(self._debt + _compile_time(size), 2 * _CREDIT)
        return True


def _beats_its_kernels(signatures: Iterable[KernelSignature], size: int, worth: float) -> bool:
    """Whether one program of `size` ops compiles faster than those of these kernels that are not compiled yet."""
    missing = [kernel for kernel in _kernels_in(signatures) if kernel.executable is None]
    # A kernel that turns up in one new program after another should get its own executable.
    fresh = [kernel for kernel in missing if kernel.times_passed_over < _MOST_PASSED_OVER]
    if worth * sum(_compile_time(kernel.size) for kernel in fresh) < _compile_time(size):
        return False
    for kernel in missing:
        kernel.times_passed_over += 1
    return True


def runs_before_compiling(graph: Graph) -> float:
    """How often a fragment should run op by op before it gets a program of its own."""
    if _beats_its_kernels(
        {kernel_signature(node.signature) for node in graph.nodes}, graph.size, _WORTH_BESIDE_FRAGMENT
    ):
        return 0
    return _compile_time(graph.size) / (_OPTIMISM * _DISPATCH_OP * (len(graph.nodes) - 1))


def _kernels_in(signatures: Iterable[KernelSignature]) -> set[KernelSignature]:
    found = set()
    for signature in signatures:
        if signature.op.type == "Call":
            found |= _kernels_in({node.signature for node in signature.op.attrs["graph"].nodes})
        elif not signature.forwards:
            found.add(signature)
    return found


def _compile_time(size: int) -> float:
    return _COMPILE_PROGRAM + size * _COMPILE_OP
