"""The logits of attention as blocks: the loops over those that are not excluded, and each operand's part of one."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from unified_api.backends.kernels.lowering import is_for_jax
from unified_api.backends.kernels.namespaces import either, is_on_host, lax, xp
from unified_api.backends.kernels.table import Array
from unified_api.core import dtypes
from unified_api.core.spec import Shape

# How an operand lies: `(*batch, queries, heads, size)`, the same for keys, and `(*batch, heads, queries, keys)`.
QUERIES, KEYS, PAIRS = "queries", "keys", "pairs"
Step: TypeAlias = Callable[[Sequence[Array], "Block"], Sequence[Array]]
# A whole number of vectors.
_ALIGNMENT = 16


def _window(x: Any, corner: Sequence[Any], shape: Shape) -> Any:
    return x[tuple([slice(start, start + size) for start, size in zip(corner, shape, strict=True)])]


def _write_in_place(whole: Any, part: Any, corner: Sequence[Any]) -> Any:
    _window(whole, corner, part.shape)[...] = part
    return whole


_read = either(functools.partial(jax.lax.dynamic_slice, allow_negative_indices=False), _window)
# On the host it writes into the array, which the kernel must have made itself.
_write = either(functools.partial(jax.lax.dynamic_update_slice, allow_negative_indices=False), _write_in_place)


def _side(length: int, most: int) -> int:
    """The side of a block that covers `length` with the least overlap."""
    side = math.ceil(length / math.ceil(length / most))
    return min(math.ceil(side / _ALIGNMENT) * _ALIGNMENT, most, length)


def matrices_at_once() -> int:
    """One for each core that works on them, to stay in its cache. An accelerator needs them all to be filled."""
    if is_on_host():
        return 1
    if jax.default_backend() != "cpu":
        return sys.maxsize
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _divisors(sizes: Sequence[int], most: int) -> Shape:
    """A divisor of each size, the last first, with a product of no more than `most`."""
    found: list[int] = []
    for size in reversed(sizes):
        found.append(max(part for part in range(1, min(size, most // math.prod(found)) + 1) if size % part == 0))
    return tuple(found[::-1])


def _loop(start: Any, stop: Any, most: int, visit: Callable[..., list[Array]], state: Sequence[Array]) -> list[Array]:
    """Where it leaves out some of the `most` steps, those must change nothing."""
    if is_for_jax.get() and not is_on_host():
        # JAX differentiates only loops of a fixed length, and would keep every block.
        start, stop, visit = np.int32(0), np.int32(most), jax.checkpoint(visit, prevent_cse=False)
    found: list[Array] = lax.fori_loop(start, stop, visit, list(state))
    return found


class Tiling:
    """Where the length is no multiple of the side, the last block is moved back, and overlaps the one before."""

    def __init__(
        self,
        query_shape: Shape,
        key_shape: Shape,
        arrays: Sequence[Array],
        *,
        extras: tuple[str, ...],
        window: tuple[int | None, int | None],
        block: int,
    ) -> None:
        *batch, self.queries, heads, _ = query_shape
        self.keys, key_heads = key_shape[-3:-1]
        self.extras, self.window = dict(zip(extras, arrays, strict=True)), window
        logits = (*batch, heads, self.queries, self.keys)
        for name, x in self.extras.items():
            kind = dtypes.BOOLEAN if name == "mask" else dtypes.FLOATING if name == "bias" else dtypes.INTEGER
            if dtypes.kind(x.dtype) != kind or any(a not in (1, b) for a, b in zip(x.shape, logits, strict=True)):
                raise ValueError(f"the {name} has the wrong dtype, or does not broadcast to {logits}")
        self.group = heads // key_heads
        self._matrices = (*batch, heads)
        # The heads of one block have a key head each, or all the same.
        together = _divisors((*batch, heads if self.group == 1 else self.group), matrices_at_once())
        self.block_shape = (*together, _side(self.queries, block), _side(self.keys, block))

    def over_queries(self, step: Step, state: Sequence[Array]) -> Sequence[Array]:
        """Folds `step` over the rows of blocks of every matrix."""
        sizes = (*self._matrices, self.queries)
        counts = [math.ceil(size / side) for size, side in zip(sizes, self.block_shape, strict=False)]

        def visit(number: Array, state: Sequence[Array]) -> list[Array]:
            *matrix, first_query = [
                number // math.prod(counts[axis + 1 :]) % count * self.block_shape[axis]
                for axis, count in enumerate(counts)
            ]
            return list(step(state, Block(self, tuple(matrix), first_query, np.int32(0))))

        return _loop(np.int32(0), np.int32(math.prod(counts)), math.prod(counts), visit, state)


@dataclasses.dataclass
class Block:
    """`first_query` and `first_key` are the first positions that no earlier block has."""

    tiling: Tiling
    matrix: tuple[Any, ...]
    first_query: Any
    first_key: Any

    def __post_init__(self) -> None:
        tiling = self.tiling
        self.extras, (self._height, self._width) = tiling.extras, tiling.block_shape[-2:]
        self._top = xp.minimum(self.first_query, tiling.queries - self._height)
        self._left = xp.minimum(self.first_key, tiling.keys - self._width)

    def over_keys(self, step: Step, state: Sequence[Array]) -> Sequence[Array]:
        """Folds `step` over those blocks of this row that the window and the lengths leave."""
        (left, right), width = self.tiling.window, self._width
        start: Any = np.int32(0) if left is None else xp.maximum(self._top - left, 0)
        end: Any = np.int32(self.tiling.keys)
        if right is not None:
            end = xp.minimum(end, self._top + self._height + right)
        if "key_lengths" in self.extras:
            end = xp.minimum(end, xp.max(self.of(self.extras["key_lengths"], PAIRS)))
        if "query_lengths" in self.extras:
            end = end * (self._top < xp.max(self.of(self.extras["query_lengths"], PAIRS))).astype(np.int32)

        def visit(number: Array, state: Sequence[Array]) -> list[Array]:
            return list(step(state, dataclasses.replace(self, first_key=number * width)))

        return _loop(start // width, (end + (width - 1)) // width, math.ceil(self.tiling.keys / width), visit, state)

    def _positions(self) -> tuple[Array, Array]:
        ones = (1,) * len(self.matrix)
        query = self._top + lax.broadcasted_iota(np.int32, (*ones, self._height, 1), len(ones))
        return query, self._left + lax.broadcasted_iota(np.int32, (*ones, 1, self._width), len(ones) + 1)

    def is_new(self) -> Array:
        """Which queries the row before did not have."""
        found: Array = self._positions()[0] >= self.first_query
        return found

    def allowed(self) -> Array | None:
        """Which pairs take part, leaving out the keys of the block before; None if all do."""
        conditions = list(self._conditions(*self._positions()))
        return functools.reduce(operator.and_, conditions) if conditions else None

    def _conditions(self, query: Array, key: Array) -> Iterator[Array]:
        left, right = self.tiling.window
        if self.tiling.keys % self._width:
            yield key >= self.first_key
        if left is not None:
            yield key >= query - left
        if right is not None:
            yield key <= query + right
        for name, position in (("query_lengths", query), ("key_lengths", key)):
            if name in self.extras:
                yield position < self.of(self.extras[name], PAIRS)
        if "mask" in self.extras:
            yield self.of(self.extras["mask"], PAIRS)

    def _place(self, shape: Shape, layout: str) -> tuple[list[Any], Shape]:
        """The corner and the shape of this block's part of an operand. An axis of size 1 is broadcast."""
        *examples, head = self.matrix
        *together, heads = self.tiling.block_shape[:-2]
        if layout == PAIRS:
            corner, sizes = [*self.matrix, self._top, self._left], self.tiling.block_shape
        elif layout == QUERIES:
            corner, sizes = [*examples, self._top, head, 0], (*together, self._height, heads, shape[-1])
        else:
            corner = [*examples, self._left, head // self.tiling.group, 0]
            sizes = (*together, self._width, heads if self.tiling.group == 1 else 1, shape[-1])
        corner = [xp.asarray(0 if size == 1 else start, np.int32) for start, size in zip(corner, shape, strict=True)]
        return corner, tuple(map(min, sizes, shape))

    def of(self, x: Array, layout: str) -> Array:
        """This block's part of an operand, with the heads before the positions."""
        part = _read(x, *self._place(x.shape, layout))
        return part if layout == PAIRS else xp.swapaxes(part, -2, -3)

    def written(self, whole: Array, part: Array, layout: str) -> Array:
        return _write(
            whole, part if layout == PAIRS else xp.swapaxes(part, -2, -3), self._place(whole.shape, layout)[0]
        )

    def added(self, whole: Array, part: Array, layout: str) -> Array:
        """`part` is summed along the axes that `whole` broadcasts. Booleans are joined by `or`."""
        before = self.of(whole, layout)
        if axes := tuple([axis for axis, size in enumerate(before.shape) if size != part.shape[axis]]):
            part = (xp.any if part.dtype == np.bool_ else xp.sum)(part, axes, keepdims=True)
        return self.written(whole, before + part, layout)
