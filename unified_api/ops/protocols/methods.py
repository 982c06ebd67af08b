"""Gives `Tensor` its operators and methods, which are the array functions by other names."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from unified_api.core.errors import bad_value
from unified_api.ops import elementwise, joining, logic, manipulation, placement, reductions, sorting
from unified_api.ops.factories import is_array_like, named
from unified_api.ops.indexing import indexing, updates
from unified_api.ops.linalg import products
from unified_api.ops.protocols import dlpack, numpy_methods, ufuncs
from unified_api.ops.protocols.stand_ins import loosened, staying_loose
from unified_api.ops.tensor import LooseTensor, Tensor
from unified_api.ops.variable import Variable

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def _array_namespace(x: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    """The module `unified_api`, which follows the Python array API standard."""
    if api_version is not None and api_version not in _API_VERSIONS:
        raise bad_value(f"api_version must be None or one of {', '.join(_API_VERSIONS)}; got {api_version!r}.")
    return sys.modules["unified_api"]


def _dlpack(
    x: Tensor, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    return dlpack.to_dlpack(x, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "add": elementwise.add,
    "sub": elementwise.subtract,
    "mul": elementwise.multiply,
    "truediv": elementwise.divide,
    "floordiv": elementwise.floor_divide,
    "mod": elementwise.remainder,
    "pow": elementwise.pow,
    "matmul": products.matmul,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
    "lshift": logic.bitwise_left_shift,
    "rshift": logic.bitwise_right_shift,
}
_COMPARISONS: dict[str, Callable[..., Tensor]] = {
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less,
    "le": logic.less_equal,
    "gt": logic.greater,
    "ge": logic.greater_equal,
}
_METHODS: dict[str, Callable[..., Any]] = {
    "__abs__": elementwise.abs,
    "__invert__": logic.bitwise_invert,
    "__neg__": elementwise.negative,
    "__pos__": elementwise.positive,
    "__round__": numpy_methods.round,
    "__getitem__": named(indexing.getitem, "__getitem__", indexing.getitem.__doc__),
    "astype": manipulation.astype,
    "conj": elementwise.conj,
    "conjugate": elementwise.conj,
    "dot": products.dot,
    "nonzero": sorting.nonzero,
    "squeeze": manipulation.squeeze,
    "swapaxes": manipulation.swapaxes,
    **numpy_methods.METHODS,
}
_PROPERTIES: dict[str, Callable[..., Any]] = {
    "T": manipulation.transpose,
    "mT": manipulation.matrix_transpose,
    "real": elementwise.real,
    "imag": elementwise.imag,
}
# These are the same for stand-ins.
_PROTOCOLS: dict[str, Any] = {
    "__array_namespace__": named(_array_namespace, "__array_namespace__", _array_namespace.__doc__),
    "__array_ufunc__": ufuncs.array_ufunc,
    "__contains__": lambda x, value: is_array_like(value) and bool(reductions.any(x == value)),
    "__dlpack__": named(_dlpack, "__dlpack__", dlpack.to_dlpack.__doc__),
    "__dlpack_device__": dlpack.dlpack_device,
    "__iter__": named(joining.iterate, "__iter__", joining.iterate.__doc__),
    "__setitem__": named(updates.setitem, "__setitem__", updates.setitem.__doc__),
    "at": property(updates.Indexer, doc="`x.at[i].set(v)` and `x.at[i].add(v)` give an updated copy of `x`."),
    "device": property(placement.device_of),
    "to_device": placement.to_device,
}


def _operator(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def operator(self: Tensor, other: Any, /) -> Any:
        return function(self, other) if type(other) is int or is_array_like(other) else NotImplemented

    return getattr(function, "as_operator", None) or named(operator, function.__name__, function.__doc__)


def _reflected(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def operator(self: Tensor, other: Any, /) -> Any:
        is_number = type(other) is float or type(other) is int
        return function(other, self) if is_number or is_array_like(other) else NotImplemented

    return getattr(function, "as_reflected", None) or named(operator, function.__name__, function.__doc__)


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def operator(self: Variable, other: Any, /) -> Variable:
        return self.assign(function(self, other))

    return named(operator, function.__name__, function.__doc__)


def _loose(method: Callable[..., Any]) -> Callable[..., Any]:
    return named(staying_loose(method), method.__name__, method.__doc__)


def _install() -> None:
    methods = dict(_METHODS)
    for name, function in _ARITHMETIC.items():
        methods[f"__{name}__"], methods[f"__r{name}__"] = _operator(function), _reflected(function)
        setattr(Variable, f"__i{name}__", _in_place(function))
    methods["__divmod__"], methods["__rdivmod__"] = _operator(ufuncs.divmod), _reflected(ufuncs.divmod)
    methods.update({f"__{name}__": _operator(function) for name, function in _COMPARISONS.items()})
    for name, method in methods.items():
        setattr(Tensor, name, method)
        setattr(LooseTensor, name, _loose(method))
    for name, getter in _PROPERTIES.items():
        setattr(Tensor, name, property(getter))
        setattr(LooseTensor, name, property(_loose(getter)))
    for name, member in _PROTOCOLS.items():
        setattr(Tensor, name, member)
    LooseTensor.__iter__ = lambda x: map(loosened, joining.iterate(x))  # type: ignore[method-assign]


_install()
