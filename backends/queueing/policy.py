"""When a step is compiled: once running it op by op has lost the time that compiling it would take.

A step is what a thread runs between two cuts: a tape opens, or a new value is read. All times are estimates from counts
and sizes. No clock is read, so a program makes the same choices, and gives the same bits, in every run.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from unified_api.backends.compiler.executable import default_device
from unified_api.backends.compiler.forks import process
from unified_api.backends.compiler.signatures import COST_OF_BYTE, COST_OF_OP, KernelSignature, known_signature
from unified_api.core.caches import Cache
from unified_api.core.op import IDENTITY, Op
from unified_api.core.spec import Spec

# In seconds, from a CPU. Only their ratios matter; each signature has its own `cost` on the host.
_LAUNCH, _LAUNCH_KERNEL = 60e-6, 10e-6
_COMPILE, _COMPILE_KIND_OF_OP, _COMPILE_OP = 0.03, 0.024, 0.001
# Losses count more for a training step, which is likely to come back very often, and for large values, which cost
# memory as well.
_WEIGHT_OF_LASTING_LOSS = 2.5
# A training step is compiled after this many runs, however small it is.
_MOST_RUNS = 400
# Most steps that come twice do so by chance, and are not worth a closer look.
_RUNS_BEFORE_ESTIMATE = 3
# Without a host: a kernel that turns up in one new program after another should get its own executable.
_MOST_PASSED_OVER = 3
_LONG_KEY = 3000


class Policy:
    def __init__(self, *, host: bool) -> None:
        self._host = host
        # What belongs to a step that recurs: signatures by op and input specs, calls, and backward passes' keys.
        self.hot: Cache[Any] = Cache(1 << 15)
        # By step: how often it has run, and how often it must.
        self._accounts: Cache[list[float]] = Cache(300_000)
        # The compilations that have been paid for and are yet to be made.
        self._paid = 0

    @cached_property
    def uses_host(self) -> bool:
        # Asked late, since it starts JAX's backends, which an import must not.
        return self._host and default_device().platform == "cpu"

    def note_step(self, log: Sequence[Any], batches: Sequence[Any], is_training: bool, is_costly: bool = False) -> None:
        """Counts one more run of what `Queue.log` lists. Once that has paid for a compilation, its ops are queued."""
        account = self._account(tuple(log))
        if account[0] == 1:
            # A costly part may recur although the whole does not, as an optimiser's update does when shapes change.
            for batch in batches:
                if len(batch) < len(log) and _lost(batch) > _COMPILE / 10:
                    self.note_step(batch, (), is_training)
        if not account[1] and (is_costly or account[0] >= _RUNS_BEFORE_ESTIMATE):
            account[1] = self.runs_needed([_cost_of(x) if type(x) is tuple else x for x in _logged(log)], is_training)
        if 0 < account[1] <= account[0] and not process.has_lost_xla:
            account[0] = 1
            self._paid += 1
            for found in _logged(log):
                is_op = type(found) is not tuple and found.op.type != "Call"
                self.hot.put((found.op, *found.input_specs) if is_op else found, found)

    def is_hot(self, key: Any) -> bool:
        if self.uses_host:
            return bool(self.hot) and key in self.hot
        # Everything is compiled here, so there is nothing to wait for, unless the step takes many programs.
        return len(key) < _LONG_KEY or self._account((key,))[0] > 1

    def runs_needed(self, signatures: Sequence[Any], is_training: bool) -> float:
        # Queueing a small op costs as much as running it. It is the backward pass that a compiled step saves.
        lost = _lost(signatures) - (0 if is_training else COST_OF_OP * len(signatures))
        if is_training and lost < _COMPILE:
            return min(_compile_time(signatures) / max(_WEIGHT_OF_LASTING_LOSS * lost, 1e-9), _MOST_RUNS)
        weight = _WEIGHT_OF_LASTING_LOSS if lost >= _COMPILE else 1
        return _compile_time(signatures) / (weight * lost) if lost > 0 else math.inf

    def should_compile(self, signatures: tuple[Any, ...], is_training: bool) -> bool:
        """Whether queued ops that have no program should get one."""
        if any(signature.size and signature.op.is_transient for signature in signatures):
            return False  # they never come back, and an account would keep what they carry
        if not self.uses_host:
            return self._beats_kernels(signatures, is_training)
        lost = _lost(signatures)
        if lost >= _COMPILE and self.runs_needed(signatures, is_training) <= 1:
            return True
        # Another path through the same ops should not get the compilation that one has paid for.
        return self._paid > 0 and (lost > 0 or is_training) and self._account((None, *signatures))[0] > 1

    def note_compilation(self) -> None:
        self._paid = max(self._paid - 1, 0)

    def _beats_kernels(self, signatures: tuple[Any, ...], is_training: bool) -> bool:
        """Without a host the other way is kernel by kernel, and each of those must be compiled too."""
        kernels = list(_kernels_in(signatures))
        if len(kernels) < 2:
            return False
        missing = {k for k in kernels if k.executable is None and k.times_passed_over < _MOST_PASSED_OVER}
        lost = _lost(signatures) + len(kernels) * _LAUNCH_KERNEL + len(missing) * _COMPILE
        runs = self._account(signatures)[0]
        if _WEIGHT_OF_LASTING_LOSS * lost * runs < _compile_time(signatures) and not (is_training and runs > 1):
            return False
        for kernel in missing:
            kernel.times_passed_over += 1
        return True

    def _account(self, step: tuple[Any, ...]) -> list[float]:
        account = self._accounts.get(step)
        if account is None:
            account = self._accounts.put(step, [0, 0], len(step) + sum([len(x) for x in step if type(x) is tuple]) + 30)
        account[0] += 1
        return account


def _logged(log: Sequence[Any]) -> Iterator[Any]:
    """The signatures and the keys in a log."""
    at = 0
    while at < len(log):
        first, start = log[at], at + 1
        at += 1
        if type(first) is not Op:
            yield first
            continue
        while at < len(log) and type(log[at]) is Spec:
            at += 1
        specs, count = log[start:at], 1
        if at < len(log) and type(log[at]) is int:
            count, at = log[at], at + 1
        yield known_signature(first, specs[:-count], specs[-count:])


class _Estimate(NamedTuple):
    """As much of a signature as an account needs."""

    op: Op
    size: int
    cost: float


def _cost_of(key: tuple[Any, ...]) -> _Estimate:
    """A backward pass is in the log only as its key, which lists the forward ops and their specs."""
    ops, size = [x for x in key if type(x) is Op], sum([x.nbytes for x in key if type(x) is Spec])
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
