"""What happens when NumPy, SciPy or pandas is handed a tensor. `Tensor` calls this, so it imports no op."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dis import opmap
from types import FrameType
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.conditions import note_capture
from unified_api.core.context import current_context
from unified_api.core.errors import FailedPreconditionError, InvalidTypeError, UnimplementedError
from unified_api.core.handle import NDArray
from unified_api.core.source_lines import user_line


class NumPySupport:
    """The parts that lie in `unified_api.scientific`, above the ops. `unified_api/__init__.py` installs them."""

    # `(function, args, kwargs)`: a call of one of NumPy's functions, as ops.
    function: Callable[..., Any]
    # `(ufunc, method, inputs, kwargs)`: the same for a ufunc, NumPy's or SciPy's.
    ufunc: Callable[..., Any]
    # `(name, x1, x2)`: an operator between a tensor and a sparse matrix.
    sparse_operator: Callable[..., Any]
    # `(matrix)`: makes a sparse matrix of SciPy's, in place, one that can take recorded values.
    current_sparse: Callable[[Any], Any]
    start_recording: Callable[[Any], None]
    # `(result, table)`: the result of `table - x` or its kin, made to behave as pandas' would.
    labelled: Callable[..., Any]
    # `(ufunc, method, inputs, kwargs)`: a ufunc that has such a table among its inputs.
    table_ufunc: Callable[..., Any]
    # `(callee, args, kwargs)`: a call of pandas in followed code, or NotImplemented.
    table_call: Callable[..., Any]
    # `(original)`: what followed code calls in place of a function or a class of NumPy's or SciPy's.
    replacement: Callable[[Any], Callable[..., Any]]

    def install(self, **parts: Any) -> None:
        assert parts.keys() == NumPySupport.__annotations__.keys()
        vars(self).update(parts)


numpy_support = NumPySupport()
_ARRAY = np.empty(0)
# Above a DataFrame's.
_PANDAS_PRIORITY = 5000
_NO_SOURCE = (
    "its source is missing, or newer than the loaded code",
    "Define it in a file or a notebook cell, and load that anew",
)
_JAX = ("it is JAX code", "Call it through ua.from_jax")
_COMPILED = (
    "it is compiled code, or that of a library with arrays of its own",
    "Write that step with NumPy's functions, or give it a derivative with ua.custom_gradient",
)
# The instructions of `a % b` and `a %= b`.
_PERCENT = (bytes([opmap["BINARY_OP"], 6]), bytes([opmap["BINARY_OP"], 19]))


class RecordedValueError(FailedPreconditionError, InvalidTypeError):
    """Something would silently cut a gradient."""


class ConversionError(RecordedValueError):
    """A recorded tensor was asked for as an ndarray or a number."""

    _is_blamed = False

    def blame(self, callee: Any, *, has_no_source: bool) -> None:
        """Names the function that asked, which could not be followed, and the line that called it."""
        if self._is_blamed:
            return
        owner = getattr(callee, "__module__", None) or type(getattr(callee, "__self__", callee)).__module__
        name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", type(callee).__name__)
        is_jax = str(owner).partition(".")[0] in ("jax", "jaxlib", "flax", "optax", "equinox")
        why, remedy = _NO_SOURCE if has_no_source else _JAX if is_jax else _COMPILED
        self._is_blamed = True
        self.args = (
            f"{f'{owner}.{name}'.removeprefix('builtins.')}, called at {user_line()}, would silently cut the gradient "
            f"of a recorded value by converting it, and cannot be followed: {why}. {remedy}. "
            "To leave the tape on purpose, call .numpy().",
        )


class UnsupportedCallError(UnimplementedError, FailedPreconditionError, TypeError):
    """No implementation takes these arguments. The other two bases are those of a refused conversion."""


def is_live(x: Any) -> bool:
    """Whether what is computed from this tensor must be ops: it is traced, or a tape records it.

    A trace outlives the tapes of its first call, so a later one may record any floating tensor that it captures.
    """
    ctx, handle = current_context(), x.handle
    return not handle.is_concrete or ctx.is_recording(handle) or (ctx.is_tracing and handle.spec.is_inexact)


def holds_live(values: Iterable[Any]) -> bool:
    """Whether a live tensor is among these, or in their lists and tuples."""
    for value in values:
        if isinstance(value, list | tuple):
            if holds_live(value):
                return True
        elif hasattr(type(value), "handle") and hasattr(value, "__array_ufunc__") and is_live(value):
            return True
    return False


def array_function(x: Any, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`x.__array_function__`. Unless a tensor is live, NumPy goes on as if there were no such method."""
    if holds_live((x, args, *kwargs.values())):
        return numpy_support.function(function, args, kwargs)
    if not all(issubclass(kind, np.ndarray) or hasattr(kind, "handle") for kind in types):
        return NotImplemented
    return numpys_own(function, args, kwargs)


def numpys_own(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls one of NumPy's functions without offering the call to its arguments first."""
    return _ARRAY.__array_function__(function, (np.ndarray,), args, kwargs)


def to_array(x: Any, dtype: Any, copy: bool | None, caller: FrameType) -> NDArray:
    """`x.__array__`, called from that frame."""
    if _is_in_sparse_operator(caller) and is_live(x):
        # SciPy leaves `S @ x` or `S * x` to `x` only if NumPy can make nothing of it but one opaque object.
        return np.empty((), object)
    handle = x.handle
    has_gradient = dtype is None or dtypes.kind(np.dtype(dtype)) not in (dtypes.BOOLEAN, dtypes.INTEGER)
    if has_gradient and current_context().is_recording(handle):
        raise ConversionError(
            "A tape is recording this tensor, and converting it to a NumPy array would silently cut its gradient. "
            "Call the code that does so through ua.from_numpy, which records np.asarray, np.array([a, b]), "
            "`buffer[i] = x` and SciPy; or use ua.numpy and ua.scipy. To leave the tape on purpose, call .numpy()."
        )
    note_capture(handle)
    return np.array(handle.numpy(), dtype=dtype, copy=copy)


def _is_in_sparse_operator(frame: FrameType | None) -> bool:
    while frame is not None and _module_of(frame).startswith("scipy.sparse"):
        if frame.f_code.co_name in ("__matmul__", "__mul__", "__truediv__"):
            return True
        frame = frame.f_back
    return False


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def refuse_unless_formatting(conversion: str, caller: FrameType) -> None:
    """For `float(x)` of a recorded tensor. `"%.3f" % x` asks for the same, and only the instruction tells it apart."""
    if caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] not in _PERCENT:
        raise ConversionError(
            f"A tape is recording this tensor, and {conversion}() would silently cut its gradient. Keep it a tensor "
            "(math functions have twins such as ua.exp), call the code through ua.from_numpy, "
            "or call .item() to leave the tape on purpose."
        )


def pandas_priority(x: Any) -> int | None:
    """`x.__pandas_priority__`: pandas leaves an operator to a live tensor."""
    return _PANDAS_PRIORITY if is_live(x) else None


def is_of_pandas(value: Any, *classes: str) -> bool:
    """It imports nothing."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple([getattr(pandas, name) for name in classes]))


def is_table(value: Any) -> bool:
    return is_of_pandas(value, "Series", "DataFrame")


def as_left_would(left: Any, result: Any) -> Any:
    """The result of an elementwise operator that `left` has passed on to a tensor."""
    return numpy_support.labelled(result, left) if hasattr(type(left), "iloc") and is_table(left) else result


def is_sparse(value: Any) -> bool:
    """Whether this is a sparse matrix or array of SciPy's. It imports nothing."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def other_operand(name: str, x1: Any, x2: Any) -> Any:
    """The operator of this name ("matmul", "multiply") where one side is a tensor and the other is not array-like."""
    if (is_sparse(x1) or is_sparse(x2)) and holds_live((x1, x2)):
        return numpy_support.sparse_operator(name, x1, x2)
    return NotImplemented
