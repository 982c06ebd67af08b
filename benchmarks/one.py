"""Runs one workload for one contender in this process, to be profiled. It compares no results."""

import argparse
import cProfile
import pstats
import sys
import time
from contextlib import nullcontext

from benchmarks.changing import EVERYTHING, step_count, time_steps, work_named
from benchmarks.contenders import CONTENDERS
from benchmarks.report import format_seconds
from benchmarks.timing import timed, warm_up


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.one", description=__doc__)
    parser.add_argument("workload", choices=EVERYTHING)
    parser.add_argument("contender", nargs="?", default="immediate", choices=list(CONTENDERS))
    parser.add_argument("-n", "--steps", type=int, help="how many (all of the workload's)")
    parser.add_argument("--warm", action="store_true", help="warm up first; for workloads that repeat")
    parser.add_argument("--profile", nargs="?", const="tottime", metavar="ORDER", help="by cProfile (tottime)")
    arguments = parser.parse_args()

    steps = arguments.steps or step_count(arguments.workload)
    setting_up, runner = timed(lambda: CONTENDERS[arguments.contender].prepare(work_named(arguments.workload)))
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
