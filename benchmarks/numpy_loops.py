"""The gradient of NumPy code that writes in place, as a multiple of its forward pass; and what following costs.

    python -m benchmarks.numpy_loops

The two loops over a diagonal do the same work on matrices of different sizes, so their gradients should cost the same
beyond one pass over the matrix.
"""

import math

import numpy as np

import unified_api as ua
from benchmarks.contenders import Runner
from benchmarks.report import format_ratio, format_seconds, print_table
from benchmarks.timing import FULL, race

RNG = np.random.default_rng(0)


def along_the_diagonal(a):
    a = a.copy()
    for i in range(1, 200):
        a[i, i] += np.tanh(a[i - 1, i - 1])
    return a.sum()


def heat(u):
    u = u.copy()
    inner = u[1:-1, 1:-1]
    for _ in range(20):
        inner += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner)
    return np.sum(u * u)


def recurrence(rates):
    path = np.ones(len(rates) + 1)
    for i, rate in enumerate(rates):
        path[i + 1] = path[i] * math.exp(-0.01 * rate)
    return path.sum()


def in_our_ops(x):
    for _ in range(20):
        x = 0.5 * ua.tanh(x) + x
    return ua.sum(x)


PROGRAMS = {
    "200 elements of a diagonal of 200": (along_the_diagonal, (200, 200)),
    "200 elements of a diagonal of 2,000": (along_the_diagonal, (2000, 2000)),
    "20 steps of a stencil on 300 x 300": (heat, (300, 300)),
    "a recurrence of 200 scalars in a buffer": (recurrence, (200,)),
}


def compared(name, first, second):
    ours, other = race({"first": Runner(first), "second": Runner(second)}, FULL).values()
    return [name, format_seconds(ours.median), format_seconds(other.median), format_ratio(ours.over(other))]


def main() -> None:
    rows = []
    for name, (program, shape) in PROGRAMS.items():
        x, gradient = RNG.random(shape), ua.grad(program)
        rows.append(compared(name, lambda x=x, g=gradient: g(x).numpy(), lambda x=x, f=program: f(x)))
    print_table("NumPy code as it stands", ["Program", "Gradient", "NumPy's forward pass", "Ratio"], rows)
    x, gradient = RNG.random(8), ua.grad(in_our_ops)
    row = compared("60 small ops", lambda: gradient(x).numpy(), lambda: gradient(ua.asarray(x)).numpy())
    print_table("Code in our own ops", ["Program", "Given an ndarray, and followed", "Given a tensor", "Ratio"], [row])


if __name__ == "__main__":
    main()
