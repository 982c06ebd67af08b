"""The abstract context, its wrappers, and the current context."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from unified_api.core import dtypes
from unified_api.core.backend import backend
from unified_api.core.cell import FAILURE, UPDATING, StateCell, raise_failure, set_values
from unified_api.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    bad_type,
)
from unified_api.core.function import AbstractFunction, GraphFunction
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, Op
from unified_api.core.operation import AbstractOperation
from unified_api.core.scopes import Choice
from unified_api.core.spec import Spec
from unified_api.core.upstream import execute_by_name

Model = Callable[["AbstractContext", Sequence[Handle]], Sequence[Handle]]


class _UnknownFunctionError(NotFoundError, InvalidArgumentError):
    """Upstream reports it as either, by the kind of context."""


class Interpreter(Protocol):
    """Computes with a backend's own arrays, which mean nothing to its caller. A *flow* is a gradient in any form."""

    def array_of(self, handle: Handle, /) -> Any: ...

    def array(self, flow: Any, /) -> Any: ...

    def handle(self, flow: Any, /) -> Any:
        """None stays None."""

    def as_flows(self, gradients: Any, /) -> Sequence[Any]:
        """For a list of handles and None that the caller lets go of."""

    def add(self, x: Any, y: Any, /) -> Any:
        """The sum of two flows, which it may use up. None if they are better added as handles."""

    def window_step(
        self, op: Op, specs: Sequence[Spec], starts: Sequence[Handle], flow: Any, /
    ) -> Sequence[Any] | None:
        """The backward step of a read or a write of a window, which may use the flow up. None leaves it to the rule."""

    def function(self, model: Any, examples: Sequence[Handle]) -> tuple[Any, bool]:
        """`model(ctx, handles)` as a function of arrays like these, and whether it takes others of their families too.

        The model must run the same ops whatever the values. Its results may include None.
        """

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """The functions must be called inside this."""


class AbstractContext(ABC):
    """Runs ops on handles. A new backend needs only `run` and `adopt`."""

    # Whether ops are being recorded for later rather than computed.
    is_tracing = False
    # Whether the backend runs traced graphs well, so that it pays to trace what recurs.
    compiles = False
    # Whether `enqueue` of a graph is cheaper than running its ops one by one.
    fuses = False

    def __init__(self) -> None:
        self._functions: dict[str, AbstractFunction] = {}

    @abstractmethod
    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """Runs one op. Every output is a new handle. An input may be a `Literal`."""

    @abstractmethod
    def adopt(self, array: Any) -> Handle:
        """A new handle for an array that will not change: a private NumPy one, or the backend's own."""

    def is_native(self, value: Any) -> bool:
        """Whether `value` is the backend's own, immutable, kind of array."""
        return False

    def constant(self, value: Any, dtype: Any = None) -> Handle:
        """A handle for a number, a nested list or an array. A NumPy array is copied."""
        dtype = None if dtype is None else dtypes.as_dtype(dtype)
        if not self.is_native(value):
            return self.adopt(dtypes.to_numpy(value, dtype))
        handle = self.adopt(value)
        return handle if dtype is None or dtype == handle.dtype else self.execute("Cast", [handle], dtype=dtype)[0]

    def borrow(self, array: Any) -> Handle:
        """`constant`, for a backend's array that a call uses at once and does not keep. It is never copied."""
        return self.constant(array)

    def execute(self, op_type: str, inputs: Sequence[Handle] = (), /, **attrs: Any) -> Sequence[Handle]:
        """Runs an op, or a registered function, by its name."""
        return execute_by_name(self, op_type, inputs, attrs)

    def create_operation(self) -> AbstractOperation:
        return AbstractOperation(self)

    def list_devices(self) -> list[Any]:
        return []

    def sync(self) -> None:  # noqa: B027
        """Runs whatever is queued, and waits for it."""

    # State

    def initialize(self, cell: StateCell, value: Handle) -> None:
        """Gives a new cell its first value, now, even inside a trace."""
        self.assign(cell, value)

    def read(self, cell: StateCell) -> Handle:
        """The cell's value. The handle may be shared with other reads: copy it before giving it out."""
        if cell.value is None:
            raise FailedPreconditionError(f"The {cell} is read while it has no value; assign to it first.")
        return cell.value

    def assign(self, cell: StateCell, value: Handle) -> None:
        if cell is FAILURE:
            raise_failure(int(value.numpy()))
        else:
            # A new identity is what cuts the gradient.
            (cell.value,) = self.run(IDENTITY, (value,))

    def assign_all(self, cells: Sequence[StateCell], values: Sequence[Handle]) -> None:
        """Assigns several cells as one commit: after an error or an interrupt, all have changed or none."""
        held = [cell.value for cell in cells]
        try:
            for cell, value in zip(cells, values, strict=True):
                self.assign(cell, value)
        except BaseException:
            set_values(cells, held)
            raise

    def update(self, cell: StateCell, op: Op, operand: Handle) -> None:
        """Gives the cell the value `op(cell, operand)`, which has its spec. No other thread's update is lost."""
        UPDATING.run(self._update, cell, op, operand)

    def _update(self, cell: StateCell, op: Op, operand: Handle) -> None:
        self.assign(cell, self.run(op, (self.read(cell), operand))[0])

    def can_update(self, handle: Handle) -> bool:
        """Whether `x[i] = v` on this value would be seen by everyone who holds the tensor."""
        return True

    # Functions

    def new_trace(self, name: str) -> AbstractTracingContext:
        """A tracing context whose function can be called here."""
        default: AbstractContext = backend.default_context
        return default.new_trace(name)

    def trace(self, model: Model, specs: Sequence[Spec], name: str = "body") -> GraphFunction:
        """Traces `model(ctx, parameters) -> outputs`, with `ctx` as the current context."""
        tracing = self.new_trace(name)
        with tracing.active():
            return tracing.finalize(model(tracing, [tracing.add_input(spec) for spec in specs]))

    def call(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """Runs a graph: as one program if the context can, else op by op."""
        return graph.replay(self, inputs)

    def enqueue(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """Like `call`, but free to be fused with the ops around it."""
        return self.call(graph, inputs)

    def interpreter(self, values: Iterable[Any]) -> Interpreter | None:
        """A faster way than handles to run small graphs, if there is one for the handles among these values."""
        return None

    def recurs(self, key: tuple[Any, ...]) -> bool:
        """Counts `key` as a part of the present step, and says whether that step comes back enough to compile."""
        return False

    def are_finite(self, handles: Sequence[Handle]) -> bool:
        """Whether these values are seen to hold no NaN or infinity. False if that cannot be seen, or only at a cost."""
        return False

    def start_step(self) -> None:  # noqa: B027
        """A hint that a step of the user's loop begins: a place that recurs, so a good one to cut a queue."""

    def register_function(self, function: AbstractFunction) -> None:
        name = function.op_def.name
        if name in self._functions:
            raise AlreadyExistsError(f"A function named {name!r} is registered; remove it, or use another name.")
        self._functions[name] = function

    def remove_function(self, name: str) -> None:
        if self._functions.pop(name, None) is None:
            raise _UnknownFunctionError(f"No function is named {name!r}; registered: {sorted(self._functions)}.")

    def find_function(self, name: str) -> AbstractFunction | None:
        return self._functions.get(name)

    # Tapes

    def without_tapes(self) -> AbstractContext:
        """A context that runs ops as this one does, unseen by any tape."""
        return self

    def is_recording(self, handle: Handle) -> bool:
        """Whether a tape would record an op on this handle."""
        return False

    def note_escape(self, handle: Handle) -> None:  # noqa: B027
        """Tells the tapes that the value was read out, so that they can explain a missing gradient."""

    def base(self) -> AbstractContext:
        """The backend under all wrappers."""
        return self

    def root(self) -> AbstractContext:
        """The backend outside all wrappers and traces: where values are computed."""
        base = self.base()
        return self if base is self else base.root()

    def rebased(self, base: AbstractContext) -> AbstractContext:
        """The same wrappers over another backend."""
        return base


class AbstractTracingContext(AbstractContext):
    """Records ops into a function."""

    is_tracing = True

    @abstractmethod
    def add_input(self, spec: Spec) -> Handle:
        """Adds a parameter."""

    @abstractmethod
    def finalize(self, outputs: Sequence[Handle]) -> GraphFunction:
        """Ends the trace."""

    @abstractmethod
    def close(self) -> None:
        """Makes every later use of this trace, or of one of its tensors, an error."""

    def active(self) -> Choice[AbstractContext]:
        """Makes this the current context for a block, and closes it however the block ends."""
        return _ActiveTrace(chosen_context, self)


class _ActiveTrace(Choice[Any]):
    def _close(self) -> bool:
        self._value.close()
        return super()._close()


class ContextWrapper(AbstractContext):
    """Passes everything on to `parent`. A subclass overrides what it wants to see; graphs are replayed."""

    def __init__(self, parent: AbstractContext) -> None:
        self.parent = parent
        self.is_tracing = parent.is_tracing
        self._functions = parent._functions

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return self.parent.run(op, inputs)

    def adopt(self, array: Any) -> Handle:
        return self.parent.adopt(array)

    def is_native(self, value: Any) -> bool:
        return self.parent.is_native(value)

    def list_devices(self) -> list[Any]:
        return self.parent.list_devices()

    def sync(self) -> None:
        self.parent.sync()

    def initialize(self, cell: StateCell, value: Handle) -> None:
        self.parent.initialize(cell, value)

    def read(self, cell: StateCell) -> Handle:
        return self.parent.read(cell)

    def assign(self, cell: StateCell, value: Handle) -> None:
        self.parent.assign(cell, value)

    def can_update(self, handle: Handle) -> bool:
        return self.parent.can_update(handle)

    def new_trace(self, name: str) -> AbstractTracingContext:
        return self.parent.new_trace(name)

    def find_function(self, name: str) -> AbstractFunction | None:
        return self.parent.find_function(name)

    def without_tapes(self) -> AbstractContext:
        return self.parent.without_tapes()

    def is_recording(self, handle: Handle) -> bool:
        return self.parent.is_recording(handle)

    def note_escape(self, handle: Handle) -> None:
        self.parent.note_escape(handle)

    def base(self) -> AbstractContext:
        return self.parent.base()

    def rebased(self, base: AbstractContext) -> AbstractContext:
        moved = copy.copy(self)
        moved.parent = self.parent.rebased(base)
        return moved


chosen_context: ContextVar[AbstractContext | None] = ContextVar("context", default=None)


def current_context() -> AbstractContext:
    """The context in which array functions run: the innermost one chosen, or the default immediate one.

    >>> ua.current_context()
    ImmediateContext(fuse=True)
    """
    return chosen_context.get() or backend.default_context


def use_context(ctx: AbstractContext) -> Choice[AbstractContext]:
    """Runs the block's array functions in `ctx`. The choice holds for this thread only.

    >>> with ua.use_context(ua.ImmediateContext(fuse=False)):
    ...     print(ua.current_context())
    ImmediateContext(fuse=False)
    """
    if not isinstance(ctx, AbstractContext):
        raise bad_type(f"expected a context, such as ua.ImmediateContext(); got {ctx!r}.")
    return Choice(chosen_context, ctx)


class Wrapping(Choice[Any]):
    """`with Wrapping(wrap):` runs a block in `wrap(current_context())`, made anew if a block around it ends first."""

    def __init__(self, wrap: Callable[[AbstractContext], AbstractContext]) -> None:
        self._variable, self._value = chosen_context, wrap

    def _inside(self, outside: AbstractContext | None) -> Any:
        return self._value(outside or backend.default_context)
