"""`ua.function`: traces a Python function once per signature, and runs it as one XLA program."""

from __future__ import annotations

import copy
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import jax
from jax.tree_util import all_leaves, tree_leaves

from unified_api.backends.compiler.programs import program_of
from unified_api.backends.tracing import TracingContext
from unified_api.compiling.call_signature import Arguments, TensorSpec, conform, mark_static, positional_names
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import (
    FailedPreconditionError,
    RetracingWarning,
    UnknownShapeError,
    bad_type,
    bad_value,
)
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.precision import PrecisionScope
from unified_api.core.source_lines import warn
from unified_api.core.spec import Spec
from unified_api.ops.convert import to_handle
from unified_api.ops.tensor import Tensor, boxes
from unified_api.ops.variable import Variable
from unified_api.pytrees.trees import Skeleton, is_array, pick

_MOST_TRACES_KEPT = 256
# The warning comes when this many traces were made within twice as many calls.
_TRACES_BEFORE_WARNING = 5


@dataclass
class _Trace:
    function: GraphFunction
    results: Skeleton
    watches_tensors: bool
    created_variables: bool


@dataclass
class _Cache:
    traces: dict[Any, _Trace] = field(default_factory=dict)
    calls: int = 0
    # The number of the call at which each trace was made.
    traced_at: list[int] = field(default_factory=list)
    last_described: dict[str, tuple[Any, str]] = field(default_factory=dict)
    has_warned: bool = False
    needs_shapes: bool = False


class Function:
    """A Python function that is compiled when called. Make one with `ua.function`."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None,
        static: frozenset[str],
    ) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self._name: str = getattr(python_function, "__name__", type(python_function).__name__)
        self._names = positional_names(python_function)
        self._input_signature = input_signature
        self._static = static
        self._cache = _Cache()
        self._instance_caches: dict[int, _Cache] = {}

    @property
    def trace_count(self) -> int:
        """How often the Python function has been traced."""
        return len(self._cache.traced_at)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if not all_leaves([instance]) or not hasattr(instance, "__weakref__"):
            return types.MethodType(self, instance)
        # Each object has its own traces, which go when it does.
        if id(instance) not in self._instance_caches:
            self._instance_caches[id(instance)] = _Cache()
            weakref.finalize(instance, self._instance_caches.pop, id(instance), None)
        bound = copy.copy(self)
        bound.python_function = types.MethodType(self.python_function, instance)
        bound._names, bound._cache = self._names[1:], self._instance_caches[id(instance)]
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        ctx = current_context()
        arguments = self._arguments(ctx, args, kwargs)
        self._cache.calls += 1
        trace = self._cache.traces.get(arguments.key)
        if trace is None or trace.watches_tensors:
            trace = self._find(ctx, arguments)
        return trace.results.fill(boxes(trace.function.call_unchecked(ctx, arguments.handles)))

    def graph(self, /, *args: Any, **kwargs: Any) -> GraphFunction:
        """The trace for these arguments, without running it. Print it to see its ops."""
        ctx = current_context()
        return self._find(ctx, self._arguments(ctx, args, kwargs)).function

    def stablehlo(self, /, *args: Any, **kwargs: Any) -> str:
        """The program that XLA gets for these arguments."""
        ctx = current_context()
        graph, _, _ = self._closed_graph(ctx, args, kwargs)
        graph = ctx.marked(graph) if isinstance(ctx, PrecisionScope) else graph
        abstract_values = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in graph.input_specs]
        return program_of(graph).executable.stablehlo(abstract_values)

    def _closed_graph(
        self, ctx: AbstractContext, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Graph, list[Handle], _Trace]:
        """The graph for this call with all its shapes known, all its inputs, and the trace that it is of."""
        arguments = self._arguments(ctx, args, kwargs)
        trace = self._find(ctx, arguments)
        graph, inputs = trace.function.graph, [*arguments.handles, *trace.function.closure(ctx)]
        return graph if graph.is_known else ctx.trace(graph.replay, [x.spec for x in inputs]).graph, inputs, trace

    def _arguments(self, ctx: AbstractContext, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if self._static:
            args, kwargs = mark_static(self._names, self._static, args, kwargs)
        if self._input_signature is not None:
            args, kwargs = conform(self._input_signature, self._names, args, kwargs)
        return Arguments(ctx, args, kwargs)

    def _find(self, ctx: AbstractContext, arguments: Arguments) -> _Trace:
        trace = self._cache.traces.get(arguments.key)
        if trace is None and self._input_signature is not None and not self._cache.needs_shapes:
            trace = self._find_for_all_shapes(ctx, arguments)
        if trace is None:
            trace = self._add(ctx, arguments, arguments.key, [handle.spec for handle in arguments.handles])
        return self._respecting_identity(ctx, arguments, trace) if trace.watches_tensors else trace

    def _find_for_all_shapes(self, ctx: AbstractContext, arguments: Arguments) -> _Trace | None:
        """One trace for every shape that `input_signature` allows, if the function never asks for a size."""
        declared = [spec._spec for spec in tree_leaves(self._input_signature)]
        key = (*arguments.key[:2], *declared, *arguments.key[2 + len(declared) :])
        specs = declared + [handle.spec for handle in arguments.handles[len(declared) :]]
        try:
            return self._cache.traces.get(key) or self._add(ctx, arguments, key, specs)
        except UnknownShapeError:
            self._cache.needs_shapes = True
            return None

    def _respecting_identity(self, ctx: AbstractContext, arguments: Arguments, trace: _Trace) -> _Trace:
        """To a tape inside, a tensor that is passed twice, or passed and captured, must be one tensor."""
        first_seen = {handle.id: ~handle.id for handle in trace.function.captures}
        if len({*first_seen, *[handle.id for handle in arguments.handles]}) == len(first_seen) + len(arguments.handles):
            return trace
        same_as = tuple(
            first_seen.setdefault(handle.id, at) if kind is Tensor else at
            for at, (handle, (_, kind)) in enumerate(zip(arguments.handles, arguments.places, strict=True))
        )
        if same_as == tuple(range(len(same_as))):
            return trace
        key = (arguments.key, same_as)
        specs = [handle.spec for handle in arguments.handles]
        return self._cache.traces.get(key) or self._add(ctx, arguments, key, specs, same_as)

    def _add(
        self,
        ctx: AbstractContext,
        arguments: Arguments,
        key: Any,
        specs: Sequence[Spec],
        same_as: Sequence[int] = (),
    ) -> _Trace:
        first = lasting = self._trace(ctx, arguments, specs, same_as)
        self._note_trace(arguments)
        if first.created_variables:
            # The first trace, which drew their initial values, serves this call. Later calls need another.
            lasting = self._trace(ctx, arguments, specs, same_as)
            self._cache.traced_at.append(self._cache.calls)
            if lasting.created_variables:
                raise FailedPreconditionError(
                    f"{self._name} makes a new variable at every call, which a compiled function cannot do. "
                    "Make it outside, or only on the first call: `if self.w is None: self.w = ua.Variable(...)`."
                )
        # What it captured from a trace around it will be gone at the next call.
        if all(handle.is_concrete for handle in lasting.function.captures):
            traces = self._cache.traces
            if len(traces) >= _MOST_TRACES_KEPT:
                del traces[next(iter(traces))]
            traces[key] = lasting
        return first

    def _trace(
        self, ctx: AbstractContext, arguments: Arguments, specs: Sequence[Spec], same_as: Sequence[int]
    ) -> _Trace:
        tracing = TracingContext(self._name, parent=ctx)
        with tracing.active():
            inputs: list[Handle] = [tracing.add_input(*pair) for pair in zip(specs, arguments.handles, strict=True)]
            for at, original in enumerate(same_as):
                inputs[at] = inputs[original] if original >= 0 else arguments.handles[at]
            args, kwargs = arguments.with_values(
                [kind(x) for x, (_, kind) in zip(inputs, arguments.places, strict=True)]
            )
            leaves, results = pick(self.python_function(*args, **kwargs), _is_computed)
            function = tracing.finalize([to_handle(leaf) for leaf in leaves])
        return _Trace(function, results, tracing.watches_tensors, bool(tracing.created_cells))

    def _note_trace(self, arguments: Arguments) -> None:
        cache = self._cache
        cache.traced_at.append(cache.calls)
        if cache.has_warned:
            return
        before, cache.last_described = cache.last_described, arguments.described(self.python_function)
        recent = cache.traced_at[-_TRACES_BEFORE_WARNING:]
        if len(recent) < _TRACES_BEFORE_WARNING or cache.calls - recent[0] >= 2 * _TRACES_BEFORE_WARNING:
            return
        now, absent = cache.last_described, (None, "absent")
        changes = [
            f"{name} changed from {before.get(name, absent)[1]} to {now.get(name, absent)[1]}"
            for name in {**before, **now}
            if before.get(name, absent)[0] != now.get(name, absent)[0]
        ]
        if changes:
            cache.has_warned, cache.last_described = True, {}
            warn(
                f"{self._name} has been traced {self.trace_count} times, and each trace is a compilation. This "
                f"time, {'; '.join(changes[:3])}. Pass numbers that change as floats or tensors, pad arrays to a "
                "few shapes, and reuse variables and objects.",
                RetracingWarning,
            )


def _is_computed(leaf: Any) -> bool:
    return is_array(leaf) and not isinstance(leaf, Variable)


@overload
def function(
    func: Callable[..., Any],
    input_signature: Sequence[Any] | None = ...,
    *,
    static_argnames: str | Sequence[str] = ...,
    jit_compile: bool | None = ...,
) -> Function: ...
@overload
def function(
    func: None = ...,
    input_signature: Sequence[Any] | None = ...,
    *,
    static_argnames: str | Sequence[str] = ...,
    jit_compile: bool | None = ...,
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    *,
    static_argnames: str | Sequence[str] = (),
    jit_compile: bool | None = None,
) -> Any:
    """Compiles a function of tensors and variables whole; use it as a decorator.

    Arrays and Python floats are run-time values. Their shapes and dtypes, the variables passed, all other
    arguments and those in `static_argnames` are the signature, and each new signature is traced once.
    `input_signature` fixes the leading arguments with `TensorSpec`s. `jit_compile` is accepted for code from
    TensorFlow, and changes nothing: XLA always compiles.
    """
    if func is None:
        return functools.partial(function, input_signature=input_signature, static_argnames=static_argnames)
    if not callable(func):
        raise bad_type(f"expected a function to compile; got {func!r}.")
    if input_signature is not None and not (
        isinstance(input_signature, list | tuple)
        and all(isinstance(spec, TensorSpec) for spec in tree_leaves(input_signature))
    ):
        raise bad_type(f"input_signature must be a list of ua.TensorSpec; got {input_signature!r}.")
    static = frozenset([static_argnames] if isinstance(static_argnames, str) else static_argnames)
    if static:
        parameters = inspect.signature(func).parameters
        if not static <= set(parameters) and all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
            raise bad_value(
                f"static_argnames has {sorted(static - set(parameters))}; the arguments are {list(parameters)}."
            )
    return Function(func, input_signature, static)
