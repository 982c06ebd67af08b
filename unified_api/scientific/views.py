"""NumPy's functions whose result may share memory with their argument: views, and `asarray` with its kin.

They come before the catalogue, and take the original's own arguments. One returns NotImplemented to leave a call to it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.following.boundary import is_plain_tensor
from unified_api.following.calls import as_array
from unified_api.following.replacements import example_of
from unified_api.ops.convert import holds_tensors
from unified_api.ops.ndarray.arithmetic import numpy_value, operand, packed
from unified_api.ops.ndarray.array import Array, array_of
from unified_api.ops.tensor import LooseTensor, Tensor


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
        return getattr(val, name) if type(val) is Array else numpy_value(getattr(val, name).handle)

    return part


def _sharing(a: Any, b: Any, /, max_work: Any = None) -> bool:
    return a.shares_memory(b) if type(a) is type(b) is Array else a is b


def _result_type(*operands: Any) -> Any:
    return np.result_type(*[x.dtype if isinstance(y := example_of(x), Tensor) else y for x in operands])


SHARING: dict[str, Callable[..., Any]] = {
    "numpy.array": _array,
    "numpy.asarray": _asarray,
    "numpy.asanyarray": _asarray,
    "numpy.ascontiguousarray": _contiguous("C"),
    "numpy.asfortranarray": _contiguous("F"),
    "numpy.copy": lambda a, order="K", subok=False: _array(a, order=order),
    "numpy.astype": lambda x, dtype, /, *, copy=True, device=None: _array(x, dtype, copy=copy or None),
    "numpy.empty_like": _like(np.zeros_like),
    "numpy.zeros_like": _like(np.zeros_like),
    "numpy.ones_like": _like(np.ones_like),
    "numpy.full_like": _full_like,
    "numpy.broadcast_arrays": _broadcast_arrays,
    "numpy.einsum": _einsum,
    "numpy.real": _part("real"),
    "numpy.imag": _part("imag"),
    "numpy.shares_memory": _sharing,
    "numpy.may_share_memory": _sharing,
    "numpy.result_type": _result_type,
    "numpy.lib.stride_tricks.sliding_window_view": _viewing(np.lib.stride_tricks.sliding_window_view),
    **{f"numpy.{name}": _each(getattr(np, name)) for name in ("atleast_1d", "atleast_2d", "atleast_3d")},
    **{f"numpy.{name}": _viewing(getattr(np, name), may_copy=True) for name in ("ravel", "reshape")},
    **{
        f"numpy.{name}": _viewing(getattr(np, name))
        for name in """array_split broadcast_to diagonal dsplit expand_dims flip fliplr flipud hsplit matrix_transpose
        moveaxis rollaxis rot90 split squeeze swapaxes transpose unstack vsplit""".split()  # noqa: SIM905
        if hasattr(np, name)
    },
}
