"""What testing indices, labels and divisors costs a compiled step: `python -m benchmarks.value_checks`."""

import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

import unified_api as ua
from unified_api.backends.tracing import TracingContext

Step = tuple[Callable[..., Any], tuple[Any, ...]]


def classifier(words: int, width: int, batch: int) -> Step:
    table, head = ua.Variable(ua.random.normal((words, width))), ua.Variable(ua.random.normal((width, 10)))

    def step(ids: Any, labels: Any) -> Any:
        with ua.GradientTape() as tape:
            logits = ua.tanh(ua.mean(table[ids], axis=1)) @ head
            loss = ua.mean(ua.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
        for w, g in zip((table, head), tape.gradient(loss, (table, head)), strict=True):
            w.assign_sub(0.01 * g)
        return loss

    rng = np.random.default_rng(0)
    return step, (ua.asarray(rng.integers(0, words, (batch, 16), np.int32)), ua.zeros(batch, dtype=ua.int32))


def indexing_loop() -> Step:
    def total(x: Any) -> Any:
        return ua.scan(lambda h, i: (ua.tanh(h + x[i]), None), ua.zeros(16), ua.arange(1000))[0]

    return total, (ua.ones((1000, 16)),)


def seconds(step: Callable[..., Any], args: tuple[Any, ...], count: int = 50) -> Any:
    """For each call, by the clock and of the processors."""
    start = np.array([time.perf_counter(), time.process_time()])
    for _ in range(count):
        result = step(*args)
    result.numpy()
    return (np.array([time.perf_counter(), time.process_time()]) - start) / count


def main() -> None:
    programs = {
        "a tiny classifier": classifier(100, 16, 8),
        "a classifier": classifier(1000, 128, 256),
        "a loop that only indexes": indexing_loop(),
    }
    for name, (step, args) in programs.items():
        checked, unchecked = ua.function(step), ua.function(step)
        with mock.patch.object(TracingContext, "test_values"):
            unchecked(*args)
        checked(*args)
        ours, bare = np.min([[seconds(f, args) for f in (checked, unchecked)] for _ in range(15)], axis=0)
        clock, cpu = ours / bare
        print(f"{name}: {ours[0] * 1e6:.0f} µs; {clock:.2f} of the time without tests, {cpu:.2f} of the CPU time")


if __name__ == "__main__":
    main()
