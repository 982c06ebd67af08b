"""Tables of workloads against contenders."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.contenders import CONTENDERS
from benchmarks.report import ABSENT, format_ratio, format_seconds, print_table, ratio_of
from benchmarks.timing import Samples, best_variants


@dataclass(frozen=True)
class Comparison:
    """One workload's figures, by contender."""

    step: dict[str, Samples]
    first_call: dict[str, float]
    variants: dict[str, str]

    @classmethod
    def of_best_variants(
        cls, step: Mapping[tuple[str, str], Samples], first_call: Mapping[tuple[str, str], float]
    ) -> "Comparison":
        variants = best_variants(step)
        return cls(
            {name: step[name, variant] for name, variant in variants.items()},
            {name: first_call[name, variant] for name, variant in variants.items()},
            variants,
        )

    def step_cell(self, name: str) -> str:
        if name not in self.step:
            return ABSENT
        return ", ".join(filter(None, [format_seconds(self.step[name].median), self.variants[name]]))

    def first_call_cell(self, name: str) -> str:
        return format_seconds(self.first_call[name]) if name in self.first_call else ABSENT


def print_comparisons(title: str, comparisons: Mapping[str, Comparison], *, first_calls: bool = True) -> None:
    names = [name for name in CONTENDERS if any(name in each.step for each in comparisons.values())]
    if not names:
        return
    header = ["Workload", *(CONTENDERS[name].label for name in names)]
    baseline = next((name for name in ("torch", "jax-jit", "jax") if name in names), names[0])
    print_table(
        f"{title}: time per step",
        header,
        ([workload, *map(each.step_cell, names)] for workload, each in comparisons.items()),
    )
    print_table(
        f"{title}: ratio to {CONTENDERS[baseline].label}",
        header,
        (
            [
                workload,
                *("1" if n == baseline else format_ratio(ratio_of(each.step, n, baseline)) for n in names),
            ]
            for workload, each in comparisons.items()
        ),
    )
    if not first_calls:
        return
    print_table(
        f"{title}: first call",
        header,
        ([workload, *map(each.first_call_cell, names)] for workload, each in comparisons.items()),
    )
