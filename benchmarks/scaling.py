"""Whether a step's time is linear in the number of ops and of variables."""

from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.report import Run, format_ratio, format_seconds, print_table
from benchmarks.timing import race
from benchmarks.workloads import chain, many_variables

FAMILIES = {"chain links": (chain, 50), "variables": (many_variables, 30)}


def measure(run: Run) -> None:
    rows = []
    for unit, (build, size) in FAMILIES.items():
        for name in OURS:
            contender, ratio = CONTENDERS[name], None
            if name in run.contenders:
                with run.attempt(f"ten times the {unit}, {name}"):
                    prepare = contender.prepare
                    small, large = race({n: prepare(build(n)) for n in (size, 10 * size)}, run.effort).values()
                    ratio = large.over(small)
                    times = [format_seconds(small.median), format_seconds(large.median)]
                    rows.append([contender.label, f"{size} {unit}", *times, format_ratio(ratio)])
            run.target(f"{contender.label}: {10 * size} {unit}", f"{size} {unit}", 12, ratio)
    print_table("Scaling", ["Contender", "Size", "Time", "At ten times the size", "Ratio"], rows)
