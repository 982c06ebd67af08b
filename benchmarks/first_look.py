"""Fifty lines such as a newcomer types into a notebook, each run once and read."""

from statistics import median

import numpy as np

from benchmarks.fresh import in_fresh_process
from benchmarks.report import Run, format_seconds, print_table
from benchmarks.timing import Samples, timed

LINES = """\
ua.arange(10) * 2
ua.ones((3, 4)).sum(axis=0)
ua.linspace(0, 1, 7) ** 2
ua.eye(3) + 1
ua.asarray([1.0, 2.0, 3.0]).mean()
ua.random.normal((2, 3))
ua.random.uniform((5,))
ua.random.randint((4,), 0, 10)
ua.random.permutation(8)
ua.random.bernoulli(0.3, (6,))
ua.random.categorical(v)
x @ x.T
x.reshape(3, -1)
x[1:, ::2]
x[x > 0]
x[[0, 2], 1]
x.argmax(axis=1)
(x - x.mean(axis=0)) / x.std(axis=0)
ua.where(x > 0, x, 0.1 * x)
ua.clip(x, -0.5, 0.5)
ua.sort(v)
ua.argsort(v)
ua.cumsum(v)
ua.diff(v)
ua.concat([x, x], axis=1)
ua.stack([v, v * v])
ua.tril(x)
ua.pad(v, 2)
ua.roll(v, 1)
ua.outer(v, v)
ua.einsum("ij,j->i", x, v)
ua.exp(-ua.square(v) / 2)
ua.log1p(ua.abs(x)).max()
ua.sin(v) ** 2 + ua.cos(v) ** 2
ua.round(x * 10).astype(ua.int32) % 3
ua.nn.softmax(x)
ua.nn.gelu(v)
ua.nn.layer_norm(x)
ua.nn.one_hot([0, 2, 1], 3)
ua.nn.dropout(x, 0.5)
ua.nn.logsumexp(x, axis=1)
ua.special.erf(v)
ua.linalg.norm(x)
ua.linalg.solve(x.T @ x + ua.eye(6), v)
ua.linalg.svdvals(x)
ua.abs(ua.fft.rfft(v))
ua.grad(ua.tanh)(0.5)
ua.grad(lambda v: ua.sum(ua.nn.relu(x @ v)))(v)
ua.grad(ua.grad(lambda t: t**3 * ua.sin(t)))(2.0)
ua.Variable(v).assign_add(v)
""".splitlines()


def time_lines() -> tuple[dict[str, float], int]:
    """Seconds for each line, and the number of compilations."""
    import unified_api as ua

    normal = np.random.default_rng(0).standard_normal
    names = {"ua": ua, "x": ua.asarray(normal((4, 6), np.float32)), "v": ua.asarray(normal(6, np.float32))}
    before = ua.stats()
    seconds = {line: timed(eval(f"lambda: ({line}).numpy()", names))[0] for line in LINES}
    return seconds, (ua.stats() - before).compilations


def measure(run: Run) -> None:
    rounds = [in_fresh_process(time_lines) for _ in range(run.effort.processes)]
    seconds = {line: median(times[line] for times, _ in rounds) for line in LINES}
    slowest = sorted(LINES, key=seconds.__getitem__, reverse=True)[:8]
    rows = [[f"`{line}`", format_seconds(seconds[line])] for line in slowest]
    print_table(
        "First look: the slowest lines", ["Line", "Time"], [*rows, ["all", format_seconds(sum(seconds.values()))]]
    )
    run.target("first look: the median line", "1 ms", 2, Samples([1e3 * median(times.values()) for times, _ in rounds]))
    run.target("first look: compilations", "-", 0, Samples([rounds[0][1]]))
