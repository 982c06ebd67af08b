"""The wait before the first result: importing, and the first step in a new process."""

from benchmarks.changing import in_turns
from benchmarks.comparison import print_comparisons
from benchmarks.fresh import run_python
from benchmarks.report import Run, format_seconds, print_table, ratio_of
from benchmarks.timing import Samples


def _time_import(module: str) -> float:
    return run_python("-c", f"from time import perf_counter as t; s = t(); import {module}; print(t() - s)")


def _first_steps(run: Run) -> None:
    comparisons = {name: in_turns(run, name, run.contenders, steps=1) for name in ("small-mlp", "small-transformer")}
    print_comparisons("The first step in a new process", comparisons, first_calls=False)
    for workload, each in comparisons.items():
        run.target(f"the first step of {workload}", "PyTorch", 3, ratio_of(each.step, "immediate", "torch"))


def _imports(run: Run) -> None:
    times: dict[str, list[float]] = {"unified_api": [], "jax": []}
    for module in times:
        _time_import(module)  # writes the bytecode and fills the file cache
    for _ in range(run.effort.processes + 2):
        for module, values in times.items():
            values.append(_time_import(module))
    samples = {module: Samples(values) for module, values in times.items()}
    rows = ([f"`import {module}`", format_seconds(each.median)] for module, each in samples.items())
    print_table("Import", ["Statement", "Time"], rows)
    run.target("`import unified_api`", "`import jax`", 1.15, ratio_of(samples, "unified_api", "jax"))


def measure(run: Run) -> None:
    _first_steps(run)
    _imports(run)
