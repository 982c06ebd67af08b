"""Python and NumPy values give values of their own kind until they meet a tensor; so do loose tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from unified_api.core.context import current_context
from unified_api.ops import late
from unified_api.ops.factories import named

_Class = TypeVar("_Class", bound=type)


def loosened(result: Any, *, is_of_arrays: bool = True) -> Any:
    """The tensors of a result, made to promote as NumPy's result would; or as Python's, unless `is_of_arrays`."""
    if type(result) is late.Tensor:
        if result.ndim:
            return late.array.array_of(result.handle)
        return late.arithmetic.numpy_value(result.handle) if is_of_arrays else late.ScalarStandIn(result.handle)
    if isinstance(result, tuple | Iterator):
        parts = (loosened(part, is_of_arrays=is_of_arrays) for part in result)
        return tuple(parts) if isinstance(result, tuple) else parts
    return result


def _is_firm(x: Any) -> bool:
    if isinstance(x, late.Tensor):
        return not isinstance(x, late.LooseTensor)
    return current_context().is_native(x) and not getattr(x, "weak_type", False)


def staying_loose(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, giving a loose tensor unless one of its operands is an ordinary one."""

    @functools.wraps(function)
    def loose(*operands: Any, **kwargs: Any) -> Any:
        if any(map(_is_firm, operands)):
            return function(*operands, **kwargs)
        if any(isinstance(x, late.NumPyStandIn | np.ndarray) for x in operands):
            return loosened(function(*operands, **kwargs))
        if any(map(late.convert.is_weak, operands)):
            return function(*operands, **kwargs)
        # Among themselves, scalars keep their full width.
        firm = [late.Tensor(x.handle) if isinstance(x, late.ScalarStandIn) else x for x in operands]
        return loosened(function(*firm, **kwargs), is_of_arrays=late.NumPyScalar in map(type, operands))

    return named(function.__code__.co_qualname)(loose)


def with_loose_results(cls: _Class) -> _Class:
    """Overrides each inherited method and property that gives tensors with its `staying_loose`."""
    for name, member in inspect.getmembers(cls):
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and "Tensor" in function.__annotations__.get("return", ""):
            loose = staying_loose(function)
            setattr(cls, name, property(loose) if isinstance(member, property) else loose)
    return cls
