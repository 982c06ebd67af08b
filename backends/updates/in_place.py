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
from unified_api.backends.compiler.signatures import KernelSignature
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.queueing.handles import ImmediateHandle, arguments_of, host_value
from unified_api.backends.queueing.interpreter import QUIET
from unified_api.core import dtypes
from unified_api.core.caches import Cache

# By signature, once it has been asked for: the kernel, compiled to take over the buffer of its first input.
_donating: Cache[Executable] = Cache(256)


def _holders(inputs: Sequence[Any], attribute: str) -> tuple[int, int]:
    """Counts the references to the first handle and to its array. A view, or a launch on NumPy's memory, is one."""
    return getrefcount(inputs[0]), getrefcount(getattr(inputs[0], attribute))


_ALONE = _holders([ImmediateHandle(None, np.zeros(1))], "host")  # type: ignore[arg-type]


def write_in_place(ctx: Any, signature: KernelSignature, inputs: list[Any], state: list[Any]) -> None:
    """Puts the result, a handle or a launch's outputs, at the front of `state`, in one step with the write.

    If `inputs` is not there any more by then, it writes nothing, and raises ValueError.
    """
    span = timeline.Span() if timeline.listeners else None
    # Moving a table between NumPy and XLA is a copy, so it stays with XLA if the same write has come before.
    is_on_device = inputs[0].device is not None and (signature in _donating or not ctx.interpreter())
    if inputs[0].device is not None and signature not in _donating:
        _donating.put(signature, signature.new_executable(donates_first=True))
    if is_on_device and _donate(signature, inputs, state):
        runner = timeline.KERNELS
    elif not is_on_device and ctx.interpreter() and QUIET.copy().run(_write_on_host, signature, inputs, state):
        runner = timeline.HOST
    else:
        _commit(inputs, state, ctx.submit(signature, inputs))
        return
    if span:
        span.end(runner, [(None, 1, 1)])


def _write_on_host(signature: KernelSignature, inputs: list[Any], state: list[Any]) -> bool:
    prepare = signature.kernel.in_place(*signature.input_specs, **signature.op.attrs)
    if prepare is None:
        return False
    is_alone = inputs[0].device is None and _holders(inputs, "host") == _ALONE
    target = host_value(inputs[0])
    if not (is_alone and target.flags.owndata and target.flags.c_contiguous):
        target = np.array(target, order="C")
    target.setflags(write=True)
    write = prepare(target, *map(host_value, inputs[1:]))
    if write is None:
        return False
    result = ImmediateHandle(signature.output_specs[0], target)
    result.uses = getattr(inputs[0], "uses", 0)  # so that a table which programs keep reading moves to XLA
    counters.ops_on_host += 1
    _commit(inputs, state, map(itemgetter(1), zip(map(call, (write,)), (result,), strict=True)))
    return True


def _donate(signature: KernelSignature, inputs: list[Any], state: list[Any]) -> bool:
    inputs[0].host = None
    executable = _donating.get(signature)
    if executable is None or _holders(inputs, "device") != _ALONE or dtypes.kind(inputs[0].dtype) == dtypes.OPAQUE:
        return False
    arrays = arguments_of(inputs)
    counters.ops_single += 1
    with jax.core.eval_context(), jax.enable_x64(executable.is_wide):
        _commit(inputs, state, map(executable.ready_for(arrays), *zip(arrays)))
    return True


def _commit(inputs: list[Any], state: list[Any], result: Iterable[Any]) -> None:
    """`result` does the write as it gives its one item.

    No Python runs from the check to the keeping of that item, so no interrupt or handler has the write done twice.
    """
    deque(chain(map(state.index, (inputs,), (0,), (1,)), map(partial(state.insert, 0), result)), maxlen=0)
