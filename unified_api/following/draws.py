"""NumPy's random generators, given recorded values. Each draws the very numbers that the real method would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.ops.ndarray.arithmetic import operand

GENERATORS = (np.random.Generator, np.random.RandomState)


def _size(size: Any, *parameters: Any) -> Any:
    return (np.broadcast_shapes(*map(np.shape, parameters)) or None) if size is None else size


def _normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = operand(loc), operand(scale)
    return loc + scale * rng.standard_normal(_size(size, loc, scale))


def _uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = operand(low), operand(high)
    return low + (high - low) * rng.random(_size(size, low, high))


def _exponential(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return operand(scale) * rng.standard_exponential(_size(size, operand(scale)))


def _permutation(rng: Any, x: Any, axis: int = 0) -> Any:
    return np.take(x := operand(x), rng.permutation(x.shape[axis]), axis)


def _shuffle(rng: Any, x: Any, axis: int = 0) -> None:
    """The real one would swap rows that are views of each other."""
    if isinstance(x, list):
        rng.shuffle(x)
    else:
        x[...] = _permutation(rng, x, axis)


DRAWS: dict[str, Callable[..., Any]] = {
    "exponential": _exponential,
    "lognormal": lambda rng, mean=0.0, sigma=1.0, size=None: np.exp(_normal(rng, mean, sigma, size)),
    "normal": _normal,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "uniform": _uniform,
}
