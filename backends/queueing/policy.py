"""When a queue becomes an XLA program: once running it op by op has lost the time that compiling it would take.

All times are estimates from counts and sizes. No clock is read, so a program makes the same choices, and gives
the same bits, in every run.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from unified_api.backends.compiler.executable import default_device
from unified_api.core.caches import Cache
from unified_api.core.graph import Graph

# In seconds, from a CPU. Only their ratios matter; each signature has its own `cost` on the host.
_LAUNCH = 60e-6
_LAUNCH_KERNEL = 10e-6
_COMPILE = 0.03
_COMPILE_KIND_OF_OP = 0.024
_COMPILE_OP = 0.001
# Losses count more for a training step, which is likely to come back very often, and for large values, which
# cost memory as well. Without a host, each kernel has been compiled too.
_WEIGHT_OF_LASTING_LOSS = 2.5
# A training step is compiled after this many runs, however small it is: on the host, and without one.
_MOST_STEPS_ON_HOST = 300
_MOST_STEPS_AS_KERNELS = 2
# A kernel that turns up in one new program after another should get its own executable.
_MOST_PASSED_OVER = 3
_COST_TO_STAND_ALONE, _MOST_PREDECESSORS = 4e-3, 16

_cost, _serial = attrgetter("cost"), attrgetter("serial")


class Policy:
    def __init__(self, *, host: bool) -> None:
        self._host = host
        # By the hash of a queue's ops: the share of its compilation that is paid for, and how long that takes.
        self._accounts: Cache[list[float]] = Cache(4096)
        self._predecessors: Cache[set[int]] = Cache(64)

    @cached_property
    def uses_host(self) -> bool:
        # Asked late, since it starts JAX's backends, which an import must not.
        return self._host and default_device().platform == "cpu"

    def should_stand_alone(self, calls: Graph, before: Iterable[Any]) -> bool:
        """Whether these ops are costly and keep coming after different ones, as an update does when shapes change."""
        cost = calls.derived.get("cost")
        if cost is None:
            cost = calls.derived["cost"] = sum([_cost(node.signature) for node in calls.nodes])
        if cost < _COST_TO_STAND_ALONE:
            return False
        known = self._predecessors.get(calls) or self._predecessors.put(calls, set())
        if len(known) < _MOST_PREDECESSORS:
            known.add(hash(tuple(map(_serial, before))))
        return len(known) >= _MOST_PREDECESSORS

    def should_compile(self, signatures: Sequence[Any], is_step: bool) -> bool:
        """Counts one more run of these ops. `is_step` says that they take a gradient or change a weight."""
        lost = sum(map(_cost, signatures)) - _LAUNCH
        if not self.uses_host:
            kernels = list(_kernels_in(signatures))
            missing = {k for k in kernels if k.executable is None and k.times_passed_over < _MOST_PASSED_OVER}
            lost += len(kernels) * _LAUNCH_KERNEL + len(missing) * _COMPILE
            if len(kernels) < 2:
                return False
        if lost <= 0 and not is_step:
            return False
        identity = hash(tuple(map(_serial, signatures)))
        account = self._accounts.get(identity)
        if account is None:
            account = self._accounts.put(identity, [0.0, 0.0])
            if lost < _COMPILE:
                return False  # most queues never come back, so this saves looking into them
        account[1] = account[1] or _compile_time(signatures)
        least = 1 / (_MOST_STEPS_ON_HOST if self.uses_host else _MOST_STEPS_AS_KERNELS - 1)
        weight = _WEIGHT_OF_LASTING_LOSS if is_step or lost >= _COMPILE or not self.uses_host else 1
        account[0] += max(weight * lost / account[1], least * is_step if lost < _COMPILE else 0)
        if account[0] < 1:
            return False
        account[0] = 0.0
        if not self.uses_host:
            for kernel in missing:
                kernel.times_passed_over += 1
        return True


def _kernels_in(signatures: Sequence[Any]) -> Iterator[Any]:
    for signature in signatures:
        if signature.size and signature.op.type == "Call":
            yield from _kernels_in([node.signature for node in signature.op.attrs["graph"].nodes])
        elif signature.size:
            yield signature


def _compile_time(signatures: Sequence[Any]) -> float:
    kernels = list(_kernels_in(signatures))
    return _COMPILE + len(set(kernels)) * _COMPILE_KIND_OF_OP + sum(k.size for k in kernels) * _COMPILE_OP
