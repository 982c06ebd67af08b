"""What an op requires of its inputs' values, in a form that compiled code can test as it runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unified_api.backends.kernels.namespaces import xp
from unified_api.core.errors import Error
from unified_api.core.spec import Spec


class Requirement(NamedTuple):
    """`holds`, of the op's inputs at `positions`, must be true everywhere. It is an attribute, so it is hashable."""

    positions: tuple[int, ...]
    holds: Callable[..., Any]
    error: type[Error]
    message: str


@dataclass(frozen=True)
class Is:
    """A test of each element: "nonzero", "nonnegative" or "finite"."""

    quality: str

    def __call__(self, x: Any) -> Any:
        if self.quality == "finite":
            return xp.isfinite(x)
        zero = np.zeros((), x.dtype)
        return x != zero if self.quality == "nonzero" else x >= zero

    def __repr__(self) -> str:
        return self.quality


@dataclass(frozen=True)
class IsIndex:
    """Whether integers name elements of an axis. Where the trace does not know its size, the array comes second."""

    size: int | None
    axis: int | None = None
    from_either_end: bool = False

    def __call__(self, index: Any, indexed: Any = None) -> Any:
        size, limits = indexed.shape[self.axis] if self.size is None else self.size, np.iinfo(index.dtype)
        if not size:
            return xp.zeros(index.shape, bool)
        lowest, highest = max(-size if self.from_either_end else 0, limits.min), min(size - 1, limits.max)
        return (index >= np.array(lowest, index.dtype)) & (index <= np.array(highest, index.dtype))

    def __repr__(self) -> str:
        return "in range" if self.size is None else f"in range of {self.size}"


def size_along(spec: Spec, axis: int) -> int | None:
    return None if spec.partial_shape is None else spec.partial_shape[axis]


def in_range(
    position: int, size: int | None, axis: int, error: type[Error], message: str, *, from_either_end: bool = False
) -> Requirement:
    """That an input indexes an axis of `size`, or if that is unknown, that `axis` of the op's first input."""
    message = message.format(size="unknown" if size is None else size)
    if size is None:
        return Requirement((position, 0), IsIndex(None, axis, from_either_end), error, message)
    return Requirement((position,), IsIndex(size, None, from_either_end), error, message)
