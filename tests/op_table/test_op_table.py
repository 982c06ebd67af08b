"""Every record of the op table, against its reference: values and two orders of gradient, in every mode.

All the cases of a record run as one program, since compiling is what takes the time. The quick run
takes every record through the first mode, and some of each family through each of the others.
"""

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.conftest import HASTY
from tests.op_table import RECORDS
from tests.support import MODES, across_hand_overs, assert_close, on_backend

pytestmark = pytest.mark.sampled


def is_inexact(x):
    return jax.dtypes.issubdtype(x.dtype, np.inexact)


def random_like(arrays, seed):
    """Random cotangents: all-ones would hide a transposed or shuffled gradient."""
    rng = np.random.default_rng(seed)

    def draw(x):
        values = rng.uniform(0.5, 1.5, x.shape)
        return np.asarray(values + 1j * rng.uniform(-1, 1, x.shape) if x.dtype.kind == "c" else values, x.dtype)

    return [draw(x) for x in arrays]


def tape_step(function, seed):
    """From a function of a list of tensors, that of its gradients under random cotangents."""

    def gradients(inputs):
        sources = [x for x in inputs if is_inexact(x)]
        with ua.GradientTape() as tape:
            tape.watch(sources)
            targets = [y for y in function(inputs) if is_inexact(y)]
        if not targets or not sources:
            return []
        return tape.gradient(targets, sources, random_like(targets, seed), unconnected_gradients="zero")

    return gradients


def jax_step(function, seed):
    """The same by JAX, whose complex gradients are the conjugates of ours."""

    def gradients(inputs):
        def of_sources(sources):
            remaining = iter(sources)
            return [y for y in function([next(remaining) if is_inexact(x) else x for x in inputs]) if is_inexact(y)]

        targets, pullback = jax.vjp(of_sources, [x for x in inputs if is_inexact(x)])
        if not targets:
            return []
        return [g.conj() for g in pullback([np.asarray(g.conj()) for g in random_like(targets, seed)])[0]]

    return gradients


def derivatives(function, step, order):
    def program(cases):
        orders = [lambda inputs: jax.tree.leaves(function(*inputs))]
        for seed in range(order):
            orders.append(step(orders[-1], seed))
        return [[derivative(inputs) for derivative in orders] for inputs in cases]

    return program


def modes_for(record, config):
    if chosen := config.getoption("op_table_modes"):
        return chosen
    if config.getoption("all"):
        return MODES
    # The records lie in the order of their families. One in four gets a second mode, and those take turns.
    turn, rest = divmod([other.name for other in RECORDS].index(record.name), 4)
    return MODES[:1] if rest else [MODES[0], MODES[1 + turn % (len(MODES) - 1)]]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_agrees_with_reference(record, pytestconfig):
    cases = record.inputs()
    reference = derivatives(record.reference, jax_step, record.order)
    with jax.enable_x64(any(x.dtype.name.endswith(("t64", "128")) for case in cases for x in case)):
        expected = jax.device_get(
            (jax.jit(reference, compiler_options=HASTY) if record.traceable else reference)(cases)
        )
    for mode in modes_for(record, pytestconfig):
        program = on_backend(mode, derivatives(record.function, tape_step, record.order))
        tensors = jax.tree.map(ua.asarray, cases)
        if mode == "traced" and not record.traceable:
            with pytest.raises(ua.errors.Error, match="shape"):
                program(tensors)
            continue
        for case, found_orders, wanted_orders in zip(cases, program(tensors), expected, strict=True):
            for order, (found, wanted) in enumerate(zip(found_orders, wanted_orders, strict=True)):
                try:
                    assert [y.dtype for y in found] == [y.dtype for y in wanted]
                    assert_close(found, wanted, rtol=record.rtol, atol=record.rtol / 5)
                except AssertionError as error:
                    error.add_note(f"{mode}, order {order}, inputs {[(x.dtype.name, x.shape) for x in case]}")
                    raise


@pytest.mark.parametrize("record", [record for record in RECORDS if record.order], ids=lambda record: record.name)
def test_no_answer_depends_on_the_number_of_the_step(record, pytestconfig):
    if not pytestconfig.getoption("all") and [other.name for other in RECORDS].index(record.name) % 8:
        pytest.skip("the quick run takes one record in eight")
    inputs = [ua.asarray(x) for x in record.inputs()[0]]
    first, *later = across_hand_overs(tape_step(lambda xs: jax.tree.leaves(record.function(*xs)), seed=0), inputs)
    for found in later:
        assert_close(found, first, rtol=record.rtol, atol=record.rtol / 5)


def both_ways(function, inputs):
    """<u, J v> by forward mode, and <Jᴴ u, v> by the tape, for random u and v."""
    sources = [x for x in inputs if is_inexact(x)]
    directions = random_like(sources, seed=2)
    with ua.ForwardAccumulator(sources, directions) as accumulator:
        targets = [y for y in jax.tree.leaves(function(*inputs)) if is_inexact(y)]
    pulled_back = tape_step(lambda xs: jax.tree.leaves(function(*xs)), seed=3)(inputs)
    return (accumulator.jvp(targets, "zero"), random_like(targets, seed=3)), (pulled_back, directions)


@pytest.mark.parametrize("record", [record for record in RECORDS if record.order], ids=lambda record: record.name)
def test_forward_mode_is_the_adjoint_of_the_tape(record, pytestconfig):
    """This differentiates each rule by its gradient, which the second order above holds constant."""
    cases = record.inputs()
    cases = [cases[0], *[case for case in cases[1:] if any(x.dtype.kind == "c" for x in case)][:1]]
    mode = "fused" if pytestconfig.getoption("all") else MODES[0]
    program = on_backend(mode, lambda cases: [both_ways(record.function, case) for case in cases])
    for sides in program(jax.tree.map(ua.asarray, cases)):
        terms = [[np.conj(a) * b for a, b in zip(*side, strict=False)] for side in sides]
        forward, backward = (sum(np.sum(term.real, dtype=np.float64) for term in side) for side in terms)
        scale = sum(np.sum(np.abs(term), dtype=np.float64) for side in terms for term in side)
        assert abs(forward - backward) <= record.rtol * scale
