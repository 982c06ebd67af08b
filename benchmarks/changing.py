"""Work whose shapes or ops change at every step, in new processes, so that compilations count.

The clock starts once the imports are done and the parameters, the optimiser and the data exist.
"""

import os

from benchmarks.agreement import check_agreement, first_results, reference_results, two_steps, without_chance
from benchmarks.comparison import Comparison, print_comparisons
from benchmarks.contenders import CONTENDERS, ON_GPU, Runner
from benchmarks.forking import IMPORTS, in_forked_process
from benchmarks.fresh import in_fresh_process
from benchmarks.programs import NARROW, PROGRAMS, VARIED, Program
from benchmarks.report import Run, geometric_mean, ratio_of
from benchmarks.timing import Samples, best_variants, clock, timed
from benchmarks.workloads import CHANGING, CHANGING_STEPS, WORKLOADS, Workload

THE_SEVEN = ["lengths", "masked-loss", "graphs", "agent", "filter", "tree", "branching"]
GROUPS = {"seven": THE_SEVEN, "varied": list(VARIED), "narrow": list(NARROW)}
# Multiples of PyTorch's time: for the geometric mean of a group, for each program, and for the exceptions.
MEAN_LIMIT, LIMIT = 1.25, 1.8
LIMITS = {"sampling": 1.5, "embedding": 2, "one-op": 1.25}
# A run this long averages out the noise by itself.
LONG_RUN_SECONDS = 8


def work_named(name: str) -> Workload | Program:
    return PROGRAMS[name] if name in PROGRAMS else WORKLOADS[name]()


def step_count(name: str) -> int:
    return PROGRAMS[name].steps if name in PROGRAMS else CHANGING_STEPS


def time_steps(runner: Runner, steps: int) -> tuple[float, float]:
    """Seconds for the first step, and for the mean step with the first included."""
    with runner.scope():
        start = clock()
        first = timed(runner.step)[0]
        for _ in range(steps - 1):
            runner.step()
        runner.finish()
        return first, (clock() - start) / steps


def time_from_cold(workload: str, name: str, variant: str, steps: int) -> tuple[float, float]:
    return time_steps(CONTENDERS[name].variants[variant](work_named(workload)), steps)


def in_turns(run: Run, workload: str, names: list[str], steps: int) -> Comparison:
    """The first round picks each contender's best variant, and only that goes on."""

    def from_cold(name: str, variant: str) -> tuple[float, float]:
        contender, call = CONTENDERS[name], (time_from_cold, workload, name, variant, steps)
        # A GPU has been looked for by then, and a baseline must not find the library imported.
        can_fork = hasattr(os, "fork") and contender.module in IMPORTS and not (ON_GPU or contender.is_baseline)
        return in_forked_process(contender.module, *call) if run.effort.forks and can_fork else in_fresh_process(*call)

    times: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for name in names:
        for variant in CONTENDERS[name].variants:
            with run.attempt(f"{workload}, {name} {variant}".strip()):
                times[name, variant] = [from_cold(name, variant)]
    best = best_variants({key: Samples([rounds[0][1]]) for key, rounds in times.items()})
    times = {key: times[key] for key in best.items()}
    for _ in range(run.effort.processes - 1):
        for key, rounds in times.items():
            if rounds[0][1] * steps < LONG_RUN_SECONDS:
                rounds.append(from_cold(*key))
    return Comparison.of_best_variants(
        {key: Samples([mean for _, mean in rounds]) for key, rounds in times.items()},
        {key: Samples([first for first, _ in rounds]).median for key, rounds in times.items()},
    )


def _agreeing(run: Run, workload: str) -> list[str]:
    """The contenders that can do the work, and whose results are right."""
    work = work_named(workload)
    if isinstance(work, Program):
        names = [name for name in run.contenders if CONTENDERS[name].runs_programs]
        if not CONTENDERS["torch"].installed:
            return names
        work, results = without_chance(work), two_steps
        expected = two_steps(CONTENDERS["torch"].prepare(work))
    else:
        names, results = [name for name in run.contenders if not CONTENDERS[name].traces], first_results
        expected = reference_results(work, traceable=False)
    agreeing = []
    for name in names:
        with run.attempt(f"{workload}, {name}: agreement"):
            if not (workload in PROGRAMS and name == "torch"):
                check_agreement(results(CONTENDERS[name].prepare(work)), expected)
            agreeing.append(name)
    return agreeing


def measure(run: Run) -> None:
    workloads = [name for name in run.workloads if name in CHANGING or name in PROGRAMS]
    comparisons = {name: in_turns(run, name, _agreeing(run, name), step_count(name)) for name in workloads}
    print_comparisons("Changing steps from cold", comparisons)
    ratios = {name: ratio_of(each.step, "immediate", "torch") for name, each in comparisons.items()}
    for group, members in GROUPS.items():
        if ratios.keys() >= set(members):
            mean = geometric_mean([ratios[name] for name in members])
            run.target(f"the {group} programs, from cold: geometric mean", "PyTorch", MEAN_LIMIT, mean)
    for name, ratio in ratios.items():
        run.target(f"{name}, from cold", "PyTorch", LIMITS.get(name, LIMIT), ratio)
