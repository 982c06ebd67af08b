"""`scipy.stats`: the objects that stand for its distributions, and its summary statistics."""

from __future__ import annotations

import inspect
import math
from dataclasses import dataclass
from typing import Any

from unified_api.ops import reductions
from unified_api.ops.arguments import Axes
from unified_api.ops.convert import as_floating, promote
from unified_api.ops.special import entr, xlogy
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.mirrors import mirror_of

scipy = Namespace("scipy.stats", __name__)


class Distribution:
    """One of SciPy's distributions, whose methods take tensors. Calling it fixes its parameters."""

    def __init__(self, name: str, original: Any) -> None:
        self._name, self._original, self.__doc__ = name, original, original.__doc__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._original, name)
        found = mirror_of(f"scipy.stats.{self._name}.{name}", member) if inspect.ismethod(member) else member
        return vars(self).setdefault(name, found)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __repr__(self) -> str:
        return f"ua.scipy.stats.{self._name}"

    def __call__(self, *parameters: Any, **named: Any) -> Frozen:
        return Frozen(self, parameters, named)


@dataclass
class Frozen:
    """A distribution with its parameters."""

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


@scipy
def zscore(a: Any, axis: Axes = 0, ddof: int = 0) -> Tensor:
    x = as_floating(a)
    return (x - reductions.mean(x, axis, keepdims=True)) / reductions.std(x, axis, correction=ddof, keepdims=True)


@scipy
def entropy(pk: Any, qk: Any = None, base: float | None = None, axis: Axes = 0) -> Tensor:
    p, *others = [
        x / reductions.sum(x, axis, keepdims=True) for x in promote(*[pk, qk][: 1 + (qk is not None)], floating=True)
    ]
    terms = -entr(p) - xlogy(p, others[0]) if others else entr(p)
    return reductions.sum(terms, axis) / (1 if base is None else math.log(base))
