"""`Tensor`: the box around a handle, the ways for a value to leave it, and its methods."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.conditions import note_capture
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import AbstractTensorHandle, Handle, NDArray
from unified_api.core.op import IDENTITY
from unified_api.core.spec import Shape
from unified_api.ops import late
from unified_api.ops.arguments import Axes, as_int
from unified_api.ops.protocols import numpy_functions
from unified_api.ops.protocols.flat import Flat
from unified_api.ops.protocols.numpy_methods import is_column_major, one_correction, refuse_out
from unified_api.ops.protocols.operators import Operators
from unified_api.ops.protocols.parts import MayBePart, part_of, refuse_if_part
from unified_api.ops.protocols.stand_ins import with_loose_results

if TYPE_CHECKING:
    from unified_api.ops.late import ArrayLike, Indexer

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class Tensor(Operators, MayBePart):
    """An array, with NumPy's operators, indexing and methods. Make one with `ua.asarray`, `ua.zeros` and the like.

    It is a box around an immutable `handle`; `x[i] = v` puts a new handle in the box. The methods take NumPy's
    arguments, so that `np.sum(x)` and its kin work, but `out` must be None.

    >>> x = ua.asarray([[1.0, 2.0], [3.0, 4.0]])
    >>> (x @ x.T)[0].sum()
    Tensor(16., dtype=float32)
    """

    __slots__ = ("handle", "__weakref__")

    def __init__(self, handle: Handle) -> None:
        if not isinstance(handle, AbstractTensorHandle):
            raise bad_type(f"expected a handle, got a {type(handle).__name__}; make tensors with ua.asarray.")
        self.handle = handle

    @property
    def dtype(self) -> DType:
        """The type of the elements, a NumPy dtype."""
        return self.handle.spec.dtype

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.handle.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.handle.spec.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.handle.spec.size

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return self.size * self.itemsize

    @property
    def device(self) -> Any:
        """The device, or the sharding if there are several. None while the tensor is traced."""
        return late.placement.device_of(self)

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return late.manipulation.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes exchanged."""
        return late.manipulation.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """The real part."""
        return part_of(self, late.elementwise.real(self))

    @property
    def imag(self) -> Tensor:
        """The imaginary part; zeros for a real tensor."""
        return part_of(self, late.elementwise.imag(self))

    # Indexing

    @property
    def at(self) -> Indexer:
        """`x.at[i].set(v)` and `x.at[i].add(v)` give an updated copy of `x`.

        >>> ua.zeros(3).at[[0, 0, 2]].add(1)
        Tensor([2., 0., 1.], dtype=float32)
        """
        return late.updates.Indexer(self)

    @property
    def flat(self) -> Flat:
        """The elements row by row, to index or to assign.

        >>> x = ua.zeros((2, 2))
        >>> x.flat[::3] += 1
        >>> x.tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return Flat(self)

    def __getitem__(self, key: Any, /) -> Tensor:
        """`self[key]`, by NumPy's rules. The result is never a view, so a slice refuses writes."""
        part = late.getitem(self, key)
        is_view = not key.handle.spec.ndim if type(key) is Tensor else type(key) is int or _is_basic(key)
        return part_of(self, part) if is_view else part

    def __setitem__(self, key: Any, value: ArrayLike, /) -> None:
        """`self[key] = value`. Other tensors, and what a tape has recorded, keep the old values."""
        refuse_if_part(self)
        late.updates.setitem(self, key, value)

    def __iter__(self) -> Iterator[Tensor]:
        """The slices along the first axis, of the value that the tensor has now."""
        return (part_of(self, row) for row in late.joining.iterate(self))

    def __len__(self) -> int:
        shape = self.shape
        if not shape:
            raise bad_type("a 0-d tensor has no length.")
        return shape[0]

    # Taking the value out

    def numpy(self) -> NDArray:
        """The value as a read-only NumPy array. No gradient passes through it.

        >>> ua.arange(3).numpy()
        array([0, 1, 2], dtype=int32)
        """
        return _escaping(self).numpy()

    def jax(self) -> Any:
        """The value as a JAX array of its own, which may be donated. No gradient of a tape passes through it.

        >>> ua.arange(3).jax()
        Array([0, 1, 2], dtype=int32)
        """
        return _escaping(self).native_copy()

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers.

        >>> ua.eye(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return self.numpy().tolist()

    def item(self) -> Any:
        """The one element, as a Python number.

        >>> ua.asarray([0.5]).item()
        0.5
        """
        return _single(_escaping(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return numpy_functions.to_array(self, dtype, copy, sys._getframe(1))

    def __bool__(self) -> bool:
        note_capture(handle := self.handle)
        return bool(_single(handle))

    def __float__(self) -> float:
        return float(_number(self, "float"))

    def __complex__(self) -> complex:
        return complex(_number(self, "complex"))

    def __int__(self) -> int:
        return int(Tensor.item(self))

    def __index__(self) -> int:
        if not dtypes.is_integer(self.dtype) or self.ndim:
            raise bad_type(f"only a 0-d integer tensor is an index; got {self.dtype} of shape {self.shape}.")
        return int(Tensor.item(self))

    def __format__(self, format_spec: str) -> str:
        return format(_single(self.handle), format_spec) if format_spec else str(self)

    def __str__(self) -> str:
        return late.display.as_str(self)

    def __repr__(self) -> str:
        return late.display.as_repr(self)

    def _repr_html_(self) -> str:
        return late.display.as_html(self)

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (portable_value(_escaping(self)), isinstance(self, WeakTensor))

    # Other libraries

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The module `unified_api`, which follows the Python array API standard."""
        if api_version is not None and api_version not in _API_VERSIONS:
            raise bad_value(f"api_version must be None or one of {', '.join(_API_VERSIONS)}; got {api_version!r}.")
        return sys.modules["unified_api"]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return late.ufuncs.array_ufunc(self, ufunc, method, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
        return numpy_functions.array_function(self, function, types, args, kwargs)

    @property
    def __pandas_priority__(self) -> int | None:
        return numpy_functions.pandas_priority(self)

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """A DLPack capsule of a copy. With `copy=False` it shares the memory, to which nobody may then write."""
        return late.dlpack.to_dlpack(self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        """The DLPack type and number of the tensor's device."""
        return late.dlpack.dlpack_device(self)

    # Dtype, device and shape

    def astype(self, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
        """The tensor in `dtype`, and on `device` if one is given. `copy=False` may give the tensor itself.

        >>> ua.asarray([1.7, -1.7]).astype(int)
        Tensor([ 1, -1], dtype=int32)
        """
        return late.manipulation.astype(self, dtype, copy=copy, device=device)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Tensor:
        """The tensor on `device`, from where its gradient comes back. `stream` must be None.

        >>> ua.ones(2).to_device("cpu:0")
        Tensor([1., 1.], dtype=float32)
        """
        return late.placement.to_device(self, device, stream=stream)

    def copy(self) -> Tensor:
        """A tensor of the same value, which `x[i] = v` leaves alone. Gradients pass through.

        >>> ua.ones(2).copy()
        Tensor([1., 1.], dtype=float32)
        """
        return late.convert.apply(IDENTITY, self)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """The same elements in `shape`, given as one tuple or size by size. `copy` is ignored.

        They are read and placed row by row, or with `order="F"` column by column.

        >>> ua.arange(6).reshape(2, -1).shape
        (2, 3)
        """
        sizes = shape[0] if len(shape) == 1 else shape
        if order != "C" and is_column_major(order):
            return late.manipulation.reshape(self.T, late.manipulation.reshape(self, sizes).shape[::-1]).T
        return late.manipulation.reshape(self, sizes)

    def ravel(self, order: str = "C") -> Tensor:
        """The elements as a vector. Row by row, or with `order="F"` column by column.

        >>> ua.eye(2).ravel()
        Tensor([1., 0., 0., 1.], dtype=float32)
        """
        return late.manipulation.reshape(self.T if is_column_major(order) else self, (self.size,))

    def flatten(self, order: str = "C") -> Tensor:
        """As `ravel` in this `order`, but a tensor of its own, which takes writes.

        >>> ua.eye(2).flatten()
        Tensor([1., 0., 0., 1.], dtype=float32)
        """
        elements = self.ravel(order)
        return type(elements)(elements.handle)

    def squeeze(self, /, axis: Axes = None) -> Tensor:
        """The tensor without `axis`, one or several of size 1; by default without all such axes.

        >>> ua.ones((1, 3, 1)).squeeze().shape
        (3,)
        """
        return late.manipulation.squeeze(self, axis)

    def transpose(self, *axes: Any) -> Tensor:
        """The tensor with its `axes` in this order, given as one tuple or one by one; by default reversed.

        >>> ua.ones((2, 3, 4)).transpose(0, 2, 1).shape
        (2, 4, 3)
        """
        return late.manipulation.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, /, axis1: int, axis2: int) -> Tensor:
        """The tensor with `axis1` and `axis2` exchanged.

        >>> ua.ones((2, 3, 4)).swapaxes(0, 1).shape
        (3, 2, 4)
        """
        return late.manipulation.swapaxes(self, axis1, axis2)

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Tensor:
        """Each slice along `axis` as often as `repeats` says; with no axis, each element.

        >>> ua.arange(3).repeat(2)
        Tensor([0, 0, 1, 1, 2, 2], dtype=int32)
        """
        return late.manipulation.repeat(self, repeats, axis)

    def take(self, indices: ArrayLike, axis: int | None = None, out: None = None, mode: str = "raise") -> Tensor:
        """The slices at `indices` along `axis`; with no axis, the elements. `mode` must be "raise".

        >>> ua.asarray([10, 20, 30]).take([2, 0])
        Tensor([30, 10], dtype=int32)
        """
        refuse_out(out)
        if mode != "raise":
            raise bad_value(f"only mode 'raise' is supported; got {mode!r}. Use ua.clip or % on the indices.")
        return late.take(self, indices, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """The diagonal of `axis1` and `axis2` that is `offset` above the main one, as the last axis of the result.

        >>> ua.asarray([[1, 2], [3, 4]]).diagonal()
        Tensor([1, 4], dtype=int32)
        """
        matrices = late.manipulation.moveaxis(self, (axis1, axis2), (-2, -1))
        return part_of(self, late.products.diagonal_of(matrices, as_int(offset, "offset")))

    # Arithmetic

    def clip(self, min: ArrayLike = None, max: ArrayLike = None, out: None = None) -> Tensor:
        """Each element kept between `min` and `max`; a bound of None is no bound.

        >>> ua.arange(4).clip(1, 2)
        Tensor([1, 1, 2, 2], dtype=int32)
        """
        refuse_out(out)
        return late.elementwise.clip(self, min, max)

    def round(self, decimals: int = 0, out: None = None) -> Tensor:
        """Each element rounded to so many `decimals`, with ties to even. The gradient is 0.

        >>> ua.asarray([0.25, 1.26]).round(1)
        Tensor([0.2, 1.3], dtype=float32)
        """
        refuse_out(out)
        return late.elementwise.round_to(self, decimals)

    __round__ = round

    def conj(self, /) -> Tensor:
        """The complex conjugate; a real tensor is unchanged.

        >>> ua.asarray(1 + 2j).conj()
        Tensor(1.-2.j, dtype=complex64)
        """
        return late.elementwise.conj(self)

    conjugate = conj

    def dot(self, other: ArrayLike, /) -> Tensor:
        """Contracts the last axis with the last but one of `other`, or with its only one.

        >>> ua.arange(3).dot([1, 1, 2])
        Tensor(5, dtype=int32)
        """
        return late.products.dot(self, other)

    # Reductions and sorting

    def sum(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """The sum over `axis`, by default over all, taken in `dtype`. `keepdims` leaves those axes at size 1.

        >>> ua.ones((2, 3)).sum(axis=1)
        Tensor([3., 3.], dtype=float32)
        """
        refuse_out(out)
        return late.reductions.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None) -> Tensor:
        """The sum of `diagonal(offset, axis1, axis2)`, taken in `dtype`.

        >>> ua.asarray([[1, 2], [3, 4]]).trace()
        Tensor(5, dtype=int32)
        """
        return self.diagonal(offset, axis1, axis2).sum(-1, dtype, out)

    def prod(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """The product over `axis`, by default over all, taken in `dtype`. `keepdims` leaves those axes at size 1.

        >>> ua.asarray([2, 3, 4]).prod()
        Tensor(24, dtype=int32)
        """
        refuse_out(out)
        return late.reductions.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """The mean over `axis`, by default over all, taken in `dtype`. `keepdims` leaves those axes at size 1.

        >>> ua.arange(4).mean()
        Tensor(1.5, dtype=float32)
        """
        refuse_out(out)
        return late.reductions.mean(_in(self, dtype), axis, keepdims=keepdims)

    def var(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float | None = None,
    ) -> Tensor:
        """`ua.var` over `axis`, taken in `dtype`, with `keepdims`. `ddof` is NumPy's name for `correction`.

        >>> ua.asarray([1.0, 3.0]).var(ddof=1)
        Tensor(2., dtype=float32)
        """
        refuse_out(out)
        return late.reductions.var(
            _in(self, dtype), axis, correction=one_correction(ddof, correction), keepdims=keepdims
        )

    def std(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float | None = None,
    ) -> Tensor:
        """`ua.std` over `axis`, taken in `dtype`, with `keepdims`. `ddof` is NumPy's name for `correction`.

        >>> ua.asarray([1.0, 3.0]).std()
        Tensor(1., dtype=float32)
        """
        refuse_out(out)
        return late.reductions.std(
            _in(self, dtype), axis, correction=one_correction(ddof, correction), keepdims=keepdims
        )

    def max(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
        """The largest element over `axis`, which `keepdims` leaves at size 1. Ties share the gradient equally.

        >>> ua.asarray([1, 3, 2]).max()
        Tensor(3, dtype=int32)
        """
        refuse_out(out)
        return late.reductions.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
        """The smallest element over `axis`, which `keepdims` leaves at size 1. Ties share the gradient equally.

        >>> ua.asarray([1, 3, 2]).min()
        Tensor(1, dtype=int32)
        """
        refuse_out(out)
        return late.reductions.min(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, out: None = None, keepdims: bool = False) -> Tensor:
        """The index of the first largest element along `axis`, which `keepdims` leaves at size 1; by default of all.

        >>> ua.asarray([1, 3, 2]).argmax()
        Tensor(1, dtype=int32)
        """
        refuse_out(out)
        return late.reductions.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, out: None = None, keepdims: bool = False) -> Tensor:
        """The index of the first smallest element along `axis`, which `keepdims` leaves at size 1; by default of all.

        >>> ua.asarray([1, 3, 2]).argmin()
        Tensor(0, dtype=int32)
        """
        refuse_out(out)
        return late.reductions.argmin(self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Whether any element is true, over `axis`, which `keepdims` leaves at size 1.

        >>> ua.asarray([True, False]).any()
        Tensor(True, dtype=bool)
        """
        refuse_out(out)
        return late.reductions.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Whether every element is true, over `axis`, which `keepdims` leaves at size 1.

        >>> ua.asarray([True, False]).all()
        Tensor(False, dtype=bool)
        """
        refuse_out(out)
        return late.reductions.all(self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
        """The running sum along `axis`, taken in `dtype`; with no axis, of all elements.

        >>> ua.asarray([1, 2, 3]).cumsum()
        Tensor([1, 3, 6], dtype=int32)
        """
        refuse_out(out)
        return late.reductions.cumsum(self, axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
        """The running product along `axis`, taken in `dtype`; with no axis, of all elements.

        >>> ua.asarray([1, 2, 3]).cumprod()
        Tensor([1, 2, 6], dtype=int32)
        """
        refuse_out(out)
        return late.reductions.cumprod(self, axis, dtype)

    def argsort(
        self, axis: int | None = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None
    ) -> Tensor:
        """The indices that sort along `axis`. Whatever `kind` and `stable` say, it is stable. `order` must be None.

        >>> ua.asarray([3, 1, 2]).argsort()
        Tensor([1, 2, 0], dtype=int32)
        """
        if order is not None:
            raise bad_value(f"tensors have no fields to order by; got order={order!r}.")
        return late.sorting.argsort(self.ravel()) if axis is None else late.sorting.argsort(self, axis)

    def nonzero(self, /) -> tuple[Tensor, ...]:
        """For each axis, the indices of the elements that are not zero. It cannot be traced.

        >>> ua.asarray([0, 5, 7]).nonzero()
        (Tensor([1, 2], dtype=int32),)
        """
        return late.sorting.nonzero(self)


@with_loose_results
class LooseTensor(Tensor):
    """Stands for a value that is not a tensor, and so has no width of its own beside one.

    It promotes as that value would, and its operators and methods keep it so.
    """

    __slots__ = ()


class ScalarStandIn(LooseTensor):
    """Stands for a scalar that gives only its kind to a tensor, such as a Python one."""

    __slots__ = ()


class NumPyScalar(ScalarStandIn):
    """Stands for a NumPy scalar that is not wide. It keeps its dtype among NumPy's values."""

    __slots__ = ()

    def __hash__(self) -> int:
        if self.handle.spec.is_inexact:
            raise TypeError("a recorded number cannot be a key; call .numpy() to leave the tape on purpose.")
        return hash(_single(self.handle))


class NumPyStandIn(LooseTensor):
    """Promotes as a NumPy array does. `ndarray.array.Array` is the one that behaves so, too."""

    __slots__ = ()


class WeakTensor(LooseTensor):
    """A tensor that is made only of NumPy's float64 scalars. Every array function keeps it so."""

    __slots__ = ()


class WideScalar(WeakTensor):
    """Stands for a NumPy float64 or complex128 scalar itself."""

    __slots__ = ()


_BASIC_TYPES = frozenset({slice, int, type(None), type(Ellipsis)})


def _is_basic(key: Any) -> bool:
    """Whether NumPy would answer this key with a view."""
    for item in key if type(key) is tuple else (key,):
        if type(item) not in _BASIC_TYPES and (isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0):
            return False
    return True


def _escaping(x: Tensor) -> Handle:
    handle = x.handle
    current_context().note_escape(handle)
    return handle


def _single(handle: Handle) -> Any:
    value = handle.numpy()
    if value.size != 1:
        raise bad_value(
            f"a tensor of shape {value.shape} is not one number; "
            "reduce it first, with ua.sum, ua.any or ua.all, or index it."
        )
    return value.item()


def _number(x: Tensor, conversion: str) -> Any:
    if current_context().is_recording(x.handle):
        numpy_functions.refuse_unless_formatting(conversion, sys._getframe(2))
    return Tensor.item(x)


def _in(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else x.astype(dtype, copy=False)


def portable_value(handle: Handle) -> Any:
    """The value in a form that can be pickled."""
    return handle.native() if dtypes.kind(handle.dtype) == dtypes.OPAQUE else handle.numpy()


def _restore(value: Any, is_weak: bool = False) -> Tensor:
    return (WeakTensor if is_weak else Tensor)(current_context().constant(value))


_new: Callable[[type[Tensor]], Tensor] = object.__new__


def box(handle: Handle) -> Tensor:
    """`Tensor(handle)` without the check, in half the time."""
    tensor = _new(Tensor)
    tensor.handle = handle
    return tensor


def boxes(handles: Iterable[Handle | None]) -> list[Any]:
    """`box` of each, and None for None, without a call for each."""
    tensors = []
    for handle in handles:
        tensor = None
        if handle is not None:
            tensor = _new(Tensor)
            tensor.handle = handle
        tensors.append(tensor)
    return tensors
