"""Runs the benchmarks. Markdown goes to standard output, progress to standard error.

The exit status is 1 if a contender failed or disagreed with the reference. A missed target is only reported.
On a busy machine, BENCHMARK_CPU_TIME=1 in the environment counts processor time in place of the time that passes.
"""

import argparse
import os
import shlex
import sys
from dataclasses import replace

from benchmarks import (
    baseline,
    changing,
    compiled,
    costs,
    first_look,
    jax_models,
    memory,
    numpy_models,
    scaling,
    startup,
    steady,
    transforms,
)
from benchmarks.contenders import BASELINES, CONTENDERS
from benchmarks.environment import print_environment
from benchmarks.programs import PROGRAMS
from benchmarks.report import Run, print_table
from benchmarks.timing import FULL, QUICK
from benchmarks.workloads import SMALL, WORKLOADS

SECTIONS = {
    "steady": steady.measure,
    "changing": changing.measure,
    "compiled": compiled.measure,
    "startup": startup.measure,
    "first-look": first_look.measure,
    "costs": costs.measure,
    "memory": memory.measure,
    "scaling": scaling.measure,
    "transforms": transforms.measure,
    "jax-models": jax_models.measure,
    "numpy-models": numpy_models.measure,
}
EVERYTHING = [*WORKLOADS, *PROGRAMS, *compiled.COMPILED, *costs.COSTS]
GROUPS = changing.GROUPS | {"five": list(SMALL), "gradients": list(compiled.GRADIENTS)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for option, choices in (("workloads", [*GROUPS, *EVERYTHING]), ("contenders", CONTENDERS), ("sections", SECTIONS)):
        parser.add_argument(
            f"-{option[0]}",
            f"--{option}",
            nargs="+",
            choices=list(choices),
            metavar="NAME",
            help=f"any of: {', '.join(choices)}",
        )
    parser.add_argument(
        "-q",
        "--quick",
        action="store_true",
        help="fewer rounds, in forked processes; only the small workloads, unless workloads or sections are named",
    )
    parser.add_argument("-p", "--processes", type=int, metavar="N", help="new processes for each figure from cold")
    parser.add_argument("-b", "--baseline", metavar="PATH", help="another checkout of the library, to take part too")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    named = [member for name in arguments.workloads or () for member in GROUPS.get(name, [name])]
    workloads = list(dict.fromkeys(named) or (SMALL if arguments.quick and not arguments.sections else EVERYTHING))
    # Only these sections run the workloads that can be named.
    narrowed = arguments.workloads or arguments.quick
    sections = arguments.sections or (["steady", "changing", "compiled", "costs"] if narrowed else list(SECTIONS))
    wanted = set(arguments.contenders or CONTENDERS)
    if arguments.baseline:
        os.environ[baseline.VARIABLE] = os.path.abspath(arguments.baseline)
        wanted |= {theirs for ours, theirs in BASELINES.items() if ours in wanted}
    contenders = [name for name in CONTENDERS if name in wanted]
    installed = [name for name in contenders if CONTENDERS[name].installed]
    effort = QUICK if arguments.quick else FULL
    run = Run(workloads, installed, replace(effort, processes=arguments.processes or effort.processes))

    print(f"Measured by `{shlex.join(['python', '-m', 'benchmarks', *sys.argv[1:]])}`.")
    print("Times and ratios are medians over rounds; a ratio's quartiles follow it in brackets.\n")
    print_environment(contenders)
    for section in sections:
        with run.attempt(f"section {section}"):
            SECTIONS[section](run)
    header = ["What", "Against", "At most", "Measured", "Verdict"]
    print_table("Targets", header, (target.row() for target in run.targets))
    print_table("Failures", ["What went wrong"], ([failure] for failure in run.failures))
    return 1 if run.failures else 0


if __name__ == "__main__":
    sys.exit(main())
