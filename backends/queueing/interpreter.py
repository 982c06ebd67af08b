"""Ops and graphs as functions of NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context, copy_context
from functools import partial
from operator import attrgetter, itemgetter
from types import CodeType
from typing import Any

import numpy as np

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.executable import Executable
from unified_api.backends.compiler.signatures import KernelSignature, known_signature, signature_of
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.kernels import find_kernel
from unified_api.backends.kernels.lowering import with_one_pass
from unified_api.backends.kernels.precision import taking_precision
from unified_api.backends.kernels.table import FLOATS
from unified_api.backends.queueing.handles import ImmediateHandle, host_value
from unified_api.core import dtypes
from unified_api.core.caches import Cache, cached
from unified_api.core.context import AbstractContext, ContextWrapper, use_context
from unified_api.core.graph import Graph, Node, graphs_in, make_graph
from unified_api.core.handle import Handle, Literal
from unified_api.core.op import Op
from unified_api.core.precision import PRECISION
from unified_api.core.spec import Spec, spec_of

HostFunction = Callable[..., Any]
_family, _size = attrgetter("family"), attrgetter("size")

# XLA may never have to store a value of this size, whereas the host stores every one.
_MOST_ELEMENTS = 1 << 25
_MOST_ELEMENTS_IN_A_DOT = 10_000

# By op and the families of its inputs, or their specs if the function depends on those. First the functions that give
# one array and need no check of their inputs' values; then all of them, each with its check.
plain_functions: Cache[HostFunction] = Cache(8192)
_checked_functions: Cache[tuple[HostFunction | None, Any, bool]] = Cache(8192)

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
        elif (function := plain_functions.get((op, *[spec.family for spec in signature.input_specs]))) is None:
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
        whole = with_one_pass(graph)
        function = graph.derived["on host"] = _compiled(whole, [True] * len(whole.outputs))
    return function


def _compiled(graph: Graph, is_given: Sequence[bool], *, counts: bool = False) -> Any:
    scope: dict[str, Any] = {"counters": counters}
    first, *lines = _source_of(graph, scope)
    outputs = iter(graph.outputs)
    results = "".join([f"v{next(outputs)}, " if given else "None, " for given in is_given])
    counting = [f"counters.ops_on_host += {graph.size}"] * bool(counts and graph.size)
    exec(_code_of("\n    ".join([first, *counting, *lines, f"return ({results})"])), scope)
    return scope.pop("run")


@cached(256)
def _code_of(source: str) -> CodeType:
    return compile(source, "<graph>", "exec")


def _source_of(graph: Graph, scope: dict[str, Any]) -> Iterator[str]:
    """Nothing but numbers goes into the text; the functions that it calls go into `scope`."""

    def names(slots: Sequence[int]) -> str:
        return ", ".join([f"v{slot}" for slot in slots])

    yield f"def run({names(range(len(graph.input_specs)))}):"
    signature: Any
    for at, ((signature, inputs, outputs), expired) in enumerate(zip(graph.nodes, graph.last_uses(), strict=True)):
        if signature.forwards:
            yield f"{names(outputs)} = {names([inputs[position] for position in signature.forwards])}"
        else:
            scope[f"f{at}"] = host_function(signature)
            yield f"{names(outputs) or '_'} = f{at}({names(inputs)})"
        if expired:
            yield f"del {names(expired)}"


def at_once(key: tuple[Any, ...], inputs: Sequence[Any], *, checks: bool, is_plain: bool) -> Any:
    """Runs an op on the host, with no signature: its result tells its shapes. `key` is the op and the inputs' specs.

    None if the host cannot or should not run it. JAX then finds the shapes, or words the error.
    """
    op, specs = key[0], key[1:]
    by_family = (op, *map(_family, specs))
    found = _checked_functions.get(by_family) or _checked_functions.get(key)
    if (found is None or max(map(_size, specs), default=0) > _MOST_ELEMENTS) and _may_be_huge(op, inputs):
        return None
    function, check, any_size = found or _find(op, specs)
    if function is None:
        return None
    arrays = list(map(host_value, inputs))
    try:
        result = QUIET.copy().run(function, *arrays)
    except Exception as error:
        if isinstance(error, MemoryError) or not fails_again(error, function, arrays):
            raise
        return None
    if check is not None and checks:
        check(*inputs, **op.attrs)
    if found is None:
        _checked_functions.put(by_family if any_size else key, (function, check, any_size))
        if is_plain and check is None and not isinstance(result, tuple | list):
            plain_functions.put(by_family if any_size else key, function)
    return result


def _find(op: Op, specs: Sequence[Spec]) -> tuple[HostFunction | None, Any, bool]:
    kernel = find_kernel(op.type)
    if kernel.forwards or kernel.has_effects or op.is_transient or (op.attrs and graphs_in(op)):
        return None, None, False
    any_size = kernel.takes_any_size
    if PRECISION in op.attrs:
        kernel = taking_precision(kernel)
    look_up = partial(kernel.on_host, *specs, **op.attrs)
    try:
        if kernel.host_checks and kernel.host and (function := kernel.host(*specs, **op.attrs)):
            return function, None, any_size
        return look_up(), kernel.check if kernel.check and kernel.checked(*specs, **op.attrs) else None, any_size
    except Exception as error:
        if not fails_again(error, look_up, ()):
            raise
        return None, None, False


def fails_again(error: Exception, function: HostFunction, arrays: Sequence[Any]) -> bool:
    """Whether the error was the function's own. One that does not come again was a signal handler's, and must pass."""
    try:
        QUIET.copy().run(function, *arrays)
    except type(error):
        return True
    return False


def _may_be_huge(op: Op, inputs: Sequence[Any]) -> bool:
    limit, product = _MOST_ELEMENTS, 1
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


def is_finite(array: Any) -> bool:
    """It may also say no to finite numbers whose squares overflow. A dot product is the quickest way to see."""
    if array.dtype not in FLOATS:
        return bool(np.isfinite(array).all())
    if array.size > _MOST_ELEMENTS_IN_A_DOT:  # BLAS would share the work between threads
        return bool(np.isfinite(np.einsum("i->", array.ravel("K"))))
    flat = array.ravel("K")
    return math.isfinite(flat.dot(flat))


class _Following(ContextWrapper):
    """Runs ops and notes them as the nodes of a graph. Unlike a trace, it need not ask JAX for any shape."""

    def __init__(self, parent: AbstractContext) -> None:
        super().__init__(parent)
        self.nodes: list[Node] = []
        self.used: dict[int, Handle] = {}

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs, specs = self.parent.run(op, inputs), [x.spec for x in inputs]
        forwards = find_kernel(op.type).forwards
        signature = signature_of(op, specs) if forwards else known_signature(op, specs, [y.spec for y in outputs])
        self.nodes.append(Node(signature, tuple([x.id for x in inputs]), tuple([y.id for y in outputs])))
        self.used.update({x.id: x for x in inputs})
        return outputs


class HostInterpreter:
    """Turns ops into functions of NumPy arrays, and runs those. `updates/flows.py` makes an `Interpreter` of it."""

    array_of = staticmethod(host_value)

    def __init__(self, ctx: AbstractContext, queue: Any) -> None:
        self._ctx, self._queue = ctx, queue

    def handle(self, array: Any) -> ImmediateHandle:
        return ImmediateHandle(spec_of(array.shape, array.dtype), array, None, self._queue)

    def function(self, model: Any, examples: Sequence[Handle]) -> tuple[HostFunction, bool]:
        # Copies, since one handle may be given twice.
        parameters = [ImmediateHandle(x.spec, host_value(x)) for x in examples]
        with use_context(_Following(self._ctx)) as ctx:
            results = model(ctx, parameters)
        assert isinstance(ctx, _Following)
        made = {x.id for x in parameters}.union(*[node.outputs for node in ctx.nodes])
        given = list(filter(None, results))
        constants = [x for slot, x in {**ctx.used, **{y.id: y for y in given}}.items() if slot not in made]
        graph = make_graph([(x.id, x.spec) for x in (*parameters, *constants)], ctx.nodes, [y.id for y in given])
        run = _compiled(graph, [y is not None for y in results], counts=True)
        run.__defaults__ = tuple(map(host_value, constants))
        signatures: list[Any] = [node.signature for node in graph.nodes]
        attrs = [value for x in signatures for name, value in x.op.attrs.items() if name != "axis"]
        has_sizes = tuple in map(type, attrs) or any(type(x) is not Literal for x in constants)
        return run, not has_sizes and all(x.forwards or x.kernel.takes_any_size for x in signatures)

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        span, before = timeline.Span() if timeline.listeners else None, counters.ops_on_host
        log, start, quiet = self._queue.log, len(self._queue.log), copy_context()
        for variable, value in QUIET.items():
            quiet.run(variable.set, value)
        result = quiet.run(work, *arguments)
        # Which ops of it pass through the log changes as steps are traced, and a step must be known by its log.
        del log[start:]
        if span:
            span.end(timeline.HOST, [(None, counters.ops_on_host - before, 1)])
        return result
