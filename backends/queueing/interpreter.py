"""Ops and graphs as functions of NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context, copy_context
from functools import partial
from operator import itemgetter
from types import FunctionType
from typing import Any

import jax
import numpy as np

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.executable import Executable
from unified_api.backends.compiler.signatures import KernelSignature, known_signature
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.kernels import find_kernel
from unified_api.backends.kernels.precision import taking_precision
from unified_api.backends.queueing.handles import OWN_HANDLES, ImmediateHandle, host_value
from unified_api.core import dtypes
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.handle import AbstractTensorHandle
from unified_api.core.op import Op
from unified_api.core.precision import PRECISION
from unified_api.core.spec import Spec, spec_of

HostFunction = Callable[..., Any]

# What a kernel raises for inputs that it cannot take. Anything else comes from a signal handler, and passes.
KERNEL_ERRORS = (
    ArithmeticError, AssertionError, AttributeError, LookupError, MemoryError, NotImplementedError, TypeError,
    ValueError, jax.errors.JaxRuntimeError,
)  # fmt: skip
# XLA may never have to store a value of this size, whereas the host stores every one.
_MOST_ELEMENTS_AT_FIRST_SIGHT = 1 << 25

# `QUIET.copy().run(function)` silences NumPy, which warns where XLA does not. Unlike `np.errstate`, it takes no
# time, and no interrupt can leave it switched on.
QUIET = Context()
QUIET.run(np.seterr, all="ignore")


def host_function(signature: KernelSignature) -> HostFunction:
    """It gives one array, or a tuple of several. An op that NumPy cannot run gets a launch of its own."""
    function = signature.on_host
    if function is None:
        op = signature.op
        if signature.forwards:
            function = partial(_picked, itemgetter(*signature.forwards))
        elif op.type == "Const":
            function = partial(np.asarray, op.attrs["value"].array)
        elif op.type == "Call":
            function = graph_function(op.attrs["graph"])
            function = partial(_only, function) if len(signature.output_specs) == 1 else function
        else:
            function = signature.kernel.on_host(*signature.input_specs, **op.attrs)
            if function is not None and type(function) is not np.ufunc and len(signature.output_specs) == 1:
                # Only a run shows whether the kernel gives its one output in a sequence, as a split into one does.
                function = partial(_only, function)
        function = signature.on_host = function or partial(_through_xla, signature.compiled())
    return function


def _picked(pick: Callable[..., Any], *arrays: Any) -> Any:
    return pick(arrays)


def _only(function: HostFunction, *arrays: Any) -> Any:
    result = function(*arrays)
    return result[0] if isinstance(result, tuple | list) else result


def _through_xla(executable: Executable, *arrays: Any) -> Any:
    counters.ops_single += 1
    counters.ops_on_host -= executable.size
    outputs = [y if dtypes.kind(y.dtype) == dtypes.OPAQUE else np.asarray(y) for y in executable.run(arrays)]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def graph_function(graph: Graph) -> HostFunction:
    """The graph as a Python function that gives a tuple: one line for each op, with no loop around them."""
    function: HostFunction | None = graph.derived.get("on host")
    if function is None:
        scope: dict[str, Any] = {}
        exec("\n    ".join(_source_of(graph, scope)), scope)
        function = graph.derived["on host"] = scope.pop("run")
    return function


def _source_of(graph: Graph, scope: dict[str, Any]) -> Iterator[str]:
    """Nothing but numbers goes into the text; the functions that it calls go into `scope`."""

    def names(slots: Sequence[int]) -> str:
        return ", ".join([f"v{slot}" for slot in slots])

    yield f"def run({names(range(len(graph.input_specs)))}):"
    signature: Any
    for at, ((signature, inputs, outputs), expired) in enumerate(zip(graph.nodes, graph.last_uses(), strict=True)):
        scope[f"f{at}"] = host_function(signature)
        yield f"{names(outputs) or '_'} = f{at}({names(inputs)})"
        if expired:
            yield f"del {names(expired)}"
    yield f"return ({names(graph.outputs)}{',' * bool(graph.outputs)})"


def try_on_host(
    op: Op, inputs: Sequence[Any], specs: Sequence[Spec], *, makes_signature: bool
) -> tuple[KernelSignature | None, list[Any]] | None:
    """Runs an op on specs that are new, and learns those of its outputs from the result, so that JAX never sees them.

    None if the host cannot or should not run it. JAX then finds the specs, or words the error.
    """
    kernel = find_kernel(op.type)
    if kernel.forwards or kernel.has_effects or op.is_transient or (op.attrs and graphs_in(op)):
        return None
    if _may_be_huge(op, inputs):
        return None
    if PRECISION in op.attrs:
        kernel = taking_precision(kernel)
    arrays = list(map(host_value, inputs))
    try:
        function = kernel.on_host(*specs, **op.attrs)
        if function is None:
            return None
        result = QUIET.copy().run(function, *arrays)
    except KERNEL_ERRORS:
        return None
    outputs = []
    for value in result if isinstance(result, tuple | list) else (result,):
        outputs.append(ImmediateHandle(spec_of(value.shape, value.dtype), value))
    if kernel.check and kernel.checked(*specs, **op.attrs):
        kernel.check(*inputs, **op.attrs)
    counters.ops_on_host += 1
    if not makes_signature:
        return None, outputs
    signature = known_signature(op, specs, [output.spec for output in outputs])
    is_wrapped = len(outputs) == 1 and isinstance(result, tuple | list)
    signature.on_host = partial(_only, function) if is_wrapped else function
    return signature, outputs


def _may_be_huge(op: Op, inputs: Sequence[Any]) -> bool:
    limit, product = _MOST_ELEMENTS_AT_FIRST_SIGHT, 1
    for handle in inputs:
        product *= handle.spec.size or 1
        if handle.spec.size > limit and handle.device is None and (handle.host is None or 0 in handle.host.strides):
            return True
    shape = op.attrs.get("shape")
    if type(shape) is tuple and None not in shape and math.prod(shape) > limit // 8:
        return True
    if product <= limit:
        return False
    try:
        size = math.prod(np.broadcast_shapes(*[handle.spec.shape for handle in inputs]))
    except ValueError:
        return False
    return size > limit and all(size > handle.spec.size for handle in inputs)


class HostInterpreter:
    """The `Interpreter` of an immediate context that uses the host."""

    handle = ImmediateHandle

    def function(self, graph: Graph, constants: Sequence[Any] = ()) -> HostFunction:
        run = graph_function(graph)
        return FunctionType(run.__code__, run.__globals__, argdefs=tuple(constants)) if constants else run

    def arrays(self, handles: Sequence[Any]) -> list[Any] | None:
        if any(issubclass(kind, AbstractTensorHandle) for kind in {*map(type, handles)} - OWN_HANDLES):
            return None
        return [x if type(x) not in OWN_HANDLES else x.on_host() if (v := x.host) is None else v for x in handles]

    def run(self, work: Callable[[], Any]) -> Any:
        span, before = timeline.Span() if timeline.listeners else None, counters.ops_on_host
        # A user's rule may run in it, and must find the user's own settings.
        quiet = copy_context()
        quiet.run(np.seterr, all="ignore")
        result = quiet.run(work)
        if span:
            span.end(timeline.HOST, [(None, counters.ops_on_host - before, 1)])
        return result

    def count(self, ops: int) -> None:
        counters.ops_on_host += ops
