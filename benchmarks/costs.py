"""Time and memory that must not grow with what a program leaves untouched, or has finished with."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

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


def sgd_on_rows(compiled: bool) -> float:
    """The median step on 32 rows of 500,000."""
    import unified_api as ua

    table = ua.Variable(np.zeros((500_000, 64), np.float32))

    def train(ids: np.ndarray) -> None:
        with ua.GradientTape() as tape:
            loss = ua.sum((table[ids] - 1) ** 2)
        table.assign_sub(0.1 * tape.gradient(loss, table))

    def step(ids: np.ndarray) -> None:
        update(ids)
        table[0, 0].item()

    update = ua.function(train) if compiled else train
    batches = np.random.default_rng(0).integers(0, 500_000, (40, 32))
    return Samples([timed(partial(step, ids))[0] for ids in batches]).median


def gradients_of_one_tape(count: int) -> float:
    import unified_api as ua

    x = ua.Variable(np.ones(3, np.float32))
    with ua.GradientTape(persistent=True) as tape:
        losses = [ua.sum(x * x) for _ in range(count)]
    return timed(lambda: [tape.gradient(loss, x).numpy() for loss in losses])[0]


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


@dataclass(frozen=True)
class Growth:
    """A time that is measured twice, each in a new process."""

    what: str
    against: str
    limit: float
    seconds: Callable[[Any], float]
    arguments: tuple[Any, Any]
    """For the reference, and for what is measured."""


GROWTHS = {
    "row-write": Growth("writing one row of 500,000", "of 500", 10, write_a_row, (500, 500_000)),
    "row-loop": Growth("a loop over 1,000 rows", "`fuse=False`", 5, loop_over_rows, (False, True)),
    "row-sgd": Growth(
        "SGD on rows of a large table, under `ua.function`", "without it", 1.5, sgd_on_rows, (False, True)
    ),
    "stack": Growth("the gradient of a stack of 3,000", "of 1,000", 4, gradient_of_stack, (1000, 3000)),
    "persistent": Growth("2,000 gradients of a persistent tape", "500", 5, gradients_of_one_tape, (500, 2000)),
}
COSTS = [*GROWTHS, "memory-held"]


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

    for name, growth in GROWTHS.items():
        if name in run.workloads:
            compare(growth.what, growth.against, growth.limit, format_seconds, each(growth.seconds, *growth.arguments))
    if sys.platform == "linux" and "memory-held" in run.workloads:
        after_lengths = lambda: in_fresh_process(memory_after_lengths, 500, 10_000)
        compare("memory after 10,000 new lengths", "after 500", 1.1, megabytes, after_lengths)
        with run.attempt(what := "memory of an evaluation loop with no reads"):
            unfused, fused = each(memory_of_evaluation, False, True)()
            rows.append([what, megabytes(fused), "`fuse=False`", megabytes(unfused)])
            run.target(what, "1 MB", 400, Samples([fused]))
    print_table("Costs that must not grow", ["What", "Measured", "Against", "Measured there"], rows)
