"""From anything array-like to tensors of the right dtype, and running an op on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.backend import backend
from unified_api.core.context import chosen_context, current_context
from unified_api.core.dtypes import DType, NDArray
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import AbstractTensorHandle, Handle, Literal, literal
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.ops import late
from unified_api.ops.foreign_arrays import is_foreign_array as is_foreign_array
from unified_api.ops.foreign_arrays import plain_array
from unified_api.ops.ndarray.shadows import by_owner, current_in
from unified_api.ops.tensor import LooseTensor, NumPyStandIn, ScalarStandIn, Tensor, WeakTensor, WideScalar, box, boxes

# A tensor or variable, a number, a NumPy or JAX array, or nested lists of those.
ArrayLike: TypeAlias = Any


_new: Callable[[type[Tensor]], Tensor] = object.__new__
_chosen = chosen_context.get
_WEAK_TYPES = dtypes.WIDE_SCALARS | {WeakTensor, WideScalar}
_PYTHON_SCALARS = frozenset({bool, int, float, complex})


def apply(op: Op, *inputs: Tensor) -> Tensor:
    """Runs an op of one output in the current context."""
    handles = []
    for x in inputs:
        if type(x) is WeakTensor:
            return apply_multiple(op, *inputs)[0]
        handles.append(x.handle)
    result = _new(Tensor)
    result.handle = (_chosen() or backend.default_context).run(op, handles)[0]
    return result


def apply_multiple(op: Op, *inputs: Tensor) -> list[Tensor]:
    handles = [x.handle for x in inputs]
    outputs = (_chosen() or backend.default_context).run(op, handles)
    if WeakTensor in map(type, inputs) and all(
        type(x) is WeakTensor or type(handle) is Literal or not handle.spec.is_inexact
        for x, handle in zip(inputs, handles, strict=True)
    ):
        return list(map(weak_box, outputs))
    return boxes(outputs)


def weak_box(handle: Handle) -> Tensor:
    """The box of a result made only of weak values. A narrow float has had its width chosen, so it is firm."""
    spec = handle.spec
    return box(handle) if spec.is_inexact and not dtypes.is_wide(spec.dtype) else WeakTensor(handle)


def as_weak_as(x: ArrayLike, result: Tensor) -> Tensor:
    """`result`, weak if `x` is: for a function that has its dtype from `x` alone."""
    return weak_box(result.handle) if type(x) is not Tensor and is_weak(x) else result


def is_weak(x: ArrayLike) -> bool:
    """Whether `x` is made only of scalars, with a NumPy float64 or complex128 one among them."""
    if not isinstance(x, (list, tuple)):
        return type(x) in _WEAK_TYPES
    types = dtypes.leaf_types(x)
    others = types - _WEAK_TYPES
    return others != types and all(
        issubclass(found, int | float | complex | np.generic | ScalarStandIn) for found in others
    )


def box_type(value: Any) -> type[Tensor]:
    """The kind of tensor that promotes as `value`, a scalar or an array, does."""
    if isinstance(value, Tensor):
        if isinstance(value, ScalarStandIn):
            return ScalarStandIn
        return WeakTensor if type(value) is WideScalar else type(value) if isinstance(value, LooseTensor) else Tensor
    if type(value) in dtypes.WIDE_SCALARS:
        return WeakTensor
    if dtypes.scalar_kind(value) is not None or getattr(value, "weak_type", False):
        return ScalarStandIn
    return late.Array if isinstance(value, np.ndarray) else Tensor


def dtype_for(x: ArrayLike, dtype: Any) -> DType:
    """The dtype that a user asks `x` to be converted to. A Python type, such as `float`, keeps its 64 bits."""
    if not dtypes.is_python_type(dtype):
        return dtypes.as_dtype(dtype)
    if isinstance(x, list | tuple):
        items = () if dtypes.leaf_types(x) <= _PYTHON_SCALARS else x
        return max([dtypes.as_dtype(dtype), *[dtype_for(item, dtype) for item in items]], key=dtypes.is_wide)
    if isinstance(x, ScalarStandIn) or type(x) in _PYTHON_SCALARS or type(x) is range:
        return dtypes.as_dtype(dtype)
    return dtypes.as_dtype(dtype, like=x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype)


def cast_handle(handle: Handle, dtype: DType) -> Handle:
    if handle.spec.dtype == dtype:
        return handle
    return current_context().run(op_of("Cast", dtype=dtype), (handle,))[0]


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in this dtype; `x` itself if it has it already."""
    own = x.dtype
    return x if own is dtype or own == dtype else apply(op_of("Cast", dtype=dtype), x)


def widened(x: Tensor) -> Tensor:
    """A 16-bit float as float32; anything else as it is."""
    return cast(x, dtypes.float32) if x.dtype in dtypes.HALVES else x


def to_handle(x: ArrayLike, dtype: DType | None = None) -> Handle:
    """The handle of an operand, which may be shared: it is for an op to consume, not to be given out."""
    if isinstance(x, Tensor):
        handle = x.handle
        if dtype is None and isinstance(x, ScalarStandIn):
            dtype = dtypes.default_of_kind(dtypes.kind(handle.dtype))
        return handle if dtype is None or dtype is handle.spec.dtype else cast_handle(handle, dtype)
    if by_owner and (shadow := current_in(x)) is not x:
        return to_handle(shadow, dtype)
    if type(x) is np.ndarray:
        return current_context().constant(x, dtype)
    if dtype is not None and (type(x) is float or type(x) is int):
        return literal(x, dtype)
    kind = dtypes.scalar_kind(x)
    if kind is not None:
        # As a Python integer, a NumPy one has its range checked.
        value = int(x) if isinstance(x, np.integer) else x
        if dtype is None:
            dtype = dtypes.canonical(x.dtype) if type(x) in dtypes.WIDE_SCALARS else dtypes.default_of_kind(kind)
        return literal(value, dtype)
    if isinstance(x, list | tuple) and holds_tensors(x):
        items = promote(*x) if dtype is None else [box(to_handle(item, dtype)) for item in x]
        return apply(op_of("Pack", axis=0), *items).handle
    if isinstance(x, AbstractTensorHandle):
        raise bad_type("array functions take tensors, not handles; wrap this one in ua.Tensor(handle).")
    return to_handle(plain_array(x), dtype) if is_foreign_array(x) else current_context().constant(x, dtype)


def adopted(array: NDArray) -> Tensor:
    """A tensor of a NumPy array that nobody else holds, without a copy."""
    array.setflags(write=False)
    return box(current_context().adopt(array))


def holds_tensors(items: Sequence[Any]) -> bool:
    if _PYTHON_SCALARS.issuperset(map(type, items)):
        return False
    is_native = current_context().is_native
    return any(
        holds_tensors(item)
        if isinstance(item, list | tuple)
        else isinstance(item, Tensor) or is_native(item) or is_foreign_array(item)
        for item in items
    )


def as_tensor(x: ArrayLike) -> Tensor:
    """An operand as a plain or weak tensor. It may share its handle, so return it to the user only through an op."""
    if type(x) is Tensor:
        return x
    if type(x) is late.Variable or type(x) is late.Array:
        return box(x.handle)
    return weak_box(to_handle(x)) if is_weak(x) else box(to_handle(x))


def as_floating(x: ArrayLike) -> Tensor:
    """As `as_tensor`, with booleans and integers made the default float."""
    tensor = x if type(x) is Tensor else as_tensor(x)
    return tensor if tensor.handle.spec.is_inexact else cast(tensor, dtypes.default_float())


def common_dtype(operands: Sequence[Any]) -> DType:
    """The dtype of an op on these tensors, NumPy arrays and scalars.

    Tensors promote as in JAX. A scalar gives only its kind. So does a NumPy float array beside a tensor, which keeps
    float64 from creeping in. NumPy's float64 scalars keep their width where there is neither.
    """
    firm: list[DType] = []
    numpy_floats: list[DType] = []
    weak_kind = dtypes.OPAQUE
    has_tensor = has_wide_scalar = False
    for x in operands:
        if isinstance(x, np.ndarray | NumPyStandIn):
            (numpy_floats if dtypes.is_inexact(x.dtype) else firm).append(dtypes.canonical(x.dtype))
        elif isinstance(x, Tensor) and not isinstance(x, LooseTensor):
            firm.append(x.dtype)
            has_tensor = True
        else:
            kind = dtypes.kind(x.dtype) if isinstance(x, Tensor) else dtypes.scalar_kind(x)
            weak_kind = max(weak_kind, dtypes.OPAQUE if kind is None else kind)
            has_wide_scalar |= type(x) in _WEAK_TYPES and dtypes.is_inexact(x.dtype)
    if has_tensor:
        weak_kind = max([weak_kind, *map(dtypes.kind, numpy_floats)])
    else:
        firm += numpy_floats
        if has_wide_scalar and not any(map(_has_width, operands)):
            firm.append(dtypes.float64)
    if not firm:
        return dtypes.default_of_kind(weak_kind)
    dtype = firm[0]
    for other in firm[1:]:
        dtype = dtypes.promote(dtype, other)
    return dtype if weak_kind == dtypes.OPAQUE else dtypes.promote_weak(dtype, weak_kind)


def _has_width(x: Any) -> bool:
    """Whether a weak operand yields to this one."""
    if isinstance(x, np.ndarray | NumPyStandIn):
        return type(x) is not _FloatList and dtypes.is_inexact(x.dtype)
    return isinstance(x, Tensor) and not isinstance(x, LooseTensor)


def _classified(x: ArrayLike) -> Any:
    """The operand as one of the things that `common_dtype` knows."""
    if by_owner:
        x = current_in(x)
    if isinstance(x, Tensor) or dtypes.scalar_kind(x) is not None:
        return x
    if type(x) is np.ndarray and dtypes.kind(x.dtype) != dtypes.OPAQUE:
        return x
    if is_weak(x):
        return as_tensor(x)
    if isinstance(x, list | tuple) and not holds_tensors(x):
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


def _promoted_plainly(operands: Sequence[ArrayLike], floating: bool) -> list[Tensor] | None:
    """The common case, in a third of the time: ordinary tensors, and real host values that yield to a floating one."""
    dtype = None
    for x in operands:
        kind = type(x)
        if kind is Tensor or kind is late.Variable:
            own = x.handle.spec.dtype if kind is Tensor else x.dtype
            dtype = own if dtype is None or dtype is own else dtypes.promote(dtype, own)
        elif (
            kind is float
            or kind is int
            or (kind in (np.ndarray, late.Array) and x.dtype.kind in "biuf" and x.itemsize <= 8)
        ):
            floating = True
        else:
            return None
    if dtype is None or (floating and not dtypes.is_inexact(dtype)):
        return None
    return [x if type(x) is Tensor and x.handle.spec.dtype is dtype else box(to_handle(x, dtype)) for x in operands]


def promote(*operands: ArrayLike, floating: bool = False) -> list[Tensor]:
    """The operands as tensors of their common dtype; with `floating`, at least a floating one."""
    if not operands:
        raise bad_value("needs at least one array; got none.")
    plain = _promoted_plainly(operands, floating)
    if plain is not None:
        return plain
    classified = [_classified(x) for x in operands]
    dtype = common_dtype(classified)
    if floating and not dtypes.is_inexact(dtype):
        dtype = dtypes.default_float()
    are_weak = not _WEAK_TYPES.isdisjoint(map(type, classified)) and not any(map(_has_width, classified))
    boxed = weak_box if are_weak else box
    return [boxed(to_handle(x.items if type(x) is _FloatList else x, dtype)) for x in classified]


def asarray(obj: ArrayLike, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor of `obj`: a number, nested lists, or an array. A NumPy value keeps its dtype; a variable is read.

    Args:
        obj: A NumPy array, or another library's, is copied. Gradients pass through tensors and variables, in lists too.
        dtype: What to convert it to. Python's `float` keeps a float64 `obj`, and otherwise is the default dtype.
        device: Where to put it.
        copy: True always gives a new tensor. False raises if that cannot be avoided.

    >>> ua.asarray([1.0, 2.0])
    Tensor([1., 2.], dtype=float32)
    >>> ua.asarray(np.array([1.0, 2.0]))
    Tensor([1., 2.], dtype=float64)
    """
    if by_owner:
        obj = current_in(obj)
    if type(obj) is np.ndarray and dtype is None and device is None and copy is not False:
        return box(current_context().constant(obj))
    obj = plain_array(obj)
    # A list of float64 scalars is a result made of them; to ask for one such scalar as a tensor is to fix its width.
    stays_weak = dtypes.is_python_type(dtype) or (dtype is None and isinstance(obj, list | tuple))
    boxed = weak_box if stays_weak and is_weak(obj) else box
    dtype = None if dtype is None else dtype_for(obj, dtype)
    ctx = current_context()
    is_unchanged = dtype is None or dtype == getattr(obj, "dtype", None)
    if copy is False and not (is_unchanged and (isinstance(obj, Tensor) or ctx.is_native(obj))):
        raise bad_value("copy=False cannot be honoured, since host data and conversions need a copy.")
    if type(obj) is Tensor and is_unchanged and not copy:
        result = obj
    elif isinstance(obj, Tensor) or (isinstance(obj, list | tuple) and holds_tensors(obj)):
        result = boxed(ctx.run(IDENTITY, (to_handle(obj, dtype),))[0])
    else:
        result = boxed(ctx.constant(obj, dtype))
    return result if device is None else result.to_device(device)
