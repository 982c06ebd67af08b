"""Computes waiting handles one by one: on the host, or kernel by kernel on XLA."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import ref

from unified_api.backends.compiler.programs import run_kernel
from unified_api.backends.queueing.handles import arguments_of, host_value
from unified_api.backends.queueing.interpreter import fails_again, host_function
from unified_api.backends.queueing.launches import RUNTIME_ERRORS, Attempt, Failure, Launch, SameAs
from unified_api.core.errors import Error


class Pick:
    """An op with several outputs is one hidden handle for them all, and then one with such a signature for each."""

    size, cost = 0, 0.0

    def __init__(self, position: int) -> None:
        self.position = position


_picks = [Pick(0)]


def picks(count: int) -> Sequence[Pick]:
    """At least this many, by position."""
    while (known := len(_picks)) < count:
        _picks[known : known + 1] = [Pick(known)]  # not `append`: another thread may have been first
    return _picks


def _pick(handle: Any, whole: Any) -> None:
    whole.computed()
    if whole.host is not None:
        handle.host = whole.host[handle.signature.position]
    else:
        handle.source = whole.source
        handle.device = whole.device[handle.signature.position]


def run_on_host(handles: Iterable[Any]) -> None:
    """Run it quietly. Each value is freed as soon as its last user has run, unless `handles` holds it."""
    for handle in handles:
        inputs, arrays = handle.inputs, None
        if inputs is None:
            continue
        try:
            if type(handle.signature) is Pick:
                _pick(handle, inputs[0])
            else:
                function, arrays = host_function(handle.signature), list(map(host_value, inputs))
                handle.host = function(*arrays)
        except Exception as error:
            _fail(handle, inputs, error, is_its_own=arrays is not None and fails_again(error, function, arrays))
        handle.inputs = arrays = None


def run_kernels(handles: Iterable[Any]) -> list[Launch]:
    """Returns the last launch, if there was one, in a list."""
    launches = []
    for handle in handles:
        inputs, signature = handle.inputs, handle.signature
        if inputs is None:
            continue
        try:
            if type(signature) is Pick:
                _pick(handle, inputs[0])
            elif signature.forwards:
                inputs[0].computed()
                handle.source, handle.host, handle.device = inputs[0].source, inputs[0].host, inputs[0].device
            else:
                outputs = run_kernel(signature, arguments_of(inputs))
                launches = [Launch(map(ref, outputs))]
                handle.device = outputs[0] if len(outputs) == 1 else outputs
                handle.source = launches[0]
        except Exception as error:
            _fail(handle, inputs, error)
        handle.inputs = None
    return launches


def _fail(handle: Any, inputs: Sequence[Any], error: Exception, *, is_its_own: bool = False) -> None:
    if not (is_its_own or is_failure(error, inputs)):
        raise error  # a signal handler's
    handle.source = Failure(error)


def is_failure(error: Exception, inputs: Iterable[Any]) -> bool:
    """Whether an op on these inputs could not be computed, or one of them could not."""
    origins = [x.source.original if type(x.source) is SameAs else x for x in inputs if hasattr(x, "source")]
    return isinstance(error, (*RUNTIME_ERRORS, Error)) or any(type(x.source) is Failure for x in origins)


def is_queued(handle: Any) -> bool:
    return getattr(handle, "inputs", None) is not None and type(handle.source) is not Attempt


def with_waiting_ancestors(handle: Any) -> list[Any]:
    """In an order in which they can run."""
    found, unvisited = {handle}, [handle]
    while unvisited:
        for source in unvisited.pop().inputs or ():
            if source not in found and is_queued(source):
                found.add(source)
                unvisited.append(source)
    return sorted(found, key=lambda waiting: waiting.id)
