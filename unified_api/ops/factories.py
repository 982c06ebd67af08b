"""Decorators that write the body of a function or operator which is one op, with the fast path of eager code.

What they decorate is a declaration: a name, types and a docstring, for readers and editors.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from unified_api.core import dtypes
from unified_api.core.backend import backend
from unified_api.core.context import chosen_context, current_context
from unified_api.core.handle import literal
from unified_api.core.op import op_of
from unified_api.ops import late
from unified_api.ops.autocasting import active_casts, product_operands
from unified_api.ops.protocols.numpy_functions import as_left_would, other_operand

_Function = TypeVar("_Function", bound=Callable[..., Any])
_new = object.__new__
_chosen = chosen_context.get


def named(name: str) -> Callable[[_Function], _Function]:
    """A decorator: tracebacks and error messages call the function so."""

    def rename(function: _Function) -> _Function:
        function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
        return function

    return rename


def _declared_as(declaration: _Function, body: Callable[..., Any], name: str | None) -> _Function:
    return cast(_Function, functools.update_wrapper(named(name or declaration.__name__)(body), declaration))


def unary(op_type: str, *, floating: bool = True, name: str | None = None) -> Callable[[_Function], _Function]:
    """With `floating`, integers and booleans become the default float first."""
    op = op_of(op_type)

    def body(x: Any, /) -> Any:
        tensor = late.Tensor
        if type(x) is tensor or type(x) is late.Variable or type(x) is late.Array:
            handle = x.handle
            if handle.spec.is_inexact or not floating:
                result = _new(tensor)
                result.handle = (_chosen() or backend.default_context).run(op, (handle,))[0]
                return result
        return late.convert.apply(op, late.convert.as_floating(x) if floating else late.convert.as_tensor(x))

    return lambda declaration: _declared_as(declaration, body, name)


def binary(
    op_type: str, *, floating: bool = False, operator: str | None = None, reflected: bool = False
) -> Callable[[_Function], _Function]:
    """The operands are promoted to one dtype, and broadcast by the kernel.

    For a method such as `__mul__`, `operator` names the function that it stands for.
    """
    op, is_product = op_of(op_type), op_type == "BatchMatMul"

    def body(x1: Any, x2: Any, /) -> Any:
        if reflected:
            x1, x2 = x2, x1
        if is_product and active_casts() is not None and is_array_like(x1) and is_array_like(x2):
            x1, x2 = product_operands(x1, x2)
        ctx, tensor = _chosen() or backend.default_context, late.Tensor
        kind1, kind2 = type(x1), type(x2)
        a = x1.handle if kind1 is tensor or kind1 is late.Variable else None
        b = x2.handle if kind2 is tensor or kind2 is late.Variable else None
        if b is None:
            if a is not None and (kind2 is float or kind2 is int):
                if a.spec.is_inexact or (kind2 is int and not floating and dtypes.is_integer(a.spec.dtype)):
                    b = literal(x2, a.spec.dtype)
            elif a is not None and kind2 is late.Array:
                b = x2.handle
        elif a is None and (kind1 is float or kind1 is int) and b.spec.is_inexact:
            a = literal(x1, b.spec.dtype)
        elif kind1 is late.Array:
            a = x1.handle
        if a is None or b is None or a.spec.dtype is not b.spec.dtype or (floating and not a.spec.is_inexact):
            if operator and not is_array_like(x1 if reflected else x2):
                return other_operand(operator, x1, x2)
            if operator == "multiply" and kind1 is np.matrix:
                late.arithmetic.refuse_subclass(x1)  # to a matrix, `*` is the product of matrices
            promoted = late.convert.apply(op, *late.convert.promote(x1, x2, floating=floating))
            return as_left_would(x1, promoted) if reflected and operator != "matmul" else promoted
        result = _new(tensor)
        result.handle = ctx.run(op, (a, b))[0]
        return result

    return lambda declaration: _declared_as(declaration, body, operator)


def is_array_like(value: Any) -> bool:
    """Whether an operator should take `value`, rather than leave the operation to it."""
    if isinstance(value, late.Tensor):
        return value.__array_priority__ <= late.Tensor.__array_priority__
    if type(value) is np.ndarray or isinstance(value, (list, tuple)) or dtypes.scalar_kind(value) is not None:
        return True
    is_array = hasattr(value, "__array__") or late.convert.is_foreign_array(value)
    return (is_array and getattr(value, "__array_ufunc__", True) is not None) or current_context().is_native(value)
