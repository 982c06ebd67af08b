"""Runs one workload for one contender in this process, to be profiled. It compares no results."""

import argparse
import cProfile
import pstats
import sys
import time
from contextlib import nullcontext

from benchmarks.changing import step_count, time_steps, work_named
from benchmarks.compiled import COMPILED, WAYS
from benchmarks.contenders import CONTENDERS, Runner
from benchmarks.costs import GROWTHS
from benchmarks.programs import PROGRAMS
from benchmarks.report import format_seconds
from benchmarks.timing import timed, warm_up
from benchmarks.workloads import WORKLOADS


def _runner(workload: str, contender: str) -> Runner:
    if workload in COMPILED:
        return COMPILED[workload](contender if contender in WAYS else "function")
    if workload in GROWTHS:
        growth = GROWTHS[workload]
        return Runner(lambda: print(f"{growth.what}: {format_seconds(growth.seconds(growth.arguments[1]))}"))
    return CONTENDERS[contender].prepare(work_named(workload))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.one", description=__doc__)
    parser.add_argument("workload", choices=[*WORKLOADS, *PROGRAMS, *COMPILED, *GROWTHS])
    parser.add_argument("contender", nargs="?", default="immediate", choices=list(CONTENDERS | WAYS))
    parser.add_argument("-n", "--steps", type=int, help="how many (all of the workload's)")
    parser.add_argument("--warm", action="store_true", help="warm up first; for workloads that repeat")
    parser.add_argument("--profile", nargs="?", const="tottime", metavar="ORDER", help="by cProfile (tottime)")
    arguments = parser.parse_args()

    steps = arguments.steps or (1 if arguments.workload in GROWTHS else step_count(arguments.workload))
    setting_up, runner = timed(lambda: _runner(arguments.workload, arguments.contender))
    if arguments.warm:
        warm_up(runner)
    ua = sys.modules.get("unified_api")
    before, start = ua and ua.stats(), time.process_time()
    with cProfile.Profile() if arguments.profile else nullcontext() as profile:
        first, mean = time_steps(runner, steps)
    processor = (time.process_time() - start) / steps
    if profile:
        pstats.Stats(profile).strip_dirs().sort_stats(arguments.profile).print_stats(40)
    figures = {"imports and set-up": setting_up, "first step": first, "mean step": mean, "its CPU time": processor}
    print(", ".join(f"{what} {format_seconds(seconds)}" for what, seconds in figures.items()))
    if ua:
        print(f"{steps} steps: {ua.stats() - before}")


if __name__ == "__main__":
    main()
