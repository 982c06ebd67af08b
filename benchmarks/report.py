"""What a run was asked for, and the Markdown that it prints."""

import sys
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from benchmarks.timing import Effort, Samples

ABSENT = "-"


def format_number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{format_number(seconds * 1e6)} µs"
    return f"{format_number(seconds * 1e3)} ms" if seconds < 1 else f"{format_number(seconds)} s"


def format_ratio(ratio: Samples | None) -> str:
    if ratio is None:
        return ABSENT
    if len(ratio.values) == 1:
        return format_number(ratio.median)
    low, high = np.quantile(ratio.values, [0.25, 0.75])
    return f"{format_number(ratio.median)} ({format_number(low)}-{format_number(high)})"


def ratio_of(samples: Mapping[str, Samples], name: str, against: str) -> Samples | None:
    return samples[name].over(samples[against]) if name in samples and against in samples else None


def geometric_mean(ratios: Collection[Samples | None]) -> Samples | None:
    if None in ratios:
        return None
    return Samples(np.exp(np.mean(np.broadcast_arrays(*(np.log(each.values) for each in ratios)), axis=0)).tolist())


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if lines:
        print(f"### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        print(*lines, sep="\n", end="\n\n", flush=True)


@dataclass(frozen=True)
class Target:
    what: str
    against: str
    limit: float
    ratio: Samples | None

    def row(self) -> list[str]:
        if self.ratio is None:
            verdict = "not measured"
        else:
            verdict = "met" if self.ratio.median <= self.limit else "**missed**"
        return [self.what, self.against, f"{self.limit:.3g}", format_ratio(self.ratio), verdict]


@dataclass
class Run:
    workloads: list[str]
    contenders: list[str]
    effort: Effort
    targets: list[Target] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def target(self, what: str, against: str, limit: float, ratio: Samples | None) -> None:
        self.targets.append(Target(what, against, limit, ratio))

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Records a failure and goes on, so that one broken contender does not cost the whole run."""
        print(f"  {what}", file=sys.stderr, flush=True)
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            summary = str(error).partition("\n")[0]
            self.failures.append(f"{what}: {type(error).__name__}: {summary}")
