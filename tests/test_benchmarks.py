"""The benchmarks compare like with like. Nothing here is timed."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import unified_api as ua
from benchmarks import baseline, first_look
from benchmarks.agreement import check_agreement, first_results, reference_results, two_steps, without_chance
from benchmarks.compiled import COMPILED
from benchmarks.contenders import CONTENDERS, Runner, baseline_runner, torch_runner, unified_runner
from benchmarks.programs import PROGRAMS, VARIED
from benchmarks.timing import WARM_UP_STEPS, warm_up
from benchmarks.workloads import CHANGING, SMALL, TRACEABLE, WORKLOADS

CASES = [
    pytest.param(workload, name, marks=[] if workload == "small-mlp" or name == "immediate" else pytest.mark.slow)
    for workload in SMALL | CHANGING
    for name, contender in CONTENDERS.items()
    if (workload in TRACEABLE or not contender.traces) and not contender.is_baseline
]
SMALLER = {"filter": {"length": 5}, "sampling": {"width": 24, "vocabulary": 50}, "embedding": {"rows": 300}}


@cache
def expected(workload: str) -> list[np.ndarray]:
    return reference_results(WORKLOADS[workload](), traceable=workload in TRACEABLE)


@pytest.mark.parametrize(("workload", "name"), CASES)
def test_contender_agrees_with_jax(workload: str, name: str) -> None:
    contender = CONTENDERS[name]
    if not contender.installed:
        pytest.skip(f"{contender.module} is not installed")
    check_agreement(first_results(contender.prepare(WORKLOADS[workload]())), expected(workload))


@pytest.mark.parametrize("factor", [0.0, 1.01, np.nan])
def test_a_wrong_gradient_is_noticed_however_small_it_is(factor: float) -> None:
    loss, gradient = expected("chain")
    with pytest.raises(ValueError, match="differs from the reference"):
        check_agreement([loss, gradient * factor], [loss, gradient])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name in VARIED else []) for name in PROGRAMS]
)
def test_program_agrees_with_pytorch(name: str) -> None:
    program = without_chance(replace(PROGRAMS[name], start=partial(PROGRAMS[name].start, **SMALLER.get(name, {}))))
    ours = two_steps(unified_runner(program))
    assert all(np.isfinite(result).all() and result.any() for result in ours)
    if CONTENDERS["torch"].installed:
        check_agreement(ours, two_steps(torch_runner(program, threads=1)))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["function", "from-jax"])
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_work_agrees_with_jax(name: str, way: str) -> None:
    check_agreement(COMPILED[name](way).step(), COMPILED[name]("jax-jit").step())


def test_the_first_look_has_fifty_different_lines_that_run() -> None:
    seconds, _ = first_look.time_lines()
    assert len(seconds) == 50


def test_the_warm_up_outlasts_the_steps_on_the_host() -> None:
    steps: list[None] = []
    warm_up(Runner(lambda: steps.append(None), ops_on_host=lambda: min(len(steps), 300)))
    assert len(steps) == 300 + WARM_UP_STEPS


def test_a_baseline_is_a_second_copy_of_the_library(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv(baseline.VARIABLE, str(Path(__file__).parent.parent))
    runner = baseline_runner(WORKLOADS["small-mlp"]())
    check_agreement(first_results(runner), expected("small-mlp"))
    with runner.scope():
        assert not isinstance(runner.step()[0], ua.Tensor)
    assert __import__("unified_api") is ua
