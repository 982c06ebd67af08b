"""`ua.function`: traces a Python function once per signature, and runs it as one XLA program."""

from __future__ import annotations

import copy
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Concatenate, Self, TypeAlias, overload

import jax
from jax.tree_util import all_leaves, tree_leaves

from unified_api.backends.compiler.programs import program_of
from unified_api.backends.donation.steps import step_in_place
from unified_api.backends.tracing import TracingContext
from unified_api.compiling.assumptions import Assumptions
from unified_api.compiling.call_signature import (
    Arguments,
    Placeholder,
    conform,
    has_variable_keywords,
    mark_static,
    positional_names,
    spec_of_tensor_spec,
)
from unified_api.compiling.concrete import ConcreteFunction
from unified_api.compiling.wrapped import A, F_co, P, Q, R, R_co, Wrapped
from unified_api.core.closed_over import note_arrays_named_by
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import FailedPreconditionError, RetracingWarning, UnknownShapeError
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.precision import PrecisionScope
from unified_api.core.source_lines import warn
from unified_api.core.spec import Spec
from unified_api.following.boundary import at_full_width, call_as_given, call_followed
from unified_api.ops.convert import is_weak, to_handle, weak_box
from unified_api.ops.tensor import ScalarStandIn, Tensor, boxes
from unified_api.ops.variable import Variable
from unified_api.pytrees.flax_objects import note_models_named_by
from unified_api.pytrees.model_changes import ModelChanges
from unified_api.pytrees.trees import Skeleton, is_array, pick

_MOST_SIGNATURES_KEPT = 256
# Of one signature, under different assumptions: a loop may freeze and thaw its variables in turn.
_MOST_VARIANTS_KEPT = 8
# The warning comes when this many traces were made within twice as many calls.
_TRACES_BEFORE_WARNING = 5
_runs_eagerly = False


@dataclass
class _Trace:
    function: GraphFunction
    results: Skeleton
    # Which of them are NumPy float64 scalars, or made only of those.
    weak_results: list[int]
    watches_tensors: bool
    created_variables: bool
    assumptions: Assumptions
    run: Callable[[AbstractContext, Sequence[Handle]], Sequence[Handle]]


@dataclass
class _Cache:
    traces: dict[Any, list[_Trace]] = field(default_factory=dict)
    calls: int = 0
    # The number of the call at which each trace was made.
    traced_at: list[int] = field(default_factory=list)
    last_described: dict[str, tuple[Any, str]] = field(default_factory=dict)
    has_warned: bool = False
    needs_shapes: bool = False

    def get(self, key: Any) -> _Trace | None:
        for trace in self.traces.get(key, ()):
            if trace.assumptions.hold():
                return trace
        return None

    def put(self, key: Any, trace: _Trace) -> None:
        if len(self.traces) >= _MOST_SIGNATURES_KEPT:
            del self.traces[next(iter(self.traces))]
        self.traces[key] = [trace, *self.traces.get(key, ())][:_MOST_VARIANTS_KEPT]


class Function(Wrapped[P, R_co, F_co]):
    """A Python function that is compiled when called. Make one with `ua.function`."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        static: frozenset[str] = frozenset(),
    ) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self._name: str = getattr(python_function, "__name__", type(python_function).__name__)
        self._names = positional_names(python_function)
        self._sees_keyword_order = has_variable_keywords(python_function)
        self._input_signature = input_signature
        self._static = static
        self._cache = _Cache()
        self._instance_caches: dict[int, _Cache] = {}

    @property
    def trace_count(self) -> int:
        """How often the Python function has been traced."""
        return len(self._cache.traced_at)

    # As in `Wrapped`, but a method keeps the members of this class.
    @overload
    def __get__(
        self: Function[Any, Any, Callable[Concatenate[type[A], Q], Any]], instance: object, owner: type[A], /
    ) -> Compiled[Q, R_co] | Any: ...
    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: Function[Any, Any, Callable[Concatenate[A, Q], Any]], instance: A, owner: type | None = None, /
    ) -> Compiled[Q, R_co] | Any: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...
    def __get__(self, instance: Any, owner: Any = None, /) -> Any:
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

    if not TYPE_CHECKING:  # which sees the overloads of `Wrapped`

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            if _runs_eagerly:
                if self._input_signature is not None:
                    args, kwargs = conform(self._input_signature, self._names, args, kwargs)
                return self.python_function(*args, **kwargs)
            ctx = current_context()
            arguments = self._arguments(ctx, args, kwargs)
            self._cache.calls += 1
            trace = self._cache.get(arguments.key)
            if trace is None or trace.watches_tensors or ctx.is_tracing:
                trace = self._find(ctx, arguments)
            results = boxes(trace.run(ctx, arguments.handles))
            for at in trace.weak_results:
                results[at] = weak_box(results[at].handle)
            return trace.results.fill(results)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Traces now, and gives a function held to these arguments. A `TensorSpec` may stand for an array."""
        if not args and not kwargs:
            args = tuple(self._input_signature or ())
        return ConcreteFunction(self, Function, inspect.signature(self.python_function).bind(*args, **kwargs))

    def graph(self, /, *args: Any, **kwargs: Any) -> GraphFunction:
        """The trace for these arguments, without running it. Print it to see its ops."""
        ctx = current_context()
        return self._find(ctx, self._arguments(ctx, args, kwargs)).function

    def stablehlo(self, /, *args: Any, **kwargs: Any) -> str:
        """The program that XLA gets for these arguments."""
        ctx = current_context()
        graph, _, _ = closed_graph(self, ctx, args, kwargs)
        graph = ctx.marked(graph) if isinstance(ctx, PrecisionScope) else graph
        abstract_values = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in graph.input_specs]
        return program_of(graph).executable.stablehlo(abstract_values)

    def _arguments(self, ctx: AbstractContext, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if self._static:
            args, kwargs = mark_static(self._names, self._static, args, kwargs)
        if self._input_signature is not None:
            args, kwargs = conform(self._input_signature, self._names, args, kwargs)
        if len(kwargs) > 1 and not self._sees_keyword_order:
            kwargs = dict(sorted(kwargs.items()))
        return Arguments(ctx, args, kwargs)

    def _find(self, ctx: AbstractContext, arguments: Arguments) -> _Trace:
        trace = self._cache.get(arguments.key)
        if trace is None and self._input_signature is not None and not self._cache.needs_shapes:
            trace = self._find_for_all_shapes(ctx, arguments)
        if trace is None:
            trace = self._add(ctx, arguments, arguments.key, [handle.spec for handle in arguments.handles])
        if trace.watches_tensors:
            trace = self._respecting_identity(ctx, arguments, trace)
        trace.assumptions.pass_on()
        return trace

    def _find_for_all_shapes(self, ctx: AbstractContext, arguments: Arguments) -> _Trace | None:
        """One trace for every shape that `input_signature` allows, if the function never asks for a size."""
        declared = list(map(spec_of_tensor_spec, tree_leaves(self._input_signature)))
        key = (*arguments.key[:2], *declared, *arguments.key[2 + len(declared) :])
        specs = declared + [handle.spec for handle in arguments.handles[len(declared) :]]
        try:
            return self._cache.get(key) or self._add(ctx, arguments, key, specs)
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
        return self._cache.get(key) or self._add(ctx, arguments, key, specs, same_as)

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
            self._cache.put(key, lasting)
        return first

    def _trace(
        self, ctx: AbstractContext, arguments: Arguments, specs: Sequence[Spec], same_as: Sequence[int]
    ) -> _Trace:
        tracing, assumptions = TracingContext(self._name, parent=ctx), Assumptions()
        tracing.test_values()
        examples = [None if type(handle) is Placeholder else handle for handle in arguments.handles]
        with tracing.active(), assumptions.noting(), assumptions.conditions.noting():
            inputs: list[Handle] = [tracing.add_input(*pair) for pair in zip(specs, examples, strict=True)]
            for at, original in enumerate(same_as):
                inputs[at] = inputs[original] if original >= 0 else arguments.handles[at]
            args, kwargs = arguments.with_values(
                [kind(x) for x, (_, kind) in zip(inputs, arguments.places, strict=True)]
            )
            kinds = {kind for _, kind in arguments.places}
            call = call_as_given if kinds <= {Tensor} else call_followed
            note_models_named_by(self.python_function)
            models = ModelChanges(self._name, (args, kwargs))
            result = call(self.python_function, args, kwargs)
            models.require_kept(result)
            leaves, results = pick(result, _is_computed)
            if Tensor not in kinds and kinds - {ScalarStandIn}:
                # This is NumPy's code, in which `float(x)` has 64 bits.
                leaves = list(map(at_full_width, leaves))
            function = tracing.finalize([to_handle(leaf) for leaf in leaves])
        note_arrays_named_by(self.python_function, assumptions.conditions)
        assumptions.settle(function)
        weak = [at for at, leaf in enumerate(leaves) if is_weak(leaf)]
        run = step_in_place(function) or function.call_unchecked
        return _Trace(function, results, weak, tracing.watches_tensors, bool(tracing.created_cells), assumptions, run)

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


if TYPE_CHECKING:
    Compiled: TypeAlias = Function[P, R, Callable[P, Any]]


def closed_graph(
    function: Function[Any, Any, Any], ctx: AbstractContext, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Graph, list[Handle], _Trace]:
    """The graph for this call with all its shapes known, all its inputs, and the trace that it is of."""
    arguments = function._arguments(ctx, args, kwargs)
    trace = function._find(ctx, arguments)
    graph, inputs = trace.function.graph, [*arguments.handles, *trace.function.closure(ctx)]
    return graph if graph.is_known else ctx.trace(graph.replay, [x.spec for x in inputs]).graph, inputs, trace


def run_functions_eagerly(run_eagerly: bool) -> None:
    """While `run_eagerly` holds, every `ua.function`, in any thread, just runs its Python. It is for debugging.

    >>> ua.run_functions_eagerly(True)
    >>> ua.function(lambda x: x.item())(ua.asarray(2.0))
    2.0
    >>> ua.run_functions_eagerly(False)
    """
    global _runs_eagerly
    _runs_eagerly = bool(run_eagerly)
