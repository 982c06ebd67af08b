"""The box around a handle, and the ways for a value to leave it. Operators and methods are in methods.py."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import (
    FailedPreconditionError,
    GradientWarning,
    InvalidTypeError,
    TracedValueError,
    bad_type,
    bad_value,
)
from unified_api.core.handle import AbstractTensorHandle, Handle, NDArray
from unified_api.core.source_lines import warn
from unified_api.core.spec import Shape


class _RecordedValueError(FailedPreconditionError, InvalidTypeError):
    """A conversion would silently cut a gradient."""


class Tensor:
    """An array. It is a box around an immutable handle; `x[i] = v` puts a new handle in the box."""

    __slots__ = ("handle", "__weakref__")

    # Above NumPy's and JAX's, so that `array + tensor` is a tensor.
    __array_priority__ = 1000
    __hash__: Any = None

    def __init__(self, handle: Handle) -> None:
        if not isinstance(handle, AbstractTensorHandle):
            raise bad_type(f"expected a handle, got a {type(handle).__name__}; make tensors with ua.asarray.")
        self.handle = handle

    @property
    def dtype(self) -> DType:
        return self.handle.spec.dtype

    @property
    def shape(self) -> Shape:
        return self.handle.spec.shape

    @property
    def ndim(self) -> int:
        return self.handle.spec.ndim

    @property
    def size(self) -> int:
        return self.handle.spec.size

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def _escaping(self) -> Handle:
        handle = self.handle
        current_context().note_escape(handle)
        return handle

    def _is_recorded(self) -> bool:
        return current_context().is_recording(self.handle)

    def _refuse_if_recorded(self, conversion: str) -> None:
        if self._is_recorded():
            raise _RecordedValueError(
                f"A tape is recording this tensor, and {conversion} would silently cut its gradient. Use the "
                "ua function of the same name, or ua.from_jax; to leave the tape on purpose, call .numpy()."
            )

    def numpy(self) -> NDArray:
        """The value as a read-only NumPy array. No gradient passes through it."""
        return self._escaping().numpy()

    def jax(self) -> Any:
        """The value as a JAX array. No gradient of a tape passes through it."""
        return self._escaping().native()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self._single(self._escaping()).item()

    def _single(self, handle: Handle) -> NDArray:
        value = handle.numpy()
        if value.size != 1:
            raise bad_value(
                f"a tensor of shape {value.shape} is not one number; "
                "reduce it first, with ua.sum, ua.any or ua.all, or index it."
            )
        return value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        self._refuse_if_recorded("converting it to a NumPy array")
        return np.array(self.handle.numpy(), dtype=dtype, copy=copy)

    def _number(self, conversion: str) -> Any:
        if self._is_recorded():
            warn(
                f"A tape is recording this tensor, and {conversion}() cuts its gradient. Keep it a tensor "
                "(math functions have twins such as ua.exp), or call .item() to leave the tape on purpose.",
                GradientWarning,
            )
        return self.item()

    def __bool__(self) -> bool:
        return bool(self._single(self.handle).item())

    def __float__(self) -> float:
        return float(self._number("float"))

    def __complex__(self) -> complex:
        return complex(self._number("complex"))

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if not dtypes.is_integer(self.dtype) or self.ndim:
            raise bad_type(f"only a 0-d integer tensor is an index; got {self.dtype} of shape {self.shape}.")
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise bad_type("a 0-d tensor has no length.")
        return self.shape[0]

    def __format__(self, format_spec: str) -> str:
        return format(self._single(self.handle).item(), format_spec) if format_spec else str(self)

    def _value_text(self, prefix: str) -> str | None:
        summary = self.handle.summary()
        if summary is not None or dtypes.kind(self.dtype) == dtypes.OPAQUE:
            return summary
        try:
            value = self.handle.numpy()
        except TracedValueError:
            return None
        shown = value.astype(np.float32) if value.dtype == dtypes.bfloat16 else value
        return np.array2string(shown, separator=", ", prefix=prefix)

    def __str__(self) -> str:
        return self._value_text("") or repr(self)

    def __repr__(self) -> str:
        value = self._value_text("Tensor(")
        return f"Tensor(<{self.handle.spec}>)" if value is None else f"Tensor({value}, dtype={self.dtype})"

    def __copy__(self) -> Tensor:
        return Tensor(self.handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (portable_value(self.handle),)

    if TYPE_CHECKING:
        # Set by methods.py.
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Tensor: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __iter__(self) -> Any: ...
        def __eq__(self, other: Any) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: Any) -> Tensor: ...  # type: ignore[override]
        def __neg__(self) -> Tensor: ...
        def __pos__(self) -> Tensor: ...
        def __abs__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def _operator(self, other: Any) -> Tensor: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = __rmatmul__ = _operator
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _operator
        __pow__ = __rpow__ = __lt__ = __le__ = __gt__ = __ge__ = _operator
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _operator
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _operator


def portable_value(handle: Handle) -> Any:
    """The value in a form that can be copied and pickled."""
    return handle.native() if dtypes.kind(handle.dtype) == dtypes.OPAQUE else handle.numpy()


def _restore(value: Any) -> Tensor:
    return Tensor(current_context().constant(value))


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


class LooseTensor(Tensor):
    """In a trace, stands for an argument that would not have been a tensor without the trace.

    It promotes as that argument would, and its operators and methods keep it so.
    """

    __slots__ = ()


class ScalarStandIn(LooseTensor):
    """Stands for a Python or NumPy scalar."""

    __slots__ = ()


class NumPyStandIn(LooseTensor):
    """Stands for a NumPy array."""

    __slots__ = ()
