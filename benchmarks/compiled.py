"""Compiled gradients with `where`, `min` and `exp` in them, and the cost of a compiled call, against `jax.jit`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.agreement import check_agreement
from benchmarks.contenders import Runner
from benchmarks.namespaces import Array
from benchmarks.report import ABSENT, Run, format_ratio, format_seconds, geometric_mean, print_table, ratio_of
from benchmarks.timing import Samples, race
from benchmarks.workloads import Draws


@dataclass(frozen=True)
class Problem:
    loss: Callable[..., Array]
    """Called as `loss(xp, scan, parameters, *data)`, where `xp` is `ua` or `jax.numpy`."""
    parameters: list[np.ndarray]
    data: list[np.ndarray]


def k_means() -> Problem:
    def loss(xp: Any, scan: Any, parameters: list[Array], points: Array) -> Array:
        (centres,) = parameters
        distances = xp.sum(points**2, axis=1)[:, None] - 2 * points @ centres.T + xp.sum(centres**2, axis=1)
        return xp.sum(xp.min(distances, axis=1))

    draw = Draws()
    return Problem(loss, [draw.normal(50, 16)], [draw.normal(5000, 16)])


def gaussian_mixture() -> Problem:
    def logsumexp(xp: Any, x: Array) -> Array:
        peak = xp.max(x, axis=-1, keepdims=True)
        return xp.log(xp.sum(xp.exp(x - peak), axis=-1)) + peak[..., 0]

    def loss(xp: Any, scan: Any, parameters: list[Array], points: Array) -> Array:
        shares, means, log_diagonals, shears = parameters
        centred = points[:, None] - means
        whitened = xp.exp(log_diagonals) * centred + xp.einsum("kij,nkj->nki", xp.tril(shears, k=-1), centred)
        scores = shares + xp.sum(log_diagonals, axis=1) - 0.5 * xp.sum(whitened**2, axis=-1)
        return logsumexp(xp, shares) - xp.mean(logsumexp(xp, scores))

    draw = Draws()
    parameters = [draw.normal(25), draw.normal(25, 10), 0.1 * draw.normal(25, 10), 0.1 * draw.normal(25, 10, 10)]
    return Problem(loss, parameters, [draw.normal(1000, 10)])


def runge_kutta() -> Problem:
    """Pendulums that bounce off a soft wall, with a drag that fades with the angle."""

    def loss(xp: Any, scan: Any, parameters: list[Array], start: Array, observed: Array) -> Array:
        gravity, drag = parameters

        def slope(state: Array) -> Array:
            angle, speed = state[0], state[1]
            wall = xp.where(angle < 0, -5 * angle, 0.0)
            return xp.stack([speed, wall - gravity * xp.sin(angle) - drag * speed * xp.exp(-(angle**2))])

        def advance(state: Array, target: Array) -> tuple[Array, Array]:
            first = slope(state)
            second = slope(state + 0.005 * first)
            third = slope(state + 0.005 * second)
            state = state + 0.01 / 6 * (first + 2 * second + 2 * third + slope(state + 0.01 * third))
            return state, xp.sum((state[0] - target) ** 2)

        return xp.mean(scan(advance, start, observed)[1])

    draw = Draws()
    return Problem(loss, [1 + draw.bias(32), 0.3 + draw.bias(32)], [draw.normal(2, 32), draw.normal(500, 32)])


def softmax() -> Problem:
    """A classifier whose softmax is spelled out, with some classes ruled out for each row."""

    def loss(xp: Any, scan: Any, parameters: list[Array], x: Array, allowed: Array, targets: Array) -> Array:
        logits = xp.where(allowed, x @ parameters[0] + parameters[1], -1e9)
        powers = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
        shares = powers / xp.sum(powers, axis=1, keepdims=True)
        return -xp.mean(xp.log(xp.sum(shares * targets, axis=1)))

    draw = Draws()
    targets = np.eye(256, dtype=np.float32)[draw.generator.integers(0, 256, 512)]
    return Problem(
        loss, draw.layers(32, 256), [draw.normal(512, 32), draw.normal(512, 256) + 9 * targets > -1, targets]
    )


def _gradient_runner(build: Callable[[], Problem], way: str) -> Runner:
    import jax

    import unified_api as ua

    problem = build()
    in_jax, arguments = partial(problem.loss, jax.numpy, jax.lax.scan), [problem.parameters, *problem.data]
    if way == "jax-jit":
        gradient, arguments = jax.jit(jax.grad(in_jax)), jax.device_put(arguments)
    else:
        loss = ua.from_jax(in_jax) if way == "from-jax" else partial(problem.loss, ua, ua.scan)
        gradient, arguments = ua.function(ua.grad(loss)), jax.tree.map(ua.asarray, arguments)
    return Runner(lambda: [np.asarray(each) for each in gradient(*arguments)])


def _call_runner(way: str) -> Runner:
    import jax

    import unified_api as ua

    wrap, convert = (jax.jit, jax.device_put) if way == "jax-jit" else (ua.function, ua.asarray)
    increment, x = wrap(lambda x: x + 1), convert(np.ones(4, np.float32))
    return Runner(lambda: [np.asarray(increment(x))])


WAYS = {"function": "`ua.function`", "from-jax": "`ua.function` of `from_jax`", "jax-jit": "`jax.jit`"}
GRADIENTS = {"k-means": k_means, "mixture": gaussian_mixture, "runge-kutta": runge_kutta, "softmax": softmax}
COMPILED = {name: partial(_gradient_runner, build) for name, build in GRADIENTS.items()} | {"call": _call_runner}
"""For each name, from one of the ways to its runner."""


def _compare(run: Run, name: str) -> dict[str, Samples]:
    runners = {way: COMPILED[name](way) for way in WAYS if name in GRADIENTS or way != "from-jax"}
    for runner in runners.values():
        check_agreement(runner.step(), runners["jax-jit"].step())
    return race(runners, run.effort)


def measure(run: Run) -> None:
    times = {}
    for name in filter(COMPILED.__contains__, run.workloads):
        with run.attempt(name):
            times[name] = _compare(run, name)
    ours = ("function", "from-jax")
    rows = [
        [name, *(format_seconds(each[way].median) if way in each else ABSENT for way in WAYS)]
        + [format_ratio(ratio_of(each, way, "jax-jit")) for way in ours]
        for name, each in times.items()
    ]
    print_table("Compiled, with the results read", ["Work", *WAYS.values(), "Ratio", "Ratio of `from_jax`"], rows)
    for way in ours:
        ratios = {name: ratio_of(each, way, "jax-jit") for name, each in times.items() if name in GRADIENTS}
        if len(ratios) == len(GRADIENTS):
            run.target(
                f"{WAYS[way]}: geometric mean of the gradients", "`jax.jit`", 1.05, geometric_mean(ratios.values())
            )
        for name, ratio in ratios.items():
            run.target(f"{WAYS[way]}: {name}", "`jax.jit`", 1.2, ratio)
    if "call" in times:
        run.target(
            "a call of `ua.function`, with its read", "`jax.jit`", 2, ratio_of(times["call"], "function", "jax-jit")
        )
