"""Counters of what the backends have done."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(slots=True)
class Stats:
    """Totals for this process. Subtract an earlier one to see what a piece of code did."""

    compilations: int = 0
    cache_hits: int = 0
    ops_fused: int = 0
    ops_single: int = 0
    ops_on_host: int = 0

    def __sub__(self, earlier: Stats) -> Stats:
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(earlier), strict=True)
        return Stats(*[now - before for now, before in pairs])


counters = Stats()


def stats() -> Stats:
    """Counts of XLA compilations, of runs of a compiled program, and of the ops that each runner ran.

    `ops_fused` ran in programs, `ops_single` on XLA one by one, and `ops_on_host` on NumPy.

    >>> before = ua.stats()
    >>> ua.ones(3).sum().item()
    3.0
    >>> (ua.stats() - before).compilations
    0
    """
    return dataclasses.replace(counters)
