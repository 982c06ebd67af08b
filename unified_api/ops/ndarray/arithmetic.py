"""Operators and ufuncs among values that have NumPy's meaning, or Python's. NumPy itself chooses the dtypes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.backend import backend
from unified_api.core.caches import cached
from unified_api.core.context import chosen_context, current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type
from unified_api.core.handle import Handle, literal
from unified_api.core.op import op_of
from unified_api.ops import late
from unified_api.ops.factories import is_array_like, named
from unified_api.ops.ndarray import shadows
from unified_api.ops.ndarray.orders import in_numpys_order
from unified_api.ops.protocols.numpy_functions import UnsupportedCallError, numpy_support
from unified_api.ops.tensor import Tensor

_chosen = chosen_context.get
_new = object.__new__
_PYTHON_TYPES = {dtypes.BOOLEAN: bool, dtypes.INTEGER: int, dtypes.FLOATING: float, dtypes.COMPLEX_KIND: complex}
_NUMBERS = frozenset(_PYTHON_TYPES.values())
# The dtypes that hold all of a Python number.
_FULL_WIDTH = frozenset({dtypes.bool_, dtypes.int64, dtypes.float64, dtypes.complex128})
_FLOAT64 = dtypes.float64

# By the name of Python's method: the ufunc, and the op that it is where both sides have one floating dtype.
BINARY: dict[str, tuple[np.ufunc, str | None]] = {
    "add": (np.add, "Add"),
    "sub": (np.subtract, "Sub"),
    "mul": (np.multiply, "Mul"),
    "truediv": (np.divide, "Div"),
    "matmul": (np.matmul, "BatchMatMul"),
    "floordiv": (np.floor_divide, None),
    "mod": (np.remainder, None),
    "divmod": (np.divmod, None),
    "pow": (np.power, None),
    "and": (np.bitwise_and, None),
    "or": (np.bitwise_or, None),
    "xor": (np.bitwise_xor, None),
    "lshift": (np.left_shift, None),
    "rshift": (np.right_shift, None),
}
COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_KEEPING_BOOLEANS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, *COMPARISONS.values())
_RAISING: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
}
_CUT = frozenset({np.sqrt, np.arcsin, np.arccos, np.arcsinh, np.arccosh})
# These ask only whether an element is zero.
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)


def numpy_value(handle: Handle) -> Any:
    """What NumPy gives for a result: an array, or a scalar if it has no axis."""
    spec = handle.spec
    if spec.ndim:
        return late.array.array_of(handle)
    scalar = _new(
        late.WideScalar if spec.dtype is _FLOAT64 or spec.dtype.type in dtypes.WIDE_SCALARS else late.NumPyScalar
    )
    scalar.handle = handle
    return scalar


def _is_numpys(x: Any) -> bool:
    """Whether this is a number or an array of NumPy's or Python's, a list of those, or stands for one."""
    if isinstance(x, late.Tensor):
        if type(x) is late.ScalarStandIn:
            return x.handle.spec.partial_shape == ()
        return isinstance(x, late.LooseTensor) and type(x) is not late.WeakTensor
    if type(x) in _NUMBERS or type(x) is np.ndarray or isinstance(x, np.generic | list | tuple | range):
        return True
    return is_array_like(x) and not current_context().is_native(x) and getattr(x, "__array_priority__", 0) <= 0


def refuse_subclass(x: Any) -> None:
    if isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap):
        raise UnsupportedCallError(
            f"A {type(x).__name__} has arithmetic of its own, which cannot be recorded or traced. "
            "Convert it with np.asarray first; for a matrix, write @ for its *."
        )


def operand(x: Any) -> Any:
    """A Python number, a plain ndarray, or a tensor, whose dtype is the one that NumPy would see."""
    if type(x) in _NUMBERS or isinstance(x, late.Tensor):
        return x
    if isinstance(x, list | tuple):
        x = shadows.current_in(x)
        return packed(x) if late.convert.holds_tensors(x) else np.asarray(x)
    refuse_subclass(x)
    return shadows.current(np.asarray(x))


def _leaves(items: Any) -> list[Any]:
    return [leaf for item in items for leaf in _leaves(item)] if isinstance(items, list | tuple) else [items]


def packed(items: Sequence[Any], dtype: DType | None = None) -> Any:
    """`np.array` of nested lists that hold tensors."""
    if dtype is None:
        kinds = {x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype for x in _leaves(items)}
        dtype = dtypes.canonical(np.result_type(*kinds))
    return late.array.array_of(late.convert.to_handle(items, dtype))


def _promoting_as(x: Any) -> Any:
    kind = _PYTHON_TYPES[dtypes.kind(x.dtype)] if type(x) is late.ScalarStandIn else type(x)
    return dtypes.bool_ if kind is bool else kind if kind in _NUMBERS else x.dtype


@cached(2048)
def _loop(ufunc: np.ufunc, *kinds: Any) -> tuple[DType, ...]:
    try:
        return tuple(map(dtypes.canonical, ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))))
    except TypeError as error:
        raise bad_type(str(error)) from None


def ufunc_result(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    """One of the ufuncs that have an op, with NumPy's dtypes and NumPy's order of the axes in memory."""
    operands = list(map(operand, inputs))
    given = []
    loop = (dtypes.bool_,) * (ufunc.nin + 1) if ufunc in _LOGICAL else _loop(ufunc, *map(_promoting_as, operands))
    for x, dtype in zip(operands, loop, strict=False):
        # A number stays one, since a whole exponent is multiplied out.
        is_number = type(x) in _NUMBERS or (type(x) is np.ndarray and not x.ndim and ufunc is np.power)
        number = np.asarray(x).item() if is_number else None
        given.append(number if is_number and dtype != dtypes.bool_ else late.box(late.convert.to_handle(x, dtype)))
    is_cut = ufunc in _CUT and dtypes.is_complex(loop[0])
    result = _on_numpys_side(ufunc, *given) if is_cut else late.ufuncs.OWN_UFUNCS[ufunc](*given)
    if ufunc.nout > 1:
        return tuple([numpy_value(y.handle) for y in result])
    result = numpy_value(late.convert.cast_handle(result.handle, loop[-1]))
    return result if result.ndim < 2 else _laid_out(result, ufunc, operands)


def _laid_out(result: Any, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    if not ufunc.signature:
        return late.array.laid_out_like(result, operands)
    # Only the axes of a batch of products follow the operands.
    has_batch = any(x.ndim > 2 and not x.flags.c_contiguous for x in operands if type(x) in (late.Array, np.ndarray))
    return in_numpys_order(result, ufunc, tuple(operands), {}) if has_batch else result


def _on_numpys_side(ufunc: np.ufunc, z: Any) -> Any:
    """On a branch cut NumPy goes by the sign of the zero, and the ops do not: `np.sqrt(-(1 + 0j))` is -1j."""
    where, is_upright = late.logic.where, ufunc is np.arcsinh
    is_mirrored = late.logic.signbit(z.real if is_upright else z.imag)

    def mirrored(x: Any) -> Any:
        return where(is_mirrored, -x.conj() if is_upright else x.conj(), x)

    return mirrored(late.ufuncs.OWN_UFUNCS[ufunc](mirrored(z)))


def short_cut(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    """The ufunc's result if its operands are stand-ins of one floating dtype, or Python's numbers; else None."""
    given, dtype = [], None
    for x in inputs:
        kind = type(x)
        if kind is late.Array or kind is late.WideScalar:
            handle = x.handle
            if not handle.spec.is_inexact or (dtype is not None and handle.spec.dtype is not dtype):
                return None
            x, dtype = late.box(handle), handle.spec.dtype
        elif kind is not float and kind is not int:
            return None
        given.append(x)
    if dtype is None or ufunc.nout > 1 or (dtype.kind == "c" and ufunc in _CUT):
        return None
    result = numpy_value(late.ufuncs.OWN_UFUNCS[ufunc](*given).handle)
    return result if result.ndim < 2 else _laid_out(result, ufunc, inputs)


def takes_numpys_rules(inputs: Sequence[Any]) -> bool:
    for x in inputs:
        refuse_subclass(x)
    return all(map(_is_numpys, inputs))


def _operator_result(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    """NotImplemented where the rules of tensors apply."""
    if (result := short_cut(ufunc, inputs)) is not None:
        return result
    if any(hasattr(type(x), "iloc") for x in inputs):
        # Beside an ndarray, on either side, pandas answers.
        return numpy_support.table_ufunc(ufunc, "__call__", inputs, {})
    if not takes_numpys_rules(inputs):
        return NotImplemented
    if ufunc is np.multiply and any(type(x) in (list, tuple) for x in inputs):
        items, count = sorted(inputs, key=lambda x: isinstance(x, late.Tensor))
        if isinstance(count, late.ScalarStandIn) and dtypes.is_integer(count.dtype):
            return items * operator.index(count)
    if not all(type(x) in _NUMBERS or type(x) is late.ScalarStandIn for x in inputs):
        return ufunc_result(ufunc, inputs)
    if not all(type(x) in _NUMBERS or x.dtype in _FULL_WIDTH for x in inputs):
        return NotImplemented
    if ufunc not in _KEEPING_BOOLEANS:
        inputs = [_counted(x) for x in inputs]
    if ufunc in _RAISING and all(type(x) in _NUMBERS or x.handle.is_concrete for x in inputs):
        # Python raises where NumPy gives infinity, and its power of a negative number may be complex.
        value = _RAISING[ufunc](*[x if type(x) in _NUMBERS else x.handle.numpy().item() for x in inputs])
        inputs = [inputs[0] + 0j, inputs[1]] if type(value) is complex else inputs
    result = ufunc_result(ufunc, inputs)
    return (
        tuple([late.ScalarStandIn(y.handle) for y in result]) if ufunc.nout > 1 else late.ScalarStandIn(result.handle)
    )


def _counted(x: Any) -> Any:
    """To Python's arithmetic, True is 1."""
    if type(x) is late.ScalarStandIn and x.dtype == dtypes.bool_:
        return late.ScalarStandIn(late.convert.cast_handle(x.handle, dtypes.int64))
    return int(x) if type(x) is bool else x


def _method(ufunc: np.ufunc, otherwise: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        result = _operator_result(ufunc, (*others, self) if reflected else (self, *others))
        return otherwise(self, *others) if result is NotImplemented else result

    return named(ufunc.__name__)(method)


def _fast(
    ufunc: np.ufunc, op_type: str, general: Callable[..., Any], of_tensors: Callable[..., Any], *, reflected: bool
) -> Callable[..., Any]:
    """Most of the arithmetic in NumPy code has one floating dtype, and is one op."""
    op = op_of(op_type)

    def method(self: Any, other: Any) -> Any:
        a, kind, array, wide = self.handle, type(other), late.Array, late.WideScalar
        dtype = a.spec.dtype
        if not a.spec.is_inexact or (type(self) is not array and (dtype is not _FLOAT64 or a.spec.partial_shape != ())):
            return general(self, other)
        if kind is array or kind is wide or kind is late.ScalarStandIn:
            b = other.handle
            if b.spec.dtype is not dtype or (kind is not array and b.spec.partial_shape != ()):
                return general(self, other)
        elif kind is float or kind is int:
            b = literal(other, dtype)
        elif kind is np.float64 and dtype is _FLOAT64:
            b = literal(float(other), dtype)
        elif kind is late.Tensor and other.handle.spec.dtype is dtype and type(self) is array:
            return of_tensors(late.box(a), other)
        else:
            return general(self, other)
        is_python = type(self) is late.ScalarStandIn and (kind is type(self) or kind is float or kind is int)
        if is_python and op_type == "Div":
            return general(self, other)
        y = (_chosen() or backend.default_context).run(op, (b, a) if reflected else (a, b))[0]
        ndim = y.spec.ndim
        if not ndim:
            return late.ScalarStandIn(y) if is_python else numpy_value(y)
        result = late.array.array_of(y)
        return result if ndim < 2 else _laid_out(result, ufunc, (other, self) if reflected else (self, other))

    return named(general.__code__.co_name)(method)


def add_operators(cls: type) -> None:
    """Gives a class NumPy's operators. Those that it has now serve for operands that are not NumPy's."""
    for name, ufunc in (*UNARY.items(), *COMPARISONS.items()):
        setattr(cls, f"__{name}__", _method(ufunc, getattr(cls, f"__{name}__")))
    for name, (ufunc, op_type) in BINARY.items():
        for reflected in (False, True):
            dunder = f"__{'r' * reflected}{name}__"
            method = _method(ufunc, getattr(cls, dunder), reflected=reflected)
            setattr(
                cls,
                dunder,
                method
                if op_type is None
                else _fast(ufunc, op_type, method, getattr(Tensor, dunder), reflected=reflected),
            )


def in_place(name: str) -> Callable[..., Any]:
    """The method for `array += other` or its kin."""
    function = getattr(operator, f"__{name}__")

    def method(self: Any, other: Any) -> Any:
        result = function(self, other)
        if not isinstance(result, late.Tensor):
            return result
        self.receive(result)
        return self

    return named(BINARY[name][0].__name__)(method)
