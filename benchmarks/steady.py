"""Warm steps of the workloads that repeat the same ops.

The contenders share a process, so a first call here may find kernels that an earlier one compiled.
"""

from benchmarks.agreement import as_arrays, check_agreement, first_results, reference_results
from benchmarks.comparison import Comparison, print_comparisons
from benchmarks.contenders import BASELINES, CONTENDERS
from benchmarks.report import Run, geometric_mean, ratio_of
from benchmarks.timing import race, timed, warm_up
from benchmarks.workloads import SMALL, TRACEABLE

# With room for the noise between two runs of the same code.
NO_SLOWER = 1.05


def _compare(run: Run, workload_name: str) -> Comparison:
    workload = TRACEABLE[workload_name]()
    expected = reference_results(workload, traceable=True)
    runners, first_call = {}, {}
    for name in run.contenders:
        for variant, prepare in CONTENDERS[name].variants.items():
            with run.attempt(f"{workload_name}, {name} {variant}".strip()):
                runner = prepare(workload)
                with runner.scope():
                    first_call[name, variant], result = timed(runner.step)
                    check_agreement(as_arrays(runner, result), expected)
                # The first call may take another path than the warm ones that are timed.
                if workload.learning_rate is None:
                    warm_up(runner)
                    check_agreement(first_results(runner), expected)
                runners[name, variant] = runner
    return Comparison.of_best_variants(race(runners, run.effort), first_call)


def _add_targets(run: Run, comparisons: dict[str, Comparison]) -> None:
    small = {name: ratio_of(each.step, "immediate", "torch") for name, each in comparisons.items() if name in SMALL}
    if len(small) == len(SMALL):
        run.target("the small five, warm: geometric mean", "PyTorch", 0.75, geometric_mean(small.values()))
    for workload, ratio in small.items():
        run.target(f"{workload}, warm", "PyTorch", 1.1, ratio)
    for name, against in BASELINES.items():
        for workload, each in comparisons.items():
            if against in each.step:
                what = f"{CONTENDERS[name].label}: {workload}, warm"
                run.target(what, "the baseline", NO_SLOWER, ratio_of(each.step, name, against))


def measure(run: Run) -> None:
    comparisons = {name: _compare(run, name) for name in run.workloads if name in TRACEABLE}
    print_comparisons("Warm steps", comparisons)
    if comparisons:
        _add_targets(run, comparisons)
