"""For every record: poison the first member of an input, discard the results that it reaches, and no gradient shows it.

The reference is the same program on the clean input, where a discarded member adds exactly nothing.
"""

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.op_table import RECORDS
from tests.op_table.test_op_table import is_inexact, random_like
from tests.support import MODES, assert_close, on_backend

pytestmark = pytest.mark.sampled

# Code that the tape cannot see into, collectives, and functions that refuse NaN.
OUTSIDE = ("JaxFunction", "CollectiveReduce", "random.choice", "CheckNumerics")
# Some results of these are the same whatever the member is, though they are computed from it.
CONSTANT_IN_PART = ("imag", "pow by a number", "LinearRecurrence", "linalg.solve_triangular", "SparseSolve")
# Their slope at NaN is zero.
FLAT = ("ceil", "floor", "round", "sign", "trunc", "nn.relu", "nn.hard_sigmoid", "random.truncated", "XlaScatter")
DIFFERENTIABLE = [r for r in RECORDS if r.order and r.traceable and not r.name.startswith(OUTSIDE)]


def results_of(function, inputs):
    return [y for y in jax.tree.leaves(function(*inputs)) if is_inexact(y)]


def derivatives(function, inputs, keeps, order):
    """By a factor of one on each input, so that the mask must get through the op and on to another."""
    factors = [ua.ones_like(x) for x in inputs if is_inexact(x)]

    def kept(factors):
        remaining = iter(factors)
        results = results_of(function, [x * next(remaining) if is_inexact(x) else x for x in inputs])
        return [ua.where(keep, y, 0) for keep, y in zip(keeps, results, strict=True)]

    def pulled_back(function):
        def gradients(factors):
            results, pullback = ua.vjp(function, factors)
            return pullback(random_like(results, seed=0))[0]

        return gradients

    found = [pulled_back(kept)(factors), ua.jvp(kept, (factors,), (random_like(factors, seed=1),))[1]]
    return found if order == 1 else [*found, pulled_back(pulled_back(kept))(factors)]


def poisoned(case, positions, poison):
    inputs = [x.copy() for x in case]
    for position in positions:
        inputs[position][0] = poison
    return inputs


def check(name, function, case, positions, mode, order, *, is_whole=False):
    def run(program, *trees):
        return on_backend(mode, program)(*jax.tree.map(ua.asarray, trees))

    def forward(inputs):
        return results_of(function, inputs)

    def backward(inputs, keeps):
        return derivatives(function, inputs, keeps, order)

    clean, spoilt = run(forward, case), run(forward, poisoned(case, positions, np.nan))
    # A result that is the same for a NaN and for two numbers far apart has nothing to do with the member.
    keeps = [np.asarray(y == z) for y, z in zip(clean, spoilt, strict=True)]
    for poison in (np.inf, -np.inf):
        keeps = [
            np.asarray(k & (y == z))
            for k, y, z in zip(keeps, clean, run(forward, poisoned(case, positions, poison)), strict=True)
        ]
    if name.startswith(("linalg.cholesky", "linalg.qr")):
        keeps = [np.broadcast_to(keep.all((-2, -1), keepdims=True), keep.shape) for keep in keeps]
    if is_whole:
        # Also where the spoilt example has a result that no input reaches, as between the taps of a convolution.
        keeps = [np.broadcast_to(keep.all(tuple(range(1, keep.ndim)), keepdims=True), keep.shape) for keep in keeps]
    expected = run(backward, case, keeps)
    for poison in (np.nan, np.inf):
        assert_close(run(backward, poisoned(case, positions, poison), keeps), expected, rtol=1e-3, atol=1e-4)
    if any(np.isnan(z).any() for z in spoilt) and not name.startswith(FLAT):
        reverse, tangents, *_ = run(backward, poisoned(case, positions, np.nan), [np.ones_like(k) for k in keeps])
        assert any(np.isnan(g).any() for g in reverse) and any(np.isnan(t).any() for t in tangents)


@pytest.mark.parametrize(
    "record", [r for r in DIFFERENTIABLE if not r.name.startswith(CONSTANT_IN_PART)], ids=lambda record: record.name
)
def test_a_discarded_member_reaches_no_gradient(record, pytestconfig):
    is_thorough = pytestconfig.getoption("all")
    for case in record.inputs()[: None if is_thorough else 1]:
        for position, x in enumerate(case):
            is_tap = record.name.startswith("nn.conv_transpose") and position == 1  # a kernel's first axis is no batch
            if is_inexact(x) and x.ndim and x.size and not is_tap:
                check(record.name, record.function, case, [position], MODES[0], record.order if is_thorough else 1)


@pytest.mark.slow
@pytest.mark.parametrize("record", [r for r in DIFFERENTIABLE if r.inputs()[0]][::4], ids=lambda record: record.name)
def test_a_discarded_example_of_a_map_reaches_no_gradient(record):
    case = [np.stack([x, x]) for x in record.inputs()[0]]
    positions = [at for at, x in enumerate(case) if is_inexact(x)]
    check(record.name, ua.vmap(record.function), case, positions, "traced", 1, is_whole=True)
