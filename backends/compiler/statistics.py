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

    def __sub__(self, earlier: Stats) -> Stats:
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(earlier), strict=True)
        return Stats(*[now - before for now, before in pairs])


counters = Stats()


def stats() -> Stats:
    """XLA compilations, runs of a compiled program, and the ops run in programs and one by one."""
    return dataclasses.replace(counters)
