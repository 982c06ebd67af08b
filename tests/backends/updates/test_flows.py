"""Gradients of reads and writes that the backward pass changes in place."""

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close


def sweep(a):
    a = a * 1.0
    for i in range(1, 6):
        a[i, 1:4] += a[i - 1, :3] * a[i, 0]
        a[i, i] = a[i, ::-2][1] * a[0, i]
        a[:2, 4:6] = a[3, 2:4] ** 2
        a[4:6, :2] = a[i, 2] * 0.5
    return (a[:6, :6] * a[:6, 5::-1]).sum() + a[2] @ a[3] + a[[1, 1, 4]].sum() + a[0].sum()


@pytest.mark.parametrize("size", [6, 140, 400])
def test_reads_and_writes_on_arrays_of_any_size(size):
    x, way = np.random.default_rng(0).uniform(0.2, 0.8, (2, size, size))
    slope = (sweep(x + 1e-6 * way) - sweep(x - 1e-6 * way)) / 2e-6
    assert_close(np.sum(ua.grad(sweep)(x).numpy() * way), slope, rtol=1e-6)


def test_a_large_gradient_that_two_inputs_share_is_not_added_into():
    x, weights = np.random.default_rng(0).uniform(0.2, 0.8, (2, 200, 200))

    def f(x):
        a, b = np.sin(x), np.cos(x)
        return (a * x).sum() + (b * b).sum() + ((a + b) * weights).sum()

    assert_close(ua.grad(f)(x), np.sin(x) + (x + weights) * np.cos(x) - (2 * np.cos(x) + weights) * np.sin(x))


def test_a_gradient_that_is_asked_for_or_given_is_not_written_over():
    x, seed = ua.asarray([1.0, 2.0, 3.0]), ua.asarray([1.0, 10.0, 100.0])
    with ua.GradientTape(persistent=True) as tape:
        tape.watch(x)
        written = x.at[0].set(x[1] * 2)
        y = written[0] + 3 * written[2] + written[0]
    assert [g.tolist() for g in tape.gradient(y, [written, x])] == [[2, 0, 3], [0, 4, 3]]
    assert (tape.gradient(written, x, seed).tolist(), seed.tolist()) == ([0, 12, 100], [1, 10, 100])
