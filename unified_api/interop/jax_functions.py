"""`ua.from_jax`: a JAX function of pytrees as a function of tensors."""

from __future__ import annotations

import functools
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jax.tree_util import all_leaves

from unified_api.backends.jax_interop.bridge import Source
from unified_api.backends.jax_interop.jaxprs import abstract, make_closed
from unified_api.compiling.call_signature import static_key
from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.closed_over import note_arrays_named_by
from unified_api.core.conditions import Conditions, note_capture
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.errors import FailedPreconditionError, bad_type
from unified_api.core.handle import Handle, literal
from unified_api.core.op import Op
from unified_api.core.overwrites import read_with_mark
from unified_api.core.signals import is_in_signal_handler
from unified_api.core.spec import Spec, spec_of
from unified_api.interop.forwarding import forwarded_inputs
from unified_api.interop.jax_arguments import (
    NARROWER,
    explicit_sharding,
    is_weak,
    may_fit_32_bits,
    narrowed,
    operands,
    result_type,
)
from unified_api.interop.jax_import.autocasting import replay_narrowed, wide_argument
from unified_api.interop.jax_import.custom_rules import needs_a_live_trace
from unified_api.interop.jax_import.whole import Imported, import_whole, inputs_closed_over, opaque_parts, rules_in
from unified_api.ops.autocasting import active_casts, without_autocast
from unified_api.ops.convert import as_tensor
from unified_api.ops.foreign_arrays import is_foreign_array, plain_array
from unified_api.ops.tensor import Tensor, WeakTensor, boxes
from unified_api.ops.variable import Variable, cell_of
from unified_api.pytrees.flax_objects import is_model, note_models_named_by
from unified_api.pytrees.model_changes import ModelChanges, draw_counters
from unified_api.pytrees.trees import Skeleton, is_array, pick, tree_leaves, tree_map, unwrap


def from_jax(fn: Callable[..., Any], *, opaque: bool = False) -> ImportedFunction:
    """A JAX function of pytrees as a function of tensors, made of our own ops, which a tape sees one by one.

    `fn` is traced once per signature. Ints, bools and other leaves that are not arrays are static, and arrays that
    it closes over are constant. `fn` may be a model, or a method of one, whose variables are then inputs too. With
    `opaque`, the whole is one op that JAX differentiates.

    >>> root = ua.from_jax(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0).sum())
    >>> ua.grad(root)(ua.asarray([-1.0, 4.0])).tolist()  # jax.grad gives [nan, 0.25]
    [0.0, 0.25]
    """
    if not callable(fn):
        raise bad_type(f"expected a JAX function; got a {type(fn).__name__}. For an array, use ua.asarray.")
    return ImportedFunction(fn, opaque)


class _Trace(NamedTuple):
    """The graph takes the arrays, the floats that change, the values of `cells`, and its constants."""

    imported: Imported
    cells: Sequence[StateCell]
    results: Skeleton
    # The arrays that are a model's state and get the last outputs as new values; and whether the model is returned.
    # None is for an output that turned out to be the array itself.
    changed: Sequence[tuple[int, bool] | None]
    is_wide: bool
    gives_weak: bool
    conditions: Conditions
    # The changed arrays that count the draws of an `nnx.Rngs`.
    counters: Sequence[int | None]

    @property
    def layout(self) -> Any:
        return self.results.key(repr), self.imported.graph.output_specs


_OWN_TYPES = frozenset({Tensor, Variable})


class _Call:
    """The arguments of one call, flattened."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.leaves, self.skeleton = pick((args, kwargs), _is_array_or_float)
        if active_casts() is not None:
            self.leaves = list(map(wide_argument, self.leaves))
        self.floats = {at: leaf for at, leaf in enumerate(self.leaves) if type(leaf) is float}
        self.arrays = [leaf for leaf in self.leaves if type(leaf) is not float] if self.floats else self.leaves
        if not _OWN_TYPES.issuperset(map(type, self.arrays)):
            self.arrays = [as_tensor(x) if is_foreign_array(x) else x for x in self.arrays]
        self.handles = operands(self.arrays)
        self.specs = [x.spec for x in self.handles]
        self.key = (
            self.skeleton.key(static_key),
            tuple(self.floats),
            dtypes.default_float(),
            jax.enable_x64.value,
            jax.default_matmul_precision.value,
            jax.sharding.get_abstract_mesh(),
            *self.specs,
            *map(type, self.arrays),
            *map(is_weak, self.arrays),
        )

    @functools.cached_property
    def shardings(self) -> list[Any]:
        """Asking runs what is queued."""
        return list(map(explicit_sharding, self.handles))

    def long_integers(self) -> list[int]:
        return [at for at, spec in enumerate(self.specs) if spec.dtype in NARROWER]


def _is_array_or_float(leaf: Any) -> bool:
    return is_array(leaf) or type(leaf) is float


@dataclass
class _Traces:
    """The traces for one signature. A Python float is static until it is seen to change."""

    first_floats: dict[int, float]
    # The positions of the integers that go in as 32 bits, so long as their values fit.
    narrowed: list[int]
    # The floats that are inputs, and those whose values the function needs.
    changing: list[int] = field(default_factory=list)
    needed: set[int] = field(default_factory=set)
    # Whether the function needs to know how its arguments are spread, as `shard_map` does.
    needs_shardings: bool = False
    known: Cache[_Trace] = field(default_factory=lambda: Cache(64))
    layouts: dict[bool, Any] = field(default_factory=dict)

    def key(self, call: _Call, is_narrowed: bool) -> Any:
        floats = [None if at in self.changing else repr(x) for at, x in call.floats.items()]
        return is_narrowed, *floats, *(call.shardings if self.needs_shardings else ())


# By function, so that `ua.from_jax(f)(x)` in a loop traces once.
_by_function: weakref.WeakKeyDictionary[Any, Cache[_Traces]] = weakref.WeakKeyDictionary()


class ImportedFunction:
    """What `ua.from_jax` gives. Call it as the JAX function, with tensors or variables for arrays."""

    def __init__(self, fn: Callable[..., Any], opaque: bool) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.jax_function, self.is_opaque = fn, opaque
        self._name: str = getattr(fn, "__name__", type(fn).__name__)
        fn, self._model = _unbound(fn)
        self._function = fn
        try:
            self._signatures = _by_function.get(fn) or _by_function.setdefault(fn, Cache(256))
        except TypeError:
            self._signatures = Cache(256)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, and is pickled by that.
        if getattr(sys.modules.get(self.__module__), self._name, None) is self:
            return self._name
        return ImportedFunction, (self.jax_function, self.is_opaque)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        ctx, call = current_context(), _Call(self._model + args, kwargs)
        trace, inputs = self._find(call)
        if trace.conditions:
            trace.conditions.pass_on()
        graph = trace.imported.graph
        inputs += [*[read_with_mark(ctx, cell) for cell in trace.cells], *trace.imported.constants]
        if (casts := active_casts()) is not None:
            outputs: Sequence[Handle] = replay_narrowed(graph, inputs, casts, len(graph.outputs) - len(trace.changed))
        else:
            outputs = ctx.enqueue(graph, inputs) if ctx.base() is ctx else graph.replay(ctx, inputs)
        if trace.changed:
            count = len(outputs) - len(trace.changed)
            self._keep_state(call, trace, outputs[count:])
            outputs = outputs[:count]
        if trace.gives_weak:
            return trace.results.fill([(WeakTensor if y.spec.is_inexact else Tensor)(y) for y in outputs])
        return trace.results.fill(boxes(outputs))

    def opaque_parts(self, /, *args: Any, **kwargs: Any) -> list[str]:
        """What JAX differentiates for us in a call with these `args` and `kwargs`, each with its file and line.

        >>> ua.from_jax(jnp.tanh).opaque_parts(0.5)
        []
        >>> ua.from_jax(jax.scipy.linalg.lu_factor).opaque_parts(ua.eye(2))
        ['lu']
        """
        graph, constants, _ = self._find(_Call(self._model + args, kwargs))[0].imported
        return list(dict.fromkeys(opaque_parts(graph, range(len(graph.input_specs) - len(constants)))))

    def _keep_state(self, call: _Call, trace: _Trace, values: Sequence[Handle]) -> None:
        cells, kept = [], []
        for change, value in zip(trace.changed, values, strict=True):
            if change is None:
                continue
            at, is_returned = change
            leaf = call.arrays[at]
            if isinstance(leaf, Variable) and cell_of(leaf).spec is value.spec:
                cells.append(cell_of(leaf))
                kept.append(value)
                if at in trace.counters:
                    draw_counters.add(cell_of(leaf))
            elif not is_returned:
                raise FailedPreconditionError(
                    f"{self._name} changes the state of its model (a {call.specs[at]} becomes a new {value.spec}), "
                    "and that would be lost. Pass ua.variables(model), whose variables are updated in place, or "
                    "return the model."
                )
        current_context().assign_all(cells, kept)

    def _find(self, call: _Call) -> tuple[_Trace, list[Handle]]:
        """The trace for a call, and the inputs that come from its arguments."""
        key = (self.is_opaque, call.key)
        traces = self._signatures.get(key) or self._signatures.put(key, self._first(call))
        handles = call.handles
        is_narrowed = bool(traces.narrowed) and all(may_fit_32_bits(handles[at]) for at in traces.narrowed)
        if is_narrowed:
            handles = [narrowed(x) if at in traces.narrowed else x for at, x in enumerate(handles)]
        trace = traces.known.get(traces.key(call, is_narrowed))
        if trace is None or (trace.conditions and not trace.conditions.hold()):
            trace = self._add(call, traces, is_narrowed)
        width = dtypes.float64 if trace.is_wide else dtypes.float32
        return trace, handles + [literal(call.floats[at], width) for at in traces.changing]

    def _first(self, call: _Call) -> _Traces:
        """JAX's 64-bit mode changes random draws and default dtypes, so integers alone turn it on only for a
        function that computes nothing but integers."""
        traces = _Traces(call.floats, call.long_integers())
        others = [spec for spec in call.specs if spec.dtype not in NARROWER]
        if _is_wide(others):
            traces.narrowed = []
        elif traces.narrowed and not any(spec.is_inexact for spec in others):
            try:
                imported = self._add(call, traces, False).imported
            except Exception:
                return traces  # it is tried in 32 bits, and raises there if that is not the cause
            arrays = [x.spec for x in imported.constants if x.spec.shape]
            if not any(spec.is_inexact for spec in (*arrays, *imported.graph.output_specs)):
                traces.narrowed = []
        return traces

    def _add(self, call: _Call, traces: _Traces, is_narrowed: bool) -> _Trace:
        specs = [_narrow(spec) if is_narrowed else spec for spec in call.specs]
        settled = {*traces.changing, *traces.needed}
        moved = [at for at, x in call.floats.items() if at not in settled and repr(x) != repr(traces.first_floats[at])]
        trace = None
        if moved and is_narrowed in traces.layouts:
            for group in [moved, *[[at] for at in moved if len(moved) > 1]]:
                attempt = self._with_floats_as_inputs(call, specs, traces, group)
                # A function that returns a float, or asks whether it has one, needs it too.
                if attempt is not None and attempt.layout == traces.layouts[is_narrowed]:
                    trace, traces.changing = attempt, sorted({*traces.changing, *group})
                    if group is moved:
                        break
            traces.needed.update(at for at in moved if at not in traces.changing)
        try:
            trace = trace or self._trace(call, specs, traces.changing, traces.needs_shardings)
        except Exception:
            if traces.needs_shardings or not any(call.shardings):
                raise
            traces.needs_shardings = True
            return self._add(call, traces, is_narrowed)
        traces.layouts.setdefault(is_narrowed, trace.layout)
        # What it closed over in a JAX transform around it will be gone at the next call.
        if all(constant.is_concrete for constant in trace.imported.constants):
            traces.known.put(traces.key(call, is_narrowed), trace)
        return trace

    def _with_floats_as_inputs(
        self, call: _Call, specs: Sequence[Spec], traces: _Traces, more: list[int]
    ) -> _Trace | None:
        try:
            trace = self._trace(call, specs, sorted({*traces.changing, *more}), traces.needs_shardings)
        except Exception:
            return None  # it is traced again with their values, and raises there if they are not the cause
        return trace if all(rule.is_self_contained() for rule in rules_in(trace.imported.graph)) else None

    @without_autocast
    def _trace(
        self,
        call: _Call,
        specs: Sequence[Spec],
        changing: Sequence[int],
        is_sharded: bool,
        cells: Sequence[StateCell] = (),
    ) -> _Trace:
        """Variables that the function turns out to read are made inputs, by tracing it again."""
        outer, found, conditions = current_context(), [], Conditions()
        values: dict[StateCell, Handle | None] = {}

        def flat(*traced: Any) -> list[Any]:
            rest = iter(traced)
            arrays, floats = [next(rest) for _ in specs], {**call.floats, **{at: next(rest) for at in changing}}
            values.update(zip(cells, map(outer.root().constant, rest), strict=True))
            if is_sharded:
                arrays = [jax.sharding.reshard(x, s) if s else x for x, s in zip(arrays, call.shardings, strict=True)]
            remaining = iter(arrays)
            arguments = call.skeleton.fill(
                [floats[at] if at in floats else next(remaining) for at in range(len(call.leaves))]
            )
            models, positions = ModelChanges(self._name, arguments), {id(x): at for at, x in enumerate(arrays)}
            counters = [positions.get(id(count)) for count in models.draw_counts()]
            with use_context(_InsideJax(outer, values)):
                result = self._function(*arguments[0], **arguments[1])
                leaves, results = pick(unwrap(tree_map(plain_array, result)))
                models.require_kept(result, positions)
                changes = [change for change in models.replaced_leaves(result) if id(change[0]) in positions]
                found.append(
                    (results, [(positions[id(old)], is_returned) for old, _, is_returned in changes], counters)
                )
                return [*leaves, *unwrap([new for _, new, _ in changes])]

        flat.__name__ = self._name
        is_wide = _is_wide([*specs, *[cell.spec for cell in cells]])
        number = abstract(spec_of((), dtypes.float64 if is_wide else dtypes.float32), is_weak=True)
        inputs = [abstract(spec, is_weak=is_weak(leaf)) for spec, leaf in zip(specs, call.arrays, strict=True)]
        inputs += [*[number] * len(changing), *[abstract(cell.spec) for cell in cells]]
        with conditions.noting():
            note_models_named_by(self._function)
            closed = make_closed(flat, inputs, is_wide=is_wide)
        note_arrays_named_by(self._function, conditions)
        if len(values) > len(cells):
            return self._trace(call, specs, changing, is_sharded, list(values))
        imported = import_whole(closed, self._name, is_wide=is_wide, opaque=self.is_opaque)
        if not changing and needs_a_live_trace(closed.jaxpr, imported.graph):
            # Such a rule can run only while the function does, so JAX differentiates the function itself.
            source = Source(jax.enable_x64(is_wide)(flat), inputs_closed_over(imported))
            imported = import_whole(closed, self._name, is_wide=is_wide, opaque=True, source=source)
        results, replaced, counters = found[-1]
        sources = forwarded_inputs(imported.graph)[-len(replaced) :] if replaced else []
        changed = [None if source == change[0] else change for change, source in zip(replaced, sources, strict=True)]
        gives_weak = result_type(call.arrays) is WeakTensor
        return _Trace(imported, cells, results, changed, is_wide, gives_weak, conditions, counters)


def _unbound(fn: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A model, or a method of one, as a function that takes the model first; and that model, if there is one."""
    is_method = isinstance(fn, types.MethodType)
    model = fn.__self__ if is_method else fn
    if is_model(model) or (not all_leaves([model]) and any(isinstance(x, Tensor) for x in tree_leaves(model))):
        return fn.__func__ if is_method else _call_model, (model,)
    return fn, ()


def _call_model(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    return model(*args, **kwargs)


def _narrow(spec: Spec) -> Spec:
    return spec_of(spec.shape, NARROWER.get(spec.dtype, spec.dtype))


def _is_wide(specs: Sequence[Spec]) -> bool:
    is_chosen = jax.enable_x64.value or dtypes.default_float() is dtypes.float64
    return is_chosen or any(dtypes.is_wide(spec.dtype) for spec in specs)


class _InsideJax(ContextWrapper):
    """The context while JAX traces a user's function, which may reach for variables and tensors after all."""

    def __init__(self, outer: AbstractContext, cells: dict[StateCell, Handle | None]) -> None:
        super().__init__(outer.root())
        self._outer, self._cells = outer, cells
        self._start = sys._getframe(1)

    def read(self, cell: StateCell) -> Handle:
        # What a signal handler reads in the middle of the trace is no input of the function.
        is_input = cell is not FAILURE and not is_in_signal_handler(since=self._start)
        return (is_input and self._cells.setdefault(cell, None)) or self.parent.read(cell)

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        for handle in inputs:
            self.note_escape(handle)
        return self.parent.run(op, inputs)

    def note_escape(self, handle: Handle) -> None:
        if self._outer.is_recording(handle):
            raise FailedPreconditionError(
                f"A function given to from_jax closes over a {handle.spec} that a tape is recording, and would "
                "cut its gradient. Pass it as an argument."
            )
        note_capture(handle)

    def without_tapes(self) -> AbstractContext:
        return self
