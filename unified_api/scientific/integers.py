"""Integer results of `ua.numpy`, which become float64 as NumPy's do: `arange(3) / 10` must not lose digits."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from unified_api.core import dtypes
from unified_api.ops.tensor import Tensor


class Integers(Tensor):
    """A tensor of integers or booleans whose operators and methods take float64 for the default float."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Tensor]:
        return map(as_integers, super().__iter__())


def as_integers(y: Any) -> Any:
    """A plain tensor of integers or booleans as `Integers`; anything else as it is."""
    is_whole = type(y) is Tensor and dtypes.kind(y.dtype) in (dtypes.BOOLEAN, dtypes.INTEGER)
    return Integers(y.handle) if is_whole else y


def _in_64_bits(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        with dtypes.default_dtype(dtypes.float64):
            return as_integers(method(*args, **kwargs))

    return run


for _name, _member in inspect.getmembers(Tensor):
    _method = _member.fget if isinstance(_member, property) else _member
    if inspect.isfunction(_method) and (
        _method.__annotations__.get("return") == "Tensor" or _name == "__array_ufunc__"
    ):
        setattr(Integers, _name, property(_in_64_bits(_method)) if _method is not _member else _in_64_bits(_method))
