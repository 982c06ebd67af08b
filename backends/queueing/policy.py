"""When a step is compiled: once running it op by op has lost the time that compiling it would take.

A step is what a thread runs between two cuts: a tape opens, or a new value is read. All times are estimates from counts
and sizes. No clock is read, so a program makes the same choices, and gives the same bits, in every run.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from unified_api.backends.compiler.executable import default_device
from unified_api.backends.compiler.forks import process
from unified_api.backends.compiler.signatures import COST_OF_BYTE, COST_OF_OP, KernelSignature
from unified_api.backends.queueing.log import Log, working
from unified_api.core.caches import Cache
from unified_api.core.op import IDENTITY, Op
from unified_api.core.spec import Spec

# In seconds, from a CPU. Only their ratios matter; each signature has its own `cost` on the host.
_LAUNCH, _LAUNCH_KERNEL = 60e-6, 10e-6
_COMPILE, _COMPILE_KIND_OF_OP, _COMPILE_OP = 0.03, 0.024, 0.001
# JAX imports its compiler for the first one.
_FIRST_COMPILE = 0.4
# Losses count more for a training step, which is likely to come back very often, and for large values, which cost
# memory as well.
_WEIGHT_OF_LASTING_LOSS = 2.5
# A step with a gradient is compiled after this many runs at the latest, if it changes weights or would gain this much.
_MOST_RUNS, _LEAST_GAIN = 400, 15e-6
# Most steps that come twice do so by chance, and are not worth a closer look.
_RUNS_BEFORE_ESTIMATE = 3
# Without a host: a kernel that turns up in one new program after another should get its own executable.
_MOST_PASSED_OVER = 3
_LONG_KEY = 3000


@dataclass(slots=True)
class _Account:
    runs: int = 0
    # 0 until it has been estimated.
    needed: float = 0
    # Once the step is hot: how often a queue of it must come to be compiled. It doubles each time that one is, so that
    # a step with ever new endings does not compile them all.
    patience: int = 1


class Policy:
    def __init__(self, *, host: bool) -> None:
        self._host = host
        # What belongs to a step that recurs: signatures by op and input specs, calls, and backward passes' keys.
        self.hot: Cache[Any] = Cache(1 << 15)
        self._accounts: Cache[_Account] = Cache(300_000)
        # The queues that are to be compiled when they next come.
        self._due: Cache[None] = Cache(256)

    @cached_property
    def uses_host(self) -> bool:
        # Asked late, since it starts JAX's backends, which an import must not.
        return self._host and default_device().platform == "cpu"

    def note_step(self, log: Log, *, is_costly: bool = False) -> None:
        """Counts one more run of a step. Once the runs have paid for a compilation, its ops are queued."""
        # Its backward passes name a step best, since they stay the same while some of its ops are already queued.
        account = self._account(tuple(log.passes or log.items))
        if account.runs == 1:
            # A costly part may recur although the whole does not, as an optimiser's update does when shapes change.
            for batch in log.batches:
                if (log.passes or len(batch) < len(log.items)) and _lost(batch) > _COMPILE / 10:
                    self.note_step(Log(list(batch), [], {batch: None}, log.takes_gradient, log.changes_weights))
        if not account.needed and (is_costly or account.runs >= _RUNS_BEFORE_ESTIMATE):
            account.needed = self.runs_needed([*log.signatures(), *map(_cost_of, log.passes)], log)
            if is_costly and log.batches and account.needed < math.inf:
                account.needed = 2  # a long loop whose ops are queued has paid already, when it was cut elsewhere
        if not 0 < account.needed <= account.runs or process.has_lost_xla:
            return
        signatures = tuple(log.signatures())
        found: Any
        for found in (*signatures, *log.passes):
            is_op = type(found) is not tuple and found.op.type != "Call"
            self.hot.put((found.op, *found.input_specs) if is_op else found, found)
        if not log.passes:
            self._accounts.put(signatures, account, len(signatures))  # its log, once its ops are queued
        due = [x for x in log.batches if self._account((None, *x)).runs >= account.patience and x not in self._due]
        for batch in due:
            self._due.put(batch, None)
        account.patience *= 2 if due else 1

    def is_hot(self, key: Any) -> bool:
        if self.uses_host:
            return bool(self.hot) and key in self.hot
        # Everything is compiled here, so there is nothing to wait for, unless the step takes many programs.
        return len(key) < _LONG_KEY or self._account((key,)).runs > 1

    def runs_needed(self, signatures: Sequence[Any], log: Log) -> float:
        # Queueing a small op costs as much as running it. It is the backward pass that a compiled step saves.
        lost = _lost(signatures) - (0 if log.is_training else COST_OF_OP * len(signatures))
        time = _compile_time(signatures) + (0 if self.hot else _FIRST_COMPILE)
        if lost < _LEAST_GAIN and not log.changes_weights:
            return math.inf
        if log.is_training and lost < _COMPILE:
            return min(time / max(_WEIGHT_OF_LASTING_LOSS * lost, 1e-9), _MOST_RUNS)
        weight = _WEIGHT_OF_LASTING_LOSS if lost >= _COMPILE else 1
        return time / (weight * lost)

    def should_compile(self, signatures: tuple[Any, ...], is_training: bool) -> bool:
        """Whether queued ops that have no program should get one."""
        if any(signature.size and signature.op.is_transient for signature in signatures):
            return False  # they never come back, and an account would keep what they carry
        if not self.uses_host:
            return self._beats_kernels(signatures, is_training)
        lost = _lost(signatures)
        if lost >= _COMPILE and _WEIGHT_OF_LASTING_LOSS * lost >= _compile_time(signatures):
            return True
        return (lost > 0 or is_training) and self._due.pop(working(signatures), False) is None

    def _beats_kernels(self, signatures: tuple[Any, ...], is_training: bool) -> bool:
        """Without a host the other way is kernel by kernel, and each of those must be compiled too."""
        kernels = list(_kernels_in(signatures))
        if len(kernels) < 2:
            return False
        missing = {k for k in kernels if k.executable is None and k.times_passed_over < _MOST_PASSED_OVER}
        lost = _lost(signatures) + len(kernels) * _LAUNCH_KERNEL + len(missing) * _COMPILE
        runs = self._account(signatures).runs
        if _WEIGHT_OF_LASTING_LOSS * lost * runs < _compile_time(signatures) and not (is_training and runs > 1):
            return False
        for kernel in missing:
            kernel.times_passed_over += 1
        return True

    def _account(self, step: tuple[Any, ...]) -> _Account:
        account = self._accounts.get(step)
        if account is None:
            size = sum(map(len, step)) if type(step[0]) is tuple else len(step)
            account = self._accounts.put(step, _Account(), size + 30)
        account.runs += 1
        return account


class _Estimate(NamedTuple):
    """As much of a signature as an account needs."""

    op: Op
    size: int
    cost: float


def _cost_of(key: tuple[Any, ...]) -> _Estimate:
    """A backward pass is in the log only as its key, which has the forward ops and their specs."""
    ops = [x for x in key if type(x) is Op]
    size = 3 * sum([x.nbytes for x, after in pairwise(key) if type(x) is Spec and type(after) is not Spec])  # results
    kinds = round(len(set(ops)) * _COMPILE_KIND_OF_OP / _COMPILE_OP)
    return _Estimate(IDENTITY, 2 * len(ops) + kinds, 2 * (len(ops) * COST_OF_OP + size * COST_OF_BYTE))


def _lost(signatures: Sequence[Any]) -> float:
    return float(sum([signature.cost for signature in signatures])) - _LAUNCH


def _kernels_in(signatures: Sequence[Any]) -> Iterator[KernelSignature]:
    for signature in signatures:
        if signature.size and signature.op.type == "Call":
            yield from _kernels_in([node.signature for node in signature.op.attrs["graph"].nodes])
        elif signature.size:
            yield signature


def _compile_time(signatures: Sequence[Any]) -> float:
    kernels = list(_kernels_in(signatures))
    return _COMPILE + len(set(kernels)) * _COMPILE_KIND_OF_OP + sum(k.size for k in kernels) * _COMPILE_OP
