"""`Array`: what stands for an ndarray under a tape or in a trace."""

from __future__ import annotations

import math
import operator
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.conditions import note_write
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import Handle, NDArray
from unified_api.core.op import IDENTITY
from unified_api.core.spec import Shape
from unified_api.ops import late
from unified_api.ops.convert import cast_handle, to_handle
from unified_api.ops.elementwise import real
from unified_api.ops.indexing.indexing import getitem, take
from unified_api.ops.indexing.updates import fitted, refuse_traced_write, updated
from unified_api.ops.ndarray import arithmetic, layouts
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.ndarray.buffers import Buffer, ComplexPart, reshaped, run
from unified_api.ops.ndarray.layouts import Layout
from unified_api.ops.ndarray.orders import in_numpys_order, order_of
from unified_api.ops.protocols.flat import Flat
from unified_api.ops.protocols.numpy_functions import RecordedValueError, UnsupportedCallError, is_live
from unified_api.ops.tensor import NumPyScalar, NumPyStandIn, ScalarStandIn, Tensor, WideScalar, box

_new = object.__new__
_BASIC = frozenset({int, slice, type(None), type(Ellipsis)})


class Array(NumPyStandIn):
    """A tensor with an ndarray's meaning: views that share writes, operators in place, and NumPy's dtypes.

    `Array(handle)` stands for an argument. `array_of(handle)` is a new array.
    """

    __slots__ = ("_buffer", "_layout", "_value", "_read_from", "_read_in", "_is_writeable", "_is_viewed")
    # Most arrays are never viewed or written to. They have no buffer, and `_value` is all that they are.
    _buffer: Buffer | None
    _layout: Layout
    # For a view: its elements when the buffer's handle had the id `_read_from`. If they were read anew after a write,
    # they serve only in that context, which may have been a pause or an inner trace.
    _value: Any
    _read_from: int
    _read_in: weakref.ref[Any] | None
    _is_writeable: bool
    # For a view: whether others were made of it. They read the buffer, and not its `_value`.
    _is_viewed: bool

    def __init__(self, handle: Handle) -> None:
        self._value, self._buffer = handle, None
        if handle.spec.is_known:
            self._own(Buffer(handle, is_argument=True))

    def _own(self, buffer: Buffer) -> Buffer:
        self._buffer, self._layout, self._value, self._is_writeable = buffer, buffer.layout, None, True
        return buffer

    @property
    def handle(self) -> Handle:  # type: ignore[override]
        """The elements as they are now."""
        buffer = self._buffer
        if buffer is None:
            return self._value  # type: ignore[no-any-return]
        whole = buffer.handle
        if self._layout is buffer.layout:
            return whole
        if self._read_from != whole.id or (self._read_in is not None and self._read_in() is not current_context()):
            self._value = buffer.read(self._layout)
            self._read_from, self._read_in = whole.id, weakref.ref(current_context())
        return self._value  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return (self._value if self._buffer is None else self._buffer.handle).spec.dtype

    @property
    def shape(self) -> Shape:
        return self._value.spec.shape if self._buffer is None else self._layout[1]

    @shape.setter
    def shape(self, shape: Any) -> None:
        view: Any = self.reshape(shape)
        if view._buffer is not self._buffer:
            raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
        self._layout, self._read_from, self._is_viewed = view._layout, -1, False

    @property
    def ndim(self) -> int:
        return self._value.spec.ndim if self._buffer is None else len(self._layout[1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    # Reading and writing

    def __getitem__(self, key: Any, /) -> Any:
        """A view, a scalar or a copy, by NumPy's rules."""
        buffer = self._buffer or self._own(Buffer(self._value))
        items = key if type(key) is tuple else (key,)
        layout = layouts.indexed(self._layout, items) or _indexed_by_scalars(self._layout, items)
        if layout is None:
            result = numpy_value(getitem(box(self.handle), key).handle)
            if result.ndim < 2:
                return result
            # Which elements are read has no bearing on the order.
            alike = [0 if type(x) is int else arithmetic.operand(x) if type(x) is list and x else x for x in items]
            return in_numpys_order(result, operator.getitem, (self, tuple(alike)), {})
        self._is_viewed = True
        if layout[1] or Ellipsis in items:
            return view_of(buffer, layout, self._is_writeable)
        return numpy_value(buffer.read(layout))

    def __setitem__(self, key: Any, value: Any, /) -> None:
        buffer = self._buffer or self._own(Buffer(self._value))
        items = key if type(key) is tuple else (key,)
        layout = layouts.indexed(self._layout, items) or _indexed_by_scalars(self._layout, items)
        if buffer.is_argument and current_context().is_tracing:
            refuse_traced_write()
        if type(value) is Array and value._buffer is buffer and value._layout == layout:
            return  # the last step of `x[i] += v`
        values = _stored(value, buffer.handle.spec.dtype)
        if layout is None:
            self._write(buffer, self._layout, updated(box(self.handle), key, box(values), adds=False).handle)
        else:
            is_fit = values.spec.shape == layout[1] or not values.spec.ndim
            self._write(buffer, layout, values if is_fit else fitted(box(values), layout[1]).handle)

    def receive(self, result: Tensor) -> None:
        """Takes the result of an operator in place."""
        buffer, values = self._buffer or self._own(Buffer(self._value)), result.handle
        dtype = buffer.handle.spec.dtype
        if values.spec.dtype is not dtype:
            if not np.can_cast(values.spec.dtype, dtype, "same_kind"):
                raise bad_type(
                    f"cannot cast the result from {values.dtype} to {dtype}; write `a = a + b` for `a += b`."
                )
            values = cast_handle(values, dtype)
        if values.spec.shape != self._layout[1]:
            raise bad_value(f"an array of shape {self.shape} cannot take a result of shape {values.spec.shape}.")
        self._write(buffer, self._layout, values)

    def _write(self, buffer: Buffer, layout: Layout, values: Handle) -> None:
        if not self._is_writeable:
            raise bad_value(
                "assignment destination is read-only: it is a broadcast, a diagonal, a tensor, or an argument that "
                "overlaps another. Write into a .copy()."
            )
        if not (current_context().can_update(buffer.handle) or buffer.is_argument):
            refuse_traced_write()
        note_write(buffer.handle)
        if self._value is not None:
            note_write(self._value)
        self._value, self._read_from = None, -1
        buffer.write(layout, values)

    def __iter__(self) -> Iterator[Any]:
        """Views of the rows, or the elements as they are when their turn comes."""
        if not self.ndim:
            raise bad_type("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def stand_alone(self) -> None:
        """Makes a view the source of its own slices, for a tape to watch. It leaves its base, and is read-only."""
        if self._buffer is not None:
            self._buffer.forget_reads()
        if self._buffer is not None and self._layout is not self._buffer.layout:
            base = weakref.ref(self._buffer)
            self._own(Buffer(run(IDENTITY, self.handle)))
            self._is_writeable = base() is None

    def require_whole_gradient(self) -> None:
        """For a source of a gradient that was not watched."""
        if self._buffer is not None and self._layout is not self._buffer.layout and self._is_viewed:
            raise RecordedValueError(
                "This source is a view of another array, and parts of it were read from that array directly, so its "
                "gradient would miss them. Call tape.watch on the view before using it, or differentiate by its base."
            )

    # Views

    @property
    def steps(self) -> tuple[int, ...] | None:
        """The strides, in elements. None for a new array, in C's order, that nothing has viewed or written to."""
        return None if self._buffer is None else self._layout[2]

    @property
    def memory_id(self) -> tuple[int, int]:
        """A number that an array has in common with its views, and one that changes with each write to any."""
        buffer = self._buffer
        return (id(self), self._value.id) if buffer is None else (id(buffer), buffer.handle.id)

    @property
    def is_writeable(self) -> bool:
        return self._buffer is None or self._is_writeable

    def lay_out(self, order: tuple[int, ...]) -> None:
        """Gives a new array its order in memory."""
        self._own(Buffer(self._value, order))

    def viewed(self, function: Callable[[NDArray], Any]) -> Any:
        """The views that a function of NumPy's makes of this array. None if it makes a copy."""
        buffer = self._buffer or self._own(Buffer(self._value))
        memory = np.empty(buffer.handle.spec.size, np.int8)
        mock = layouts.mock(self._layout, memory)
        mock.setflags(write=self._is_writeable)
        result = function(mock)
        parts = result if isinstance(result, list | tuple) else [result]
        found = [layouts.layout_in(memory, x) if isinstance(x, np.ndarray) else None for x in parts]
        if None in found:
            return None
        self._is_viewed = True
        views = [
            self if x is mock else view_of(buffer, layout, x.flags.writeable)
            for x, layout in zip(parts, found, strict=True)
            if layout is not None
        ]
        return type(result)(views) if parts is result else views[0]

    def rearranged(self, function: Callable[[NDArray], Any]) -> Any:
        """`function`, one of NumPy's that only moves elements: a view where it makes one, and else a copy."""
        found = self.viewed(function)
        if found is not None:
            return found
        numbers = np.empty_like(layouts.mock(self._layout), np.intp)
        numbers[...] = np.arange(self.size).reshape(self.shape)
        chosen = np.asarray(function(numbers))
        if np.array_equal(chosen.ravel(), np.arange(self.size)):
            return array_of(reshaped(self.handle, chosen.shape), order_of(chosen))
        return array_of(take(box(self.handle), chosen).handle, order_of(chosen))

    def mock(self) -> NDArray:
        """An ndarray that is laid out as this one is, in bytes that mean nothing."""
        return layouts.mock(layouts.dense(self.shape) if self._buffer is None else self._layout)

    def shares_memory(self, other: Array) -> bool:
        if self._buffer is None or self._buffer is not other._buffer:
            return self is other
        memory = np.empty(self._buffer.handle.spec.size, np.int8)
        return bool(np.shares_memory(layouts.mock(self._layout, memory), layouts.mock(other._layout, memory)))

    @property
    def T(self) -> Any:
        buffer = self._buffer or self._own(Buffer(self._value))
        offset, shape, strides = self._layout
        self._is_viewed = True
        return view_of(buffer, (offset, shape[::-1], strides[::-1]), self._is_writeable)

    @property
    def mT(self) -> Any:
        return self.viewed(lambda a: a.mT)

    @property
    def real(self) -> Any:
        return self._part(is_real=True) if dtypes.is_complex(self.dtype) else self

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return self._part(is_real=False) if dtypes.is_complex(self.dtype) else np.zeros(self.shape, self.dtype)

    @imag.setter
    def imag(self, value: Any) -> None:
        if not dtypes.is_complex(self.dtype):
            raise bad_type("array does not have imaginary part to set")
        self.imag[...] = value

    def _part(self, *, is_real: bool) -> Array:
        buffer = ComplexPart(self._buffer or self._own(Buffer(self._value)), is_real=is_real)
        self._is_viewed = True
        return view_of(buffer, self._layout, self._is_writeable)

    @property
    def flat(self) -> Flat:
        """Through a view where there is one, so that a write costs what it writes."""
        return Flat(self.viewed(np.ravel) if self.flags.c_contiguous else self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = np.resize(arithmetic.operand(value), self.size)

    @property
    def base(self) -> Array | None:
        buffer = self._buffer
        return None if buffer is None or self._layout is buffer.layout else view_of(buffer, buffer.layout, True)

    @property
    def flags(self) -> Any:
        mock = self.mock()
        mock.setflags(write=self.is_writeable)
        return mock.flags

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple([stride * self.itemsize for stride in self.mock().strides])

    def setflags(self, write: bool | None = None) -> None:
        if write is not None:
            self._buffer = self._buffer or self._own(Buffer(self._value))
            self._is_writeable = bool(write)

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        if type not in (None, np.ndarray) or not (dtype is None or dtype is np.ndarray or dtype == self.dtype):
            raise UnsupportedCallError(
                f"A recorded or traced array cannot be viewed as {type or dtype}. Convert it with .astype, or call "
                ".numpy() to leave the tape on purpose."
            )
        return self[...]

    # Copies

    def copy(self, order: str | None = "C") -> Array:
        return self.astype(self.dtype, order or "C")

    def __copy__(self) -> Array:
        return self.copy("K")

    def astype(  # type: ignore[override]
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Array:
        dtype, handle, order = dtypes.as_dtype(np.dtype(dtype)), self.handle, order.upper()
        if not np.can_cast(handle.dtype, dtype, casting):
            raise bad_type(f"cannot cast from {handle.dtype} to {dtype} by the rule {casting!r}.")
        is_plain = order in ("C", "K", "A") and self._buffer is None
        if not copy and dtype == handle.dtype and (is_plain or order == "K" or self.flags[_CONTIGUOUS[order]]):
            return self
        handle = run(IDENTITY, handle) if dtype == handle.dtype else _stored(box(handle), dtype)
        if is_plain or order == "C" or self.ndim < 2:
            return array_of(handle)
        return array_of(handle, order_of(np.empty_like(self.mock(), order=order)))  # type: ignore[call-overload]

    def flatten(self, order: str = "C") -> Array:
        return self.ravel(order).copy()  # type: ignore[return-value]

    def conj(self, /) -> Any:
        return np.conjugate(self) if dtypes.is_complex(self.dtype) else self

    conjugate = conj

    def item(self, *index: Any) -> Any:
        """The element as a Python number; while it is recorded or traced, as what stands for one."""
        if not index and self.size != 1:
            raise bad_value("can only convert an array of size 1 to a Python scalar")
        place = index[0] if len(index) == 1 else index or 0
        return python_number(self[place] if isinstance(place, tuple) else self.ravel()[place])

    def tolist(self) -> Any:
        """Nested lists of `item`s."""
        if not (dtypes.is_inexact(self.dtype) and is_live(self)):
            return super().tolist()
        return [x.tolist() if x.ndim else python_number(x) for x in self] if self.ndim else self.item()

    # In place

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: Any = None, order: None = None, *, stable: Any = None) -> None:
        self[...] = np.sort(self, axis)

    def partition(self, kth: Any, axis: int = -1, kind: Any = None, order: None = None) -> None:
        self[...] = np.partition(self, kth, axis)

    def __reduce__(self) -> tuple[Any, ...]:
        if current_context().is_recording(self.handle):
            raise RecordedValueError("Pickling a recorded array would silently cut its gradient; pickle its .numpy().")
        return super().__reduce__()

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        return np.compress(condition, self, axis, out)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return np.clip(self, min, max, out)

    def __array_wrap__(self, array: Any, *how: Any) -> Any:
        return array

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
        return late.functions.result_of(function, args, kwargs)


_CONTIGUOUS = {"C": "C", "F": "F", "A": "FORC"}


def array_of(handle: Handle, order: tuple[int, ...] | None = None) -> Array:
    """A new array. `order` has its axes from the slowest in memory to the fastest."""
    array = _new(Array)
    array._value, array._buffer = handle, None
    if order is not None:
        array._own(Buffer(handle, order))
    return array


def view_of(buffer: Buffer, layout: Layout, is_writeable: bool) -> Array:
    """It is read at once, so that the tape which is open now sees that."""
    view = _new(Array)
    view._buffer, view._is_writeable, view._read_in, view._is_viewed = buffer, is_writeable, None, False
    if layout == buffer.layout:
        view._layout, view._value, view._read_from = buffer.layout, None, -1
    else:
        view._layout, view._value, view._read_from = layout, buffer.read(layout), buffer.handle.id
    return view


def array_like(original: Any, handle: Handle) -> Array:
    """A new array that is laid out as a copy of this ndarray or `Array` would be."""
    if original.ndim < 2 or not isinstance(original, np.ndarray | Array):
        return array_of(handle)
    return laid_out_like(array_of(handle), (original,))


def laid_out_like(result: Array, operands: Sequence[Any]) -> Array:
    """The new result of a ufunc, with its axes in NumPy's order. Whether `reshape` copies depends on that."""
    found, is_c_order = [], True
    for x in operands:
        if type(x) is Array:
            shape = x.shape
            strides = layouts.dense(shape)[2] if x._buffer is None else x._layout[2]
            is_c_order = is_c_order and x._buffer is None
        elif type(x) is np.ndarray:
            shape, strides = x.shape, tuple([stride // x.itemsize for stride in x.strides])
            is_c_order = is_c_order and x.flags.c_contiguous
        else:
            continue
        found.append((shape, strides))
    order = None if is_c_order else layouts.elementwise_order(*found)
    return result if order is None else array_of(result.handle, order)


def python_number(x: Tensor) -> Any:
    """`x.item()`, for a tensor of one element. One that may have a gradient becomes a number's stand-in."""
    if not is_live(x) or (x.handle.is_concrete and not dtypes.is_inexact(x.dtype)):
        return Tensor.item(x)
    wide = np.asarray(x.dtype.type(0).item()).dtype
    return ScalarStandIn(cast_handle(reshaped(x.handle, ()), dtypes.canonical(wide)))


def _indexed_by_scalars(layout: Layout, items: tuple[Any, ...]) -> Layout | None:
    """As `indexed`, for a key with NumPy's integers in it, or with what stands for those."""
    key = []
    for item in items:
        if type(item) not in _BASIC:
            is_known = type(item) in (NumPyScalar, ScalarStandIn) and item.handle.is_concrete and not item.ndim
            if not (is_known or isinstance(item, np.integer)) or not dtypes.is_integer(item.dtype):
                return None
            item = operator.index(item)
        key.append(item)
    return layouts.indexed(layout, tuple(key))


def _stored(value: Any, dtype: DType) -> Handle:
    """`value` in the dtype of the array that it is written into. NumPy casts anything there."""
    if isinstance(value, Tensor):
        handle = value.handle
        if handle.spec.dtype is dtype:
            return handle
        if dtypes.is_complex(handle.dtype) and dtypes.kind(dtype) in (dtypes.INTEGER, dtypes.FLOATING):
            warnings.warn("Casting complex values to real discards the imaginary part", _DISCARDING, stacklevel=3)
            handle = real(box(handle)).handle
        return cast_handle(handle, dtype)
    value = arithmetic.operand(value)
    if isinstance(value, Tensor):
        return _stored(value, dtype)
    is_plain = (type(value) is float or type(value) is int) and dtypes.is_inexact(dtype)
    return to_handle(value if is_plain else np.asarray(value, dtype), dtype)


_DISCARDING = np.exceptions.ComplexWarning


def _rearranging(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self.rearranged(lambda a: getattr(a, name)(*args, **kwargs))


def _as_function(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: late.functions.result_of(function, (self, *args), kwargs)


for _name in ("diagonal", "ravel", "reshape", "squeeze", "swapaxes", "transpose"):
    setattr(Array, _name, _rearranging(_name))
for _name in (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "cumprod", "cumsum", "dot", "max", "mean"),
    *("min", "nonzero", "prod", "put", "repeat", "round", "searchsorted", "std", "sum", "take", "trace", "var"),
):
    setattr(Array, _name, _as_function(getattr(np, _name)))
for _class in (Array, NumPyScalar, ScalarStandIn, WideScalar):
    arithmetic.add_operators(_class)
for _name in arithmetic.BINARY.keys() - {"divmod"}:
    setattr(Array, f"__i{_name}__", arithmetic.in_place(_name))


def _as_scalar_method(name: str) -> Callable[..., Any]:
    """NumPy's scalars have the methods of an array with no axis."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        found = getattr(array_of(self.handle), name)
        found = found(*args, **kwargs) if callable(found) else found
        is_scalar = type(found) is Array and not found.ndim and name != "__getitem__"
        return numpy_value(found.handle) if is_scalar else found

    return method


for _class in (NumPyScalar, WideScalar):
    for _name in (
        *(
            "__copy__",
            "__getitem__",
            "all",
            "any",
            "astype",
            "clip",
            "conj",
            "conjugate",
            "copy",
            "flatten",
            "item",
            "max",
        ),
        *("mean", "min", "prod", "ravel", "repeat", "reshape", "round", "squeeze", "sum", "tolist", "transpose"),
    ):
        setattr(_class, _name, _as_scalar_method(_name))
    for _name in ("T", "imag", "real"):
        setattr(_class, _name, property(_as_scalar_method(_name)))
