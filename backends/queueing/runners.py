"""Computes waiting handles one by one: on the host, or kernel by kernel on XLA."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from unified_api.backends.compiler.programs import run_kernel
from unified_api.backends.queueing.handles import Failure, Launch, arguments_of, host_value
from unified_api.backends.queueing.interpreter import KERNEL_ERRORS, host_function


class Pick:
    """An op with several outputs is one hidden handle for them all, and then one with such a signature for each."""

    size, cost, on_host = 0, 0.0, None

    def __init__(self, position: int) -> None:
        self.position = position
        self.serial = ~position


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
        inputs = handle.inputs
        if inputs is None:
            continue
        try:
            function = handle.signature.on_host
            count = len(inputs)
            if function is None:
                if type(handle.signature) is Pick:
                    _pick(handle, inputs[0])
                else:
                    handle.host = host_function(handle.signature)(*map(host_value, inputs))
            elif count == 2 and (x := inputs[0].host) is not None and (y := inputs[1].host) is not None:
                handle.host = function(x, y)
            elif count == 1 and (x := inputs[0].host) is not None:
                handle.host = function(x)
            else:
                handle.host = function(*map(host_value, inputs))
        except Exception as error:
            _fail(handle, inputs, error)
        handle.inputs = None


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
                launches = [Launch(outputs)]
                handle.device = outputs[0] if len(outputs) == 1 else outputs
                handle.source = launches[0]
        except Exception as error:
            _fail(handle, inputs, error)
        handle.inputs = None
    return launches


def _fail(handle: Any, inputs: Sequence[Any], error: Exception) -> None:
    is_inherited = any(type(getattr(x, "source", None)) is Failure for x in inputs)
    if not (is_inherited or isinstance(error, KERNEL_ERRORS)):
        raise error
    handle.source = Failure(error)


def with_waiting_ancestors(handle: Any) -> list[Any]:
    """In an order in which they can run."""
    found, unvisited = {handle}, [handle]
    while unvisited:
        for source in unvisited.pop().inputs or ():
            if source not in found and getattr(source, "inputs", None) is not None:
                found.add(source)
                unvisited.append(source)
    return sorted(found, key=lambda waiting: waiting.id)
