"""Chooses the passes that give every entry of a pattern.

Rows that share no column get one colour, and one backward pass of their sum gives all their entries. A column that
most rows have, such as that of a parameter in a fit, would need a colour for each row. So the densest columns are set
aside and coloured the other way, for forward mode.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unified_api.autodiff.jacobians import COST_OF_A_COLUMN
from unified_api.autodiff.sparsity.links import Pattern
from unified_api.core.handle import NDArray


class Pass(NamedTuple):
    """With a one at each of `seeded`, the result has at `read` the entries that go to `entries`."""

    is_forward: bool
    seeded: NDArray
    read: NDArray
    entries: NDArray


def passes_for(pattern: Pattern, *, may_go_forward: bool = True) -> list[Pass]:
    """The backward passes, and then the forward ones."""
    rows, columns = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)), pattern.indices
    is_dense = _in_dense_columns(rows, columns) if may_go_forward and pattern.nnz else np.zeros(pattern.nnz, bool)
    return [*_colored(False, rows, columns, ~is_dense), *_colored(True, columns, rows, is_dense)]


def _in_dense_columns(rows: NDArray, columns: NDArray) -> NDArray:
    """For each entry, whether to take it in forward mode. A line with k entries needs at least k passes across it."""
    heights = np.bincount(columns)[columns]

    def cost(height: int) -> int:
        is_dense = heights > height
        return int(heights[~is_dense].max(initial=0) + COST_OF_A_COLUMN * np.bincount(rows[is_dense]).max(initial=0))

    candidates = [*[1 << power for power in range(int(heights.max()).bit_length(), -1, -1)], 0]
    return heights > min(candidates, key=cost)


def _colored(is_forward: bool, lines: NDArray, places: NDArray, is_chosen: NDArray) -> Iterator[Pass]:
    """The passes for the chosen entries, each of which lies in a line that is seeded and at a place that is read."""
    (entries,) = np.nonzero(is_chosen)
    if not entries.size:
        return
    entries = entries[np.argsort(lines[entries], kind="stable")]
    counts = np.unique(lines[entries], return_counts=True)[1]
    colors = np.repeat(_greedy(places[entries], counts), counts)
    order = np.argsort(colors, kind="stable")
    for own in np.split(entries[order], np.cumsum(np.bincount(colors))[:-1]):
        yield Pass(is_forward, np.unique(lines[own]), places[own].astype(np.intp), own)


def _greedy(places: NDArray, counts: NDArray) -> list[int]:
    """For each run of `places`, the lowest colour that no earlier run with one of those places has."""
    # For each place, the colours that have it, as the bits of an integer.
    taken, colors, start = [0] * (int(places.max()) + 1), [], 0
    for count in counts.tolist():
        own, forbidden = places[start : start + count].tolist(), 0
        for place in own:
            forbidden |= taken[place]
        lowest_free = ~forbidden & (forbidden + 1)
        for place in own:
            taken[place] |= lowest_free
        colors.append(lowest_free.bit_length() - 1)
        start += count
    return colors
