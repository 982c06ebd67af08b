"""Variables: tensors whose value lives in a state cell."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self

from unified_api.core import dtypes
from unified_api.core.cell import UPDATING, StateCell
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import UnimplementedError, bad_type, bad_value
from unified_api.core.handle import Handle
from unified_api.core.op import Op, op_of
from unified_api.core.overwrites import clear_mark, leave_mark, read_with_mark
from unified_api.core.source_lines import user_line
from unified_api.core.spec import Shape, partial_shape
from unified_api.ops.autocasting import was_narrowed
from unified_api.ops.convert import ArrayLike, as_tensor, asarray, box_type, cast, to_handle
from unified_api.ops.steering import refusal
from unified_api.ops.tensor import Tensor, box, portable_value

_variables: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
_ADD, _SUB = op_of("Add"), op_of("Sub")


class Variable(Tensor):
    """A tensor that can be assigned, with a fixed shape and dtype.

    A tape watches a trainable variable as soon as it is read, and sums the gradients of all reads. No gradient passes
    through an assignment. `w -= step` and the like assign too; a gradient that would pass through those raises.

    Args:
        initial_value: Anything array-like, or a function that gives it. It is copied.
        trainable: Whether tapes watch it and optimisers update it. None is True.
        name: Shown in errors, explanations and pictures.
        dtype: By default, that of `initial_value`.
        shape: If given, it must be that of `initial_value`, with every size known.
        constraint, variable_def: TensorFlow's, and refused unless None.
        synchronization: TensorFlow's. "ON_READ" needs `trainable` False or None; otherwise it has no effect.
        validate_shape, caching_device, import_scope, aggregation, experimental_enable_variable_lifting: TensorFlow's.
            They have no effect.

    >>> w = ua.Variable([1.0, 2.0], name="w")
    >>> with ua.GradientTape() as tape:
    ...     loss = ua.sum(w * w)
    >>> w.assign_sub(0.25 * tape.gradient(loss, w))
    Variable([0.5, 1. ], dtype=float32, name='w')
    """

    __slots__ = ("_cell",)
    __hash__ = object.__hash__

    def __init__(
        self,
        initial_value: ArrayLike,
        trainable: bool | None = True,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: None = None,
        dtype: Any = None,
        import_scope: str | None = None,
        constraint: None = None,
        synchronization: Any = None,
        aggregation: Any = None,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
    ) -> None:
        if isinstance(validate_shape, str):
            raise bad_type(f"validate_shape must be True or False; got {validate_shape!r}. Give a name as name=.")
        if constraint is not None:
            raise UnimplementedError(
                "Variable: no optimiser here applies a constraint; call w.assign(constraint(w)) after each step."
            )
        if variable_def is not None:
            raise UnimplementedError("Variable: a variable_def cannot be read; load values with ua.CheckpointReader.")
        is_per_replica = str(getattr(synchronization, "name", synchronization)).upper() == "ON_READ"
        if is_per_replica and trainable:
            raise bad_value("a variable that is synchronised ON_READ is not trained; pass trainable=False.")
        value = asarray(initial_value() if callable(initial_value) else initial_value, dtype=dtype).handle
        if shape is not None:
            _require_shape(shape, value.spec.shape)
        is_trainable = not is_per_replica if trainable is None else bool(trainable)
        self._cell = StateCell(value.spec, name=name, trainable=is_trainable)
        current_context().initialize(self._cell, value)
        _variables[self._cell.id] = self

    @property
    def handle(self) -> Handle:  # type: ignore[override]
        """A read of the variable in the current context."""
        cell = self._cell
        return read_with_mark(current_context(), cell) if cell.was_marked else current_context().read(cell)

    @property
    def name(self) -> str | None:
        """The name that it was made with."""
        return self._cell.name

    @property
    def trainable(self) -> bool:
        """Whether tapes watch it and optimisers update it. Set it to False to freeze the variable.

        >>> w = ua.Variable(1.0)
        >>> w.trainable = False
        >>> w
        Variable(1., dtype=float32, trainable=False)
        """
        return self._cell.trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._cell.trainable = bool(trainable)

    @property
    def dtype(self) -> DType:
        """The type of the elements, a NumPy dtype."""
        return self._cell.spec.dtype

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._cell.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._cell.spec.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._cell.spec.size

    def read_value(self) -> Tensor:
        """The present value, which later assignments leave alone. Gradients pass through to the variable.

        >>> ua.Variable([1.0, 2.0]).read_value()
        Tensor([1., 2.], dtype=float32)
        """
        return self.copy()

    value = read_value

    def ref(self) -> Reference:
        """A key for dicts and sets, equal only to this variable's other references. `deref()` gives the variable.

        >>> w = ua.Variable([1.0, 2.0])
        >>> {w.ref(): "weights"}[w.ref()]
        'weights'
        """
        return Reference(self)

    def assign(
        self, value: ArrayLike, use_locking: bool | None = None, name: str | None = None, read_value: bool = True
    ) -> Self:
        """Sets the variable to `value`, which has its shape and dtype, and returns the variable.

        `use_locking`, `name` and `read_value` are TensorFlow's, and have no effect.

        >>> ua.Variable([1.0, 2.0]).assign([3, 4])
        Variable([3., 4.], dtype=float32)
        """
        current_context().assign(self._cell, assignable(self, value))
        clear_mark(current_context(), self._cell)
        return self

    def assign_add(
        self, delta: ArrayLike, use_locking: bool | None = None, name: str | None = None, read_value: bool = True
    ) -> Self:
        """Adds `delta`, which broadcasts to the variable, and returns the variable. No thread's update is lost.

        `use_locking`, `name` and `read_value` are TensorFlow's, and have no effect.

        >>> ua.Variable([1.0, 2.0]).assign_add(0.5)
        Variable([1.5, 2.5], dtype=float32)
        """
        return self._update(_ADD, delta)

    def assign_sub(
        self, delta: ArrayLike, use_locking: bool | None = None, name: str | None = None, read_value: bool = True
    ) -> Self:
        """Subtracts `delta`, which broadcasts to the variable, and returns the variable. No thread's update is lost.

        `use_locking`, `name` and `read_value` are TensorFlow's, and have no effect.

        >>> ua.Variable([1.0, 2.0]).assign_sub(0.5)
        Variable([0.5, 1.5], dtype=float32)
        """
        return self._update(_SUB, delta)

    def _update(self, op: Op, delta: ArrayLike) -> Self:
        ctx, cell = current_context(), self._cell
        handle = delta.handle if type(delta) is Tensor and delta.handle.spec is cell.spec else _operand(cell, delta)
        if handle.spec is cell.spec or _stretches_to(handle.spec.shape, cell.spec.shape):
            ctx.update(cell, op, handle)
        else:
            # This raises, with the message that fits the shapes.
            assignable(self, box(ctx.run(op, (ctx.read(cell), handle))[0]))
        return self

    def _marked(self, right_side: ArrayLike, sign: str) -> Self:
        """Leaves the mark by which a gradient raises if it would pass through this statement."""
        ctx = current_context()
        if ctx.is_tracing or ctx.base() is not ctx:
            handles = _handles_in(right_side)
            if ctx.is_tracing or any(map(ctx.is_recording, handles)):
                statement, instead = (f"h {sign}= u", f"h = h {sign} u") if sign else ("h[i] = u", "h = h.at[i].set(u)")
                message = (
                    f"This gradient would pass through `{statement}` at {user_line()}, which overwrites the "
                    f"{self._cell}, and no gradient passes through that. To compute a new value, write `{instead}`; "
                    "to change the variable on purpose, use ua.stop_gradient(u), assign, assign_add or assign_sub."
                )
                leave_mark(ctx, self._cell, refusal(message), handles)
        return self

    def __setitem__(self, key: Any, value: ArrayLike, /) -> None:
        """Assigns to these elements."""
        self._change(lambda old, part: old.at[key].set(part), value, "")

    def _change(self, function: Callable[[Self, ArrayLike], Tensor], other: ArrayLike, sign: str) -> Self:
        UPDATING.run(lambda: current_context().assign(self._cell, assignable(self, function(self, other))))
        return self._marked(other, sign)

    def _promoted(self, other: ArrayLike) -> ArrayLike:
        """An array of a narrower dtype in the variable's, as an operator would have it."""
        if hasattr(other, "dtype") and box_type(other) is Tensor:
            other = as_tensor(other)
            return cast(other, dtypes.promote(other.dtype, self.dtype))
        return other

    def __iadd__(self, other: ArrayLike, /) -> Self:
        return self._update(_ADD, self._promoted(other))._marked(other, "+")

    def __isub__(self, other: ArrayLike, /) -> Self:
        return self._update(_SUB, self._promoted(other))._marked(other, "-")

    def __imul__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.mul, other, "*")

    def __itruediv__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.truediv, other, "/")

    def __ifloordiv__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.floordiv, other, "//")

    def __imod__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.mod, other, "%")

    def __ipow__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.pow, other, "**")

    def __imatmul__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.matmul, other, "@")

    def __iand__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.and_, other, "&")

    def __ior__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.or_, other, "|")

    def __ixor__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.xor, other, "^")

    def __ilshift__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.lshift, other, "<<")

    def __irshift__(self, other: ArrayLike, /) -> Self:
        return self._change(operator.rshift, other, ">>")

    def __copy__(self) -> Variable:
        return Variable(box(held_handle(self)), self.trainable, name=self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (portable_value(held_handle(self)), self.trainable, self.name)


class Reference:
    """What `Variable.ref` gives."""

    __slots__ = ("_variable",)

    def __init__(self, variable: Variable) -> None:
        self._variable = variable

    def deref(self) -> Variable:
        """The variable."""
        return self._variable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._variable is self._variable

    def __hash__(self) -> int:
        return hash(self._variable)

    def __repr__(self) -> str:
        return f"<Reference to the {cell_of(self._variable)}>"


def assignable(variable: Variable, value: ArrayLike) -> Handle:
    """`value` as a handle of the variable's spec. Raises if it does not fit."""
    cell = cell_of(variable)
    handle = _operand(cell, value)
    if handle.spec is not cell.spec:
        raise bad_value(f"the {cell} cannot take shape {handle.spec.shape}; a variable keeps its shape.")
    return handle


def _operand(cell: StateCell, value: ArrayLike) -> Handle:
    dtype = cell.spec.dtype
    if type(value) is Tensor and value.handle.spec.dtype is dtype:
        return value.handle
    if value is None:
        raise bad_type(f"the {cell} was given None. If that is a gradient, tape.explain says why.")
    # Host values have no width of their own, as operands; but a fraction does not fit an integer.
    if isinstance(value, list | tuple) or box_type(value) is not Tensor:
        found = value.dtype if hasattr(value, "dtype") else None
        kind = dtypes.scalar_kind(value) if found is None else dtypes.kind(found)
        if (dtypes.kind(to_handle(value).dtype) if kind is None else kind) <= dtypes.kind(dtype):
            return to_handle(value, dtype)
    handle = to_handle(value)
    if handle.dtype != dtype:
        if was_narrowed(handle.dtype, dtype):
            return to_handle(box(handle), dtype)
        raise bad_type(f"the {cell} cannot take {handle.dtype}; convert the value with ua.astype.")
    return handle


def _handles_in(value: Any) -> list[Handle]:
    if isinstance(value, list | tuple):
        return [handle for item in value for handle in _handles_in(item)]
    return [value.handle] if isinstance(value, Tensor) else []


def _require_shape(given: Any, own: Shape) -> None:
    try:
        shape = partial_shape(given)
    except (TypeError, ValueError):
        shape = None
    if shape is None or None in shape:
        raise UnimplementedError(f"Variable: a variable keeps its shape, so every size must be known; got {given!r}.")
    if shape != own:
        raise bad_value(f"shape is {shape}, but the initial value has shape {own}.")


def _stretches_to(shape: Shape, wanted: Shape) -> bool:
    return len(shape) <= len(wanted) and all(a in (1, b) for a, b in zip(shape[::-1], wanted[::-1], strict=False))


cell_of: Callable[[Variable], StateCell] = attrgetter("_cell")


def variable_of(cell: StateCell) -> Variable:
    """The variable of a cell; a new one if the first has been let go."""
    variable = _variables.get(cell.id)
    if variable is None:
        variable = _variables[cell.id] = object.__new__(Variable)
        variable._cell = cell
    return variable


def _restore(value: Any, trainable: bool, name: str | None) -> Variable:
    return Variable(value, trainable, name=name)


def held_handle(x: Tensor) -> Handle:
    """The handle of a tensor; of a variable, without a read that a tape would watch."""
    return current_context().base().read(cell_of(x)) if isinstance(x, Variable) else x.handle
