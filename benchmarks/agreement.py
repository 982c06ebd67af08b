"""The check that comes before any timing: a contender computes what JAX computes, or for a whole program PyTorch."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.contenders import Runner, jax_runner
from benchmarks.eager import Eager, Result
from benchmarks.programs import Program
from benchmarks.workloads import Workload

# Float32 sums in another order, and each library's own tanh, stay well inside this.
TOLERANCE = 1e-3


def as_arrays(runner: Runner, result: Result) -> list[np.ndarray]:
    loss, gradients = result
    return [runner.to_numpy(value) for value in (loss, *gradients)]


def first_results(runner: Runner) -> list[np.ndarray]:
    with runner.scope():
        return as_arrays(runner, runner.step())


def reference_results(workload: Workload, *, traceable: bool) -> list[np.ndarray]:
    return first_results(jax_runner(workload, compiled=traceable))


def without_chance(program: Program) -> Program:
    """The likeliest choice in place of each draw, since every library has its own random numbers."""

    def start(library: Eager, steps: int) -> Iterator[Result]:
        return program.start(replace(library, draw=lambda logits: logits.argmax().item()), steps)

    return replace(program, start=start)


def two_steps(runner: Runner) -> list[np.ndarray]:
    """The second step shows what the first did to the parameters."""
    return [*first_results(runner), *first_results(runner)]


def check_agreement(actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"result {index} is {got.dtype}{got.shape}, the reference is {wanted.dtype}{wanted.shape}")
        # In float64, because the square of the chain's gradient underflows float32.
        wanted = wanted.astype(np.float64)
        error, size = np.linalg.norm(got - wanted), np.linalg.norm(wanted)
        if not error <= TOLERANCE * size:
            raise ValueError(f"result {index}, of norm {size:.3g}, differs from the reference by {error:.3g}")
