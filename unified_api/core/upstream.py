"""Turns ops as TensorFlow spells them into the ones that contexts run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.errors import InvalidArgumentError, InvalidTypeError, NotFoundError
from unified_api.core.function import CallsFunctions
from unified_api.core.handle import AbstractTensorHandle, Handle, NDArray
from unified_api.core.op import IDENTITY, exact_op_of, op_of
from unified_api.core.spec import partial_shape, spec_of

ALIASES = {"AddV2": "Add", "RealDiv": "Div", "SelectV2": "Select"}

# Upstream passes these as tensors. XLA needs them when it compiles, so here they are attributes.
CONSTANT_INPUTS = {
    "BroadcastTo": (1, "shape"),
    "ExpandDims": (1, "axis"),
    "Fill": (0, "shape"),
    "Max": (1, "axis"),
    "Mean": (1, "axis"),
    "Min": (1, "axis"),
    "Prod": (1, "axis"),
    "RandomUniform": (0, "shape"),
    "Reshape": (1, "shape"),
    "Sum": (1, "axis"),
    "Transpose": (1, "perm"),
}

_Stateful = TypeVar("_Stateful", bound=Callable[..., Sequence[Handle]])
_stateful_ops: dict[str, Callable[..., Sequence[Handle]]] = {}


def stateful_op(op_type: str) -> Callable[[_Stateful], _Stateful]:
    """Defines an op as `function(ctx, *inputs, **attrs)` over reads, assignments and pure ops."""

    def register(function: _Stateful) -> _Stateful:
        _stateful_ops[op_type] = function
        return function

    return register


def is_stateful(ctx: CallsFunctions, op_type: str) -> bool:
    function = ctx.find_function(op_type)
    return op_type in _stateful_ops if function is None else function.op_def.is_stateful


def execute_by_name(
    ctx: CallsFunctions, op_type: str, inputs: Sequence[Handle], attrs: dict[str, Any]
) -> Sequence[Handle]:
    for handle in inputs:
        if not isinstance(handle, AbstractTensorHandle):
            raise InvalidTypeError(
                f"{op_type} takes handles, and got a {type(handle).__name__}; "
                "pass tensor.handle or ctx.constant(value)."
            )
    function = ctx.find_function(op_type)
    if function is not None:
        if attrs:
            raise InvalidArgumentError(f"The function {op_type!r} takes no attributes; got {sorted(attrs)}.")
        return function.call(ctx, inputs)
    op_type = ALIASES.get(op_type, op_type)
    position, name = CONSTANT_INPUTS.get(op_type, (len(inputs), ""))
    if position < len(inputs) and name not in attrs:
        attrs[name] = inputs[position].numpy()
        inputs = [*inputs[:position], *inputs[position + 1 :]]
    attrs = {name: freeze_attr(op_type, name, value) for name, value in attrs.items()}
    if op_type not in _stateful_ops:
        return ctx.run(exact_op_of(op_type, **attrs), inputs)
    check_call(op_type, _stateful_ops[op_type], [ctx, *inputs], attrs)
    return _stateful_ops[op_type](ctx, *inputs, **attrs)


def check_call(op_type: str, function: Callable[..., Any], inputs: Sequence[Any], attrs: Any) -> None:
    """Raises unless `function` takes this many inputs and these attributes."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return  # some built-ins have none; they will complain for themselves
    try:
        signature.bind(*inputs, **attrs)
    except TypeError as error:
        takes = [name for name in signature.parameters if name != "ctx"]
        raise InvalidArgumentError(f"{op_type}: {error}. Its inputs and attributes are {takes}.") from None


def freeze_attr(op_type: str, name: str, value: Any) -> Any:
    if name in ("dtype", "out_type"):
        return dtypes.as_dtype(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(freeze_attr(op_type, "", item) for item in value)
    try:
        hash(value)
    except TypeError:
        raise InvalidTypeError(
            f"{op_type}: an attribute must be hashable, and {name} is a {type(value).__name__}; "
            "pass a number, a string, a dtype or a list of those, or make it an input."
        ) from None
    return value


class ResourceHandle(AbstractTensorHandle):
    """A state cell as an input of upstream's resource-variable ops."""

    __slots__ = ("cell",)
    is_concrete = False

    def __init__(self, cell: StateCell) -> None:
        super().__init__(cell.spec)
        self.cell = cell

    def numpy(self) -> NDArray:
        raise InvalidArgumentError("A resource handle has no value of its own; run ReadVariableOp on it.")


def _cell(resource: Handle, dtype: Any = None) -> StateCell:
    if not isinstance(resource, ResourceHandle):
        raise InvalidArgumentError(f"Expected the result of VarHandleOp; got a tensor, {resource.spec}.")
    if dtype is not None and dtype != resource.dtype:
        raise InvalidArgumentError(f"The {resource.cell} cannot be used as {dtype}; cast the value instead.")
    return resource.cell


_shared_cells: dict[tuple[str, str], StateCell] = {}


@stateful_op("VarHandleOp")
def _var_handle(
    ctx: CallsFunctions,
    *,
    dtype: Any,
    shape: Any,
    container: str = "",
    shared_name: str = "",
    allowed_devices: Sequence[str] = (),
) -> Sequence[Handle]:
    cell = StateCell(spec_of(partial_shape(shape), dtype), name=shared_name or None)
    return [ResourceHandle(_shared_cells.setdefault((container, shared_name), cell) if shared_name else cell)]


@stateful_op("ReadVariableOp")
def _read_variable(ctx: CallsFunctions, resource: Handle, *, dtype: Any = None) -> Sequence[Handle]:
    return ctx.run(IDENTITY, [ctx.read(_cell(resource, dtype))])


@stateful_op("AssignVariableOp")
def _assign_variable(
    ctx: CallsFunctions, resource: Handle, value: Handle, *, dtype: Any = None, validate_shape: bool = False
) -> Sequence[Handle]:
    cell = _cell(resource, value.dtype)
    if validate_shape and not cell.spec.accepts(value.spec):
        raise InvalidArgumentError(f"The {cell} cannot take a {value.spec} with validate_shape=True.")
    if cell.spec is not value.spec and cell.value is not None and ctx.is_tracing:
        raise InvalidArgumentError(f"The {cell} cannot become {value.spec} inside a trace; assign it outside.")
    cell.spec = value.spec
    ctx.assign(cell, value)
    return []


def _update_variable(combine: str) -> Callable[..., Sequence[Handle]]:
    def update(ctx: CallsFunctions, resource: Handle, value: Handle, *, dtype: Any = None) -> Sequence[Handle]:
        (updated,) = ctx.run(op_of(combine), [ctx.read(_cell(resource, value.dtype)), value])
        return _assign_variable(ctx, resource, updated, validate_shape=True)

    return update


stateful_op("AssignAddVariableOp")(_update_variable("Add"))
stateful_op("AssignSubVariableOp")(_update_variable("Sub"))


@stateful_op("DestroyResourceOp")
def _destroy_resource(ctx: CallsFunctions, resource: Handle, *, ignore_lookup_error: bool = True) -> Sequence[Handle]:
    cell = _cell(resource)
    if ctx.is_tracing:
        raise InvalidArgumentError(f"The {cell} cannot be destroyed inside a trace; destroy it after the call.")
    if cell.value is None and not ignore_lookup_error:
        raise NotFoundError(f"The {cell} has no value to destroy; pass ignore_lookup_error=True to allow that.")
    cell.value = None
    return []
