"""The tracing backend: records ops into a graph, which is lowered by the same kernels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from unified_api.backends.compiler.executable import jax_traces
from unified_api.backends.compiler.signatures import KernelSignature, signature_of
from unified_api.core import dtypes
from unified_api.core.cell import FAILURE, StateCell, failure_code
from unified_api.core.conditions import note_capture
from unified_api.core.context import AbstractContext, AbstractTracingContext, ContextWrapper, current_context
from unified_api.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    TracedValueError,
    UnknownShapeError,
)
from unified_api.core.foreign import ForeignHandle
from unified_api.core.function import AbstractFunction, GraphFunction
from unified_api.core.graph import Node, make_graph, needed_nodes
from unified_api.core.handle import AbstractTensorHandle, Handle, Literal, NDArray
from unified_api.core.op import IDENTITY, STOP_GRADIENT, FrozenArray, Op, op_of
from unified_api.core.operation import AbstractOperation
from unified_api.core.overwrites import Mark, overwrites_of
from unified_api.core.signals import is_in_signal_handler
from unified_api.core.source_lines import user_line
from unified_api.core.spec import Spec, partial_shape, spec_of


class TracedHandle(ForeignHandle):
    """Stands for a value of a function that is being traced."""

    __slots__ = ("trace", "slot", "origin", "known", "cell")
    is_concrete = False

    def __init__(self, spec: Spec, trace: TracingContext, slot: int) -> None:
        super().__init__(spec)
        self.trace = trace
        self.slot = slot
        # The slot of the value that this is a copy of, or its own.
        self.origin = slot
        # For a constant, its value: enough to check indices and to fold attributes.
        self.known: Handle | None = None
        # For a read of a variable, its cell.
        self.cell: StateCell | None = None

    def numpy(self) -> NDArray:
        if self.known is not None:
            return self.known.numpy()
        if self.cell is not None and is_in_signal_handler():
            return self.trace.root().read(self.cell).numpy()
        self.trace.require_open(self)
        raise TracedValueError(
            f"This {self.spec} is traced by {self.trace.name!r}, so it has no value yet and Python cannot "
            "branch on it or convert it. Use ua.cond, ua.where or ua.while_loop for control flow and ua.print "
            "to see it; if it comes from an argument, name that in static_argnames."
        )

    def native(self) -> Any:
        self.trace.require_open(self)
        raise TracedValueError(
            f"This {self.spec} is traced by {self.trace.name!r}, so it has no JAX array. "
            "Call JAX code through ua.from_jax."
        )

    def run_op(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        self.trace.require_open(self)
        raise TracedValueError(
            f"{op.type} got a {self.spec} that is traced by {self.trace.name!r}, outside that trace; "
            "run the op in the tracing context."
        )


class TracingContext(AbstractTracingContext):
    """Records ops, then `finalize` makes a function of them.

    Tensors from outside are captured, and state cells become extra inputs and outputs.
    """

    def __init__(self, name: str, *, parent: AbstractContext | None = None, embeds_scalars: bool = True) -> None:
        super().__init__()
        self.name = name
        self._parent = (parent or current_context()).base()
        # An embedded scalar can be folded by XLA; a captured one can change without a new compilation.
        self._embeds_scalars = embeds_scalars
        self._is_open = True
        self._slot_numbers = itertools.count()
        self._nodes: list[Node] = []
        self._node_names: dict[Node, str] = {}
        self._name_counts: dict[str, int] = {}
        self.name_hint: str | None = None
        self._parameters: list[TracedHandle] = []
        self._captures: dict[int, tuple[Handle, TracedHandle]] = {}
        self._scalars: dict[FrozenArray, TracedHandle] = {}
        self._first_reads: dict[StateCell, TracedHandle] = {}
        self._written: dict[StateCell, Handle] = {}
        # The arguments of the call that is being traced, by slot; a new variable's value may need them.
        self._examples: dict[int, Handle] = {}
        self.watches_tensors = False
        self.created_cells: list[StateCell] = []
        # What `h += u` has left on variables; see core/overwrites.py.
        self.marks: dict[StateCell, Mark] = {}
        # The tests of values that the graph holds so far. None in a trace of ops that are tested elsewhere.
        self._tested: set[tuple[Any, ...]] | None = None
        if parent is None:
            self.test_values()

    @property
    def tests_values(self) -> bool:
        return self._tested is not None

    def test_values(self) -> None:
        """Makes the function fail where an op would raise without a trace, as for an index out of range.

        That is for a user's code. Inside a JAX transform only a host callback could raise, and `jax.export` takes none.
        """
        if not is_inside_jax():
            self._tested = set()

    def __repr__(self) -> str:
        return f"TracingContext({self.name!r})"

    def require_open(self, handle: Handle | None = None) -> None:
        if self._is_open:
            return
        if handle is None:
            raise FailedPreconditionError(f"The trace {self.name!r} has ended; start a new TracingContext.")
        raise TracedValueError(
            f"This {handle.spec} was traced by {self.name!r} and is used after that trace has ended. "
            "Return it from the function, or keep it in a ua.Variable."
        )

    def close(self) -> None:
        self._is_open = False

    def add_parameter(self, dtype: Any, shape: Any = None) -> Handle:
        """Adds a parameter. With no shape its rank is unknown; a size of None or -1 is unknown too."""
        return self.add_input(spec_of(partial_shape(shape), dtypes.as_dtype(dtype)))

    def add_input(self, spec: Spec, example: Handle | None = None) -> Handle:
        self.require_open()
        handle = self._new_handle(spec)
        self._parameters.append(handle)
        if example is not None:
            self._examples[handle.slot] = example
        return handle

    def _new_handle(self, spec: Spec) -> TracedHandle:
        return TracedHandle(spec, self, next(self._slot_numbers))

    def _own(self, handle: Handle) -> TracedHandle:
        """The handle as a value of this trace."""
        if type(handle) is TracedHandle:
            if handle.trace is self:
                return handle
            handle.trace.require_open(handle)
        elif not isinstance(handle, AbstractTensorHandle):
            raise InvalidTypeError(f"A trace deals in handles; got {handle!r}. Pass tensor.handle.")
        elif type(handle) is Literal and self._embeds_scalars:
            value = FrozenArray(handle.host)
            if value not in self._scalars:
                (self._scalars[value],) = self._record(op_of("Const", value=value), ())
                self._scalars[value].known = handle
            return self._scalars[value]
        if handle.id not in self._captures:
            note_capture(handle)
            inner = self._new_handle(handle.spec)
            inner.known = handle if handle.is_concrete and handle.is_readable else getattr(handle, "known", None)
            self._captures[handle.id] = (handle, inner)
        return self._captures[handle.id][1]

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        self.require_open()
        hint, self.name_hint = self.name_hint, None
        if op.type == "Deferred" and all(handle.spec.is_known for handle in inputs):
            expanded: Sequence[Handle] = op.attrs["expand"](self, inputs)
            return expanded
        return self._record(op, [self._own(handle) for handle in inputs], hint)

    def _record(self, op: Op, inputs: Sequence[TracedHandle], name: str | None = None) -> list[TracedHandle]:
        signature = signature_of(op, [handle.spec for handle in inputs])
        if signature.checked:
            signature.check_values(inputs, lambda handle: handle.known is not None)
            self._test_at_run_time(signature, inputs)
        elif op.type == "Require" and self._tested is not None:
            self._tested.add((op.attrs.get("holds"), *[x.origin for x in inputs[1:]]))
        outputs = [self._new_handle(spec) for spec in signature.output_specs]
        for output, position in zip(outputs, signature.forwards or (), strict=False):
            source = inputs[position]
            output.origin, output.known, output.cell = source.origin, source.known, source.cell
        node = Node(signature, tuple([x.slot for x in inputs]), tuple([y.slot for y in outputs]))
        self._nodes.append(node)
        self._node_names[node] = self._unique(name or op.type)
        return outputs

    def _test_at_run_time(self, signature: KernelSignature, inputs: Sequence[TracedHandle]) -> None:
        """Each test is made once: a gradient, or a second table, often uses the same indices."""
        if self._tested is None:
            return
        was_checked = all(inputs[at].known is not None for at in signature.checked)
        for positions, holds, error, message in signature.kernel.requires(*signature.input_specs, **signature.op.attrs):
            operands = [inputs[at] for at in positions]
            if (was_checked and len(operands) == 1) or (holds, *[x.origin for x in operands]) in self._tested:
                continue
            code = failure_code(error, f"{message} This was found in compiled code, at {user_line()}.")
            failure = self._own(self.read(FAILURE))
            (self._written[FAILURE],) = self._record(op_of("Require", code=code, holds=holds), [failure, *operands])

    def _unique(self, wanted: str) -> str:
        name = wanted
        while name in self._name_counts:
            self._name_counts[wanted] += 1
            name = f"{wanted}_{self._name_counts[wanted]}"
        self._name_counts[name] = 0
        return name

    def is_native(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def adopt(self, array: Any) -> Handle:
        is_scalar = type(array) is np.ndarray and array.ndim == 0
        return self.run(IDENTITY, [Literal(array) if is_scalar else self.root().adopt(array)])[0]

    def root(self) -> AbstractContext:
        return self._parent.root()

    def initialize(self, cell: StateCell, value: Handle) -> None:
        self.created_cells.append(cell)
        self._parent.initialize(cell, self._evaluate_outside(self._own(value)))

    def _evaluate_outside(self, handle: TracedHandle) -> Handle:
        """Computes a value of this trace in the parent context, from the arguments of the traced call."""
        nodes, used = needed_nodes(self._nodes, [handle.slot], keep_effects=False)
        if any(x.slot in used and x.slot not in self._examples for x in self._parameters):
            raise FailedPreconditionError(
                f"A variable made inside {self.name!r} starts from a parameter of that trace, which has no "
                "value yet. Make the variable outside, and assign to it inside."
            )
        values = {**self._examples, **{inner.slot: outer for outer, inner in self._captures.values()}}
        values.update({x.slot: self._parent.read(cell) for cell, x in self._first_reads.items() if x.slot in used})
        for signature, inputs, outputs in nodes:
            values.update(zip(outputs, self._parent.run(signature.op, [values[s] for s in inputs]), strict=True))
        return values[handle.slot]

    def read(self, cell: StateCell) -> Handle:
        self.require_open()
        if cell not in self._first_reads:
            first = self._new_handle(cell.spec)
            first.cell = cell
            self._first_reads.setdefault(cell, first)
        return self._written.get(cell) or self._first_reads[cell]

    def assign(self, cell: StateCell, value: Handle) -> None:
        if cell.value is None:
            # A written cell is an input too, so it needs some value until the function has run.
            self.root().assign(cell, self.root().constant(np.zeros(cell.spec.shape, cell.spec.dtype)))
        self.read(cell)
        # To a tape around the call, a later read is one more read of the variable, not a use of `value`.
        (written,) = self._record(op_of("ReadAfterAssign"), [self._own(value), self._first_reads[cell]])
        written.cell = cell
        self._written[cell] = written

    def note_watch(self) -> None:
        """Notes that a tape watches a tensor here, so that it matters which arguments are the same tensor."""
        self.watches_tensors = True
        if isinstance(self._parent, TracingContext):
            self._parent.note_watch()

    def note_escape(self, handle: Handle) -> None:
        note_capture(handle)

    def can_update(self, handle: Handle) -> bool:
        return type(handle) is TracedHandle and handle.trace is self and handle not in self._parameters

    def new_trace(self, name: str) -> AbstractTracingContext:
        return TracingContext(name, parent=self, embeds_scalars=self._embeds_scalars)

    def find_function(self, name: str) -> AbstractFunction | None:
        return super().find_function(name) or self._parent.find_function(name)

    def without_tapes(self) -> AbstractContext:
        return _UnrecordedTrace(self)

    def list_devices(self) -> list[Any]:
        return self._parent.list_devices()

    def create_operation(self) -> AbstractOperation:
        return TracingOperation(self)

    def finalize(self, outputs: Sequence[Handle]) -> GraphFunction:
        self.require_open()
        # A failure comes first, so that it is raised before any variable has changed.
        writes = sorted(self._written, key=lambda cell: cell is not FAILURE)
        results = [self._own(handle).slot for handle in (*outputs, *[self._written[cell] for cell in writes])]
        nodes, used = needed_nodes(self._nodes, results)
        captures = [(outer, inner) for outer, inner in self._captures.values() if inner.slot in used]
        inputs = [*self._parameters, *[inner for _, inner in captures], *self._first_reads.values()]
        graph = make_graph([(handle.slot, handle.spec) for handle in inputs], nodes, results)
        names = [self._node_names[node] for node in nodes]
        outer, reads = [x for x, _ in captures], list(self._first_reads)
        meanings = zip([x.slot for x in inputs], [*range(len(self._parameters)), *outer, *reads], strict=True)
        overwrites = overwrites_of(self.marks, self._nodes, dict(meanings))
        function = GraphFunction(self.name, graph, outer, reads, writes, names, overwrites)
        self.close()
        # A traced tensor that someone kept must not keep the whole trace, and what it captured, alive.
        for table in (self._nodes, self._node_names, self._captures, self._examples, self._written, self.marks):
            table.clear()
        return function


def is_inside_jax() -> bool:
    return jax_traces.top(()) is not jax_traces.outside


class _UnrecordedTrace(ContextWrapper):
    """Traces ops so that a tape around a later call does not see through them either."""

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        return [self.parent.run(STOP_GRADIENT, [y])[0] if y.spec.is_inexact else y for y in outputs]


class TracingOperation(AbstractOperation):
    """Becomes one node of a graph, so it is named once and executed once."""

    context: TracingContext

    def __init__(self, context: TracingContext) -> None:
        super().__init__(context)
        self._name: str | None = None
        self._has_run = False

    def reset(self, op_type: str) -> None:
        self._require_unnamed()
        super().reset(op_type)
        self._has_run = False

    def set_op_name(self, name: str) -> None:
        self.started()
        self._require_unnamed()
        self._name = name

    def _require_unnamed(self) -> None:
        if self._name is not None:
            raise FailedPreconditionError(f"The operation is named {self._name!r} already; create a new one.")

    @contextmanager
    def executing(self) -> Iterator[None]:
        if self._has_run:
            raise InvalidArgumentError("The operation is in the graph already; create a new one.")
        self.context.name_hint = self._name
        try:
            yield
        finally:
            self.context.name_hint = None
        self._has_run = True


def infer_shapes(
    op_type: str, input_shapes: Sequence[Any], constants: Any = None, **attrs: Any
) -> list[tuple[int | None, ...] | None]:
    """The output shapes of the op `op_type` with these `attrs`, from what is known of its `input_shapes`.

    In a shape, None is an unknown size; None in place of a shape is an unknown rank. `constants` gives the
    values of some inputs, as a dict by position or as a list with None for the others.

    >>> ua.infer_shapes("MatMul", [(3, 2), None])
    [(3, None)]
    """
    known = constants if isinstance(constants, dict) else dict(enumerate(constants or ()))
    count = max(len(input_shapes), max(known, default=-1) + 1)
    shapes = [*input_shapes, *[None] * (count - len(input_shapes))]
    first_error: Exception | None = None
    # No dtypes are given, so take the first that the op accepts.
    for choice in itertools.islice(itertools.product(_DTYPES_TRIED, repeat=count), 256):
        tracing = TracingContext("infer_shapes")
        inputs = [
            tracing.add_parameter(dtype, shape) if known.get(at) is None else tracing.constant(known[at])
            for at, (dtype, shape) in enumerate(zip(choice, shapes, strict=True))
        ]
        try:
            return [output.shape for output in tracing.execute(op_type, inputs, **attrs)]
        except TracedValueError:
            return [None]  # the shape is the value of an input that was not given
        except (InvalidTypeError, UnknownShapeError) as error:
            first_error = first_error or error
    assert first_error is not None
    raise first_error


_DTYPES_TRIED = (dtypes.float32, dtypes.int32, dtypes.bool_, dtypes.complex64)
