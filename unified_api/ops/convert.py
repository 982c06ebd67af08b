"""From anything array-like to tensors of the right dtype, and running an op on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import AbstractTensorHandle, Handle, literal
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.ops.placement import to_device
from unified_api.ops.tensor import LooseTensor, NumPyStandIn, ScalarStandIn, Tensor, box, boxes

# A tensor or variable, a number, a NumPy or JAX array, or nested lists of those.
ArrayLike: TypeAlias = Any


def apply(op: Op, *inputs: Tensor) -> Tensor:
    """Runs an op of one output in the current context."""
    handles = (inputs[0].handle,) if len(inputs) == 1 else [x.handle for x in inputs]
    return box(current_context().run(op, handles)[0])


def apply_multiple(op: Op, *inputs: Tensor) -> list[Tensor]:
    return boxes(current_context().run(op, [x.handle for x in inputs]))


def cast_handle(handle: Handle, dtype: DType) -> Handle:
    if handle.spec.dtype == dtype:
        return handle
    return current_context().run(op_of("Cast", dtype=dtype), (handle,))[0]


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in this dtype; `x` itself if it has it already."""
    return x if x.dtype == dtype else box(cast_handle(x.handle, dtype))


def widened(x: Tensor) -> Tensor:
    """A 16-bit float as float32; anything else as it is."""
    return cast(x, dtypes.accumulator_of(x.dtype))


def to_handle(x: ArrayLike, dtype: DType | None = None) -> Handle:
    """The handle of an operand, which may be shared: it is for an op to consume, not to be given out."""
    if isinstance(x, Tensor):
        handle = x.handle
        if dtype is None and type(x) is ScalarStandIn:
            dtype = dtypes.default_of_kind(dtypes.kind(handle.dtype))
        return handle if dtype is None else cast_handle(handle, dtype)
    kind = dtypes.scalar_kind(x)
    if kind is not None:
        # As a Python integer, a NumPy one has its range checked.
        value = int(x) if isinstance(x, np.integer) else x
        return literal(value, dtypes.default_of_kind(kind) if dtype is None else dtype)
    if isinstance(x, list | tuple) and _holds_tensors(x):
        items = promote(*x) if dtype is None else [box(to_handle(item, dtype)) for item in x]
        return apply(op_of("Pack", axis=0), *items).handle
    if isinstance(x, AbstractTensorHandle):
        raise bad_type("array functions take tensors, not handles; wrap this one in ua.Tensor(handle).")
    return current_context().constant(x, dtype)


def _holds_tensors(items: Sequence[Any]) -> bool:
    if set(map(type, items)) <= {float, int, bool}:
        return False
    is_native = current_context().is_native
    return any(
        _holds_tensors(item) if isinstance(item, list | tuple) else isinstance(item, Tensor) or is_native(item)
        for item in items
    )


def as_tensor(x: ArrayLike) -> Tensor:
    """An operand as a plain tensor. It may share its handle, so return it to the user only through an op."""
    return x if type(x) is Tensor else box(to_handle(x))


def as_floating(x: ArrayLike) -> Tensor:
    """As `as_tensor`, with booleans and integers made the default float."""
    tensor = as_tensor(x)
    return tensor if tensor.handle.spec.is_inexact else cast(tensor, dtypes.default_float())


def common_dtype(operands: Sequence[Any]) -> DType:
    """The dtype of an op on these tensors, NumPy arrays and scalars.

    Tensors promote as in JAX. A scalar gives only its kind. So does a NumPy float array beside a tensor,
    which keeps float64 from creeping in.
    """
    firm: list[DType] = []
    numpy_floats: list[DType] = []
    weak_kind = dtypes.OPAQUE
    has_tensor = False
    for x in operands:
        if isinstance(x, np.ndarray | NumPyStandIn):
            (numpy_floats if dtypes.is_inexact(x.dtype) else firm).append(dtypes.canonical(x.dtype))
        elif isinstance(x, Tensor) and type(x) is not ScalarStandIn:
            firm.append(x.dtype)
            has_tensor = True
        else:
            kind = dtypes.kind(x.dtype) if isinstance(x, Tensor) else dtypes.scalar_kind(x)
            weak_kind = max(weak_kind, dtypes.OPAQUE if kind is None else kind)
    if has_tensor:
        weak_kind = max([weak_kind, *map(dtypes.kind, numpy_floats)])
    else:
        firm += numpy_floats
    if not firm:
        return dtypes.default_of_kind(weak_kind)
    dtype = firm[0]
    for other in firm[1:]:
        dtype = dtypes.promote(dtype, other)
    return dtype if weak_kind == dtypes.OPAQUE else dtypes.promote_weak(dtype, weak_kind)


def _classified(x: ArrayLike) -> Any:
    """The operand as one of the things that `common_dtype` knows."""
    if isinstance(x, Tensor) or dtypes.scalar_kind(x) is not None:
        return x
    if type(x) is np.ndarray and dtypes.kind(x.dtype) != dtypes.OPAQUE:
        return x
    if isinstance(x, list | tuple) and not _holds_tensors(x):
        array = dtypes.to_numpy(x)
        # Python floats keep all their digits until the dtype is settled.
        return _FloatList(x, array.dtype) if dtypes.is_inexact(array.dtype) else array
    handle = to_handle(x)
    return ScalarStandIn(handle) if getattr(x, "weak_type", False) else box(handle)


class _FloatList(NumPyStandIn):
    __slots__ = ("items", "_dtype")

    def __init__(self, items: Any, dtype: DType) -> None:
        self.items, self._dtype = items, dtype

    @property
    def dtype(self) -> DType:
        return self._dtype


def promote(*operands: ArrayLike, floating: bool = False) -> list[Tensor]:
    """The operands as tensors of their common dtype; with `floating`, at least a floating one."""
    if not operands:
        raise bad_value("needs at least one array; got none.")
    if type(operands[0]) is Tensor and (not floating or operands[0].handle.spec.is_inexact):
        # The common case, tensors and variables of one dtype, has nothing to work out.
        dtype, handles = operands[0].handle.spec.dtype, []
        for x in operands:
            if not isinstance(x, Tensor) or isinstance(x, LooseTensor) or (handle := x.handle).spec.dtype is not dtype:
                break
            handles.append(handle)
        else:
            return boxes(handles)
    classified = [_classified(x) for x in operands]
    dtype = common_dtype(classified)
    if floating and not dtypes.is_inexact(dtype):
        dtype = dtypes.default_float()
    return [box(to_handle(x.items if type(x) is _FloatList else x, dtype)) for x in classified]


def asarray(obj: ArrayLike, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor of `obj`. A NumPy value keeps its dtype, and is copied; a variable is read."""
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    ctx = current_context()
    is_unchanged = dtype is None or dtype == getattr(obj, "dtype", None)
    if copy is False and not (is_unchanged and (isinstance(obj, Tensor) or ctx.is_native(obj))):
        raise bad_value("copy=False cannot be honoured, since host data and conversions need a copy.")
    if type(obj) is Tensor and is_unchanged and not copy:
        result = obj
    elif isinstance(obj, Tensor) or (isinstance(obj, list | tuple) and _holds_tensors(obj)):
        result = box(ctx.run(IDENTITY, (to_handle(obj, dtype),))[0])
    else:
        result = box(ctx.constant(obj, dtype))
    return result if device is None else to_device(result, device)
