"""Makes the array functions that are one elementwise op, with the fast paths that eager speed rests on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from unified_api.core import dtypes
from unified_api.core.context import chosen_context, current_context
from unified_api.core.handle import literal
from unified_api.core.op import op_of
from unified_api.ops.convert import ArrayLike, as_floating, promote, to_handle
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable, cell_of

_Function = TypeVar("_Function", bound=Callable[..., Any])
_new = object.__new__
_chosen = chosen_context.get


class Unary(Protocol):
    def __call__(self, x: ArrayLike, /) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x1: ArrayLike, x2: ArrayLike, /) -> Tensor: ...


def named(function: _Function, name: str, doc: str | None) -> _Function:
    """Gives a made function its own name, in tracebacks and error messages too."""
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "unified_api", doc
    return function


def unary(name: str, op_type: str, doc: str, *, floating: bool = True) -> Unary:
    """With `floating`, integers and booleans become the default float first."""
    op = op_of(op_type)

    def function(x: ArrayLike, /) -> Tensor:
        handle = x.handle if type(x) is Tensor else to_handle(x)
        if floating and not handle.spec.is_inexact:
            handle = as_floating(x).handle
        result = _new(Tensor)
        result.handle = (_chosen() or current_context()).run(op, (handle,))[0]
        return result

    return named(function, name, doc)


def binary(name: str, op_type: str, doc: str, *, floating: bool = False) -> Binary:
    """The operands are promoted to one dtype, and broadcast by the kernel."""
    op = op_of(op_type)

    def make(is_operator: bool, is_reflected: bool = False) -> Callable[..., Any]:
        def function(x1: ArrayLike, x2: ArrayLike, /) -> Any:
            if is_reflected:
                x1, x2 = x2, x1
            ctx = _chosen() or current_context()
            kind1, kind2 = type(x1), type(x2)
            a = x1.handle if kind1 is Tensor else ctx.read(cell_of(x1)) if kind1 is Variable else None
            b = x2.handle if kind2 is Tensor else ctx.read(cell_of(x2)) if kind2 is Variable else None
            if b is None:
                if (kind2 is float or kind2 is int) and a is not None and a.spec.is_inexact:
                    b = literal(x2, a.spec.dtype)
            elif a is None and (kind1 is float or kind1 is int) and b.spec.is_inexact:
                a = literal(x1, b.spec.dtype)
            if a is None or b is None or a.spec.dtype is not b.spec.dtype or (floating and not a.spec.is_inexact):
                if is_operator and not is_array_like(x1 if is_reflected else x2):
                    return NotImplemented
                a, b = [x.handle for x in promote(x1, x2, floating=floating)]
            result = _new(Tensor)
            result.handle = ctx.run(op, (a, b))[0]
            return result

        return named(function, name, doc)

    function = make(is_operator=False)
    function.as_operator = make(is_operator=True)  # type: ignore[attr-defined]
    function.as_reflected = make(is_operator=True, is_reflected=True)  # type: ignore[attr-defined]
    return function


def is_array_like(value: Any) -> bool:
    """Whether an operator should take `value`, rather than leave the operation to it."""
    if isinstance(value, Tensor | list | tuple) or dtypes.scalar_kind(value) is not None:
        return True
    return (hasattr(value, "__array__") and getattr(value, "__array_ufunc__", True) is not None) or (
        current_context().is_native(value)
    )
