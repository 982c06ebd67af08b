"""Clocks: rivals take turns, and a ratio is formed within each round, so that drift cancels."""

import gc
import os
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from benchmarks.contenders import Runner

Key = TypeVar("Key", bound=Hashable)

WARM_UP_STEPS = 4
MOST_WARM_UP_SECONDS = 20
# Lets the previous contender's worker threads stop spinning.
PAUSE_SECONDS = 0.02
# A variable of the environment, so that new processes use the same clock.
clock = time.process_time if os.environ.get("BENCHMARK_CPU_TIME") else time.perf_counter


@dataclass(frozen=True)
class Effort:
    rounds: int
    turn_seconds: float
    processes: int
    """How often a measurement in a fresh process is repeated."""
    forks: bool = False
    """Whether such a process is forked from one that has done the imports."""


FULL = Effort(rounds=7, turn_seconds=0.05, processes=3)
QUICK = Effort(rounds=3, turn_seconds=0.02, processes=1, forks=True)


@dataclass(frozen=True)
class Samples:
    """One figure per round, or a single one that stands for all rounds."""

    values: list[float]

    @property
    def median(self) -> float:
        return float(np.median(self.values))

    def over(self, other: "Samples") -> "Samples":
        return Samples(np.divide(self.values, other.values).tolist())

    def minus(self, amount: float) -> "Samples":
        return Samples([value - amount for value in self.values])


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = clock()
    result = call()
    return clock() - start, result


def _turn(runner: Runner, seconds: float) -> float:
    """The mean time of a step, so that garbage collection and late compilations count."""
    with runner.scope():
        time.sleep(PAUSE_SECONDS)
        first = timed(runner.step)[0]
        if first >= seconds:
            return first
        # A short first step only serves to refill the processor's caches.
        steps, elapsed, start = 0, 0.0, clock()
        while elapsed < seconds:
            runner.step()
            steps += 1
            elapsed = clock() - start
    return elapsed / steps


def warm_up(runner: Runner) -> None:
    """Takes steps until several in a row have run nothing on the host, and so have become XLA programs."""
    compiled_steps, deadline = 0, clock() + MOST_WARM_UP_SECONDS
    with runner.scope():
        while compiled_steps < WARM_UP_STEPS:
            before = runner.ops_on_host()
            runner.step()
            compiled_steps = compiled_steps + 1 if runner.ops_on_host() == before else 0
            if not compiled_steps and clock() > deadline:
                print("    still on the host after the warm-up", file=sys.stderr)
                return


def race(runners: Mapping[Key, Runner], effort: Effort) -> dict[Key, Samples]:
    """Seconds per step once warm."""
    for runner in runners.values():
        warm_up(runner)
        _turn(runner, effort.turn_seconds)
    # Otherwise one contender's collections would walk the objects of all the other libraries.
    gc.collect()
    gc.freeze()
    try:
        times: dict[Key, list[float]] = {key: [] for key in runners}
        order = list(runners)
        for _ in range(effort.rounds):
            for key in order:
                times[key].append(_turn(runners[key], effort.turn_seconds))
            order.reverse()
    finally:
        gc.unfreeze()
    return {key: Samples(values) for key, values in times.items()}


def best_variants(samples: Mapping[tuple[str, str], Samples]) -> dict[str, str]:
    """For each contender, its variant with the lowest median."""
    worst_first = sorted(samples, key=lambda key: samples[key].median, reverse=True)
    return dict(worst_first)
