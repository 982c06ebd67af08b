"""The members of `ua.numpy` and `ua.scipy` that are no functions: the real object, whose methods are followed."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from typing import Any

from unified_api.core.context import current_context
from unified_api.following.boundary import call_followed
from unified_api.ops.convert import as_tensor
from unified_api.ops.ndarray.functions import as_read_only_array
from unified_api.scientific.operands import as_numpy_result, mapped


class Followed:
    """Stands for a class or an instance. Its methods take and give tensors, and other such instances."""

    def __init__(self, original: Any) -> None:
        self._original, self.__doc__ = original, original.__doc__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._original, name)
        if not inspect.isroutine(member):
            return member
        return functools.wraps(member, updated=())(lambda *args, **kwargs: self._run(member, *args, **kwargs))

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __repr__(self) -> str:
        return f"ua.from_numpy({self._original!r})"

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(_unwrapped(instance), self._original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._original, *args, **kwargs)

    def __len__(self) -> int:
        return len(self._original)

    def __bool__(self) -> bool:
        return bool(self._original)

    def __getitem__(self, key: Any) -> Any:
        return self._run(self._original.__getitem__, key)

    def __mul__(self, other: Any) -> Any:
        return self._run(self._original.__mul__, other)

    def __pow__(self, exponent: Any) -> Any:
        return self._run(self._original.__pow__, exponent)

    def _run(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = self._original if isinstance(self._original, type) else type(self._original)
        result = call_followed(function, *mapped(_unwrapped, (args, kwargs)))
        return mapped(lambda y: Followed(y) if isinstance(y, kind) else as_numpy_result(y), result)


def _unwrapped(x: Any) -> Any:
    if isinstance(x, Followed):
        return x._original
    return as_read_only_array(as_tensor(x) if current_context().is_native(x) else x)


class Distribution(Followed):
    """One of SciPy's distributions. Calling it fixes its parameters."""

    def __call__(self, *parameters: Any, **named: Any) -> Frozen:
        return Frozen(self, parameters, named)


@dataclass
class Frozen:
    """A distribution with its parameters. SciPy's own would factorise a covariance at once, which no trace can."""

    dist: Distribution
    args: tuple[Any, ...]
    kwds: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self.dist, name)
        if name == "rvs":
            keywords = ("size", "random_state")
            return lambda *given, **named: method(
                *self.args, **self.kwds, **dict(zip(keywords, given, strict=False)), **named
            )
        return lambda *points, **options: method(*points, *self.args, **options, **self.kwds)
