"""The sparse Jacobian of a 2-D stencil in plain NumPy, against SciPy's differences that are handed its pattern.

    python -m benchmarks.sparse_jacobian

SciPy also gets its groups of columns ready-made. Exits with 1 if a target is missed.
"""

import tracemalloc

import numpy as np
from scipy import sparse
from scipy.optimize._numdiff import approx_derivative, group_columns

import unified_api as ua
from benchmarks.contenders import Runner
from benchmarks.report import format_ratio, format_seconds, print_table
from benchmarks.timing import FULL, race, timed

# 100,489 unknowns, and ten times as many.
SIDE, LARGE_SIDE = 317, 1002
MOST_RATIO, MOST_SECONDS_TO_FIND, MOST_GROWTH = 0.5, 10, 15


def bratu(x):
    side = round(x.size**0.5)
    u = np.pad(x.reshape(side, side), 1)
    laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    return (laplacian + 6 / side**2 * np.exp(u[1:-1, 1:-1])).ravel()


def burgers(x):
    side = round(x.size**0.5)
    u = x.reshape(side, side)
    east, west, north, south = (np.roll(u, step, axis) for axis in (0, 1) for step in (1, -1))
    upwind = np.where(u > 0, u - west, east - u)
    return (0.1 * (east + west + north + south - 4 * u) - u * upwind).ravel()


def start(side):
    return np.random.default_rng(0).normal(size=side * side)


def first_call(function, side):
    """The seconds and the peak of bytes of a call that has to find the pattern."""
    x = start(side)
    seconds = timed(lambda: ua.sparse_jacobian(function)(x))[0]
    tracemalloc.start()
    ua.sparse_jacobian(function)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def against_scipy(function):
    x, jacobian = start(SIDE), ua.sparse_jacobian(function)
    pattern = sparse.csc_array(jacobian(x))
    pattern.data[:] = 1
    known = pattern, group_columns(pattern)
    by_differences = lambda: approx_derivative(function, x, method="2-point", sparsity=known)
    assert abs(jacobian(x) - by_differences()).max() < 1e-5
    return race({"ours": Runner(lambda: jacobian(x)), "scipy": Runner(by_differences)}, FULL).values()


def main() -> int:
    (seconds, peak), (more_seconds, higher_peak) = first_call(bratu, SIDE), first_call(bratu, LARGE_SIDE)
    rows = [
        [f"{SIDE**2:,}", format_seconds(seconds), f"{peak / 1e6:.0f} MB"],
        [f"{LARGE_SIDE**2:,}", format_seconds(more_seconds), f"{higher_peak / 1e6:.0f} MB"],
    ]
    print_table("The first call, which finds and colours the pattern", ["Unknowns", "Time", "Peak memory"], rows)
    is_missed = seconds > MOST_SECONDS_TO_FIND or max(more_seconds / seconds, higher_peak / peak) > MOST_GROWTH
    rows = []
    for function in (bratu, burgers):
        ours, theirs = against_scipy(function)
        ratio = ours.over(theirs)
        is_missed |= ratio.median > MOST_RATIO
        rows.append(
            [function.__name__, format_seconds(ours.median), format_seconds(theirs.median), format_ratio(ratio)]
        )
    print_table(f"Later calls; the ratio should be at most {MOST_RATIO}", ["Stencil", "Ours", "SciPy", "Ratio"], rows)
    return int(is_missed)


if __name__ == "__main__":
    raise SystemExit(main())
