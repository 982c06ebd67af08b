"""Time and memory that must not grow with what a program leaves untouched, or has finished with."""

import sys
from collections.abc import Callable

import numpy as np

from benchmarks.fresh import in_fresh_process
from benchmarks.memory import status_megabytes
from benchmarks.report import Run, format_number, format_seconds, print_table
from benchmarks.timing import Samples, timed


def write_a_row(rows: int) -> float:
    import unified_api as ua

    table = ua.Variable(np.ones((rows, 64), np.float32))

    def write() -> None:
        table[3] = 0.0
        table[0, 0].item()

    return min(timed(write)[0] for _ in range(10))


def loop_over_rows(fuse: bool) -> float:
    import unified_api as ua

    def gradient() -> np.ndarray:
        with ua.GradientTape() as tape:
            loss = sum(ua.sum(table[i] ** 2) for i in range(1000))
        return tape.gradient(loss, table).numpy()

    with ua.use_context(ua.ImmediateContext(fuse=fuse)):
        table = ua.Variable(np.ones((1000, 4), np.float32))
        return timed(gradient)[0]


def gradient_of_stack(count: int) -> float:
    import unified_api as ua

    x = ua.Variable(np.ones(4, np.float32))

    def gradient() -> np.ndarray:
        with ua.GradientTape() as tape:
            loss = ua.sum(ua.stack([x * float(i) for i in range(count)]) ** 2)
        return tape.gradient(loss, x).numpy()

    return timed(gradient)[0]


def memory_of_evaluation(fuse: bool) -> float:
    """The growth over a loop that reads nothing, and drops 8 MB of logits at each step."""
    import unified_api as ua

    with ua.use_context(ua.ImmediateContext(fuse=fuse)):
        weight, batch, total = ua.Variable(np.ones((8, 8192), np.float32)), np.ones((256, 8), np.float32), 0.0
        model = ua.function(lambda x: x @ weight)
        model(batch).numpy()
        start = status_megabytes("VmRSS")
        for _ in range(150):
            total = total + ua.mean(model(batch))
        return status_megabytes("VmRSS") - start


def memory_after_lengths(*counts: int) -> list[float]:
    """What the process holds after training one layer on so many lengths, none of which comes twice."""
    import unified_api as ua

    weight, data = ua.Variable(np.eye(8, dtype=np.float32)), np.ones((max(counts), 8), np.float32)
    held = []
    for step, length in enumerate(np.random.default_rng(0).permutation(max(counts)) + 1, start=1):
        with ua.GradientTape() as tape:
            loss = ua.mean(ua.square(ua.tanh(data[:length] @ weight) - 0.5))
        weight.assign_sub(0.01 * tape.gradient(loss, weight))
        loss.item()
        if step in counts:
            held.append(status_megabytes("VmRSS"))
    return held


def measure(run: Run) -> None:
    rows = []

    def compare(what: str, against: str, limit: float, show: Callable[[float], str], pair: Callable[[], list]) -> None:
        with run.attempt(what):
            reference, measured = pair()
            rows.append([what, show(measured), against, show(reference)])
            run.target(what, against, limit, Samples([measured / reference]))

    def each(function: Callable[..., float], *arguments: int) -> Callable[[], list[float]]:
        return lambda: [in_fresh_process(function, argument) for argument in arguments]

    def megabytes(amount: float) -> str:
        return f"{format_number(amount)} MB"

    compare("writing one row of 500,000", "of 500", 10, format_seconds, each(write_a_row, 500, 500_000))
    compare("a loop over 1,000 rows", "`fuse=False`", 5, format_seconds, each(loop_over_rows, False, True))
    compare("the gradient of a stack of 3,000", "of 1,000", 4, format_seconds, each(gradient_of_stack, 1000, 3000))
    if sys.platform == "linux":
        after_lengths = lambda: in_fresh_process(memory_after_lengths, 500, 10_000)
        compare("memory after 10,000 new lengths", "after 500", 1.1, megabytes, after_lengths)
        with run.attempt(what := "memory of an evaluation loop with no reads"):
            unfused, fused = each(memory_of_evaluation, False, True)()
            rows.append([what, megabytes(fused), "`fuse=False`", megabytes(unfused)])
            run.target(what, "1 MB", 400, Samples([fused]))
    print_table("Costs that must not grow", ["What", "Measured", "Against", "Measured there"], rows)
