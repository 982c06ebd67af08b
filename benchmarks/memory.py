"""Peak resident memory of a new process, above what it holds once the inputs are in place.

The compiler's own memory counts, as it does for a user.
"""

import re
import sys
from pathlib import Path

from benchmarks.contenders import CONTENDERS, ON_GPU
from benchmarks.fresh import in_fresh_process
from benchmarks.report import Run, format_ratio, print_table, ratio_of
from benchmarks.timing import Samples
from benchmarks.workloads import WORKLOADS, Workload, deep_network


def status_megabytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def _peak(name: str, workload: Workload, steps: int) -> float:
    runner = CONTENDERS[name].prepare(workload)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    start = status_megabytes("VmRSS")
    with runner.scope():
        for _ in range(steps):
            runner.step()
    return status_megabytes("VmHWM") - start


def transformer_peak(name: str) -> float:
    return _peak(name, WORKLOADS["large-transformer"](), steps=8)


def deep_network_peak(name: str, recompute: bool) -> float:
    return _peak(name, deep_network(recompute), steps=4)


def _transformer(run: Run) -> None:
    peaks = {}
    for name in ("immediate", "function", "jax-jit", "torch"):
        if name not in run.contenders:
            continue
        with run.attempt(f"peak memory, {name}"):
            peaks[name] = Samples([in_fresh_process(transformer_peak, name)])
    print_table(
        "Peak memory above the start, large-transformer",
        ["Contender", "Peak", "Ratio to PyTorch"],
        (
            [CONTENDERS[name].label, f"{peak.median:.0f} MB", format_ratio(ratio_of(peaks, name, "torch"))]
            for name, peak in peaks.items()
        ),
    )
    run.target("immediate: peak memory, large-transformer", "PyTorch", 1.2, ratio_of(peaks, "immediate", "torch"))


def _recomputation(run: Run) -> None:
    rows = []
    for name in ("immediate", "function", "jax-jit"):
        label, ratio = CONTENDERS[name].label, None
        if name in run.contenders:
            with run.attempt(f"recomputation, {name}"):
                kept = in_fresh_process(deep_network_peak, name, False)
                recomputed = in_fresh_process(deep_network_peak, name, True)
                ratio = Samples([recomputed / kept])
                rows.append([label, f"{kept:.0f} MB", f"{recomputed:.0f} MB", format_ratio(ratio)])
        if name != "jax-jit":
            run.target(f"{label}: peak memory with `recompute_grad`", "without it", 0.5, ratio)
    print_table("Peak memory of 64 layers", ["Contender", "Kept", "Recomputed in 8 blocks", "Ratio"], rows)


def measure(run: Run) -> None:
    if sys.platform != "linux" or ON_GPU:
        print("Peak memory is measured only on Linux, and on a CPU.\n")
        return
    _transformer(run)
    _recomputation(run)
