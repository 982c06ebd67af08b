"""The compiled gradient through a `while_loop` of 1,000 steps, with no bound against with the tightest one.

    python -m benchmarks.unbounded_loop

Exits with 1 if the target is missed.
"""

from functools import partial

import numpy as np

import unified_api as ua
from benchmarks.contenders import Runner
from benchmarks.report import format_ratio, format_seconds, print_table
from benchmarks.timing import FULL, race

STEPS = 1000
MOST_RATIO = 3
RNG = np.random.default_rng(0)


def logistic(rate, u):
    return u + 1e-3 * rate * u * (1 - u)


def recurrent(w, h):
    return h + 1e-3 * ua.tanh(h @ w)


def diffusion(conductivity, u):
    return u + 0.1 * conductivity * (ua.roll(u, 1, 0) + ua.roll(u, -1, 0) - 2 * u)


# The step, the shapes of its parameter and of its state, and the size of a batch that it is mapped over.
LOOPS = {
    "a scalar": (logistic, (), (), None),
    "a recurrent layer of 64": (recurrent, (64, 64), (64,), None),
    "diffusion on 10,000 points": (diffusion, (10_000,), (10_000,), None),
    "64 scalars under vmap": (logistic, (), (), 64),
}


def loss(step, bound, parameter, start, steps):
    body = lambda state: (state[0] + 1, step(parameter, state[1]))
    return ua.sum(ua.while_loop(lambda state: state[0] < steps, body, (0, start), max_iterations=bound)[1] ** 2)


def main() -> int:
    rows, worst = [], 0.0
    for name, (step, *shapes, batch) in LOOPS.items():
        leading = () if batch is None else (batch,)
        arguments = [ua.asarray(RNG.random((*leading, *shape)), dtype=ua.float32) for shape in shapes]
        arguments.append(ua.full(leading, STEPS))
        runners = {}
        for bound in (None, STEPS):
            gradient = ua.grad(partial(loss, step, bound))
            compiled = ua.function(gradient if batch is None else ua.vmap(gradient))
            runners[bound] = Runner(lambda compiled=compiled, arguments=arguments: compiled(*arguments).numpy())
        np.testing.assert_allclose(runners[None].step(), runners[STEPS].step(), rtol=1e-2, atol=1e-3)
        unbounded, bounded = race(runners, FULL).values()
        ratio = unbounded.over(bounded)
        worst = max(worst, ratio.median)
        rows.append([name, format_seconds(unbounded.median), format_seconds(bounded.median), format_ratio(ratio)])
    print_table(
        f"{STEPS} steps; the ratio should be at most {MOST_RATIO}", ["State", "No bound", "Bound", "Ratio"], rows
    )
    return int(worst > MOST_RATIO)


if __name__ == "__main__":
    raise SystemExit(main())
