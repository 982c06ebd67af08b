"""Writes into an array that nothing else can see, and else into a copy."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from operator import call, itemgetter
from sys import getrefcount
from typing import Any

import jax
import numpy as np

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.executable import Executable
from unified_api.backends.compiler.forks import process
from unified_api.backends.compiler.signatures import known_signature
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.kernels import find_kernel
from unified_api.backends.queueing.handles import ImmediateHandle, arguments_of, holding, host_value
from unified_api.backends.queueing.interpreter import QUIET
from unified_api.backends.queueing.journal import journal
from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.cell import UPDATING
from unified_api.core.handle import Handle
from unified_api.core.op import Op
from unified_api.ops.indexing.gathering import Bounds

# Below this size a copy costs less than leaving a compiled program does; and below the other, than deferring an op.
LARGE_BYTES, LARGE_BYTES_ON_HOST = 1 << 20, 1 << 17
# By op and input specs: the kernel's `in_place`, and the kernel compiled to take over the buffer of its first input.
_preparing: Cache[Any] = Cache(1024)
_donating: Cache[Executable] = Cache(256)


def _holders(handles: Sequence[Any], at: int, attribute: str) -> tuple[int, int]:
    return getrefcount(handles[at]), getrefcount(getattr(handles[at], attribute))


_ALONE = _holders([ImmediateHandle(None, np.zeros(1))], 0, "host")  # type: ignore[arg-type]


def is_unshared(handles: Sequence[Any], at: int, attribute: str) -> bool:
    """Whether only the list holds this handle, and only that its array. A view or a running program holds one too."""
    return _holders(handles, at, attribute) == _ALONE


class Write:
    """`op` on `inputs`, of which the first is the array to change."""

    __slots__ = ("ctx", "op", "spec", "state")

    def __init__(self, ctx: Any, op: Op, inputs: Sequence[Any]) -> None:
        self.ctx, self.op, self.spec = ctx, op, inputs[0].spec
        # One item while it waits, the inputs; then the result is put before it, in the same step as the write.
        self.state: list[Any] = [list(inputs)]

    def result(self) -> ImmediateHandle:
        state = self.state
        if type(state[0]) is not ImmediateHandle:
            UPDATING.run(self._complete)
        del state[1:]
        result: ImmediateHandle = state[0]
        return result

    def parts(self) -> Sequence[Handle]:
        return found[1:] if type(found := self.state[0]) is list else [self.result()]

    def _complete(self) -> None:
        state = self.state
        if type(inputs := state[0]) is list:
            # What reads the old value goes first, and a failure of the new part leaves the old value whole.
            self.ctx.queues.queue.finish()
            try:
                for at in range(len(inputs)):
                    if inputs[at].host is None:
                        inputs[at].wait()
                journal.settle(waits=True)
                self._write(inputs)
            except Exception:
                # Unless a signal handler has read the result meanwhile, and so has used the array up.
                if any(item is inputs for item in state):
                    journal.recover()
                    raise
        if type(outputs := state[0]) is tuple:
            state[0] = holding(self.spec, outputs[0])

    def _write(self, inputs: list[Any]) -> None:
        span = timeline.Span() if timeline.listeners else None
        is_on_device = inputs[0].device is not None and not process.has_lost_xla
        if is_on_device and "addressing" in self.op.attrs:
            self._trust_indices(inputs)
        key: tuple[Any, ...] = (self.op, *[x.spec for x in inputs])
        may_use_host = self.ctx.may_use_host()
        # Moving a table between NumPy and XLA is a copy, so it stays with XLA if the same write has come before.
        stays = is_on_device and (key in _donating or not may_use_host)
        if is_on_device and key not in _donating:
            _donating.put(key, known_signature(self.op, key[1:], [self.spec]).new_executable(donated=1))
        if stays and self._donate(_donating.get(key), inputs):
            runner = timeline.KERNELS
        elif not stays and may_use_host and QUIET.copy().run(self._write_on_host, key, inputs):
            runner = timeline.HOST
        else:
            commit(inputs, self.state, [self.ctx.compute(self.op, inputs, self.spec)])
            return
        if span:
            span.end(runner, [(None, 1, 1)])

    def _trust_indices(self, inputs: list[Any]) -> None:
        """They have been checked. XLA would copy the array for the sake of a kernel that allows for bad ones."""
        addressing = self.op.attrs["addressing"]
        if addressing.bounds is not Bounds.CHECKED:
            pairs = zip(inputs[2:], addressing.axes, strict=True)
            inputs[2:] = [
                self.ctx.adopt(np.asarray(x.numpy() % np.intp(self.spec.shape[axis]), np.int32)) for x, axis in pairs
            ]
            self.op = self.op.with_attrs(addressing=addressing._replace(bounds=Bounds.CHECKED))

    def _write_on_host(self, key: tuple[Any, ...], inputs: list[Any]) -> bool:
        prepare = _preparing.get(key) or _preparing.put(
            key, find_kernel(self.op.type).in_place(*key[1:], **self.op.attrs)
        )
        if prepare is None:
            return False
        is_alone = inputs[0].device is None and is_unshared(inputs, 0, "host")
        target = host_value(inputs[0])
        if not (is_alone and target.base is None and target.flags.c_contiguous):
            target = np.array(target, order="C")
        target.setflags(True)
        write = prepare(target, *map(host_value, inputs[1:]))
        if write is None:
            return False
        result = ImmediateHandle(self.spec, target)
        result.uses = getattr(inputs[0], "uses", 0)  # so that a table which programs keep reading moves to XLA
        counters.ops_on_host += 1
        self.ctx.queues.queue.writes_rows |= len(inputs) > 2 and self.spec.nbytes >= LARGE_BYTES
        commit(inputs, self.state, map(itemgetter(1), zip(map(call, (write,)), (result,), strict=True)))
        return True

    def _donate(self, executable: Executable | None, inputs: list[Any]) -> bool:
        inputs[0].host = None
        if executable is None or not is_unshared(inputs, 0, "device") or dtypes.kind(self.spec.dtype) == dtypes.OPAQUE:
            return False
        arrays = arguments_of(inputs)
        counters.ops_single += 1
        with jax.core.eval_context(), jax.enable_x64(executable.is_wide):
            commit(inputs, self.state, map(executable.ready_for(arrays), *zip(arrays)))
        return True


def commit(inputs: list[Any], state: list[Any], result: Iterable[Any]) -> None:
    """`result` does a write as it gives its one item, which is put at the front of `state`.

    If `inputs` are not at the front any more, this raises instead. No Python runs from the check to the keeping of
    that item, so no interrupt or handler has the write done twice.
    """
    deque(chain(map(state.index, (inputs,), (0,), (1,)), map(partial(state.insert, 0), result)), maxlen=0)
