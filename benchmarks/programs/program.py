"""What the programs share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.eager import Differentiate, Eager, Result
from benchmarks.namespaces import Array


@dataclass(frozen=True)
class Program:
    start: Callable[[Eager, int], Iterator[Result]]
    steps: int


def read(result: Result) -> Result:
    result[0].item()
    return result


def parameters(library: Eager, *arrays: np.ndarray) -> list[Array]:
    return [library.parameter(array) for array in arrays]


def training(train: Differentiate, loss: Callable[..., Array], batches: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
    """One step for each batch. The batches are made at once, before the clock starts."""
    return (read(train(partial(loss, *batch))) for batch in list(batches))
