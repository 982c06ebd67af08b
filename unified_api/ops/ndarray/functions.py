"""NumPy's functions that an `Array` answers directly, with no look into the catalogue of `scientific/`.

They are those whose result may share memory with their argument, and those that inner loops call most. Each takes the
original's own arguments, and returns NotImplemented to leave a call to the catalogue.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.ops import reductions
from unified_api.ops.convert import holds_tensors
from unified_api.ops.ndarray.arithmetic import numpy_value, operand, packed
from unified_api.ops.ndarray.array import Array, array_like, array_of
from unified_api.ops.ndarray.orders import in_numpys_order
from unified_api.ops.protocols.numpy_functions import numpy_support
from unified_api.ops.tensor import LooseTensor, ScalarStandIn, Tensor, WeakTensor


def as_array(array: Any) -> Array:
    """A copy of a real ndarray."""
    return array_like(array, current_context().constant(array))


def stands_for_table(x: Any) -> bool:
    return isinstance(x, Tensor) and hasattr(type(x), "iloc")


def example_of(x: Any) -> Any:
    """A real value of the type that a stand-in stands for. Anything else is its own."""
    if not isinstance(x, LooseTensor) or type(x) is WeakTensor:
        return x.positions if stands_for_table(x) else x  # type: ignore[union-attr]
    if type(x) is Array or x.ndim:
        return np.empty(0, x.dtype)
    return x.dtype.type(0).item() if type(x) is ScalarStandIn else x.dtype.type(0)


def is_plain_tensor(x: Any) -> bool:
    # A tensor of a higher priority stands for another library's object, such as a table.
    return (
        isinstance(x, Tensor) and not isinstance(x, LooseTensor) and x.__array_priority__ == Tensor.__array_priority__
    )


def _as_array(x: Any) -> Any:
    """An `Array` of what holds tensors. NumPy's view of a tensor is read-only, and so is this one."""
    x = operand(x) if isinstance(x, list | tuple) and holds_tensors(x) else x
    if type(x) is Array or not isinstance(x, Tensor):
        return x
    array = array_of(x.handle)
    array.setflags(write=isinstance(x, LooseTensor))
    return array


def as_read_only_array(x: Any) -> Any:
    """A tensor as NumPy would see it. Anything else, a table's stand-in too, stays as it is."""
    return _as_array(x) if is_plain_tensor(x) else x


def _array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0, **hints: Any) -> Any:
    dtype = None if dtype is None else dtypes.as_dtype(np.dtype(dtype))
    if isinstance(object, list | tuple) and holds_tensors(object):
        x, copy = packed(object, dtype), None
    elif isinstance(object, Tensor):
        x = _as_array(object)
    else:
        return NotImplemented
    must_copy = copy is not np._CopyMode.IF_NEEDED and bool(copy)
    y = x.astype(x.dtype if dtype is None else dtype, order or "K", copy=must_copy)
    if y is not x and copy in (False, np._CopyMode.NEVER):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return y[(None,) * (ndmin - y.ndim)] if ndmin > y.ndim else y


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **hints: Any) -> Any:
    return _array(a, dtype, order=order, copy=copy)


def _contiguous(order: str) -> Callable[..., Any]:
    return lambda a, dtype=None, **hints: _array(a, dtype, copy=None, order=order, ndmin=1)


def _like(original: Callable[..., Any]) -> Callable[..., Any]:
    def like(
        a: Any = None, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None, **named: Any
    ) -> Any:
        a = _as_array(named.get("prototype", a))
        if type(a) is not Array:
            return NotImplemented
        made = original(a.mock(), a.dtype if dtype is None else dtype, order, shape=shape)
        return made if dtypes.kind(made.dtype) == dtypes.OPAQUE else as_array(made)

    return like


def _full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    made = _like(np.zeros_like)(as_array(a) if type(a) is np.ndarray else a, *args, **kwargs)
    if made is not NotImplemented:
        made[...] = fill_value
    return made


def _viewing(original: Callable[..., Any], *, may_copy: bool = False) -> Callable[..., Any]:
    def view(*args: Any, **kwargs: Any) -> Any:
        # NumPy passes the call on to the method of a tensor, which gives a tensor.
        is_forwarded = args and isinstance(args[0], Tensor) and not isinstance(args[0], LooseTensor)
        a = _as_array(args[0]) if args and not is_forwarded else None
        if type(a) is not Array:
            return NotImplemented
        found = (a.rearranged if may_copy else a.viewed)(lambda mock: original(mock, *args[1:], **kwargs))
        return NotImplemented if found is None else found

    return view


def _each(original: Callable[..., Any]) -> Callable[..., Any]:
    def views(*arrays: Any) -> Any:
        found = [x.viewed(original) if type(x) is Array else original(x) for x in map(_as_array, arrays)]
        return found[0] if len(found) == 1 else tuple(found)

    return views


def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [_as_array(operand(x)) for x in args]
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple([x if np.shape(x) == shape and hasattr(x, "T") else np.broadcast_to(x, shape) for x in arrays])


def _einsum(*operands: Any, **options: Any) -> Any:
    """`np.einsum("ii->i", a)` is the diagonal that can be written to."""
    if len(operands) != 2 or options or type(operands[1]) is not Array:
        return NotImplemented
    found = operands[1].viewed(functools.partial(np.einsum, operands[0]))
    return NotImplemented if found is None else found


def _part(name: str) -> Callable[..., Any]:
    def part(val: Any) -> Any:
        if not isinstance(val, LooseTensor):
            return NotImplemented
        return getattr(val, name) if type(val) is Array else numpy_value(getattr(Tensor(val.handle), name).handle)

    return part


def _sharing(a: Any, b: Any, /, max_work: Any = None) -> bool:
    return a.shares_memory(b) if type(a) is type(b) is Array else a is b


def _result_type(*operands: Any) -> Any:
    return np.result_type(*[x.dtype if isinstance(y := example_of(x), Tensor) else y for x in operands])


def _dot(a: Any, b: Any, *out: Any, **named: Any) -> Any:
    is_plain = type(a) is Array and type(b) in (Array, np.ndarray) and not (out or named)
    if is_plain and 0 < a.ndim <= 2 and 0 < b.ndim <= 2 and a.shape[-1] == b.shape[0]:
        return a @ b
    return NotImplemented


def _reducing(original: Callable[..., Any], reduce: Callable[..., Tensor]) -> Callable[..., Any]:
    def reduction(a: Any, axis: Any = None, *others: Any, keepdims: Any = False, **named: Any) -> Any:
        is_plain = type(a) is Array and not (others or named) and type(keepdims) is bool
        if not (is_plain and a.ndim and a.size and dtypes.is_inexact(a.dtype)):
            return NotImplemented
        result = numpy_value(reduce(a, axis, keepdims=keepdims).handle)
        return result if a.steps is None else in_numpys_order(result, original, (a, axis), {"keepdims": keepdims})

    return reduction


def _attribute(name: str) -> Callable[..., Any]:
    return lambda a, *axis, **named: (
        NotImplemented if axis or named or not isinstance(a, LooseTensor) else getattr(a, name)
    )


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.dot: _dot,
    **{
        getattr(np, name): _reducing(getattr(np, name), getattr(reductions, name))
        for name in ("max", "mean", "min", "sum")
    },
    **{getattr(np, name): _attribute(name) for name in ("ndim", "shape", "size")},
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: _contiguous("C"),
    np.asfortranarray: _contiguous("F"),
    np.copy: lambda a, order="K", subok=False: _array(a, order=order),
    np.astype: lambda x, dtype, /, *, copy=True, device=None: _array(x, dtype, copy=copy or None),
    np.empty_like: _like(np.zeros_like),
    np.zeros_like: _like(np.zeros_like),
    np.ones_like: _like(np.ones_like),
    np.full_like: _full_like,
    np.broadcast_arrays: _broadcast_arrays,
    np.einsum: _einsum,
    np.real: _part("real"),
    np.imag: _part("imag"),
    np.shares_memory: _sharing,
    np.may_share_memory: _sharing,
    np.result_type: _result_type,
    np.lib.stride_tricks.sliding_window_view: _viewing(np.lib.stride_tricks.sliding_window_view),
    **{getattr(np, name): _each(getattr(np, name)) for name in ("atleast_1d", "atleast_2d", "atleast_3d")},
    **{getattr(np, name): _viewing(getattr(np, name), may_copy=True) for name in ("ravel", "reshape")},
    **{
        getattr(np, name): _viewing(getattr(np, name))
        for name in """array_split broadcast_to diagonal dsplit expand_dims flip fliplr flipud hsplit matrix_transpose
        moveaxis rollaxis rot90 split squeeze swapaxes transpose unstack vsplit""".split()  # noqa: SIM905
        if hasattr(np, name)
    },
}


def is_direct(original: Any) -> bool:
    return original in _FUNCTIONS


def direct_result(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented if this call of one of NumPy's functions is for the catalogue."""
    function = _FUNCTIONS.get(original)
    return NotImplemented if function is None else function(*args, **kwargs)


def result_of(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = direct_result(original, args, kwargs)
    return numpy_support.function(original, args, kwargs) if result is NotImplemented else result
