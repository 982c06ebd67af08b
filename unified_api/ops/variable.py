"""Variables: tensors whose value lives in a state cell."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self

import numpy as np

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.core.spec import Shape
from unified_api.ops.convert import ArrayLike, asarray, to_handle
from unified_api.ops.tensor import LooseTensor, Tensor, box, portable_value

_variables: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
_ADD, _SUB = op_of("Add"), op_of("Sub")


class Variable(Tensor):
    """A tensor that can be assigned, with a fixed shape and dtype.

    A tape watches a trainable variable as soon as it is read, and sums the gradients of all reads.
    No gradient passes through an assignment.
    """

    __slots__ = ("_cell",)
    __hash__ = object.__hash__

    def __init__(
        self, initial_value: ArrayLike, trainable: bool = True, *, name: str | None = None, dtype: Any = None
    ) -> None:
        value = asarray(initial_value() if callable(initial_value) else initial_value, dtype=dtype).handle
        self._cell = StateCell(value.spec, name=name, trainable=bool(trainable))
        current_context().initialize(self._cell, value)
        _variables[self._cell.id] = self

    @property
    def handle(self) -> Handle:  # type: ignore[override]
        """A read of the variable in the current context."""
        return current_context().read(self._cell)

    @property
    def name(self) -> str | None:
        return self._cell.name

    @property
    def trainable(self) -> bool:
        return self._cell.trainable

    @property
    def dtype(self) -> DType:
        return self._cell.spec.dtype

    @property
    def shape(self) -> Shape:
        return self._cell.spec.shape

    @property
    def ndim(self) -> int:
        return self._cell.spec.ndim

    @property
    def size(self) -> int:
        return self._cell.spec.size

    def read_value(self) -> Tensor:
        """The present value, which later assignments leave alone."""
        return box(current_context().run(IDENTITY, (self.handle,))[0])

    def assign(self, value: ArrayLike) -> Self:
        current_context().assign(self._cell, self._assignable(value))
        return self

    def assign_add(self, delta: ArrayLike) -> Self:
        return self._update(_ADD, delta)

    def assign_sub(self, delta: ArrayLike) -> Self:
        return self._update(_SUB, delta)

    def _update(self, op: Op, delta: ArrayLike) -> Self:
        ctx, cell = current_context(), self._cell
        handle = delta.handle if type(delta) is Tensor and delta.handle.spec is cell.spec else self._operand(delta)
        if handle.spec is cell.spec or _stretches_to(handle.spec.shape, cell.spec.shape):
            ctx.update(cell, op, handle)
        else:
            # This raises, with the message that fits the shapes.
            self._assignable(box(ctx.run(op, (ctx.read(cell), handle))[0]))
        return self

    def _assignable(self, value: ArrayLike) -> Handle:
        handle = self._operand(value)
        if handle.spec is not self._cell.spec:
            raise bad_value(f"the {self._cell} cannot take shape {handle.spec.shape}; a variable keeps its shape.")
        return handle

    def _operand(self, value: ArrayLike) -> Handle:
        dtype = self._cell.spec.dtype
        if type(value) is Tensor and value.handle.spec.dtype is dtype:
            return value.handle
        if value is None:
            raise bad_type(f"the {self._cell} was given None. If that is a gradient, tape.explain says why.")
        # Host values have no width of their own, as operands; but a fraction does not fit an integer.
        is_host = isinstance(value, np.ndarray | LooseTensor) or dtypes.scalar_kind(value) is not None
        if is_host or isinstance(value, list | tuple) or getattr(value, "weak_type", False):
            found = value.dtype if hasattr(value, "dtype") else None
            kind = dtypes.scalar_kind(value) if found is None else dtypes.kind(found)
            if (dtypes.kind(to_handle(value).dtype) if kind is None else kind) <= dtypes.kind(dtype):
                return to_handle(value, dtype)
        handle = to_handle(value)
        if handle.dtype != dtype:
            raise bad_type(f"the {self._cell} cannot take {handle.dtype}; convert the value with ua.astype.")
        return handle

    def _value_text(self, prefix: str) -> str | None:
        # Looking is not a read that a tape should watch.
        return box(current_context().base().read(self._cell))._value_text(prefix)

    def __repr__(self) -> str:
        value = self._value_text("Variable(")
        text = f"<{self._cell.spec}>" if value is None else f"{value}, dtype={self.dtype}"
        text += "" if self.name is None else f", name={self.name!r}"
        return f"Variable({text}{'' if self.trainable else ', trainable=False'})"

    def __copy__(self) -> Variable:
        return Variable(self, self.trainable, name=self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (portable_value(self.handle), self.trainable, self.name)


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
